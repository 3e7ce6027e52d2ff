"""Weighted samples of the stacking weights' posterior: quadrature for one weight, importance sampling for several."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from bayesnb.stacking.posterior import StackingModel
from bayesnb.utils.arrays import Floats, log_normalise, log_sum_exp

# In Laplace sds. The nodes are 0.25 apart at the mode, and extend to ±12 because the prior dominates the lower tail.
QUADRATURE_NODES = 2 * np.sinh(np.linspace(-2.5, 2.5, 41))
INTERPOLATION_NODES = 2 * np.sinh(np.linspace(-2.5, 2.5, 4096))
PROPOSAL_COUNTS = (256, 1024, 2048, 4096, 8192)  # by round; each round adapts the proposal of the next
TARGET_ESS = 500
LOGISTIC_SCALE = 0.62  # gives the proposal an sd of 1.12, and exponential tails


@dataclass(frozen=True)
class WeightSample:
    """A discrete approximation to the posterior of w. Points are sorted by Σ w."""

    points: Floats  # (point, source)
    probabilities: Floats  # (point,)
    log_marginal_likelihood: float

    @classmethod
    def from_log_masses(cls, log_weights: Floats, log_masses: Floats) -> WeightSample:
        """Normalise the (point,) `log_masses` at (point, source) `log_weights`. They sum to the marginal likelihood."""
        points, log_total = np.exp(log_weights), float(log_sum_exp(log_masses, 0))
        order = points.sum(axis=1).argsort(kind="stable")
        return cls(points[order], np.exp(log_masses[order] - log_total), log_total)

    @property
    def effective_sample_size(self) -> float:
        """Kish's effective sample size. It is conservative, because the points are more even than independent ones."""
        return float(1 / (self.probabilities @ self.probabilities))

    def compute_quantiles(self, levels: Floats) -> Floats:
        """Return the (level, source) points at those quantiles of Σ w. Uniform `levels` give posterior draws."""
        return self.points[np.searchsorted(self.probabilities.cumsum()[:-1], levels)]


def sample_posterior(model: StackingModel, rng: np.random.Generator) -> WeightSample:
    """Approximate the posterior of the weights of `model`."""
    mode, information = model.find_mode()
    if len(mode) == 1:
        return _integrate_on_grid(model, mode[0], information[0, 0] ** -0.5)
    return _sample_by_importance(model, mode, information, rng)


@cache
def get_sobol_points(point_count: int, dimension: int) -> Floats:
    """Return fixed (point, dimension) low-discrepancy points in the open unit cube."""
    from scipy.stats import qmc  # slow to import, and not needed for prediction

    return qmc.Sobol(dimension, rng=0).random(point_count) + 2.0**-31


def _integrate_on_grid(model: StackingModel, mode: float, sd: float) -> WeightSample:
    """Evaluate the log posterior of a single ln w at a few nodes, and interpolate its difference from a normal's."""
    residuals = model.compute_log_posterior(mode + sd * QUADRATURE_NODES[:, None]) + QUADRATURE_NODES**2 / 2
    log_densities = np.interp(INTERPOLATION_NODES, QUADRATURE_NODES, residuals) - INTERPOLATION_NODES**2 / 2
    log_widths = np.log(sd * np.gradient(INTERPOLATION_NODES))
    return WeightSample.from_log_masses(mode + sd * INTERPOLATION_NODES[:, None], log_densities + log_widths)


def _sample_by_importance(
    model: StackingModel, mode: Floats, information: Floats, rng: np.random.Generator
) -> WeightSample:
    """Sample from a logistic proposal, and match its moments to the posterior's until the sample reaches TARGET_ESS.

    The labels determine the total weight much better than its division among similar sources, so the posterior lies
    along a plane in w, which is curved in ln w. The proposal is therefore for z, where

        ln w = z - (ln Σ_s a_s exp(z_s - mode_s) - Σ_s a_s (z_s - mode_s))

    and a_s is source s's fraction of the information about the total. The subtracted term doesn't change when a
    constant is added to every z_s, so the Jacobian is 1. It is scaled down where the prior outweighs the labels.
    """
    prior_precision = model.prior_sd**-2
    source_information = np.maximum(information.sum(axis=1) - prior_precision, 1e-9)
    fractions = source_information / source_information.sum()
    curvature = source_information.sum() / (source_information + prior_precision).sum()
    mean, covariance = np.zeros(len(mode)), np.linalg.inv(information)
    for point_count in PROPOSAL_COUNTS:
        uniform = ((get_sobol_points(point_count, len(mode)) + rng.random(len(mode))) % 1).clip(1e-9, 1 - 1e-9)
        scale = LOGISTIC_SCALE * np.linalg.cholesky(covariance)
        offsets = mean + special.logit(uniform) @ scale.T  # z - mode
        log_weights = mode + offsets - curvature * (np.log(np.exp(offsets) @ fractions) - offsets @ fractions)[:, None]
        log_proposal = np.log(uniform * (1 - uniform)).sum(axis=1) - np.log(scale.diagonal()).sum()
        log_masses = model.compute_log_posterior(log_weights) - log_proposal - np.log(point_count)
        probabilities = np.exp(log_normalise(log_masses))
        if (effective_size := 1 / (probabilities @ probabilities)) >= TARGET_ESS:
            break
        # The previous proposal counts as a few points, so that a degenerate sample can't collapse the next one.
        step = effective_size / (effective_size + 2 * len(mode))
        deviations = offsets - probabilities @ offsets
        mean += step * (probabilities @ offsets - mean)
        covariance += step * (deviations.T * probabilities @ deviations - covariance)
    return WeightSample.from_log_masses(log_weights, log_masses)
