"""The result of either estimator, and what is computed from its draws."""
