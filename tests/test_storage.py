"""Saved models: file contents, compatibility and error handling."""

import dataclasses
import json
import re
import signal
import subprocess
import sys
import typing
import zlib
from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse, special

from bayesnb import BayesianNB, InputError, load
from bayesnb.families import FAMILIES
from bayesnb.families.gaussian.family import Gaussian
from bayesnb.fitting.result import Fit
from bayesnb.persistence import records
from bayesnb.persistence.records import RECORDS
from bayesnb.persistence.values import Decoder, Encoder
from tests.helpers import MAY_NOT_CONVERGE, SEED

# Written, with expected predictions, by the release that introduced each format. Never regenerate them.
DATA = Path(__file__).parent / "data"
FIXTURES = sorted(DATA.glob("format_*/*.nc"))
PREDICTION_METHODS = ("predict_proba", "predict_interval", "score_samples", "novelty")
FEW_DRAWS = {"draws": 20, "chains": 2, "random_state": SEED}

# The fixtures deliberately contain outliers, unseen levels and duplicates, and have too few draws to converge.
pytestmark = [MAY_NOT_CONVERGE, pytest.mark.allow_warnings("wild_value", "ignored_values", "close_rows")]


@pytest.fixture
def saved(fitted, tmp_path):
    fitted.save(tmp_path / "model.nc")
    return tmp_path / "model.nc"


def read_model_variables(path):
    with h5netcdf.File(path) as file:
        return {name: values[...] for name, values in file["bayesnb"].variables.items()}


def read_json_text(path):
    return read_model_variables(path)["json"].tobytes().decode()


def read_record_tags(path):
    return [entry["record"] for entry in json.loads(read_json_text(path))["entries"] if "record" in entry]


def find_stored_values(path, candidates):
    """Return the candidates that appear in the file, in any numeric array or in the JSON."""
    groups = xr.load_datatree(path, engine="h5netcdf").subtree
    arrays = [
        variable.values.ravel()
        for group in groups
        for variable in group.variables.values()
        if variable.dtype.kind in "fi"
    ]
    written = [float(number.replace(",", "")) for number in re.findall(r"-?\d+(?:,\d{3})*\.?\d*", read_json_text(path))]
    return candidates[np.isin(candidates, np.concatenate([*arrays, written]))]


def rewrite_json(path, old, new):
    """Replace `old` with `new` in the file's JSON and update the checksum."""
    with h5netcdf.File(path) as file:
        attrs = dict(file["bayesnb"].attrs)
    assert old in read_json_text(path)
    arrays = read_model_variables(path) | {
        "json": np.frombuffer(read_json_text(path).replace(old, new).encode(), np.uint8)
    }
    attrs["checksum"] = " ".join(f"{zlib.crc32(arrays[name].data):08x}" for name in sorted(arrays))
    group = xr.Dataset({name: (f"{name}_index", values) for name, values in arrays.items()}, attrs=attrs)
    group.to_netcdf(path, group="bayesnb", engine="h5netcdf")


def assert_same(first, second):
    """Assert recursive equality, including array dtypes."""
    if dataclasses.is_dataclass(first):
        assert type(first) is type(second)
        for field in dataclasses.fields(first):
            assert_same(getattr(first, field.name), getattr(second, field.name))
    elif isinstance(first, dict):
        assert_same(list(first.items()), list(second.items()))
    elif isinstance(first, list | tuple):
        assert type(first) is type(second)
        for pair in zip(first, second, strict=True):
            assert_same(*pair)
    elif sparse.issparse(first):
        assert_same(first.toarray(), second.toarray())
    else:
        np.testing.assert_array_equal(first, second, strict=isinstance(first, np.ndarray))


# The schema


@pytest.mark.parametrize("tag", RECORDS)
def test_schema_covers_every_dataclass_field(tag):
    fields = [field.name for field in dataclasses.fields(RECORDS[tag].kind)]
    assert sorted(RECORDS[tag].attributes.values()) == sorted(fields)


def test_schema_covers_every_reachable_class():
    families = [family for family in FAMILIES.values() if not family.is_joint]
    listed = {record.kind for record in RECORDS.values()}
    named = {Fit, *families, *(family.block_type for family in families)}
    pending = [field.type for kind in listed for field in dataclasses.fields(kind)]
    while pending:
        annotation = pending.pop()
        pending += typing.get_args(annotation)
        if dataclasses.is_dataclass(annotation) and not annotation.__subclasses__():
            named.add(annotation)
    assert named - listed == set()


