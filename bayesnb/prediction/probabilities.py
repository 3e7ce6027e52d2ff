"""Summaries over draws d of the class probabilities p_d(k | x) = softmax_k(logits).

Functions that take (class, row, draw) `logits` may overwrite them.
"""

import numpy as np
from scipy import special

from bayesnb.utils.arrays import Floats, compute_central_interval, log_normalise, log_sum_exp


def apply_softmax(logits: Floats) -> Floats:
    """Compute the (class, row, draw) probabilities p_d in-place."""
    logits -= logits.max(axis=0)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=0)
    return logits


def compute_draws(logits: Floats) -> Floats:
    """Compute the (row, class, draw) probabilities."""
    return apply_softmax(logits).swapaxes(0, 1)


def compute_mean(logits: Floats) -> Floats:
    """Compute the (row, class) mean probabilities, which sum to 1 in double precision."""
    logits -= logits.max(axis=0)
    np.exp(logits, out=logits)
    totals = np.vecdot(logits, 1 / logits.sum(axis=0)).T.astype(float)
    return totals / totals.sum(axis=1, keepdims=True)


def compute_log_mean(logits: Floats) -> Floats:
    """Compute the (row, class) log of the mean probabilities, which is finite even where the mean underflows."""
    return np.minimum(log_sum_exp(log_normalise(logits.astype(float)), -1).T - np.log(logits.shape[-1]), 0)


def compute_interval(logits: Floats, prob: float) -> Floats:
    """Compute the (row, class, 2) equal-tailed credible intervals of the probabilities."""
    return np.stack(compute_central_interval(apply_softmax(logits), prob)).T


def stack_mean_and_interval(means: Floats, bounds: Floats) -> Floats:
    """Stack means and bounds as (row, class, 3), extending each interval to contain the mean of a skewed posterior."""
    return np.stack([means, np.minimum(bounds[..., 0], means), np.maximum(bounds[..., 1], means)], axis=-1)


def compute_entropies(logits: Floats) -> Floats:
    """Compute (row, 3) in nats: the entropy of the mean, the mean entropy of the draws, and their difference."""
    probabilities = apply_softmax(logits.astype(float))
    total_entropy = special.entr(probabilities.mean(axis=-1)).sum(axis=0)
    log_probabilities = np.log(np.maximum(probabilities, np.finfo(float).tiny))
    aleatoric_entropy = np.clip(
        -np.vecdot(probabilities, log_probabilities).sum(axis=0) / probabilities.shape[-1], 0, total_entropy
    )
    return np.column_stack([total_entropy, aleatoric_entropy, total_entropy - aleatoric_entropy])
