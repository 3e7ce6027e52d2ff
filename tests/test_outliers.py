"""Robustness to outliers, sentinel values, point masses, censoring, rating scales and missing values."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from sklearn.datasets import load_iris

from bayesnb import BayesianNB, BayesNBWarning, InputError
from bayesnb.data.statistics import Moments
from bayesnb.families.gaussian.censoring import estimate_censored_moments, impute_censored_values
from bayesnb.preprocessing.point_masses import find_point_masses
from benchmarks.simulation import GaussianClasses, compute_model_loss, estimate_censored_coverage
from tests.helpers import SEED, fit_model, get_findings

TRUTH = GaussianClasses(np.array([[0.0] * 3, [1.3] * 3]), np.eye(3))
IGNORE_OUTLIER_WARNINGS = pytest.mark.filterwarnings("ignore:No class explains")


def test_training_outliers_are_treated_as_missing():
    X, y = load_iris(return_X_y=True, as_frame=True)
    typos, blanks = X.copy(), X.copy()
    typos.iloc[[110, 120], 2], blanks.iloc[[110, 120], 2] = [510, 490], np.nan
    with pytest.warns(BayesNBWarning, match=r"2 in 'petal length \(cm\)'") as caught:
        model = fit_model(typos, y)
    assert "510" not in str(caught[0].message)  # findings are saved, so must not contain data
    assert model.predict_proba(X) == pytest.approx(fit_model(blanks, y).predict_proba(X), abs=0.03)


@pytest.mark.parametrize("sentinel_count", [6, 40])
@pytest.mark.parametrize("code", [-999, 9999])
def test_sentinel_value_warns_and_gives_no_evidence(code, sentinel_count, rng):
    y = np.arange(100) % 2
    X = pd.DataFrame({"platelets": rng.normal(170 + 70 * y, 30).round()})
    X.iloc[rng.permutation(100)[:sentinel_count]] = code
    with pytest.warns(BayesNBWarning, match=f"{code} in 'platelets' \\({sentinel_count} values"):
        model = fit_model(X, y)
    assert model.predict_proba({"platelets": 300})[0, 1] > 0.93
    with pytest.warns(BayesNBWarning, match="No class explains"):
        assert model.predict_proba({"platelets": code})[0] == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("row_count", [2, 3, 6])
def test_small_distant_class_is_learned(row_count, rng):
    X, y = TRUTH.draw_rows(100, rng)
    X, y = np.vstack([X, rng.normal([500, 0, 0], size=(row_count, 3))]), np.append(y, [2] * row_count)
    assert fit_model(X, y).predict_proba([[500.5, 0, 0]])[0, 2] > 0.8


@IGNORE_OUTLIER_WARNINGS
def test_sparse_noise_columns_preserve_log_loss(rng):
    def add_noise(X):
        return np.hstack([X, (rng.random((len(X), 3)) < 0.03) * rng.lognormal(3, 1, (len(X), 3))])

    (X, y), (new, truth) = TRUTH.draw_rows(100, rng), TRUTH.draw_rows(1000, rng)
    assert compute_model_loss(fit_model(add_noise(X), y), add_noise(new), truth) < 1.05 * compute_model_loss(
        fit_model(X, y), new, truth
    )


def test_zero_inflation_is_modelled_as_point_mass(rng):
    y = np.arange(600) % 2
    dose = rng.lognormal(2, 0.5, 600) * (rng.random(600) > np.array([0.7, 0.2])[y])
    model = fit_model({"dose": dose}, y)
    assert model.points_ == {"dose": (0,)}
    assert model.families_ == {"dose": "lognormal"}
    assert model.predict_proba({"dose": [0, 8]})[:, 0] == pytest.approx([0.7 / 0.9, 0.3 / 1.1], abs=0.06)
    grid = np.linspace(0.01, 80, 4000)
    density = model.column_density("dose", [0, *grid]).mean(["chain", "draw"]).to_numpy()
    assert density[:, 0] + np.trapezoid(density[:, 1:], grid) == pytest.approx(1, abs=0.015)
    assert model.summary("mean")["mean"].to_numpy() == pytest.approx(
        [dose[y == 0].mean(), dose[y == 1].mean()], rel=0.08
    )


def test_rounding_creates_no_point_mass(rng):
    for sd in (0.6, 2, 10):
        distinct, counts = np.unique(rng.normal(0, sd, 300).round(), return_counts=True)
        assert not len(find_point_masses(distinct, counts))


@pytest.mark.parametrize("direction", [-1, 1])
def test_censored_moments_match_maximum_likelihood(direction, rng):
    values = rng.normal(3, 2, 4000)
    measured = values[direction * values < direction * 3.5]
    censored_count = len(values) - len(measured)

    def compute_negative_log_likelihood(point):
        normal = stats.norm(point[0], np.exp(point[1]))
        return -normal.logpdf(measured).sum() - censored_count * (normal.logsf if direction > 0 else normal.logcdf)(3.5)

    moments = Moments.from_values(measured[:, None], np.zeros(len(measured), int), np.ones(len(measured)), 1)
    actual = estimate_censored_moments(moments, np.array([[0, 0, direction, 3.5, censored_count]]))
    mean, log_sd = optimize.minimize(compute_negative_log_likelihood, [3, 0], method="Nelder-Mead").x
    assert (actual.mean.item(), actual.variance.item() ** 0.5) == pytest.approx((mean, np.exp(log_sd)), abs=0.005)


@pytest.mark.parametrize("spelling", ["<0.15", "≤ 0.15", "ND"])
def test_censored_values_give_evidence(spelling, rng):
    y = np.arange(300) % 2
    values = rng.lognormal(np.log([0.05, 0.25])[y], 0.7)
    model = fit_model({"lead": [spelling if value < 0.15 else f"{value:.3f}" for value in values]}, y)
    assert np.mean(values < 0.15) > 0.5
    assert model.families_ == {"lead": "lognormal"}
    below = stats.lognorm(0.7, scale=[0.05, 0.25]).cdf(0.15)
    probabilities = model.predict_proba({"lead": [spelling, "0.777", ">0.5"]})[:, 1]
    assert probabilities[0] == pytest.approx(below[1] / below.sum(), abs=0.06)
    assert probabilities[1:].min() > 0.9


@pytest.mark.slow
def test_censored_mean_intervals_have_nominal_coverage():
    assert estimate_censored_coverage(20, 0.6) >= 0.8


def test_rating_scale_is_ordinal_and_normalised(rng):
    y = np.arange(90) % 2
    model = fit_model({"pain": (rng.normal(2.5 + y, 1)).round().clip(1, 5)}, y)
    assert model.families_ == {"pain": "ordinal"}
    assert model.points_ == {"pain": (1, 2, 3, 4, 5)}
    assert model.column_density("pain", [1, 2, 3, 4, 5]).sum("value").to_numpy() == pytest.approx(1, abs=1e-5)


def test_ordinal_levels_borrow_strength_from_neighbours():
    levels = [*"hgfedcba"]
    values = pd.Categorical([*"hhffgh"] * 2 + [*"aaccba"] * 2, levels, ordered=True)
    y, unseen = np.repeat([0, 1], 12), {"grade": ["e", "d"]}
    model = fit_model({"grade": values}, y, dependence="none")
    assert model.families_ == {"grade": "ordinal"}
    assert model.levels_ == {"grade": tuple(levels)}
    probabilities = model.predict_proba(unseen)[:, 0]
    assert probabilities[0] > 0.7 > 0.3 > probabilities[1]


def test_unordered_text_as_ordinal_raises():
    with pytest.raises(InputError, match="ordered pandas Categorical"):
        fit_model({"grade": [*"abab"]}, [0, 0, 1, 1], families={"grade": "ordinal"})


def test_numeric_category_codes_are_learned(rng):
    def draw_table(row_count):
        site = rng.integers(1, 9, row_count)
        return {"site": site}, (site % 2) ^ (rng.random(row_count) < 0.04)

    assert compute_model_loss(fit_model(*draw_table(150)), *draw_table(1000)) < 0.3


def test_bimodal_column_is_learned(rng):
    def draw_table(row_count):
        y = np.arange(row_count) % 2
        return {
            "size": np.where(
                y, rng.choice([-1, 1], row_count) + 0.2 * rng.normal(size=row_count), rng.normal(size=row_count)
            )
        }, y

    train, test = draw_table(400), draw_table(2000)
    assert (
        compute_model_loss(fit_model(*train), *test)
        < 0.55
        < 0.65
        < compute_model_loss(fit_model(*train, families=None), *test)
    )


def test_informative_missingness_is_reported_and_usable(rng):
    def draw_table(row_count):
        y = np.arange(row_count) % 2
        return pd.DataFrame({"lactate": rng.normal(0.5 * y)}).mask(
            rng.random((row_count, 1)) < 0.05 + 0.75 * y[:, None]
        ), y

    train, test = draw_table(200), draw_table(2000)
    ignoring, using = fit_model(*train), fit_model(*train, gaps="informative")
    assert 'gaps="informative"' in get_findings(ignoring)["telling_gaps"].message
    assert "telling_gaps" not in get_findings(using)
    assert ignoring.predict_proba({"lactate": np.nan})[0] == pytest.approx(0.5, abs=0.01)
    assert using.predict_proba({"lactate": np.nan})[0, 1] == pytest.approx(0.8 / 0.85, abs=0.05)
    assert compute_model_loss(using, *test) < 0.37 < 0.6 < compute_model_loss(ignoring, *test)


def test_unseen_level_is_novel(penguins):
    X, y = penguins
    with pytest.warns(BayesNBWarning, match="'Atlantis'"):
        assert fit_model(X, y).novelty(X.iloc[:5].assign(island="Atlantis")).max() < 0.01


def test_binary_valued_count_column_keeps_count_family():
    model = fit_model({"falls": [0, 0, 0, 0, 0, 1, 1, 1, 1, 0]}, [0] * 5 + [1] * 5, families="count")
    assert model.families_ == {"falls": "count"}
    probability_at_1, probability_at_3 = model.predict_proba({"falls": [1, 3]})[:, 1]
    assert probability_at_3 > probability_at_1 > 0.5


@IGNORE_OUTLIER_WARNINGS
@pytest.mark.filterwarnings("ignore:Probable sentinel values")
@pytest.mark.slow
def test_partial_fit_matches_fit_with_point_masses_censoring_and_sentinels(rng):
    y = np.sort(rng.integers(2, size=6000))
    lead = rng.lognormal(y, 1)
    X = pd.DataFrame(
        {
            "dose": rng.lognormal(y / 2) * (rng.random(6000) < 0.4 + 0.2 * y),
            "lead": np.where(lead < 1, "<1", lead.round(3).astype(str)),
            "pain": rng.binomial(4, 0.4 + 0.1 * y),
            "pulse": np.where(rng.random(6000) < 0.1, -999, rng.normal(70 + 4 * y, 8)),
        }
    )
    stepwise = BayesianNB(random_state=SEED)
    reference = fit_model(X, y)
    for start in range(0, 6000, 2500):
        stepwise.partial_fit(X[start : start + 2500], y[start : start + 2500])
    assert stepwise.families_ == reference.families_
    assert stepwise.predict_proba(X[::20]) == pytest.approx(reference.predict_proba(X[::20]), abs=0.03)


def test_value_near_frequent_level_maps_to_nearest_level():
    model = fit_model({"dose": [10] * 102 + [30] * 98}, [0] * 102 + [1] * 98)
    assert model.predict({"dose": [10.01, 11, 29]}).tolist() == [0, 0, 1]


def test_unobserved_scale_step_becomes_level():
    assert fit_model({"grade": [0] * 20 + [2, 3] * 10}, [0] * 20 + [1] * 20).points_ == {"grade": (0, 1, 2, 3)}


def test_discrete_doses_remain_distinct_under_zero_inflation(rng):
    dose = rng.choice([0, 5, 10, 50, 100], 300, p=[0.7, 0.075, 0.075, 0.075, 0.075])
    model = fit_model({"dose": dose}, np.where(dose == 0, rng.integers(2, size=300), dose > 20))
    assert model.predict({"dose": [5, 10, 50, 100]}).tolist() == [0, 0, 1, 1]


def test_rare_values_among_zeros_are_not_levels(rng):
    rare_values = rng.lognormal(3, 1, 4)
    assert not set(rare_values) & set(fit_model({"x": [*rare_values, *[0] * 96]}, np.arange(100) % 2).points_["x"])


@IGNORE_OUTLIER_WARNINGS
def test_off_scale_value_is_novel_with_zero_density(rng):
    y = np.arange(200) % 2
    model = fit_model({"pain": rng.normal(2.5 + y).round().clip(1, 5)}, y)
    assert model.novelty({"pain": [7, 3.37]}).max() < 0.01 < model.novelty({"pain": 3})
    assert model.score_samples({"pain": 7}) < model.score_samples({"pain": 5})
    assert not model.column_density("pain", [1000]).any()


def test_rare_binary_column_matches_empirical_proportion(rng):
    y = (np.arange(400) < 60) * 1
    X = pd.DataFrame(rng.normal(y[:, None], size=(400, 1)) + rng.normal(size=(400, 8))).add_prefix("x")
    X["flag"] = 1 * np.isin(np.arange(400), [*range(15), *range(390, 400)])
    row = X[:1].mask(X.columns.to_numpy()[None] != "flag")
    probabilities = [BayesianNB(random_state=SEED + offset).fit(X, y).predict_proba(row)[0, 1] for offset in range(4)]
    assert np.mean(probabilities) == pytest.approx(0.6, abs=0.15)
    assert np.ptp(probabilities) < 0.03


@pytest.mark.parametrize("values", [["ND", "0.5"], ["<1", "1"], ["0", ">1", "0", "1"]])
def test_censored_values_in_low_cardinality_column_separate_classes(values):
    y = np.arange(120) % 2
    model = fit_model({"titre": np.tile(values, 120 // len(values))}, y)
    assert model.predict({"titre": values[:2]}).tolist() == [0, 1]


def test_single_level_column_gives_evidence_under_informative_missingness():
    model = fit_model({"smokes": ["yes", None] * 30}, [1, 0] * 30, gaps="informative")
    assert model.predict({"smokes": ["yes", None]}).tolist() == [1, 0]


def test_point_mass_at_large_offset_preserves_accuracy(rng):
    y = np.arange(400) % 2
    X = {"time": 1.7e9 + np.maximum(rng.normal(2 * y), 0)}
    assert fit_model(X, y).score(X, y) > 0.8


def test_large_weights_create_no_outliers(rng):
    X, y = TRUTH.draw_rows(40, rng)
    assert not fit_model(X, y, np.r_[200, 200, np.ones(38)]).encode(X).isna().any(axis=None)


def test_uncalibrated_model_skips_outlier_detection(rng):
    y = np.arange(200) % 2
    assert fit_model({"x": rng.normal(3 * y)}, y, families=None, calibrate=False).predict_proba({"x": 12})[0, 1] > 0.9


@pytest.fixture
def lead(rng):
    """Lognormal, with class medians of 1 and 12."""
    y = np.arange(200) % 2
    return rng.lognormal(2.5 * y, 0.7), y


def test_uninformative_censoring_limit_gives_no_evidence(lead):
    values, y = lead
    model = fit_model({"lead": ["<1" if value < 1 else f"{value:.3f}" for value in values]}, y)
    tight, *loose = model.predict_proba({"lead": ["<1", "<100", "<10000", ">0.01"]})[:, 1]
    assert tight < 0.02
    assert loose == pytest.approx([0.5] * 3, abs=0.03)


def test_censored_imputation_matches_truncated_mean(rng):
    classes = Moments(
        np.full((2, 2), 1e6) * [[3], [1]], np.array([[0.0] * 2, [1] * 2]), np.full((2, 2), 1e6) * [[3], [1]]
    )
    values = rng.normal(rng.random(400_000) < 0.25)
    actual = impute_censored_values(classes, np.array([-1.0, 1]), np.array([-0.5, 1.5]), np.zeros(2))
    assert actual == pytest.approx([values[values < -0.5].mean(), values[values > 1.5].mean()], abs=0.01)


def test_fully_censored_first_batch_keeps_column_numeric(lead):
    values, y = (array[lead[0].argsort()] for array in lead)
    X = pd.DataFrame({"lead": ["<1" if value < 1 else f"{value:.3f}" for value in values], "age": np.sin(values * 99)})
    model = BayesianNB(random_state=SEED).partial_fit(X[:30], y[:30], classes=[0, 1]).partial_fit(X[30:], y[30:])
    assert model.predict_proba(X) == pytest.approx(fit_model(X, y).predict_proba(X), abs=0.03)


@IGNORE_OUTLIER_WARNINGS
@pytest.mark.parametrize("contaminate", [lambda values: 1000 * values, lambda values: 997 + np.arange(len(values)) % 3])
def test_outlier_detection_handles_25_percent_contamination(rng, contaminate):
    X, y = rng.normal(50, 5, (40, 2)), np.arange(40) % 2
    X[:, 0] += 15 * y
    contaminated, blank = X.copy(), X.copy()
    contaminated[:10, 0], blank[:10, 0] = contaminate(X[:10, 0]), np.nan
    with pytest.warns(BayesNBWarning, match="'x0'"):
        model = fit_model(contaminated, y)
    assert model.predict_proba(X) == pytest.approx(fit_model(blank, y).predict_proba(X), abs=0.03)


@pytest.mark.parametrize("code", [-1, 9])
def test_sentinel_value_is_excluded_from_rating_scale(rng, code):
    y = np.arange(40) % 2
    ratings = rng.normal(1.8 + 2.4 * y, 0.7).round().clip(1, 5)
    ratings[:8] = code
    with pytest.warns(BayesNBWarning, match="Probable sentinel values"):
        assert fit_model({"pain": ratings}, y).points_["pain"] == (1, 2, 3, 4, 5)
