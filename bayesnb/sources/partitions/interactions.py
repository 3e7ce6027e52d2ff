"""Tests of whether one column's effect on the class depends on another column.

For a pair of features, the counts by (bin, bin, class) are compared with the best table in which the two features' log
odds add. The deviance G² between them is chi-squared if there is no interaction.
"""

import numpy as np
from scipy import special

from bayesnb.sources.partitions.forest import Forest
from bayesnb.sources.protocols import Interactions
from bayesnb.utils.arrays import Floats, Ints

MAX_TESTED_FEATURES = 16  # those whose splits gain most
BIN_COUNT = 4
FITTING_ITERATIONS = 30  # of iterative proportional fitting
SIGNIFICANCE_LEVEL = 0.01  # for all pairs together
MIN_GAIN = 0.005  # in nats per row; in a large table, binning alone can make a smaller gain significant


def sum_split_gains(forest: Forest, counts: Floats, feature_count: int) -> Floats:
    """Sum the (feature,) reductions in the class entropy over the forest's splits, given (node, class) `counts`."""
    entropies = special.entr(counts).sum(axis=1) - special.entr(counts.sum(axis=1))
    splits = np.flatnonzero(forest.right_offsets)
    gains = entropies[splits] - entropies[splits + 1] - entropies[splits + forest.right_offsets[splits]]
    return np.bincount(forest.features[splits], gains, feature_count)


def find_interactions(
    quantiles: Floats, labels: Ints, weights: Floats, feature_gains: Floats, parent_indices: Ints
) -> Interactions:
    """Find the pairs of columns that interact, given the (row, feature) `quantiles` of their features."""
    features = np.argsort(-feature_gains, kind="stable")[:MAX_TESTED_FEATURES]
    columns = parent_indices[features]
    first, second = np.nonzero(columns[:, None] < columns)
    tables = _count_pairs(np.floor(BIN_COUNT * quantiles[:, features]), labels, weights)[first, second]
    expected = _fit_additive_tables(tables) + 1e-300
    deviances = 2 * special.kl_div(tables, expected).sum(axis=(1, 2, 3))
    # In a sparse table either statistic can be inflated: the deviance by empty cells, and Pearson's by rare ones.
    statistics = np.minimum(deviances, ((tables - expected) ** 2 / np.maximum(expected, 1e-9)).sum(axis=(1, 2, 3)))
    level_counts = [np.count_nonzero(tables.sum(axis=axes), axis=1) for axes in ((2, 3), (1, 3), (1, 2))]
    degrees_of_freedom = np.prod(np.maximum(level_counts, 2) - 1, axis=0)
    # The Bonferroni correction includes the untested pairs, since the labels selected the tested ones.
    p_values = special.comb(len(feature_gains), 2) * special.chdtrc(degrees_of_freedom, statistics)
    gains = (deviances - degrees_of_freedom) / (2 * weights.sum())

    order = np.argsort(-gains, kind="stable")
    order = order[(p_values[order] < SIGNIFICANCE_LEVEL) & (gains[order] > MIN_GAIN)]
    pairs = np.column_stack([columns[first], columns[second]])
    # A categorical column has several features, of which the strongest represents it.
    strongest = order[np.sort(np.unique(pairs[order], axis=0, return_index=True)[1])]
    return Interactions(pairs[strongest], gains[strongest], p_values[strongest])


def _count_pairs(bins: Floats, labels: Ints, weights: Floats) -> Floats:
    """Count (row, feature) `bins` into (feature, feature, bin, bin, class) tables. A missing value is omitted."""
    indicators = (bins[..., None] == np.arange(BIN_COUNT)).reshape(len(bins), -1).astype(float)
    class_masks = (labels == label for label in np.unique(labels))
    counts = np.dstack([indicators[mask].T * weights[mask] @ indicators[mask] for mask in class_masks])
    return counts.reshape(bins.shape[1], BIN_COUNT, bins.shape[1], BIN_COUNT, -1).swapaxes(1, 2)


def _fit_additive_tables(tables: Floats) -> Floats:
    """Fit (pair, bin, bin, class) `tables` by tables with the same two-way margins and no three-way interaction."""
    # With the pairs on the last axis, each sum adds contiguous arrays.
    observed = np.ascontiguousarray(np.moveaxis(tables, 0, -1))
    margins, fitted = [observed.sum(axis=axis, keepdims=True) for axis in range(3)], np.ones(observed.shape)
    for _ in range(FITTING_ITERATIONS):
        for axis, margin in enumerate(margins):
            fitted *= margin / (fitted.sum(axis=axis, keepdims=True) + 1e-300)
    return np.moveaxis(fitted, -1, 0)
