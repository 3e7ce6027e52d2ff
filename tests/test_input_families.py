"""Times of day, angles and multi-select answers."""

import datetime

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import integrate, special, stats

from bayesnb import BayesianNB, BayesNBWarning, Belief, InputError, load, plots
from bayesnb.cli import main
from bayesnb.data import sample
from bayesnb.data.numbers import infer_kind
from bayesnb.data.times import format_time_of_day, parse_time_of_day
from bayesnb.preprocessing.multi_select import are_multi_select
from tests.helpers import SEED, fit_model

OPTIONS = np.array(["Bicycle", "Bus", "Car (own, leased)", "Tram"])
OPTION_RATES = np.array([[0.2, 0.9, 0.7, 0.3], [0.6, 0.9, 0.3, 0.5]])  # (class, option)
FAMILIES = {"wind": "angle"}


def simulate_table(row_count, seed=0):
    """Simulate bedtimes around midnight, winds from every direction, and a multi-select answer."""
    rng, y = np.random.default_rng(seed), np.arange(row_count) % 2
    is_selected = rng.random((row_count, len(OPTIONS))) < OPTION_RATES[y]
    columns = {
        "bedtime": [format_time_of_day(hours) for hours in rng.normal(23 + 1.5 * y, 1)],
        "wind": np.degrees(rng.vonmises(np.pi * y, 1)).round(1) % 360,
        "transport": [", ".join(OPTIONS[row]) or None for row in is_selected],
    }
    return pd.DataFrame(columns), y


def compute_losses(probabilities, y):
    return -np.log(probabilities[np.arange(len(y)), y])


@pytest.fixture(scope="module")
def table():
    return simulate_table(160)


@pytest.fixture(scope="module")
def model(table):
    return fit_model(*table, families=FAMILIES)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, 23.25) for text in ("23:15", "23:15:00.000", "11:15 PM", "11.15\u202fp.m.", "23h15", "23.15 Uhr")),
        *[("下午11:15", 23.25), ("12:30 AM", 0.5), ("12pm", 12), ("noon", 12), ("7:30:00+02:00", 7.5)],
        *((text, None) for text in ("7", "7.30", "2h", "13:00 PM", "10:75", "1:8")),
    ],
)
def test_time_of_day_parses_to_hours(text, expected):
    assert parse_time_of_day(text) == expected


