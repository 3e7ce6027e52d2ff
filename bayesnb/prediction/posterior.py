"""The posterior draws, and the chunked computation of logits from them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from bayesnb.data.rows import Rows
from bayesnb.prediction import probabilities
from bayesnb.prediction.early_stopping import TOLERANCE, EarlyStopping
from bayesnb.prediction.logits import MIN_CHUNK_ROWS, LazyLogits, Reducer
from bayesnb.preprocessing.schema import Schema
from bayesnb.sources.base import Evidence, Source
from bayesnb.sources.naive.source import NaiveSource
from bayesnb.sources.protocols import SupportsDensity
from bayesnb.stacking.leave_one_out import StackingWeights
from bayesnb.utils.arrays import Floats, Ints
from bayesnb.utils.parallel import CHUNK_ELEMENTS, map_chunks

SHORT_CHUNK_ROWS, LONG_CHUNK_ROWS = 160, 4096
MIN_PROBABILITY = 1e-30  # a smaller one is inaccurate in single precision


@dataclass(frozen=True)
class Posterior:
    """The draws of the class proportions, the evidence sources and their stacking weights."""

    schema: Schema
    chains: int
    log_proportion: Floats  # (class, draw)
    sources: tuple[Source, ...]  # the naive source is first
    learned_weights: StackingWeights | None  # None if calibrate=False
    tolerance: float = TOLERANCE  # 0 makes every row use every draw

    @property
    def draw_count(self) -> int:
        return self.log_proportion.shape[1]

    @property
    def naive(self) -> NaiveSource:
        return cast(NaiveSource, self.sources[0])

    @cached_property
    def density_sources(self) -> tuple[Any, ...]:
        """Sources that partition the encoded columns, so that their product is a joint density."""
        densities = [source for source in self.sources[1:] if isinstance(source, SupportsDensity)]
        replaced_columns = np.hstack([np.zeros(0, dtype=int), *(source.column_indices for source in densities)])
        return (self.naive.drop_blocks(replaced_columns) if len(replaced_columns) else self.naive, *densities)

    @property
    def stackable_sources(self) -> tuple[Source, ...]:
        """The sources that have input columns, or the naive source if there is no alternative."""
        return self.sources if self.naive.block_posteriors or len(self.sources) == 1 else self.sources[1:]

    @property
    def active_sources(self) -> tuple[Source, ...]:
        """The sources used in prediction. Without learned weights, no encoded column may be counted twice."""
        return self.stackable_sources if self.learned_weights else self.density_sources

    @cached_property
    def stacking_weights(self) -> StackingWeights:
        """The stacking weights of `active_sources`."""
        return self.learned_weights or StackingWeights.create_unit_weights(
            len(self.active_sources), len(self.schema.columns), self.draw_count
        )

    def count_observed(self, rows: Rows) -> Ints:
        """Return the (row,) number of observed values."""
        return self.schema.compute_observed_mask(rows).sum(axis=1)

    def separate_evidence(self, rows: Rows) -> tuple[Rows, list[Evidence]]:
        """Return the rows for the sources to score, and any evidence that a subclass adds without a stacking weight."""
        return rows, []

    def map_rows(self, rows: Rows, function: Callable[[LazyLogits], NDArray[Any]]) -> NDArray[Any]:
        """Apply `function` to the logits of each chunk of `rows`, and concatenate the results."""

        def process_chunk(chunk: slice) -> NDArray[Any]:
            chunk_rows, offsets = self.separate_evidence(rows[chunk])
            evidence = [source.compute_evidence(chunk_rows) for source in self.active_sources]
            observed_counts = self.count_observed(chunk_rows)
            return function(
                LazyLogits.from_evidence(evidence, observed_counts, self.log_proportion, self.stacking_weights, offsets)
            )

        class_count = len(self.log_proportion)
        # A small table is also split into several chunks, so that every core is used.
        min_row_elements = CHUNK_ELEMENTS // (LONG_CHUNK_ROWS if len(rows) > 2 * LONG_CHUNK_ROWS else SHORT_CHUNK_ROWS)
        elements_per_row = max(class_count * rows.values.shape[1], min_row_elements)
        return map_chunks(process_chunk, len(rows), elements_per_row, MIN_CHUNK_ROWS)

    def reduce_logits(self, rows: Rows, reducer: Reducer) -> NDArray[Any]:
        """Apply `reducer` to chunks of the (class, row, draw) logits ln π + Σ w e, which it may overwrite."""
        return self.map_rows(rows, lambda logits: logits.reduce_draws(lambda chunk: reducer(chunk.astype(float))))

    def summarise_draws(self, rows: Rows, reducer: Reducer) -> NDArray[Any]:
        """Apply `reducer` as `reduce_logits` does, but in single precision and with an adaptive number of draws."""
        return self._map_distinct_rows(rows, partial(EarlyStopping.summarise_draws, reducer=reducer))

    def compute_mean(self, rows: Rows) -> Floats:
        """Compute the (row, class) mean probabilities."""
        return self._map_distinct_rows(rows, EarlyStopping.compute_mean)

    def compute_log_mean(self, rows: Rows) -> Floats:
        """Compute the (row, class) log of `compute_mean`, which is finite even where that underflows."""
        means = self.compute_mean(rows)
        log_means, underflows = np.log(np.maximum(means, MIN_PROBABILITY)), means < MIN_PROBABILITY
        if len(row_indices := np.flatnonzero(underflows.any(axis=1))):
            log_means[underflows] = self.summarise_draws(rows[row_indices], probabilities.compute_log_mean)[
                underflows[row_indices]
            ]
        return log_means

    def compute_mean_and_interval(self, rows: Rows, prob: float) -> Floats:
        """Compute (row, class, 3): the mean probability and its lower and upper bounds."""

        def summarise_chunk(stopping: EarlyStopping) -> Floats:
            bounds = stopping.summarise_draws(partial(probabilities.compute_interval, prob=prob))
            return probabilities.stack_mean_and_interval(stopping.compute_mean(), bounds)

        return self._map_distinct_rows(rows, summarise_chunk)

    def _map_distinct_rows(self, rows: Rows, function: Callable[[EarlyStopping], NDArray[Any]]) -> NDArray[Any]:
        """Evaluate each distinct row once. Tables of categorical or ordinal columns contain many duplicates."""
        first_indices, inverse_indices = rows.find_unique()
        results = self.map_rows(rows[first_indices], lambda logits: function(EarlyStopping(logits, self.tolerance)))
        return results[inverse_indices]
