"""How kernels are compiled, and kept on disk until anything that they call changes."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from numba import njit
from numba.core.caching import FunctionCache, NullCache


def _contents(value: Any, scope: dict[str, Any], seen: set[int]) -> Iterator[Any]:
    """Yield all that numba freezes into a function: code, callees, constants and field names."""
    if isinstance(value, np.ndarray):
        yield value.tobytes()
    elif isinstance(value, int | float | str):
        yield value
    elif isinstance(value, tuple):
        for entry in value:
            yield from _contents(entry, scope, seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names
        yield from _contents((*value.co_consts, *map(scope.get, value.co_names)), scope, seen)
    elif id(value) not in seen and hasattr(value, "_fields"):
        seen.add(id(value))
        yield value.__module__, value.__name__, value._fields
        yield from _contents(tuple(value.__annotations__.values()), scope, seen)
    elif id(value) not in seen and hasattr(value, "py_func"):
        seen.add(id(value))
        function = value.py_func
        parts = (function.__code__, function.__defaults__, *function.__annotations__.values())
        yield value.flavour
        yield from _contents(parts, function.__globals__, seen)


class _DiskCache(NullCache):
    """Numba's cache, under a name that covers the callees. Numba watches one file only."""

    def __init__(self, compiled: Any) -> None:
        self._compiled = compiled

    @cached_property
    def _files(self) -> Any:
        function = self._compiled.py_func
        contents = repr(list(_contents(self._compiled, {}, set())))
        named = FunctionType(function.__code__, function.__globals__)
        named.__qualname__ += "-" + hashlib.sha256(contents.encode()).hexdigest()[:16]
        try:
            return FunctionCache(named)
        except RuntimeError:  # No folder can be written to.
            return NullCache()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        return self._files.load_overload(sig, target_context)

    def save_overload(self, sig: Any, cres: Any) -> None:
        with suppress(OSError):
            self._files.save_overload(sig, cres)


def _compiler(*, vectorise: bool, **options: bool) -> Callable[[Any], Any]:
    # NaN marks gaps and failed factorisations, so the flags that assume it away stay off.
    flags = ["contract", "arcp", *["reassoc"] * vectorise]

    def decorate(function: Any) -> Any:
        compiled = njit(
            function, error_model="numpy", fastmath=set(flags), no_cfunc_wrapper=True, **options
        )
        compiled.flavour, compiled._cache = (flags, options), _DiskCache(compiled)
        return compiled

    return decorate


# Only a kernel can be called from Python. The rest have no wrappers, which shortens the first run.
kernel = _compiler(vectorise=True, nogil=True)
routine = _compiler(vectorise=False, _nrt=True, no_cpython_wrapper=True)
# A leaf makes no array, and so counts no references.
leaf = _compiler(vectorise=False, _nrt=False, no_cpython_wrapper=True)
# Sums over rows are worth vectorising. Sums over factors are too short.
row_routine = _compiler(vectorise=True, _nrt=True, no_cpython_wrapper=True)
row_leaf = _compiler(vectorise=True, _nrt=False, no_cpython_wrapper=True)
# A loop vectorises only if the functions of one number that it calls become part of it.
inlined = _compiler(vectorise=False, _nrt=False, no_cpython_wrapper=True, forceinline=True)
