"""Property-based tests over generated tables."""

import numpy as np
import pandas as pd
import pymc  # noqa: F401  (a fit may import it, which raises the recursion limit; Hypothesis forbids that within a test)
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from bayesnb import BayesianNB, load
from tests.helpers import MAY_NOT_CONVERGE, SEED

# Generated tables can contain outliers, duplicate rows, identifier-like columns and case variants of a level.
pytestmark = [
    MAY_NOT_CONVERGE,
    pytest.mark.allow_warnings(
        "wild_value",
        "ignored_values",
        "gap_code",
        "close_rows",
        "identifier",
        "unseen_column",
        "similar_levels",
        "gap_as_level",
    ),
]
seeded = settings(max_examples=20, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
options = st.sampled_from([{}, {"calibrate": False}, {"dependence": "learn", "families": "auto"}])
MODERATE_STRATEGIES = [
    st.integers(-300, 300).map(lambda n: n / 8 + 1 / 16),
    st.sampled_from(["u", "v", "女"]),
    st.booleans(),
]
EXTREME_STRATEGIES = [
    *MODERATE_STRATEGIES,
    st.floats(-1e100, 1e100),
    st.integers(0, 5),
    st.text(max_size=2).filter(str.isalpha),
]
MONTE_CARLO_TOLERANCE = 0.05


@st.composite
def generate_tables(draw, strategies):
    y = ["a", "b", *draw(st.lists(st.sampled_from("abc"), max_size=14))]
    column_values = st.sampled_from(strategies).flatmap(
        lambda strategy: st.lists(strategy | st.none(), min_size=len(y), max_size=len(y))
    )
    columns = draw(st.lists(column_values, min_size=1, max_size=4))
    return pd.DataFrame({f"c{index}": values for index, values in enumerate(columns)}), pd.Series(y)


@pytest.mark.slow
@settings(seeded, max_examples=60)
@given(generate_tables(EXTREME_STRATEGIES), options)
def test_probabilities_are_finite_and_sum_to_one(table, options):
    X, y = table
    model = BayesianNB(random_state=SEED, **options).fit(X, y)
    probabilities, bounds = model.predict_with_interval(X)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert (
        (bounds[..., 0] >= 0)
        & (bounds[..., 0] <= probabilities)
        & (probabilities <= bounds[..., 1])
        & (bounds[..., 1] <= 1)
    ).all()
    assert np.isfinite([*model.predict_log_proba(X).T, model.score_samples(X), model.novelty(X)]).all()


@seeded
@given(
    generate_tables(MODERATE_STRATEGIES),
    st.sampled_from(["none", "learn"]),
    st.randoms(),
    st.floats(1e-6, 1e6),
    st.floats(-100, 100),
)
def test_predictions_are_invariant_to_order_units_and_label_names(table, dependence, random, factor, offset):
    X, y = table
    model = BayesianNB(dependence=dependence, random_state=SEED)
    expected = model.fit(X, y).predict_proba(X)
    transformed = X[random.sample(list(X), X.shape[1])]
    transformed = transformed.assign(
        **{name: (values + offset) * factor for name, values in X.select_dtypes("number").items()}
    )
    rows = random.sample(range(len(y)), len(y))
    model.fit(transformed.iloc[rows], y.iloc[rows].map({"a": 9, "b": 5, "c": 1}))
    assert model.predict_proba(transformed)[:, ::-1] == pytest.approx(expected, abs=MONTE_CARLO_TOLERANCE)


@pytest.mark.slow
@seeded
@given(generate_tables(EXTREME_STRATEGIES), options, st.booleans())
def test_save_and_load_round_trip(tmp_path_factory, table, options, include_rows):
    model, path = BayesianNB(random_state=SEED, **options).fit(*table), tmp_path_factory.mktemp("saved") / "model.nc"
    model.save(path, include_rows)
    assert np.array_equal(load(path).predict_draws(table[0]), model.predict_draws(table[0]))
    assert str(load(path)) == str(model)
