"""Platform-independent row hashes, for detecting duplicates and for random keys that are invariant to row order."""

import zlib
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import sparse

from bayesnb.utils.arrays import Floats, Ints
from bayesnb.utils.parallel import map_chunks


def mix_bits(integers: Ints) -> Ints:
    """Apply the SplitMix64 finaliser: each output bit depends on every bit of the unsigned 64-bit input."""
    integers = integers + np.uint64(0x9E3779B97F4A7C15)
    integers = (integers ^ (integers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    integers = (integers ^ (integers >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return integers ^ (integers >> np.uint64(31))


def hash_texts(items: Iterable[object]) -> Ints:
    """Return the CRC-32 checksum of `str(item)` for each item."""
    return np.array([zlib.crc32(str(item).encode(errors="replace")) for item in items], dtype=np.int64)


def hash_rows_float32(values: Floats, word_counts: sparse.csr_array | None = None) -> Ints:
    """Return (row,) hashes of the values in single precision, which a round trip through a text file preserves."""
    if word_counts is not None:
        values = np.column_stack([values, word_counts @ (_generate_multipliers(word_counts.shape[1]) / 2.0**64)])
    return _hash_at_precision(values, np.float32)


def find_unique_rows(values: Floats, sort: bool = False) -> tuple[Ints, Ints]:
    """Return the first index of each unique row of `values` and the (row,) inverse indices, as `np.unique` does.

    NaN equals NaN. The unique rows are in order of appearance or, with `sort`, in lexicographic order.
    """
    inverse = pd.factorize(hash_rows_exactly(values))[0]
    first_indices = np.flatnonzero(np.diff(np.maximum.accumulate(inverse), prepend=-1))
    if not sort:
        return first_indices, inverse
    order = np.lexsort(values[first_indices].T[::-1])
    return first_indices[order], order.argsort()[inverse]


def hash_rows_exactly(values: Floats) -> Ints:
    """Return (row,) hashes of the values in double precision."""
    return _hash_at_precision(values, np.float64)


def _hash_at_precision(values: Floats, dtype: type) -> Ints:
    multipliers = _generate_multipliers(values.shape[1] * np.dtype(dtype).itemsize // 4)  # one per 32 bits

    def hash_chunk(chunk: slice) -> Ints:
        with np.errstate(over="ignore"):
            chunk_values: Floats = values[chunk].astype(dtype, "C") + dtype(0)  # adding 0 turns -0 into 0
        chunk_values[np.isnan(chunk_values)] = np.inf  # NaN has many bit patterns
        return chunk_values.view(np.uint32).astype(np.uint64) @ multipliers

    return mix_bits(map_chunks(hash_chunk, len(values), values.shape[1])) if len(values) else np.zeros(0, np.uint64)


def _generate_multipliers(count: int) -> Ints:
    """Return `count` fixed, pseudo-random, odd 64-bit integers."""
    return mix_bits(np.arange(count, dtype=np.uint64)) | np.uint64(1)
