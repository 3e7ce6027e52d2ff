"""The folds that the trees are grown without, so that every row has trees whose splits did not see its label."""

import zlib
from dataclasses import dataclass

import numpy as np

from bayesnb.data.hashing import mix_bits
from bayesnb.data.rows import Rows
from bayesnb.sources.partitions.subsamples import thin_weights
from bayesnb.utils.arrays import Floats, Ints, create_rng, divide_or_zero

FOLD_COUNT = 4  # each round divides the rows into this many folds, and grows one tree without each
# The trees are a function of the rows alone, so that `random_state` changes the draws and not the model.
STRUCTURE_SEED = 0


@dataclass(frozen=True)
class Folds:
    """An assignment of the training rows to folds, which depends only on their values and groups.

    A group belongs to one fold. Independent duplicates are dealt to consecutive folds, so a tree still sees a common
    combination of levels when one of its rows is left out. A row of frequency weight w counts as w duplicates.
    """

    first_folds: Ints  # (round, row): the fold of each row's group, or of the first of its duplicates
    unit_ids: Ints  # (row,): identifies the rows that agree in their features, class and group, in a canonical order
    unit_rows: Ints  # (unit,): the index of one row of each unit
    duplicate_counts: Floats  # (unit,): the number of independent duplicates
    weights: Floats  # (row,): in the trees' counts
    loo_weights: Floats  # (row,): the part of those weights that leave-one-out removes

    @classmethod
    def from_rows(cls, rows: Rows, row_hashes: Ints, weight_floors: Floats, round_count: int) -> Folds:
        """Assign `rows`, whose features have `row_hashes`, to the folds of each round.

        The (class,) `weight_floors` are those of `thin_weights`.
        """
        sort_keys = (rows.labels, row_hashes) if rows.group_ids is None else (rows.group_ids, rows.labels, row_hashes)
        order = np.lexsort(sort_keys)
        is_first = np.append(True, np.any([np.diff(key[order]) != 0 for key in sort_keys], axis=0))
        unit_ids, unit_rows = (is_first.cumsum() - 1)[order.argsort()], order[is_first]
        group_ids = unit_ids if rows.group_ids is None else rows.group_ids

        weights = thin_weights(rows.weights, weight_floors[rows.labels])
        total_weights, removed_weights = rows.weights, rows.loo_removal_matrix.sum(axis=1)
        if rows.group_ids is None:  # the floors of a group's rows would add up to further duplicates
            total_weights, removed_weights = weights, thin_weights(removed_weights, weight_floors[rows.labels])
        # Rounded, since removing only part of a fractional weight would leave the row's own label in its leaf.
        duplicate_counts = np.round(
            divide_or_zero(np.bincount(group_ids, total_weights), _max_by(group_ids, removed_weights))
        )
        duplicate_counts = duplicate_counts.clip(min=1)[group_ids]
        loo_weights = (
            np.bincount(unit_ids, weights)[unit_ids] if rows.group_ids is None else weights
        ) / duplicate_counts
        folds = _draw_folds(group_ids[unit_rows], row_hashes[unit_rows], rows.labels[unit_rows], round_count)
        return cls(folds[:, group_ids], unit_ids, unit_rows, duplicate_counts[unit_rows], weights, loo_weights)

    @property
    def held_out_trees(self) -> Ints:
        """The (round, row) indices of the trees that are grown without each row."""
        return FOLD_COUNT * np.arange(len(self.first_folds))[:, None] + self.first_folds

    def compute_training_fractions(self) -> Floats:
        """Compute the (tree, unit) fraction of each unit's duplicates on which each tree is grown."""
        positions = (np.arange(FOLD_COUNT)[:, None] - self.first_folds[:, None, self.unit_rows]) % FOLD_COUNT
        held_out_counts = np.ceil((self.duplicate_counts - positions) / FOLD_COUNT)
        return (1 - held_out_counts / self.duplicate_counts).reshape(-1, len(self.duplicate_counts))

    def compute_checksum(self) -> int:
        """Compute a checksum of the rows on which each tree is grown."""
        return zlib.crc32(self.compute_training_fractions().tobytes())


def _draw_folds(group_ids: Ints, hashes: Ints, labels: Ints, round_count: int) -> Ints:
    """Draw (round, group) folds from the groups' hashes, given the (unit,) `group_ids`, `hashes` and `labels`."""
    keys = np.zeros(group_ids.max() + 1, np.uint64)
    np.add.at(keys, group_ids, hashes)
    # Groups with equal features get consecutive folds, in order of their classes.
    order = np.lexsort((np.bincount(group_ids, labels), keys))
    shifts = (np.arange(len(keys)) - keys[order].searchsorted(keys[order]))[order.argsort()]
    salts = create_rng(STRUCTURE_SEED, "folds").integers(2**64, size=(round_count, 1), dtype=np.uint64)
    return ((mix_bits(keys + salts) % FOLD_COUNT).astype(int) + shifts) % FOLD_COUNT


def _max_by(indices: Ints, values: Floats) -> Floats:
    maxima = np.zeros(indices.max() + 1)
    np.maximum.at(maxima, indices, values)
    return maxima
