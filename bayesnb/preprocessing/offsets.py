"""Offsets that move a new site's measurements onto the scale of the training data. `recalibrate` estimates them."""

from dataclasses import replace

import numpy as np

from bayesnb.data.parsing import ParsedTable
from bayesnb.families.base import Column
from bayesnb.preprocessing.schema import Schema
from bayesnb.preprocessing.sentinels import is_sentinel_value
from bayesnb.utils.arrays import Floats

MIN_SENTINEL = 99  # in magnitude; a smaller code, such as 9 or -1, is as likely to be a measurement


def remove_offsets(schema: Schema, table: ParsedTable) -> ParsedTable:
    """Subtract each column's offset, and round the result to a value that the column can hold."""
    if not any(column.offset for column in schema.columns):
        return table
    values, discrete_values = table.values.copy(), schema.discrete_values
    for column, column_values in zip(schema.columns, values.T, strict=True):
        if not column.offset:
            continue
        shifted = np.maximum(column_values - column.offset, np.minimum(column_values, column.min_shifted_value))
        if column.level_values:
            shifted = np.array(column.level_values)[np.searchsorted(column.level_boundaries, shifted)]
        elif column.family.needs_value_counts:
            shifted = shifted.round()
        # Levels, point masses and codes for missing values mean the same at every site.
        is_sentinel = is_sentinel_value(column_values) & (np.abs(column_values) >= MIN_SENTINEL)
        is_fixed = np.isin(column_values, discrete_values.get(column.name, ())) | is_sentinel | np.isnan(column_values)
        np.copyto(column_values, shifted, where=~is_fixed)
    return replace(table, values=values)


def restore_offset(schema: Schema, column: Column, values: Floats) -> Floats:
    """Return the `values` of a numeric column on the new site's scale."""
    if not column.offset:
        return values
    return np.where(np.isin(values, schema.discrete_values.get(column.name, ())), values, values + column.offset)
