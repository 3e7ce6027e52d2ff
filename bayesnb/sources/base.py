"""The interface of a source of evidence about the class. Nothing outside a source depends on its name or type."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.data.summary import DatasetSummary
from bayesnb.families.protocols import Variables
from bayesnb.inference.block_posterior import BlockPosterior
from bayesnb.inference.settings import SamplerSettings
from bayesnb.preprocessing.schema import Schema
from bayesnb.priors.proportions import ClassPrior
from bayesnb.sources.variates import Variates
from bayesnb.utils.arrays import Bools, Floats, Ints, Labels, divide_or_zero
from bayesnb.utils.cycles import cycle_draws
from bayesnb.utils.exceptions import Finding
from bayesnb.utils.pickling import OmitsCachedProperties
from bayesnb.weighting.effective_weights import EffectiveWeights

if TYPE_CHECKING:  # importing it loads nutpie, which prediction doesn't need
    from bayesnb.inference.runs import SamplerRun


class SourceStatistics(Protocol):
    """A source's sufficient statistics, which merge across batches."""

    def __add__(self, other: Self) -> Self: ...

    def scale_classes(self, factors: Floats) -> Self:
        """Return the statistics with the weights of each class multiplied by the (class,) `factors`."""

    def remap_classes(self, class_indices: Ints, class_count: int) -> Self:
        """Return the statistics over `class_count` classes, with the current ones at `class_indices`."""


@dataclass(frozen=True)
class FitContext:
    """The data and settings from which a source is fitted."""

    schema: Schema
    summary: DatasetSummary
    effective_weights: EffectiveWeights  # the row sample, as the likelihood counts it
    observed_rows: Rows  # every training row if the full sampler is used, and otherwise `effective_weights.rows`
    sampling: SamplerSettings
    seed: int
    prior_scale: float  # multiplies the scale of every prior, for sensitivity analysis
    calibrate: bool  # whether stacking weights will be learned
    has_default_families: bool
    statistics: Any = None  # the sum of the source's `accumulate_statistics` over all rows
    block_posteriors: tuple[BlockPosterior, ...] = ()  # of the naive Bayes base, which is fitted first

    @property
    def class_count(self) -> int:
        return len(self.summary.classes)

    @property
    def variates(self) -> Variates:
        return Variates(self.seed, self.sampling.total_draws)


@dataclass(frozen=True)
class SourceFit[S: Source]:
    """The result of `Source.fit`."""

    sources: tuple[S, ...] = ()  # empty if the source doesn't apply to the table
    sampler_runs: tuple[SamplerRun, ...] = ()
    findings: tuple[Finding, ...] = ()
    stacking_row_factors: Floats | float = 1.0  # (row,): limits a row's influence on the stacking weights


@dataclass(frozen=True)
class Evidence:
    """Class-conditional log densities of a set of rows, up to terms that are common to all classes.

    A draw is one parameter set for all rows, so a row's deviations don't depend on the other rows.
    """

    centre: Floats  # (class, row): the mean over all draws
    # Maps row indices and a draw count to a new float32 (class, row, draw) array: the first draws, minus the centre.
    # If the draws repeat with a shorter period, it may return a single period.
    compute_cycle: Callable[[Ints, int], Floats]

    def compute_deviations(self, row_indices: Ints, draw_count: int) -> Floats:
        """Compute the (class, row, draw) deviations from the centre, in the first `draw_count` draws."""
        return cycle_draws(self.compute_cycle(row_indices, draw_count), draw_count)

    @classmethod
    def from_terms(cls, centre: Floats, terms: Floats, coefficients: Floats) -> Self:
        """Build deviations that are a product of (class, row, term) `terms` and (class, term, draw) `coefficients`."""
        terms = terms.astype(np.float32)
        return cls(centre, lambda row_indices, draw_count: terms[:, row_indices] @ coefficients[..., :draw_count])


class SourceWeightPrior(NamedTuple):
    """A source's terms in the prior mean of the log of its stacking weight."""

    joint_offset: float = -1.0  # applies when several sources are fitted jointly, and so divide the weight
    redundancy: float = 0.0  # the mean decreases by this × ln(number of observed values)
    offset: float = 0.0  # applies whether the source is fitted alone or jointly


@dataclass(frozen=True)
class ColumnSelection:
    """The columns and words whose parameters are exported."""

    schema: Schema
    column_indices: Ints
    words: tuple[str, ...]
    max_pair_count: float  # of variables that have an entry for each pair of columns
    seed: int


