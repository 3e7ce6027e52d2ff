"""Optional protocols of a `Source`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from bayesnb.data.rows import Rows
from bayesnb.utils.arrays import Bools, Floats, Ints


@runtime_checkable
class SupportsDensity(Protocol):
    """It is a density in the data's units, which replaces the naive one of its columns in `novelty`."""

    def compute_log_density(self, rows: Rows) -> Floats:
        """Compute the (class, row) posterior predictive log density of new rows."""

    def compute_loo_log_density(self, rows: Rows) -> Floats:
        """Compute the (class, row) leave-one-out log density of training rows."""


@runtime_checkable
class SupportsAnomalyScores(Protocol):
    """Its log density depends on the size of a row, so it standardises that density itself for `novelty`."""

    def fit_anomaly_model(self, rows: Rows, class_proportions: Floats) -> tuple[Any, Floats]:
        """Return a reference model, and the (row,) standardised leave-one-out scores of the training rows."""

    def compute_anomaly_scores(self, model: Any, rows: Rows, class_proportions: Floats) -> tuple[Floats, Bools]:
        """Return the (row,) standardised scores of new rows, and whether each row has anything to score."""


@runtime_checkable
class SupportsConditioning(Protocol):
    """It has a joint density for any subset of its columns, so it can condition one column on the rest."""

    def compute_joint_log_density(self, rows: Rows) -> Floats:
        """Compute the (class, row) log density of the observed values, up to a term that all classes share."""


@dataclass(frozen=True)
class ColumnCorrelations:
    """The within-class correlations of some encoded columns."""

    column_indices: Ints  # increasing
    matrices: Floats  # (class, column, column), or a single matrix that the classes share
    class_counts: Floats  # (class,): the effective number of rows
    informed_fractions: Floats  # (class, column): below 1 if a mean rests on a belief, or on a subset of the rows

    def select_columns(self, positions: Ints) -> ColumnCorrelations:
        matrices, fractions = self.matrices[:, positions[:, None], positions], self.informed_fractions[:, positions]
        return ColumnCorrelations(self.column_indices[positions], matrices, self.class_counts, fractions)


@runtime_checkable
class SupportsCorrelations(Protocol):
    """It learns correlations between columns, which the exported posterior and its replicates carry."""

    def estimate_correlations(self, column_indices: Ints) -> ColumnCorrelations:
        """Estimate the correlations of those of the encoded `column_indices` that it reads as one number."""


@dataclass(frozen=True)
class WordContributions:
    """Each row's evidence, split into its most influential words and the sum of the remaining words."""

    word_indices: Ints  # (row, top): vocabulary indices, padded with -1
    centre: Floats  # (class, row): as in `Evidence`
    compute_draws: Callable[[slice], Floats]  # maps a slice of rows to (class, row, top + 1, draw)


@runtime_checkable
class SupportsWordContributions(Protocol):
    """It attributes its evidence to individual words."""

    def explain_words(self, rows: Rows, top_count: int) -> WordContributions:
        """Split the evidence of each row among its `top_count` most influential words."""


@dataclass(frozen=True)
class Interactions:
    """Pairs of columns whose effects on the log odds don't add, from the strongest down."""

    column_pairs: Ints  # (pair, 2): indices in `Schema.columns`
    gains: Floats  # (pair,): the reduction in log loss from the interaction, in nats per row
    p_values: Floats  # (pair,): corrected for the number of pairs


@runtime_checkable
class SupportsInteractions(Protocol):
    """It models interactions between columns, and can name the pairs."""

    @property
    def interactions(self) -> Interactions: ...
