"""Conversion of SPSS, Stata and SAS numbers to the dates, times and codes that their display formats declare."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
from pandas.io.sas.sas_constants import sas_date_formats, sas_datetime_formats

from bayesnb.data.times import SECONDS_PER_DAY
from bayesnb.utils.arrays import Floats

type Converter = Callable[[Floats], pa.Array]

SPSS_EPOCH = "1582-10-14"
STATA_SAS_EPOCH = "1960-01-01"
STATA_WEEKS_PER_YEAR = 52  # the last week of a year has 8 or 9 days


def _convert_dates(offsets: Floats, unit: str, epoch: str = STATA_SAS_EPOCH) -> pa.Array:
    """Convert offsets from `epoch`, in a NumPy time unit such as "D" or "3M", to timestamps."""
    dates = np.array(epoch, f"datetime64[{unit}]") + np.floor(offsets).astype(f"timedelta64[{unit}]")
    return pa.array(dates.astype("datetime64[ms]"), from_pandas=True)


def _convert_stata_weeks(weeks: Floats) -> pa.Array:
    years, weeks_in_year = np.divmod(np.floor(weeks), STATA_WEEKS_PER_YEAR)
    year_starts = np.datetime64(STATA_SAS_EPOCH, "Y") + years.astype("timedelta64[Y]")
    return pa.array(year_starts.astype("datetime64[ms]") + weeks_in_year.astype("timedelta64[W]"), from_pandas=True)


def _convert_times(values: Floats, ticks_per_second: int = 1) -> pa.Array:
    """Convert ticks since any midnight to times of day."""
    milliseconds = np.round(values * 1000 / ticks_per_second) % (1000 * SECONDS_PER_DAY)
    return pa.array(milliseconds, from_pandas=True).cast(pa.int32()).cast(pa.time32("ms"))


def _convert_times_or_durations(seconds: Floats) -> pa.Array:
    """Convert a format that is used for both. Durations remain numbers."""
    is_duration = ((seconds < 0) | (seconds >= SECONDS_PER_DAY)).any()
    return pa.array(seconds, from_pandas=True) if is_duration else _convert_times(seconds)


def _join_sas_formats(names: tuple[str, ...], prefixes: str) -> str:
    """Return a pattern that matches the formats `names` with any width, and formats that start with `prefixes`."""
    return rf"(?:{'|'.join(names)})[\d.]*$|{prefixes}"


# By pyreadstat's reader. The first pattern that matches the start of the display format applies. The conversions of
# pyreadstat cover fewer formats and wrap durations at 24 hours, and those of pandas are private.
SPSS_CONVERTERS: dict[str, Converter] = {
    r"[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR": partial(_convert_dates, unit="s", epoch=SPSS_EPOCH),
    r"TIME": _convert_times_or_durations,
}
STATA_CONVERTERS: dict[str, Converter] = {
    r"%-?t[cC][Hh](?:[Hh:._s ]|MM|mm|SS|[AaPp]\.?[Mm])*$": partial(_convert_times, ticks_per_second=1000),
    r"%-?t[cC]": partial(_convert_dates, unit="ms"),
    r"%-?t?d": partial(_convert_dates, unit="D"),
    r"%-?tw": _convert_stata_weeks,
    r"%-?tm": partial(_convert_dates, unit="M"),
    r"%-?tq": partial(_convert_dates, unit="3M"),
    r"%-?th": partial(_convert_dates, unit="6M"),
    r"%-?ty": partial(_convert_dates, unit="Y", epoch="0000"),
}
SAS_CONVERTERS: dict[str, Converter] = {
    r"TOD|TIMEAMPM|NLTIM|([BE]|IS)8601(T[MXZ]|LZ)": _convert_times,
    r"TIME|HHMM": _convert_times_or_durations,
    _join_sas_formats(sas_datetime_formats, r"NLDATM|EURDFDT|DTYYQC|IS8601D[NTZ]"): partial(_convert_dates, unit="s"),
    _join_sas_formats(sas_date_formats, r"NLDATE|EURDF|(YY)?WEEK[UVW]|YYQZ|MMYY|IS8601DA"): partial(
        _convert_dates, unit="D"
    ),
}
CONVERTERS = {"read_sav": SPSS_CONVERTERS, "read_dta": STATA_CONVERTERS}
ZERO_PADDED_FORMAT = re.compile(r"(?:[NZ]|%0)(?P<width>\d+)(?:\.0?)?f?")  # N5 in SPSS, Z5. in SAS, %05.0f in Stata


def apply_display_format(numbers: Floats, display_format: str, reader_name: str) -> pa.Array | None:
    """Convert `numbers` to timestamps, times or zero-padded strings. Return None if the format is a numeric one."""
    for pattern, convert in CONVERTERS.get(reader_name, SAS_CONVERTERS).items():
        if re.match(pattern, display_format):
            return convert(numbers)
    if (match := ZERO_PADDED_FORMAT.fullmatch(display_format)) and not (numbers > np.floor(numbers)).any():
        return pa.array([None if np.isnan(code) else f"{code:0{match['width']}.0f}" for code in numbers], pa.string())
    return None
