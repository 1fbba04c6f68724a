"""Compiled kernels and the threads that run them.

Kernels release the GIL and are spread over plain threads. Unlike Numba's own parallel loops, these compile quickly
and overlap with image decoding. `NUMBA_NUM_THREADS` sets how many there are, and `NUMBA_BOUNDSCHECK=1` makes a
kernel raise for an index that is out of range.
"""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np

from reindrive_scene.support.kernel_cache import KernelCache

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Result = TypeVar("Result")

f32 = cast(Callable[[Any], float], np.float32)
"""Keeps a kernel's arithmetic in single precision. To mypy, the result is a float like any other."""
_FAST_MATH = ("contract", "arcp", "reassoc", "nsz")
THREADS: int = min(numba.config.NUMBA_NUM_THREADS, 16)
_worker = threading.local()


def kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a function on first use, and keep its machine code on disk."""
    return _compiled(function)


def lean_kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a kernel that creates no array. It does not count references, which would cost more than its inner loops."""
    return _compiled(function, _nrt=False)


def inline_kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A lean kernel that is copied into its callers: for a step of an inner loop that takes named tuples of arrays."""
    return _compiled(function, _nrt=False, forceinline=True)


def _compiled(function: Callable[..., Any], **more: Any) -> Any:
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **more}
    compiled = numba.njit(function, fastmath=set(_FAST_MATH), **options)
    if not numba.config.DISABLE_JIT:
        compiled._cache = KernelCache(function, repr([options, _FAST_MATH]))
    return compiled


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
    step = max(-(-rows // (2 * THREADS)), 1)
    list(threaded(lambda first: function(first, min(first + step, rows)), range(0, rows, step)))
