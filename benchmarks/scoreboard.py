"""Compare held-out log loss with scikit-learn's on two suites, and report convergence, sets, novelty and time."""

import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayesnb import BayesianNB
from benchmarks import tables
from benchmarks.peers import BASELINES

MODEL_SETTINGS = {"default": {}, "plain": {"families": None, "dependence": "none"}}
LOSS_OFFSET = 0.02  # added to both losses of a ratio, so that tables with near-zero loss don't dominate it


def compute_metrics(probabilities: np.ndarray, classes: np.ndarray, y: np.ndarray) -> dict[str, float]:
    accuracy = np.mean(classes[probabilities.argmax(axis=1)] == y)
    return {
        "log loss": -np.log(probabilities[classes == y[:, None]].clip(min=1e-6)).mean(),
        "accuracy": accuracy,
        "overconfidence": probabilities.max(axis=1).mean() - accuracy,
    }


def compute_set_metrics(sets: np.ndarray, classes: np.ndarray, y: np.ndarray) -> dict[str, float]:
    return {"set coverage": (sets & (classes == y[:, None])).any(axis=1).mean(), "set size": sets.sum(axis=1).mean()}


def score_model(split: tables.Split, arguments: dict[str, Any]) -> dict[str, float]:
    start = time.perf_counter()
    model = BayesianNB(random_state=0, **arguments).fit(split.X, split.y)
    probabilities = model.predict_proba(split.X_test)
    seconds = time.perf_counter() - start
    warning_kinds = {finding.kind for finding in model.diagnostics_ if finding.level == "warning"}
    return {
        "seconds": seconds,
        "converged": model.diagnostics_.converged,
        "no warning": not warning_kinds,
        "outlier warning": bool(warning_kinds & {"wild_value", "gap_code"}),
        "groups inferred": bool(warning_kinds & {"close_rows", "subject_column"}),
        "novelty under 0.05": np.mean(model.novelty(split.X_test) < 0.05),
        **compute_metrics(probabilities, model.classes_, split.y_test),
        **compute_set_metrics(model.predict_set(split.X_test), model.classes_, split.y_test),
    }


def score_baseline(split: tables.Split, create_baseline: Callable[[np.ndarray], Any]) -> dict[str, float]:
    start = time.perf_counter()
    model = create_baseline(split.y).fit(split.X, split.y)
    probabilities = model.predict_proba(split.X_test)
    return {"seconds": time.perf_counter() - start, **compute_metrics(probabilities, model.classes_, split.y_test)}


def report_suite(suite: str) -> None:
    records = []
    for split in tables.iter_splits(suite):
        scores = {name: score_model(split, arguments) for name, arguments in MODEL_SETTINGS.items()}
        scores |= {name: score_baseline(split, create_baseline) for name, create_baseline in BASELINES.items()}
        records += [
            {"table": split.table, "size": split.size, "model": name} | metrics for name, metrics in scores.items()
        ]
    results = pd.DataFrame(records)
    means = results.drop(columns=["table", "size"]).set_index("model").astype(float).groupby("model", sort=False).mean()
    print(f"\n{suite}\n{means.round(3).T.to_string()}")

    log_losses = np.log(results.pivot_table("log loss", ["table", "size"], "model") + LOSS_OFFSET)
    for name in MODEL_SETTINGS:
        log_ratios = log_losses[list(BASELINES)].rsub(log_losses[name], axis=0)
        print(f"\n{name}: log loss / baseline's, and the tables where the baseline is better")
        for baseline, by_table in np.exp(log_ratios.groupby("table").mean()).items():
            print(f"  {baseline}: {np.exp(log_ratios[baseline].mean()):.3f}", by_table[by_table > 1].round(2).to_dict())


def warm_up() -> None:
    """Compile the models, so that timings exclude compilation."""
    small_table = {"visits": [0, 3, 1, 4], "size": [1.5, 2, 3, 5], "kind": [*"abab"]}
    BayesianNB(families={"visits": "count"}).fit(small_table, [*"xxyy"])
    BayesianNB().fit(np.random.default_rng(0).normal(size=(40, 60)), np.arange(40) % 2)


def main() -> None:
    warnings.simplefilter("ignore")
    warm_up()
    for suite in sys.argv[1:] or tables.SUITES:
        report_suite(suite)


if __name__ == "__main__":
    main()
