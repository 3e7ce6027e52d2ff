"""The full PyMC model, in which every class parameter is a random variable and every row is observed."""

from collections.abc import Sequence
from typing import Any

from bayesnb.data.rows import Rows
from bayesnb.families.base import Block
from bayesnb.families.variables import collect_coordinates
from bayesnb.inference.pytensor_setup import prepare_pytensor
from bayesnb.priors.hyperpriors import Tensors, add_hyperpriors


def build_prior_model(blocks: Sequence[Block], classes: Sequence[Any]) -> tuple[Any, list[Tensors]]:
    """Return a PyMC model of the blocks' priors, and each block's parameters."""
    prepare_pytensor()
    import pymc as pm

    parameters: list[Tensors] = []
    with pm.Model(model=None, coords=collect_coordinates(blocks) | {"class": list(classes)}) as model:
        for block in blocks:
            hyperparameters = add_hyperpriors(block.hyperpriors, block.build_model_data(), dims=block.dimension)
            parameters.append(hyperparameters | block.add_to_model(hyperparameters))
    return model, parameters


def build_full_model(blocks: Sequence[Block], rows: Rows, classes: Sequence[Any]) -> tuple[Any, list[Tensors]]:
    """Return the prior model with `rows` observed. Each block is a single observed variable, which compiles fastest."""
    model, parameters = build_prior_model(blocks, classes)
    with model:
        for block, block_parameters in zip(blocks, parameters, strict=True):
            block.add_likelihood(block_parameters, rows.select_columns(block.column_indices))
    return model, parameters
