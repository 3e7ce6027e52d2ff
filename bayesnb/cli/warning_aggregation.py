"""Aggregation of warnings about ignored values across the chunks of a file."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pandas as pd

from bayesnb import BayesNBWarning
from bayesnb.reading import IgnoredValuesWarning, TableChunk

type ChunkPredictor = Callable[[TableChunk], pd.DataFrame]


@contextmanager
def aggregate_warnings(predict_chunk: ChunkPredictor) -> Iterator[ChunkPredictor]:
    """Yield a wrapper of `predict_chunk` that records warnings. On exit, emit each once, with its counts summed."""
    totals_by_reason: dict[str, IgnoredValuesWarning] = {}
    warnings_by_text: dict[str, Warning | str] = {}

    def predict_and_record(chunk: TableChunk) -> pd.DataFrame:
        with warnings.catch_warnings(record=True, action="always", category=BayesNBWarning) as records:
            result = predict_chunk(chunk)
        chunk_warnings: dict[str, IgnoredValuesWarning] = {}
        for message in (record.message for record in records):
            if isinstance(message, IgnoredValuesWarning):
                chunk_warnings.setdefault(message.reason, message)  # every prediction method reports the same values
            else:
                warnings_by_text.setdefault(str(message), message)
        for reason, warning in chunk_warnings.items():
            totals_by_reason[reason] = totals_by_reason[reason] + warning if reason in totals_by_reason else warning
        return result

    try:
        yield predict_and_record
    finally:  # also emit them if a consumer such as `head` closes the pipe early
        for message in [*totals_by_reason.values(), *warnings_by_text.values()]:
            warnings.warn(message, stacklevel=1)