def test_spellings_of_times_give_same_prediction(model, table):
    X = table[0][:20]
    timestamps = pd.to_datetime("2024-03-01 " + X["bedtime"], format="mixed")
    times = timestamps.dt.time
    detected = [times, times.astype(pd.ArrowDtype(pa.time64("us"))), timestamps.dt.strftime("%I:%M:%S %p")]
    assert {infer_kind(column) for column in detected} == {"time_of_day"}
    offsets = timestamps - timestamps.dt.normalize()
    for column in (*detected, timestamps, offsets, offsets / datetime.timedelta(hours=1)):
        np.testing.assert_allclose(model.predict_proba(X.assign(bedtime=column)), model.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize(
    ("start", "step", "expected"),
    [("1900-01-01", "h", "time_of_day"), ("1899-12-30", "min", "number"), ("1900-01-01", "D", "level")],
)
def test_timestamps_on_epoch_date_are_times_or_durations(start, step, expected):
    timestamps = pd.Series(pd.date_range(start, periods=20, freq=step))
    assert {infer_kind(timestamps), infer_kind(timestamps.astype(str))} == {expected}


@pytest.mark.parametrize(("value", "message"), [("late", "'late' in row 0"), (2315, "hours since midnight")])
def test_invalid_time_raises(model, table, value, message):
    with pytest.raises(InputError, match=message):
        model.predict(table[0][:1].assign(bedtime=value))


def test_spellings_of_angles_give_same_prediction(model):
    X = pd.DataFrame({"wind": [270, -90, 630, "W", "270°"], "bedtime": None, "transport": None})
    assert np.ptp(model.predict_proba(X)[:, 1]) == 0


@pytest.mark.allow_warnings("ignored_values")
def test_sentinel_angle_is_not_wrapped(model):
    X = pd.DataFrame({"wind": [-999, -999 % 360, np.nan], "bedtime": None, "transport": None})
    sentinel, wrapped, missing = model.predict_proba(X)[:, 1]
    assert sentinel != wrapped
    assert sentinel == pytest.approx(missing, abs=0.05)


@pytest.mark.parametrize(("means", "concentration"), [((350, 40), 6), ((30, 210), 2), ((300, 30), 1)])
@pytest.mark.allow_warnings("ignored_values")
def test_angle_loss_is_near_that_of_true_model(means, concentration, rng):
    y = np.arange(2200) % 2
    radians = rng.vonmises(np.radians(means)[y], concentration)
    X = pd.DataFrame({"wind": np.degrees(radians) % 360})
    actual = fit_model(X[:200], y[:200], families=FAMILIES).predict_proba(X[200:])
    expected = special.softmax(stats.vonmises.logpdf(radians[200:, None], concentration, np.radians(means)), axis=1)
    # Estimating d parameters from n rows costs χ²(d) / 2n nats. This is its 99.9% quantile for about 6 parameters.
    assert np.mean(compute_losses(actual, y[200:]) - compute_losses(expected, y[200:])) < stats.chi2.isf(1e-3, 6) / 400


@pytest.mark.parametrize(("column", "period"), [("bedtime", 24), ("wind", 360)])
def test_density_integrates_to_one_over_circle(model, column, period):
    values = np.linspace(0, period, 721)
    densities = model.column_density(column, values, draws=200).mean(["chain", "draw"])
    # A folded Gaussian loses its tails beyond the two ends of the half circle.
    assert integrate.trapezoid(densities, values) == pytest.approx([1, 1], abs=0.02 if column == "bedtime" else 0.15)
    assert np.ptp(model.column_grid(column).index) < period


def test_belief_applies_modulo_period():
    X, y = pd.DataFrame({"t": ["23:10", "23:40", "22:50", "00:20"]}), [0, 0, 0, 1]
    first, second = (fit_model(X, y, priors={"t": [None, Belief(mean=mean)]}) for mean in [(0, 2), (24, 26)])
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        (["Bus", "Bus;Car", "Car;Tram", "Tram", "Bus;Tram"], True),
        (["Yes, daily;At work", "At work", "Yes, daily", "At work;Never, so far", "Yes, daily;Never, so far"], True),
        (["公交、地铁", "地铁", "公交", "地铁、步行", "公交、步行"], True),
        (["1,2,3", "1,3", "2", "2,3", "3"], True),
        (["Bern, Switzerland", "Chur, Switzerland", "Lyon, France", "Nice, France", "France", "Bern"], False),
        (["Switzerland, Bern", "Switzerland, Chur", "France, Lyon", "France, Nice", "France"], False),
        (["Yes, often", "Yes, rarely", "No, never", "Yes", "No"], False),
        (["Smith, John", "Smith, Mary", "Jones, John", "Jones, Mary"], False),
        (["good, but slow", "well, it works", "good", "good, cheap and small", "slow, well"], False),
        (["Jan 5, 2020", "Jan 5, 2021", "Feb 1, 2020", "Feb 1, 2021"], False),
    ],
)
def test_multi_select_detection(answers, expected):
    assert infer_kind(pd.Series(answers)) == "level"
    assert are_multi_select(tuple(answers)) == expected


def test_option_rates_match_observed_proportions(model, table):
    X, y = table
    assert model.families_ == {"bedtime": "time_of_day", "wind": "angle", "transport": "multi_select"}
    assert model.levels_ == {"transport": tuple(OPTIONS)}
    is_selected = pd.DataFrame({option: X["transport"].str.contains(option, regex=False) for option in OPTIONS})
    expected = is_selected.groupby(y).sum().div(X["transport"].notna().groupby(y).sum(), axis=0)
    draws = model.column_density("transport", OPTIONS)
    assert (abs(draws.mean(["chain", "draw"]) - expected.to_numpy()) < 2 * draws.std(["chain", "draw"])).all()


def test_order_and_spelling_of_options_do_not_matter(model):
    X = pd.DataFrame({"transport": ["Bus, Tram", "tram,BUS", "Tram; Bus;"], "bedtime": None, "wind": None})
    assert np.ptp(model.predict_proba(X)[:, 1]) == 0


