"""Irregular input tables are handled correctly, and invalid ones raise an error that names the cause."""

import copy
import multiprocessing
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from bayesnb import BayesianNB, BayesNBWarning, InputError
from bayesnb.data.validation import align_columns
from bayesnb.utils.limits import MAX_COLUMNS, MAX_LEVELS
from bayesnb.utils.parallel import get_thread_count, use_threads
from tests.helpers import PLAIN, fit_model

MONTE_CARLO_TOLERANCE = 0.03  # Monte Carlo error in a probability


def assert_probabilities(probabilities):
    assert np.isfinite(probabilities).all()
    assert probabilities.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("dependence", ["none", "learn"])
class TestThinClasses:
    def test_column_constant_in_one_class_does_not_dominate(self, dependence, rng):
        y = np.arange(40) % 2
        X = np.column_stack([np.where(y == 0, 5, rng.integers(3, 8, 40)), rng.normal(6 * y, 1)])
        assert fit_model(X, y, dependence=dependence).predict([[5, 0], [5, 6]]).tolist() == [0, 1]

    def test_single_row_class_has_wide_posterior(self, dependence, rng):
        X, y = rng.normal(size=(41, 2)) + np.arange(41)[:, None] // 20 * 3, np.arange(41) // 20
        model = fit_model(X, y, dependence=dependence)
        posterior_sd = model.idata_.posterior["mean"].std(["chain", "draw"]).values
        assert (posterior_sd[2] > 2.5 * posterior_sd[0]).all()
        assert_probabilities(model.predict_proba(X))

    def test_one_row_per_class_fits(self, dependence):
        X = [[1.0, 10], [2, 30], [4, 20]]
        probabilities = fit_model(X, [*"abc"], dependence=dependence).predict_proba(X)
        assert_probabilities(probabilities)
        assert probabilities.argmax(axis=1).tolist() == [0, 1, 2]


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_fit_is_equivariant_to_units(fitted, mixed, factor):
    X, y = mixed
    scaled = X.assign(height=X["height"] * factor)
    model = fit_model(scaled, y)
    assert model.predict_proba(scaled) == pytest.approx(fitted.predict_proba(X), abs=MONTE_CARLO_TOLERANCE)
    for name in ("mean", "sd"):
        new, old = (
            estimator.idata_.posterior[name].sel(feature="height").mean().item() for estimator in (model, fitted)
        )
        assert new / factor == pytest.approx(old, rel=0.01)


def test_unseen_level_is_missing_with_one_warning(fitted, mixed):
    X = mixed[0]
    with pytest.warns(BayesNBWarning, match="'south' in column 'ward'") as caught:
        probabilities = fitted.predict_proba(X.assign(ward="south"))
    assert len(caught) == 1
    assert np.array_equal(probabilities, fitted.predict_proba(X.assign(ward=None)))


def test_level_seen_in_one_class_excludes_no_class():
    X = pd.DataFrame({"colour": ["red"] * 10 + ["blue"] * 10})
    model = fit_model(X, X["colour"].to_numpy())
    exact = model.predict_draws(X[:1]).mean(("chain", "draw")).min().item()
    assert exact > 1e-3
    assert model.predict_proba(X[:1]).min() == pytest.approx(exact, rel=0.7)  # it may use as few as 500 draws


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("subject", np.arange(1, 61)),
        ("Unnamed: 0", np.arange(60)),
        ("学号", 20_000 + 7 * np.arange(60)),
        ("name", [f"s{number}" for number in range(60)]),
        ("visit", pd.date_range("2020-01-01", periods=60)),
        ("visit", ["01/02/23", "13/02/23", "NA"] * 20),
        ("visit", ["1-Jan-23", "March 5, 2023", "2023年1月2日", "05JAN2023", "unknown"] * 12),
        ("visit", [20230131, 20230201] * 30),
        ("visit_date", [44957, 44990] * 30),
    ],
)
def test_identifiers_are_dropped_with_warning(fitted, mixed, name, values):
    X, y = mixed
    X = X.assign(**{name: values})
    with pytest.warns(BayesNBWarning, match=f"Excluded.*'{name}'"):
        model = fit_model(X, y)
    assert np.array_equal(model.predict_proba(X), fitted.predict_proba(X))


