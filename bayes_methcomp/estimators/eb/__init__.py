"""Taffé's two-stage empirical-Bayes estimator."""
