"""Draws of the evidence of documents, from one set of word probabilities θ in each draw.

To first order, ln θ_w deviates by σ_w z_w - Σ_v θ_v σ_v z_v, with a standard normal z for each class and word. A large
vocabulary is hashed with random signs into fewer variates, which leaves the covariance of two documents unbiased.

A document also informs the probabilities of its own rare words, which the posterior has not seen. So its deviations
are widened and skewed by amounts that vanish as its words become frequent; see `DocumentEvidence.from_counts`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse, special

from bayesnb.sources.multinomial.words import MultinomialPosterior
from bayesnb.sources.variates import Variates
from bayesnb.utils.arrays import Bools, Floats, Ints, create_rng, divide_or_zero, log_normalise
from bayesnb.utils.cycles import cycle_draws

MAX_BUCKETS = 1024
COST_FACTOR = 4  # each row sums over hundreds of words in every draw, so many classes get fewer distinct draws
LOGISTIC_VARIANCE = np.pi**2 / 3  # the mean of sigmoid(Normal(m, v)) is close to sigmoid(m / √(1 + v / this))
TAIL_SCALE = 12.0  # gives 90% intervals their nominal coverage on simulated documents of mostly rare words
TAIL_MEAN = np.exp(-0.5) / np.sqrt(2 * np.pi) - special.ndtr(-1)  # E max(-z - 1, 0)


@dataclass(frozen=True)
class WordDraws:
    """A cycle of draws of the log word probabilities and of the length effect."""

    buckets: Ints  # (word,)
    loadings: Floats  # (class, word): ±σ; 0 for an unobserved word
    bucket_variates: Floats  # (class, bucket, draw)
    normaliser: Floats  # (class, draw): Σ θ σ z
    length_variates: Floats  # (draw,)

    @classmethod
    def from_posterior(cls, posterior: MultinomialPosterior, variates: Variates) -> Self:
        buckets = (posterior.is_observed.cumsum() - 1).clip(min=0) % MAX_BUCKETS
        is_negative = create_rng(variates.seed, "word signs").random(len(buckets)) < 0.5
        loadings = np.where(is_negative, -1, 1) * np.sqrt(posterior.word_variance.T)
        shape = (len(loadings), int(buckets.max()) + 1)
        distinct_count = variates.count_distinct_draws(COST_FACTOR * shape[0] * shape[1])
        normal = variates.draw_normal("words", shape, distinct_count)
        totals = np.array([np.bincount(buckets, terms) for terms in loadings * np.exp(posterior.log_probability.T)])
        length_variates = variates.draw_normal("length effect", (), distinct_count)
        return cls(buckets, loadings, normal, np.vecmat(totals, normal).astype(np.float32), length_variates)

    def sum_deviations(self, counts: sparse.csr_array) -> Floats:
        """Compute the (class, row, draw) deviations of Σ_w x_w ln θ_w."""
        lengths = (counts @ self.loadings.any(axis=0).astype(float)).astype(np.float32)
        deviations = -lengths[:, None] * self.normaliser[:, None]
        buckets, shape = self.buckets[counts.indices], (counts.shape[0], self.bucket_variates.shape[1])
        for class_deviations, loadings, normal in zip(deviations, self.loadings, self.bucket_variates, strict=True):
            terms = (counts.data * loadings[counts.indices]).astype(np.float32)
            class_deviations += sparse.csr_array((terms, buckets, counts.indptr), shape) @ normal
        return deviations


@dataclass(frozen=True)
class DocumentEvidence:
    """The evidence of some documents: weight × predictive evidence + scale × deviation + margin × margin factor."""

    draws: WordDraws
    counts: sparse.csr_array  # (row, word)
    predictive_evidence: Floats  # (class, row), unweighted
    weight: Floats  # (row,)
    scale: Floats  # (class, row)
    log_weight_sd: Floats  # (row,): from the uncertainty of the length effect
    tail_scale: Floats  # (row,): the relative increase of a class's margin, for each sd past -1 of its deviation

    @classmethod
    def from_counts(
        cls, posterior: MultinomialPosterior, draws: WordDraws, counts: sparse.csr_array, is_training: Bools
    ) -> Self:
        """Compute the factors of each document.

        Conditioning on the document would add the variance v of its rare words to the evidence of its true class.
        That class is unknown, which adds 2 v² p (1 - p) to the variance of a class with probability p.

        The predictive evidence already integrates over this uncertainty, and averaging over draws would do so twice.
        The weight is inflated to cancel the shrinkage of that average.

        A word with a small count in a class may have a probability near 0, so the evidence is skewed downward. That
        lower tail is longer for a document of rare words, whose v is large relative to its norm.
        """
        evidence, variance, rare_variance, squared_norms = posterior.compute_moments(counts)
        weight = posterior.length_effect.compute_weights(squared_norms)
        probabilities = np.exp(log_normalise(weight * evidence))
        scale = weight * np.sqrt(1 + 2 * weight**2 * rare_variance * probabilities * (1 - probabilities))
        contrast_variance = 2 * (probabilities * scale**2 * variance).sum(axis=0)
        tail_scale = TAIL_SCALE * weight * divide_or_zero(rare_variance.mean(axis=0), np.sqrt(squared_norms))
        return cls(
            draws,
            counts,
            evidence,
            weight * np.sqrt(1 + contrast_variance / LOGISTIC_VARIANCE),
            scale,
            posterior.length_effect.compute_log_weight_sd(squared_norms),
            tail_scale * ~is_training,  # a training document's words favour its label, so its tail would bias `loo`
        )

    @cached_property
    def _summed_deviations(self) -> Floats:
        """The (class, row, cycle) deviations. The tail needs the whole cycle, however few draws a prediction takes."""
        return self.draws.sum_deviations(self.counts)

    def compute_centre(self) -> Floats:
        """Compute the (class, row) mean over the draws."""
        return self._weight_evidence(self.predictive_evidence[..., None], np.arange(len(self.weight)))[0][..., 0]

    def compute_cycle(self, row_indices: Ints, draw_count: int) -> Floats:
        """Compute a period of the (class, row, draw) deviations from the centre, or its first `draw_count` draws."""
        deviations = self._summed_deviations[:, row_indices, None]
        evidence = self.predictive_evidence[:, row_indices, None]
        return self._split_evidence(evidence, deviations, row_indices)[1][:, :, 0, :draw_count]

    def compute_contributions(
        self, word_counts: sparse.csr_array, word_evidence: Floats, row_indices: Ints, draw_count: int
    ) -> Floats:
        """Compute the (class, row, word + 1, draw) evidence of some words of each row, and of its remaining words.

        `word_counts` has a row for each of those words, and `word_evidence` is their (class, row, word) evidence.
        """

        def append_remainder(word_values: Floats, totals: Floats) -> Floats:
            return np.concatenate([word_values, (totals - word_values.sum(axis=2))[:, :, None]], axis=2)

        deviations = append_remainder(
            self.draws.sum_deviations(word_counts).reshape(*word_evidence.shape, -1),
            self._summed_deviations[:, row_indices],
        )
        evidence = append_remainder(word_evidence, self.predictive_evidence[:, row_indices])
        centres, deviations = self._split_evidence(evidence, deviations, row_indices)
        return cycle_draws(centres[..., None] + deviations, draw_count)

    def _weight_evidence(self, evidence: Floats, row_indices: Ints) -> tuple[Floats, Floats]:
        """Return the centres of (class, row, contribution) `evidence`, and its weighted margins to the best class."""
        weighted = self.weight[row_indices, None] * evidence
        margins = weighted - weighted[self.predictive_evidence[:, row_indices].argmax(axis=0), range(len(row_indices))]
        return weighted + TAIL_MEAN * self.tail_scale[row_indices, None] * margins, margins

    def _split_evidence(self, evidence: Floats, deviations: Floats, row_indices: Ints) -> tuple[Floats, Floats]:
        """Return the centres and a period of the draws, from (class, row, contribution, cycle) `deviations`."""
        centres, margins = self._weight_evidence(evidence, row_indices)
        # The tail is not antisymmetric, so it is computed on a cycle and its negation, which are then repeated.
        signed = np.concatenate([deviations, -deviations], axis=-1)
        totals = signed.sum(axis=2, keepdims=True)
        sds = np.sqrt(np.vecdot(totals, totals) / totals.shape[-1])[..., None]
        tails = np.maximum(-totals - sds, 0) / np.maximum(sds, 1e-30)
        scale, tail_scale, log_weight_sd = (
            factor[..., row_indices, None, None].astype(np.float32)
            for factor in (self.scale, self.tail_scale, self.log_weight_sd)
        )
        length_variates = np.concatenate([self.draws.length_variates, -self.draws.length_variates])
        factors = tail_scale * (tails - tails.mean(axis=-1, keepdims=True)) + log_weight_sd * length_variates
        return centres, scale * signed + margins[..., None].astype(np.float32) * factors
