"""A rank transform of the features, which is robust to skew and heavy tails."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesnb.data.hashing import find_unique_rows
from bayesnb.utils.arrays import Bools, Floats, divide_or_zero

MAX_KNOTS = 32
MIN_VALUES_PER_KNOT = 2  # so that no knot is a single training value
UNIFORM_SD = 12**-0.5


@dataclass(frozen=True)
class RankTransform:
    """A piecewise linear map from feature values to their standardised ranks among the training rows."""

    is_ranked: Bools  # (feature,); contrasts of unordered levels are not transformed
    knots: Floats  # (ranked feature, knot): the means of equal-frequency bins of the sorted values

    @classmethod
    def from_features(cls, features: Floats, is_ranked: Bools) -> RankTransform:
        """Fit the knots to the unique rows, so that neither duplicates nor weights can fill a bin with one value."""
        sorted_features = np.sort(features[find_unique_rows(features)[0]][:, is_ranked], axis=0)
        values, observed_count = np.nan_to_num(sorted_features), np.sum(~np.isnan(sorted_features), axis=0)
        knot_count = int(np.clip(len(sorted_features) // MIN_VALUES_PER_KNOT, 2, MAX_KNOTS))
        # If missing values would reduce a bin to one value, the bins widen and overlap.
        bin_size = np.minimum(np.maximum(observed_count / knot_count, MIN_VALUES_PER_KNOT), observed_count)

        prefix_sums = values.cumsum(axis=0) - values

        def interpolate_prefix_sums(ranks: Floats) -> Floats:
            """Sum the smallest values, up to fractional (knot, feature) `ranks`."""
            indices = np.minimum(ranks.astype(int), len(values) - 1)
            return np.take_along_axis(prefix_sums, indices, 0) + (ranks - indices) * np.take_along_axis(
                values, indices, 0
            )

        starts = np.linspace(0, observed_count - bin_size, knot_count)
        knots = divide_or_zero(interpolate_prefix_sums(starts + bin_size) - interpolate_prefix_sums(starts), bin_size).T
        return cls(is_ranked, np.maximum.accumulate(knots.round(9), axis=1))

    @cached_property
    def _knot_ranks(self) -> Floats:
        """Standardised ranks, of shape (ranked feature, knot). Tied knots get their mean rank."""
        fraction_below = (self.knots[:, :, None] > self.knots[:, None]).mean(axis=-1)
        fraction_above = (self.knots[:, :, None] < self.knots[:, None]).mean(axis=-1)
        return (fraction_below - fraction_above) / 2 / UNIFORM_SD

    def _map_to_disjoint_intervals(self, features: Floats) -> Floats:
        """Map feature j of (any, ranked feature) to [2j, 2j + 1], so that one `np.interp` call covers all features."""
        low, high = self.knots[:, 0], self.knots[:, -1]
        return (features.clip(low, high) - low) / np.maximum(high - low, 1e-300) + 2 * np.arange(len(low))

    def __call__(self, features: Floats) -> Floats:
        positions = self._map_to_disjoint_intervals(features[:, self.is_ranked])
        knot_positions = self._map_to_disjoint_intervals(self.knots.T).T
        transformed = features.copy()
        transformed[:, self.is_ranked] = np.interp(positions.T, knot_positions.ravel(), self._knot_ranks.ravel()).T
        return transformed
