"""Adaptive quadrature grids for the class densities of a numeric column."""

from collections.abc import Callable

import numpy as np
from scipy import special

from bayesnb.utils.arrays import Floats

SINH_BOUND = 4.0  # the initial grid extends sinh(4) = 27 sds from each class mean
MAX_TAIL_Z_SCORE = 3.7  # refined grids follow the standard normal quantiles out to this many sds
SEARCH_POINT_COUNT = 40  # size of each intermediate grid that locates the probability mass
REFINEMENT_COUNT = 2


def compute_log_moments(mean: Floats, sd: Floats) -> tuple[Floats, Floats]:
    """Compute the mean and sd of ln x for a lognormal x: σ² = ln(1 + sd² / mean²) and μ = ln mean - σ² / 2."""
    variance = np.log1p((sd / mean) ** 2)
    return np.log(mean) - variance / 2, np.sqrt(variance)


def build_initial_grid(mean: Floats, sd: Floats, is_positive: bool) -> Floats:
    """Build a grid that is dense near each class mean and sparse in the tails."""
    z_scores = np.sinh(np.linspace(-SINH_BOUND, SINH_BOUND, max(5, SEARCH_POINT_COUNT // len(mean)) | 1))[:, None]
    if is_positive:
        log_mean, log_sd = compute_log_moments(mean, sd)
        return np.unique(np.exp(log_mean + (log_sd * z_scores).clip(-30, 30)))
    return np.unique(mean + sd * z_scores)


def refine_grid(
    compute_density: Callable[[Floats], Floats], initial_grid: Floats, point_count: int, is_integer: bool
) -> Floats:
    """Refine `initial_grid` with about `point_count` quantiles of a (value,) density.

    If `is_integer` is true, the grid contains only non-negative integers.
    """
    from scipy import integrate  # slow to import, and not required for prediction

    values = _round_to_counts(initial_grid) if is_integer else initial_grid
    if is_integer and values[-1] < point_count:
        return np.arange(values[-1] + 1)
    for size in [SEARCH_POINT_COUNT] * (REFINEMENT_COUNT - 1) + [point_count]:
        cumulative_mass = integrate.cumulative_trapezoid(compute_density(values), values, initial=0)
        # Half of the quantile levels are uniformly spaced, and half are concentrated in the tails.
        tail_levels = special.ndtr(np.linspace(-MAX_TAIL_Z_SCORE, MAX_TAIL_Z_SCORE, size // 2))
        quantile_levels = np.append(tail_levels, np.linspace(0, 1, size // 2 + 2)[1:-1])
        quantiles = np.interp(quantile_levels * cumulative_mass[-1], cumulative_mass, values)
        # Earlier points are retained, because they bound the low-density regions between well-separated classes.
        values = np.union1d(values, _round_to_counts(quantiles) if is_integer else quantiles)
    return values


def compute_grid_widths(values: Floats, is_integer: bool) -> Floats:
    """Compute the trapezoid-rule weight of each grid point. Consecutive integers each have weight 1."""
    margin = 0.5 * is_integer
    return np.diff([values[0] - margin, *(values[1:] + values[:-1]) / 2, values[-1] + margin])


def round_quantiles(values: Floats, mass: Floats, quantile_levels: Floats, is_integer: bool) -> Floats:
    """Compute quantiles of `mass` on the grid `values`, rounded to the fewest digits that keep them distinct."""
    cdf = (mass.cumsum() - mass / 2) / mass.sum()
    quantiles = np.interp(quantile_levels, cdf, values)
    if is_integer:
        return _round_to_counts(quantiles)
    resolution = np.append(np.diff(quantiles), quantiles[quantiles > 0]).min()
    return np.unique(quantiles.round(1 - int(np.floor(np.log10(2 * resolution)))))


def _round_to_counts(values: Floats) -> Floats:
    return np.unique(values.clip(0).round())