@pytest.mark.parametrize(
    ("name", "values"),
    [("bird_no", np.delete(np.arange(75), np.s_[::5])), ("id", [7, *range(7, 5900, 100)]), ("group", [*"abc"] * 20)],
    ids=["a fold's serial numbers", "one repeat", "the target"],
)
def test_label_leaking_columns_are_dropped_with_warning(fitted, mixed, name, values):
    with pytest.warns(BayesNBWarning, match=f"Excluded.*'{name}'"):
        assert fit_model(mixed[0].assign(**{name: values}), mixed[1]).families_ == fitted.families_


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("dose", np.arange(1, 41), "possible_identifier"),
        ("serum_NO", np.arange(40) ** 2 + 5000, "possible_identifier"),
        ("fertiliser", ["10-10-10", "20-10-10", "5-10-10", "10-20-10"] * 10, "possible_date"),
        ("days since date", [70_000, 90_000] * 20, "possible_date"),
        ("cost to date", np.linspace(20_000, 40_000, 40), None),
        ("body mass index", np.linspace(18, 35, 40), None),
    ],
)
def test_column_is_kept_unless_name_and_values_agree(name, values, kind):
    preview = BayesianNB().preview({name: values}, np.arange(40) % 2)
    assert preview.columns == (name,)
    assert [finding.kind for finding in preview.findings if finding.level == "warning"] == [kind] * bool(kind)


def test_all_distinct_measurements_are_retained(rng):
    for row_count, span in ((10, 20), (30, 100), (100, 3000)):
        assert fit_model({"mass": rng.choice(span, row_count, replace=False)}, np.arange(row_count) % 2).families_


def test_levels_are_whitespace_and_unicode_normalised():
    X = {"drink": ["café", "cafe\u0301", " café", "tea", "tea ", "tea"]}
    assert fit_model(X, [*"aaabbb"]).levels_ == {"drink": ("café", "tea")}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X.assign(ward=["EAST", *X["ward"][1:]]), y), "letter case.*'ward'"),
        (lambda X, y: (X.assign(mass=(np.arange(60) % 40 * 25).astype(str)), y), "stored as text: 'mass'"),
        (lambda X, y: (X.assign(ward=["east.", *X["ward"][1:]]), y), "full stop.*'ward'"),
        (lambda X, y: (X.assign(mass=[f"{row % 16}.5 kg" for row in range(60)]), y), "have units: 'mass'"),
        (lambda X, y: (X, y.replace("c", "NA")), "'NA' was taken as a class"),
        (lambda X, y: (X, y.replace("c", ".")), "'.' was taken as a class"),
        (lambda X, y: (X, y.replace("c", "-")), "'-' was taken as a class"),
        (lambda X, y: (X, np.arange(60) % 5 - 1), "-1 was taken as a class"),
        (lambda X, y: (X, y.map({"a": "1", "b": "2", "c": "99"})), "'99' was taken as a class"),
        (lambda X, y: (X.fillna({"ward": "NA"}), y), "level in 'ward'.*--missing"),
        (lambda X, y: (X[::-1], y), "different orders"),
    ],
)
def test_suspicious_input_warns(mixed, change, message):
    with pytest.warns(BayesNBWarning, match=message):
        fit_model(*change(*mixed))


def test_dict_rows_require_consistent_keys(fitted, mixed):
    rows = mixed[0][:2].to_dict("records")
    assert np.array_equal(fitted.predict_proba(rows), fitted.predict_proba(mixed[0][:2]))
    assert fitted.predict_proba(rows[0]) == pytest.approx(fitted.predict_proba(rows)[:1])
    rows[1]["hieght"] = rows[1].pop("height")
    with pytest.raises(InputError, match="hieght"):
        fitted.predict(rows)


