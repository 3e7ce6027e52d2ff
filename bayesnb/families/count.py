"""Count columns: non-negative integers, modelled as negative binomial (an overdispersed Poisson).

count_shape         r_j ~ LogNormal(1.5, 1.5)        the variance is m + m²/r, so a large r is Poisson
count_separation    v_j ~ LogNormal(-1, 1)           the between-class sd of ln m
count_centre        c_j ~ LogNormal(0, 1)            the median of m, relative to the column's mean
mean                m_kj = r_j (1 - p) / p           p ~ Beta, matched to c_j and v_j; the prior is conjugate
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from bayesnb.data.rows import Rows
from bayesnb.data.statistics import Moments
from bayesnb.families import common
from bayesnb.families.base import Block, BlockObservations, Column, Family
from bayesnb.families.protocols import ChunkFunction, Draws, FeaturePriors, Variables
from bayesnb.priors.belief import (
    CONFLICT_TAIL,
    TAIL,
    Conflict,
    add_distribution,
    find_range_conflicts,
    get_prior_range,
    is_distribution,
)
from bayesnb.priors.hyperpriors import (
    Hyperprior,
    InitialEstimate,
    Tensor,
    Tensors,
    add_reparameterised_log_gamma,
    build_upper_barrier,
    compute_log_gamma,
    reparameterise_log_gamma,
    standardise_value,
)
from bayesnb.utils.arrays import Bools, Floats, Ints, divide_or_zero, draw_log_gamma, round_to_float32

MAX_BETA_PARAMETER = 1e14  # lnΓ of this value is still accurate to 0.5 nats


def compute_beta_prior(shape: Tensor, median: Tensor, between_class_scale: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the Beta parameters of p that give m this median and ln m this sd, using ψ'(a) ≈ 1 / (a - ½)."""
    return 0.5 + (1 + shape / median) / between_class_scale**2, 0.5 + (1 + median / shape) / between_class_scale**2


def compute_log_binomial_coefficient(values: Floats, shape: Floats) -> Floats:
    """Compute the log binomial coefficient of the negative binomial probability mass function."""
    return special.gammaln(values + shape) - special.gammaln(shape) - special.gammaln(values + 1)


def _estimate_centre(hyper: Tensors, data: Tensors) -> InitialEstimate:
    sampling_variance = (1 / data["scale"] + 1 / hyper["count_shape"]) * data["mean_noise"]
    return 0, data["classes"] / (sampling_variance + hyper["count_separation"] ** 2)


