"""Compute the evaluation, the prior sensitivity analysis and the inspections for the report."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

from bayesnb.data.class_order import build_target
from bayesnb.data.setting_keys import get_class_indices
from bayesnb.data.validation import align_columns, convert_to_frame, read_labels
from bayesnb.estimator import BayesianNB
from bayesnb.evaluation.refits import CrossValidationPlan
from bayesnb.evaluation.result import Evaluation
from bayesnb.evaluation.rows import FrameOrSparse, as_table, get_row_index, select_rows
from bayesnb.evaluation.splits import DEFAULT_FOLD_COUNT, is_cross_validatable
from bayesnb.evaluation.validation import cross_validate, evaluate_held_out
from bayesnb.fitting.settings import validate_probability
from bayesnb.inspection import Scorecard, build_scorecard, compute_feature_importance, find_label_errors
from bayesnb.plots.inputs import get_input_columns, get_plottable_columns, has_training_rows
from bayesnb.utils.arrays import Labels
from bayesnb.utils.exceptions import BayesNBWarning

RARE_CLASS_RATIO = 0.5  # relative to the majority class; with two classes, the majority baseline then has accuracy 2/3


@dataclass(frozen=True)
class Assessment:
    model: BayesianNB
    X: FrameOrSparse  # with the original row index
    y: Labels
    is_training_data: bool
    evaluation: Evaluation | None  # None if the classes are too small to cross-validate
    sensitivity_table: pd.DataFrame | None  # from `sensitivity`; None without the training rows
    importance: pd.DataFrame | None  # None without the training rows
    label_errors: pd.DataFrame | None  # None unless X is the training data
    scorecard: Scorecard | None  # None without a positive class, or if no column has points
    warnings: tuple[str, ...]  # raised during the assessment
    prob: float  # mass of the intervals


def assess_model(
    model: BayesianNB, X: Any, y: Any, groups: Any, prob: float, decision_options: dict[str, Any]
) -> Assessment:
    """Evaluate `model` on X and y. `decision_options` holds `positive`, `threshold` and `prevalence` for `evaluate`."""
    prob = validate_probability("prob", prob)
    options: dict[str, Any] = decision_options | {"prob": prob}
    with _collect_warnings() as messages:
        table = _align_to_training_columns(model, X)
        unique_labels, codes = read_labels(y, get_row_index(table))
        labels = model.classes_[get_class_indices(model.classes_, unique_labels)[codes]]
        is_training_data = model.was_fitted_on(table, labels)
        if is_training_data:
            evaluation = _cross_validate(model, table, labels, groups, options)
        else:
            evaluation = evaluate_held_out(model, table, labels, groups=groups, **options)
        model_with_rows = model if has_training_rows(model) else None
        if model_with_rows is None and is_training_data and not is_weighted(model, labels):
            model_with_rows = clone(model).fit(table, build_target(labels, model.class_order_), groups=groups)
        sensitivity_table = model_with_rows and model_with_rows.sensitivity(table)
    with warnings.catch_warnings(action="ignore", category=BayesNBWarning):  # these rows have already been encoded
        importance = model_with_rows and compute_feature_importance(model_with_rows, prob)
        label_errors = (
            find_label_errors(model_with_rows, table, labels) if model_with_rows and is_training_data else None
        )
        scorecard = _build_scorecard(model, table, evaluation)
    if is_training_data:  # the fit's findings already report these values
        with _collect_warnings() as encoding_messages:
            model.encode(table)
        messages = [message for message in messages if message not in encoding_messages]
    return Assessment(
        model=model,
        X=table,
        y=labels,
        is_training_data=is_training_data,
        evaluation=evaluation,
        sensitivity_table=sensitivity_table,
        importance=importance,
        label_errors=label_errors,
        scorecard=scorecard,
        warnings=tuple(messages),
        prob=prob,
    )


def _build_scorecard(model: BayesianNB, X: FrameOrSparse, evaluation: Evaluation | None) -> Scorecard | None:
    if evaluation is None or evaluation.positive is None or not get_plottable_columns(model):
        return None
    scorecard = build_scorecard(model, X, positive=evaluation.positive)
    return None if scorecard.points.empty else scorecard


def is_weighted(model: BayesianNB, training_labels: Labels) -> bool:
    """Return whether the class counts show that the model was fitted with sample weights."""
    counts = np.bincount(get_class_indices(model.classes_, training_labels), minlength=len(model.classes_))
    return not np.allclose(counts, model.class_count_)


def find_rare_class(evaluation: Evaluation | None) -> int | None:
    """Return the index of the positive class, or else of the smallest, if it is too rare for accuracy to reflect.

    If a threshold or a prevalence is set, the positive class is returned regardless of its frequency.
    """
    if evaluation is None:
        return None
    class_counts = np.bincount(evaluation.labels, minlength=len(evaluation.classes))
    class_index = evaluation.positive_index
    if class_index is None:
        class_index = int(np.where(class_counts > 0, class_counts, np.inf).argmin())
    is_requested = evaluation.threshold is not None or evaluation.prevalence is not None
    is_rare = class_counts[class_index] <= RARE_CLASS_RATIO * class_counts.max() and (
        evaluation.positive is not None or class_counts.max() > class_counts.sum() / 2
    )
    return class_index if 0 < class_counts[class_index] < class_counts.sum() and (is_requested or is_rare) else None


def _align_to_training_columns(model: BayesianNB, X: Any) -> FrameOrSparse:
    """Return X with the training column names and order, so that refits see no additional columns."""
    if sparse.issparse(X):
        return as_table(X)
    frame, has_names = convert_to_frame(X)
    input_columns, has_training_names = get_input_columns(model), hasattr(model, "feature_names_in_")
    requested_columns = {*model.families_, *frame.columns} if has_training_names and has_names else set(input_columns)
    return align_columns(
        X, input_columns, has_training_names, [name for name in input_columns if name in requested_columns]
    )


def _cross_validate(
    model: BayesianNB, X: FrameOrSparse, y: Labels, groups: Any, options: dict[str, Any]
) -> Evaluation | None:
    """Cross-validate without the classes that have a single row or group. Return None if that is not possible."""
    preview = model.preview(X, y, groups)
    row_mask = is_cross_validatable(y, preview.groups)
    class_count = len(set(y[row_mask]))
    requires_all_classes = model.class_prior is not None or bool(model.priors)
    if class_count < 2 or (class_count < len(model.classes_) and requires_all_classes):
        return None
    groups = None if groups is None else np.asarray(groups)[row_mask]
    if preview.groups is not None:
        preview = replace(preview, groups=preview.groups[row_mask])
    target = build_target(y[row_mask], model.class_order_)
    plan = CrossValidationPlan.from_data(model, select_rows(X, row_mask), target, DEFAULT_FOLD_COUNT, groups, preview)
    return cross_validate(plan, **options)


@contextmanager
def _collect_warnings() -> Iterator[list[str]]:
    """Collect the messages of BayesNBWarning for the report, and re-emit all remaining warnings."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True, action="always", category=BayesNBWarning) as caught:
        yield messages
    for warning in caught:
        if issubclass(warning.category, BayesNBWarning):
            messages.append(str(warning.message))
        else:
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
