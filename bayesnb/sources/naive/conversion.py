"""Conversion of sufficient statistics from one schema to another, when the rows are no longer available."""

import numpy as np

from bayesnb.data.parsing import find_indices
from bayesnb.data.rows import Rows
from bayesnb.data.statistics import LevelCounts, Moments
from bayesnb.families.base import Column
from bayesnb.preprocessing.schema import Schema
from bayesnb.sources.naive.statistics import ColumnStatistics
from bayesnb.utils.arrays import Bools, divide_or_zero


def convert_column_statistics(
    statistics: ColumnStatistics, old_schema: Schema, new_schema: Schema, old_rows: Rows, new_rows: Rows
) -> ColumnStatistics:
    """Convert `statistics` from `old_schema` to `new_schema`. Those of unchanged columns remain exact.

    The conversion is estimated from a sample that represents all rows, encoded under both schemas.
    """
    class_count = len(statistics.moments.count)
    sample_old = ColumnStatistics.from_rows(old_schema, old_rows, class_count)
    sample_new = ColumnStatistics.from_rows(new_schema, new_rows, class_count)
    old_indices = find_indices(
        [column.name for column in new_schema.encoded_columns], [column.name for column in old_schema.encoded_columns]
    )
    is_in_old_schema = old_indices >= 0
    if not is_in_old_schema.any():
        return sample_new

    moments = _convert_moments(
        statistics.moments[old_indices], sample_old.moments[old_indices], sample_new.moments, is_in_old_schema
    )
    level_counts = {}
    for index, column in enumerate(new_schema.encoded_columns):
        if column.name in sample_new.level_counts:
            is_unchanged = is_in_old_schema[index] and _has_compatible_levels(
                old_schema, old_indices[index], new_schema, index
            )
            target_moments = moments[np.array([index])]
            level_counts[column.name] = (
                statistics.level_counts[column.name]
                if is_unchanged
                else _tilt_level_counts(sample_new.level_counts[column.name], column, target_moments)
            )

    censored_counts = statistics.censoring_limits[np.isin(statistics.censoring_limits[:, 1], old_indices)]
    censored_counts[:, 1] = (censored_counts[:, [1]] == old_indices).argmax(axis=1)
    unsampled_outliers = (statistics.outlier_counts - sample_old.outlier_counts)[:, old_indices]
    outlier_counts = np.maximum(sample_new.outlier_counts + unsampled_outliers * is_in_old_schema[:, None], 0)
    return ColumnStatistics(moments, level_counts, censored_counts, outlier_counts)


def _has_compatible_levels(old_schema: Schema, old_index: int, new_schema: Schema, new_index: int) -> bool:
    """Return whether an encoded column's level counts stay valid: levels may be added, but point masses must match."""
    old_column, new_column = old_schema.encoded_columns[old_index], new_schema.encoded_columns[new_index]
    old_masses = [
        masses.values
        for masses in old_schema.point_masses
        if masses.column_index == old_schema.parent_indices[old_index]
    ]
    new_masses = [
        masses.values
        for masses in new_schema.point_masses
        if masses.column_index == new_schema.parent_indices[new_index]
    ]
    return (
        old_column.family == new_column.family
        and set(old_column.levels) <= set(new_column.levels)
        and old_masses == new_masses
    )


def _convert_moments(exact: Moments, sample_old: Moments, sample_new: Moments, is_in_old_schema: Bools) -> Moments:
    """Apply to the `exact` moments the affine map that takes `sample_old` to `sample_new`."""
    is_usable = is_in_old_schema & (sample_old.count > 0)
    slope = np.sqrt(
        np.where(sample_old.sum_of_squares > 0, divide_or_zero(sample_new.variance, sample_old.variance), 1)
    )
    count = np.where(is_usable, exact.count * divide_or_zero(sample_new.count, sample_old.count), sample_new.count)
    mean = np.where(is_usable, sample_new.mean + slope * (exact.mean - sample_old.mean), sample_new.mean)
    variance = np.where(is_usable, slope**2 * exact.variance, sample_new.variance)
    return Moments(count, mean, count * variance)


def _tilt_level_counts(level_counts: LevelCounts, column: Column, target_moments: Moments) -> LevelCounts:
    """Reweight `level_counts` linearly in the code or number, to match each class's target count and mean."""
    values = np.arange(len(level_counts.levels)) if column.levels else level_counts.levels
    proportions = divide_or_zero(level_counts.count, level_counts.count.sum(axis=1, keepdims=True))
    mean = (proportions @ values)[:, None]
    slope = divide_or_zero(target_moments.mean - mean, (proportions * (values - mean) ** 2).sum(axis=1, keepdims=True))
    return LevelCounts(
        level_counts.levels, target_moments.count * proportions * (1 + slope * (values - mean)).clip(min=0)
    )
