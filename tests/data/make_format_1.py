"""Write the files in format_1/, with the answers that they gave. Run it only with bayesnb 0.1.0 on the path."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

from bayesnb import BayesianNB, Belief, storage

FOLDER = Path(__file__).parent / "format_1"


def table(rows, seed):
    rng = np.random.default_rng(seed)
    codes = np.arange(rows) % 3
    height = rng.normal(165 + 5 * codes, 5)
    X = pd.DataFrame(
        {
            "height": height,
            "weight": 0.8 * height - 70 + rng.normal(0, 3, rows),
            "income": rng.lognormal(9 + 0.4 * codes, 0.9),
            "delay": rng.exponential(1 + codes) - 0.5,
            "visits": rng.poisson(1 + codes),
            "ward": np.array(["east", "north", "west"])[(codes + (rng.random(rows) < 0.4)) % 3],
            "smoker": 1.0 * (rng.random(rows) < 0.25 + 0.2 * codes),
        }
    ).round(3)
    return X.mask(rng.random(X.shape) < 0.08), np.array([*"abc"])[codes]


def cases():
    """Each file's name, settings, rows, and whether it keeps them."""
    X, y = table(45, 0)
    named = {"income": "lognormal", "delay": "power", "visits": "count"}
    wild = X.assign(height=X["height"].mask(X.index == 3, 987654.0))
    copied = np.r_[:45, :20]
    large = table(2400, 1)
    yield "textbook", {"calibrate": False, "families": named}, (wild, y), False
    yield "naive", {"families": "auto", "class_prior": {"a": 1, "b": 2, "c": 5}}, (X.iloc[copied], y[copied]), True
    yield "learned", {"dependence": "learn", "families": named}, (X, y, 1 + np.arange(45) % 2), True
    yield "learned_textbook", {"dependence": "learn", "calibrate": False}, (X[["height", "weight"]], y), True
    yield "large", {"families": {"visits": "count"}}, (large[0][["height", "visits", "ward", "smoker"]], large[1]), True
    beliefs = {"height": {"a": Belief(mean=pm.Normal.dist(165, 3))}, "ward": {"b": Belief(shares={"south": 0.1})}}
    settings = {"families": {"delay": "student_t"}, "priors": beliefs, "dependence": "learn"}
    yield "full_sampler", settings, (X[["height", "weight", "delay", "ward"]], y), False


def main():
    assert storage.FORMAT_VERSION == 1
    warnings.simplefilter("ignore")
    FOLDER.mkdir(exist_ok=True)
    new, labels = table(12, 2)
    new.loc[0, "ward"], new.loc[1, "height"], new.loc[2] = "annex", 230, np.nan
    new.assign(label=labels).to_csv(FOLDER / "rows.csv", index=False)
    for name, settings, rows, include_rows in cases():
        model = BayesianNB(draws=10 if name == "large" else 70, chains=2, random_state=0, **settings).fit(*rows)
        model.save(FOLDER / f"{name}.nc", include_rows)
        answers = {
            method: getattr(model, method)(new).round(9).tolist()
            for method in ("predict_proba", "predict_interval", "score_samples", "novelty")
        }
        answers["predict_set"] = model.predict_set(new).tolist()
        if include_rows and name != "large":  # which has too few draws for ArviZ
            answers["elpd"] = float(model.loo().elpd)
        (FOLDER / f"{name}.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main()