@dataclass(frozen=True)
class CountBlock(Block):
    name = "count"
    hyperpriors = (
        Hyperprior("count_shape", 1.5, 1.5),
        Hyperprior("count_separation", -1.0, 1.0),
        Hyperprior("count_centre", 0.0, 1.0, compute_estimate=_estimate_centre),
    )

    total: Floats  # (class, column)
    sum_of_squares: Floats  # (class, column)
    overall_mean: Floats  # (column,): the mean over all classes
    value_counts: Floats  # (3, term): column index, distinct value and its weighted count
    belief_parameters: Floats  # (2, class, column): the median and between-class scale from a belief, or NaN

    @classmethod
    def from_observations(
        cls, columns: tuple[Column, ...], column_indices: Ints, prior_scale: float, observed: BlockObservations
    ) -> Self:
        moments = observed.moments
        value_counts = [
            [np.full(len(counts.levels), column_index), counts.levels, counts.count.sum(axis=0)]
            for column_index, counts in enumerate(observed.level_counts)
            if counts
        ]
        belief_parameters = np.full((2, *moments.count.shape), np.nan)
        # The marginal likelihood needs totals that match the value counts exactly.
        count = np.column_stack([counts.count.sum(axis=1) for counts in observed.level_counts if counts])
        total = np.column_stack([counts.count @ counts.levels for counts in observed.level_counts if counts])
        scale = np.maximum(moments.compute_overall_moments()[0], 1e-9)
        block = cls(
            columns,
            column_indices,
            prior_scale,
            count,
            total,
            moments.sum_of_squares,
            scale,
            np.hstack(value_counts),
            belief_parameters,
        )
        for class_index, column_index, belief in block.iter_beliefs():
            low, high = np.log(get_prior_range(belief.mean))
            belief_parameters[:, class_index, column_index] = (
                np.exp((low + high) / 2),
                (high - low) / 2 / special.ndtri(1 - TAIL),
            )
        return block

    def draw_from_prior(self, hyper: Draws, draw_count: int, rng: np.random.Generator) -> Draws:
        return replace(self, observed_count=0 * self.observed_count, total=0 * self.total).draw_class_parameters(
            hyper, rng
        )

    def build_model_data(self) -> dict[str, Floats]:
        is_free = np.isnan(self.belief_parameters[0])
        class_count = np.minimum(self.observed_count * is_free, 1).sum(axis=0)
        return dict(zip(("owner", "value", "times"), self.value_counts, strict=True)) | {
            "count": self.observed_count,
            "total": self.total.round(4),  # must equal the sum of the values, so keep all the leading digits
            "scale": round_to_float32(self.overall_mean),
            "free": 1.0 * is_free,
            "median": np.nan_to_num(self.belief_parameters[0]),
            "separation": np.nan_to_num(self.belief_parameters[1]),
            "classes": class_count,
            "mean_noise": (class_count + 1) / ((self.observed_count * is_free).sum(axis=0) + 1),
            "width": np.array(self.prior_scale),
        }

    @staticmethod
    def _build_symbolic_prior(hyper: Tensors, data: Tensors) -> tuple[Tensor, Tensor]:
        median = data["free"] * hyper["count_centre"] * data["scale"] + data["median"]
        return compute_beta_prior(
            hyper["count_shape"], median, data["free"] * hyper["count_separation"] + data["separation"]
        )

    @staticmethod
    def compute_log_marginal(hyper: Tensors, data: Tensors) -> Tensor:
        """Compute Σ_classes [ln B(a + n r, b + Σx) - ln B(a, b)] + Σ_values [lnΓ(x + r) - lnΓ(r)]."""
        shape = hyper["count_shape"]
        alpha, beta = CountBlock._build_symbolic_prior(hyper, data)
        posterior = (alpha + data["count"] * shape, beta + data["total"])
        class_terms = _compute_log_beta(*posterior, compute_log_gamma) - _compute_log_beta(
            alpha, beta, compute_log_gamma
        )
        value_columns = data["owner"].astype("int64")
        value_terms = data["times"] * (
            compute_log_gamma(data["value"] + shape[value_columns]) - compute_log_gamma(shape)[value_columns]
        )
        return class_terms.sum() + value_terms.sum() + build_upper_barrier(MAX_BETA_PARAMETER, alpha, beta)

    def _compute_prior(self, hyper: Draws) -> tuple[Floats, Floats]:
        learned = (hyper["count_centre"] * self.overall_mean[:, None], hyper["count_separation"])
        return compute_beta_prior(
            hyper["count_shape"].astype(float),
            *map(common.override_with_beliefs, self.belief_parameters, learned, strict=True),
        )

    def _compute_posterior(self, hyper: Draws) -> tuple[Floats, Floats]:
        """Compute the posterior Beta parameters of p, each (class, column, draw)."""
        (alpha, beta), shape = self._compute_prior(hyper), hyper["count_shape"].astype(float)
        return alpha + self.observed_count[..., None] * shape, beta + self.total[..., None]

    def draw_class_parameters(self, hyper: Draws, rng: np.random.Generator) -> Draws:
        log_success, log_failure = (draw_log_gamma(parameter, rng) for parameter in self._compute_posterior(hyper))
        return {"mean": (hyper["count_shape"] * np.exp(log_failure - log_success)).astype(np.float32)}

    def add_to_model(self, hyper: Tensors) -> dict[str, Tensor]:
        import pymc as pm

        shape, dims = hyper["count_shape"], ("class", self.dimension)
        alpha, beta = self._build_symbolic_prior(hyper, self.build_model_data())
        # p = G_success / (G_success + G_failure), for two independent Gamma variables.
        trials = self.observed_count * shape + self.total
        log_success = add_reparameterised_log_gamma(
            "count_stop", alpha, alpha + beta, (self.observed_count * shape, trials), dims
        )
        log_failure = add_reparameterised_log_gamma("count_go", beta, alpha + beta, (self.total, trials), dims)
        mean = shape * pm.math.exp(log_failure - log_success)
        for class_index, column_index, belief in self.iter_beliefs():
            if is_distribution(belief.mean):
                mean = mean[class_index, column_index].set(
                    add_distribution(belief.mean, f"belief_mean_{self.column_indices[column_index]}_{class_index}")
                )
        return {"mean": mean}

    def add_likelihood(self, parameters: Tensors, rows: Rows) -> None:
        import pymc as pm

        value_indices, labels, column_indices, weights = common.find_uncensored_values(rows)
        arguments = {
            "mu": parameters["mean"][labels, column_indices],
            "alpha": parameters["count_shape"][column_indices],
        }
        common.add_observed("x_count", pm.NegativeBinomial, arguments, rows.values[value_indices].astype(int), weights)

    def build_value_distribution(self, parameters: Tensors, labels: Tensor, column_index: int) -> Tensor:
        import pymc as pm

        return pm.NegativeBinomial.dist(
            mu=parameters["mean"][labels, column_index], alpha=parameters["count_shape"][column_index]
        )

    def recover_free_variables(self, draws: Draws, rng: np.random.Generator) -> Variables:
        dims, mean, shape = ("class", self.dimension), draws["mean"].astype(float), draws["count_shape"]
        successes, total = self.observed_count[..., None] * shape, self.total[..., None]
        alpha, beta = self._compute_prior(draws)
        total_shape = np.broadcast_to(alpha + beta, mean.shape)
        # The sum of the two Gamma variables is independent of p = r / (r + m).
        log_scale = draw_log_gamma(total_shape, rng) - np.log(total_shape * (shape + mean))
        raw_success = standardise_value(
            log_scale + np.log(shape), reparameterise_log_gamma(alpha, total_shape, (successes, successes + total))
        )
        raw_failure = standardise_value(
            log_scale + np.log(mean + 1e-300), reparameterise_log_gamma(beta, total_shape, (total, successes + total))
        )
        variables: Variables = {"count_stop_raw": (dims, raw_success), "count_go_raw": (dims, raw_failure)}
        for class_index, column_index, belief in self.iter_beliefs():
            if is_distribution(belief.mean):
                variables[f"belief_mean_{self.column_indices[column_index]}_{class_index}"] = (
                    (),
                    mean[class_index, column_index],
                )
        return variables

    def compute_belief_log_density(self, draws: Draws, class_index: int, column_index: int) -> Floats:
        """Compute the log prior density of m, (draw,), where m / r has a beta prime distribution."""
        shape = draws["count_shape"][column_index].astype(float)
        alpha, beta = compute_beta_prior(shape, *self.belief_parameters[:, class_index, column_index])
        odds = draws["mean"][class_index, column_index] / shape
        log_densities = (beta - 1) * np.log(odds) - (alpha + beta) * np.log1p(odds) - _compute_log_beta(alpha, beta)
        return isinstance(self.columns[column_index].beliefs[class_index].mean, tuple) * (log_densities - np.log(shape))

    @staticmethod
    def _compute_slope_and_intercept(draws: Draws) -> tuple[Floats, Floats]:
        odds = draws["mean"].astype(float) / draws["count_shape"]
        return -np.log1p(1 / odds), -draws["count_shape"] * np.log1p(odds)

    def compute_log_density(self, draws: Draws, values: Floats, columns: slice = slice(None)) -> Floats:
        draws = {"mean": draws["mean"][:, columns], "count_shape": draws["count_shape"][columns]}
        values, (slope, intercept) = values[:, columns], self._compute_slope_and_intercept(draws)
        log_coefficients = compute_log_binomial_coefficient(values[..., None], draws["count_shape"].astype(float))
        return common.zero_missing_values(
            slope[:, None] * values[..., None] + intercept[:, None] + log_coefficients, values
        )

    def compute_cdf(self, draws: Draws, values: Floats, columns: slice = slice(None)) -> Floats:
        """Compute the regularised incomplete beta function I_p(r, x + 1), with p = r / (r + m)."""
        mean, shape = draws["mean"][:, None, columns].astype(float), draws["count_shape"][columns]
        next_count = np.floor(values[:, columns, None]).clip(min=-1) + 1
        return np.where(next_count > 0, special.betainc(shape, next_count.clip(min=1), shape / (shape + mean)), 0)

    def build_loo_predictive(self, draws: Draws, rows: Rows) -> ChunkFunction:
        """Build the leave-one-out beta negative binomial: the binomial coefficient × B(a + r, b + x) / B(a, b)."""
        alpha, beta = self._compute_posterior(draws)
        shape, log_normaliser = draws["count_shape"], _compute_log_beta(alpha, beta)
        counts = np.nan_to_num(rows.values)
        row_statistics = np.hstack([~np.isnan(rows.values), counts])

        def compute_log_density(chunk: slice) -> Floats:
            values = counts[chunk, :, None]
            log_densities = _compute_log_beta(alpha[:, None] + shape, beta[:, None] + values) - log_normaliser[:, None]
            if rows.weights.any():
                labels, row_indices, removed = rows.sum_removed_statistics(chunk, row_statistics)
                removed_count, removed_total = np.split(removed[..., None], 2, axis=1)
                loo_posterior = (
                    np.maximum(alpha[labels] - removed_count * shape, 0.5),
                    np.maximum(beta[labels] - removed_total, 0.5),
                )
                log_densities[labels, row_indices] = _compute_log_beta(
                    loo_posterior[0] + shape, loo_posterior[1] + values[row_indices]
                ) - _compute_log_beta(*loo_posterior)
            return common.zero_missing_values(
                log_densities + compute_log_binomial_coefficient(values, shape), rows.values[chunk]
            )

        return compute_log_density

    def get_term_columns(self) -> Ints | None:
        return np.arange(len(self.columns)).repeat(2)

    def compute_terms(self, values: Floats) -> Floats:
        """Compute the terms x - class mean and 1. Centring makes single precision sufficient."""
        offsets = np.nan_to_num(values - divide_or_zero(self.total, self.observed_count)[:, None])
        return np.stack(np.broadcast_arrays(offsets, ~np.isnan(values)), axis=-1).reshape(
            self.class_count, len(values), -1
        )

    def compute_coefficients(self, draws: Draws) -> Floats:
        slope, intercept = self._compute_slope_and_intercept(draws)
        centred_intercept = intercept + slope * divide_or_zero(self.total, self.observed_count)[..., None]
        return np.stack([slope, centred_intercept], axis=2).reshape(self.class_count, 2 * len(self.columns), -1)

    def compute_log_base_measure(self, draws: Draws, values: Floats) -> Floats:
        """Compute the log binomial coefficient, averaged over r."""
        return compute_log_binomial_coefficient(values[..., None], self._summarise_shape_draws(draws)).mean(axis=-1)

    @staticmethod
    def _summarise_shape_draws(draws: Draws) -> Floats:
        """Summarise the draws of r by their mean in each of 8 quantile bins, (column, 8)."""
        quantile_bins = np.array_split(
            np.sort(draws["count_shape"], axis=-1), min(8, draws["count_shape"].shape[-1]), axis=-1
        )
        return np.column_stack([bin_draws.mean(axis=-1, dtype=float) for bin_draws in quantile_bins])

    def simulate_values(self, draws: Draws, labels: Ints, rng: np.random.Generator) -> Floats:
        rates = rng.gamma(draws["count_shape"], draws["mean"][labels] / draws["count_shape"])
        return rng.poisson(np.minimum(rates, 1e15)).astype(float)

    def compute_variables(self, draws: Tensors) -> Variables:
        dims, mean = ("class", self.dimension), draws["mean"]
        return {"mean": (dims, mean), "sd": (dims, (mean * (1 + mean / draws["count_shape"])) ** 0.5)}

    def compute_features(self, rows: Rows) -> Floats:
        """Apply the variance-stabilising square root transform, and centre the result."""
        return np.sqrt(rows.values) - np.sqrt(self.overall_mean)

    def get_feature_columns(self) -> Ints:
        return self.column_indices

    def compute_feature_priors(self, draws: Draws) -> FeaturePriors:
        variance = np.median(1 + draws["mean"] / draws["count_shape"], axis=(0, 2)) / 4
        median, between_class_scale = self.belief_parameters
        return FeaturePriors(
            np.sqrt(variance),
            self.compute_features(Rows.from_unlabelled(median)),
            4 * variance / (median * between_class_scale**2),
        )

    def find_conflicts(self) -> Iterator[Conflict]:
        for class_index, column_index, belief in self.iter_beliefs():
            if (count := self.observed_count[class_index, column_index]) >= 2:
                mean = self.total[class_index, column_index] / count
                variance = max(self.sum_of_squares[class_index, column_index] / (count - 1), mean, 1 / count)
                margin = special.stdtrit(count - 1, CONFLICT_TAIL) * np.sqrt(variance / count)
                interval = mean + margin * np.array([1, 0, -1])
                yield from find_range_conflicts(self.columns[column_index].name, class_index, belief, mean=interval)


