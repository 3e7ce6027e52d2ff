"""Encoded rows, and the weights that leave-one-out cross-validation removes from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bayesnb.data.hashing import find_unique_rows
from bayesnb.utils.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Rows:
    """Encoded rows. An encoded column is either an input column or the point-mass indicator of an input column."""

    values: Floats  # (row, encoded column): numbers in the data's units, category codes, and NaN if missing
    labels: Ints  # (row,): class indices
    weights: Floats  # (row,): frequency weights; 0 for a row that is not in the training statistics
    # (row, encoded column): BELOW or ABOVE for a censored value, and otherwise 0
    censoring_directions: Ints | None = None
    word_counts: sparse.csr_array | None = None  # (row, word): the multinomial columns
    group_ids: Ints | None = None  # (row,): codes from 0; the rows of a group are left out together
    loo_fractions: Floats | None = None  # (row,): of its weight, that leave-one-out removes; see `loo_weights`
    # (row, encoded column): the outliers, which are missing in `values`, and NaN elsewhere
    outliers: Floats | None = None

    @classmethod
    def from_unlabelled(
        cls, values: Floats, directions: Ints | None = None, word_counts: sparse.csr_array | None = None
    ) -> Rows:
        """Create unlabelled rows of weight 0, for which leave-one-out removes nothing from the statistics."""
        return cls(values, np.zeros(len(values), dtype=int), np.zeros(len(values)), directions, word_counts)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row_indices: slice | Bools | Ints) -> Rows:
        def select_rows(array: Any) -> Any:
            return None if array is None else array[row_indices]

        optional_fields = map(
            select_rows,
            (self.censoring_directions, self.word_counts, self.group_ids, self.loo_fractions, self.outliers),
        )
        return Rows(self.values[row_indices], self.labels[row_indices], self.weights[row_indices], *optional_fields)

    def find_unique(self) -> tuple[Ints, Ints]:
        """Return the first index of each unique row and the (row,) inverse indices, as `np.unique` does.

        Values are compared bitwise. Rows with word counts are all treated as unique.
        """
        if self.word_counts is not None:
            return np.arange(len(self)), np.arange(len(self))
        directions = self.censoring_directions
        return find_unique_rows(self.values if directions is None else np.hstack([self.values, directions]))

    def list_outliers(self) -> tuple[Ints, Ints, Floats]:
        """Return the row index, column index and value of each outlier, in row order."""
        outliers = np.zeros((0, 0)) if self.outliers is None else self.outliers
        row_indices, column_indices = np.nonzero(~np.isnan(outliers))
        return row_indices, column_indices, outliers[row_indices, column_indices]

    def select_columns(self, column_indices: Ints) -> Rows:
        """Return the rows restricted to the encoded columns at `column_indices`."""
        return replace(
            self,
            values=self.values[:, column_indices],
            censoring_directions=None
            if self.censoring_directions is None
            else self.censoring_directions[:, column_indices],
            outliers=None if self.outliers is None else self.outliers[:, column_indices],
        )

    def mask_values(self, observed_mask: Bools) -> Rows:
        """Return the rows with missing values wherever the (row, encoded column) `observed_mask` is false."""
        directions = None if self.censoring_directions is None else self.censoring_directions * observed_mask
        return replace(self, values=np.where(observed_mask, self.values, np.nan), censoring_directions=directions)

    @property
    def uncensored_values(self) -> Floats:
        """The values, with NaN for the censored ones."""
        return (
            self.values
            if self.censoring_directions is None
            else np.where(self.censoring_directions == 0, self.values, np.nan)
        )

    @property
    def loo_weights(self) -> Floats:
        """The (row,) weight that leave-one-out removes. It exceeds the row's own weight if it includes its copies'.

        Without `loo_fractions` it is at most 1, or the row's full weight if there are groups.
        """
        if self.loo_fractions is not None:
            return self.weights * self.loo_fractions
        return np.minimum(self.weights, 1) if self.group_ids is None else self.weights

    @cached_property
    def _group_layout(self) -> tuple[Ints, Ints, Ints]:
        """The row indices sorted by group, and for each row its group's offset in that order and its group's size."""
        group_ids = np.arange(len(self)) if self.group_ids is None else self.group_ids
        sizes = np.bincount(group_ids)
        return group_ids.argsort(kind="stable"), (sizes.cumsum() - sizes)[group_ids], sizes[group_ids]

    def _find_group_pairs(self, chunk: slice | Ints) -> tuple[Ints, Ints, int]:
        """Pair each row of `chunk` with every member of its group.

        Return each pair's index within the chunk, each pair's member row index, and the chunk size.
        """
        order, starts, sizes = self._group_layout
        starts, sizes = starts[chunk], sizes[chunk]
        offsets = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
        return np.repeat(np.arange(len(sizes)), sizes), order[np.repeat(starts, sizes) + offsets], len(sizes)

    def _build_weight_matrix(self, output_indices: Ints, member_indices: Ints, output_count: int) -> sparse.csr_array:
        """Return an (output, row) matrix with each member's leave-one-out weight at (output index, member index)."""
        member_indices = member_indices[output_indices.argsort(kind="stable")]
        indptr = np.bincount(output_indices + 1, minlength=output_count + 1).cumsum()
        return sparse.csr_array(
            (self.loo_weights[member_indices], member_indices, indptr), shape=(output_count, len(self))
        )

    @cached_property
    def loo_removal_matrix(self) -> sparse.csr_array:
        """The (row, row) matrix whose entry (i, j) is the weight removed from row j when row i is left out."""
        return self._build_weight_matrix(*self._find_group_pairs(slice(None)))

    @cached_property
    def same_class_removal_matrix(self) -> sparse.csr_array:
        """The (row, row) `loo_removal_matrix`, restricted to pairs of rows in the same class."""
        row_indices, member_indices, row_count = self._find_group_pairs(slice(None))
        is_same_class = self.labels[row_indices] == self.labels[member_indices]
        return self._build_weight_matrix(row_indices[is_same_class], member_indices[is_same_class], row_count)

    @property
    def loo_exponents(self) -> Floats:
        """The (row,) exponent, at most 1, of the likelihood of a row's group in the hyperparameter posterior."""
        return np.minimum(self.loo_removal_matrix @ np.ones(len(self)), 1)

    def build_class_removal_matrix(self, chunk: slice | Ints, class_count: int) -> sparse.csr_array:
        """Return the chunk's `loo_removal_matrix` split by the removed row's class, as (class × chunk row, row).

        Its product with (row, column) statistics gives the totals that leaving out each row removes from each class.
        """
        chunk_indices, member_indices, chunk_size = self._find_group_pairs(chunk)
        return self._build_weight_matrix(
            self.labels[member_indices] * chunk_size + chunk_indices, member_indices, class_count * chunk_size
        )

    def sum_removed_statistics(self, chunk: slice, statistics: Any) -> tuple[Ints, Ints, Any]:
        """Compute the totals of the (row, any) `statistics` that leaving out each row of `chunk` removes.

        Return the class index, the index within the chunk and the totals, for each affected (class, row) pair.
        """
        chunk_indices, member_indices, chunk_size = self._find_group_pairs(chunk)
        pair_ids, inverse = np.unique(self.labels[member_indices] * chunk_size + chunk_indices, return_inverse=True)
        class_indices, row_indices = np.divmod(pair_ids, chunk_size)
        return (
            class_indices,
            row_indices,
            self._build_weight_matrix(inverse, member_indices, len(pair_ids)) @ statistics,
        )
