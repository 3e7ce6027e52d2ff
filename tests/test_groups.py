"""Repeated measures, through the estimator."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GroupKFold, cross_validate

from bayesnb import BayesianNB, BayesNBWarning, InputError, evaluate
from bayesnb.weighting.groups import has_serial_correlation
from benchmarks.simulation import compute_model_loss
from tests.helpers import SEED, fit_model, get_findings


def simulate_study(rng, subject_count=30, visit_count=6, intraclass_correlation=0.6, shift=0.0, column_count=4):
    groups = np.arange(subject_count).repeat(visit_count)
    subject_effects = intraclass_correlation**0.5 * rng.normal(size=(subject_count, column_count))[groups]
    X = (
        subject_effects
        + (1 - intraclass_correlation) ** 0.5 * rng.normal(size=(len(groups), column_count))
        + shift * (groups % 2)[:, None]
    )
    return pd.DataFrame(X).add_prefix("x"), groups % 2, groups


def test_singleton_groups_match_ungrouped_fit(mixed):
    X, y = mixed
    assert np.array_equal(fit_model(X, y, groups=np.arange(len(y))).predict_proba(X), fit_model(X, y).predict_proba(X))


def test_grouped_posterior_sd_matches_one_row_per_group(rng):
    X, y, groups = simulate_study(rng, subject_count=20, visit_count=10, intraclass_correlation=0.9, shift=2)
    once = groups != np.roll(groups, 1)
    visits, patients = fit_model(X, y, groups=groups), fit_model(X[once], y[once])
    for name in ("mean", "proportion"):
        assert visits.summary(name)["sd"].mean() == pytest.approx(patients.summary(name)["sd"].mean(), rel=0.25)


@pytest.mark.filterwarnings("ignore:No class explains")
@pytest.mark.parametrize("has_groups", [True, False])
def test_replicated_noise_scores_at_baseline(has_groups, rng):
    X, y, groups = simulate_study(rng, visit_count=3, intraclass_correlation=0.997, column_count=8)
    new, truth, _ = simulate_study(rng, subject_count=400, visit_count=1, column_count=8)
    if has_groups:
        model, scores = (
            fit_model(X, y, groups=groups),
            evaluate(BayesianNB(random_state=SEED), X, y, groups=groups).scores,
        )
    else:
        with pytest.warns(BayesNBWarning, match="90 rows form 30 groups"):
            model, scores = fit_model(X, y), evaluate(BayesianNB(random_state=SEED), X, y).scores
    assert scores.loc["bayesnb", "accuracy"] < 0.72
    assert compute_model_loss(model, new, truth) < 0.8
    assert model.predict_set(new)[np.arange(400), truth].mean() > 0.85


def test_subject_column_is_used_as_groups(rng):
    X, y, groups = simulate_study(rng)
    named = X.assign(patient_id=[f"P{group}" for group in groups])
    with pytest.warns(BayesNBWarning, match="'patient_id' identifies subjects"):
        model = fit_model(named, y)
    assert model.group_column_ == "patient_id"
    assert model.predict_proba(X) == pytest.approx(fit_model(X, y, groups=groups).predict_proba(X), abs=0.01)
    assert (
        "patient_id" in fit_model(named, y, families={"patient_id": "categorical"}, groups=np.arange(len(y))).families_
    )


@pytest.mark.filterwarnings("ignore:No class explains")
def test_predict_groups_beats_single_row_prediction(rng):
    model = fit_model(*(train := simulate_study(rng, 60, shift=0.7, intraclass_correlation=0.3))[:2], groups=train[2])
    X, y, groups = simulate_study(rng, 600, shift=0.7, intraclass_correlation=0.3)
    order = rng.permutation(len(y))
    table = model.predict_groups(X.iloc[order], groups[order]).sort_index()
    truth, probabilities = table.index % 2, table[["p_0", "p_1"]].to_numpy()
    assert table["rows"].eq(6).all()
    assert -np.log(probabilities[np.arange(600), truth]).mean() < 0.85 * compute_model_loss(model, X, y)
    assert probabilities.max(axis=1).mean() == pytest.approx((table["prediction"] == truth).mean(), abs=0.08)
    alone = model.predict_groups(X[:5], list("abcde"))
    assert alone[["p_0", "p_1"]].to_numpy() == pytest.approx(model.predict_proba(X[:5]), abs=0.003)


def test_groups_support_streaming_and_metadata_routing(rng):
    X, y, groups = simulate_study(rng, shift=1)
    expected = fit_model(X, y, groups=groups).predict_proba(X)
    batches = [(X[start::2], y[start::2], None, groups[start::2]) for start in (0, 1)]
    stepwise = BayesianNB(random_state=SEED)
    for batch, labels, _, batch_groups in batches:
        stepwise.partial_fit(batch, labels, groups=batch_groups)
    assert stepwise.predict_proba(X) == pytest.approx(expected, abs=0.02)
    assert BayesianNB(random_state=SEED).fit_batches(lambda: batches).predict_proba(X) == pytest.approx(
        expected, abs=0.02
    )
    with pytest.raises(InputError, match="groups with every batch"):
        stepwise.partial_fit(X, y)

    with sklearn.config_context(enable_metadata_routing=True):
        routed = BayesianNB(random_state=SEED).set_fit_request(groups=True)
        results = cross_validate(routed, X, y, cv=GroupKFold(3), params={"groups": groups}, return_estimator=True)
    assert all("group_likeness" in model.idata_["posterior"] for model in results["estimator"])


@pytest.mark.parametrize("weight", [100, 1000])
def test_large_weights_on_categorical_rows_do_not_overfit(weight, rng):
    def simulate_votes(row_count):
        y = np.arange(row_count) % 2
        leaning = rng.normal(2 * y - 1.0, 0.6)
        return pd.DataFrame(np.where(leaning[:, None] + rng.normal(0, 1.3, (row_count, 16)) > 0, "yes", "no")), y

    train, test = simulate_votes(30), simulate_votes(1000)
    model = fit_model(*train, np.full(30, weight))
    assert "weight_type" in get_findings(model)
    assert compute_model_loss(model, *test) < 1.4 * compute_model_loss(fit_model(*train), *test)


@pytest.mark.filterwarnings("ignore:No class explains")
@pytest.mark.parametrize("visits", [1, 3])
@pytest.mark.parametrize("uneven", ["one row", "lognormal"])
def test_uneven_weights_do_not_cause_overconfidence(uneven, visits, rng):
    X, y, groups = simulate_study(rng, visit_count=visits, shift=0.5, column_count=8)
    new, truth, _ = simulate_study(rng, subject_count=1000, visit_count=1, shift=0.5, column_count=8)
    weights = np.append(10_000, np.ones(len(y) - 1)) if uneven == "one row" else rng.lognormal(6, 1.5, len(y))
    model = fit_model(X, y, weights, groups=groups if visits > 1 else None)
    assert compute_model_loss(model, new, truth) < 0.8
    assert model.predict_set(new)[np.arange(1000), truth].mean() > 0.85


@pytest.mark.filterwarnings("ignore:No class explains")
@pytest.mark.filterwarnings("ignore:Rows repeat")
def test_large_weight_matches_duplicated_row(rng):
    X, y, _ = simulate_study(rng, visit_count=1, shift=1)
    weights = np.append(500, np.ones(29, dtype=int))
    copies = X.index.repeat(weights)
    assert fit_model(X, y, weights).predict_proba(X) == pytest.approx(
        fit_model(X.loc[copies], y[copies]).predict_proba(X), abs=0.02
    )


@pytest.mark.allow_warnings("close_rows")
@pytest.mark.parametrize("has_groups", [True, False])
def test_subject_level_measurement_remains_feature(has_groups, rng):
    X, y, groups = simulate_study(rng, subject_count=20, intraclass_correlation=0)
    X["birth_weight"] = rng.normal(3000 + 600 * (np.arange(20) % 2), 500).round()[groups]
    preview = BayesianNB().preview(X, y, groups if has_groups else None)
    assert "birth_weight" in preview.columns
    np.testing.assert_array_equal(pd.factorize(preview.groups)[0], groups)


@pytest.mark.parametrize(
    ("groups", "message"), [("x0", "column's name"), ([1, 2], "shape"), ([None] * 180, "missing value")]
)
def test_invalid_groups_raise(groups, message, rng):
    with pytest.raises(InputError, match=message):
        fit_model(*simulate_study(rng)[:2], groups=groups)


def test_inferred_groups_are_a_mixture_of_both_hypotheses(rng):
    """Each class has ten recurring profiles, which independent rows reveal and ten subjects would not."""
    X, y, groups = simulate_study(rng, subject_count=20, visit_count=10, intraclass_correlation=0.998, column_count=6)
    with pytest.warns(BayesNBWarning, match="75% of the draws"):
        inferred = fit_model(X, y)
    independent, grouped = (compute_model_loss(fit_model(X, y, groups=ids), X, y) for ids in (np.arange(200), groups))
    assert independent < compute_model_loss(inferred, X, y) < 0.8 * grouped
    confident_fraction = (inferred.predict_draws(X[y == 0]).to_numpy()[..., 0] > 0.95).mean()
    assert 0.15 < confident_fraction < 0.6


def test_factorial_design_is_not_grouped(rng):
    dose, temperature = np.indices((6, 4, 12))[:2].reshape(2, -1)
    X = np.column_stack([dose, temperature]) + rng.normal(0, 0.01, (288, 2))
    assert BayesianNB().preview(X, rng.logistic(size=288) < dose - 2.5).groups is None


def test_subjects_listed_in_turn_warn(rng):
    X, y, _ = simulate_study(rng, subject_count=12, visit_count=20, intraclass_correlation=0.5, column_count=20)
    with pytest.warns(BayesNBWarning, match="Consecutive rows.*`groups`"):
        fit_model(X, y)


def test_table_sorted_by_factors_does_not_warn(rng):
    factors, y = np.indices((3, 4, 2, 2, 6)).reshape(5, -1)[:4].T, rng.integers(2, size=288)
    X = np.column_stack([rng.normal(y), factors[:, ::-1]])
    assert not has_serial_correlation(X, y)
    subject_effects = rng.normal(size=(24, 8)).repeat(12, axis=0)
    ratings = (subject_effects + 0.7 * rng.normal(size=(288, 8))).round().clip(-2, 2)
    assert has_serial_correlation(np.column_stack([factors[:, 0], ratings]), np.arange(288) // 12 % 2)


def test_subpopulations_that_span_classes_are_not_grouped():
    X = pd.read_csv(Path(__file__).parents[1] / "models" / "penguins.csv").dropna()
    findings = fit_model(X.drop(columns="sex"), X["sex"]).diagnostics_.findings
    assert {"close_rows", "serial_correlation"}.isdisjoint(finding.kind for finding in findings)


@pytest.mark.parametrize("levels", [[0, 1], ["no", "yes"]])
def test_binary_column_with_subject_name_does_not_warn(levels):
    assert not BayesianNB().preview({"student": np.repeat(levels, 20)}, np.arange(40) % 2).findings


def test_site_column_remains_feature(rng):
    y = np.arange(200) % 2
    sites = 2 * rng.integers(8, size=200) + (y ^ (rng.random(200) < 0.1))
    preview = BayesianNB().preview({"site_id": [f"s{site}" for site in sites]}, y)
    assert (preview.columns, preview.groups) == (("site_id",), None)
    assert [finding.kind for finding in preview.findings] == ["possible_identifier"]


@pytest.mark.parametrize(("subject_count", "visit_count"), [(10_000, 2), (40, 500)])
def test_posterior_sd_beyond_row_sample_follows_design_effect(rng, subject_count, visit_count):
    X, y, groups = simulate_study(rng, subject_count, visit_count, intraclass_correlation=0.6, shift=1)
    expected = np.sqrt((1 + (visit_count - 1) * 0.6) / (len(y) / 2))
    assert fit_model(X, y, groups=groups).summary("mean")["sd"].mean() == pytest.approx(expected, rel=0.25)


@pytest.mark.filterwarnings("ignore:No class explains")
@pytest.mark.filterwarnings("ignore:Consecutive rows")
def test_few_large_sites_predict_new_sites_better_with_groups(rng):
    def simulate_sites(prevalences, size):
        sites = np.arange(len(prevalences)).repeat(size)
        y = (rng.random(len(sites)) < prevalences[sites]).astype(int)
        shifts = 0.8 * rng.normal(size=(len(prevalences), 6))[sites]
        return rng.normal(size=shifts.shape) + shifts + np.outer(y, [1, 1, 0.5, 0, 0, 0]), y, sites

    X, y, sites = simulate_sites(np.linspace(0.15, 0.85, 5), 200)
    test = simulate_sites(rng.uniform(0.15, 0.85, 100), 10)[:2]
    assert compute_model_loss(fit_model(X, y, groups=sites), *test) < compute_model_loss(fit_model(X, y), *test)
