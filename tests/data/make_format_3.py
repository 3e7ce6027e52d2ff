"""Write the fixtures in format_3/, which together hold every record tag, and their expected predictions.

Run it as `python tests/data/make_format_3.py`, and never again once format 3 is released.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

from bayesnb import BayesianNB, Belief, persistence, recalibrate

OUTPUT_DIRECTORY = Path(__file__).parent / "format_3"
WORDS = ["cough", "fever", "rash", "ache"]
OPTIONS = np.array(["bus", "bike", "car", "train"])
SAMPLER_SETTINGS = {"draws": 20, "chains": 2, "random_state": 0}


def simulate_table(row_count, seed):
    rng, codes = np.random.default_rng(seed), np.arange(row_count) % 2
    lead = rng.lognormal(codes, 0.7).round(2)
    is_selected = rng.random((row_count, len(OPTIONS))) < 0.3 + 0.2 * codes[:, None]
    X = pd.DataFrame(
        {
            "height": rng.normal(165 + 8 * codes, 6).round(1),
            "spent": (rng.lognormal(3 + codes, 1) * (rng.random(row_count) < 0.6)).round(2),
            "delay": (rng.exponential(1 + codes) - 0.5).round(2),
            "lead": np.where(lead < 0.6, "<0.6", lead.astype(str)),
            "visits": rng.poisson(1 + codes),
            "pain": rng.binomial(4, 0.3 + 0.3 * codes),
            "ward": np.array(["east", "北", "west"])[codes + (rng.random(row_count) < 0.4)],
            "wind": np.degrees(rng.vonmises(np.pi * codes, 1)).round(1) % 360,
            "transport": ["; ".join(OPTIONS[row]) or None for row in is_selected],
        }
    )
    X = X.mask(rng.random(X.shape) < 0.04)
    X[WORDS] = rng.poisson(np.array([[2, 1, 0.3, 1], [1, 1, 1.5, 0.2]])[codes])
    return X, pd.Series(np.array(["a", "b"])[codes], name="group")


def fit_large_model():
    """Fit more rows than the row sample holds, with words, point masses and censored values."""
    X, y = simulate_table(2100, 0)
    families = {"delay": "power", "lead": "lognormal", "visits": "count"} | dict.fromkeys(WORDS, "multinomial")
    model = BayesianNB(families, class_prior={"a": 3, "b": 1}, gaps="informative", **SAMPLER_SETTINGS)
    return model.fit(X.drop(columns=["wind", "transport"]), y)


def fit_grouped_model():
    """Fit with groups, weights, beliefs and the full sampler."""
    X, y = simulate_table(60, 1)
    priors = {"height": {"a": Belief(mean=pm.Normal.dist(165, 3))}, "ward": {"b": Belief(shares={"west": 0.3})}}
    model = BayesianNB({"delay": "student_t"}, priors=priors, **SAMPLER_SETTINGS)
    return model.fit(X[["height", "delay", "ward"]], y, 1 + np.arange(60) % 3 / 2, groups=np.arange(60) % 20)


def fit_recalibrated_model():
    """Fit an ordered target, an angle and a multi-select answer, and recalibrate on further rows."""
    (X, y), (new_X, new_y) = simulate_table(120, 3), simulate_table(30, 4)
    model = BayesianNB({"wind": "angle"}, **SAMPLER_SETTINGS)
    model.fit(X[["height", "wind", "transport"]], y.astype(pd.CategoricalDtype(["b", "a"], ordered=True)))
    return recalibrate(model, new_X, new_y)


def main():
    assert persistence.FORMAT_VERSION == 3
    warnings.simplefilter("ignore")
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    rows, labels = simulate_table(12, 2)
    rows.loc[0, "ward"], rows.loc[1, "height"] = "annex", 2300
    rows.assign(label=labels).to_csv(OUTPUT_DIRECTORY / "rows.csv", index=False)
    models = {"large": fit_large_model(), "grouped": fit_grouped_model(), "recalibrated": fit_recalibrated_model()}
    for name, model in models.items():
        model.notes_["wards"] = {"北": [1, 2.5, None]}
        model.save(OUTPUT_DIRECTORY / f"{name}.nc", include_rows=name != "recalibrated")
        expected = {
            method: getattr(model, method)(rows).round(9).tolist()
            for method in ("predict_proba", "predict_interval", "score_samples", "novelty")
        }
        expected["predict_set"] = model.predict_set(rows, per_class=False).tolist()
        (OUTPUT_DIRECTORY / f"{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
