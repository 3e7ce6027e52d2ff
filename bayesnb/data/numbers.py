"""Detection and parsing of numeric columns. In-memory tables and files follow the same rules."""

import re
from collections.abc import Collection
from datetime import datetime, time
from numbers import Number
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from bayesnb.data.times import infer_time_type, parse_duration, parse_time_of_day
from bayesnb.utils.arrays import Floats, Ints
from bayesnb.utils.exceptions import InputError, format_row, format_value

# How a column is parsed. A "boolean" column is categorical, and 0 and 1 are its levels "False" and "True".
type Kind = Literal["number", "level", "boolean", "time_of_day", "angle"]

BELOW, ABOVE = -1, 1  # censoring directions: the true value is below or above the censoring limit
MAX_INSPECTED_VALUES = 500  # distinct values from which a column's kind is inferred
MAX_SCALE_LEVELS = 10  # up to this many integers, mixed with words, are the levels of a rating scale

# These mark missing values in a numeric column. In a text column they are levels, as "NA" (North America) can be.
_NA_WORDS = ("NA", "N/A", "N.A.", "#N/A", "#NULL!", "<NA>", "NaN", "None", "null", "nil", "missing", r"\N", "缺失")
_NA_SYMBOLS = ("--", "?", ".", "..", "...", "…", "-", "–", "—", "－", "/")
MISSING_MARKERS = {
    set_case(marker) for marker in (*_NA_WORDS, *_NA_SYMBOLS) for set_case in (str, str.lower, str.upper, str.title)
}

# Case-folded, with the words that spreadsheets write in other languages.
BOOLEAN_WORDS = dict.fromkeys(
    ["true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"], True
) | dict.fromkeys(["false", "falsch", "faux", "falso", "onwaar"], False)

_COMMON_SEPARATORS = " \u00a0\u2009\u202f'’"  # thousands separators under either decimal mark
# By decimal mark, which is "" if it is unknown.
_THOUSANDS_SEPARATORS = {".": "," + _COMMON_SEPARATORS, ",": "." + _COMMON_SEPARATORS, "": _COMMON_SEPARATORS}
_TO_ASCII = str.maketrans("０１２３４５６７８９．，＋－−–‐‑＜≤≦⩽＞≥≧⩾（）", "0123456789.,+-----<<<<>>>>()")
_NOT_DETECTED = re.compile(r"(?i)n\.?d\.?|bdl|blq|not detected|未检出|<\s*(?:lod|l?loq|dl|mdl)")
_CURRENCY_OR_PERCENT = re.compile(r"[$€£¥￥₹]\s?|\s?[%％$€£元]")
_INTERVAL = re.compile(r"[\d.,]+\s*(?:[-–—~～]|to)\s*<?[\d.,]+")
_CODE_LIST = re.compile(r"\d\d?(?:,\d\d?){2,}")  # a multi-select answer, beside which "1,3" is no decimal number
_CODE = re.compile(r"0\d+|\d{16,}")  # zero-padded, or too many digits for a float to represent exactly


def _compile_number_pattern(decimal_mark: str) -> re.Pattern[str]:
    point = re.escape(decimal_mark or ".")
    integer = rf"\d+|[1-9]\d{{0,2}}(?:[{_THOUSANDS_SEPARATORS[decimal_mark]}]\d{{3}})+"
    unsigned = rf"(?:(?:{integer})(?:{point}\d*)?|{point}\d+)(?:e[-+]?\d+)?|inf|infinity"
    signed = rf"(?:(?P<inequality>[<>])=?\s*)?(?P<signed>[-+]?(?:{unsigned}))"
    return re.compile(rf"{signed}|\(\s*(?P<bracketed>{unsigned})\s*\)", re.IGNORECASE | re.ASCII)


_NUMBER_PATTERNS = {decimal_mark: _compile_number_pattern(decimal_mark) for decimal_mark in _THOUSANDS_SEPARATORS}


class ParsedNumbers(NamedTuple):
    """A parsed numeric column. A censored entry's value is its limit, or NaN if it states none, as in "ND"."""

    values: Floats  # (row,)
    censoring_directions: Ints | None = None  # (row,): BELOW, 0 or ABOVE; None if no value is censored


def normalise_number(text: str, decimal_mark: str = "") -> str | None:
    """Return the canonical form of a number, censored value or missing-value marker, or None for any other text.

    `decimal_mark` is "" if it is unknown.

    >>> [normalise_number(text, ",") for text in ("1.200,5", "(29,6)", "≤ 0,15", "n.d.", "NA", "tall")]
    ['1200.5', '-29.6', '<0.15', 'ND', '', None]
    """
    text = text.strip()
    if not text or text in MISSING_MARKERS:
        return ""
    text = text.translate(_TO_ASCII)
    match = _NUMBER_PATTERNS[decimal_mark].fullmatch(text)
    if match is None:
        return "ND" if _NOT_DETECTED.fullmatch(text) else None
    number = match["signed"] or "-" + match["bracketed"]  # accounting notation puts a negative number in brackets
    for separator in _THOUSANDS_SEPARATORS[decimal_mark]:
        number = number.replace(separator, "")
    return (match["inequality"] or "") + number.replace(",", ".")


def normalise_amount(text: str) -> str | None:
    """Return the canonical form of a number under either decimal mark, or None for any other text.

    Currency and percent signs are removed first, so that "$5" and "5%" are not mistaken for levels.
    """
    stripped = _CURRENCY_OR_PERCENT.sub("", text) if any(map(str.isdigit, text)) else text
    canonical = normalise_number(stripped, ".")
    return normalise_number(stripped, ",") if canonical is None else canonical


