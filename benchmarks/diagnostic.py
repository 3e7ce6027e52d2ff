"""Check metric intervals, per-class prediction sets, class proportions and learning curves against true values.

python -m benchmarks.diagnostic [intervals] [refits] [sets] [shares] [curves]
"""

import sys
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from bayesnb import BayesianNB, Evaluation, evaluate, evaluate_held_out, learning_curve
from benchmarks import tables

# Row count, prevalence of the minority class, distance between the class means in sds, and group size.
STUDIES = {
    "50 rows": (50, 0.5, 1.5, 1),
    "50 rows, easy": (50, 0.5, 3.5, 1),
    "50 rows, 10%": (50, 0.1, 1.5, 1),
    "200 rows, 10%": (200, 0.1, 1.5, 1),
    "25 groups of 6": (150, 0.4, 1.5, 6),
}
SIMULATIONS, REFITTED_SIMULATIONS, POPULATION_ROWS = 400, 60, 30_000
DECISION_RULE = {"positive": 1, "threshold": 0.3}
SAMPLE_PREVALENCES, UNLABELLED_ROWS, LABELLED_ROWS = (0.1, 0.3, 0.5, 0.7, 0.9), 150, 80


def create_model() -> BayesianNB:
    return BayesianNB(draws=250, random_state=0)


def simulate_evaluation(
    row_count: int, prevalence: float, class_distance: float, group_size: int, rng: np.random.Generator
) -> Evaluation:
    """Simulate a slightly overconfident model and a noisier baseline, on one Gaussian feature."""
    groups = np.arange(row_count) // group_size
    labels = (rng.random(row_count) < prevalence)[groups].astype(int)
    noise = 0.7**0.5 * rng.normal(size=row_count)[groups] + 0.3**0.5 * rng.normal(size=row_count)
    log_odds = special.logit(prevalence) + class_distance * (class_distance * (labels - 0.5) + noise)
    model_log_odds = {"bayesnb": 1.2 * log_odds, "baseline": log_odds + rng.normal(size=row_count)}
    probabilities = {name: special.expit(np.column_stack([-logits, logits])) for name, logits in model_log_odds.items()}
    prediction_sets = probabilities["bayesnb"] > 0.15
    return Evaluation(
        "simulation", np.arange(2), labels, probabilities, prediction_sets, 0.9, groups=groups, **DECISION_RULE
    )


def get_metric_rows(evaluation: Evaluation) -> dict[str, pd.Series]:
    metric_rows = {"": evaluation.scores.loc["bayesnb"], "per-class ": evaluation.by_class.loc[1]}
    if "baseline" in evaluation.probabilities:
        metric_rows["difference in "] = evaluation.differences.loc["baseline"]
    return metric_rows


def check_coverage(metric_rows: dict[str, pd.Series], truth: dict[str, pd.Series]) -> dict[str, float]:
    """Return, for each metric that is not NaN, whether its interval contains the true value."""
    return {
        prefix + name: float(row[f"{name}_lower"] <= truth[prefix][name] <= row[f"{name}_upper"])
        for prefix, row in metric_rows.items()
        for name in row.index
        if f"{name}_lower" in row and not np.isnan(row[name])
    }


def report_interval_coverage() -> None:
    rng, coverage = np.random.default_rng(0), {}
    for name, (row_count, prevalence, class_distance, group_size) in STUDIES.items():
        truth = get_metric_rows(simulate_evaluation(10 * POPULATION_ROWS, prevalence, class_distance, 1, rng))
        studies = (
            simulate_evaluation(row_count, prevalence, class_distance, group_size, rng) for _ in range(SIMULATIONS)
        )
        coverage[name] = pd.DataFrame(check_coverage(get_metric_rows(study), truth) for study in studies).mean()
    print(f"Coverage of 90% intervals, on held-out rows:\n{pd.DataFrame(coverage).round(2).to_string()}")


