"""Integrate out or draw a Gaussian column's centre c and typical scale s, given ν and the between-class scale τ.

With n, m and S a class's count, mean and sum of squares, their joint density with the data is proportional to

    Normal(c) Normal(ln s) Π_k (ν s²)^(ν/2) B_k^(-(ν + n)/2)        B_k = ν s² + S + (m - c)² n / (1 + n τ²)

This is the hierarchy's marginal likelihood for a single column, times the priors. It is unimodal, and both the
quadrature nodes and the Metropolis proposals are centred on its mode.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesnb.families.gaussian.conjugate import Statistics
from bayesnb.families.gaussian.hierarchy import CENTRE_PRIOR, WITHIN_CLASS_SCALE_PRIOR
from bayesnb.utils.arrays import Floats

MAX_NEWTON_ITERATIONS = 12
MAX_NEWTON_STEP = 0.7  # in ln s; a longer Newton step can oscillate indefinitely
MODE_TOLERANCE = 0.3  # in standard deviations; after a step this short, the remaining error is much smaller
LOGISTIC_SCALE = 0.62  # in standard deviations; gives the tightest logistic envelope of a normal density


class PosteriorMode(NamedTuple):
    """The mode of the density, and approximate standard deviations there. Each field is (column, point)."""

    centre: Floats
    centre_sd: Floats
    log_scale: Floats
    log_scale_sd: Floats


@dataclass(frozen=True)
class Conditional:
    """The conditional posterior of c and s for a set of columns, each at several points (ν, τ)."""

    statistics: Statistics
    prior_scale: float  # multiplies the priors' standard deviations
    prior_df: Floats  # ν, as (point,)
    between_class_scale: Floats  # τ, as (point,) or (column, point)

    @cached_property
    def _mean_precision(self) -> Floats:
        """The (class, column, point) precision of a class mean, in units of 1 / σ²: n / (1 + n τ²)."""
        counts = self.statistics.counts[..., None]
        return counts / (1 + counts * self.between_class_scale**2)

    @cached_property
    def _posterior_df(self) -> Floats:
        """The (class, column, point) posterior degrees of freedom, ν + n."""
        return self.prior_df + self.statistics.counts[..., None]

    def _compute_sum_of_squares(self, centre: Floats) -> Floats:
        """Compute the (class, column, point) B - ν s²."""
        sum_of_squares = self.statistics.mean[..., None] - centre
        sum_of_squares *= sum_of_squares
        sum_of_squares *= self._mean_precision
        sum_of_squares += self.statistics.sum_of_squares[..., None]
        return sum_of_squares

    def _compute_log_density(self, sum_of_squares: Floats, log_scale: Floats) -> Floats:
        """Compute the terms that depend on s, given the sum of squares about a centre."""
        log_terms = sum_of_squares + self.prior_df * np.exp(2 * log_scale)
        np.log(log_terms, out=log_terms)
        weighted_log_sum = np.einsum("kcp,kcp->cp", log_terms, self._posterior_df)
        return (
            len(sum_of_squares) * self.prior_df * log_scale
            - weighted_log_sum / 2
            + self._compute_log_prior(log_scale, WITHIN_CLASS_SCALE_PRIOR)
        )

    def _compute_log_prior(self, value: Floats, prior: tuple[float, float]) -> Floats:
        return (value - prior[0]) ** 2 * (-0.5 * self._get_prior_precision(prior))

    def _get_prior_precision(self, prior: tuple[float, float]) -> float:
        return (prior[1] * self.prior_scale) ** -2

    def _estimate_centre(self, class_precision: Floats) -> tuple[Floats, Floats]:
        """Return the weighted mean of the class means and its precision, given each class's 1 / σ²."""
        weight, prior_precision = self._mean_precision * class_precision, self._get_prior_precision(CENTRE_PRIOR)
        precision = weight.sum(axis=0) + prior_precision
        weighted_sum = np.einsum("kcp,kc->cp", weight, self.statistics.mean) + prior_precision * CENTRE_PRIOR[0]
        return weighted_sum / precision, precision

    def _compute_newton_step(self, sum_of_squares: Floats, log_scale: Floats) -> tuple[Floats, Floats]:
        """Return the Newton step in ln s, and the curvature at `log_scale`."""
        prior_sum_of_squares = self.prior_df * np.exp(2 * log_scale)
        prior_precision = self._get_prior_precision(WITHIN_CLASS_SCALE_PRIOR)
        prior_fraction = prior_sum_of_squares / (prior_sum_of_squares + sum_of_squares)  # ν s² / B
        weighted_fraction = self._posterior_df * prior_fraction
        gradient = (
            len(sum_of_squares) * self.prior_df
            - weighted_fraction.sum(axis=0)
            - prior_precision * (log_scale - WITHIN_CLASS_SCALE_PRIOR[0])
        )
        curvature = 2 * np.einsum("kcp,kcp->cp", weighted_fraction, 1 - prior_fraction) + prior_precision
        return (gradient / curvature).clip(-MAX_NEWTON_STEP, MAX_NEWTON_STEP), curvature

    def _find_mode(self) -> PosteriorMode:
        """Find the mode by alternating updates of c and ln s, starting from the equal-variance estimate."""
        counts, _, within_sum_of_squares = self.statistics
        # The small offsets give a column with no observations a finite starting point.
        total_count = counts.sum(axis=0)[:, None] + 1e-20
        centre, _ = self._estimate_centre(total_count / (within_sum_of_squares.sum(axis=0)[:, None] + 1e-20))
        sum_of_squares = self._compute_sum_of_squares(centre)
        log_scale = np.log((sum_of_squares.sum(axis=0) + 1e-20) / total_count) / 2
        for _ in range(MAX_NEWTON_ITERATIONS):
            posterior_sum_of_squares = self.prior_df * np.exp(2 * log_scale) + sum_of_squares
            previous_centre = centre
            centre, precision = self._estimate_centre(self._posterior_df / posterior_sum_of_squares)
            sum_of_squares = self._compute_sum_of_squares(centre)
            step, curvature = self._compute_newton_step(sum_of_squares, log_scale)
            log_scale = log_scale + step
            if (step**2 * curvature + (centre - previous_centre) ** 2 * precision).max() < MODE_TOLERANCE**2:
                break
        return PosteriorMode(centre, precision**-0.5, log_scale, curvature**-0.5)

    def compute_log_likelihood(self, nodes: int) -> Floats:
        """Compute the (column, point) ln p(data | ν, τ) up to a constant, by Gauss-Hermite quadrature.

        `nodes` is the number of quadrature nodes for each of c and ln s.
        """
        mode = self._find_mode()
        steps, weights = special.roots_hermitenorm(nodes)
        log_weights = np.log(weights) + steps**2 / 2
        mode_log_density = self._compute_log_density(self._compute_sum_of_squares(mode.centre), mode.log_scale)
        mode_log_density += self._compute_log_prior(mode.centre, CENTRE_PRIOR)

        integral = np.zeros(mode_log_density.shape)
        for centre_step, centre_log_weight in zip(steps, log_weights, strict=True):
            centre = mode.centre + centre_step * mode.centre_sd
            sum_of_squares = self._compute_sum_of_squares(centre)
            offset = self._compute_log_prior(centre, CENTRE_PRIOR) + centre_log_weight - mode_log_density
            for step, log_weight in zip(steps, log_weights, strict=True):
                log_terms = self._compute_log_density(sum_of_squares, mode.log_scale + step * mode.log_scale_sd)
                # A node can far exceed an unconverged mode, but only where τ is too small to matter.
                integral += np.exp(np.minimum(log_terms + offset + log_weight, 600))
        return mode_log_density + np.log(integral * mode.centre_sd * mode.log_scale_sd) + self._compute_log_constant()

    def _compute_log_constant(self) -> Floats:
        """Compute the (column, point) Σ_k lnΓ((ν + n)/2) - lnΓ(ν/2) + (ν/2) ln ν - ½ ln(1 + n τ²)."""
        counts, half_df = self.statistics.counts, self.prior_df / 2
        sizes, size_indices = np.unique(counts, return_inverse=True)
        log_gamma_terms = (
            special.gammaln(half_df + sizes[:, None] / 2) - special.gammaln(half_df) + half_df * np.log(self.prior_df)
        )
        return (log_gamma_terms[size_indices] - np.log1p(counts[..., None] * self.between_class_scale**2) / 2).sum(
            axis=0
        )

    def draw_parameters(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draw the (column, point) c and s by independence Metropolis, with logistic proposals centred on the mode.

        Successive states are nearly independent. Few rows give heavy tails, which need more and wider proposals.
        """
        row_count = max(float(self.statistics.counts.sum(axis=0).min()), 4)
        proposal_count, proposal_scale = 4 + int(60 / row_count), LOGISTIC_SCALE * (1 + 1.5 / row_count)
        mode = self._find_mode()
        shape, dtype = mode.centre.shape, mode.centre.dtype
        current_centre, current_log_scale, current_log_weight = (
            mode.centre,
            mode.log_scale,
            np.full_like(mode.centre, -np.inf),
        )
        for _ in range(proposal_count):
            uniform = np.maximum(rng.random((2, *shape), dtype), 1e-12)
            steps = proposal_scale * np.log(uniform / (1 - uniform))
            log_proposal = np.log((uniform * (1 - uniform)).prod(axis=0))
            centre = mode.centre + steps[0] * mode.centre_sd
            log_scale = mode.log_scale + steps[1] * mode.log_scale_sd
            log_target = self._compute_log_density(self._compute_sum_of_squares(centre), log_scale)
            log_weight = log_target + self._compute_log_prior(centre, CENTRE_PRIOR) - log_proposal

            is_accepted = log_weight + rng.standard_exponential(shape, dtype) > current_log_weight
            current_centre = np.where(is_accepted, centre, current_centre)
            current_log_scale = np.where(is_accepted, log_scale, current_log_scale)
            current_log_weight = np.where(is_accepted, log_weight, current_log_weight)
        return current_centre, np.exp(current_log_scale)
