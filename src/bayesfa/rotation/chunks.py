"""Walks over the draws that keep temporary arrays small."""

from collections.abc import Iterator

import numpy as np

from bayesfa.numerics import pieces


def chunks(draws: np.ndarray) -> Iterator[slice]:
    """Yield slices of the first axis of (draw, item, factor), each of a few megabytes."""
    n_draws, p, k = draws.shape
    return pieces.chunks(n_draws, max(p, k) * k)


def thinned(draws: np.ndarray, at_most: int) -> np.ndarray:
    """Return a view of evenly spaced draws, which spans all chains."""
    return draws[:: -(-len(draws) // at_most)]