def test_explicit_family_retains_identifier_like_column(mixed):
    X, y = mixed
    assert "dose" in fit_model(X.assign(dose=np.arange(60)), y, families={"dose": "gaussian"}).families_


def test_constant_and_empty_columns_do_not_affect_predictions(fitted, mixed):
    X = mixed[0].assign(site="one", year=2020, notes=np.nan)
    assert np.array_equal(fit_model(X, mixed[1]).predict_proba(X), fitted.predict_proba(X))


def test_mixed_dtypes_and_missing_markers_are_accepted():
    X = pd.DataFrame(
        {
            "float": [1.5, np.nan, 2.5, 6.1, 7.3, 8.2],
            "integer": pd.array([3, 5, pd.NA, 9, 12, 14], "Int64"),
            "bool": [True, True, None, False, False, True],
            "text": ["x", None, "x", "y", pd.NA, "y"],
            "category": pd.Categorical([1, 2, 1, 3, 3, None]),
        }
    )
    model = fit_model(X, [*"aaaabb"])
    assert list(model.families_.values()) == 2 * ["gaussian"] + 3 * ["categorical"]
    assert model.predict_proba(pd.DataFrame([dict.fromkeys(X)]))[0] == pytest.approx([5 / 8, 3 / 8], abs=0.01)


@pytest.mark.parametrize("convert", [polars.from_pandas, pyarrow.Table.from_pandas, lambda X: X.to_dict("list")])
def test_polars_arrow_and_dict_inputs_give_identical_fit(fitted, mixed, convert):
    X, y = mixed
    assert np.array_equal(fit_model(convert(X), polars.Series(y)).predict_proba(convert(X)), fitted.predict_proba(X))


def test_columns_are_matched_by_name(fitted, mixed):
    X = mixed[0]
    assert np.array_equal(fitted.predict_proba(X.iloc[:, ::-1].assign(extra=1)), fitted.predict_proba(X))
    with pytest.raises(InputError, match=r"lacks the column 'height'\. Did you mean 'Height'"):
        fitted.predict(X.rename(columns={"height": "Height"}))


@pytest.mark.parametrize("labels", [None, [0, 1, 2], [2, 0, 1], [10, 20, 30]])
@pytest.mark.parametrize("order", [[2, 1, 0], [1, 2, 0]])
def test_integer_columns_are_matched_by_label(labels, order, rng):
    y = np.arange(30) % 3
    X = pd.DataFrame(5 * np.eye(3)[y] + rng.normal(size=(30, 3)), columns=labels)
    model = fit_model(X, y)
    assert np.array_equal(model.predict_proba(X.iloc[:, order]), model.predict_proba(X))


def test_partially_overlapping_integer_columns_are_matched_by_position():
    X = pd.DataFrame([[5, 6, 7]], columns=range(1, 4))
    assert align_columns(X, ("x0", "x1", "x2"), False, ["x1", "x2"]).iloc[0].tolist() == [6, 7]


def test_positional_column_matching_warns(fitted, mixed):
    with pytest.warns(UserWarning, match="X does not have valid feature names"):
        assert np.array_equal(fitted.predict_proba(mixed[0].to_numpy()), fitted.predict_proba(mixed[0]))


@pytest.mark.parametrize("labels", [["+", "-"], [-1, 1], [-1, 0, 1], ["none", "mild"]])
def test_ordinary_labels_are_not_flagged_as_missing(labels, rng):
    findings = fit_model(rng.normal(size=(30, 1)), np.resize(labels, 30)).diagnostics_
    assert "gap_as_label" not in [finding.kind for finding in findings]


def test_unnormalised_class_prior_warns(fitted):
    with pytest.warns(BayesNBWarning, match=r"add up to 0\.91"):
        fitted.with_class_prior([0.7, 0.2, 0.01])
    for fine in ([0.33] * 3, [7, 2, 1], [1, 0.5, 0.5]):
        fitted.with_class_prior(fine)


