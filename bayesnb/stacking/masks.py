"""Masks that hide values of the training rows, so that stacking weights can be fitted for rows with missing values.

The masks depend on the data alone: not on the seed, the order of rows or columns, or the columns' units.
"""

import numpy as np

from bayesnb.data.hashing import find_unique_rows
from bayesnb.data.rows import Rows
from bayesnb.preprocessing.schema import Schema
from bayesnb.stacking.model_averaging import GOLDEN_RATIO
from bayesnb.utils.arrays import Bools, Floats, create_rng

# Small samples are masked several times, to reduce the variance that a single mask adds to the weights.
MAX_MASKED_ROWS, MAX_MASKED_VALUES, MAX_MASKS = 300, 30_000, 6
# Masks that leave one value need only the sources that are sums over columns, so they can afford this multiple.
SINGLE_VALUE_FACTOR = 16
SORT_KEY_COLUMNS = 50  # enough columns to distinguish rows


def build_masks(schema: Schema, rows: Rows, observed_counts: list[int]) -> list[list[Bools]]:
    """Build, for each of `observed_counts`, (row, encoded column) masks that retain that many values of each row.

    The columns are placed on a circle, and a mask retains the observed values that follow a starting position.
    Similar rows, and the masks of one row, start at different positions, so all columns are retained equally often.
    Duplicates within a group get the same masks, as if they were a single weighted row.
    """
    is_observed, name_order = schema.compute_observed_mask(rows), np.argsort(schema.names).astype(int)
    group_ids = np.arange(len(rows)) if rows.group_ids is None else rows.group_ids
    sort_keys: Floats = np.column_stack([rows.labels, rows.values[:, name_order[:SORT_KEY_COLUMNS][::-1]], group_ids])
    unique_indices, row_ranks = find_unique_rows(sort_keys, sort=True)
    row_count, column_count = len(unique_indices), max(len(name_order), 1)
    # Each block of `column_count` rows has its own order of the columns, and starts once at every position.
    block_indices, block_offsets = np.divmod(row_ranks, column_count)
    orders = create_rng(0, "masks").random((block_indices.max() + 1, len(name_order))).argsort(axis=1)
    starts = (GOLDEN_RATIO * np.arange(column_count) % 1).argsort().argsort()  # evenly spread in a partial block too
    positions = orders[block_indices][:, name_order.argsort()] + starts[block_offsets, None]
    budget = min(MAX_MASKED_ROWS / row_count, MAX_MASKED_VALUES / (row_count * rows.values.shape[1] + 1), MAX_MASKS)

    def build_count_masks(observed_count: int) -> list[Bools]:
        mask_count = max(int(min(SINGLE_VALUE_FACTOR * budget, column_count) if observed_count == 1 else budget), 1)
        rotations = np.arange(mask_count)[:, None, None] * column_count // mask_count
        keys = (positions + rotations) % column_count - column_count * is_observed
        thresholds = np.partition(keys, observed_count - 1, axis=-1)[..., observed_count - 1, None]
        return list((keys <= thresholds)[..., schema.parent_indices])

    return list(map(build_count_masks, observed_counts))
