"""Fitting in batches matches fitting on the whole table."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster

from bayesnb import BayesianNB, InputError
from benchmarks.simulation import GaussianClasses
from tests.helpers import MAY_NOT_CONVERGE, PLAIN, SEED, fit_model, get_source

pytestmark = pytest.mark.filterwarnings("ignore:No class explains")  # long tails produce a few outliers
MONTE_CARLO_TOLERANCE = 0.03  # Monte Carlo error in a probability, with that of the row sample
SETTINGS = [{}, PLAIN, {"families": {"income": "lognormal", "visits": "count", "*": "auto"}}]


def split_batches(X, y, size):
    return [(X[start : start + size], y[start : start + size]) for start in range(0, len(X), size)]


def assert_same_fit(first, second, X):
    assert first.families_ == second.families_
    assert first.class_count_.tolist() == second.class_count_.tolist()
    assert first.predict_proba(X) == pytest.approx(second.predict_proba(X), abs=MONTE_CARLO_TOLERANCE)
    first_summary, second_summary = first.summary(["mean", "sd"]), second.summary(["mean", "sd"])
    assert ((first_summary["mean"] - second_summary["mean"]).abs() < 0.5 * first_summary["sd"]).all()


@pytest.fixture(scope="module")
def tall(make_mixed):
    """6,000 rows sorted by class, so that no batch contains every class or level."""
    X, y = make_mixed(6000)
    # One pass can't revisit a value that is an inlier under an early batch's bounds, but not under the final ones.
    X["income"] = X["income"].mask(X["income"].between(3e5, 4e5))
    order = y.argsort(kind="stable")
    return X.iloc[order].reset_index(drop=True), y.iloc[order].reset_index(drop=True)


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.slow
@MAY_NOT_CONVERGE  # a fit to the first few rows can diverge
@pytest.mark.allow_warnings("wild_value", "ignored_values")
@pytest.mark.parametrize("settings", [{}, PLAIN])
def test_single_row_partial_fit_matches_fit(make_mixed, settings):
    X, y = make_mixed(18)
    model = BayesianNB(random_state=SEED, **settings)
    for batch in split_batches(X, y, 1):
        probabilities = model.partial_fit(*batch, classes=[*"abc"]).predict_proba(batch[0])
        assert probabilities.sum() == pytest.approx(1)
    assert_same_fit(model, BayesianNB(random_state=SEED, **settings).fit(X, y), X)


@pytest.mark.slow
@pytest.mark.parametrize("settings", SETTINGS)
def test_batches_beyond_row_sample_match_fit(tall, settings):
    reference, stepwise = (
        BayesianNB(random_state=SEED, **settings).fit(*tall),
        BayesianNB(random_state=SEED, **settings),
    )
    assert_same_fit(
        BayesianNB(random_state=SEED, **settings).fit_batches(lambda: split_batches(*tall, 700)),
        reference,
        tall[0][::50],
    )
    for batch in split_batches(*tall, 2500):
        stepwise.partial_fit(*batch)
    assert_same_fit(stepwise, reference, tall[0][::50])


def test_fit_is_invariant_to_row_order(tall, rng):
    X, y = tall
    order = rng.permutation(len(y))
    assert fit_model(X.iloc[order], y.iloc[order]).predict_proba(X[::50]) == pytest.approx(
        fit_model(X, y).predict_proba(X[::50]), abs=0.005
    )


def test_batches_are_read_once(tall):
    batches = iter(split_batches(*tall, 700))
    assert BayesianNB(random_state=SEED).fit_batches(lambda: batches).class_count_.sum() == 6000


def test_streamed_covariance_uses_all_rows_with_bounded_pickle_size(rng):
    X, y = GaussianClasses.create_random(rng, 3, correlation=0.7).draw_rows(60_000, rng)
    model, sizes = BayesianNB(families=None, random_state=SEED), []
    for batch in split_batches(X, y, 20_000):
        sizes.append(len(pickle.dumps(model.partial_fit(*batch))))
    assert max(sizes) < 1.02 * min(sizes)
    (scatter,) = get_source(model, "shared_covariance").scatters
    matrix = (np.eye(3) + scatter.factor.T @ scatter.factor) * np.outer(scatter.diagonal, scatter.diagonal)
    residuals = X - np.array([X[y == label].mean(axis=0) for label in (0, 1)])[y]
    assert matrix / np.sqrt(np.outer(*[matrix.diagonal()] * 2)) == pytest.approx(np.corrcoef(residuals.T), abs=0.001)


def test_row_sample_retains_rare_class(rng):
    y = np.append(np.zeros(20_000, int), [1, 1, 1])
    model = BayesianNB(random_state=SEED).fit_batches(lambda: split_batches(rng.normal(size=(len(y), 2)), y, 5000))
    assert np.bincount(model.training_rows()[1]).tolist() == [1996, 3]


@pytest.mark.parametrize("settings", [{"sampler": "full"}, {"families": "student_t"}])
def test_unmergeable_settings_reject_streaming(tall, settings):
    with pytest.raises(InputError, match="can't stream"):
        BayesianNB(**settings).fit_batches(lambda: split_batches(*tall, 1500))


def test_column_kind_change_between_batches_raises():
    model = BayesianNB(random_state=SEED).partial_fit(pd.DataFrame({"dose": [1.5, 2.5]}), [0, 1])
    with pytest.raises(InputError, match="'dose' contains 'high'"):
        model.partial_fit(pd.DataFrame({"dose": ["high"]}), [0])


@pytest.mark.xdist_group("cluster")
@pytest.mark.usefixtures("client")
class TestDask:
    @pytest.mark.slow
    @pytest.mark.parametrize("settings", SETTINGS)
    def test_cluster_fit_and_predictions_match_local(self, tall, settings):
        X, y = tall
        table = dd.from_pandas(X.assign(group=y), npartitions=11)
        model = BayesianNB(random_state=SEED, **settings).fit(table[list(X)], table["group"])
        assert_same_fit(model, BayesianNB(random_state=SEED, **settings).fit(X, y), X[::50])
        filtered = table[table["height"] > 185]  # leaves some partitions empty
        expected = model.predict_proba(X[X["height"] > 185])
        assert model.predict_proba(filtered).compute() == pytest.approx(expected, rel=1e-4)  # single-precision logits
        assert model.predict(filtered).compute().tolist() == model.predict(X[X["height"] > 185]).tolist()

    @pytest.mark.slow
    def test_invalid_value_on_worker_raises_with_row(self, tall):
        X, y = tall
        table = dd.from_pandas(X.assign(group=y, height=X["height"].mask(X.index == 5000, np.inf)), npartitions=4)
        with pytest.raises(InputError, match="'height' contains inf in row 5000"):
            BayesianNB().fit(table[list(X)], table["group"])
