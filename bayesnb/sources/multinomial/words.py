"""The posterior of the multinomial model, and the evidence of word counts.

Given λ, class k's word probabilities are Dirichlet(a_k), with a_kw = λ V c_k base_w + count_kw and A_k = Σ_w a_kw.
The evidence of a document x with n words has two moments:

    predictive evidence     Σ_w x_w ln(a_kw / (A_k base_w))
    variance                Σ_w (x_w - n θ_kw)² σ²_kw       where σ² ≈ ψ'(a + 1), and ψ' is the trigamma function

The + 1 counts the word's occurrence in x. Without it, a word with no count in a class would dominate the variance.
Both moments are then weighted according to the squared norm Σ_w x_w², which equals n if no word is repeated.

Every `counts` argument is a validated sparse (row, word) matrix.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from bayesnb.sources.multinomial.block import (
    compute_base_frequency,
    compute_concentration_factor,
    compute_document_weights,
    compute_log_norm_bins,
    get_entry_rows,
)
from bayesnb.sources.multinomial.length_effect import LengthEffect
from bayesnb.utils.arrays import Bools, Floats, Ints, divide_or_zero

VARIANCE_INFLATION = 1.7  # ψ'(a + 1) underestimates the variance of a rare word's log probability
RARE_WORD_COUNT = 100.0  # the value of a at which half of that inflation remains
COUNT_TOLERANCE = 1e-9  # the relative floating-point residue of a count after subtracting all of it


@dataclass(frozen=True)
class TopWords:
    """Each row's most influential words, in decreasing order."""

    word_indices: Ints  # (row, top): vocabulary indices, padded with -1
    counts: sparse.csr_array  # (row × top, word): the occurrences of each, in a row of its own
    evidence: Floats  # (class, row, top), unweighted


@dataclass(frozen=True)
class LooPredictive:
    """Leave-one-out statistics of the rows, at the posterior mean of the word probabilities."""

    evidence: Floats  # (class, row), unweighted
    squared_norms: Floats  # (row,)
    log_density: Floats  # (class, row): Σ_w x_w ln θ_kw, the log probability of the word sequence
    lengths: Floats  # (row,): the number of words in that density


