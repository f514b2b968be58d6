"""Walking over many draws: in pieces that stay in cache, or at even steps."""

from collections.abc import Callable, Iterator

import numpy as np

from bayesfa.numerics.progress import watched

# 2 MB of floats, so that a few temporary arrays fit in the processor's last cache.
_PIECE = 250_000


def chunks(length: int, values_each: int, unit: int = 1) -> Iterator[slice]:
    """Cut an axis into slices of whole units, whose temporary arrays stay small."""
    size = unit * max(1, _PIECE // max(values_each * unit, 1))
    return (slice(start, start + size) for start in watched(range(0, length, size)))


def in_pieces(compute: Callable[[slice], np.ndarray], length: int, values_each: int) -> np.ndarray:
    """Join the results for the `chunks` of an axis."""
    return np.concatenate([compute(part) for part in chunks(max(length, 1), values_each)])


def spread_evenly(total: int, most: int) -> np.ndarray:
    """Return at most `most` evenly spaced positions among `total`."""
    size = min(total, most)
    return np.arange(size) * total // size


def by_draw(matrices: np.ndarray) -> Iterator[slice]:
    """Return the `chunks` of a stack of (draw, item, factor)."""
    n_draws, p, k = matrices.shape
    return chunks(n_draws, max(p, k) * k)


def thinned(draws: np.ndarray, most: int) -> np.ndarray:
    """Return at most so many evenly spaced entries of the first axis."""
    return draws if len(draws) <= most else draws[spread_evenly(len(draws), most)]