def test_manual_describes_each_record_and_field():
    page = (DATA.parents[1] / "docs" / "file-format.md").read_text("utf-8").split("## Records")[1]
    rows = re.findall(r"^\| `(\w+)` \|(.*)", page, re.MULTILINE)
    described = {tag: set(re.findall(r"`(\w+)`", fields)) for tag, fields in rows}
    assert described == {tag: set(record.attributes) for tag, record in RECORDS.items()}


def test_format_3_fixtures_cover_every_record_tag():
    assert {tag for path in DATA.glob("format_3/*.nc") for tag in read_record_tags(path)} == set(RECORDS)


def test_class_and_field_renames_keep_files_loadable(saved, fitted, monkeypatch):
    renamed = dataclasses.make_dataclass("Limits", ["floor", "high"])
    monkeypatch.setitem(RECORDS, "fences", records.Record(renamed, {"low": "floor", "high": "high"}))
    assert_same(load(saved)._fit.schema.outlier_bounds.floor, fitted._fit.schema.outlier_bounds.low)
    assert np.isneginf(load(DATA / "format_1.nc")._fit.schema.outlier_bounds.floor).all()


# Files of each format


def estimate_monte_carlo_error(model, rows, is_migrated):
    """Return the (row, class) standard error of the difference between two means of the model's few draws.

    A migrated fixture's covariances, Pólya trees and words are drawn again. Without those, its draws are unchanged.
    """
    posterior = model._fit.posterior
    if not is_migrated:  # only single-precision rounding, which depends on the processor
        return np.full((len(rows), len(model.classes_)), 2e-5)
    if len(posterior.sources) == 1 and not any(posterior.naive.polya_trees):
        return np.full((len(rows), len(model.classes_)), 1e-6)
    return model.predict_draws(rows).std(("chain", "draw")).to_numpy() * np.sqrt(2 / posterior.draw_count) + 1e-3


def test_original_format_1_fixture_reproduces_predictions():
    model, table = load(DATA / "format_1.nc"), pd.read_csv(DATA / "format_1.csv")
    probabilities, bounds = model.predict_with_interval(table)
    assert probabilities[:, 0] == pytest.approx(table["probability"], abs=0.03)
    assert (abs(bounds[:, 0, 1] - table["upper"]) < 8 * estimate_monte_carlo_error(model, table, True)[:, 0]).all()
    assert model.score_samples(table) == pytest.approx(table["log_density"], rel=1e-5)
    assert model.novelty(table) == pytest.approx(table["novelty"], rel=1e-5)
    assert model.predict_set(table, per_class=False).sum(axis=1).tolist() == table["set_size"].tolist()
    assert model.priors["height"]["a"].mean == (160, 170)
    assert len(model.training_rows()[0]) == model.idata_.log_likelihood.sizes["row"] == 30


@pytest.mark.filterwarnings("ignore:Number of tail draws")  # the fixtures have as few as 20 draws
@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_fixtures_reproduce_predictions_before_and_after_resaving(path, tmp_path):
    rows, expected = pd.read_csv(path.with_name("rows.csv")), json.loads(path.with_suffix(".json").read_text())
    first = load(path)
    first.save(tmp_path / "again.nc")
    again = load(tmp_path / "again.nc")
    if first._fit.training_rows:
        first.save(tmp_path / "with_rows.nc", include_rows=True)
        assert_same(first._fit, load(tmp_path / "with_rows.nc")._fit)
    error = estimate_monte_carlo_error(first, rows, is_migrated=path.parent.name != "format_3")
    # Release 0.2.0 deleted an outlier from row 1, and a value with a large conditional residual from row 4.
    is_comparable = ~(rows.index.isin([1, 4]) & (path.parent.name == "format_2"))
    for method in PREDICTION_METHODS:
        actual = getattr(first, method)(rows)
        if method == "predict_interval":  # a bound is one of a few extreme draws, so only the average is compared
            assert np.abs(actual - expected[method])[is_comparable].mean() < 2 * error.max() + 1e-5
        elif method == "predict_proba":
            assert np.isclose(actual, expected[method], rtol=1e-5, atol=3 * error)[is_comparable].all()
        else:
            np.testing.assert_allclose(actual, expected[method], rtol=1e-5, atol=1e-5, err_msg=method)
        np.testing.assert_array_equal(getattr(again, method)(rows), actual, err_msg=method)
    is_changed = (again.predict_set(rows, per_class=False) != expected["predict_set"]).any(axis=1)
    assert is_changed[is_comparable].sum() <= (error.max() > 1e-3)


