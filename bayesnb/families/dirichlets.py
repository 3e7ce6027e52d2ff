"""A batch of Dirichlet-categorical variables, whose categories are concatenated along one axis.

    θ_k ~ Dirichlet(α base)        x ~ Categorical(θ_k)

Each variable has a scalar concentration α, which methods take as `concentration`, (variable, draw).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesnb.data.rows import Rows
from bayesnb.families.common import override_with_beliefs, zero_missing_values
from bayesnb.families.protocols import ChunkFunction, Variables
from bayesnb.priors.hyperpriors import (
    Tensor,
    add_reparameterised_log_gamma,
    reparameterise_log_gamma,
    standardise_value,
)
from bayesnb.utils.arrays import Floats, Ints, draw_log_gamma, log_normalise
from bayesnb.utils.parallel import fill_chunks


class MarginalTerms(NamedTuple):
    """The distinct terms of a log marginal likelihood. Each array is (term,)."""

    multiplicities: Floats
    hyper_indices: Ints
    proportions: Floats
    counts: Floats


@dataclass(frozen=True)
class DirichletBatch:
    sizes: Ints  # (variable,): the number of categories
    counts: Floats  # (class, category)
    base_proportions: Floats  # (category,): pooled over all the classes
    pooled_count: Floats  # (variable,): the sample size behind `base_proportions`
    belief_parameters: Floats  # (class, category): the Dirichlet parameters from a belief, or NaN

    @cached_property
    def start_indices(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def variable_indices(self) -> Ints:
        """(category,): the index of each category's variable."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def get_slice(self, variable_index: int) -> slice:
        """Return the slice of the category axis that belongs to one variable."""
        return slice(
            self.start_indices[variable_index], self.start_indices[variable_index] + self.sizes[variable_index]
        )

    def get_category_indices(self, codes: Floats) -> Ints:
        """Return each code's index on the category axis, (row, variable). A missing value is treated as code 0."""
        return np.nan_to_num(codes).astype(int) + self.start_indices

    def encode_one_hot(self, codes: Floats) -> sparse.csr_array:
        """Return the indicator matrix of `codes`, (row, category)."""
        indptr = np.arange(0, codes.size + 1, codes.shape[1])
        entries = (1.0 - np.isnan(codes).ravel(), self.get_category_indices(codes).ravel(), indptr)
        return sparse.csr_array(entries, shape=(len(codes), len(self.base_proportions)))

    def build_marginal_terms(self, hyper_indices: Ints, factors: Floats) -> MarginalTerms:
        """Express the log marginal likelihood as Σ multiplicity × lnΓ(hyperparameter[index] × proportion + count).

        Each variable's α is its entry of `factors` times the hyperparameter at its entry of `hyper_indices`.
        The log marginal of one class is Σ_categories [lnΓ(α base + n) - lnΓ(α base)] - [lnΓ(α + N) - lnΓ(α)].
        """
        counts = np.where(np.isnan(self.belief_parameters), self.counts, 0)
        totals = np.add.reduceat(counts, self.start_indices, axis=1)
        categories, variables = np.nonzero(counts)[1], np.nonzero(totals)[1]
        term_variables = np.concatenate([self.variable_indices[categories], variables])
        proportions = (
            np.concatenate([self.base_proportions[categories], np.ones(len(variables))]) * factors[term_variables]
        )
        term_counts = np.concatenate([counts[counts > 0], totals[totals > 0]])
        signs = np.concatenate([np.ones(len(categories)), -np.ones(len(variables))])
        posterior_terms = [hyper_indices[term_variables], proportions, term_counts]
        prior_terms = [hyper_indices[term_variables], proportions, 0 * term_counts]
        unique_terms, inverse = np.unique(
            np.hstack([posterior_terms, prior_terms]).astype(np.float32), axis=1, return_inverse=True
        )
        multiplicities = np.bincount(inverse.ravel(), np.concatenate([signs, -signs]))
        indices, unique_proportions, unique_counts = unique_terms.astype(float)
        return MarginalTerms(multiplicities, indices.astype(int), unique_proportions, unique_counts)

    def compute_posterior(self, concentration: Floats, categories: slice = slice(None)) -> Floats:
        """Compute the posterior Dirichlet parameters, (class, category, draw)."""
        learned = concentration[self.variable_indices[categories]] * self.base_proportions[categories, None]
        return override_with_beliefs(self.belief_parameters[:, categories], learned) + self.counts[:, categories, None]

    def draw_log_probabilities(self, concentration: Floats, rng: np.random.Generator) -> Floats:
        """Draw ln θ, (class, category, draw), by normalising Gamma variates."""
        log_probabilities = np.empty((*self.counts.shape, concentration.shape[-1]), np.float32)
        seed = int(rng.integers(2**63))

        def draw_chunk(chunk: slice) -> None:
            for variable_index in range(chunk.start, chunk.stop):
                variable_rng, categories = np.random.default_rng([seed, variable_index]), self.get_slice(variable_index)
                log_probabilities[:, categories] = log_normalise(
                    draw_log_gamma(self.compute_posterior(concentration, categories), variable_rng), axis=1
                )

        fill_chunks(draw_chunk, len(self.sizes), log_probabilities.size // len(self.sizes))
        return log_probabilities

    def build_loo_predictive(self, concentration: Floats, codes: Floats, rows: Rows) -> ChunkFunction:
        """Build a function that computes the leave-one-out ln[(α base + n) / (α + N)] for a slice of `rows`.

        Its result is (class, row, variable, draw).
        """
        posterior, class_count = self.compute_posterior(concentration), len(self.counts)
        totals = np.add.reduceat(posterior, self.start_indices, axis=1)[:, None]
        learned = np.isnan(self.belief_parameters[:, None, self.start_indices, None]) * concentration
        indicators, is_observed = self.encode_one_hot(codes), 1.0 - np.isnan(codes)

        def compute_log_density(chunk: slice) -> Floats:
            indices = self.get_category_indices(codes[chunk])
            numerator, denominator = posterior[:, indices], totals
            if rows.weights.any():
                removal_matrix = rows.build_class_removal_matrix(chunk, class_count)
                shape = (class_count, len(indices), -1)
                removed_by_category = (removal_matrix @ indicators).toarray().reshape(shape)
                removed_count = np.take_along_axis(removed_by_category, indices[None], axis=-1)[..., None]
                removed_total = (removal_matrix @ is_observed).reshape(shape)[..., None]
                # Remove the row from its category's base proportion too, which matters with many rare categories.
                base, pooled_count = self.base_proportions[indices, None], self.pooled_count[:, None]
                loo_base = (base * pooled_count - removed_count.sum(axis=0)) / (
                    pooled_count - removed_total.sum(axis=0)
                )
                numerator = numerator - removed_count - learned * (base - loo_base)
                denominator = denominator - removed_total
            return zero_missing_values(
                np.log(np.maximum(numerator, 1e-300) / np.maximum(denominator, 1e-300)), codes[chunk]
            )

        return compute_log_density

    def add_to_model(self, name: str, concentration: Tensor) -> Tensor:
        """Add ln θ, (class, category), to the active PyMC model."""
        import pymc as pm
        import pytensor.tensor as pt

        shape = pt.where(
            np.isnan(self.belief_parameters),
            concentration[self.variable_indices] * self.base_proportions,
            np.nan_to_num(self.belief_parameters),
        )
        is_same_variable = self.variable_indices[:, None] == self.variable_indices
        pm.modelcontext(None).add_coord(f"{name}_option", range(len(self.base_proportions)))
        # Normalised Gamma variates are Dirichlet, so one PyMC variable covers Dirichlets of different sizes.
        updates = (self.counts, self.counts @ is_same_variable)
        log_gammas = add_reparameterised_log_gamma(
            name, shape, shape @ is_same_variable, updates, ("class", f"{name}_option")
        )
        return log_gammas - pt.log(pt.exp(log_gammas) @ is_same_variable)

    def recover_free_variables(
        self, name: str, concentration: Floats, log_probabilities: Floats, rng: np.random.Generator
    ) -> Variables:
        """Recover raw values for which `add_to_model` gives `log_probabilities`. The Gamma sum is independent of θ."""
        shape = override_with_beliefs(
            self.belief_parameters, concentration[self.variable_indices] * self.base_proportions[:, None]
        )
        rate = np.add.reduceat(np.broadcast_to(shape, log_probabilities.shape), self.start_indices, axis=1)
        log_sums = draw_log_gamma(rate, rng) - np.log(rate)
        updates = (
            self.counts[..., None],
            np.add.reduceat(self.counts, self.start_indices, axis=1)[:, self.variable_indices, None],
        )
        raw_values = standardise_value(
            log_probabilities + log_sums[:, self.variable_indices],
            reparameterise_log_gamma(shape, rate[:, self.variable_indices], updates),
        )
        return {f"{name}_raw": (("class", f"{name}_option"), raw_values)}
