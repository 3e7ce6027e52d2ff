"""Valid but degenerate tables: constant columns, duplicates, rare levels and extreme weights."""

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.class_weight import compute_sample_weight

from bayesnb import BayesNBWarning
from benchmarks.simulation import GaussianClasses, compute_model_loss
from tests.helpers import fit_model

TRUTH = GaussianClasses(np.array([[0.0] * 10, [0.6] * 10]), np.eye(10))


def test_column_constant_within_row_sample_preserves_accuracy(rng):
    X, y = TRUTH.draw_rows(20_000, rng)
    X[:, 0] = 0
    X[np.flatnonzero(y)[5000], 0] = 3
    model = fit_model(X, y)
    assert not model.training_rows()[0].get("x0", pd.Series([0])).any()
    assert model.score(X[:1000], y[:1000]) > 0.78


def test_continuous_column_constant_in_one_class_converges(rng):
    X, y = TRUTH.draw_rows(400, rng)
    X[y == 0, 0] = 0
    assert fit_model(X[:, :3], y).diagnostics_.converged


@pytest.mark.filterwarnings("ignore:No class explains")
def test_column_missing_in_one_class_does_not_raise_log_loss(rng):
    truth = GaussianClasses(np.outer([0, 1, 2], [4, 1, 1, 1, 1]), np.eye(5))
    (X, y), test = truth.draw_rows(600, rng), truth.draw_rows(1000, rng)
    X[y == 2, 0] = np.nan
    with pytest.warns(BayesNBWarning, match="only missing values in 'x0'"):
        model = fit_model(X, y)
    assert compute_model_loss(model, *test) < compute_model_loss(fit_model(X[:, 1:], y), test[0][:, 1:], test[1])


@pytest.mark.filterwarnings("ignore:Rows repeat", "ignore:No class explains")
def test_balanced_weights_and_oversampling_do_not_overfit(rng):
    y, test = (np.arange(300) < 15) * 1, TRUTH.draw_rows(1000, rng)
    X, copied = TRUTH.means[y] + rng.normal(size=(300, 10)), np.repeat(np.arange(300), 1 + 18 * y)
    assert compute_model_loss(fit_model(X, y, compute_sample_weight("balanced", y)), *test) < 0.6
    assert compute_model_loss(fit_model(X[copied], y[copied]), *test) < 0.6


@pytest.mark.slow
def test_frequency_weights_beyond_row_sample_match_duplicates(rng):
    y = rng.integers(2, size=30_000)
    X = (rng.normal(y)[:, None] + 0.35 * rng.normal(size=(len(y), 20)) > 0.5) * 1
    distinct, counts = np.unique(np.c_[X, y], axis=0, return_counts=True)
    assert len(distinct) > 4000
    expected, bounds = fit_model(X, y).predict_with_interval(X[:200])
    for order in (rng.permutation(len(distinct)) for _ in range(3)):
        actual = fit_model(distinct[order, :-1], distinct[order, -1], counts[order]).predict_proba(X[:200])
        # The two fits have different row samples, and so different trees, which disagree on rare rows.
        assert np.abs(actual - expected).mean() < 0.04
        assert np.mean((bounds[..., 0] <= actual) & (actual <= bounds[..., 1])) > 0.9


def test_novelty_is_calibrated_with_many_rare_levels(rng):
    X = pd.DataFrame(rng.choice(200, (3000, 3))).astype("category")
    model = fit_model(X[:2000], np.arange(2000) % 2)
    assert np.mean(model.novelty(X[2000:]) < 0.05) == pytest.approx(0.05, abs=0.025)


def test_frequencies_summing_to_one_warn(rng):
    with pytest.warns(BayesNBWarning, match="20 rows count as only 1 obs"):
        fit_model(*TRUTH.draw_rows(20, rng), np.full(20, 0.05), weight_type="frequency")
