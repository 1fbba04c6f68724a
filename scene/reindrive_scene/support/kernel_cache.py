"""A disk cache for kernels that notices everything that their machine code was made from.

Numba's own looks only at the kernel's file. It misses a change to a kernel, a constant or a named tuple in another
file, and does not tell code with bounds checks from code without.
"""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache


class KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any], options: str) -> None:
        super().__init__(function)
        self._function, self._options = function, options
        # Read now, as the file may be edited while the process runs.
        self._source = hashlib.sha256(Path(function.__code__.co_filename).read_bytes()).hexdigest()

    def _index_key(self, signature: Any, codegen: Any) -> str:
        """Plain text, so that the index still loads after a named tuple that it mentions has been renamed."""
        parts = [codegen.magic_tuple(), numba.config.BOUNDSCHECK, *map(_describe_type, signature)]
        return hashlib.sha256(repr([*parts, *self.ingredients(set())]).encode()).hexdigest()

    def ingredients(self, seen: set["KernelCache"]) -> Iterator[object]:
        """Its source and options, and those of all the kernels and constants that it uses."""
        if self in seen:
            return
        seen.add(self)
        yield self._source, self._options
        names = sorted(_names_in(self._function.__code__))
        values = [self._function.__globals__.get(name) for name in names]
        for module in [value for value in values if isinstance(value, ModuleType)]:
            values += [vars(module).get(name) for name in names]
        for value in values:
            if isinstance(cache := getattr(value, "_cache", None), KernelCache):
                yield from cache.ingredients(seen)
            elif isinstance(value, np.ndarray):
                yield value.dtype, value.shape, value.tobytes()
            elif isinstance(value, int | float | str | tuple | np.generic | np.dtype):
                yield value
            elif inspect.isclass(value):
                yield value.__name__, getattr(value, "_fields", None)


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _describe_type(kind: Any) -> object:
    if isinstance(kind, numba.types.BaseNamedTuple):
        return kind.instance_class.__module__, str(kind), kind.fields, [_describe_type(each) for each in kind]
    if isinstance(kind, numba.types.BaseTuple):
        return [_describe_type(each) for each in kind]
    return str(kind)
