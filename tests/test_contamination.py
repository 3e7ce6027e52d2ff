"""The contamination model: true extremes, outliers in training, sentinel values, and how they are reported."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.datasets import load_iris

from bayesnb import BayesianNB, BayesNBWarning, load
from bayesnb.preprocessing.contamination import CONCENTRATION, compute_independence
from bayesnb.preprocessing.outlier_bounds import find_outlier_clusters
from benchmarks.simulation import compute_model_loss
from tests.helpers import SEED, fit_model, get_findings

pytestmark = pytest.mark.filterwarnings(
    "ignore:No class explains", "ignore:Probable sentinel", "ignore:Outliers are conc", "ignore:Extreme outliers"
)


@pytest.fixture(scope="module")
def sodium():
    """Three classes with low, normal and high sodium, and a second column that separates them weakly."""
    rng, y = np.random.default_rng(0), np.arange(240) % 3
    X = pd.DataFrame({"sodium": rng.normal(128 + 12 * y, 3), "thirst": rng.normal(1.5 * y)})
    return fit_model(X, y)


def test_independence_matches_dirichlet_multinomial():
    counts, proportions = np.array([5.0, 1, 0]), np.array([0.2, 0.5, 0.3])
    independent = 0.3 * stats.multinomial(6, proportions).pmf(counts)
    dependent = 0.7 * stats.dirichlet_multinomial(CONCENTRATION * proportions, 6).pmf(counts)
    assert compute_independence(counts, proportions, 0.3) == pytest.approx(independent / (independent + dependent))


@pytest.mark.parametrize("side", [0, 1])
def test_extreme_value_matches_mixture_formula(sodium, side):
    bound = sodium._fit.schema.support.value_range[side, 0]
    rows = {"sodium": [bound, np.nan, bound + (25 if side else -25)], "thirst": 1.5}
    at_bound, missing, actual = sodium.predict_draws(rows).mean(["chain", "draw"]).to_numpy()
    likelihood = at_bound / missing
    expected = missing * (0.9 * likelihood / likelihood.max() + 0.1)
    assert actual == pytest.approx(expected / expected.sum(), abs=0.01)
    assert actual.argmax() == 2 * side


def test_interval_and_set_allow_for_both_hypotheses(sodium):
    row = {"sodium": [185.0], "thirst": 1.5}
    lower, upper = sodium.predict_interval(row)[0, 2]
    assert lower < sodium.predict_interval(row | {"sodium": [np.nan]})[0, 2, 1] < 0.9 < upper
    assert sodium.predict_set(row)[0, 2]


def test_remaining_values_outvote_an_outlier(sodium):
    assert sodium.predict({"sodium": [185.0], "thirst": -2.0}).tolist() == [0]


def test_probability_is_continuous_across_bounds(sodium):
    grid = np.arange(80, 200, 0.2)
    probabilities = sodium.predict_proba({"sodium": grid, "thirst": 0.5})
    assert np.abs(np.diff(probabilities[(grid < 125)], axis=0)).max() < 0.05
    assert np.abs(np.diff(probabilities[(grid > 155)], axis=0)).max() < 0.05


def test_outlier_draws_are_independent_of_batch(sodium):
    rows = pd.DataFrame({"sodium": [140, 185, -999, 90, 400], "thirst": [0, 1, 2, 30, -40]})
    single_draws = [sodium.predict_draws(rows[index : index + 1]) for index in range(len(rows))]
    np.testing.assert_allclose(sodium.predict_draws(rows), np.concatenate(single_draws, axis=2), atol=1e-4)


def test_warning_explanation_and_novelty_agree(sodium):
    rows = pd.DataFrame({"sodium": [150.0, 185.0], "thirst": 1.5})
    with pytest.warns(BayesNBWarning, match=r"discounted: 185 in column 'sodium' \(1 value, in row 1"):
        table = sodium.explain(rows)
    assert table.index[table["wild"]].droplevel("class").unique().tolist() == [(1, "sodium")]
    assert table.loc[(1, 2, "sodium"), "evidence"] > 1
    assert sodium.novelty(rows)[1] < 0.005 < sodium.novelty(rows)[0]


def test_row_in_wrong_units_has_bounded_evidence():
    X, y = load_iris(return_X_y=True)
    assert fit_model(X, y).predict_proba(20 * X[:1])[0, 0] > 1e-3


@pytest.mark.parametrize("family", ["lognormal", "count", "ordinal"])
def test_extremes_of_restricted_families_keep_evidence(family, rng):
    y = np.arange(300) % 2
    values, new_values = {
        "lognormal": (rng.lognormal(2 * y, 0.6), [0, 1000]),
        "count": (rng.poisson(4 + 9 * y), [0.5, 60]),
        "ordinal": (rng.normal(3 + 2 * y).round().clip(2, 6), [0, 9]),
    }[family]
    model = fit_model({"x": values}, y)
    assert model.families_ == {"x": family}
    low, high, impossible = model.predict_proba({"x": [*new_values, -999]})[:, 1]
    assert low < 0.2 < 0.8 < high
    assert impossible == pytest.approx(model.predict_proba({"x": [np.nan]})[0, 1], abs=0.01)


@pytest.mark.parametrize("sign", [-1, 1])
def test_outliers_in_one_class_are_evidence_and_leave_means_unchanged(sign, rng):
    y, values = np.arange(210) % 3, rng.normal(30, 8, 210)
    probabilities = []
    for count in (0, 4, 8, 12):
        is_extreme = (y == 1) & (np.arange(210) < 3 * count)
        model = fit_model({"x": sign * np.where(is_extreme, 30 * values, values)}, y)
        probabilities.append(model.predict_proba({"x": [sign * 900]})[0, 1])
    assert (np.diff(probabilities) > 0).all()
    assert probabilities[-1] > 0.8
    assert sign * model.summary("mean")["mean"].to_numpy() == pytest.approx(30, abs=3)
    assert "12 values, class 1" in get_findings(model)["class_outliers"].message


@pytest.mark.slow
def test_outliers_across_columns_are_evidence_and_so_is_their_absence(rng):
    y = (np.arange(1200) % 4 == 0).astype(int)
    X = rng.normal(size=(1200, 10))
    X[y == 1, rng.integers(10, size=300)] -= 12
    model = fit_model(X[:200], y[:200])
    assert compute_model_loss(model, X[200:], y[200:]) < 0.15
    # The contributions, including those of the absent outliers, sum to the log odds of each draw.
    log_odds = model.explain_draws(X[200:202]).sum("column").diff("class").squeeze("class")
    np.testing.assert_allclose(special.expit(log_odds), model.predict_draws(X[200:202])[..., 1], atol=2e-3)


@pytest.mark.slow
def test_outliers_outside_row_sample_are_counted_when_streamed(rng):
    y, amount = (rng.random(60_000) < 0.2).astype(int), rng.normal(50, 10, 60_000)
    amount[np.flatnonzero(y)[::200]] = rng.normal(400, 30, len(np.flatnonzero(y)[::200]))
    model = BayesianNB(random_state=SEED)
    for batch in (slice(30_000), slice(30_000, None)):
        model.partial_fit({"amount": amount[batch]}, y[batch])
    assert model._fit.posterior.contamination.counts[1, 0, 1] == pytest.approx((amount > 200).sum(), rel=0.1)
    assert model.predict_proba({"amount": [400]})[0, 1] > 0.9


@pytest.mark.parametrize("code", [999, 99, 555])
def test_sentinel_in_all_classes_gives_no_evidence_and_spares_true_extremes(code, rng):
    y = np.arange(200) % 2
    model = fit_model({"x": np.where(np.arange(200) < 30, code, rng.normal(5 + 3 * y).round(1))}, y)
    at_code, extreme, missing = model.predict_proba({"x": [code, 22, np.nan]})[:, 1]
    assert at_code == pytest.approx(missing, abs=0.01)
    assert extreme > 0.85
    assert f"{code} in 'x' (30 values)" in get_findings(model)["gap_code"].message


@pytest.mark.parametrize("ceiling", [999, 500])
def test_ceiling_of_one_class_is_evidence_for_nearby_values_only(ceiling, rng):
    y = np.arange(200) % 2
    values = np.where((y == 0) & (np.arange(200) < 60), ceiling, rng.normal(5 + 3 * y).round(1))
    model = fit_model({"x": values}, y)
    at_ceiling, nearby, moderate = model.predict_proba({"x": [ceiling, ceiling - 40, 20]})[:, 0]
    assert min(at_ceiling, nearby) > 0.85
    assert moderate < 0.25
    assert get_findings(model)["class_outliers"].level == "warning"


def test_listed_code_that_is_typical_of_one_class_is_evidence(rng):
    y = np.arange(100) % 2
    assert fit_model({"legs": np.where(y, 9, rng.integers(0, 3, 100))}, y).predict_proba({"legs": 9})[0, 1] > 0.9


def test_cluster_that_holds_most_of_a_class_is_not_outliers(rng):
    values = rng.normal(size=(40, 1)) + 50 * (np.arange(40) < 6)[:, None]
    assert find_outlier_clusters(values, np.arange(40) % 2).sum() == 6
    assert not find_outlier_clusters(values, 1 * (np.arange(40) < 7)).any()


def test_format_2_model_keeps_evidence_of_extreme_values():
    directory = Path(__file__).parent / "data" / "format_2"
    model, row = load(directory / "large.nc"), pd.read_csv(directory / "rows.csv")[:1]
    row[row.columns.drop("height")] = np.nan
    bound = model._fit.schema.support.value_range[1, 0]
    missing, at_bound, extreme = (model.predict_proba(row.assign(height=x))[0, 1] for x in (np.nan, bound, bound + 40))
    likelihood = special.logit(missing) - special.logit(at_bound)  # of the first class, as a log
    assert likelihood < -1
    expected = special.logit(missing) - np.log(0.9 * np.exp(likelihood) + 0.1)
    # The file has 20 draws, so the hypotheses' proportions are known to about 3 draws.
    assert extreme == pytest.approx(special.expit(expected), abs=3 / 20 * (at_bound - missing))


def test_point_mass_keeps_its_order(rng):
    factor = rng.normal(size=600)
    X = pd.DataFrame({name: factor + rng.normal(size=600) for name in ("a", "b", "dose")})
    X["dose"] = X["dose"].clip(lower=-0.5) + 0.5
    model = fit_model(X, rng.random(600) < special.expit(X.sum(axis=1) - 1.5))
    assert model.points_ == {"dose": (0,)}
    at_zero, near_zero, high = model.predict_proba({"a": 0.7, "b": 0.7, "dose": [0, 0.01, 2]})[:, 1]
    assert at_zero == pytest.approx(near_zero, abs=0.1)
    assert at_zero < high - 0.2


@pytest.mark.slow
def test_loose_censoring_limit_matches_tail_probabilities(rng):
    y = np.arange(600) % 2
    lead = [f"{value:.3f}" if value > 0.5 else "<0.5" for value in rng.lognormal(1.5 * y, 0.7)]
    model = fit_model({"lead": lead, "age": rng.normal(size=600)}, y)
    limits = np.array([1.5, 2, 3, 5, 10])
    rows = {"lead": [f"<{limit}" for limit in limits], "age": 0.0}
    tails = stats.norm.cdf(np.log(limits)[:, None], [0, 1.5], 0.7)
    assert model.predict_proba(rows)[:, 1] == pytest.approx(tails[:, 1] / tails.sum(axis=1), abs=0.06)
    log_odds = model.explain_draws(rows).sum("column").diff("class").squeeze("class")
    np.testing.assert_allclose(special.expit(log_odds), model.predict_draws(rows)[..., 1], atol=2e-3)


@pytest.mark.parametrize("distance", [1e3, 1e5])
def test_distant_classes_converge(distance, rng):
    y = np.arange(60) % 2
    assert fit_model(rng.normal(size=(60, 3)) + np.outer(y, [distance, 0, 0]), y).diagnostics_.converged


def test_short_code_absent_from_training_keeps_evidence_of_its_neighbours(rng):
    y = np.arange(200) % 2
    model = fit_model({"age": rng.normal(14 + 12 * y, 3).round()}, y)
    *extremes, code = model.predict_proba({"age": [76, 77, 78, 88, 999]})[:, 1]
    assert min(extremes) > 0.75
    assert code == pytest.approx(0.5, abs=0.02)
