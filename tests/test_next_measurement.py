"""`next_measurement` gives each column's expected gain, conditional on a row's observed values."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bayesnb import BayesianNB
from tests.helpers import SEED

SHIFT = 1.5


def make_row(model, **values):
    return pd.DataFrame([values], columns=model.feature_names_in_, index=["new"])


def compute_gains(model, costs=None, **values):
    return model.next_measurement(make_row(model, **values), costs).loc["new", "gain"]


def compute_mutual_information(shift):
    """Compute the mutual information between a balanced binary class and a unit normal offset by `shift`."""
    values = np.linspace(-10, 10 + shift, 4001)
    mixture = (stats.norm.pdf(values) + stats.norm.pdf(values, shift)) / 2
    return np.trapezoid(special.entr(mixture), values) - stats.norm.entropy()


@pytest.fixture(scope="module")
def model():
    """`copy` nearly duplicates `strong`. `baseline` is uninformative alone, but explains noise in `strong`."""
    rng, y = np.random.default_rng(0), np.arange(1500) % 2
    baseline, noise = rng.normal(size=1500), rng.normal(size=(4, 1500))
    strong = SHIFT * y + 0.8 * baseline + 0.6 * noise[0]
    X = pd.DataFrame(
        {
            "strong": strong,
            "copy": strong + 0.1 * noise[1],
            "baseline": baseline,
            "weak": 0.7 * y + noise[2],
            "test": np.where(rng.random(1500) < 0.25 + 0.5 * y, "positive", "negative"),
            "dose": np.where(rng.random(1500) < 0.25 + 0.5 * y, 0, 10 + noise[3]),
        }
    )
    return BayesianNB(random_state=SEED, draws=500).fit(X, y)


def test_gain_for_empty_row_matches_mutual_information(model):
    binary_gain = np.log(2) - stats.entropy([0.25, 0.75])
    expected = {
        "strong": compute_mutual_information(SHIFT),
        "weak": compute_mutual_information(0.7),
        "baseline": 0,
        "test": binary_gain,
        "dose": binary_gain,
    }
    np.testing.assert_allclose(compute_gains(model)[list(expected)], list(expected.values()), atol=0.025)


def test_gain_conditions_on_observed_values(model):
    conditional_gains = compute_gains(model, strong=SHIFT / 2)
    assert "strong" not in conditional_gains
    assert conditional_gains.index[0] == "baseline"
    assert conditional_gains["baseline"] == pytest.approx(compute_mutual_information(SHIFT * 0.8 / 0.6), abs=0.05)
    assert conditional_gains["copy"] < 0.01


def test_gain_with_costs_matches_expected_cost_reduction(model):
    cost_reductions = compute_gains(model, costs=[[0, 2], [2, 0]])
    assert cost_reductions["strong"] == pytest.approx(2 * (0.5 - stats.norm.cdf(-SHIFT / 2)), abs=0.04)
    assert cost_reductions["test"] == pytest.approx(2 * (0.5 - 0.25), abs=0.06)
    assert compute_gains(model, costs=[[0, 1], [50, 0]])["test"] == pytest.approx(
        0, abs=1e-9
    )  # the decision never changes


def test_point_mass_counts_as_observed_and_complete_row_has_no_candidates(model):
    assert "dose" not in compute_gains(model, dose=0)
    assert model.next_measurement(make_row(model, strong=1, copy=1, baseline=0, weak=0, test="positive", dose=0)).empty
