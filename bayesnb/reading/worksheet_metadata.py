"""Worksheet metadata that calamine does not expose: uncomputed formulas, number formats and merged ranges."""

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

type Coordinate = tuple[int, int]  # zero-based (row, column)
type MergedRange = tuple[Coordinate, Coordinate]  # top left and bottom right, inclusive
type ValueGetter = Callable[[Coordinate], object]

ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
ODS_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"

# An .xls file is a sequence of records, each prefixed with its type and size. See the [MS-XLS] specification.
XLS_START = b"\x09\x08\x10\x00\x00\x06\x05\x00"
XLS_RECALC_ID = b"\xc1\x01\x08\x00\xc1\x01"  # written by a spreadsheet application that has computed the formulas
XLS_SHEET, XLS_FORMULA, XLS_END = 0x85, 0x06, 0x0A


def find_uncomputed_xlsx_formulas(path: Path, sheet_name: str, get_value: ValueGetter) -> list[Coordinate]:
    """Find formulas without a cached result. Writer libraries store no result, or 0 and a recalculation flag."""
    with ZipFile(path) as archive:
        members = [member for member in archive.namelist() if member.endswith(".xml")]
        if not any(re.search(rb"<(\w+:)?f[ >]", archive.read(member)) for member in members if "worksheets/" in member):
            return []
        workbook_xml = b"".join(archive.read(member) for member in members if member.endswith("workbook.xml"))

    formulas = [coordinate for coordinate, cell in _iter_xlsx_cells(path, sheet_name) if cell.data_type == "f"]
    if re.search(rb'fullCalcOnLoad="(1|true)"', workbook_xml) and not any(map(get_value, formulas)):
        return formulas
    return [coordinate for coordinate in formulas if get_value(coordinate) is None]


def read_xlsx_number_formats(path: Path, sheet_name: str, pattern: re.Pattern[str]) -> dict[Coordinate, str]:
    """Return the number format of each cell whose format matches `pattern`."""
    from openpyxl.styles.numbers import BUILTIN_FORMATS

    with ZipFile(path) as archive:
        styles = [
            ElementTree.fromstring(archive.read(name)) for name in archive.namelist() if name.endswith("styles.xml")
        ]
    used_formats = {
        element.get("formatCode") or BUILTIN_FORMATS.get(int(element.attrib["numFmtId"]), "")
        for root in styles
        for element in root.iterfind(".//*[@numFmtId]")
    }
    if not any(map(pattern.fullmatch, used_formats)):  # openpyxl is far slower than calamine
        return {}
    cells = _iter_xlsx_cells(path, sheet_name)
    return {coordinate: cell.number_format for coordinate, cell in cells if pattern.fullmatch(cell.number_format)}


def _iter_xlsx_cells(path: Path, sheet_name: str) -> Iterator[tuple[Coordinate, Any]]:
    """Yield the non-empty cells of a worksheet."""
    import openpyxl

    with path.open("rb") as file, closing(openpyxl.load_workbook(file, read_only=True)) as workbook:
        workbook[sheet_name].reset_dimensions()  # the stored dimensions can be incorrect
        for row in workbook[sheet_name].rows:
            yield from (((cell.row - 1, cell.column - 1), cell) for cell in row if cell.value is not None)


def find_uncomputed_xls_formulas(path: Path, sheet_index: int, get_value: ValueGetter) -> list[Coordinate]:
    """Find formulas without a cached result.

    Writer libraries store 0 or an empty string as the result, omit the RecalcId record, and write records contiguously.
    """
    data = path.read_bytes()
    if XLS_RECALC_ID in data or XLS_START not in data:
        return []
    stream = data[data.index(XLS_START) :]

    def iter_records(offset: int, requested_type: int, struct_format: str) -> Iterator[tuple[int, ...]]:
        while offset + 4 <= len(stream):
            record_type, size = struct.unpack_from("<HH", stream, offset)
            if record_type == XLS_END:
                return
            if record_type == requested_type:
                yield struct.unpack_from(struct_format, stream, offset + 4)
            offset += 4 + size

    sheet_offsets = [start for (start,) in iter_records(0, XLS_SHEET, "<I")]
    formulas = [
        (row, column)
        for start in sheet_offsets[sheet_index:][:1]
        for row, column in iter_records(start, XLS_FORMULA, "<HH")
    ]
    return [] if any(map(get_value, formulas)) else formulas


def read_ods_metadata(path: Path, sheet_name: str) -> tuple[list[MergedRange], list[Coordinate]]:
    """Return the merged ranges of an OpenDocument sheet, and the coordinates of formulas without a cached result."""
    with ZipFile(path) as archive:
        tables = ElementTree.fromstring(archive.read("content.xml")).iter(f"{ODS_TABLE}table")
    table = next(table for table in tables if table.get(f"{ODS_TABLE}name") == sheet_name)

    def get_count(element: ElementTree.Element, attribute: str) -> int:
        return int(element.get(f"{ODS_TABLE}number-{attribute}", 1))

    merged_ranges, uncomputed_formulas, top = [], [], 0
    for row in table.iter(f"{ODS_TABLE}table-row"):
        left = 0
        for cell in row:
            if cell.get(f"{ODS_TABLE}formula") and not cell.get(ODS_VALUE_TYPE) and len(cell) == 0:
                uncomputed_formulas.append((top, left))
            bottom_right = (top + get_count(cell, "rows-spanned") - 1, left + get_count(cell, "columns-spanned") - 1)
            if bottom_right != (top, left):
                merged_ranges.append(((top, left), bottom_right))
            left += get_count(cell, "columns-repeated")
        top += get_count(row, "rows-repeated")
    return merged_ranges, uncomputed_formulas
