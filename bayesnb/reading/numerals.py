"""Parsing of numbers stored as text, with detection of the decimal mark."""

from collections.abc import Collection, Mapping
from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesnb.data.numbers import MISSING_MARKERS, normalise_amount, normalise_number, normalise_quantity
from bayesnb.reading.chunks import mask_missing
from bayesnb.utils.exceptions import InputError, format_row, format_value

DECISIVE_VOTE_MARGIN = 20  # voting stops early at this margin, because a table can have thousands of columns


def infer_decimal_marks(samples: Mapping[str, list[str]], separator: str) -> dict[str, str]:
    """Infer each column's decimal mark from its sampled values, or else from the remaining columns."""
    column_marks = {name: _detect_decimal_mark(values) for name, values in samples.items()}
    file_marks = set(column_marks.values()) - {""}
    if len(file_marks) == 1:
        return dict.fromkeys(samples, file_marks.pop())
    # "1.234" is ambiguous only if there is evidence of decimal commas, such as a semicolon separator.
    is_point_ambiguous = separator == ";" or bool(file_marks)
    for name, values in samples.items():
        for value in () if column_marks[name] else values:
            if (is_point_ambiguous or "," in value) and normalise_number(value, ".") != normalise_number(value, ","):
                raise InputError(
                    f"Column {format_value(name)} contains {format_value(value)}, which could have a decimal "
                    "mark or a thousands separator. Specify the decimal mark: --decimal . or --decimal ,"
                )
    return column_marks


def _detect_decimal_mark(values: list[str]) -> str:
    """Return the decimal mark of the majority of the unambiguous values, or "" for a tie."""
    vote_margin = 0
    for value in values:
        if not value.isdigit():
            vote_margin += (normalise_number(value, ",") is None) - (normalise_number(value, ".") is None)
        if abs(vote_margin) > DECISIVE_VOTE_MARGIN:
            break
    return "." if vote_margin > 0 else "," if vote_margin < 0 else ""


def parse_numeric_column(values: pa.Array, decimal_mark: str, name: str, row_numbers: pd.Index) -> pa.Array:
    """Parse strings as floats. A column with censored values such as "<0,15" is returned as normalised strings."""
    values = mask_missing(values, MISSING_MARKERS)
    with suppress(pa.ArrowInvalid):  # fast path for the common case
        if decimal_mark != ",":
            return values.cast(pa.float64())
        if not pc.match_substring(values, ".").true_count:
            return pc.replace_substring(values, ",", ".").cast(pa.float64())
    encoded = values.dictionary_encode()
    unique_values = encoded.dictionary.to_pylist()
    normalised = [normalise_quantity(value, decimal_mark) for value in unique_values]
    if None in normalised:
        invalid = unique_values[normalised.index(None)]
        remedy = (
            "set the decimal mark with --decimal, "
            if normalise_number(invalid, ".") or normalise_number(invalid, ",")
            else ""
        )
        raise InputError(
            f"Column {format_value(name)} is numeric but contains {format_value(invalid)} in "
            f"{format_row(row_numbers, pc.index(values, invalid).as_py())}. Replace it with a number, {remedy}"
            f"mark it as missing with --missing {format_value(invalid)}, "
            f"or fit with --family {format_value(name + '=categorical')}."
        )
    values = pa.array(normalised, pa.string()).take(encoded.indices)
    with suppress(pa.ArrowInvalid):
        return values.cast(pa.float64())
    return values


def mask_sentinels(numbers: pa.Array, missing_markers: Collection[str]) -> pa.Array:
    """Replace sentinel values with null. The comparison is numeric, so that "-999" also matches -999.0."""
    sentinels = [float(text) for text in map(normalise_amount, missing_markers) if text and text[0] in "+-.0123456789"]
    if not sentinels:
        return numbers
    values = pd.to_numeric(numbers.to_pandas(), errors="coerce")
    return pc.if_else(values.isin(sentinels).to_numpy(), None, numbers)
