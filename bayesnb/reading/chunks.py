"""The intermediate representation that every reader produces: a chunk of rows before type inference."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

type Row = list[str]

CHUNK_SIZE = 32 * 2**20  # approximate size of a chunk, in bytes


@dataclass(frozen=True)
class RawChunk:
    """Consecutive rows of a file, as Arrow columns."""

    column_names: Row
    columns: list[pa.Array]  # strings are stripped, and empty strings are null
    row_numbers: pd.Index  # the index name states the unit: "file line", "sheet row" or "file record"
    fraction_read: float  # of the file, including this chunk
    separator: str | None = None  # only for delimited text
    has_types: bool = False  # whether the format distinguishes numbers from strings
    value_labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)  # {column: {code: label}}
    nominal_columns: Collection[str] = ()  # declared to contain unordered codes
    ordered_codes: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # of each declared scale, ascending


def build_text_chunk(
    column_names: Row, columns: list[pa.Array], row_numbers: pd.Index, fraction_read: float, separator: str | None
) -> RawChunk:
    """Build a chunk from string columns, stripping whitespace and dropping empty rows."""
    columns = [strip_values(column) for column in columns]
    is_nonempty = np.logical_or.reduce([column.is_valid().to_numpy(zero_copy_only=False) for column in columns])
    if not is_nonempty.all():
        columns = [column.filter(is_nonempty) for column in columns]
    return RawChunk(column_names, columns, row_numbers[is_nonempty], fraction_read, separator)


def transpose_rows(column_names: Row, rows: list[Row]) -> list[pa.Array]:
    """Return a string array for each column name. Short rows are padded with empty strings."""
    columns = zip_longest(column_names, *rows, fillvalue="")
    return [pa.array(values, pa.string()) for _, *values in columns][: len(column_names)]


def strip_values(values: pa.Array) -> pa.Array:
    """Strip surrounding whitespace, and replace empty strings with null."""
    return mask_missing(pc.utf8_trim_whitespace(values), [""])


def mask_missing(values: pa.Array, missing_markers: Collection[str]) -> pa.Array:
    """Replace the strings in `missing_markers` with null."""
    is_missing = pc.is_in(values, pa.array(list(missing_markers), pa.string()))
    return pc.if_else(is_missing, None, values) if is_missing.true_count else values