@dataclass(frozen=True)
class MultinomialPosterior:
    """The Dirichlet posterior of each class's word probabilities, with the fitted length effect."""

    class_counts: Floats  # (class, word)
    max_log_norm_bin: int  # documents in higher bins were downweighted in the counts
    concentration: float  # λ, fixed: its uncertainty mostly rescales the evidence, as the stacking weight's draws do
    length_effect: LengthEffect

    @classmethod
    def fit(
        cls,
        class_counts: Floats,
        max_log_norm_bin: int,
        concentration_draws: Floats,
        counts: sparse.csr_array,
        labels: Ints,
        loo_weights: Floats,
        group_ids: Ints | None,
        weights: Floats,
        log_proportions: Floats,
    ) -> Self:
        """Build the posterior from the draws of λ, and fit the length effect to a sample of the training rows.

        `counts`, `labels`, `loo_weights` and `group_ids` describe the sample, as in `compute_loo_predictive`.
        `weights` are the rows' likelihood weights, and `log_proportions` the log class proportions under them.
        """
        concentration = float(np.median(concentration_draws))
        loo = compute_loo_predictive(
            class_counts, max_log_norm_bin, concentration, counts, labels, loo_weights, group_ids
        )
        effect = LengthEffect.fit(loo.evidence, loo.squared_norms, labels, weights, log_proportions)
        return cls(class_counts, max_log_norm_bin, concentration, effect)

    def compute_loo_evidence(
        self, counts: sparse.csr_array, labels: Ints, loo_weights: Floats, group_ids: Ints | None = None
    ) -> Floats:
        """Compute the (class, row) weighted leave-one-out evidence of training rows; see `compute_loo_predictive`.

        Its softmax approximates the mean of the draws' softmaxes, so it is less extreme than their centre.
        """
        loo = compute_loo_predictive(
            self.class_counts, self.max_log_norm_bin, self.concentration, counts, labels, loo_weights, group_ids
        )
        return loo.evidence * self.length_effect.compute_weights(loo.squared_norms)

    def compute_log_density(self, counts: sparse.csr_array) -> tuple[Floats, Floats]:
        """Compute the (class, row) log density of the words, and the (row,) number of words in it."""
        return (counts @ self.log_probability).T, counts.sum(axis=1)

    def compute_loo_log_density(
        self, counts: sparse.csr_array, labels: Ints, loo_weights: Floats, group_ids: Ints | None = None
    ) -> tuple[Floats, Floats]:
        """Compute the leave-one-out version of `compute_log_density` for training rows."""
        loo = compute_loo_predictive(
            self.class_counts, self.max_log_norm_bin, self.concentration, counts, labels, loo_weights, group_ids
        )
        return loo.log_density, loo.lengths

    def find_top_words(self, counts: sparse.csr_array, top_count: int) -> TopWords:
        """Find each row's `top_count` words with the largest absolute evidence between its two best classes."""
        evidence = (counts @ self._log_ratio).T
        row_indices, word_indices = get_entry_rows(counts), counts.indices
        best_class, second_class = np.argsort(-evidence, axis=0)[:2]
        magnitudes = counts.data * np.abs(
            self._log_ratio[word_indices, best_class[row_indices]]
            - self._log_ratio[word_indices, second_class[row_indices]]
        )

        # The primary sort key is the row, so each row keeps its range of entries, and a rank is an offset within it.
        order = np.lexsort((-magnitudes, row_indices))
        ranks = np.arange(len(order)) - counts.indptr[row_indices]
        is_selected = (ranks < top_count) & self.is_observed[word_indices[order]]
        top_words = np.full((counts.shape[0], top_count), -1)
        top_words[row_indices[is_selected], ranks[is_selected]] = word_indices[order[is_selected]]
        occurrences = np.zeros(top_words.shape)
        occurrences[row_indices[is_selected], ranks[is_selected]] = counts.data[order[is_selected]]

        entries = (occurrences.ravel(), top_words.ravel().clip(min=0), np.arange(top_words.size + 1))
        top_counts = sparse.csr_array(entries, (top_words.size, counts.shape[1]))
        return TopWords(top_words, top_counts, occurrences * self._log_ratio.T[:, top_words])

    def compute_moments(self, counts: sparse.csr_array) -> tuple[Floats, Floats, Floats, Floats]:
        """Compute the (class, row) unweighted evidence, its variance and its rare words', and the squared norms."""
        squared_counts, lengths = counts.power(2), (counts @ self.is_observed)[:, None]
        cross_terms, total_variance = self._normaliser_covariances
        variance = squared_counts @ self.word_variance - 2 * lengths * (counts @ cross_terms)
        variance += lengths**2 * total_variance
        rare_variance, squared_norms = squared_counts @ self._word_variances[1], squared_counts @ self.is_observed
        return (counts @ self._log_ratio).T, np.maximum(variance.T, 0), rare_variance.T, squared_norms

    @cached_property
    def is_observed(self) -> Bools:
        """A (word,) mask of the words that occur in the training documents."""
        return self.class_counts.any(axis=0)

    @cached_property
    def _base_frequency(self) -> Floats:
        """The Dirichlet prior's base measure, of shape (word, 1)."""
        return compute_base_frequency(self.class_counts.sum(axis=0), self.class_counts.sum(), self.is_observed.sum())[
            :, None
        ]

    @cached_property
    def _prior_strength(self) -> Floats:
        """λ V c, of shape (class,)."""
        class_totals = self.class_counts.sum(axis=1)
        return (
            self.concentration
            * max(int(self.is_observed.sum()), 1)
            * compute_concentration_factor(class_totals, class_totals.sum(), len(class_totals))
        )

    def _compute_dirichlet_parameters(self, base_frequency: Floats) -> Floats:
        """Compute a, of shape (word, class). It is C-contiguous, so that sparse products don't copy it."""
        return np.ascontiguousarray(self._prior_strength * base_frequency + self.class_counts.T)

    @cached_property
    def log_probability(self) -> Floats:
        """ln E[θ], of shape (word, class). An unobserved word is slightly rarer than the rarest observed word."""
        return np.log(
            self._compute_dirichlet_parameters(self._base_frequency)
            / (self._prior_strength + self.class_counts.sum(axis=1))
        )

    @cached_property
    def _log_ratio(self) -> Floats:
        """The (word, class) evidence of one occurrence; 0 for an unobserved word."""
        return (self.log_probability - np.log(self._base_frequency)) * self.is_observed[:, None]

    @property
    def word_variance(self) -> Floats:
        """σ², of shape (word, class): ψ'(a + 1), inflated for a rare word."""
        return self._word_variances[0]

    @cached_property
    def _word_variances(self) -> tuple[Floats, Floats]:
        """σ², and the part of ψ'(a + 1) that is inflated.

        They omit the base measure's pseudocounts, which shrink a rare word's evidence but add no information.
        """
        frequencies = divide_or_zero(self.class_counts.sum(axis=0), self.class_counts.sum())[:, None]
        parameters = self._compute_dirichlet_parameters(frequencies)
        variance = _approximate_trigamma(parameters + 1) * self.is_observed[:, None]
        rare_variance = variance / (1 + parameters / RARE_WORD_COUNT)
        return variance + (VARIANCE_INFLATION - 1) * rare_variance, rare_variance

    @cached_property
    def _normaliser_covariances(self) -> tuple[Floats, Floats]:
        """θ σ², of shape (word, class), and Σ θ² σ², of shape (class,)."""
        probabilities = np.exp(self.log_probability)
        return probabilities * self.word_variance, (probabilities**2 * self.word_variance).sum(axis=0)


