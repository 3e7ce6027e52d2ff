"""Real values that are Gaussian within each class."""

from dataclasses import dataclass

import numpy as np

from bayesnb.data.numbers import BELOW
from bayesnb.data.rows import Rows
from bayesnb.data.statistics import Moments, shrink_variances
from bayesnb.families.base import Family
from bayesnb.families.gaussian.block import VAGUE_PRIOR_DF, GaussianBlock
from bayesnb.families.gaussian.censoring import collect_censoring_limits, compute_log_tail, estimate_censored_moments
from bayesnb.utils.arrays import Floats


@dataclass(frozen=True)
class Gaussian(Family):
    name = "gaussian"
    block_type = GaussianBlock
    belief_fields = ("mean", "sd")
    auto_penalty = 0.0

    def compute_log_likelihood(self, rows: Rows, resolution: Floats) -> Floats:
        """Compute Σ ln Normal(f(x); μ_k, σ_k) + ln f'(x) for the transform f, with σ_k shrunk toward the pooled sd."""
        values, class_count = rows.uncensored_values, rows.labels.max() + 1
        uncensored = Moments.from_values(self.transform(values), rows.labels, rows.weights, class_count)
        log_jacobians = np.where(np.isnan(values), np.nan, self.compute_log_jacobian(values))
        squared_jacobians = Moments.from_values(np.exp(2 * log_jacobians), rows.labels, rows.weights, class_count)
        rounding_variance = resolution**2 / 12 * squared_jacobians.mean
        limits = (
            collect_censoring_limits(rows, self.transform(rows.values))
            if rows.censoring_directions is not None
            else np.zeros((0, 5))
        )
        fitted = estimate_censored_moments(uncensored, limits)

        sum_of_squares = fitted.sum_of_squares + fitted.count * rounding_variance
        variance = np.maximum(shrink_variances(sum_of_squares, fitted.count, VAGUE_PRIOR_DF), 1e-300)
        squared_error = uncensored.sum_of_squares + uncensored.count * (
            (uncensored.mean - fitted.mean) ** 2 + rounding_variance
        )
        log_likelihood = -0.5 * (squared_error / variance + uncensored.count * np.log(2 * np.pi * variance)).sum(axis=0)
        if len(limits):
            log_likelihood += self._compute_censored_log_likelihood(limits, fitted.mean, np.sqrt(variance))
        return log_likelihood + rows.weights @ np.nan_to_num(log_jacobians)

    def _compute_censored_log_likelihood(self, limits: Floats, mean: Floats, sd: Floats) -> Floats:
        """Compute the log likelihood of the censored values, (column,).

        A value below a positive detection limit is assumed non-negative, so the probability mass below 0 is excluded.
        """
        column_indices = limits[:, 1].astype(int)
        zero_limits = limits.copy()
        zero_limits[:, 3] = self.transform(np.zeros(mean.shape[1]))[column_indices]
        is_non_negative = (limits[:, 2] == BELOW) & (limits[:, 3] > zero_limits[:, 3])
        log_tails = compute_log_tail(limits, mean, sd)
        negative_fraction = np.where(is_non_negative, np.exp(compute_log_tail(zero_limits, mean, sd) - log_tails), 0)
        return np.bincount(column_indices, limits[:, 4] * (log_tails + np.log1p(-negative_fraction)), mean.shape[1])
