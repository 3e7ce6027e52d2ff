"""Selection of the columns to report, because the full posterior of a wide table would not fit in memory."""

import numpy as np

from bayesnb.families.protocols import SupportsQuadrature
from bayesnb.fitting.result import Fit
from bayesnb.inference.block_posterior import BlockPosterior, thin_draws
from bayesnb.utils.arrays import Floats, Ints, divide_or_zero

MAX_FULLY_REPORTED_COLUMNS, TOP_COLUMN_COUNT = 500, 100  # a wider table reports only its top columns
RANKING_DRAW_COUNT = 32


def select_reported_columns(fit: Fit, max_columns: int = TOP_COLUMN_COUNT) -> Ints:
    """Return the indices of all columns or, for a wide table, of the `max_columns` most informative columns."""
    return np.arange(len(fit.schema.columns)) if reports_every_column(fit) else select_top_columns(fit, max_columns)


def select_top_columns(fit: Fit, max_columns: int) -> Ints:
    """Return the sorted indices of the `max_columns` columns that best separate the classes."""
    schema, block_posteriors = fit.schema, fit.posterior.naive.block_posteriors
    if len(schema.columns) <= max_columns:
        return np.arange(len(schema.columns))
    variance_ratios = np.zeros(len(schema.columns))
    for block_posterior in block_posteriors:
        np.add.at(
            variance_ratios,
            schema.parent_indices[block_posterior.block.column_indices],
            _compute_variance_ratios(block_posterior),
        )
    return np.sort(np.argsort(-variance_ratios, kind="stable")[:max_columns])


def select_blocks(fit: Fit, column_indices: Ints) -> list[BlockPosterior]:
    """Return the posteriors, with all draws, of the blocks that contain the columns in `column_indices`.

    A thinned block is restricted to those columns; an unthinned block retains all of its columns.
    """
    selected_blocks = []
    for block_posterior in fit.posterior.naive.block_posteriors:
        indices = np.flatnonzero(
            np.isin(fit.schema.parent_indices[block_posterior.block.column_indices], column_indices)
        )
        if len(indices):
            selected_blocks.append(
                block_posterior.select_columns(indices) if block_posterior.is_thinned else block_posterior
            )
    return selected_blocks


def restrict_blocks(fit: Fit, block_posteriors: list[BlockPosterior], column_indices: Ints) -> list[BlockPosterior]:
    """Drop the columns outside `column_indices` from those of `block_posteriors` that can be split."""
    restricted = []
    for posterior in block_posteriors:
        is_selected = np.isin(fit.schema.parent_indices[posterior.block.column_indices], column_indices)
        if is_selected.any():
            is_split = isinstance(posterior.block, SupportsQuadrature) and not is_selected.all()
            restricted.append(posterior.select_columns(np.flatnonzero(is_selected)) if is_split else posterior)
    return restricted


def reports_every_column(fit: Fit) -> bool:
    is_thinned = any(block_posterior.is_thinned for block_posterior in fit.posterior.naive.block_posteriors)
    return not is_thinned or len(fit.schema.columns) <= MAX_FULLY_REPORTED_COLUMNS


def _compute_variance_ratios(block_posterior: BlockPosterior) -> Floats:
    """Compute the (column,) ratios of between-class to within-class variance."""
    variables = block_posterior.block.compute_variables(thin_draws(block_posterior.retained_draws, RANKING_DRAW_COUNT))
    medians = {name: np.median(values, axis=-1) for name, (_, values) in variables.items()}
    if "probability" not in medians:
        return divide_or_zero(medians["mean"].var(axis=0), np.square(medians["sd"]).mean(axis=0))
    level_counts = np.array([len(column.levels) for column in block_posterior.block.columns])
    level_ratios = divide_or_zero(medians["probability"].var(axis=0), medians["probability"].mean(axis=0))
    return np.add.reduceat(level_ratios, level_counts.cumsum() - level_counts)
