"""Sources that model correlated columns as multivariate normal."""
