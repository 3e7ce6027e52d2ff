"""Conformal prediction sets, calibrated on the leave-one-out probabilities of the training rows."""

from dataclasses import dataclass

import numpy as np

from bayesnb.prediction.probabilities import compute_log_mean
from bayesnb.stacking.leave_one_out import LooEvidence, StackingWeights
from bayesnb.utils.arrays import Bools, Floats, Ints, divide_or_zero, log_normalise
from bayesnb.utils.parallel import map_chunks

LOO_DRAWS = 128
COVERAGE_TOLERANCE = 1e-9  # absorbs rounding error, so that 9 rows suffice for coverage=0.9


@dataclass(frozen=True)
class ConformalCalibration:
    """Leave-one-out probabilities of the training rows, sorted by the probability of the true class."""

    log_probabilities: Floats  # (row, class)
    labels: Ints
    weights: Floats
    class_proportions: Floats  # (class,): the class proportions under which log_probabilities were computed

    @classmethod
    def from_loo_probabilities(
        cls, log_probabilities: Floats, labels: Ints, weights: Floats, proportions: Floats
    ) -> ConformalCalibration:
        order = log_probabilities[np.arange(len(labels)), labels].argsort()
        return cls(log_probabilities[order], labels[order], weights[order], proportions)

    @property
    def effective_weights(self) -> Floats:
        """(row,): each row's contribution to the effective sample size of its class.

        Subsampling a long table downweights a rare class without reducing its row count. Each class is therefore
        rescaled up to the typical weight of the entire sample, Σ w² / Σ w, capped at 1.
        """
        typical_weight = min(1.0, float(divide_or_zero(self.weights @ self.weights, self.weights.sum())))
        typical_class_weights = divide_or_zero(
            np.bincount(self.labels, self.weights**2), np.bincount(self.labels, self.weights)
        )
        return self.weights * np.maximum(divide_or_zero(typical_weight, typical_class_weights), 1)[self.labels]

    def compute_probabilities(self, proportions: Floats) -> Floats:
        """Compute the (row, class) probabilities under the class `proportions`, by Bayes' rule."""
        with np.errstate(divide="ignore"):
            return np.exp(log_normalise(self.log_probabilities + np.log(proportions / self.class_proportions), axis=1))

    def find_pooled_classes(self, coverage: float) -> Bools:
        """Return a (class,) mask of the classes with too few rows for a class-specific threshold.

        n calibration rows guarantee a coverage of at most n / (n + 1).
        """
        return ~_has_enough_rows(
            np.bincount(self.labels, self.effective_weights, len(self.class_proportions)), coverage
        )

    def compute_sets(
        self, probabilities: Floats, coverage: float, proportions: Floats, per_class: bool = True
    ) -> Bools:
        """Compute (row, class) prediction sets from `probabilities` under the class `proportions`.

        Coverage is class-conditional if `per_class` is true, and marginal otherwise. A set always contains the most
        probable class, and never a class whose proportion is 0.
        """
        is_possible = proportions > 0
        if per_class:
            # Under uniform proportions, rare and common classes have comparable scores and can use the same threshold.
            scores = divide_or_zero(probabilities, proportions)
            scores /= scores.sum(axis=1, keepdims=True)
            meets_threshold = scores >= self._compute_class_thresholds(coverage, is_possible)
        else:
            meets_threshold = probabilities >= self._compute_marginal_threshold(coverage, proportions)
        is_most_probable = probabilities == probabilities.max(axis=1, keepdims=True)
        return (meets_threshold | is_most_probable) & is_possible

    def _compute_marginal_threshold(self, coverage: float, proportions: Floats) -> float:
        weights = self.weights * (proportions / self.class_proportions)[self.labels]
        effective_weights = divide_or_zero(weights * self.weights.sum(), weights.sum())
        return _compute_threshold(self._compute_true_class_probabilities(proportions), effective_weights, coverage)

    def _compute_class_thresholds(self, coverage: float, is_possible: Bools) -> Floats:
        """Compute (class,) thresholds. Small classes pool their rows, or use all rows if that pool is too small."""
        scores = self._compute_true_class_probabilities(is_possible / is_possible.sum())
        effective_weights = self.effective_weights * is_possible[self.labels]
        is_pooled = self.find_pooled_classes(coverage)
        pooled_weights = effective_weights * is_pooled[self.labels]
        if not _has_enough_rows(pooled_weights.sum(keepdims=True), coverage):
            pooled_weights = effective_weights
        thresholds = np.full(len(is_possible), _compute_threshold(scores, pooled_weights, coverage))
        for class_index in np.flatnonzero(~is_pooled):
            in_class = self.labels == class_index
            thresholds[class_index] = _compute_threshold(scores[in_class], effective_weights[in_class], coverage)
        return thresholds

    def _compute_true_class_probabilities(self, proportions: Floats) -> Floats:
        return self.compute_probabilities(proportions)[np.arange(len(self.labels)), self.labels]


def compute_loo_log_probabilities(loo_evidence: LooEvidence, weights: StackingWeights) -> Floats:
    """Compute the (row, class) leave-one-out log probabilities of the row sample, under its own class proportions."""
    draw_count = min(LOO_DRAWS, weights.draws.shape[-1])
    log_proportions = np.log(loo_evidence.class_proportions)[:, None].repeat(draw_count, axis=1)

    def compute_chunk(chunk: slice) -> Floats:
        return compute_log_mean(loo_evidence.compute_logits(log_proportions, weights, chunk))

    return map_chunks(compute_chunk, len(loo_evidence.rows), log_proportions.size)


def _has_enough_rows(row_counts: Floats, coverage: float) -> Bools:
    return row_counts / (row_counts + 1) >= coverage - COVERAGE_TOLERANCE


def _compute_threshold(scores: Floats, weights: Floats, coverage: float) -> float:
    """Return the highest score that a fraction `coverage` of the weighted rows attain, or 0 if there are too few."""
    order = scores.argsort()[::-1]
    # The test row adds 1 to the denominator, because it could have the lowest score.
    cumulative_coverage = weights[order].cumsum() / (weights.sum() + 1)
    rank = np.searchsorted(cumulative_coverage, coverage - COVERAGE_TOLERANCE)
    return float(scores[order[rank]]) if rank < len(scores) else 0.0
