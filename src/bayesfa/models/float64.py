"""Keeping the package's graphs in double precision, whatever PyTensor's `floatX` is."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

import pytensor

# The setting is the whole process's, and refits build their priors on several threads.
_LOCK = RLock()


@contextmanager
def double_precision() -> Iterator[None]:
    """Build float64 graphs. In float32, sums over many rows and finite differences are noise."""
    with _LOCK, pytensor.config.change_flags(floatX="float64"):
        yield
