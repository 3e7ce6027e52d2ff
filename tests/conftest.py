import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bayesnb import BayesianNB, BayesNBWarning
from tests.helpers import SEED

MODELS = Path(__file__).parent.parent / "models"


def is_allowed(warning, allowed):
    """Return whether `allowed` lists the warning's kind or, if it has no kind, a regex that matches its text."""
    if not isinstance(warning, BayesNBWarning):
        return False
    if (kind := getattr(warning, "kind", None)) is not None:
        return kind in allowed
    return any(re.search(pattern, str(warning)) for pattern in allowed)


def check_warnings(item):
    """Wrap a test phase, and fail on any BayesNBWarning that the test's `allow_warnings` markers do not list."""
    allowed = [entry for marker in item.iter_markers("allow_warnings") for entry in marker.args]
    if not allowed:
        return (yield)
    with warnings.catch_warnings(record=True, action="always", category=BayesNBWarning) as records:
        result = yield
    if unexpected := [record.message for record in records if not is_allowed(record.message, allowed)]:
        lines = [f"kind={getattr(warning, 'kind', None)!r}: {warning}" for warning in unexpected]
        pytest.fail("\n".join([f"Warnings not in allow_warnings{tuple(allowed)}:", *lines]), pytrace=False)
    return result


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_setup(item):
    return (yield from check_warnings(item))


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item):
    return (yield from check_warnings(item))


@pytest.fixture(scope="session")
def global_seed():
    """The samplers' seed, from the environment variable BAYESNB_TEST_SEED (default 0)."""
    return SEED


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def students():
    X = pd.read_csv(MODELS / "students.csv")
    return X, X.pop("性别")


@pytest.fixture
def penguins():
    X = pd.read_csv(MODELS / "penguins.csv")
    return X, X.pop("species")


@pytest.fixture(scope="session")
def make_mixed():
    """Return a factory of three-class tables with one column per family and missing values."""

    def make_table(row_count=60, seed=0, missing_fraction=0.1):
        rng = np.random.default_rng(seed)
        codes = np.arange(row_count) % 3
        height = rng.normal(165 + 5 * codes, 5 + codes)
        X = pd.DataFrame(
            {
                "height": height,
                "weight": 0.8 * height - 70 + rng.normal(0, 3, row_count),
                "income": rng.lognormal(9 + 0.4 * codes, 0.9),
                "visits": rng.poisson(1 + codes).astype(float),
                "ward": np.array(["east", "north", "west"])[(codes + (rng.random(row_count) < 0.4)) % 3],
                "smoker": (rng.random(row_count) < 0.25 + 0.2 * codes).astype(float),
            }
        )
        return X.mask(rng.random(X.shape) < missing_fraction), pd.Series(np.array([*"abc"])[codes], name="group")

    return make_table


@pytest.fixture
def mixed(make_mixed):
    return make_mixed()


@pytest.fixture(scope="session")
def fitted(make_mixed, global_seed):
    return BayesianNB(random_state=global_seed).fit(*make_mixed())
