"""Compare held-out log loss with CatBoost's and scikit-learn's, at 300 and 2,000 training rows."""

import argparse
import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

from bayesnb import BayesianNB
from benchmarks import tables
from benchmarks.peers import BASELINES, create_encoder
from benchmarks.scoreboard import LOSS_OFFSET, score_baseline

MODEL_NAME = "bayesnb"


def create_catboost(_: np.ndarray) -> Any:
    from catboost import CatBoostClassifier

    return make_pipeline(create_encoder(), CatBoostClassifier(verbose=False, allow_writing_files=False, random_seed=0))


MODELS = {
    MODEL_NAME: lambda _: BayesianNB(random_state=0),
    "tuned logistic": BASELINES["tuned logistic"],
    "random forest": BASELINES["random forest"],
    "CatBoost": create_catboost,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables.MEDIUM_SUITE), help="defaults to all")
    warnings.simplefilter("ignore")
    results = pd.DataFrame(
        {"table": split.table, "size": split.size, "model": name} | score_baseline(split, create_model)
        for split in tables.iter_medium_splits(parser.parse_args().tables)
        for name, create_model in MODELS.items()
    )
    print(results.drop(columns="table").groupby(["size", "model"], sort=False).mean().round(3).to_string())

    losses = results.pivot_table("log loss", ["size", "table"], "model") + LOSS_OFFSET
    baseline_losses = losses.drop(columns=MODEL_NAME)
    ratios = baseline_losses.assign(best=baseline_losses.min(axis=1)).rdiv(losses[MODEL_NAME], axis=0)
    print(f"\nlog loss / baseline's\n{ratios.round(2).to_string()}")
    print(f"\ngeometric means\n{np.exp(np.log(ratios).groupby('size').mean()).round(3).to_string()}")


if __name__ == "__main__":
    main()
