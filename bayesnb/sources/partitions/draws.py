"""Posterior draws of a forest's class proportions, which are joint over all rows.

A draw is a few trees, with one Dirichlet draw of the proportions in every node of each. It would understate the
uncertainty to draw all trees independently and average them, because they share their rows.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesnb.sources.partitions.forest import Forest, Paths
from bayesnb.utils.arrays import Floats, create_rng, round_to_float32

TREES_PER_DRAW = 3
DISTINCT_DRAWS = 125  # which the posterior's draws repeat
MAX_POOL_ELEMENTS = 2**22  # with many classes, each tree is drawn fewer times


@dataclass(frozen=True)
class ForestDraws:
    """A pool of Dirichlet draws of the trees, and the members of the pool that each distinct draw averages."""

    forest: Forest
    proportions: Floats  # (node, repeat, class)
    averaging_matrix: Floats  # (tree × repeat, distinct draw)

    @classmethod
    def from_concentrations(cls, forest: Forest, concentrations: Floats, seed: int) -> ForestDraws:
        """Draw from the Dirichlet distributions that have (node, class) `concentrations`."""
        repeat_count = math.ceil(min(DISTINCT_DRAWS / len(forest.roots), MAX_POOL_ELEMENTS / concentrations.size))
        rng, pool_size = create_rng(seed, "partitions"), repeat_count * len(forest.roots)
        draw_indices = np.arange(DISTINCT_DRAWS).repeat(TREES_PER_DRAW)
        # Consecutive draws use up a permutation of the pool, so that a prefix of them weights the trees equally.
        members = np.concatenate([rng.permutation(pool_size) for _ in range(0, len(draw_indices), pool_size)])
        matrix = np.zeros((pool_size, DISTINCT_DRAWS), np.float32)
        np.add.at(matrix, (members[: len(draw_indices)], draw_indices), 1 / TREES_PER_DRAW)

        shape = (forest.node_count, repeat_count, concentrations.shape[1])
        gammas = rng.standard_gamma(round_to_float32(concentrations)[:, None], shape) + 1e-300
        return cls(forest, (gammas / gammas.sum(axis=-1, keepdims=True)).astype(np.float32), matrix)

    def compute_proportions(self, paths: Paths, row_count: int) -> Floats:
        """Compute the (class, row, distinct draw) proportions of the rows that have `paths` in every tree."""
        tree_count, (node_count, _, class_count) = len(self.forest.roots), self.proportions.shape
        indices = paths.row_indices * tree_count + self.forest.tree_indices.take(paths.nodes), paths.nodes
        memberships = sparse.coo_array((paths.probabilities, indices), shape=(row_count * tree_count, node_count))
        pool = (memberships @ self.proportions.reshape(node_count, -1)).reshape(row_count, -1, class_count)
        return np.ascontiguousarray(pool.transpose(2, 0, 1)) @ self.averaging_matrix
