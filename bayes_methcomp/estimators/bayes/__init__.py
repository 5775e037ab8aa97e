"""The joint model in PyMC, sampled by NUTS."""
