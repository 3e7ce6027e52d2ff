"""Decisions that minimise the expected cost."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.class_order import check_class_lists
from bayesnb.data.setting_keys import resolve_class_keys
from bayesnb.utils.arrays import Floats, Labels
from bayesnb.utils.exceptions import InputError, format_value


def read_costs(costs: Any, classes: Labels, class_order: Labels | None = None) -> Floats:
    """Return the (true class, predicted class) cost matrix, which is 0-1 loss if `costs` is None.

    A DataFrame must be indexed by the true class.
    """
    if costs is None:
        return 1 - np.eye(len(classes))
    if isinstance(costs, pd.DataFrame):
        costs = costs.to_dict("index")
    check_class_lists(costs, classes, class_order, "costs")
    cost_rows = []
    for true_label, row in zip(classes, resolve_class_keys(costs, classes, "costs"), strict=True):
        cost_rows.append(resolve_class_keys({} if row is None else row, classes, f"costs[{format_value(true_label)}]"))
        for predicted_label, cost in zip(classes, cost_rows[-1], strict=True):
            if not _is_finite_number(cost):
                raise InputError(
                    f"costs[{format_value(true_label)}][{format_value(predicted_label)}] is "
                    f"{'missing' if cost is None else format_value(cost)}. Specify a finite cost for predicting "
                    f"{format_value(predicted_label)} when the true class is {format_value(true_label)}."
                )
    return np.array(cost_rows, dtype=float)


def minimise_expected_cost(probabilities: Floats, classes: Labels, costs: Floats, abstain_cost: float | None) -> Labels:
    """Return each row's label of minimum expected cost, or None where `abstain_cost` is lower."""
    expected_costs = probabilities @ costs
    labels = classes[expected_costs.argmin(axis=1)]
    if abstain_cost is None:
        return labels
    if not _is_finite_number(abstain_cost):
        raise InputError(f"abstain_cost={abstain_cost!r} must be a finite number, in the same units as costs.")
    decisions = labels.astype(object)
    decisions[abstain_cost < expected_costs.min(axis=1)] = None
    return decisions


def _is_finite_number(value: Any) -> bool:
    return isinstance(value, Real) and bool(np.isfinite(float(value)))
