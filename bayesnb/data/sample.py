"""A bounded priority sample of the training rows, stratified by class and mergeable across batches.

A row's random key is a hash of its values, so the sample does not depend on the row order or the batch boundaries.
"""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from bayesnb.data.hashing import hash_rows_float32, hash_texts, mix_bits
from bayesnb.data.parsing import ParsedTable, translate_codes
from bayesnb.data.rows import Rows
from bayesnb.utils.arrays import Bools, Floats, Ints, Labels
from bayesnb.utils.exceptions import InputError

SAMPLE_ROWS = 2_000  # enough to estimate a few stacking weights and a conformal quantile
EXTENDED_ROWS, EXTENDED_VALUES = 20_000, 2**20  # limits of the extended sample, whose rows the trees count
HIGH_DUPLICATE_FRACTION = 0.25  # above this fraction of duplicate rows, other batches probably contain them too


@dataclass(frozen=True)
class RowSample:
    """Labelled rows in their original order. Subsampling retains the rows with the smallest keys in each class."""

    table: ParsedTable
    labels: Ints  # (row,): class indices
    weights: Floats  # (row,): frequency weights
    keys: Floats  # (row,): uniform / weight, so that a row of weight w is sampled as often as any of w duplicates
    group_hashes: Ints | None = None  # (row,): hashes of the group names, if `groups` was passed
    word_counts: sparse.csr_array | None = None  # (row, word): the multinomial columns

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def size(self) -> int:
        """The number of stored values, dense and sparse."""
        return self.table.values.size + (0 if self.word_counts is None else self.word_counts.nnz)

    def __add__(self, other: RowSample) -> RowSample:
        if (self.group_hashes is None) != (other.group_hashes is None):
            raise InputError("groups was passed for some batches only. Pass groups with every batch, or with none.")
        return RowSample(
            self.table.append_rows(other.table),
            np.concatenate([self.labels, other.labels]),
            np.concatenate([self.weights, other.weights]),
            np.concatenate([self.keys, other.keys]),
            None if self.group_hashes is None else np.concatenate([self.group_hashes, other.group_hashes]),
            None if self.word_counts is None else sparse.vstack([self.word_counts, other.word_counts], format="csr"),
        )

    def select_rows(self, row_indices: Ints | Bools | slice) -> RowSample:
        """Return the rows at `row_indices`."""
        return RowSample(
            self.table.select_rows(row_indices),
            self.labels[row_indices],
            self.weights[row_indices],
            self.keys[row_indices],
            None if self.group_hashes is None else self.group_hashes[row_indices],
            None if self.word_counts is None else self.word_counts[row_indices],
        )

    def to_rows(self, column_names: Sequence[str]) -> Rows:
        """Return the parsed values of `column_names`, without applying a schema."""
        return Rows(self.table.select_columns(column_names).values, self.labels, self.weights, None, self.word_counts)

    def get_group_names(self, group_column: str | None) -> Floats | Ints | None:
        """Return the (row,) declared groups or, if there are none, the values of `group_column`."""
        if self.group_hashes is not None or group_column is None:
            return self.group_hashes
        return self.table.values[:, self.table.names.index(group_column)]

    def compute_hashes(self, classes: Labels) -> Ints:
        """Return (row,) hashes of each row's label and values, independent of how levels and classes are coded."""
        table = self.table
        values = table.recode_levels({}) if table.levels else table.values
        for column_index, name in enumerate(table.names):
            if name in table.levels:
                values[:, column_index] = translate_codes(values[:, column_index], hash_texts(table.levels[name]))
        return mix_bits(
            hash_rows_float32(values, self.word_counts) + hash_texts(classes).astype(np.uint64)[self.labels]
        )

    def remap_classes(self, class_indices: Ints) -> RowSample:
        """Return the sample with each class index k replaced by `class_indices[k]`."""
        return replace(self, labels=class_indices[self.labels])

    def limit_size(self, max_rows: int = SAMPLE_ROWS) -> RowSample:
        """Return at most `max_rows` rows: every row of the small classes, and an equal quota of the large ones."""
        if len(self) <= max_rows:
            return self
        class_sizes = np.bincount(self.labels)
        # The smallest quota that nearly fills the sample. The largest would depend on the order of the batches, since
        # a class that an earlier quota truncated would leave room for the others.
        min_rows = max_rows - np.count_nonzero(class_sizes)
        quota = bisect(range(max_rows + 1), min_rows, key=lambda size: np.minimum(class_sizes, size).sum())
        # With equal weights, this threshold leaves only a few times the quota to sort.
        candidates = np.flatnonzero(self.keys * self.weights.min() * class_sizes[self.labels] <= 4 * quota + 50)
        order = candidates[np.lexsort((self.keys[candidates], self.labels[candidates]))]
        rank_in_class = np.arange(len(order)) - np.searchsorted(self.labels[order], self.labels[order])
        return self.select_rows(np.sort(order[rank_in_class < quota]))

    def limit_extended_size(self) -> RowSample | None:
        """Return a larger sample that contains `limit_size()`, without word counts. None if it would be no larger."""
        column_count = len(self.table.names)
        max_rows = min(EXTENDED_ROWS, EXTENDED_VALUES // column_count) if column_count else 0
        return replace(self, word_counts=None).limit_size(max_rows) if min(len(self), max_rows) > SAMPLE_ROWS else None

    def compute_inverse_probability_weights(self, class_weight: Floats) -> Floats:
        """Return (row,) weights that correct the oversampling of rare classes and of rows with large weights.

        `class_weight` is each class's total weight in the full data. The result sums to the sample's total weight.
        """
        max_key = np.zeros(len(class_weight))
        np.maximum.at(max_key, self.labels, self.keys)
        is_subsampled = np.bincount(self.labels, self.weights, len(class_weight)) < class_weight * (1 - 1e-9)
        # As in priority sampling, a row's inclusion probability is min(1, weight × max_key).
        weights = np.maximum(self.weights, (is_subsampled / np.maximum(max_key, 1e-300))[self.labels])
        weights *= class_weight[self.labels] / np.bincount(self.labels, weights)[self.labels]
        return weights * self.weights.sum() / weights.sum()


def compute_sampling_keys(hashes: Ints, previous_hashes: Ints, batch_number: int) -> Floats:
    """Return (row,) uniform keys from the `hashes` of a batch. `previous_hashes` are those of the current sample.

    Duplicate rows need distinct keys, or the sample would include either all of them or none. They are therefore
    numbered within the batch. If duplicates are frequent, other batches contain them too, so `batch_number` is a salt.
    """
    duplicate_number = np.zeros(len(hashes), np.uint64)
    is_duplicate = pd.Index(hashes).duplicated()
    duplicates = pd.Series(hashes[is_duplicate])
    duplicate_number[is_duplicate] = 1 + duplicates.groupby(duplicates).cumcount().to_numpy()
    has_many_duplicates = is_duplicate.mean() > HIGH_DUPLICATE_FRACTION if len(hashes) else False
    had_many_duplicates = len(np.unique(previous_hashes)) < (1 - HIGH_DUPLICATE_FRACTION) * len(previous_hashes)
    salt = np.uint64(batch_number if has_many_duplicates or had_many_duplicates else 0) << np.uint64(40)
    return (mix_bits(hashes + duplicate_number + salt) + 1.0) / 2.0**64
