"""Prediction for rows with outliers, as a mixture over whether each outlier is a true extreme.

A *hypothesis* is a copy of the row in which each outlier is either at its bound or missing. Every source scores each
hypothesis as an ordinary row, and the draws are divided among the hypotheses by their posterior probabilities. So the
mean is the mixture of `preprocessing.contamination`, and an interval spans the hypotheses.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bayesnb.data.rows import Rows
from bayesnb.prediction import probabilities
from bayesnb.prediction.censoring import LooseLimits
from bayesnb.prediction.logits import Reducer
from bayesnb.prediction.posterior import Posterior
from bayesnb.preprocessing.contamination import Contamination, OutlierLikelihoods
from bayesnb.preprocessing.encoding import encode_bounds
from bayesnb.sources.base import Evidence
from bayesnb.utils.arrays import Floats, Ints, divide_or_zero
from bayesnb.utils.parallel import map_chunks

MAX_FACTORS = 3  # independent outliers in a row; the remainder are all true or all errors, as after a change of units
CERTAIN_ERROR_ODDS = 1000.0  # above these odds in every class, the hypothesis of a true extreme is not evaluated
IS_MISSING = np.arange(2**MAX_FACTORS)[:, None] >> np.arange(MAX_FACTORS) & 1 > 0  # (hypothesis, factor)
SEQUENCE_STEP = 3**0.5  # its multiples modulo 1 are evenly spread in every prefix of the draws
MAX_LOG_RATIO = 50.0
WEIGHT_DRAWS = 1000  # estimate the hypotheses' probabilities


@dataclass(frozen=True)
class Hypotheses:
    """The hypotheses of a chunk of rows, and the one that each draw takes."""

    rows: Rows  # one for each hypothesis
    logits: Floats  # (class, hypothesis, draw), including `outlier_evidence`
    outlier_evidence: Floats  # (class, hypothesis, column): ln odds_k of the outliers that are missing
    selected: Ints  # (row, draw): indices of hypotheses

    def select_draws(self, array: Floats) -> Floats:
        """Select (class, row, ..., draw) from a (class, hypothesis, ..., draw) `array`, or from its first draws."""
        draw_count = array.shape[-1]
        flat_indices = self.selected[:, :draw_count] * draw_count + np.arange(draw_count)
        flat = np.moveaxis(array, 1, -2).reshape(len(array), *array.shape[2:-1], -1)
        return np.moveaxis(flat.take(flat_indices, axis=-1), -2, 1)  # several times faster than `take_along_axis`


@dataclass(frozen=True)
class RobustPosterior(Posterior):
    """A `Posterior` under the contamination model."""

    contamination: Contamination | None = None  # None if the training outliers were not counted

    def separate_evidence(self, rows: Rows) -> tuple[Rows, list[Evidence]]:
        offsets = []
        if loose_limits := LooseLimits.from_rows(self, rows):
            rows, offsets = loose_limits.remaining_rows, [loose_limits.compute_evidence(self)]
        if self.contamination and self.contamination.rates.any():
            centre = self.contamination.compute_inlier_evidence(self.schema, rows)
            offsets.append(Evidence(centre, lambda *_: np.zeros((1, 1, 1), np.float32)))
        return rows, offsets

    def separate_contributions(self, rows: Rows, draw_count: int) -> tuple[Rows, Floats]:
        """Like `separate_evidence`, with the evidence split so that it broadcasts to (class, row, column, draw)."""
        contributions: Floats = np.zeros((1, 1, 1, 1))
        if loose_limits := LooseLimits.from_rows(self, rows):
            rows, contributions = loose_limits.remaining_rows, loose_limits.compute_contributions(self, draw_count)
        if self.contamination:
            rates = self.contamination.rates[:, None] * self.schema.compute_observed_mask(rows)
            evidence_per_rate = divide_or_zero(
                self.contamination.compute_inlier_evidence(self.schema, rows), rates.sum(axis=-1)
            )
            contributions = contributions + (evidence_per_rate[..., None] * rates)[..., None]
        return rows, contributions

    def reduce_logits(self, rows: Rows, reducer: Reducer) -> NDArray[Any]:
        return self._map_by_outliers(
            rows, partial(super().reduce_logits, reducer=reducer), lambda logits: reducer(logits.astype(float))
        )

    def summarise_draws(self, rows: Rows, reducer: Reducer) -> NDArray[Any]:
        return self._map_by_outliers(rows, partial(super().summarise_draws, reducer=reducer), reducer)

    def compute_mean(self, rows: Rows) -> Floats:
        return self._map_by_outliers(rows, super().compute_mean, probabilities.compute_mean)

    def compute_mean_and_interval(self, rows: Rows, prob: float) -> Floats:
        def summarise_logits(logits: Floats) -> Floats:
            means = probabilities.compute_mean(logits.copy())
            return probabilities.stack_mean_and_interval(means, probabilities.compute_interval(logits, prob))

        return self._map_by_outliers(rows, partial(super().compute_mean_and_interval, prob=prob), summarise_logits)

    def _map_by_outliers(
        self, rows: Rows, map_inliers: Callable[[Rows], NDArray[Any]], reducer: Reducer
    ) -> NDArray[Any]:
        """Apply `map_inliers` to the rows without outliers, and `reducer` to the mixed logits of the rest."""
        has_outlier = np.bincount(rows.list_outliers()[0], minlength=len(rows)) > 0
        if not has_outlier.any():
            return map_inliers(rows)
        outlier_rows = rows[has_outlier]

        def reduce_chunk(chunk: slice) -> NDArray[Any]:
            hypotheses = self.build_hypotheses(outlier_rows[chunk])
            return reducer(hypotheses.select_draws(hypotheses.logits))

        mixed = map_chunks(reduce_chunk, len(outlier_rows), self.log_proportion.size, min_chunk_size=16)
        results = np.empty((len(rows), *mixed.shape[1:]), mixed.dtype)
        results[has_outlier] = mixed
        if not has_outlier.all():
            results[~has_outlier] = map_inliers(rows[~has_outlier])
        return results

    def build_hypotheses(self, rows: Rows) -> Hypotheses:
        """Score every hypothesis about the outliers of `rows`, and assign each draw to one."""
        contamination = self.contamination or Contamination.create_empty(len(self.log_proportion), self.schema)
        outliers = contamination.compute_likelihoods(self.schema, rows)
        factors, leaders = _assign_factors(outliers, len(rows))
        is_valid = ~(IS_MISSING & (leaders < 0)[:, None]).any(axis=-1)  # (row, hypothesis of a row)
        indices = is_valid.cumsum().reshape(is_valid.shape) - 1  # an invalid hypothesis repeats the previous one

        hypothesis_rows = replace(rows, outliers=None)[is_valid.nonzero()[0]]
        outlier_evidence = np.zeros((len(self.log_proportion), len(hypothesis_rows), len(self.schema.columns)))
        outlier_indices, hypotheses = is_valid[outliers.row_indices].nonzero()
        positions = indices[outliers.row_indices[outlier_indices], hypotheses], outliers.column_indices[outlier_indices]
        is_missing = IS_MISSING[hypotheses, factors[outlier_indices]] | (factors[outlier_indices] < 0)
        bounds = encode_bounds(self.schema, rows.list_outliers()[2], outliers.column_indices)
        hypothesis_rows.values[positions] = np.where(is_missing, np.nan, bounds[outlier_indices])
        has_odds = np.isin(outlier_indices, leaders) | (factors[outlier_indices] < 0)
        outlier_evidence[:, *positions] = (is_missing & has_odds) * np.log(outliers.odds[outlier_indices].T)

        logits = self.map_rows(hypothesis_rows, lambda lazy: lazy.reduce_draws(lambda chunk: chunk.swapaxes(0, 1)))
        logits = logits.swapaxes(0, 1)
        log_means = np.log(probabilities.compute_mean(logits[..., :WEIGHT_DRAWS].astype(float)) + 1e-100)
        class_factors = outlier_evidence.sum(axis=-1).T
        logits += class_factors.T[..., None].astype(np.float32)
        log_weights = special.logsumexp(log_means + class_factors, axis=1)[indices]
        log_weights += _compute_log_scales(outliers, leaders, log_means[indices]) @ IS_MISSING.T
        cumulative = special.softmax(np.where(is_valid, log_weights, -np.inf), axis=1).cumsum(axis=1)
        uniform = (0.5 + SEQUENCE_STEP * np.arange(self.draw_count)) % 1
        selected = np.array([row[cdf[:-1].searchsorted(uniform)] for row, cdf in zip(indices, cumulative, strict=True)])
        return Hypotheses(hypothesis_rows, logits, outlier_evidence, selected)


def _assign_factors(outliers: OutlierLikelihoods, row_count: int) -> tuple[Ints, Ints]:
    """Return each outlier's factor (-1 for a certain error), and each (row, factor)'s first outlier (-1 if none)."""
    is_certain = (outliers.ramp == 1) & (outliers.odds.min(axis=1) > CERTAIN_ERROR_ODDS)
    order = np.lexsort([-outliers.ramp * outliers.odds.max(axis=1), is_certain, outliers.row_indices])
    ranks = order.argsort() - outliers.row_indices.searchsorted(outliers.row_indices)
    leaders, is_leader = np.full((row_count, MAX_FACTORS), -1), (ranks < MAX_FACTORS) & ~is_certain
    leaders[outliers.row_indices[is_leader], ranks[is_leader]] = np.flatnonzero(is_leader)
    return np.where(is_certain, -1, np.minimum(ranks, MAX_FACTORS - 1)), leaders


def _compute_log_scales(outliers: OutlierLikelihoods, leaders: Ints, log_means: Floats) -> Floats:
    """Compute the (row, factor) log weights of a missing outlier, from (row, hypothesis, class) log probabilities.

    The likelihood is L_k + t odds_k, where L_k is the ratio of the probabilities with and without the outlier, divided
    by its maximum. t rises from 0 to 1 so that the log likelihood of the most affected class is linear in the ramp.
    """
    if not len(outliers.ramp):
        return np.zeros(leaders.shape)
    is_possible = log_means[:, :1] + log_means[:, 2 ** np.arange(MAX_FACTORS)] > 2 * np.log(1e-99)
    log_ratios = np.where(is_possible, log_means[:, :1] - log_means[:, 2 ** np.arange(MAX_FACTORS)], np.nan)
    log_maxima = np.nanmax(log_ratios, axis=-1)
    log_odds = np.log(outliers.odds[leaders]) - log_ratios + log_maxima[..., None]
    total_change = np.logaddexp(0, np.minimum(np.nanmax(log_odds, axis=-1), MAX_LOG_RATIO))
    return log_maxima + np.log(np.expm1(outliers.ramp[leaders] * total_change) / np.expm1(total_change) + 1e-300)
