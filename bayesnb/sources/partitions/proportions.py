"""The class proportions in the nodes of a forest.

With n a node's class counts and m' its parent's posterior mean, the node's proportions are

    θ ~ Dirichlet(α m' + n), with mean m = (α m' + n) / (α + Σ n)

The parent of a root has equal proportions.
"""

import numpy as np
from scipy import sparse

from bayesnb.sources.partitions.forest import Forest, Paths
from bayesnb.utils.arrays import Floats, Ints

PRIOR_STRENGTH = 0.25  # α, in rows. Averaging over the trees does most of the smoothing
CHUNK_ROWS = 2048


def count_classes(forest: Forest, values: Floats, labels: Ints, weights: Floats, class_count: int) -> sparse.csr_array:
    """Compute the (node, class) weights of the rows of (row, feature) `values` whose paths end at each node."""
    counts = np.zeros(forest.node_count * class_count)
    for start in range(0, len(values), CHUNK_ROWS):
        row_indices, nodes, probabilities = forest.find_paths(values[start : start + CHUNK_ROWS])
        row_indices += start
        indices = nodes * class_count + labels[row_indices]
        counts += np.bincount(indices, weights[row_indices] * probabilities, len(counts))
    return sparse.csr_array(counts.reshape(-1, class_count))


def sum_subtrees(forest: Forest, stop_counts: sparse.csr_array) -> Floats:
    """Compute the (node, class) counts n, which include those of each node's descendants."""
    counts = stop_counts.toarray()
    for level in forest.levels[:0:-1]:
        left_children, right_children = level.reshape(2, -1)
        counts[left_children - 1] += counts[left_children] + counts[right_children]
    return counts


def compute_means(forest: Forest, counts: Floats) -> Floats:
    """Compute the (node + 1, class) posterior means m. The last row, at index -1, is the roots' parent."""
    means = np.full((len(counts) + 1, counts.shape[1]), 1 / counts.shape[1])
    totals = PRIOR_STRENGTH + counts.sum(axis=1, keepdims=True)
    for level in forest.levels:
        means[level] = (PRIOR_STRENGTH * means[forest.parents[level]] + counts[level]) / totals[level]
    return means


def compute_concentrations(forest: Forest, counts: Floats, means: Floats) -> Floats:
    """Compute the (node, class) parameters α m' + n of the posterior Dirichlet distributions."""
    return PRIOR_STRENGTH * means[forest.parents] + counts


def average_paths(forest: Forest, means: Floats, paths: Paths, row_count: int) -> Floats:
    """Compute the (row, class) mean of the (node, class) `means` over `paths`, which cover every tree."""
    indices, shape = (paths.row_indices, paths.nodes), (row_count, len(means))
    return sparse.coo_array((paths.probabilities.astype(float), indices), shape=shape) @ means / len(forest.roots)


def sum_by_index(indices: Ints, size: int, values: Floats, weights: Floats) -> Floats:
    """Sum the rows of (entry, class) `values`, times `weights`, into (size, class) at `indices`."""
    return sparse.csc_array((weights, indices, np.arange(len(indices) + 1)), shape=(size, len(indices))) @ values
