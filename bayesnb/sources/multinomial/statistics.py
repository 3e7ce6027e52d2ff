"""Sufficient statistics of the training documents. They merge across batches exactly, in any order.

The norm above which a document is downweighted is known only after the last batch, so counts are stored separately for
each log-norm bin. A duplicate of a sampled document may be in any batch, so a count sketch of each document is stored.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from bayesnb.data.rows import Rows
from bayesnb.sources.multinomial.block import (
    LOG_NORM_BIN_COUNT,
    compute_document_weights,
    compute_log_norm_bins,
)
from bayesnb.utils.arrays import Floats, Ints
from bayesnb.weighting.duplicate_documents import compute_sketches

MAX_SKETCHES = 500_000  # bounds the memory use of a streaming fit


@dataclass(frozen=True)
class WordStatistics:
    """Word counts by class and log-norm bin, with a sketch and a weight for each document."""

    binned_counts: sparse.csr_array  # (class × log-norm bin, word): weighted counts
    sketches: Ints  # (document, SKETCH_WIDTH)
    weights: Floats  # (document,)

    @classmethod
    def from_counts(cls, counts: sparse.csr_array, labels: Ints, weights: Floats, class_count: int) -> Self:
        """Compute the statistics of one batch of (row, word) `counts`."""
        bin_indices = labels.astype(int) * LOG_NORM_BIN_COUNT + compute_log_norm_bins(counts)
        membership = sparse.csr_array(
            (weights, (bin_indices, np.arange(len(bin_indices)))),
            shape=(class_count * LOG_NORM_BIN_COUNT, len(bin_indices)),
        )
        return cls(membership @ counts, compute_sketches(counts), weights)

    def __add__(self, other: WordStatistics) -> WordStatistics:
        return WordStatistics(
            self.binned_counts + other.binned_counts,
            np.vstack([self.sketches, other.sketches])[:MAX_SKETCHES],
            np.append(self.weights, other.weights)[:MAX_SKETCHES],
        )

    def scale_classes(self, factors: Floats) -> WordStatistics:
        """Return the statistics with the weights of each class multiplied by the (class,) `factors`."""
        return replace(self, binned_counts=sparse.diags_array(factors.repeat(LOG_NORM_BIN_COUNT)) @ self.binned_counts)

    def remap_classes(self, class_indices: Ints, class_count: int) -> WordStatistics:
        """Return the counts over `class_count` classes, with class k moved to `class_indices[k]`."""
        entries = self.binned_counts.tocoo()
        labels, log_norm_bins = np.divmod(entries.row, LOG_NORM_BIN_COUNT)
        coordinates = (class_indices[labels] * LOG_NORM_BIN_COUNT + log_norm_bins, entries.col)
        return replace(
            self,
            binned_counts=sparse.csr_array(
                (entries.data, coordinates), (class_count * LOG_NORM_BIN_COUNT, entries.shape[1])
            ),
        )

    def compute_class_counts(self, max_log_norm_bin: int) -> Floats:
        """Sum the bins into (class, word) counts, downweighting the documents above `max_log_norm_bin`."""
        class_count = self.binned_counts.shape[0] // LOG_NORM_BIN_COUNT
        bin_weights = sparse.kron(
            sparse.eye_array(class_count),
            compute_document_weights(np.arange(LOG_NORM_BIN_COUNT), max_log_norm_bin)[None],
            format="csr",
        )
        return (bin_weights @ self.binned_counts).toarray()


def get_word_counts(rows: Rows) -> sparse.csr_array:
    """Return the (row, word) counts of `rows`, which must have them."""
    assert rows.word_counts is not None, "a multinomial source requires rows.word_counts; got None"
    return rows.word_counts
