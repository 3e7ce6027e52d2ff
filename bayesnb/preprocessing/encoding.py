"""Encoding of rows under a schema, shared by training and prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesnb.data.ignored_values import MAX_EXAMPLE_VALUES, IgnoredValues, IgnoredValuesWarning
from bayesnb.data.inputs import InputTable
from bayesnb.data.numbers import BELOW
from bayesnb.data.parsing import (
    Levels,
    ParsedTable,
    check_values_valid,
    find_indices,
    format_level,
    normalise_level,
    parse_table,
    translate_codes,
)
from bayesnb.data.rows import Rows
from bayesnb.data.sample import RowSample
from bayesnb.data.validation import align_columns
from bayesnb.families.protocols import SupportsCdf
from bayesnb.preprocessing.offsets import remove_offsets, restore_offset
from bayesnb.preprocessing.point_masses import is_equal_value
from bayesnb.preprocessing.recoding import apply_indicators, fill_indicators, recode_table
from bayesnb.preprocessing.schema import Schema
from bayesnb.utils.arrays import Bools, Floats, Ints
from bayesnb.utils.exceptions import emit_warning, format_row


@dataclass(frozen=True)
class EncodedTable:
    """Encoded rows, with (row, column) masks of the values that encoding dropped or changed."""

    rows: Rows
    index: pd.Index  # the row names
    table: ParsedTable  # the values before encoding
    is_outlier: Bools  # numbers outside the outlier bounds of every class
    is_unseen: Bools  # values for which the model has no density, such as a new level
    is_between_levels: Bools  # numbers that are not a level of their column, and were rounded to the nearest level

    @property
    def is_novel(self) -> Bools:
        """The (row, column) mask of the values that are unseen or were rounded to a level."""
        return self.is_unseen | self.is_between_levels

    def restore_outliers(self) -> Rows:
        """Return the rows with their outliers restored, for density and novelty scores."""
        values, is_restored = self.rows.values.copy(), self.is_outlier & ~self.is_unseen
        values[:, : is_restored.shape[1]][is_restored] = self.table.values[is_restored]
        return replace(self.rows, values=values)


def build_input_table(
    X: Any,
    input_columns: tuple[str, ...],
    fitted_with_names: bool,
    required_columns: Sequence[str],
    vocabulary: Sequence[str],
) -> InputTable:
    """Return the `required_columns` of X, with its `vocabulary` columns as word counts."""
    if sparse.issparse(X) and len(vocabulary) == len(input_columns):
        return InputTable.from_sparse(X, vocabulary)
    return InputTable.from_frame(
        align_columns(X, input_columns, fitted_with_names, [*required_columns, *vocabulary]), vocabulary
    )


def encode_input(schema: Schema, X: Any, restores_outliers: bool = False) -> EncodedTable:
    """Encode new rows, and warn about ignored values.

    If the caller restores the outliers, as density estimates do, the warning omits those that can be restored.
    """
    table = build_input_table(X, schema.input_columns, schema.has_column_names, schema.names, schema.vocabulary)
    parsed = parse_table(table.frame, {column.name: column.input_kind for column in schema.columns})
    encoded = encode_table(schema, parsed, table.frame.index, table.word_counts)
    is_reported = encoded.is_outlier & encoded.is_unseen if restores_outliers else encoded.is_outlier
    input_table = recode_table(schema, parsed) if any(column.offset for column in schema.columns) else encoded.table
    _warn_ignored_values(replace(encoded, is_outlier=is_reported, table=input_table))
    return encoded


def encode_sample(schema: Schema, sample: RowSample, row_names: pd.Index | None = None) -> EncodedTable:
    """Encode training rows, keeping their labels and weights."""
    row_names = pd.RangeIndex(len(sample)) if row_names is None else row_names
    encoded = encode_table(schema, sample.table.select_columns(schema.names), row_names, sample.word_counts)
    return replace(encoded, rows=replace(encoded.rows, labels=sample.labels, weights=sample.weights))


def encode_table(
    schema: Schema, parsed: ParsedTable, row_names: pd.Index, word_counts: sparse.csr_array | None = None
) -> EncodedTable:
    """Encode a table with the schema's columns. Unseen values become NaN, and outliers move to `Rows.outliers`."""
    input_table, parsed = parsed, recode_table(schema, remove_offsets(schema, parsed))
    column_count = len(schema.columns)
    encoded_values = np.empty((len(row_names), len(schema.encoded_columns)))
    values = encoded_values[:, :column_count]  # a view without the point-mass indicators
    values[:] = parsed.values
    is_unseen, is_rounded = np.zeros((2, *values.shape), dtype=bool)
    directions = (
        None
        if parsed.censoring_directions is None
        else _encode_censoring(schema, parsed.censoring_directions, values, is_unseen)
    )
    uncensored = values if directions is None else np.where(directions[:, :column_count] == 0, values, np.nan)

    is_unsupported = schema.transforms.is_outside_support(values)
    _check_support(schema, is_unsupported, values, row_names)
    is_outlier, is_missing_code = schema.support.find_outliers(uncensored), np.zeros(values.shape, dtype=bool)
    outliers = None
    if is_outlier.any():
        outliers = np.full(encoded_values.shape, np.nan)
        outliers[:, :column_count][is_outlier] = values[is_outlier]
        is_missing_code[is_outlier] = schema.support.is_missing_code(values[is_outlier], is_outlier.nonzero()[1])
    for indicator_index, point_masses in enumerate(schema.point_masses, column_count):
        index = point_masses.column_index
        encoded_values[:, indicator_index] = point_masses.encode_values(
            uncensored[:, index], np.isnan(values[:, index]) | is_missing_code[:, index]
        )
        encoded_values[is_unseen[:, index], indicator_index] = np.nan
        is_mass = encoded_values[:, indicator_index] < len(point_masses.values)
        values[is_mass, index], is_outlier[is_mass, index], is_unsupported[is_mass, index] = np.nan, False, False
        if outliers is not None:  # a value that the indicator represents is not also counted as an outlier
            outliers[is_mass | (is_missing_code[:, index] & point_masses.has_missing_level), index] = np.nan

    for index, column in enumerate(schema.columns):
        if column.level_values:
            codes = np.searchsorted(column.level_boundaries, values[:, index])
            is_new = ~is_equal_value(values[:, index], np.array(column.level_values)[codes]) & ~np.isnan(
                values[:, index]
            )
            is_rounded[:, index] = is_new & (not column.has_pooled_rare_values)
            is_unsupported[:, index] = is_outlier[:, index]
            values[:, index] = np.where(np.isnan(values[:, index]), np.nan, codes)
        elif column.family.needs_value_counts:
            is_rounded[:, index] = is_unsupported[:, index] & (values[:, index] > 0) & ~is_outlier[:, index]
            is_unsupported[:, index] &= ~is_rounded[:, index]
            values[:, index] = values[:, index].round()
        elif column.levels:
            level_codes = _encode_levels(values[:, index], parsed.levels.get(column.name), column.levels)
            is_unseen[:, index] |= np.isnan(level_codes) & ~np.isnan(values[:, index])
            values[:, index] = level_codes
    is_unseen |= is_unsupported
    values[is_outlier | is_unseen] = np.nan
    if directions is not None:
        directions[:, :column_count][is_unseen] = 0
    fill_indicators(schema, input_table, encoded_values)
    return EncodedTable(
        replace(Rows.from_unlabelled(encoded_values, directions, word_counts), outliers=outliers),
        row_names,
        parsed,
        is_outlier,
        is_unseen,
        is_rounded,
    )


