"""Row access for a DataFrame or a sparse matrix, without densifying the matrix."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesnb.data.validation import convert_to_frame
from bayesnb.estimator import BayesianNB
from bayesnb.utils.arrays import Bools, Ints, Labels

type FrameOrSparse = pd.DataFrame | sparse.csr_array


def as_table(X: Any) -> FrameOrSparse:
    return sparse.csr_array(X) if sparse.issparse(X) else convert_to_frame(X)[0]


def get_row_index(table: FrameOrSparse) -> pd.Index:
    return table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(table.shape[0])


def select_rows(table: FrameOrSparse, row_indices: Ints | Bools) -> FrameOrSparse:
    return table.iloc[row_indices] if isinstance(table, pd.DataFrame) else table[row_indices]


def get_detected_groups(model: BayesianNB, table: FrameOrSparse) -> Labels | None:
    """Return each row's value of the model's `group_column_`, or None if `table` lacks that column."""
    if not (isinstance(table, pd.DataFrame) and model.group_column_ in table.columns):
        return None
    groups = table[model.group_column_].to_numpy(dtype=object, copy=True)
    missing_indices = np.flatnonzero(pd.isna(groups))
    groups[missing_indices] = [f"(missing, row {index})" for index in missing_indices]  # each is a singleton group
    return groups
