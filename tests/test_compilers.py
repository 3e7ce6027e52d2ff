"""Private compiler interfaces are confined to one package, and fitting has a fallback without them."""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesnb
from bayesnb import BayesianNB, BayesNBWarning
from tests.helpers import SEED

PRIVATE = r"numba|llvmlite|nutpie\.(_lib|compile_pymc\b)|pytensor\.link|jit_fn|get_arrow_trace"


@pytest.fixture
def table(rng):
    y = np.arange(60) % 2
    return pd.DataFrame({"a": rng.normal(2 * y), "b": rng.normal(size=60)}), y


def test_private_interfaces_appear_only_in_compiled_package():
    package = Path(bayesnb.__file__).parent
    directories = {path.parent for path in package.rglob("*.py") if re.search(PRIVATE, path.read_text())}
    assert directories == {package / "inference" / "compiled"}


@pytest.mark.slow
def test_missing_private_interface_falls_back_to_same_posterior(table, monkeypatch):
    native = BayesianNB(random_state=SEED).fit(*table)
    monkeypatch.delitem(sys.modules, "bayesnb.inference.compiled.native")
    monkeypatch.delattr("numba.core.codegen.JITCPUCodegen")
    fallback = BayesianNB(random_state=SEED).fit(*table)

    assert "slow_compiler" not in {finding.kind for finding in native.diagnostics_}
    (note,) = (finding for finding in fallback.diagnostics_ if finding.kind == "slow_compiler")
    assert note.level == "note"
    assert "JITCPUCodegen" in note.message
    assert fallback.diagnostics_.converged
    first, second = (np.log(model.idata_.posterior["separation"]) for model in (native, fallback))
    np.testing.assert_allclose(first.mean(("chain", "draw")), second.mean(("chain", "draw")), atol=0.15)
    np.testing.assert_allclose(first.std(("chain", "draw")), second.std(("chain", "draw")), rtol=0.1)
    np.testing.assert_allclose(native.predict_proba(table[0]), fallback.predict_proba(table[0]), atol=0.01)


def test_convergence_warning_names_parameter(table):
    with pytest.warns(BayesNBWarning, match=r"bulk ESS of (\w+\[[ab]\]|spread_alike|separation_\w+) is"):
        BayesianNB(draws=20, random_state=SEED).fit(*table)