def report_cross_validated_coverage() -> None:
    """The true value of a metric is the population score of a model fitted to all the rows."""
    rng, coverage = np.random.default_rng(0), {}

    def simulate_table(row_count: int, prevalence: float) -> tuple[np.ndarray, np.ndarray]:
        y = (np.arange(row_count) < prevalence * row_count).astype(int)
        return rng.normal(size=(row_count, 3)) + 0.9 * y[:, None], y

    for prevalence in (0.5, 0.1):
        records, population = [], simulate_table(POPULATION_ROWS // 5, prevalence)
        for _ in range(REFITTED_SIMULATIONS):
            X, y = simulate_table(50, prevalence)
            truth = evaluate_held_out(create_model().fit(X, y), *population, **DECISION_RULE)
            records.append(
                check_coverage(get_metric_rows(evaluate(create_model(), X, y, **DECISION_RULE)), get_metric_rows(truth))
            )
        coverage[f"50 rows, {prevalence:.0%}"] = pd.DataFrame(records).mean()
    print(f"Coverage by cross-validation:\n{pd.DataFrame(coverage).round(2).to_string()}")


def report_set_coverage() -> None:
    records = []
    for suite in tables.SUITES:
        for split in tables.iter_splits(suite):
            class_counts = pd.Series(split.y).value_counts()
            scored_classes = class_counts.index[(class_counts >= 20) & class_counts.index.isin(split.y_test)]
            if scored_classes.empty:
                continue
            model = create_model().fit(split.X, split.y)
            for per_class in (True, False):
                prediction_sets = model.predict_set(split.X_test, per_class=per_class)
                covered = (
                    pd.Series(prediction_sets[model.classes_ == split.y_test[:, None]]).groupby(split.y_test).mean()
                )
                metrics = {"classes": covered[scored_classes].mean(), "rarest": covered[scored_classes[-1]]}
                records.append(
                    {"suite": suite, "per_class": per_class, **metrics, "size": prediction_sets.sum(axis=1).mean()}
                )
    means = pd.DataFrame(records).groupby(["suite", "per_class"]).mean()
    print(f"90% sets' coverage of the classes with 20 training rows:\n{means.round(3).to_string()}")


def iter_unlabelled_samples(split: tables.Split, rng: np.random.Generator) -> Iterator[tuple[pd.Series, np.ndarray]]:
    """Yield class proportions and row indices sampled at them. Minority classes keep their relative frequencies."""
    class_counts = pd.Series(split.y_test).value_counts()
    for prevalence in SAMPLE_PREVALENCES:
        proportions = (1 - prevalence) * class_counts / class_counts.iloc[1:].sum()
        proportions.iloc[0] = prevalence
        yield (
            proportions,
            rng.choice(len(split.y_test), UNLABELLED_ROWS, p=(proportions / class_counts)[split.y_test].to_numpy()),
        )


def report_proportion_estimates() -> None:
    rng, records = np.random.default_rng(0), []
    for suite, names in tables.SUITES.items():
        for name in (name for name in names if len(tables.load_table(name)[1]) >= LABELLED_ROWS + UNLABELLED_ROWS):
            for seed in range(2):
                split = tables.make_split(name, LABELLED_ROWS, seed)
                model = create_model().fit(split.X, split.y)
                for truth, row_indices in iter_unlabelled_samples(split, rng):
                    X_unlabelled = split.X_test.iloc[row_indices]
                    estimates = model.estimate_shares(X_unlabelled).loc[truth.index]
                    predicted_proportions = (
                        pd.Series(model.predict(X_unlabelled)).value_counts(normalize=True).reindex(truth.index)
                    )
                    metrics = {
                        "coverage": truth.between(estimates["lower"], estimates["upper"]).mean(),
                        "width": (estimates["upper"] - estimates["lower"]).mean(),
                        "error": (estimates["share"] - truth).abs().mean(),
                        "classify-and-count error": (predicted_proportions.fillna(0) - truth).abs().mean(),
                    }
                    records.append({"suite": suite, **metrics})
    print(f"Class proportions:\n{pd.DataFrame(records).groupby('suite').mean().round(3).to_string()}")


def report_learning_curves() -> None:
    records = []
    for suite, names in tables.SUITES.items():
        for name in (name for name in names if len(tables.load_table(name)[1]) >= 190):
            small_split = tables.make_split(name, 50, 0)
            curve = learning_curve(create_model(), small_split.X, small_split.y)
            forecast, lower, upper = (
                np.interp(150, curve.index, curve[column]) for column in ("log_loss", "lower", "upper")
            )
            large_splits = [tables.make_split(name, 150, seed) for seed in range(2)]
            evaluations = [
                evaluate_held_out(create_model().fit(split.X, split.y), split.X_test, split.y_test)
                for split in large_splits
            ]
            loss = np.mean([split.scores.loc["bayesnb", "log_loss"] for split in evaluations])
            metrics = {
                "coverage": lower <= loss <= upper,
                "width": upper - lower,
                "forecast": forecast,
                "measured": loss,
            }
            records.append({"suite": suite, **metrics})
    print(f"Extrapolated loss, 50 to 150 rows:\n{pd.DataFrame(records).groupby('suite').mean().round(3).to_string()}")


def main() -> None:
    sections = {
        "intervals": report_interval_coverage,
        "refits": report_cross_validated_coverage,
        "sets": report_set_coverage,
        "shares": report_proportion_estimates,
        "curves": report_learning_curves,
    }
    with warnings.catch_warnings(action="ignore"):  # for example, about levels absent from the training rows
        for name in sys.argv[1:] or sections:
            sections[name]()


if __name__ == "__main__":
    main()
