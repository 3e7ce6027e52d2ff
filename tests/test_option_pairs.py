"""Every pair of the estimator's options gives a fit or an InputError, on dense, sparse and grouped input."""

import warnings
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from bayesnb import BayesianNB, BayesNBWarning, Belief, InputError
from tests.helpers import SEED

ROW_COUNT = 36
# The first value of each option is valid with every input.
OPTION_VALUES = {
    "families": ["auto", None, {"x0": "angle", "x1": "multinomial"}],
    "class_prior": [None, [3, 1]],
    "class_prior_strength": [None, 10],
    "priors": [None, {"x0": [Belief(mean=(0, 50)), None]}],
    "dependence": ["auto", "none", "learn"],
    "calibrate": [True, False],
    "sampler": ["collapsed", "full"],
    "draws": [30, 11],
    "chains": [2, 1],
    "tune": [30, 10],
    "target_accept": [0.8, 0.95],
    "random_state": [SEED, np.random.default_rng(SEED)],
    "n_jobs": [1, 2],
    "progress": [False, True],
    "gaps": ["ignore", "informative"],
    "weight_type": ["auto", "frequency", "sampling"],
    "sample_weight": [None, np.arange(ROW_COUNT) % 3, np.linspace(0.5, 2, ROW_COUNT)],
}
FULL_SAMPLER = ("sampler", 1)  # compiles for each fit, so it is used only where a pair requires it


def create_input(input_type, rng):
    y = np.arange(ROW_COUNT) // 3 % 2
    if input_type == "sparse":
        return sparse.csr_array(rng.poisson(1 + np.outer(y, [0, 1, 0, 2]))), y, None
    X = pd.DataFrame({"x0": rng.normal(20 + 10 * y, 8), "x1": rng.normal(20 + 2 * y, 1)})
    X["x2"] = rng.choice(["a", "b", "a;b", "b;c"], ROW_COUNT)
    X.loc[::7, "x0"] = np.nan
    return X, y, np.arange(ROW_COUNT) // 3 if input_type == "grouped" else None


def list_pairs(choices):
    """Return the pairs among `choices`, each of which is (option, index of its value)."""
    return {frozenset(pair) for pair in combinations(choices, 2) if pair[0][0] != pair[1][0]}


def complete_choices(pair, untested_pairs, invalid_pairs):
    """Extend `pair` to all options, greedily covering untested pairs and avoiding those known to be invalid."""
    choices = sorted(pair)

    def score_choice(choice):
        new_pairs = {frozenset((choice, previous)) for previous in choices}
        return choice != FULL_SAMPLER and new_pairs.isdisjoint(invalid_pairs), len(new_pairs & untested_pairs)

    for name in [name for name in OPTION_VALUES if name not in dict(pair)]:
        choices.append(max(product([name], range(len(OPTION_VALUES[name]))), key=score_choice))
    return choices


def is_accepted(choices, X, y, groups):
    """Return False for an InputError. Otherwise check the predictions, and return True."""
    indices = dict.fromkeys(OPTION_VALUES, 0) | dict(choices)
    settings = {name: OPTION_VALUES[name][index] for name, index in indices.items()}
    sample_weight = settings.pop("sample_weight")
    if settings["sampler"] == "full" and isinstance(X, pd.DataFrame):
        X = X.drop(columns="x2")  # each further type of block adds to the compilation
    with warnings.catch_warnings(action="ignore", category=BayesNBWarning):
        try:
            model = BayesianNB(**settings).fit(X, y, sample_weight, groups)
        except InputError:
            return False
        probabilities, intervals = model.predict_with_interval(X)
    assert np.allclose(probabilities.sum(axis=1), 1, atol=1e-5), settings
    assert np.isfinite(intervals).all(), settings
    return True


def test_every_option_is_listed():
    assert set(OPTION_VALUES) == {*BayesianNB().get_params(), "sample_weight"}


@pytest.mark.slow
@pytest.mark.parametrize("input_type", ["dense", "sparse", "grouped"])
def test_every_pair_of_options_fits_or_raises_input_error(input_type, rng):
    data = create_input(input_type, rng)
    untested_pairs = list_pairs(
        [(name, index) for name, values in OPTION_VALUES.items() for index in range(len(values))]
    )
    invalid_pairs = set()
    for pair in sorted(untested_pairs, key=lambda pair: (FULL_SAMPLER in pair, sorted(pair))):
        if pair not in untested_pairs:
            continue
        if is_accepted(choices := complete_choices(pair, untested_pairs, invalid_pairs), *data):
            untested_pairs -= list_pairs(choices)
        elif not is_accepted(pair, *data):  # an error must not hide the other pairs, so only this one is resolved
            invalid_pairs.add(pair)
        untested_pairs.discard(pair)
    invalid_choices = {("class_prior_strength", 1), *([("families", 2)] if input_type == "sparse" else [])}
    assert all(pair & invalid_choices for pair in invalid_pairs)
