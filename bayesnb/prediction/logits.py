"""The logits ln π + Σ w e of a chunk of rows, evaluated on demand for any rows and any prefix of the draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bayesnb.sources.base import Evidence
from bayesnb.stacking.leave_one_out import StackingWeights
from bayesnb.stacking.margins import compress_margins, compute_compression_slope
from bayesnb.utils.arrays import Bools, Floats, Ints
from bayesnb.utils.cycles import add_cycle
from bayesnb.utils.parallel import CHUNK_ELEMENTS

MIN_CHUNK_ROWS = 32  # with fewer rows, reading the coefficients dominates the time of a matrix product
MAX_CHUNK_ELEMENTS = 6_000_000  # a larger array is mapped anew by the allocator, and its page faults dominate

type Reducer = Callable[[Floats], NDArray[Any]]  # (class, row, draw) logits, which it may overwrite -> (row, ...)


@dataclass(frozen=True)
class LazyLogits:
    """The logits in factored form. Margins are compressed at the centre of each source's evidence, to first order."""

    log_proportion: Floats  # (class, draw)
    weights: Floats  # (knot, source, draw)
    knot_coefficients: Floats  # (row, knot): interpolate the weights
    margins: Floats  # (class, row, source): the compressed centres
    slopes: Floats | None  # (source, class, row): derivatives of the compression; None if there is none
    source_evidence: Sequence[Evidence]
    offsets: Sequence[Evidence] = ()  # evidence that has no stacking weight

    @classmethod
    def from_evidence(
        cls,
        source_evidence: Sequence[Evidence],
        observed_counts: Ints,
        log_proportion: Floats,
        weights: StackingWeights,
        offsets: Sequence[Evidence] = (),
    ) -> Self:
        centres, scale = [evidence.centre for evidence in source_evidence], weights.margin_scale
        slopes = None
        if np.isfinite(scale):
            slopes = np.array([compute_compression_slope(centre, scale) for centre in centres], np.float32)
        return cls(
            log_proportion,
            weights.draws.astype(np.float32),
            weights.compute_knot_coefficients(observed_counts).astype(np.float32),
            np.stack([compress_margins(centre, scale) for centre in centres], axis=-1, dtype=np.float32),
            slopes,
            source_evidence,
            offsets,
        )

    def __len__(self) -> int:
        return len(self.knot_coefficients)

    @property
    def draw_count(self) -> int:
        return self.log_proportion.shape[1]

    def compute_logits(self, row_indices: Ints, draw_count: int) -> Floats:
        """Compute the (class, row, draw) logits of the first `draw_count` draws, in single precision."""
        coefficients = self.knot_coefficients[row_indices]
        if (coefficients == coefficients[0]).all():  # as for complete rows
            coefficients = coefficients[:1]
        source_weights = coefficients @ self.weights[..., :draw_count].swapaxes(0, 1)  # (source, row or 1, draw)
        logits = np.empty((len(self.log_proportion), len(row_indices), draw_count), np.float32)
        logits[:] = self.log_proportion[:, None, :draw_count].astype(np.float32)
        for offset in self.offsets:
            centre = offset.centre[:, row_indices, None].astype(np.float32)
            add_cycle(logits, centre + offset.compute_cycle(row_indices, draw_count))
        for source_index, evidence in enumerate(self.source_evidence):
            cycle = evidence.compute_cycle(row_indices, draw_count)
            if self.slopes is not None:
                cycle *= self.slopes[source_index][:, row_indices, None]
            cycle += self.margins[:, row_indices, source_index, None]
            add_cycle(logits, cycle, source_weights[source_index])
        return logits

    def compute_mean_logits(self, draws: Bools | slice = slice(None)) -> Floats:
        """Compute the (class, row) logits at the sources' centres, and at the mean weights of `draws`."""
        means = np.einsum("krs,rs->kr", self.margins, self.knot_coefficients @ self.weights[..., draws].mean(axis=-1))
        means += self.log_proportion.mean(axis=-1, keepdims=True)
        for offset in self.offsets:
            means += offset.centre
        return means

    def reduce_draws(self, reducer: Reducer) -> NDArray[Any]:
        """Apply `reducer` to all draws of all rows."""
        row_indices, draw_counts = np.arange(len(self)), np.full(len(self), self.draw_count)
        return self.reduce_chunks(lambda logits, _: reducer(logits), row_indices, draw_counts)

    def reduce_chunks(
        self, reducer: Callable[[Floats, Ints], NDArray[Any]], row_indices: Ints, draw_counts: Ints
    ) -> NDArray[Any]:
        """Apply reducer(logits, row_indices) to cache-sized chunks, with each row's first `draw_counts` draws."""
        results = None  # allocated when the first chunk's shape and dtype are known
        for draw_count in np.unique(draw_counts).tolist():
            positions, row_size = np.flatnonzero(draw_counts == draw_count), len(self.log_proportion) * draw_count
            chunk_size = max(min(MIN_CHUNK_ROWS, MAX_CHUNK_ELEMENTS // row_size), CHUNK_ELEMENTS // row_size, 1)
            for chunk in np.array_split(positions, -(-len(positions) // chunk_size)):
                values = reducer(self.compute_logits(row_indices[chunk], draw_count), row_indices[chunk])
                if results is None:
                    results = np.empty_like(values, shape=(len(row_indices), *values.shape[1:]))
                results[chunk] = values
        assert results is not None
        return results
