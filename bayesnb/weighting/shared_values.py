"""Detection of values that are constant within a subject, such as a name, or an age and a height at enrolment."""

import math

import numpy as np

from bayesnb.data.hashing import find_unique_rows
from bayesnb.utils.arrays import Bools, Floats, Ints
from bayesnb.weighting.near_duplicates import MIN_SURPLUS

MIN_SUBJECTS = 12  # more values than a rating scale or a list of categories usually has
SIGNIFICANCE_LEVEL = 1e-6
MAX_MIXED_FRACTION = 0.15  # of the rows, whose subject may have the same value as a subject of another class
MAX_TIE_PROBABILITY = 0.2  # above this, a column distinguishes too few subjects
# A second column is part of the key if the pairs of rows that tie in the first tie in it this often: in absolute terms,
# relative to arbitrary pairs, and relative to the best such column.
MIN_AGREEMENT, MIN_LIFT, MIN_RELATIVE_AGREEMENT = 0.25, 4.0, 0.8


def cluster_shared_values(values: Floats, is_categorical: Bools, labels: Ints) -> Ints | None:
    """Return (row,) ids of the unique rows that share a subject's value in one or a few columns, or None."""
    surplus = (np.diff(np.sort(values, axis=0), axis=0) == 0).sum(axis=0)
    candidates = np.argsort(-surplus, kind="stable")[: np.count_nonzero(surplus >= MIN_SURPLUS * len(labels))]
    values, is_categorical = values[:, candidates], is_categorical[candidates]
    shuffled = np.random.default_rng(0).permutation(values)
    tie_probabilities = (shuffled[1:] == shuffled[:-1]).sum(axis=0) / len(labels)
    for column in np.flatnonzero(tie_probabilities <= MAX_TIE_PROBABILITY).tolist():
        ordered = shuffled[shuffled[:, column].argsort(kind="stable")]
        ties = np.flatnonzero(np.diff(ordered[:, column]) == 0)
        agreement = (ordered[ties] == ordered[ties + 1]).mean(axis=0)
        agreement *= ~is_categorical & (agreement >= np.maximum(MIN_AGREEMENT, MIN_LIFT * tie_probabilities))
        agreement[column] = 0
        partners = np.flatnonzero(agreement > MIN_RELATIVE_AGREEMENT * agreement.max()).tolist()
        for key in dict.fromkeys([(column,), (column, *partners)]):
            is_observed = ~np.isnan(values[:, key]).any(axis=1)
            first_indices, key_ids = find_unique_rows(values[is_observed][:, key], sort=True)
            has_surplus = len(key_ids) - len(first_indices) >= MIN_SURPLUS * len(labels)
            if has_surplus and is_nested_in_classes(key_ids, labels[is_observed], not is_categorical[column]):
                cluster_ids = -1 - np.arange(len(labels))
                cluster_ids[is_observed] = key_ids
                return cluster_ids
    return None


def is_nested_in_classes(keys: Floats | Ints, labels: Ints, is_ordered: bool, min_count: int = MIN_SUBJECTS) -> bool:
    """Return whether at least `min_count` of the `keys` repeat, nearly all within one class, beyond chance.

    An informative measurement does that too, but in a few intervals. So ordered keys must alternate between classes.
    """
    _, first_indices, inverse, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    is_mixed = np.bincount(inverse, labels != labels[first_indices][inverse]) > 0
    is_pure = (sizes > 1) & ~is_mixed
    pure_count, mixed_count = int(is_pure.sum()), int(is_mixed.sum())
    if pure_count < min_count or sizes[is_mixed].sum() > MAX_MIXED_FRACTION * sizes[sizes > 1].sum():
        return False
    key_labels = labels[first_indices[is_pure]]
    log_p_value = float((sizes[is_pure] - 1) @ np.log(np.bincount(labels)[key_labels] / len(labels)))
    log_p_value += math.log(math.comb(pure_count + mixed_count, mixed_count))
    class_sizes = np.bincount(key_labels)
    min_changes = max((pure_count - class_sizes @ class_sizes / pure_count) / 2, 2 * np.count_nonzero(class_sizes))
    is_alternating = np.count_nonzero(np.diff(key_labels)) >= min_changes
    return bool(log_p_value < np.log(SIGNIFICANCE_LEVEL) and (is_alternating or not is_ordered))
