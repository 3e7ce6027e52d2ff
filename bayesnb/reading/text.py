"""Chunked reader for CSV and other delimited text files."""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bayesnb.reading import chunks
from bayesnb.reading.chunks import RawChunk, Row, build_text_chunk, transpose_rows
from bayesnb.reading.dialect import Dialect, find_header, find_separator, split_lines
from bayesnb.utils.exceptions import InputError, emit_warning, format_value

SNIFF_BYTE_COUNT = 2**20


def detect_encoding(path: Path) -> str:
    """Detect the codec name from the first `SNIFF_BYTE_COUNT` bytes of the file."""
    with path.open("rb") as file:
        prefix = file.read(SNIFF_BYTE_COUNT + 1)
    # ASCII can be misdetected as HZ or UTF-7, neither of which is used for tabular data.
    result = chardet.detect(
        prefix, max_bytes=SNIFF_BYTE_COUNT, exclude_encodings=["hz", "utf-7"], prefer_superset=False
    )
    return "utf-8" if result["encoding"] in (None, "ascii") else codecs.lookup(str(result["encoding"])).name


def read_text_chunks(path: Path, dialect: Dialect, expected_names: Collection[str]) -> Iterator[RawChunk]:
    """Yield the data rows of a delimited text file in chunks."""
    csv.field_size_limit(2**31 - 1)  # with an incorrect candidate separator, an entire row is a single field
    encoding = dialect.encoding or detect_encoding(path)
    if not dialect.encoding and not encoding.startswith("utf"):
        emit_warning(
            f"{path.name} is not Unicode, and was read as {encoding}. If that is incorrect, specify --encoding."
        )
    try:
        with path.open("rb") as binary_file, io.TextIOWrapper(binary_file, encoding) as file:
            separator, column_names, preamble = _read_header(file, dialect, expected_names)
            has_quoted_strings = bool(re.search(r'^".*"\n\Z', preamble, re.MULTILINE))
            line_number = preamble.count("\n") + 1
            while text := _read_complete_rows(file, separator):
                columns = _parse_with_arrow(text, separator, column_names, has_quoted_strings) or _parse_with_csv(
                    text, separator, column_names, line_number
                )
                fraction_read = binary_file.tell() / path.stat().st_size
                yield build_text_chunk(
                    column_names, columns, _compute_line_numbers(columns, text, line_number), fraction_read, separator
                )
                line_number += text.count("\n")
    except UnicodeError as error:
        raise InputError(
            f"Can't read {path} as {encoding} text. Specify its encoding, as in --encoding big5."
        ) from error
    except LookupError as error:
        raise InputError(
            f"Unknown --encoding {format_value(encoding)}. Use a codec such as utf-8, cp1252 or gbk."
        ) from error


def _read_header(file: TextIO, dialect: Dialect, expected_names: Collection[str]) -> tuple[str, Row, str]:
    """Return the separator, the column names and the text before the data, and position `file` at the data."""
    leading_lines = list(islice(_iter_lines_from_start(file), dialect.sniff_row_count))
    if any("\0" in line for line in leading_lines):
        raise UnicodeError
    requested_separator = dialect.separator
    if leading_lines and (directive := re.match(r'"?sep=(.)', leading_lines[0])):  # Excel's separator directive
        leading_lines[0], requested_separator = "\n", requested_separator or directive[1]
    separator = find_separator(leading_lines[(dialect.header_row or 1) - 1 :], requested_separator)
    column_names, preamble_row_count = find_header(split_lines(leading_lines, separator), dialect, expected_names)
    # A row can span several lines, so the CSV reader converts the row count to a line count.
    reader = csv.reader(_iter_lines_from_start(file), delimiter=separator, skipinitialspace=True)
    list(islice(reader, preamble_row_count))
    return separator, column_names, "".join(islice(_iter_lines_from_start(file), reader.line_num))


