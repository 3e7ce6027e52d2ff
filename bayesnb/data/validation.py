"""Validation and conversion of the X, y and sample_weight arguments."""

from typing import Any

import narwhals
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array, column_or_1d

from bayesnb.utils.arrays import Floats, Ints, Labels
from bayesnb.utils.exceptions import InputError, emit_warning, format_list, format_row, format_value, suggest_choice
from bayesnb.utils.limits import MAX_CLASSES, MAX_COLUMNS

SINGLE_LABEL_REMEDY = (
    "Pass one label per row. Convert one-hot labels with argmax(axis=1), and for several targets use "
    "sklearn.multioutput.MultiOutputClassifier."
)
MAX_WEIGHT = 1e12  # above any realistic frequency; with far larger weights, sums lose the other rows to rounding


def convert_to_frame(X: Any) -> tuple[pd.DataFrame, bool]:
    """Return X as a DataFrame with string column names, and whether X had feature names."""
    if is_dask(X):
        raise InputError(
            "Only fit, score, predict, predict_proba and predict_log_proba accept Dask tables. Call X.compute()."
        )
    if sparse.issparse(X):
        raise InputError("A sparse matrix is not supported. Convert it with X.toarray().")
    if isinstance(X, pd.Series):
        raise InputError("X is a Series. Reshape your data: X.to_frame() for one column, or [dict(X)] for one row.")
    if narwhals.dependencies.is_polars_lazyframe(X):
        raise InputError("X is a LazyFrame. Call X.collect().")
    if isinstance(X, dict):
        X = pd.DataFrame([X] if X and not any(map(pd.api.types.is_list_like, X.values())) else X)
    elif isinstance(X, list) and X and all(isinstance(row, dict) for row in X):
        X = _convert_records(X)
    elif isinstance(X, np.ndarray) and X.dtype.names:
        X = pd.DataFrame(X)
    elif not isinstance(X, pd.DataFrame) and narwhals.dependencies.is_into_dataframe(X):
        X = narwhals.from_native(X, eager_only=True).to_pandas()
    has_names = isinstance(X, pd.DataFrame) and not isinstance(X.columns, pd.RangeIndex)
    frame = X if isinstance(X, pd.DataFrame) else _convert_array(X)
    if len(frame) == 0:
        raise InputError("The table has no rows; at least 1 is required.")
    if not 0 < frame.shape[1] <= MAX_COLUMNS:
        raise InputError(f"The table has {frame.shape[1]:,} columns; between 1 and {MAX_COLUMNS:,} are required.")
    names = pd.Index([str(name) if has_names else f"x{name}" for name in frame.columns], dtype=object)
    if names.has_duplicates:
        raise InputError(f"More than one column is named {format_list(names[names.duplicated()])}. Rename them.")
    frame = frame.copy(deep=False)
    frame.columns = names
    return frame, has_names


def align_columns(
    X: Any, input_columns: tuple[str, ...], fitted_with_names: bool, required_columns: list[str]
) -> pd.DataFrame:
    """Return the `required_columns` of X, for a model whose training table had `input_columns`.

    Columns are matched by name or integer label if both tables have them, and otherwise by position.
    """
    frame, has_names = convert_to_frame(X)
    labels = [str(label) for label in (X if isinstance(X, pd.DataFrame) else frame).columns]
    # In a model fitted without feature names, the column with the label 3 is named "x3".
    names = labels if fitted_with_names else [f"x{label}" if label.isdigit() else label for label in labels]
    if has_names and fitted_with_names:
        match_by_name = True
    elif has_names or isinstance(X, pd.DataFrame):
        # If X has the training table's column count, its labels may be default positions, so all must match.
        match_by_name = set(input_columns if len(names) == len(input_columns) else required_columns) <= set(names)
    else:
        match_by_name = False
    if not match_by_name:
        _check_positional_columns(len(names), has_names, input_columns, fitted_with_names)
    frame.columns = pd.Index(names if match_by_name else input_columns, dtype=object)
    if missing_columns := [name for name in required_columns if name not in frame.columns]:
        extra_columns = frame.columns.difference(input_columns)
        suggested = f" {suggest_choice(missing_columns[0], extra_columns, list_choices=False)}".rstrip()
        raise InputError(
            f"The table lacks the column {format_list(missing_columns)}.{suggested} "
            "Add it, filled with NaN if its values are unknown."
        )
    return frame if list(frame.columns) == required_columns else frame[required_columns]


def _check_positional_columns(
    column_count: int, has_names: bool, input_columns: tuple[str, ...], fitted_with_names: bool
) -> None:
    """Check a match by position. The messages start as scikit-learn's do, so that users' warning filters apply."""
    if column_count != len(input_columns):
        raise InputError(
            f"X has {column_count} features, but BayesianNB is expecting {len(input_columns)} features as input: "
            f"{format_list(input_columns)}."
        )
    if fitted_with_names:
        emit_warning(
            "X does not have valid feature names, but BayesianNB was fitted with feature names. "
            f"Its columns are assumed to be {format_list(input_columns, 4)}, in that order."
        )
    elif has_names:
        emit_warning(
            "X has feature names, but BayesianNB was fitted without feature names. Columns are matched by position."
        )


def is_dask(table: Any) -> bool:
    """Return whether `table` is a Dask DataFrame or Series, without importing Dask."""
    return type(table).__module__.startswith("dask.dataframe")


def _convert_array(X: Any) -> pd.DataFrame:
    if isinstance(X, list | tuple):
        X = np.array(X, dtype=object)  # otherwise NumPy casts the numbers in a mixed-type row to strings
    try:
        array = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=0)
    except ValueError as error:
        raise InputError(str(error)) from None
    return pd.DataFrame(array, copy=False).infer_objects()


