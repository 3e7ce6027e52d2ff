"""A target with a declared order."""

import numpy as np
import pandas as pd
import pytest

from bayesnb import BayesianNB, Belief, InputError, evaluate, evaluate_held_out, load, plots
from tests.helpers import SEED, fit_model

STAGES = ["mild", "moderate", "grave"]


@pytest.fixture(scope="module")
def staged():
    """Return a table whose column `signal` gives a higher probability to the outer stages than to the middle one."""
    rng, ranks = np.random.default_rng(0), np.arange(150) % 3
    X = pd.DataFrame({"signal": rng.normal(np.array([0, 3, 0.5])[ranks]), "noise": rng.normal(size=150)})
    return X, pd.Series(pd.Categorical.from_codes(ranks, STAGES, ordered=True), name="stage")


@pytest.fixture(scope="module")
def model(staged):
    return fit_model(*staged)


def test_cumulative_probabilities_follow_the_declared_order(model, staged, tmp_path):
    probabilities = pd.DataFrame(model.predict_proba(staged[0]), columns=model.classes_)
    model.save(tmp_path / "model.nc")
    for candidate in (model, load(tmp_path / "model.nc")):
        assert candidate.classes_.tolist() == sorted(STAGES)
        assert candidate.class_order_.tolist() == STAGES
        assert candidate.predict_cumulative_proba(staged[0]) == pytest.approx(probabilities[STAGES].cumsum(axis=1))


def test_unordered_target_has_no_cumulative_probabilities(fitted, mixed):
    assert fitted.class_order_ is None
    with pytest.raises(InputError, match="require an ordered target"):
        fitted.predict_cumulative_proba(mixed[0])


def test_sets_skip_no_stage(model, staged):
    X, y = staged
    unordered = pd.DataFrame(fit_model(X, y.astype(str)).predict_set(X), columns=model.classes_)
    assert (unordered["mild"] & unordered["grave"] & ~unordered["moderate"]).any()
    unordered["moderate"] |= unordered["mild"] & unordered["grave"]
    assert (model.predict_set(X) == unordered).all(axis=None)


def test_per_class_list_raises_and_names_both_orders(model, staged):
    X, y = staged
    costs = [[0, 1, 2], [3, 0, 1], [9, 3, 0]]
    for call in (
        lambda: model.decide(X, costs),
        lambda: model.decide(X, dict(zip(STAGES, costs, strict=True))),
        lambda: model.next_measurement(X, np.array(costs)),
        lambda: model.with_class_prior([5, 3, 2]),
        lambda: BayesianNB(class_prior=[5, 3, 2]).fit(X, y),
        lambda: BayesianNB(priors={"signal": [Belief(mean=(0, 1)), None, None]}).fit(X, y),
    ):
        with pytest.raises(InputError, match=r"'mild', 'moderate', 'grave'.*'grave', 'mild', 'moderate'"):
            call()
    assert len(model.decide(X, pd.DataFrame(costs, STAGES, STAGES))) == len(X)


def test_list_is_accepted_where_the_orders_agree(staged):
    X, y = staged
    model = fit_model(X, y.cat.rename_categories([1, 2, 3]), class_prior=[1, 0, 0])
    assert set(model.predict(X)) == {1}


def test_tables_and_plots_list_the_declared_order(model, staged):
    X, y = staged
    assert model.estimate_shares(X).index.tolist() == STAGES
    assert model.likelihood_ratios("signal", [1.0]).index.unique("class").tolist() == STAGES
    evidence = model.explain([{"signal": 3.0, "noise": 0.0}]).xs("signal", level="column")["evidence"].droplevel("row")
    assert (evidence.index.tolist(), evidence.idxmax()) == (STAGES, "moderate")
    groups = model.predict_groups([{"signal": 3.0, "noise": 0.0}], ["p1"])[[f"p_{stage}" for stage in STAGES]]
    assert groups.iloc[0].idxmax() == "p_moderate"
    evaluation = evaluate_held_out(model, X[:-1], y[:-1])
    assert evaluation.by_class["rows"].to_dict() == {"mild": 50, "moderate": 50, "grave": 49}
    for ax in (plots.density(model, "signal"), plots.roc(evaluation), plots.calibration(evaluation)):
        assert [text.get_text().split("\n")[0] for text in ax.get_legend().get_texts()[:3]] == STAGES


def test_ranked_probability_score_matches_definition(staged):
    X, y = staged
    evaluation = evaluate(BayesianNB(dependence="none", random_state=SEED), X, y, folds=2)
    for name, probabilities in evaluation.probabilities.items():
        cumulative = pd.DataFrame(probabilities, columns=evaluation.classes)[STAGES].cumsum(axis=1).to_numpy()
        expected = ((cumulative - (y.cat.codes.to_numpy()[:, None] <= np.arange(3))) ** 2).sum(axis=1).mean() / 2
        assert evaluation.scores.loc[name, "ranked_probability_score"] == pytest.approx(expected)


def test_batches_merge_their_orders_or_raise(staged):
    X, y = staged
    is_early = y != "grave"
    batches = [(X[is_early], y[is_early].cat.remove_unused_categories()), (X[~is_early], y[~is_early])]
    model = BayesianNB(dependence="none", random_state=SEED).fit_batches(lambda: batches)
    assert model.class_order_.tolist() == STAGES
    with pytest.raises(InputError, match="different orders"):
        model.partial_fit(X, y.cat.reorder_categories(STAGES[::-1]))
