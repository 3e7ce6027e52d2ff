"""The evidence of the values in one block, under its family and its Pólya trees."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from bayesnb.data.rows import Rows
from bayesnb.inference.block_posterior import BlockPosterior, count_draws
from bayesnb.sources.naive.density_ratios import PolyaTrees
from bayesnb.utils.arrays import Floats, Ints
from bayesnb.utils.cycles import append_negation, cycle_draws, repeat_antithetic
from bayesnb.utils.parallel import map_chunks


@dataclass(frozen=True)
class BlockEvidence:
    """To first order in a draw's change to the family's log likelihood ln p, a value's evidence in that draw is

    centre + inlier_probability × (ln p - expected_log_likelihood) + the deviation of its Pólya tree leaf.
    """

    posterior: BlockPosterior
    rows: Rows  # with only the block's columns
    expected_log_likelihood: Floats  # (class, row, column): the mean of ln p over the draws
    centre: Floats  # (class, row, column)
    terms: Floats | None  # (class or 1, row, term) of a linear block, weighted by `inlier_probability`
    inlier_probability: Floats | None = None  # (class, row, column): that the value is not from the contamination
    trees: PolyaTrees | None = None
    leaf_indicators: sparse.csr_array | None = None  # (row, tree × leaf)
    tree_deviations: Floats | None = None  # (tree × leaf, class, draw)

    @classmethod
    def from_rows(
        cls, posterior: BlockPosterior, trees: PolyaTrees | None, tree_deviations: Floats | None, rows: Rows
    ) -> Self:
        values = rows.uncensored_values
        terms = posterior.compute_terms(values)
        expected = posterior.compute_expected_log_density(values, terms)
        for column_index, censored_rows in _iter_censored_values(rows):
            expected[:, censored_rows, column_index] = _average_log_tails(posterior, rows[censored_rows], column_index)
        if not trees:
            return cls(posterior, rows, expected, expected, terms)
        tree_rows = rows.select_columns(trees.column_indices)
        columns = slice(None) if len(trees.column_indices) == expected.shape[-1] else trees.column_indices
        centre, inlier_probability = expected.copy(), np.ones(expected.shape, np.float32)
        centre[..., columns], inlier_probability[..., columns] = trees.add_contamination(
            centre[..., columns], tree_rows
        )
        indicators = trees.build_leaf_indicators(tree_rows.uncensored_values)
        centre[..., columns] += trees.lookup_leaves(trees.log_ratios, indicators)
        if terms is not None and posterior.term_columns is not None:
            terms = terms * inlier_probability.take(posterior.term_columns, axis=-1)
        return cls(posterior, rows, expected, centre, terms, inlier_probability, trees, indicators, tree_deviations)

    def iter_cycles(self, row_indices: Ints, draw_count: int) -> Iterator[Floats]:
        """Yield a (class, row, draw) period of the family's deviations and of the trees', summed over the columns."""
        if self.terms is None:
            family_deviations: Floats = np.concatenate(
                [self._compute_value_deviations(np.array([index]), draw_count).sum(axis=2) for index in row_indices],
                axis=1,
                dtype=np.float32,
            )
        else:
            family_deviations = (
                self.terms.take(row_indices, axis=1) @ self.posterior.coefficient_deviations[..., :draw_count]
            )
            for _, positions, tail_deviations in self._iter_tail_deviations(row_indices, draw_count):
                family_deviations[:, positions] += tail_deviations
        yield family_deviations
        if self.leaf_indicators is not None and self.tree_deviations is not None:
            table = self.tree_deviations[..., :draw_count]
            leaf_sums = _select_indicator_rows(self.leaf_indicators, row_indices) @ table.reshape(len(table), -1)
            yield append_negation(leaf_sums.reshape(-1, *table.shape[1:]).swapaxes(0, 1), draw_count)

    def compute_contributions(self, draw_count: int) -> Floats:
        """Compute the (class, row, column, draw) evidence."""
        deviations = self._compute_value_deviations(np.arange(len(self.rows)), draw_count)
        contributions = self.centre[..., None] + cycle_draws(deviations, draw_count)
        if self.trees and self.leaf_indicators is not None and self.tree_deviations is not None:
            leaf_deviations = self.trees.lookup_leaves(self.tree_deviations.swapaxes(0, 1), self.leaf_indicators)
            contributions[:, :, self.trees.column_indices] += repeat_antithetic(leaf_deviations, draw_count)
        return contributions

    def _compute_value_deviations(self, row_indices: Ints, draw_count: int) -> Floats:
        """Compute the family's (class, row, column, draw) deviations, in at most `draw_count` retained draws."""
        values, expected = self.rows[row_indices].uncensored_values, self.expected_log_likelihood[:, row_indices]
        deviations = self.posterior.compute_log_density_deviations(values, expected)[..., :draw_count]
        if self.inlier_probability is not None:
            deviations *= self.inlier_probability[:, row_indices, :, None]
        for column_index, positions, tail_deviations in self._iter_tail_deviations(row_indices, draw_count):
            deviations[:, positions, column_index] = tail_deviations
        return deviations

    def _iter_tail_deviations(self, row_indices: Ints, draw_count: int) -> Iterator[tuple[int, Ints, Floats]]:
        """Yield each column's index, the positions of its censored values and their (class, value, draw) deviations."""
        if self.rows.censoring_directions is None:
            return
        draws = {name: values[..., :draw_count] for name, values in self.posterior.retained_draws.items()}
        for column_index, positions in _iter_censored_values(self.rows[row_indices]):
            censored_rows = row_indices[positions]
            deviations = self.posterior.compute_log_tail_probabilities(self.rows[censored_rows], draws, column_index)
            deviations -= self.expected_log_likelihood[:, censored_rows, column_index, None]
            if self.inlier_probability is not None:
                deviations *= self.inlier_probability[:, censored_rows, column_index, None]
            yield column_index, positions, deviations


def _select_indicator_rows(indicators: sparse.csr_array, row_indices: Ints) -> sparse.csr_array:
    """Select rows of a matrix with equally many entries in each. SciPy's indexing costs as much as the product."""
    entries = (
        array.reshape(indicators.shape[0], -1)[row_indices].ravel() for array in (indicators.data, indicators.indices)
    )
    return sparse.csr_array(
        (*entries, indicators.indptr[: len(row_indices) + 1]), (len(row_indices), indicators.shape[1])
    )


def _iter_censored_values(rows: Rows) -> Iterator[tuple[int, Ints]]:
    """Yield the index of each column that has censored values, and their row indices."""
    if rows.censoring_directions is not None:
        for column_index in np.flatnonzero(rows.censoring_directions.any(axis=0)).tolist():
            yield column_index, np.flatnonzero(rows.censoring_directions[:, column_index])


def _average_log_tails(posterior: BlockPosterior, rows: Rows, column_index: int) -> Floats:
    """Compute the (class, row) mean log tail probability of `rows`, which are censored at `column_index`."""
    first_indices, inverse_indices = rows.select_columns(np.array([column_index])).find_unique()
    draws = posterior.retained_draws

    def average_chunk(chunk: slice) -> Floats:
        return posterior.compute_log_tail_probabilities(rows[first_indices[chunk]], draws, column_index).mean(-1).T

    elements_per_limit = posterior.block.class_count * count_draws(draws)
    return map_chunks(average_chunk, len(first_indices), elements_per_limit)[inverse_indices].T
