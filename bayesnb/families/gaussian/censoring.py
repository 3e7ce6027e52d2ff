"""Approximate Gaussian sufficient statistics for censored values.

`limits` is (entry, 5): class index, column index, censoring direction, transformed limit and total weight.
"""

import numpy as np
from scipy import special

from bayesnb.data.rows import Rows
from bayesnb.data.statistics import Moments, shrink_variances
from bayesnb.utils.arrays import Floats, divide_or_zero, log_normalise

EM_ITERATIONS = 60
# Pseudo-observations that shrink a class's variance toward the pooled variance, as few values may be uncensored.
POOLING_STRENGTH = 2.0
CENSORED_WEIGHT = 0.2  # the information in a censored value about μ and σ, relative to an uncensored one
MAX_IMPUTATION_VARIANCE = 0.5  # as a fraction of the pooled within-class variance
FRACTION_TOLERANCE = 0.15  # allows for the sampling error of a censored fraction


def collect_censoring_limits(rows: Rows, transformed: Floats) -> Floats:
    """Return `limits` with one entry for each censored value in `rows`."""
    assert rows.censoring_directions is not None
    row_indices, column_indices = np.nonzero((rows.censoring_directions != 0) & ~np.isnan(transformed))
    return np.column_stack(
        [
            rows.labels[row_indices],
            column_indices,
            rows.censoring_directions[row_indices, column_indices],
            transformed[row_indices, column_indices],
            rows.weights[row_indices],
        ]
    )


def compute_log_tail(limits: Floats, mean: Floats, sd: Floats) -> Floats:
    """Compute ln Φ(±(μ - limit) / σ), (entry,): the log tail probability beyond each limit."""
    entry_indices = tuple(limits[:, :2].T.astype(int))
    return special.log_ndtr(limits[:, 2] * (mean[entry_indices] - limits[:, 3]) / sd[entry_indices])


def _compute_truncated_moments(mean: Floats, sd: Floats, direction: Floats, limit: Floats) -> tuple[Floats, Floats]:
    """Compute the mean and variance of a normal truncated to the tail beyond `limit` in `direction`.

    For a standard normal and a lower limit z, they are λ = φ(z) / Φ(-z) and 1 + z λ - λ².
    """
    distance = direction * (limit - mean) / sd
    hazard = np.sqrt(2 / np.pi) / special.erfcx(distance / np.sqrt(2))
    return mean + direction * sd * hazard, sd**2 * (1 + distance * hazard - hazard**2).clip(min=0)


def compute_censored_fractions(uncensored: Moments, limits: Floats) -> Floats:
    """Compute the fractions of values that are left-censored and right-censored, (2, column)."""
    censored_weights = np.zeros((2, uncensored.count.shape[1]))
    np.add.at(censored_weights, (1 * (limits[:, 2] > 0), limits[:, 1].astype(int)), limits[:, 4])
    return divide_or_zero(censored_weights, censored_weights.sum(axis=0) + uncensored.count.sum(axis=0))


def impute_censored_values(moments: Moments, direction: Floats, limit: Floats, training_fraction: Floats) -> Floats:
    """Impute each censored value by its conditional mean over all the classes, (entry,); NaN if it is too uncertain.

    `moments` has one column for each entry. A limit such as `<100` is uninformative if the values are near 5. So a
    value is imputed only if its conditional variance is small, or if the tail probability is at most about
    `training_fraction`, the fraction of the training values that were censored in that direction.
    """
    pooled_variance = np.maximum(divide_or_zero(moments.sum_of_squares.sum(axis=0), moments.count.sum(axis=0)), 1e-12)
    sd = np.sqrt(shrink_variances(moments.sum_of_squares, moments.count, POOLING_STRENGTH, pooled_variance))
    means, variances = _compute_truncated_moments(moments.mean, sd, direction, limit)
    log_joint = log_normalise(np.log(moments.count + 1e-9)) + special.log_ndtr(direction * (moments.mean - limit) / sd)
    class_probabilities = special.softmax(log_joint, axis=0)
    mean = (class_probabilities * means).sum(axis=0)
    variance = (class_probabilities * (variances + (means - mean) ** 2)).sum(axis=0)
    matches_training = np.exp(log_joint).sum(axis=0) <= training_fraction + FRACTION_TOLERANCE * (training_fraction > 0)
    return np.where((variance <= MAX_IMPUTATION_VARIANCE * pooled_variance) | matches_training, mean, np.nan)


def estimate_censored_moments(uncensored: Moments, limits: Floats) -> Moments:
    """Estimate maximum-likelihood moments from uncensored and censored values, by expectation-maximisation.

    The returned count is an effective sample size, in which a censored value has weight `CENSORED_WEIGHT`.
    """
    if not len(limits):
        return uncensored
    censored_columns, inverse = np.unique(limits[:, 1].astype(int), return_inverse=True)
    observed, entry_indices = uncensored[censored_columns], (limits[:, 0].astype(int), inverse)
    direction, limit, weight = limits[:, 2:].T

    def compute_completed_moments(conditional_mean: Floats, variance: Floats) -> Moments:
        """Compute the complete-data moments, given the conditional mean and variance of each entry."""
        count, total, sum_of_squares = np.zeros((3, *observed.count.shape))
        np.add.at(count, entry_indices, weight)
        np.add.at(total, entry_indices, weight * conditional_mean)
        mean = divide_or_zero(total, count)
        np.add.at(sum_of_squares, entry_indices, weight * (variance + (conditional_mean - mean[entry_indices]) ** 2))
        return observed + Moments(count, mean, sum_of_squares)

    completed = compute_completed_moments(limit, 0 * limit)
    min_variance = 1e-4 * completed.compute_overall_moments()[1] ** 2 + 1e-300
    for _ in range(EM_ITERATIONS):
        variance = shrink_variances(completed.sum_of_squares, completed.count, POOLING_STRENGTH)
        mean, sd = completed.mean[entry_indices], np.sqrt(np.maximum(variance, min_variance))[entry_indices]
        completed = compute_completed_moments(*_compute_truncated_moments(mean, sd, direction, limit))

    count, mean, sum_of_squares = uncensored.count.copy(), uncensored.mean.copy(), uncensored.sum_of_squares.copy()
    count[:, censored_columns] = observed.count + CENSORED_WEIGHT * (completed.count - observed.count)
    mean[:, censored_columns] = completed.mean
    sum_of_squares[:, censored_columns] = completed.variance * count[:, censored_columns]
    return Moments(count, mean, sum_of_squares)
