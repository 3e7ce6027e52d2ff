"""Measurements. Run each from the repository root, as `uv run --group benchmarks python -m benchmarks.NAME`."""
