"""Simulation checks against known parameters. The tests run small versions; `main` runs them in full."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from scipy import special, stats

from bayesnb import BayesianNB
from bayesnb.families.base import Block, Column
from bayesnb.families.categorical import Categorical, CategoricalBlock
from bayesnb.families.gaussian.block import GaussianBlock
from bayesnb.families.gaussian.family import Gaussian
from bayesnb.inference.runs import sample_blocks
from bayesnb.inference.settings import SamplerSettings

RANKED_DRAWS = 99


@dataclass(frozen=True)
class GaussianClasses:
    """Equiprobable Gaussian classes with a common covariance."""

    means: np.ndarray  # (class, column)
    covariance: np.ndarray

    @classmethod
    def create_random(
        cls,
        rng: np.random.Generator,
        informative_count: int,
        uninformative_count: int = 0,
        correlation: float = 0,
        shift: float = 0.6,
    ) -> GaussianClasses:
        means = np.hstack([rng.normal(0, shift, (2, informative_count)), np.zeros((2, uninformative_count))])
        return cls(means, correlation + (1 - correlation) * np.eye(informative_count + uninformative_count))

    def draw_rows(self, rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        y = rng.integers(len(self.means), size=rows)
        y[: len(self.means)] = range(len(self.means))
        noise = rng.standard_normal((rows, self.means.shape[1])) @ np.linalg.cholesky(self.covariance).T
        return self.means[y] + noise, y

    def compute_probabilities(self, X: np.ndarray) -> np.ndarray:
        return special.softmax([stats.multivariate_normal(mean, self.covariance).logpdf(X) for mean in self.means], 0).T


def compute_model_loss(model: Any, X: Any, y: Any) -> float:
    return -np.log(model.predict_proba(X)[model.classes_ == np.asarray(y)[:, None]].clip(min=1e-6)).mean()


def estimate_mean_coverage(table_count: int) -> tuple[float, float]:
    """Estimate the coverage of 90% intervals of `mean` on 30 rows, in informative and in uninformative columns."""
    rng, is_covered = np.random.default_rng(1), []
    for seed in range(table_count):
        truth = GaussianClasses.create_random(rng, 3, 3)
        summary = BayesianNB(random_state=seed).fit(*truth.draw_rows(30, rng)).summary("mean")
        low, high = (summary[bound].to_numpy().reshape(2, -1) for bound in ("eti90_lb", "eti90_ub"))
        is_covered.append((low < truth.means) & (truth.means < high))
    return np.mean(np.array(is_covered)[..., :3]), np.mean(np.array(is_covered)[..., 3:])


def estimate_probability_coverage(
    table_count: int, rows: int, correlation: float = 0, **arguments: Any
) -> tuple[float, float]:
    """Estimate the coverage of 90% intervals of a class probability, and their mean width."""
    rng, is_covered, widths = np.random.default_rng(2), [], []
    for seed in range(table_count):
        truth = GaussianClasses.create_random(rng, 4, correlation=correlation, shift=0.6 * (1 - correlation) ** 0.5)
        X, _ = truth.draw_rows(50, rng)
        low, high = (
            BayesianNB(random_state=seed, **arguments).fit(*truth.draw_rows(rows, rng)).predict_interval(X)[:, 0].T
        )
        is_covered.append(
            (low <= truth.compute_probabilities(X)[:, 0]) & (truth.compute_probabilities(X)[:, 0] <= high)
        )
        widths.append(high - low)
    return np.mean(is_covered), np.mean(widths)


def create_bimodal_distribution(centre: float) -> Any:
    return stats.Mixture([stats.Normal(mu=centre - 1.5, sigma=0.6), stats.Normal(mu=centre + 1.5, sigma=0.6)])


# For each shape, a column's distribution in a class with this shift.
SHAPES: dict[str, Callable[[float], Any]] = {
    "gamma": lambda shift: stats.make_distribution(stats.gamma)(a=2) * float(np.exp(shift / 2)),
    "Student-t": lambda shift: stats.make_distribution(stats.t)(df=4) + shift,
    "bimodal": create_bimodal_distribution,
}


def estimate_shape_coverage(shape: str, table_count: int, rows: int) -> float:
    """Estimate the coverage of 90% intervals of a class probability, on three columns that no family fits."""
    rng, is_covered = np.random.default_rng(5), []
    for seed in range(table_count):
        columns = [[SHAPES[shape](shift) for shift in shifts] for shifts in rng.normal(0, 0.5, (2, 3))]
        y = np.arange(rows + 50) % 2
        X = np.array(
            [
                [distribution.sample(len(y), rng=rng) for distribution in class_distributions]
                for class_distributions in columns
            ]
        )[y, :, np.arange(len(y))]
        log_densities = [
            sum(
                distribution.logpdf(values)
                for distribution, values in zip(class_distributions, X[rows:].T, strict=True)
            )
            for class_distributions in columns
        ]
        truth = special.softmax(log_densities, axis=0)[0]
        low, high = BayesianNB(random_state=seed).fit(X[:rows], y[:rows]).predict_interval(X[rows:])[:, 0].T
        is_covered.append((low <= truth) & (truth <= high))
    return np.mean(is_covered)


def estimate_censored_coverage(table_count: int, censored_fraction: float, rows: int = 100) -> float:
    """Estimate the coverage of 90% intervals of `mean`, in a left-censored lognormal column."""
    rng, is_covered = np.random.default_rng(6), []
    for seed in range(table_count):
        centres, y = np.array([0, rng.uniform(0, 1)]), np.arange(rows) % 2
        values = rng.lognormal(centres[y], 0.8)
        limit = float(f"{np.quantile(values, censored_fraction):.2g}")
        formatted_values = [f"<{limit}" if value < limit else f"{value:.4g}" for value in values]
        summary = BayesianNB(random_state=seed).fit({"lead": formatted_values}, y).summary("mean")
        truth = np.exp(centres + 0.8**2 / 2)
        is_covered.append((summary["eti90_lb"] < truth) & (truth < summary["eti90_ub"]))
    return np.mean(is_covered)


def compute_dependence_loss_ratio(table_count: int, rows: int, columns: int) -> float:
    """Compute the ratio of the log loss with dependence="learn" to that with "none", on independent columns."""
    rng, losses = np.random.default_rng(3), []
    for seed in range(table_count):
        truth = GaussianClasses.create_random(rng, columns, shift=1.3 / columns**0.5)
        train, test = truth.draw_rows(rows, rng), truth.draw_rows(500, rng)
        losses.append(
            [
                compute_model_loss(BayesianNB(dependence=dependence, random_state=seed).fit(*train), *test)
                for dependence in ("learn", "none")
            ]
        )
    return np.divide(*np.mean(losses, axis=0))


def simulate_gaussian_block(rng: np.random.Generator, rows: int = 8) -> tuple[Block, dict[str, float]]:
    """Create a block of 3 classes and 2 columns at a fixed scale, with data drawn from the documented prior."""
    variance_prior_df, scale_log_mean, scale_log_sd = (
        rng.lognormal(2.5, 1.3),
        rng.normal(-0.5, 1.5),
        rng.lognormal(-0.1, 0.5),
    )
    typical_sd, centre, between_class_scale = (
        rng.lognormal(-0.3, 1, 2),
        rng.normal(0, 1, 2),
        rng.lognormal(scale_log_mean, scale_log_sd, 2),
    )
    sd = typical_sd * np.sqrt(variance_prior_df / rng.chisquare(variance_prior_df, (3, 2)))
    mean = rng.normal(centre, sd * between_class_scale)
    x = rng.normal(mean, sd, (rows, 3, 2))
    block = GaussianBlock(
        columns=tuple(Column(name, Gaussian(), {}) for name in "ab"),
        column_indices=np.arange(2),
        prior_scale=1.0,
        observed_count=np.full((3, 2), float(rows)),
        mean=x.mean(axis=0),
        sum_of_squares=rows * x.var(axis=0),
        origin=np.zeros(2),
        scale=np.ones(2),
        rounding_variance=np.zeros(2),
        local_scale=np.ones((3, 2)),
        belief_parameters=np.full((4, 3, 2), np.nan),
        censored_fractions=np.zeros(2, dtype=bool),
    )
    true_values = {
        "spread_alike": variance_prior_df,
        "separation_level": scale_log_mean,
        "typical_spread": typical_sd,
        "centre": centre,
    }
    true_values |= {"separation": between_class_scale, "mean": mean, "sd": sd}
    return block, {name: np.ravel(value)[0] for name, value in true_values.items()}


def simulate_categorical_block(rng: np.random.Generator, rows: int = 15) -> tuple[Block, dict[str, float]]:
    concentration = rng.lognormal(rng.normal(1.8, 1), rng.lognormal(0, 0.25))
    base_measure = np.array([0.5, 0.3, 0.2])
    level_probabilities = rng.dirichlet(concentration * base_measure, 3)
    columns, counts = (
        (Column("a", Categorical(), {}, ("x", "y", "z")),),
        rng.multinomial(rows, level_probabilities).astype(float),
    )
    block = CategoricalBlock(
        columns, np.arange(1), 1.0, counts.sum(axis=1, keepdims=True), counts, base_measure, np.nan * counts
    )
    return block, {"likeness": concentration, "log_probability": np.log(max(level_probabilities[0, 0], 1e-300))}


def halve_sums_of_squares(block: Any) -> Block:
    """Inject a fault by halving the sums of squares."""
    return replace(block, sum_of_squares=block.sum_of_squares / 2)


def compute_rank_p_values(
    sample_prior: Callable[[np.random.Generator], tuple[Block, dict[str, float]]],
    table_count: int,
    inject_fault: Callable[[Block], Block] = lambda block: block,
) -> dict[str, float]:
    """Simulation-based calibration: for each parameter, a p-value for uniformity of the true value's rank."""
    rng, ranks = np.random.default_rng(4), []
    for seed in range(table_count):
        block, true_values = sample_prior(rng)
        (posterior,), _ = sample_blocks(
            [inject_fault(block)], None, "abc", SamplerSettings(draws=4 * RANKED_DRAWS, chains=1), seed
        )
        draws = {name: posterior.draws[name].reshape(-1, 4 * RANKED_DRAWS)[0, ::4] for name in true_values}
        ranks.append({name: (draws[name] < truth).sum() for name, truth in true_values.items()})
    deciles = {name: np.bincount([table_ranks[name] // 10 for table_ranks in ranks], minlength=10) for name in ranks[0]}
    return {name: float(stats.chisquare(counts).pvalue) for name, counts in deciles.items()}


def main() -> None:
    warnings.simplefilter("ignore")
    for title, arguments in {
        "Gaussian": (simulate_gaussian_block, 300),
        "categorical": (simulate_categorical_block, 300),
        "injected fault": (simulate_gaussian_block, 300, halve_sums_of_squares),
    }.items():
        print(f"Rank p-values, {title}:", {name: f"{p:.2g}" for name, p in compute_rank_p_values(*arguments).items()})
    print(
        "Coverage of `mean` on 30 rows, informative and uninformative columns: {:.3f}, {:.3f}".format(
            *estimate_mean_coverage(100)
        )
    )
    for correlation, rows in product((0, 0.9), (30, 300)):
        metrics = np.round(estimate_probability_coverage(100, rows, correlation), 3)
        print(f"Coverage and width at correlation {correlation}, on {rows} rows:", metrics)
    for shape in SHAPES:
        print(
            f"Coverage, {shape}:",
            {rows: round(float(estimate_shape_coverage(shape, 20, rows)), 3) for rows in (100, 500, 3000)},
        )
    for censored_fraction in (0.3, 0.6):
        coverage = estimate_censored_coverage(100, censored_fraction)
        print(f"Coverage of `mean` with {censored_fraction:.0%} censored: {coverage:.3f}")
    for rows in (20, 50, 150):
        loss_ratios = {
            columns: round(float(compute_dependence_loss_ratio(8, rows, columns)), 3) for columns in (4, 10, 50)
        }
        print(f'Loss ratio of "learn" on {rows} rows, by column count:', loss_ratios)


if __name__ == "__main__":
    main()
