"""Point masses and sentinel values: numbers, such as 0 or -999, that repeat more often than a density allows."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesnb.data.hashing import find_unique_rows
from bayesnb.data.parsing import format_level
from bayesnb.families import DEFAULT_CATEGORICAL_FAMILY
from bayesnb.families.base import Column
from bayesnb.utils.arrays import Bools, Floats, Ints

NEIGHBOUR_COUNT = 3  # distinct values on each side, whose counts estimate the rate of ties due to rounding
MIN_COUNT_RATIO = 4  # of a point mass to its most frequent neighbour
# A point mass loses its order relative to the continuous values, so it must cover a large fraction of the column, or
# a smaller fraction with a large count.
LARGE_FRACTION, LARGE_COUNT, MIN_FRACTION = 0.2, 25, 0.03
SIGNIFICANCE_LEVEL = 1e-3  # for the Poisson test of a value's count against the mean count of its neighbours
MAX_POINT_MASSES = 3  # per column
MEASURED_LEVEL, MISSING_LEVEL = "measured", "gap"  # the indicator's levels for a continuous and for a missing value


@dataclass(frozen=True)
class PointMasses:
    """The point masses of one column. A categorical indicator column models which of them, if any, a value equals."""

    column_index: int  # index in `Schema.columns`
    values: tuple[float, ...]
    has_missing_level: bool  # whether the indicator has a level for missing values

    def build_column(self, parent_name: str) -> Column:
        """Return the categorical indicator column for the column `parent_name`."""
        levels = (*map(format_level, self.values), MEASURED_LEVEL, *([MISSING_LEVEL] if self.has_missing_level else []))
        return Column(f"{parent_name} (state)", DEFAULT_CATEGORICAL_FAMILY(), {}, levels)

    def encode_values(self, column_values: Floats, is_missing: Bools) -> Floats:
        """Return the indicator's (row,) category codes for `column_values`."""
        continuous_code = len(self.values)
        codes = np.where(is_missing, continuous_code + 1 if self.has_missing_level else np.nan, continuous_code)
        for code, value in enumerate(self.values):
            codes[is_equal_value(column_values, value)] = code
        return codes


def is_equal_value(values: Floats, reference: Floats | float) -> Bools:
    """Return where `values` equal `reference`, allowing either to have been stored in single precision."""
    with np.errstate(over="ignore"):
        rounded_reference, rounded_values = np.float32(reference), values.astype(np.float32)
    is_large = np.abs(reference) >= 2**24  # from here, single precision cannot distinguish consecutive integers
    return (np.abs(values - reference) <= 1e-15 * np.abs(reference)) | (
        ~is_large & ((values == rounded_reference) | (rounded_values == reference))
    )


def find_duplicate_rows(values: Floats) -> Bools:
    """Return a (row,) mask of the rows that duplicate an earlier row, as after oversampling.

    Their repeated values are not point masses. Independent rows can also be equal, but their values then occur in
    different rows too, so a duplicate must have at least two values that no different row has.
    """
    first_indices, inverse = find_unique_rows(values)
    is_repeat = np.arange(len(values)) != first_indices[inverse]
    if not is_repeat.any():
        return is_repeat
    unique_by_column = (
        np.unique(column_values, return_inverse=True, return_counts=True) for column_values in values[first_indices].T
    )
    singleton_counts = np.sum([counts[indices] == 1 for _, indices, counts in unique_by_column], axis=0)
    return is_repeat & (singleton_counts[inverse] >= 2)


def find_point_masses(unique_values: Floats, counts: Ints) -> Floats:
    """Return those of a column's sorted `unique_values` whose `counts` far exceed those of their neighbours."""
    mass_indices: list[int] = []
    for index in np.argsort(-counts, kind="stable")[:MAX_POINT_MASSES]:
        count = counts[index]
        fraction = count / counts.sum()
        if count < MIN_COUNT_RATIO or fraction < (MIN_FRACTION if count >= LARGE_COUNT else LARGE_FRACTION):
            break
        neighbours = [*range(max(index - NEIGHBOUR_COUNT, 0), index), *range(index + 1, len(counts))[:NEIGHBOUR_COUNT]]
        neighbour_counts = counts[[neighbour for neighbour in neighbours if neighbour not in mass_indices]]
        if (
            len(neighbour_counts)
            and count >= MIN_COUNT_RATIO * neighbour_counts.max()
            and special.pdtrc(count - 1, neighbour_counts.mean()) < SIGNIFICANCE_LEVEL
        ):
            mass_indices.append(index)
    return unique_values[sorted(mass_indices)]
