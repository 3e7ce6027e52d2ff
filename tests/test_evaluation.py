"""Evaluation metrics against scikit-learn and closed forms, and the cross-validation splits."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn import metrics
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit

from bayesnb import BayesianNB, Evaluation, InputError, evaluate, evaluate_held_out, learning_curve
from bayesnb.evaluation import learning
from bayesnb.evaluation.splits import read_splits
from tests.helpers import MAY_NOT_CONVERGE, SEED


def make_evaluation(row_count=200, positive_fraction=0.2, seed=0, **options):
    rng = np.random.default_rng(seed)
    labels = (np.arange(row_count) < positive_fraction * row_count).astype(int)
    odds = special.logit(positive_fraction) + 1.5 * (1.5 * (labels - 0.5) + rng.normal(size=row_count))
    log_odds = {"bayesnb": odds.round(1), "peer": odds + rng.normal(size=row_count)}  # rounded, so that there are ties
    probabilities = {name: special.expit(np.column_stack([-values, values])) for name, values in log_odds.items()}
    sets = probabilities["bayesnb"] > 0.1
    return Evaluation("a test", np.array(["no", "yes"]), labels, probabilities, sets, 0.9, positive="yes", **options)


def make_model():
    return BayesianNB(draws=500, random_state=SEED)


def get_interval_width(row, metric):
    return row[f"{metric}_upper"] - row[f"{metric}_lower"]


def test_scores_and_differences_match_scikit_learn():
    evaluation = make_evaluation()
    for name, probabilities in evaluation.probabilities.items():
        expected = {
            "log_loss": metrics.log_loss(evaluation.labels, probabilities),
            "accuracy": metrics.accuracy_score(evaluation.labels, probabilities.argmax(axis=1)),
            "auc": metrics.roc_auc_score(evaluation.labels, probabilities[:, 1]),
        }
        assert evaluation.scores.loc[name, list(expected)].to_dict() == pytest.approx(expected)
    metrics_compared = ["log_loss", "accuracy", "auc", "overconfidence", "calibration_error"]
    model_scores, baseline_scores = evaluation.scores[metrics_compared].to_numpy()
    assert evaluation.differences.loc["peer", metrics_compared].to_numpy() == pytest.approx(
        model_scores - baseline_scores
    )
    assert get_interval_width(evaluation.differences.loc["peer"], "auc") < get_interval_width(
        evaluation.scores.loc["peer"], "auc"
    )


def test_per_class_metrics_match_scikit_learn_at_threshold():
    evaluation = make_evaluation(threshold=0.25)
    member, probability = evaluation.labels == 1, evaluation.probabilities["bayesnb"][:, 1]
    predicted_positive, odds = probability >= 0.25, special.logit(probability)
    optimum = optimize.minimize(
        lambda beta: -stats.bernoulli.logpmf(member, special.expit(beta[0] + beta[1] * odds)).sum(),
        [0, 1],
        method="Nelder-Mead",
    )
    expected = {
        "rows": 40,
        "auc": metrics.roc_auc_score(member, probability),
        "sensitivity": metrics.recall_score(member, predicted_positive),
        "specificity": metrics.recall_score(~member, ~predicted_positive),
        "ppv": metrics.precision_score(member, predicted_positive),
        "npv": metrics.precision_score(~member, ~predicted_positive),
        "brier": metrics.brier_score_loss(member, probability),
        "calibration_slope": optimum.x[1],
        "set_coverage": np.mean(probability[member] > 0.1),
    }
    assert evaluation.by_class.loc["yes", list(expected)].to_dict() == pytest.approx(expected, rel=1e-3)
    assert evaluation.rule in str(evaluation)
    assert all(text in evaluation.rule for text in ("'yes'", "0.25"))


def test_predictive_values_at_prevalence_follow_bayes_rule():
    table = make_evaluation(prevalence=0.02).by_class
    true_positives, true_negatives = 0.02 * table.loc["yes", "sensitivity"], 0.98 * table.loc["yes", "specificity"]
    assert table.loc["yes", "ppv"] == pytest.approx(true_positives / (true_positives + 0.98 - true_negatives))
    assert table.loc["no", "ppv"] == pytest.approx(table.loc["yes", "npv"])
    assert table.loc["yes", "npv"] == pytest.approx(true_negatives / (true_negatives + 0.02 - true_positives))


@pytest.mark.parametrize("threshold", [0.001, 0.3])
def test_proportion_interval_matches_mid_p(threshold):
    row = make_evaluation(50, 0.1, threshold=threshold).by_class.loc["yes"]
    true_positives = round(5 * row["sensitivity"])
    lower = optimize.brentq(
        lambda p: stats.binom.sf(true_positives, 5, p) + stats.binom.pmf(true_positives, 5, p) / 2 - 0.05, 0, 1
    )
    assert row["sensitivity_lower"] == pytest.approx(lower, abs=0.025)


def test_metric_intervals_cover_with_five_positive_rows():
    truth = make_evaluation(20_000, 0.1).by_class.loc["yes"]
    results = pd.DataFrame(make_evaluation(50, 0.1, seed).by_class.loc["yes"] for seed in range(1, 61))
    for metric in ("auc", "sensitivity", "specificity", "brier"):
        assert (
            (results[f"{metric}_lower"] <= truth[metric]) & (truth[metric] <= results[f"{metric}_upper"])
        ).mean() >= 0.83


def test_duplicates_within_group_do_not_narrow_intervals():
    once = make_evaluation(60, 0.4)
    rows = np.repeat(np.arange(60), 5)
    probabilities = {name: values[rows] for name, values in once.probabilities.items()}
    copied = replace(once, labels=once.labels[rows], probabilities=probabilities, sets=once.sets[rows])
    grouped = replace(copied, groups=rows)
    pd.testing.assert_frame_equal(grouped.scores, once.scores)
    assert get_interval_width(copied.scores.iloc[0], "accuracy") < 0.6 * get_interval_width(
        once.scores.iloc[0], "accuracy"
    )
    slopes = [get_interval_width(evaluation.by_class.loc["yes"], "calibration_slope") for evaluation in (grouped, once)]
    assert slopes[0] == pytest.approx(slopes[1], rel=0.3)


def test_absent_class_has_nan_metrics(fitted, make_mixed):
    X, y = make_mixed(30, seed=1)
    evaluation = evaluate_held_out(fitted, X[y == "a"], y[y == "a"])
    assert evaluation.by_class.loc["b", ["auc", "sensitivity"]].isna().all()
    assert evaluation.by_class.loc["a", "sensitivity"] == np.mean(fitted.predict(X[y == "a"]) == "a")
    assert "10 rows" in str(evaluation)


def test_minority_class_is_positive_and_pooling_is_reported(rng):
    y = np.repeat(["ill", "well"], [6, 40])
    evaluation = evaluate(make_model(), rng.normal(size=(46, 2)) + (y == "ill")[:, None], y, folds=2)
    assert evaluation.positive == "ill"
    assert evaluation.by_class["pooled"].to_dict() == {"ill": True, "well": False}
    assert "pooled: 'ill'" in str(evaluation)


def test_folds_accept_splitter_or_index_pairs(mixed):
    X, y = mixed
    splitter = ShuffleSplit(2, test_size=20, random_state=0)
    splits = list(splitter.split(X))
    assert evaluate(make_model(), X, y, splitter).rows.tolist() == sorted(np.concatenate([test for _, test in splits]))
    train, test = (np.sort(indices) for indices in splits[0])
    expected = make_model().fit(X.iloc[train], y[train]).predict_proba(X.iloc[test])
    assert evaluate(make_model(), X, y, [(train, test)]).probabilities["bayesnb"] == pytest.approx(expected)


@pytest.mark.parametrize("folds", [4, 50, GroupKFold(3)])
def test_splits_keep_groups_intact(folds):
    groups = np.arange(60) // 5
    splits, method = read_splits(folds, pd.DataFrame({"x": groups}), np.array(["a", "b"]), groups % 2, groups)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(60))
    assert all(set(groups[train]).isdisjoint(groups[test]) for train, test in splits)
    assert "12 groups" in method


@pytest.mark.allow_warnings("subject_column")
@pytest.mark.parametrize("has_groups", [True, False])
def test_subject_leakage_does_not_inflate_accuracy(rng, has_groups):
    subjects = np.arange(120) // 4
    X = pd.DataFrame(rng.normal(size=(30, 12))[subjects] + rng.normal(0, 0.2, (120, 12))).add_prefix("noise ")
    X, groups = (X, subjects) if has_groups else (X.assign(patient_id=[f"p{subject}" for subject in subjects]), None)
    evaluation = evaluate(make_model(), X, subjects % 2, 3, groups=groups)
    assert "30 groups" in evaluation.method
    assert (evaluation.scores["accuracy_lower"] < 0.5).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "2 or more"),
        ({"folds": None}, "splitter such as"),
        ({"folds": KFold}, "splitter such as"),
        ({"folds": []}, "no splits"),
        ({"folds": [1, 2]}, "pair of lists"),
        ({"folds": [([0, 1, 2], [60])]}, "from 0 to 59"),
        ({"folds": [([0, 1, 2], [2, 3])]}, "row index 2"),
        ({"folds": [([0, 1], [2, 3])]}, "no training rows of 'c'"),
        ({"folds": GroupKFold(3)}, "GroupKFold cannot split"),
        ({"folds": KFold(3), "groups": np.arange(60) % 7}, "group in both train and test"),
        ({"groups": "ward"}, "not a column's name"),
        ({"groups": [1, 2]}, "each of the 60 rows"),
        ({"groups": [None, *range(59)]}, "groups has a missing value"),
        ({"groups": np.arange(60) % 3}, "at least 2 groups"),
        ({"positive": "z"}, "no class 'z'"),
        ({"threshold": 0.2}, "Set positive to"),
        ({"positive": "a", "prevalence": 12}, "between 0 and 1"),
    ],
)
def test_invalid_options_raise(mixed, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(make_model(), *mixed, **options)


def test_loss_extrapolation_is_exact_for_assumed_form(rng):
    sizes, later = np.array([12, 18, 27, 40]), np.array([100, 200])

    def compute_loss(row_count):
        return np.exp(-2 + 4 / np.sqrt(row_count)) - learning.OFFSET

    draws = learning.extrapolate_losses(sizes, np.tile(compute_loss(sizes)[:, None], 500), later, rng)
    assert draws[:, 0] == pytest.approx(compute_loss(later))
    assert draws[1].std() / draws[1, 0] > draws[0].std() / draws[0, 0]


@pytest.mark.slow
@MAY_NOT_CONVERGE
@pytest.mark.allow_warnings("ignored_values")
def test_forecast_interval_covers_loss_of_larger_fit(make_mixed):
    curve = learning_curve(make_model(), *make_mixed(60), folds=3)
    assert curve.index[~curve["measured"]].tolist() == [60, 90, 120, 180, 240]
    larger = make_model().fit(*make_mixed(180, seed=1))
    X, y = make_mixed(1500, seed=2)
    assert curve.loc[180, "lower"] < metrics.log_loss(y, larger.predict_proba(X)) < curve.loc[180, "upper"]
    assert curve["log_loss"].iloc[-1] < curve["log_loss"].iloc[0]
