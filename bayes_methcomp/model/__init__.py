"""The measurement model and its likelihood."""
