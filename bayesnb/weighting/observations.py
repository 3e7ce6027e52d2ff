"""How many independent observations the rows represent, given their sample weights and their duplicates.

Row i has the weight w_i, and W_i together with its duplicates. One independent observation of it has the weight

    q_i = (w_i / c_i)^r × W_i^(1 - r),    c_i = max(w_i, 1)^f

where r is the probability that rows repeat by chance, and f that the weights are frequencies. So q = 1 in a frequency
table, q = w for sampling weights, and q = W for copies. The effective sample size is (Σ w)² / Σ w q (Kish, 1965).
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesnb.data.hashing import find_unique_rows, hash_rows_float32
from bayesnb.data.rows import Rows
from bayesnb.utils.arrays import Bools, Floats, Ints, compute_ramp, divide_or_zero
from bayesnb.weighting import duplicate_documents as documents
from bayesnb.weighting.duplicates import estimate_chance_probability
from bayesnb.weighting.interpolation import find_interpolated_rows

WEIGHT_TYPES = ("auto", "frequency", "sampling")
MAX_ROUNDING_ERROR = 0.15  # the weights' mean distance from an integer at which f = 0; arbitrary weights have 0.25
MULTIPLICITY_DISPERSION = (0.0, 0.1)  # variance / mean of the number of times that each unique row is listed
SMALL_WEIGHT_QUANTILE, SMALL_WEIGHT = 0.1, (5.0, 20.0)  # beside counts that are all this large, no cell is empty
COPIED_FRACTION = (0.05, 0.25)  # of the distinctive documents, over which short documents become copies too
TRUNCATION_FACTOR = 3.0
INTERPOLATED_WEIGHT = 1e-6  # positive, since a weight of 0 marks a row that is not a training row


@dataclass(frozen=True)
class Observations:
    """The independent observations behind a set of rows. The arrays have shape (row,)."""

    unit_weights: Floats  # q
    copy_ids: Ints  # shared by the rows that are more probably copies of each other than independent
    unsampled_weights: Floats  # a row's part of the weight of its copies outside the row sample
    is_interpolated: Bools

    def compute_retained_fractions(self, labels: Ints, weights: Floats) -> Floats:
        """Compute the (row,) fraction of its weight that each row keeps, so that no observation dominates its class.

        Among n observations, q is truncated at TRUNCATION_FACTOR times the (√n / 2)-th largest. A stratum with large
        weights is therefore unaffected, and the bound vanishes as rows are added.
        """
        fractions = np.where(self.is_interpolated, INTERPOLATED_WEIGHT, 1.0)
        for label in np.unique(labels):
            members = np.flatnonzero(labels == label)
            members = members[np.argsort(-self.unit_weights[members])]
            unit_weights = self.unit_weights[members]
            ranks = np.append(0, ((weights + self.unsampled_weights)[members] / unit_weights).cumsum())
            start = min(np.sqrt(ranks[-1]), ranks[-1]) / 2
            log_quantile = np.average(np.log(unit_weights), weights=np.diff(ranks.clip(start, start + 1)))
            fractions[members] *= np.minimum(TRUNCATION_FACTOR * np.exp(log_quantile) / unit_weights, 1)
        return fractions

    def compute_likelihood_weights(self, labels: Ints, weights: Floats) -> Floats:
        """Truncate the (row,) `weights`, and scale each class to its effective sample size."""
        fractions = self.compute_retained_fractions(labels, weights)
        retained_weights = (weights + self.unsampled_weights) * fractions
        return scale_to_effective_size(retained_weights, self.unit_weights * fractions, labels)


def scale_to_effective_size(weights: Floats, unit_weights: Floats, labels: Ints) -> Floats:
    """Scale the (row,) `weights` by Σ w / Σ w q within each class, where q is `unit_weights`."""
    return weights * divide_or_zero(np.bincount(labels, weights), np.bincount(labels, weights * unit_weights))[labels]


def _estimate_frequency_probability(weights: Floats, duplicate_ids: Ints) -> float:
    """Return f: the probability that `weights` are a table's integer counts, and not respondents' expansion weights.

    A table with a column omitted has duplicates too. But each cell then occurs equally often, unless some were empty,
    in which case others have small counts.
    """
    multiplicities = np.bincount(duplicate_ids)
    is_uneven = compute_ramp(multiplicities.var() / multiplicities.mean(), *MULTIPLICITY_DISPERSION)
    is_survey = is_uneven * compute_ramp(np.quantile(weights, SMALL_WEIGHT_QUANTILE), *SMALL_WEIGHT)
    return (1 - is_survey) * compute_ramp(np.abs(weights - weights.round()).mean(), MAX_ROUNDING_ERROR, 0)


def count_observations(
    rows: Rows, weight_type: str, has_groups: bool, corpus: documents.DocumentSketches | None = None
) -> Observations:
    """Infer the observations behind `rows`. If the user gave groups, duplicates are left to those groups.

    `corpus` describes all the training documents, if `rows` is a sample of them.
    """
    labels, weights, row_indices = rows.labels, rows.weights, np.arange(len(rows))
    word_hashes = np.zeros(len(rows))
    if rows.word_counts is not None:
        word_hashes = hash_rows_float32(rows.values[:, :0], rows.word_counts).astype(float)
    first_indices, duplicate_ids = find_unique_rows(np.column_stack([labels, rows.values, word_hashes]))
    is_interpolated = find_interpolated_rows(rows.values[first_indices], labels[first_indices])[duplicate_ids]
    unsampled_weights: Floats = np.zeros(len(rows))
    is_unweighted = len(first_indices) == len(rows) and (weights == 1).all() and rows.word_counts is None
    if weight_type == "frequency" or is_unweighted:
        return Observations(np.ones(len(rows)), row_indices, unsampled_weights, is_interpolated)

    frequency_probability = (weight_type == "auto") * _estimate_frequency_probability(weights, duplicate_ids)
    counts = np.maximum(weights, 1) ** frequency_probability
    table_probability = estimate_chance_probability(
        rows.values[first_indices], labels[first_indices], np.bincount(duplicate_ids, counts)
    )
    chance_probability = np.full(len(rows), table_probability)
    duplicate_ids = row_indices if has_groups else duplicate_ids

    if rows.word_counts is not None:
        first_indices, inverse = find_unique_rows(np.column_stack([labels, word_hashes]))
        unique_counts: sparse.csr_array = rows.word_counts[first_indices]
        corpus_size = len(corpus.weights) if corpus else len(first_indices)
        is_distinctive = documents.find_distinctive_documents(unique_counts, corpus_size)[inverse]
        if not has_groups:
            cluster_ids = documents.cluster_documents(unique_counts, labels[first_indices])[inverse]
            duplicate_ids = np.unique(np.where(is_distinctive, -1 - cluster_ids, duplicate_ids), return_inverse=True)[1]
        if corpus and not has_groups:
            corpus_totals = documents.sum_duplicate_weights(rows.word_counts, duplicate_ids, corpus)
            excess_ratios = np.maximum(corpus_totals / np.bincount(duplicate_ids, weights) - 1, 0)
            unsampled_weights = is_distinctive * weights * excess_ratios[duplicate_ids]
        totals = np.bincount(duplicate_ids, (counts + unsampled_weights / weights) * is_distinctive)
        copied_fraction = divide_or_zero(np.maximum(totals - 1, 0).sum(), totals.sum())
        chance_probability *= ~is_distinctive * (1 - compute_ramp(copied_fraction, *COPIED_FRACTION))

    total_weights = np.bincount(duplicate_ids, weights + unsampled_weights)[duplicate_ids]
    unit_weights = (weights / counts) ** chance_probability * total_weights ** (1 - chance_probability)
    copy_ids = np.unique(np.where(chance_probability < 0.5, duplicate_ids, -1 - row_indices), return_inverse=True)[1]
    return Observations(unit_weights, copy_ids, unsampled_weights, is_interpolated)
