"""Simulation studies and timings. Run each as ``python -m benchmarks.NAME``."""
