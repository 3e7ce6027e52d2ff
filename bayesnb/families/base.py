"""The interfaces that every family implements. Other modules use them and never branch on the concrete family.

A `Family` describes one column. A `Block` models all the columns whose families share hyperparameters, and may also
implement optional protocols such as `SupportsCollapsing`. In arrays of draws, the draw axis is last.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from bayesnb.data.numbers import Kind
from bayesnb.data.parsing import Levels
from bayesnb.data.rows import Rows
from bayesnb.data.statistics import LevelCounts, Moments
from bayesnb.families.input_families import InputFamily
from bayesnb.families.protocols import Draws, SupportsCollapsing, Variables
from bayesnb.priors.belief import Belief, Conflict
from bayesnb.priors.hyperpriors import Hyperprior, Tensor, Tensors, count_parameters, transform_raw_draws
from bayesnb.utils.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Family:
    """The value type and support of one column, and the transform to the scale on which its block models it.

    Any fields are numeric. With an array in each field, the methods are vectorised over columns.
    """

    name: ClassVar[str]
    block_type: ClassVar[type[Block]]
    kind: ClassVar[Kind] = "number"  # whether the block takes numbers or category codes
    has_ordered_levels: ClassVar[bool] = False  # the levels are ordered, so they may be numeric
    is_joint: ClassVar[bool] = False  # all columns of this family form one sparse matrix
    # the block needs the count of each distinct value as well as the moments
    needs_value_counts: ClassVar[bool] = False
    support: ClassVar[str] = "numbers"
    has_positive_mean: ClassVar[bool] = False  # the mean must be greater than 0
    belief_fields: ClassVar[tuple[str, ...]] = ()  # the Belief fields that the family accepts
    auto_penalty: ClassVar[float | None] = None  # margin in nats that "auto" requires to select it; None: never

    @classmethod
    def create_variants(cls, centre: Floats, scale: Floats) -> tuple[Self, ...]:
        """Create the candidate parameterisations for columns with the given `centre` and `scale`, both (column,)."""
        return (cls(),)

    @staticmethod
    def is_outside_support(values: Floats) -> Bools:
        """Return a mask of the values outside the support. It is False for missing values."""
        return np.zeros(values.shape, dtype=bool)

    def transform(self, values: Tensor) -> Tensor:
        return values

    def inverse_transform(self, transformed: Tensor) -> Tensor:
        return transformed

    def compute_log_jacobian(self, values: Floats) -> Floats:
        """Compute the log derivative of `transform`, which converts a transformed log density to the data's units."""
        return np.zeros_like(values)

    def compute_log_likelihood(self, rows: Rows, resolution: Floats) -> Floats:
        """Compute the within-class log likelihood, (column,), for family selection. `resolution` is (column,)."""
        return np.zeros(rows.values.shape[1])

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Column:
    """One encoded column: an input column, or the categorical indicator of its point masses."""

    name: str
    family: Family
    beliefs: dict[int, Belief]  # by class index
    levels: Levels = ()
    is_auto_selected: bool = False  # "auto" selected the family
    level_values: tuple[float, ...] = ()  # the numeric value of each level, if the input is numeric
    level_boundaries: tuple[float, ...] = ()  # the boundaries between adjacent numeric levels
    input_family: InputFamily | None = None  # recodes the input values before `family` models them
    offset: float = 0.0  # subtracted from the input values of a recalibrated model
    min_shifted_value: float = -np.inf  # below which subtracting the offset doesn't move a value

    @property
    def kind(self) -> Kind:
        """Whether the input values, after any recoding, are numbers or levels."""
        return "number" if self.level_values else self.family.kind

    @property
    def input_kind(self) -> Kind:
        """The type as which the input values are parsed."""
        return self.input_family.kind if self.input_family else self.kind

    @property
    def has_pooled_rare_values(self) -> bool:
        """Whether a level pools several rare values, in which case its boundaries are not midpoints."""
        return not np.allclose(
            np.subtract(self.level_boundaries, self.level_values[:-1]), np.diff(self.level_values) / 2, rtol=0.1, atol=0
        )

    @property
    def is_ordered(self) -> bool:
        return self.kind == "number" or self.family.has_ordered_levels

    def scale_priors(self, factor: float) -> Column:
        beliefs = {
            label: belief.scale_priors(factor, self.family.has_positive_mean) for label, belief in self.beliefs.items()
        }
        return replace(self, beliefs=beliefs)


@dataclass(frozen=True)
class BlockObservations:
    """The training statistics of one block's columns."""

    moments: Moments  # of the uncensored values, on each family's transformed scale
    # of the levels, or of the distinct values if the family has `needs_value_counts`
    level_counts: list[LevelCounts | None]
    # (entry, 5): class index, column index, censoring direction, censoring limit and total weight
    censoring_limits: Floats
    value_ranges: Floats  # (column,): maximum minus minimum
    rows: Rows  # the row sample


