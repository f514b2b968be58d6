"""Wishart matrices outside the kernels, by Bartlett's decomposition."""

import numpy as np


def wishart_root(dof: float, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return matrices T with T T' a standard Wishart, even of fewer degrees than dimensions."""
    k = shape[-1]
    below, left = np.tril(rng.standard_normal(shape), -1), dof - np.arange(k)
    lengths = np.sqrt(rng.chisquare(np.where(left > 0, left, 1), shape[:-1]))
    return (below + lengths[..., None] * np.eye(k)) * (left > 0)
