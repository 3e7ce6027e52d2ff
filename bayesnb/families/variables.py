"""The parameters of all the blocks, with the public variable names and dimensions."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bayesnb.families.base import Block
from bayesnb.families.protocols import Variables
from bayesnb.priors.hyperpriors import Tensor, Tensors

# The variables that are concatenated across blocks, and the dimension along which they are.
CONCATENATED_DIMENSIONS = {"mean": "feature", "sd": "feature", "probability": "level"}


def collect_coordinates(blocks: Sequence[Block]) -> dict[str, Any]:
    """Return the coordinate labels of each dimension."""
    block_coords = {name: labels for block in blocks for name, labels in block.get_coordinates().items()}
    indexed_columns = sorted(
        (index, column) for block in blocks for index, column in zip(block.column_indices, block.columns, strict=True)
    )
    features = [column.name for _, column in indexed_columns if column.kind == "number"]
    levels = [f"{column.name}={level}" for _, column in indexed_columns for level in column.levels]
    return block_coords | {name: labels for name, labels in (("feature", features), ("level", levels)) if labels}


def collect_variables(
    blocks: Sequence[Block], draws: Sequence[Tensors], concatenate: Callable[..., Tensor] = np.concatenate
) -> Variables:
    """Return the class parameters in the data's units, followed by the hyperparameters."""
    coords = collect_coordinates(blocks)
    block_variables: Variables = {}
    arrays_by_name: dict[str, list[Tensor]] = defaultdict(list)
    labels_by_name: dict[str, list[str]] = defaultdict(list)
    for block, block_draws in zip(blocks, draws, strict=True):
        for name, (dims, values) in (
            block.compute_variables(block_draws) | block.get_hyper_variables(block_draws)
        ).items():
            if name in CONCATENATED_DIMENSIONS:
                arrays_by_name[name].append(values)
                labels_by_name[name] += coords[dims[-1]]
            else:
                block_variables[name] = (dims, values)
    concatenated: Variables = {}
    for name, dimension in CONCATENATED_DIMENSIONS.items():
        if name in arrays_by_name:
            index_by_label = {label: index for index, label in enumerate(labels_by_name[name])}
            order = np.array([index_by_label[label] for label in coords[dimension]])
            arrays = arrays_by_name[name]
            concatenated[name] = (
                ("class", dimension),
                arrays[0] if len(arrays) == 1 else concatenate(arrays, axis=1)[:, order],
            )
    return concatenated | block_variables
