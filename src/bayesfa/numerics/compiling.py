"""The decorators that compile kernels, and the choice of the compiler behind them.

The compiler in `lean` is built on numba's private classes, so it is imported only under releases
that it was tested with. Any other release gets stock `njit`, which is slower.
"""

import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba

# Pairs of numba's and llvmlite's versions. CONTRIBUTING.md says how to add one.
TESTED_RELEASES = [("0.68.1", "0.50.0")]

_stock_is_asked_for = os.environ.get("BAYESFA_STOCK_NUMBA", "") not in ("", "0")
IS_LEAN = (numba.__version__, llvmlite.__version__) in TESTED_RELEASES and not _stock_is_asked_for

if IS_LEAN:
    from bayesfa.numerics import lean


@cache
def _package_hash() -> str:
    """Return a hash of the package's source, and of whether indices are checked."""
    digest = hashlib.sha256(repr(numba.config.BOUNDSCHECK).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _stock_njit(function: Any, options: dict[str, Any]) -> Any:
    """Compile with `njit` as it is documented, and keep the result until the package changes."""
    # Numba watches only the function's own file, but it files the code under the function's name.
    # That name is read now, before all callees are defined, so the hash has to cover everything.
    function.__qualname__ += "_" + _package_hash()
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # No folder can be written to.
        return numba.njit(function, **options)


def _decorator(
    *, vectorise: bool, from_python: bool = False, makes_arrays: bool = True, inline: bool = False
) -> Callable[[Any], Any]:
    # NaN marks gaps and failed factorisations, so the flags that assume it away stay off.
    fastmath = {"contract", "arcp", "reassoc"} if vectorise else {"contract", "arcp"}
    options = {"error_model": "numpy", "fastmath": fastmath, "nogil": from_python}

    def decorate(function: Any) -> Any:
        if IS_LEAN:
            return lean.njit(
                function, options, from_python=from_python, makes_arrays=makes_arrays, inline=inline
            )
        return _stock_njit(function, options)

    return decorate


# Only a kernel may be called from Python.
kernel = _decorator(vectorise=True, from_python=True)
# Where the long loops are written in `lanes`, the vectoriser would only add to the first run.
lane_kernel = _decorator(vectorise=False, from_python=True)
routine = _decorator(vectorise=False)
leaf = _decorator(vectorise=False, makes_arrays=False)
# Sums over rows are worth vectorising. Sums over factors are too short.
row_routine = _decorator(vectorise=True)
row_leaf = _decorator(vectorise=True, makes_arrays=False)
# A loop vectorises only if the functions of one number that it calls become part of it.
inlined = _decorator(vectorise=False, makes_arrays=False, inline=True)
