"""Logarithmic compression of margins, which limits the influence of an overconfident source.

A class's margin m below the best class becomes s ln(1 + m / s). That is about m for m ≪ s, and logarithmic for m ≫ s.
"""

import numpy as np

from bayesnb.utils.arrays import Floats, divide_or_zero

MARGIN_SCALE = 10.0  # s, in nats


def compress_margins(evidence: Floats, margin_scale: float) -> Floats:
    """Return (..., class, row) `evidence` relative to the best class, with its margins compressed."""
    margins = evidence.max(axis=-2, keepdims=True) - evidence
    return -margin_scale * np.log1p(margins / margin_scale) if np.isfinite(margin_scale) else -margins


def expand_margins(compressed: Floats, margin_scale: float) -> Floats:
    """Invert `compress_margins`."""
    return -margin_scale * np.expm1(-compressed / margin_scale) if np.isfinite(margin_scale) else compressed


def compute_compression_slope(evidence: Floats, margin_scale: float) -> Floats:
    """Compute the (class, row) derivative of the compression. The best class gets that of the second best."""
    second_best = np.sort(evidence, axis=0)[-min(2, len(evidence))]
    return 1 / (1 + (evidence.max(axis=0) - np.minimum(evidence, second_best)) / margin_scale)


def compress_contributions(contributions: Floats, centre: Floats, margin_scale: float) -> Floats:
    """Rescale (class, row, encoded column, draw) `contributions`, so that their sum is compressed as in prediction."""
    best_class = (centre.argmax(axis=0), np.arange(centre.shape[1]))
    means = contributions.mean(axis=-1)
    margins = means[best_class] - means
    # Every contribution to a class's margin shrinks by the same factor as the total.
    shrinkage = np.where(
        centre < centre[best_class],
        divide_or_zero(-compress_margins(centre, margin_scale), centre[best_class] - centre),
        1,
    )
    # The mean of the draws differs from `centre` by Monte Carlo error, which is allocated in proportion to the sds.
    sds = contributions.std(axis=-1)
    errors = divide_or_zero(sds, sds.sum(axis=-1, keepdims=True)) * (means.sum(axis=-1) - centre)[..., None]
    margins -= errors[best_class] - errors
    deviations = compute_compression_slope(centre, margin_scale)[..., None, None] * (
        contributions - (means - errors)[..., None]
    )
    return deviations - (shrinkage[..., None] * margins)[..., None]