def compute_loo_predictive(
    class_counts: Floats,
    max_log_norm_bin: int,
    concentration: float,
    counts: sparse.csr_array,
    labels: Ints,
    loo_weights: Floats,
    group_ids: Ints | None,
) -> LooPredictive:
    """Compute each row's predictive, with `loo_weights` × its counts subtracted from its class and the base measure.

    A document above `max_log_norm_bin` is downweighted first, as it was in `class_counts`.
    With `group_ids`, every row of the same group is subtracted too, each from the class of its label.
    """
    group_ids = np.arange(len(labels)) if group_ids is None else np.unique(group_ids, return_inverse=True)[1]
    row_indices, word_indices = get_entry_rows(counts), counts.indices
    removed_counts = (loo_weights * compute_document_weights(compute_log_norm_bins(counts), max_log_norm_bin))[
        row_indices
    ] * counts.data
    pair_ids = np.unique(group_ids[row_indices] * np.int64(class_counts.shape[1]) + word_indices, return_inverse=True)[
        1
    ]

    entry_groups = group_ids[row_indices]
    row_sums = sparse.csr_array((counts.data, np.arange(counts.nnz), counts.indptr), (len(labels), counts.nnz))

    def sum_by_group(values: Floats) -> Floats:
        """Return, for each row, the sum of `values` over the stored entries of its group."""
        return np.bincount(entry_groups, values, len(labels))[group_ids]

    def sum_by_group_and_word(values: Floats) -> Floats:
        """Return, for each stored entry, the sum of `values` over the entries of its group and word."""
        return np.bincount(pair_ids, values)[pair_ids]

    pooled_counts = class_counts.sum(axis=0)
    loo_pooled_counts = pooled_counts[word_indices] - sum_by_group_and_word(removed_counts)
    is_observed = loo_pooled_counts > COUNT_TOLERANCE * pooled_counts[word_indices]
    is_removed = ~is_observed & (pooled_counts[word_indices] > 0)
    vocabulary_size = np.count_nonzero(pooled_counts) - sum_by_group(
        divide_or_zero(is_removed, np.bincount(pair_ids)[pair_ids])
    )
    total_count = class_counts.sum() - sum_by_group(removed_counts)
    base_frequency = compute_base_frequency(loo_pooled_counts, total_count[row_indices], vocabulary_size[row_indices])
    # If the vocabulary was built from the training documents, the vectoriser drops a new document's unobserved words.
    is_scored = is_observed if pooled_counts.all() else np.ones_like(is_observed)

    evidence, log_density = np.empty((2, len(class_counts), len(labels)))
    entry_labels = labels[row_indices]
    for label, word_counts in enumerate(class_counts):
        class_removed_counts = removed_counts * (entry_labels == label)
        class_total = word_counts.sum() - sum_by_group(class_removed_counts)
        prior_strength = (
            concentration
            * np.maximum(vocabulary_size, 1)
            * compute_concentration_factor(class_total, total_count, len(class_counts))
        )
        dirichlet_parameters = prior_strength[row_indices] * base_frequency + np.maximum(
            word_counts[word_indices] - sum_by_group_and_word(class_removed_counts), 0
        )
        log_probability = np.log(dirichlet_parameters / (prior_strength + class_total)[row_indices])
        evidence[label], log_density[label] = (row_sums @ (mask * log_probability) for mask in (is_observed, is_scored))
    evidence -= row_sums @ (is_observed * np.log(base_frequency))
    return LooPredictive(evidence, row_sums @ (is_observed * counts.data), log_density, row_sums @ is_scored)


def _approximate_trigamma(values: Floats) -> Floats:
    """Approximate ψ' to within 0.7% for `values` ≥ 1. SciPy's exact version takes almost a second per million."""
    return 1 / (values - 0.5 + 1 / (12 * values - 2.5))