def test_unseen_option_is_ignored_with_warning(model):
    X = pd.DataFrame({"transport": ["Bus, Rocket", "Bus", "Rocket", None], "bedtime": None, "wind": None})
    with pytest.warns(BayesNBWarning, match=r"'Rocket' in column 'transport' \(2 values\)"):
        probabilities = model.predict_proba(X)[:, 1]
    assert probabilities[0] == probabilities[1] != probabilities[2] == probabilities[3]


def test_contributions_sum_to_log_odds_under_input_names(model, table):
    X = table[0][:5]
    contributions, draws = model.explain_draws(X), model.predict_draws(X)
    assert contributions["column"].to_numpy().tolist() == ["(class prior)", *X]
    np.testing.assert_allclose(contributions.sum("column").diff("class"), np.log(draws).diff("class"), atol=1e-3)


def test_encode_restores_input_values(model, table):
    X, decoded = table[0], model.encode(table[0])
    assert decoded["bedtime"].map(format_time_of_day).tolist() == X["bedtime"].tolist()
    np.testing.assert_allclose((decoded["wind"] - X["wind"] + 180) % 360, 180)
    pd.testing.assert_series_equal(decoded["transport"], X["transport"])


def test_measurement_gain_matches_mutual_information(model):
    X = simulate_table(3000, seed=1)[0]
    gains = model.next_measurement(pd.DataFrame(np.nan, [0], X.columns))["gain"][0]
    for name in X:
        probabilities = model.predict_proba(X[[name]].reindex(columns=X.columns))
        # The gain uses the fitted densities, and this estimate the true ones, so they agree only roughly.
        assert gains[name] == pytest.approx(np.log(2) - special.entr(probabilities).sum(axis=1).mean(), rel=0.5)


def test_plots_show_times_and_options(model, table):
    X, y = table
    time_axes, option_axes = (plots.density(model, name) for name in ("bedtime", "transport"))
    assert "00:00" in [label.get_text() for label in time_axes.get_xticklabels()]
    assert [label.get_text() for label in option_axes.get_xticklabels()] == OPTIONS.tolist()
    assert option_axes.lines[0].get_ydata()[1] == pytest.approx(
        X["transport"][y == 0].dropna().str.contains("Bus").mean()
    )
    row = {"bedtime": "12:30 AM", "wind": -10, "transport": "Tram,Bus"}
    labels = {label.get_text() for label in plots.evidence(model, row).get_yticklabels()}
    assert labels >= {"bedtime = 00:30", "wind = 350°", "transport = Bus, Tram"}


def test_saved_model_predicts_same_probabilities(model, table, tmp_path):
    model.save(tmp_path / "model.nc", include_rows=True)
    loaded = load(tmp_path / "model.nc")
    np.testing.assert_array_equal(loaded.predict_proba(table[0]), model.predict_proba(table[0]))
    assert loaded.partial_fit(*simulate_table(20, seed=1)).families_ == model.families_


@pytest.mark.slow
def test_batches_and_dask_match_in_memory_fit(monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_ROWS", 300)
    X, y = simulate_table(900)
    expected = fit_model(X, y, families=FAMILIES).predict_proba(X)
    streamed = BayesianNB(families=FAMILIES, random_state=SEED)
    for rows in np.split(np.arange(900), [40, 500]):
        streamed.partial_fit(X.iloc[rows], y[rows])
    frame = dd.from_pandas(X.assign(y=y), npartitions=3)
    for model in (streamed, fit_model(frame[list(X)], frame["y"], families=FAMILIES)):
        assert np.abs(model.predict_proba(X) - expected).mean() < 0.02


@pytest.mark.slow
def test_command_line_matches_python_api(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = table
    X.assign(y=y).to_csv("table.csv", index=False)
    main(["fit", "table.csv", "--target", "y", "--family", "wind=angle", "-o", "model.nc"])
    main(["predict", "model.nc", "table.csv", "--explain", "-o", "output.csv"])
    output, model = pd.read_csv("output.csv"), load("model.nc")
    assert list(model.families_.values()) == ["time_of_day", "angle", "multi_select"]
    assert "evidence_transport" in output
    np.testing.assert_allclose(output["p_1"], model.predict_proba(X)[:, 1], atol=0.01)
