"""Compare `next_measurement`'s order with a random order, and with the individually most informative columns.

Each test row starts with all values missing, and three are then observed.
Run as `python -m benchmarks.measurement`.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from bayesnb import BayesianNB
from benchmarks.tables import SUITES, Split, iter_splits

MEASUREMENT_COUNT = 3
TEST_ROWS = 100
MAX_COLUMNS = 70
RANDOM_ORDERS = 5


def compute_losses(split: Split) -> dict[str, float]:
    model = BayesianNB(random_state=0).fit(split.X, split.y)
    X, y = split.X_test[:TEST_ROWS].reset_index(drop=True), split.y_test[:TEST_ROWS]
    empty_mask, rng = np.zeros(X.shape, dtype=bool), np.random.default_rng(0)

    def compute_loss(observed_mask: np.ndarray) -> float:
        return log_loss(y, model.predict_proba(X.where(observed_mask)), labels=model.classes_)

    ranked_mask = empty_mask.copy()
    for step in range(MEASUREMENT_COUNT):
        ranking = model.next_measurement(X.where(ranked_mask)).reset_index()
        ranking["column_index"] = X.columns.get_indexer(ranking["column"])
        if step == 0:
            marginal_mask = np.isin(np.arange(X.shape[1]), ranking["column_index"][:MEASUREMENT_COUNT]) | empty_mask
        # A value that is missing from the table stays missing when requested, and counts as a measurement.
        best = ranking[~ranked_mask[ranking["row"], ranking["column_index"]]].drop_duplicates("row")
        ranked_mask[best["row"], best["column_index"]] = True

    is_unused = ~X.columns.isin(list(model.families_))
    orders = ((rng.random(X.shape) + is_unused).argsort(axis=1).argsort(axis=1) for _ in range(RANDOM_ORDERS))
    random_loss = np.mean([compute_loss(order < MEASUREMENT_COUNT) for order in orders])
    return {"in order": compute_loss(ranked_mask), "best alone": compute_loss(marginal_mask), "at random": random_loss}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES))
    parser.add_argument("--every", type=int, default=1, help="score only every n-th split")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for suite in arguments.suites:
        selected_splits = [
            split for split in iter_splits(suite) if MEASUREMENT_COUNT < split.X.shape[1] <= MAX_COLUMNS
        ][:: arguments.every]
        table = (
            pd.DataFrame(
                [compute_losses(split) for split in selected_splits], [split.table for split in selected_splits]
            )
            .groupby(level=0)
            .mean()
        )
        print(f"\n{suite}: log loss with {MEASUREMENT_COUNT} values observed\n{table.round(3)}")
        for baseline in ("best alone", "at random"):
            ratios = table["in order"] / table[baseline]
            wins = f"lower on {(ratios < 1).sum()} of {len(ratios)} tables"
            print(f"in order / {baseline}: {np.exp(np.log(ratios).mean()):.3f} (geometric mean), {wins}")


if __name__ == "__main__":
    main()
