"""The Bayesian bootstrap, which provides the intervals of the metrics.

Each draw assigns an Exponential(1) weight to every independent unit (a row or a group of rows). It also adds a
pseudo-observation, which takes the worst value in half of the draws and the best in the rest. This prevents a
zero-width interval for, say, 5 successes in 5 trials. For a proportion of independent rows, the result is the mid-p
binomial interval.

Groups range from copies of one observation to sites of many nearly independent rows. With ρ their intraclass
correlation, the pseudo-observation weighs 1 + (m - 1) ρ of a group's m rows. A bootstrap of a few sites is too narrow,
so the draws move by the fraction 1 - ρ toward a t distribution over the groups.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import sparse, special

from bayesnb.utils.arrays import Bools, Floats, Ints, compute_central_interval, create_rng

DRAW_COUNT = 4000
MAX_UNITS = 1000  # further units are merged at random, which preserves the variance of a mean
# Cross-validated predictions are correlated, since each row also trains the remaining folds. Doubling the variance
# approximates Nadeau and Bengio's correction.
CV_VARIANCE_INFLATION = 2

type Bounds = tuple[float | Floats, float | Floats]  # an array has the shape (..., 1)


@dataclass(frozen=True)
class BayesianBootstrap:
    """Bootstrap weights. Draw 0 has unit weights, so the same formula gives the point estimate and its draws."""

    unit_ids: Ints  # (row,)
    weights: Floats  # (draw, unit)
    pseudo_weights: Floats  # (draw,): weight of the pseudo-observation
    is_pseudo_high: Bools  # (draw,): whether the pseudo-observation takes its upper bound
    normal_noise: Floats  # (draw,): standard normal, and 0 in draw 0
    variance_inflation: float  # relative to independent units
    intraclass_correlation: float  # ρ; 1 if each unit is a single observation

    @classmethod
    def from_groups(cls, groups: Ints, refitted: bool = False, row_scores: Floats | None = None) -> BayesianBootstrap:
        """Draw the weights. ρ is estimated from the (row,) `row_scores`, and is 1 without them."""
        rng = create_rng(0, "resampling")
        _, codes = np.unique(groups, return_inverse=True)
        unit_ids = rng.permutation(codes.max() + 1)[codes] % MAX_UNITS
        variance_inflation = CV_VARIANCE_INFLATION if refitted else 1
        weights = rng.gamma(1 / variance_inflation, variance_inflation, (1 + DRAW_COUNT, unit_ids.max() + 1))  # mean 1
        pseudo_weights, is_pseudo_high = rng.standard_exponential(1 + DRAW_COUNT), rng.random(1 + DRAW_COUNT) < 0.5
        noise = rng.standard_normal(1 + DRAW_COUNT)
        weights[0], pseudo_weights[0], noise[0] = 1, 0, 0
        correlation = 1.0 if row_scores is None else _estimate_intraclass_correlation(row_scores, codes)
        return cls(unit_ids, weights, pseudo_weights, is_pseudo_high, noise, variance_inflation, correlation)

    @property
    def unit_count(self) -> int:
        return self.weights.shape[1]

    def decorrelate_pseudo_observation(self) -> BayesianBootstrap:
        """Return a copy with the same weights, whose pseudo-observation takes its bounds independently."""
        return replace(self, is_pseudo_high=np.roll(self.is_pseudo_high, 1))

    def sum_by_unit(self, values: Floats | Bools) -> Floats:
        """Sum (row,) or (metric, row) `values` within each unit."""
        row_count = len(self.unit_ids)
        return values @ sparse.csr_array((np.ones(row_count), self.unit_ids, np.arange(row_count + 1)))

    def compute_mean(
        self, values: Floats | Bools, row_weights: Floats | Bools | None = None, pseudo_bounds: Bounds | None = (0, 1)
    ) -> Floats:
        """Compute (..., draw) means of (..., row) values, masked or weighted by `row_weights`; NaN if all are 0.

        `pseudo_bounds` are the two values of the pseudo-observation. If None, it is omitted.
        """
        row_weights = np.ones(values.shape[-1]) if row_weights is None else row_weights
        if not row_weights.any():
            return np.full((*values.shape[:-1], 1 + DRAW_COUNT), np.nan)
        draws = self.widen_draws(*self.resample_mean(values, row_weights), row_weights)
        return draws if pseudo_bounds is None else self.add_pseudo_observation(draws, row_weights, pseudo_bounds)

    def resample_mean(self, values: Floats | Bools, row_weights: Floats | Bools) -> tuple[Floats, Floats]:
        """Return the uncorrected (..., draw) weighted means, and the (..., row) terms of their estimation error."""
        draws = self._compute_sum(values * row_weights) / self._compute_sum(row_weights)
        return draws, (values - draws[..., :1]) * row_weights / row_weights.sum()

    def widen_draws(self, draws: Floats, influences: Floats, row_weights: Floats | Bools) -> Floats:
        """Correct (..., draw) `draws` for a small number of groups, given the (..., row) terms of their error.

        For G groups, the bootstrap's variance is (G - 1) / (G + 1) times the unbiased estimate, which is itself
        uncertain. Where it falls below the variance for independent rows, normal noise adds the difference.
        """
        if self.intraclass_correlation == 1:
            return draws
        unit_weights = self.sum_by_unit(row_weights)
        group_count = float(unit_weights.sum() ** 2 / (unit_weights @ unit_weights))
        degrees_of_freedom = max(round(group_count - 1, 1), 1)
        scale = np.sqrt((group_count + 1) / _draw_chi_squared(degrees_of_freedom))
        row_variance = (influences**2).sum(axis=-1, keepdims=True)
        group_variance = (self.sum_by_unit(influences) ** 2).sum(axis=-1, keepdims=True) * (1 + 1 / degrees_of_freedom)
        missing_sd = np.sqrt(self.variance_inflation * np.maximum(row_variance - group_variance, 0))
        correction = (scale - 1) * (draws - draws[..., :1]) + missing_sd * self.normal_noise
        return draws + (1 - self.intraclass_correlation) * correction

    def add_pseudo_observation(self, draws: Floats, row_weights: Floats | Bools, bounds: Bounds) -> Floats:
        """Add the pseudo-observation to (..., draw) means of values that lie within `bounds`."""
        extra_weights = self.compute_pseudo_weights(row_weights)
        totals = self._compute_sum(row_weights)
        totals = totals[0] + self.intraclass_correlation * (totals - totals[0])  # many rows vary less than one unit
        fractions = extra_weights / (totals + extra_weights)
        draws = draws.clip(*bounds)
        return draws + fractions * (np.where(self.is_pseudo_high, bounds[1], bounds[0]) - draws)

    def compute_pseudo_weights(self, row_weights: Floats | Bools) -> Floats:
        """Compute the (draw,) weight of the pseudo-observation, on the scale of `row_weights`."""
        is_included = row_weights > 0
        unit_size = is_included.sum() / len(np.unique(self.unit_ids[is_included]))
        design_effect = 1 + (unit_size - 1) * self.intraclass_correlation
        return design_effect * row_weights[is_included].mean() * self.pseudo_weights

    def _compute_sum(self, values: Floats | Bools) -> Floats:
        return self.sum_by_unit(values) @ self.weights.T


@lru_cache(maxsize=64)
def _draw_chi_squared(degrees_of_freedom: float) -> Floats:
    """Draw (draw,) χ² variates from fixed quantiles, so that all metrics use common random numbers."""
    return special.chdtri(degrees_of_freedom, create_rng(0, "group variance").random(1 + DRAW_COUNT))


def rank_within_classes(probabilities: Floats, labels: Ints) -> Floats:
    """Return (row,) scores for estimating ρ, which do not depend on a group's class proportions."""
    return pd.Series(probabilities[np.arange(len(labels)), labels]).groupby(labels).rank(pct=True).to_numpy()


