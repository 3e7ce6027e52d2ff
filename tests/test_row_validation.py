"""Rows that are misaligned, unlabelled, or part of the header."""

import io
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from bayesnb import BayesianNB, BayesNBWarning, InputError, evaluate_held_out
from tests.helpers import SEED, fit_model


@pytest.mark.parametrize("name", ["y", "sample_weight", "groups"])
def test_reordered_series_warns_with_default_index(mixed, name):
    X, y = mixed
    arguments = {"y": y, "sample_weight": pd.Series(np.ones(60)), "groups": pd.Series(np.arange(60))}
    with pytest.warns(BayesNBWarning, match=f"X and {name} have the same index in different orders"):
        BayesianNB(random_state=SEED).fit(X, **arguments | {name: arguments[name][::-1]})


def test_reordered_series_warns_in_scoring(fitted, mixed):
    X, y = mixed
    for function in (fitted.score, fitted.predict_groups, lambda X, y: evaluate_held_out(fitted, X, y)):
        with pytest.warns(BayesNBWarning, match="same index in different orders"):
            function(X, y.sort_values())


def test_reordered_index_with_repeated_labels_warns(mixed):
    X, y = (values.set_axis(np.arange(60) // 2) for values in mixed)
    with pytest.warns(BayesNBWarning, match="same index in different orders"):
        BayesianNB(random_state=SEED).fit(X, y[::-1])


def test_array_with_shuffled_series_does_not_warn(rng):
    y = pd.Series(np.arange(40) % 2).sample(frac=1, random_state=0)
    assert len(fit_model(rng.normal(y)[:, None], y).classes_) == 2  # a warning would fail the test


@pytest.mark.parametrize(
    "labels", [(0, 1, -1), ("0", "1", "-1"), ("a", "b", "-1"), ("a", "b", "Unknown"), ("a", "b", "unlabelled")]
)
def test_unlabelled_rows_warn(labels, rng):
    y = np.array(labels)[np.where(np.arange(60) < 20, np.arange(60) % 2, 2)]
    with pytest.warns(BayesNBWarning, match=f"{labels[2]}.*SelfTrainingClassifier"):
        fit_model(rng.normal(size=(60, 1)), y)


@pytest.mark.parametrize("labels", [[-1, 0, 1], [-1, -1, 1]])
def test_negative_class_of_scale_does_not_warn(labels, rng):
    assert -1 in fit_model(rng.normal(size=(60, 1)), labels * 20).classes_


@pytest.mark.parametrize(
    "convert", [np.asarray, np.ndarray.tolist, pd.DataFrame, sparse.csr_array, lambda y: pd.Series(y.tolist())]
)
def test_matrix_target_raises(convert, rng):
    with pytest.raises(InputError, match="one label per row"):
        fit_model(rng.normal(size=(12, 1)), convert(np.eye(3, dtype=int).repeat(4, axis=0)))


@pytest.mark.parametrize("first_answers", [("21", "34", "58"), ("bus", "car", "tram")])
def test_survey_header_rows_warn_through_pandas(first_answers):
    header = "Q1,Q2,Q3\nTell us more,Do you smoke?,Are you well?\n{QID1},{QID2},{QID3}\n"
    rows = "".join(f"{first_answers[i % 3]},{'yes' if i % 4 else 'no'},{'ab'[i % 2]}\n" for i in range(40))
    X = pd.read_csv(io.StringIO(header + rows))
    y = X.pop("Q3")
    with pytest.warns(BayesNBWarning) as records, suppress(InputError):
        fit_model(X, y)
    assert "skiprows=[1, 2]" in str(records[0].message)


def test_empty_first_row_is_not_a_header(mixed):
    X, y = mixed
    X.iloc[0] = np.nan
    assert fit_model(X, y).class_count_.sum() == len(X)  # a warning would fail the test
