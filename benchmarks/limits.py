"""Run inputs at and just above each documented limit, in a subprocess with a memory limit and a timeout."""

import resource
import subprocess
import sys
import time
from functools import partial

import numpy as np

from bayesnb import BayesianNB, InputError
from bayesnb.utils import limits
from benchmarks import synthetic

MAX_MEMORY_BYTES, TIMEOUT_SECONDS = 8 * 2**30, 150
DRAWS = BayesianNB().chains * BayesianNB().draws
PREDICTED_VALUES_PER_ROW = DRAWS * 2  # with two classes
EXPLAINED_VALUES_PER_ROW = PREDICTED_VALUES_PER_ROW * 5  # with four columns and the class prior


def fit_and_predict(X, y, weights=None, **settings):
    return BayesianNB(random_state=0, **settings).fit(X, y, weights).predict_proba(X[:10])


def fit_levels(count: int):
    codes = np.arange(3 * count) // 3
    return fit_and_predict(codes[:, None], np.arange(len(codes)) % 2, families="categorical")


def fit_large_posterior(value_count: int):
    class_count = 100
    return fit_and_predict(*synthetic.make_table(300, value_count // (DRAWS * class_count), class_count))


def request_draws(method: str, values_per_row: int, value_count: int):
    X, y = synthetic.make_table(100, 4, 2)
    return getattr(BayesianNB(random_state=0).fit(X, y), method)(np.zeros((value_count // values_per_row, 4)))


def simulate_replicates(value_count: int):
    row_count = 1000
    return (
        BayesianNB(random_state=0)
        .fit(*synthetic.make_table(row_count, value_count // (DRAWS * row_count), 2))
        .extend_idata()
    )


CASES = {  # the limit, the increment that exceeds it, and a function of the input size
    "classes": (limits.MAX_CLASSES, 1, lambda count: fit_and_predict(*synthetic.make_table(3 * count, 4, count))),
    "columns": (limits.MAX_COLUMNS, 1, lambda count: fit_and_predict(*synthetic.make_table(10, count, 2))),
    "levels": (limits.MAX_LEVELS, 1, fit_levels),
    "posterior": (limits.MAX_STORED_DRAWS, DRAWS * 100, fit_large_posterior),  # one more column of 100 classes
    "predict_draws": (
        limits.MAX_STORED_DRAWS,
        PREDICTED_VALUES_PER_ROW,
        partial(request_draws, "predict_draws", PREDICTED_VALUES_PER_ROW),
    ),
    "explain_draws": (
        limits.MAX_STORED_DRAWS,
        EXPLAINED_VALUES_PER_ROW,
        partial(request_draws, "explain_draws", EXPLAINED_VALUES_PER_ROW),
    ),
    "extend_idata": (limits.MAX_STORED_DRAWS, DRAWS * 1000, simulate_replicates),  # one more column of 1,000 rows
    "magnitude": (
        limits.MAX_MAGNITUDE,
        1e90,
        lambda size: fit_and_predict(size * np.linspace(0, 1, 20)[:, None], [0, 1] * 10),
    ),
    "weight": (1e12, 1e3, lambda size: fit_and_predict(*synthetic.make_table(20, 2, 2), np.full(20, size))),
}


def run_case(name: str, is_over: bool) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    limit, step, run_at_size = CASES[name]
    start = time.perf_counter()
    try:
        run_at_size(limit + step * is_over)
        outcome = "done"
    except InputError:
        outcome = "rejected"
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"{outcome} in {time.perf_counter() - start:.1f} s, {peak_megabytes:,.0f} MB")


def main() -> None:
    for name in sys.argv[1:] or CASES:
        for is_over in (False, True):
            script = f"from benchmarks.limits import run_case; run_case({name!r}, {is_over})"
            command = [sys.executable, "-W", "ignore", "-c", script]
            try:
                process = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False)
                outcome = process.stdout.strip() or f"failed: {process.stderr.strip().splitlines()[-1]}"
            except subprocess.TimeoutExpired:
                outcome = f"timed out after {TIMEOUT_SECONDS} s"
            print(f"{name}, {'over' if is_over else 'under'}: {outcome}", flush=True)


if __name__ == "__main__":
    main()
