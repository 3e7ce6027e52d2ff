"""The result of fitting: the state that the estimator predicts from, and that a model file stores."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from bayesnb.data.parsing import find_indices
from bayesnb.data.rows import Rows
from bayesnb.data.validation import read_labels
from bayesnb.diagnostics.result import Diagnostics
from bayesnb.families.base import Block
from bayesnb.fitting.training import TrainingData
from bayesnb.prediction.conformal import ConformalCalibration
from bayesnb.prediction.novelty import NoveltyReference
from bayesnb.prediction.outliers import RobustPosterior
from bayesnb.preprocessing.encoding import encode_input
from bayesnb.preprocessing.schema import Schema
from bayesnb.priors.proportions import ClassPrior
from bayesnb.stacking.leave_one_out import LooEvidence
from bayesnb.utils.arrays import Bools, Floats, Ints, Labels, create_rng, log_normalise
from bayesnb.utils.exceptions import InputError
from bayesnb.weighting.intraclass_correlation import IntraclassCorrelation


@dataclass(frozen=True)
class TrainingRows:
    """The fields of a fit that contain training rows. They are saved only with `include_rows=True`."""

    training: TrainingData
    loo_evidence: LooEvidence
    weight_type: str = "frequency"


@dataclass(frozen=True)
class Recalibration:
    """The record of an update by `recalibrate`, whose effects are already in the schema and the posterior."""

    row_count: int
    intercepts: Floats  # (class, draw): added to the log class proportions
    slope: float  # the posterior median of the factor on the stacking weights


@dataclass(frozen=True)
class Fit:
    """The complete state of a fitted model."""

    target: str | None
    classes: Labels
    class_weight: Floats  # (class,): total sample weight
    effective_class_counts: (
        Floats  # (class,): effective sample size for the class proportions; lower if the rows are grouped
    )
    class_prior: ClassPrior
    rows_seen: int
    fingerprint: str | None  # digest of the training rows, if the row sample contained them all
    seed: int
    posterior: RobustPosterior
    calibration: ConformalCalibration
    novelty: NoveltyReference
    group_column: str | None  # the column that was used as the groups
    intraclass_correlation: IntraclassCorrelation | None  # within groups, for each encoded column
    evidence_correlation: Floats  # (draw,): intraclass correlation of the rows' evidence
    diagnostics: Diagnostics
    sample_stats: dict[str, Any]
    training_rows: TrainingRows | None
    class_order: Labels | None = None  # the classes in ascending order, if the target is ordered
    versions: dict[str, str] = field(default_factory=dict)  # of the packages that fitted it
    recalibration: Recalibration | None = None

    @property
    def schema(self) -> Schema:
        return self.posterior.schema

    @property
    def blocks(self) -> list[Block]:
        return [block_posterior.block for block_posterior in self.posterior.naive.block_posteriors]

    @property
    def class_proportions(self) -> Floats:
        """The (class,) posterior mean of the class proportions that predictions assume."""
        return self.class_prior.compute_posterior_mean(self.effective_class_counts)

    @property
    def is_extension(self) -> bool:
        """Whether this fit resulted from `partial_fit` adding rows to a previous fit."""
        return self.training_rows is not None and self.training_rows.training.batch_count > 1

    @property
    def display_order(self) -> Ints:
        """Indices into `classes`, in the target's order if it has one."""
        return find_indices(self.classes if self.class_order is None else self.class_order, self.classes)

    def accumulate_probabilities(self, probabilities: Floats) -> Floats:
        """Convert (row, class) `probabilities` to P(y ≤ k), with the classes k as in `class_order`."""
        if self.class_order is None:
            raise InputError(
                "Cumulative probabilities require an ordered target. Fit to pd.Categorical(y, order, ordered=True), "
                "or with --order TARGET LOW … HIGH."
            )
        totals = probabilities[:, self.display_order].cumsum(axis=1)
        return totals / totals[:, -1:]

    def compute_sets(self, probabilities: Floats, coverage: float, per_class: bool) -> Bools:
        """Compute (row, class) prediction sets. A set of ordered classes includes every class between its members."""
        sets = self.calibration.compute_sets(probabilities, coverage, self.class_proportions, per_class)
        if self.class_order is not None:
            counts = sets[:, self.display_order].cumsum(axis=1)
            sets[:, self.display_order] |= (counts > 0) & (counts < counts[:, -1:])
        return sets & (self.class_proportions > 0)

    def has_rows(self, X: Any, y: Any) -> bool:
        """Return whether (X, y) has the training table's row count and, if one is stored, its fingerprint."""
        encoded = encode_input(self.schema, X)
        input_classes, codes = read_labels(y, encoded.index)
        rows = replace(encoded.rows, labels=find_indices(input_classes, self.classes)[codes])
        return len(rows) == self.rows_seen and (
            self.fingerprint is None or self.fingerprint == compute_fingerprint(rows)
        )

    def require_training_rows(self, operation: str) -> TrainingRows:
        """Return the training rows, or raise an InputError that names `operation` if they were not saved."""
        if self.recalibration:
            raise InputError(
                f"{operation} requires the training rows, which a recalibrated model lacks. Use the original model."
            )
        if self.training_rows is None:
            raise InputError(
                f"{operation} requires the training rows, but this model was saved without them. "
                "Refit it, and save it with include_rows=True (--include-rows)."
            )
        return self.training_rows

    def with_class_prior(self, prior: ClassPrior) -> Fit:
        """Return a copy whose class proportions are drawn under `prior`."""
        log_proportion = draw_proportions(prior, self.effective_class_counts, self.posterior.draw_count, self.seed)
        if self.recalibration:
            log_proportion = log_normalise(log_proportion + self.recalibration.intercepts)
        return replace(self, class_prior=prior, posterior=replace(self.posterior, log_proportion=log_proportion))


@cache
def read_package_versions() -> dict[str, str]:
    """Return the installed versions of the packages that a methods section cites."""
    return {name: version(name) for name in ("bayesnb", "PyMC", "nutpie")}


def draw_proportions(prior: ClassPrior, class_weight: Floats, draw_count: int, seed: int) -> Floats:
    """Draw the (class, draw) log class proportions from their posterior."""
    return prior.draw_log_proportions(class_weight, draw_count, create_rng(seed, "proportion"))


def compute_fingerprint(rows: Rows) -> str:
    """Compute a digest of labelled rows that is invariant to row order and to rounding in a round trip through text."""
    table = np.column_stack([np.nan_to_num(rows.values, nan=0.123456), rows.labels]) + 0.0
    if rows.word_counts is not None:
        table = np.column_stack([table, rows.word_counts.sum(axis=1)])
    with np.errstate(over="ignore"):
        row_bytes = sorted(row.tobytes() for row in table.astype(np.float32))
    return hashlib.sha256(b"".join(row_bytes)).hexdigest()
