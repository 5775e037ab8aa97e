"""Each model in textbook form: one term per reading, with the true values explicit."""
