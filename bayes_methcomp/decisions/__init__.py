"""Comparing fits, and planning studies."""
