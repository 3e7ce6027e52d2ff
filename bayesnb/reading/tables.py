"""Conversion of a file's raw chunks to DataFrames with named, typed columns."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesnb.data.numbers import MAX_INSPECTED_VALUES, MISSING_MARKERS, is_numeric_text
from bayesnb.data.parsing import format_level, normalise_text
from bayesnb.reading.chunks import RawChunk, mask_missing
from bayesnb.reading.dialect import Dialect
from bayesnb.reading.labels import parse_labels, unify_spellings
from bayesnb.reading.numerals import infer_decimal_marks, mask_sentinels, parse_numeric_column
from bayesnb.reading.text import detect_encoding, read_text_chunks
from bayesnb.reading.typed_formats import READSTAT_READERS, read_parquet_chunks, read_readstat_chunks
from bayesnb.reading.workbooks import read_workbook_chunks
from bayesnb.utils.exceptions import InputError, format_list, format_value, suggest_choice

READERS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], read_text_chunks),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], read_workbook_chunks),
    ".parquet": read_parquet_chunks,
    **dict.fromkeys(READSTAT_READERS, read_readstat_chunks),
}
SUMMARY_LABELS = {"total", "totals", "grand total", "sum", "mean", "合计", "总计", "平均值"}
MAX_FOOTER_ROWS = 5  # enough for a table's summary rows and notes
AVERAGE_LABEL_ROW_THRESHOLD = 20  # in a longer table, a single trailing "average" is a summary, not a rating level
MIN_NOTE_LENGTH = 12  # characters


@dataclass(frozen=True)
class TableChunk:
    """Consecutive rows of a file, as yielded by `read_parts`.

    Both DataFrames are indexed by the rows' one-based numbers in the file.

    Attributes
    ----------
    table : DataFrame
        The parsed rows. Numeric columns are floats, and missing values are NaN. A column with censored values such
        as "<0.15" contains normalised strings.
    raw_table : DataFrame
        The rows as stored in the file, which preserves identifiers such as "007".
    fraction_read : float
        Fraction of the file read so far, including this chunk.
    """

    table: pd.DataFrame
    as_written: pd.DataFrame
    fraction_read: float


def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header_row: int | None = None,
    first_row: int | None = None,
    sheet: str | None = None,
    missing: str | float | Collection[str | float] = (),
    text: str | Collection[str] = (),
    target: str | None = None,
    ignore_case: bool = False,
) -> pd.DataFrame:
    r"""Read a tabular file into a DataFrame, with the same parser as the command line.

    Title rows above the header, empty rows and whitespace around values are skipped.

    Parameters
    ----------
    path : str or path-like
        The file. Its extension selects the format: .csv, .tsv, .txt, .xlsx, .xlsm, .xls, .ods or .parquet, or, with
        the `readstat` extra, .sav, .zsav, .dta, .sas7bdat or .xpt.
    encoding : str, default=None
        Text encoding, such as "utf-8" or "gbk". If None, it is detected.
    separator : str, default=None
        Field separator of a text file: a single ASCII character, "tab" or "space". If None, it is detected.
    decimal : {".", ","}, default=None
        Decimal mark. If None, it is inferred from the numbers.
    header_row : int, default=None
        One-based number of the row of column names. If None, it is detected.
    first_row : int, default=None
        One-based number of the first data row. If None, the data start directly below the header.
    sheet : str, default=None
        Worksheet name, matched case-insensitively. If None, the only visible non-empty sheet is read.
    missing : str, float or collection of these, default=()
        Additional missing-value markers, applied to every column. Empty fields are always missing, and so are
        markers such as "NA" and "?" in numeric columns.
    text : str or collection of str, default=()
        Columns to read as strings, such as identifiers and category codes.
    target : str, default=None
        Column of class labels. The labels are read as strings, and each must be spelled consistently.
    ignore_case : bool, default=False
        Whether to merge labels and levels that differ only in letter case or whitespace into their first spelling.

    Returns
    -------
    table : DataFrame of shape (n_samples, n_columns)
        Numeric columns are floats, and durations are in seconds. A scale whose order the file declares is an ordered
        categorical. All remaining columns are strings, including dates, times and zero-padded codes. Missing values
        are NaN. A numeric column with censored values such as "<0.15" contains normalised strings, which `BayesianNB`
        accepts.

    Raises
    ------
    InputError
        If the file is unreadable, malformed or ambiguous, or lacks a column in `text` or `target`. The message names
        the command-line option that resolves an ambiguity; `--header-row` is the parameter `header_row`, and so on.

    Warns
    -----
    BayesNBWarning
        If the detected encoding is not a Unicode encoding.

    See Also
    --------
    bayesnb.reading.read_parts : Read a file in chunks.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from bayesnb import read_table
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "birds.csv")
    ...     _ = path.write_text("id;mass;species\n007;3,75;Adelie\n008;-999;Gentoo\n")
    ...     table = read_table(path, missing=-999, text="id", target="species")
    >>> table
        id  mass species
    0  007  3.75  Adelie
    1  008   NaN  Gentoo
    """
    missing_markers = [missing] if isinstance(missing, str | int | float) else missing
    dialect = Dialect(encoding, separator, decimal, header_row, first_row, sheet, tuple(map(str, missing_markers)))
    text = [text] if isinstance(text, str) else text
    chunks = read_parts(path, dialect, text=text, required=text, target=target, ignore_case=ignore_case)
    return pd.concat((chunk.table for chunk in chunks), ignore_index=True)


def read_parts(
    path: str | os.PathLike[str],
    dialect: Dialect,
    *,
    text: Collection[str] = (),
    numbers: Collection[str] = (),
    only: Collection[str] | None = None,
    required: Collection[str] = (),
    target: str | None = None,
    ignore_case: bool = False,
) -> Iterator[TableChunk]:
    r"""Read a tabular file in chunks.

    Text and Parquet files are read in bounded memory; the remaining formats yield a single chunk. Column types are
    inferred from the first chunk. A column name in the arguments also matches a header that differs only in letter
    case or whitespace, and the result uses the argument's spelling.

    Parameters
    ----------
    path : str or path-like
        The file, in any format that `read_table` supports.
    dialect : Dialect
        Parsing options. `Dialect()` detects all of them.
    text : collection of str, default=()
        Columns to read as strings.
    numbers : collection of str, default=()
        Columns that must be numeric.
    only : collection of str, default=None
        Columns whose types are inferred. Columns in neither `only` nor `numbers` are read as strings. If None, the
        types of all columns are inferred.
    required : collection of str, default=()
        Columns that must be present.
    target : str, default=None
        Column of class labels, which must be present. The labels are read as strings, and each must be spelled
        consistently.
    ignore_case : bool, default=False
        Whether to merge labels and levels that differ only in letter case or whitespace into their first spelling.

    Yields
    ------
    chunk : TableChunk
        Consecutive rows. `chunk.table` is the parsed DataFrame, indexed by the rows' numbers in the file.

    Raises
    ------
    InputError
        If the file is unreadable, malformed or ambiguous, or lacks a required column.

    See Also
    --------
    bayesnb.read_table : Read an entire file into a DataFrame.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from bayesnb.reading import Dialect, read_parts
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "birds.csv")
    ...     _ = path.write_text("mass,species\n3.75,Adelie\n5.2,Gentoo\n")
    ...     for chunk in read_parts(path, Dialect(), target="species"):
    ...         print(chunk.table["mass"].to_dict())
    {2: 3.75, 3: 5.2}
    """
    if target is not None:
        text, required = [target, *text], [target, *required]
    requested_names = {*text, *numbers, *required, *(only or ())}
    chunks = _read_raw_chunks(Path(path), dialect, requested_names)
    if (first_chunk := next(chunks, None)) is None:
        raise InputError(f"{path} has column names but no rows.")
    column_indices = _resolve_column_indices(first_chunk, requested_names)
    for name in required:
        if name not in column_indices:
            remedy = "It was parsed as a single column; specify --separator." if len(column_indices) == 1 else ""
            raise InputError(
                f"{path} has no column {format_value(name)}. {suggest_choice(name, column_indices)} {remedy}".rstrip()
            )
    inferred_names = set(column_indices if only is None else only).difference(text)
    candidates = {name: index for name, index in column_indices.items() if name in inferred_names or name in numbers}
    decimal_marks = _find_numeric_columns(first_chunk, candidates, set(numbers), dialect)
    spellings: dict[str, dict[str, str]] = defaultdict(dict)
    chunks = chain([first_chunk], chunks)
    del first_chunk  # otherwise it would stay in memory until the generator finishes
    for chunk in chunks:
        parsed_columns = {
            name: _parse_column(chunk, index, name, decimal_marks.get(name), dialect)
            for name, index in column_indices.items()
        }
        for name in () if chunk.has_types else candidates.keys() - decimal_marks.keys():
            parsed_columns[name] = _mask_markers_among_codes(parsed_columns[name])
        table = _build_frame(parsed_columns, chunk.row_numbers)
        for name in column_indices:
            if name not in decimal_marks and (ignore_case or name == target):
                table[name] = unify_spellings(table[name], spellings[name], merge=ignore_case)
        if target is not None:
            table[target] = parse_labels(table[target])
        for name, index in column_indices.items():
            if name not in decimal_marks and (name in inferred_names or name == target):
                table[name] = _apply_declared_order(table[name], chunk, index, spellings[name], dialect)
        raw_columns = {
            name: chunk.columns[index] if name in decimal_marks else _apply_value_labels(chunk, index)
            for name, index in column_indices.items()
        }
        yield TableChunk(table, _build_frame(raw_columns, chunk.row_numbers), chunk.fraction_read)


def detect_legacy_encoding(path: str | os.PathLike[str]) -> str | None:
    """Detect the encoding of a delimited text file that is not in a Unicode encoding.

    Parameters
    ----------
    path : str or path-like
        The file.

    Returns
    -------
    encoding : str or None
        The codec name, or None if the file is Unicode, is not delimited text, or does not exist.

    Examples
    --------
    >>> print(detect_legacy_encoding("birds.parquet"))
    None
    """
    path = Path(path)
    if READERS.get(path.suffix.lower()) is not read_text_chunks or not path.is_file():
        return None
    encoding = detect_encoding(path)
    return None if encoding.startswith("utf") else encoding


def _read_raw_chunks(path: Path, dialect: Dialect, expected_names: Collection[str]) -> Iterator[RawChunk]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.suffix.lower() not in READERS:
        raise InputError(f"Can't read {path}. The file extension must be one of {format_list(READERS, len(READERS))}.")
    try:
        for chunk in READERS[path.suffix.lower()](path, dialect, expected_names):
            if len(chunk.row_numbers):
                _check_footer(chunk)
                yield chunk
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror or error}.") from error


def _check_footer(chunk: RawChunk) -> None:
    """Reject trailing summary rows and notes, which would be read as samples or even as an additional class."""
    if chunk.fraction_read < 1 or chunk.has_types:
        return
    labels = SUMMARY_LABELS | {"average"} if len(chunk.row_numbers) > AVERAGE_LABEL_ROW_THRESHOLD else SUMMARY_LABELS
    for index in range(2, len(chunk.row_numbers))[-MAX_FOOTER_ROWS:]:
        column, *later_columns = (column for column in chunk.columns if column[index].is_valid)
        text = str(column[index])
        is_summary = normalise_text(text).rstrip(":：") in labels and pc.equal(column, column[index]).true_count == 1
        if is_summary or (not later_columns and len(chunk.columns) > 2 and _is_note(text, column[:index])):
            description = "a row of totals" if is_summary else "a note"
            raise InputError(
                f"Row {chunk.row_numbers[index]}, {format_value(text)}, looks like {description}. Remove it."
            )


def _is_note(text: str, values_above: pa.Array) -> bool:
    """Return whether `text`, the only value in its row, is much longer than the values above it."""
    max_length = pc.max(pc.utf8_length(values_above)).as_py() or 0
    return len(text) >= max(MIN_NOTE_LENGTH, 2 * max_length)


def _resolve_column_indices(chunk: RawChunk, requested_names: set[str]) -> dict[str, int]:
    """Map column names to indices, using the spellings in `requested_names` where they match."""
    names = {
        index: name or f"Unnamed: {index}"
        for index, (name, values) in enumerate(zip(chunk.column_names, chunk.columns, strict=True))
        if name or values.null_count < len(values)
    }
    if duplicates := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise InputError(f"More than one column is named {format_list(duplicates)}. Column names must be unique.")
    # A requested name without an exact match takes the unique column that differs only in letter case or whitespace.
    unmatched_names = {_normalise_name(name): name for name in sorted(requested_names.difference(names.values()))}
    candidate_keys = {name: _normalise_name(name) for name in names.values() if name not in requested_names}
    key_counts = Counter(candidate_keys.values())
    renames = {
        name: unmatched_names[key]
        for name, key in candidate_keys.items()
        if key in unmatched_names and key_counts[key] == 1
    }
    return {renames.get(name, name): index for index, name in names.items()}


def _normalise_name(name: str) -> str:
    return normalise_text(name).replace(" ", "")


def _find_numeric_columns(
    chunk: RawChunk, column_indices: Mapping[str, int], numeric_names: set[str], dialect: Dialect
) -> dict[str, str]:
    """Return {name: decimal mark} for the columns in `column_indices` that are declared or inferred to be numeric."""
    samples: dict[str, list[str]] = {}
    for name, index in column_indices.items():
        values = chunk.columns[index]
        if values.type != pa.string():
            # Numbers that all have value labels are category codes. A scale with only its endpoints labelled is not.
            header = chunk.column_names[index]
            labels = chunk.value_labels.get(header)
            is_labelled = labels and labels.keys() >= set(values.drop_null().unique().to_pylist())
            is_categorical = is_labelled or header in chunk.nominal_columns or header in chunk.ordered_codes
            if name in numeric_names or not is_categorical:
                samples[name] = []
        elif name in numeric_names or not chunk.has_types:
            observed_values = mask_missing(values, dialect.missing).drop_null()
            unique_values = observed_values.unique()[:MAX_INSPECTED_VALUES].to_pylist()
            if name in numeric_names or is_numeric_text(unique_values, len(observed_values)):
                samples[name] = unique_values
    if chunk.separator and not dialect.decimal:
        return infer_decimal_marks(samples, chunk.separator)
    return dict.fromkeys(samples, dialect.decimal or "")


def _parse_column(chunk: RawChunk, index: int, name: str, decimal_mark: str | None, dialect: Dialect) -> pa.Array:
    """Return the column as strings if `decimal_mark` is None, and otherwise as numbers."""
    values = chunk.columns[index]
    if decimal_mark is None:
        return mask_missing(_apply_value_labels(chunk, index).cast(pa.string()), dialect.missing)
    if values.type == pa.string():
        return mask_sentinels(
            parse_numeric_column(mask_missing(values, dialect.missing), decimal_mark, name, chunk.row_numbers),
            dialect.missing,
        )
    return mask_sentinels(values.cast(pa.float64(), safe=False), dialect.missing)


def _mask_markers_among_codes(values: pa.Array) -> pa.Array:
    """Treat markers such as "NA" as missing if the remaining strings are codes such as "02134"."""
    masked = mask_missing(values, MISSING_MARKERS)
    return masked if pc.all(pc.utf8_is_decimal(masked)).as_py() else values


def _apply_value_labels(chunk: RawChunk, index: int) -> pa.Array:
    values = chunk.columns[index]
    labels: Mapping[Any, str] | None = chunk.value_labels.get(chunk.column_names[index])
    if not labels:
        return values
    encoded = values.dictionary_encode()
    levels = [format_level(labels.get(code, code)) for code in encoded.dictionary.to_pylist()]
    return pa.array(levels, pa.string()).take(encoded.indices)


def _apply_declared_order(
    column: pd.Series, chunk: RawChunk, index: int, spellings: Mapping[str, str], dialect: Dialect
) -> pd.Series:
    """Convert a column of strings to an ordered categorical, if the file declares its order."""
    header = chunk.column_names[index]
    if header not in chunk.ordered_codes or not pd.api.types.is_string_dtype(column):
        return column
    labels = chunk.value_labels.get(header, {})
    levels = [format_level(labels.get(code, code)) for code in chunk.ordered_codes[header]]
    levels = [spellings.get(normalise_text(level), level) for level in levels if level not in dialect.missing]
    dtype = pd.CategoricalDtype(list(dict.fromkeys(levels)), ordered=True)
    return column.map(format_level, na_action="ignore").astype(dtype)


def _build_frame(columns: Mapping[str, pa.Array], row_numbers: pd.Index) -> pd.DataFrame:
    # NumPy would convert integers with missing values to floats, which corrupts long identifiers.
    integer_dtypes = {
        values.type: pd.ArrowDtype(values.type) for values in columns.values() if pa.types.is_integer(values.type)
    }
    return pa.table(columns).to_pandas(types_mapper=integer_dtypes.get, use_threads=False).set_axis(row_numbers)
