"""Time the quadrature sampler for many Gaussian columns, and check its agreement with joint NUTS."""

import time
from unittest.mock import patch

import numpy as np

from bayesnb import BayesianNB
from bayesnb.inference.quadrature import marginal

INFORMATIVE_COLUMNS = 20


def make_table(row_count: int, column_count: int) -> tuple[np.ndarray, np.ndarray]:
    y = np.arange(row_count) % 2
    X = np.random.default_rng(0).normal(size=(row_count, column_count))
    X[:, :INFORMATIVE_COLUMNS] += y[:, None]
    return X, y


def fit_plain_model(X: np.ndarray, y: np.ndarray) -> BayesianNB:
    return BayesianNB(families=None, dependence="none", random_state=0).fit(X, y)


def report_agreement() -> None:
    """Print differences of posterior means in Monte Carlo standard errors. Their root mean square should be near 1."""
    X, y = make_table(200, 300)
    names = [
        "spread_alike",
        "separation_level",
        "separation_variety",
        "separation",
        "typical_spread",
        "centre",
        "mean",
        "sd",
    ]
    quadrature_model = fit_plain_model(X, y)
    with patch.object(marginal, "MIN_QUADRATURE_COLUMNS", np.inf):
        joint_model = fit_plain_model(X, y)
    for name in names:
        quadrature_summary, joint_summary = (model.summary(name) for model in (quadrature_model, joint_model))
        errors = (
            (quadrature_summary["mean"] - joint_summary["mean"])
            / joint_summary["sd"]
            / np.sqrt(1 / quadrature_summary["ess_bulk"] + 1 / joint_summary["ess_bulk"])
        )
        print(f"{name:20} root mean square {np.sqrt((errors**2).mean()):.2f}, largest {errors.abs().max():.1f}")
    max_difference = np.abs(quadrature_model.predict_proba(X) - joint_model.predict_proba(X)).max()
    print(f"Probabilities differ by at most {max_difference:.4f}.")


def report_fit_times() -> None:
    for row_count, column_count in ((200, 50), (200, 500), (200, 5000), (80, 12_000)):
        X, y = make_table(row_count, column_count)
        start = time.perf_counter()
        model = fit_plain_model(X, y)
        seconds = time.perf_counter() - start
        print(f"{row_count} × {column_count}: {seconds:.1f} s, converged: {model.diagnostics_.converged}")


if __name__ == "__main__":
    report_agreement()
    report_fit_times()
