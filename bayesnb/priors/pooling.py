"""A positive parameter of each column, partially pooled across the columns.

    {name}_level    a ~ Normal            the mean of ln θ
    {name}_variety  b ~ LogNormal         the sd of ln θ
    {name}          θ_j ~ LogNormal(a, b)

This is the sparse prior on the columns' effects. If most columns are uninformative, a moves to where they have no
effect, and b grows until the few informative columns are unshrunk. If all are weakly informative, b stays small.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesnb.priors.hyperpriors import Hyperprior, InitialEstimate, Tensors
from bayesnb.utils.arrays import Floats, Ints

VALUE_OFFSETS = np.linspace(-12, 12, 97)  # the grid of ln θ, relative to the prior mean of a
# The fixed grid of a and b for the initial estimates.
MEAN_OFFSETS, SD_GRID = (grid.ravel() for grid in np.meshgrid(np.linspace(-7, 7, 57), np.geomspace(0.2, 3.7, 15)))
GRID_VARIANCE = 0.25**2 / 12  # the discretisation variance of a grid with step 0.25
# (ln θ, grid point): p(ln θ | a, b)
CONDITIONAL_PRIOR = special.softmax(-0.5 * ((VALUE_OFFSETS[:, None] - MEAN_OFFSETS) / SD_GRID) ** 2, axis=0)
MIN_PRECISION = 1e-3
GRID_SHAPE = (28, 20)  # of a and ln b, for posterior draws
PRIOR_SDS = 6.0  # the half-width of the first grid
MAX_LOG_DENSITY_DROP = 12.0  # each refinement keeps the region within this of the mode
REFINEMENT_COUNT = 2


@dataclass(frozen=True)
class PooledPrior:
    log_mean_prior: tuple[float, float]  # the mean and sd of a
    log_sd_prior: tuple[float, float]  # the mean and sd of ln b

    @property
    def log_grid(self) -> Floats:
        """The values of ln θ at which the methods take the likelihood."""
        return self.log_mean_prior[0] + VALUE_OFFSETS

    def build_hyperpriors(self, name: str) -> tuple[Hyperprior, Hyperprior, Hyperprior]:
        """Build the hyperpriors of b, a and θ. Their data must include `compute_initial_estimates`."""
        mean_name, sd_name = f"{name}_level", f"{name}_variety"

        def estimate_log_mean(hyper: Tensors, data: Tensors) -> InitialEstimate:
            return data["level_intercept"] + data["level_slope"] * hyper[sd_name], data["level_precision"]

        def estimate_log_value(_: Tensors, data: Tensors) -> InitialEstimate:
            return data["pooled_estimate"], data["pooled_precision"]

        return (
            # b is the sd of ln θ, so scaling its prior up would make θ overflow.
            Hyperprior(sd_name, *self.log_sd_prior, per_column=False, is_scalable=False),
            Hyperprior(
                mean_name, *self.log_mean_prior, log=False, per_column=False, compute_estimate=estimate_log_mean
            ),
            Hyperprior(name, mean_name, sd_name, compute_estimate=estimate_log_value),
        )

    def compute_initial_estimates(self, log_likelihood: Floats) -> dict[str, Floats]:
        """Approximate the (column, grid) `log_likelihood` by a normal factor, at the posterior means of a and b.

        Among thousands of uninformative columns, a spurious class difference must not shift its column's estimate.
        """
        likelihood = special.softmax(log_likelihood, axis=1) + 1e-100
        log_grid, mean_grid = self.log_grid, self.log_mean_prior[0] + MEAN_OFFSETS
        grids_and_priors = ((mean_grid, self.log_mean_prior), (np.log(SD_GRID), self.log_sd_prior))
        log_prior = sum(-0.5 * ((values - mu) / sigma) ** 2 for values, (mu, sigma) in grids_and_priors)
        grid_posterior = special.softmax(np.log(likelihood @ CONDITIONAL_PRIOR).sum(axis=0) + log_prior)
        log_mean, log_sd = grid_posterior @ mean_grid, grid_posterior @ SD_GRID

        posterior = likelihood * np.exp(-0.5 * ((log_grid - log_mean) / log_sd) ** 2)
        posterior /= posterior.sum(axis=1, keepdims=True)
        mean = posterior @ log_grid
        variance = posterior @ log_grid**2 - mean**2 + GRID_VARIANCE
        precision = np.maximum(1 / variance - log_sd**-2, MIN_PRECISION)

        # If most columns are uninformative, a and b are correlated in the posterior.
        covariance = np.cov([mean_grid, SD_GRID], aweights=grid_posterior, bias=True)
        covariance += GRID_VARIANCE * np.diag([1, 0.1])
        slope = covariance[0, 1] / covariance[1, 1]
        return {
            "pooled_estimate": mean + (mean - log_mean) / log_sd**2 / precision,
            "pooled_precision": precision,
            "level_intercept": np.array(log_mean - slope * log_sd),
            "level_slope": np.array(slope),
            "level_precision": np.array(1 / (covariance[0, 0] - slope * covariance[0, 1])),
        }

    def draw_posterior(
        self, log_likelihood: Floats, prior_scale: float, draw_count: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Floats]:
        """Draw b and a, (draw,), and θ, (column, draw), given the (column, grid) `log_likelihood`.

        Given a and b the columns are independent, so p(a, b | data) ∝ p(a, b) Π_j Σ_θ p(θ | a, b) L_j(θ).
        """
        likelihood = special.softmax(log_likelihood, axis=1)
        centres, sds = np.array([self.log_mean_prior, self.log_sd_prior]).T
        sds[0] *= prior_scale
        low, high = centres - PRIOR_SDS * sds, centres + PRIOR_SDS * sds
        for _ in range(REFINEMENT_COUNT + 1):
            steps = (high - low) / GRID_SHAPE
            points = low + steps * (np.indices(GRID_SHAPE).reshape(2, -1).T + 0.5)  # (point, 2)
            conditional_prior = self._compute_conditional_prior(points[:, :1], np.exp(points[:, 1:]))
            log_posterior = np.log(likelihood @ conditional_prior.T + 1e-300).sum(axis=0)
            log_posterior -= (((points - centres) / sds) ** 2).sum(axis=1) / 2
            region = points[log_posterior > log_posterior.max() - MAX_LOG_DENSITY_DROP]
            low, high = region.min(axis=0) - steps, region.max(axis=0) + steps

        point_indices = rng.choice(len(points), draw_count, p=special.softmax(log_posterior))
        log_means, log_sds = (points[point_indices] + steps * rng.uniform(-0.5, 0.5, (draw_count, 2))).T
        used_points, positions = np.unique(point_indices, return_inverse=True)
        value_indices = [_draw_indices(conditional_prior[used_points] * row, positions, rng) for row in likelihood]
        offsets = (self.log_grid[1] - self.log_grid[0]) * rng.uniform(-0.5, 0.5, (len(likelihood), draw_count))
        return np.exp(log_sds), log_means, np.exp(self.log_grid[value_indices] + offsets)

    def _compute_conditional_prior(self, log_means: Floats, log_sds: Floats) -> Floats:
        """Compute the (point, grid) probabilities of ln θ. Each end of the grid includes the tail beyond it."""
        edges = (self.log_grid[1:] + self.log_grid[:-1]) / 2
        return np.diff(special.ndtr((edges - log_means) / log_sds), prepend=0, append=1) + 1e-100


def _draw_indices(weights: Floats, row_indices: Ints, rng: np.random.Generator) -> Ints:
    """Draw a column index from each of the rows `row_indices` of the unnormalised `weights`."""
    cdf = weights.cumsum(axis=1)
    # Adding the row index makes all the distribution functions one sorted array.
    stacked_cdf = (cdf / cdf[:, -1:] + np.arange(len(cdf))[:, None]).ravel()
    indices = stacked_cdf.searchsorted(row_indices + rng.random(len(row_indices))) - row_indices * cdf.shape[1]
    return indices.clip(min=0)
