import datetime
import re
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

import bayesnb
from bayesnb import BayesianNB, BayesNBWarning, InputError
from bayesnb.cli import writing
from bayesnb.cli.writing import write_chunks
from bayesnb.data.numbers import infer_kind, read_numbers
from bayesnb.preprocessing.dates import are_dates, screen_numeric_dates
from bayesnb.reading import Dialect, chunks, read_parts
from tests.helpers import SEED

WORKBOOKS = Path(__file__).parent / "data" / "workbooks"
CLEAN = "身高,收入,性别\n170.5,1200,男生\n162.25,35000,女生\n181,800,男生\n"
VALUES = {"身高": [170.5, 162.25, 181], "收入": [1200, 35000, 800], "性别": ["男生", "女生", "男生"]}


def read_table(path, dialect, **columns):
    return pd.concat(chunk.table for chunk in read_parts(path, dialect, **columns))


def to_lists(frame):
    return {name: [None if pd.isna(entry) else entry for entry in column] for name, column in frame.items()}


@pytest.fixture
def save_file(tmp_path):
    def save_file(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save_file


@pytest.fixture
def save_workbook(tmp_path):
    def save_workbook(**sheets):
        book = openpyxl.Workbook()  # its first sheet stays empty
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.XLSX")
        return tmp_path / "book.XLSX"

    return save_workbook


CSV_VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "points for thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "commas for thousands": CLEAN.replace("1200", '"1,200"').replace("35000", '"35,000"'),
    "spaces for thousands": CLEAN.replace("35000", "35\u202f000"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",男生", ', "男生"'),
    "title": "Survey\n\n" + CLEAN,
    "padded title": "Survey,,\nExported,2024,\n,,\n" + CLEAN,
    "title with a comma": "Survey, spring\n" + CLEAN,
    "empty rows": CLEAN.replace("女生\n", "女生\n\n,,\n  \n,,,,\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "spare separators": CLEAN.replace("生\n", "生,\n"),
}


@pytest.mark.parametrize("content", CSV_VARIANTS.values(), ids=list(CSV_VARIANTS))
def test_csv_variants_parse_to_same_table(save_file, content):
    table = read_table(save_file(content), Dialect())
    assert to_lists(table) == VALUES
    assert list(table.dtypes)[:2] == [float, float]


@pytest.mark.parametrize(
    ("content", "dialect", "expected"),
    [
        ("x\n1\n2\n", Dialect(), {"x": [1, 2]}),
        ("x\n1,5\n2,25\n", Dialect(), {"x": [1.5, 2.25]}),
        ("x,y\na,1,2\nb,3,4\n", Dialect(), {"Unnamed: 0": ["a", "b"], "x": [1, 3], "y": [2, 4]}),
        (",x\n0,5\n1,6\n", Dialect(), {"Unnamed: 0": [0, 1], "x": [5, 6]}),
        ("x,y\n1.234,a\n", Dialect(), {"x": [1.234], "y": ["a"]}),
        ("x;y\n1,234;a\n", Dialect(decimal=","), {"x": [1.234], "y": ["a"]}),
        ("x;y\n1,234;a\n", Dialect(decimal="."), {"x": [1234], "y": ["a"]}),
        ("y,400\na,1\n", Dialect(header_row=1), {"y": ["a"], "400": [1]}),
        ("x  y\n1  a\n", Dialect(separator="space"), {"x": [1], "y": ["a"]}),
        (
            "x,y\nNA,None\n?,NA\n-inf,\n−2,b\n",
            Dialect(),
            {"x": [None, None, -np.inf, -2], "y": ["None", "NA", None, "b"]},
        ),
        (
            "x,y\n-9.0,a\nlost,lost\n1,b\n",
            Dialect(missing=("lost", "-9")),
            {"x": [None, None, 1], "y": ["a", None, "b"]},
        ),
        ('x,y\n1,5" nail\n2,"a\nb"\n', Dialect(), {"x": [1, 2], "y": ['5" nail', "a\nb"]}),
        ('x,y\n(29.6),a\n"(1,200.5)",b\n–3,a\n１２,b\n', Dialect(), {"x": [-29.6, -1200.5, -3, 12], "y": [*"abab"]}),
        ('"x","y"\n1,NA\nNA,"NA"\n3,"b"\n', Dialect(), {"x": [1, None, 3], "y": [None, "NA", "b"]}),
        ("x,y\n#NULL!,a\n..,a\n‑1,b\n2,b\n", Dialect(), {"x": [None, None, -1, 2], "y": [*"aabb"]}),
        ("y,x\nGood,1\nPoor,2\nAverage,3\n", Dialect(), {"y": ["Good", "Poor", "Average"], "x": [1, 2, 3]}),
        ("y,u,v\na,1,2\nb,3,4\nc,,\n", Dialect(), {"y": [*"abc"], "u": [1, 3, None], "v": [2, 4, None]}),
        ("x,y\ncm,Why?\n1,a\n", Dialect(first_row=3), {"x": [1], "y": ["a"]}),
        ("x,y\n<1.5,a\n-9.0,a\n2,b\n", Dialect(missing=("-9",)), {"x": ["<1.5", None, "2"], "y": [*"aab"]}),
        ("體重,y\n1,a\n".encode("big5"), Dialect(encoding="big5"), {"體重": [1], "y": ["a"]}),
    ],
)
def test_values_parse_to_expected_table(save_file, content, dialect, expected):
    assert to_lists(read_table(save_file(content), dialect)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("x,y\n", "no rows"),
        (bytes(range(256)), "--encoding"),
        ("x,x \n1,2\n", "named 'x'"),
        ("1,2,a\n3,4,b\n", "Row 1 looks like data.*--header-row 1"),
        ("a,u\nb,u\na,v\n", "looks like data"),
        ("x,y\n1,a\n\n2\n3,b\n", "Row 4 .* has 1 field but.*--separator"),
        ("x,y\n1,a\n2,b,c\n3,b\n", "Row 3 .* has 3 fields"),
        ("x,y\n7,5,a\n2,5,b\n", "Row 2 .* has 3 fields"),
        ('x,y\n1,a\n2,"b\n3,c\n', "Row 3 .* opens a quote"),
        ('x,y\n"1,234",a\n"2,500",b\n', "'x' contains '1,234'.*--decimal"),
        ("x;y\n1.234;a\n2.500;b\n", "'x' contains '1.234'.*--decimal"),
        ("x;y\n1.5;a\n2,5;b\n3.5;a\n", "'2,5' in row 3.*--decimal"),
        ("y,x\na,1\nb,2\nTotal,3\n", "Row 4, 'Total', looks like a row of totals"),
        ("y,x\na,1\nb,3\nMean,2\nSD,1.4\n", "Row 4, 'Mean', looks like a row of totals"),
        ("y,x\n" + "a,1\nb,3\n" * 11 + "Average:,2\n", "Row 24, 'Average:', looks like a row of totals"),
        ("y,u,v\na,1,2\nb,3,4\n,,\nSource: our survey,,\n", "Row 5, 'Source: our survey', looks like a note"),
        ("y,x\n,cm\na,1\nb,2\n", "Row 2 looks like a continuation of the header.*'cm'.*--first-row 3"),
        ("y,x\n-,-\na,1\nb,2\n", "Row 2 looks like a continuation of the header"),
        ("q1,q2\nAge?,Smoke?\n{id1},{id2}\n1,yes\n2,no\n", "Rows 2 to 3 look.*--first-row 4"),
        ("q1,q2\nDrink?,Smoke?\n{id1},{id2}\n" + "no,yes\nyes,no\n" * 4, "Rows 2 to 3 look.*--first-row 4"),
        ("x,y\n5.5%,a\n7%,b\n", "'5.5%' in row 2"),
        ("T\nx,y\n1,a\n\n2o,b\n3.5,a\n", "'x'.*'2o' in row 5 .by file line.*--missing '2o'.*--family 'x=categorical'"),
    ],
)
def test_ambiguous_file_raises_with_cause(save_file, content, message):
    with pytest.raises(InputError, match=message):
        read_table(save_file(content), Dialect())


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet", "table.xls", "table.ods", "table.sav", "table.doc"])
def test_unreadable_or_absent_file_raises_with_path(save_file, name):
    path = save_file(CLEAN, name)
    with pytest.raises(InputError, match=f"Can't read {re.escape(str(path))}"):
        read_table(path, Dialect())
    with pytest.raises(InputError, match="no file"):
        read_table(path.with_stem("absent"), Dialect())


