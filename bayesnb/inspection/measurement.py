"""Expected value of information from measuring each missing column of a row.

Let p_k be the row's class probabilities, and q_k(v) the probability of measuring v in class k. The gain is

    risk(p) - Σ_v risk(p_k q_k(v))

where the risk of joint probabilities is their sum times their entropy, or their minimum expected cost.
q_k is the column's marginal density in class k, times the covariance source's ratio of conditional to marginal density.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesnb.data.parsing import parse_table
from bayesnb.data.rows import Rows
from bayesnb.families.input_families import Circular, MultiSelect
from bayesnb.families.protocols import SupportsQuadrature
from bayesnb.inference.block_posterior import thin_draws
from bayesnb.prediction import density, probabilities
from bayesnb.prediction.posterior import Posterior
from bayesnb.preprocessing.encoding import EncodedTable, encode_table
from bayesnb.preprocessing.outlier_bounds import OutlierBounds
from bayesnb.preprocessing.schema import Schema
from bayesnb.sources.protocols import SupportsConditioning
from bayesnb.utils.arrays import Bools, Floats, Ints, create_rng, divide_or_zero, log_normalise

QUANTILE_COUNT = 32  # outcomes that discretise a continuous column
SIMULATED_DRAW_COUNT, SIMULATED_ROW_COUNT = 128, 8  # per class, to estimate those quantiles
SELECTION_COUNT = 512  # simulated answers to a multi-select column
MAX_CHUNK_ELEMENTS = 2**22  # rows × outcomes × encoded columns evaluated at a time


@dataclass(frozen=True)
class Outcomes:
    """The possible results of measuring a column."""

    encoded_indices: Ints  # the column and its point-mass indicator
    values: Floats  # (outcome, encoded column)
    log_probabilities: Floats  # (class, outcome), not conditioned on the rest of the row


def rank_measurements(posterior: Posterior, encoded: EncodedTable, costs: Floats | None = None) -> pd.DataFrame:
    """Compute the expected `gain` by row and missing column, in descending order within each row.

    The gain is in nats or, given (true class, predicted class) `costs`, is the reduction in expected cost.
    """
    schema, rows = posterior.schema, encoded.rows
    class_probabilities = posterior.reduce_logits(rows, probabilities.compute_mean).T
    is_missing = _find_missing_values(schema, rows)
    gains = np.zeros(is_missing.shape)
    for column_index in np.flatnonzero(is_missing.any(axis=0)).tolist():
        outcomes, missing_rows = _build_outcomes(posterior, column_index), np.flatnonzero(is_missing[:, column_index])
        element_count = len(missing_rows) * len(outcomes.values) * len(schema.encoded_columns)
        for chunk in np.array_split(missing_rows, min(1 + element_count // MAX_CHUNK_ELEMENTS, len(missing_rows))):
            joint_probabilities = class_probabilities[:, chunk, None] * _condition_outcomes(
                posterior, rows[chunk], outcomes
            )
            gains[chunk, column_index] = _compute_risk(class_probabilities[:, chunk], costs) - _compute_risk(
                joint_probabilities, costs
            ).sum(axis=-1)

    row_indices, column_indices = np.nonzero(is_missing)
    gain = gains[row_indices, column_indices].clip(min=0)  # negative only through rounding error
    order = np.lexsort((-gain, row_indices))
    labels = [
        encoded.index.to_flat_index()[row_indices[order]],
        np.array(schema.names, dtype=object)[column_indices[order]],
    ]
    return pd.DataFrame({"gain": gain[order]}, pd.MultiIndex.from_arrays(labels, names=["row", "column"]))


def _compute_risk(joint_probabilities: Floats, costs: Floats | None) -> Floats:
    """Compute the risk of (class, ...) probabilities, which need not sum to 1."""
    if costs is None:
        return special.entr(joint_probabilities).sum(axis=0) - special.entr(joint_probabilities.sum(axis=0))
    return np.tensordot(costs.T, joint_probabilities, 1).min(axis=0)


def _find_missing_values(schema: Schema, rows: Rows) -> Bools:
    """Return a (row, column) mask. A value at a point mass is observed; an informative missing value is missing."""
    is_missing = np.isnan(rows.values[:, : len(schema.columns)])
    for indicator_index, point_masses in enumerate(schema.point_masses, len(schema.columns)):
        is_missing[:, point_masses.column_index] &= ~(rows.values[:, indicator_index] < len(point_masses.values))
    return is_missing


def _condition_outcomes(posterior: Posterior, rows: Rows, outcomes: Outcomes) -> Floats:
    """Compute (class, row, outcome): q_k(v) ∝ p_k(v) × c_k(x, v) / c_k(v), with c the covariance source's density."""
    log_probabilities, outcome_count = outcomes.log_probabilities[:, None], len(outcomes.values)
    if covariance := next((source for source in posterior.sources if isinstance(source, SupportsConditioning)), None):
        # An appended row of missing values gives the marginal density c_k(v).
        values = np.vstack([rows.values, np.full(rows.values.shape[1], np.nan)]).repeat(outcome_count, axis=0)
        values[:, outcomes.encoded_indices] = np.tile(outcomes.values, (len(rows) + 1, 1))
        directions = (
            None
            if rows.censoring_directions is None
            else np.pad(rows.censoring_directions, ((0, 1), (0, 0))).repeat(outcome_count, axis=0)
        )
        log_densities = covariance.compute_joint_log_density(Rows.from_unlabelled(values, directions)).reshape(
            len(log_probabilities), -1, outcome_count
        )
        log_probabilities = log_probabilities + log_densities[:, :-1] - log_densities[:, -1:]
    return np.exp(log_normalise(log_probabilities, axis=-1))