def _convert_records(records: list[dict[Any, Any]]) -> pd.DataFrame:
    """Convert a list of dicts. Each must have every key, or a mistyped key would become a missing value."""
    frame = pd.DataFrame(records)
    for row_index, record in enumerate(records):
        if len(record) < frame.shape[1]:
            missing_keys = [name for name in frame.columns if name not in record]
            raise InputError(
                f"Row {row_index} lacks {format_list(missing_keys)}, which another row has. Use the same keys in every "
                "row, with NaN for a missing value."
            )
    return frame


def get_target_name(y: Any) -> str | None:
    """Return `y.name` if it is a non-empty string, and otherwise None."""
    name = getattr(y, "name", None)
    return name if isinstance(name, str) and name else None


def read_labels(y: Any, row_names: pd.Index) -> tuple[Labels, Ints]:
    """Validate y, and return the sorted classes and the (row,) class indices."""
    if y is None:
        raise InputError("BayesianNB requires y to be passed, but the target y is None. Pass one label per row.")
    if isinstance(y, str):
        raise InputError(f"y must contain one label per row, not a column's name. Pass y = X.pop({y!r}).")
    target_description = f"The target {format_value(name)}" if (name := get_target_name(y)) else "The target y"
    y = _convert_labels(y)
    if len(y) != len(row_names):
        raise InputError(f"X has {len(row_names)} rows but y has {len(y)} labels. Pass one label per row.")
    try:
        codes, unique_labels = pd.factorize(y)
    except TypeError:
        raise InputError(f"{target_description} contains lists or arrays. {SINGLE_LABEL_REMEDY}") from None
    classes = pd.Index(unique_labels.tolist())
    blank_codes = [code for code, label in enumerate(classes) if isinstance(label, str) and not label.strip()]
    if (is_missing := np.isin(codes, [-1, *blank_codes])).any():
        raise InputError(
            f"{target_description} has a missing label (NaN) in {format_row(row_names, is_missing.argmax())}. "
            "Supply the label, or drop the row."
        )
    _check_classes(classes, target_description, len(row_names))
    order = classes.argsort()
    return classes.to_numpy()[order], order.argsort()[codes]


def _convert_labels(y: Any) -> pd.Series:
    if isinstance(y, pd.Series | pd.Categorical):
        return pd.Series(y)
    labels = y if sparse.issparse(y) else np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if sparse.issparse(y) or labels.ndim == 0 or labels.shape[1:] not in ((), (1,)):
        raise InputError(
            f"y should be a 1d array, but is a {type(y).__name__} of shape {labels.shape}. {SINGLE_LABEL_REMEDY}"
        )
    return pd.Series(column_or_1d(labels, warn=True)).infer_objects()


def check_index_alignment(X: Any, **arguments: Any) -> None:
    """Warn about each pandas argument whose index is a reordering of the index of X. An array X has no index."""
    if not isinstance(X, pd.DataFrame):
        return
    for name, values in arguments.items():
        if isinstance(values, pd.Series | pd.DataFrame) and _is_permutation(X.index, values.index):
            emit_warning(
                f"X and {name} have the same index in different orders, and are paired by position. If that is wrong, "
                f"pass {name}.loc[X.index]. Otherwise pass {name}.to_numpy()."
            )


def _is_permutation(first: pd.Index, second: pd.Index) -> bool:
    """Return whether two indexes have the same labels, equally often, in a different order."""
    if len(first) != len(second) or first.equals(second):
        return False
    codes = pd.factorize(first.to_flat_index().append(second.to_flat_index()))[0]
    return np.array_equal(*np.sort(codes.reshape(2, -1), axis=1))


def _check_classes(classes: pd.Index, target_description: str, row_count: int) -> None:
    if classes.inferred_type not in ("string", "integer", "floating", "boolean"):
        raise InputError(
            f"Unknown label type. {target_description} contains {format_list(classes, 4)}. "
            "Labels must be all strings or all integers. If -1 marks unlabelled rows, drop them, or learn from them "
            "with sklearn.semi_supervised.SelfTrainingClassifier."
        )
    float_labels = classes.to_numpy() if classes.inferred_type == "floating" else np.zeros(0)
    if (non_integers := float_labels[~np.isfinite(float_labels) | (float_labels != float_labels.round())]).size:
        raise InputError(
            f"{target_description} looks continuous: it contains {format_list(non_integers, 3)}. "
            "Choose a categorical target, or bin it."
        )
    is_mostly_unique = len(classes) > max(100, row_count / 2)
    if is_mostly_unique or len(classes) > MAX_CLASSES:
        raise InputError(
            f"{target_description} has {len(classes):,} distinct values in {row_count:,} rows, like a continuous "
            f"column or an identifier. Choose a target with at most {MAX_CLASSES:,} repeated classes, or bin it."
        )


def read_weights(sample_weight: Any, row_names: pd.Index) -> Floats:
    """Validate `sample_weight`, and return the (row,) weights."""
    if sample_weight is None:
        return np.ones(len(row_names))
    try:
        weights = np.asarray(sample_weight, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must contain one number per row: {error}.") from None
    if weights.ndim == 0:
        weights = np.full(len(row_names), weights)
    if weights.shape != (len(row_names),):
        raise InputError(f"sample_weight has shape {weights.shape}. Pass one weight for each of {len(row_names)} rows.")
    if (is_invalid := ~((weights >= 0) & (weights <= MAX_WEIGHT))).any():
        raise InputError(
            f"sample_weight contains {format_value(weights[is_invalid][0])} in "
            f"{format_row(row_names, is_invalid.argmax())}. "
            f"Weights must be between 0 and {MAX_WEIGHT:g}."
        )
    return weights
