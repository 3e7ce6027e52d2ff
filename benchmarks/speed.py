"""Time bayesnb against a hand-written PyMC model with the same chains and draws, and against other baselines."""

import compileall
import os
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import arviz as az
import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB

import bayesnb
from bayesnb import BayesianNB
from bayesnb.report import write_report
from benchmarks import meter, synthetic, tables
from benchmarks.baseline import HandwrittenModel
from benchmarks.peers import BASELINES
from benchmarks.scoreboard import MODEL_SETTINGS, warm_up

PLAIN = MODEL_SETTINGS["plain"]  # the model that the baseline writes by hand
REPEAT_TIMEOUT_SECONDS = 10  # total run time after which a function is not repeated
FIRST_PREDICTION_SCRIPT = """
import pandas as pd
from {module} import {name}
X = pd.read_csv({path!r})
y = X.pop("class")
{name}(**{settings}).fit(X, y).predict_proba(X)
"""


def measure_median_seconds(function: Callable[[], Any]) -> float:
    """Return the median time of five runs, or of fewer if they exceed `REPEAT_TIMEOUT_SECONDS` in total."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < REPEAT_TIMEOUT_SECONDS:
        times.append(meter.measure_seconds(function))
    return median(times)


def format_speedup(title: str, model_seconds: float, baseline_seconds: float) -> str:
    return f"{title}: {model_seconds:.3g} s against {baseline_seconds:.3g} s, {baseline_seconds / model_seconds:.3g}×"


def compute_min_ess(model: Any) -> float:
    ess = az.ess(model.idata_, var_names=["proportion", "mean", "sd"], method="bulk")
    return min(float(values.min()) for values in ess.data_vars.values())


def time_refits() -> Iterator[str]:
    named_tables = {name: tables.load_table(name) for name in ("iris", "breast_cancer", "tissue_genes")}
    for name, (X, y) in (named_tables | {"10,000 × 20": synthetic.make_table(10_000, 20)}).items():
        models = BayesianNB(random_state=0, **PLAIN), HandwrittenModel()
        for model in models:  # the hand-written model compiles for each count of classes and columns
            model.fit(*synthetic.make_table(30, X.shape[1], len(set(y))))
        times = [measure_median_seconds(partial(model.fit, X, y)) for model in models]
        rates = (compute_min_ess(model) / seconds for model, seconds in zip(models, times, strict=True))
        yield format_speedup(f"Refit, {name}", *times) + "; ESS per second: {:,.0f} against {:,.0f}".format(*rates)
        if name == "breast_cancer":
            yield format_speedup(
                "predict_proba, breast_cancer",
                *(measure_median_seconds(partial(estimator.predict_proba, X)) for estimator in models),
            )


def time_new_shape() -> Iterator[str]:
    X, y = tables.load_table("wine")
    yield format_speedup(
        "A new shape, wine",
        *(
            meter.measure_seconds(partial(estimator.fit, X, y))
            for estimator in (BayesianNB(**PLAIN), HandwrittenModel())
        ),
    )


def time_new_process(directory: Path) -> Iterator[str]:
    def time_cold_and_warm(title: str, module: str, name: str, settings: dict[str, Any]) -> tuple[float, float]:
        caches = {"BAYESNB_CACHE": directory / title, "NUMBA_CACHE_DIR": directory / title}
        environment = os.environ | caches | {"PYTENSOR_FLAGS": f"base_compiledir={directory / title}"}
        script = FIRST_PREDICTION_SCRIPT.format(
            module=module, name=name, settings=settings, path=str(tables.ensure_csv("iris"))
        )
        run = partial(meter.measure_process, sys.executable, "-c", script, env=environment)
        return meter.measure_seconds(run), measure_median_seconds(run)

    baseline_seconds = time_cold_and_warm("hand", "benchmarks.baseline", "HandwrittenModel", {})
    for title, settings in MODEL_SETTINGS.items():
        model_seconds = time_cold_and_warm(title, "bayesnb", "BayesianNB", settings)
        for caches, *pair in zip(("cold", "warm"), model_seconds, baseline_seconds, strict=True):
            yield format_speedup(f"A new process, {title}, {caches} caches", *pair)


def compare_times(title: str, run_model: Callable[[], Any], run_baseline: Callable[[], Any]) -> str:
    return format_slowdown(title, measure_median_seconds(run_model), measure_median_seconds(run_baseline))


def format_slowdown(title: str, model_seconds: float, baseline_seconds: float) -> str:
    ratio = model_seconds / baseline_seconds
    return f"{title}: {model_seconds:.3g} s against {baseline_seconds:.3g} s, {ratio:.3g} times as long"


def create_fit_predict_job(model: Any, table: tuple[Any, Any]) -> Callable[[], Any]:
    return lambda: model.fit(*table).predict_proba(table[0])


def time_wide_tables() -> Iterator[str]:
    model, wide_table = BayesianNB(random_state=0), synthetic.make_table(80, 12_000, 2)
    yield f"80 × 12,000, memory: {meter.measure_call(create_fit_predict_job(model, wide_table)).megabytes:.0f} MB"
    logistic = BASELINES["tuned logistic"](wide_table[1])
    yield compare_times(
        "80 × 12,000, against tuned logistic",
        *(create_fit_predict_job(estimator, wide_table) for estimator in (model, logistic)),
    )
    jobs = (create_fit_predict_job(model, synthetic.make_table(200, columns)) for columns in (5_000, 500))
    yield compare_times("200 × 5,000, against 200 × 500", *jobs)


def time_against_forest() -> Iterator[str]:
    """Fit and predict each split once with each model, in turn."""
    small_splits = [split for suite in tables.SUITES for split in tables.iter_splits(suite)][:: len(tables.SEEDS)]
    medium_splits = [split for split in tables.iter_medium_splits() if split.size == 2000]

    def time_split(model: Any, split: tables.Split) -> float:
        return meter.measure_seconds(lambda: model.fit(split.X, split.y).predict_proba(split.X_test))

    seconds_by_size = defaultdict(list)
    for split in small_splits + medium_splits:
        models = BayesianNB(random_state=0), BASELINES["random forest"](split.y)
        seconds_by_size[split.size].append([time_split(model, split) for model in models])
    for size, seconds in sorted(seconds_by_size.items()):
        yield format_slowdown(f"Fit and predict, {size} rows, against the forest", *np.mean(seconds, axis=0))


def time_bulk_predictions() -> Iterator[str]:
    X, y = synthetic.make_table(202_000, 17, 2)
    pairs = {
        "default, against the forest on all cores": (
            BayesianNB(random_state=0),
            RandomForestClassifier(200, n_jobs=-1),
        ),
        "plain, against GaussianNB": (BayesianNB(random_state=0, **PLAIN), GaussianNB()),
    }
    for title, models in pairs.items():
        jobs = (partial(model.fit(X[:2000], y[:2000]).predict_proba, X[2000:]) for model in models)
        yield compare_times(f"predict_proba on 200,000 × 17, {title}", *jobs)


def time_many_classes() -> Iterator[str]:
    model = BayesianNB(random_state=0)
    jobs = (create_fit_predict_job(model, synthetic.make_table(3 * count, 10, count)) for count in (300, 100))
    yield compare_times("Fit and predict, 300 classes of 3 rows, against 100", *jobs)


def time_reports(directory: Path) -> Iterator[str]:
    report_tables = [synthetic.make_table(500, columns, 2) for columns in (500, 30)]
    jobs = [
        partial(write_report, BayesianNB(random_state=0).fit(*table), *table, directory / "report.html")
        for table in report_tables
    ]
    yield compare_times("A report on 500 × 500, against 500 × 30", *jobs)


def time_million_rows(directory: Path) -> Iterator[str]:
    (X, y), model = synthetic.make_table(1_000_000, 20), BayesianNB(random_state=0)
    yield compare_times(
        "Fit, 1,000,000 × 20, against GaussianNB", partial(model.fit, X, y), partial(GaussianNB().fit, X, y)
    )
    X.assign(**{"class": y}).to_csv(table := directory / "million.csv", index=False, float_format="%.6g")
    run, model_path = partial(meter.measure_process, sys.executable, "-m", "bayesnb"), directory / "million.nc"
    fit, predict = (
        run("fit", table, "--target", "class", "-o", model_path),
        run("predict", model_path, table, "-o", directory / "out.csv"),
    )
    ratio = predict.seconds / fit.seconds
    yield f"bayesnb predict on them: {predict}; against bayesnb fit: {fit}; {ratio:.3g} times as long"


def time_commands(directory: Path) -> Iterator[str]:
    BayesianNB().fit(*tables.load_table("iris")).save(directory / "iris.nc")
    run = partial(meter.measure_process, sys.executable)
    model_seconds = measure_median_seconds(
        partial(run, "-m", "bayesnb", "predict", directory / "iris.nc", tables.ensure_csv("iris"))
    )
    import_seconds = measure_median_seconds(partial(run, "-c", "import pandas, xarray, sklearn"))
    ratio = model_seconds / import_seconds
    yield f"bayesnb predict, iris: {model_seconds:.3g} s, {ratio:.2f} of importing pandas, xarray and scikit-learn"
    yield f"bayesnb --help: {measure_median_seconds(partial(run, '-m', 'bayesnb', '--help')):.3g} s"


def main() -> None:
    compileall.compile_dir(Path(bayesnb.__file__).parent, quiet=1)  # match the bytecode of an installed package
    warnings.simplefilter("ignore")
    warm_up()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        sections = {
            "refits": time_refits(),
            "shape": time_new_shape(),
            "process": time_new_process(directory),
            "forest": time_against_forest(),
            "classes": time_many_classes(),
            "wide": time_wide_tables(),
            "predictions": time_bulk_predictions(),
            "million": time_million_rows(directory),
            "reports": time_reports(directory),
            "commands": time_commands(directory),
        }
        for section in sys.argv[1:] or sections:
            for line in sections[section]:
                print(line, flush=True)


if __name__ == "__main__":
    main()
