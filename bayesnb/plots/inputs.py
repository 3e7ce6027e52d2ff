"""Validate the arguments of the plots, and read the observations to overlay."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesnb.data.setting_keys import get_class_indices
from bayesnb.data.validation import check_index_alignment, read_labels
from bayesnb.estimator import BayesianNB
from bayesnb.evaluation.result import Evaluation
from bayesnb.fitting.settings import validate_probability
from bayesnb.inspection.models import get_fit
from bayesnb.utils.arrays import Floats, Ints
from bayesnb.utils.exceptions import BayesNBWarning, InputError, build_unused_column_error, format_value

MAX_SELECTED_CLASSES = 7  # the number of colours in the palette


def check_fitted_model(model: object) -> None:
    get_fit(model)


def read_evaluation(evaluation: object, prob: float | None) -> Evaluation:
    """Validate `evaluation`, and return it with intervals of mass `prob`, unless that is None."""
    if not isinstance(evaluation, Evaluation):
        raise InputError(
            f"evaluation must be the result of evaluate or evaluate_held_out; got a {type(evaluation).__name__}."
        )
    return evaluation if prob is None else replace(evaluation, prob=validate_probability("prob", prob))


def select_largest_classes(class_counts: Floats | Ints, display_order: Ints, max_count: int) -> Ints:
    """Return the indices of the `max_count` largest classes, in `display_order`."""
    return display_order[np.isin(display_order, np.argsort(-class_counts, kind="stable")[:max_count])]


def select_classes(evaluation: Evaluation, label: Any) -> Ints:
    """Return the class indices to plot: that of `label`, else of the positive class, else of the largest classes."""
    label = evaluation.positive if label is None else label
    class_counts = np.bincount(evaluation.labels, minlength=len(evaluation.classes))
    if label is None:
        class_indices = select_largest_classes(class_counts, evaluation.display_order, MAX_SELECTED_CLASSES)
    else:
        class_indices = get_class_indices(evaluation.classes, [label])
    class_indices = class_indices[
        (class_counts[class_indices] > 0) & (class_counts[class_indices] < class_counts.sum())
    ]
    if not len(class_indices):
        raise InputError(
            "This plot requires both positive and negative samples of the class. Evaluate on data that contains both."
        )
    return class_indices


def get_plottable_columns(model: BayesianNB) -> list[str]:
    """Return the columns that have a univariate distribution, which excludes multinomial word counts."""
    return [name for name, support in model.supports_.items() if support != "words"]


def get_input_columns(model: BayesianNB) -> tuple[str, ...]:
    """Return the names of all training columns, including those that the model does not use."""
    return tuple(getattr(model, "feature_names_in_", [f"x{index}" for index in range(model.n_features_in_)]))


def has_training_rows(model: BayesianNB) -> bool:
    try:
        model.training_rows()
    except InputError:
        return False
    return True


class Observations(NamedTuple):
    """Encoded rows to overlay on a plot."""

    values: pd.DataFrame
    censoring_directions: pd.DataFrame  # from `BayesianNB.censored`
    labels: Ints  # class indices


def read_observations(model: BayesianNB, columns: Sequence[str], X: Any, y: Any) -> Observations:
    """Return the rows that have no missing value in `columns`.

    If X and y are None, return the training rows, or no rows if the model does not store them.
    """
    supports = model.supports_
    for name in columns:
        if not isinstance(name, str) or name not in supports:
            raise build_unused_column_error(name, supports)
        if supports[name] == "words":
            raise InputError(
                f"Column {format_value(name)} is a multinomial word count and has no univariate distribution to plot."
            )
    if (X is None) != (y is None):
        raise InputError("Pass X and y together, or omit both to plot the training rows.")
    if X is not None:
        check_index_alignment(X, y=y)
        frame = model.encode(X, columns)
    elif has_training_rows(model):
        frame, y = model.training_rows()
    else:
        empty_frame = pd.DataFrame(columns=columns, dtype=float)
        return Observations(empty_frame, empty_frame, np.zeros(0, dtype=int))
    with warnings.catch_warnings(action="ignore", category=BayesNBWarning):  # `encode` has already warned
        directions = model.censored(X, columns)
    unique_labels, codes = read_labels(y, frame.index)
    values = frame[list(columns)].reset_index(drop=True).dropna()
    return Observations(
        values, directions.iloc[values.index], get_class_indices(model.classes_, unique_labels)[codes[values.index]]
    )
