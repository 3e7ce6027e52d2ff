"""Detection of a file's separator, header and first data row from its leading rows."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import takewhile, zip_longest

import pandas as pd

from bayesnb.data.numbers import normalise_amount
from bayesnb.reading.chunks import Row
from bayesnb.utils.exceptions import InputError, emit_warning, format_list, format_value

SNIFF_ROW_COUNT = 60  # enough to extend past any title rows
MAX_SUBHEADER_ROWS = 3  # rows of questions, units or codes below the header
SEPARATORS = "\t;|,"  # ties go to the earliest; the comma is last because it often occurs inside fields
NO_SEPARATOR = "\x1f"  # for single-column files


@dataclass(frozen=True)
class Dialect:
    """Options for parsing a tabular file.

    Each parameter corresponds to the command-line option of the same name, and is stored as a read-only attribute.

    Parameters
    ----------
    encoding : str, default=None
        Text encoding, such as "utf-8" or "gbk". If None, it is detected.
    separator : str, default=None
        Field separator of a text file: a single ASCII character, "tab" or "space". If None, it is detected.
    decimal : {".", ","}, default=None
        Decimal mark. If None, it is inferred from the numbers.
    header_row : int, default=None
        One-based number of the row of column names. If None, it is detected, and title rows are skipped.
    first_row : int, default=None
        One-based number of the first data row. If None, the data start directly below the header.
    sheet : str, default=None
        Worksheet name, matched case-insensitively. If None, the only visible non-empty sheet is read.
    missing : tuple of str, default=()
        Additional missing-value markers, applied to every column.

    Raises
    ------
    InputError
        If `decimal` is not "." or ",", or `header_row` is less than 1.

    See Also
    --------
    read_parts : Read a file in chunks, with a dialect.

    Examples
    --------
    >>> from bayesnb.reading import Dialect
    >>> dialect = Dialect(separator=";", decimal=",", missing=("-999",))
    >>> dialect.decimal, dialect.missing
    (',', ('-999',))
    """

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    first_row: int | None = None
    sheet: str | None = None
    missing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ','; got {format_value(self.decimal)}.")
        if self.header_row is not None and self.header_row < 1:
            raise InputError(f"--header-row must be at least 1; got {self.header_row}.")

    @property
    def sniff_row_count(self) -> int:
        """Number of leading rows used to detect the layout."""
        return SNIFF_ROW_COUNT + (self.header_row or 0)


def split_lines(lines: Iterable[str], separator: str) -> list[Row]:
    """Split `lines` into rows of stripped fields."""
    return [[value.strip() for value in row] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]


def find_separator(lines: list[str], requested: str | None) -> str:
    """Return the `requested` separator, or else the candidate that gives the most lines an equal field count."""
    if requested is not None:
        separator = {"tab": "\t", r"\t": "\t", "space": " "}.get(requested, requested)
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
            raise InputError(
                f"--separator must be one ASCII character, 'tab' or 'space'; got {format_value(requested)}."
            )
        return separator
    lines = [line for line in lines if line.strip()]

    def count_consistent_rows(separator: str) -> int:
        field_counts = Counter(len(row) for row in split_lines(lines, separator) if len(row) > 1)
        return max(field_counts.values(), default=0)

    best_separator = max(SEPARATORS, key=count_consistent_rows)
    if not lines or count_consistent_rows(best_separator) < len(split_lines(lines, best_separator)) / 3:
        return NO_SEPARATOR
    is_decimal_comma = best_separator == "," and "," not in lines[0] and all(map(_is_number_or_missing, lines[1:]))
    return NO_SEPARATOR if is_decimal_comma else best_separator


def find_header(rows: list[Row], dialect: Dialect, expected_names: Collection[str]) -> tuple[Row, int]:
    """Return the column names and the number of rows before the data.

    A row of numbers, such as the wavelengths of a spectrum, is a header if it contains one of `expected_names`.
    """
    nonempty_rows = {number: row for number, row in enumerate(rows, 1) if any(row)}
    if not nonempty_rows:
        raise InputError("The file is empty.")
    header_row = dialect.header_row or list(nonempty_rows)[_count_title_rows(list(nonempty_rows.values()))]
    if header_row not in nonempty_rows:
        raise InputError(f"Row {header_row} is empty. Specify the row of column names with --header-row.")
    first_row = header_row + 1 if dialect.first_row is None else dialect.first_row
    if first_row <= header_row:
        raise InputError(f"--first-row must be greater than the row of column names, {header_row}; got {first_row}.")
    column_names = nonempty_rows[header_row]
    row_numbers = [number for number in nonempty_rows if number >= first_row]
    data_rows = [nonempty_rows[number] for number in row_numbers]
    if _has_row_names(column_names, data_rows):
        column_names = ["", *column_names]
    has_expected_name = not {name.casefold() for name in expected_names}.isdisjoint(map(str.casefold, column_names))
    if dialect.header_row is None and not has_expected_name and _is_data_row(column_names, data_rows):
        raise InputError(
            f"Row {header_row} looks like data, not column names: {format_list(column_names, max_items=4)}. "
            f"Add a header row, or specify its number, as in --header-row {header_row}."
        )
    if dialect.first_row is None and (subheader_count := _count_subheader_rows(data_rows)):
        subject = (
            f"Row {row_numbers[0]} looks"
            if subheader_count == 1
            else f"Rows {row_numbers[0]} to {row_numbers[subheader_count - 1]} look"
        )
        raise InputError(
            f"{subject} like a continuation of the header: {format_list(filter(None, data_rows[0]), max_items=3)}. "
            f"Specify the first data row, as in --first-row {row_numbers[subheader_count]}."
        )
    return column_names, first_row - 1


def check_subheader_rows(frame: pd.DataFrame) -> None:
    """Warn if a table that another library has read starts with further header rows, as survey exports do."""
    leading_rows = frame.iloc[:SNIFF_ROW_COUNT]
    if len(frame) < 3 or leading_rows.select_dtypes(["number", "bool"]).iloc[0].notna().any():
        return
    rows = [
        [value.strip() if isinstance(value, str) else "" for value in row]
        for row in leading_rows.astype(str).to_numpy()
    ]
    if any(rows[0]) and (row_count := _count_subheader_rows(rows)):
        emit_warning(
            f"X starts with {row_count} row{'s' * (row_count > 1)} that resemble{'s' * (row_count == 1)} a "
            f"continuation of the header: {format_list(filter(None, rows[0]), max_items=3)}. If so, read the file with "
            f"pandas and skiprows={list(range(1, row_count + 1))}, or with read_table and first_row={row_count + 2}."
        )


def _is_number(text: str) -> bool:
    return bool(normalise_amount(text))


def _is_number_or_missing(text: str) -> bool:
    """Return whether `text` is a number or a non-empty missing-value marker."""
    return bool(text) and normalise_amount(text) is not None


def _count_title_rows(rows: list[Row]) -> int:
    """Count the rows above the header. A title row has fewer non-empty fields than the table's rows."""
    field_counts = [sum(map(bool, row)) for row in rows]
    table_width = sorted(field_counts)[len(rows) * 3 // 4]
    has_values = [any(map(_is_number_or_missing, row)) for row in rows]
    for index, row in enumerate(rows[:-1]):
        has_header_next = not has_values[index + 1] and all(has_values[index + 2 :] or [False])
        is_above_header = field_counts[index + 1] > field_counts[index] and has_header_next
        has_unnamed_index = table_width == 2 and not row[0] and bool(rows[index + 1][0])  # as written by pandas
        if not is_above_header and (field_counts[index] > table_width / 2 or has_unnamed_index):
            return index
    return len(rows) - 1


def _count_subheader_rows(data_rows: list[Row]) -> int:
    """Count the leading rows that do not resemble the values below them, such as questionnaire text or units."""
    if len(data_rows) > 2 and len(data_rows[0]) > 1 and set(data_rows[0]) <= {"", "-", "--", "–", "—", "/"}:
        return 1  # a row of units in which every column is unitless

    def is_subheader(index: int) -> bool:
        columns = zip_longest(*data_rows[index:], fillvalue="")
        return not any(
            value and (_is_number(value) or value in values_below[MAX_SUBHEADER_ROWS:])
            for value, *values_below in columns
        )

    row_count = len(list(takewhile(is_subheader, range(min(MAX_SUBHEADER_ROWS, len(data_rows) - 2)))))
    numeric_count = categorical_count = 0
    for column in zip_longest(*data_rows, fillvalue="") if row_count else ():
        values_below = [value for value in column[row_count:] if value]
        subheader = column[row_count - 1]
        if values_below and subheader not in values_below and normalise_amount(subheader) is None:
            numeric_count += all(map(_is_number_or_missing, values_below)) and any(map(_is_number, values_below))
            categorical_count += len(set(values_below)) <= len(values_below) / 3
    # Identifiers and free text never repeat either, so only numeric and categorical columns are informative.
    return row_count if numeric_count or categorical_count > 1 else 0


def _has_row_names(column_names: Row, data_rows: list[Row]) -> bool:
    """Return whether the rows start with a unique name or increasing number that has no header, as written by R."""
    if any(len(row) != len(column_names) + 1 for row in data_rows) or not any(row[-1] for row in data_rows):
        return False
    first_column = [row[0] for row in data_rows]
    is_increasing = all(map(str.isdecimal, first_column)) and first_column == sorted(first_column, key=int)
    is_mostly_text = sum(map(_is_number, first_column)) <= len(first_column) / 2
    return len(set(first_column)) == len(first_column) and (is_increasing or is_mostly_text)


def _is_data_row(column_names: Row, data_rows: list[Row]) -> bool:
    """Return whether the candidate `column_names` resemble the values below them."""
    columns = [(name, values) for name, *values in zip_longest(column_names, *data_rows, fillvalue="") if name]
    if any(not _is_number_or_missing(name) and any(map(_is_number, values)) for name, values in columns):
        return False
    has_recurring_names = len(columns) > 1 and all(name in values for name, values in columns)
    return has_recurring_names or any(_is_number(name) and any(map(str.isdigit, name)) for name in column_names)
