"""Robustness to misspecification of an automatically selected family. Each class's density in such a column becomes

    [(1 - ε) p_k(x) + ε g(x)] × density_ratio_k(x)

The contamination component g is a wide Cauchy density on the family's transformed scale. It is common to all classes,
so no single value can exclude a class. The density ratio comes from a Pólya tree centred on that mixture, whose
concentration is learned for each column. A shape that all classes share, such as digit preference, is fitted first, so
that it cancels and no class has to learn it alone.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse, special

from bayesnb.data.rows import Rows
from bayesnb.data.statistics import Moments
from bayesnb.families.base import Family
from bayesnb.families.common import estimate_resolution
from bayesnb.families.protocols import SupportsCdf
from bayesnb.families.transforms import ColumnTransforms
from bayesnb.inference.block_posterior import BlockPosterior, thin_draws
from bayesnb.sources.naive import polya
from bayesnb.sources.naive.concentration import LOG_CONCENTRATION_GRID, compute_concentration_posterior
from bayesnb.sources.variates import Variates
from bayesnb.utils.arrays import Floats, Ints, compute_grid_quantiles, create_rng, divide_or_zero
from bayesnb.utils.parallel import map_chunks

CONTAMINATION_FRACTION = 0.02  # ε
CONTAMINATION_SCALE = 2.0  # in marginal sds of the column
PARTITION_SCALE = 1.5  # of the normal whose quantiles bound the leaves, in column sds; above 1 to cover the tails
MAX_DEPTH = 5
MIN_VALUES_PER_LEAF = 3  # on average; smaller leaves would have too little data
MAX_CDF_EVALUATIONS = 2**17  # edges × classes × columns × draws for the leaf masses; noise averages out over columns
CDF_DRAW_BOUNDS = (8, 500)  # minimum and maximum
MIN_LEAF_MASS = 1e-9


@dataclass(frozen=True)
class PolyaTrees:
    """Pólya trees for a subset of one block's columns. Methods take rows that hold only those columns."""

    column_indices: Ints  # relative to the block
    families: tuple[Family, ...]
    origin: Floats  # (column,), on the family's transformed scale
    scale: Floats  # (column,): the marginal sd on that scale
    counts: Floats  # (class, column, leaf)
    masses: Floats  # (class, column, leaf): the prior mean, from the contaminated density and the shared shape
    concentration_probabilities: Floats  # (column, grid): the posterior over LOG_CONCENTRATION_GRID
    shared_log_ratios: Floats | None = None  # (class, column, leaf): of `masses` to those of the contaminated density

    @classmethod
    def fit(cls, posterior: BlockPosterior, rows: Rows, observation_count: float) -> PolyaTrees | None:
        """Fit to the row sample of the block's columns. Return None if no family was selected automatically.

        `observation_count` sets the depth, which therefore doesn't jump when the weights change.
        """
        block = posterior.block
        column_indices = np.flatnonzero([column.is_auto_selected for column in block.columns])
        if not len(column_indices) or not isinstance(block, SupportsCdf):
            return None
        tree_rows = rows.select_columns(column_indices)
        families = tuple(block.columns[index].family for index in column_indices)
        transforms = ColumnTransforms.from_families(families)
        origin, scale = Moments.from_values(
            transforms.transform(tree_rows.values), tree_rows.labels, tree_rows.weights, block.class_count
        ).compute_overall_moments()
        scale = np.where(scale > 0, scale, 1)
        depth = int(np.clip(np.log2(max(observation_count, 1) / MIN_VALUES_PER_LEAF), 0, MAX_DEPTH))
        edges = _compute_leaf_edges(transforms, origin, scale, 2**depth, tree_rows.values)

        values = np.full((len(edges), len(block.columns)), np.nan)
        values[:, column_indices] = edges
        draws = thin_draws(
            posterior.retained_draws,
            int(np.clip(MAX_CDF_EVALUATIONS // max(values.size * block.class_count, 1), *CDF_DRAW_BOUNDS)),
        )
        cdf = block.compute_cdf(draws, values)[:, :, column_indices].mean(axis=-1)
        cauchy_cdf = 0.5 + np.arctan((transforms.transform(edges) - origin) / (CONTAMINATION_SCALE * scale)) / np.pi
        cdf = (1 - CONTAMINATION_FRACTION) * cdf + CONTAMINATION_FRACTION * np.nan_to_num(cauchy_cdf)
        masses = np.maximum(np.diff(cdf, axis=1, prepend=0, append=1), MIN_LEAF_MASS).swapaxes(1, 2)

        trees = cls(column_indices, families, origin, scale, 0 * masses, masses, np.zeros(0))
        membership = (tree_rows.labels == np.arange(block.class_count)[:, None]) * tree_rows.weights
        # A censored value has no leaf, and a tree fitted to the uncensored values alone would be biased.
        is_uncensored = (
            np.ones(len(column_indices), dtype=bool)
            if tree_rows.censoring_directions is None
            else ~tree_rows.censoring_directions.any(axis=0)
        )
        counts = (membership @ trees.build_leaf_indicators(tree_rows.values)).reshape(masses.shape)
        return replace(trees, counts=counts * is_uncensored[:, None])._fit_shared_shape()._fit_concentration()

    def _fit_concentration(self) -> PolyaTrees:
        log_likelihood = self._evaluate_on_grid(polya.compute_log_marginal).sum(axis=1).T
        probabilities = compute_concentration_posterior(log_likelihood)
        probabilities[~self.counts.any(axis=(0, 2))] = LOG_CONCENTRATION_GRID[-1] == LOG_CONCENTRATION_GRID
        return replace(self, concentration_probabilities=probabilities)

    def _fit_shared_shape(self) -> PolyaTrees:
        """Multiply every class's masses by the density ratio of one tree that is fitted to all classes together."""
        class_counts = self.counts.sum(axis=-1, keepdims=True) + MIN_LEAF_MASS
        pooled_masses = (class_counts * self.masses).sum(axis=0, keepdims=True) / class_counts.sum(axis=0)
        pooled = replace(self, counts=self.counts.sum(axis=0, keepdims=True), masses=pooled_masses)
        ratios = np.exp(pooled._fit_concentration().log_ratios).reshape(pooled_masses.shape)
        ratios = ratios / (self.masses * ratios).sum(axis=-1, keepdims=True)
        masses = np.where(self.masses > MIN_LEAF_MASS, self.masses * ratios, MIN_LEAF_MASS)
        return replace(self, masses=masses, shared_log_ratios=np.log(ratios))

    def select_tree(self, tree_index: int) -> PolyaTrees:
        """Return the tree of the single column at `tree_index`."""
        selection = [tree_index]
        column_arrays = (
            self.origin[selection],
            self.scale[selection],
            self.counts[:, selection],
            self.masses[:, selection],
            self.concentration_probabilities[selection],
            None if self.shared_log_ratios is None else self.shared_log_ratios[:, selection],
        )
        return PolyaTrees(
            self.column_indices[selection], tuple(self.families[tree_index : tree_index + 1]), *column_arrays
        )

    @cached_property
    def transforms(self) -> ColumnTransforms:
        return ColumnTransforms.from_families(self.families)

    def compute_concentration_quantiles(self, quantiles: Floats) -> Floats:
        """Compute (column, quantile) posterior quantiles of the concentration c."""
        return np.exp(
            [
                compute_grid_quantiles(LOG_CONCENTRATION_GRID, probabilities, quantiles)
                for probabilities in self.concentration_probabilities
            ]
        )

    def find_leaves(self, values: Floats) -> Ints:
        """Return the (row, column) leaf index of each value. Leaves are equiprobable under a wide normal."""
        leaf_count = self.masses.shape[-1]
        cdf = special.ndtr(
            np.nan_to_num((self.transforms.transform(values) - self.origin) / (PARTITION_SCALE * self.scale))
        )
        return np.minimum((cdf * leaf_count).astype(int), leaf_count - 1)

    def build_leaf_indicators(self, values: Floats) -> sparse.csr_array:
        """Build the (row, column × leaf) indicator matrix of the observed values' leaves."""
        column_count, leaf_count = self.masses.shape[1:]
        flat_indices = self.find_leaves(values) + leaf_count * np.arange(column_count)
        is_observed = (~np.isnan(values)).ravel().astype(np.float32)
        entries = (is_observed, flat_indices.ravel(), np.arange(0, values.size + 1, column_count))
        return sparse.csr_array(entries, shape=(len(values), column_count * leaf_count))

    def add_contamination(self, log_densities: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """Mix (class, row, column) `log_densities` with the contamination component.

        Return the mixture's log densities, and the probability that each value is an inlier.
        """
        standardised = (self.transforms.transform(rows.values) - self.origin) / (CONTAMINATION_SCALE * self.scale)
        log_cauchy = self.transforms.compute_log_jacobian(rows.values) - np.log(
            np.pi * CONTAMINATION_SCALE * self.scale * (1 + standardised**2)
        )
        if rows.censoring_directions is not None:
            log_cauchy = np.where(
                rows.censoring_directions == 0,
                log_cauchy,
                np.log(0.5 - rows.censoring_directions * np.arctan(standardised) / np.pi + 1e-300),
            )
        log_cauchy = np.nan_to_num(log_cauchy, nan=0)  # a missing value has density 1 under both components
        inlier_odds = np.exp(np.minimum(log_densities - log_cauchy, 500)) * (
            (1 - CONTAMINATION_FRACTION) / CONTAMINATION_FRACTION
        )
        return log_cauchy + np.log(CONTAMINATION_FRACTION * (1 + inlier_odds)), inlier_odds / (1 + inlier_odds)

    def _evaluate_on_grid(self, statistic: Callable[[Floats, Floats, float], Floats]) -> Floats:
        """Evaluate statistic(counts, masses, c) over LOG_CONCENTRATION_GRID. Return (grid, class, column, ...)."""

        def evaluate_chunk(chunk: slice) -> Floats:
            counts, masses = (polya.sum_by_node(array[:, chunk].swapaxes(0, 1)) for array in (self.counts, self.masses))
            return np.stack(
                [statistic(counts, masses, concentration) for concentration in np.exp(LOG_CONCENTRATION_GRID)], axis=2
            )

        return map_chunks(evaluate_chunk, len(self.column_indices), 8 * self.counts[:, 0].size).swapaxes(0, 2)

    @cached_property
    def _grid_log_ratios(self) -> Floats:
        """The (grid, class, column, leaf) log of the posterior mean density ratio, given each concentration."""
        log_ratios = self._evaluate_on_grid(polya.compute_log_ratios)
        return log_ratios if self.shared_log_ratios is None else log_ratios + self.shared_log_ratios

    @cached_property
    def _effective_leaves(self) -> Ints:
        """(column, leaf): a leaf with no recordable value, as between two integers, maps to the last that has one."""
        has_mass, leaf_indices = self.masses.max(axis=0) > 10 * MIN_LEAF_MASS, np.arange(self.masses.shape[-1])
        return np.maximum.accumulate(np.where(has_mass, leaf_indices, has_mass.argmax(axis=-1, keepdims=True)), axis=-1)

    @cached_property
    def log_ratios(self) -> Floats:
        """The (class, column × leaf) log of the posterior mean density ratio."""
        ratios = np.einsum("gkcl,cg->kcl", np.exp(self._grid_log_ratios), self.concentration_probabilities)
        return np.log(np.take_along_axis(ratios, self._effective_leaves[None], -1)).reshape(len(ratios), -1)

    def lookup_leaves(self, table: Floats, indicators: sparse.csr_array) -> Floats:
        """Return each value's entry in a (class, column × leaf, ...) `table`, as (class, row, column, ...).

        `indicators` comes from `build_leaf_indicators`. A missing value gets 0.
        """
        shape = (indicators.shape[0], len(self.column_indices))
        is_observed = indicators.data.reshape(shape + (1,) * (table.ndim - 2))
        return table.take(indicators.indices.reshape(shape), axis=1) * is_observed

    def draw_deviations(self, variates: Variates) -> Floats:
        """Draw a cycle of the log density ratios, minus their mean, as (column × leaf, class, draw).

        Each draw has a concentration for each column, and a variate for each split in each class.
        """
        class_count, column_count, leaf_count = self.masses.shape
        distinct_count = variates.count_distinct_draws(self.masses.size)
        grid_means = np.einsum("gkcl,cg->kcl", self._grid_log_ratios, self.concentration_probabilities)
        offsets, loadings = (
            np.ascontiguousarray(np.moveaxis(array, 2, 0), np.float32)  # (column, grid, class, leaf or node)
            for array in (self._grid_log_ratios - grid_means, self._evaluate_on_grid(polya.compute_split_loadings))
        )

        def draw_chunk(chunk: slice) -> Floats:
            columns = np.arange(column_count)[chunk, None]
            rng = create_rng(variates.seed, f"splits {self.column_indices[chunk.start]}")
            cdf = self.concentration_probabilities[chunk, None, :-1].cumsum(axis=-1)
            grid_indices = (cdf < rng.random((len(columns), distinct_count, 1))).sum(axis=-1)
            node_deviations = loadings[columns, grid_indices]  # (column, draw, class, node)
            normal = rng.standard_normal((*node_deviations.shape[:-1], leaf_count - 1), np.float32)
            node_deviations[..., 0::2] *= normal
            node_deviations[..., 1::2] *= normal
            path_sums = polya.sum_along_paths(node_deviations.reshape(math.prod(normal.shape[:-1]), 2 * leaf_count - 2))
            deviations = offsets[columns, grid_indices] + path_sums.reshape(*normal.shape[:-1], leaf_count)
            return deviations.transpose(0, 3, 2, 1)[columns - chunk.start, self._effective_leaves[chunk]]

        table = map_chunks(draw_chunk, column_count, class_count * leaf_count * distinct_count)
        return table.reshape(-1, class_count, distinct_count)

    def compute_loo_log_ratios(self, rows: Rows) -> Floats:
        """Compute the (class, row, column) log density ratios, with each row's values removed from the counts.

        The concentration also depends on the row, so each grid point has the importance weight 1 / the row's ratio.
        """
        values, (class_count, column_count, leaf_count) = rows.uncensored_values, self.counts.shape
        leaf_indices = self.find_leaves(values)
        indicators = self.build_leaf_indicators(values)
        loo_exponents = rows.loo_exponents[:, None]
        counts, masses = polya.sum_by_node(self.counts), polya.sum_by_node(self.masses)
        full_ratios, column_indices = np.exp(self._grid_log_ratios), np.arange(column_count)

        def compute_chunk(chunk: slice) -> Floats:
            density_ratios = full_ratios[:, :, column_indices, leaf_indices[chunk]]  # (grid, class, row, column)
            class_indices, row_indices, removed_counts = rows.sum_removed_statistics(chunk, indicators)
            removed_counts = polya.sum_by_node(
                removed_counts.toarray().reshape(len(row_indices), column_count, leaf_count)
            )
            paths = polya.build_leaf_paths(leaf_count).T[:, leaf_indices[chunk][row_indices]]  # (level, pair, column)
            loo_counts = (
                counts[class_indices[:, None], column_indices, paths]
                - removed_counts[np.arange(len(row_indices))[:, None], column_indices, paths]
            )
            path_masses = masses[class_indices[:, None], column_indices, paths]
            density_ratios[:, class_indices, row_indices] = polya.compute_path_ratios(
                loo_counts.clip(min=0), path_masses, np.exp(LOG_CONCENTRATION_GRID)
            )
            if self.shared_log_ratios is not None:
                leaves = class_indices[:, None], column_indices, leaf_indices[chunk][row_indices]
                density_ratios[:, class_indices, row_indices] *= np.exp(self.shared_log_ratios[leaves])
            true_class_ratios = density_ratios[:, rows.labels[chunk], np.arange(density_ratios.shape[2])]
            grid_weights = self.concentration_probabilities.T[:, None] / true_class_ratios ** loo_exponents[chunk]
            return np.log(np.einsum("gkrc,grc->rkc", density_ratios, grid_weights / grid_weights.sum(axis=0)))

        return map_chunks(compute_chunk, len(rows), 16 * class_count * column_count).swapaxes(0, 1) * ~np.isnan(values)


def _compute_leaf_edges(
    transforms: ColumnTransforms, origin: Floats, scale: Floats, leaf_count: int, values: Floats
) -> Floats:
    """Compute the (edge, column) boundaries between the leaves, in the data's units.

    Recorded values are rounded, so each edge is snapped to a midpoint between two recordable values.
    """
    edges = transforms.inverse_transform(
        origin + PARTITION_SCALE * scale * special.ndtri(np.arange(1, leaf_count) / leaf_count)[:, None]
    )
    steps, minimum = estimate_resolution(values), np.nan_to_num(np.fmin.reduce(values, axis=0))
    snapped_edges = minimum + steps * (np.ceil(divide_or_zero(edges - minimum, steps)) - 0.5)
    is_in_support = np.isfinite(transforms.transform(snapped_edges))
    return np.where((steps > 0) & is_in_support, snapped_edges, edges)
