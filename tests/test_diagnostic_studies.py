"""Per-class prediction sets, prevalence estimation, likelihood ratios and row encoding."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from bayesnb import BayesianNB, InputError, evaluate, learning_curve, load
from bayesnb.inspection.prevalence import run_gibbs_sampler
from bayesnb.prediction.conformal import ConformalCalibration
from tests.helpers import SEED


def simulate_table(sizes, rng, shift=1.0):
    y = np.repeat(np.arange(len(sizes)), sizes)
    return rng.normal(size=(len(y), 2)) + shift * y[:, None], y


def make_calibration(sizes, rng):
    """Return a calibration on exact probabilities, those probabilities and the labels."""
    X, y = simulate_table(sizes, rng)
    proportions = np.array(sizes) / sum(sizes)
    logs = stats.norm.logpdf(X[:, :, None], np.arange(len(sizes))).sum(axis=1) + np.log(proportions)
    logs = special.log_softmax(logs, axis=1)
    return ConformalCalibration.from_loo_probabilities(logs, y, np.ones(len(y)), proportions), np.exp(logs), y


@pytest.fixture(scope="module")
def two_classes():
    return BayesianNB(random_state=SEED).fit(*simulate_table([150, 50], np.random.default_rng(0)))


def compute_class_coverage(sizes, per_class, rng):
    _, probabilities, y = make_calibration([200 * size for size in sizes], rng)
    calibrations = [make_calibration(sizes, rng)[0] for _ in range(60)]
    covered = [
        calibration.compute_sets(probabilities, 0.9, calibration.class_proportions, per_class)[np.arange(len(y)), y]
        for calibration in calibrations
    ]
    return pd.Series(np.mean(covered, axis=0)).groupby(y).mean()


def test_per_class_sets_cover_rare_class(rng):
    assert compute_class_coverage([141, 19], True, rng)[1] == pytest.approx(0.9, abs=0.025)
    assert compute_class_coverage([141, 19], False, rng)[1] < 0.6


@pytest.mark.parametrize("sizes", [[60, 4], [60, 6, 6]])
def test_small_classes_are_pooled_and_covered(rng, sizes):
    assert make_calibration(sizes, rng)[0].find_pooled_classes(0.9).tolist() == [size < 9 for size in sizes]
    assert compute_class_coverage(sizes, True, rng).min() > 0.83


def test_pooling_threshold_uses_effective_sample_size(rng):
    calibration = make_calibration([100, 10, 8], rng)[0]
    sampled = replace(calibration, weights=np.array([1, 0.001, 0.001])[calibration.labels])
    grouped = replace(calibration, weights=calibration.weights / 5)
    assert (
        calibration.find_pooled_classes(0.9).tolist()
        == sampled.find_pooled_classes(0.9).tolist()
        == [False, False, True]
    )
    assert grouped.find_pooled_classes(0.9).tolist() == [False, True, True]
    assert make_calibration([9, 8], rng)[0].find_pooled_classes(0.9).tolist() == [False, True]


def test_prevalence_gibbs_sampler_matches_importance_sampling(rng):
    counts, concentration = np.array([12, 5, 23]), np.array([[14.0, 4, 2], [3, 5, 12]])
    prevalence = rng.random(200_000)
    first, second = (rng.dirichlet(row, len(prevalence)) for row in concentration)
    weights = np.exp(np.log(prevalence[:, None] * first + (1 - prevalence[:, None]) * second) @ counts)
    expected = np.quantile(prevalence, [0.1, 0.5, 0.9], weights=weights, method="inverted_cdf")
    assert np.quantile(run_gibbs_sampler(counts, concentration, rng)[0], [0.1, 0.5, 0.9]) == pytest.approx(
        expected, abs=0.03
    )


@pytest.mark.allow_warnings("ignored_values")
def test_prevalence_estimate_beats_counting_and_includes_training_uncertainty(two_classes, rng):
    X, _ = simulate_table([2000, 8000], rng)
    estimate = two_classes.estimate_shares(X).loc[1]
    assert estimate["lower"] < 0.8 < estimate["upper"]
    assert abs(estimate["share"] - 0.8) < abs(two_classes.predict(X).mean() - 0.8) / 2
    assert estimate["upper"] - estimate["lower"] > 0.1, "10,000 rows alone would give 0.02"


def test_prevalence_estimate_is_independent_of_saved_rows_and_class_prior(two_classes, rng, tmp_path):
    X, _ = simulate_table([30, 30], rng)
    two_classes.with_class_prior([1, 0]).save(tmp_path / "model.nc")
    pd.testing.assert_frame_equal(load(tmp_path / "model.nc").estimate_shares(X), two_classes.estimate_shares(X))


@pytest.mark.filterwarnings("ignore:No class explains")
def test_unknown_class_prevalence_is_estimated(two_classes, rng):
    X, _ = simulate_table([100, 50], rng)
    ordinary = two_classes.estimate_shares(X, unknown=True).loc["(unknown)"]
    assert ordinary["lower"] == 0
    assert ordinary["upper"] < 0.08
    table = two_classes.estimate_shares(np.vstack([X, rng.normal([4, -4], 0.7, (50, 2))]), unknown=True)
    assert table["share"].sum() == pytest.approx(1)
    assert (table["lower"] < [0.5, 0.25, 0.25]).all()
    assert (table["upper"] > [0.5, 0.25, 0.25]).all()
    assert table.loc["(unknown)", "lower"] > 0.17


def test_likelihood_ratios_match_contingency_table():
    X = pd.DataFrame({"test": np.repeat(["positive", "negative"] * 2, [800, 200, 300, 2700])})
    model = BayesianNB(random_state=SEED).fit(X, np.repeat(["ill", "well"], [1000, 3000]))
    table = model.likelihood_ratios("test").xs("ill", level="class")
    assert table["ratio"].to_dict() == pytest.approx({"negative": 0.2 / 0.9, "positive": 0.8 / 0.1}, rel=0.02)
    error = np.sqrt(1 / 800 - 1 / 1000 + 1 / 300 - 1 / 3000)  # of the ratio's logarithm
    expected = 8 * np.exp(1.645 * error * np.array([-1, 1]))
    assert table.loc["positive", ["lower", "upper"]].to_numpy() == pytest.approx(expected, rel=0.02)


def test_likelihood_ratio_converts_prior_odds_to_posterior_odds(mixed):
    X, y = mixed
    prior = np.array([0.2, 0.7, 0.1])
    model = BayesianNB(class_prior=list(prior), calibrate=False, random_state=SEED).fit(X[["height"]], y)
    table = model.likelihood_ratios("height")
    values = table.index.unique("value")
    assert len(values) == 5
    assert values[2] == pytest.approx(X["height"].median(), abs=2)
    odds = prior / (1 - prior) * table.loc[values[2], "ratio"].to_numpy()
    assert odds / (1 + odds) == pytest.approx(model.predict_proba({"height": values[2]})[0], abs=0.01)


@pytest.mark.allow_warnings("wild_value")  # some of these families are misspecified
@pytest.mark.parametrize("family", ["gaussian", "lognormal", "power", "count"])
def test_column_grid_covers_each_class_density(rng, family):
    y = np.arange(120) % 3
    values = np.ceil(rng.lognormal(np.array([3, 4, 7])[y], np.array([1.5, 0.2, 0.5])[y]))
    model = BayesianNB(families=family, random_state=SEED).fit({"cell": values}, y)
    widths = model.column_grid("cell")
    mass = model.column_density("cell", widths.index).mean(["chain", "draw"]).to_numpy() @ widths.to_numpy()
    assert mass == pytest.approx([1, 1, 1], abs=0.04)


def test_encode_normalises_values_and_preserves_row_order(fitted, mixed):
    X = mixed[0][::-1]
    encoded = fitted.encode(X.assign(ward=X["ward"].str.upper())[["ward", "height"]], ["ward", "height"])
    pd.testing.assert_frame_equal(encoded, X[["ward", "height"]].astype({"ward": "category"}), check_categorical=False)
    assert list(fitted.encode(X)) == list(fitted.families_)


@pytest.mark.filterwarnings("ignore:These values were not seen")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.likelihood_ratios("hieght"), "Did you mean 'height'"),
        (lambda model: model.likelihood_ratios("ward", ["easst"]), "Did you mean 'east'"),
        (lambda model: model.likelihood_ratios("height", [np.nan]), "no missing value"),
        (lambda model: model.estimate_shares({"height": [170]}), "lacks the column"),
        (lambda model: model.pooled_classes(90), "between 0 and 1"),
    ],
)
def test_invalid_arguments_raise(fitted, call, message):
    with pytest.raises(InputError, match=message):
        call(fitted)


def test_sparse_evaluation_uses_text_baselines(rng):
    y = np.arange(60) % 2
    X = sparse.coo_matrix(rng.poisson(rng.gamma(2, 0.2, (2, 30))[y]))
    train, test = np.arange(40), np.arange(40, 60)
    result = evaluate(BayesianNB(random_state=SEED), X, y, [(train, test)])
    for name, model in {
        "bayesnb": BayesianNB(random_state=SEED),
        "naive Bayes": MultinomialNB(),
        "logistic regression": make_pipeline(TfidfTransformer(), LogisticRegression()),
    }.items():
        expected = model.fit(X.tocsr()[train], y[train]).predict_proba(X.tocsr()[test])
        assert result.probabilities[name] == pytest.approx(expected, abs=1e-4), name
    assert learning_curve(BayesianNB(random_state=SEED), X, y, [(train, test)])["measured"].sum() == 4


def test_sets_from_accepts_only_probabilities(fitted, mixed):
    X = mixed[0]
    for per_class in (True, False):
        sets = fitted.sets_from(fitted.predict_with_interval(X)[0], 0.8, per_class)
        np.testing.assert_array_equal(sets, fitted.predict_set(X, 0.8, per_class))
    for wrong in (X, fitted.predict_log_proba(X), fitted.predict_proba(X)[0]):
        with pytest.raises(InputError, match="predict_proba"):
            fitted.sets_from(wrong)


def test_supports_and_censoring_directions_are_exposed(rng):
    y, lead = np.arange(60) % 2, rng.lognormal(size=60).round(3)
    X = pd.DataFrame(
        {
            "lead": np.select([lead < 0.6, lead > 4], ["<0.6", ">4"], lead.astype(str)),
            "age": rng.normal(size=60),
            "visits": rng.poisson(4, 60),
            "grade": rng.integers(1, 5, 60),
        }
    )
    families = {"lead": "lognormal", "age": "gaussian", "visits": "count", "grade": "ordinal"}
    model = BayesianNB(families, random_state=SEED).fit(X, y)
    assert model.supports_ == {"lead": "positive", "age": "real", "visits": "counts", "grade": "levels"}
    assert model.censored(X)["lead"].tolist() == (1 * (lead > 4) - (lead < 0.6)).tolist()
    assert ((model.censored()["lead"] == -1) == (model.training_rows()[0]["lead"] == 0.6)).all()
    first, *measured = model.likelihood_ratios("lead").index.unique("value")
    assert first == "<0.6"
    assert min(map(float, measured)) >= 0.6


@pytest.mark.parametrize(("column", "values"), [("height", [160, 175]), ("ward", ["east"]), ("visits", [0, 3])])
def test_thinned_column_density_matches_all_draws(fitted, column, values):
    full, thinned = (fitted.column_density(column, values, draws) for draws in (None, 300))
    assert thinned.shape == (1, 300, 3, len(values))
    errors = full.std(["chain", "draw"]) / np.sqrt(300)
    assert (abs(thinned.mean(["chain", "draw"]) - full.mean(["chain", "draw"])) < 6 * errors).all()
