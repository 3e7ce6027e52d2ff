"""Detect a sparse matrix that contains measurements, since sparse input is modelled as word counts."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from bayesnb.utils.arrays import Bools, Floats
from bayesnb.utils.exceptions import Finding, format_list

MIN_ROWS = 10
MIN_NONZERO_FRACTION = 0.9  # of the rows, in a measurement column
MAX_NONZERO_COUNT_SD = 1.0  # of the number of nonzero entries in a row; documents vary more than tabular rows
MAX_MEAN_COUNT = 20  # of a column of word counts
TOP_COLUMN_COUNT, MAX_TOP_FRACTION = 10, 0.6  # the ten most frequent words are about a quarter of natural text


def check_sparse_measurements(counts: sparse.csr_array, names: Sequence[str]) -> Iterator[Finding]:
    """Report nearly dense columns, if they dominate the total or all rows have about as many nonzero entries."""
    row_count = counts.shape[0]
    dense_indices = np.flatnonzero(np.bincount(counts.indices) >= MIN_NONZERO_FRACTION * row_count)
    dense_indices = dense_indices[~_is_count_like(counts[:, dense_indices].toarray())]
    if row_count < MIN_ROWS or not len(dense_indices) or (counts.data == 1).all():
        return
    has_uniform_rows = np.diff(counts.indptr).std() <= MAX_NONZERO_COUNT_SD
    top_totals = np.sort(counts.sum(axis=0)[dense_indices])[-TOP_COLUMN_COUNT:]
    if has_uniform_rows or top_totals.sum() > MAX_TOP_FRACTION * counts.sum():
        columns = tuple(names[index] for index in dense_indices.tolist())
        message = (
            f"A sparse matrix is modelled as word counts, but X appears to contain measurements in "
            f"{format_list(columns)}. "
            "As counts they give little or no evidence. Pass a dense table, from X.toarray() or "
            'ColumnTransformer(sparse_threshold=0). If they are counts, set families="multinomial".'
        )
        yield Finding("sparse_measurements", "warning", message, columns)


def _is_count_like(values: Floats) -> Bools:
    """Return a (column,) mask of the columns of small integers with roughly Poisson dispersion or more."""
    mean = values.mean(axis=0)
    return (values % 1 == 0).all(axis=0) & (mean < MAX_MEAN_COUNT) & (values.var(axis=0) > mean / 2)
