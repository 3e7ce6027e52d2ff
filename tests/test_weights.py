"""Sample weights, duplicates and interpolated rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.utils.class_weight import compute_sample_weight

from bayesnb import BayesianNB, BayesNBWarning, InputError, load
from bayesnb.data.rows import Rows
from bayesnb.weighting.effective_weights import compute_effective_weights
from bayesnb.weighting.findings import check_weights
from bayesnb.weighting.interpolation import find_interpolated_rows
from bayesnb.weighting.observations import count_observations
from benchmarks.simulation import compute_model_loss
from tests.helpers import SEED, fit_model, get_findings


def weight_rows(values, labels, weights, weight_type="auto"):
    rows = Rows(np.asarray(values, dtype=float), labels, np.asarray(weights, dtype=float))
    observations = count_observations(rows, weight_type, has_groups=False)
    columns = rows.values, np.zeros(rows.values.shape[1], dtype=bool)
    return compute_effective_weights(rows, rows.weights, labels.max() + 1, observations, None, columns)


def simulate_classes(rng, row_count, period=2, column_count=6):
    """Return rows of which one in every `period` is in class 1."""
    y = (np.arange(row_count) % period == 0).astype(int)
    return rng.normal(size=(row_count, column_count)) + np.outer(y, np.arange(column_count) < 2), y


def interpolate_minority(rng, X, y):
    start, end = X[y == 1][rng.integers(y.sum(), size=(2, len(y) - 2 * y.sum()))]
    return np.vstack([X, start + rng.random((len(start), 1)) * (end - start)]), np.append(y, np.ones(len(start), int))


def get_proportion_sd(model):
    return model.summary("proportion")["sd"].iloc[0]


def test_effective_sample_size_matches_precision_of_weighted_mean(rng):
    weights = weight_rows(rng.normal(size=(100, 3)), np.zeros(100, dtype=int), rng.lognormal(6, 1, 100)).rows.weights
    means = np.average(rng.normal(size=(20_000, 100)), axis=1, weights=weights)
    assert weights.sum() == pytest.approx(1 / means.var(), rel=0.04)


def test_isolated_weight_is_truncated_but_stratum_is_not(rng):
    values, labels = rng.normal(size=(100, 3)), np.zeros(100, dtype=int)
    assert weight_rows(values, labels, np.append(1e6, np.ones(99))).rows.weights.sum() > 90
    weights = weight_rows(values, labels, np.repeat([20, 1], [10, 90])).rows.weights
    assert weights[0] / weights[-1] == pytest.approx(20)


@pytest.mark.parametrize("is_discrete", [True, False])
def test_integer_weights_equal_copies(rng, is_discrete):
    values = rng.integers(2, size=(40, 3)) if is_discrete else rng.normal(size=(40, 3))
    labels, counts = np.arange(40) % 2, np.append(300, rng.integers(1, 5, 39))
    copies = np.arange(40).repeat(counts)
    weighted, copied = weight_rows(values, labels, counts), weight_rows(values[copies], labels[copies], 1 + 0 * copies)
    np.testing.assert_allclose(np.bincount(copies, copied.rows.weights), weighted.rows.weights)
    np.testing.assert_allclose(copied.rows.loo_removal_matrix.sum(axis=1), weighted.rows.loo_weights[copies])
    np.testing.assert_allclose(copied.effective_class_counts, weighted.effective_class_counts)
    assert (weighted.rows.weights.sum() == pytest.approx(counts.sum())) == is_discrete


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.floats(0.01, 4) | st.integers(1, 4).map(float), min_size=24, max_size=24),
    st.lists(st.floats(-1, 1), min_size=24, max_size=24),
    st.sampled_from([2, 6, 1000]),
    st.sampled_from(["auto", "frequency", "sampling"]),
)
def test_effective_weights_are_continuous_in_sample_weights(weights, direction, level_count, weight_type):
    """Along a path, a step ten times smaller reduces the largest change about as much. A jump would remain."""
    values, labels = np.random.default_rng(0).integers(level_count, size=(24, 3)), np.arange(24) % 2

    def compute_state(position):
        effective = weight_rows(values, labels, weights * np.exp(position * np.array(direction)), weight_type)
        rows = effective.rows
        return np.hstack([rows.weights, rows.loo_removal_matrix.sum(axis=1), effective.effective_class_counts])

    start, end = -0.5, 0.5
    for _ in range(5):  # subdivide the interval with the largest change
        positions = np.linspace(start, end, 11)
        changes = np.abs(np.diff(list(map(compute_state, positions)), axis=0)).max(axis=1)
        start, end = positions[changes.argmax() :][:2]
    assert changes.max() < 0.01


@pytest.mark.parametrize("scale", [1e-3, 1.18, 7, 30_000.5])
def test_predictions_are_invariant_to_scale_of_sampling_weights(rng, scale):
    X, y = simulate_classes(rng, 96)
    weighted = fit_model(X, y, np.full(96, scale))
    assert weighted.predict_proba(X) == pytest.approx(fit_model(X, y).predict_proba(X), abs=0.01)


@pytest.mark.parametrize("weight_type", ["auto", "frequency"])
def test_frequency_table_matches_expanded_rows(rng, weight_type):
    y = rng.integers(2, size=400)
    rows = pd.DataFrame({"dose": rng.binomial(4, 0.4 + 0.2 * y), "sex": rng.choice(["f", "m"], 400), "y": y})
    table = rows.value_counts().reset_index()
    model = fit_model(table[["dose", "sex"]], table["y"], table["count"], weight_type=weight_type)
    expanded = fit_model(rows[["dose", "sex"]], y)
    assert model.families_ == expanded.families_
    assert model.predict_interval(rows[["dose", "sex"]]) == pytest.approx(
        expanded.predict_interval(rows[["dose", "sex"]]), abs=0.02
    )
    assert get_proportion_sd(model) == pytest.approx(stats.beta(*np.bincount(y) + 1).std(), rel=0.05)


def test_weight_type_overrides_auto(rng):
    X, y = simulate_classes(rng, 40)
    frequencies = fit_model(X, y, np.full(40, 25), weight_type="frequency")
    assert get_proportion_sd(frequencies) == pytest.approx(stats.beta(501, 501).std(), rel=0.05)
    answers, weights = (X[:, :2] > 0) * 1, np.full(40, 30_000)
    survey = fit_model(answers, y, weights, weight_type="sampling")
    assert get_proportion_sd(survey) == pytest.approx(stats.beta(21, 21).std(), rel=0.05)
    with pytest.warns(BayesNBWarning, match='taken as 1.0.*"frequency"'):
        fit_model({"smoker": np.arange(40) < 10}, y, weights)
    with pytest.warns(BayesNBWarning, match='taken as 4.0.*"sampling"'):
        fit_model(answers[:, :1], y, np.full(40, 4))
    with pytest.raises(InputError, match="weight_type"):
        fit_model(X, y, weight_type="survey")


def test_integer_survey_weights_are_relative_but_counts_of_collapsed_table_are_not(rng):
    answers, weights = (rng.random((120, 4)) < 0.3) * 1, rng.choice([100, 250, 1000], 120)
    assert weight_rows(answers, np.arange(120) % 2, weights).rows.weights.sum() <= 120
    label, sex, _omitted_department = np.indices((2, 2, 6)).reshape(3, -1)
    counts = rng.integers(200, 400, 24)
    assert weight_rows(sex[:, None], label, counts).rows.weights.sum() == pytest.approx(counts.sum())


@pytest.mark.parametrize("class_count", [2, 3])
def test_columns_determined_by_class_are_not_copies(class_count):
    labels = np.arange(60) % class_count
    assert weight_rows(np.tile(labels[:, None], 8), labels, np.ones(60)).rows.weights.sum() == pytest.approx(60)


def test_single_column_is_copied_only_if_its_values_are_not_rounded(rng):
    labels = np.arange(200) // 100
    values = rng.normal(30 * labels, 3)[:, None]
    assert weight_rows(values.round(), labels, np.ones(200)).rows.weights.sum() == pytest.approx(200)
    assert weight_rows(values.repeat(3, axis=0), labels.repeat(3), np.ones(600)).rows.weights.sum() < 210


def test_fractional_weights_on_distinct_cells_are_relative(rng):
    cells = np.indices((4, 4, 4)).reshape(3, -1).T
    assert weight_rows(cells, np.arange(64) % 2, 1000.5 + rng.integers(500, size=64)).rows.weights.sum() <= 64


def test_weights_taken_partly_as_counts_warn():
    cells = np.indices((4, 4, 4, 4)).reshape(4, -1).T[::9]
    rows = Rows(cells * 1.0, np.arange(29) % 2, np.full(29, 3000.0))
    [finding] = check_weights(rows, count_observations(rows, "auto", has_groups=False), "auto")
    assert (finding.kind, finding.level) == ("weight_type", "warning")


def test_cumulative_scale_is_not_copies():
    severity = np.arange(130) % 13
    items, labels = severity[:, None] > np.arange(12), 1 * (severity > 6)
    assert weight_rows(items, labels, np.ones(130)).rows.weights.sum() == pytest.approx(130)


@pytest.mark.parametrize("is_discrete", [True, False])
def test_survey_weights_give_kish_sample_size(rng, is_discrete):
    X, y = simulate_classes(rng, 80, column_count=3)
    weights = rng.lognormal(10, 0.4, 80)
    model = fit_model(X > 0 if is_discrete else X, y, weights)
    counts = np.bincount(y, weights) * weights.sum() / (weights @ weights)
    assert get_proportion_sd(model) == pytest.approx(stats.beta(*counts + 1).std(), rel=0.05)
    assert model.loo().se == pytest.approx(fit_model(X > 0 if is_discrete else X, y).loo().se, rel=0.5)


@pytest.mark.parametrize("row_count", [200, 5000])
def test_balanced_weights_match_uniform_class_prior(rng, row_count):
    (X, y), test = simulate_classes(rng, row_count, period=10), simulate_classes(rng, 1000)
    balanced = fit_model(X, y, compute_sample_weight("balanced", y))
    assert compute_model_loss(balanced, *test) == pytest.approx(
        compute_model_loss(fit_model(X, y, class_prior=[1, 1]), *test), rel=0.02
    )


def test_large_weight_beyond_row_sample_is_truncated(rng):
    (X, y), test = simulate_classes(rng, 4000), simulate_classes(rng, 1000)
    weighted = fit_model(X, y, np.append(1e6, np.ones(3999)))
    assert compute_model_loss(weighted, *test) < 1.02 * compute_model_loss(fit_model(X, y), *test)


def test_interpolated_rows_act_as_class_prior(rng):
    (X, y), test = simulate_classes(rng, 150, period=10), simulate_classes(rng, 1000)
    with pytest.warns(BayesNBWarning, match="interpolated.*class_prior"):
        model = fit_model(*interpolate_minority(rng, X, y))
    assert compute_model_loss(model, *test) < 1.1 * compute_model_loss(fit_model(X, y, class_prior=[1, 1]), *test)


def test_collinear_columns_and_grids_are_not_interpolated_rows(rng):
    labels = np.arange(300) % 2
    line = np.outer(rng.normal(size=300), [1, 2, 3])
    parallel_lines = line + rng.normal(size=(5, 3))[rng.integers(5, size=300)]
    for values in (line, parallel_lines, rng.normal(size=(300, 3)).round(2)):
        assert not find_interpolated_rows(values, labels).any()


def test_weight_type_is_saved(rng, tmp_path):
    X, y = simulate_classes(rng, 30)
    model = BayesianNB(random_state=SEED, weight_type="sampling").fit(X, y, rng.uniform(1, 3, 30))
    model.save(tmp_path / "model.nc", include_rows=True)
    loaded = load(tmp_path / "model.nc")
    assert loaded.weight_type == "sampling"
    assert loaded.loo().elpd == pytest.approx(model.loo().elpd)
    assert "weight_type" not in get_findings(loaded)


@pytest.mark.filterwarnings("ignore:No class explains")
@pytest.mark.slow
def test_loo_with_groups_and_weights_beyond_row_sample_is_not_optimistic(rng):
    (X, y), test = simulate_classes(rng, 5000), simulate_classes(rng, 5000)
    model = fit_model(X, y, rng.lognormal(8, 0.5, 5000), groups=np.arange(5000) // 3)
    loo = model.loo()
    assert -loo.elpd / 5000 == pytest.approx(compute_model_loss(model, *test), abs=0.04)  # 2.5 standard errors
    assert model.predict_set(test[0])[np.arange(5000), test[1]].mean() > 0.88
