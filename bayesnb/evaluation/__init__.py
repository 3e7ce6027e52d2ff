"""Out-of-sample evaluation: cross-validation, held-out metrics and learning curves."""
