"""Feature importance, label errors, scorecards and the methods paragraph."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats
from sklearn.feature_selection import RFE, SelectFromModel

from bayesnb import BayesianNB, BayesNBWarning, Belief, InputError, inspection, load, plots
from bayesnb.data.rows import Rows
from tests.helpers import PLAIN, SEED, fit_model


def compute_bayes_loss(distance):
    """Return the log loss of the true probabilities, for two equally frequent unit normals `distance` apart."""
    return stats.norm.expect(lambda noise: np.logaddexp(0, -distance * (distance / 2 + noise)))


def test_importance_is_conditional_on_the_other_columns(rng):
    y = np.arange(800) % 2
    X = pd.DataFrame(rng.normal(np.outer(y, [1.5, 1.5, 0])), columns=["unique", "copied", "noise"])
    table = inspection.compute_feature_importance(fit_model(X.assign(copy=rng.normal(X["copied"], 0.15)), y), 0.99)
    expected = compute_bayes_loss(1.5) - compute_bayes_loss(1.5 * np.sqrt(2))
    assert table.loc["unique", "lower"] < expected < table.loc["unique", "upper"]
    assert table.drop("unique")["importance"].abs().max() < expected / 5


@pytest.mark.parametrize("missing_fraction", [0, 0.1])
@pytest.mark.parametrize("groups", [None, np.arange(30) // 3])
def test_masks_that_share_a_solution_match_separate_solutions(missing_fraction, groups, rng):
    y = np.arange(30) % 2
    X = rng.normal(y[:, None], size=(30, 12)) + rng.normal(size=(30, 1))
    X[rng.random(X.shape) < missing_fraction] = np.nan
    rows, source = Rows(X, y, np.ones(30), group_ids=groups), fit_model(X, y, families=None)._fit.posterior.sources[1]
    masks = [np.broadcast_to(~np.isin(np.arange(12), hidden), X.shape) for hidden in ([0], [3], [3, 7], [])]
    expected = [source.compute_loo_evidence(rows, [mask])[0] for mask in masks]
    np.testing.assert_allclose(source.compute_loo_evidence(rows, masks), expected, rtol=1e-8)


def test_selectors_keep_the_informative_columns(rng):
    y = np.arange(150) % 2
    X, model = rng.normal(np.outer(y, [0, 1.5, 0, 0, 1.5])), BayesianNB(random_state=SEED)
    for selector in (RFE(model, n_features_to_select=2, step=2), SelectFromModel(model)):
        assert selector.fit(X, y).get_support(indices=True).tolist() == [1, 4]


@pytest.mark.allow_warnings("wild_value", "ignored_values")
def test_column_that_informs_through_outliers_is_important(rng):
    y = np.arange(200) % 2
    X = rng.normal(size=(200, 3))
    X[1:30:2, 1] = rng.normal(900, 50, 15)
    assert fit_model(X, y).feature_importances_.argmax() == 1


@pytest.mark.parametrize("is_sparse", [False, True])
def test_importance_ranks_wide_tables_and_words(rng, is_sparse):
    y, effects = np.arange(120) % 2, np.isin(np.arange(80), [5, 70]) * 1.5
    X = sparse.csr_array(rng.poisson(0.3 + np.outer(y, effects))) if is_sparse else rng.normal(np.outer(y, effects))
    table = inspection.compute_feature_importance(fit_model(X, y))
    assert set(table.index[:2]) == {"x5", "x70"}
    assert table["approximate"].sum() == (80 if is_sparse else 16)


def test_importance_needs_the_rows_after_loading(fitted, tmp_path):
    fitted.save(tmp_path / "rows.nc", include_rows=True)
    assert load(tmp_path / "rows.nc").feature_importances_ == pytest.approx(fitted.feature_importances_)
    fitted.save(tmp_path / "model.nc")
    with pytest.raises(AttributeError, match="include_rows=True"):
        _ = load(tmp_path / "model.nc").feature_importances_
    assert not hasattr(BayesianNB(), "feature_importances_")


@pytest.mark.parametrize("row_count", [200, pytest.param(2400, marks=pytest.mark.slow)])
def test_flipped_labels_are_the_most_suspect(rng, row_count, tmp_path):
    y, flipped = np.arange(row_count) % 2, rng.choice(row_count, row_count // 20, replace=False)
    X = pd.DataFrame(rng.normal(np.outer(y, [2.5, 2.5, 2, 0])), [f"p{index}" for index in range(row_count)])
    y[flipped] = 1 - y[flipped]
    fit_model(X, y, **(PLAIN if row_count > 200 else {})).save(tmp_path / "model.nc", include_rows=True)
    model = load(tmp_path / "model.nc")
    table = inspection.find_label_errors(model, X, y)
    assert X.index[flipped].isin(table.index[: row_count * 8 // 100]).mean() >= 0.8
    assert (table["label"] != table["alternative"]).all()
    if row_count == 200:
        pd.testing.assert_frame_equal(inspection.find_label_errors(model), table, check_index_type=False)
    else:
        with pytest.raises(InputError, match="2,000 of its 2,400"):
            inspection.find_label_errors(model)


@pytest.fixture(scope="module")
def clinic():
    rng, y = np.random.default_rng(0), np.arange(300) % 3 == 0
    X = pd.DataFrame(
        {
            "age": rng.normal(55 + 10 * y, 10).round(),
            "balance": rng.normal(-1.0 * y),
            "smoker": np.where(rng.random(300) < 0.2 + 0.35 * y, "yes", "no"),
            "noise": rng.normal(size=300),
        }
    )
    X = X.mask(rng.random(X.shape) < 0.05)
    return fit_model(X, np.where(y, "ill", "well")), X


def look_up_points(entries, value):
    """Read one value's points from the printed labels, as a user would."""
    for label, points in entries.items():
        if pd.isna(value) or isinstance(value, str):
            is_match = label == ("(missing)" if pd.isna(value) else value)
        else:
            low, high = re.fullmatch(r"≥?([-\d.]*)(?: to )?<?([-\d.]*)|\(missing\)", label).groups("nan")
            is_match = float(low or "-inf") <= value < float(high or "inf")
        if is_match:
            return points
    raise AssertionError(value)


