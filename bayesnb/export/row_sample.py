"""The row sample as a stand-in for the training table. Past its size limit, it oversamples the rare classes."""

import numpy as np

from bayesnb.fitting.result import Fit
from bayesnb.utils.arrays import Floats, Ints, divide_or_zero


def count_table_observations(fit: Fit) -> Floats:
    """Count the (row,) observations in the training table that each row of the sample stands for."""
    rows = fit.require_training_rows("loo").loo_evidence.rows
    return np.maximum(rows.weights / rows.loo_weights, 1) / _compute_inclusion_probabilities(fit)


def compute_table_weights(fit: Fit) -> Floats:
    """Compute the (row,) weights under which the sample represents the table. They sum to its observation count."""
    sample = fit.require_training_rows("loo").training.summary.sample.limit_size()
    weights = sample.weights / _compute_inclusion_probabilities(fit)
    return weights * count_table_observations(fit).sum() / weights.sum()


def compute_sampling_variance(fit: Fit, row_values: Floats) -> float:
    """Compute the variance of Σ table weight × `row_values` around the table's total. It is 0 if all rows are sampled.

    The sample is stratified by class.
    """
    labels, weights = fit.require_training_rows("loo").loo_evidence.rows.labels, compute_table_weights(fit)
    class_means = divide_or_zero(np.bincount(labels, weights * row_values), np.bincount(labels, weights))
    exclusion_probabilities = (1 - _compute_inclusion_probabilities(fit)).clip(min=0)
    return float(weights**2 * exclusion_probabilities @ (row_values - class_means[labels]) ** 2)


def _compute_inclusion_probabilities(fit: Fit) -> Floats:
    sample = fit.require_training_rows("loo").training.summary.sample.limit_size()
    weights = sample.compute_inverse_probability_weights(fit.class_weight)
    return sample.weights / weights * weights.sum() / fit.class_weight.sum()


def select_representative_rows(fit: Fit) -> Ints:
    """Return the indices of rows of the sample that represent the table without weights, which ArviZ can't apply.

    That is every row if the sample is the whole table. Otherwise the oversampled classes are thinned.
    """
    loo_evidence = fit.require_training_rows("idata_").loo_evidence
    labels, weights = loo_evidence.rows.labels, compute_table_weights(fit)
    if len(labels) == fit.rows_seen:
        return np.arange(len(labels))
    return resample_rows(labels, weights, loo_evidence.evidence[:, labels, np.arange(len(labels))].sum(axis=0))


def resample_rows(labels: Ints, weights: Floats, sort_keys: Floats) -> Ints:
    """Return sorted row indices, drawn in proportion to `weights`, and as many as possible with few repeats.

    The resampling is systematic, so it preserves the class proportions and the distribution of `sort_keys`.
    """
    order = np.lexsort((sort_keys, labels))
    step = max(weights.mean(), *(np.median(weights[labels == label]) for label in np.unique(labels)))
    return np.sort(order[np.searchsorted(weights[order].cumsum()[:-1], np.arange(step / 2, weights.sum(), step))])
