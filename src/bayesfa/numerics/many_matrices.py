"""The algebra of `dense` for many small matrices at once. The last axis runs over the matrices.

One small factorisation is a chain of steps that wait for each other. Many fill the vector units.
"""

import math

import numpy as np

from bayesfa.numerics.compiling import row_leaf


@row_leaf
def add_product(target: np.ndarray, weight: float, u: np.ndarray, v: np.ndarray, m: int) -> None:
    """Add w u v to each of the first m numbers."""
    for r in range(m):
        target[r] += weight * u[r] * v[r]


@row_leaf
def _divide(target: np.ndarray, by: np.ndarray, m: int) -> None:
    for r in range(m):
        target[r] /= by[r]


@row_leaf
def factor_each(matrices: np.ndarray, m: int) -> None:
    """Replace the lower triangles of the first m matrices by their Cholesky factors."""
    for b in range(len(matrices)):
        for a in range(b, len(matrices)):
            for c in range(b):
                add_product(matrices[a, b], -1.0, matrices[a, c], matrices[b, c], m)
            if a > b:
                _divide(matrices[a, b], matrices[b, b], m)
                continue
            diagonal = matrices[b, b]
            for r in range(m):
                diagonal[r] = math.sqrt(diagonal[r])


@row_leaf
def solve_each_lower(lower: np.ndarray, vectors: np.ndarray, m: int) -> None:
    """Replace each v by C^-1 v."""
    for a in range(len(lower)):
        for b in range(a):
            add_product(vectors[a], -1.0, lower[a, b], vectors[b], m)
        _divide(vectors[a], lower[a, a], m)


@row_leaf
def solve_each_upper(lower: np.ndarray, vectors: np.ndarray, m: int) -> None:
    """Replace each v by C'^-1 v."""
    for a in range(len(lower) - 1, -1, -1):
        for b in range(a + 1, len(lower)):
            add_product(vectors[a], -1.0, lower[b, a], vectors[b], m)
        _divide(vectors[a], lower[a, a], m)
