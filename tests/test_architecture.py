"""Imports follow the layer order, and external families and sources can be registered."""

import ast
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesnb
from bayesnb import InputError, plots
from bayesnb.families import FAMILIES, common
from bayesnb.families.base import Block, Family
from bayesnb.sources.base import Evidence, Source, SourceFit
from bayesnb.sources.registry import SOURCE_TYPES
from tests.helpers import fit_model

PACKAGE = Path(bayesnb.__file__).parent
# Each layer may import only from earlier layers.
LAYER_ORDER = [
    *("utils", "data", "reading", "weighting", "priors", "families", "preprocessing", "inference", "sources"),
    *("stacking", "prediction", "diagnostics", "fitting", "export", "persistence", "inspection", "estimator"),
    *("evaluation", "plots", "report", "cli"),
]
PRIVATE_INTERFACES = ("numba", "nutpie.compile_pymc", "pytensor.graph", "pytensor.link")


def iter_imports(path):
    """Yield the names that the module imports at run time."""
    tree = ast.parse(path.read_text("utf-8"))
    tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING")]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{name.name}" for name in node.names)
        elif isinstance(node, ast.Import):
            yield from (name.name for name in node.names)


def get_layer(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_imports_follow_layer_order():
    sources = [path for path in PACKAGE.rglob("*.py") if not get_layer(path).startswith("__")]
    assert {get_layer(path) for path in sources} == set(LAYER_ORDER)
    backwards = [
        (path.relative_to(PACKAGE).as_posix(), name)
        for path in sources
        for name in iter_imports(path)
        if name.startswith("bayesnb.") and name.split(".")[1] in LAYER_ORDER[LAYER_ORDER.index(get_layer(path)) + 1 :]
    ]
    assert backwards == []


def test_modules_have_no_import_cycle():
    """Imports for type checking count too."""
    paths = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
    graph = {}
    for module, path in paths.items():
        nodes = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
        imported = {
            name for node in nodes for alias in node.names for name in (node.module, f"{node.module}.{alias.name}")
        }
        graph[module] = imported & paths.keys()
    assert set(TopologicalSorter(graph).static_order()) == paths.keys()


def test_private_interfaces_are_imported_by_one_package():
    directories = {
        path.parent
        for path in PACKAGE.rglob("*.py")
        for name in iter_imports(path)
        if name.startswith(PRIVATE_INTERFACES)
    }
    assert directories == {PACKAGE / "inference" / "compiled"}


@dataclass(frozen=True)
class WaitingBlock(Block):
    """Exponential waiting times, implementing only the required interface."""

    name = "waiting"

    def add_to_model(self, hyper):
        return {"rate": pm.Gamma("waiting_rate", 1, 1, dims=("class", self.dimension))}

    def add_likelihood(self, parameters, rows):
        observed_indices, labels, column_indices, weights = common.find_uncensored_values(rows)
        common.add_observed(
            "x_waiting",
            pm.Exponential,
            {"lam": parameters["rate"][labels, column_indices]},
            rows.values[observed_indices],
            weights,
        )

    def compute_log_density(self, draws, values, columns=slice(None)):
        rate = draws["rate"][:, None, columns]
        return common.zero_missing_values(np.log(rate) - rate * values[:, columns, None], values[:, columns])

    def simulate_values(self, draws, labels, rng):
        return rng.exponential(1 / draws["rate"][labels])

    def compute_variables(self, draws):
        return dict.fromkeys(("mean", "sd"), (("class", self.dimension), 1 / draws["rate"]))

    def draw_from_prior(self, hyper, count, rng):
        return {"rate": rng.gamma(1, size=(*self.observed_count.shape, count))}


@dataclass(frozen=True)
class Waiting(Family):
    name = "waiting"
    block_type = WaitingBlock

    @staticmethod
    def is_outside_support(values):
        return values < 0


@pytest.mark.slow
def test_external_family_fits_predicts_and_plots(rng, monkeypatch):
    monkeypatch.setitem(FAMILIES, Waiting.name, Waiting)
    y = np.arange(80) % 2
    X = {"wait": rng.exponential(1 + 3 * y), "size": rng.normal(y)}
    model = fit_model(X, y, families={"wait": "waiting"})
    assert model.families_["wait"] == "waiting"
    for label in (0, 1):
        exact = stats.invgamma(1 + 40, scale=1 + X["wait"][y == label].sum())
        drawn = model.idata_["posterior"]["mean"].sel({"class": label, "feature": "wait"})
        assert (drawn.mean(), drawn.std()) == pytest.approx((exact.mean(), exact.std()), rel=0.06)
    short, long = model.predict_proba({"wait": [0.2, 8], "size": [np.nan] * 2})[:, 1]
    assert short < 0.4 < 0.8 < long
    assert "wait" in str(model)
    for ax in (plots.density(model, "wait"), plots.decision_map(model, "wait", "size"), plots.separation(model)):
        assert ax.has_data()
        plt.close(ax.figure)


@dataclass(frozen=True)
class ParitySource(Source):
    """Beta-Bernoulli evidence from the parity of the number of positive values, which no column shows alone."""

    counts: np.ndarray  # (class, parity)
    coefficients: np.ndarray  # (class, parity, draw): deviations of the log probabilities from their mean
    mean_log_probabilities: np.ndarray
    column_indices: np.ndarray

    name = "parity"

    @staticmethod
    def encode_parity(rows):
        parity = (rows.values > 0).sum(axis=1) % 2
        return np.eye(2)[parity] * ~np.isnan(rows.values).any(axis=1, keepdims=True)

    @classmethod
    def fit(cls, context):
        rows = context.effective_weights.rows
        counts = 1 + (np.eye(context.class_count)[rows.labels].T * rows.weights) @ cls.encode_parity(rows)
        gammas = np.random.default_rng(context.seed).gamma(
            counts[..., None], size=(*counts.shape, context.sampling.total_draws)
        )
        logs = np.log(gammas / gammas.sum(axis=1, keepdims=True))
        mean = logs.mean(axis=-1)
        return SourceFit((cls(counts, logs - mean[..., None], mean, np.arange(rows.values.shape[1])),))

    def compute_evidence(self, rows):
        parity = self.encode_parity(rows)
        return Evidence.from_terms(self.mean_log_probabilities @ parity.T, parity[None], self.coefficients)

    def compute_loo_evidence(self, rows, observed_masks):
        parity, removed = self.encode_parity(rows), np.eye(len(self.counts))[rows.labels].T * rows.loo_weights
        evidence = np.log((self.counts @ parity.T - removed) / (self.counts.sum(axis=1, keepdims=True) - removed))
        return np.array([evidence * mask.all(axis=1) for mask in observed_masks])


def test_external_source_is_weighted_and_explained_but_omitted_from_novelty(rng, monkeypatch, tmp_path):
    X = rng.normal(size=(400, 6))
    y = (X > 0).sum(axis=1) % 2
    baseline = fit_model(X[:150], y[:150], families=None)
    monkeypatch.setitem(SOURCE_TYPES, "parity", ParitySource)
    model = fit_model(X[:150], y[:150], families=None)
    assert baseline.score(X[150:], y[150:]) < 0.65 < 0.95 < model.score(X[150:], y[150:])
    weights = model.idata_["posterior"]["evidence_weight"].mean(("chain", "draw"))
    assert weights.idxmax("source") == "parity"
    log_odds = np.diff(np.log(model.predict_draws(X[:3])), axis=-1)
    np.testing.assert_allclose(np.diff(model.explain_draws(X[:3]).sum("column"), axis=-1), log_odds, atol=1e-3)
    np.testing.assert_array_equal(model.novelty(X[150:]), baseline.novelty(X[150:]))
    with pytest.raises(InputError, match=r"'parity'.*defined outside bayesnb"):
        model.save(tmp_path / "model.nc")
