"""Ordinal columns, such as a scale from 1 to 5, with partial pooling between adjacent levels.

The levels are the leaves of a tree of binary splits. Each split h is a separate Beta-Bernoulli variable:

    ordinal_likeness    α_j ~ LogNormal(a, b)                  the concentration, pooled as for categorical columns
    lower half          θ_kjh ~ Beta(α_j 2^depth base_jh)      base_jh: the pooled proportions of the two halves

The root split is informed by every row, and deeper splits are shrunk more strongly toward the pooled proportions. So
observing a level in a class also raises the probability of the adjacent levels in that class.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesnb.data.rows import Rows
from bayesnb.families.base import Family
from bayesnb.families.categorical import CONCENTRATION_PRIOR, CategoricalBlock
from bayesnb.families.dirichlets import DirichletBatch, MarginalTerms
from bayesnb.families.protocols import ChunkFunction, Draws, FeaturePriors, Variables
from bayesnb.priors.hyperpriors import Tensor, Tensors
from bayesnb.utils.arrays import Floats, Ints, divide_or_zero

CONCENTRATION_GROWTH = 2.0  # multiplies α at each depth


@dataclass(frozen=True)
class BinarySplits:
    """The binary splits of all the columns, in column order. The two halves of a split have consecutive indices."""

    column_indices: Ints  # (split,)
    factors: Floats  # (split,): the ratio of the split's α to its column's
    membership: sparse.csr_array  # (level, half): 1 where the half contains the level

    @classmethod
    def from_sizes(cls, sizes: Ints) -> BinarySplits:
        column_indices: list[int] = []
        factors, levels, halves = [], [], []
        for column_index, stop in enumerate(sizes.cumsum()):
            for low, middle, high, depth in _split_range(int(stop - sizes[column_index]), int(stop), 0):
                levels.append(np.arange(low, high))
                halves.append(2 * len(column_indices) + (levels[-1] >= middle))
                column_indices.append(column_index)
                factors.append(CONCENTRATION_GROWTH**depth)
        entries = np.concatenate(levels), np.concatenate(halves)
        return cls(np.array(column_indices), np.array(factors), sparse.csr_array((np.ones(len(entries[0])), entries)))


def _split_range(low: int, high: int, depth: int) -> Iterator[tuple[int, int, int, int]]:
    """Yield (low, middle, high, depth) for each split in the recursive bisection of range(low, high)."""
    if high - low > 1:
        middle = (low + high) // 2
        yield low, middle, high, depth
        yield from _split_range(low, middle, depth + 1)
        yield from _split_range(middle, high, depth + 1)


@dataclass(frozen=True)
class OrdinalBlock(CategoricalBlock):
    name = "ordinal"
    hyperpriors = CONCENTRATION_PRIOR.build_hyperpriors("ordinal_likeness")

    @cached_property
    def splits(self) -> BinarySplits:
        return BinarySplits.from_sizes(self.dirichlets.sizes)

    @cached_property
    def split_dirichlets(self) -> DirichletBatch:
        """One variable with two categories for each split."""
        membership, split_columns = self.splits.membership, self.splits.column_indices
        half_masses = (self.base_proportions @ membership).reshape(-1, 2)
        return DirichletBatch(
            sizes=np.full(len(split_columns), 2),
            counts=self.level_counts @ membership,
            base_proportions=(half_masses / half_masses.sum(axis=1, keepdims=True)).ravel(),
            pooled_count=self.dirichlets.pooled_count[split_columns] * half_masses.sum(axis=1),
            belief_parameters=self.belief_parameters @ membership,
        )

    def _compute_concentration(self, hyper: Draws) -> Floats:
        """Compute the α of each split, (split, draw)."""
        return hyper["ordinal_likeness"][self.splits.column_indices] * self.splits.factors[:, None]

    def _build_marginal_terms(self) -> MarginalTerms:
        return self.split_dirichlets.build_marginal_terms(self.splits.column_indices, self.splits.factors)

    def draw_class_parameters(self, hyper: Draws, rng: np.random.Generator) -> Draws:
        """Draw each level's probability as the product of the probabilities of the halves that contain it."""
        log_halves = self.split_dirichlets.draw_log_probabilities(self._compute_concentration(hyper), rng)
        membership = self.splits.membership.astype(np.float32)
        return {"log_probability": np.stack([membership @ class_log_halves for class_log_halves in log_halves])}

    def build_loo_predictive(self, draws: Draws, rows: Rows) -> ChunkFunction:
        half_indicators = (self.dirichlets.encode_one_hot(rows.values) @ self.splits.membership).toarray()
        lower, upper = half_indicators[:, 0::2], half_indicators[:, 1::2]
        compute_split_densities = self.split_dirichlets.build_loo_predictive(
            self._compute_concentration(draws), np.where(lower + upper > 0, upper, np.nan), rows
        )
        start_indices = self.splits.column_indices.searchsorted(np.arange(len(self.columns)))
        return lambda chunk: np.add.reduceat(compute_split_densities(chunk), start_indices, axis=2)

    def _add_level_variables(self, hyper: Tensors) -> Tensor:
        concentration = hyper["ordinal_likeness"][self.splits.column_indices] * self.splits.factors
        return self.split_dirichlets.add_to_model("half", concentration) @ self.splits.membership.T.toarray()

    def _recover_level_variables(self, draws: Draws, rng: np.random.Generator) -> Variables:
        half_masses = self.splits.membership.T.toarray() @ np.exp(draws["log_probability"], dtype=float) + 1e-300
        split_masses = (half_masses[:, 0::2] + half_masses[:, 1::2]).repeat(2, axis=1)
        return self.split_dirichlets.recover_free_variables(
            "half", self._compute_concentration(draws), np.log(half_masses / split_masses), rng
        )

    @cached_property
    def level_values(self) -> Floats:
        """(column, level): each level's numeric value, or its rank if it has none; 0 for other columns' levels."""
        values = np.concatenate([column.level_values or np.arange(len(column.levels)) for column in self.columns])
        return values * self._column_mask

    @cached_property
    def _column_mask(self) -> Floats:
        """(column, level): 1 where the level belongs to the column."""
        return 1.0 * (self.dirichlets.variable_indices == np.arange(len(self.columns))[:, None])

    def get_coordinates(self) -> dict[str, list[str]]:
        numeric_names = [column.name for column in self.columns if column.level_values]
        return super().get_coordinates() | ({"ordinal_number": numeric_names} if numeric_names else {})

    def compute_variables(self, draws: Tensors) -> Variables:
        variables = super().compute_variables(draws)
        if numeric_indices := [index for index, column in enumerate(self.columns) if column.level_values]:
            dims, probability = ("class", "ordinal_number"), variables["probability"][1]
            origin = self.level_values[numeric_indices] @ self.base_proportions  # centring avoids cancellation
            offsets = (self.level_values[numeric_indices] - origin[:, None]) * self._column_mask[numeric_indices]
            mean = offsets @ probability
            sd = abs(offsets**2 @ probability - mean**2) ** 0.5
            variables |= {"mean": (dims, origin[:, None] + mean), "sd": (dims, sd)}
        return variables

    @cached_property
    def standardised_levels(self) -> Floats:
        """(column, level): `level_values`, standardised under the pooled level proportions."""
        offsets = (self.level_values - (self.level_values @ self.base_proportions)[:, None]) * self._column_mask
        return offsets / np.sqrt(offsets**2 @ self.base_proportions)[:, None]

    def compute_features(self, rows: Rows) -> Floats:
        standardised = self.standardised_levels.sum(axis=0)[self.dirichlets.get_category_indices(rows.values)]
        return np.where(np.isnan(rows.values), np.nan, standardised)

    def get_feature_columns(self) -> Ints:
        return self.column_indices

    def compute_feature_priors(self, draws: Draws) -> FeaturePriors:
        standardised = self.standardised_levels.T
        sum_of_squares = self.level_counts @ standardised**2 - divide_or_zero(
            (self.level_counts @ standardised) ** 2, self.observed_count
        )
        variance = (sum_of_squares.sum(axis=0) + 1) / (np.maximum(self.observed_count - 1, 0).sum(axis=0) + 1)
        strength = np.add.reduceat(self.belief_parameters, self.dirichlets.start_indices, axis=1)
        return FeaturePriors(
            np.sqrt(variance), np.nan_to_num(self.belief_parameters) @ standardised / strength, strength
        )


@dataclass(frozen=True)
class Ordinal(Family):
    name = "ordinal"
    block_type = OrdinalBlock
    kind = "level"
    has_ordered_levels = True
    belief_fields = ("shares",)
