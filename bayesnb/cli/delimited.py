"""CSV and TSV formatting, vectorised by column, because a loop over values would be slower than prediction."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

SIGNIFICANT_DIGITS = 6  # of computed values
FAST_PATH_BOUNDS = 1e-30, 1e6  # in this range, float32 preserves that precision and integers have no more digits
FORMULA_PATTERN = r"(?s)^[-=+@\t\r]."  # a single "+" or "-" is not a formula
SIGNED_NUMBER_PATTERN = r"(?i)^[-+]([\d.,][\d.,'’ \x{a0}\x{2009}\x{202f}]*(e[-+]?\d+)?|inf|infinity)$"


def format_header(frame: pd.DataFrame, separator: str) -> str:
    """Format the column names of `frame` as a line."""
    return separator.join(_escape_fields(pa.array(map(str, frame.columns), pa.string()), separator).to_pylist()) + "\n"


def format_rows(frame: pd.DataFrame, separator: str) -> str:
    """Format the rows of `frame` as newline-terminated lines."""
    columns = [_format_column(column, separator) for _, column in frame.items()]
    lines = pc.binary_join_element_wise(*columns, separator, null_handling="replace")
    return "\n".join([*lines.to_pylist(), ""])


def _format_column(column: pd.Series, separator: str) -> pa.Array:
    """Format `column` as strings. NumPy floats are rounded; Arrow floats come from the input, and are not."""
    if column.dtype == np.float64:
        return _format_floats(column.to_numpy())
    if isinstance(column.dtype, pd.StringDtype) or pd.api.types.is_integer_dtype(column):
        return _escape_fields(pa.array(column).cast(pa.string()), separator)
    values = column.to_numpy(dtype=object, na_value=None)
    return _escape_fields(
        pa.array([None if value is None else _format_scalar(value) for value in values], pa.string()), separator
    )


def _format_floats(values: np.ndarray) -> pa.Array:
    """Format to `SIGNIFICANT_DIGITS` by rounding and casting to float32: Arrow emits the shortest round-trip string."""
    magnitudes = np.abs(values)
    is_fast_path = (magnitudes >= FAST_PATH_BOUNDS[0]) & (magnitudes < FAST_PATH_BOUNDS[1])
    scale = 10 ** (SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(np.where(is_fast_path, magnitudes, 1))))
    rounded = np.round(np.where(is_fast_path, values, 0) * scale) / scale
    text = pa.array(rounded.astype(np.float32), mask=np.isnan(values)).cast(pa.string())

    is_fallback = ~is_fast_path & (magnitudes > 0)
    fallback_text = [_format_scalar(value, f".{SIGNIFICANT_DIGITS}g") for value in values[is_fallback].tolist()]
    return pc.replace_with_mask(text, pa.array(is_fallback), pa.array(fallback_text, pa.string()))


def _format_scalar(value: object, format_spec: str = "") -> str:
    if isinstance(value, float):  # integer values are not rounded, because they can be identifiers
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e16 else format(value, format_spec)
    return str(value)


def _escape_fields(text: pa.Array, separator: str) -> pa.Array:
    """Prevent spreadsheet formula injection, and quote fields that contain a quote, a line break or `separator`."""
    is_formula = pc.and_not(
        pc.match_substring_regex(text, FORMULA_PATTERN), pc.match_substring_regex(text, SIGNED_NUMBER_PATTERN)
    )
    text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted_text = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, f'["\r\n{separator}]'), quoted_text, text)