@pytest.mark.filterwarnings("ignore:No class explains")
@pytest.mark.parametrize("change", ["filtered", "merged"])
def test_dask_predictions_align_with_input(fitted, make_mixed, change, tmp_path):
    X, y = make_mixed(400)
    dd.from_pandas(X.assign(group=y, key=X.index % 50, copies=X.index % 3), npartitions=8).to_parquet(tmp_path)
    table = dd.read_parquet(tmp_path)
    keys = dd.from_pandas(pd.DataFrame({"key": range(50)}), npartitions=4)
    table = table[table["height"] > 178] if change == "filtered" else table.merge(keys, on="key", broadcast=False)
    probabilities = fitted.predict_proba(table[list(X)])
    first = probabilities[:, 0] if change == "filtered" else probabilities["a"]
    rows = table.assign(chance=first, label=fitted.predict(table[list(X)])).compute()
    assert rows["label"].tolist() == fitted.predict(rows).tolist()
    assert rows["chance"].to_numpy() == pytest.approx(fitted.predict_proba(rows)[:, 0], rel=1e-4)  # float32 logits
    is_correct = rows["label"] == rows["group"]
    assert fitted.score(table[list(X)], table["group"]) == pytest.approx(is_correct.mean())
    weighted = fitted.score(table[list(X)], table["group"], table["copies"])
    assert weighted == pytest.approx(np.average(is_correct, weights=rows["copies"]))


def test_overlapping_calls_restore_blas_threads():
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def set_threads(count):
        with ThreadPoolExecutor(1) as executor:  # a short-lived thread retains no limit
            return executor.submit(threadpool_limits, count, "blas").result().get_original_num_threads()["blas"]

    original = set_threads(2)
    try:
        with ThreadPoolExecutor(1) as first_executor, ThreadPoolExecutor(1) as second_executor:
            first, second = use_threads(1), use_threads(1)
            first_executor.submit(first.__enter__).result()
            second_executor.submit(second.__enter__).result()
            first_executor.submit(first.__exit__, None, None, None).result()
            during = get_thread_counts()
            second_executor.submit(second.__exit__, None, None, None).result()
            assert (1 in during, get_thread_counts()) == (True, {2})
    finally:
        set_threads(original)


