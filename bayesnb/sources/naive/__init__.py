"""The naive Bayes source, which is the base of every fit."""
