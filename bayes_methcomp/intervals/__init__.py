"""From estimates and draws to intervals."""
