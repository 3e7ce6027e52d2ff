"""Parsing of circular columns: times of day in hours, and angles in degrees."""

import re

import numpy as np
import pandas as pd

from bayesnb.data.numbers import normalise_number
from bayesnb.data.times import HOURS_PER_DAY, SECONDS_PER_HOUR, parse_duration, parse_time_of_day
from bayesnb.utils.arrays import Floats
from bayesnb.utils.exceptions import InputError, format_row, format_value

PERIODS = {"time_of_day": HOURS_PER_DAY, "angle": 360}  # by kind, which is also the family's name
COMPASS_POINTS = ["N", "NNE", "NE", "ENE", "E", "ESE", "SE", "SSE", "S", "SSW", "SW", "WSW", "W", "WNW", "NW", "NNW"]
_DATE_PREFIX = re.compile(r"[\d./-]{8,10},?[ T]")


def read_circular_values(column: pd.Series, kind: str) -> Floats:
    """Parse `column` as hours or degrees, according to `kind`. Numbers are returned unchanged."""
    if column.dtype.kind in "fiu":
        return column.to_numpy(dtype=float, na_value=np.nan)
    parse_text = _parse_hours if kind == "time_of_day" else _parse_degrees
    codes, unique_values = pd.factorize(column)
    numbers = [parse_text(str(value).strip()) for value in unique_values]
    if None in numbers:
        invalid_code = numbers.index(None)
        example = "'23:15' or '11:15 PM'" if kind == "time_of_day" else "270, '270°' or 'W'"
        raise InputError(
            f"Column {format_value(column.name)} contains {format_value(unique_values[invalid_code])} in "
            f"{format_row(column.index, np.argmax(codes == invalid_code))}, but the {kind} family requires values such "
            f"as {example}. Correct it, set it to NaN, or fit with the column's family set to 'categorical'."
        )
    return np.array([*numbers, np.nan])[codes]


def _parse_hours(text: str) -> float | None:
    if (hours := parse_time_of_day(_DATE_PREFIX.sub("", text, count=1))) is not None:
        return hours
    if "day" in text and (seconds := parse_duration(text)) is not None:  # a timedelta since midnight
        return seconds / SECONDS_PER_HOUR
    return _parse_plain_number(text)


def _parse_degrees(text: str) -> float | None:
    if text.upper() in COMPASS_POINTS:
        return COMPASS_POINTS.index(text.upper()) * PERIODS["angle"] / len(COMPASS_POINTS)
    return _parse_plain_number(text.rstrip("°º"))


def _parse_plain_number(text: str) -> float | None:
    """Return an uncensored number under either decimal mark, NaN for a missing-value marker, or else None."""
    canonical = normalise_number(text.replace(",", "."))
    if canonical is None or canonical.startswith(("<", ">", "ND")):
        return None
    return float(canonical or np.nan)
