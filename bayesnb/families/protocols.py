"""Optional protocols of a `Block`. Each enables a faster algorithm or a further component of the model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.priors.hyperpriors import Tensor, Tensors
from bayesnb.utils.arrays import Floats, Ints

type Draws = dict[str, Floats]
type Variables = dict[str, tuple[tuple[str, ...], Tensor]]  # name: (dimensions before the draw axis, values)
type ChunkFunction = Callable[[slice], Floats]  # computes a result for a slice of the rows


@runtime_checkable
class SupportsMarginal(Protocol):
    """NUTS can sample the hyperparameters alone, from the marginal likelihood."""

    @staticmethod
    def compute_log_marginal(hyper: Tensors, data: Tensors) -> Tensor:
        """Compute ln p(data | hyperparameters), up to a constant."""


@runtime_checkable
class SupportsDirectSampling(Protocol):
    """The hyperparameters' posterior can be computed on a grid, so their draws are independent and need no NUTS."""

    def draw_hyperparameters(self, draw_count: int, rng: np.random.Generator) -> Draws:
        """Draw the hyperparameters from their posterior."""


@runtime_checkable
class SupportsCollapsing(Protocol):
    """The class parameters integrate out, so leave-one-out is exact. Requires one of the two protocols above."""

    def draw_class_parameters(self, hyper: Draws, rng: np.random.Generator) -> Draws:
        """Draw the class parameters from their exact conditional posterior, once for each hyperparameter draw."""

    def build_loo_predictive(self, draws: Draws, rows: Rows) -> ChunkFunction:
        """Build a function that computes the leave-one-out log predictive density of a slice of `rows`.

        Its result is (class, row, column, draw), with the class parameters integrated out.
        """


@runtime_checkable
class SupportsLinearTerms(Protocol):
    """The log density is the log base measure + Σ term × coefficient, so one matrix product evaluates all the draws."""

    def get_term_columns(self) -> Ints | None:
        """Return each term's column index, (term,), in ascending order; None if there are too many terms to be fast."""

    def compute_terms(self, values: Floats) -> Floats:
        """Compute the terms, broadcastable to (class, row, term). They are 0 for a missing value."""

    def compute_coefficients(self, draws: Draws) -> Floats:
        """Compute the coefficients, (class, term, draw)."""

    def compute_log_base_measure(self, draws: Draws, values: Floats) -> Floats:
        """Compute the component of the log density that is common to all the classes, (row, column)."""


@runtime_checkable
class SupportsCdf(Protocol):
    """The block has a CDF, so it can evaluate censored values and be the base distribution of a Pólya tree."""

    def compute_cdf(self, draws: Draws, values: Floats, columns: slice = slice(None)) -> Floats:
        """Compute P(x ≤ value) for each value in `columns`, (class, row, column, draw)."""


@dataclass(frozen=True)
class FeaturePriors:
    """The prior parameters of a covariance model of a block's features."""

    within_class_sd: Floats  # (feature,): the typical within-class standard deviation
    prior_mean: Floats  # (class, feature): the prior mean from a belief, or NaN
    prior_strength: Floats  # (class, feature): that belief's number of pseudo-observations, or NaN


@runtime_checkable
class SupportsCovariance(Protocol):
    """The block's columns can be included in the shared covariance."""

    @property
    def column_indices(self) -> Ints:
        """The indices of the block's columns among all the encoded columns."""

    def compute_features(self, rows: Rows) -> Floats:
        """Compute roughly centred real-valued features, (row, feature), for a covariance. Missing values are NaN."""

    def get_feature_columns(self) -> Ints:
        """Return the index of each feature's encoded column, (feature,)."""

    def compute_feature_priors(self, draws: Draws) -> FeaturePriors: ...


@runtime_checkable
class SupportsClassCovariance(SupportsCovariance, Protocol):
    """Each column is one feature that is normal within each class, so each class can have a separate covariance."""

    def compute_log_jacobians(self, values: Floats) -> Floats:
        """Compute the log Jacobians, (row, column), that convert the features' log density to the data's units."""


@runtime_checkable
class SupportsQuadrature(Protocol):
    """The columns are independent given a few shared hyperparameters, so NUTS needs to sample only those."""

    @property
    def hierarchy_statistics(self) -> Any:
        """The (class, column) counts, means and sums of squares that inform the Gaussian hierarchy."""

    @property
    def prior_scale(self) -> float:
        """The factor on the scale of the hyperpriors."""

    def select_columns(self, column_indices: Ints) -> Any:
        """Return the block restricted to the given columns."""
