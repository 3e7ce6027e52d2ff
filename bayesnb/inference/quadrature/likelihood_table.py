"""Tabulate each column's likelihood over ν and its between-class scale τ, and integrate out or draw τ.

L_j(ν, τ) = p(column j | ν, τ)        p(column j | ν, a, b) = Σ_g L_j(ν, τ_g) Normal(ln τ_g | a, b) × step

ν is the degrees of freedom (`df`) of the variance prior. a and b are the `location` and `log_sd` of τ's prior.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from bayesnb.families.gaussian.conjugate import Statistics
from bayesnb.inference.quadrature.axes import Axis, SaturatingAxis, SplineAxis
from bayesnb.inference.quadrature.conditional import Conditional
from bayesnb.utils.arrays import Floats, Ints, divide_or_zero
from bayesnb.utils.parallel import CHUNK_ELEMENTS, map_chunks

MIN_VARIANCE_RATIO = 1e-5  # below this n τ², the likelihood is that of τ = 0
LOG_SCALE_MARGIN = 4.0  # in ln τ, above the largest estimate of τ among the columns
PRIOR_HALF_WIDTH = 6.0  # in prior standard deviations of ln τ
MIN_LOG_VALUE = -340  # the product of two smaller numbers is subnormal, and subnormal arithmetic is slow
COLUMNS_PER_CHUNK = 64  # columns whose log likelihoods are summed at a time
TEMPORARY_ARRAY_COUNT = 6  # arrays that the quadrature holds in memory at once


def compute_mean_count(statistics: Statistics) -> float:
    """Return the mean number of observations per class and column, or 1 if that is larger."""
    return max(float(statistics.counts.mean()), 1.0)


def build_df_axis(statistics: Statistics, low: float, high: float, size: int) -> Axis:
    """Build an axis of ln ν. The likelihood depends on ν / (ν + n), so it saturates as ν grows."""
    return SaturatingAxis(low, high, size, compute_mean_count(statistics), power=-1)


def estimate_between_class_scale(statistics: Statistics) -> Floats:
    """Return the (column,) largest distance of a class mean from the column mean, in within-class sds."""
    counts, mean, sum_of_squares = statistics
    variance = divide_or_zero(sum_of_squares.sum(axis=0), counts.sum(axis=0))
    return divide_or_zero(np.abs(mean * (counts > 0)).max(axis=0), np.sqrt(variance))


def build_scale_axis(statistics: Statistics, node_density: float) -> Axis:
    """Build the axis of ln τ over which any column's likelihood varies, with `node_density` nodes per warped unit."""
    max_count = max(float(statistics.counts.max()), 1.0)
    low = np.log(MIN_VARIANCE_RATIO / max_count) / 2
    high = np.log(estimate_between_class_scale(statistics).max(initial=1)) + LOG_SCALE_MARGIN
    # If τ is far too small for a column, c has a mode at each class mean, and the quadrature finds only one of them.
    return SplineAxis(low, high, int(node_density * (np.log(max_count) + 2 * high)) + 2, max_count, power=2)


