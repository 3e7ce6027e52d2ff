"""Leave-one-out matches refitting, and accounts for groups and sample weights."""

import arviz as az
import numpy as np
import pandas as pd
import pytest

from bayesnb import BayesianNB, InputError, compare
from bayesnb.export import loo as loo_module
from bayesnb.export.psis import compute_log_mean
from tests.helpers import MAY_NOT_CONVERGE, PLAIN, SEED

SHORT = {"draws": 100, "chains": 2}  # sufficient for prediction, but not for the convergence checks


def fit_small_model(X, y, sample_weight=None, groups=None, **settings):
    return BayesianNB(**{"draws": 500, "random_state": SEED} | settings).fit(X, y, sample_weight, groups)


def make_two_classes(rng, column_count, shift, shared=0.0, row_count=40):
    """Simulate unit noise plus a common factor scaled by `shared`, with class 1 offset by `shift`."""
    y = np.arange(row_count) % 2
    return rng.normal(size=(row_count, column_count)) + shared * rng.normal(size=(row_count, 1)) + y[:, None] * shift, y


@pytest.mark.slow
@MAY_NOT_CONVERGE
@pytest.mark.allow_warnings("wild_value", "ignored_values")
@pytest.mark.parametrize(("column_count", "shift"), [(4, 1.0), (300, 0.25)])
def test_loo_matches_refitting(rng, column_count, shift, monkeypatch):
    X, y = make_two_classes(rng, column_count, shift)
    full_model = fit_small_model(X, y, draws=350, chains=2)
    loo = full_model.loo()
    refits = (fit_small_model(np.delete(X, row, 0), np.delete(y, row), **SHORT) for row in range(len(y)))
    refitted = np.array([model.predict_log_proba(X[[row]])[0, y[row]] for row, model in enumerate(refits)])
    assert abs(loo.elpd - refitted.sum()) < 2 * loo.se
    error = np.abs(loo.elpd_i - refitted).mean()
    assert error < 0.08
    monkeypatch.setattr(loo_module, "_compute_variation_effect", lambda fit, loo_evidence: 0)
    assert error < np.abs(full_model.loo().elpd_i - refitted).mean()  # evidence variance is required


@MAY_NOT_CONVERGE
def test_loo_on_noise_does_not_beat_baseline(rng):
    X, y = make_two_classes(rng, 2000, shift=0)
    loo = fit_small_model(X, y, **SHORT).loo()
    assert loo.elpd < len(y) * np.log(0.5) + loo.se


def test_loo_without_usable_columns_matches_class_proportions():
    model = fit_small_model(np.ones((20, 1)), np.arange(20) < 5)
    assert model.loo().elpd == pytest.approx(5 * np.log(5 / 21) + 15 * np.log(15 / 21), abs=0.15)


def test_compare_prefers_learned_dependence_on_correlated_columns(rng):
    X, y = make_two_classes(rng, 4, shift=[2, 0, 0, 0], shared=3, row_count=80)
    table = compare({"naive": fit_small_model(X, y, dependence="none"), "default": fit_small_model(X, y)})
    assert table.index.tolist() == ["default", "naive"]
    assert table.loc["naive", "elpd_diff"] < -2 * table.loc["naive", "dse"]


@pytest.mark.slow
@pytest.mark.parametrize("shift", [5, 50, pytest.param(1e6, marks=MAY_NOT_CONVERGE)])
def test_separated_classes_have_near_zero_elpd_without_warning(rng, shift):
    X, y = make_two_classes(rng, 3, shift)
    settings = {"default": {}, "naive": {"dependence": "none"}, "textbook": {"calibrate": False}}
    table = compare({name: fit_small_model(X, y, **options) for name, options in settings.items()})
    assert table["elpd"].between(-1, 0).all()
    assert table["weight"].sum() == pytest.approx(1)


@MAY_NOT_CONVERGE
@pytest.mark.filterwarnings("ignore:.*Pareto")
def test_influential_row_is_refitted(rng, monkeypatch):
    monkeypatch.setattr(loo_module, "MAX_PARETO_K", 0.4)  # the row's k is about 0.8, with a standard error of 0.13
    X, y = make_two_classes(rng, 3, shift=8)
    y[0] = 1
    model = fit_small_model(X, y)
    pareto_k, result = az.loo(model.idata_, pointwise=True).pareto_k, model.loo()
    assert pareto_k.argmax("row") == 0
    assert result.influence_pareto_k[0] > 0.4
    assert result.pareto_k[0] == 0
    refitted = fit_small_model(X[1:], y[1:]).predict_log_proba(X[:1])[0, 1]
    assert result.elpd_i[0] == pytest.approx(refitted, rel=0.25)


def test_fixed_subset_fractions_reduce_error_against_refitted_weights(rng, monkeypatch):
    X, y = make_two_classes(rng, 4, shift=[4, 0, 0, 0], shared=3, row_count=100)
    fit = fit_small_model(X, y)._fit
    monkeypatch.setattr(loo_module, "_compute_variation_effect", lambda fit, loo_evidence: 0)
    loo_evidence, row_indices = fit.training_rows.loo_evidence, np.arange(len(y))
    expected = sum(loo_module._refit_weights(fit, loo_evidence, row_indices == index)[0] for index in row_indices)
    error = abs(loo_module.estimate_row_elpd(fit).sum() - expected)
    monkeypatch.setattr(loo_module, "normalise_by_subset", lambda ratios, _: ratios - compute_log_mean(ratios)[:, None])
    assert error < abs(loo_module.estimate_row_elpd(fit).sum() - expected) / 2


