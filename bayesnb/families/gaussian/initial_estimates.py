"""Initial estimates of the Gaussian hyperparameters, used only for the sampler's affine reparameterisation.

The closer the reparameterised posterior is to a standard normal, the larger the step size that NUTS can use.
Statistics are (class, column), on the standardised scale.
"""

import numpy as np

from bayesnb.data.statistics import shrink_variances
from bayesnb.priors.pooling import MIN_PRECISION, PooledPrior
from bayesnb.utils.arrays import Floats, divide_or_zero

BETWEEN_CLASS_SCALE_PRIOR = PooledPrior(log_mean_prior=(-0.5, 1.5), log_sd_prior=(-0.1, 0.5))
POOLING_STRENGTH = 3  # pseudo-observations that shrink a class's variance toward the pooled variance


def compute_pooled_variance(count: Floats, sum_of_squares: Floats) -> Floats:
    """Compute the pooled within-class variance, (column,), regularised by one pseudo-observation of variance ½."""
    return (sum_of_squares.sum(axis=0) + 0.5) / (np.maximum(count - 1, 0).sum(axis=0) + 1)


def compute_initial_estimates(count: Floats, mean: Floats, sum_of_squares: Floats) -> dict[str, Floats]:
    class_count, degrees_of_freedom = np.minimum(count, 1).sum(axis=0), np.maximum(count - 1, 0)
    # Regularised on the log scale: for classes that lie far apart, the variance is far below the pseudo-observation.
    total_df = degrees_of_freedom.sum(axis=0)
    variance_ratio = 2 * divide_or_zero(sum_of_squares.sum(axis=0), total_df)
    pooled = np.maximum(variance_ratio, 1e-30) ** (total_df / (total_df + 1)) / 2
    variance = shrink_variances(sum_of_squares, degrees_of_freedom, POOLING_STRENGTH, pooled)
    log_likelihood = _compute_tau_log_likelihood(count, mean, variance)
    return BETWEEN_CLASS_SCALE_PRIOR.compute_initial_estimates(log_likelihood) | {
        "classes": class_count,
        "class_freedom": divide_or_zero(degrees_of_freedom.sum(axis=0), class_count) + MIN_PRECISION,
        "log_spread": np.log(pooled) / 2,
        "middle": divide_or_zero((count / variance * mean).sum(axis=0), (count / variance).sum(axis=0)),
        "precision": (np.minimum(count, 1) / variance).sum(axis=0),
        "mean_noise": divide_or_zero(class_count + 1, count.sum(axis=0) + 1),
    }


def _compute_tau_log_likelihood(count: Floats, mean: Floats, variance: Floats) -> Floats:
    """Compute the (column, grid) log likelihood of τ, with the centre and a common variance factor integrated out."""
    shrinkage = 1 / (1 + count[..., None] * np.exp(2 * BETWEEN_CLASS_SCALE_PRIOR.log_grid))
    precision, mean = (count / variance)[..., None] * shrinkage, mean[..., None]
    total_precision = 1 + precision.sum(axis=0)
    centre = (precision * mean).sum(axis=0) / total_precision
    scatter = (precision * (mean - centre) ** 2).sum(axis=0) + centre**2
    degrees_of_freedom = np.maximum(count - 1, 0).sum(axis=0)[:, None] + POOLING_STRENGTH
    exponent = degrees_of_freedom + np.minimum(count, 1).sum(axis=0)[:, None] - 1
    log_terms = (
        np.log(shrinkage).sum(axis=0) - np.log(total_precision) - exponent * np.log1p(scatter / degrees_of_freedom)
    )
    return log_terms / 2
