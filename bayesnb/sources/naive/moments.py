"""Class parameters of the input columns, with any point masses included in the mean and sd."""

from collections.abc import Callable, Sequence

import numpy as np

from bayesnb.families.base import Block
from bayesnb.families.common import set_elements
from bayesnb.families.protocols import Variables
from bayesnb.families.variables import collect_coordinates, collect_variables
from bayesnb.preprocessing.schema import Schema
from bayesnb.priors.hyperpriors import Tensor, Tensors


def get_column_variables(
    schema: Schema,
    blocks: Sequence[Block],
    draws: Sequence[Tensors],
    concatenate: Callable[..., Tensor] = np.concatenate,
) -> Variables:
    """Return the variables of `blocks`, with `mean` and `sd` of the mixture of continuous values and point masses."""
    variables, coords = collect_variables(blocks, draws, concatenate), collect_coordinates(blocks)
    feature_indices = {name: index for index, name in enumerate(coords.get("feature", ()))}
    level_indices = {name: index for index, name in enumerate(coords.get("level", ()))}
    mixtures = []
    for point_masses, indicator in zip(
        schema.point_masses, schema.encoded_columns[len(schema.columns) :], strict=False
    ):
        feature_index = feature_indices.get(schema.names[point_masses.column_index])
        first_level = level_indices.get(f"{indicator.name}={indicator.levels[0]}")
        if point_masses.values and feature_index is not None and first_level is not None:
            mixtures.append((np.array(point_masses.values), feature_index, first_level))
    if not mixtures:
        return variables

    dims = variables["mean"][0]
    mean, sd = (variables[name][1].astype("float64") for name in ("mean", "sd"))  # copies, which are safe to modify
    for values, feature_index, first_level in mixtures:
        probabilities = variables["probability"][1][:, first_level : first_level + len(values) + 1]
        mixture_mean, mixture_sd = _compute_mixture_moments(
            values[:, None], probabilities, mean[:, feature_index], sd[:, feature_index]
        )
        mean = set_elements(mean, np.s_[:, feature_index], mixture_mean)
        sd = set_elements(sd, np.s_[:, feature_index], mixture_sd)
    return variables | {"mean": (dims, mean), "sd": (dims, sd)}


def _compute_mixture_moments(values: Tensor, probabilities: Tensor, mean: Tensor, sd: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the (class, draw) mean and sd of a non-missing value.

    Axis 1 of `probabilities` lists the point masses at `values`, followed by the continuous component.
    """
    probabilities = probabilities.astype("float64") + 1e-300  # all can be 0 in a class with only missing values
    probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)
    point_probabilities, continuous_probability = probabilities[:, :-1], probabilities[:, -1]
    mixture_mean = (point_probabilities * values).sum(axis=1) + continuous_probability * mean
    point_variance = (point_probabilities * (values - mixture_mean[:, None]) ** 2).sum(axis=1)
    continuous_variance = continuous_probability * (sd**2 + (mean - mixture_mean) ** 2)
    return mixture_mean, (point_variance + continuous_variance) ** 0.5