def test_printed_scorecard_reproduces_its_predictions(clinic):
    model, X = clinic
    card = inspection.build_scorecard(model, X)
    entries = {name: table.set_index("value")["points"] for name, table in card.points.groupby("column")}
    totals = [sum(look_up_points(entries[name], row[name]) for name in entries) for _, row in X.iterrows()]
    assert card.positive == "ill"
    assert {"age", "balance", "smoker"} <= set(entries)
    assert card.predict_proba(X[list(entries)])[:, 0] == pytest.approx(card.risks[totals].to_numpy())
    error = np.abs(card.predict_proba(X) - model.predict_proba(X)).mean()
    assert error - 1e-9 <= card.mean_absolute_error < 0.04
    assert len(card.to_frame()) == len(card.points) + len(card.risks)


def test_nomogram_places_each_risk_under_its_total(clinic):
    card = inspection.build_scorecard(*clinic, columns=["age", "smoker", "balance"])
    ax = plots.nomogram(card)
    assert [label.get_text() for label in ax.get_yticklabels()[1:4]] == ["age", "smoker", "balance"]
    coordinate = next(text.get_position()[0] for text in ax.texts if text.get_text() == "50%")
    log_odds = np.interp(coordinate * card.risks.index[-1], card.risks.index, special.logit(card.risks))
    assert log_odds == pytest.approx(0, abs=1e-6)


