"""Measure informative priors, novelty, leave-one-out accuracy and report time, each on suitable tables."""

import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayesnb
from bayesnb import BayesianNB, Belief
from bayesnb.report import write_report
from benchmarks import meter, synthetic, tables
from benchmarks.simulation import GaussianClasses, compute_model_loss


def derive_beliefs(X: pd.DataFrame, y: np.ndarray) -> dict[str, dict[str, Belief]]:
    """Derive correct but weak priors: each class's mean within half an sd, and its sd within a factor of 1.5."""
    return {
        name: {
            label: Belief(mean=(mean - sd / 2, mean + sd / 2), sd=(sd / 1.5, sd * 1.5))
            for label, (mean, sd) in column.groupby(y).agg(["mean", "std"]).iterrows()
        }
        for name, column in X.select_dtypes("number").items()
    }


def measure_belief_gain() -> Iterator[str]:
    """Beliefs come from half of the held-out rows, and are scored on the other half."""
    for name in ("iris", "penguins", "pima", "wine"):
        losses = []
        for split in (tables.make_split(name, 6, seed) for seed in range(10)):
            priors = derive_beliefs(split.X_test[::2], split.y_test[::2])
            models = (
                BayesianNB(priors=model_priors, random_state=0).fit(split.X, split.y) for model_priors in (priors, None)
            )
            losses.append([compute_model_loss(model, split.X_test[1::2], split.y_test[1::2]) for model in models])
        yield "Log loss on six rows of {}, with beliefs and without: {:.3f}, {:.3f}".format(name, *np.mean(losses, 0))


def measure_swapped_row_novelty() -> Iterator[str]:
    X, y = tables.load_table("davis")
    is_swapped = (X["weight"] > X["height"]).to_numpy()
    for title, rows in (("left out", ~is_swapped), ("trained on", slice(None))):
        novelty = BayesianNB(random_state=0).fit(X[rows], y[rows]).novelty(X[is_swapped]).item()
        yield f"Novelty of the davis row with height and weight swapped, {title}: {novelty:.2g}"


def compare_loo_with_refits() -> Iterator[str]:
    rng = np.random.default_rng(5)
    for columns, shift in ((4, 0.6), (300, 0.25)):
        X, y = GaussianClasses.create_random(rng, columns, shift=shift).draw_rows(40, rng)
        loo = BayesianNB(random_state=0).fit(X, y).loo()
        refits = (BayesianNB(random_state=0).fit(np.delete(X, row, 0), np.delete(y, row)) for row in range(len(y)))
        refitted = sum(model.predict_log_proba(X[[row]])[0, y[row]] for row, model in enumerate(refits))
        yield f"loo on 40 × {columns}: {loo.elpd:.1f} ± {loo.se:.1f}; by refits: {refitted:.1f}"
    models = {
        dependence: BayesianNB(dependence=dependence, random_state=0).fit(*tables.load_table("crabs"))
        for dependence in ("none", "learn")
    }
    yield f"compare on crabs: {bayesnb.compare(models)['elpd'].round(1).to_dict()}"


def time_reports() -> Iterator[str]:
    """Time a report on the training rows of a model saved without them, which requires the most refits."""
    with tempfile.TemporaryDirectory() as directory:
        model_path, report_path = Path(directory, "model.nc"), Path(directory, "report.html")
        for shape in ((500, 4, 3), (500, 5, 20), (500, 30, 2), (500, 100, 2), (500, 500, 2)):
            X, y = synthetic.make_table(*shape)
            BayesianNB(random_state=0).fit(X, y).save(model_path)
            seconds = meter.measure_seconds(partial(write_report, bayesnb.load(model_path), X, y, report_path))
            megabytes = report_path.stat().st_size / 1e6
            yield f"Report on (rows, columns, classes) {shape}: {seconds:.1f} s, {megabytes:.1f} MB"


def main() -> None:
    warnings.simplefilter("ignore")
    for study in (measure_belief_gain, measure_swapped_row_novelty, compare_loo_with_refits, time_reports):
        for line in study():
            print(line, flush=True)


if __name__ == "__main__":
    main()
