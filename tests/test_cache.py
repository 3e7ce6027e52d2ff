"""The cache of compiled code, and fitting in new processes."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import bayesnb
from bayesnb.inference.compiled.cache import compute_package_digest, load_or_build, read_pytensor_settings
from bayesnb.inference.compiled.keys import build_marginal_key
from bayesnb.priors.hyperpriors import Hyperprior, Marginal
from tests.helpers import SEED

# The main guard is omitted deliberately.
SCRIPT = f"""
import sys
import numpy as np
from sklearn.model_selection import cross_val_score
from bayesnb import BayesianNB

X, y = np.random.default_rng(0).normal(size=(30, int(sys.argv[2]))), np.arange(30) % 2
model = BayesianNB(random_state={SEED})
print(cross_val_score(model, X, y, cv=2, scoring="neg_log_loss", n_jobs=int(sys.argv[1])).tolist())
print("pymc" in sys.modules)
"""


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("BAYESNB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def run_cross_validation(cache_directory, jobs, column_count=3, **environment):
    (script := cache_directory.with_name("script.py")).write_text(SCRIPT)
    command = [sys.executable, script, str(jobs), str(column_count)]
    return subprocess.check_output(command, env=os.environ | environment, text=True).splitlines()


def test_cache_entry_is_built_once_per_key(cache_directory):
    assert load_or_build("numba 1", lambda: b"first") == load_or_build("numba 1", lambda: b"second") == b"first"
    assert load_or_build("numba 2", lambda: b"third") == b"third"


@pytest.mark.parametrize("corrupt", [lambda old: b"", lambda old: old[:-1], lambda old: old[:-1] + b"?"])
def test_corrupt_cache_entry_is_rebuilt(corrupt, cache_directory):
    load_or_build("key", lambda: b"first")
    (entry,) = cache_directory.iterdir()
    entry.write_bytes(corrupt(entry.read_bytes()))
    assert load_or_build("key", lambda: b"second") == load_or_build("key", lambda: b"third") == b"second"


def test_concurrent_cache_writes_are_atomic(cache_directory):
    contents = [bytes([number]) * 2**20 for number in range(16)]
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(lambda content: load_or_build("key", lambda: content), contents))
    assert {*results, load_or_build("key", lambda: b"")} <= set(contents)
    assert len(list(cache_directory.iterdir())) == 1


def test_package_digest_changes_on_source_edit_or_move(tmp_path, monkeypatch):
    original = compute_package_digest()
    copy = shutil.copytree(Path(bayesnb.__file__).parent, tmp_path / "bayesnb")
    monkeypatch.setattr(bayesnb, "__file__", str(copy / "__init__.py"))
    assert compute_package_digest() == original
    (deep := copy / "families" / "gaussian" / "conjugate.py").write_text("changed = True")
    edited = compute_package_digest()
    deep.rename(deep.with_stem("conjugates"))
    assert len({original, edited, compute_package_digest()}) == 3


def test_cache_key_includes_pytensor_settings(tmp_path, monkeypatch):
    from pytensor.configparser import config_files_from_pytensorrc, parse_config_string

    flags = "floatX=float32,base_compiledir='/a,b',optimizer_excluding='one,compiledir'"
    monkeypatch.setenv("PYTENSOR_FLAGS", flags)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("PYTENSORRC", raising=False)
    expected = [f"{name}={value}" for name, value in parse_config_string(flags).items() if name != "base_compiledir"]
    assert read_pytensor_settings() == expected

    config_files_from_pytensorrc()[0].write_text("at home")
    assert read_pytensor_settings() == [*expected, "at home"]
    monkeypatch.setenv("PYTENSORRC", os.pathsep.join(["~/first", "~/absent", "~/last"]))
    for path in config_files_from_pytensorrc()[::2]:
        path.write_text(path.name)
    assert read_pytensor_settings() == [*expected, "first", "last"]


def test_marginal_key_ignores_names_and_sizes():
    def make_log_likelihood(factor):
        return lambda hyper, data: factor * sum(hyper.values()).sum()

    prior = Hyperprior("likeness", 1.8, 1.5)
    model = Marginal((prior,), make_log_likelihood(1), {"width": np.array(1.0), "count": np.ones(3)}, 3)
    renamed = Marginal(
        (replace(prior, name="other"),), make_log_likelihood(1), {"width": np.array(2.0), "count": np.ones(9)}, 9
    )
    assert build_marginal_key(model) == build_marginal_key(renamed)
    variants = [
        replace(model, hyperpriors=(replace(prior, sigma=1.0),)),
        replace(model, log_likelihood=make_log_likelihood(2)),
        replace(model, log_likelihood=lambda hyper, data: 0),
        replace(model, data=model.data | {"count": np.ones((2, 3))}),
    ]
    assert len(set(map(build_marginal_key, [model, *variants]))) == 5


@pytest.mark.slow
def test_subprocess_fits_agree_with_cold_warm_and_unwritable_cache(cache_directory):
    cold_and_parallel, _ = run_cross_validation(cache_directory, jobs=2)
    assert run_cross_validation(cache_directory, jobs=1) == [cold_and_parallel, "False"]
    assert run_cross_validation(cache_directory, jobs=1, column_count=7)[1] == "False"  # a new shape compiles nothing

    # Creating a directory under a regular file fails even for root.
    invalid_home = str(cache_directory.with_name("script.py") / "home")
    # This run recompiles, so it also checks that floatX=float32 has no effect.
    environment = {"HOME": invalid_home, "XDG_CACHE_HOME": "", "BAYESNB_CACHE": "", "PYTENSOR_FLAGS": "floatX=float32"}
    uncached = run_cross_validation(cache_directory, jobs=1, **environment)
    assert uncached == [cold_and_parallel, "True"]