def test_pareto_k_is_absent_where_the_importance_ratios_are_constant(rng):
    X, y = make_two_classes(rng, 3, shift=50)
    model = fit_small_model(X, y)
    result = az.loo(model.idata_, pointwise=True)  # a warning would fail the test
    assert result.pareto_k.isnull().mean() > 0.5
    assert result.elpd == pytest.approx(model.loo().elpd, abs=0.02)
    assert fit_small_model(X, y, calibrate=False).loo().pareto_k is None  # nothing is importance sampled


@pytest.mark.parametrize("column_count", [1, 8])
def test_p_loo_counts_the_class_parameters(rng, column_count):
    X, y = make_two_classes(rng, column_count, shift=1.5 / column_count**0.5, row_count=600)
    model = fit_small_model(X, y, calibrate=False, **PLAIN)
    # The log odds have an intercept and a slope for each column, and a quadratic term that pooling shrinks.
    for result in (model.loo(), az.loo(model.idata_)):
        assert 0.5 * (column_count + 1) < result.p < 2 * column_count + 2


def test_log_likelihood_varies_as_the_predictions_do(rng):
    X, y = make_two_classes(rng, 4, shift=0.7, row_count=100)
    model = fit_small_model(X, y)
    result = az.loo(model.idata_, pointwise=True)
    assert result.pareto_k.notnull().mean() > 0.9
    np.testing.assert_allclose(result.elpd_i, model.loo().elpd_i, atol=0.02)
    log_likelihoods = model.idata_["log_likelihood"]["y"].to_numpy().reshape(-1, 100)
    predictions = np.log(model.predict_draws(X).to_numpy().reshape(-1, 100, 2)[:, range(100), y])
    assert np.median(np.diag(np.corrcoef(log_likelihoods.T, predictions.T), k=100)) > 0.8


@pytest.fixture(scope="module")
def rare_class_fits():
    """Two fits to 12,000 rows with a class of 3%, and 60,000 new rows."""
    rng = np.random.default_rng(3)
    y = (rng.random(72_000) < 0.03).astype(int)
    X = rng.normal(y[:, None] * [1.8, 0], size=(72_000, 2)) + rng.normal(size=(72_000, 1))
    models = {
        "default": fit_small_model(X[:12_000], y[:12_000]),
        "plain": fit_small_model(X[:12_000], y[:12_000], **PLAIN),
    }
    return models, X, y


@pytest.mark.slow
@pytest.mark.allow_warnings("ignored_values")
def test_loo_past_the_row_sample_covers_the_table(rare_class_fits):
    models, X, y = rare_class_fits
    model, result = models["default"], models["default"].loo()
    log_probabilities = model.predict_log_proba(X)[np.arange(len(y)), y]
    assert result.n_data_points == 12_000
    assert result.elpd == pytest.approx(12_000 * log_probabilities[12_000:].mean(), abs=3 * result.se)
    table_se = log_probabilities[:12_000].std() * 12_000**0.5
    assert table_se < result.se < 1.3 * table_se  # it includes the error of the row sample
    differences = log_probabilities[:12_000] - models["plain"].predict_log_proba(X[:12_000])[range(12_000), y[:12_000]]
    comparison = compare(models).loc["plain"]
    assert comparison["dse"] > differences.std() * 12_000**0.5
    assert -comparison["elpd_diff"] == pytest.approx(differences.sum(), abs=3 * comparison["dse"])


@pytest.mark.slow
def test_idata_past_the_row_sample_represents_the_table(rare_class_fits):
    models, _, y = rare_class_fits
    idata = models["default"].extend_idata()
    observed_proportion = float(idata["observed_data"]["y"].mean())
    assert observed_proportion == pytest.approx(y[:12_000].mean(), abs=0.001)
    assert az.loo(idata, pointwise=True).elpd_i.mean() == pytest.approx(models["default"].loo().elpd / 12_000, rel=0.05)
    lower, upper = idata["posterior_predictive"]["y"].mean("row").quantile([0.05, 0.95])
    assert lower < observed_proportion < upper


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_grouped_loo_uses_groups_for_elpd_and_standard_error(rng):
    groups = np.arange(240) // 8
    X = rng.normal(size=(30, 6))[groups] + 0.1 * rng.normal(size=(240, 6))
    model = fit_small_model(X, groups % 2, groups=groups)
    result = model.loo()
    assert result.elpd_i.sizes == {"group": 30}
    assert result.elpd / len(X) < np.log(0.5) + 0.05  # X is independent of the class
    by_row = az.loo(model.idata_)
    assert result.se > 2 * by_row.se
    table = compare({"default": model, "naive": fit_small_model(X, groups % 2, groups=groups, dependence="none")})
    assert table.loc["default", "se"] == pytest.approx(result.se)


def test_weighted_loo_matches_duplicated_rows(rng):
    y = rng.integers(2, size=200)
    table = pd.DataFrame({name: np.where(rng.random(200) < 0.3 + 0.3 * y, "yes", "no") for name in "abc"}).assign(y=y)
    distinct = table.value_counts().reset_index()
    settings = {"default": {}, "textbook": {"calibrate": False}}
    repeated = compare({name: fit_small_model(table[[*"abc"]], y, **options) for name, options in settings.items()})
    weighted = compare(
        {
            name: fit_small_model(distinct[[*"abc"]], distinct["y"], distinct["count"], **options)
            for name, options in settings.items()
        }
    )
    statistics = ["elpd", "se", "dse"]
    np.testing.assert_allclose(weighted[statistics], repeated.loc[weighted.index, statistics], atol=0.3)


def test_compare_rejects_different_sample_weights(rng):
    X, y = make_two_classes(rng, 2, shift=1)
    with pytest.raises(InputError, match="same weights"):
        compare({"plain": fit_small_model(X, y), "halved": fit_small_model(X, y, np.full(len(y), 0.5))})
