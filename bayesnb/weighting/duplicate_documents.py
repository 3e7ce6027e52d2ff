"""Detection of documents that are exact or near duplicates of each other.

A document that is left out while a duplicate remains is predicted by its own rare words, which rewards overfitting.
Short documents such as "good" coincide by chance, so the shared words must have a high enough surprisal.
"""

import math
from typing import Protocol, runtime_checkable

import numpy as np
from scipy import sparse

from bayesnb.data.hashing import mix_bits
from bayesnb.utils.arrays import Bools, Floats, Ints, divide_or_zero

SIGNIFICANCE_LEVEL = 0.01  # the expected number of chance matches, below which a match is a duplicate
MIN_SIMILARITY = 0.6  # the fraction of their surprisal that near-duplicates share
MAX_WORD_PROBABILITY = 0.5  # a word that is more likely to occur in a document is no evidence of duplication
MAX_SIMILAR_COUNT, MAX_SIMILAR_FRACTION = 25, 0.1  # of a class; more similar documents are a topic, not duplicates
CHUNK_SIZE = 500  # documents that are compared with all others at once
MAX_CLASS_SIZE = 5_000  # in a larger class, only exact duplicates are detected
SKETCH_WIDTH = 64  # bytes; two sketches estimate their documents' cosine similarity with an error of about 1 / √this


@runtime_checkable
class DocumentSketches(Protocol):
    """Statistics that hold a sketch and a weight for every training document."""

    @property
    def sketches(self) -> Ints: ...

    @property
    def weights(self) -> Floats: ...


def compute_sketches(counts: sparse.csr_array) -> Ints:
    """Compute (document, SKETCH_WIDTH) count sketches: each word adds ±√count to a bucket, both chosen by its hash."""
    hashes = mix_bits(np.arange(counts.shape[1], dtype=np.uint64)) % np.uint64(2 * SKETCH_WIDTH)
    is_negative, buckets = np.divmod(hashes.astype(int), SKETCH_WIDTH)
    signed_roots = np.sqrt(counts.data) * (1 - 2 * is_negative)[counts.indices]
    flat_indices = counts.tocoo().row.astype(int) * SKETCH_WIDTH + buckets[counts.indices]
    sums = np.bincount(flat_indices, signed_roots, counts.shape[0] * SKETCH_WIDTH).reshape(-1, SKETCH_WIDTH)
    return (127 * divide_or_zero(sums, np.abs(sums).max(axis=1, keepdims=True))).round().astype(np.int8)


def find_distinctive_documents(counts: sparse.csr_array, corpus_size: int) -> Bools:
    """Return a mask of the unique documents that are unlikely to recur by chance among `corpus_size` documents.

    The probability of a match is about Π_words (the fraction of documents that have the same count of that word).
    """
    keys = counts.indices + 1j * counts.data.round()
    _, inverse, frequencies = np.unique(keys, return_inverse=True, return_counts=True)
    surprisal = np.bincount(counts.tocoo().row, np.log(counts.shape[0] / frequencies[inverse]), counts.shape[0])
    return surprisal > np.log(corpus_size / SIGNIFICANCE_LEVEL)


def cluster_documents(counts: sparse.csr_array, labels: Ints) -> Ints:
    """Return (document,) ids, which the unique documents in `counts` share with near-duplicates in their class."""
    from scipy.cluster import hierarchy  # slow to import

    cluster_ids = np.arange(len(labels))
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        if len(members) > MAX_CLASS_SIZE:
            continue
        roots = _compute_root_surprisals(counts[members])
        chunks = np.array_split(np.arange(len(members)), math.ceil(len(members) / CHUNK_SIZE))
        matches = np.concatenate([chunk[_has_near_duplicate(_compute_similarity(roots, chunk))] for chunk in chunks])
        if len(matches) > 1:
            distances = 1 - _compute_similarity(roots, matches)[:, matches][np.triu_indices(len(matches), 1)]
            tree = hierarchy.linkage(np.maximum(distances, 0), "average")  # single linkage would chain documents
            cluster_ids[members[matches]] = cluster_ids.max() + hierarchy.fcluster(tree, 1 - MIN_SIMILARITY, "distance")
    return cluster_ids


def sum_duplicate_weights(counts: sparse.csr_array, cluster_ids: Ints, corpus: DocumentSketches) -> Floats:
    """Compute the (cluster,) total weight of the documents in `corpus` that duplicate each cluster of `counts`.

    A duplicate is at most half as far from a sampled document as the nearest document of any other cluster.
    """
    sampled = _normalise_rows(compute_sketches(counts))
    min_cosine = (1 + np.where(cluster_ids[:, None] == cluster_ids, 0, sampled @ sampled.T).max(axis=1)) / 2
    totals = np.zeros(cluster_ids.max() + 1)
    for start in range(0, len(corpus.weights), CHUNK_SIZE):
        chunk = slice(start, start + CHUNK_SIZE)
        cosines = _normalise_rows(corpus.sketches[chunk]) @ sampled.T
        nearest = cosines.argmax(axis=1)
        is_duplicate = cosines.max(axis=1) > min_cosine[nearest]
        totals += np.bincount(cluster_ids[nearest], corpus.weights[chunk] * is_duplicate, len(totals))
    return totals


def _compute_root_surprisals(counts: sparse.csr_array) -> sparse.csr_array:
    """Compute (document, word) √(-ln p), where p = 1 - exp(-n θ) is P(n tokens include a word of frequency θ)."""
    lengths = counts.sum(axis=1)[counts.tocoo().row]
    frequencies = np.bincount(counts.indices, counts.data / lengths) / counts.shape[0]
    probabilities = -np.expm1(-lengths * frequencies[counts.indices])
    surprisals = np.where(probabilities < MAX_WORD_PROBABILITY, -np.log(probabilities.clip(min=1e-12)), 0)
    roots = sparse.csr_array((np.sqrt(surprisals), counts.indices, counts.indptr), counts.shape, np.float32, copy=True)
    roots.eliminate_zeros()
    return roots


def _compute_similarity(roots: sparse.csr_array, row_indices: Ints) -> Floats:
    """Compute the (selected document, document) fraction of shared surprisal, or 0 where it is not significant."""
    shared = (roots[row_indices] @ roots.T).toarray()
    shared[shared < np.log(roots.shape[0] ** 2 / SIGNIFICANCE_LEVEL)] = 0
    norms = np.sqrt(roots.power(2).sum(axis=1))
    return divide_or_zero(shared, np.outer(norms[row_indices], norms))


def _has_near_duplicate(similarity: Floats) -> Bools:
    has_match = (similarity > MIN_SIMILARITY).sum(axis=1) > 1  # every document matches itself
    similar_counts = (similarity > MIN_SIMILARITY / 2).sum(axis=1)
    return has_match & (similar_counts <= max(MAX_SIMILAR_COUNT, MAX_SIMILAR_FRACTION * similarity.shape[1]))


def _normalise_rows(sketches: Ints) -> Floats:
    return divide_or_zero(sketches, np.linalg.norm(sketches, axis=1, keepdims=True)).astype(np.float32)