def test_daemon_process_uses_one_core_without_warning(monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    with warnings.catch_warnings(action="error"), use_threads(None):
        assert get_thread_count() == 1


def test_single_row_prediction_has_expected_shape(fitted, mixed):
    assert fitted.predict(mixed[0][:1]).shape == (1,)
    assert fitted.predict_proba(mixed[0][:1]).shape == (1, 3)


@pytest.mark.filterwarnings("ignore:No class explains")  # a few of the 100,000 values are flagged
def test_wide_noise_table_is_not_overconfident(rng):
    model = fit_model(rng.normal(size=(40, 2000)), np.arange(40) % 2)
    X = rng.normal(size=(50, 2000))
    assert_probabilities(model.predict_proba(X))
    assert_probabilities(np.exp(model.predict_log_proba(X)))
    assert model.predict_proba(X).max(axis=1).mean() < 0.7


def test_duplicated_column_is_discounted_and_reported(rng):
    y = np.arange(4200) % 2
    X = pd.DataFrame(dict.fromkeys([f"copy{number}" for number in range(10)], rng.normal(y)))
    model = fit_model(X[:200], y[:200], **PLAIN)
    assert abs(model.predict_proba(X[200:]).max(axis=1).mean() - model.score(X[200:], y[200:])) < 0.05
    (finding,) = model.diagnostics_
    assert finding.columns == tuple(X)
    assert 'dependence="auto"' in finding.message


@pytest.mark.parametrize("settings", [{}, PLAIN])
@pytest.mark.filterwarnings("ignore:Rows repeat", "ignore:No class explains")
def test_sample_weight_matches_duplicated_rows(mixed, settings, rng):
    X, y = mixed
    X.loc[0, "height"], weights = 1e6, np.append(0, rng.integers(0, 4, 59))
    copies = X.index.repeat(weights)
    weighted, copied = fit_model(X, y, weights, **settings), fit_model(X.loc[copies], y[copies], **settings)
    assert weighted.predict_proba(X[1:]) == pytest.approx(copied.predict_proba(X[1:]), abs=MONTE_CARLO_TOLERANCE)


@pytest.mark.parametrize(
    ("column", "value", "settings", "message"),
    [
        ("height", np.inf, {}, "'height' contains inf in row 7.*Correct it"),
        ("visits", -1, {"families": {"visits": "count"}}, "'visits' contains -1 in row 7.*another family"),
        ("income", 0, {"families": {"income": "lognormal"}}, "'income' contains 0 in row 7.*another family"),
        ("height", "tall", {}, "'height' contains 'tall' in row 7.*Correct it"),
    ],
)
def test_invalid_value_raises_in_fit_and_predict(mixed, column, value, settings, message):
    X, y = mixed
    bad = X.astype({column: object})
    bad.loc[7, column] = value
    with pytest.raises(InputError, match=message):
        fit_model(bad, y, **settings)
    with pytest.raises(InputError, match=message):
        fit_model(X, y, **settings).predict(bad)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X, y.mask(y.index == 7)), "'group' has a missing label.*row 7.*drop the row"),
        (lambda X, y: (X, y.map(lambda _: "a")), "'group' has one class only, 'a'. Add rows"),
        (lambda X, y: (X[:0], y[:0]), "no rows"),
        (lambda X, y: (X, y[1:]), "60 rows but y has 59"),
        (lambda X, y: (X, X["height"].fillna(0.5)), "'height' looks continuous"),
        (lambda X, y: (X.rename(columns={"weight": "height"}), y), "More than one column is named 'height'"),
        (lambda X, y: (X, y, -np.ones(60)), "sample_weight contains -1 in row 0"),
        (lambda X, y: (X, y, np.full(60, 1e300)), r"sample_weight contains 1e\+300 in row 0 \(by index\)"),
        (lambda X, y: (np.zeros((60, MAX_COLUMNS + 1)), y), "50,001 columns"),
    ],
)
def test_invalid_table_raises_and_preserves_previous_fit(fitted, mixed, change, message):
    model = copy.deepcopy(fitted)
    before = model.predict_proba(mixed[0])
    with pytest.raises(InputError, match=message):
        model.fit(*change(*mixed))
    assert np.array_equal(model.predict_proba(mixed[0]), before)


def test_excess_levels_or_draws_raise():
    codes = np.arange(3 * MAX_LEVELS) // 2
    with pytest.raises(InputError, match="'code' has over 10,000 distinct values"):
        fit_model(pd.DataFrame({"code": codes}), codes % 2, families={"code": "categorical"})
    with pytest.raises(InputError, match="over the limit"):
        fit_model([[1], [2]], [0, 1], draws=10**8)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"families": "lognormol"}, "Did you mean 'lognormal'"),
        ({"families": {"hieght": "count"}}, "Did you mean 'height'"),
        ({"dependence": "lern"}, "Did you mean 'learn'"),
        ({"draws": 0}, "draws"),
    ],
)
def test_invalid_setting_raises(mixed, settings, message):
    with pytest.raises(InputError, match=message):
        fit_model(*mixed, **settings)


def test_structured_array_is_matched_by_field(students):
    X, y = students
    model = fit_model(X, y)
    assert np.array_equal(model.predict_proba(X[X.columns[::-1]].to_records(index=False)), model.predict_proba(X))


def test_measurement_with_row_suffix_is_retained(rng):
    X = pd.DataFrame({"centroid-row": rng.choice(250, 20, replace=False), "size": rng.normal(size=20)})
    assert list(fit_model(X, np.arange(20) % 2).families_) == list(X)
