"""Novelty detection: the p-value of a row's density among the leave-one-out densities of the training rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.rows import Rows
from bayesnb.prediction.posterior import Posterior
from bayesnb.preprocessing.encoding import EncodedTable
from bayesnb.sources.protocols import SupportsAnomalyScores
from bayesnb.stacking.leave_one_out import LooEvidence
from bayesnb.utils.arrays import Floats, divide_or_zero, mix_class_densities

GAUSSIAN_LOG_DENSITY_SD = 0.5**0.5  # the sd of ln p(x) for a Gaussian x


@dataclass(frozen=True)
class NoveltyReference:
    """The reference distribution of anomaly scores.

    A row's anomaly score is the typical log density of its observed columns minus its actual log density, divided by
    the square root of the number of observed values.
    """

    class_proportions: Floats  # (class,): class proportions of the training rows
    typical_log_densities: Floats  # (encoded column,): typical log densities
    source_models: dict[str, Any]  # by source name: the references of the sources that standardise their own scores
    anomaly_scores: Floats  # anomaly scores of the training rows, in ascending order
    tail_probabilities: Floats  # for each of those scores, the fraction of rows that score at least as high
    unseen_probabilities: Floats  # (column,): probability of a value that did not occur in training

    @classmethod
    def from_loo_evidence(
        cls, posterior: Posterior, loo_evidence: LooEvidence, naive_log_densities: Floats
    ) -> NoveltyReference:
        """Fit the reference, given the naive source's (class, row, encoded column) leave-one-out log densities."""
        rows = loo_evidence.rows
        class_log_densities = naive_log_densities[..., posterior.density_sources[0].column_indices].sum(axis=-1)
        true_class_log_densities = naive_log_densities[rows.labels, np.arange(len(rows))]
        observed_mask = 1.0 - np.isnan(rows.values)
        for source in posterior.density_sources[1:]:
            if not isinstance(source, SupportsAnomalyScores):
                class_log_densities += source.compute_loo_log_density(rows)
        log_densities = mix_class_densities(class_log_densities, loo_evidence.class_proportions)
        baseline = (
            pd.DataFrame(np.where(observed_mask > 0, true_class_log_densities, np.nan)).median().fillna(0).to_numpy()
        )
        # Correlation and the mixture over classes shift each row's total. Divide that shift among its observed values.
        baseline = baseline + np.median(
            divide_or_zero(log_densities - observed_mask @ baseline, observed_mask.sum(axis=1))
        )
        anomaly_scores, source_models = _compute_anomaly_scores(log_densities, observed_mask, baseline), {}
        for source in posterior.sources:
            if isinstance(source, SupportsAnomalyScores):
                source_models[source.name], scores = source.fit_anomaly_model(rows, loo_evidence.class_proportions)
                anomaly_scores += GAUSSIAN_LOG_DENSITY_SD * scores
        order, weights = anomaly_scores.argsort(), loo_evidence.inverse_probability_weights
        tail_probabilities = weights[order][::-1].cumsum()[::-1] / (weights.sum() + 1)
        return cls(
            loo_evidence.class_proportions,
            baseline,
            source_models,
            anomaly_scores[order],
            tail_probabilities,
            _estimate_unseen_probabilities(posterior, rows),
        )

    def compute_tail_probabilities(self, posterior: Posterior, encoded: EncodedTable) -> Floats:
        """Compute (row,) p-values by rank among the training scores, with an exponential tail above their maximum."""
        rows = encoded.restore_outliers()
        observed_mask = 1.0 - np.isnan(rows.values)
        class_log_densities = np.sum(
            [
                source.compute_log_density(rows)
                for source in posterior.density_sources
                if not isinstance(source, SupportsAnomalyScores)
            ],
            axis=0,
        )
        anomaly_scores = _compute_anomaly_scores(
            mix_class_densities(class_log_densities, self.class_proportions),
            observed_mask,
            self.typical_log_densities,
        )
        has_observations = observed_mask.any(axis=1)
        for source in posterior.sources:
            if isinstance(source, SupportsAnomalyScores):
                scores, is_scored = source.compute_anomaly_scores(
                    self.source_models[source.name], rows, self.class_proportions
                )
                anomaly_scores += GAUSSIAN_LOG_DENSITY_SD * scores
                has_observations |= is_scored
        excess = np.maximum(anomaly_scores - self.anomaly_scores[-1], 0) / max(
            self.anomaly_scores.std(), GAUSSIAN_LOG_DENSITY_SD
        )
        p_values = np.interp(anomaly_scores, self.anomaly_scores, self.tail_probabilities, left=1) * np.exp(-excess)
        # An outlier is at least as rare as the training values that its column could not explain.
        value_probabilities = np.where(encoded.is_novel | encoded.is_outlier, self.unseen_probabilities, 1)
        return np.minimum(np.where(has_observations, p_values, 1), value_probabilities.min(axis=1, initial=1))

    def get_novel_value_probabilities(self, encoded: EncodedTable) -> Floats:
        """Return (row, column) probabilities: that of an unseen value where the value is unseen, and 1 elsewhere."""
        return np.where(encoded.is_novel, self.unseen_probabilities, 1)


def _compute_anomaly_scores(log_densities: Floats, observed_mask: Floats, typical_log_densities: Floats) -> Floats:
    return divide_or_zero(
        np.einsum("rc,c->r", observed_mask, typical_log_densities) - log_densities, np.sqrt(observed_mask.sum(axis=1))
    )


def _estimate_unseen_probabilities(posterior: Posterior, rows: Rows) -> Floats:
    """Return (column,) Good-Turing estimates: the fraction of values that are outliers, or a level's only one."""
    row_indices, column_indices, _ = rows.list_outliers()
    singleton_counts = 1.0 * np.bincount(column_indices, rows.weights[row_indices], len(posterior.schema.columns))
    for column_index, column in enumerate(posterior.schema.columns):
        if column.levels:
            is_observed = ~np.isnan(rows.values[:, column_index])
            level_counts = np.bincount(rows.values[is_observed, column_index].astype(int), rows.weights[is_observed])
            singleton_counts[column_index] += level_counts[level_counts <= 1].sum()
    return (singleton_counts + 0.5) / (rows.weights.sum() + 1)