@pytest.mark.parametrize("flag", [{"encoding": "klingon"}, {"separator": "::"}, {"decimal": ";"}, {"header_row": 9}])
def test_invalid_dialect_option_raises_with_flag(save_file, flag):
    with pytest.raises(InputError, match="--" + next(iter(flag)).replace("_", "-")):
        read_table(save_file(CLEAN), Dialect(**flag))


def test_caller_overrides_column_types_and_names(save_file):
    path = save_file("id,Body Mass,GRADE,note\n007,1.50,1,3\n008,2,2,4\n009,3,1,x\n")
    [chunk] = read_parts(path, Dialect(), text=["grade", "absent"], only=["bodymass"])
    assert to_lists(chunk.table.head(1)) == {"id": ["007"], "bodymass": [1.5], "grade": ["1"], "note": ["3"]}
    assert chunk.as_written.loc[2].tolist() == ["007", "1.50", "1", "3"]
    with pytest.raises(InputError, match=r"'性别'.*'男生' in row 2"):
        read_table(save_file(CLEAN), Dialect(), numbers=["性别"])


def test_chunks_keep_first_chunk_types_and_row_numbers(save_file, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SIZE", 200)
    content = "x,y\n" + "".join(f'{line},"a\nb"\n' for line in range(2, 398, 2)) + "\n399,7\n" + "0,7\n" * 200
    parsed_chunks = list(read_parts(save_file(content), Dialect()))
    table = pd.concat(chunk.table for chunk in parsed_chunks)
    assert len(parsed_chunks) > 5
    assert parsed_chunks[-1].fraction_read == 1
    assert table.x.loc[:399].tolist() == table.index[:199].tolist()
    assert table.y.tolist() == ["a\nb"] * 198 + ["7"] * 201
    with pytest.raises(InputError, match="'oops' in row 600"):
        read_table(save_file(content + "oops,a\n"), Dialect())


def test_sheet_title_rows_are_skipped(save_workbook):
    rows = [["x", "id", "day", "ok"], [1.234, "007", datetime.date(2024, 3, 1), True], [], ["n/a", 8, None, False]]
    table = read_table(save_workbook(data=[["Survey"], [], *([None, *row] for row in rows)]), Dialect(), text=["id"])
    assert to_lists(table) == {
        "x": [1.234, None],
        "id": ["007", "8"],
        "day": ["2024-03-01", None],
        "ok": ["TRUE", "FALSE"],
    }
    assert table.index.tolist() == [4, 6]


def test_sheet_and_decimal_options_apply(save_workbook):
    path = save_workbook(first=[["x"], [1]], second=[["x"], [1.234], ["2,5"]])
    assert to_lists(read_table(path, Dialect(sheet="second", decimal=","))) == {"x": [1.234, 2.5]}
    for sheet, message in [(None, "'first', 'second'.*--sheet"), ("frist", "mean 'first'"), ("second", "--decimal")]:
        with pytest.raises(InputError, match=message):
            read_table(path, Dialect(sheet=sheet))


def test_parquet_types_are_preserved(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SIZE", 1)
    columns = {
        "id": [2**60 + 1, None],
        "code": ["01", "02"],
        "ok": [True, None],
        "kind": pa.array([1, 2]).cast(pa.string()).dictionary_encode(),
        "when": [datetime.datetime(2024, 3, 1), datetime.datetime(2024, 3, 1, 9, 30)],
        "y": [1.0, np.nan],
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    first, second = read_parts(tmp_path / "t.parquet", Dialect(), text=["y"])
    assert first.table.loc[1].tolist() == [2.0**60, "01", "True", "1", "2024-03-01", "1"]
    assert second.table.loc[2].dropna().tolist() == ["02", "2", "2024-03-01 09:30:00"]
    assert first.as_written.id[1] == 2**60 + 1


def test_case_variant_labels_raise_or_merge_across_chunks(save_file, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SIZE", 1)
    path = save_file("x,city\n1,New York\n2,Rome\n3,new  york\n")
    with pytest.raises(InputError, match=r"'New York', 'new  york'.*--ignore-case"):
        bayesnb.read_table(path, target="city")
    assert bayesnb.read_table(path, ignore_case=True)["city"].tolist() == ["New York", "Rome", "New York"]


@pytest.mark.parametrize(
    ("encoding", "entries"),
    [
        ("shift_jis", ["男性", "女性", "男性"]),
        ("cp1250", ["mężczyzna", "kobieta"]),
        ("cp1252", ["Köln"]),
        ("cp1251", ["муж", "жен"]),
        ("gb18030", ["男", "女", "未知"]),
    ],
)
def test_legacy_encoding_is_detected_with_warning(save_file, encoding, entries):
    path = save_file(("who,x\n" + "".join(f"{entry},1\n" for entry in entries)).encode(encoding))
    with pytest.warns(BayesNBWarning, match="was read as .*--encoding"):
        assert bayesnb.read_table(path)["who"].tolist() == entries


@pytest.mark.parametrize("chunk_size", [15, 100, 1000])
def test_quoted_newlines_and_bare_quotes_survive_chunk_boundaries(save_file, monkeypatch, chunk_size):
    monkeypatch.setattr(chunks, "CHUNK_SIZE", chunk_size)
    notes = ['5" nail', *['a,\n"b"\nc', "d\ne", '2" pin'] * 40]
    written = [note if "\n" not in note else '"' + note.replace('"', '""') + '"' for note in notes]
    path = save_file("x,note\n" + "".join(f"{row},{note}\n" for row, note in enumerate(written)))
    assert bayesnb.read_table(path)["note"].tolist() == notes


@pytest.mark.parametrize("censored_count", [1, 30, 2000])
@pytest.mark.parametrize("mark", [".", ","])
def test_censored_column_is_numeric_at_any_censored_fraction(save_file, censored_count, mark):
    entries = ["<0.15"] * censored_count + ["≤ 2", ">500", "ND", "0.777", "NA", "3"]
    path = save_file("x;y\n" + "".join(f"{entry.replace('.', mark)};a\n" for entry in entries))
    for column in (bayesnb.read_table(path)["x"], pd.Series(entries)):
        numbers = read_numbers(column)
        assert infer_kind(column) == "number"
        np.testing.assert_equal(numbers.values, [0.15] * censored_count + [2, 500, np.nan, 0.777, np.nan, 3])
        assert numbers.censoring_directions.tolist() == [-1] * censored_count + [-1, 1, -1, 0, 0, 0]


@pytest.mark.parametrize(
    ("entries", "kind"),
    [
        (["<18", "18-30", ">30"], "level"),
        (["<18", ">=18"], "level"),
        (["<0.5", "0.5", "1", "2-3", ">3"], "level"),
        (["1", "2", "3", "4+"], "level"),
        (["5%", "10%", "20%"], "level"),
        (["1234567890123456789", "1234567890123456788"], "level"),
        (["<5", "6", "7"], "number"),
        (["1.5", "NA", "(2)"], "number"),
    ],
)
def test_file_and_series_infer_same_column_kind(save_file, entries, kind):
    column = bayesnb.read_table(save_file("x,y\n" + "".join(f"{entry},a\n" for entry in entries * 5)))["x"]
    assert infer_kind(column) == infer_kind(pd.Series(entries * 5)) == kind


def save_ods(path, rows):
    """Write an ODS file from rows whose entries are values or raw XML elements."""

    def format_cell(value):
        if isinstance(value, str) and value.startswith("<table:"):
            return value
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        if np.isnan(value):
            return "<table:table-cell/>"
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    base = "urn:oasis:names:tc:opendocument:xmlns"
    spaces = " ".join(f'xmlns:{name}="{base}:{name}:1.0"' for name in ("office", "table", "text"))
    body = "".join(f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>" for row in rows)
    sheet = f'<office:spreadsheet><table:table table:name="data">{body}</table:table></office:spreadsheet>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        content = f"<office:document-content {spaces}><office:body>{sheet}</office:body></office:document-content>"
        archive.writestr("content.xml", content)
    return path


def test_all_file_formats_give_same_model(mixed, tmp_path):
    X, y = mixed[0].round(3), mixed[1]
    table = X.assign(group=y)
    savers = {
        "csv": lambda path: table.to_csv(path, index=False),
        "xlsx": lambda path: table.to_excel(path, index=False),
        "xlsm": lambda path: table.to_excel(path, index=False, engine="openpyxl"),
        "ods": lambda path: save_ods(path, [list(table), *table.itertuples(index=False)]),
        "parquet": table.to_parquet,
        "sav": lambda path: pyreadstat.write_sav(table, path),
        "zsav": lambda path: pyreadstat.write_sav(table, path, compress=True),
        "dta": lambda path: pyreadstat.write_dta(table, path),
        "xpt": lambda path: pyreadstat.write_xport(table, path),
    }
    for suffix, saver in savers.items():
        saver(tmp_path / f"table.{suffix}")
        read = bayesnb.read_table(tmp_path / f"table.{suffix}")
        pd.testing.assert_frame_equal(read, table, obj=suffix)
    first, second = (BayesianNB(random_state=SEED).fit(frame[list(X)], frame["group"]) for frame in (read, table))
    assert first.predict_proba(X) == pytest.approx(second.predict_proba(X))


def test_labels_are_unicode_normalised(save_file):
    path = save_file("size,kind\n1,caf\u00e9\n2,cafe\u0301\n3,tea\n")
    assert bayesnb.read_table(path, target="kind")["kind"].tolist() == ["café", "café", "tea"]


def test_value_labels_and_declared_missing_codes_apply(tmp_path):
    table = pd.DataFrame({"sex": [1.0, 2, 9], "age": [30.0, 999, 41], "mood": [1.0, 3, 5]})
    labels = {"sex": {1: "male", 2: "female", 9: "refused"}, "age": {999: "unknown"}, "mood": {1: "low", 5: "high"}}
    path = tmp_path / "t.sav"
    pyreadstat.write_sav(table, path, variable_value_labels=labels, missing_ranges={"sex": [9], "age": [999]})
    expected = {"sex": ["male", "female", None], "age": [30, None, 41], "mood": [1, 3, 5]}
    assert to_lists(bayesnb.read_table(path)) == expected
    assert bayesnb.read_table(path, text="mood")["mood"].tolist() == ["low", "3", "high"]


def test_merged_cells_repeat_value(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Survey"], ["y", "u", "v"], ["a", 1, 2], [None, 3], ["b", 5, 6]]:
        book.active.append(row)
    for entries in ("A1:C1", "A3:A4", "B4:C4"):
        book.active.merge_cells(entries)
    book.save(tmp_path / "t.xlsx")
    down = '<table:table-cell table:number-rows-spanned="2" office:value-type="string" office:string-value="a"/>'
    save_ods(tmp_path / "t.ods", [["y", "u", "v"], [down, 1, 2], ["<table:covered-table-cell/>", 3, 3], ["b", 5, 6]])
    for name in ("t.xlsx", "t.ods"):
        assert to_lists(bayesnb.read_table(tmp_path / name)) == {"y": [*"aab"], "u": [1, 3, 5], "v": [2, 3, 6]}


@pytest.mark.parametrize(
    ("cell", "recalculate", "expected"),
    [
        ("><f>1+1</f><v/>", False, "error"),
        ("><f>1+1</f><v>0</v>", True, "error"),
        ("><f>1-1</f><v>0</v>", False, 0),
        ("><f>1+1</f><v>2</v>", True, 2),
        (' t="str"><f>""</f><v></v>', False, None),
    ],
)
def test_uncomputed_xlsx_formula_raises(save_workbook, tmp_path, cell, recalculate, expected):
    path = tmp_path / "t.xlsx"
    with (
        zipfile.ZipFile(save_workbook(data=[["y", "x"], ["a", 1], ["b", "=1"]])) as old,
        zipfile.ZipFile(path, "w") as new,
    ):
        for name in old.namelist():
            xml = re.sub(r'(?<=<c r="B3").*?(?=</c>)', cell, old.read(name).decode())
            new.writestr(name, xml if recalculate else xml.replace('fullCalcOnLoad="1"', ""))
    if expected == "error":
        with pytest.raises(InputError, match=r"Cell B3 .* never been computed"):
            bayesnb.read_table(path)
    else:
        assert to_lists(bayesnb.read_table(path))["x"] == [1, expected]


def test_uncomputed_xls_formula_raises():
    with pytest.raises(InputError, match=r"Cell C2 .* never been computed"):
        bayesnb.read_table(WORKBOOKS / "uncomputed.xls", sheet="doubled")
    assert to_lists(bayesnb.read_table(WORKBOOKS / "uncomputed.xls", sheet="plain")) == {"x": [7]}
    for sheet, results in [("doubled", [2, 4, 6]), ("zeros", [0, 0, 0])]:
        table = bayesnb.read_table(WORKBOOKS / "computed.xls", sheet=sheet)
        assert to_lists(table) == {"y": [*"aab"], "u": [1, 2, 3], "v": results}


@pytest.mark.parametrize("suffix", [".xls", ".ods"])
def test_workbook_format_is_detected_from_content(save_workbook, suffix):
    path = save_workbook(data=[["y", "x"], ["a", 1], ["b", "=1+1"]])
    with pytest.raises(InputError, match=r"Cell B3 .* never been computed"):
        bayesnb.read_table(path.rename(path.with_suffix(suffix)))


@pytest.mark.parametrize(
    ("suffix", "date_format", "number", "expected"),
    [
        ("dta", "%tdDD/NN/CCYY", 366, "1961-01-01"),
        ("dta", "%tc", 90_000, "1960-01-01 00:01:30"),
        ("xpt", "WORDDATE18.", -1, "1959-12-31"),
        ("xpt", "DATETIME20.", 90, "1960-01-01 00:01:30"),
        ("xpt", "TIME8.", 90_000, 90_000),
        ("sav", "MOYR8", (datetime.date(2020, 3, 1) - datetime.date(1582, 10, 14)).total_seconds(), "2020-03-01"),
        ("sav", "DTIME11", 200_000, 200_000),
    ],
)
def test_declared_format_distinguishes_dates_from_durations(tmp_path, suffix, date_format, number, expected):
    write = {"dta": pyreadstat.write_dta, "xpt": pyreadstat.write_xport, "sav": pyreadstat.write_sav}[suffix]
    write(pd.DataFrame({"t": [number, np.nan], "x": 1.0}), tmp_path / f"t.{suffix}", variable_format={"t": date_format})
    assert to_lists(bayesnb.read_table(tmp_path / f"t.{suffix}"))["t"] == [expected, None]


def test_float32_values_read_as_shortest_decimal(tmp_path):
    table = pd.DataFrame({"x": np.float32([5.1, -99.9])})
    table.to_stata(tmp_path / "t.dta", write_index=False)
    table.to_parquet(tmp_path / "t.parquet")
    for name in ("t.dta", "t.parquet"):
        assert to_lists(bayesnb.read_table(tmp_path / name, missing=-99.9)) == {"x": [5.1, None]}


DAYS = pd.date_range("2021-01-03 10:30", periods=12, freq="23D")


@pytest.mark.parametrize(
    "date_format",
    ["%Y. %m. %d.", "%Y_%m_%d", "%d. März %Y", "%d de enero de %Y", "%H:%M %d/%m/%Y", "%c", "%Y%m%dT%H%M%S"],
)
def test_dates_are_detected_in_any_locale(date_format):
    assert all(are_dates(DAYS.strftime(date_format)))


def test_numeric_dates_are_dropped_or_warn(rng):
    days = (DAYS - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)
    seconds = (DAYS - pd.Timestamp("1970")).total_seconds()
    for date_format in ("%Y%m%d%H%M%S", "%d%m%Y", "%y%m%d"):
        assert screen_numeric_dates("visit", DAYS.strftime(date_format).to_numpy(float)) == "date"
    for numbers in (days, seconds, 1000 * seconds):
        assert screen_numeric_dates("visit_date", numbers.to_numpy(float)) == "date"
    for typical in (4e4, 1e5, 1e7, 1e9):  # magnitudes of incomes and population counts
        assert screen_numeric_dates("size", rng.lognormal(np.log(typical), 0.4, 30).round()) != "date"
    X = pd.DataFrame({"salary": rng.normal(42_000, 2_000, 30).round(), "visit": rng.integers(1.6e9, 1.7e9, 30)})
    with pytest.warns(BayesNBWarning, match="could be dates.*'salary'.*'visit'"):
        assert list(BayesianNB(random_state=SEED).fit(X, np.arange(30) % 2).families_) == list(X)


@pytest.mark.parametrize(
    ("entries", "labels", "kind"),
    [
        ([f"0:{minutes}:10" for minutes in range(10, 25)], "ab", None),
        ([f"USD {price}.50" for price in range(15)], "ab", "units"),
        (["low", "high", "#REF!"], "ab", "gap_as_level"),
        (["low", "high", "."], "ab", "gap_as_level"),
        (["low", "high", "low\u200b"], "ab", "similar_levels"),
        (["low", "high", "mid"], ["a", "b", "#WERT!", "a"], "gap_as_label"),
        ([f"{age}-{age + 4}" for age in range(5, 80, 5)], "ab", None),
    ],
)
def test_suspicious_levels_and_labels_warn(entries, labels, kind):
    X = pd.DataFrame({"v": np.resize(entries, 60)})
    findings = BayesianNB().preview(X, np.resize(list(labels), 60)).findings
    assert [finding.kind for finding in findings if finding.level == "warning"] == ([kind] if kind else [])


def test_single_column_parse_suggests_separator(save_file):
    with pytest.raises(InputError, match=r"no column 'y'.*--separator"):
        bayesnb.read_table(save_file("x y\n1.5 a\n2.5 b\n", "table.txt"), target="y")


def test_durations_convert_to_seconds(save_workbook, tmp_path):
    waits = [datetime.timedelta(seconds=63), datetime.timedelta(days=2)]
    pq.write_table(pa.table({"wait": waits}), tmp_path / "t.parquet")
    book = save_workbook(data=[["wait"], *([wait] for wait in waits)])
    columns = [bayesnb.read_table(path)["wait"] for path in (tmp_path / "t.parquet", book)]
    columns += [pd.Series(waits, dtype=dtype) for dtype in (None, object, "duration[us][pyarrow]")]
    for column in columns:
        assert infer_kind(column) == "number"
        assert read_numbers(column).values.tolist() == [63, 172_800]


@pytest.mark.parametrize("suffix", [".csv", ".TSV", ".xlsx", ".parquet"])
def test_written_chunks_round_trip(tmp_path, suffix):
    frame = pd.DataFrame(VALUES | {"gaps": [None, "a", None], "p": [np.nan, -0.5, np.inf]})
    write_chunks([frame[:1], frame[1:]], tmp_path / f"out{suffix}")
    assert to_lists(read_table(tmp_path / f"out{suffix}", Dialect())) == to_lists(frame)


def test_csv_output_escapes_formulas_and_rounds_floats(tmp_path, capsys):
    frame = pd.DataFrame({"=名": ["=1+1", "-2.5", "-", "@a"], "p": [1 / 3, -1e-9 / 3, np.nan, 20240001]})
    expected = "'=名,p\n'=1+1,0.333333\n-2.5,-3.33333e-10\n-,\n'@a,20240001\n"
    write_chunks([frame], None)
    write_chunks([frame], tmp_path / "out.csv")
    assert capsys.readouterr().out == expected
    assert (tmp_path / "out.csv").read_bytes() == expected.encode("utf-8-sig")


def test_xlsx_output_stores_text_as_strings(tmp_path):
    write_chunks([pd.DataFrame({"=a": ["=1+1", "007"], "b": [-2.5, 1]})], tmp_path / "out.xlsx")
    text, numbers = openpyxl.load_workbook(tmp_path / "out.xlsx").active.columns
    assert [(cell.value, cell.data_type) for cell in text] == [("=a", "s"), ("=1+1", "s"), ("007", "s")]
    assert numbers[1].value == -2.5


@pytest.mark.parametrize(
    ("name", "message"), [("out.xlsx", "at most 5 rows"), ("out.csv", "late"), ("out.doc", "file extension")]
)
def test_failed_write_preserves_existing_file(save_file, monkeypatch, name, message):
    def iter_frames():
        yield from [pd.DataFrame(VALUES)] * 2
        raise InputError("late")

    monkeypatch.setattr(writing, "MAX_SHEET_ROWS", 5)
    path = save_file("earlier", name)
    with pytest.raises(InputError, match=message):
        write_chunks(iter_frames(), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["earlier"]


def test_floats_are_written_to_six_significant_digits(rng, tmp_path):
    numbers = rng.normal(size=5000) * 10.0 ** rng.integers(-60, 9, 5000)
    numbers = np.append(numbers, [0, 1, 999999.7, 1e-30, 12345678, np.inf, np.nan])
    write_chunks([pd.DataFrame({"figure": numbers, "text": 'a "b",\nc'})], tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv")
    expected = [number if number.is_integer() else float(f"{number:.6g}") for number in numbers]
    np.testing.assert_array_equal(written["figure"], expected)
    assert set(written["text"]) == {'a "b",\nc'}
