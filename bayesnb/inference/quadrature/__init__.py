"""Quadrature over each Gaussian column's hyperparameters, which leaves NUTS only the shared ones."""
