"""A table as one float matrix: numbers unchanged, text as category codes, and missing values as NaN."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.circular import PERIODS, read_circular_values
from bayesnb.data.numbers import BOOLEAN_WORDS, Kind, infer_kind, read_numbers
from bayesnb.utils.arrays import Bools, Floats, Ints
from bayesnb.utils.exceptions import InputError, format_row, format_value
from bayesnb.utils.limits import MAX_MAGNITUDE

type Levels = tuple[str, ...]

ZERO_WIDTH_CHARACTERS = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff\u00ad"))  # common in pasted text
BOOLEAN_LEVELS = {"0": "False", "1": "True"} | {word: str(value) for word, value in BOOLEAN_WORDS.items()}


@dataclass(frozen=True)
class ParsedTable:
    """The parsed values of a table, before a schema is applied."""

    names: tuple[str, ...]
    values: Floats  # (row, column)
    levels: dict[str, Levels]  # sorted levels of each categorical column
    censoring_directions: Ints | None = None  # (row, column): BELOW, 0 or ABOVE; None if no value is censored
    orders: dict[str, Levels] = field(default_factory=dict)  # levels of each ordered categorical, ascending
    circular_kinds: dict[str, Kind] = field(default_factory=dict)  # of the columns parsed as hours or degrees

    def select_columns(self, column_names: Sequence[str]) -> ParsedTable:
        """Return the table restricted to `column_names`, in that order."""
        if tuple(column_names) == self.names:
            return self
        column_indices = find_indices(column_names, self.names)
        directions = None if self.censoring_directions is None else self.censoring_directions[:, column_indices]
        return replace(
            self, names=tuple(column_names), values=self.values[:, column_indices], censoring_directions=directions
        )

    def select_rows(self, row_indices: Ints | Bools | slice) -> ParsedTable:
        """Return the rows at `row_indices`. Unused levels are dropped, unless `row_indices` is a slice."""
        values, levels = self.values[row_indices], {}
        directions = None if self.censoring_directions is None else self.censoring_directions[row_indices]
        if isinstance(row_indices, slice):
            return replace(self, values=values, censoring_directions=directions)
        for index, name in enumerate(self.names):
            if name in self.levels:
                is_observed = ~np.isnan(values[:, index])
                used_codes, values[is_observed, index] = np.unique(values[is_observed, index], return_inverse=True)
                levels[name] = tuple(self.levels[name][int(code)] for code in used_codes)
        return replace(self, values=values, levels=levels, censoring_directions=directions)

    def recode_levels(self, levels: Mapping[str, Levels]) -> Floats:
        """Return a copy of the values whose codes index `levels`. A level absent from `levels` becomes NaN."""
        values = self.values.copy()
        for index, name in enumerate(self.names):
            if name in self.levels and name in levels:
                values[:, index] = translate_codes(values[:, index], find_indices(self.levels[name], levels[name]))
        return values

    def append_rows(self, appended: ParsedTable) -> ParsedTable:
        """Concatenate the rows of both tables, recoded to the union of their levels."""
        levels = {
            name: tuple(sorted({*self.levels.get(name, ()), *appended.levels.get(name, ())}))
            for name in self.levels | appended.levels
        }
        values = np.concatenate([self.recode_levels(levels), appended.recode_levels(levels)])
        has_censoring = self.censoring_directions is not None or appended.censoring_directions is not None
        directions = (
            np.concatenate([self.dense_censoring_directions, appended.dense_censoring_directions])
            if has_censoring
            else None
        )
        orders, circular_kinds = appended.orders | self.orders, appended.circular_kinds | self.circular_kinds
        return ParsedTable(self.names, values, levels, directions, orders, circular_kinds)

    @property
    def kinds(self) -> dict[str, Kind]:
        """The kind of each column that is categorical or has at least one observed number."""
        has_values = ~np.isnan(self.values).all(axis=0)
        kinds: dict[str, Kind] = {
            name: "number" for name, is_nonempty in zip(self.names, has_values, strict=True) if is_nonempty
        }
        return kinds | self.non_numeric_kinds

    @property
    def non_numeric_kinds(self) -> dict[str, Kind]:
        """The kind of each column that was not parsed as plain numbers."""
        return self.circular_kinds | {
            name: "boolean" if levels and set(levels) <= {"False", "True"} else "level"
            for name, levels in self.levels.items()
        }

    @property
    def dense_censoring_directions(self) -> Ints:
        """The (row, column) censoring directions, as zeros rather than None if no value is censored."""
        return (
            np.broadcast_to(np.int8(0), self.values.shape)
            if self.censoring_directions is None
            else self.censoring_directions
        )


def find_indices(items: Any, reference: Any) -> Ints:
    """Return the index of each item in `reference`, or -1 if it is absent."""
    index_by_item = {item: index for index, item in enumerate(reference)}
    return np.array([index_by_item.get(item, -1) for item in items], dtype=int)


def translate_codes(codes: Floats, new_codes: Ints) -> Floats:
    """Return `new_codes[codes]` as floats, with NaN where a code is NaN or maps to a negative value."""
    lookup_table = np.append(np.where(new_codes < 0, np.nan, new_codes), np.nan)
    return lookup_table[np.nan_to_num(codes, nan=-1).astype(int)]


def normalise_text(text: str) -> str:
    """Return `text` in NFKC form, case-folded, with whitespace collapsed and no trailing full stop."""
    return (
        " ".join(unicodedata.normalize("NFKC", text).translate(ZERO_WIDTH_CHARACTERS).split())
        .casefold()
        .removesuffix(".")
    )


def format_level(value: object) -> str:
    """Return the canonical string of a level, so that 1, 1.0, "1" and "1 " are equal."""
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    return unicodedata.normalize("NFC", str(value).strip())


def normalise_level(level: str) -> str:
    """Extend `normalise_text` to equate the spellings of a boolean, and a code with and without leading zeros.

    >>> [normalise_level(level) for level in ("TRUE", "1.0", "02134", "east")]
    ['1', '1', '2134', 'east']
    """
    level = normalise_text(level)
    if (value := BOOLEAN_WORDS.get(level)) is not None:
        return str(int(value))
    digits = level.removesuffix(".0")
    return digits.lstrip("0") or "0" if digits.isdecimal() else level


def parse_table(frame: pd.DataFrame, kinds: Mapping[str, Kind]) -> ParsedTable:
    """Parse each column as the kind given in `kinds`, or else as the kind inferred from its dtype and values."""
    column_names = tuple(frame.columns)
    is_numpy_numeric = [
        isinstance(dtype, np.dtype) and dtype.kind in "fiu" and kinds.get(name, "number") == "number"
        for name, dtype in zip(column_names, frame.dtypes, strict=True)
    ]
    levels, level_orders, directions_by_column = {}, {}, {}
    circular_kinds: dict[str, Kind] = {}
    if all(is_numpy_numeric):
        values = frame.to_numpy(dtype=float)
    else:
        values = np.empty(frame.shape, order="F")
        values[:, is_numpy_numeric] = frame.loc[:, is_numpy_numeric].to_numpy(dtype=float)
    for index in np.flatnonzero(np.logical_not(is_numpy_numeric)):
        name = column_names[index]
        column = frame[name]
        kind = kinds.get(name) or infer_kind(column)
        if kind == "number":
            values[:, index], column_directions = read_numbers(column)
            if column_directions is not None:
                directions_by_column[index] = column_directions
        elif kind in PERIODS:
            values[:, index], circular_kinds[name] = read_circular_values(column, kind), kind
        else:
            values[:, index], levels[name] = _factorise_column(column, kind == "boolean")
            if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
                categories = _format_levels(column.cat.categories.tolist(), kind == "boolean")
                level_orders[name] = tuple(dict.fromkeys(categories))
    is_too_large = (values > MAX_MAGNITUDE) | (values < -MAX_MAGNITUDE)
    check_values_valid(
        is_too_large, values, column_names, frame.index, "which is infinite or too large. Correct it, or set it to NaN"
    )
    if not directions_by_column:
        return ParsedTable(column_names, values, levels, None, level_orders, circular_kinds)
    directions = np.zeros(values.shape, np.int8)
    directions[:, list(directions_by_column)] = np.column_stack(list(directions_by_column.values()))
    return ParsedTable(column_names, values, levels, directions, level_orders, circular_kinds)


def check_values_valid(
    is_invalid: Bools, values: Any, column_names: Sequence[str], row_names: pd.Index, reason: str
) -> None:
    """Raise an InputError that names the first value for which the (row, column) mask `is_invalid` is true."""
    if is_invalid.any():
        row_index, column_index = divmod(int(is_invalid.argmax()), is_invalid.shape[1])
        raise InputError(
            f"Column {format_value(column_names[column_index])} contains "
            f"{format_value(values[row_index, column_index])} in {format_row(row_names, row_index)}, {reason}."
        )


def _factorise_column(column: pd.Series, is_boolean: bool) -> tuple[Floats, Levels]:
    """Return the (row,) category codes and the sorted levels. A blank string is a missing value."""
    try:
        codes, unique_values = pd.factorize(column)
    except TypeError as error:
        raise InputError(
            f"Column {format_value(column.name)} contains lists or dicts. Use one scalar value per row."
        ) from error
    level_names = _format_levels(unique_values.tolist(), is_boolean)
    levels = tuple(sorted({name for name in level_names if name}))
    return translate_codes(codes.astype(float), find_indices(level_names, levels)), levels


def _format_levels(values: list[Any], is_boolean: bool) -> list[str]:
    """Return each value's level. In a boolean column, every spelling of 0 and 1 becomes "False" or "True"."""
    levels = [format_level(value) for value in values]
    keys = [level.casefold() for level in levels]
    if is_boolean or (not BOOLEAN_WORDS.keys().isdisjoint(keys) and set(keys) <= {"", *BOOLEAN_LEVELS}):
        return [BOOLEAN_LEVELS.get(key, level) for key, level in zip(keys, levels, strict=True)]
    return levels
