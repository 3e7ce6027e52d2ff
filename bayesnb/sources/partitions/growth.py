"""Growing extremely randomised trees on the features' quantile bins."""

from typing import Any

import numpy as np

from bayesnb.data.hashing import mix_bits
from bayesnb.data.rows import Rows
from bayesnb.sources.partitions.features import RankedRows
from bayesnb.sources.partitions.folds import STRUCTURE_SEED, Folds
from bayesnb.sources.partitions.forest import Forest
from bayesnb.utils.arrays import Floats, Ints, create_rng
from bayesnb.utils.parallel import map_concurrently

MAX_CANDIDATE_FEATURES = 64  # at each split; up to this many, every feature is a candidate


def grow_forest(ranked: RankedRows, rows: Rows, folds: Folds) -> Forest:
    """Grow one tree without each fold. Each split is the best of one random threshold for each candidate feature."""
    from sklearn import config_context
    from sklearn.tree import ExtraTreeClassifier  # prediction doesn't need it

    unit_rows = folds.unit_rows
    bins = ranked.compute_bins()[ranked.inverse_indices[unit_rows]]
    bins = _impute_randomly(bins, ranked.compute_hashes()[unit_rows]).astype(np.float32, order="F")
    labels, unit_weights = rows.labels[unit_rows], _quantise_weights(np.bincount(folds.unit_ids, folds.weights))
    all_fractions = folds.compute_training_fractions()

    def grow_tree(tree_index: int) -> Any:
        rng = np.random.RandomState(create_rng(STRUCTURE_SEED, f"tree {tree_index}").bit_generator)
        learner = ExtraTreeClassifier(
            criterion="entropy", max_features=min(bins.shape[1], MAX_CANDIDATE_FEATURES), random_state=rng
        )
        weights = unit_weights * all_fractions[tree_index]
        with config_context(skip_parameter_validation=True):
            return learner.fit(bins, labels, weights if weights.any() else None, check_input=False).tree_

    return _flatten_trees(map_concurrently(grow_tree, range(len(all_fractions))), ranked)


def _flatten_trees(trees: list[Any], ranked: RankedRows) -> Forest:
    """Concatenate scikit-learn's `trees`, whose nodes are in depth-first order, with thresholds in the data's units."""
    node_counts = np.array([tree.node_count for tree in trees])
    features = np.concatenate([tree.feature for tree in trees]).clip(min=0)
    right_offsets = np.concatenate([tree.children_right - np.arange(tree.node_count) for tree in trees]).clip(min=0)
    bin_thresholds = np.concatenate([tree.threshold for tree in trees])
    node_weights = np.concatenate([tree.weighted_n_node_samples for tree in trees])
    splits = np.flatnonzero(right_offsets)
    thresholds, left_fractions = np.full(len(features), np.nan), np.zeros(len(features), np.float32)
    thresholds[splits] = ranked.convert_thresholds(features[splits], bin_thresholds[splits])
    left_fractions[splits] = node_weights[splits + 1] / node_weights[splits]
    return Forest(node_counts.cumsum() - node_counts, features, thresholds, right_offsets, left_fractions)


def _impute_randomly(bins: Floats, row_hashes: Ints) -> Floats:
    """Replace missing (row, feature) `bins` by random observed bins. This affects the choice of splits only.

    A constant would let the trees learn which class a value is missing in, and apply that to observed values.
    """
    rows, features = np.nonzero(np.isnan(bins))
    if not len(rows):
        return bins
    observed_counts = np.maximum(np.sum(~np.isnan(bins), axis=0), 1).astype(np.uint64)
    ranks = mix_bits(row_hashes[rows] + features.astype(np.uint64)) % observed_counts[features]
    imputed = bins.copy()
    imputed[rows, features] = np.nan_to_num(np.sort(bins, axis=0)[ranks, features])
    return imputed


def _quantise_weights(weights: Floats) -> Floats:
    """Round `weights` to three significant bits, relative to their median.

    Ties between splits are common, so without this a slight change in the weights would grow different trees.
    """
    mantissas, exponents = np.frexp(weights / np.median(weights[weights > 0]))
    return np.ldexp(np.round(8 * mantissas) / 8, exponents)
