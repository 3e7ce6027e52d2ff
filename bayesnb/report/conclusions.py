"""The text of the report's summary: convergence, predictive performance and caveats."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bayesnb.diagnostics.result import Diagnostics
from bayesnb.evaluation.result import MODEL_NAME, Evaluation, format_metric
from bayesnb.report.assessment import Assessment, find_rare_class, is_weighted
from bayesnb.utils.exceptions import format_count, format_list, format_mass, format_value

MIN_EVALUATED_ROWS = 30  # with fewer rows, the interval of the accuracy can exceed 30 percentage points
MIN_CLASS_SIZE = 5
MIN_RELEVANT_DIFFERENCE = 0.03  # in probability or log loss; smaller differences are not reported
MAX_CHANGED_FRACTION = 0.01  # fraction of predictions that Monte Carlo error alone may change in a refit
INFORMATIONAL_KINDS = ("families", "recoded", "states", "full_sampler")  # finding kinds that indicate no problem


@dataclass(frozen=True)
class Conclusion:
    headline: str
    detail: str
    is_acceptable: bool


def summarise_convergence(diagnostics: Diagnostics) -> Conclusion:
    if not np.isfinite(diagnostics.min_ess):
        return Conclusion("No sampling was required.", "No column has a parameter that requires MCMC.", True)
    statistics = (
        f"The maximum R-hat is {diagnostics.max_rhat:.3f}, the minimum effective sample size is "
        f"{diagnostics.min_ess:,.0f}, and the sampler had {format_count(diagnostics.divergences, 'divergence')}."
    )
    if diagnostics.converged:
        return Conclusion("The sampler converged.", statistics, True)
    return Conclusion(
        "The sampler did not converge.", f"All results in this report may be unreliable. {statistics}", False
    )


def summarise_performance(assessment: Assessment) -> Conclusion:
    if (evaluation := assessment.evaluation) is None:
        detail = (
            "This is the training data, and cross-validation requires at least 2 rows per class. "
            "Add rows, or create the report from held-out data."
        )
        return Conclusion("The model could not be evaluated.", detail, False)
    class_index = find_rare_class(evaluation)
    headline, detail = (
        _describe_accuracy(evaluation) if class_index is None else _describe_rare_class(evaluation, class_index)
    )
    if assessment.is_training_data:
        detail += f" This is the training data, so the model was evaluated by {evaluation.method}."
    else:
        detail += " This is not the training data, so it was used as a held-out set."
    if len(evaluation.labels) < MIN_EVALUATED_ROWS:
        return Conclusion("The sample is too small for a reliable evaluation.", f"{headline} {detail}", False)
    if comparison := _describe_loss_to_guessing(evaluation):
        return Conclusion("The predictions are worse than guessing.", f"{comparison} {headline} {detail}", False)
    return Conclusion(headline, detail, _is_better_than_trivial(evaluation))


def _describe_loss_to_guessing(evaluation: Evaluation) -> str:
    """Describe how the model loses to a prediction that ignores the columns, or return "" if it does not."""
    scores, guessing_loss = evaluation.scores.loc[MODEL_NAME], stats.entropy(np.bincount(evaluation.labels))
    if scores["auc_upper"] < 0.5:
        return f"The AUC is {format_metric(scores, 'auc', '.2f')}, where random ranking has 0.5."
    if guessing_loss > 0 and scores["log_loss"] > guessing_loss + MIN_RELEVANT_DIFFERENCE:
        return (
            f"The log loss is {scores['log_loss']:.2f}, but predicting this data's class proportions "
            f"for every row gives {guessing_loss:.2f}."
        )
    return ""


def _describe_accuracy(evaluation: Evaluation) -> tuple[str, str]:
    scores, row_count = evaluation.scores.loc[MODEL_NAME], len(evaluation.labels)
    headline = (
        f"Accuracy is {_format_percent(scores['accuracy'])}: "
        f"{scores['accuracy'] * row_count:,.0f} of {format_count(row_count, 'row')} classified correctly."
    )
    detail = (
        f"The {format_mass(evaluation.prob)} interval for new data is {_format_interval(scores, 'accuracy')}. "
        f"The majority-class baseline has an accuracy of {_format_percent(_compute_majority_accuracy(evaluation))}. "
        "The mean probability of the predicted class is "
        f"{_format_percent(evaluation.probabilities[MODEL_NAME].max(axis=1).mean())}."
    )
    return headline, detail


def _describe_rare_class(evaluation: Evaluation, class_index: int) -> tuple[str, str]:
    metrics, name = evaluation.get_class_metrics(class_index), format_value(evaluation.classes[class_index])
    headline = f"The one-vs-rest AUC for {name} is {format_metric(metrics, 'auc', '.2f')}."
    detail = (
        f"This is the probability that a row of {name} is ranked above a row of another class; a random classifier "
        f"has 0.5. {evaluation.rule} "
        f"Sensitivity is {_format_percent(metrics['sensitivity'])} ({_format_interval(metrics, 'sensitivity')}), "
        f"with {metrics['sensitivity'] * metrics['rows']:,.0f} of {format_count(metrics['rows'], 'row')} "
        f"of {name} detected. "
        f"Specificity is {_format_percent(metrics['specificity'])} ({_format_interval(metrics, 'specificity')})."
    )
    if np.isfinite(metrics["ppv"]):
        detail += (
            f" The positive predictive value is {_format_percent(metrics['ppv'])} ({_format_interval(metrics, 'ppv')})."
        )
    return headline, f"{detail} Ranges are {format_mass(evaluation.prob)} intervals."


def collect_caveats(assessment: Assessment) -> list[str]:
    """Return the distinct caveats, starting with the warnings of the fit."""
    findings = [finding for finding in assessment.model.diagnostics_ if finding.kind not in INFORMATIONAL_KINDS]
    caveats = [
        *(finding.message for finding in findings if finding.level == "warning"),
        *assessment.warnings,
        *(_iter_metric_caveats(assessment.evaluation) if assessment.evaluation else ()),
        *_iter_data_caveats(assessment),
        *_iter_prior_caveats(assessment.sensitivity_table),
        *(finding.message for finding in findings if finding.level == "note"),
    ]
    return list(dict.fromkeys(caveats))


def _iter_metric_caveats(evaluation: Evaluation) -> Iterator[str]:
    yield from _iter_low_sensitivity_caveats(evaluation)
    if (row_count := len(evaluation.labels)) < MIN_EVALUATED_ROWS:
        yield f"The metrics are based on only {format_count(row_count, 'row')}, so their sampling error is large."
        return
    if not _is_better_than_trivial(evaluation):
        if (class_index := find_rare_class(evaluation)) is None:
            yield "Accuracy is not significantly higher than the majority-class baseline."
        else:
            yield f"The AUC for {format_value(evaluation.classes[class_index])} is not significantly higher than 0.5."
    scores = evaluation.scores
    for name, difference in evaluation.differences.iterrows():
        if _is_significantly_positive(difference, "log_loss"):
            yield (
                f"The {name} baseline has a lower log loss on this data: "
                f"{scores.loc[name, 'log_loss']:.2f}, compared with {scores.loc[MODEL_NAME, 'log_loss']:.2f}."
            )
    if evaluation.pooled:
        yield (
            f"Prediction sets may not reach the target coverage for class {format_list(evaluation.pooled)}, "
            "which has too few rows for per-class calibration."
        )


def _iter_low_sensitivity_caveats(evaluation: Evaluation) -> Iterator[str]:
    low_sensitivity = evaluation.by_class.query("sensitivity < 0.5")
    if len(low_sensitivity):
        remedy = " A lower threshold would increase both sensitivity and the false positive rate."
        is_threshold_useful = (
            evaluation.positive in low_sensitivity.index and low_sensitivity.loc[evaluation.positive, "auc_lower"] > 0.5
        )
        class_names = format_list(low_sensitivity.index, len(low_sensitivity))
        yield f"Sensitivity is below 50% for class {class_names}.{remedy * bool(is_threshold_useful)}"


def _iter_data_caveats(assessment: Assessment) -> Iterator[str]:
    model, evaluation = assessment.model, assessment.evaluation
    if len(small_classes := model.classes_[model.class_count_ < MIN_CLASS_SIZE]):
        yield (
            f"There are fewer than {MIN_CLASS_SIZE} training rows of class {format_list(small_classes)}. "
            "Estimates for such small classes depend strongly on the priors."
        )
    if evaluation and len(unevaluated_classes := np.setdiff1d(model.classes_, evaluation.classes[evaluation.labels])):
        yield f"The metrics exclude class {format_list(unevaluated_classes)}, which has no test rows."
    if evaluation and model.class_prior is not None:
        yield "class_prior is set. If this data has different class proportions, the metrics are not representative."
    if not assessment.is_training_data:
        yield "If any of these rows were used for training, the metrics are optimistically biased."
    elif is_weighted(model, assessment.y):
        yield "The model was fitted with sample weights, but the cross-validation refits are unweighted."


def _iter_prior_caveats(sensitivity_table: pd.DataFrame | None) -> Iterator[str]:
    if sensitivity_table is None:
        yield (
            "Prior sensitivity was not checked, nor the columns' importance, because they require the training rows. "
            "Use the original model, saved with include_rows=True (--include-rows)."
        )
    elif (changed_count := sensitivity_table["changes_label"].sum()) > MAX_CHANGED_FRACTION * len(sensitivity_table):
        yield (
            "Doubling or halving the prior scales changes the predicted class "
            f"for {changed_count:,} of {format_count(len(sensitivity_table), 'row')}."
        )


def _compute_majority_accuracy(evaluation: Evaluation) -> float:
    return np.bincount(evaluation.labels).max() / len(evaluation.labels)


def _is_better_than_trivial(evaluation: Evaluation) -> bool:
    """Return whether the interval excludes a trivial classifier, by AUC for a rare class and otherwise by accuracy."""
    if (class_index := find_rare_class(evaluation)) is not None:
        return bool(evaluation.get_class_metrics(class_index)["auc_lower"] > 0.5)
    return bool(evaluation.scores.loc[MODEL_NAME, "accuracy_lower"] > _compute_majority_accuracy(evaluation))


def _is_significantly_positive(metrics: pd.Series, metric: str) -> bool:
    """Return whether `metric` exceeds MIN_RELEVANT_DIFFERENCE and its interval lies above 0."""
    return bool(metrics[metric] > MIN_RELEVANT_DIFFERENCE and metrics[f"{metric}_lower"] > 0)


def _format_interval(metrics: pd.Series, metric: str) -> str:
    return f"{_format_percent(metrics[f'{metric}_lower'])} to {_format_percent(metrics[f'{metric}_upper'])}"


def _format_percent(proportion: Any) -> str:
    """Format a percentage, with a decimal between 99% and 100% so that rounding does not hide errors."""
    return f"{min(proportion, 0.999):.1%}" if 0.99 < proportion < 1 else f"{proportion:.0%}"
