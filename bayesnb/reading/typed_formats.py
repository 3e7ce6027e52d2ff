"""Readers for formats that store column types: Parquet, SPSS, Stata and SAS."""

import re
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesnb.reading import chunks
from bayesnb.reading.chunks import RawChunk, strip_values
from bayesnb.reading.declared_types import apply_display_format
from bayesnb.reading.dialect import Dialect
from bayesnb.utils.exceptions import InputError

READSTAT_READERS = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


def read_parquet_chunks(path: Path, dialect: Dialect, expected_names: Collection[str]) -> Iterator[RawChunk]:
    """Yield the rows of a Parquet file in chunks."""
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
            column_names = [re.sub(r"^__index_level_\d+__$", "", name).strip() for name in file.schema_arrow.names]
            nominal_columns, ordered_codes = _read_parquet_categories(file, column_names)
            row_count, rows_read = file.metadata.num_rows, 0
            is_small = max(path.stat().st_size, row_count * len(column_names)) < chunks.CHUNK_SIZE
            rows_per_chunk = row_count if is_small else chunks.CHUNK_SIZE // (8 * len(column_names))
            for batch in file.iter_batches(max(rows_per_chunk, 1), use_threads=False):
                row_numbers = _build_record_index(rows_read, len(batch))
                rows_read += len(batch)
                yield RawChunk(
                    column_names,
                    [_convert_column(column) for column in batch.columns],
                    row_numbers,
                    rows_read / row_count,
                    has_types=True,
                    nominal_columns=nominal_columns,
                    ordered_codes=ordered_codes,
                )
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Can't read {path}: it is corrupt, locked or not a Parquet file. Save it again.") from error


def read_readstat_chunks(path: Path, dialect: Dialect, expected_names: Collection[str]) -> Iterator[RawChunk]:
    """Yield an SPSS, Stata or SAS file as a single chunk. pyreadstat converts declared missing-value codes to NaN."""
    try:
        import pyreadstat
    except ImportError:
        raise InputError(f"Reading {path.suffix} files requires the readstat extra: pip install pyreadstat.") from None
    reader_name = READSTAT_READERS[path.suffix.lower()]
    read_file = partial(getattr(pyreadstat, reader_name), path, encoding=dialect.encoding)
    try:
        frame, metadata = read_file(disable_datetime_conversion=True)
        value_labels = metadata.variable_value_labels | _read_sas_labels(path, metadata, dialect)
        is_spss = reader_name == "read_sav"
        missing_ranges = read_file(metadataonly=True, user_missing=True)[1].missing_ranges if is_spss else {}
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(f"Can't read {path}: {error}. Save it again, or specify --encoding.") from error
    columns = {
        name: _convert_column(_apply_declared_type(column, metadata, reader_name)) for name, column in frame.items()
    }
    nominal_columns, ordered_codes = [], {}
    for name, measure in metadata.variable_measure.items() if is_spss else ():
        observed_codes = set(columns[name].drop_null().unique().to_pylist())
        labelled_codes = {
            code
            for code in value_labels.get(name, ())
            if not any(bounds["lo"] <= code <= bounds["hi"] for bounds in missing_ranges.get(name, ()))
        }
        unlabelled_codes = observed_codes - labelled_codes
        if any(isinstance(code, float) and code % 1 for code in unlabelled_codes):
            continue  # SPSS assigns a default level to imported measurements
        if measure == "nominal":
            nominal_columns.append(name)
        elif (measure == "ordinal" and observed_codes) or (
            measure == "scale" and labelled_codes and not unlabelled_codes
        ):
            if unlabelled_codes:  # a scale with only its endpoints labelled keeps its numbers
                value_labels.pop(name, None)
            ordered_codes[name] = sorted(observed_codes if unlabelled_codes else labelled_codes)
    yield RawChunk(
        list(columns),
        list(columns.values()),
        _build_record_index(0, len(frame)),
        1.0,
        has_types=True,
        value_labels=value_labels,
        nominal_columns=nominal_columns,
        ordered_codes=ordered_codes,
    )


