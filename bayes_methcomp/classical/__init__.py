"""Analyses that need no fit: Bland-Altman and repeatability."""
