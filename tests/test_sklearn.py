import copy
import gc
import pickle
import tracemalloc

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from bayesnb import BayesianNB, BayesNBWarning, Belief, InputError, evaluate, evaluate_held_out
from tests.helpers import MAY_NOT_CONVERGE, SEED


@pytest.mark.allow_warnings("close_rows", "sparse_measurements")
@parametrize_with_checks([BayesianNB(random_state=SEED)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_grid_search_over_pipeline_selects_learned_dependence(rng):
    y = np.arange(90) % 2
    X = rng.normal(size=(90, 1)) * 3 + rng.normal(size=(90, 3)) * 0.5 + np.outer(y, [1, -1, 0])
    pipeline = make_pipeline(make_column_transformer(("passthrough", [0, 1])), BayesianNB(random_state=SEED))
    search = GridSearchCV(pipeline, {"bayesiannb__dependence": ["none", "learn"]}, scoring="neg_log_loss", cv=3)
    assert search.fit(X, y).best_params_ == {"bayesiannb__dependence": "learn"}


@pytest.mark.filterwarnings("ignore:Number of classes in training fold")
def test_cross_val_predict_aligns_columns_when_fold_lacks_class(rng):
    y = np.array(["rare", *["a", "z"] * 15])
    X = rng.normal(size=(31, 2)) + 8 * (y == "z")[:, None]
    probabilities = cross_val_predict(BayesianNB(random_state=SEED), X, y, cv=KFold(3), method="predict_proba")
    assert not probabilities[:11, 1].any()
    assert np.unique(y)[probabilities.argmax(axis=1)][1:].tolist() == y[1:].tolist()


@pytest.mark.filterwarnings("ignore:No class explains")
def test_encoded_labels_accept_belief_list_and_reject_dict(mixed):
    belief = Belief(mean=(160, 170))
    probabilities = cross_val_predict(
        BayesianNB(priors={"height": [belief, None, None]}), *mixed, method="predict_proba"
    )
    assert probabilities.shape == (60, 3)
    with pytest.raises(InputError, match="list"):
        cross_val_predict(BayesianNB(priors={"height": {"a": belief}}), *mixed, method="predict_proba")


def test_copies_predict_identically(fitted, mixed, tmp_path):
    joblib.dump(fitted, tmp_path / "model")
    copies = pickle.loads(pickle.dumps(fitted)), joblib.load(tmp_path / "model"), copy.deepcopy(fitted)
    for duplicate in (*copies, clone(fitted).fit(*mixed)):
        assert np.array_equal(duplicate.predict_proba(mixed[0]), fitted.predict_proba(mixed[0]))
        assert len(duplicate.training_rows()[1]) == 60


@pytest.mark.slow
@MAY_NOT_CONVERGE
def test_memory_is_bounded_over_many_fits(students):
    def measure_memory_after(fit_count):
        for seed in range(fit_count):  # short runs, since tracing slows every step of the sampler
            BayesianNB(random_state=seed, chains=2, draws=250, tune=100).fit(*students)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    measure_memory_after(1)
    tracemalloc.start()
    try:
        early, late = measure_memory_after(3), measure_memory_after(15)
    finally:
        tracemalloc.stop()
    assert late - early < 300_000  # fifteen fits' draws are far larger


def test_evaluate_scores_out_of_sample(rng):
    X, y = rng.normal(size=(60, 40)), np.arange(60) % 2
    scores = evaluate(BayesianNB(random_state=SEED), X, y, folds=3).scores
    assert scores.index.tolist() == ["bayesnb", "naive Bayes", "logistic regression"]
    assert scores["accuracy"].max() < 0.7
    assert 0.6 < scores.loc["bayesnb", "log_loss"] < 0.85 < scores.loc["naive Bayes", "log_loss"]


def test_evaluate_drops_same_columns_as_full_fit(rng):
    X, y = {"serial": np.arange(14), "noise": rng.normal(size=14)}, np.arange(14) // 7
    with pytest.warns(BayesNBWarning, match="Excluded.*'serial'"):
        scores = evaluate(BayesianNB(random_state=SEED), X, y, folds=2).scores
    assert scores.equals(evaluate(BayesianNB(random_state=SEED), {"noise": X["noise"]}, y, folds=2).scores)


@pytest.mark.filterwarnings("ignore:No class explains")
def test_held_out_scores_match_scikit_learn(fitted, make_mixed):
    X, y = make_mixed(seed=1)
    scores = evaluate_held_out(fitted, X, y).scores.loc["bayesnb"]
    assert scores["log_loss"] == pytest.approx(log_loss(y, fitted.predict_proba(X)))
    assert scores["accuracy"] == fitted.score(X, y)
