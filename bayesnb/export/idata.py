"""A fit as an ArviZ DataTree, with the user's labels and units."""

import numpy as np
import xarray as xr

from bayesnb.export import log_likelihood, parameters, prior_groups, replicates
from bayesnb.export.column_selection import (
    TOP_COLUMN_COUNT,
    reports_every_column,
    restrict_blocks,
    select_blocks,
    select_reported_columns,
    select_top_columns,
)
from bayesnb.export.copula import correlate_blocks
from bayesnb.export.prior_predictive import build_prior_predictive_dataset
from bayesnb.export.pymc_models import draw_free_variables
from bayesnb.export.row_sample import select_representative_rows
from bayesnb.families.protocols import Variables
from bayesnb.families.variables import collect_coordinates
from bayesnb.fitting.result import Fit
from bayesnb.inference.block_posterior import BlockPosterior
from bayesnb.utils.arrays import create_rng
from bayesnb.utils.datasets import TARGET, build_dataset
from bayesnb.utils.limits import check_draw_limit

MAX_REPLICATE_VALUES = 10**8  # rows × columns × draws, beyond which only the top columns are replicated


def build_core_groups(fit: Fit, with_correlations: bool = True) -> xr.DataTree:
    """Build the inexpensive groups. Those with a row dimension are included only if `fit` retains training rows."""
    chain_count = fit.posterior.chains
    sample_stats: Variables = {name: ((), values) for name, values in fit.sample_stats.items()}
    groups = {
        "posterior": parameters.build_posterior_dataset(fit, with_correlations),
        "sample_stats": build_dataset(sample_stats, chain_count, {}),
    }
    if fit.training_rows:
        row_indices = select_representative_rows(fit)
        rows = fit.training_rows.loo_evidence.rows[row_indices]
        log_likelihoods = log_likelihood.compute_log_likelihood(fit, row_indices)
        column_indices = select_reported_columns(fit)
        groups["observed_data"] = replicates.build_observed_dataset(fit.schema, fit.classes, rows, column_indices)
        groups["log_likelihood"] = build_dataset({TARGET: (("row",), log_likelihoods)}, chain_count, {})
        # Add the free variables of `to_pymc()`.
        if fit.training_rows.training.summary.has_every_row and reports_every_column(fit):
            coords = parameters.get_model_coordinates(fit) | collect_coordinates(fit.blocks)
            groups["posterior"].update(build_dataset(draw_free_variables(fit), chain_count, coords))
    return xr.DataTree.from_dict(groups)


def build_extended_groups(fit: Fit, core_groups: xr.DataTree) -> dict[str, xr.DataTree]:
    """Build the groups that `extend_idata` adds: the prior, its log density and the predictive samples."""
    column_indices, posterior = select_reported_columns(fit), core_groups["posterior"].to_dataset()
    blocks = select_blocks(fit, column_indices)
    prior_blocks = prior_groups.draw_block_priors(fit, blocks)
    groups = _build_predictive_groups(fit, core_groups, blocks, prior_blocks) if fit.training_rows else {}
    groups["prior"] = prior_groups.build_prior_dataset(fit, prior_blocks, column_indices, posterior)
    groups["log_prior"] = prior_groups.build_log_prior_dataset(fit, correlate_blocks(fit, blocks), posterior)
    return {name: xr.DataTree(group) for name, group in groups.items()}


def _build_predictive_groups(
    fit: Fit, core_groups: xr.DataTree, blocks: list[BlockPosterior], prior_blocks: list[BlockPosterior]
) -> dict[str, xr.Dataset]:
    schema, chain_count, rng = fit.schema, fit.posterior.chains, create_rng(fit.seed, "predictive")
    row_indices = select_representative_rows(fit)
    rows = fit.require_training_rows("extend_idata").loo_evidence.rows[row_indices]
    values_per_column = len(rows) * fit.posterior.draw_count
    column_indices = select_reported_columns(fit)
    if len(column_indices) * values_per_column > MAX_REPLICATE_VALUES:
        column_indices = select_top_columns(fit, TOP_COLUMN_COUNT)
    value_count = values_per_column * int(np.isin(schema.parent_indices, column_indices).sum())
    check_draw_limit("The predictive samples", value_count, "Fit with fewer draws")

    log_likelihoods = core_groups["log_likelihood"][TARGET].to_numpy().reshape(-1, len(rows)).T
    labels = log_likelihood.draw_predictive_labels(fit, row_indices, log_likelihoods, rng)
    blocks, prior_blocks = (restrict_blocks(fit, entries, column_indices) for entries in (blocks, prior_blocks))
    proportions = prior_groups.draw_prior_proportions(fit)
    return {
        "posterior_predictive": replicates.build_replicate_dataset(
            schema, rows, column_indices, blocks, labels, chain_count, rng, fit
        ),
        "prior_predictive": build_prior_predictive_dataset(
            schema, rows, column_indices, prior_blocks, proportions, chain_count, rng
        ),
    }
