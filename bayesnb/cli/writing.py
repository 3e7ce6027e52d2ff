"""Output files. Tables are written in chunks, and escaped against spreadsheet formula injection."""

import math
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing
from decimal import Decimal
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa

from bayesnb.cli import delimited
from bayesnb.utils.atomic import write_atomically
from bayesnb.utils.exceptions import InputError, format_list, format_value

MAX_SHEET_ROWS, MAX_SHEET_COLUMNS, MAX_SHEET_STRING_LENGTH = 1_048_576, 16_384, 32_767  # Excel's limits
FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
MAX_SHEET_DIGITS = 15  # spreadsheets round numbers to this many significant digits


def check_output(
    output_path: Path | None,
    input_paths: Iterable[Path] = (),
    allowed_suffixes: Collection[str] = (),
    overwritable_suffixes: tuple[str, ...] = (),
) -> None:
    """Validate `output_path` before any computation starts, and ensure that it is not in `input_paths`.

    Its suffix must be in `allowed_suffixes` and, if the file exists, in `overwritable_suffixes`. An empty collection
    allows any suffix.
    """
    if output_path is None:
        return
    if output_path.exists() and any(path.exists() and output_path.samefile(path) for path in input_paths):
        raise InputError(f"{output_path} is also an input, and would be overwritten. Specify a different output file.")
    if allowed_suffixes and output_path.suffix.lower() not in allowed_suffixes:
        raise InputError(
            f"Can't write {output_path}. The file extension must be one of {format_list(allowed_suffixes)}."
        )
    if output_path.exists() and overwritable_suffixes and output_path.suffix.lower() not in overwritable_suffixes:
        raise InputError(
            f"{output_path} exists and is not a {overwritable_suffixes[0]} file, so it will not be overwritten. "
            "Specify a different output file."
        )
    if not output_path.resolve().parent.is_dir():
        raise InputError(f"Can't write {output_path}. Specify a file in an existing directory.")


def write_figure(plot: Callable[..., object], path: Path, height: float = 4) -> None:
    """Call `plot(ax=...)` on a new figure, and save it in the format of the suffix of `path`."""
    from matplotlib.figure import Figure

    figure = Figure((7, height), layout="constrained")  # avoids pyplot, which would probe for a display
    plot(ax=figure.add_subplot())
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format=path.suffix[1:].lower(), dpi=150)


def write_chunks(frames: Iterable[pd.DataFrame], path: Path | None) -> None:
    """Write `frames`, which have identical columns, as one table. With `path=None`, write CSV to stdout."""
    if path is None:
        _write_delimited_stream(frames, sys.stdout, ",")
        return
    check_output(path, allowed_suffixes=WRITERS)
    try:
        with write_atomically(path) as temporary_path:
            WRITERS[path.suffix.lower()](frames, temporary_path)
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror or error}.") from error


def _write_delimited_file(frames: Iterable[pd.DataFrame], path: Path, separator: str) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the byte-order mark to detect UTF-8
        _write_delimited_stream(frames, file, separator)


def _write_delimited_stream(frames: Iterable[pd.DataFrame], file: TextIO, separator: str) -> None:
    for index, frame in enumerate(frames):
        if index == 0:
            file.write(delimited.format_header(frame, separator))
        file.write(delimited.format_rows(frame, separator))


def _iter_rows(frame: pd.DataFrame, include_header: bool) -> Iterator[Iterable[object]]:
    """Iterate over rows of built-in Python values, with None for missing values."""
    columns = [column.to_numpy(dtype=object, na_value=None) for _, column in frame.items()]
    return chain([frame.columns] if include_header else [], zip(*columns, strict=True))


def _write_xlsx(frames: Iterable[pd.DataFrame], path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("Sheet1")

    def convert_value(value: object) -> object:
        is_too_long = isinstance(value, int | Decimal) and len(Decimal(value).as_tuple().digits) > MAX_SHEET_DIGITS
        if not (isinstance(value, str) or is_too_long or value in (math.inf, -math.inf)):
            return value
        if len(text := str(value)) > MAX_SHEET_STRING_LENGTH or ILLEGAL_CHARACTERS_RE.search(text):
            raise InputError(
                f"The value {format_value(text)} is too long for xlsx or contains control characters. "
                "Write a .csv or .parquet file instead."
            )
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # otherwise a string that starts with "=" would be stored as a formula
        return cell

    with closing(sheet):
        row_count = 1
        for index, frame in enumerate(frames):
            row_count += len(frame)
            if row_count > MAX_SHEET_ROWS or frame.shape[1] > MAX_SHEET_COLUMNS:
                raise InputError(
                    f"An xlsx worksheet can have at most {MAX_SHEET_ROWS:,} rows and {MAX_SHEET_COLUMNS:,} columns. "
                    "Write a .csv or .parquet file instead."
                )
            for row in _iter_rows(frame, include_header=index == 0):
                sheet.append([convert_value(value) for value in row])
    workbook.save(path)


def _write_parquet(frames: Iterable[pd.DataFrame], path: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    with ExitStack() as stack:
        writer = None
        for frame in frames:
            table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
            if writer is None:  # Arrow infers the null type for an object column in which every value is missing
                fields = [field.with_type(pa.string()) if field.type == pa.null() else field for field in table.schema]
                writer = stack.enter_context(ParquetWriter(path, pa.schema(fields)))
            writer.write_table(table.cast(writer.schema))
        if writer is None:
            stack.enter_context(ParquetWriter(path, pa.schema([])))


WRITERS: dict[str, Callable[[Iterable[pd.DataFrame], Path], None]] = {
    ".csv": partial(_write_delimited_file, separator=","),
    ".tsv": partial(_write_delimited_file, separator="\t"),
    ".xlsx": _write_xlsx,
    ".parquet": _write_parquet,
}
