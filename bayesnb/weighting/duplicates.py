"""Whether identical rows are independent observations, as in a contingency table, or copies of one observation."""

import numpy as np

from bayesnb.data.hashing import find_unique_rows
from bayesnb.utils.arrays import Bools, Floats, Ints, compute_ramp, divide_or_zero

# Occupancy is the number of other unique rows of its class that a unique row is expected to equal by chance.
DENSE_OCCUPANCY, SPARSE_OCCUPANCY = (0.03, 0.15), (0.003, 0.03)
NEIGHBOUR_FRACTION = (0.3, 0.6)  # of the duplicates, that differ from some other row in a single column
SINGLETON_FRACTION = (0.0, 0.2)  # of the unique rows


def estimate_chance_probability(unique_values: Floats, labels: Ints, counts: Floats) -> float:
    """Return the probability that the rows repeat by chance.

    `unique_values` has a row for each distinct pair of values and label, which occurs `counts` times. Independent rows
    repeat if few rows are possible. They also repeat around a few modes of a sparse space, but then rare variants of
    those modes occur too, whereas copies are isolated and leave no singletons.
    """
    row_count = len(unique_values)
    if row_count < 2 or not unique_values.size:
        return 1.0
    codes = np.column_stack([np.unique(column, return_inverse=True)[1] for column in unique_values.T])
    pair_count = _count_equal_pairs(labels)
    equal_pairs = np.array([_count_equal_pairs(labels * row_count + column) for column in codes.T])
    tie_probabilities = np.fmax((equal_pairs + 1) / (pair_count + 1), _compute_grid_probability(unique_values))
    occupancy = max(
        # The columns are taken as independent given the class, so a column that the class determines has no effect.
        (1 + pair_count / row_count) * tie_probabilities.prod(),
        1 - len(find_unique_rows(unique_values)[0]) / row_count,  # copies never differ in their labels
    )
    surplus = np.maximum(counts - 1, 0)
    is_mode = _has_neighbour(codes)
    is_mode[counts.argmax()] |= codes.shape[1] == 1  # a point mass, which has no other column to vary in
    has_modes = compute_ramp(divide_or_zero(surplus @ is_mode, surplus.sum()), *NEIGHBOUR_FRACTION)
    has_singletons = compute_ramp(np.clip(2 - counts, 0, 1).mean(), *SINGLETON_FRACTION)
    sparse_probability = has_singletons * max(compute_ramp(occupancy, *SPARSE_OCCUPANCY), has_modes)
    return max(compute_ramp(occupancy, *DENSE_OCCUPANCY), sparse_probability)


def _count_equal_pairs(keys: Ints) -> int:
    return int((np.unique_counts(keys).counts ** 2).sum()) - len(keys)


def _compute_grid_probability(values: Floats) -> Floats:
    """Compute the (column,) probability of a tie on a uniform grid. Unique rows of one column have no ties to count."""
    steps = np.diff(np.sort(values, axis=0), axis=0)
    resolution = np.fmin.reduce(np.where(steps > 0, steps, np.nan))
    return resolution / (np.nansum(steps, axis=0) + resolution)


def _has_neighbour(codes: Ints) -> Bools:
    """Return a (row,) mask of the rows that equal another row, except in one column whose value is not unique."""
    # A row's fingerprint is a sum of a random number for each value, so a column is omitted by subtraction.
    random_numbers = np.random.default_rng(0).integers(2**48, size=(codes.max() + 1, codes.shape[1]))
    terms = np.take_along_axis(random_numbers, codes, axis=0)
    has_neighbour = np.zeros(len(codes), dtype=bool)
    for fingerprints, column in zip(terms.sum(axis=1) - terms.T, codes.T, strict=True):
        _, inverse, counts = np.unique(fingerprints, return_inverse=True, return_counts=True)
        has_neighbour |= (counts[inverse] > 1) & (np.bincount(column)[column] > 1)
    return has_neighbour
