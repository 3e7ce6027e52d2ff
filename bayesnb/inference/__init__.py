"""Posterior inference: the PyMC models, their compilation, NUTS and convergence diagnostics."""
