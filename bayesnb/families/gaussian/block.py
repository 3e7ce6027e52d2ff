"""The block of Gaussian columns, with a hierarchical Normal-InverseGamma prior."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from bayesnb.data.rows import Rows
from bayesnb.data.statistics import Moments
from bayesnb.families import common
from bayesnb.families.base import Block, BlockObservations, Column
from bayesnb.families.gaussian import hierarchy
from bayesnb.families.gaussian.censoring import (
    compute_censored_fractions,
    estimate_censored_moments,
    impute_censored_values,
)
from bayesnb.families.gaussian.conjugate import (
    NormalInverseGamma,
    Statistics,
    StudentTPredictive,
    compute_chi_squared_interval,
    compute_log_gamma_ratio,
    solve_mean_prior,
    solve_variance_prior,
)
from bayesnb.families.gaussian.initial_estimates import compute_pooled_variance
from bayesnb.families.protocols import ChunkFunction, Draws, FeaturePriors, Variables
from bayesnb.families.transforms import ColumnTransforms
from bayesnb.priors.belief import (
    CONFLICT_TAIL,
    Belief,
    Conflict,
    add_distribution,
    find_range_conflicts,
    get_prior_range,
    is_distribution,
)
from bayesnb.priors.hyperpriors import (
    Tensor,
    Tensors,
    add_reparameterised_log_gamma,
    add_reparameterised_normal,
    reparameterise_log_gamma,
    reparameterise_normal,
    standardise_value,
)
from bayesnb.utils.arrays import Bools, Floats, Ints, divide_or_zero
from bayesnb.utils.parallel import fill_chunks

MIN_CONSTANT_CLASS_SD = 0.03  # the minimum sd of a constant class, as a fraction of the pooled sd
MAX_ABS_STANDARDISED = 1e8  # in standard deviations; a larger value's square would dominate every other term
VAGUE_MEAN_RANGE = (-3.0, 3.0)  # the 90% interval of μ for a belief that specifies only the sd
VAGUE_PRIOR_DF = 5.0  # pseudo-observations of the pooled variance, for a belief that specifies only the mean
HERMITE_NODES, HERMITE_WEIGHTS = np.polynomial.hermite_e.hermegauss(16)  # for expectations under a standard normal


@dataclass(frozen=True)
class GaussianBlock(Block):
    """Columns that are Gaussian within each class after their family's transform.

    The statistics and draws refer to standardised values: z = (transform(x) - origin) / scale.
    """

    name = "gaussian"
    prefix: ClassVar[str] = ""
    hyperpriors = hierarchy.build_gaussian_hyperpriors(prefix)

    mean: Floats  # (class, column)
    sum_of_squares: Floats  # (class, column), including `rounding_variance` for each row
    origin: Floats  # (column,)
    scale: Floats  # (column,)
    rounding_variance: Floats  # (column,): resolution² / 12, which keeps σ positive in a constant class
    local_scale: Floats  # (class, column): dx/dz at the class mean, which converts an sd to the data's units
    belief_parameters: Floats  # (4, class, column): the NormalInverseGamma prior from a belief, or NaN
    censored_fractions: Floats  # (2, column): the left-censored and right-censored fractions of the training values

    # Construction

    @classmethod
    def from_observations(
        cls, columns: tuple[Column, ...], column_indices: Ints, prior_scale: float, observed: BlockObservations
    ) -> Self:
        transforms = ColumnTransforms.from_families([column.family for column in columns])
        limits = observed.censoring_limits.copy()
        limits[:, 3] = [columns[int(column_index)].family.transform(limit) for _, column_index, _, limit, _ in limits]
        moments = estimate_censored_moments(observed.moments, limits)
        origin, scale = moments.compute_overall_moments()
        scale = np.where(scale > 0, scale, 1)
        centres = np.where(moments.count > 0, moments.mean, origin)

        resolutions = common.estimate_resolution(observed.rows.uncensored_values)
        # The row sample may omit the few values that differ.
        resolutions = np.where(resolutions > 0, resolutions, observed.value_ranges)
        rounding_variance = (
            resolutions * np.exp(transforms.compute_log_jacobian(transforms.inverse_transform(origin)))
        ) ** 2 / 12
        rounding_variance = np.maximum(rounding_variance, _compute_variance_floor(moments)) / scale**2
        rounding_variance = np.maximum(rounding_variance, common.MIN_RESOLUTION**2)

        belief_parameters = np.full((4, *centres.shape), np.nan)
        block = cls(
            columns=columns,
            column_indices=column_indices,
            prior_scale=prior_scale,
            observed_count=moments.count,
            mean=(centres - origin) / scale,
            sum_of_squares=moments.sum_of_squares / scale**2 + moments.count * rounding_variance,
            origin=origin,
            scale=scale,
            rounding_variance=rounding_variance,
            local_scale=scale / np.exp(transforms.compute_log_jacobian(transforms.inverse_transform(centres))),
            belief_parameters=belief_parameters,
            censored_fractions=compute_censored_fractions(observed.moments, limits),
        )
        for class_index, column_index, belief in block.iter_beliefs():
            belief_parameters[:, class_index, column_index] = block._convert_belief(belief, class_index, column_index)
        return block

    def _convert_belief(self, belief: Belief, class_index: int, column_index: int) -> NormalInverseGamma:
        if belief.sd is None:
            degrees_of_freedom = VAGUE_PRIOR_DF
            sum_of_squares = (
                VAGUE_PRIOR_DF * compute_pooled_variance(self.observed_count, self.sum_of_squares)[column_index]
            )
        else:
            low, high = np.array(get_prior_range(belief.sd)) / self.local_scale[class_index, column_index]
            degrees_of_freedom, sum_of_squares = solve_variance_prior((low, high))
        if not isinstance(belief.mean, tuple):
            return solve_mean_prior(VAGUE_MEAN_RANGE, degrees_of_freedom, sum_of_squares)
        bounds = self._compute_location(
            np.array(belief.mean, dtype=float), np.sqrt(sum_of_squares / degrees_of_freedom), column_index
        )
        return solve_mean_prior(tuple(bounds), degrees_of_freedom, sum_of_squares)

    def _compute_location(self, mean: Tensor, sd: float, column_index: int) -> Tensor:
        """Approximate the μ that gives a column this `mean` in the data's units, with a correction for skew."""
        family, origin, scale = self.columns[column_index].family, self.origin[column_index], self.scale[column_index]
        target = family.transform(mean)
        node_values = family.inverse_transform(target[..., None] + scale * sd * HERMITE_NODES)
        implied_mean = (node_values * HERMITE_WEIGHTS).sum(-1) / HERMITE_WEIGHTS.sum()
        return (2 * target - family.transform(implied_mean) - origin) / scale

    @property
    def has_closed_form(self) -> Bools:
        return self.is_collapsible & ~self.censored_fractions.any(axis=0)

    # Standardisation

    @cached_property
    def transforms(self) -> ColumnTransforms:
        return ColumnTransforms.from_families([column.family for column in self.columns])

    def standardise_values(self, values: Floats) -> Floats:
        """Transform and standardise `values`, (row, column)."""
        standardised = (self.transforms.transform(values) - self.origin) / self.scale
        return standardised.clip(-MAX_ABS_STANDARDISED, MAX_ABS_STANDARDISED, out=standardised)

    def unstandardise_values(self, standardised: Tensor) -> Tensor:
        """Convert standardised values, (any, column, draw), back to the data's units."""
        return self.transforms.inverse_transform(self.origin + self.scale * standardised.swapaxes(1, 2)).swapaxes(1, 2)

    def compute_log_jacobians(self, values: Floats) -> Floats:
        return self.transforms.compute_log_jacobian(values) - np.log(self.scale)

    # The collapsed model

    @property
    def hierarchy_statistics(self) -> Statistics:
        is_free = np.isnan(self.belief_parameters[0])  # a class with a belief does not inform the hyperparameters
        return Statistics(self.observed_count * is_free, self.mean, self.sum_of_squares * is_free)

    def build_model_data(self) -> dict[str, Floats]:
        return hierarchy.build_marginal_data(*self.hierarchy_statistics, self.prior_scale)

    def select_columns(self, column_indices: Ints) -> Self:
        array_fields = (field.name for field in fields(self) if isinstance(getattr(self, field.name), np.ndarray))
        arrays: dict[str, Any] = {name: getattr(self, name)[..., column_indices] for name in array_fields}
        return replace(self, columns=tuple(self.columns[column_index] for column_index in column_indices), **arrays)

    compute_log_marginal = staticmethod(hierarchy.compute_log_marginal)

    def _compute_prior(self, hyper: Draws, columns: slice = slice(None)) -> NormalInverseGamma:
        """Compute the prior, whose parameters broadcast to (class, column, draw)."""
        learned = hierarchy.build_conjugate_prior(hyper, self.prefix, columns)
        return NormalInverseGamma(
            *map(common.override_with_beliefs, self.belief_parameters[:, :, columns], learned, strict=True)
        )

    def _compute_posterior(self, hyper: Draws, columns: slice = slice(None)) -> NormalInverseGamma:
        statistics = (array[:, columns, None] for array in (self.observed_count, self.mean, self.sum_of_squares))
        return self._compute_prior(hyper, columns).compute_posterior(*statistics)

    def draw_class_parameters(self, hyper: Draws, rng: np.random.Generator) -> Draws:
        shape = (*self.observed_count.shape, len(hyper[f"{self.prefix}spread_alike"]))
        mean, sd = np.empty(shape, np.float32), np.empty(shape, np.float32)
        seed = int(rng.integers(2**63))

        def draw_chunk(columns: slice) -> None:
            chunk_rng = np.random.default_rng([seed, columns.start])
            mean[:, columns], sd[:, columns] = self._compute_posterior(hyper, columns).draw_parameters(
                mean[:, columns].shape, chunk_rng
            )

        fill_chunks(draw_chunk, shape[1], shape[0] * shape[2])
        return {"mean": mean, "sd": sd}

    def draw_from_prior(self, hyper: Draws, draw_count: int, rng: np.random.Generator) -> Draws:
        return replace(
            self, observed_count=0 * self.observed_count, sum_of_squares=0 * self.sum_of_squares
        ).draw_class_parameters(hyper, rng)

    def build_loo_predictive(self, draws: Draws, rows: Rows) -> ChunkFunction:
        prior, posterior = self._compute_prior(draws), self._compute_posterior(draws)
        predictive = StudentTPredictive.from_posterior(posterior, compute_log_gamma_ratio(posterior.degrees_of_freedom))
        full_predictive = StudentTPredictive(*(array[:, None] for array in predictive))
        loo_gamma_ratios = compute_log_gamma_ratio(
            np.maximum(posterior.degrees_of_freedom - 1, prior.degrees_of_freedom)
        )
        standardised, log_jacobians = self.standardise_values(rows.values), self.compute_log_jacobians(rows.values)
        is_observed = ~np.isnan(standardised)
        offsets = np.where(is_observed, standardised - self.mean[rows.labels], 0)
        row_statistics = np.hstack([is_observed, offsets, offsets**2 + is_observed * self.rounding_variance])

        def compute_log_density(chunk: slice) -> Floats:
            chunk_values = standardised[chunk, :, None]
            log_densities = full_predictive.compute_log_density(chunk_values)
            if rows.weights.any():
                labels, row_indices, removed_totals = rows.sum_removed_statistics(chunk, row_statistics)
                removed = np.split(removed_totals, 3, axis=1)
                selected_prior = NormalInverseGamma(*(array[labels] if array.ndim == 3 else array for array in prior))
                loo_posterior = selected_prior.compute_posterior(
                    *(array[..., None] for array in self._downdate_statistics(labels, *removed))
                )
                removes_one_value = ((removed[0] == 1) | ~is_observed[chunk][row_indices]).all()  # the common case
                log_gamma_ratios = (
                    loo_gamma_ratios[labels]
                    if removes_one_value
                    else compute_log_gamma_ratio(loo_posterior.degrees_of_freedom)
                )
                loo_predictive = StudentTPredictive.from_posterior(loo_posterior, log_gamma_ratios)
                log_densities[labels, row_indices] = loo_predictive.compute_log_density(chunk_values[row_indices])
            log_densities += log_jacobians[chunk, :, None]
            return common.zero_missing_values(log_densities, rows.values[chunk])

        return compute_log_density

    def _downdate_statistics(
        self, labels: Ints, count: Floats, total: Floats, sum_of_squares: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return the count, mean and sum of squares of the classes `labels` after removing observations.

        `count`, `total` and `sum_of_squares` are the removed observations' sums of 1, x - mean and (x - mean)².
        """
        remaining_count = self.observed_count[labels] - count
        remaining_count[remaining_count < 1e-9] = 0
        shift = divide_or_zero(total, remaining_count)
        remaining_sum_of_squares = np.maximum(
            self.sum_of_squares[labels] - sum_of_squares - shift * total, remaining_count * self.rounding_variance
        )
        return remaining_count, self.mean[labels] - shift, remaining_sum_of_squares * (remaining_count > 0)

    # The full model

    def add_to_model(self, hyper: Tensors) -> dict[str, Tensor]:
        import pytensor.tensor as pt

        dims, is_free = ("class", self.dimension), np.isnan(self.belief_parameters[0])
        pairs = zip(
            hierarchy.build_conjugate_prior(hyper, self.prefix), np.nan_to_num(self.belief_parameters), strict=True
        )
        prior = NormalInverseGamma(*(pt.where(is_free, learned, specified) for learned, specified in pairs))
        posterior = prior.compute_posterior(self.observed_count, self.mean, self.sum_of_squares)
        # A variable that a user's distribution replaces does not enter the likelihood, so it has no initial estimate.
        uses_sd, uses_mean = (~self._find_overridden(quantity) for quantity in ("sd", "mean"))
        updates = (uses_sd * self.observed_count / 2, uses_sd * (posterior.sum_of_squares - prior.sum_of_squares) / 2)
        log_precision = add_reparameterised_log_gamma(
            f"{self.prefix}precision", prior.degrees_of_freedom / 2, prior.sum_of_squares / 2, updates, dims
        )
        sd = pt.exp(-log_precision / 2)
        initial_estimate = (self.mean, uses_mean * self.observed_count / sd**2)
        mean = add_reparameterised_normal(
            f"{self.prefix}mean", prior.centre, sd * prior.mean_variance**0.5, initial_estimate, dims=dims
        )
        for class_index, column_index, belief in self.iter_beliefs():
            suffix = f"{self.column_indices[column_index]}_{class_index}"
            if is_distribution(belief.sd):
                sd = sd[class_index, column_index].set(
                    add_distribution(belief.sd, f"belief_sd_{suffix}") / self.local_scale[class_index, column_index]
                )
            if is_distribution(belief.mean):
                belief_mean = add_distribution(belief.mean, f"belief_mean_{suffix}")
                mean = mean[class_index, column_index].set(
                    self._compute_location(belief_mean, sd[class_index, column_index], column_index)
                )
        return {"mean": mean, "sd": sd}

    def _find_overridden(self, quantity: str) -> Bools:
        is_overridden = np.zeros(self.observed_count.shape, dtype=bool)
        for class_index, column_index, belief in self.iter_beliefs():
            is_overridden[class_index, column_index] = is_distribution(getattr(belief, quantity))
        return is_overridden

    def add_likelihood(self, parameters: Tensors, rows: Rows) -> None:
        import pymc as pm

        mean, sd, standardised = parameters["mean"], parameters["sd"], self.standardise_values(rows.values)
        value_indices, labels, column_indices, weights = common.find_uncensored_values(rows)
        distribution_and_arguments = self.get_likelihood(mean[labels, column_indices], sd[labels, column_indices])
        common.add_observed(f"x_{self.name}", *distribution_and_arguments, standardised[value_indices], weights)
        pm.Potential(f"{self.prefix}rounding", -(self.observed_count * self.rounding_variance / sd**2).sum() / 2)
        self.add_censored_likelihood(parameters, rows)

    def add_censored_likelihood(self, parameters: Tensors, rows: Rows) -> None:
        if rows.censoring_directions is not None and rows.censoring_directions.any():
            mean, sd, standardised = parameters["mean"], parameters["sd"], self.standardise_values(rows.values)
            row_indices, column_indices = rows.censoring_directions.nonzero()
            distribution_and_arguments = self.get_likelihood(
                mean[rows.labels[row_indices], column_indices], sd[rows.labels[row_indices], column_indices]
            )
            limits = standardised[row_indices, column_indices]
            directions = rows.censoring_directions[row_indices, column_indices]
            common.add_censored(
                f"x_{self.name}", *distribution_and_arguments, limits, directions, rows.weights[row_indices]
            )

    def build_value_distribution(self, parameters: Tensors, labels: Tensor, column_index: int) -> Tensor:
        import pymc as pm
        import pytensor.tensor as pt

        family, origin, scale = self.columns[column_index].family, self.origin[column_index], self.scale[column_index]

        def build_standardised(mean: Tensor, sd: Tensor, size: Tensor = None) -> Tensor:
            distribution, arguments = self.get_likelihood(mean, sd)
            return distribution.dist(**arguments, size=size)

        def build_value(mean: Tensor, sd: Tensor, size: Tensor) -> Tensor:
            return family.inverse_transform(origin + scale * build_standardised(mean, sd, size))

        def compute_logp(value: Tensor, mean: Tensor, sd: Tensor) -> Tensor:
            standardised_logp = pm.logp(build_standardised(mean, sd), (family.transform(value) - origin) / scale)
            log_jacobian = pt.log(pt.grad(family.transform(value).sum(), value) / scale)
            return standardised_logp + log_jacobian - self.rounding_variance[column_index] / sd**2 / 2

        mean, sd = parameters["mean"][labels, column_index], parameters["sd"][labels, column_index]
        return pm.CustomDist.dist(mean, sd, dist=build_value, logp=compute_logp)

    def recover_free_variables(self, draws: Draws, rng: np.random.Generator) -> Variables:
        dims, prior, posterior = ("class", self.dimension), self._compute_prior(draws), self._compute_posterior(draws)
        mean, sd, count = draws["mean"].astype(float), draws["sd"].astype(float), self.observed_count[..., None]
        uses_sd, uses_mean = (~self._find_overridden(quantity)[..., None] for quantity in ("sd", "mean"))
        updates = (uses_sd * count / 2, uses_sd * (posterior.sum_of_squares - prior.sum_of_squares) / 2)
        precision_affine = reparameterise_log_gamma(prior.degrees_of_freedom / 2, prior.sum_of_squares / 2, updates)
        initial_estimate = (self.mean[..., None], uses_mean * count / sd**2)
        mean_affine = reparameterise_normal(prior.centre, sd * prior.mean_variance**0.5, initial_estimate)
        variables: Variables = {
            f"{self.prefix}precision_raw": (dims, standardise_value(-2 * np.log(sd), precision_affine)),
            f"{self.prefix}mean_raw": (dims, standardise_value(mean, mean_affine)),
        }
        for class_index, column_index, belief in self.iter_beliefs():
            suffix = f"{self.column_indices[column_index]}_{class_index}"
            if is_distribution(belief.sd):
                variables[f"belief_sd_{suffix}"] = (
                    (),
                    sd[class_index, column_index] * self.local_scale[class_index, column_index],
                )
            if is_distribution(belief.mean):
                variables[f"belief_mean_{suffix}"] = (
                    (),
                    self.compute_variables(draws)["mean"][1][class_index, column_index],
                )
        return variables

    def compute_belief_log_density(self, draws: Draws, class_index: int, column_index: int) -> Floats:
        belief = self.columns[column_index].beliefs[class_index]
        prior = NormalInverseGamma(*self.belief_parameters[:, class_index, column_index])
        mean = draws["mean"][class_index, column_index].astype(float)
        sd = draws["sd"][class_index, column_index].astype(float)
        mean_logp = -((mean - prior.centre) ** 2) / (2 * prior.mean_variance * sd**2) - np.log(sd)
        sd_logp = -prior.sum_of_squares / (2 * sd**2) - (prior.degrees_of_freedom + 1) * np.log(sd)
        return isinstance(belief.mean, tuple) * mean_logp + isinstance(belief.sd, tuple) * sd_logp

    # The distribution of the residual (z - μ) / σ, which a subclass can override

    @staticmethod
    def get_likelihood(mean: Tensor, sd: Tensor) -> tuple[Any, Tensors]:
        """Return the PyMC distribution class of a standardised value, and its arguments."""
        import pymc as pm

        return pm.Normal, {"mu": mean, "sigma": sd}

    @staticmethod
    def compute_residual_log_density(residuals: Floats) -> Floats:
        return -0.5 * (residuals**2 + np.log(2 * np.pi))

    @staticmethod
    def compute_residual_cdf(residuals: Floats) -> Floats:
        return special.ndtr(residuals)

    @staticmethod
    def draw_residuals(shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return rng.standard_normal(shape)

    # Evaluation at the posterior draws

    def _compute_residuals(self, draws: Draws, values: Floats, columns: slice) -> tuple[Floats, Floats]:
        """Return the residuals (z - μ) / σ, (class, row, column, draw), and σ."""
        mean, sd = draws["mean"][:, None, columns], draws["sd"][:, None, columns].astype(float)
        return (self.standardise_values(values)[:, columns, None] - mean) / sd, sd

    def compute_log_density(self, draws: Draws, values: Floats, columns: slice = slice(None)) -> Floats:
        residuals, sd = self._compute_residuals(draws, values, columns)
        log_densities = (
            self.compute_residual_log_density(residuals)
            - np.log(sd)
            + self.compute_log_jacobians(values)[:, columns, None]
        )
        return common.zero_missing_values(log_densities, values[:, columns])

    def compute_cdf(self, draws: Draws, values: Floats, columns: slice = slice(None)) -> Floats:
        return self.compute_residual_cdf(self._compute_residuals(draws, values, columns)[0])

    def get_term_columns(self) -> Ints | None:
        return np.arange(len(self.columns)).repeat(3)

    def compute_terms(self, values: Floats) -> Floats:
        """Compute the terms u², u and 1, with u = z - class mean. Centring makes single precision sufficient."""
        standardised = self.standardise_values(values)
        is_observed = ~np.isnan(standardised)
        offsets = np.where(is_observed, standardised, 0) - self.mean[:, None].astype(np.float32)
        offsets = np.multiply(offsets, is_observed, dtype=np.float32)
        terms = np.empty((*offsets.shape, 3), np.float32)
        terms[..., 0], terms[..., 1], terms[..., 2] = np.square(offsets), offsets, is_observed
        return terms.reshape(self.class_count, len(values), -1)

    def compute_coefficients(self, draws: Draws) -> Floats:
        """Compute the coefficients -1/(2σ²), m/σ² and -m²/(2σ²) - ln σ, with m = μ - class mean."""
        offset, sd = draws["mean"] - self.mean[..., None].astype(np.float32), draws["sd"]
        coefficients = np.empty((*offset.shape[:2], 3, offset.shape[2]), offset.dtype)
        quadratic, linear, constant = np.moveaxis(coefficients, 2, 0)
        np.divide(-0.5, np.square(sd), out=quadratic)
        np.multiply(-2 * offset, quadratic, out=linear)
        np.subtract(-0.5 * offset * linear, np.log(sd), out=constant)
        return coefficients.reshape(self.class_count, -1, offset.shape[2])

    def compute_log_base_measure(self, draws: Draws, values: Floats) -> Floats:
        return self.compute_log_jacobians(values) - 0.5 * np.log(2 * np.pi)

    def simulate_values(self, draws: Draws, labels: Ints, rng: np.random.Generator) -> Floats:
        mean, sd = draws["mean"][labels], draws["sd"][labels]
        return self.unstandardise_values(mean + sd * self.draw_residuals(mean.shape, rng))

    def compute_variables(self, draws: Tensors) -> Variables:
        """Compute the mean and sd in the data's units, by Gauss-Hermite quadrature for transformed columns."""
        dims, standardised_mean, standardised_sd = ("class", self.dimension), draws["mean"], draws["sd"]
        mean, sd = self.origin[:, None] + self.scale[:, None] * standardised_mean, self.scale[:, None] * standardised_sd
        for column_indices, family in self.transforms.transformed_groups:
            transformed_mean = mean[:, column_indices].swapaxes(1, 2)
            transformed_sd = sd[:, column_indices].swapaxes(1, 2)
            first_moment = second_moment = 0
            with np.errstate(over="ignore", invalid="ignore"):  # a vague prior can draw a very large σ
                median = family.inverse_transform(transformed_mean)
                for node, weight in zip(HERMITE_NODES, HERMITE_WEIGHTS / HERMITE_WEIGHTS.sum(), strict=True):
                    offset = (family.inverse_transform(transformed_mean + node * transformed_sd) - median).clip(
                        -1e100, 1e100
                    )
                    first_moment, second_moment = first_moment + weight * offset, second_moment + weight * offset**2
                mean = common.set_elements(mean, np.s_[:, column_indices], (median + first_moment).swapaxes(1, 2))
                sd = common.set_elements(
                    sd, np.s_[:, column_indices], (abs(second_moment - first_moment**2) ** 0.5).swapaxes(1, 2)
                )
        return {"mean": (dims, mean), "sd": (dims, sd)}

    # Features for the covariance models

    def compute_features(self, rows: Rows) -> Floats:
        standardised = self.standardise_values(rows.values)
        if rows.censoring_directions is not None:
            row_indices, column_indices = rows.censoring_directions.nonzero()
            directions = rows.censoring_directions[row_indices, column_indices]
            class_moments = Moments(self.observed_count, self.mean, self.sum_of_squares)[column_indices]
            standardised[row_indices, column_indices] = impute_censored_values(
                class_moments,
                1.0 * directions,
                standardised[row_indices, column_indices],
                self.censored_fractions[1 * (directions > 0), column_indices],
            )
        return standardised

    def get_feature_columns(self) -> Ints:
        return self.column_indices

    def compute_feature_priors(self, draws: Draws) -> FeaturePriors:
        within_class_sd = np.exp(np.log(draws["sd"]).mean(axis=(0, 2), dtype=float))
        return FeaturePriors(within_class_sd, self.belief_parameters[0], 1 / self.belief_parameters[1])

    def find_conflicts(self) -> Iterator[Conflict]:
        for class_index, column_index, belief in self.iter_beliefs():
            if (count := self.observed_count[class_index, column_index]) >= 2:
                column, sum_of_squares = self.columns[column_index], self.sum_of_squares[class_index, column_index]
                low, high = compute_chi_squared_interval(count - 1, CONFLICT_TAIL)
                sd = np.sqrt(sum_of_squares / np.array([high, count - 1, low]))
                margin = special.stdtrit(count - 1, CONFLICT_TAIL) * sd[1] / np.sqrt(count)
                locations = self.mean[class_index, column_index] + margin * np.array([1, 0, -1])
                standardised = locations[:, None] + sd[1] * HERMITE_NODES
                values = column.family.inverse_transform(
                    self.origin[column_index] + self.scale[column_index] * standardised
                )
                mean = np.average(values, axis=1, weights=HERMITE_WEIGHTS)
                yield from find_range_conflicts(
                    column.name, class_index, belief, mean=mean, sd=sd * self.local_scale[class_index, column_index]
                )


def _compute_variance_floor(moments: Moments) -> Floats:
    """Compute a variance floor, (column,), for columns that are constant in one class and vary in another.

    With unrounded values, the constant class's σ would otherwise be so small that the posterior becomes bimodal.
    """
    pooled = divide_or_zero(moments.sum_of_squares.sum(axis=0), moments.count.sum(axis=0))
    is_constant = (moments.count >= 2) & (moments.sum_of_squares <= moments.count * pooled * common.MIN_RESOLUTION**2)
    return is_constant.any(axis=0) * pooled * MIN_CONSTANT_CLASS_SD**2
