"""Pure functions for a Pólya tree whose leaves are 2^depth intervals of a column's values.

The leaves are partitioned by recursive binary splits. At level l, a class's probability of the lower child is

    θ ~ Beta(2 c l² q, 2 c l² (1 - q))

where q is that probability under the class's parametric family. A large concentration c recovers the family.

A node is a contiguous range of leaves. Nodes are numbered breadth first, so the parent of node n is (n - 1) // 2.
`counts` and `masses` hold totals per node on their last axis.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy import special

from bayesnb.utils.arrays import Floats, Ints


def iter_levels(leaf_count: int) -> Iterator[tuple[float, int]]:
    """Yield each level's prior weight 2 l², and the number of leaves in each of its nodes."""
    return ((2.0 * level**2, leaf_count >> level) for level in range(1, leaf_count.bit_length()))


@cache
def build_leaf_paths(leaf_count: int) -> Ints:
    """Build the (leaf, level) node indices from the root to each leaf."""
    depth = leaf_count.bit_length() - 1
    return ((leaf_count + np.arange(leaf_count))[:, None] >> np.arange(depth, -1, -1)) - 1


@cache
def _build_membership_matrix(leaf_count: int) -> Floats:
    """Build the (leaf, node) matrix that is 1 where the node contains the leaf."""
    return np.eye(2 * leaf_count - 1)[build_leaf_paths(leaf_count)].sum(axis=1)


def sum_by_node(leaf_values: Floats) -> Floats:
    """Sum (..., leaf) values into (..., node) totals."""
    return leaf_values @ _build_membership_matrix(leaf_values.shape[-1])


def _get_parents_and_weights(node_count: int) -> tuple[Ints, Floats]:
    """Return the parent index and the level's prior weight for each non-root node."""
    children = np.arange(1, node_count)
    return (children - 1) // 2, 2 * np.floor(np.log2(children + 1)) ** 2


def compute_log_marginal(counts: Floats, masses: Floats, concentration: float) -> Floats:
    """Compute the log likelihood ratio of the tree to the family, up to a term that is constant in c."""
    parents, weights = _get_parents_and_weights(counts.shape[-1])
    strength = concentration * weights
    child_terms = _compute_log_rising_factorial(strength * masses[..., 1:] / masses[..., parents], counts[..., 1:])
    parent_terms = _compute_log_rising_factorial(strength[::2], counts[..., parents[::2]])
    return child_terms.sum(axis=-1) - parent_terms.sum(axis=-1)


def _compute_log_rising_factorial(start: Floats, count: Floats) -> Floats:
    """Compute lnΓ(start + count) - lnΓ(start). Most counts are 0, and are skipped."""
    log_factorials, is_nonzero = np.zeros(count.shape), count > 0
    nonzero_start = np.broadcast_to(start, count.shape)[is_nonzero]
    log_factorials[is_nonzero] = special.gammaln(nonzero_start + count[is_nonzero]) - special.gammaln(nonzero_start)
    return log_factorials


def _compute_split_ratio(count: Floats, parent_count: Floats, prior_probability: Floats, strength: Floats) -> Floats:
    """Compute E[θ] / q, the density ratio that one binary split contributes."""
    return (strength + count / prior_probability) / (strength + parent_count)


def compute_log_ratios(counts: Floats, masses: Floats, concentration: float) -> Floats:
    """Compute ln Π E[θ] / q for each leaf: the log ratio of the tree's density to the family's."""
    parents, weights = _get_parents_and_weights(counts.shape[-1])
    split_ratios = _compute_split_ratio(
        counts[..., 1:], counts[..., parents], masses[..., 1:] / masses[..., parents], concentration * weights
    )
    return sum_along_paths(np.log(split_ratios))


def compute_split_loadings(counts: Floats, masses: Floats, concentration: float) -> Floats:
    """Compute the change in each non-root node's ln θ per unit of its split's standard normal variate.

    The Beta is approximated by a lognormal with the same mean and variance. The siblings' signs are opposite.
    """
    parents, weights = _get_parents_and_weights(counts.shape[-1])
    alpha = concentration * weights * masses[..., 1:] / masses[..., parents] + counts[..., 1:]
    alpha_plus_beta = concentration * weights + counts[..., parents]
    variances = np.log1p((alpha_plus_beta - alpha).clip(min=0) / (alpha * (alpha_plus_beta + 1)))
    return np.sqrt(variances) * (-1) ** np.arange(len(parents))


def sum_along_paths(node_values: Floats) -> Floats:
    """Sum the values of the non-root nodes along each leaf's path. Return shape (..., leaf)."""
    return node_values @ _build_membership_matrix(node_values.shape[-1] // 2 + 1)[:, 1:].T.astype(node_values.dtype)


def compute_path_ratios(counts: Floats, masses: Floats, concentrations: Floats) -> Floats:
    """Compute (concentration, ...) density ratios from the (level, ...) counts and masses along paths."""
    density_ratios = np.ones((len(concentrations), *counts.shape[1:]))
    for level, (weight, _) in enumerate(iter_levels(2 ** (len(counts) - 1)), 1):
        strength = np.expand_dims(concentrations * weight, tuple(range(1, density_ratios.ndim)))
        density_ratios *= _compute_split_ratio(
            counts[level], counts[level - 1], masses[level] / masses[level - 1], strength
        )
    return density_ratios
