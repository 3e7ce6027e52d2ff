"""The nodes' posterior mean proportions without one row or group, from subtracting its counts along its paths."""

from dataclasses import dataclass

import numpy as np

from bayesnb.sources.partitions.forest import Forest, Paths
from bayesnb.sources.partitions.proportions import PRIOR_STRENGTH, sum_by_index
from bayesnb.utils.arrays import Floats, Ints

TOLERANCE = 1e-4  # an ancestor that contributes less than this to a proportion keeps its counts


@dataclass(frozen=True)
class LooProportions:
    """A forest's counts, with the counts that each group contributes to the trees that were grown without it."""

    forest: Forest
    counts: Floats  # (node, class)
    means: Floats  # (node + 1, class)
    group_ids: Ints  # (row,)
    keys: Ints  # (path,): group × node count + node, sorted
    cumulative_counts: Floats  # (path + 1, class): of the paths in that order

    @classmethod
    def from_paths(
        cls, forest: Forest, counts: Floats, means: Floats, paths: Paths, group_ids: Ints, class_weights: Floats
    ) -> LooProportions:
        """Index the `paths` of the training rows, which have (row,) `group_ids` and (row, class) `class_weights`."""
        keys = group_ids[paths.row_indices] * forest.node_count + paths.nodes
        order = keys.argsort()
        path_counts = class_weights[paths.row_indices[order]] * paths.probabilities[order, None]
        return cls(forest, counts, means, group_ids, keys[order], np.pad(path_counts, ((1, 0), (0, 0))).cumsum(axis=0))

    def average_paths(self, paths: Paths, row_indices: Ints) -> Floats:
        """Compute the (row, class) mean m over `paths`, without the group of each of the training `row_indices`.

        The recursion for m is unrolled from each node towards its root.
        """
        keys = self.group_ids[row_indices[paths.row_indices]] * self.forest.node_count + paths.nodes
        order = keys.argsort()  # searches are several times faster in order
        rows, nodes, factors = paths.row_indices[order], paths.nodes[order], paths.probabilities[order].astype(float)
        offsets, ones = keys[order] - nodes, np.ones(self.counts.shape[1])
        totals = np.zeros((len(row_indices), len(ones)))
        while len(nodes):
            counts = np.maximum(self.counts.take(nodes, axis=0) - self._sum_removed_counts(offsets, nodes), 0)
            factors /= PRIOR_STRENGTH + counts @ ones
            nodes = self.forest.parents[nodes]
            is_final = (nodes < 0) | (PRIOR_STRENGTH * factors < TOLERANCE)
            final, pending = np.flatnonzero(is_final), np.flatnonzero(~is_final)
            counts[final] += PRIOR_STRENGTH * self.means.take(nodes[final], axis=0)
            totals += sum_by_index(rows, len(totals), counts, factors)
            rows, nodes, offsets, factors = rows[pending], nodes[pending], offsets[pending], factors[pending]
            factors *= PRIOR_STRENGTH
        return totals / totals.sum(axis=1, keepdims=True)

    def _sum_removed_counts(self, offsets: Ints, nodes: Ints) -> Floats:
        # A subtree's nodes are consecutive, so its counts are a difference of two cumulative sums.
        starts = self.keys.searchsorted(offsets + nodes)
        ends = self.keys.searchsorted(offsets + self.forest.subtree_ends[nodes])
        return self.cumulative_counts.take(ends, axis=0) - self.cumulative_counts.take(starts, axis=0)
