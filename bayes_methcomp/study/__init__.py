"""A study: its readings, their statistics, and what a fit requires of them."""