@dataclass(frozen=True)
class Count(Family):
    name = "count"
    block_type = CountBlock
    needs_value_counts = True
    support = "non-negative integers"
    has_positive_mean = True
    belief_fields = ("mean",)
    auto_penalty = 2.0

    @staticmethod
    def is_outside_support(values: Floats) -> Bools:
        return (values < 0) | (values > np.floor(values))

    def compute_log_likelihood(self, rows: Rows, resolution: Floats) -> Floats:
        """Compute the log likelihood at the class means, (column,), maximised over a grid of shapes r."""
        moments = Moments.from_values(rows.values, rows.labels, rows.weights, rows.labels.max() + 1)
        overall_mean = np.maximum(moments.compute_overall_moments()[0], 1e-9)
        mean = ((moments.count * moments.mean + 0.5) / (moments.count + 0.5 / overall_mean))[rows.labels]
        log_likelihoods = []
        for shape in np.geomspace(0.1, 300, 10)[:, None]:
            log_densities = compute_log_binomial_coefficient(rows.values, shape) - rows.values * np.log1p(shape / mean)
            log_likelihoods.append(rows.weights @ np.nan_to_num(log_densities - shape * np.log1p(mean / shape)))
        return np.max(log_likelihoods, axis=0)


def _compute_log_beta(alpha: Tensor, beta: Tensor, gammaln: Callable[[Tensor], Tensor] = special.gammaln) -> Tensor:
    return gammaln(alpha) + gammaln(beta) - gammaln(alpha + beta)
