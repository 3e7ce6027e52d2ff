"""The contamination model: an outlier is a true extreme of its class's distribution, or it comes from another process.

With L_k the likelihood at the nearest outlier bound, scaled so that its maximum is 1, a distant value's likelihood is

    A (1 - r) L_k  +  A r + q n  +  (1 - q) n_k / π_k
    true extreme      error         like the class's training outliers

n_k counts the training outliers of its kind (column, side, and sentinel or not) in class k, which has the fraction π_k
of the rows. q is the posterior probability that those fall on all classes alike, as errors do. A is the prior's weight
in outliers, and r its error probability. With no training outliers, the likelihood is (1 - r) L_k + r.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesnb.data.rows import Rows
from bayesnb.preprocessing.schema import Schema
from bayesnb.utils.arrays import Floats, Ints, divide_or_zero

# r, by distance in half-widths of the bounds. An outlier counts at most 10:1, unless training outliers support it.
ERROR_DISTANCES, ERROR_PROBABILITIES = (3.0, 8.0), (0.1, 0.2)
PRIOR_COUNT = 3.0  # A
RAMP_DISTANCE = 0.6  # in half-widths of the bounds: from here the formula applies, and at the bound only L_k does
CONCENTRATION = 2.0  # of the Dirichlet prior on the classes of outliers that do depend on the class
# The kinds of outlier are low, high, low sentinel and high sentinel. Counts have a last entry for all observed values.
KIND_COUNT, SENTINEL_OFFSET = 4, 2
PRIOR_INDEPENDENCE = np.array([0.3, 0.3, 0.9, 0.9])  # by kind: the prior of q
# If many columns have their outliers in the same classes, each borrows up to this many outliers from the rest.
MAX_BORROWED_COUNT, PRIOR_SHARED_INDEPENDENCE = 8.0, 0.9


class OutlierLikelihoods(NamedTuple):
    """The terms of each outlier's likelihood. Far from the bounds, it is proportional to L_k + odds_k."""

    row_indices: Ints  # (outlier,), ascending
    column_indices: Ints  # (outlier,)
    odds: Floats  # (outlier, class)
    ramp: Floats  # (outlier,): rises from 0 at the bound to 1


def count_outliers(schema: Schema, rows: Rows, class_count: int) -> Floats:
    """Compute the (class, encoded column, kind + 1) weights of each kind of outlier, then of all observed values."""
    counts = np.zeros((class_count, rows.values.shape[1], KIND_COUNT + 1))
    membership = (rows.labels == np.arange(class_count)[:, None]) * rows.weights
    is_observed = schema.compute_observed_mask(rows)
    row_indices, column_indices, values = rows.list_outliers()
    is_observed[row_indices, column_indices] = True
    counts[:, : len(schema.columns), -1] = membership @ is_observed
    kinds = _classify_outliers(schema, values, column_indices)
    np.add.at(counts, (rows.labels[row_indices], column_indices, kinds), rows.weights[row_indices])
    return counts


def _classify_outliers(schema: Schema, values: Floats, column_indices: Ints) -> Ints:
    is_high = values > schema.support.value_range[:, column_indices].mean(axis=0)
    return is_high + SENTINEL_OFFSET * schema.support.is_sentinel(values, column_indices)


def compute_independence(counts: Floats, proportions: Floats, prior: Floats | float) -> Floats:
    """Compute q, the posterior probability that (class, ...) `counts` are multinomial in the class `proportions`.

    The alternative draws their proportions from Dirichlet(CONCENTRATION × `proportions`).
    """
    alphas = CONCENTRATION * np.maximum(proportions, 1e-12)
    log_ratios = special.gammaln(alphas + counts) - special.gammaln(alphas) - counts * np.log(alphas / CONCENTRATION)
    normaliser = special.gammaln(CONCENTRATION + counts.sum(axis=0)) - special.gammaln(CONCENTRATION)
    return special.expit(special.logit(prior) + normaliser - log_ratios.sum(axis=0))


