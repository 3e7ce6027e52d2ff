"""Row weighting: detection of repeated measures and duplicates, and their effective sample size."""
