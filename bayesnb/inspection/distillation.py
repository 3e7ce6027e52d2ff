"""Distillation of a model into whole points.

A small table would let the points overfit, but the model can label any row. So they are fitted to synthetic rows, which
perturb the real ones along the directions in which their nearest neighbours differ.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn.neighbors import NearestNeighbors

from bayesnb.data.parsing import ParsedTable
from bayesnb.inspection.bins import Bins, build_bins
from bayesnb.prediction.posterior import Posterior
from bayesnb.preprocessing.encoding import encode_table
from bayesnb.preprocessing.schema import Schema
from bayesnb.utils.arrays import Floats, Ints, create_rng
from bayesnb.utils.softmax import fit_logistic_regression

MAX_COLUMNS = 12
MAX_CANDIDATE_COLUMNS = 100
SYNTHETIC_ROWS, MAX_SYNTHETIC_VALUES = 2000, 3_000_000
NEIGHBOUR_COUNT = 10
# Fractions of the difference between two neighbours. At √½, a row moves as far as neighbours lie from their mean.
TRAINING_JITTER, TEST_JITTER = 0.4, 0.5**0.5
COEFFICIENT_SD = 2.0  # prior sd, in log odds
MAX_POINTS = (3, 4, 6, 8, 10, 15, 20)  # scales to try: the points of the column with the widest range
# A simpler scorecard is preferred if its mean absolute error is below the first, or within the second of the best.
NEGLIGIBLE_ERROR, ERROR_TOLERANCE = 0.015, 0.003
COMMON_OUTCOME_VARIANCE = 0.1  # p (1 - p) of a class of about 11%


@dataclass(frozen=True)
class Item:
    """A column of a scorecard."""

    bins: Bins
    points: Ints  # (bin,)

    @property
    def name(self) -> str:
        return self.bins.name

    def list_points(self) -> list[tuple[str, int]]:
        return self.bins.label_points(self.points)


@dataclass(frozen=True)
class PointsModel:
    """logit(risk) = intercept + slope × total."""

    items: tuple[Item, ...]
    intercept: float
    slope: float

    def compute_totals(self, table: ParsedTable) -> Ints:
        item_points = (item.points[item.bins.assign_rows(table)] for item in self.items)
        return sum(item_points, np.zeros(len(table.values), dtype=int))

    def compute_risks(self, totals: Ints) -> Floats:
        return special.expit(self.intercept + self.slope * totals)


@dataclass(frozen=True)
class Candidate:
    """A column's basis, evaluated on the synthetic rows."""

    bins: Bins
    basis: Floats  # (bin, function)
    bin_indices: Ints  # (row,)

    @classmethod
    def from_rows(cls, bins: Bins, rows: ParsedTable) -> Candidate:
        bin_indices = bins.assign_rows(rows)
        return cls(bins, bins.build_basis(bin_indices), bin_indices)

    @cached_property
    def design(self) -> Floats:
        return self.basis[self.bin_indices]


def distil_points(
    posterior: Posterior,
    class_index: int,
    table: ParsedTable,
    word_counts: sparse.csr_array | None,
    column_indices: list[int],
    max_count: int | None,
) -> tuple[PointsModel, float, float, float]:
    """Fit points to the probability of a class, and return them, their mean and maximum errors, and the mean risk.

    At most `max_count` of `column_indices` are selected. If that is None, all are used. With many columns, the mean
    error on `table` is optimistic, so it is replaced by that on further synthetic rows if that is larger.
    """

    schema, rng = posterior.schema, create_rng(0, "scorecard")

    def label_rows(rows: ParsedTable, base_indices: Ints | slice) -> tuple[ParsedTable, Floats]:
        words = None if word_counts is None else word_counts[base_indices]
        encoded = encode_table(schema, rows, pd.RangeIndex(len(rows.values)), words)
        return rows, posterior.compute_mean(encoded.rows)[:, class_index]

    _, real_risks = label_rows(table, slice(None))
    synthetic, risks = label_rows(*_synthesise_rows(schema, table, TRAINING_JITTER, rng))
    if max_count is not None and len(column_indices) > MAX_CANDIDATE_COLUMNS:
        covariances = (real_risks - real_risks.mean()) @ _compute_ranks(table)[:, column_indices]
        order = np.argsort(-np.abs(covariances), kind="stable")
        column_indices = [column_indices[index] for index in order[:MAX_CANDIDATE_COLUMNS]]
    all_bins = (bins for index in column_indices for bins in build_bins(schema.columns[index], table))
    candidates = [Candidate.from_rows(bins, synthetic) for bins in all_bins]
    if max_count is not None:
        candidates = _select_candidates(candidates, risks, max_count)
    model = _round_points(candidates, _fit_log_odds(candidates, risks)[0], synthetic, risks)

    real_errors, test_errors = (
        np.abs(model.compute_risks(model.compute_totals(rows)) - row_risks)
        for rows, row_risks in ((table, real_risks), label_rows(*_synthesise_rows(schema, table, TEST_JITTER, rng)))
    )
    mean_error = max(float(real_errors.mean()), float(test_errors.mean()))
    return model, mean_error, float(real_errors.max()), float(real_risks.mean())


def compute_error_scale(mean_risk: float) -> float:
    """Return the factor on each limit of the mean error. For a rare class, a constant would meet unscaled limits."""
    return min(mean_risk * (1 - mean_risk) / COMMON_OUTCOME_VARIANCE, 1)


def _compute_ranks(table: ParsedTable) -> Floats:
    """Return (row, column) ranks in (-0.5, 0.5], which are 0 for a missing value."""
    return (pd.DataFrame(table.values).rank(pct=True) - 0.5).fillna(0).to_numpy()


