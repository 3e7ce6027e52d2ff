"""Each spec in models/ runs and supports the gallery's claims."""

import re
import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss

from bayesnb import BayesianNB, evaluate, load
from bayesnb.cli import main
from tests.helpers import SEED

MODELS = Path(__file__).parent.parent / "models"


@pytest.fixture
def run_spec(tmp_path, capsys):
    """Return a function that fits a copy of a spec and returns its stdout and saved model."""

    def run_spec(name):
        for suffix in (".toml", ".csv"):
            shutil.copy(MODELS / f"{name}{suffix}", tmp_path)
        assert main(["fit", str(tmp_path / f"{name}.toml")]) == 0
        printed, errors = capsys.readouterr()
        assert not errors
        return printed, load(tmp_path / f"{name}.nc")

    return run_spec


def parse_probabilities(printed, label):
    """Return (probability, lower, upper) for each predicted row."""
    matches = re.findall(rf"P\({label}\) = (\S+), 90% interval (\S+) to (\S+)", printed)
    return [tuple(map(float, numbers)) for numbers in matches]


def load_table(name, target):
    X = pd.read_csv(MODELS / f"{name}.csv")
    return X, X.pop(target)


@pytest.mark.parametrize("spec", sorted(MODELS.glob("*.toml")), ids=lambda spec: spec.stem)
def test_spec_is_listed_and_credits_data(spec):
    assert f"({spec.name})" in (MODELS / "README.md").read_text("utf-8")
    assert spec.stem == "students" or "CC" in tomllib.loads(spec.read_text("utf-8"))["credit"]


def test_students_interval_is_wide_and_class_prior_shifts_probability(run_spec):
    printed, model = run_spec("students")
    assert (model.families, model.dependence) == (None, "none")
    (even, low, high), (two_to_one, _, _) = parse_probabilities(printed, "男")
    assert 0.02 < even < two_to_one < 0.5
    assert high - low > 0.3


def test_penguins_confidence_rises_with_observed_columns(run_spec):
    printed, model = run_spec("penguins")
    assert {"gaussian", "categorical"} <= set(model.families_.values())
    assert load_table("penguins", "species")[0].isna().any(axis=None)
    assert model.class_count_.sum() == 344
    (incomplete, _, _), (complete, _, _) = parse_probabilities(printed, "Chinstrap")
    assert 0.3 < incomplete < 0.8  # 68 of the 124 birds on that island are Chinstraps
    assert complete > 0.95


def test_iris_beliefs_lower_held_out_log_loss(run_spec):
    printed, believing = run_spec("iris")
    X, y = load_table("iris", "species")
    iris = load_iris()
    rest = pd.RangeIndex(150) % 50 >= 2
    unseen, truth = pd.DataFrame(iris.data[rest], columns=X.columns), iris.target_names[iris.target[rest]]
    plain = BayesianNB(random_state=SEED).fit(X, y)
    assert log_loss(truth, believing.predict_proba(unseen)) < 0.5 * log_loss(truth, plain.predict_proba(unseen))
    assert "illustrations" in printed
    assert "changes label: False" in printed


@pytest.mark.slow
def test_wine_default_model_beats_plain_model(run_spec):
    printed, model = run_spec("wine")
    assert {"gaussian", "lognormal"} <= set(model.families_.values())
    assert all(f"evidence of {column} =" in printed for column in model.families_)
    learned, plain = (
        evaluate(estimator, *load_table("wine", "cultivar"), folds=3).scores.loc["bayesnb", "log_loss"]
        for estimator in (model, BayesianNB(None, dependence="none", random_state=SEED))
    )
    assert learned < 0.75 * plain


def test_artworks_explanation_lists_words(run_spec):
    printed, model = run_spec("artworks")
    assert all(f"evidence of {term} =" in printed for term in ("year", "portrait", "study"))
    proportion = model.class_count_[model.classes_ == "print"][0] / model.class_count_.sum()
    assert parse_probabilities(printed, "print")[-1][0] == pytest.approx(proportion, abs=0.01)


def test_breast_cancer_decisions_follow_costs_and_class_prior(run_spec):
    printed, _ = run_spec("breast_cancer")
    decisions = re.findall(r"decision: (\S+)", printed)
    assert decisions == ["benign", "(abstain)", "malignant", "benign", "benign", "(abstain)"]
    for decision, (malignant, _, _) in zip(decisions, parse_probabilities(printed, "malignant"), strict=True):
        expected = {"benign": 20 * malignant, "malignant": 4 * (1 - malignant), "(abstain)": 1}
        assert decision == min(expected, key=expected.get)