def _read_parquet_categories(file: Any, column_names: list[str]) -> tuple[list[str], dict[str, list[Any]]]:
    """Return the names of the unordered categorical columns, and the categories of each ordered one.

    Arrow restores only dictionaries of strings. The categoricals of other types are listed in pandas' metadata.
    """
    pandas_columns = (file.schema_arrow.pandas_metadata or {}).get("columns", ())
    is_ordered = {
        column.get("field_name"): column["metadata"]["ordered"]
        for column in pandas_columns
        if column["pandas_type"] == "categorical"
    } | {field.name: field.type.ordered for field in file.schema_arrow if pa.types.is_dictionary(field.type)}
    nominal_columns, ordered_codes = [], {}
    for name, field in zip(column_names, file.schema_arrow, strict=True):
        if is_ordered.get(field.name):
            values = file.read([field.name], use_threads=False)[0].combine_chunks()
            codes = values.dictionary if pa.types.is_dictionary(field.type) else values.unique().sort()
            ordered_codes[name] = _convert_column(codes).drop_null().to_pylist()
        elif field.name in is_ordered:
            nominal_columns.append(name)
    return nominal_columns, ordered_codes


def _apply_declared_type(column: pd.Series, metadata: Any, reader_name: str) -> pa.Array:
    """Convert `column` to the type that its display format and its storage type declare."""
    storage_type = metadata.readstat_variable_types[column.name]
    if storage_type != "string" and column.name not in metadata.variable_value_labels:
        display_format = metadata.original_variable_types.get(column.name) or ""
        numbers = column.to_numpy(float, na_value=np.nan)
        if (converted := apply_display_format(numbers, display_format, reader_name)) is not None:
            return converted
    values = pa.array(column, from_pandas=True)
    return values.cast(pa.float32()) if storage_type == "float" else values


def _read_sas_labels(path: Path, metadata: Any, dialect: Dialect) -> dict[str, Any]:
    """Read the value labels of a SAS data set from the catalogue file in the same directory, if it exists."""
    import pyreadstat

    for catalogue_path in (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")):
        if path.suffix.lower() == ".sas7bdat" and catalogue_path.is_file():
            formats = pyreadstat.read_sas7bcat(catalogue_path, encoding=dialect.encoding)[1].value_labels
            return {
                name: formats[format_name]
                for name, format_name in metadata.variable_to_label.items()
                if format_name in formats
            }
    return {}


def _build_record_index(offset: int, row_count: int) -> pd.Index:
    return pd.RangeIndex(offset + 1, offset + row_count + 1, name="file record")


def _convert_column(column: pa.Array) -> pa.Array:
    """Convert `column` to numbers or strings. Integers and decimals retain their type, so that no digit is lost."""
    arrow_type = column.type

    if pa.types.is_integer(arrow_type) or pa.types.is_decimal(arrow_type):
        return column
    if pa.types.is_duration(arrow_type):
        return pa.array(column.to_pandas().dt.total_seconds(), from_pandas=True)
    if pa.types.is_float32(arrow_type):  # via the shortest decimal representation; a direct cast turns 5.1 into 5.09999
        column = column.cast(pa.string())
    if pa.types.is_floating(arrow_type) or pa.types.is_null(arrow_type):
        column = column.cast(pa.float64())
        return pc.if_else(pc.is_nan(column), None, column)
    if pa.types.is_boolean(arrow_type):
        return pc.if_else(column, "True", "False")
    if pa.types.is_timestamp(arrow_type):
        return pc.replace_substring_regex(column.cast(pa.string()), r"( 00:00:00)?(\.0+)?$", "")
    if pa.types.is_time(arrow_type):
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+$", "")
    try:
        return strip_values(column.cast(pa.string()))
    except pa.ArrowNotImplementedError, pa.ArrowInvalid:  # list, struct and binary types
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
