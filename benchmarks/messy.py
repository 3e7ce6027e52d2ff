"""Measure the effect of data errors and true extremes on log loss, on the scoreboard's splits of 50 and 150 rows."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bayesnb import BayesianNB
from benchmarks import tables
from benchmarks.scoreboard import LOSS_OFFSET, compute_metrics, compute_set_metrics

type Corruption = Callable[[tables.Split, np.random.Generator], tables.Split]
type ValueTransform = Callable[[np.ndarray], np.ndarray | float]


def find_continuous_columns(X: pd.DataFrame) -> list[str]:
    return [name for name, column in X.select_dtypes("number").items() if column.nunique() > 10]


def corrupt_values(
    split: tables.Split,
    rng: np.random.Generator,
    transform: ValueTransform,
    train_fraction: float = 0,
    test_fraction: float = 0,
) -> tables.Split:
    """Transform one continuous value per row, in the given fractions of the training rows and test rows."""
    names = find_continuous_columns(split.X)

    def corrupt_table(X: pd.DataFrame, fraction: float) -> pd.DataFrame:
        is_corrupted = (rng.random((len(X), 1)) < fraction) & (
            rng.integers(len(names), size=(len(X), 1)) == range(len(names))
        )
        values = X[names].astype(float)
        return X.assign(**values.mask(is_corrupted, transform(values)))

    return replace(split, X=corrupt_table(split.X, train_fraction), X_test=corrupt_table(split.X_test, test_fraction))


def add_true_extremes(split: tables.Split, rng: np.random.Generator) -> tables.Split:
    """In the most informative column, move the test rows of the highest class one training range past its maximum."""
    X = split.X[find_continuous_columns(split.X)]
    class_means = X.rank(pct=True).groupby(split.y).mean()
    name = class_means.std().idxmax()
    extreme = 2 * X[name].max() - X[name].min()
    values = split.X_test[name].astype(float).mask(split.y_test == class_means[name].idxmax(), extreme)
    return replace(split, X_test=split.X_test.assign(**{name: values}))


def add_noise_columns(split: tables.Split, rng: np.random.Generator, draw: Callable[..., np.ndarray]) -> tables.Split:
    def append_noise(X: pd.DataFrame) -> pd.DataFrame:
        return X.assign(**{f"noise {index}": draw(rng, len(X)) for index in range(3)})

    return replace(split, X=append_noise(split.X), X_test=append_noise(split.X_test))


def triplicate_rows(split: tables.Split, rng: np.random.Generator) -> tables.Split:
    """Repeat each training row three times, adding Gaussian noise with 1/20 of the column's sd."""
    names, X = find_continuous_columns(split.X), split.X.iloc[np.arange(len(split.y)).repeat(3)].reset_index(drop=True)
    errors = rng.normal(0, split.X[names].std() / 20, (len(X), len(names)))
    return replace(split, X=X.assign(**(X[names] + errors)), y=split.y.repeat(3))


CORRUPTIONS: dict[str, Corruption] = {
    "none": lambda split, rng: split,
    "misplaced decimal point in each test row": partial(
        corrupt_values, transform=lambda values: 10 * values, test_fraction=1
    ),
    "misplaced decimal point in 10% of training rows": partial(
        corrupt_values, transform=lambda values: 10 * values, train_fraction=0.1
    ),
    "true extremes in one class's test rows": add_true_extremes,
    "-999 in 20% of all rows": partial(
        corrupt_values, transform=lambda values: -999, train_fraction=0.2, test_fraction=0.2
    ),
    "noise that is 95% zeros": partial(
        add_noise_columns, draw=lambda rng, n: rng.lognormal(3, 1, n) * (rng.random(n) < 0.05)
    ),
    "heavy-tailed noise": partial(add_noise_columns, draw=lambda rng, n: rng.standard_cauchy(n)),
    "rows measured three times": triplicate_rows,
}


def score_split(split: tables.Split) -> dict[str, float]:
    model = BayesianNB(random_state=0).fit(split.X, split.y)
    probabilities = model.predict_proba(split.X_test)
    is_wrong = model.classes_ != split.y_test[:, None]
    return {
        "log loss": compute_metrics(probabilities, model.classes_, split.y_test)["log loss"],
        "wrong with p > 0.99": ((probabilities > 0.99) & is_wrong).any(axis=1).mean(),
        **compute_set_metrics(model.predict_set(split.X_test), model.classes_, split.y_test),
    }


def report_suite(suite: str) -> None:
    records = []
    for split in list(tables.iter_splits(suite))[:: len(tables.SEEDS)]:
        if split.size >= 50 and 3 <= len(find_continuous_columns(split.X)) <= 200:
            scores = {
                name: score_split(corrupt(split, np.random.default_rng(split.size)))
                for name, corrupt in CORRUPTIONS.items()
            }
            for name, metrics in scores.items():
                ratio = (metrics["log loss"] + LOSS_OFFSET) / (scores["none"]["log loss"] + LOSS_OFFSET)
                records.append({"corruption": name, "loss / clean": np.log(ratio), **metrics})
    means = pd.DataFrame(records).groupby("corruption", sort=False).mean()
    print(f"\n{suite}\n{means.assign(**{'loss / clean': np.exp(means['loss / clean'])}).round(4).to_string()}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or tables.SUITES:
        report_suite(name)
