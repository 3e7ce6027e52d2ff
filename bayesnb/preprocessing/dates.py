"""Detection of dates stored as text or as numbers. A date must have a day, a month and a year."""

import re
import warnings
from collections.abc import Sequence
from datetime import datetime

import numpy as np
import pandas as pd

from bayesnb.data.numbers import MISSING_MARKERS
from bayesnb.utils.arrays import Floats, Ints

_DAY, _MONTH, _YEAR = r"\d\d?(?:st|nd|rd|th)?", r"(?:\d\d?|[a-z]{3,9})", r"(?:\d\d){1,2}"
_FIELD_ORDERS = ((r"\d{4}", _MONTH, _DAY), (_DAY, _MONTH, _YEAR), (_MONTH, _DAY, _YEAR))
_DATES = "|".join([*(r"[-/., ]{1,2}".join(order) for order in _FIELD_ORDERS), rf"{_DAY}[a-z]{{3}}{_YEAR}"])
# pandas also parses "May" and "3rd" as dates, so only strings that match this pattern are passed to it.
DATE_PATTERN = re.compile(rf"(?:[a-z]{{3,9}},? )?(?P<date>{_DATES})(?:,?[ T:]\s*\d\d?:\d\d.*|\s*)", re.IGNORECASE)

# pandas parses only English month names, but a four-digit year identifies a date in any language.
_FULL_YEAR, _DAY_OR_MONTH = r"(?:19|20)\d\d", r"(?:0?[1-9]|[12]\d|3[01])"
_FULL_YEAR_DATES = (
    rf"{_FULL_YEAR}(?:\D{{1,2}}{_DAY_OR_MONTH}){{2}}",  # 2023年1月2日
    rf"(?:{_DAY_OR_MONTH}\D{{1,2}}){{2}}{_FULL_YEAR}",  # 2. 1. 2023
    rf"^(?:\w+,? )?{_DAY_OR_MONTH}\W\D{{3,18}}{_FULL_YEAR}",  # 2 de enero de 2023
    rf"\d:\d\d (?:[A-Z]+ )?{_FULL_YEAR}",  # Mon Jan 2 10:30:00 2023
    rf"{_FULL_YEAR}\d{{4}}[T_ ]\d{{4,6}}",  # 20230102T103000
)
FULL_YEAR_PATTERN = re.compile(rf"(?<!\d)(?:{'|'.join(_FULL_YEAR_DATES)})(?!\d)")

DATE_NAME_PATTERN = re.compile(r"(?i:(^|[\W_])(date|datum|fecha|dob)($|[\W_]))|[a-z]Date|日期")
CUMULATIVE_NAME_PATTERN = re.compile(r"(?i:[a-z][\W_]to[\W_]date)|[a-z]ToDate")  # as in "cost to date"
SHORT_DATE_PATTERN = re.compile(r"\s*\d\d?(?:[-. ]\d\d?){2}\s*")  # also a ratio or a code, such as 10-10-10
MIN_UNAMBIGUOUS_DATES = 12  # more than a list of such codes usually has
WIDE_SERIAL_DATE_RANGE = (10_000, 60_000)  # spreadsheet serial dates from 1927 to 2064, for a column named as a date
# From 1990 to 2039. Of 23,774 numeric columns in R's data sets, only one (postcodes) was entirely in such a range.
SERIAL_DATE_RANGE = (32_874, 51_135)
UNIX_TIME_RANGES = ((6.3e8, 2.2e9), (6.3e11, 2.2e12))  # in seconds, and in milliseconds
# The digit count of each strptime format.
DIGIT_FORMATS = {"%Y%m%d": 8, "%Y%m%d%H%M": 12, "%Y%m%d%H%M%S": 14, "%d%m%Y": 8, "%m%d%Y": 8}
SHORT_DIGIT_FORMATS = {"%y%m%d": 6, "%d%m%y": 6, "%m%d%y": 6}
MIN_UNIQUE_SHORT_DATES = 6  # a random six-digit number is a valid date with probability 1/27


def are_dates(levels: Sequence[str]) -> list[bool]:
    """Return whether each string in `levels` is a date.

    >>> are_dates(["01/02/23", "5. März 2023", "May", "1990-99", "45-54-64"])
    [True, True, False, False, False]
    """
    has_full_year = np.array([bool(FULL_YEAR_PATTERN.search(level)) for level in levels], dtype=bool)
    matches = [DATE_PATTERN.fullmatch(level) for level in levels]
    if has_full_year.all() or not any(matches):
        return has_full_year.tolist()
    with warnings.catch_warnings(action="ignore"):  # pandas warns when the order of day and month is ambiguous
        dates = pd.to_datetime([match and match["date"] for match in matches], format="mixed", errors="coerce")
    return (has_full_year | dates.notna()).tolist()


def screen_text_dates(column_name: str, levels: Sequence[str], counts: Ints) -> str | None:
    """Return "date" or "possible_date" if most values of a text column, with these level `counts`, parse as dates."""
    is_date = np.array(are_dates(levels), dtype=bool)
    if counts[is_date].sum() <= counts[[level not in MISSING_MARKERS for level in levels]].sum() / 2:
        return None
    dates = np.array(levels, dtype=object)[is_date]
    is_ambiguous = len(dates) < MIN_UNAMBIGUOUS_DATES and all(map(SHORT_DATE_PATTERN.fullmatch, dates))
    return "possible_date" if is_ambiguous and not _has_date_name(column_name) else "date"


def screen_numeric_dates(column_name: str, values: Floats) -> str | None:
    """Return "date" if `values` are unmistakable dates or `column_name` agrees, or else "possible_date" or None."""
    minimum, maximum = values.min(), values.max()
    if minimum < WIDE_SERIAL_DATE_RANGE[0]:
        return None
    unique_values = np.unique(values)
    if _match_digit_format(unique_values, DIGIT_FORMATS):
        return "date"
    # Salaries and populations fall in the same ranges as timestamps.
    is_in_range = any(lower <= minimum and maximum <= upper for lower, upper in (SERIAL_DATE_RANGE, *UNIX_TIME_RANGES))
    is_short_date = len(unique_values) >= MIN_UNIQUE_SHORT_DATES and _match_digit_format(
        unique_values, SHORT_DIGIT_FORMATS
    )
    if _has_date_name(column_name):
        return "date" if is_in_range or is_short_date or maximum <= WIDE_SERIAL_DATE_RANGE[1] else "possible_date"
    if is_short_date and len(unique_values) >= MIN_UNAMBIGUOUS_DATES:
        return "date"
    return "possible_date" if is_short_date or (is_in_range and not (values % 1).any()) else None


def _has_date_name(column_name: str) -> bool:
    return bool(DATE_NAME_PATTERN.search(column_name)) and not CUMULATIVE_NAME_PATTERN.search(column_name)


def _match_digit_format(values: Floats, formats: dict[str, int]) -> bool:
    """Return whether all `values` are integers that spell dates in one of `formats`, as 20240131 does."""
    return not (values % 1).any() and any(
        all(_is_date(f"{value:0{width}.0f}", date_format) for value in values) for date_format, width in formats.items()
    )


def _is_date(digits: str, date_format: str) -> bool:
    try:
        date = datetime.strptime(digits, date_format)
    except ValueError:
        return False
    return 1900 <= date.year < 2100 and date.strftime(date_format) == digits
