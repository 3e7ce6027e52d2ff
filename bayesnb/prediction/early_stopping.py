"""Summaries of each row's probabilities from only as many draws as the width of its posterior requires.

The mean of a row's logits over all draws has a closed form, because each source's deviations average 0. The first n
draws are shifted to have that mean, which cancels the first-order Monte Carlo error of a mean probability. What remains
is the error of the curvature, which is proportional to the variance of the logits and not to their sd.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bayesnb.prediction import probabilities
from bayesnb.prediction.logits import LazyLogits, Reducer
from bayesnb.utils.arrays import Floats, Ints

TOLERANCE = 0.001  # maximum standard error of a probability, relative to its mean over all draws
PILOT_DRAWS = 64  # estimate the sd of the logits, which sets a row's draw count
MIN_INTERVAL_DRAWS = 500  # for quantiles, whose error the shift doesn't reduce
DRAW_COUNTS = (PILOT_DRAWS, 128, 256, MIN_INTERVAL_DRAWS, 1000, 2000)  # few, so that many rows share each
TAIL_SDS, TAIL_PROBABILITY = 4.0, 1 / 48  # a two-point bound on the tails, which the pilot draws may have missed
MIXTURE_TAIL_FACTOR = 4.0  # weights that vary between draws, as in a model average, make the tails heavier
DOMINANT_FRACTION = 0.9  # of the sum of the weights
MIN_PILOT_COUNT = 4  # a kind of draw that is expected less often in the pilot is accounted for separately
MAX_SHIFT = 0.25  # in log odds; larger shifts fade out
MIN_CONFIDENCE = 0.99  # below this probability, a row whose logits vary widely needs most draws anyway


class Pilot(NamedTuple):
    """Estimates from the first draws of each row."""

    draw_counts: Ints  # (row,)
    means: Floats  # (row, class): probabilities
    linear_variance: Floats  # (row,): of a probability's first-order term, which the shift cancels
    residual_variance: Floats  # (row,): of the rest


@dataclass(frozen=True)
class EarlyStopping:
    """The summaries of one chunk of rows. A row's draw count depends on that row alone."""

    logits: LazyLogits
    tolerance: float

    def compute_mean(self) -> Floats:
        """Compute the (row, class) mean probabilities."""
        pilot = self._pilot
        draw_counts = self._count_mean_draws(pilot)
        means, pending_rows = pilot.means.copy(), np.flatnonzero(draw_counts > pilot.draw_counts)
        if len(pending_rows):
            means[pending_rows] = self._reduce_rows(probabilities.compute_mean, pending_rows, draw_counts[pending_rows])
        return means

    def summarise_draws(self, reducer: Reducer) -> NDArray[Any]:
        """Apply `reducer` to enough draws of each row for an unshifted mean, and so for its dispersion."""
        variance = self._pilot.linear_variance + self._pilot.residual_variance
        draw_counts = self._count_draws(variance, self.tolerance**2, MIN_INTERVAL_DRAWS)
        return self._reduce_rows(reducer, np.arange(len(self.logits)), draw_counts)

    def _count_mean_draws(self, pilot: Pilot) -> Ints:
        # The closed-form mean omits the sample covariance of the weights and the deviations.
        fixed_variance = self._weight_variance_fraction * pilot.linear_variance / self.logits.draw_count
        return self._count_draws(pilot.residual_variance, self.tolerance**2 - fixed_variance, PILOT_DRAWS)

    def _count_draws(self, variance: Floats, max_error_variance: Floats | float, min_count: int) -> Ints:
        """Solve for n: the mean of n out of N draws has the error variance σ² (1/n - 1/N) around the mean of all."""
        total = self.logits.draw_count
        required = 1 / (np.maximum(max_error_variance, 0) / np.maximum(variance, 1e-30) + 1 / total)
        choices = np.array([*(count for count in DRAW_COUNTS if min_count <= count < total), total])
        return choices[choices[:-1].searchsorted(required)]

    def _reduce_rows(self, reducer: Reducer, row_indices: Ints, draw_counts: Ints) -> NDArray[Any]:
        return self.logits.reduce_chunks(
            lambda logits, rows: reducer(self._shift(logits, rows)), row_indices, draw_counts
        )

    def _shift(self, logits: Floats, row_indices: Ints) -> Floats:
        """Shift a prefix of the draws in place, so that it has the mean of all draws."""
        if logits.shape[-1] < self.logits.draw_count:
            with np.errstate(invalid="ignore"):  # a class whose proportion is 0 has ln π = -inf
                shifts = self._mean_logits[:, row_indices] - _average_draws(logits)
                shifts -= shifts[self._mean_logits[:, row_indices].argmax(axis=0), np.arange(len(row_indices))]
            shifts = np.where(np.isfinite(shifts), shifts, 0).clip(-100, 100)
            # A large shift comes from a long tail of the logits, and would scale a small probability by its error.
            logits += (shifts / (1 + np.square(np.square(shifts / MAX_SHIFT))))[..., None]
        return logits

    @cached_property
    def _mean_logits(self) -> Floats:
        return self.logits.compute_mean_logits()

    @cached_property
    def _weight_variance_fraction(self) -> Floats:
        """The (row,) fraction of the variance of weight × deviation that is due to the variation of the weights."""
        weights = self.logits.weights
        return self.logits.knot_coefficients @ (weights.var(axis=-1).sum(1) / np.square(weights).mean(axis=-1).sum(1))

    @cached_property
    def _pilot(self) -> Pilot:
        row_count, first_count = len(self.logits), min(PILOT_DRAWS, self.logits.draw_count)
        pilot = self._estimate_variances(np.arange(row_count), np.full(row_count, first_count))
        # One outlying draw would distort the shift of a short prefix, so each longer one is checked in turn.
        while True:
            draw_counts = self._count_mean_draws(pilot)
            row_indices = np.flatnonzero((draw_counts > pilot.draw_counts) & (draw_counts <= MIN_INTERVAL_DRAWS))
            if not len(row_indices):
                break
            for values, update in zip(
                pilot, self._estimate_variances(row_indices, draw_counts[row_indices]), strict=True
            ):
                values[row_indices] = update

        # The bound on the tails is loose for a large margin, which the weights skew away from 0. More draws can tell.
        is_confident = pilot.means.max(axis=1) > MIN_CONFIDENCE
        row_indices = np.flatnonzero(
            is_confident & (pilot.residual_variance > 2 * MIN_INTERVAL_DRAWS * self.tolerance**2)
        )
        if len(row_indices) and self.logits.draw_count > MIN_INTERVAL_DRAWS:
            pilot.draw_counts[row_indices] = MIN_INTERVAL_DRAWS
            statistics = self._reduce_rows(_compute_mean_and_variance, row_indices, pilot.draw_counts[row_indices])
            pilot.means[row_indices], pilot.residual_variance[row_indices] = statistics[:, :-1], statistics[:, -1]
            pilot.linear_variance[row_indices] = 0
        return pilot

    def _estimate_variances(self, row_indices: Ints, draw_counts: Ints) -> Pilot:
        """Bound the variances by the sd of the logits."""
        best_classes = self._mean_logits.argmax(axis=0)

        def summarise_chunk(logits: Floats, chunk_rows: Ints) -> Floats:
            logits -= logits[best_classes[chunk_rows], np.arange(len(chunk_rows))]
            with np.errstate(invalid="ignore", over="ignore"):
                deviations = logits - _average_draws(logits)[..., None]
                variances = np.vecdot(deviations, deviations).T / logits.shape[-1]
            return np.stack([probabilities.compute_mean(self._shift(logits, chunk_rows)), variances], axis=1)

        statistics = self.logits.reduce_chunks(summarise_chunk, row_indices, draw_counts)
        means, sds = statistics[:, 0], np.sqrt(np.nan_to_num(statistics[:, 1].T, posinf=1e38))
        linear_variance, residual_variance = _bound_variances(self._mean_logits[:, row_indices].astype(float), sds)
        residual_variance *= 1 + MIXTURE_TAIL_FACTOR * self._weight_variance_fraction[row_indices]
        return Pilot(draw_counts, means, linear_variance, residual_variance + self._subset_variance[row_indices])

    @cached_property
    def _subset_variance(self) -> Floats:
        """The (row,) residual variance from the draws that one source dominates, if they are too rare for the pilot."""
        weights, variance = self.logits.weights[-1], np.zeros(len(self.logits))
        central = special.softmax(self._mean_logits, axis=0)
        for is_dominant in weights > DOMINANT_FRACTION * weights.sum(axis=0):
            if 0 < (frequency := is_dominant.mean()) < MIN_PILOT_COUNT / PILOT_DRAWS:
                logits = self.logits.compute_mean_logits(is_dominant)
                with np.errstate(invalid="ignore"):
                    changes = np.nan_to_num(logits - self._mean_logits)
                linearised = central * (1 + changes - (central * changes).sum(axis=0))
                variance += frequency * np.square(special.softmax(logits, axis=0) - linearised).max(axis=0)
        return variance


