"""Binary trees as flat arrays, and their vectorised traversal."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesnb.utils.arrays import Floats, Ints
from bayesnb.utils.pickling import OmitsCachedProperties

# A path with a lower probability stops at a split on a missing value, so a row has few paths in each tree.
MIN_BRANCHING_PROBABILITY = 0.2
STEPS_PER_PASS = 3  # between removals of the finished paths, which cost as much as a step
BLOCK_PATHS = 2**15  # traversed at a time, so that their arrays stay in the CPU cache


class Paths(NamedTuple):
    """The nodes at which rows stop. The probabilities of one row's paths in one tree sum to 1."""

    row_indices: Ints  # (path,)
    nodes: Ints  # (path,)
    probabilities: Floats  # (path,)


@dataclass(frozen=True)
class Walker:
    """A forest's nodes, reordered into slots so that siblings are adjacent, which saves work at each step."""

    slots: Ints  # (node,)
    nodes: Ints  # (slot,): the inverse of `slots`
    features: Ints  # (slot,)
    thresholds: Floats  # (slot,)
    left_slots: Ints  # (slot,): a leaf's own slot

    @classmethod
    def from_forest(cls, forest: Forest) -> Walker:
        splits = np.flatnonzero(forest.right_offsets)
        nodes = np.append(forest.roots, np.column_stack([splits + 1, splits + forest.right_offsets[splits]]))
        slots = np.empty_like(nodes)
        slots[nodes] = np.arange(len(nodes))
        left_slots = slots[nodes + (forest.right_offsets[nodes] > 0)]
        return cls(slots, nodes, forest.features[nodes], forest.thresholds[nodes], left_slots)

    def descend(self, flat_values: Floats, row_starts: Ints, nodes: Ints, has_missing: bool) -> Ints:
        """Follow (path,) `nodes` down to a leaf or a split on a missing value. `row_starts` index `flat_values`."""
        final_slots = self.slots.take(nodes)
        for start in range(0, len(nodes), BLOCK_PATHS):
            pending = np.arange(start, min(start + BLOCK_PATHS, len(nodes)))
            slots, starts = final_slots[pending], row_starts[pending]
            while len(pending):
                for _ in range(STEPS_PER_PASS):
                    # The indices are valid, and clipping them is faster than checking them.
                    indices = self.features.take(slots, mode="clip")
                    indices += starts
                    values = flat_values.take(indices, mode="clip")
                    previous, slots = slots, self.left_slots.take(slots, mode="clip")
                    slots += values > self.thresholds.take(previous, mode="clip")  # false for a leaf's NaN
                    if has_missing:
                        slots = np.where(np.isnan(values), previous, slots)
                final_slots[pending] = slots
                moving = np.flatnonzero(slots != previous)
                pending, slots, starts = pending.take(moving), slots.take(moving), starts.take(moving)
        return self.nodes.take(final_slots)


@dataclass(frozen=True)
class Forest(OmitsCachedProperties):
    """The nodes of all trees, in depth-first order. A node's left child is the next node."""

    roots: Ints  # (tree,)
    features: Ints  # (node,): 0 in a leaf
    thresholds: Floats  # (node,): a value at or below it goes left; NaN in a leaf
    right_offsets: Ints  # (node,): the right child's index minus the node's; 0 in a leaf
    left_fractions: Floats  # (node,): the probability that a missing value goes left

    @property
    def node_count(self) -> int:
        return len(self.features)

    @cached_property
    def levels(self) -> list[Ints]:
        """The nodes at each depth. Below the roots, the left children precede the right children."""
        levels = [self.roots]
        while len(splits := levels[-1][self.right_offsets[levels[-1]] > 0]):
            levels.append(np.append(splits + 1, splits + self.right_offsets[splits]))
        return levels

    @cached_property
    def parents(self) -> Ints:
        """The (node,) index of each node's parent, or -1 for a root."""
        parents, splits = np.full(self.node_count, -1), np.flatnonzero(self.right_offsets)
        parents[splits + 1] = parents[splits + self.right_offsets[splits]] = splits
        return parents

    @cached_property
    def subtree_ends(self) -> Ints:
        """The (node,) index that follows each node's last descendant."""
        last_descendants = np.arange(self.node_count) + self.right_offsets
        for _ in range(len(self.levels).bit_length()):  # each pass doubles the number of right children followed
            last_descendants = last_descendants[last_descendants]
        return last_descendants + 1

    @cached_property
    def tree_indices(self) -> Ints:
        """The (node,) index of each node's tree."""
        return np.repeat(np.arange(len(self.roots)), np.diff(self.roots, append=self.node_count))

    @cached_property
    def _walker(self) -> Walker:
        return Walker.from_forest(self)

    def find_paths(self, values: Floats, trees: Ints | None = None) -> Paths:
        """Send (row, feature) `values` down the trees. A missing value goes down both branches.

        `trees` has the (any, row) indices of the trees for each row, and defaults to all trees.
        """
        (row_count, feature_count), flat_values = values.shape, values.ravel()
        nodes = self.roots.repeat(row_count) if trees is None else self.roots[trees.ravel()]
        row_indices = np.tile(np.arange(row_count), len(self.roots if trees is None else trees))
        probabilities, has_missing = np.ones(len(nodes), np.float32), bool(np.isnan(flat_values).any())
        finished = []
        while True:
            nodes = self._walker.descend(flat_values, row_indices * feature_count, nodes, has_missing)
            if not has_missing:
                return Paths(row_indices, nodes, probabilities)
            is_fork = (self.right_offsets[nodes] > 0) & (probabilities >= MIN_BRANCHING_PROBABILITY)
            finished.append((row_indices[~is_fork], nodes[~is_fork], probabilities[~is_fork]))
            if not is_fork.any():
                return Paths(*map(np.concatenate, zip(*finished, strict=True)))
            forks, fork_probabilities = nodes[is_fork], probabilities[is_fork]
            left_probabilities = fork_probabilities * self.left_fractions[forks]
            row_indices = np.tile(row_indices[is_fork], 2)
            nodes = np.append(forks + 1, forks + self.right_offsets[forks])
            probabilities = np.append(left_probabilities, fork_probabilities - left_probabilities)
