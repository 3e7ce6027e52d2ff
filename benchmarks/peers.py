"""Baseline scikit-learn classifiers, for mixed-type tables with missing values."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


class PlainNaiveBayes(ClassifierMixin, BaseEstimator):
    """GaussianNB on columns with over two distinct numbers, times add-one frequencies of the other columns."""

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> Self:
        self.classes_, class_counts = np.unique(y, return_counts=True)
        self.log_class_prior_ = np.log(class_counts / len(y))
        self.continuous_columns_ = [name for name, column in X.select_dtypes("number").items() if column.nunique() > 2]
        if self.continuous_columns_:
            self.gaussian_ = make_pipeline(SimpleImputer(), StandardScaler(), GaussianNB()).fit(
                X[self.continuous_columns_], y
            )
        counts = {
            name: pd.crosstab(column.to_numpy(), y) for name, column in X.drop(columns=self.continuous_columns_).items()
        }
        counts = {name: table.reindex(columns=self.classes_, fill_value=0) + 1 for name, table in counts.items()}
        self.log_frequencies_ = {name: np.log(table / table.sum()) for name, table in counts.items()}
        return self

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        log_joint = (
            self.gaussian_.predict_log_proba(X[self.continuous_columns_])
            if self.continuous_columns_
            else self.log_class_prior_
        )
        log_likelihoods = (
            table.reindex(X[name].to_numpy()).fillna(0).to_numpy() for name, table in self.log_frequencies_.items()
        )
        return softmax(sum(log_likelihoods, log_joint), axis=1)

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def create_encoder() -> ColumnTransformer:
    numeric_encoder = make_pipeline(SimpleImputer(), StandardScaler())
    categorical_encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return ColumnTransformer(
        [
            ("numbers", numeric_encoder, make_column_selector(dtype_include="number")),
            ("levels", categorical_encoder, make_column_selector(dtype_exclude="number")),
        ]
    )


def _create_folds(y: np.ndarray) -> StratifiedKFold:
    return StratifiedKFold(min(5, pd.Series(y).value_counts().min()))


def _create_tuned_logistic(y: np.ndarray) -> Any:
    grid = {"alpha": np.logspace(2, -3, 6)}
    return make_pipeline(
        create_encoder(),
        GridSearchCV(LogisticRegression(max_iter=500), grid, scoring="neg_log_loss", cv=_create_folds(y)),
    )


BASELINES: dict[str, Callable[[np.ndarray], Any]] = {
    "naive Bayes": lambda y: PlainNaiveBayes(),
    "calibrated naive Bayes": lambda y: CalibratedClassifierCV(PlainNaiveBayes(), cv=_create_folds(y)),
    "tuned logistic": _create_tuned_logistic,
    "random forest": lambda y: make_pipeline(create_encoder(), RandomForestClassifier(200, random_state=0)),
}
