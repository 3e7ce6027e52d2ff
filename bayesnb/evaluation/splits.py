"""Create and validate cross-validation splits."""

import warnings
from collections.abc import Iterable
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from bayesnb.fitting.settings import validate_integer
from bayesnb.utils.arrays import Bools, Ints, Labels
from bayesnb.utils.exceptions import InputError, format_list, format_value

type Split = tuple[Ints, Ints]  # (training row indices, test row indices)

DEFAULT_FOLD_COUNT = 5


def is_cross_validatable(labels: Any, groups: Ints | None) -> Bools:
    """Return a (row,) mask of the rows whose class has at least 2 rows, or 2 groups if `groups` is given."""
    unit_ids = pd.Series(np.arange(len(labels)) if groups is None else groups)
    return unit_ids.groupby(labels).transform("nunique").to_numpy() >= 2


def read_splits(folds: Any, X: Any, classes: Labels, labels: Ints, groups: Ints | None) -> tuple[list[Split], str]:
    """Return the splits defined by a fold count, a scikit-learn splitter or a list, and their description."""
    if len(classes) < 2:
        raise InputError(f"Cross-validation requires at least 2 classes in y; got only {format_list(classes)}.")
    if not (is_usable := is_cross_validatable(labels, groups)).all():
        unit = "rows" if groups is None else "groups"
        small_classes = format_list(classes[np.unique(labels[~is_usable])])
        raise InputError(f"Cross-validation requires at least 2 {unit} of each class. Add {unit} of {small_classes}.")
    # scikit-learn warns that a rare class is absent from some test folds, and that a splitter ignores groups.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        if isinstance(folds, Number | str):
            splits = _create_stratified_splits(validate_integer("folds", folds, 2), labels, groups)
            method = f"{len(splits)}-fold cross-validation"
        else:
            splits = [
                _validate_split(split, len(labels)) for split in _list_custom_splits(folds, X, classes[labels], groups)
            ]
            method = f"cross-validation on {len(splits):,} given split{'s' * (len(splits) != 1)}"
    for split_number, (train, test) in enumerate(splits, 1):
        if len(absent_classes := np.delete(classes, labels[train])):
            raise InputError(
                f"Split {split_number} has no training rows of {format_list(absent_classes)}. "
                "Use more or stratified folds."
            )
        if groups is not None and np.isin(groups[test], groups[train]).any():
            raise InputError(
                f"Split {split_number} has a group in both train and test, which would bias the metrics. "
                "Set folds to an integer, or to a splitter such as GroupKFold."
            )
    if groups is not None:
        method += f", grouped ({len(np.unique(groups)):,} groups)"
    return splits, method


def _create_stratified_splits(fold_count: int, labels: Ints, groups: Ints | None) -> list[Split]:
    fold_count = min(fold_count, int(np.bincount(labels).max()))
    if groups is None:
        return list(StratifiedKFold(fold_count, shuffle=True, random_state=0).split(labels, labels))
    splitter = StratifiedGroupKFold(min(fold_count, len(np.unique(groups))), shuffle=True, random_state=0)
    return [(train, test) for train, test in splitter.split(labels, labels, groups) if len(test)]


def _list_custom_splits(folds: Any, X: Any, y: Labels, groups: Ints | None) -> list[Any]:
    if isinstance(folds, type) or not (hasattr(folds, "split") or isinstance(folds, Iterable)):
        raise InputError(
            f"folds must be an integer, a splitter such as KFold(5), or a list of splits; got {format_value(folds)}."
        )
    try:
        splits = list(folds.split(X, y, groups) if hasattr(folds, "split") else folds)
    except ValueError as error:
        raise InputError(f"{type(folds).__name__} cannot split the data. {error}") from None
    if not splits:
        raise InputError("folds contains no splits. Pass at least one (train, test) pair.")
    return splits


def _validate_split(split: Any, row_count: int) -> Split:
    try:
        train, test = (np.arange(row_count)[np.asarray(indices)] for indices in split)
        is_pair = train.ndim == test.ndim == 1 and len(train) and len(test)
    except TypeError, ValueError, IndexError:
        is_pair = False
    if not is_pair:
        raise InputError(f"Each split must be a (train, test) pair of lists of row indices, from 0 to {row_count - 1}.")
    if len(overlap := np.intersect1d(train, test)):
        raise InputError(f"A split has row index {overlap[0]} in both train and test. Make the two sets disjoint.")
    return train, test
