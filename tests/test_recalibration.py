"""`recalibrate`, against the true probabilities at a simulated new site."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import log_loss

from bayesnb import InputError, inspection, load, recalibrate
from tests.helpers import fit_model

pytestmark = pytest.mark.allow_warnings("ignored_values")
SEPARATIONS = np.array([1.2, 0.8, 0.5, 0.0])


def simulate_site(rng, row_count, shift=0.0, prevalence=0.5, strength=1.0):
    """Return X, y and the true probabilities of the class 1."""
    y = (rng.random(row_count) < prevalence).astype(int)
    values, separations = rng.normal(np.outer(y - 0.5, strength * SEPARATIONS)), strength * SEPARATIONS
    risks = special.expit(special.logit(prevalence) + values @ separations)
    return pd.DataFrame(values + shift, columns=[*"abcd"]), y, risks


@pytest.fixture(scope="module")
def model():
    return fit_model(*simulate_site(np.random.default_rng(1), 300)[:2])


@pytest.fixture(scope="module")
def updated(model):
    return recalibrate(model, *simulate_site(np.random.default_rng(2), 100, 1, 0.3)[:2])


@pytest.mark.parametrize("site", [{"shift": 1}, {"prevalence": 0.9}, {"strength": 0.4}, {}])
def test_loss_is_close_to_that_of_the_true_probabilities(model, rng, site):
    X, y, risks = simulate_site(rng, 3100, **site)
    loss = log_loss(y[100:], recalibrate(model, X[:100], y[:100]).predict_proba(X[100:]))
    # Estimating 3 parameters from n rows adds χ²₃ / 2n to the loss.
    assert loss < log_loss(y[100:], risks[100:]) + stats.chi2.ppf(0.99, 3) / 200
    assert not site or loss < log_loss(y[100:], model.predict_proba(X[100:]))


def test_update_survives_saving_and_leaves_the_original_unchanged(model, updated, rng, tmp_path):
    X, y, _ = simulate_site(rng, 20, 1)
    before = model.predict_proba(X)
    recalibrate(model, X, y)
    assert (model.predict_proba(X) == before).all()
    updated.save(tmp_path / "model.nc")
    loaded = load(tmp_path / "model.nc")
    assert (loaded.predict_interval(X) == updated.predict_interval(X)).all()
    assert (loaded.predict_set(X) == updated.predict_set(X)).all()
    assert "recalibrated on 100 new observations" in inspection.describe_methods(loaded)
    with pytest.raises(InputError, match="recalibrated model"):
        updated.partial_fit(X, y)


def test_explanations_densities_and_encoding_use_the_new_scale(model, updated, rng):
    X = simulate_site(rng, 5, 1)[0].clip(-1, 3)
    totals = updated.explain_draws(X).sum("column").to_numpy()
    assert special.softmax(totals, axis=-1) == pytest.approx(updated.predict_draws(X).to_numpy(), abs=0.02)
    assert updated.encode(X).to_numpy() == pytest.approx(X.to_numpy())
    grid = np.linspace(-6, 8, 141)
    old_mean, new_mean = (
        np.average(grid, weights=candidate.column_density("d", grid, 50).mean(["chain", "draw", "class"]))
        for candidate in (model, updated)
    )
    assert new_mean - old_mean == pytest.approx(1, abs=0.35)  # three standard errors


def test_sets_cover_and_shares_are_unbiased_at_the_new_site(updated, rng):
    X, y, _ = simulate_site(rng, 2000, 1, 0.6)
    # The thresholds come from about 30 and 70 rows, so their coverage has an sd of up to 0.055.
    assert updated.predict_set(X)[np.arange(2000), y].mean() == pytest.approx(0.9, abs=0.1)
    shares = updated.estimate_shares(X, prob=0.99).loc[1]
    assert shares["lower"] < 0.6 < shares["upper"]


def test_class_prior_keeps_the_recalibrated_intercept(updated, rng):
    X = simulate_site(rng, 50, 1)[0]
    low, high = (updated.with_class_prior([1, odds]).predict_draws(X)[..., 1] for odds in (0.43, 1))
    assert (special.logit(high) - special.logit(low)).to_numpy() == pytest.approx(-np.log(0.43), abs=0.01)
    assert low.mean(["chain", "draw"]).to_numpy() == pytest.approx(updated.predict_proba(X)[:, 1], abs=0.08)


def test_intervals_cover_the_true_probabilities(model, rng):
    X, _, risks = simulate_site(rng, 50, 1, 0.3)
    updates = (recalibrate(model, *simulate_site(rng, 60, 1, 0.3)[:2]) for _ in range(12))
    lower, upper = np.array([update.predict_interval(X)[:, 1] for update in updates]).T
    assert 0.78 < np.mean((lower <= risks[:, None]) & (risks[:, None] <= upper)) < 1


@pytest.mark.parametrize("row_count", [1, 4])
def test_few_rows_change_little(fitted, make_mixed, row_count):
    X, y = make_mixed(60, seed=1)
    difference = recalibrate(fitted, X[:row_count], y[:row_count]).predict_proba(X) - fitted.predict_proba(X)
    assert np.abs(difference).mean() < 0.2


def test_unknown_label_raises(model, rng):
    with pytest.raises(InputError, match="no class 2"):
        recalibrate(model, simulate_site(rng, 3)[0], [0, 1, 2])
