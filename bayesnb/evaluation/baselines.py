"""Untuned scikit-learn baselines, fitted to the output of `BayesianNB.encode`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from bayesnb.data.inputs import InputTable
from bayesnb.estimator import BayesianNB
from bayesnb.evaluation.rows import FrameOrSparse
from bayesnb.utils.arrays import Floats, Ints


@dataclass(frozen=True)
class BaselineFeatures:
    """The columns that a fitted model uses."""

    frame: pd.DataFrame
    word_counts: sparse.csr_array | None  # (row, word): the multinomial columns

    @classmethod
    def from_table(cls, model: BayesianNB, table: FrameOrSparse) -> BaselineFeatures:
        vocabulary = [name for name, support in model.supports_.items() if support == "words"]
        read_input = InputTable.from_frame if isinstance(table, pd.DataFrame) else InputTable.from_sparse
        return cls(model.encode(table), read_input(table, vocabulary).word_counts)

    def __getitem__(self, row_indices: Ints) -> BaselineFeatures:
        word_counts = None if self.word_counts is None else self.word_counts[row_indices]
        return BaselineFeatures(self.frame.iloc[row_indices], word_counts)


def predict_naive_bayes(train: BaselineFeatures, labels: Ints, test: BaselineFeatures) -> Floats:
    """Return (row, class) probabilities from the product of Gaussian, categorical and multinomial naive Bayes."""
    log_joint = np.tile(np.log(np.bincount(labels)), (len(test.frame), 1))
    if numeric_columns := _select_numeric_columns(train.frame):
        gaussian = make_pipeline(_create_preprocessor(numeric_columns, {}), GaussianNB())
        log_joint = gaussian.fit(train.frame, labels).predict_log_proba(test.frame)
    if level_counts := _count_levels(train.frame):
        # CategoricalNB cannot marginalise out missing values, so apply Laplace smoothing to the indicators directly.
        encoder = _create_preprocessor([], level_counts)
        class_indicators = np.eye(log_joint.shape[1])[labels]
        counts = pd.DataFrame(encoder.fit_transform(train.frame).T @ class_indicators + 1)  # (level, class)
        column_totals = counts.groupby(np.repeat(list(level_counts), list(level_counts.values()))).transform("sum")
        log_joint = log_joint + encoder.transform(test.frame) @ np.log((counts / column_totals).to_numpy())
    if train.word_counts is not None:
        multinomial = MultinomialNB(fit_prior=False).fit(train.word_counts, labels)
        log_joint = log_joint + multinomial.predict_log_proba(test.word_counts)
    return special.softmax(log_joint, axis=1)


def predict_logistic_regression(train: BaselineFeatures, labels: Ints, test: BaselineFeatures) -> Floats:
    """Return (row, class) probabilities from standardised numbers, one-hot levels and tf-idf of the word counts."""
    preprocessor = _create_preprocessor(_select_numeric_columns(train.frame), _count_levels(train.frame))
    train_design, test_design = preprocessor.fit_transform(train.frame), preprocessor.transform(test.frame)
    if train.word_counts is not None:  # stored outside the DataFrame, so that they stay sparse
        tf_idf = TfidfTransformer().fit(train.word_counts)
        train_design = sparse.hstack([train_design, tf_idf.transform(train.word_counts)], format="csr")
        test_design = sparse.hstack([test_design, tf_idf.transform(test.word_counts)], format="csr")
    classifier = LogisticRegression(max_iter=2000) if train_design.shape[1] else DummyClassifier()
    return classifier.fit(train_design, labels).predict_proba(test_design)


BASELINES = {"naive Bayes": predict_naive_bayes, "logistic regression": predict_logistic_regression}


def _create_preprocessor(numeric_columns: list[str], level_counts: dict[str, int]) -> ColumnTransformer:
    """Create a transformer that mean-imputes and standardises numbers, and one-hot encodes levels.

    A missing level has the code -1, which is encoded as all zeros.
    """
    categories = [np.arange(level_count) for level_count in level_counts.values()]
    one_hot = make_pipeline(
        FunctionTransformer(_get_category_codes), OneHotEncoder(categories=categories, handle_unknown="ignore")
    )
    standardise = make_pipeline(SimpleImputer(), StandardScaler())
    return ColumnTransformer([("numeric", standardise, numeric_columns), ("categorical", one_hot, list(level_counts))])


def _select_numeric_columns(frame: pd.DataFrame) -> list[str]:
    """Return the non-constant numeric columns. A constant column would have zero variance in GaussianNB."""
    numeric = frame.select_dtypes("number")
    return numeric.columns[numeric.max() > numeric.min()].tolist()


def _count_levels(frame: pd.DataFrame) -> dict[str, int]:
    """Return the number of levels of each categorical column, including levels that do not occur in `frame`."""
    return {name: len(column.cat.categories) for name, column in frame.select_dtypes("category").items()}


def _get_category_codes(frame: pd.DataFrame) -> Ints:
    return np.column_stack([column.cat.codes for _, column in frame.items()])
