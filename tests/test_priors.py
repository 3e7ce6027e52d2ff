"""User-specified priors: class proportions and beliefs."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from bayesnb import BayesianNB, BayesNBWarning, Belief, InputError
from bayesnb.priors.hyperpriors import compute_log_gamma
from benchmarks.simulation import compute_model_loss
from tests.helpers import PLAIN, SEED

ROW = pd.DataFrame({"身高": [169], "体重": [49]})


def compute_log_odds(model):
    return np.diff(np.log(model.predict_draws(ROW).values))


def test_class_prior_shifts_log_odds_by_constant(students):
    even, uneven = (BayesianNB(class_prior={"男": men, "女": 1}, random_state=SEED).fit(*students) for men in (1, 2))
    # Each model adds several sources to two logits in single precision, so the error scales with the largest log odds.
    rounding_error = 4 * float(np.finfo(np.float32).eps) * np.abs(compute_log_odds(even)).max()
    assert compute_log_odds(uneven) - compute_log_odds(even) == pytest.approx(np.log(2), abs=rounding_error)
    assert np.array_equal(even.with_class_prior([1, 2]).predict_proba(ROW), uneven.predict_proba(ROW))
    assert even.class_prior == {"男": 1, "女": 1}


def test_finite_strength_class_prior_is_updated_by_counts(fitted):
    proportion = fitted.with_class_prior([8, 1, 1], strength=30).idata_.posterior["proportion"]
    assert proportion.mean(["chain", "draw"]).values == pytest.approx(np.array([44, 23, 23]) / 90, abs=0.005)


def test_class_prior_sum_tolerates_rounding(rng):
    model = BayesianNB(class_prior=[0.1] * 10, random_state=SEED).fit(rng.normal(size=(30, 2)), np.arange(30) % 10)
    assert model.predict_proba([[np.nan, np.nan]]) == pytest.approx(0.1)


def test_zero_class_prior_excludes_class(fitted, mixed):
    model, X = fitted.with_class_prior({"a": 0, "b": 1, "c": 1}), mixed[0]
    assert not model.predict_proba(X)[:, 0].any()
    assert not model.predict_interval(X)[:, 0].any()
    assert not model.predict_set(X)[:, 0].any()
    assert np.isfinite(model.uncertainty(X).to_numpy()).all()


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "max_ratio"), [({}, 1), (PLAIN, 0.9)])
def test_correct_belief_lowers_small_sample_log_loss(penguins, settings, max_ratio):
    X, y = penguins
    X = X.select_dtypes("number").filter(regex="_(mm|g)$")
    known, test = (X.index % 2 == half for half in (0, 1))
    by_class = X[known].groupby(y[known])
    means, sds = by_class.mean(), by_class.std()
    beliefs = {
        name: {
            label: Belief(mean=(means.at[label, name] - sd, means.at[label, name] + sd), sd=(sd / 1.5, sd * 1.5))
            for label, sd in sds[name].items()
        }
        for name in X
    }
    losses = []
    for seed in range(5):
        train = y[test].groupby(y).sample(2, random_state=seed).index
        rest = y[test].index.difference(train)
        models = (
            BayesianNB(priors=priors, random_state=SEED, **settings).fit(X.loc[train], y[train])
            for priors in (beliefs, None)
        )
        losses.append([compute_model_loss(model, X.loc[rest], y[rest]) for model in models])
    assert np.divide(*np.mean(losses, axis=0)) < max_ratio


def test_wrong_belief_is_overridden_by_data_with_warning(rng):
    y = np.arange(500) % 2
    X = pd.DataFrame({"height": rng.normal(160 + 15 * y, 6)})
    truth = X["height"][y == 1].mean()
    with pytest.warns(BayesNBWarning, match=rf"'height'.*between 150 and 160.*{truth:.4g}"):
        model = BayesianNB(priors={"height": [None, Belief(mean=(150, 160), sd=(4, 9))]}, random_state=SEED).fit(X, y)
    assert model.idata_.posterior["mean"].sel({"class": 1}).mean() == pytest.approx(truth, abs=0.6)
    assert [finding.kind for finding in model.diagnostics_] == ["belief_conflict"]


def test_wrong_belief_proportions_warn(make_mixed):
    with pytest.warns(BayesNBWarning, match="'ward'.*proportion of"):
        BayesianNB(priors={"ward": {"a": Belief(shares={"west": 0.9}, strength=50)}}, random_state=SEED).fit(
            *make_mixed()
        )


def test_model_description_lists_families_and_priors_in_data_units(students):
    text = str(
        BayesianNB(priors={"身高": {"男": Belief(mean=(168, 178), sd=(4, 9))}}, random_state=SEED).fit(*students)
    )
    line = next(line for line in text.splitlines() if "168" in line)
    assert all(word in line for word in ("男", "178", "4", "9"))
    assert "gaussian" in text


def test_sensitivity_flags_prior_dependent_labels(students):
    beliefs = {"体重": {"男": Belief(mean=(58, 70), sd=(3, 8))}}
    rows = pd.DataFrame({"身高": np.nan, "体重": np.linspace(50, 58, 161)})
    table = BayesianNB(priors=beliefs, random_state=SEED).fit(*students).sensitivity(rows)
    flipped = table[["weaker", "stronger"]].min(axis=1) < 0.5
    assert table["changes_label"].tolist() == flipped.tolist()
    assert 0 < flipped.sum() < len(rows)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"priors": {"身長": {"男": Belief(mean=(1, 2))}}}, "'身長'.*'身高'"),
        ({"priors": {"身高": {"boy": Belief(mean=(1, 2))}}}, "'boy'.*'女', '男'"),
        ({"priors": {"身高": {"男": (168, 178)}}}, "must be a Belief"),
        ({"priors": {"身高": {"男": Belief(shares={"tall": 1})}}}, "'身高'.*gaussian column takes mean or sd"),
        ({"class_prior": {"男": 2, "boy": 1}}, "'boy'.*'女', '男'"),
        ({"class_prior": [1, 2, 3]}, "class_prior"),
        ({"class_prior": [1, -2]}, "-2 for class '男'"),
        ({"class_prior_strength": 30}, "Give class_prior too"),
    ],
)
def test_invalid_priors_raise(students, settings, message):
    with pytest.raises(InputError, match=message):
        BayesianNB(**settings).fit(*students)


def test_reversed_belief_range_raises():
    with pytest.raises(InputError, match=r"mean=\(178, 168\) is reversed"):
        Belief(mean=(178, 168))


def test_belief_dict_with_integer_labels_requires_every_class(students):
    with pytest.raises(InputError, match="every class"):
        BayesianNB(priors={"身高": {1: Belief(mean=(168, 178))}}).fit(students[0], [1, 0, 1, 0])


def test_log_gamma_matches_scipy():
    values = np.geomspace(1e-200, 1e12, 2000)
    assert compute_log_gamma(values) == pytest.approx(special.gammaln(values), rel=1e-14, abs=1e-8)
