"""One-vs-rest likelihood ratios of a single observed value."""

import numpy as np

from bayesnb.utils.arrays import Floats, compute_central_interval, divide_or_zero

MIN_DENSITY = 1e-150  # keeps the ratio finite when the densities underflow


def compute_one_vs_rest_ratios(densities: Floats, proportions: Floats, prob: float) -> Floats:
    """Compute (value, class, 3): the likelihood ratio and its interval, from (value, class, draw) densities.

        LR_k(x) = p(x | k) / Σ_{j ≠ k} s_j p(x | j),    with s_j the class proportions renormalised over j ≠ k

    The estimate is the ratio of the posterior mean densities, which is the factor that multiplies the prior odds.
    The interval is that of the ratios in the individual draws.
    """
    off_diagonal = proportions * (1 - np.eye(len(proportions)))
    rest_proportions = divide_or_zero(off_diagonal, off_diagonal.sum(axis=1, keepdims=True))
    class_densities = np.maximum(densities, MIN_DENSITY)
    rest_densities = np.maximum(rest_proportions @ densities, MIN_DENSITY)
    estimate = class_densities.mean(axis=-1) / rest_densities.mean(axis=-1)
    lower, upper = compute_central_interval(class_densities / rest_densities, prob)
    return np.stack([estimate, np.minimum(lower, estimate), np.maximum(upper, estimate)], axis=-1)
