"""Reader for Excel and OpenDocument workbooks, based on calamine."""

import datetime
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

import pandas as pd
import python_calamine as calamine

from bayesnb.reading.chunks import RawChunk, Row, build_text_chunk, transpose_rows
from bayesnb.reading.dialect import Dialect, find_header
from bayesnb.reading.worksheet_metadata import (
    Coordinate,
    MergedRange,
    find_uncomputed_xls_formulas,
    find_uncomputed_xlsx_formulas,
    read_ods_metadata,
    read_xlsx_number_formats,
)
from bayesnb.utils.exceptions import InputError, format_list, format_value, suggest_choice

# Formats that change a cell's type in a way that calamine does not report: durations, and zero-padded codes.
NON_NUMERIC_FORMAT = re.compile(r"(?i)(?:mm?\\?:ss(?:\.0+)?|0{2,})(?:;@)?")


def read_workbook_chunks(path: Path, dialect: Dialect, expected_names: Collection[str]) -> Iterator[RawChunk]:
    """Yield the data rows of a worksheet as a single chunk."""
    try:
        rows, merged_ranges = _read_sheet(path, dialect)
    except (calamine.CalamineError, BadZipFile, ElementTree.ParseError) as error:
        raise InputError(
            f"Can't read {path}: it is corrupt, locked or not a workbook. Save it again, as .csv if it is a text file."
        ) from error
    # Fill only downwards before header detection: a title merged across the table must remain a single value.
    for (top, left), (bottom, _) in merged_ranges:
        _fill_merged_range(rows, (top, left), (bottom, left))
    column_names, preamble_row_count = find_header(rows[: dialect.sniff_row_count], dialect, expected_names)
    for top_left, bottom_right in merged_ranges:
        if top_left[0] >= preamble_row_count:
            _fill_merged_range(rows, top_left, bottom_right)
    row_numbers = pd.RangeIndex(preamble_row_count + 1, len(rows) + 1, name="sheet row")
    yield build_text_chunk(
        column_names, transpose_rows(column_names, rows[preamble_row_count:]), row_numbers, 1.0, None
    )


def _read_sheet(path: Path, dialect: Dialect) -> tuple[list[Row], list[MergedRange]]:
    file_format = _detect_format(path)
    with path.open("rb") as file, calamine.load_workbook(file) as workbook:
        sheet_name = _select_sheet(workbook, dialect.sheet)
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=file_format != "ods")
        values = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)

    def get_value(coordinate: Coordinate) -> object:
        row, column = coordinate
        return values[row][column] if row < len(values) and column < len(values[row]) else None

    if file_format == "ods":
        merged_ranges, uncomputed = read_ods_metadata(path, sheet_name)
    elif file_format == "xlsx":
        merged_ranges, uncomputed = sheet.merged_cell_ranges, find_uncomputed_xlsx_formulas(path, sheet_name, get_value)
    else:
        merged_ranges = sheet.merged_cell_ranges
        uncomputed = find_uncomputed_xls_formulas(path, workbook.sheet_names.index(sheet_name), get_value)
    if uncomputed:
        from openpyxl.utils import get_column_letter

        row, column = uncomputed[0]
        raise InputError(
            f"Cell {get_column_letter(column + 1)}{row + 1} of {path} contains a formula that has never been computed. "
            "Open the file in a spreadsheet application, recalculate it and save it."
        )
    number_formats = read_xlsx_number_formats(path, sheet_name, NON_NUMERIC_FORMAT) if file_format == "xlsx" else {}
    for (row, column), number_format in number_formats.items():
        if (value := get_value((row, column))) is not None:
            values[row][column] = _apply_number_format(value, number_format)
    return [[_convert_to_string(value, dialect.decimal or ".") for value in row] for row in values], merged_ranges


def _detect_format(path: Path) -> str:
    """Detect the format from the file's contents, because xlsx files often have the extension .xls."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return "xls"
    with ZipFile(path) as archive:
        return "ods" if "content.xml" in archive.namelist() else "xlsx"


def _select_sheet(workbook: calamine.CalamineWorkbook, requested_name: str | None) -> str:
    if requested_name is not None:
        for name in workbook.sheet_names:
            if name.casefold() == requested_name.casefold():
                return name
        raise InputError(
            f"There is no sheet {format_value(requested_name)}. {suggest_choice(requested_name, workbook.sheet_names)}"
        )
    names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == calamine.SheetVisibleEnum.Visible]
    if len(names) > 1:
        names = [name for name in names if workbook.get_sheet_by_name(name, load_merged_cells=False).height]
    if len(names) > 1:
        raise InputError(f"The workbook has multiple non-empty sheets: {format_list(names)}. Select one with --sheet.")
    return (names or workbook.sheet_names)[0]


def _fill_merged_range(rows: list[Row], top_left: Coordinate, bottom_right: Coordinate) -> None:
    """Copy the top left value to the entire range, which can extend beyond the bounds of `rows`."""
    (top, left), (bottom, right) = top_left, bottom_right
    for row in rows[top : bottom + 1]:
        for column in range(left, min(right + 1, len(row))):
            row[column] = rows[top][left]


def _apply_number_format(value: Any, number_format: str) -> Any:
    """Convert a cell's value according to a format that matches NON_NUMERIC_FORMAT."""
    match value:
        case datetime.time():
            return datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
        case int() | float() if value % 1 == 0 and number_format.startswith("0"):
            return f"{value:0{number_format.count('0')}.0f}"
    return value


def _convert_to_string(value: object, decimal_mark: str) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case float():
            return repr(value).removesuffix(".0").replace(".", decimal_mark)
        case datetime.timedelta():
            return _convert_to_string(value.total_seconds(), decimal_mark)
        case datetime.datetime():
            return str(value).removesuffix(" 00:00:00")
        case calamine.CellError():
            return value.value
    return str(value).strip()
