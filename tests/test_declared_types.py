"""The types that a file declares survive reading, and equivalent spellings give the same model."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pyreadstat
import pytest

from bayesnb import BayesNBWarning, InputError, read_table
from bayesnb.data.numbers import infer_kind, read_numbers
from bayesnb.reading import chunks
from tests.helpers import fit_model

SCALE = ["never", "rarely", "often", "always"]
SCALE_LABELS = dict(enumerate(SCALE, 1))


def read_spss_column(tmp_path, codes, **metadata):
    options = {name: {"x": value} for name, value in metadata.items()}
    pyreadstat.write_sav(pd.DataFrame({"x": codes}), tmp_path / "t.sav", **options)
    return read_table(tmp_path / "t.sav")["x"]


@pytest.mark.parametrize(
    ("measure", "labels", "codes", "expected_values", "expected_order"),
    [
        ("ordinal", SCALE_LABELS, [3.0, 1, 2], ["often", "never", "rarely"], SCALE),
        ("scale", SCALE_LABELS, [3.0, 1, 2], ["often", "never", "rarely"], SCALE),
        ("ordinal", {1: "never", 10: "always"}, [10.0, 1, 2], ["10", "1", "2"], ["1", "2", "10"]),
        ("ordinal", {"a": "low", "b": "high"}, ["b", "a"], ["high", "low"], ["low", "high"]),
        ("nominal", SCALE_LABELS, [3.0, 1, 2], ["often", "never", "rarely"], None),
        ("nominal", {}, [30.0, 1, 2], ["30", "1", "2"], None),
        ("nominal", {}, [1.5, 2.25], [1.5, 2.25], None),
        ("scale", {1: "never"}, [3.0, 1], [3, 1], None),
    ],
)
def test_spss_measurement_level_sets_type(tmp_path, measure, labels, codes, expected_values, expected_order):
    column = read_spss_column(tmp_path, codes, variable_measure=measure, variable_value_labels=labels)
    assert column.tolist() == expected_values
    assert (column.cat.categories.tolist() if column.dtype == "category" else None) == expected_order


def test_spss_missing_codes_are_not_levels_of_scale(tmp_path):
    labels = SCALE_LABELS | {9: "refused"}
    column = read_spss_column(
        tmp_path, [1.0, 9, 4], variable_measure="ordinal", variable_value_labels=labels, missing_ranges=[9.0]
    )
    assert column.cat.categories.tolist() == SCALE
    assert column.isna().tolist() == [False, True, False]
    assert read_table(tmp_path / "t.sav", missing="rarely")["x"].cat.categories.tolist() == ["never", "often", "always"]
    assert read_table(tmp_path / "t.sav", target="x")["x"].cat.ordered
    assert read_table(tmp_path / "t.sav", text="x")["x"].dtype == "str"


def test_parquet_categoricals_keep_order_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SIZE", 100)
    codes = np.arange(40) // 14
    table = pd.DataFrame(
        {
            "scale": pd.Categorical.from_codes(codes, SCALE, ordered=True),
            "dose": pd.Categorical.from_codes(codes, [5, 10, 200], ordered=True),
            "site": pd.Categorical.from_codes(codes, [7, 8, 30]),
        }
    )
    table.to_parquet(tmp_path / "t.parquet", row_group_size=10)
    actual = read_table(tmp_path / "t.parquet")
    pd.testing.assert_series_equal(actual["scale"], table["scale"])
    assert actual["dose"].cat.categories.tolist() == ["5", "10", "200"]
    assert actual["site"].unique().tolist() == ["7", "8", "30"]


def test_polars_enum_is_ordered(tmp_path):
    frame = pl.DataFrame({"x": pl.Series(["often", "never", "always", "rarely"], dtype=pl.Enum(SCALE))})
    frame.write_parquet(tmp_path / "polars.parquet")
    pq.write_table(frame.to_arrow(), tmp_path / "arrow.parquet")
    for path in tmp_path.iterdir():
        assert read_table(path)["x"].cat.categories.tolist() == SCALE


@pytest.mark.parametrize("date_format", ["tc", "td", "tw", "tm", "tq", "th", "ty"])
def test_stata_dates_match_pandas(tmp_path, date_format):
    dates = pd.to_datetime(["1955-11-30", "2020-02-29", "2021-12-31", None])
    pd.DataFrame({"x": dates}).to_stata(tmp_path / "t.dta", convert_dates={"x": date_format}, write_index=False)
    actual, expected = read_table(tmp_path / "t.dta")["x"], pd.read_stata(tmp_path / "t.dta")["x"]
    assert pd.to_datetime(actual).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("suffix", "display_format", "number", "expected"),
    [
        ("dta", "%-tmMon_CCYY", 13, "1961-02-01"),
        ("dta", "%tcHH:MM", 83_700_000, "23:15:00"),
        ("dta", "%tchh:MM_am", 86_400_000 + 60_000, "00:01:00"),
        ("dta", "%05.0f", 2134, "02134"),
        ("xpt", "MONTH2.", 31, "1960-02-01"),
        ("xpt", "QTR1.", 31, "1960-02-01"),
        ("xpt", "YEAR4.", 31, "1960-02-01"),
        ("xpt", "WEEKU11.", 31, "1960-02-01"),
        ("xpt", "YYQ6.", 31, "1960-02-01"),
        ("xpt", "DTYEAR4.", 90, "1960-01-01 00:01:30"),
        ("xpt", "TOD8.", 83_700, "23:15:00"),
        ("xpt", "TIME8.", 83_700, "23:15:00"),
        ("xpt", "MMSS5.", 310, 310),
        ("xpt", "Z5.", 2134, "02134"),
        ("xpt", "Z5.2", 2, 2),
        ("sav", "TIME8", 83_700, "23:15:00"),
        ("sav", "MTIME5", 310, 310),
        ("sav", "N5", 2134, "02134"),
    ],
)
def test_display_format_sets_type(tmp_path, suffix, display_format, number, expected):
    write = {"dta": pyreadstat.write_dta, "xpt": pyreadstat.write_xport, "sav": pyreadstat.write_sav}[suffix]
    path = tmp_path / f"t.{suffix}"
    write(pd.DataFrame({"t": [number, np.nan], "x": 1.0}), path, variable_format={"t": display_format})
    column = read_table(path)["t"]
    assert column[0] == expected
    assert pd.isna(column[1])


@pytest.mark.parametrize(
    ("number_format", "value", "expected"),
    [
        ("mm:ss", datetime.time(1, 5, 10), 3910),
        ("mm:ss.0", datetime.time(0, 5, 10, 500_000), 310.5),
        ("m:ss", 310 / 86_400, 310),
        ("[mm]:ss", datetime.timedelta(seconds=310), 310),
        ("h:mm AM/PM", datetime.time(23, 15), "23:15:00"),
        ("00000", 2134, "02134"),
        ("0", 2134, 2134),
    ],
)
def test_excel_number_format_sets_type(tmp_path, number_format, value, expected):
    workbook = openpyxl.Workbook()
    for row in (["x", "y"], [value, 1], [value, 2]):
        workbook.active.append(row)
    for cell in workbook.active["A"]:
        cell.number_format = number_format
    workbook.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx")["x"].tolist() == [expected] * 2


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["45:10", "19:02", "NA"], [2710, 1142, np.nan]),
        (["0:05:10", "0:59:00.5"], [310, 3540.5]),
        (["1:05:10", "26:00:00"], [3910, 93_600]),
        (["0 days 00:05:10", "2 days, 0:00:01", "PT1M"], [310, 172_801, 60]),
    ],
)
def test_text_durations_convert_to_seconds(texts, expected):
    assert infer_kind(pd.Series(texts)) == "number"
    np.testing.assert_array_equal(read_numbers(pd.Series(texts)).values, expected)


def test_zero_padded_codes_are_levels(tmp_path):
    (tmp_path / "t.csv").write_text("zip,dose,count\n02134,00.5,0\n10001,01.5,10\nNA,02.0,200\n")
    table = read_table(tmp_path / "t.csv")
    assert table.fillna("").to_dict("list") == {
        "zip": ["02134", "10001", ""],
        "dose": [0.5, 1.5, 2],
        "count": [0, 10, 200],
    }


def test_code_without_its_zeros_matches_its_level():
    codes = np.array(["02134", "10001", "00501"])[np.arange(30) % 3]
    X = pd.DataFrame({"zip": codes})
    model = fit_model(X, np.arange(30) % 3 // 2, families={"zip": "categorical"})
    np.testing.assert_array_equal(model.predict_proba(X.astype(int)), model.predict_proba(X))


BOOLEAN_SPELLINGS = [(False, True), (0, 1), (0.0, 1.0), ("FALSE", "TRUE"), ("false", "true"), ("FALSCH", "WAHR")]


@pytest.mark.parametrize(
    ("spelling", "families"),
    [((False, True), "auto"), ((0, 1), "auto"), (("FALSE", "TRUE"), "auto"), ((0, 1), {"x": "gaussian"})],
)
def test_boolean_spellings_give_same_prediction(spelling, families, rng):
    y = np.arange(60) % 2
    is_exposed = rng.random(60) < 0.1 + 0.8 * y
    model = fit_model(pd.DataFrame({"x": np.array(spelling)[1 * is_exposed]}), y, families=families)
    expected = model.predict_proba(pd.DataFrame({"x": spelling}))
    assert expected[0, 1] < 0.3 < 0.7 < expected[1, 1]
    for new_spelling in BOOLEAN_SPELLINGS:
        np.testing.assert_array_equal(model.predict_proba(pd.DataFrame({"x": new_spelling})), expected)


def test_boolean_spellings_merge_within_and_across_batches():
    y = np.arange(20) % 2
    model = fit_model(pd.DataFrame({"x": ["FALSE", "true", 0, True] * 5}), y)
    model.partial_fit(pd.DataFrame({"x": y}), y)
    assert model.levels_ == {"x": ("False", "True")}


def test_numeric_header_is_recognised_by_target_name(tmp_path):
    (tmp_path / "t.csv").write_text("400,402.5,405,Origin\n0.1,0.2,0.3,a\n0.2,0.3,0.4,b\n")
    assert list(read_table(tmp_path / "t.csv", target="origin")) == ["400", "402.5", "405", "origin"]
    with pytest.raises(InputError, match="looks like data"):
        read_table(tmp_path / "t.csv", target="variety")


@pytest.mark.slow
def test_each_format_gives_same_model(tmp_path, rng):
    y = np.arange(80) % 2
    scale_codes, seconds = rng.binomial(3, 0.35 + 0.3 * y), rng.normal(900 + 200 * y, 200).round()
    minutes = rng.normal(1380 + 90 * y, 60).round() % 1440
    X = pd.DataFrame(
        {
            "scale": pd.Categorical.from_codes(scale_codes, SCALE, ordered=True),
            "date": pd.date_range("2020-01-01", periods=80),
            "wait": pd.to_timedelta(seconds, "s"),
            "bedtime": pd.to_datetime(minutes, unit="m").time,
            "smoker": rng.random(80) < 0.3 + 0.4 * y,
            "zip": np.array(["02134", "10001", "00501"])[rng.binomial(2, 0.4 + 0.2 * y)],
        }
    )
    coded = X.assign(scale=scale_codes + 1.0, wait=seconds, smoker=1.0 * X["smoker"])
    labels = {"variable_value_labels": {"scale": SCALE_LABELS}}
    X.to_parquet(tmp_path / "t.parquet")
    X.to_csv(tmp_path / "t.csv", index=False)
    pyreadstat.write_sav(
        coded, tmp_path / "t.sav", variable_measure={"scale": "ordinal"}, variable_format={"wait": "MTIME5"}, **labels
    )
    pyreadstat.write_dta(coded, tmp_path / "t.dta", **labels)
    pyreadstat.write_xport(coded.assign(scale=X["scale"].astype(str)), tmp_path / "t.xpt")
    workbook = openpyxl.Workbook()
    for row in [list(X), *X.itertuples(index=False)]:
        workbook.active.append(row)
    for cell in workbook.active["C"]:
        cell.number_format = "mm:ss"
    workbook.save(tmp_path / "t.xlsx")

    def predict_table(table):
        with pytest.warns(BayesNBWarning, match="'date'"):
            return fit_model(table, y).predict_proba(table)

    expected = predict_table(X)
    for path in tmp_path.iterdir():
        table = read_table(path)
        if path.suffix not in (".sav", ".parquet"):  # the remaining formats cannot declare an order
            table["scale"] = table["scale"].astype(X["scale"].dtype)
        np.testing.assert_allclose(predict_table(table), expected, atol=1e-6, err_msg=path.suffix)
