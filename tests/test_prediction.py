"""Every prediction method, checked against the posterior draws that ArviZ users see."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesnb import BayesianNB, Belief, InputError, load
from benchmarks.simulation import GaussianClasses
from tests.helpers import PLAIN, SEED, fit_model

OPTIONS = {
    "default": {},
    "textbook": {"calibrate": False},
    "families": {"families": {"income": "lognormal", "visits": "count", "weight": "power"}},
    "plain": PLAIN,
    "learn, textbook": {"dependence": "learn", "calibrate": False},
    "learn, beliefs": {
        "dependence": "learn",
        "priors": {"height": {"a": Belief(mean=(160, 170))}, "ward": {"b": Belief(shares={"north": 0.6})}},
        "class_prior": [1, 2, 3],
        "class_prior_strength": 20,
    },
}


@pytest.fixture(scope="module", params=OPTIONS)
def model(request, make_mixed):
    return BayesianNB(random_state=SEED, **OPTIONS[request.param]).fit(*make_mixed())


@pytest.fixture
def rows(make_mixed):
    return make_mixed(12, seed=1, missing_fraction=0.25)[0]


@pytest.mark.parametrize("settings", [{}, PLAIN])
def test_students_prediction_is_uncertain_and_converged(students, settings):
    model = fit_model(*students, **settings)
    row = pd.DataFrame({"身高": [169], "体重": [49]})
    male_index = model.classes_.tolist().index("男")
    low, high = model.predict_interval(row)[0, male_index]
    assert model.predict(row).tolist() == ["女"]
    assert low < 0.02 < 0.08 < model.predict_proba(row)[0, male_index] < 0.3 < high
    assert model.diagnostics_.max_rhat <= 1.01
    assert model.diagnostics_.min_ess >= 400


def test_predict_draws_match_bayes_rule_on_posterior(mixed):
    rows = mixed[0].dropna()
    fitted = fit_model(*mixed, **PLAIN)
    draw = fitted.idata_.posterior.to_dataset().isel(chain=1, draw=7).astype(float)
    evidence = np.zeros((len(rows), 3))
    for row_index, (_, row) in enumerate(rows.iterrows()):
        for name, value in row.dropna().items():
            if name in fitted.levels_:
                evidence[row_index] += np.log(draw["probability"].sel(level=f"{name}={str(value).removesuffix('.0')}"))
            else:
                evidence[row_index] += stats.norm.logpdf(
                    value, draw["mean"].sel(feature=name), draw["sd"].sel(feature=name)
                )
    expected = special.softmax(np.log(draw["proportion"].values) + draw["evidence_weight"].item() * evidence, axis=1)
    assert fitted.predict_draws(rows)[1, 7].values == pytest.approx(expected, abs=1e-5)


def test_prediction_summaries_match_predict_draws(model, rows):
    draws = model.predict_draws(rows).values.reshape(-1, len(rows), 3)
    mean, (low, high) = draws.mean(axis=0), np.quantile(draws, [0.1, 0.9], axis=0)
    probabilities, bounds = model.predict_with_interval(rows, 0.8)
    assert np.array_equal(probabilities, model.predict_proba(rows))
    assert probabilities == pytest.approx(mean, abs=0.003)
    assert model.predict_log_proba(rows) == pytest.approx(np.log(probabilities), abs=1e-5)
    assert bounds == pytest.approx(np.dstack([low.clip(max=mean), high.clip(min=mean)]), abs=0.01)
    total, aleatoric = stats.entropy(mean, axis=-1), stats.entropy(draws, axis=-1).mean(axis=0)
    expected = np.column_stack([total, aleatoric, total - aleatoric])
    assert model.uncertainty(rows).to_numpy() == pytest.approx(expected, abs=0.015)


@pytest.mark.filterwarnings("ignore:No class explains")
def test_early_stopping_is_accurate_and_batch_independent(rng):
    truth = GaussianClasses.create_random(rng, 8, shift=1)
    model, X = fit_model(*truth.draw_rows(150, rng)), truth.draw_rows(1000, rng)[0]
    probabilities, full = model.predict_proba(X), model.predict_draws(X).mean(["chain", "draw"]).to_numpy()
    assert 1e-4 < np.abs(probabilities - full).max() < 0.003
    assert np.vstack([model.predict_proba(row[None]) for row in X[:40]]) == pytest.approx(probabilities[:40], abs=1e-6)


def test_contributions_sum_to_log_odds_in_every_draw(model, rows):
    contributions, logs = model.explain_draws(rows), np.log(model.predict_draws(rows).values)
    totals = contributions.sum("column").values
    assert np.abs(np.diff(totals) - np.diff(logs)).max() < 1e-4  # single precision, with logits near 100
    table = model.explain(rows)
    expected = contributions.mean(["chain", "draw"]).values.ravel()
    assert table["evidence"].to_numpy() == pytest.approx(expected, rel=1e-6, abs=1e-6)  # sums of order 1 in float32
    for name in rows:
        assert not table.loc[rows.index[rows[name].isna()], :, name].to_numpy().any()


@pytest.mark.parametrize("include_rows", [False, True])
def test_loaded_model_predicts_identically(model, rows, include_rows, tmp_path):
    model.save(tmp_path / "model.nc", include_rows)
    loaded = load(tmp_path / "model.nc")
    methods = "predict predict_proba predict_interval uncertainty decide predict_set score_samples novelty explain"
    for method in methods.split():
        assert np.array_equal(getattr(loaded, method)(rows), getattr(model, method)(rows)), method
    assert str(loaded) == str(model)
    assert loaded.get_params() == model.get_params()
    assert loaded.summary().equals(model.summary())


def test_sensitivity_baseline_matches_predict_proba(model, rows):
    table = model.sensitivity(rows)
    assert table["probability"].to_numpy() == pytest.approx(model.predict_proba(rows).max(axis=1))
    assert 0 < (table["weaker"] - table["probability"]).abs().max() < 0.3


def test_decisions_minimise_expected_cost(fitted, rows):
    costs = pd.DataFrame([[0, 1, 1], [9, 0, 9], [1, 1, 0]], [*"abc"], [*"abc"])
    expected = pd.DataFrame(fitted.predict_proba(rows), columns=[*"abc"]) @ costs
    assert fitted.decide(rows).tolist() == fitted.predict(rows).tolist()
    assert fitted.decide(rows, costs).tolist() == expected.idxmin(axis=1).tolist() != fitted.predict(rows).tolist()
    limit = expected.min(axis=1).median()
    abstained = [choice is None for choice in fitted.decide(rows, costs.to_dict("index"), abstain_cost=limit)]
    assert abstained == (expected.min(axis=1) > limit).tolist()


def test_missing_cost_entry_raises(fitted, rows):
    costs = {true: {chosen: 1 for chosen in "abc" if (true, chosen) != ("b", "c")} for true in "abc"}
    with pytest.raises(InputError, match=r"costs\['b'\]\['c'\] is missing"):
        fitted.decide(rows, costs)


@pytest.mark.parametrize("dependence", ["none", "learn"])
@pytest.mark.filterwarnings("ignore:No class explains")
def test_prediction_sets_cover_and_novelty_is_calibrated(dependence, rng):
    truth = GaussianClasses.create_random(rng, 4, correlation=0.3, shift=0.4)
    model = BayesianNB(dependence=dependence, random_state=SEED).fit(*truth.draw_rows(1500, rng))
    X, y = truth.draw_rows(4000, rng)
    assert model.predict_set(X, 0.95, per_class=False)[np.arange(len(y)), y].mean() == pytest.approx(0.95, abs=0.02)
    assert (model.novelty(X) < 0.05).mean() == pytest.approx(0.05, abs=0.02)
    assert model.novelty([[9, -9, 9, -9]]) < 1e-3


def test_prediction_sets_cover_under_label_shift(rng):
    truth = GaussianClasses.create_random(rng, 2, shift=0.4)
    model = BayesianNB(random_state=SEED).fit(*truth.draw_rows(1500, rng)).with_class_prior([4, 1])
    X, y = truth.draw_rows(6000, rng)
    covered = model.predict_set(X, 0.95, per_class=False)[np.arange(len(y)), y]
    assert np.average(covered, weights=np.where(y == 0, 4, 1)) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("dependence", ["none", "learn"])
def test_score_samples_integrates_to_one_in_data_units(dependence, make_mixed):
    X, y = make_mixed()
    model = BayesianNB(dependence=dependence, random_state=SEED).fit(X[["height", "weight"]], y)
    height, weight = np.meshgrid(np.arange(110, 230, 2.0), np.arange(10, 120, 2.0))
    grid = pd.DataFrame({"height": height.ravel(), "weight": weight.ravel()})
    assert 4 * np.exp(model.score_samples(grid)).sum() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("prob", [0, 1, 90, "wide"])
def test_invalid_interval_probability_raises(fitted, rows, prob):
    with pytest.raises(InputError, match="prob"):
        fitted.predict_interval(rows, prob)


def test_duplicate_rows_get_identical_predictions(rng):
    y = np.arange(60) % 2
    lead = ["<1" if value < 1 else f"{value:.2f}" for value in rng.lognormal(y)]
    model = fit_model({"lead": lead, "size": rng.normal(y)}, y)
    new = pd.DataFrame({"lead": ["<1", "1", "1", "2.5", None], "size": [0.3, 0.3, np.nan, 0.3, 0.3]})
    order = rng.integers(5, size=40)
    alone = np.vstack([model.predict_proba(new[row : row + 1]) for row in range(5)])
    assert len(np.unique(alone[:, 0].round(4))) == 5
    assert model.predict_proba(new.iloc[order]) == pytest.approx(alone[order], abs=1e-6)