def _estimate_intraclass_correlation(values: Floats, group_ids: Ints) -> float:
    """Estimate ρ as 1 - (variance within groups) / (total variance), or 1 if no group has different values."""
    sizes = np.bincount(group_ids)
    residuals = values - (np.bincount(group_ids, values) / sizes)[group_ids]
    if np.allclose(residuals, 0):
        return 1.0
    within_variance = residuals @ residuals / (len(values) - len(sizes))
    return max(float(1 - within_variance / values.var(ddof=1)), 0.0)


def summarise_draws(draws: Floats, prob: float) -> tuple[float, float, float]:
    """Return the point estimate (draw 0) and the bounds of its central interval, extended to contain the estimate."""
    estimate = draws[0]
    if np.isnan(estimate):
        return np.nan, np.nan, np.nan
    lower, upper = compute_central_interval(draws[np.isfinite(draws)], prob)
    return estimate, min(float(lower), estimate), max(float(upper), estimate)


def build_metric_row(estimates: dict[str, tuple[float, float, float]]) -> pd.Series:
    """Build a table row with the point estimates first, followed by their `_lower` and `_upper` bounds."""
    row = {name: estimate for name, (estimate, _, _) in estimates.items()}
    for name, (_, lower, upper) in estimates.items():
        row |= {f"{name}_lower": lower, f"{name}_upper": upper}
    return pd.Series(row)
