"""Reading, checking and simulating studies."""
