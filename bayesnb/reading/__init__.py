"""Readers for tabular files: delimited text, workbooks, Parquet, SPSS, Stata and SAS."""

from bayesnb.data.ignored_values import IgnoredValuesWarning
from bayesnb.reading.dialect import Dialect
from bayesnb.reading.tables import TableChunk, detect_legacy_encoding, read_parts, read_table
from bayesnb.reading.tokenisation import TextColumn

__all__ = [
    "Dialect",
    "IgnoredValuesWarning",
    "TableChunk",
    "TextColumn",
    "detect_legacy_encoding",
    "read_parts",
    "read_table",
]