@dataclass(frozen=True)
class Contamination:
    """The training outliers, as counts."""

    counts: Floats  # (class, column, kind + 1), from `count_outliers`
    rows_per_outlier: Floats  # (class,): below 1 if outliers coincide in rows, so that their columns are redundant

    @classmethod
    def from_counts(cls, schema: Schema, counts: Floats, sample_rows: Rows) -> Contamination:
        """Build the model from the `counts` of all rows."""
        outlier_counts = np.bincount(sample_rows.list_outliers()[0], minlength=len(sample_rows))
        row_totals, outlier_totals = (
            1 + np.bincount(sample_rows.labels, count, len(counts)) for count in (outlier_counts > 0, outlier_counts)
        )
        return cls(counts[:, : len(schema.columns)], row_totals / outlier_totals)

    @classmethod
    def create_empty(cls, class_count: int, schema: Schema) -> Contamination:
        """Create the model of a table without outliers."""
        counts = np.zeros((class_count, len(schema.columns), KIND_COUNT + 1))
        counts[..., -1] = 1
        return cls(counts, np.ones(class_count))

    @cached_property
    def proportions(self) -> Floats:
        """π, of shape (class, column)."""
        return divide_or_zero(self.counts[..., -1], self.counts[..., -1].sum(axis=0))

    @cached_property
    def independence(self) -> Floats:
        """q, of shape (column, kind)."""
        return compute_independence(self.counts[..., :-1], self.proportions[..., None], PRIOR_INDEPENDENCE)

    @cached_property
    def rates(self) -> Floats:
        """The (class, column) probabilities of an outlier that depends on the class, with each row counted once."""
        informative_counts = (self.counts[..., :-1] * (1 - self.independence)).sum(axis=-1)
        return self.rows_per_outlier[:, None] * informative_counts / (self.counts[..., -1] + 1)

    def compute_inlier_evidence(self, schema: Schema, rows: Rows) -> Floats:
        """Compute the (class, row) log probability that none of a row's observed values is such an outlier.

        If each ill patient has one raised marker, then a row without any is evidence of health.
        """
        min_probability = 1 / (self.counts[..., -1].max(axis=1, keepdims=True, initial=0) + 2)
        return np.log(np.maximum(1 - self.rates @ schema.compute_observed_mask(rows).T, min_probability))

    def compute_likelihoods(self, schema: Schema, rows: Rows) -> OutlierLikelihoods:
        """Compute the likelihood terms of the outliers in `rows`. A training row is left out of the counts."""
        row_indices, columns, values = rows.list_outliers()
        kinds, proportions = _classify_outliers(schema, values, columns), self.proportions[:, columns]
        is_sentinel, sides = kinds >= SENTINEL_OFFSET, kinds % SENTINEL_OFFSET
        removed = (rows.labels == np.arange(len(self.counts))[:, None]) * rows.loo_weights
        counts = np.maximum(self.counts[:, columns, kinds] - removed[:, row_indices], 0)
        independence = compute_independence(counts, proportions, PRIOR_INDEPENDENCE[kinds])

        # An instrument's ceiling that only one class reaches also counts for the values that approach it.
        ceilings = (columns, sides + SENTINEL_OFFSET)
        ceiling_counts = self.counts[:, *ceilings] * (1 - self.independence[ceilings])
        borrowed = ceiling_counts * _compute_sentinel_proximity(schema, values, columns)
        borrowed += self._borrow_counts(columns, sides)
        informative = divide_or_zero((1 - independence) * counts + ~is_sentinel * borrowed, proportions)
        informative += PRIOR_COUNT * (~is_sentinel & (proportions == 0))  # an unobserved class may have any range
        # These outliers are the alternative to `compute_inlier_evidence`, which every row receives.
        informative /= np.exp(self.compute_inlier_evidence(schema, rows)[:, row_indices])

        distances = schema.support.compute_distances(values, columns)
        error_prior = np.interp(distances, ERROR_DISTANCES, ERROR_PROBABILITIES)
        error_prior = np.maximum(error_prior, schema.support.compute_implausibility(values, columns))
        error_prior = np.where(is_sentinel, np.maximum(error_prior, independence), error_prior)
        errors = PRIOR_COUNT * error_prior + independence * counts.sum(axis=0)
        odds = (errors + informative) / (PRIOR_COUNT * np.maximum(1 - error_prior, 1e-6))
        ramp = np.minimum(distances / RAMP_DISTANCE, 1)
        return OutlierLikelihoods(row_indices, columns, odds.T, np.where(is_sentinel, 1, ramp))

    def _borrow_counts(self, column_indices: Ints, sides: Ints) -> Floats:
        """Compute (class, outlier) pseudo-counts from the other tails, each of which counts once for a class."""
        presence = np.minimum(self.counts[..., :SENTINEL_OFFSET], 1) * self.rows_per_outlier[:, None, None]
        class_totals = self.counts[..., -1].sum(axis=1, keepdims=True)
        others = presence.sum(axis=(1, 2))[:, None] - presence[:, column_indices, sides]
        proportions = divide_or_zero(class_totals, class_totals.sum())
        independence = compute_independence(others, proportions, PRIOR_SHARED_INDEPENDENCE)
        return (1 - independence) * others / (1 + others.sum(axis=0) / MAX_BORROWED_COUNT)

    def compute_loo_evidence(self, schema: Schema, rows: Rows) -> Floats:
        """Compute the (class, row) evidence of the training rows' outliers, or of their absence, taking L_k as 1."""
        evidence, likelihoods = self.compute_inlier_evidence(schema, rows), self.compute_likelihoods(schema, rows)
        log_likelihoods = np.log1p(likelihoods.odds) * likelihoods.ramp[:, None]
        np.add.at(evidence.T, likelihoods.row_indices, log_likelihoods)
        return evidence - evidence.max(axis=0)


def _compute_sentinel_proximity(schema: Schema, values: Floats, column_indices: Ints) -> Floats:
    """Compute a weight that rises quadratically from 0 at the bound to 1 at the column's repeated sentinel value."""
    edges = values.clip(*schema.support.value_range[:, column_indices])
    with np.errstate(invalid="ignore", divide="ignore"):
        fractions = (values - edges) / (schema.support.sentinels[:, column_indices] - edges)
    return np.fmax.reduce(fractions, initial=0).clip(max=1) ** 2
