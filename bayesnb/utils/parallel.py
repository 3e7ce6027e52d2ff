"""Multithreaded processing of cache-sized chunks. Chunk bounds, and so results, are independent of the thread count."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import chain, islice
from multiprocessing import current_process
from numbers import Integral
from threading import Lock
from typing import Any

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from bayesnb.utils.exceptions import InputError

CHUNK_ELEMENTS = 2**17  # 1 MB of float64, which fits in a per-core cache
_thread_count: ContextVar[int] = ContextVar("thread_count", default=1)
_get_threadpool_controller = cache(ThreadpoolController)


class _SingleThreadedBlas:
    """Reference-counted BLAS thread limit. It is process-wide, so the first entry sets it and the last exit resets."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._entry_count = 0
        self._limiter: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if self._entry_count == 0:
                self._limiter = _get_threadpool_controller().limit(limits=1, user_api="blas")
                self._release_ownership()
            self._entry_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if self._entry_count == 0:
                self._limiter.restore_original_limits()
                self._release_ownership()

    @staticmethod
    def _release_ownership() -> None:
        """Exit an empty `with` block: until the thread that set a limit does, threadpoolctl ignores other threads."""
        with _get_threadpool_controller().limit(limits=None):
            pass


_single_threaded_blas = _SingleThreadedBlas()


@contextmanager
def use_threads(n_jobs: int | None) -> Iterator[None]:
    """Run the enclosed block with `n_jobs` threads (None: one per core) and single-threaded BLAS."""
    token = _thread_count.set(_resolve_thread_count(n_jobs))
    try:
        with _single_threaded_blas:
            yield
    finally:
        _thread_count.reset(token)


def _resolve_thread_count(n_jobs: int | None) -> int:
    if n_jobs is None:
        # A daemon process is a pool worker, and its sibling workers occupy the remaining cores.
        return 1 if current_process().daemon else cpu_count()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs={n_jobs!r} must be a nonzero integer or None. Use None or -1 for a thread per core.")
    return int(n_jobs) if n_jobs > 0 else max(cpu_count() + 1 + n_jobs, 1)


def get_thread_count() -> int:
    """Return the number of threads configured for the current context."""
    return _thread_count.get()


def fill_chunks(
    function: Callable[[slice], None], item_count: int, elements_per_item: int, min_chunk_size: int = 1
) -> None:
    """Call `function` on slices that partition range(item_count), in parallel.

    Each item needs `elements_per_item` floats of working memory. `min_chunk_size` is the minimum chunk size, in items.
    """
    chunk_size = max(min_chunk_size, CHUNK_ELEMENTS // max(elements_per_item, 1))
    if 0 < item_count <= chunk_size:  # a small table makes hundreds of these calls, so pool overhead would dominate
        function(slice(0, item_count))
        return
    starts = iter(range(0, item_count, chunk_size))
    first_starts = list(islice(starts, 1))  # for the calling thread, which is the one that Ctrl-C interrupts

    def consume_chunks(reserved_starts: Sequence[int] = ()) -> None:
        try:
            for start in chain(reserved_starts, starts):
                function(slice(start, min(start + chunk_size, item_count)))
        finally:
            for _ in starts:  # after an exception or Ctrl-C, exhaust the iterator so that all threads stop
                pass

    with ThreadPoolExecutor(get_thread_count()) as pool:
        futures = [
            pool.submit(consume_chunks) for _ in range(min(get_thread_count() - 1, (item_count - 1) // chunk_size))
        ]
        consume_chunks(first_starts)
    for future in futures:
        future.result()


def map_chunks(
    function: Callable[[slice], NDArray[Any]], item_count: int, elements_per_item: int, min_chunk_size: int = 1
) -> NDArray[Any]:
    """Call `function` on the same slices as `fill_chunks`, and concatenate the results along axis 0."""
    result: list[NDArray[Any]] = []  # allocated when the first chunk's shape and dtype are known
    allocation_lock = Lock()

    def store_chunk(chunk: slice) -> None:
        chunk_result = function(chunk)
        with allocation_lock:
            if not result:
                result.append(np.empty((item_count, *chunk_result.shape[1:]), chunk_result.dtype))
        result[0][chunk] = chunk_result

    fill_chunks(store_chunk, item_count, elements_per_item, min_chunk_size)
    return result[0]


def map_concurrently[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to each of a few large, independent `items`, in parallel.

    The calling thread takes the first item, so only that call is interruptible. Each call may use threads itself.
    """
    results: dict[int, Result] = {}
    thread_count = get_thread_count()

    def store_result(chunk: slice) -> None:
        _thread_count.set(thread_count)  # a worker thread starts with an empty context
        results[chunk.start] = function(items[chunk.start])

    fill_chunks(store_result, len(items), CHUNK_ELEMENTS)
    return [results[index] for index in range(len(items))]