def test_poor_scorecard_warns(clinic):
    with pytest.warns(BayesNBWarning, match="poor substitute"):
        card = inspection.build_scorecard(*clinic, columns=1)
    assert card.points["column"].nunique() == 1
    assert not card.is_faithful
    assert "poor substitute" in str(card)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Set positive to one of 'a', 'b', 'c'"),
        ({"positive": "a", "columns": ["hight"]}, "Did you mean 'height'"),
        ({"positive": "a", "columns": []}, "non-empty list"),
        ({"positive": "a", "columns": 0}, "1 or more"),
    ],
)
def test_invalid_scorecard_options_raise(fitted, mixed, options, message):
    with pytest.raises(InputError, match=message):
        inspection.build_scorecard(fitted, mixed[0], **options)


def test_methods_state_each_source_and_the_diagnostics(fitted):
    text, sources = inspection.describe_methods(fitted), fitted.idata_["posterior"]["source"]
    assert f"ensemble on a naive Bayes base, which combined the log likelihoods of {len(sources)} models" in text
    assert "custom model" not in text
    assert f"maximum R-hat {fitted.diagnostics_.max_rhat:.3f}" in text
    assert "60 observations (20 in class 'a', 20 in class 'b' and 20 in class 'c')" in text
    assert re.search(r"bayesnb \d.*PyMC \d", text)


def test_methods_of_standard_naive_bayes_claim_no_ensemble(students):
    priors = {"身高": {"男": Belief(mean=(168, 178))}}
    text = inspection.describe_methods(
        fit_model(*students, calibrate=False, class_prior=[1, 3], priors=priors, **PLAIN)
    )
    assert "with no learned weight, to naive Bayes." in text
    assert "fixed at 0.25 and 0.75" in text
    assert "Informative priors were specified for '身高'" in text
    assert not re.search("ensemble|stacking|recording error", text)


@pytest.mark.parametrize("model", [BayesianNB(), "model.nc"])
def test_unfitted_model_raises(model):
    with pytest.raises(InputError, match="must be a fitted BayesianNB"):
        inspection.describe_methods(model)


def test_scorecard_gives_points_to_each_option_of_a_multi_select_column(rng):
    y, options = np.arange(200) % 2, np.array(["cough", "fever", "rash", "pain"])
    is_selected = rng.random((200, 4)) < np.array([[0.15, 0.8, 0.5, 0.5], [0.85, 0.2, 0.5, 0.5]])[y]
    X = pd.DataFrame({"signs": ["; ".join(options[row]) or None for row in is_selected]})
    card = inspection.build_scorecard(fit_model(X, y, families="multi_select"), X, ["signs"], positive=1)
    points = card.points.set_index(["column", "value"])["points"].unstack()
    assert (points["yes"] - points["no"])[["signs: cough", "signs: fever"]].gt(0).tolist() == [True, False]
    expected = points["yes"].where(points.index.isin(["signs: rash", "signs: cough"]), points["no"]).sum()
    new_rows = pd.DataFrame({"signs": ["rash; Cough", None]})
    assert card.compute_totals(new_rows).tolist() == [expected, points["(missing)"].sum()]


def test_scorecard_of_a_rare_class_is_judged_against_its_mean_risk(rng):
    y = np.arange(300) % 2
    X = pd.DataFrame(rng.normal(np.outer(y, [1.2, 1.2, 1.2])), columns=[*"abc"])
    model, population = fit_model(X, y, class_prior=[995, 5]), X[y == 0]
    assert inspection.build_scorecard(model, population, positive=1).points["column"].nunique() == 3
    with pytest.warns(BayesNBWarning, match="poor substitute"):
        card = inspection.build_scorecard(model, population, columns=1, positive=1)
    assert card.mean_absolute_error < 0.05
    assert card.mean_risk == pytest.approx(model.predict_proba(population)[:, 1].mean())


def test_methods_do_not_state_weights_as_row_counts(students):
    text = inspection.describe_methods(fit_model(*students, weights=[2, 3, 4, 5], weight_type="frequency", **PLAIN))
    assert "4 weighted observations (total weight " in text
