"""Convergence diagnostics, and the findings of a fit."""
