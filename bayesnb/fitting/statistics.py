"""Sufficient statistics of the encoded training rows, which can be summed across batches."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.parsing import find_indices
from bayesnb.data.rows import Rows
from bayesnb.data.sample import RowSample
from bayesnb.preprocessing.encoding import encode_sample
from bayesnb.preprocessing.schema import Schema
from bayesnb.sources.registry import SOURCE_TYPES
from bayesnb.utils.arrays import Floats, Ints
from bayesnb.utils.parallel import CHUNK_ELEMENTS


@dataclass(frozen=True)
class SufficientStatistics:
    """The sufficient statistics of the training rows under one schema."""

    outlier_counts: Floats  # (column,): the number of outliers
    by_source: dict[str, Any]  # by key of `SOURCE_TYPES`; absent for a type that is fitted to the row sample alone

    @classmethod
    def from_rows(
        cls, schema: Schema, rows: Rows, class_count: int, outlier_counts: Floats, with_dependence: bool = False
    ) -> SufficientStatistics:
        """Compute the statistics of encoded `rows`. Sources that model dependence require `with_dependence`."""
        by_source = {
            key: source_type.accumulate_statistics(schema, rows, class_count)
            for key, source_type in SOURCE_TYPES.items()
            if with_dependence or not source_type.models_dependence
        }
        return cls(outlier_counts, _drop_absent(by_source))

    def __add__(self, other: SufficientStatistics) -> SufficientStatistics:
        by_source = {
            key: self.by_source[key] + other.by_source[key] for key in self.by_source if key in other.by_source
        }
        return SufficientStatistics(self.outlier_counts + other.outlier_counts, by_source)

    def scale_classes(self, factors: Floats) -> SufficientStatistics:
        """Return the statistics with the weights of each class multiplied by the (class,) `factors`."""
        by_source = {key: statistics.scale_classes(factors) for key, statistics in self.by_source.items()}
        return replace(self, by_source=by_source)

    def remap_classes(self, class_indices: Ints, class_count: int) -> SufficientStatistics:
        """Return the statistics over `class_count` classes, with the current ones at `class_indices`."""
        by_source = {
            key: statistics.remap_classes(class_indices, class_count) for key, statistics in self.by_source.items()
        }
        return SufficientStatistics(self.outlier_counts, by_source)

    def convert_schema(self, old_schema: Schema, new_schema: Schema, sample: RowSample) -> SufficientStatistics:
        """Convert to `new_schema`, by encoding `sample`, weighted to represent all rows, under both schemas."""
        old_rows, new_rows = encode_sample(old_schema, sample).rows, encode_sample(new_schema, sample).rows
        by_source = {
            key: SOURCE_TYPES[key].convert_statistics(statistics, old_schema, new_schema, old_rows, new_rows)
            for key, statistics in self.by_source.items()
        }
        outlier_counts = np.append(self.outlier_counts, 0)[find_indices(new_schema.names, old_schema.names)]
        return SufficientStatistics(outlier_counts, _drop_absent(by_source))


def compute_statistics(
    schema: Schema, sample: RowSample, class_count: int, row_names: pd.Index | None, with_dependence: bool
) -> SufficientStatistics:
    """Encode the rows of `sample` in chunks, to bound memory, and return their summed statistics."""
    chunk_size = max(4 * class_count, 8 * CHUNK_ELEMENTS // (len(schema.encoded_columns) + 1))

    def summarise_chunk(start: int) -> SufficientStatistics:
        chunk = slice(start, start + chunk_size)
        encoded = encode_sample(schema, sample.select_rows(chunk), None if row_names is None else row_names[chunk])
        return SufficientStatistics.from_rows(
            schema, encoded.rows, class_count, encoded.is_outlier.sum(axis=0, dtype=float), with_dependence
        )

    return reduce(add, map(summarise_chunk, range(0, max(len(sample), 1), chunk_size)))


def _drop_absent(by_source: dict[str, Any]) -> dict[str, Any]:
    return {key: statistics for key, statistics in by_source.items() if statistics is not None}
