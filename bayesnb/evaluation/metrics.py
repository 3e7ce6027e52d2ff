"""Metrics of (row, class) probabilities. Each is computed as (draw,) values of a `BayesianBootstrap`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesnb.evaluation.bootstrap import BayesianBootstrap
from bayesnb.evaluation.calibration import MIN_PROBABILITY, compute_calibration_error
from bayesnb.evaluation.ranking import Ranking
from bayesnb.utils.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Predictions:
    """One model's predictions for the labelled rows."""

    probabilities: Floats  # (row, class)
    rankings: Sequence[Ranking]  # for each class that occurs in the labels


def compute_scores(
    predictions: Predictions, labels: Ints, class_order: Ints | None, bootstrap: BayesianBootstrap
) -> dict[str, Floats]:
    """Compute the draws of each metric. `class_order` holds the class indices in ascending order, if they have one."""
    probabilities = predictions.probabilities
    scores = {
        "log_loss": compute_log_loss(probabilities, labels, bootstrap),
        "accuracy": bootstrap.compute_mean(_compute_row_accuracy(probabilities, labels)),
        "auc": np.mean([ranking.compute_auc(bootstrap) for ranking in predictions.rankings], axis=0),
        "overconfidence": bootstrap.compute_mean(
            _compute_row_overconfidence(probabilities, labels), pseudo_bounds=(1 / probabilities.shape[1] - 1, 1)
        ),
        "calibration_error": compute_calibration_error(probabilities, labels, bootstrap),
    }
    if class_order is not None:
        row_scores = _compute_ranked_probability_scores(probabilities, labels, class_order)
        scores["ranked_probability_score"] = bootstrap.compute_mean(row_scores)
    return scores


def compute_paired_differences(
    model: Predictions, baseline: Predictions, labels: Ints, class_order: Ints | None, bootstrap: BayesianBootstrap
) -> dict[str, Floats]:
    """Compute each metric of the model minus that of the baseline. Pairing by row removes their common variance."""

    def compute_mean_difference(row_metric: Callable[[Floats, Ints], Floats]) -> Floats:
        differences = row_metric(model.probabilities, labels) - row_metric(baseline.probabilities, labels)
        bound = max(np.abs(differences).max(), 1)  # models that agree on every row may differ on new data
        return bootstrap.compute_mean(differences, pseudo_bounds=(-bound, bound))

    auc_differences = [
        ranking.compute_auc_difference(baseline_ranking, bootstrap)
        for ranking, baseline_ranking in zip(model.rankings, baseline.rankings, strict=True)
    ]
    model_error = compute_calibration_error(model.probabilities, labels, bootstrap)
    baseline_error = compute_calibration_error(
        baseline.probabilities, labels, bootstrap.decorrelate_pseudo_observation()
    )
    differences = {
        "log_loss": compute_mean_difference(_compute_row_losses),
        "accuracy": compute_mean_difference(_compute_row_accuracy),
        "auc": np.mean(auc_differences, axis=0),
        "overconfidence": compute_mean_difference(_compute_row_overconfidence),
        "calibration_error": model_error - baseline_error,
    }
    if class_order is not None:
        row_metric = partial(_compute_ranked_probability_scores, class_order=class_order)
        differences["ranked_probability_score"] = compute_mean_difference(row_metric)
    return differences


def compute_log_loss(probabilities: Floats, labels: Ints, bootstrap: BayesianBootstrap) -> Floats:
    """Compute the mean of -ln p(true class)."""
    losses = _compute_row_losses(probabilities, labels)
    # A sample of n units cannot exclude an error at odds of n to 1.
    max_loss = max(float(losses.max()), np.log1p(bootstrap.unit_count))
    return bootstrap.compute_mean(losses, pseudo_bounds=(0, max_loss))


def compute_predictive_values(
    is_predicted_positive: Bools, is_member: Bools, weights: Floats, bootstrap: BayesianBootstrap
) -> tuple[Floats, Floats]:
    """Compute PPV and NPV by Bayes' rule, at the prevalence v of the population defined by the (row,) weights.

    PPV = v Se / (v Se + (1 - v)(1 - Sp))        NPV = (1 - v) Sp / ((1 - v) Sp + v (1 - Se))
    """
    prevalence = np.average(is_member, weights=weights)
    true_positives = prevalence * bootstrap.compute_mean(is_predicted_positive, is_member)
    true_negatives = (1 - prevalence) * bootstrap.decorrelate_pseudo_observation().compute_mean(
        ~is_predicted_positive, weights * ~is_member
    )
    false_negatives, false_positives = prevalence - true_positives, 1 - prevalence - true_negatives
    with np.errstate(invalid="ignore", divide="ignore"):  # all predictions are negative, or all are positive
        return true_positives / (true_positives + false_positives), true_negatives / (true_negatives + false_negatives)


def compute_net_benefit(
    probabilities: Floats, is_member: Bools, thresholds: Floats, weights: Floats | None, bootstrap: BayesianBootstrap
) -> Floats:
    """Compute the (threshold, draw) net benefit of treating the rows whose probability is at least the threshold t.

        net benefit = P(treated, member) - P(treated, not member) t / (1 - t)

    The (row,) `weights` define a population whose prevalence is known, and so is not resampled.
    """
    is_treated, odds = probabilities >= thresholds[:, None], (thresholds / (1 - thresholds))[:, None]
    if weights is None:
        return bootstrap.compute_mean(is_treated * np.where(is_member, 1, -odds), pseudo_bounds=(-odds, 1))
    prevalence = np.average(is_member, weights=weights)
    sensitivity = bootstrap.compute_mean(is_treated, is_member)
    false_positive_rate = bootstrap.decorrelate_pseudo_observation().compute_mean(is_treated, weights * ~is_member)
    return prevalence * sensitivity - (1 - prevalence) * false_positive_rate * odds


def _compute_ranked_probability_scores(probabilities: Floats, labels: Ints, class_order: Ints) -> Floats:
    """Compute the (row,) mean of (P(y ≤ k) - [y ≤ k])² over all classes k but the last."""
    residuals = probabilities[:, class_order] - (labels[:, None] == class_order)
    return (residuals.cumsum(axis=1)[:, :-1] ** 2).mean(axis=1)


def _compute_row_losses(probabilities: Floats, labels: Ints) -> Floats:
    return -np.log(np.maximum(probabilities[np.arange(len(labels)), labels], MIN_PROBABILITY))


def _compute_row_accuracy(probabilities: Floats, labels: Ints) -> Floats:
    return (probabilities.argmax(axis=1) == labels).astype(float)


def _compute_row_overconfidence(probabilities: Floats, labels: Ints) -> Floats:
    """Compute the (row,) probability of the predicted class, minus 1 where the prediction is correct."""
    return probabilities.max(axis=1) - _compute_row_accuracy(probabilities, labels)
