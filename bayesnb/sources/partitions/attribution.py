"""Attribution of a forest's prediction to the columns on a row's paths."""

import numpy as np

from bayesnb.sources.partitions.forest import Forest, Paths
from bayesnb.sources.partitions.proportions import sum_by_index
from bayesnb.utils.arrays import Floats, Ints


def sum_changes_by_column(
    forest: Forest, means: Floats, paths: Paths, feature_columns: Ints, shape: tuple[int, int]
) -> Floats:
    """Sum the changes in the (node, class) `means` along `paths`, by the column of the split that causes each.

    `shape` is (row count, column count), and the result is (row, column, class), averaged over the trees. Its sum over
    the columns is the row's mean proportions minus those of the roots.
    """
    row_indices, nodes, probabilities = paths
    changes = np.zeros((shape[0] * shape[1], means.shape[1]))
    while (has_parent := forest.parents[nodes] >= 0).any():
        row_indices, nodes, probabilities = row_indices[has_parent], nodes[has_parent], probabilities[has_parent]
        parents = forest.parents[nodes]
        indices = row_indices * shape[1] + feature_columns[forest.features[parents]]
        changes += sum_by_index(indices, len(changes), means[nodes] - means[parents], probabilities)
        nodes = parents
    return changes.reshape(*shape, -1) / len(forest.roots)