@pytest.mark.parametrize("name", ["naive", "learned", "learned_textbook", "large"])
def test_format_1_model_supports_partial_fit(name):
    model, rows = load(DATA / "format_1" / f"{name}.nc"), pd.read_csv(DATA / "format_1" / "rows.csv")[3:]
    before, families, counts = model.predict_proba(rows), model.families_, model.class_count_
    observed_counts = {block.name: block.observed_count.sum() for block in model._fit.blocks}
    model.partial_fit(rows[model.feature_names_in_], rows["label"])
    assert model.class_count_ == pytest.approx(counts + 3)
    assert np.abs(model.predict_proba(rows) - before).mean() < 0.15
    if model.families != "auto":
        assert model.families_ == families
    if name == "large":  # it has more rows than the row sample, so the totals come from the saved counts
        for block in model._fit.blocks:
            added = rows[[column.name for column in block.columns]].count().sum()
            assert block.observed_count.sum() == pytest.approx(observed_counts[block.name] + added)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
@pytest.mark.parametrize("name", ["naive", "learned_textbook"])
def test_format_1_model_approximates_recorded_loo(name):
    elpd = json.loads((DATA / "format_1" / f"{name}.json").read_text())["elpd"]
    assert load(DATA / "format_1" / f"{name}.nc").loo().elpd == pytest.approx(elpd, rel=0.15)


def test_format_1_model_supports_sensitivity_and_to_pymc():
    model, rows = load(DATA / "format_1" / "learned_textbook.nc"), pd.read_csv(DATA / "format_1" / "rows.csv")[3:]
    assert 0 < model.sensitivity(rows)["max_shift"].mean() < 0.15
    written_out = model.to_pymc()
    observed = sum(written_out.rvs_to_values[variable].eval().size for variable in written_out.observed_RVs)
    X, y = model.training_rows()
    assert observed == X.count().sum() + len(y)


@pytest.mark.parametrize("name", ["naive", "learned", "learned_textbook", "large"])
def test_format_1_loo_probabilities_match_saved_calibration(name):
    fit = load(DATA / "format_1" / f"{name}.nc")._fit
    left_out = fit.training_rows.loo_evidence
    log_proportions = np.log(left_out.class_proportions)[:, None].repeat(min(128, fit.posterior.draw_count), axis=1)
    probabilities = special.softmax(
        left_out.compute_logits(log_proportions, fit.posterior.stacking_weights, slice(None)), axis=0
    ).mean(axis=-1)
    assert np.sort(probabilities.T, axis=0) == pytest.approx(np.sort(np.exp(fit.calibration.log_probabilities), axis=0))


def test_format_1_duplicates_have_same_loo_group():
    groups = load(DATA / "format_1" / "naive.nc")._fit.training_rows.loo_evidence.rows.group_ids
    assert len(set(groups[:45])) == 45
    assert groups[45:].tolist() == groups[:20].tolist()


def test_format_1_outlier_value_is_redacted_on_resave(tmp_path):
    path, outlier = DATA / "format_1" / "textbook.nc", np.array([987654.0])
    load(path).save(tmp_path / "again.nc")
    assert (len(find_stored_values(path, outlier)), len(find_stored_values(tmp_path / "again.nc", outlier))) == (1, 0)
    assert "outlier inflates the variance of 'height'" in str(load(tmp_path / "again.nc").diagnostics_)


# File contents


def test_loaded_fit_equals_saved_fit(fitted, mixed, tmp_path):
    fitted.save(tmp_path / "model.nc", include_rows=True)
    loaded = load(tmp_path / "model.nc")
    assert_same(fitted._fit, loaded._fit)
    assert loaded.get_params() == fitted.get_params()
    for method in PREDICTION_METHODS:
        np.testing.assert_array_equal(getattr(loaded, method)(mixed[0]), getattr(fitted, method)(mixed[0]))


