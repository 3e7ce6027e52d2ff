"""Write the files in format_2/, which between them hold every kind of record, with the answers that they give.

Run it as `python tests/data/make_format_2.py`, and never again once format 2 is released.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

from bayesnb import BayesianNB, Belief, storage

FOLDER = Path(__file__).parent / "format_2"
WORDS = ["cough", "fever", "rash", "ache"]
FEW_DRAWS = {"draws": 10, "chains": 2, "random_state": 0}


def table(rows, seed):
    rng = np.random.default_rng(seed)
    codes = np.arange(rows) % 2
    lead = rng.lognormal(codes, 0.7).round(2)
    X = pd.DataFrame(
        {
            "height": rng.normal(165 + 8 * codes, 6).round(1),
            "spent": (rng.lognormal(3 + codes, 1) * (rng.random(rows) < 0.6)).round(2),
            "delay": (rng.exponential(1 + codes) - 0.5).round(2),
            "lead": np.where(lead < 0.6, "<0.6", lead.astype(str)),
            "visits": rng.poisson(1 + codes),
            "pain": rng.binomial(4, 0.3 + 0.3 * codes),
            "ward": np.array(["east", "北", "west"])[codes + (rng.random(rows) < 0.4)],
        }
    )
    X = X.mask(rng.random(X.shape) < 0.04)
    X[WORDS] = rng.poisson(np.array([[2, 1, 0.3, 1], [1, 1, 1.5, 0.2]])[codes])
    return X, pd.Series(np.array(["a", "b"])[codes], name="group")


def large():
    """Past 2,000 rows, with words, states and censored cells."""
    X, y = table(2100, 0)
    families = {"delay": "power", "lead": "lognormal", "visits": "count"} | dict.fromkeys(WORDS, "multinomial")
    return BayesianNB(families, class_prior={"a": 3, "b": 1}, gaps="informative", **FEW_DRAWS).fit(X, y)


def grouped():
    """With groups, weights, beliefs and the full sampler."""
    X, y = table(60, 1)
    priors = {"height": {"a": Belief(mean=pm.Normal.dist(165, 3))}, "ward": {"b": Belief(shares={"west": 0.3})}}
    model = BayesianNB({"delay": "student_t"}, priors=priors, **FEW_DRAWS)
    return model.fit(X[["height", "delay", "ward"]], y, 1 + np.arange(60) % 3 / 2, groups=np.arange(60) % 20)


def main():
    assert storage.FORMAT_VERSION == 2
    warnings.simplefilter("ignore")
    FOLDER.mkdir(exist_ok=True)
    new, labels = table(12, 2)
    new.loc[0, "ward"], new.loc[1, "height"] = "annex", 2300
    new.assign(label=labels).to_csv(FOLDER / "rows.csv", index=False)
    for make in (large, grouped):
        model = make()
        model.notes_["wards"] = {"北": [1, 2.5, None]}
        model.save(FOLDER / f"{make.__name__}.nc", include_rows=True)
        answers = {
            method: getattr(model, method)(new).round(9).tolist()
            for method in ("predict_proba", "predict_interval", "score_samples", "novelty")
        }
        answers["predict_set"] = model.predict_set(new, per_class=False).tolist()
        (FOLDER / f"{make.__name__}.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main()
