"""Categorical columns. With base_j the add-one smoothed level frequencies, pooled over the classes:

    likeness_level    a ~ Normal(1.8, 1)
    likeness_variety  b ~ LogNormal(0, 0.25)
    likeness          α_j ~ LogNormal(a, b)            the concentration, in pseudo-observations
    probability       θ_kj ~ Dirichlet(α_j base_j)     x ~ Categorical(θ_kj)

The levels of all the columns are concatenated along one axis.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, sparse, special

from bayesnb.data.parsing import format_level
from bayesnb.data.rows import Rows
from bayesnb.families import common
from bayesnb.families.base import Block, BlockObservations, Column, Family
from bayesnb.families.dirichlets import DirichletBatch, MarginalTerms
from bayesnb.families.protocols import ChunkFunction, Draws, FeaturePriors, Variables
from bayesnb.priors.belief import CONFLICT_TAIL, Conflict, add_distribution, is_distribution
from bayesnb.priors.hyperpriors import Tensor, Tensors
from bayesnb.priors.pooling import PooledPrior
from bayesnb.utils.arrays import Floats, Ints, round_to_float32
from bayesnb.utils.exceptions import InputError, format_list, format_value

CONCENTRATION_PRIOR = PooledPrior(log_mean_prior=(1.8, 1.0), log_sd_prior=(0.0, 0.25))
MAX_DENSE_LEVELS = 16  # up to this mean number of levels per column, a matrix product is faster than indexing
MAX_CONTRAST_LEVELS = 32  # a column with more levels has too few rows per level to estimate a correlation
MIN_REMAINING_PROPORTION = 0.01  # divided among the levels that a belief omits, so that none has probability 0


@dataclass(frozen=True)
class CategoricalBlock(Block):
    name = "categorical"
    hyperpriors = CONCENTRATION_PRIOR.build_hyperpriors("likeness")

    level_counts: Floats  # (class, level)
    base_proportions: Floats  # (level,)
    belief_parameters: Floats  # (class, level): the Dirichlet parameters from a belief, or NaN

    @classmethod
    def from_observations(
        cls, columns: tuple[Column, ...], column_indices: Ints, prior_scale: float, observed: BlockObservations
    ) -> Self:
        level_counts = [counts.count for counts in observed.level_counts if counts]
        proportions = [(counts.sum(axis=0) + 1) / (counts.sum() + counts.shape[1]) for counts in level_counts]
        belief_parameters = [np.full(counts.shape, np.nan) for counts in level_counts]
        for column, parameters in zip(columns, belief_parameters, strict=True):
            for class_index, belief in column.beliefs.items():
                parameters[class_index] = (
                    1
                    if is_distribution(belief.shares)
                    else belief.strength * _normalise_proportions(belief.shares, column)
                )
        observed_count = np.column_stack([counts.sum(axis=1) for counts in level_counts])
        return cls(
            columns,
            column_indices,
            prior_scale,
            observed_count,
            np.hstack(level_counts),
            np.hstack(proportions),
            np.hstack(belief_parameters),
        )

    @cached_property
    def dirichlets(self) -> DirichletBatch:
        """One Dirichlet-categorical variable for each column."""
        sizes = np.array([len(column.levels) for column in self.columns])
        return DirichletBatch(
            sizes,
            self.level_counts,
            self.base_proportions,
            self.observed_count.sum(axis=0) + sizes,
            self.belief_parameters,
        )

    def _build_marginal_terms(self) -> MarginalTerms:
        return self.dirichlets.build_marginal_terms(np.arange(len(self.columns)), np.ones(len(self.columns)))

    def compute_grid_log_likelihood(self) -> Floats:
        """Compute each column's log marginal likelihood on the grid of ln α: Σ multiplicity × lnΓ(α proportion + n)."""
        terms, concentrations = self._build_marginal_terms(), np.exp(CONCENTRATION_PRIOR.log_grid)
        log_gammas = special.gammaln(np.outer(terms.proportions, concentrations) + terms.counts[:, None])
        indices, shape = (terms.hyper_indices, np.arange(len(log_gammas))), (len(self.columns), len(log_gammas))
        return sparse.coo_array((terms.multiplicities, indices), shape=shape) @ log_gammas

    def build_model_data(self) -> dict[str, Floats]:
        estimates = CONCENTRATION_PRIOR.compute_initial_estimates(self.compute_grid_log_likelihood())
        return {name: round_to_float32(array) for name, array in estimates.items()} | super().build_model_data()

    def draw_hyperparameters(self, draw_count: int, rng: np.random.Generator) -> Draws:
        draws = CONCENTRATION_PRIOR.draw_posterior(
            self.compute_grid_log_likelihood(), self.prior_scale, draw_count, rng
        )
        return {prior.name: values.astype(np.float32) for prior, values in zip(self.hyperpriors, draws, strict=True)}

    def draw_class_parameters(self, hyper: Draws, rng: np.random.Generator) -> Draws:
        return {"log_probability": self.dirichlets.draw_log_probabilities(hyper["likeness"], rng)}

    def draw_from_prior(self, hyper: Draws, draw_count: int, rng: np.random.Generator) -> Draws:
        return replace(
            self, observed_count=0 * self.observed_count, level_counts=0 * self.level_counts
        ).draw_class_parameters(hyper, rng)

    def build_loo_predictive(self, draws: Draws, rows: Rows) -> ChunkFunction:
        return self.dirichlets.build_loo_predictive(draws["likeness"], rows.values, rows)

    def _add_level_variables(self, hyper: Tensors) -> Tensor:
        return self.dirichlets.add_to_model("level", hyper["likeness"])

    def add_to_model(self, hyper: Tensors) -> dict[str, Tensor]:
        import pytensor.tensor as pt

        log_probabilities = self._add_level_variables(hyper)
        for class_index, column_index, belief in self.iter_beliefs():
            if is_distribution(belief.shares):
                column = self.columns[column_index]
                if tuple(belief.shares.shape.eval()) != (len(column.levels),):
                    raise InputError(
                        f"The Belief.shares distribution for column {format_value(column.name)} must have one entry "
                        f"for each of its levels, in this order: {format_list(column.levels)}."
                    )
                proportions = add_distribution(
                    belief.shares, f"belief_shares_{self.column_indices[column_index]}_{class_index}"
                )
                log_probabilities = log_probabilities[class_index, self.dirichlets.get_slice(column_index)].set(
                    pt.log(proportions)
                )
        return {"log_probability": log_probabilities}

    def add_likelihood(self, parameters: Tensors, rows: Rows) -> None:
        import pymc as pm

        value_indices, labels, column_indices, weights = common.find_uncensored_values(rows)
        codes = np.arange(self.dirichlets.sizes.max())
        level_indices = self.dirichlets.start_indices[:, None] + np.minimum(codes, self.dirichlets.sizes[:, None] - 1)
        padded = pm.math.exp(parameters["log_probability"])[:, level_indices] * (codes < self.dirichlets.sizes[:, None])
        observed_codes = rows.values[value_indices].astype(int)
        common.add_observed(
            f"x_{self.name}", pm.Categorical, {"p": padded[labels, column_indices]}, observed_codes, weights
        )

    def build_value_distribution(self, parameters: Tensors, labels: Tensor, column_index: int) -> Tensor:
        import pymc as pm

        return pm.Categorical.dist(
            logit_p=parameters["log_probability"][:, self.dirichlets.get_slice(column_index)][labels]
        )

    def _recover_level_variables(self, draws: Draws, rng: np.random.Generator) -> Variables:
        return self.dirichlets.recover_free_variables("level", draws["likeness"], draws["log_probability"], rng)

    def recover_free_variables(self, draws: Draws, rng: np.random.Generator) -> Variables:
        variables = self._recover_level_variables(draws, rng)
        for class_index, column_index, belief in self.iter_beliefs():
            if is_distribution(belief.shares):
                name = f"belief_shares_{self.column_indices[column_index]}_{class_index}"
                proportions = np.exp(
                    draws["log_probability"][class_index, self.dirichlets.get_slice(column_index)], dtype=float
                )
                variables[name] = ((f"{name}_level",), proportions / proportions.sum(axis=0))
        return variables

    def compute_belief_log_density(self, draws: Draws, class_index: int, column_index: int) -> Floats:
        level_slice = self.dirichlets.get_slice(column_index)
        return (self.belief_parameters[class_index, level_slice] - 1) @ draws["log_probability"][
            class_index, level_slice
        ]

    def compute_log_density(self, draws: Draws, values: Floats, columns: slice = slice(None)) -> Floats:
        log_densities = draws["log_probability"][:, self.dirichlets.get_category_indices(values)[:, columns]]
        return common.zero_missing_values(log_densities.astype(float), values[:, columns])

    def get_term_columns(self) -> Ints | None:
        return (
            self.dirichlets.variable_indices
            if len(self.base_proportions) <= MAX_DENSE_LEVELS * len(self.columns)
            else None
        )

    def compute_terms(self, values: Floats) -> Floats:
        level_columns = self.dirichlets.variable_indices
        return 1.0 * (
            values[:, level_columns] == np.arange(len(level_columns)) - self.dirichlets.start_indices[level_columns]
        )

    def compute_coefficients(self, draws: Draws) -> Floats:
        return draws["log_probability"]

    def compute_log_base_measure(self, draws: Draws, values: Floats) -> Floats:
        return np.zeros(values.shape)

    def simulate_values(self, draws: Draws, labels: Ints, rng: np.random.Generator) -> Floats:
        unique_labels, inverse = np.unique(labels, return_inverse=True)
        probabilities, codes = np.exp(draws["log_probability"][unique_labels]), []
        for column_index in range(len(self.columns)):
            uniform = rng.random((len(labels), probabilities.shape[-1]), np.float32)
            cdf = probabilities[:, self.dirichlets.get_slice(column_index)].cumsum(axis=1).swapaxes(0, 1)[:-1]
            codes.append(sum((level_cdf[inverse] < uniform for level_cdf in cdf), np.zeros(uniform.shape)))
        return np.stack(codes, axis=1)

    def get_coordinates(self) -> dict[str, list[str]]:
        levels = [f"{column.name}={level}" for column in self.columns for level in column.levels]
        return super().get_coordinates() | {f"{self.name}_level": levels}

    @property
    def draw_dimensions(self) -> dict[str, tuple[str, ...]]:
        return {"log_probability": ("class", f"{self.name}_level")}

    def compute_variables(self, draws: Tensors) -> Variables:
        return {"probability": (self.draw_dimensions["log_probability"], np.exp(draws["log_probability"]))}

    @cached_property
    def contrasts(self) -> sparse.csr_array:
        """(level, feature): orthonormal Helmert contrasts between the levels of each column."""
        bases = [
            linalg.helmert(size).T if size <= MAX_CONTRAST_LEVELS else np.zeros((size, 0))
            for size in self.dirichlets.sizes
        ]
        return sparse.block_diag(list(map(sparse.coo_array, bases)), format="csr")

    @cached_property
    def contrast_columns(self) -> Ints:
        """(feature,): the index of each contrast's column in this block."""
        return np.repeat(
            np.arange(len(self.columns)),
            np.where(self.dirichlets.sizes <= MAX_CONTRAST_LEVELS, self.dirichlets.sizes - 1, 0),
        )

    def get_feature_columns(self) -> Ints:
        return self.column_indices[self.contrast_columns]

    @cached_property
    def _level_features(self) -> Floats:
        """(code, feature): the contrasts, centred on their pooled mean. The last code represents a missing value."""
        entries, table = self.contrasts.tocoo(), np.zeros((MAX_CONTRAST_LEVELS + 1, len(self.contrast_columns)))
        table[entries.row - self.dirichlets.start_indices[self.contrast_columns[entries.col]], entries.col] = (
            entries.data
        )
        table[-1] = np.nan
        return table - self.base_proportions @ self.contrasts

    def compute_features(self, rows: Rows) -> Floats:
        codes = np.fmin(rows.values[:, self.contrast_columns], MAX_CONTRAST_LEVELS).astype(int)
        return np.take_along_axis(self._level_features, codes, axis=0)

    def compute_feature_priors(self, draws: Draws) -> FeaturePriors:
        variance = (1 - np.add.reduceat(self.base_proportions**2, self.dirichlets.start_indices)) / np.maximum(
            self.dirichlets.sizes - 1, 1
        )
        strength = np.add.reduceat(self.belief_parameters, self.dirichlets.start_indices, axis=1)
        centre = (
            self.belief_parameters / strength[:, self.dirichlets.variable_indices] - self.base_proportions
        ) @ self.contrasts
        return FeaturePriors(np.sqrt(variance)[self.contrast_columns], centre, strength[:, self.contrast_columns])

    def find_conflicts(self) -> Iterator[Conflict]:
        for class_index, column_index, belief in self.iter_beliefs():
            if is_distribution(belief.shares) or not (total := round(self.observed_count[class_index, column_index])):
                continue
            from scipy.stats import betabinom  # slow to import, and not needed for prediction

            prior = self.belief_parameters[class_index, self.dirichlets.get_slice(column_index)]
            counts = self.level_counts[class_index, self.dirichlets.get_slice(column_index)].round()
            prior_predictive = betabinom(total, prior, prior.sum() - prior)
            p_values = np.minimum(prior_predictive.cdf(counts), prior_predictive.sf(counts - 1))
            if p_values.min() < CONFLICT_TAIL:
                column, level_index = self.columns[column_index], p_values.argmin()
                quantity = f"proportion of {format_value(column.levels[level_index])}"
                prior_mean = prior[level_index] / prior.sum()
                yield Conflict(
                    column.name, class_index, quantity, f"about {prior_mean:.2g}", counts[level_index] / total
                )


@dataclass(frozen=True)
class Categorical(Family):
    name = "categorical"
    block_type = CategoricalBlock
    kind = "level"
    belief_fields = ("shares",)


def _normalise_proportions(specified: Mapping[object, float], column: Column) -> Floats:
    """Return a proportion for every level, from proportions or ratios. Omitted levels divide the remainder of 1."""
    by_level = {format_level(level): proportion for level, proportion in specified.items()}
    proportions = np.array([by_level.get(level, np.nan) for level in column.levels], dtype=float)
    total, is_omitted = np.nansum(proportions), np.isnan(proportions)
    if is_omitted.any() and total > 1 + MIN_REMAINING_PROPORTION:
        raise InputError(
            f"Belief.shares for column {format_value(column.name)} sums to {total:g}, which leaves no probability for "
            f"{format_list(np.array(column.levels)[is_omitted])}. "
            "Use proportions, such as 0.3 for 30%, or specify every level."
        )
    proportions[is_omitted] = max(1 - total, MIN_REMAINING_PROPORTION * total) / max(is_omitted.sum(), 1)
    return proportions / proportions.sum()
