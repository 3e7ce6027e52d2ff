"""Detection and parsing of times of day and of durations that are stored as text."""

import re
import unicodedata
from collections.abc import Collection
from typing import Literal

import numpy as np
import pandas as pd

HOURS_PER_DAY = 24
SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = HOURS_PER_DAY * SECONDS_PER_HOUR

_SECONDS = r"[0-5]\d(?:[.,]\d+)?"
_TIME_OF_DAY = re.compile(
    r"(?:(?P<prefix>上午|下午|午前|午後) ?)?"
    rf"(?P<hour>\d\d?)(?:(?P<separator>[:.h])(?P<minute>[0-5]\d)(?:[:.](?P<second>{_SECONDS}))?)?"
    r" ?(?:(?P<meridiem>[ap])\.? ?m\.?|(?P<unit>uhr|h|hrs)|z|[-+]\d\d:?\d\d)?"
)
_MERIDIEM_BY_PREFIX = {"上午": "a", "午前": "a", "下午": "p", "午後": "p"}
_NAMED_TIMES = {"noon": 12.0, "midnight": 0.0}
_CLOCK_DURATION = re.compile(rf"(?P<sign>-?)(?P<fields>\d+(?::[0-5]\d)?:{_SECONDS})")
# As written by pandas ("0 days 00:05:10"), by str(timedelta) ("2 days, 0:05:10") and in ISO 8601 ("PT5M10S").
_TIMEDELTA = re.compile(r"-?\d+ days?,? \+?\d\d?:\d\d:\d\d(?:\.\d+)?|P(?:\d+D)?T(?:[\d.]+[HMS])+")
# pandas, Excel and Access store a time without a date as a timestamp on the first day of their calendar.
_EPOCH_TIMESTAMP = re.compile(r"(?:1899-12-3[01]|190[04]-01-01)(?:[ T](?P<time>.+))?")


def _remove_epoch(text: str) -> str:
    return (match["time"] or "00:00:00") if (match := _EPOCH_TIMESTAMP.fullmatch(text)) else text


def parse_time_of_day(text: str) -> float | None:
    """Return the hours since midnight, or None if `text` is not a time. A UTC offset is ignored: the time is local.

    >>> [parse_time_of_day(text) for text in ("23:15", "11:15 PM", "12 a.m.", "7h30", "06:00:36", "7.30")]
    [23.25, 23.25, 0.0, 7.5, 6.01, None]
    """
    text = _remove_epoch(unicodedata.normalize("NFKC", text).strip()).casefold()
    if (match := _TIME_OF_DAY.fullmatch(text)) is None:
        return _NAMED_TIMES.get(text)
    hour, meridiem = int(match["hour"]), match["meridiem"] or _MERIDIEM_BY_PREFIX.get(match["prefix"])
    if meridiem:
        if hour > 12:
            return None
        hour = hour % 12 + 12 * (meridiem == "p")
    elif match["separator"] not in (":", "h") and match["unit"] != "uhr":  # "7" and "7.30" are numbers
        return None
    seconds = 60 * (60 * hour + int(match["minute"] or 0)) + float((match["second"] or "0").replace(",", "."))
    return seconds / SECONDS_PER_HOUR


def parse_duration(text: str) -> float | None:
    """Return the length in seconds, or None if `text` is not a duration. Two fields are minutes and seconds.

    >>> [parse_duration(text) for text in ("45:10", "26:00:05", "0 days 00:05:10", "PT2M", "1:8")]
    [2710.0, 93605.0, 310.0, 120.0, None]
    """
    text = _remove_epoch(text.strip())
    if match := _CLOCK_DURATION.fullmatch(text):
        fields = [float(field) for field in match["fields"].replace(",", ".").split(":")]
        return float(np.polyval(fields, 60)) * (-1 if match["sign"] else 1)
    if not _TIMEDELTA.fullmatch(text):
        return None
    duration = pd.to_timedelta(text.replace(",", ""), errors="coerce")
    return None if pd.isna(duration) else duration.total_seconds()


def infer_time_type(unique_strings: Collection[str]) -> Literal["time_of_day", "duration"] | None:
    """Return whether most of the distinct, non-missing strings are times of day, or durations, or neither.

    A majority suffices, so that a mistyped value raises an error instead of making the column categorical.

    >>> [infer_time_type(texts) for texts in (["23:15", "00:40"], ["23:15", "31:02"], ["0:05:10"], ["1:20", "1:160"])]
    ['time_of_day', 'duration', 'duration', None]
    """
    unique_strings = set(map(_remove_epoch, unique_strings))
    hours = {text: parse_time_of_day(text) for text in unique_strings}
    durations = [text for text in unique_strings if parse_duration(text) is not None]
    invalid_count = sum(hour is None for hour in hours.values()) - sum(hours[text] is None for text in durations)
    if not hours or invalid_count > len(hours) // 10:
        return None
    exceeds_day = any((hour := hours[text]) is None or hour > HOURS_PER_DAY for text in durations)
    is_below_one_hour = all(hour < 1 and text.count(":") == 2 for text, hour in hours.items() if hour is not None)
    return "duration" if exceeds_day or is_below_one_hour else "time_of_day"


def format_time_of_day(hours: float) -> str:
    """Format hours since midnight, modulo one day, with seconds only if they are not 0.

    >>> format_time_of_day(24.5), format_time_of_day(-0.01)
    ('00:30', '23:59:24')
    """
    minutes, second = divmod(round(hours * SECONDS_PER_HOUR) % SECONDS_PER_DAY, 60)
    return f"{minutes // 60:02d}:{minutes % 60:02d}" + (f":{second:02d}" if second else "")
