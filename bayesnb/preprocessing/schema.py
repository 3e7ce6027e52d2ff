"""The schema of a fitted model: its input columns and their encoded columns."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.families.base import Column
from bayesnb.families.categorical import Categorical
from bayesnb.families.input_families import INDICATOR_LEVELS, MultiSelect
from bayesnb.families.transforms import ColumnTransforms
from bayesnb.preprocessing.outlier_bounds import OutlierBounds
from bayesnb.preprocessing.point_masses import PointMasses
from bayesnb.preprocessing.support import InlierSupport
from bayesnb.utils.arrays import Bools, Floats, Ints
from bayesnb.utils.exceptions import build_unused_column_error


@dataclass(frozen=True)
class Schema:
    """The families, point masses, outlier bounds and detection limits that define how rows are encoded."""

    input_columns: tuple[str, ...]  # every column of the training table, in order
    has_column_names: bool  # whether the training table had feature names
    columns: tuple[Column, ...]  # the columns that the model uses, except the multinomial ones
    point_masses: tuple[PointMasses, ...]
    outlier_bounds: OutlierBounds
    detection_limits: Floats  # (column,): the censoring limit of values such as "ND", or NaN
    vocabulary: tuple[str, ...] = ()  # the multinomial columns
    sentinels: dict[str, tuple[float, ...]] = field(default_factory=dict)  # by column: outliers that repeat

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def encoded_columns(self) -> tuple[Column, ...]:
        """The columns that the blocks model: `columns`, followed by their indicators."""
        indicators = (masses.build_column(self.names[masses.column_index]) for masses in self.point_masses)
        columns = (
            _build_indicator(column, column.levels[0]) if isinstance(column.input_family, MultiSelect) else column
            for column in self.columns
        )
        return (*columns, *indicators, *(indicator for _, indicator in self._recoded_indicators))

    @cached_property
    def parent_indices(self) -> Ints:
        """For each encoded column, the index in `columns` of the column that it is derived from."""
        mass_parents = [masses.column_index for masses in self.point_masses]
        recoded_parents = [index for index, _ in self._recoded_indicators]
        return np.array([*range(len(self.columns)), *mass_parents, *recoded_parents], dtype=int)

    @cached_property
    def recoded_indices(self) -> dict[int, Ints]:
        """For each column with an input family, its own index followed by the encoded indices of its indicators."""
        parents = np.array([index for index, _ in self._recoded_indicators], dtype=int)
        first_index = len(self.parent_indices) - len(parents)
        return {
            index: np.append(index, first_index + np.flatnonzero(parents == index))
            for index, column in enumerate(self.columns)
            if column.input_family
        }

    @cached_property
    def _recoded_indicators(self) -> list[tuple[int, Column]]:
        """The last encoded columns, which the input families add, each with the index of its parent."""
        return [
            (index, _build_indicator(column, name))
            for index, column in enumerate(self.columns)
            if column.input_family
            for name in column.input_family.list_indicators(column.levels)
        ]

    @cached_property
    def transforms(self) -> ColumnTransforms:
        return ColumnTransforms.from_families([column.family for column in self.columns])

    @cached_property
    def support(self) -> InlierSupport:
        return InlierSupport.from_columns(self.columns, self.outlier_bounds, self.sentinels)

    @property
    def discrete_values(self) -> dict[str, tuple[float, ...]]:
        """The numbers that have positive probability, by column: numeric levels and point masses."""
        level_values = {column.name: column.level_values for column in self.columns if column.level_values}
        return level_values | {
            self.names[masses.column_index]: masses.values for masses in self.point_masses if masses.values
        }

    def transform_values(self, values: Floats) -> Floats:
        """Apply each family's transform to (row, encoded column) `values`. Category codes are unchanged."""
        column_count = len(self.columns)
        return np.hstack([self.transforms.transform(values[:, :column_count]), values[:, column_count:]])

    def get_column_index(self, column_name: str) -> int:
        """Return the index of `column_name` in `columns`, or raise an InputError if the model does not use it."""
        if column_name not in self.names:
            raise build_unused_column_error(column_name, self.names)
        return self.names.index(column_name)

    def compute_observed_mask(self, rows: Rows) -> Bools:
        """Return a (row, column) mask that is true where the value or its point-mass indicator is observed."""
        is_observed = ~np.isnan(rows.values)
        observed_mask = is_observed[:, : len(self.columns)]
        observed_mask[:, self.parent_indices[len(self.columns) :]] |= is_observed[:, len(self.columns) :]
        return observed_mask

    def scale_priors(self, factor: float) -> Schema:
        """Return the schema with the width of every belief multiplied by `factor`."""
        return replace(self, columns=tuple(column.scale_priors(factor) for column in self.columns))

    def select_columns(self, column_indices: list[int]) -> Schema:
        """Return the schema of a table that has only the columns at `column_indices`."""
        point_masses = (
            replace(masses, column_index=column_indices.index(masses.column_index))
            for masses in self.point_masses
            if masses.column_index in column_indices
        )
        return Schema(
            input_columns=tuple(self.names[index] for index in column_indices),
            has_column_names=True,
            columns=tuple(self.columns[index] for index in column_indices),
            point_masses=tuple(point_masses),
            outlier_bounds=OutlierBounds(
                self.outlier_bounds.low[:, column_indices], self.outlier_bounds.high[:, column_indices]
            ),
            detection_limits=self.detection_limits[column_indices],
            sentinels=self.sentinels,
        )


def _build_indicator(column: Column, name: str) -> Column:
    return Column(f"{column.name}: {name}", Categorical(), {}, INDICATOR_LEVELS)
