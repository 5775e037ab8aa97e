"""Comparison of fits, classical analyses and planning."""
