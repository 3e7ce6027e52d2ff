"""Posterior predictive densities of the feature values, in the data's units."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.parsing import parse_table
from bayesnb.data.rows import Rows
from bayesnb.families.input_families import MultiSelect
from bayesnb.families.protocols import SupportsQuadrature
from bayesnb.prediction.posterior import Posterior
from bayesnb.preprocessing.encoding import encode_input, encode_table
from bayesnb.preprocessing.outlier_bounds import OutlierBounds
from bayesnb.utils.arrays import Floats, log_normalise, mix_class_densities
from bayesnb.utils.cycles import repeat_antithetic


def compute_log_predictive(posterior: Posterior, rows: Rows, proportions: Floats) -> Floats:
    """Compute the (row,) log predictive density, ln Σ_k proportion_k p(x | k, data)."""
    return mix_class_densities(
        np.sum([source.compute_log_density(rows) for source in posterior.density_sources], axis=0), proportions
    )


def evaluate_column_density(posterior: Posterior, name: str, values: Any) -> Floats:
    """Compute the (class, value, draw) density of column `name`, which is a probability at a level or point mass."""
    column_index = posterior.schema.get_column_index(name)
    column_schema, table = posterior.schema.select_columns([column_index]), pd.DataFrame({name: values})
    column_schema = replace(
        column_schema, outlier_bounds=OutlierBounds.create_unbounded(len(posterior.log_proportion), 1)
    )
    (column,) = column_schema.columns
    if column.kind == "level":
        encoded = encode_input(column_schema, table)
    else:  # a value outside the family's support has density 0 and must not raise a warning
        lenient_schema = replace(column_schema, columns=(replace(column, is_auto_selected=True),))
        encoded = encode_table(lenient_schema, parse_table(table, {name: column.input_kind}), table.index)
    rows = encoded.rows
    is_outside_support = np.isnan(rows.values[:, 0]) | encoded.is_between_levels[:, 0]
    if column.offset and not column.family.needs_value_counts:  # smaller values are clipped to the minimum
        is_outside_support |= rows.values[:, 0] <= column.min_shifted_value
    if isinstance(column.input_family, MultiSelect):  # the options that a value does not list are marginalised out
        option_indices = column_schema.recoded_indices[0]
        rows.values[:, option_indices] = np.where(rows.values[:, option_indices] == 1, 1, np.nan)
    encoded_indices = np.flatnonzero(posterior.schema.parent_indices == column_index).tolist()
    log_densities = np.sum(
        [
            _compute_encoded_log_density(posterior, encoded_index, rows.select_columns(np.array([position])))
            for position, encoded_index in enumerate(encoded_indices)
        ],
        axis=0,
    )
    if column_schema.point_masses:
        is_outside_support &= ~(rows.values[:, 1] < len(column_schema.point_masses[0].values))
    return np.exp(log_densities) * ~is_outside_support[:, None]


def _compute_encoded_log_density(posterior: Posterior, encoded_index: int, rows: Rows) -> Floats:
    """Compute the (class, row, draw) log density of `rows`, which contain only the encoded column `encoded_index`."""
    naive_source = posterior.naive
    full_posterior, trees = next(
        pair
        for pair in zip(naive_source.block_posteriors, naive_source.polya_trees, strict=True)
        if encoded_index in pair[0].block.column_indices
    )
    index_in_block = full_posterior.block.column_indices.tolist().index(encoded_index)
    block_posterior, position = (
        (full_posterior.select_columns(np.array([index_in_block])), 0)
        if isinstance(full_posterior.block, SupportsQuadrature)
        else (full_posterior, index_in_block)
    )
    padding = ((0, 0), (position, len(block_posterior.block.columns) - position - 1))
    padded_rows = Rows.from_unlabelled(
        np.pad(rows.values, padding, constant_values=np.nan),
        None if rows.censoring_directions is None else np.pad(rows.censoring_directions, padding),
    )
    log_densities = block_posterior.compute_log_likelihoods(
        padded_rows, block_posterior.draws, slice(position, position + 1)
    )
    if not trees or index_in_block not in trees.column_indices:
        return log_densities[:, :, 0]
    tree = trees.select_tree(trees.column_indices.tolist().index(index_in_block))
    log_contaminated = np.moveaxis(tree.add_contamination(np.moveaxis(log_densities, -1, 0), rows)[0], 0, -1)[:, :, 0]
    indicators, variates = tree.build_leaf_indicators(rows.uncensored_values), naive_source.variates
    deviations = repeat_antithetic(tree.draw_deviations(variates), variates.draw_count).swapaxes(0, 1)
    log_ratios = tree.log_ratios[..., None] + log_normalise(deviations, -1) + np.log(variates.draw_count)
    return log_contaminated + tree.lookup_leaves(log_ratios, indicators)[:, :, 0]