def _synthesise_rows(
    schema: Schema, table: ParsedTable, jitter: float, rng: np.random.Generator
) -> tuple[ParsedTable, Ints]:
    """Return synthetic rows, and the index of the real row that each is based on.

    The numbers move by `jitter` times the difference between two neighbours, which preserves their correlations. Any
    other value is replaced by a neighbour's, with probability `jitter`.
    """
    row_count, column_count = table.values.shape
    synthetic_count = int(np.clip(MAX_SYNTHETIC_VALUES // column_count, 200, SYNTHETIC_ROWS))
    base_indices = np.resize(rng.permutation(row_count), synthetic_count)
    pool = base_indices[:row_count]  # every row, or a sample of a long table
    search = NearestNeighbors(n_neighbors=min(NEIGHBOUR_COUNT, len(pool)), algorithm="brute")
    ranks = _compute_ranks(table.select_rows(pool))
    neighbours = pool[search.fit(ranks).kneighbors(ranks, return_distance=False)]
    choices = rng.integers(neighbours.shape[1], size=(2, synthetic_count))
    first, second = neighbours[np.arange(synthetic_count) % len(pool), choices]

    directions, discrete_values = table.censoring_directions, schema.discrete_values
    numbers = table.values.copy() if directions is None else np.where(directions == 0, table.values, np.nan)
    for column, values in zip(schema.columns, numbers.T, strict=True):
        is_discrete = column.levels or column.input_family or column.family.needs_value_counts
        values[bool(is_discrete) | np.isin(values, discrete_values.get(column.name, ()))] = np.nan
    moved = numbers[base_indices] + jitter * (numbers[first] - numbers[second])
    moved = moved.clip(np.fmin.reduce(numbers), np.fmax.reduce(numbers))
    parents = np.where(np.isnan(moved) & (rng.random(moved.shape) < jitter), first[:, None], base_indices[:, None])
    synthetic = replace(
        table,
        values=np.where(np.isnan(moved), np.take_along_axis(table.values, parents, axis=0), moved),
        censoring_directions=None if directions is None else np.take_along_axis(directions, parents, axis=0),
    )
    return synthetic, base_indices


def _fit_log_odds(candidates: list[Candidate], risks: Floats) -> tuple[list[Floats], Floats]:
    """Fit an additive logistic model. Return each column's (bin,) log odds, and the (row,) fitted risks."""
    design = np.column_stack([*(candidate.design for candidate in candidates), np.ones(len(risks))])
    prior_sd = np.append(np.full(design.shape[1] - 1, COEFFICIENT_SD), 10)
    coefficients, _ = fit_logistic_regression(design, risks, prior_sd=prior_sd)
    segments = np.split(coefficients, np.cumsum([candidate.basis.shape[1] for candidate in candidates]))
    log_odds: list[Floats] = [
        candidate.basis @ segment for candidate, segment in zip(candidates, segments, strict=False)
    ]
    return log_odds, special.expit(design @ coefficients)


def _select_candidates(candidates: list[Candidate], risks: Floats, max_count: int) -> list[Candidate]:
    """Select columns by forward stepwise regression, and return the shortest prefix that is about as good as all."""
    selected, remaining, errors = list[Candidate](), list(candidates), []
    fitted = np.full(len(risks), risks.mean())
    while remaining and len(selected) < max_count:
        # The score test: the gain of one Newton step, after projecting out the selected columns.
        roots = np.sqrt(fitted * (1 - fitted))[:, None]
        span, _ = np.linalg.qr(roots * np.column_stack([np.ones(len(risks)), *(column.design for column in selected)]))
        gains = []
        for design in (candidate.design for candidate in remaining):
            weighted, gradient = roots * design, (risks - fitted) @ design
            projections = span.T @ weighted
            information = (
                weighted.T @ weighted - projections.T @ projections + np.eye(len(gradient)) / COEFFICIENT_SD**2
            )
            gains.append(gradient @ np.linalg.solve(information, gradient))
        selected.append(remaining.pop(int(np.argmax(gains))))
        _, fitted = _fit_log_odds(selected, risks)
        errors.append(np.abs(fitted - risks).mean())
    return selected[: 1 + _find_simplest(errors, risks)]


def _round_points(
    candidates: list[Candidate], log_odds: list[Floats], table: ParsedTable, risks: Floats
) -> PointsModel:
    """Round the log odds to whole points from 0, on the coarsest scale that is about as good as the finest."""
    widest_range = max(*(float(np.ptp(values)) for values in log_odds), 1.0)
    models, errors = [], []
    for max_points in MAX_POINTS:
        points = (((values - values.min()) * max_points / widest_range).round().astype(int) for values in log_odds)
        items = (Item(candidate.bins, values) for candidate, values in zip(candidates, points, strict=True))
        model = PointsModel(tuple(item for item in items if item.points.any()), 0, 0)
        totals = model.compute_totals(table)
        design = np.column_stack([np.ones(len(totals)), totals - totals.mean()])
        (intercept, slope), _ = fit_logistic_regression(design, risks, prior_sd=10.0)
        models.append(replace(model, intercept=float(intercept - slope * totals.mean()), slope=float(slope)))
        errors.append(np.abs(models[-1].compute_risks(totals) - risks).mean())
    return models[_find_simplest(errors, risks)]


def _find_simplest(errors: Sequence[Any], risks: Floats) -> int:
    scale = compute_error_scale(float(risks.mean()))
    return int(np.argmax(np.array(errors) <= max(min(errors) + scale * ERROR_TOLERANCE, scale * NEGLIGIBLE_ERROR)))
