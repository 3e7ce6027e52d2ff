"""Bounds on the influence of very long documents, and the word counts under those bounds."""

import numpy as np

from bayesnb.data.rows import Rows
from bayesnb.sources.multinomial.block import compute_document_weights, compute_log_norm_bins, count_words_by_class
from bayesnb.sources.multinomial.statistics import WordStatistics, get_word_counts
from bayesnb.utils.arrays import Floats
from bayesnb.utils.exceptions import InputError

SPARE_BINS = 4  # above the median document; each doubles Σx², so this allows for four times its counts


def select_max_norm_bin(rows: Rows, weights: Floats) -> int:
    """Return the log-norm bin above which a document is scaled down. At most a tenth of the `weights` lie above it."""
    counts = get_word_counts(rows)
    has_words = np.diff(counts.indptr) > 0
    if not has_words.any():
        return 0
    bins = compute_log_norm_bins(counts)[has_words]
    # The offsets keep rounding error in the weights from deciding a tie.
    median, upper = np.quantile(bins, [0.5 - 1e-9, 0.9 - 1e-9], weights=weights[has_words], method="inverted_cdf")
    return int(max(median + SPARE_BINS, upper))


def compute_stacking_document_weights(rows: Rows, max_norm_bin: int) -> Floats:
    """Compute the (row,) factors of the documents' weights in the fit of the stacking weights.

    A very long document's evidence grows at most as 1 / its document weight, so squaring that bounds its influence.
    """
    return compute_document_weights(compute_log_norm_bins(get_word_counts(rows)), max_norm_bin) ** 2


def count_class_words(statistics: WordStatistics, rows: Rows, max_norm_bin: int) -> Floats:
    """Return the (class, word) counts of all training documents. They include at least the sample `rows`."""
    class_counts, counts = statistics.compute_class_counts(max_norm_bin), get_word_counts(rows)
    # A sampled document stands for its unsampled near-duplicates, which may lack some of its words.
    weights = rows.weights * compute_document_weights(compute_log_norm_bins(counts), max_norm_bin)
    class_counts = np.maximum(class_counts, count_words_by_class(counts, rows.labels, weights, len(class_counts)))
    if not class_counts.any():
        raise InputError("All the multinomial counts in X are 0. Check the documents or the multinomial columns.")
    return class_counts
