"""The class proportions in the trees' leaves as a PyMC model, conditional on the splits and the parents' means."""

from typing import Any

import numpy as np

from bayesnb.sources.partitions.forest import Forest
from bayesnb.sources.partitions.proportions import PRIOR_STRENGTH
from bayesnb.utils.arrays import Floats


def build_partition_model(forest: Forest, counts: Floats, means: Floats, classes: list[Any]) -> Any:
    """Build the PyMC model of `leaf_proportion`, given the (node, class) `counts` and posterior `means`."""
    import pymc as pm
    import pytensor.tensor as pt

    leaves = np.flatnonzero(forest.right_offsets == 0)
    leaf_counts, prior = counts[leaves], PRIOR_STRENGTH * means[forest.parents[leaves]]
    with pm.Model(model=None, coords={"leaf": leaves, "class": classes}) as model:
        # Normalised Gamma(a) variables are Dirichlet. Most a are tiny, where NUTS needs G(a) = G(a + 1) exp(-E / a).
        gammas = pm.Gamma("leaf_gamma", prior + 1, 1, dims=("leaf", "class"))
        log_gammas = pt.log(gammas) - pm.Exponential("leaf_exponential", 1, dims=("leaf", "class")) / prior
        log_proportions = pt.special.log_softmax(log_gammas, axis=-1)
        pm.Potential("leaf_counts", (leaf_counts * log_proportions).sum())
        pm.Deterministic("leaf_proportion", pt.exp(log_proportions), dims=("leaf", "class"))
    return model