@dataclass(frozen=True)
class Block(ABC):
    """The priors and statistics of a set of columns. Methods take only those columns' values, in the data's units."""

    name: ClassVar[str]
    hyperpriors: ClassVar[tuple[Hyperprior, ...]] = ()
    is_conjugate: ClassVar[bool] = True  # a subclass of a collapsible block sets this to False to disable collapsing

    columns: tuple[Column, ...]
    column_indices: Ints  # the indices of the columns among all the encoded columns
    prior_scale: float  # multiplies the hyperpriors' scales; 1 except in a sensitivity analysis
    observed_count: Floats  # (class, column): the total weight of the non-missing values

    @classmethod
    def from_observations(
        cls, columns: tuple[Column, ...], column_indices: Ints, prior_scale: float, observed: BlockObservations
    ) -> Self:
        return cls(columns, column_indices, prior_scale, observed.moments.count)

    @abstractmethod
    def add_to_model(self, hyper: Tensors) -> dict[str, Tensor]:
        """Add the class parameters to the active PyMC model, and return them by name."""

    @abstractmethod
    def add_likelihood(self, parameters: Tensors, rows: Rows) -> None:
        """Add the likelihood of `rows` to the active PyMC model."""

    @abstractmethod
    def compute_log_density(self, draws: Draws, values: Floats, columns: slice = slice(None)) -> Floats:
        """Compute the log density of each value in `columns`: (class, row, column, draw), 0 where it is missing."""

    @abstractmethod
    def simulate_values(self, draws: Draws, labels: Ints, rng: np.random.Generator) -> Floats:
        """Simulate new values, (row, column, draw), for rows with the class indices `labels`."""

    @abstractmethod
    def compute_variables(self, draws: Tensors) -> Variables:
        """Compute the named class parameters in the data's units. Numeric columns provide `mean` and `sd`."""

    @abstractmethod
    def draw_from_prior(self, hyper: Draws, draw_count: int, rng: np.random.Generator) -> Draws:
        """Draw the class parameters from their prior, once for each of the `draw_count` hyperparameter draws."""

    def build_value_distribution(self, parameters: Tensors, labels: Tensor, column_index: int) -> Tensor:
        """Build the PyMC distribution of one column, in the data's units, for rows with the class indices `labels`."""
        raise NotImplementedError(f"The {self.name} family does not define a PyMC distribution of its values.")

    def add_censored_likelihood(self, parameters: Tensors, rows: Rows) -> None:
        """Add the likelihood of the censored values to the active PyMC model, if the block is fitted to them."""
        return

    def recover_free_variables(self, draws: Draws, rng: np.random.Generator) -> Variables:
        """Recover the values of the free variables of `add_to_model` that reproduce `draws`."""
        return {}

    def compute_belief_log_density(self, draws: Draws, class_index: int, column_index: int) -> Floats:
        """Compute the log prior density, (draw,), of one belief's ranges or proportions, up to a constant."""
        return np.zeros(1)

    def build_model_data(self) -> dict[str, Floats]:
        """Build the input arrays of the hyperpriors' initial estimates and of `compute_log_marginal`."""
        return {"width": np.array(self.prior_scale)}

    def find_conflicts(self) -> Iterator[Conflict]:
        """Yield a conflict for each belief that the data contradict."""
        return iter(())

    @property
    def class_count(self) -> int:
        return len(self.observed_count)

    @property
    def dimension(self) -> str:
        """The name of the posterior dimension that indexes these columns."""
        return f"{self.name}_feature"

    @property
    def draw_dimensions(self) -> dict[str, tuple[str, ...]]:
        """The dimensions before the draw axis, for each class parameter that is not (class, column)."""
        return {}

    @classmethod
    def supports_collapsing(cls) -> bool:
        return cls.is_conjugate and issubclass(cls, SupportsCollapsing)

    @property
    def is_collapsible(self) -> Bools:
        """(column,): whether the class parameters can be integrated out."""
        is_conjugate = [all(belief.is_conjugate for belief in column.beliefs.values()) for column in self.columns]
        return np.array(is_conjugate) & self.supports_collapsing()

    @property
    def has_closed_form(self) -> Bools:
        """(column,): whether the leave-one-out density has a closed form."""
        return self.is_collapsible

    def get_coordinates(self) -> dict[str, list[str]]:
        return {self.dimension: [column.name for column in self.columns]}

    def get_hyper_variables(self, hyper: Tensors) -> Variables:
        return {
            prior.name: ((self.dimension,) if prior.per_column else (), hyper[prior.name])
            for prior in self.hyperpriors
            if prior.name in hyper
        }

    def iter_beliefs(self) -> Iterator[tuple[int, int, Belief]]:
        """Yield (class index, column index, belief) for each belief."""
        for column_index, column in enumerate(self.columns):
            for class_index, belief in column.beliefs.items():
                yield class_index, column_index, belief

    def sample_prior(self, draw_count: int, rng: np.random.Generator, fixes_scales: bool = False) -> Draws:
        """Draw from the prior. `fixes_scales` holds every positive hyperparameter at its prior median."""
        hyper = {}
        if self.hyperpriors:
            raw_draws = rng.standard_normal((draw_count, count_parameters(self.hyperpriors, len(self.columns))))
            if fixes_scales:
                sizes = [count_parameters((prior,), len(self.columns)) for prior in self.hyperpriors]
                raw_draws *= np.repeat([prior.per_column and not prior.log for prior in self.hyperpriors], sizes)
            hyper = transform_raw_draws(self.hyperpriors, raw_draws, {"width": self.prior_scale}, uses_estimates=False)
        return hyper | self.draw_from_prior(hyper, draw_count, rng)