def encode_bounds(schema: Schema, outliers: Floats, column_indices: Ints) -> Floats:
    """Encode each of the `outliers` as the nearest value within the overall range of its column."""
    values = outliers.clip(*schema.support.value_range[:, column_indices])
    for index in np.unique(column_indices):
        column, in_column = schema.columns[index], column_indices == index
        if column.level_values:
            values[in_column] = np.searchsorted(column.level_boundaries, values[in_column])
        elif column.family.needs_value_counts:
            values[in_column] = values[in_column].round()
    return values


def decode_rows(schema: Schema, rows: Rows, row_names: pd.Index | None = None) -> pd.DataFrame:
    """Return encoded `rows` as a DataFrame, with outliers missing and each censored value at its limit."""
    decoded: dict[str, Any] = {}
    for column, values in zip(schema.columns, rows.values.T, strict=False):
        codes = np.nan_to_num(values, nan=-1).astype(int) if column.levels else None
        if column.level_values:
            decoded[column.name] = np.append(column.level_values, np.nan)[codes]
        elif column.levels:
            decoded[column.name] = pd.Categorical.from_codes(codes, column.levels, column.family.has_ordered_levels)
        else:
            decoded[column.name] = restore_offset(schema, column, values.copy())
    for indicator_index, point_masses in enumerate(schema.point_masses, len(schema.columns)):
        for code, value in enumerate(point_masses.values):
            decoded[schema.names[point_masses.column_index]][rows.values[:, indicator_index] == code] = value
    apply_indicators(schema, decoded, rows.values)
    return pd.DataFrame(decoded, index=pd.RangeIndex(len(rows)) if row_names is None else row_names)