def _compute_mean_and_variance(logits: Floats) -> Floats:
    """Compute (row, class + 1): the mean probabilities, then the largest conservative variance of any class's.

    A probability that varies widely relative to its distance from 0 or 1 has a long tail, which a sample tends to miss.
    The variance v around the mean p is therefore inflated to v (1 + v / (p (1 - p))²).
    """
    draws = probabilities.apply_softmax(logits)
    means = _average_draws(draws).astype(float)
    draws -= means.astype(draws.dtype)[..., None]
    variances = np.vecdot(draws, draws) / draws.shape[-1]
    max_variances = means * (1 - means) + 1e-6  # the offset exceeds single-precision rounding error
    inflated_variances = variances * (1 + variances / max_variances**2)
    return np.column_stack([(means / means.sum(axis=0)).T, inflated_variances.max(axis=0)])


def _average_draws(logits: Floats) -> Floats:
    """Average the last axis. A dot product is several times faster than `mean` on a short axis."""
    return logits @ np.full(logits.shape[-1], 1 / logits.shape[-1], logits.dtype)


def _bound_variances(mean_logits: Floats, sds: Floats) -> tuple[Floats, Floats]:
    """Bound the (row,) variances of any probability's linear and nonlinear terms.

    `sds` are those of the (class, row) margins to the best class, whose probability absorbs the others' errors.
    """
    margins = mean_logits - mean_logits.max(axis=0)
    log_odds = margins - np.log(np.maximum(np.exp(margins).sum(axis=0) - np.exp(margins), 1e-15))
    central = special.expit(log_odds)
    slopes = central * (1 - central) * sds
    linear_sd = np.maximum(central.max(axis=0) * (central * sds).sum(axis=0), slopes.max(axis=0))
    curvatures = [special.expit(log_odds + z * sds) - central - z * slopes for z in (-TAIL_SDS, TAIL_SDS)]
    return linear_sd**2, TAIL_PROBABILITY * np.square(curvatures).max(axis=0).sum(axis=0)
