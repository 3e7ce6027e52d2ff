"""Score the default model on classes of two and four rows, and on test rows with few observed values."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayesnb import BayesianNB
from benchmarks import tables
from benchmarks.scoreboard import LOSS_OFFSET, MODEL_SETTINGS, compute_metrics


def score_small_classes() -> Iterator[dict[str, object]]:
    for name in tables.SOURCES:
        X, y = tables.load_table(name)
        for class_size in (2, 4):
            rng = np.random.default_rng(class_size)
            train = np.concatenate([rng.permutation(np.flatnonzero(y == label))[:class_size] for label in np.unique(y)])
            test = rng.permutation(np.setdiff1d(np.arange(len(y)), train))[: tables.TEST_ROWS]
            for title, settings in MODEL_SETTINGS.items():
                model = BayesianNB(random_state=0, **settings).fit(X.iloc[train], y[train])
                yield {
                    "rows": class_size,
                    "model": title,
                    **compute_metrics(model.predict_proba(X.iloc[test]), model.classes_, y[test]),
                }


def score_incomplete_rows() -> Iterator[dict[str, object]]:
    """Compare predictions from a random subset of columns with those of a model refitted to that subset."""
    rng = np.random.default_rng(0)
    for name in tables.SOURCES:
        split = tables.make_split(name, min(150, len(tables.load_table(name)[1]) // 2), 0)
        model = BayesianNB(random_state=0).fit(split.X, split.y)
        used_columns = list(model.families_)
        for title, observed_count in (("one", 1), ("two", 2), ("half", len(used_columns) // 2)):
            observed_columns = rng.choice(used_columns, observed_count, replace=False).tolist()
            refit = BayesianNB(random_state=0).fit(split.X[observed_columns], split.y)
            X_incomplete = split.X_test[observed_columns].reindex(columns=split.X.columns)
            model_metrics, refit_metrics = (
                compute_metrics(estimator.predict_proba(X_incomplete), estimator.classes_, split.y_test)
                for estimator in (model, refit)
            )
            yield {
                "observed values": title,
                "log ratio": np.log(
                    (model_metrics["log loss"] + LOSS_OFFSET) / (refit_metrics["log loss"] + LOSS_OFFSET)
                ),
            }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(pd.DataFrame(score_small_classes()).groupby(["rows", "model"]).mean().round(3).to_string())
    ratios = np.exp(pd.DataFrame(score_incomplete_rows()).groupby("observed values", sort=False)["log ratio"].mean())
    print("Log loss relative to a refit:", ratios.round(3).to_dict())
