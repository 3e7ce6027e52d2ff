"""End-to-end tests of the command line. File formats are tested in test_files.py."""

import ast
import contextlib
import gc
import io
import shlex
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesnb
from bayesnb import BayesianNB, Belief, load
from bayesnb.cli import main
from bayesnb.reading import chunks

CLI_DEFAULT_SEED = 0  # the seed of a command without --seed


def write_table(X, y):
    """Write table.csv to the working directory, with a leading identifier column, and return it as read back."""
    identifiers = pd.Index([f"{row:04}" for row in range(len(X), 0, -1)], name="id")
    X.round(3).assign(group=y).set_axis(identifiers).to_csv("table.csv")
    return pd.read_csv("table.csv", dtype={"id": str})


@pytest.fixture
def table(mixed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_table(*mixed)


@pytest.fixture
def run_cli(capsys, table):
    def run_cli(command, code=0):
        try:
            assert main(shlex.split(command)) == code
        except SystemExit as stop:
            np.testing.assert_equal(stop.code, code)
        return capsys.readouterr()

    return run_cli


@pytest.fixture(scope="session")
def model_path(make_mixed, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cli_model")
    with contextlib.chdir(directory):
        write_table(*make_mixed())
        assert main(shlex.split("fit table.csv --target group --drop id --include-rows -o model.nc")) == 0
    return directory / "model.nc"


@pytest.fixture
def model(model_path, table):
    """The model of table.csv, copied to model.nc in the working directory."""
    return load(model_path.copy(Path("model.nc")))


def test_help_imports_no_scientific_library():
    command = [sys.executable, "-X", "importtime", "-m", "bayesnb", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "predict" in result.stdout
    assert "bayesnb.cli" in imported
    assert not imported & {"numpy", "pandas", "scipy", "sklearn", "pymc"}


def test_predict_imports_no_slow_library(model):
    command = [sys.executable, "-X", "importtime", "-m", "bayesnb", "predict", "model.nc", "table.csv"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "sklearn.utils" in imported
    assert not imported & {"scipy.stats._stats_py", "pymc", "arviz", "numba", "matplotlib", "openpyxl"}


@pytest.mark.parametrize("source", sorted(Path(bayesnb.cli.__file__).parent.glob("*.py")), ids=lambda path: path.name)
def test_cli_uses_only_public_api(source):
    utility_modules = (
        "bayesnb.cli",
        "bayesnb.utils.atomic",
        "bayesnb.utils.exceptions",
        "bayesnb.utils.progress",
    )  # independent of the model
    public = {
        package.__name__: package.__all__
        for package in (bayesnb, bayesnb.inspection, bayesnb.plots, bayesnb.reading, bayesnb.report)
    }
    for node in ast.walk(ast.parse(source.read_text("utf-8"))):
        match node:
            case ast.ImportFrom(module, names) if module.startswith("bayesnb") and not module.startswith(
                utility_modules
            ):
                assert {name.name for name in names} <= set(public.get(module, ())), module
            case ast.Import(names):
                assert not [name.name for name in names if name.name.startswith("bayesnb.")]
            case ast.Attribute(ast.Name("bayesnb"), name):
                assert name in bayesnb.__all__
            case ast.Attribute(_, name):
                assert not name.startswith("_") or name.endswith("__")


def test_flags_and_spec_match_python_api(run_cli, table, tmp_path):
    run_cli(
        "fit table.csv --target group --drop id -o flags.nc --family income=lognormal --dependence learn --seed 3 "
        "--class-prior a=2 --class-prior b=1 --class-prior c=1 --class-prior-strength 9 "
        "--belief height a mean=[160,170]"
    )
    (tmp_path / "spec.toml").write_text("""
        table = "table.csv"
        target = "group"
        drop = ["id"]
        [model]
        families = { income = "lognormal" }
        dependence = "learn"
        random_state = 3
        class_prior = { a = 2, b = 1, c = 1 }
        class_prior_strength = 9
        priors.height.a.mean = [160, 170]
    """)
    run_cli("fit spec.toml")
    priors, X = {"height": {"a": Belief(mean=(160, 170))}}, table.drop(columns=["id", "group"])
    model = BayesianNB({"income": "lognormal"}, [2, 1, 1], 9, priors, "learn", random_state=3).fit(X, table["group"])
    for name in ("flags.nc", "spec.nc"):
        assert load(name).predict_proba(X) == pytest.approx(model.predict_proba(X))


def test_predictions_preserve_order_and_identifiers_and_match_python_api(run_cli, model, table):
    costs = {true: {chosen: (true != chosen) * (9 if true == "c" else 1) for chosen in "abc"} for true in "abc"}
    flags = " ".join(f"--cost {true} {chosen} {costs[true][chosen]}" for true in "abc" for chosen in "abc")
    flags += " --abstain-cost 0.4 --interval 0.5 --coverage 0.8 --uncertainty --novelty --explain --sensitivity"
    predictions = pd.read_csv(io.StringIO(run_cli(f"predict model.nc table.csv {flags}").out), dtype={"id": str})
    assert predictions[["id", "group"]].equals(table[["id", "group"]])
    assert predictions["prediction"].tolist() == model.predict(table).tolist()
    assert predictions["decision"].tolist() == [decision or "(abstain)" for decision in model.decide(table, costs, 0.4)]
    assert predictions["set"].str.contains("b").tolist() == model.predict_set(table, 0.8)[:, 1].tolist()
    evidence = model.explain(table).xs("height", level="column")["evidence"]
    for name, expected in {
        "p_b": model.predict_proba(table)[:, 1],
        "p_b_upper": model.predict_interval(table, 0.5)[:, 1, 1],
        "entropy_epistemic": model.uncertainty(table)["epistemic"],
        "novelty": model.novelty(table),
        "sensitivity_max_shift": model.sensitivity(table)["max_shift"],
        "evidence_height": evidence[list(enumerate(predictions["prediction"]))],
    }.items():
        assert predictions[name].to_numpy() == pytest.approx(np.asarray(expected), rel=1e-5), name


def test_identifier_column_is_dropped_with_warning(run_cli):
    assert run_cli("fit table.csv --target group -o model.nc").err.startswith("warning: Excluded as identifiers")
    assert "id" not in load("model.nc").families_


def test_chunked_read_gives_same_model_and_predictions(run_cli, table, monkeypatch):
    pd.concat([table] * 4).to_csv("long.csv", index=False)
    fit_command, predict_command = "fit long.csv --target group --drop id -o {}.nc", "predict whole.nc long.csv"
    run_cli(fit_command.format("whole"))
    predictions = read_output(run_cli(predict_command))
    monkeypatch.setattr(chunks, "CHUNK_SIZE", 1000)
    pd.testing.assert_frame_equal(read_output(run_cli(predict_command)), predictions, rtol=1e-4)
    run_cli(fit_command.format("parts"))
    assert load("parts.nc").predict_proba(table) == pytest.approx(load("whole.nc").predict_proba(table), abs=0.02)


def test_chunked_predict_aggregates_outliers_into_one_warning(run_cli, model, table, monkeypatch):
    long = pd.concat([table] * 4, ignore_index=True)
    long.loc[[3, 100, 230], "height"] = [1e4, 2e4, 1e4]
    long.to_csv("long.csv", index=False)
    monkeypatch.setattr(chunks, "CHUNK_SIZE", 1000)
    [warning] = run_cli("predict model.nc long.csv --coverage 0.9 --novelty").err.splitlines()
    assert "10000, 20000 in column 'height' (3 values)" in warning


def test_labels_differing_in_case_require_ignore_case(run_cli, table):
    table.assign(group=["A", *table["group"][1:]]).to_csv("cased.csv", index=False)
    assert "--ignore-case" in run_cli("fit cased.csv --target group", 1).err
    run_cli("fit cased.csv --target group --ignore-case -o model.nc")
    assert load("model.nc").class_count_.tolist() == [20, 20, 20]


def test_saved_model_reuses_missing_value_marker(run_cli, model, table):
    table.fillna({"height": -999}).to_csv("coded.csv", index=False)
    run_cli("fit coded.csv --target group --drop id --missing -999 -o coded.nc")
    assert run_cli("predict coded.nc coded.csv").out == run_cli("predict model.nc table.csv").out


def test_passthrough_column_keeps_full_precision(run_cli, model, table):
    table.assign(longitude=116.407396).to_parquet("table.parquet")
    assert run_cli("predict model.nc table.parquet").out.count(",116.407396,") == len(table)


def test_saved_model_reuses_encoding(run_cli, table):
    table.replace({"east": "Køge", "west": "Århus", "north": "Næstved"}).to_csv("t.csv", encoding="cp865", index=False)
    run_cli("fit t.csv --target group --drop id --encoding cp865 -o model.nc")
    one_row = table[:1].assign(ward="Køge")
    one_row.to_csv("legacy.csv", encoding="cp865", index=False)
    one_row.to_csv("unicode.csv", index=False)
    expected = run_cli("predict model.nc unicode.csv")
    assert not expected.err
    assert run_cli("predict model.nc legacy.csv").out == expected.out


def test_misdecoded_column_name_suggests_encoding_flag(run_cli, table):
    table.rename(columns={"group": "性别"}).to_csv("t.csv", encoding="gb18030", index=False)
    assert "specify --encoding" in run_cli("fit t.csv --target 性别 --encoding cp1252", 1).err


def test_censored_column_is_read_as_numeric(run_cli, table):
    limit = table["income"].quantile(0.7)
    income = table["income"].map("{:.2f}".format).mask(table["income"] < limit, f"<{limit:.0f}.5")
    table.assign(income=income.str.replace(".", ",")).to_csv("t.csv", sep=";", decimal=",", index=False)
    run_cli("fit t.csv --target group --drop id -o model.nc")
    assert "income" in load("model.nc").families_.keys() - load("model.nc").levels_.keys()
    assert len(run_cli("predict model.nc t.csv").out.splitlines()) == len(table) + 1


@pytest.mark.parametrize("output", ["out.csv", "out.xlsx"])
@pytest.mark.parametrize("source", ["t.csv", "t.parquet"])
def test_long_identifiers_are_written_verbatim(run_cli, model, table, source, output):
    long = {"a": [2**63 + row for row in range(3)], "b": [Decimal(10**20 + row) for row in range(3)]}
    rows = table[:3].assign(**long)
    rows.to_csv("t.csv", index=False)
    rows.to_parquet("t.parquet")
    run_cli(f"predict model.nc {source} -o {output}")
    assert bayesnb.read_table(output)[["a", "b"]].to_dict("list") == {name: [*map(str, long[name])] for name in long}


@pytest.mark.parametrize(
    "lines",
    [
        "[[predict]]\nrows = [{ Sepal.Length = 5.1 }]",
        "[model]\nfamilies = { Sepal.Length = 'gaussian' }",
        "[model.priors.Sepal.Length]\na = { mean = [4, 6] }",
    ],
)
def test_dotted_spec_key_error_suggests_quoting(run_cli, lines):
    Path("spec.toml").write_text(f'table = "table.csv"\ntarget = "group"\n{lines}')
    assert 'in quotes, as in "Sepal.Length"' in run_cli("fit spec.toml", 1).err


def read_output(printed):
    return pd.read_csv(io.StringIO(printed.out))


def get_features(table):
    return table.drop(columns=["id", "group"])


def test_plain_flag_defaults_unlisted_columns_to_gaussian(run_cli, table):
    run_cli("fit table.csv --target group --drop id --plain --gaps informative --family visits=count -o model.nc")
    X, families = get_features(table), {"*": "gaussian", "visits": "count"}
    plain = BayesianNB(families, dependence="none", gaps="informative", random_state=CLI_DEFAULT_SEED).fit(
        X, table["group"]
    )
    assert load("model.nc").predict_proba(X) == pytest.approx(plain.predict_proba(X))


@pytest.mark.slow
def test_group_flag_applies_to_fit_evaluate_predict_and_report(run_cli, table):
    table["site"] = [f"s{row % 15}" for row in range(len(table))]
    table.to_csv("t.csv", index=False)
    run_cli("fit t.csv --target group --drop id --group site --include-rows -o model.nc")
    X = get_features(table).drop(columns="site")
    model = BayesianNB(random_state=CLI_DEFAULT_SEED).fit(X, table["group"], groups=table["site"])
    predictions, expected = (
        read_output(run_cli("predict model.nc t.csv --group site")),
        model.predict_groups(X, table["site"]),
    )
    assert predictions["site"].tolist() == expected.index.tolist()
    assert predictions["p_a"].to_numpy() == pytest.approx(expected["p_a"].to_numpy(), rel=1e-5)

    assert "grouped (15 groups)" in run_cli("evaluate t.csv --target group --drop id --group site --folds 2").out
    run_cli("report model.nc t.csv -o report.html")
    page = Path("report.html").read_text("utf-8")
    assert "grouped (15 groups)" in page
    assert "identifiers" not in page, "the refits must not see the column that was dropped"


def test_order_and_counts_flags_match_python_api(run_cli, table, rng):
    order, counts = ["west", "east", "north"], ["oak", "ash"]
    table[counts] = rng.poisson(np.where(table[["group"]] == "a", [6, 2], [2, 6]))
    table.to_csv("t.csv", index=False)
    run_cli("fit t.csv --target group --drop id --order ward west east north --counts oak ash -o model.nc")
    X = get_features(table).astype({"ward": pd.CategoricalDtype(order, ordered=True)})
    families = {"ward": "ordinal"} | dict.fromkeys(counts, "multinomial")
    model = BayesianNB(families, random_state=CLI_DEFAULT_SEED).fit(X, table["group"])
    assert load("model.nc").levels_["ward"] == tuple(order)
    predictions = read_output(run_cli("predict model.nc t.csv --explain"))
    assert predictions["p_a"].to_numpy() == pytest.approx(model.predict_proba(X)[:, 0], rel=1e-5)
    assert predictions["evidence_(words)"].str.contains("oak = ").tolist() == (table["oak"] > 0).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("extra_columns", [[], ["height"]], ids=["alone", "beside a number"])
def test_text_column_is_fitted_explained_and_reported_by_word(run_cli, table, rng, extra_columns):
    keywords = table["group"].map({"a": "height", "b": "很好", "c": "grey"})  # "height" is also a column name
    table["note"] = keywords + [" " + " ".join(rng.choice(["the", "and", "of", "it"], 3)) for _ in keywords]
    table[["group", "note", *extra_columns]].to_csv("t.csv", index=False)
    run_cli("fit t.csv --target group --text note --include-rows -o model.nc")
    pd.DataFrame({"note": ["The HEIGHT, unheard", "it 很好", "-"], "height": np.nan}).to_csv("new.csv", index=False)
    predictions = read_output(run_cli("predict model.nc new.csv --explain"))
    assert predictions["prediction"][:2].tolist() == ["a", "b"]
    assert predictions["evidence_(words)"][0].startswith("height = ")
    assert "很好 = " in predictions["evidence_(words)"][1]
    assert predictions["p_a"][2] == pytest.approx(1 / 3, abs=0.02)
    run_cli("report model.nc t.csv -o report.html")
    assert "60 of 60 rows classified correctly" in Path("report.html").read_text("utf-8")


def test_explain_output_names_outlier_column(run_cli, model, table):
    table[:2].assign(height=[170, 1e6]).to_csv("t.csv", index=False)
    assert read_output(run_cli("predict model.nc t.csv --explain"))["wild"].fillna("").tolist() == ["", "height"]


def test_prevalence_ratios_sets_and_next_measurement_match_python_api(run_cli, model, table):
    prevalences = read_output(run_cli("predict model.nc table.csv --shares --unknown")).set_index("class")
    pd.testing.assert_frame_equal(prevalences, model.estimate_shares(table, unknown=True), check_dtype=False)

    run_cli("ratios model.nc height --values 160 180 -o ratios.csv")
    expected = model.likelihood_ratios("height", [160, 180]).to_numpy()
    assert pd.read_csv("ratios.csv")[["ratio", "lower", "upper"]].to_numpy() == pytest.approx(expected, rel=1e-5)

    predictions = read_output(run_cli("predict model.nc table.csv --coverage 0.8 --no-per-class --next-measurement"))
    assert (
        predictions["set"].str.contains("b").tolist() == model.predict_set(table, 0.8, per_class=False)[:, 1].tolist()
    )
    best = model.next_measurement(table)["gain"].groupby("row").idxmax()
    assert predictions["next_measurement"].dropna().to_dict() == dict(best.tolist())


def test_spec_configures_diagnostic_evaluation(run_cli, table):
    Path("spec.toml").write_text("""
        table = "table.csv"
        target = "group"
        drop = ["id"]
        model.plain = true
        evaluate = { folds = 2, positive = "b", threshold = 0.5, prevalence = 0.1, by_class = "classes.csv" }
    """)
    printed = run_cli("evaluate spec.toml --threshold 0.2 --plot curve.png").out
    model, options = (
        BayesianNB(None, dependence="none", random_state=CLI_DEFAULT_SEED),
        {"threshold": 0.2, "prevalence": 0.1},
    )
    expected = bayesnb.evaluate(model, get_features(table), table["group"], 2, positive="b", **options).by_class
    assert pd.read_csv("classes.csv")["ppv"].tolist() == pytest.approx(expected["ppv"].tolist(), rel=1e-5)
    assert "forecast" in printed
    assert Path("curve.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_evaluate_and_report_commands_succeed(run_cli, model, tmp_path):
    printed = run_cli("evaluate table.csv --target group --drop id --folds 3").out
    assert all(fragment in printed for fragment in ("3-fold", "naive Bayes", "logistic regression", "set_coverage"))
    run_cli("report model.nc table.csv -o report.html")
    assert "cross-validation" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("command", "code", "fragment"),
    [
        ("fit table.csv --target gruop", 1, "Did you mean 'group'?"),
        ("fit table.csv --target height", 1, "missing label"),
        ("fit table.csv", 1, "--target"),
        ("fit table.csv --target group --dependance learn", 2, "Did you mean '--dependence'?"),
        ("fit table.csv --target group --family income=lognorml", 1, "Did you mean 'lognormal'?"),
        ("fit table.csv --target group --belief height a mean=[170,160]", 1, "'height', class 'a'"),
        ("fit table.csv --target group -o table.csv", 1, "would be overwritten"),
        ("fit absent.csv --target group", 1, "absent.csv"),
        ("fit table.csv --target group --drop group", 1, "only one of"),
        ("fit table.csv --target group --drop id --belief ward a shares={east=30}", 1, "0.3 for 30%"),
        ("fit table.csv --target group --order ward east nort west", 1, "Did you mean 'nort'?"),
        ("fit table.csv --target group --family ward=ordinal", 1, "--order"),
        ("fit table.csv --target group --text ward --counts visits", 1, "one multinomial"),
        ("predict model.nc table.csv --shares --explain", 1, "one at a time"),
        ("ratios model.nc height --values tall", 1, "not a plain number"),
        ("fit clash.toml", 1, "would be overwritten"),
        ("fit typo.toml", 1, "Did you mean 'target'?"),
        ("predict table.csv table.csv", 1, "not a bayesnb model"),
        ("predict model.nc table.csv -o table.csv", 1, "would be overwritten"),
        ("predict model.nc table.csv --cost a b 1", 1, "is missing"),
        ("predict model.nc table.csv --class-prior d=1", 1, "'d'"),
    ],
)
def test_errors_print_at_most_two_lines_and_modify_no_file(command, code, fragment, run_cli, model, tmp_path):
    (tmp_path / "typo.toml").write_text('table = "table.csv"\ntraget = "group"')
    (tmp_path / "new.csv").write_text("height\n170")
    requests = 'predict = [{ table = "new.csv" }, { table = "table.csv", output = "new.csv" }]'
    (tmp_path / "clash.toml").write_text(f'table = "table.csv"\ntarget = "group"\n{requests}')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    printed, error_output = run_cli(command, code)
    assert not printed
    assert fragment in error_output
    assert len(error_output.splitlines()) <= 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_main_does_not_freeze_caller_objects(run_cli):
    container = [[]]
    run_cli("predict absent.nc table.csv", code=1)
    assert any(referrer is container for referrer in gc.get_referrers(container[0]))  # frozen objects are never listed


@pytest.fixture
def hospitals(run_cli):
    """Save a model of a development table, and write a table of two sites at which the marker reads 1.5 higher."""
    rng, y = np.random.default_rng(0), np.arange(300) % 3 == 0
    table = pd.DataFrame({"marker": rng.normal(2 * y), "age": rng.normal(50 + 5 * y, 10)}).round(2)
    table = table.assign(status=np.where(y, "ill", "well"))
    table[:100].to_csv("development.csv", index=False)
    external = table[100:].assign(marker=table["marker"] + 1.5, site=np.repeat(["north", "south"], 100))
    external.to_csv("external.csv", index=False)
    run_cli("fit development.csv --target status --include-rows -o model.nc")
    return pd.read_csv("external.csv")


def test_evaluate_scores_saved_model_on_external_table(run_cli, hospitals):
    outputs = "--by-group sites.csv --net-benefit benefit.csv --calibration curve.csv"
    assert "Intervals: 95%" in run_cli(f"evaluate model.nc external.csv --group site --prob 0.95 {outputs}").out
    sites = pd.read_csv("sites.csv", index_col="group")
    assert sites.index.tolist() == ["north", "south"]
    assert (sites["calibration_intercept_upper"] < 0).all()
    assert pd.read_csv("benefit.csv").columns.tolist() == ["threshold", "net_benefit", "lower", "upper", "treat_all"]
    assert pd.read_csv("curve.csv").eval("observed - predicted").median() < -0.1
    assert "training data" in run_cli("evaluate model.nc development.csv").err
    assert "'folds' doesn't apply" in run_cli("evaluate model.nc external.csv --folds 3", 1).err
    assert "requires labelled data" in run_cli("evaluate model.nc", 1).err


def test_recalibrate_and_inspection_commands_write_their_outputs(run_cli, hospitals):
    assert "a shift in 'marker' (+1." in run_cli("recalibrate model.nc external.csv -o updated.nc").out
    assert "recalibrated on 200 new observations" in run_cli("methods updated.nc").out
    run_cli("scorecard updated.nc external.csv --columns marker age -o card.csv --plot card.svg")
    assert pd.read_csv("card.csv").query("column == '(total)'")["risk"].is_monotonic_increasing
    assert Path("card.svg").stat().st_size
    assert run_cli("importance model.nc").out.splitlines()[1].split()[0] == "marker"
    run_cli("label-errors model.nc -o labels.csv")
    labels = pd.read_csv("labels.csv", index_col="file line")["label"]
    assert labels.sort_index().to_dict() == dict(enumerate(pd.read_csv("development.csv")["status"], 2))


@pytest.mark.parametrize("labels", [["c", "a", "b"], ["30", "10", "20"]])
def test_order_flag_orders_the_target(run_cli, mixed, labels):
    write_table(mixed[0], mixed[1].map(dict(zip("cab", labels, strict=True))))
    run_cli(f"fit table.csv --target group --drop id --order group {' '.join(labels)} -o model.nc")
    assert load("model.nc").class_order_.tolist() == labels
    table = pd.read_csv(io.StringIO(run_cli("predict model.nc table.csv --cumulative").out))
    expected = table[[f"p_{label}" for label in labels]].cumsum(axis=1).to_numpy()
    assert table.filter(like="p_at_most").to_numpy() == pytest.approx(expected, abs=1e-5)