@pytest.mark.parametrize(
    "array",
    [
        np.array([0, 2**63, 2**64 - 1], np.uint64),
        np.array([1.0, 2.0**80]),
        np.array([1.0, np.inf]),
        np.array([[3.0, -4.0]]),
        np.array([True, False]),
        np.array([200], np.uint8),
        np.array(0.5),
        np.zeros((0, 5)),
        np.arange(24, dtype=np.float32).reshape(2, 3, 4).transpose(1, 2, 0),
    ],
)
def test_array_round_trip_preserves_values_dtype_and_strides(array):
    encoder = Encoder(records.split_record)
    encoder.encode_value(array)
    (entry,) = json.loads(json.dumps(encoder.entries))
    decoded = Decoder(encoder.concatenate_arrays(), records.build_record).decode_value(entry)
    assert_same(array, decoded)
    assert decoded.strides == array.strides or not array.size


@pytest.mark.parametrize("name", ["format_1/learned", "format_2/large"])
@pytest.mark.filterwarnings("ignore:Number of tail draws")  # the fixtures have as few as 20 draws
def test_shared_records_are_stored_once(name, tmp_path):
    model = load(DATA / f"{name}.nc")
    model.save(tmp_path / "model.nc", include_rows=True)
    tags = read_record_tags(tmp_path / "model.nc")
    assert tags.count("covariance_source") + tags.count("class_covariance_source") >= 2
    assert tags.count("gaussian_block") == tags.count("schema") == 1
    assert tags.count("column") == len(model._fit.schema.encoded_columns)


def test_large_vocabulary_file_is_compact(rng, tmp_path):
    X = sparse.random_array((60, 50_000), density=0.002, rng=rng, format="csr").ceil()
    model = BayesianNB(**FEW_DRAWS).fit(X, np.arange(60) % 4)
    model.save(tmp_path / "model.nc", include_rows=True)
    with h5netcdf.File(tmp_path / "model.nc") as file:
        assert sum(variable._h5ds.id.get_storage_size() for variable in file["bayesnb"].variables.values()) < 500_000
    np.testing.assert_array_equal(load(tmp_path / "model.nc").predict_proba(X), model.predict_proba(X))


def test_netcdf4_opens_file_with_long_column_name(mixed, tmp_path):
    X, y = mixed
    model = BayesianNB(**FEW_DRAWS).fit(X.rename(columns={"height": "身高" * 60}), y)
    model.save(tmp_path / "model.nc", include_rows=True)
    script = "import xarray; print(*xarray.load_datatree('model.nc', engine='netcdf4').children)"
    groups = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert {"observed_data", "bayesnb"} <= set(groups)
    assert load(tmp_path / "model.nc").feature_names_in_[0] == "身高" * 60


def test_saving_external_family_raises(mixed, monkeypatch, tmp_path):
    @dataclasses.dataclass(frozen=True)
    class ExternalFamily(Gaussian):
        name = "mine"
        auto_penalty = None

    monkeypatch.setitem(FAMILIES, "mine", ExternalFamily)
    model = BayesianNB({"height": "mine"}, **FEW_DRAWS).fit(*mixed)
    with pytest.raises(InputError, match=r"'mine' .* outside bayesnb"):
        model.save(tmp_path / "model.nc")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("note", [{1}, np.datetime64("2020-01-01", "ns"), np.array([1j]), len])
def test_unserialisable_note_raises(note, saved):
    model = load(saved)
    model.notes_["odd"] = note
    with pytest.raises(InputError, match="notes_"):
        model.save(saved)