def _build_outcomes(posterior: Posterior, column_index: int) -> Outcomes:
    schema, class_count = posterior.schema, len(posterior.log_proportion)
    column = schema.columns[column_index]
    if isinstance(column.input_family, MultiSelect):
        return _simulate_selections(posterior, column_index)
    # Levels and point masses have probabilities, not densities.
    discrete_values: list[Any] = list(schema.discrete_values.get(column.name, column.levels))
    grid, grid_weights = (
        (np.zeros(0), np.zeros(0)) if column.levels else _simulate_quantiles(posterior, column_index, discrete_values)
    )
    if isinstance(family := column.input_family, Circular) and family.is_folded:
        grid, grid_weights = np.append(grid, family.reflect_values(grid)), np.tile(grid_weights / 2, 2)
    values = [*discrete_values, *(grid + column.offset)]
    likelihoods = density.evaluate_column_density(posterior, column.name, values).mean(axis=-1)

    # The grid points are equiprobable under the pooled distribution, which converts their densities to probabilities.
    pooled_likelihoods = likelihoods.mean(axis=0)
    continuous_mass = np.maximum(1 - pooled_likelihoods[: len(discrete_values)].sum(), 0)
    likelihoods[:, len(discrete_values) :] *= divide_or_zero(
        grid_weights * continuous_mass, pooled_likelihoods[len(discrete_values) :]
    )

    column_schema = replace(
        schema.select_columns([column_index]), outlier_bounds=OutlierBounds.create_unbounded(class_count, 1)
    )
    table = pd.DataFrame({column.name: values})
    encoded = encode_table(column_schema, parse_table(table, {column.name: column.input_kind}), table.index)
    return Outcomes(
        np.flatnonzero(schema.parent_indices == column_index), encoded.rows.values, np.log(likelihoods + 1e-300)
    )


def _simulate_selections(posterior: Posterior, column_index: int) -> Outcomes:
    """Return answers to a multi-select column, simulated from the pooled classes, with importance weights by class."""
    column, rng = posterior.schema.columns[column_index], create_rng(0, "outcomes")
    rates = density.evaluate_column_density(posterior, column.name, column.levels).mean(axis=-1)  # (class, option)
    simulated = rng.random((SELECTION_COUNT, rates.shape[1])) < rates[np.arange(SELECTION_COUNT) % len(rates)]
    selections, counts = np.unique(simulated, axis=0, return_counts=True)
    log_likelihoods = np.log(np.where(selections, rates[:, None], 1 - rates[:, None]) + 1e-300).sum(axis=-1)
    encoded_indices = posterior.schema.recoded_indices[column_index]
    return Outcomes(encoded_indices, 1.0 * selections, log_normalise(log_likelihoods, axis=0) + np.log(counts))


def _simulate_quantiles(posterior: Posterior, column_index: int, point_masses: list[float]) -> tuple[Floats, Floats]:
    """Return the distinct quantiles of the pooled classes, excluding `point_masses`, and the probability of each."""
    block_posterior = next(
        candidate for candidate in posterior.naive.block_posteriors if column_index in candidate.block.column_indices
    )
    if isinstance(block_posterior.block, SupportsQuadrature):
        block_posterior = block_posterior.select_columns(
            np.flatnonzero(block_posterior.block.column_indices == column_index)
        )
    index_in_block = block_posterior.block.column_indices.tolist().index(column_index)
    labels = np.arange(block_posterior.block.class_count).repeat(SIMULATED_ROW_COUNT)
    simulated_values = block_posterior.block.simulate_values(
        thin_draws(block_posterior.draws, SIMULATED_DRAW_COUNT), labels, create_rng(0, "outcomes")
    )[:, index_in_block]
    quantiles = np.quantile(simulated_values, (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT, method="nearest")
    grid, counts = np.unique(quantiles[np.isfinite(quantiles) & ~np.isin(quantiles, point_masses)], return_counts=True)
    return grid, divide_or_zero(counts, counts.sum())
