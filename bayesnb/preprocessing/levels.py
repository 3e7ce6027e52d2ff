"""The distinct values of a numeric column: which are point masses, and whether the column is ordinal."""

from dataclasses import dataclass, replace

import numpy as np

from bayesnb.data.parsing import format_level
from bayesnb.data.summary import build_level_limit_error
from bayesnb.families.base import Column, Family
from bayesnb.preprocessing.family_selection import MIN_SELECTION_COUNT
from bayesnb.preprocessing.point_masses import find_point_masses
from bayesnb.preprocessing.sentinels import MIN_REPEATS
from bayesnb.utils.arrays import Bools, Floats, Ints
from bayesnb.utils.exceptions import InputError, format_value
from bayesnb.utils.limits import MAX_LEVELS

MAX_LEVEL_VALUES = 10  # a numeric column with at most this many distinct values can be inferred to be ordinal
MAX_SCALE_STEPS = 12  # the values form a rating scale if their range is at most this many times their smallest spacing
MIN_COUNT_ON_SCALE, MIN_COUNT_OFF_SCALE = 3, 8  # mean observations per level, for a rating scale and otherwise
MIN_CONTINUOUS_VALUES = 6  # distinct values, excluding point masses, that are required to fit a density


def may_have_few_values(values: Floats) -> Bools:
    """Return a (column,) mask of the columns with at most MAX_ORDINAL_LEVELS distinct values in the first 64 rows."""
    differences = np.diff(np.sort(values[:64], axis=0), axis=0)
    return (differences > 0).sum(axis=0) < MAX_LEVEL_VALUES


@dataclass(frozen=True)
class UniqueValues:
    """The sorted distinct values of a column, excluding isolated outliers."""

    values: Floats
    counts: Ints  # unweighted row count of each value
    is_point_mass: Bools
    weight: float  # total weight of the observed values

    @classmethod
    def from_values(cls, column_values: Floats, is_outlier: Bools, weight: float) -> UniqueValues:
        """Count the distinct values among the (row,) `column_values`, and mark the point masses."""
        is_observed = ~np.isnan(column_values)
        values, first_indices, counts = np.unique(column_values[is_observed], return_index=True, return_counts=True)
        is_outlying_value = is_outlier[is_observed][first_indices]
        is_repeated = counts >= np.where(values == 0, 2, MIN_REPEATS)
        is_point_mass = np.isin(values, find_point_masses(values, counts)) | (is_outlying_value & is_repeated)
        is_retained = is_point_mass | ~is_outlying_value
        return cls(
            values[is_retained],
            counts[is_retained],
            is_point_mass[is_retained],
            weight,
        )

    @property
    def is_scale(self) -> bool:
        """Whether the range of the values is at most MAX_SCALE_STEPS times their smallest spacing."""
        return bool(np.ptp(self.values) <= MAX_SCALE_STEPS * np.diff(self.values).min())

    @property
    def is_sparse(self) -> bool:
        """Whether there are point masses, and too few remaining values to fit a density."""
        return bool(self.is_point_mass.any() and np.count_nonzero(~self.is_point_mass) < MIN_CONTINUOUS_VALUES)

    @property
    def are_levels(self) -> bool:
        """Whether the values should be modelled as ordinal levels."""
        level_count = len(self.values)
        if level_count < 2 or self.weight < MIN_SELECTION_COUNT:
            return False
        is_populated_scale = self.is_scale and self.weight >= MIN_COUNT_ON_SCALE * level_count
        # This test is unweighted, because a few rows with large weights would look like repeats. It excludes point
        # masses, whose counts do not show that the remaining values repeat.
        remaining_counts = self.counts[~self.is_point_mass]
        has_many_repeats = remaining_counts.sum() >= MIN_COUNT_OFF_SCALE * len(remaining_counts)
        return self.is_sparse or (level_count <= MAX_LEVEL_VALUES and bool(is_populated_scale or has_many_repeats))

    @property
    def has_rare_values(self) -> bool:
        """Whether there is a single point mass, and the few remaining values rarely repeat."""
        is_integer_scale = self.is_scale and not (self.values % 1).any()
        has_few_repeats = (
            self.counts[~self.is_point_mass].mean() < MIN_REPEATS if not self.is_point_mass.all() else False
        )
        return bool(self.is_sparse and self.is_point_mass.sum() == 1 and has_few_repeats and not is_integer_scale)

    def compute_level_values(self) -> Floats:
        """Return the level values. The rare values on each side of a single point mass are pooled at a rounded mean."""
        values = self.values.copy()
        if not (values % 1).any() and np.ptp(values) <= MAX_SCALE_STEPS:
            return np.arange(values[0], values[-1] + 1)  # a small sample can lack a level of the scale
        if self.has_rare_values:
            (point_mass,) = values[self.is_point_mass]
            for tail_mask in (values < point_mass, values > point_mass):
                if tail_mask.any():
                    values[tail_mask] = point_mass + float(f"{(values[tail_mask] - point_mass).mean():.1g}")
        return values


def convert_to_levels(column: Column, family: Family, values: Floats, dominant_value: float = np.nan) -> Column:
    """Return `column` with the distinct `values` as its levels. A new number is assigned to the nearest level."""
    level_values = np.unique(values[~np.isnan(values)])
    if len(level_values) > MAX_LEVELS:
        raise build_level_limit_error(column.name)
    if len(level_values) < 2:
        raise InputError(
            f"Column {format_value(column.name)} is {family.name}, but has fewer than 2 distinct values that are not "
            "outliers. Drop the column, or set another family."
        )
    cut_points, spacings = (level_values[:-1] + level_values[1:]) / 2, np.diff(level_values)
    # Move the cut points next to `dominant_value`, such as 0, so that any different number falls in a pooled level.
    is_dominant = level_values == dominant_value
    cut_points += 0.499999 * spacings * (1.0 * is_dominant[1:] - is_dominant[:-1])
    levels = tuple(map(format_level, level_values))
    return replace(
        column,
        family=family,
        levels=levels,
        level_values=tuple(level_values.tolist()),
        level_boundaries=tuple(cut_points.tolist()),
    )
