"""The values that each column of a fitted model takes as inliers, and how far outside them an outlier lies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesnb.families.base import Column
from bayesnb.preprocessing.outlier_bounds import OutlierBounds
from bayesnb.preprocessing.sentinels import is_sentinel_value
from bayesnb.utils.arrays import Bools, Floats, Ints

# A true extreme equals a conventional code by chance less often the farther it lies, and the more digits the code has.
# The code's probability rises from 0 to 1 over this range of (distance in half-widths of the bounds) × magnitude.
CODE_DISTANCE_RANGE, MAX_CODE_MAGNITUDE = (250.0, 2000.0), 999
MIN_POSITIVE_RATIO = 1e-6  # of the lower to the upper bound, if a family for positive numbers has no lower bound


@dataclass(frozen=True)
class InlierSupport:
    """The outlier bounds, restricted to what each column can hold. Methods take outliers and their column indices."""

    bounds: OutlierBounds
    sentinels: Floats  # (any, column): each column's repeated outliers, padded with NaN
    is_non_negative: Bools  # (column,)
    is_positive: Bools  # (column,)

    @classmethod
    def from_columns(
        cls, columns: Sequence[Column], bounds: OutlierBounds, sentinels: Mapping[str, Sequence[float]]
    ) -> InlierSupport:
        low, high = bounds.low.copy(), bounds.high.copy()
        table = np.full((max(map(len, sentinels.values()), default=0), len(columns)), np.nan)
        excluded = {
            family: family.is_outside_support(np.array([-1.0, 0])) for family in {type(c.family) for c in columns}
        }
        is_non_negative, is_positive = np.array([excluded[type(c.family)] for c in columns], bool).reshape(-1, 2).T
        is_unsupported = is_non_negative & (low <= 0) & np.isfinite(high)
        low[is_unsupported] = (is_positive * MIN_POSITIVE_RATIO * np.nan_to_num(high))[is_unsupported]
        for index, column in enumerate(columns):
            table[: len(sentinels.get(column.name, ())), index] = sentinels.get(column.name, ())
            if levels := column.level_values:
                first, last = 1.5 * levels[0] - 0.5 * levels[1], 1.5 * levels[-1] - 0.5 * levels[-2]
                if column.has_pooled_rare_values:  # its outer levels have no known width
                    first, last = np.nanmin([first, *low[:, index]]), np.nanmax([last, *high[:, index]])
                low[:, index], high[:, index], is_non_negative[index] = first, last, levels[0] >= 0
        return cls(OutlierBounds(low, high), table, is_non_negative, is_positive)

    @cached_property
    def value_range(self) -> Floats:
        """The (2, column) lowest and highest bounds of any class."""
        return np.array([np.fmin.reduce(self.bounds.low), np.fmax.reduce(self.bounds.high)])

    def find_outliers(self, values: Floats) -> Bools:
        """Return a (row, column) mask of the values that are outside the bounds, or are repeated sentinel values."""
        is_outlier = self.bounds.find_outliers(values)
        for sentinels in self.sentinels:
            is_outlier |= values == sentinels
        return is_outlier

    def compute_distances(self, values: Floats, column_indices: Ints) -> Floats:
        """Compute the distances from the bounds in half-widths, on the log scale where that is larger."""
        with np.errstate(divide="ignore", invalid="ignore"):
            log_bounds = OutlierBounds(np.log(self.bounds.low), np.log(self.bounds.high))
            log_distances = log_bounds.compute_distances(np.log(values.clip(min=0)), column_indices)
        distances = self.bounds.compute_distances(values, column_indices)
        return np.where(self.is_positive[column_indices], np.maximum(distances, log_distances), distances)

    def compute_implausibility(self, values: Floats, column_indices: Ints) -> Floats:
        """Compute the prior probability that each outlier is a code for missing data, or has an impossible sign."""
        is_negative = self.is_non_negative[column_indices] & (values < 0)
        distances = self.bounds.compute_distances(values, column_indices)
        code_distances = distances * np.minimum(np.abs(values), MAX_CODE_MAGNITUDE)
        code_probabilities = np.maximum(is_negative, np.interp(code_distances, CODE_DISTANCE_RANGE, (0, 1)))
        distances_from_zero = distances - self.bounds.compute_distances(0 * values, column_indices)
        return np.where(is_sentinel_value(values), code_probabilities, is_negative * distances_from_zero.clip(0, 1))

    def is_missing_code(self, values: Floats, column_indices: Ints) -> Bools:
        """Return whether each outlier is a sentinel value that is conventional for missing data."""
        return self.is_sentinel(values, column_indices) & is_sentinel_value(values)

    def is_sentinel(self, values: Floats, column_indices: Ints) -> Bools:
        """Return whether each outlier repeats in the training rows, or is a conventional code far from the bounds."""
        is_code = is_sentinel_value(values) & (self.compute_implausibility(values, column_indices) == 1)
        return is_code | (values == self.sentinels[:, column_indices]).any(axis=0)
