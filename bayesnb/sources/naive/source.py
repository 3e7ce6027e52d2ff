"""The naive Bayes evidence source: the sum of the log densities of a row's values."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.inference.block_posterior import BlockPosterior
from bayesnb.preprocessing.schema import Schema
from bayesnb.sources.base import (
    ColumnSelection,
    Evidence,
    FitContext,
    LabelledVariables,
    PymcBuilder,
    Source,
    SourceFit,
    SourceWeightPrior,
)
from bayesnb.sources.naive.block_evidence import BlockEvidence
from bayesnb.sources.naive.concentration import CONCENTRATION_PRIOR
from bayesnb.sources.naive.conversion import convert_column_statistics
from bayesnb.sources.naive.density_ratios import PolyaTrees
from bayesnb.sources.naive.polya_model import build_polya_model
from bayesnb.sources.naive.pymc_model import build_naive_model
from bayesnb.sources.naive.statistics import ColumnStatistics, build_blocks
from bayesnb.sources.variates import Variates
from bayesnb.utils.arrays import Bools, Floats, Ints, create_rng
from bayesnb.utils.cycles import sum_cycles


@dataclass(frozen=True)
class NaiveSource(Source):
    """Evidence from columns that are conditionally independent given the class."""

    block_posteriors: tuple[BlockPosterior, ...]
    polya_trees: tuple[PolyaTrees | None, ...]  # for each block
    class_count: int
    variates: Variates  # of the Pólya trees

    name = "naive"
    models_dependence = False

    @classmethod
    def accumulate_statistics(cls, schema: Schema, rows: Rows, class_count: int) -> ColumnStatistics:
        return ColumnStatistics.from_rows(schema, rows, class_count)

    @classmethod
    def convert_statistics(
        cls, statistics: Any, old_schema: Schema, new_schema: Schema, old_rows: Rows, new_rows: Rows
    ) -> ColumnStatistics:
        return convert_column_statistics(statistics, old_schema, new_schema, old_rows, new_rows)

    @classmethod
    def fit(cls, context: FitContext) -> SourceFit[Self]:
        from bayesnb.inference.runs import sample_blocks  # loads Numba and nutpie, which prediction doesn't need

        schema, summary, effective = context.schema, context.summary, context.effective_weights
        ranges = summary.compute_ranges(schema.names)
        blocks = build_blocks(schema, context.statistics, context.observed_rows, ranges, context.prior_scale)
        posteriors, runs = sample_blocks(
            blocks, context.observed_rows, summary.classes.tolist(), context.sampling, context.seed
        )
        polya_trees = tuple(
            PolyaTrees.fit(
                posterior, effective.rows.select_columns(posterior.block.column_indices), effective.observation_count
            )
            for posterior in posteriors
        )
        return SourceFit((cls(posteriors, polya_trees, context.class_count, context.variates),), runs)

    @property
    def is_parametric(self) -> bool:
        return all(trees is None for trees in self.polya_trees)

    def describe_model(self) -> str:
        has_trees = bool(self.get_polya_trees())
        return "naive Bayes" + " with Pólya tree corrections to the continuous densities" * has_trees

    def get_weight_prior(self, sample_size: float) -> SourceWeightPrior:
        return SourceWeightPrior(joint_offset=-1.3, redundancy=0.15)  # more values repeat each other more

    @cached_property
    def column_indices(self) -> Ints:
        return np.concatenate(
            [np.zeros(0, dtype=int), *(posterior.block.column_indices for posterior in self.block_posteriors)]
        )

    def drop_blocks(self, column_indices: Ints) -> NaiveSource:
        """Return a copy without the blocks that read any of the encoded columns in `column_indices`."""
        retained_indices = [
            index
            for index, posterior in enumerate(self.block_posteriors)
            if not np.isin(posterior.block.column_indices, column_indices).any()
        ]
        return replace(
            self,
            block_posteriors=tuple(self.block_posteriors[index] for index in retained_indices),
            polya_trees=tuple(self.polya_trees[index] for index in retained_indices),
        )

    @cached_property
    def _tree_deviations(self) -> tuple[Floats | None, ...]:
        """For each block, a cycle of its Pólya trees' draws."""
        return tuple(
            trees.draw_deviations(replace(self.variates, seed=self.variates.seed + index)) if trees else None
            for index, trees in enumerate(self.polya_trees)
        )

    def _compute_block_evidence(self, rows: Rows) -> list[BlockEvidence]:
        blocks = zip(self.block_posteriors, self.polya_trees, self._tree_deviations, strict=True)
        return [
            BlockEvidence.from_rows(posterior, trees, deviations, rows.select_columns(posterior.block.column_indices))
            for posterior, trees, deviations in blocks
        ]

    def compute_evidence(self, rows: Rows) -> Evidence:
        blocks = self._compute_block_evidence(rows)

        def compute_cycle(row_indices: Ints, draw_count: int) -> Floats:
            cycles = [cycle for block in blocks for cycle in block.iter_cycles(row_indices, draw_count)]
            return sum_cycles(cycles or [np.zeros((self.class_count, len(row_indices), 1), np.float32)], draw_count)

        centre = sum((block.centre.sum(axis=-1) for block in blocks), np.zeros((self.class_count, len(rows))))
        return Evidence(centre, compute_cycle)

    def compute_contributions(self, rows: Rows, draw_count: int) -> Floats:
        contributions = [block.compute_contributions(draw_count) for block in self._compute_block_evidence(rows)]
        return np.concatenate([np.zeros((self.class_count, len(rows), 0, draw_count)), *contributions], axis=2)

    def compute_log_density(self, rows: Rows) -> Floats:
        """Compute the (class, row) log density under the parametric families alone, so that outliers score low."""
        new_rows = Rows.from_unlabelled(rows.values, rows.censoring_directions)
        log_densities = (
            posterior.compute_log_predictive(new_rows.select_columns(posterior.block.column_indices)).sum(axis=-1)
            for posterior in self.block_posteriors
        )
        return sum(log_densities, np.zeros((self.class_count, len(rows))))

    def compute_loo_contributions(self, rows: Rows) -> tuple[Floats, Floats]:
        """Compute the leave-one-out parametric log densities and evidence, both (class, row, encoded column)."""
        log_densities, evidence = np.zeros((2, self.class_count, *rows.values.shape))
        for posterior, trees in zip(self.block_posteriors, self.polya_trees, strict=True):
            block_rows = rows.select_columns(posterior.block.column_indices)
            log_densities[..., posterior.block.column_indices] = block_densities = posterior.compute_log_predictive(
                block_rows
            )
            if trees:
                tree_rows = block_rows.select_columns(trees.column_indices)
                mixture_densities = trees.add_contamination(block_densities[..., trees.column_indices], tree_rows)[0]
                block_densities[..., trees.column_indices] = mixture_densities + trees.compute_loo_log_ratios(tree_rows)
            evidence[..., posterior.block.column_indices] = block_densities
        return log_densities, evidence

    def compute_loo_evidence(self, rows: Rows, observed_masks: list[Bools]) -> Floats:
        return sum_masked_contributions(self.compute_loo_contributions(rows)[1], observed_masks)

    def get_polya_trees(self, column_indices: Ints | None = None) -> dict[int, PolyaTrees]:
        """Return the non-empty Pólya trees with several leaves, by column, optionally for `column_indices` only."""
        trees_by_column: dict[int, PolyaTrees] = {}
        for block_posterior, trees in zip(self.block_posteriors, self.polya_trees, strict=True):
            if trees and trees.counts.shape[-1] > 1:
                tree_columns = block_posterior.block.column_indices[trees.column_indices]
                is_selected = trees.counts.any(axis=(0, 2)) & (
                    column_indices is None or np.isin(tree_columns, column_indices)
                )
                trees_by_column |= {
                    int(tree_columns[index]): trees.select_tree(int(index)) for index in np.flatnonzero(is_selected)
                }
        return dict(sorted(trees_by_column.items()))

    def draw_column_variables(self, selection: ColumnSelection) -> LabelledVariables:
        draws = {}
        for index, tree in self.get_polya_trees(selection.column_indices).items():
            quantiles = create_rng(selection.seed, f"shape {index}").random(self.variates.draw_count)
            draws[selection.schema.names[index]] = tree.compute_concentration_quantiles(quantiles)[0]
        if not draws:
            return LabelledVariables()
        values = np.array(list(draws.values()), dtype=np.float32)
        return LabelledVariables({"shape_concentration": (("shape_feature",), values)}, {"shape_feature": list(draws)})

    def get_lognormal_priors(self) -> dict[str, tuple[float, float]]:
        return {"shape_concentration": CONCENTRATION_PRIOR}

    def get_pymc_builders(self) -> dict[str, PymcBuilder]:
        blocks, trees = [posterior.block for posterior in self.block_posteriors], self.get_polya_trees()
        builders: dict[str, PymcBuilder] = {self.name: partial(build_naive_model, blocks)}
        if trees:
            builders["shapes"] = lambda context: build_polya_model(
                {context.schema.names[index]: tree for index, tree in trees.items()}, context.classes.tolist()
            )
        return builders


def sum_masked_contributions(contributions: Floats, observed_masks: list[Bools]) -> Floats:
    """Sum (class, row, encoded column) `contributions` under each mask. Return shape (mask, class, row)."""
    return np.array([np.einsum("krp,rp->kr", contributions, mask) for mask in observed_masks])
