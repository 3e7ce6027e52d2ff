"""Resolution of the keys of per-column and per-class parameters against the training table."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.parsing import find_indices
from bayesnb.utils.arrays import Ints, Labels
from bayesnb.utils.exceptions import InputError, format_list, format_value, suggest_choice


def resolve_column_keys(argument: Any, column_names: Sequence[str], parameter_name: str) -> dict[str, Any]:
    """Return `argument` as a dict keyed by column name. An array's columns may also be keyed by index."""
    if not isinstance(argument, Mapping):
        raise InputError(f"{parameter_name} must be a dict with column names as keys; got {format_value(argument)}.")
    valid_names, resolved = set(column_names), {}
    for key, value in argument.items():
        name = f"x{key}" if isinstance(key, Integral) and str(key) not in valid_names else str(key)
        if name not in valid_names:
            raise InputError(
                f"{parameter_name} names {format_value(key)}, which is not a column. "
                f"{suggest_choice(key, column_names)}"
            )
        resolved[name] = value
    return resolved


def get_class_indices(classes: Labels, labels: Any) -> Ints:
    """Return the index of each label in `classes`. Raise InputError for unknown labels."""
    class_indices = find_indices(labels, classes)
    if (class_indices < 0).any():
        unknown_labels = format_list(np.array(labels, dtype=object)[class_indices < 0])
        raise InputError(f"The model has no class {unknown_labels}. Its classes are {format_list(classes)}.")
    return class_indices


def resolve_class_keys(argument: Any, classes: Labels, parameter_name: str) -> list[Any]:
    """Return `argument` as a list in class order, with None for each class that a dict omits."""
    labels = classes.tolist()
    if isinstance(argument, pd.Series):
        argument = argument.to_dict()
    if isinstance(argument, list | tuple | np.ndarray):
        if len(argument) != len(labels):
            raise InputError(
                f"{parameter_name} has {len(argument)} entries. Pass one for each class: {format_list(labels)}."
            )
        return list(argument)
    if not isinstance(argument, Mapping):
        raise InputError(
            f"{parameter_name} must be a dict keyed by class, or a list in class order: {format_list(labels)}."
        )
    has_integer_labels = classes.dtype.kind in "iu"
    # cross_val_predict re-encodes labels from 0, so a dict whose keys match only partly could select the wrong class.
    remedy = " With cross_val_predict, pass a list in class order." if has_integer_labels else ""
    if unknown_keys := [key for key in argument if key not in labels]:
        raise InputError(
            f"{parameter_name} names {format_list(unknown_keys)}, which is not a class. "
            f"The classes are {format_list(labels, 20)}.{remedy}"
        )
    if has_integer_labels and (omitted_labels := [label for label in labels if label not in argument]):
        raise InputError(
            f"{parameter_name} omits {format_list(omitted_labels)}. With integer labels, include every class "
            "(None for no belief), or pass a list in class order."
        )
    return [argument.get(label) for label in labels]
