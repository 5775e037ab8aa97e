"""Plots of the package's tables."""
