"""Conversion of input tables to arrays and mergeable sufficient statistics."""