@dataclass(frozen=True)
class LabelledVariables:
    """Draws of parameters, and the coordinates of their dimensions."""

    variables: Variables = field(default_factory=dict)
    coordinates: dict[str, Any] = field(default_factory=dict)
    pair_count: int = 0  # used from `ColumnSelection.max_pair_count`


@dataclass(frozen=True)
class PymcContext:
    """The data from which a source builds its PyMC model."""

    schema: Schema
    classes: Labels
    class_prior: ClassPrior
    effective_class_counts: Floats
    get_rows: Callable[[], Rows]  # returns every training row, with its likelihood weight
    exports_free_variables: bool  # whether `idata_` holds the naive model's free variables


type PymcBuilder = Callable[[PymcContext], Any]


class Source(OmitsCachedProperties, ABC):
    """A fitted model of the features given the class.

    To add one, implement the abstract members and add the class to `SOURCE_TYPES`. `protocols` lists optional ones.
    """

    # Whether it relaxes conditional independence. `dependence="none"` omits it, and so do rows with a single value.
    models_dependence: ClassVar[bool] = True
    # Whether `fit` reads `FitContext.block_posteriors`. If not, it runs while those are being sampled.
    uses_block_posteriors: ClassVar[bool] = True
    # Whether it reads the dense columns. Such sources are alternatives; any other source complements each of them.
    is_tabular: ClassVar[bool] = True

    if TYPE_CHECKING:  # a subclass may define these as fields, class attributes or properties

        @property
        def name(self) -> str:
            """Its label in `evidence_weight` and `to_pymc`."""

        @property
        def column_indices(self) -> Ints:
            """Indices of the encoded columns that it reads."""

    @classmethod
    def accumulate_statistics(cls, schema: Schema, rows: Rows, class_count: int) -> SourceStatistics | None:
        """Compute the statistics of one chunk of rows, or None to fit to the row sample alone.

        A source that models dependence accumulates statistics only if the row sample lacks some rows.
        """
        return None

    @classmethod
    def convert_statistics(
        cls, statistics: Any, old_schema: Schema, new_schema: Schema, old_rows: Rows, new_rows: Rows
    ) -> SourceStatistics | None:
        """Convert `statistics` to a new schema, given a representative sample that is encoded under both."""
        return None

    @classmethod
    @abstractmethod
    def fit(cls, context: FitContext) -> SourceFit[Any]:
        """Fit the sources of this type that apply to the table."""

    @abstractmethod
    def compute_evidence(self, rows: Rows) -> Evidence:
        """Compute the evidence of `rows` for each class."""

    @abstractmethod
    def compute_loo_evidence(self, rows: Rows, observed_masks: list[Bools]) -> Floats:
        """Compute the (mask, class, row) leave-one-out evidence of training rows, under each of `observed_masks`."""

    @property
    def is_parametric(self) -> bool:
        """Whether it could be the true model, with a fixed number of parameters that all rows inform."""
        return False

    def describe_model(self) -> str:
        """Return a noun phrase for its model and prior, as a methods section would state them."""
        return f"a custom model named {self.name!r}"

    def get_weight_prior(self, sample_size: float) -> SourceWeightPrior:
        """Return its terms in the prior of its stacking weight, given the effective number of training rows."""
        return SourceWeightPrior()

    def compute_contributions(self, rows: Rows, draw_count: int) -> Floats:
        """Split the evidence into (class, row, encoded column, draw). By default, equally among observed columns."""
        evidence = self.compute_evidence(rows)
        draws = evidence.centre[..., None] + evidence.compute_deviations(np.arange(len(rows)), draw_count)
        is_observed = ~np.isnan(rows.values[:, self.column_indices]) if self.is_tabular else np.ones((len(rows), 1))
        return draws[:, :, None] * divide_or_zero(is_observed, is_observed.sum(axis=1, keepdims=True))[..., None]

    def get_global_variables(self) -> Variables:
        """Return the draws of its parameters that are not specific to a column."""
        return {}

    def draw_column_variables(self, selection: ColumnSelection) -> LabelledVariables:
        """Return the draws of its parameters for the selected columns."""
        return LabelledVariables()

    def get_lognormal_priors(self) -> dict[str, tuple[float, float]]:
        """Return the log-scale mean and sd of each exported parameter that has a LogNormal prior."""
        return {}

    def get_pymc_builders(self) -> dict[str, PymcBuilder]:
        """Return the functions that build its PyMC models, by their names in `to_pymc`."""
        return {}
