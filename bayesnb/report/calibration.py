"""The report's conclusion about calibration, for each class and each site."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from bayesnb.evaluation.result import MODEL_NAME, Evaluation, format_metric, iter_groups
from bayesnb.plots.inputs import MAX_SELECTED_CLASSES, select_largest_classes
from bayesnb.report.conclusions import MIN_EVALUATED_ROWS, MIN_RELEVANT_DIFFERENCE, Conclusion
from bayesnb.utils.exceptions import format_value

SIGNIFICANCE_LEVEL = 0.05  # of all tests together, by Bonferroni's correction
MIN_RELEVANT_FACTOR = 1.25  # smaller errors in the odds or the slope are not reported
MAX_LISTED_ERRORS = 4


def summarise_calibration(evaluation: Evaluation | None) -> Conclusion | None:
    """Name each significant miscalibration. Return None if there are too few rows to look for one."""
    if evaluation is None or len(evaluation.labels) < MIN_EVALUATED_ROWS:
        return None
    error = format_metric(evaluation.scores.loc[MODEL_NAME], "calibration_error", ".2f")
    if not (errors := list(_iter_errors(evaluation))):
        detail = f"The calibration error is {error}. A small sample can detect only a large error."
        return Conclusion("No miscalibration was detected.", detail, True)
    detail = " ".join(errors[:MAX_LISTED_ERRORS])
    if omitted_count := len(errors[MAX_LISTED_ERRORS:]):
        detail += f" Further tests found {omitted_count} more."
    remedy = "" if evaluation.refitted else " Recalibrate the model on labelled rows from this population before use."
    return Conclusion("The probabilities are miscalibrated.", f"{detail}{remedy}", False)


def _iter_errors(evaluation: Evaluation) -> Iterator[str]:
    # The metrics of two classes mirror each other.
    is_binary = len(evaluation.classes) == 2 and evaluation.positive_index is not None
    class_indices = [index for index in evaluation.display_order if not is_binary or index == evaluation.positive_index]
    sites = list(iter_groups(evaluation)) if evaluation.has_sites else []
    if all(len(np.unique(site.labels)) == 1 for _, site in sites):  # subjects, whose rows share one outcome
        sites = []
    class_counts = np.bincount(evaluation.labels, minlength=len(evaluation.classes))
    site_class_indices = (
        select_largest_classes(class_counts, evaluation.display_order, MAX_SELECTED_CLASSES).tolist()
        if evaluation.positive_index is None
        else [evaluation.positive_index]
    )
    prob = 1 - SIGNIFICANCE_LEVEL / (2 * (len(class_indices) + len(sites) * len(site_class_indices)))
    # The test is about these sites. One about a population of sites would have almost no power with so few of them.
    strict = replace(evaluation, prob=prob, groups=None if sites else evaluation.groups)
    for class_index in class_indices:
        yield from _iter_class_errors(strict, class_index, "For")
    for (name, site), class_index in product(sites, site_class_indices):
        yield from _iter_class_errors(replace(site, prob=prob), class_index, f"In group {format_value(name)}, for")
    scores = strict.scores.loc[MODEL_NAME]
    if scores["overconfidence"] > MIN_RELEVANT_DIFFERENCE and scores["overconfidence_lower"] > 0:
        yield (
            "The model is overconfident: "
            f"mean confidence exceeds accuracy by {100 * scores['overconfidence']:.0f} percentage points."
        )


def _iter_class_errors(evaluation: Evaluation, class_index: int, prefix: str) -> Iterator[str]:
    metrics = evaluation.get_class_metrics(class_index)
    subject = f"{prefix} {format_value(evaluation.classes[class_index])},"
    expected = evaluation.probabilities[MODEL_NAME][:, class_index].mean()
    observed = np.mean(evaluation.labels == class_index)
    intercept, slope = metrics["calibration_intercept"], metrics["calibration_slope"]
    if np.isnan(intercept):  # all rows have the same outcome
        is_offset = (
            _excludes(metrics, "observed_expected_ratio", 1) and abs(observed - expected) > MIN_RELEVANT_DIFFERENCE
        )
    else:
        is_offset = _excludes(metrics, "calibration_intercept", 0) and abs(intercept) > np.log(MIN_RELEVANT_FACTOR)
    if is_offset:
        yield (
            f"{subject} the probabilities are too {'low' if observed > expected else 'high'}: "
            f"their mean is {expected:.1%}, and the observed proportion is {observed:.1%}."
        )
    if _excludes(metrics, "calibration_slope", 1) and not 1 / MIN_RELEVANT_FACTOR < slope < MIN_RELEVANT_FACTOR:
        direction = "extreme" if slope < 1 else "moderate"
        yield f"{subject} the probabilities are too {direction}: the calibration slope is {slope:.2f}."


def _excludes(metrics: pd.Series, metric: str, value: float) -> bool:
    return bool(metrics[f"{metric}_lower"] > value or metrics[f"{metric}_upper"] < value)
