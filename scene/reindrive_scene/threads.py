"""Compiled kernels and the threads that run them.

Kernels release the GIL and are spread over plain threads. Unlike Numba's own parallel loops, these compile quickly
and overlap with image decoding. `NUMBA_NUM_THREADS` sets how many there are.
"""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numba

Item = TypeVar("Item")
Result = TypeVar("Result")

kernel = numba.njit(
    cache=True, nogil=True, error_model="numpy", fastmath={"contract", "arcp", "reassoc", "nsz"}, no_cfunc_wrapper=True
)
THREADS: int = min(numba.config.NUMBA_NUM_THREADS, 16)
_worker = threading.local()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS, "reindrive", initializer=lambda: setattr(_worker, "busy", True))


def threaded(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, in order, working a few items ahead. Called from one of its own threads, it is plain `map`."""
    if THREADS == 1 or getattr(_worker, "busy", False):
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(_pool().submit(function, item))
            if len(pending) > 2 * THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            if not future.cancel():
                future.exception()


def in_bands(function: Callable[[int, int], object], rows: int) -> None:
    """Call `function(start, stop)` on bands that together cover `rows`, in parallel."""
    step = -(-rows // (2 * THREADS))
    list(threaded(lambda start: function(start, min(start + step, rows)), range(0, rows, step)))
