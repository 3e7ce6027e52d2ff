"""The declared order of an ordered target. `classes` stay sorted, as scikit-learn's metrics assume."""

from collections.abc import Mapping
from typing import Any

import narwhals
import numpy as np
import pandas as pd

from bayesnb.data.parsing import find_indices
from bayesnb.utils.arrays import Labels
from bayesnb.utils.exceptions import InputError, format_list


def read_declared_order(y: Any) -> Labels | None:
    """Return the categories of `y` in ascending order, or None unless it is an ordered categorical or an enum."""
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    elif narwhals.dependencies.is_polars_series(y) and isinstance(
        enum := narwhals.from_native(y, series_only=True).dtype, narwhals.Enum
    ):
        return np.array(enum.categories, dtype=object)
    dtype = getattr(y, "dtype", None)
    return dtype.categories.to_numpy() if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered else None


def build_target(labels: Labels, class_order: Labels | None) -> Any:
    """Return `labels` as a `y` that declares `class_order`, if that is not None."""
    return labels if class_order is None else pd.Categorical(labels, class_order, ordered=True)


def merge_declared_orders(first: Labels | None, second: Labels | None) -> Labels | None:
    """Return the order of two batches, of which one must contain the other's."""
    if first is None or second is None:
        return second if first is None else first
    shorter, longer = sorted((first, second), key=len)
    if not (np.diff(find_indices(shorter, longer), prepend=-1) > 0).all():
        raise InputError(
            f"The batches declare different orders of the classes: {format_list(first)} and {format_list(second)}. "
            "Give y the same categories in every batch."
        )
    return longer


def sort_classes(classes: Labels, declared_order: Labels | None) -> Labels | None:
    """Return `classes` in `declared_order`, which may have further categories, or None if that is None."""
    if declared_order is None:
        return None
    ranks = find_indices(classes, declared_order)
    if (ranks < 0).any():
        raise InputError(
            f"The declared order of y, {format_list(declared_order)}, lacks {format_list(classes[ranks < 0])}. "
            "Give y the same categories in every batch."
        )
    return classes[ranks.argsort()]


def check_class_lists(argument: Any, classes: Labels, class_order: Labels | None, parameter_name: str) -> None:
    """Raise an InputError if `argument` is or contains a per-class list, and `class_order` differs from `classes`."""
    if class_order is None or np.array_equal(classes, class_order):
        return
    if isinstance(argument, list | tuple | np.ndarray):
        raise InputError(
            f"A list in {parameter_name} is ambiguous: the target's declared order is {format_list(class_order)}, "
            f"but the order of classes_ is {format_list(classes)}. Pass a dict keyed by class."
        )
    for value in argument.values() if isinstance(argument, Mapping) else ():
        check_class_lists(value, classes, class_order, parameter_name)
