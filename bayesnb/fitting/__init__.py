"""The fitting pipeline, from a training table and settings to a `Fit`."""
