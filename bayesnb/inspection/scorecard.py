"""A scorecard: whole points for each column's value, whose total gives the risk of one class."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bayesnb.data.parsing import parse_table
from bayesnb.data.setting_keys import get_class_indices
from bayesnb.data.validation import align_columns
from bayesnb.fitting.result import Fit
from bayesnb.fitting.settings import validate_integer
from bayesnb.inspection.distillation import MAX_COLUMNS, PointsModel, compute_error_scale, distil_points
from bayesnb.inspection.models import FittedModel, get_fit
from bayesnb.preprocessing.encoding import build_input_table
from bayesnb.preprocessing.schema import Schema
from bayesnb.utils.arrays import Floats, Ints, Labels
from bayesnb.utils.exceptions import InputError, emit_warning, format_list, format_value
from bayesnb.utils.parallel import use_threads

MAX_ACCEPTABLE_ERROR = 0.05  # mean absolute error in probability
TOTAL_LABEL = "(total)"


@dataclass(frozen=True)
class Scorecard:
    """An additive approximation of a model in whole points, as returned by `build_scorecard`.

    Parameters
    ----------
    classes : ndarray of shape (2,)
        The model's two classes or, if it has more, "(other)" and `positive`.
    positive : class label
        The class whose risk the total gives.
    mean_absolute_error : float
        Mean absolute difference from the model's probability, on the rows that it was built from or, if
        that is larger, on random perturbations of them.
    max_absolute_error : float
        The largest difference on the rows that it was built from.
    mean_risk : float
        The model's mean probability of `positive` on those rows.
    points_model : PointsModel
        The bins, their points, and the logistic function from a total to its risk.
    schema : Schema
        The model's columns, by which new rows are parsed.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from bayesnb import BayesianNB, inspection
    >>> X, y = make_blobs(n_samples=100, centers=2, cluster_std=2, random_state=0)
    >>> card = inspection.build_scorecard(BayesianNB(random_state=0).fit(X, y), X)
    >>> card.points.columns.tolist()
    ['column', 'value', 'points']
    """

    classes: Labels
    positive: Any
    mean_absolute_error: float
    max_absolute_error: float
    mean_risk: float
    points_model: PointsModel = field(repr=False)
    schema: Schema = field(repr=False)

    @property
    def points(self) -> pd.DataFrame:
        """The `points` for each `column` and `value`, which is a level, a range of numbers, or "(missing)"."""
        records = [(item.name, *entry) for item in self.points_model.items for entry in item.list_points()]
        return pd.DataFrame(records, columns=["column", "value", "points"])

    @property
    def risks(self) -> pd.Series:
        """The probability of `positive`, indexed by each possible `total`."""
        totals = pd.RangeIndex(1 + sum(item.points.max() for item in self.points_model.items), name="total")
        return pd.Series(self.points_model.compute_risks(totals.to_numpy()), totals, name="risk")

    @property
    def is_faithful(self) -> bool:
        """Whether `mean_absolute_error` is at most 0.05, and at most half of p (1 - p), where p is `mean_risk`."""
        return self.mean_absolute_error <= MAX_ACCEPTABLE_ERROR * compute_error_scale(self.mean_risk)

    @property
    def fidelity(self) -> str:
        """A statement of the scorecard's error, and of whether it is a poor substitute for the model."""
        return (
            f"The scorecard{'' if self.is_faithful else ' is a poor substitute for the model: it'} differs from the "
            f"model's probability by {self.mean_absolute_error:.3f} on average, and by at most "
            f"{self.max_absolute_error:.2f}. The mean probability is {self.mean_risk:.3f}."
        )

    def compute_totals(self, X: Any) -> Ints:
        """Add up the points of each row.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Input rows. A DataFrame needs only the scorecard's columns.

        Returns
        -------
        totals : ndarray of shape (n_samples,)
            Sums of `points`. A level that the scorecard doesn't list counts as missing.

        Examples
        --------
        >>> from sklearn.datasets import make_blobs
        >>> from bayesnb import BayesianNB, inspection
        >>> X, y = make_blobs(n_samples=100, centers=2, cluster_std=2, random_state=0)
        >>> card = inspection.build_scorecard(BayesianNB(random_state=0).fit(X, y), X)
        >>> card.compute_totals(X).shape
        (100,)
        """
        schema, names = self.schema, list(dict.fromkeys(item.bins.column_name for item in self.points_model.items))
        frame = align_columns(X, schema.input_columns, schema.has_column_names, names)
        return self.points_model.compute_totals(
            parse_table(frame, {column.name: column.input_kind for column in schema.columns})
        )

    def predict_proba(self, X: Any) -> Floats:
        """Look up the risk of each row's total.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            Input rows. A DataFrame needs only the scorecard's columns.

        Returns
        -------
        proba : ndarray of shape (n_samples, 2)
            Classes are ordered as in `classes`.

        Examples
        --------
        >>> from sklearn.datasets import make_blobs
        >>> from bayesnb import BayesianNB, inspection
        >>> X, y = make_blobs(n_samples=100, centers=2, cluster_std=2, random_state=0)
        >>> card = inspection.build_scorecard(BayesianNB(random_state=0).fit(X, y), X)
        >>> card.predict_proba(X).shape
        (100, 2)
        """
        risks = self.points_model.compute_risks(self.compute_totals(X))[:, None]
        return np.where([label == self.positive for label in self.classes], risks, 1 - risks)

    def to_frame(self) -> pd.DataFrame:
        """Return the whole scorecard as one table, for a CSV file.

        Returns
        -------
        table : DataFrame
            The rows of `points`, followed by each total with its `risk`, under the column name "(total)".

        Examples
        --------
        >>> from sklearn.datasets import make_blobs
        >>> from bayesnb import BayesianNB, inspection
        >>> X, y = make_blobs(n_samples=100, centers=2, cluster_std=2, random_state=0)
        >>> card = inspection.build_scorecard(BayesianNB(random_state=0).fit(X, y), X)
        >>> card.to_frame().columns.tolist()
        ['column', 'value', 'points', 'risk']
        """
        totals = self.risks.rename_axis("points").reset_index().assign(column=TOTAL_LABEL)
        return pd.concat([self.points, totals], ignore_index=True)

    def condense_risks(self) -> pd.Series:
        """Return the risks as percentages, merging the totals whose rounded risk is equal.

        Returns
        -------
        risks : Series
            Text such as "12%" or "<1%", indexed by text such as "7" or "0 to 3".

        Examples
        --------
        >>> from sklearn.datasets import make_blobs
        >>> from bayesnb import BayesianNB, inspection
        >>> X, y = make_blobs(n_samples=100, centers=2, cluster_std=2, random_state=0)
        >>> card = inspection.build_scorecard(BayesianNB(random_state=0).fit(X, y), X)
        >>> card.condense_risks().iloc[-1].endswith("%")
        True
        """
        texts = self.risks.map(lambda risk: "<1%" if risk < 0.01 else ">99%" if risk > 0.99 else f"{risk:.0%}")
        bounds = texts.reset_index().groupby("risk", sort=False)["total"].agg(["min", "max"])
        totals = [f"{low}" if low == high else f"{low} to {high}" for low, high in bounds.to_numpy()]
        return pd.Series(bounds.index, pd.Index(totals, name="total"), name="risk")

    def __str__(self) -> str:
        points = (
            self.points.set_index(["column", "value"]).to_string()
            if self.points_model.items
            else "No column has points."
        )
        risks = self.condense_risks().reset_index().to_string(index=False)
        return f"Scorecard for {format_value(self.positive)}\n\n{points}\n\n{risks}\n\n{self.fidelity}"


