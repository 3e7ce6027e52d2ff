"""Columns that are Gaussian within each class, either directly or after a transform."""
