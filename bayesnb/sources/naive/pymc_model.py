"""The naive source as a user-facing PyMC model, with an observed variable per column, in the data's units."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.families.base import Block, Column
from bayesnb.inference.full import build_prior_model
from bayesnb.preprocessing.point_masses import MEASURED_LEVEL
from bayesnb.preprocessing.schema import Schema
from bayesnb.priors.hyperpriors import Tensor, Tensors
from bayesnb.sources.base import PymcContext
from bayesnb.sources.naive.moments import get_column_variables
from bayesnb.utils.arrays import Floats, divide_or_zero
from bayesnb.utils.datasets import TARGET, format_row_dimension, sanitise_variable_names
from bayesnb.utils.exceptions import emit_warning


def build_naive_model(blocks: Sequence[Block], context: PymcContext) -> Any:
    """Build the PyMC model of the naive source, with the training rows observed."""
    rows = context.get_rows()
    model, parameters = build_prior_model(blocks, context.classes.tolist())
    import pymc as pm

    if not context.exports_free_variables:
        emit_warning(
            f"With {len(context.schema.columns):,} columns, the table is too wide for idata_ to include the "
            "free variables "
            "of this PyMC model. Sample them with pm.sample."
        )
    model.add_coord("row", range(len(rows)))
    with model:
        labels = pm.Data("label", rows.labels, dims="row")
        _add_deterministics(context.schema, blocks, parameters)
        _add_label_model(context, rows, labels)
        names = sanitise_variable_names(_get_observed_names(context.schema), set(model.named_vars) | set(model.coords))
        for block, block_parameters in zip(blocks, parameters, strict=True):
            for index_in_block, encoded_index in enumerate(block.column_indices):
                name = names[encoded_index]
                values = _decode_numeric_levels(block.columns[index_in_block], rows.uncensored_values[:, encoded_index])
                observed_rows = np.flatnonzero(~np.isnan(values))
                if not len(observed_rows):
                    continue
                dim, observed_labels = "row", labels
                if len(observed_rows) < len(rows):
                    model.add_coord(dim := format_row_dimension(name), observed_rows)
                    observed_labels = labels[observed_rows]
                variable = block.build_value_distribution(block_parameters, observed_labels, index_in_block)
                _add_observed_variable(
                    name,
                    variable,
                    block.columns[index_in_block],
                    values[observed_rows],
                    rows.weights[observed_rows],
                    dim,
                )
            block.add_censored_likelihood(block_parameters, rows.select_columns(block.column_indices))
    return model


def _get_observed_names(schema: Schema) -> list[str]:
    """Return a name per encoded column. A column with point masses is split in two, and both names have a suffix."""
    names = [column.name for column in schema.encoded_columns]
    for point_masses in schema.point_masses:
        if point_masses.values:
            names[point_masses.column_index] += f" ({MEASURED_LEVEL})"
    return names


def _add_deterministics(schema: Schema, blocks: Sequence[Block], parameters: Sequence[Tensors]) -> None:
    import pymc as pm
    import pytensor.tensor as pt

    single_draw = [{name: value[..., None] for name, value in tensors.items()} for tensors in parameters]
    for name, (dims, values) in get_column_variables(schema, blocks, single_draw, pt.concatenate).items():
        pm.Deterministic(name, values[..., 0], dims=dims)


def _add_label_model(context: PymcContext, rows: Rows, labels: Tensor) -> None:
    import pymc as pm
    import pytensor.tensor as pt

    prior = context.class_prior
    if prior.strength is None:
        # Fixed proportions describe the population and not the training rows, so the labels do not update them.
        pm.Deterministic("proportion", pt.as_tensor(prior.proportions), dims="class")
        return
    proportion = pm.Dirichlet("proportion", np.maximum(prior.strength * prior.proportions, 1e-9), dims="class")
    y = pm.Categorical(TARGET, proportion, observed=labels, dims="row")
    effective_fractions = divide_or_zero(
        context.effective_class_counts, np.bincount(rows.labels, rows.weights, len(context.classes))
    )
    _add_weight_potential(y, labels, rows.weights * effective_fractions[rows.labels])


def _decode_numeric_levels(column: Column, values: Floats) -> Floats:
    """Replace the codes of numeric levels by their values. Category codes and continuous values are unchanged."""
    return (
        np.append(column.level_values, np.nan)[np.nan_to_num(values, nan=-1).astype(int)]
        if column.level_values
        else values
    )


def _add_observed_variable(
    name: str, variable: Tensor, column: Column, values: Floats, weights: Floats, dim: str
) -> None:
    import pymc as pm

    if column.level_values:
        variable = _build_level_distribution(variable, np.array(column.level_values, dtype=float))
    observed = pm.Data(f"{name}_data", values.astype(variable.dtype), dims=dim)
    variable = pm.modelcontext(None).register_rv(variable, name, observed=observed, dims=(dim,))
    _add_weight_potential(variable, observed, weights)


def _build_level_distribution(codes: Tensor, level_values: Floats) -> Tensor:
    """Build the distribution of `level_values[codes]`, where `codes` is a categorical random variable."""
    import pymc as pm
    import pytensor.tensor as pt

    def build_variable(probabilities: Tensor, size: Tensor) -> Tensor:
        return pt.as_tensor(level_values)[pm.Categorical.dist(probabilities, size=size)]

    def compute_logp(value: Tensor, probabilities: Tensor) -> Tensor:
        return pt.log((probabilities * pt.eq(value[..., None], level_values)).sum(axis=-1))

    (probabilities,) = codes.owner.op.dist_params(codes.owner)
    return pm.CustomDist.dist(probabilities, dist=build_variable, logp=compute_logp, signature="(level)->()")


def _add_weight_potential(variable: Tensor, observed: Tensor, weights: Floats) -> None:
    """Add a potential that scales the log density of each observation by its weight, unless all `weights` are 1."""
    import pymc as pm

    if not np.allclose(weights, 1):
        log_density = pm.logp(variable, observed, warn_rvs=False)
        pm.Potential(f"{variable.name}_copies", ((weights - 1) * log_density).sum())
