"""Access to the state of a fitted `BayesianNB`, which this package cannot import."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from bayesnb.data.hashing import hash_rows_float32
from bayesnb.data.rows import Rows
from bayesnb.data.setting_keys import get_class_indices
from bayesnb.data.validation import check_index_alignment, read_labels
from bayesnb.fitting.result import Fit
from bayesnb.preprocessing.encoding import EncodedTable, encode_input
from bayesnb.utils.arrays import Ints
from bayesnb.utils.exceptions import BayesNBWarning, InputError


@runtime_checkable
class FittedModel(Protocol):
    """The members of `BayesianNB` that the functions of this package use. Only a fitted one has `_fit`."""

    _fit: Fit
    n_jobs: int | None
    notes_: dict[str, Any]

    def get_params(self, deep: bool = True) -> dict[str, Any]: ...

    def set_params(self, **params: Any) -> Self: ...

    def _set_fit(self, fit: Fit, notes: Mapping[str, Any]) -> Self: ...


def get_fit(model: object) -> Fit:
    """Return the state of `model`, or raise an InputError unless it is a fitted `BayesianNB`."""
    if not isinstance(model, FittedModel):
        description = "an instance that is not fitted" if hasattr(model, "_set_fit") else f"a {type(model).__name__}"
        raise InputError(
            f"model must be a fitted BayesianNB; got {description}. Pass the result of fit(X, y) or load(path)."
        )
    return model._fit


def encode_labelled_rows(fit: Fit, X: Any, y: Any) -> EncodedTable:
    """Encode X, with the index in `fit.classes` of each label in y."""
    check_index_alignment(X, y=y)
    encoded = encode_input(fit.schema, X)
    unique_labels, codes = read_labels(y, encoded.index)
    return replace(encoded, rows=replace(encoded.rows, labels=get_class_indices(fit.classes, unique_labels)[codes]))


def hash_labelled_rows(rows: Rows) -> Ints:
    return hash_rows_float32(np.column_stack([rows.values, rows.labels]), rows.word_counts)


def has_weighted_counts(fit: Fit) -> bool:
    """Return whether the classes' total weights can't be row counts."""
    return bool(fit.class_weight.sum() != fit.rows_seen or (fit.class_weight % 1).any())


def is_training_table(fit: Fit, X: Any, y: Any) -> bool:
    """Return whether (X, y) is the training table. A long one has no fingerprint, so other records must agree."""
    if not fit.has_rows(X, y):
        return False
    if fit.fingerprint is not None:
        return True
    try:
        with warnings.catch_warnings(action="ignore", category=BayesNBWarning):  # `has_rows` has already warned
            rows = encode_labelled_rows(fit, X, y).rows
    except InputError:  # y has a label that is not a class
        return False
    is_weighted = has_weighted_counts(fit)
    if stored := fit.training_rows:
        if not np.isin(hash_labelled_rows(stored.loo_evidence.rows), hash_labelled_rows(rows)).all():
            return False
        is_weighted |= bool((stored.training.summary.sample.weights != 1).any())
    return is_weighted or np.array_equal(np.bincount(rows.labels, minlength=len(fit.classes)), fit.class_weight)


def get_word_names(model: FittedModel) -> dict[str, str]:
    """Map the columns of a sparse matrix to their words, if `bayesnb fit --text` stored those in `notes_`."""
    text_settings = model.notes_.get("text")
    words = text_settings["vocabulary"] if isinstance(text_settings, dict) and text_settings.get("alone") else []
    return dict(zip(get_fit(model).schema.vocabulary, words, strict=False))
