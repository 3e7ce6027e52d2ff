"""Measure the time and peak memory of every method, option and command, on five kinds of table at two sizes.

Pass keys of `SHAPES` as arguments to run only those.
"""

import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesnb import BayesianNB, Belief, InputError, load
from benchmarks import meter, synthetic

type Jobs = Iterator[tuple[str, Callable[[], Any]]]

SHAPES = {  # the arguments of `synthetic.make_table`, at 10% and at full size
    "small": ((15, 4), (150, 4)),
    "tall": ((100_000, 20), (1_000_000, 20)),
    "wide": ((200, 500), (200, 5_000)),
    "100-class": ((2_000, 20, 10), (2_000, 20, 100)),
    "categorical": ((10_000, 20, 3, 5), (100_000, 20, 3, 5)),
}
OPTIONS = {  # fitted on the small table only
    "plain": {"families": None, "dependence": "none"},
    "calibrate=False": {"calibrate": False},
    "a belief": {"priors": {"x0": [Belief(mean=(-2, 2), sd=(0.5, 2)), None, None]}},
    **{family: {"families": family} for family in ("lognormal", "power", "count", "student_t")},
    "sampler=full": {"sampler": "full"},
}
PREDICTION_METHODS = (
    *("predict", "predict_proba", "predict_log_proba", "predict_interval", "predict_set", "decide", "uncertainty"),
    *("score_samples", "novelty", "sensitivity", "encode", "estimate_shares"),
)
PREDICTED_ROWS, EXPLAINED_ROWS = 10_000, 10  # above these, the cost is linear in the row count


def iter_method_jobs(X: pd.DataFrame, y: np.ndarray, options: dict[str, Any], directory: Path) -> Jobs:
    model = BayesianNB(random_state=0, **options)
    yield "fit", partial(model.fit, X, y)
    for name in PREDICTION_METHODS:
        yield name, partial(getattr(model, name), X[:PREDICTED_ROWS])
    for name in ("predict_draws", "explain"):
        yield name, partial(getattr(model, name), X[:EXPLAINED_ROWS])
    yield "predict_groups", partial(model.predict_groups, X[:PREDICTED_ROWS], np.arange(len(X))[:PREDICTED_ROWS] // 5)
    yield "next_measurement", partial(model.next_measurement, X[:EXPLAINED_ROWS].assign(x0=np.nan, x1=np.nan))
    yield "likelihood_ratios", partial(model.likelihood_ratios, "x0")
    yield "posterior_of", partial(model.posterior_of, ["x0"])
    yield "priors_", lambda: model.priors_
    yield "with_class_prior", partial(model.with_class_prior, [1] * len(model.classes_))
    yield "str", model.__str__
    yield "idata_", lambda: model.idata_
    for name in ("summary", "loo", "extend_idata"):
        yield name, getattr(model, name)
    if len(X) <= 2_000:
        yield "to_pymc", model.to_pymc
    yield "save", partial(model.save, directory / "model.nc")
    yield "load", partial(load, directory / "model.nc")
    if model.can_stream:
        yield "partial_fit", partial(model.partial_fit, X, y)
    yield "fit, groups", partial(model.fit, X, y, groups=np.arange(len(y)) // 5)


def iter_option_jobs(X: pd.DataFrame, y: np.ndarray) -> Jobs:
    for name, options in OPTIONS.items():
        values = {"lognormal": np.exp(X), "count": np.exp(X).round()}.get(name, X)
        yield f"fit, {name}", partial(BayesianNB(random_state=0, **options).fit, values, y)


def iter_command_jobs(directory: Path, with_refits: bool) -> Iterator[tuple[str, tuple[Any, ...]]]:
    table, model = directory / "table.csv", directory / "model.nc"
    yield "bayesnb fit", ("fit", table, "--target", "class", "-o", model)
    yield "bayesnb predict", ("predict", model, table, "-o", directory / "predictions.csv")
    if with_refits:
        yield "bayesnb evaluate", ("evaluate", table, "--target", "class")
        yield "bayesnb report", ("report", model, table, "-o", directory / "report.html")


def iter_costs(kind: str, shape: tuple[int, ...]) -> Iterator[tuple[str, meter.Cost]]:
    warnings.simplefilter("ignore")
    X, y = synthetic.make_table(*shape)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for _, warm_up in iter_method_jobs(*synthetic.make_table(30, 3, 3, *shape[3:]), {}, directory):
            warm_up()
        for job, function in iter_method_jobs(X, y, {}, directory):
            with suppress(InputError):  # a documented limit is exceeded; the job has no result
                yield job, meter.measure_call(function)
        if kind == "small":
            yield from ((job, meter.measure_call(function)) for job, function in iter_option_jobs(X, y))
        X.assign(**{"class": y}).to_csv(directory / "table.csv", index=False, float_format="%.6g")
        for job, arguments in iter_command_jobs(directory, with_refits=X.size <= 200_000):
            yield job, meter.measure_process(sys.executable, "-m", "bayesnb", *arguments)


def measure_table(kind: str, shape: tuple[int, ...]) -> pd.DataFrame:
    return pd.DataFrame({job: asdict(cost) for job, cost in iter_costs(kind, shape)}).T


def main() -> None:
    # A new process for each table, because reuse of freed memory would understate the next table's peak.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for kind in sys.argv[1:] or SHAPES:
            tables = {str(shape): pool.submit(measure_table, kind, shape).result() for shape in SHAPES[kind]}
            print(f"\n{kind}\n{pd.concat(tables, axis=1).to_string(float_format='{:.2f}'.format)}", flush=True)


if __name__ == "__main__":
    main()
