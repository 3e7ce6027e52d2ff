"""Calibration, decision curves and the AUC across sites, against statsmodels, closed forms and simulation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats
from sklearn.metrics import roc_auc_score

from bayesnb import BayesianNB, BayesNBWarning, Evaluation, InputError, evaluate, evaluate_held_out, load, plots
from bayesnb.evaluation import calibration, metrics
from bayesnb.evaluation.bootstrap import BayesianBootstrap, summarise_draws
from tests.helpers import PLAIN, SEED, fit_model

INTERCEPT, SLOPE = 0.5, 0.7


def build_evaluation(risks, labels, **options):
    probabilities = np.column_stack([1 - risks, risks])
    classes, sets = np.array(["well", "ill"]), probabilities > 0.1
    return Evaluation("a test", classes, labels, {"bayesnb": probabilities}, sets, 0.9, positive="ill", **options)


def simulate_evaluation(rng, row_count=300, slope=SLOPE, **options):
    logits = rng.normal(-1, 1.5, row_count)
    labels = (rng.random(row_count) < special.expit(INTERCEPT + slope * logits)).astype(int)
    return build_evaluation(special.expit(logits), labels, **options)


def simulate_sites(rng, site_count, separation_sd):
    """Return scores whose classes are 1.4 ± `separation_sd` apart at each site, the labels, and the sites."""
    sites = np.arange(site_count).repeat(rng.integers(80, 200, site_count))
    labels = (rng.random(len(sites)) < rng.uniform(0.2, 0.5, site_count)[sites]).astype(int)
    scores = rng.normal(labels * rng.normal(1.4, separation_sd, site_count)[sites])
    return special.expit(1.4 * scores - 1.6), labels, sites


def test_calibration_intercept_and_slope_match_statsmodels(rng):
    evaluation = simulate_evaluation(rng, prob=0.95)
    labels, risks = evaluation.labels, evaluation.probabilities["bayesnb"][:, 1]
    logits, row = special.logit(risks), evaluation.by_class.loc["ill"]
    offset_fit = sm.GLM(labels, np.ones(len(labels)), sm.families.Binomial(), offset=logits).fit()
    slope_fit = sm.GLM(labels, sm.add_constant(logits), sm.families.Binomial()).fit()
    assert row["calibration_intercept"] == pytest.approx(offset_fit.params[0], abs=1e-4)
    assert row["calibration_slope"] == pytest.approx(slope_fit.params[1], abs=1e-4)
    assert row["observed_expected_ratio"] == pytest.approx(labels.sum() / risks.sum())
    # The interval is the wider of the model-based and the sandwich interval, which agree under the true model.
    bounds = row[["calibration_slope_lower", "calibration_slope_upper"]].to_numpy(float)
    assert bounds == pytest.approx(slope_fit.conf_int()[1], abs=0.02)


def test_calibration_errors_of_two_classes_do_not_cancel():
    # Where 0.7 is predicted, 90% are ill, and where 0.3 is, 50%. The predicted class is correct in 70% of rows.
    labels = np.repeat([1, 0, 1, 0], [90, 10, 50, 50])
    scores = build_evaluation(np.repeat([0.7, 0.3], 100), labels).scores.iloc[0]
    assert scores["overconfidence"] == pytest.approx(0)
    assert scores["calibration_error"] == pytest.approx(0.2)


def test_calibration_curve_follows_a_nonlinear_truth(rng):
    risks = rng.uniform(0.02, 0.98, 5000)
    curve = build_evaluation(risks, (rng.random(5000) < risks**2).astype(int), prob=0.999).compute_calibration_curve()
    assert np.mean((curve["lower"] <= curve.index**2) & (curve.index**2 <= curve["upper"])) > 0.95
    assert (curve["upper"] - curve["lower"]).median() < 0.1


@pytest.mark.parametrize("risks", [np.full(20, 0.3), np.repeat([0.0, 1.0], 10)])
def test_calibration_curve_is_finite_for_constant_or_separating_predictions(risks):
    assert np.isfinite(build_evaluation(risks, np.repeat([0, 1], 10)).compute_calibration_curve()).all(axis=None)


@pytest.mark.parametrize("prevalence", [None, 0.05])
def test_net_benefit_matches_closed_form(rng, prevalence):
    evaluation, thresholds = simulate_evaluation(rng, prevalence=prevalence), np.array([0.1, 0.3, 0.6])
    is_ill, is_treated = evaluation.labels == 1, evaluation.probabilities["bayesnb"][:, 1, None] >= thresholds
    prevalence, odds = prevalence or is_ill.mean(), thresholds / (1 - thresholds)
    expected = prevalence * is_treated[is_ill].mean(axis=0) - (1 - prevalence) * is_treated[~is_ill].mean(axis=0) * odds
    curve = evaluation.compute_net_benefit(thresholds)
    assert curve["net_benefit"].to_numpy() == pytest.approx(expected)
    assert curve["treat_all"].to_numpy() == pytest.approx(prevalence - (1 - prevalence) * odds)
    model_line = plots.decision_curve(evaluation, thresholds=thresholds).lines[0]
    assert model_line.get_ydata() == pytest.approx(expected)


@pytest.mark.parametrize("thresholds", [[], [0.0], [20, 30], ["low"], [np.nan]])
def test_invalid_thresholds_raise(rng, thresholds):
    with pytest.raises(InputError, match="strictly between 0 and 1"):
        simulate_evaluation(rng).compute_net_benefit(thresholds)


@pytest.mark.slow
def test_95_percent_intervals_cover(rng):
    logits = -1 + 1.5 * stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    risks, true_risks = special.expit(logits), special.expit(INTERCEPT + logits)
    true_benefit = np.mean((risks >= 0.3) * (true_risks - (1 - true_risks) * 0.3 / 0.7))
    truths = np.array([INTERCEPT, 1, true_risks.sum() / risks.sum(), true_benefit])
    bootstrap, is_covered = BayesianBootstrap.from_groups(np.arange(150)), []
    for _ in range(500):
        evaluation = simulate_evaluation(rng, 150, slope=1)
        outcomes = evaluation.probabilities["bayesnb"][:, 1], evaluation.labels == 1
        _, lower, upper = np.transpose(
            [
                calibration.compute_calibration_intercept(*outcomes, bootstrap, 0.95),
                calibration.compute_calibration_slope(*outcomes, bootstrap, 0.95),
                summarise_draws(calibration.compute_observed_expected_ratio(*outcomes, bootstrap), 0.95),
                summarise_draws(metrics.compute_net_benefit(*outcomes, np.array([0.3]), None, bootstrap)[0], 0.95),
            ]
        )
        is_covered.append((lower <= truths) & (truths <= upper))
    assert np.mean(is_covered, axis=0) == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / 500))


@pytest.mark.parametrize("site_count", [4, 10])
def test_auc_interval_over_few_sites_resembles_t_interval(rng, site_count):
    truth, is_covered, width_ratios = special.ndtr(1.4 / np.sqrt(2 + 0.25**2)), [], []
    for _ in range(40):
        risks, labels, sites = simulate_sites(rng, site_count, 0.25)
        evaluation = build_evaluation(risks, labels, groups=sites)
        _, lower, upper = summarise_draws(evaluation.rank_rows("bayesnb", 1).compute_auc(evaluation.bootstrap), 0.9)
        areas = [roc_auc_score(labels[sites == site], risks[sites == site]) for site in range(site_count)]
        is_covered.append(lower <= truth <= upper)
        width_ratios.append((upper - lower) / (2 * stats.t.ppf(0.95, site_count - 1) * stats.sem(areas)))
    assert np.mean(is_covered) >= 0.9 - 3 * np.sqrt(0.9 * 0.1 / 40)
    assert 0.8 < np.median(width_ratios) < 1.4


def test_single_site_has_the_interval_of_independent_rows(rng):
    evaluation = simulate_evaluation(rng)
    columns = ["auc_lower", "auc_upper", "accuracy_lower", "accuracy_upper"]
    single_site = replace(evaluation, groups=np.zeros(300, dtype=int))
    assert single_site.scores[columns].to_numpy() == pytest.approx(evaluation.scores[columns].to_numpy(), abs=0.01)


@pytest.mark.slow
def test_cross_validated_auc_is_the_weighted_mean_within_folds(rng):
    sites = np.arange(4).repeat(80)
    y = (rng.random(320) < np.array([0.15, 0.35, 0.65, 0.85])[sites]).astype(int)
    model = BayesianNB(dependence="none", random_state=SEED)
    evaluation = evaluate(model, rng.normal(np.outer(y, [0.7, 0])), y, groups=np.array([*"wxyz"])[sites], positive=1)
    risks = evaluation.probabilities["bayesnb"][:, 1]
    areas = [roc_auc_score(y[sites == site], risks[sites == site]) for site in range(4)]
    expected = np.average(areas, weights=[y[sites == site].var() for site in range(4)])
    assert evaluation.scores.loc["bayesnb", "auc"] == pytest.approx(expected)
    assert roc_auc_score(y, risks) < expected - 0.1
    assert evaluation.by_group["auc"].to_dict() == pytest.approx(dict(zip("wxyz", areas, strict=True)))
    curve = plots.roc(evaluation).lines[0]
    assert np.trapezoid(curve.get_ydata(), curve.get_xdata()) == pytest.approx(expected)


def test_leave_one_out_auc_ignores_the_class_proportions_of_the_folds(rng):
    labels = np.arange(40) % 2
    priors = (20 - np.eye(2)[labels]) / 39
    log_ratios = rng.normal(0, 0.05, 40)
    risks = special.expit(special.logit(priors[:, 1]) + log_ratios)
    evaluation = build_evaluation(risks, labels, folds=np.arange(40), fold_priors={"bayesnb": priors})
    assert roc_auc_score(labels, risks) < 0.25
    assert evaluation.scores.loc["bayesnb", "auc"] == pytest.approx(roc_auc_score(labels, log_ratios))


@pytest.mark.allow_warnings("ignored_values")
def test_group_metrics_equal_those_of_separate_evaluations(fitted, make_mixed):
    X, y = make_mixed(120, seed=1)
    sites = np.repeat(["north", "south"], 60)
    evaluation = evaluate_held_out(fitted, X, y, groups=sites, positive="b", prob=0.95)
    south = evaluate_held_out(fitted, X[60:], y[60:], positive="b", prob=0.95)
    row = evaluation.by_group.loc["south"]
    assert row[south.scores.columns].to_numpy() == pytest.approx(south.scores.iloc[0].to_numpy())
    assert row["calibration_intercept"] == pytest.approx(south.by_class.loc["b", "calibration_intercept"])
    assert "Intervals: 95%" in str(evaluation)
    assert "south" in str(evaluation)


def test_plots_draw_intervals_of_the_requested_mass(fitted, mixed, rng):
    def get_text(ax):
        legend_texts = ax.get_legend().get_texts() if ax.get_legend() else []
        return " ".join([ax.get_xlabel(), *(text.get_text() for text in legend_texts)])

    evaluation = simulate_evaluation(rng)
    axes = [plot(evaluation, prob=0.975) for plot in (plots.roc, plots.calibration, plots.reliability)]
    axes += [plots.density(fitted, "height", prob=0.975), plots.evidence(fitted, mixed[0][:1], prob=0.975)]
    assert all("97.5%" in get_text(ax) and "90%" not in get_text(ax) for ax in axes)
    wide, narrow = (plots.separation_table(fitted, prob=prob) for prob in (0.975, 0.5))
    assert (wide["upper"] > narrow["upper"]).all()


@pytest.fixture(scope="module")
def site_model():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    return fit_model(simulate_rows(rng, y), y)


def simulate_rows(rng, y):
    X = pd.DataFrame(rng.normal(1.2 * y[:, None], size=(len(y), 3)), columns=[*"abc"])
    return X.assign(ward=rng.choice(["east", "west"], len(y)))


@pytest.mark.allow_warnings("ignored_values")
def test_estimate_shares_warns_of_shifted_columns_but_not_of_new_proportions(site_model, rng):
    X = simulate_rows(rng, (np.arange(280) % 14 > 0).astype(int))
    assert site_model.estimate_shares(X).loc[1, "share"] == pytest.approx(13 / 14, abs=0.06)
    with pytest.warns(UserWarning, match="look shifted.*'a'|outliers") as records:
        site_model.estimate_shares(X.assign(a=X["a"] + 1))
    assert "shift" in [record.message.kind for record in records]


@pytest.mark.allow_warnings("ignored_values")
@pytest.mark.parametrize("changes", [{"ward": "annexe"}, {"a": -999}])
def test_ignored_value_does_not_make_rows_unknown(site_model, rng, changes):
    X = simulate_rows(rng, np.arange(200) % 2).assign(**changes)
    assert site_model.estimate_shares(X, unknown=True).loc["(unknown)", "share"] < 0.1


@pytest.mark.allow_warnings("ignored_values", "wild_value")
def test_long_table_of_the_same_size_is_not_the_training_table(rng, tmp_path):
    y = np.arange(2400) % 3 == 0
    X, external = rng.normal(y[:, None], size=(2, 2400, 2))
    X[5, 0], X[6, 1] = 500, np.nan
    model = fit_model(X, y, draws=200, **PLAIN)
    model.save(tmp_path / "model.nc")
    loaded = load(tmp_path / "model.nc")
    assert model.was_fitted_on(X[::-1], y[::-1])
    assert loaded.was_fitted_on(X[::-1], y[::-1])
    assert not model.was_fitted_on(external, y)
    assert not model.was_fitted_on(external, np.arange(2400) % 3)
    assert not loaded.was_fitted_on(external, np.arange(2400) % 4 == 0)


def test_cross_validation_warns_if_the_groups_of_the_fit_are_omitted(rng):
    groups = rng.permutation(60) // 3
    y = groups % 2
    X = rng.normal(size=(20, 1))[groups] + rng.normal(y[:, None])
    model = fit_model(X, y, groups=groups, **PLAIN)
    assert "20 groups" in evaluate(model, X, y, 2, groups=groups).method
    with pytest.warns(BayesNBWarning, match="fitted with groups"):
        evaluate(model, X, y, 2)
