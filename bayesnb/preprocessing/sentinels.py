"""Candidates for sentinel values, such as -999. Their counts by class decide what they mean: see `contamination`."""

import numpy as np

from bayesnb.utils.arrays import Bools, Floats

REPEATED_DIGITS = [digit * (10**length - 1) // 9 for digit in (7, 8, 9) for length in range(2, 10)]
SENTINEL_MAGNITUDES = [9, 98, 997, 998, 9997, 9998, 99.9, 999.9, 999.25, *REPEATED_DIGITS]
SENTINEL_VALUES = np.array([-1, *SENTINEL_MAGNITUDES, *np.negative(SENTINEL_MAGNITUDES)])
MIN_REPEATS = 3  # occurrences from which a value's repetition is not a coincidence


def is_sentinel_value(values: Floats) -> Bools:
    """Return where `values` are conventional codes for missing data."""
    return np.isin(values, SENTINEL_VALUES)


def find_repeated_sentinels(column_values: Floats, is_outlier: Bools) -> Floats:
    """Return the conventional codes that repeat apart from the rest of a column, such as 9 beside a scale of 1 to 5."""
    values, first_indices, counts = np.unique(column_values, return_index=True, return_counts=True)
    is_listed = is_sentinel_value(values)
    is_sentinel = is_listed & is_outlier[first_indices] & (counts > 1)
    remaining = values[~is_listed & ~np.isnan(values) & ~is_outlier[first_indices]]
    if len(spacings := np.diff(remaining)) and np.median(spacings) <= 1:  # otherwise 9 may continue 1, 3, …
        distances = np.maximum(remaining[0] - values, values - remaining[-1])
        is_sentinel |= is_listed & (distances > spacings.max()) & (counts >= MIN_REPEATS)
    return values[is_sentinel]