def is_numeric_text(unique_strings: Collection[str], observed_count: int) -> bool:
    """Return whether a text column is numeric, given its distinct strings and its count of non-missing values.

    Measurements mixed with a few non-numeric strings are numeric, so that those strings raise an error instead of
    making the column categorical.
    """
    canonical_forms = {text: normalise_amount(text) for text in unique_strings}
    non_numeric = [text for text, canonical in canonical_forms.items() if canonical is None]
    numbers = [
        canonical for canonical in canonical_forms.values() if canonical and not _get_censoring_direction(canonical)
    ]
    if not numbers:
        # Missing values with a single limit are numeric, as in a first batch, but "<18" and ">18" alone are levels.
        return not non_numeric and len(set(canonical_forms.values()) - {""}) <= 1
    if all(map(str.isdigit, numbers)) and any(map(_CODE.fullmatch, numbers)):
        return False
    if sum(bool(_CODE_LIST.fullmatch(text)) for text in non_numeric) > len(unique_strings) // 20:
        return False
    if not non_numeric and not any(map(_CURRENCY_OR_PERCENT.search, unique_strings)):
        return True
    has_many_numbers = len(numbers) > min(MAX_SCALE_LEVELS, max(2, 0.7 * observed_count))
    if not has_many_numbers and any(map(_INTERVAL.fullmatch, non_numeric)):
        return False
    has_fractions = any(float(number) % 1 for number in numbers)
    return len(numbers) > len(non_numeric) and (has_many_numbers or has_fractions)


def infer_kind(column: pd.Series) -> Kind:
    """Infer whether `column` is numeric ("number"), categorical ("level") or a time of day."""
    if types.is_bool_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype):
        return "level"
    if types.is_numeric_dtype(column) or _is_timedelta(column):
        return "number"
    observed = column.dropna()
    if all(isinstance(value, Number) and not isinstance(value, bool) for value in observed.iloc[:MAX_INSPECTED_VALUES]):
        return "number"
    first_value = observed.iloc[0]
    is_time = isinstance(first_value, time | datetime) and parse_time_of_day(str(first_value)) is not None
    if not (types.is_string_dtype(column.dtype) or is_time):
        return "level"
    unique_strings = observed.astype(str).unique()[:MAX_INSPECTED_VALUES].tolist()
    # Integers stored as strings are category codes, such as postcodes.
    if all(value.strip().removeprefix("-").removesuffix(".0").isdigit() for value in unique_strings):
        return "level"
    if time_type := infer_time_type([text for text in unique_strings if normalise_number(text) != ""]):
        return "number" if time_type == "duration" else time_type
    return "number" if is_numeric_text(unique_strings, len(observed)) else "level"


def normalise_quantity(text: str, decimal_mark: str = "") -> str | None:
    """Extend `normalise_number` to durations and booleans, for a column that is known to be numeric.

    >>> [normalise_quantity(text) for text in ("<5", "0:01:30", "TRUE", "tall")]
    ['<5', '90.0', '1.0', None]
    """
    if (canonical := normalise_number(text, decimal_mark)) is not None:
        return canonical
    value = BOOLEAN_WORDS.get(text.strip().casefold(), parse_duration(text))
    return None if value is None else repr(float(value))


def read_numbers(column: pd.Series) -> ParsedNumbers:
    """Parse `column` as numbers, with durations in seconds.

    Raise an InputError for text that is not a number, a censored value or a missing-value marker.
    """
    if _is_timedelta(column):
        return ParsedNumbers(pd.to_timedelta(column).dt.total_seconds().to_numpy(dtype=float, na_value=np.nan))
    if column.dtype.kind in "cM" or isinstance(column.dtype, pd.ArrowDtype):
        # pd.to_numeric converts datetimes to ticks, and does not mark unparseable Arrow strings as missing.
        column = column if column.dtype.kind in "fiub" else column.astype(str).where(column.notna())
    values = pd.to_numeric(column, errors="coerce").to_numpy(dtype=float, na_value=np.nan, copy=True)
    unparsed_indices = np.flatnonzero(np.isnan(values) & column.notna().to_numpy())
    codes, unique_strings = pd.factorize(column.iloc[unparsed_indices].astype(str))
    canonical_forms = []
    for code, text in enumerate(unique_strings):
        if (canonical := normalise_quantity(text)) is None:
            location = format_row(column.index, unparsed_indices[np.argmax(codes == code)])
            raise InputError(
                f"Column {format_value(column.name)} contains {format_value(text)} in {location}, "
                "which is not a plain number. "
                "Correct it, set it to NaN, or fit with the column's family set to 'categorical'."
            )
        canonical_forms.append(canonical)
    directions = np.zeros(len(values), np.int8)
    directions[unparsed_indices] = np.array([_get_censoring_direction(text) for text in canonical_forms])[codes]
    values[unparsed_indices] = np.array(
        [np.nan if text in ("", "ND") else float(text.lstrip("<>")) for text in canonical_forms]
    )[codes]
    return ParsedNumbers(values, directions if directions.any() else None)


def _get_censoring_direction(canonical: str) -> int:
    if canonical.startswith(">"):
        return ABOVE
    return BELOW if canonical.startswith(("<", "ND")) else 0


def _is_timedelta(column: pd.Series) -> bool:
    return column.dtype.kind == "m" or (column.dtype == object and types.infer_dtype(column) == "timedelta")
