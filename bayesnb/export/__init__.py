"""Inspection of a fitted model: the ArviZ DataTree, PyMC models, summaries, priors and sensitivity analysis."""