def _iter_lines_from_start(file: TextIO) -> Iterator[str]:
    file.seek(0)
    yield file.readline().removeprefix("\ufeff")
    yield from iter(file.readline, "")


def _read_complete_rows(file: TextIO, separator: str) -> str:
    """Read about a chunk of text, extended to a line break that is outside quotes."""
    segments = [file.read(chunks.CHUNK_SIZE) + file.readline()]
    is_in_quotes = _has_unclosed_quote(segments[0], separator)
    remaining_size = chunks.CHUNK_SIZE  # bounds memory use if a quote is never closed
    while is_in_quotes and remaining_size > 0 and (line := file.readline()):
        segments.append(line)
        remaining_size -= len(line)
        is_in_quotes = '"' not in line or _has_unclosed_quote('"' + line, separator)
    return "".join(segments)


def _has_unclosed_quote(text: str, separator: str) -> bool:
    """Return whether `text` ends inside a quoted field. Counting quotes would fail on literals such as 5" (inches)."""
    if '"' not in text:
        return False
    terminators = rf"\x{ord(separator):02x}\n"
    quoted_field = rf'"(?:[^"]|"")*"(?:[^"{terminators}][^{terminators}]*)?'
    unquoted_field = rf'[^" {terminators}][^{terminators}]*'
    field = f" *(?:{quoted_field}|{unquoted_field})?"
    return not pc.match_substring_regex(text, f"^(?:{field}[{terminators}])*{field}$").as_py()


def _parse_with_arrow(text: str, separator: str, column_names: Row, has_quoted_strings: bool) -> list[pa.Array] | None:
    """Parse `text` into columns with Arrow's fast reader. Return None for ragged rows or non-standard quoting."""
    if separator == " " or f'{separator} "' in text or _has_unclosed_quote(text, separator):
        return None
    keys, data = [str(index) for index in range(len(column_names))], text.encode()
    with suppress(pa.ArrowInvalid):
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(keys, pa.string()),
                check_utf8=False,
                null_values=["NA"],
                strings_can_be_null=has_quoted_strings,  # R quotes strings, and writes missing values as unquoted NA
                quoted_strings_can_be_null=False,
            ),
        )
        return [column.combine_chunks() for column in table.columns]
    return None


def _parse_with_csv(text: str, separator: str, column_names: Row, first_line: int) -> list[pa.Array]:
    """Parse `text` into columns with the `csv` module, which allows trailing separators and locates malformed rows."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows_with_end_lines = [(row, first_line + reader.line_num) for row in reader]
    rows = [row for row, _ in rows_with_end_lines]
    line_numbers = [first_line, *(end_line for _, end_line in rows_with_end_lines[:-1])]
    if _has_unclosed_quote(text, separator):
        raise InputError(f'Row {line_numbers[-1]} (by file line) opens a quote (") that is never closed. Correct it.')
    min_field_count = max(index for index, name in enumerate(column_names, 1) if name)
    for line_number, row in zip(line_numbers, rows, strict=True):
        is_too_short = len(row) < min_field_count and any(map(str.strip, row))
        if is_too_short or any(map(str.strip, row[len(column_names) :])):
            raise InputError(
                f"Row {line_number} (by file line) has {len(row)} field{'s' * (len(row) > 1)} but the header has "
                f"{len(column_names)}. Correct the row, or specify --separator or --header-row."
            )
    return transpose_rows(column_names, rows)


def _compute_line_numbers(columns: list[pa.Array], text: str, first_line: int) -> pd.Index:
    """Compute the number of the line on which each row starts."""
    line_counts = np.ones(len(columns[0]), dtype=int)
    if text.count("\n", 0, -1) >= len(line_counts):  # at least one field contains a line break
        for column in columns:
            line_counts += pc.count_substring(column, "\n").fill_null(0).to_numpy()
    return pd.Index(first_line + line_counts.cumsum() - line_counts, name="file line")