@dataclass(frozen=True)
class LikelihoodTable:
    df_axis: Axis  # of ln ν
    scale_axis: Axis  # of ln τ
    log_values: Floats  # (column, ν node, τ node): ln L, up to a constant for each column
    class_count: int

    @classmethod
    def from_statistics(
        cls, statistics: Statistics, prior_scale: float, df_axis: Axis, scale_axis: Axis, node_count: int
    ) -> Self:
        """Tabulate the likelihood, with `node_count` quadrature nodes for each of c and ln s."""
        points = [np.exp(grid.ravel()) for grid in np.meshgrid(df_axis.nodes, scale_axis.nodes, indexing="ij")]
        class_count, column_count = statistics.counts.shape

        def tabulate_chunk(chunk: slice) -> Floats:
            return Conditional(statistics.select_columns(chunk), prior_scale, *points).compute_log_likelihood(
                node_count
            )

        log_values = map_chunks(tabulate_chunk, column_count, TEMPORARY_ARRAY_COUNT * class_count * len(points[0]))
        log_values -= log_values.max(axis=1, keepdims=True)
        return cls(df_axis, scale_axis, log_values.reshape(column_count, df_axis.size, scale_axis.size), class_count)

    @property
    def _min_likelihood_width(self) -> float:
        """The minimum width in ln τ of a column's likelihood, to which each class contributes a single mean."""
        return (2 * self.class_count) ** -0.5

    def _discretise_prior(self, location: Floats, log_sd: Floats, step: float) -> tuple[Floats, Floats]:
        """Return a uniform grid of ln τ, and its (grid point, point) probabilities under each point's Normal(a, b)."""
        low, high = (location - PRIOR_HALF_WIDTH * log_sd).min(), (location + PRIOR_HALF_WIDTH * log_sd).max()
        grid = np.arange(low, max(high, self.scale_axis.high) + step, step)
        return grid, special.softmax(-0.5 * ((grid[:, None] - location) / log_sd) ** 2, axis=0)

    def compute_log_likelihood(self, log_df: Floats, log_log_sd: Floats, location: Floats) -> Floats:
        """Compute ln p(all columns | ν, a, b) on the (ν, b, a) product grid of ln ν, ln b and a."""
        log_sds, locations = (grid.ravel() for grid in np.meshgrid(np.exp(log_log_sd), location, indexing="ij"))
        # The trapezoidal rule is very accurate for a smooth peak, provided that the step is not much wider than it.
        grid, prior_mass = self._discretise_prior(
            locations, log_sds, step=min(1.5 * float(log_sds.min()), 0.7 * self._min_likelihood_width)
        )
        # The likelihood is constant beyond the table's bounds, so those grid points are merged.
        grid, first_indices = np.unique(grid.clip(self.scale_axis.low, self.scale_axis.high), return_index=True)
        prior_mass = np.add.reduceat(prior_mass, first_indices)
        prior_mass[prior_mass < np.exp(MIN_LOG_VALUE)] = 0
        df_interpolation = self.df_axis.build_interpolation_matrix(log_df)
        grid_interpolation = self.scale_axis.build_interpolation_matrix(grid).T

        def sum_chunk(chunk: slice) -> Floats:
            log_values = (
                df_interpolation @ self.log_values[COLUMNS_PER_CHUNK * chunk.start : COLUMNS_PER_CHUNK * chunk.stop]
            )
            log_values = log_values.reshape(-1, self.scale_axis.size) @ grid_interpolation  # (column × ν, grid point)
            max_log_value = log_values.max(axis=1, keepdims=True)
            marginal_likelihood = np.exp(np.maximum(log_values - max_log_value, MIN_LOG_VALUE)) @ prior_mass
            total = (
                np.log(marginal_likelihood, out=marginal_likelihood)
                .reshape(-1, len(log_df), len(locations))
                .sum(axis=0)
            )
            return (total + max_log_value.reshape(-1, len(log_df), 1).sum(axis=0))[None]

        totals = map_chunks(sum_chunk, -(-len(self.log_values) // COLUMNS_PER_CHUNK), CHUNK_ELEMENTS)
        return totals.sum(axis=0).reshape(len(log_df), len(log_log_sd), len(location))

    def create_sampler(self, df_index: int, log_sd: Floats, location: Floats) -> BetweenClassScaleSampler:
        """Create a sampler of τ for these draws of b and a, with ν fixed at the node `df_index`."""
        step = 0.4 * min(float(np.quantile(log_sd, 0.05)), self._min_likelihood_width)
        grid, prior_mass = self._discretise_prior(location, log_sd, step)
        return BetweenClassScaleSampler(
            grid, prior_mass, self.log_values[:, df_index], self.scale_axis.build_interpolation_matrix(grid).T
        )


@dataclass(frozen=True)
class BetweenClassScaleSampler:
    grid: Floats  # (grid point,): equally spaced values of ln τ
    prior_mass: Floats  # (grid point, draw)
    log_values: Floats  # (column, τ node): the log likelihood
    grid_interpolation: Floats  # (τ node, grid point)

    def draw_scales(self, columns: slice, rng: np.random.Generator) -> Floats:
        """Draw the (column, draw) τ: a grid point in proportion to likelihood × prior, plus uniform jitter."""
        log_values = self.log_values[columns] @ self.grid_interpolation
        likelihood = np.exp(np.maximum(log_values - log_values.max(axis=1, keepdims=True), MIN_LOG_VALUE))
        # Drawing a segment and then a point within it needs far fewer sums than a scan of the whole grid.
        segment_length = int(np.sqrt(len(self.grid)))
        starts = np.arange(0, len(self.grid), segment_length)
        segment_masses = [
            likelihood[:, start : start + segment_length] @ self.prior_mass[start : start + segment_length]
            for start in starts
        ]
        start = starts[_draw_indices(np.array(segment_masses), rng)].clip(max=len(self.grid) - segment_length)
        candidates = start + np.arange(segment_length)[:, None, None]
        column_index, draw_index = np.ogrid[: start.shape[0], : start.shape[1]]
        grid_index = start + _draw_indices(
            likelihood[column_index, candidates] * self.prior_mass[candidates, draw_index], rng
        )
        return np.exp(self.grid[grid_index] + (self.grid[1] - self.grid[0]) * (rng.random(grid_index.shape) - 0.5))


def _draw_indices(weights: Floats, rng: np.random.Generator) -> Ints:
    """Draw indices along the first axis in proportion to `weights`, which is overwritten."""
    for index in range(1, len(weights)):
        weights[index] += weights[index - 1]
    return (weights < weights[-1] * rng.random(weights.shape[1:])).sum(axis=0)
