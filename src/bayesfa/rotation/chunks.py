"""Walks over the draws that keep temporary arrays small."""

from collections.abc import Iterator

import numpy as np

CHUNK_VALUES = 250_000


def chunks(draws: np.ndarray) -> Iterator[slice]:
    """Yield slices of the first axis of (draw, item, factor), each of a few megabytes."""
    n_draws, p, k = draws.shape
    size = max(1, CHUNK_VALUES // max(1, max(p, k) * k))
    for start in range(0, n_draws, size):
        yield slice(start, min(start + size, n_draws))


def thinned(draws: np.ndarray, at_most: int) -> np.ndarray:
    """Return a view of evenly spaced draws, which spans all chains."""
    return draws[:: -(-len(draws) // at_most)]
