"""Array type aliases and numerical utilities shared by all subpackages."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]
type Labels = NDArray[Any]


def create_rng(seed: int, stage: str) -> np.random.Generator:
    """Create an independent generator for `stage`, so that changing a stage does not alter other stages' draws."""
    return np.random.default_rng([seed, zlib.crc32(stage.encode())])


def divide_or_zero(numerator: Any, denominator: Any) -> Floats:
    """Return `numerator / denominator` where `denominator` is positive, and 0 elsewhere."""
    return np.where(denominator > 0, numerator / np.where(denominator > 0, denominator, 1), 0.0)


def compute_ramp(value: Any, start: float, end: float) -> float:
    """Map the scalar `value` linearly from 0 at `start` to 1 at `end`, and clip the result to [0, 1]."""
    return float(np.clip((value - start) / (end - start), 0, 1))


def round_to_float32(values: Floats) -> Floats:
    """Round to float32 precision, so that rounding error (from row order, for example) does not change the draws."""
    return values.astype(np.float32).astype(float)


def log_sum_exp(log_values: Floats, axis: int, keepdims: bool = False) -> Floats:
    """Compute ln Σ exp(log_values) along `axis`. Several times faster than SciPy's version on small chunks."""
    maximum = np.maximum(log_values.max(axis=axis, keepdims=True), np.finfo(log_values.dtype).min)
    shifted = log_values - maximum
    with np.errstate(divide="ignore"):
        log_sum = np.log(np.exp(shifted, out=shifted).sum(axis=axis, keepdims=True)) + maximum
    return log_sum if keepdims else log_sum.squeeze(axis)


def log_normalise(log_values: Floats, axis: int = 0) -> Floats:
    """Shift `log_values` so that their exponentials sum to 1 along `axis` (log-softmax)."""
    shifted = log_values - log_values.max(axis=axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True))


def draw_log_gamma(shape: Floats, rng: np.random.Generator) -> Floats:
    """Draw ln G, with G ~ Gamma(shape). Uses G(a) = G(a + 1) U^(1/a), because G underflows for a small `shape`."""
    with np.errstate(divide="ignore"):
        return np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(shape.shape) / shape


def compute_grid_quantiles(grid: Floats, probabilities: Floats, quantiles: Floats) -> Floats:
    """Compute quantiles of a distribution on an evenly spaced `grid`, with each point's mass uniform over its bin."""
    half_step = (grid[1] - grid[0]) / 2
    return np.interp(quantiles, np.append(0, probabilities.cumsum()), np.append(grid - half_step, grid[-1] + half_step))


def compute_central_interval(draws: Floats, prob: float) -> tuple[Floats, Floats]:
    """Compute the equal-tailed interval along the last axis. Matches `np.quantile`, which is slower than a sort."""
    sorted_draws = np.sort(draws, axis=-1)
    position = (1 - prob) / 2 * (draws.shape[-1] - 1)
    index, fraction = int(position), position % 1
    lower = (1 - fraction) * sorted_draws[..., index] + fraction * sorted_draws[..., index + 1]
    return lower, (1 - fraction) * sorted_draws[..., -1 - index] + fraction * sorted_draws[..., -2 - index]


def mix_class_densities(class_log_densities: Floats, proportions: Floats) -> Floats:
    """Compute the (row,) log density of a mixture from (class, row) log densities and (class,) proportions."""
    with np.errstate(divide="ignore"):
        return log_sum_exp(class_log_densities + np.log(proportions)[:, None], 0)
