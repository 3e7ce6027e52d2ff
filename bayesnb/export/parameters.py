"""Posterior draws of every parameter, with user-facing names and in the data's units."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesnb.export.column_selection import select_blocks, select_reported_columns
from bayesnb.export.copula import correlate_blocks
from bayesnb.families.protocols import Variables
from bayesnb.families.variables import collect_coordinates
from bayesnb.fitting.result import Fit
from bayesnb.sources.base import ColumnSelection
from bayesnb.sources.naive.moments import get_column_variables
from bayesnb.utils.arrays import Floats, Ints, create_rng
from bayesnb.utils.datasets import build_dataset
from bayesnb.utils.exceptions import InputError, build_unused_column_error
from bayesnb.utils.limits import check_draw_limit

MAX_CORRELATION_COLUMNS = 30  # the number of pairs is quadratic in the column count
MAX_CORRELATION_PAIRS = 600  # in `idata_`; always enough for the first covariance source, and for all on narrow tables


def build_posterior_dataset(fit: Fit, with_correlations: bool = True) -> xr.Dataset:
    """Build the `posterior` group from the global parameters and those of the reported columns."""
    column_indices = select_reported_columns(fit)
    has_pairs = with_correlations and len(fit.schema.columns) <= MAX_CORRELATION_COLUMNS
    selection = ColumnSelection(fit.schema, column_indices, (), MAX_CORRELATION_PAIRS * has_pairs, fit.seed)
    datasets = [build_global_dataset(fit), *_build_selected_datasets(fit, selection)]
    return xr.merge(datasets, combine_attrs="override")


def build_column_posterior(fit: Fit, names: Any) -> xr.DataTree:
    """Build a DataTree with only the parameters of the columns or words in `names`."""
    schema = fit.schema
    names = list(dict.fromkeys(map(str, [names] if isinstance(names, str) else names)))
    if not names:
        raise InputError("posterior_of requires at least one column or word; columns is empty. Pass a list of names.")
    valid_names = {*schema.names, *schema.vocabulary}
    for name in names:
        if name not in valid_names:
            raise build_unused_column_error(name, sorted(valid_names))
    check_draw_limit("The requested posterior", len(names) * fit.posterior.log_proportion.size, "Request fewer columns")
    column_indices = np.flatnonzero(np.isin(schema.names, names))
    words = tuple(name for name in names if name not in schema.names)
    max_pair_count = np.inf if len(column_indices) <= MAX_CORRELATION_COLUMNS else 0
    datasets = _build_selected_datasets(fit, ColumnSelection(schema, column_indices, words, max_pair_count, fit.seed))
    return xr.DataTree.from_dict({"posterior": xr.merge(datasets, combine_attrs="override")})


def build_global_dataset(fit: Fit) -> xr.Dataset:
    """Build a Dataset of the parameters that are not specific to a column."""
    return _build_labelled_dataset(fit, get_global_variables(fit))


def get_global_variables(fit: Fit) -> Variables:
    """Return the parameters that are not specific to a column. The stacking weights are those for a complete row."""
    posterior = fit.posterior
    variables: Variables = {"proportion": (("class",), np.exp(posterior.log_proportion))}
    weights = posterior.stacking_weights
    variables |= label_stacking_weights(fit, weights.compute_conditional_draws())
    if not weights.draws[-1].all():
        variables["source_used"] = (("source",), (weights.draws[-1] > 0).astype(np.int8))
    for source in posterior.sources:
        variables |= source.get_global_variables()
    return variables


def label_stacking_weights(fit: Fit, values: Floats) -> Variables:
    """Wrap (source, draw) `values` as `evidence_weight`, with a source dimension only for several learned weights."""
    if fit.posterior.learned_weights and len(values) > 1:
        return {"evidence_weight": (("source",), values)}
    return {"evidence_weight": ((), values[0])}


def get_model_coordinates(fit: Fit) -> dict[str, Any]:
    return {"class": fit.classes.tolist(), "source": [source.name for source in fit.posterior.active_sources]}


def select_dataset_columns(fit: Fit, block_dataset: xr.Dataset, column_indices: Ints) -> xr.Dataset:
    """Restrict `block_dataset` to `column_indices`, dropping the remaining columns of their blocks."""
    if len(column_indices) == len(fit.schema.columns):
        return block_dataset
    encoded_columns = [fit.schema.encoded_columns[index] for index in _get_encoded_indices(fit, column_indices)]
    selected_labels = [column.name for column in encoded_columns] + [
        f"{column.name}={level}" for column in encoded_columns for level in column.levels
    ]
    dims = [dim for dim in block_dataset.dims if dim not in ("chain", "draw", "class", "source")]
    subset = block_dataset.isel({dim: np.isin(block_dataset[dim], selected_labels) for dim in dims})
    return subset.drop_dims([dim for dim in dims if not subset.sizes[dim]])


def _build_labelled_dataset(fit: Fit, variables: Variables, **coords: Sequence[str]) -> xr.Dataset:
    return build_dataset(variables, fit.posterior.chains, get_model_coordinates(fit) | coords)


def _get_encoded_indices(fit: Fit, column_indices: Ints) -> Ints:
    return np.flatnonzero(np.isin(fit.schema.parent_indices, column_indices))


def _build_selected_datasets(fit: Fit, selection: ColumnSelection) -> list[xr.Dataset]:
    datasets = [
        _build_column_dataset(fit, selection.column_indices),
        _build_intraclass_dataset(fit, selection.column_indices),
    ]
    for source in fit.posterior.sources:
        labelled = source.draw_column_variables(selection)
        datasets.append(_build_labelled_dataset(fit, labelled.variables, **labelled.coordinates))
        selection = replace(selection, max_pair_count=selection.max_pair_count - labelled.pair_count)
    return datasets


def _build_column_dataset(fit: Fit, column_indices: Ints) -> xr.Dataset:
    # The order of a column's draws depends on the columns that it is correlated with, so a narrow table uses them all.
    all_columns = np.arange(len(fit.schema.columns))
    joint_indices = all_columns if len(all_columns) <= MAX_CORRELATION_COLUMNS else column_indices
    block_posteriors = correlate_blocks(fit, select_blocks(fit, joint_indices))
    blocks = [block_posterior.block for block_posterior in block_posteriors]
    variables = get_column_variables(
        fit.schema, blocks, [block_posterior.draws for block_posterior in block_posteriors]
    )
    return select_dataset_columns(
        fit, _build_labelled_dataset(fit, variables, **collect_coordinates(blocks)), column_indices
    )


def _build_intraclass_dataset(fit: Fit, column_indices: Ints) -> xr.Dataset:
    encoded_indices = _get_encoded_indices(fit, column_indices)
    if fit.intraclass_correlation is None or not len(encoded_indices):
        return _build_labelled_dataset(fit, {})
    intraclass_correlation = replace(
        fit.intraclass_correlation, grid_probabilities=fit.intraclass_correlation.grid_probabilities[encoded_indices]
    )
    values = intraclass_correlation.draw_correlations(fit.posterior.draw_count, create_rng(fit.seed, "group likeness"))
    names = [fit.schema.encoded_columns[index].name for index in encoded_indices]
    return _build_labelled_dataset(fit, {"group_likeness": (("group_feature",), values)}, group_feature=names)
