"""Splitting X into dense columns and a sparse matrix of word counts, and validating `groups`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesnb.data.hashing import hash_texts
from bayesnb.data.parsing import format_level, parse_table
from bayesnb.utils.arrays import Ints, divide_or_zero
from bayesnb.utils.exceptions import InputError, format_row, format_value
from bayesnb.utils.limits import MAX_MAGNITUDE


@dataclass(frozen=True)
class InputTable:
    """X, with its multinomial columns separated from the rest."""

    frame: pd.DataFrame  # the non-multinomial columns; there may be none
    word_counts: sparse.csr_array | None = None  # (row, word): the multinomial columns

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, vocabulary: Sequence[str]) -> InputTable:
        """Split off the `vocabulary` columns as word counts. A missing count is 0."""
        if not vocabulary:
            return cls(frame)
        count_frame = frame[list(vocabulary)]
        if all(isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in count_frame.dtypes):
            word_counts = sparse.csr_array(count_frame.sparse.to_coo(), dtype=float)
            word_counts.data[np.isnan(word_counts.data)] = 0
            word_counts.eliminate_zeros()
        else:
            word_counts = sparse.csr_array(
                np.nan_to_num(parse_table(count_frame, dict.fromkeys(vocabulary, "number")).values)
            )
        return cls(frame.drop(columns=list(vocabulary)), _validate_word_counts(word_counts, vocabulary, frame.index))

    @classmethod
    def from_sparse(cls, X: Any, vocabulary: Sequence[str]) -> InputTable:
        """Read every column of the sparse matrix X as word counts. A missing count is 0."""
        if X.ndim != 2 or not all(X.shape) or X.dtype.kind == "c":
            raise InputError(f"X is a sparse matrix of shape {X.shape}. It must be 2-D, non-empty and real-valued.")
        if X.shape[1] != len(vocabulary):
            raise InputError(
                f"X has {X.shape[1]} features, but BayesianNB is expecting {len(vocabulary)} features as input."
            )
        word_counts = sparse.csr_array(X, dtype=float)
        if not (word_counts.has_canonical_format and (word_counts.data > 0).all()):
            word_counts = word_counts.copy()  # do not modify the caller's matrix
            word_counts.data[np.isnan(word_counts.data)] = 0
            word_counts.sum_duplicates()
            word_counts.eliminate_zeros()
        row_names = pd.RangeIndex(X.shape[0])
        return cls(pd.DataFrame(index=row_names), _validate_word_counts(word_counts, vocabulary, row_names))


def read_groups(groups: Any, row_names: pd.Index) -> Ints | None:
    """Return (row,) hashes of the group names, which are consistent across batches, or None without `groups`."""
    if groups is None:
        return None
    codes, group_names = factorise_groups(groups, row_names)
    canonical_names = [format_level(name) for name in group_names]
    # Combining the 32-bit checksums of the name and of its reverse makes a collision very unlikely.
    return (hash_texts(canonical_names) << 31 ^ hash_texts(name[::-1] for name in canonical_names))[codes]


def factorise_groups(groups: Any, row_names: pd.Index) -> tuple[Ints, pd.Index]:
    """Validate `groups`, and return the (row,) group codes and the group names in order of first appearance."""
    if isinstance(groups, str):
        raise InputError(f"groups must contain one group per row, not a column's name. Pass X.pop({groups!r}).")
    if np.shape(groups) != (len(row_names),):
        raise InputError(f"groups has shape {np.shape(groups)}. Pass one group for each of the {len(row_names)} rows.")
    codes, names = pd.factorize(groups if isinstance(groups, pd.Series) else pd.Series(np.asarray(groups, object)))
    if (codes < 0).any():
        raise InputError(
            f"groups has a missing value in {format_row(row_names, codes.argmin())}. Assign a group to every row."
        )
    return codes, pd.Index(names.tolist())


def _validate_word_counts(
    word_counts: sparse.csr_array, vocabulary: Sequence[str], row_names: pd.Index
) -> sparse.csr_array:
    """Check that the counts are finite and non-negative, and return them with fractional rows rescaled."""
    is_invalid = ~((word_counts.data >= 0) & (word_counts.data <= MAX_MAGNITUDE))
    if is_invalid.any():
        entry_index = is_invalid.argmax()
        row_index = word_counts.indptr.searchsorted(entry_index, side="right") - 1
        raise InputError(
            f"Column {format_value(vocabulary[word_counts.indices[entry_index]])} contains "
            f"{format_value(word_counts.data[entry_index])} in {format_row(row_names, row_index)}, "
            "but the multinomial family "
            "requires non-negative counts. Correct it. For features that are not counts, pass X.toarray(); "
            "with HashingVectorizer, set alternate_sign=False."
        )
    # Fractional values such as tf-idf are underdispersed relative to counts, which the likelihood would read as
    # evidence that the classes are identical. A row whose non-zero entries have a mean below 1 is rescaled to mean 1.
    nonzero_counts = np.diff(word_counts.indptr)
    row_scales = np.minimum(divide_or_zero(word_counts.sum(axis=1), nonzero_counts), 1)
    return sparse.csr_array(
        (word_counts.data / row_scales.repeat(nonzero_counts), word_counts.indices, word_counts.indptr),
        word_counts.shape,
    )