def build_scorecard(
    model: FittedModel, X: Any, columns: Sequence[str] | int | None = None, *, positive: Any = None
) -> Scorecard:
    """Approximate a model by whole points that can be added up by hand.

    The points are fitted to the model's probabilities, and so need no labels. A warning is emitted if the mean absolute
    error exceeds 0.05, or less for a rare class, as when the model depends on interactions or on many columns.

    Parameters
    ----------
    model : BayesianNB
        A fitted model.
    X : array-like or DataFrame of shape (n_samples, n_features)
        Rows that represent the population, such as the training rows.
    columns : list of str or int, optional
        The columns to use, or their maximum number. By default, as few as the accuracy allows, up to 12.
        Each option of a multi-select column has its own points, and counts as a column.
    positive : class label, optional
        The class whose risk is scored. With two classes, defaults to the higher if they are ordered, and otherwise to
        the minority class.

    Returns
    -------
    scorecard : Scorecard
        The points, the risk for each total, and the error against the model.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from bayesnb import BayesianNB, inspection
    >>> X, y = make_blobs(n_samples=100, centers=2, cluster_std=2, random_state=0)
    >>> inspection.build_scorecard(BayesianNB(random_state=0).fit(X, y), X).is_faithful
    True
    """
    fit = get_fit(model)
    schema, class_index = fit.schema, _select_positive_index(fit, positive)
    if not schema.columns:
        raise InputError("A scorecard requires numeric or categorical columns, and the model uses none.")
    column_indices, max_count = _read_columns(schema, columns)
    table = build_input_table(X, schema.input_columns, schema.has_column_names, schema.names, schema.vocabulary)
    parsed = parse_table(table.frame, {column.name: column.input_kind for column in schema.columns})
    with use_threads(model.n_jobs):
        points_model, mean_error, max_error, mean_risk = distil_points(
            fit.posterior, class_index, parsed, table.word_counts, column_indices, max_count
        )
    label = fit.classes.tolist()[class_index]
    classes = fit.classes if len(fit.classes) == 2 else np.array(["(other)", label], dtype=object)
    scorecard = Scorecard(classes, label, mean_error, max_error, mean_risk, points_model, schema)
    if not scorecard.is_faithful:
        emit_warning(f"{scorecard.fidelity} Allow more columns, or use the model itself.", "scorecard")
    return scorecard


def _select_positive_index(fit: Fit, positive: Any) -> int:
    if positive is not None:
        return int(get_class_indices(fit.classes, [positive])[0])
    if len(fit.classes) != 2:
        raise InputError(f"A scorecard gives the risk of one class. Set positive to one of {format_list(fit.classes)}.")
    if fit.class_order is not None:
        return int(fit.display_order[-1])
    return int(fit.class_weight[1] <= fit.class_weight[0])


def _read_columns(schema: Schema, columns: Any) -> tuple[list[int], int | None]:
    """Return the indices of the candidate columns, and the most to select from them, or None to use them all."""
    if columns is None or isinstance(columns, Integral):
        max_count = MAX_COLUMNS if columns is None else validate_integer("columns", columns, 1)
        return list(range(len(schema.columns))), max_count
    names = [columns] if isinstance(columns, str) else list(columns) if pd.api.types.is_list_like(columns) else []
    if not names:
        raise InputError(f"columns must be a non-empty list of column names, or an integer; got {columns!r}.")
    return [schema.get_column_index(name) for name in dict.fromkeys(names)], None
