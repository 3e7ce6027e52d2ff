"""Fitting Dask DataFrames. Workers read each partition twice: for its summary, then for its sufficient statistics."""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import Any

import pandas as pd

from bayesnb.data.summary import DatasetSummary
from bayesnb.data.validation import is_dask
from bayesnb.fitting.settings import Settings
from bayesnb.fitting.statistics import SufficientStatistics
from bayesnb.fitting.training import InferredSchema, InputLayout, TrainingData, TrainingInput, compute_batch_statistics
from bayesnb.utils.exceptions import InputError

FAN_IN = 8  # of the tree reduction


def read_dask_table(batch: TrainingInput, settings: Settings) -> TrainingData:
    """Build the training state from Dask collections."""
    settings.check_can_stream()
    X = batch.X
    if (
        not all(
            is_dask(collection) and collection.npartitions == X.npartitions
            for collection in batch
            if collection is not None
        )
        or batch.y is None
    ):
        raise InputError(
            "If X is a Dask DataFrame, then y, sample_weight and groups must be Dask Series with the same partitions."
        )
    # Optimising the collections separately could repartition them differently, and would duplicate their shared tasks.
    delayed_partitions = (
        [None] * X.npartitions if collection is None else collection.to_delayed(optimize_graph=False)
        for collection in batch
    )
    partitions = list(zip(*delayed_partitions, strict=True))
    layout = InputLayout.from_table(pd.DataFrame([[0] * len(X.columns)], columns=X.columns), settings.families)

    summary = _map_reduce(partial(_summarise_partition, layout, settings), partitions)
    if summary is None:
        raise InputError("X has no rows. At least one row is required.")
    inferred = InferredSchema.from_summary(summary, layout, settings)
    return TrainingData(
        summary,
        inferred,
        _map_reduce(partial(_compute_partition_statistics, layout, settings, summary, inferred), partitions),
    )


def _summarise_partition(
    layout: InputLayout, settings: Settings, partition_index: int, batch: TrainingInput
) -> DatasetSummary:
    return DatasetSummary.from_batch(
        layout.parse_batch(batch, settings.families, {}).assign_sampling_keys(partition_index)
    )


def _compute_partition_statistics(
    layout: InputLayout,
    settings: Settings,
    summary: DatasetSummary,
    inferred: InferredSchema,
    _: int,
    batch: TrainingInput,
) -> SufficientStatistics:
    return compute_batch_statistics(
        layout.parse_batch(batch, settings.families, summary.kinds), inferred.schema, summary, settings
    )


def _map_reduce(function: Callable[[int, TrainingInput], Any], partitions: list[tuple[Any, ...]]) -> Any:
    """Return the sum of `function(index, partition)` over the non-empty partitions, or None if all are empty."""
    import dask

    task = dask.delayed(_PartitionTask(function), traverse=False)  # sent to each worker once
    results = [dask.delayed(_PartitionTask.apply_to)(task, index, *batch) for index, batch in enumerate(partitions)]
    while len(results) > 1:
        results = [
            dask.delayed(_sum_results)(*results[start : start + FAN_IN]) for start in range(0, len(results), FAN_IN)
        ]
    return results[0].compute()


class _PartitionTask:
    """An opaque wrapper, because Dask would traverse a partial function or a dataclass."""

    def __init__(self, function: Callable[[int, TrainingInput], Any]) -> None:
        self.function = function

    def apply_to(self, partition_index: int, X: Any, *columns: Any) -> Any:
        return self.function(partition_index, TrainingInput(X, *columns)) if len(X) else None


def _sum_results(*results: Any) -> Any:
    non_empty = [result for result in results if result is not None]
    return reduce(add, non_empty) if non_empty else None
