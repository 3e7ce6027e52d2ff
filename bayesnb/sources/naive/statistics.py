"""The per-column sufficient statistics of the naive source, and the blocks that are built from them."""

from dataclasses import dataclass

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.data.statistics import LevelCounts, Moments, expand_class_axis
from bayesnb.data.summary import build_level_limit_error
from bayesnb.families.base import Block, BlockObservations
from bayesnb.families.gaussian.censoring import collect_censoring_limits
from bayesnb.preprocessing.contamination import count_outliers
from bayesnb.preprocessing.schema import Schema
from bayesnb.utils.arrays import Floats, Ints
from bayesnb.utils.limits import MAX_LEVELS


@dataclass(frozen=True)
class ColumnStatistics:
    moments: Moments  # (class, encoded column): of the uncensored values, after each family's transform
    level_counts: dict[str, LevelCounts]  # by encoded column: counts of its levels, or of a discrete family's numbers
    censoring_limits: Floats  # (entry, 5): class index, column index, censoring direction, limit and total weight
    outlier_counts: Floats  # (class, encoded column, kind + 1), from `count_outliers`

    @classmethod
    def from_rows(cls, schema: Schema, rows: Rows, class_count: int) -> ColumnStatistics:
        class_arguments = (rows.labels, rows.weights, class_count)
        level_counts = {
            column.name: LevelCounts.from_values(
                values, np.array(column.levels, dtype=object) if column.levels else None, *class_arguments
            )
            for column, values in zip(schema.encoded_columns, rows.values.T, strict=True)
            if column.levels or column.family.needs_value_counts
        }
        censored_counts = (
            np.zeros((0, 5))
            if rows.censoring_directions is None
            else _merge_censored_counts(collect_censoring_limits(rows, rows.values))
        )
        moments = Moments.from_values(schema.transform_values(rows.uncensored_values), *class_arguments)
        return cls(moments, level_counts, censored_counts, count_outliers(schema, rows, class_count))

    def __add__(self, other: ColumnStatistics) -> ColumnStatistics:
        return ColumnStatistics(
            self.moments + other.moments,
            {name: counts + other.level_counts[name] for name, counts in self.level_counts.items()},
            _merge_censored_counts(np.vstack([self.censoring_limits, other.censoring_limits])),
            self.outlier_counts + other.outlier_counts,
        )

    def scale_classes(self, factors: Floats) -> ColumnStatistics:
        """Return the statistics with the weights of each class multiplied by the (class,) `factors`."""
        level_counts = {
            name: LevelCounts(counts.levels, counts.count * factors[:, None])
            for name, counts in self.level_counts.items()
        }
        censoring_limits = self.censoring_limits.copy()
        censoring_limits[:, 4] *= factors[censoring_limits[:, 0].astype(int)]
        outlier_counts = self.outlier_counts * factors[:, None, None]
        return ColumnStatistics(self.moments.scale_classes(factors), level_counts, censoring_limits, outlier_counts)

    def remap_classes(self, class_indices: Ints, class_count: int) -> ColumnStatistics:
        """Return the statistics over `class_count` classes, with the current ones at `class_indices`."""
        return ColumnStatistics(
            self.moments.remap_classes(class_indices, class_count),
            {name: counts.remap_classes(class_indices, class_count) for name, counts in self.level_counts.items()},
            np.column_stack([class_indices[self.censoring_limits[:, 0].astype(int)], self.censoring_limits[:, 1:]]),
            expand_class_axis(self.outlier_counts, class_indices, class_count),
        )


def build_blocks(
    schema: Schema, statistics: ColumnStatistics, rows: Rows, ranges: Floats, prior_scale: float
) -> list[Block]:
    """Build one block for each block type that the families use. `ranges` is (column,): maximum minus minimum."""
    indices_by_type: dict[type[Block], list[int]] = {}
    for index, column in enumerate(schema.encoded_columns):
        indices_by_type.setdefault(column.family.block_type, []).append(index)
    blocks = []
    for block_type, index_list in sorted(indices_by_type.items(), key=lambda item: item[0].name):
        column_indices, columns = np.array(index_list), tuple(schema.encoded_columns[index] for index in index_list)
        level_counts = [
            _align_level_counts(column.name, statistics.level_counts.get(column.name), column.levels)
            for column in columns
        ]
        censored_counts = statistics.censoring_limits[np.isin(statistics.censoring_limits[:, 1], column_indices)]
        censored_counts[:, 1] = column_indices.searchsorted(censored_counts[:, 1])
        observed = BlockObservations(
            statistics.moments[column_indices],
            level_counts,
            censored_counts,
            ranges[schema.parent_indices[column_indices]],
            rows.select_columns(column_indices),
        )
        blocks.append(block_type.from_observations(columns, column_indices, prior_scale, observed))
    return blocks


def _merge_censored_counts(censored_counts: Floats) -> Floats:
    """Sum the weights of the entries that have the same class, column, censoring direction and limit."""
    unique_keys, inverse = np.unique(censored_counts[:, :4], axis=0, return_inverse=True)
    return np.column_stack([unique_keys, np.bincount(inverse.ravel(), censored_counts[:, 4], len(unique_keys))])


def _align_level_counts(column_name: str, counts: LevelCounts | None, levels: tuple[str, ...]) -> LevelCounts | None:
    """Return `counts` in the order of the schema's `levels`, after checking the number of levels."""
    if counts and len(counts.levels) > MAX_LEVELS:
        raise build_level_limit_error(column_name)
    return LevelCounts(np.array(levels, dtype=object), counts.reindex_levels(levels)) if counts and levels else counts
