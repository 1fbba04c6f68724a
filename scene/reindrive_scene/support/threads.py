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

_compiled = functools.partial(
    numba.njit,
    cache=True,
    nogil=True,
    error_model="numpy",
    fastmath={"contract", "arcp", "reassoc", "nsz"},
    no_cfunc_wrapper=True,
)
kernel = _compiled()
lean_kernel = _compiled(_nrt=False)
"""For a kernel that creates no array. It does not count references, which would cost more than its inner loops."""
THREADS: int = min(numba.config.NUMBA_NUM_THREADS, 16)
_worker = threading.local()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    pool = ThreadPoolExecutor(THREADS, "reindrive", initializer=lambda: setattr(_worker, "busy", True))
    try:
        pool.submit(int)
    except BaseException:
        # After Ctrl-C during the first thread's start, Python would wait at exit for a thread that it never wakes.
        pool.shutdown(wait=False)
        raise
    return pool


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


def start(function: Callable[[], Result]) -> Callable[[], Result]:
    """Run a function in the background. Calling what this returns waits for its result."""
    if THREADS == 1 or getattr(_worker, "busy", False):
        return functools.cache(function)
    return _pool().submit(function).result


def in_bands(function: Callable[[int, int], object], rows: int) -> None:
    """Call `function(start, stop)` on bands that together cover `rows`, in parallel."""
    step = -(-rows // (2 * THREADS))
    list(threaded(lambda first: function(first, min(first + step, rows)), range(0, rows, step)))
