"""Lazy prediction on the partitions of a Dask DataFrame, aligned with its rows.

Dask may repartition a DataFrame during optimisation, and after a merge the row order can differ between computations.
Only a Series or DataFrame derived from the input is guaranteed to stay aligned with it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.validation import is_dask
from bayesnb.utils.arrays import Labels
from bayesnb.utils.exceptions import InputError

type PredictFunction = Callable[[pd.DataFrame], Any]

REORDERING_OPERATIONS = ("Shuffle", "Merge", "Join")  # substrings of the class names in a Dask expression graph


def predict_partitions(X: Any, predict: PredictFunction, classes: Labels, per_class: bool) -> Any:
    """Apply `predict` lazily to each partition of X.

    Labels are returned as a Dask Series. If `per_class` is true, the result is a (row, class) Dask array or, for a
    merged or shuffled X, a Dask DataFrame with a column per class.
    """
    import dask
    import dask.array

    delayed_predict = dask.delayed(predict, traverse=False)  # sent to each worker once
    if not per_class or _is_reordered(X):
        empty_result = pd.DataFrame(columns=classes, dtype=float) if per_class else pd.Series(classes[:0])
        meta = empty_result.dtypes.to_dict() if per_class else (None, empty_result.dtype)
        return X.map_partitions(_predict_with_index, delayed_predict, classes.tolist(), per_class, meta=meta)
    # optimize_graph=False preserves the partition boundaries of X.
    chunks = [
        dask.delayed(_predict_array)(delayed_predict, partition, len(classes))
        for partition in X.to_delayed(optimize_graph=False)
    ]
    shape = (np.nan, len(classes))
    return dask.array.concatenate([dask.array.from_delayed(chunk, shape, float) for chunk in chunks])


def compute_accuracy(y_pred: Any, y: Any, sample_weight: Any) -> float:
    """Compute the weighted accuracy of the Dask Series `y_pred`."""
    if not is_dask(y) or not (sample_weight is None or is_dask(sample_weight)):
        raise InputError("With a Dask DataFrame as X, y and sample_weight must be Dask Series of the same DataFrame.")
    is_correct = (y_pred == y).astype(float)
    score = is_correct.mean() if sample_weight is None else (is_correct * sample_weight).sum() / sample_weight.sum()
    return float(score.compute())


def _is_reordered(X: Any) -> bool:
    operation_names = {type(operation).__name__ for operation in X.expr.lower_completely().walk()}
    return any(substring in operation for operation in operation_names for substring in REORDERING_OPERATIONS)


def _predict_with_index(partition: pd.DataFrame, predict: PredictFunction, classes: list[Any], per_class: bool) -> Any:
    if per_class:
        return pd.DataFrame(_predict_array(predict, partition, len(classes)), partition.index, classes)
    return pd.Series(predict(partition) if len(partition) else [], partition.index, pd.Series(classes).dtype)


def _predict_array(predict: PredictFunction, partition: pd.DataFrame, class_count: int) -> Any:
    return predict(partition) if len(partition) else np.zeros((0, class_count))
