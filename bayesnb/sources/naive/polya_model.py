"""The Pólya trees as a PyMC model, conditional on the probability mass that the families assign to each leaf."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesnb.priors.hyperpriors import add_reparameterised_log_gamma
from bayesnb.sources.naive import polya
from bayesnb.sources.naive.concentration import LOG_MEAN_PRIOR, LOG_SD
from bayesnb.sources.naive.density_ratios import PolyaTrees


def build_polya_model(trees: Mapping[str, PolyaTrees], classes: list[Any]) -> Any:
    """Build the PyMC model of `trees`, which maps each column name to its tree.

    The variable `bend` is the density ratio: the factor that multiplies the prior mean's density in each leaf.
    """
    import pymc as pm
    import pytensor.tensor as pt

    leaf_counts = np.concatenate([tree.counts for tree in trees.values()], axis=1)
    leaf_masses = np.concatenate([tree.masses for tree in trees.values()], axis=1)
    leaves = np.arange(leaf_counts.shape[-1])
    # The nodes of all depths are concatenated, with siblings adjacent. Their dimension is named "half".
    nodes = [
        (weight, leaves // leaves_per_node == node_index)
        for weight, leaves_per_node in polya.iter_levels(len(leaves))
        for node_index in range(len(leaves) // leaves_per_node)
    ]
    # Shapes: (node,) and (node, leaf).
    depth_weights, membership = (np.array(values, dtype=float) for values in zip(*nodes, strict=True))
    sibling_indices = np.arange(len(nodes)) ^ 1
    node_counts, node_masses = leaf_counts @ membership.T, leaf_masses @ membership.T
    base_probability = node_masses / (node_masses + node_masses[..., sibling_indices])

    coords = {"class": classes, "shape_feature": list(trees), "half": range(len(nodes)), "leaf": leaves}
    with pm.Model(model=None, coords=coords) as model:
        log_mean = pm.Normal("shape_concentration_level", *LOG_MEAN_PRIOR)
        concentration = pm.LogNormal("shape_concentration", log_mean, LOG_SD, dims="shape_feature")
        strength = concentration[:, None] * depth_weights
        # G₁ / (G₁ + G₂) is Beta for Gamma variables G₁ and G₂, whose logs are easier for NUTS to sample.
        initial_estimate = (node_counts, node_counts + node_counts[..., sibling_indices])
        log_gammas = add_reparameterised_log_gamma(
            "half", strength * base_probability, strength, initial_estimate, ("class", "shape_feature", "half")
        )
        log_probability = log_gammas - pt.logaddexp(log_gammas, log_gammas[..., sibling_indices])
        pm.Potential("leaf_counts", (node_counts * log_probability).sum())
        pm.Deterministic(
            "bend",
            pt.exp((log_probability - np.log(base_probability)) @ membership),
            dims=("class", "shape_feature", "leaf"),
        )
    return model