def test_load_and_predict_import_no_sampler(saved, mixed, tmp_path):
    mixed[0].to_csv(tmp_path / "rows.csv", index=False)
    script = """
import sys, bayesnb, pandas
model, X = bayesnb.load("model.nc"), pandas.read_csv("rows.csv")
for name in "predict predict_interval predict_set decide uncertainty novelty score_samples explain".split():
    getattr(model, name)(X)
model.summary(), str(model), model.idata_
print(sorted({"pymc", "pytensor", "nutpie", "numba", "arviz"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "[]\n"


def test_file_contains_training_values_only_with_include_rows(rng, tmp_path):
    X, y, path = rng.normal(size=(41, 3)), np.arange(41) % 2, tmp_path / "model.nc"
    X[:, 1], X[7, 0] = np.exp(X[:, 1]), 987654.0
    X[:, 2] = rng.negative_binomial(400, 0.001, 41)  # large enough to make a coincidental match unlikely
    model = BayesianNB({"x2": "count"}, **FEW_DRAWS).fit(X, y)
    assert "wild_value" in [finding.kind for finding in model.diagnostics_]
    model.save(path)
    assert find_stored_values(path, X.ravel()).tolist() == []
    model.save(path, include_rows=True)
    assert len(find_stored_values(path, X.ravel())) == X.size


@pytest.mark.parametrize(
    "call",
    [
        lambda model, X, y: model.loo(),
        lambda model, X, y: model.to_pymc(),
        lambda model, X, y: model.sensitivity(X),
        lambda model, X, y: model.partial_fit(X, y),
    ],
)
def test_methods_requiring_rows_suggest_include_rows(call, saved, mixed):
    with pytest.raises(InputError, match="include_rows=True"):
        call(load(saved), *mixed)


def test_notes_round_trip(saved):
    model = load(saved)
    model.notes_["wards"] = {"北": [1, 2.5, None]}
    model.with_class_prior([1, 1, 1]).save(saved)
    assert load(saved).notes_ == model.notes_


# Files that can't be read or written


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"record":"fences"', '"record":"os.system"'),
        ('"low":', '"lowest":'),
        ('"chains":4,"log', '"log'),
        ('"entry":', '"entry":9999'),
        ('"span":[0,', '"span":[1,'),
        ('"tuple":', '"set":'),
        ('"entries":[', '"entries":'),
    ],
)
def test_undecodable_record_raises_input_error(old, new, saved):
    rewrite_json(saved, old, new)
    with pytest.raises(InputError, match="record that can't be read"):
        load(saved)


def test_invalid_format_1_record_does_not_suggest_upgrade(tmp_path):
    path = tmp_path / "old.nc"
    path.write_bytes((DATA / "format_1.nc").read_bytes())
    rewrite_json(path, '"typical"', '"usual"')
    with pytest.raises(InputError, match="record that can't be read"):
        load(path)


def test_format_version_zero_is_not_reported_as_newer(saved):
    with h5netcdf.File(saved, "r+") as file:
        file["bayesnb"].attrs["format_version"] = 0
    with pytest.raises(InputError, match="is not a bayesnb model"):
        load(saved)


def test_truncated_file_raises(saved):
    content = saved.read_bytes()
    for size in (0, 100, len(content) // 2, len(content) - 10):
        saved.write_bytes(content[:size])
        with pytest.raises(InputError, match="damaged"):
            load(saved)


def test_modified_value_fails_checksum(saved):
    with h5netcdf.File(saved, "r+") as file:
        file["bayesnb/float32"][1000] += 0.5
    with pytest.raises(InputError, match="checksum"):
        load(saved)


def test_unrelated_netcdf_file_raises(tmp_path):
    xr.Dataset({"rain": ("day", [1.0, 2.0])}).to_netcdf(tmp_path / "weather.nc", engine="h5netcdf")
    with pytest.raises(InputError, match="is not a bayesnb model"):
        load(tmp_path / "weather.nc")


def test_newer_format_version_suggests_upgrade(saved):
    with h5netcdf.File(saved, "r+") as file:
        file["bayesnb"].attrs["format_version"] = 99
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        load(saved)


@pytest.mark.slow
@pytest.mark.parametrize(("handler", "code"), [("SIG_DFL", -signal.SIGXFSZ), ("SIG_IGN", 3)], ids=["killed", "failed"])
def test_interrupted_save_preserves_existing_file(handler, code, saved):
    """RLIMIT_FSIZE interrupts the write, with a fatal signal or with an OSError as on a full disk."""
    before = saved.read_bytes()
    script = f"""
import resource, signal, bayesnb
model = bayesnb.load("model.nc").with_class_prior([1, 2, 3])
signal.signal(signal.SIGXFSZ, signal.{handler})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, ({len(before) // 2},) * 2)
try:
    model.save("model.nc")
except OSError:
    raise SystemExit(3)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=saved.parent, check=False).returncode == code
    assert saved.read_bytes() == before