def _encode_censoring(schema: Schema, directions: Ints, values: Floats, is_unseen: Bools) -> Ints:
    """Return the censoring directions as (row, encoded column), and update `values` and `is_unseen` in place.

    "ND" gets its column's detection limit. A censored value is unseen if it has no limit or its family has no CDF.
    """
    is_censored = directions != 0
    np.copyto(values, schema.detection_limits, where=is_censored & np.isnan(values))
    has_cdf = np.array([issubclass(column.family.block_type, SupportsCdf) for column in schema.columns], dtype=bool)
    is_unseen |= is_censored & (np.isnan(values) | ~has_cdf)
    return np.pad(directions, ((0, 0), (0, len(schema.encoded_columns) - len(schema.columns))))


def _check_support(schema: Schema, is_unsupported: Bools, values: Floats, row_names: pd.Index) -> None:
    """Raise an InputError for a value outside the support of a requested family. Auto-selected families are exempt."""
    for index in np.flatnonzero(is_unsupported.any(axis=0)):
        if not (column := schema.columns[index]).is_auto_selected:
            reason = (
                f"but the {column.family.name} family accepts only {column.family.support}. "
                "Correct it, or set another family for the column, such as 'power'"
            )
            check_values_valid(is_unsupported[:, [index]], values[:, [index]], [column.name], row_names, reason)


def _encode_levels(values: Floats, input_levels: Levels | None, fitted_levels: Levels) -> Floats:
    """Return codes into `fitted_levels`. `values` are codes into `input_levels`, or numbers if that is None."""
    if input_levels is None:
        codes, unique_values = pd.factorize(values)
        values, input_levels = np.where(codes < 0, np.nan, codes), tuple(map(format_level, unique_values))
    return translate_codes(values, _match_levels(input_levels, fitted_levels))


def _match_levels(input_levels: Levels, fitted_levels: Levels) -> Ints:
    """Return each input level's index in `fitted_levels`, or -1. A unique match of another spelling is accepted."""
    if input_levels == fitted_levels:
        return np.arange(len(fitted_levels))
    codes = find_indices(input_levels, fitted_levels)
    if (codes < 0).any():
        code_by_text = pd.Series(range(len(fitted_levels)), index=[normalise_level(level) for level in fitted_levels])
        code_by_text = code_by_text[~code_by_text.index.duplicated(keep=False)]
        fallback_codes = code_by_text.reindex(
            [normalise_level(level) for level in input_levels], fill_value=-1
        ).to_numpy()
        codes = np.where(codes < 0, fallback_codes, codes)
    return codes


def _warn_ignored_values(encoded: EncodedTable) -> None:
    mask_by_reason = {
        "No class explains these outliers. They may be errors, so they are discounted": encoded.is_outlier,
        "These values were not seen in training, so they add no evidence": encoded.is_unseen & ~encoded.is_outlier,
    }
    for reason, is_ignored in mask_by_reason.items():
        columns = {}
        for column_index in np.flatnonzero(is_ignored.any(axis=0)):
            row_indices = np.flatnonzero(is_ignored[:, column_index])
            example_values = tuple(
                _get_input_value(encoded.table, row_index, column_index)
                for row_index in row_indices[:MAX_EXAMPLE_VALUES]
            )
            columns[encoded.table.names[column_index]] = IgnoredValues(
                len(row_indices), format_row(encoded.index, row_indices[0]), example_values
            )
        if columns:
            emit_warning(IgnoredValuesWarning(reason, columns))


def _get_input_value(parsed: ParsedTable, row_index: Any, column_index: Any) -> str | float:
    """Return a value as it appeared in the input: a level, a number, or a censored value such as "<0.15"."""
    name, value = parsed.names[column_index], parsed.values[row_index, column_index]
    if name in parsed.levels:
        return parsed.levels[name][int(value)]
    if parsed.censoring_directions is None or not parsed.censoring_directions[row_index, column_index]:
        return float(f"{value:.7g}")
    return (
        "ND"
        if np.isnan(value)
        else f"{'<' if parsed.censoring_directions[row_index, column_index] == BELOW else '>'}{value:g}"
    )
