"""Draws of the class means and precision matrices, as deviations from their posterior means.

To first order, a Wishart precision with ν degrees of freedom deviates by √ν A⁻¹ G A⁻¹, where G is a symmetric noise
matrix, and a class mean deviates by z √(κ / ν), with z ~ Normal(0, A). For a residual r with s = A⁻¹ r, the log
density then deviates by

    √(λ κ) sᵀz + (trace(A⁻¹ G) - λ sᵀG s) / (2 √ν) + its derivative × the deviation of ln m

where λ = ν for a typical row. For a distant one, as all are in a wide table, the Student-t predictive density that is
the centre of the draws has the precision ν / rᵀs. So λ = ν / √(1 + (rᵀs)²).

G has low rank: Σ (a bᵀ + b aᵀ) / √(2 R), over R pairs a, b ~ Normal(0, A). It has the Wishart's second moments, and
costs O(features) for each row and draw, where a full matrix costs O(features²). A missing value has s = 0.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesnb.sources.covariance.model import CovarianceModel
from bayesnb.utils.arrays import Floats, Ints, divide_or_zero

PAIR_COUNT = 2  # R; with more, the quadratic form is closer to normal, but its variance is the same


@dataclass(frozen=True)
class RowTerms:
    """The factors of the deviation that depend on the row."""

    solved: Floats  # (class, row, feature): s √(λ / √ν)
    linear: Floats  # (class, row, term): s √(λ κ); the derivative; with class covariances, observed mask / (2 √ν)

    def __getitem__(self, row_indices: Ints) -> RowTerms:
        return RowTerms(self.solved.take(row_indices, axis=1), self.linear.take(row_indices, axis=1))


@dataclass(frozen=True)
class CovarianceDraws:
    """A cycle of draws."""

    pairs: Floats  # (2 R, scatter, feature, draw): each a, then each b × -1 / √(2 R)
    linear: Floats  # (class, term, draw): z; the deviation of ln m; with class covariances, the terms of the trace

    @classmethod
    def from_model(cls, model: CovarianceModel) -> Self:
        class_count, scatter_count = len(model.class_weight), len(model.scatters)
        vector_count = class_count + 2 * PAIR_COUNT * scatter_count
        distinct_count = model.variates.count_distinct_draws(vector_count * len(model.feature_scale))

        def draw_vectors(stage: str, *shape: int) -> Floats:
            # The sources are estimated from the same rows, so their errors are correlated: a block has the same
            # variates in each.
            block_variates = [
                model.variates.draw_normal(f"{stage} {columns[0]}", (*shape, len(columns)), distinct_count)
                for columns in (block.get_feature_columns() for block in model.blocks)
            ]
            return np.concatenate(block_variates, axis=-2)

        means, pairs = draw_vectors("means", class_count), draw_vectors("pairs", 2 * PAIR_COUNT, scatter_count)
        # The trace is common to the classes of a shared covariance, so it cancels there.
        traces = [np.sqrt(2 / PAIR_COUNT) * (pairs[:PAIR_COUNT] * pairs[PAIR_COUNT:]).sum(axis=0)] * (scatter_count > 1)
        strengths = np.empty((class_count, 1, distinct_count))
        for index, (class_slice, scatter) in enumerate(model.iter_scatters()):
            means[class_slice] = scatter.apply_root(means[class_slice])
            pairs[:, index] = scatter.apply_root(pairs[:, index])
            strengths[class_slice] = model.log_strength[index, :distinct_count] - np.log(scatter.strength)
        pairs[PAIR_COUNT:] /= -np.sqrt(2 * PAIR_COUNT)
        return cls(pairs, np.concatenate([means, strengths, *traces], axis=1, dtype=np.float32))

    def compute_deviations(self, terms: RowTerms, draw_count: int) -> Floats:
        """Compute the (class, row, draw) deviations of the log densities, in at most `draw_count` draws."""
        deviations = terms.linear @ self.linear[..., :draw_count]
        for first, second in zip(self.pairs[:PAIR_COUNT], self.pairs[PAIR_COUNT:], strict=True):
            product = _project(terms.solved, first[..., :draw_count])
            product *= _project(terms.solved, second[..., :draw_count])
            deviations += product
        return deviations

    def split_deviations(self, terms: RowTerms, draw_count: int) -> Floats:
        """Split `compute_deviations` into (class, row, feature, draw). Feature j gets its term s_j (G s)_j."""
        feature_count, pairs = terms.solved.shape[-1], self.pairs[..., :draw_count]
        linear = terms.linear[..., None] * self.linear[:, None, :, :draw_count]
        means, strengths, traces = np.split(linear, [feature_count, feature_count + 1], axis=2)
        squares = np.square(terms.solved, dtype=float)
        deviations = means + strengths * divide_or_zero(squares, squares.sum(axis=-1, keepdims=True))[..., None]
        if traces.shape[2]:
            deviations += traces
        for vectors, partners in zip(pairs, np.roll(pairs, PAIR_COUNT, axis=0), strict=True):
            deviations += terms.solved[..., None] / 2 * vectors[:, None] * _project(terms.solved, partners)[:, :, None]
        return deviations


def _project(solved: Floats, vectors: Floats) -> Floats:
    """Multiply (class, row, feature) by (scatter, feature, draw), with one matrix product for each scatter."""
    return (solved.reshape(len(vectors), -1, solved.shape[-1]) @ vectors).reshape(*solved.shape[:-1], -1)
