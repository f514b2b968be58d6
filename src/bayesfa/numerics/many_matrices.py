"""The algebra of `dense` for many small matrices at once. The last axis runs over the matrices.

One small factorisation is a chain of steps that wait for each other. Many fill the vector units.
Their number m must be `padded`.
"""

import numpy as np

from bayesfa.numerics.compiling import leaf
from bayesfa.numerics.lanes import LANES, everywhere, fma, inverse_root, load, store


@leaf
def add_product(target: np.ndarray, weight: float, u: np.ndarray, v: np.ndarray, m: int) -> None:
    """Add w u v to each of the first m numbers."""
    for r in range(0, m, LANES):
        store(target, r, fma(fma(weight, load(u, r), 0.0), load(v, r), load(target, r)))


@leaf
def factor_each(matrices: np.ndarray, m: int) -> None:
    """Replace m lower triangles by their Cholesky factors C, with 1 / C on the diagonals."""
    for b in range(len(matrices)):
        for a in range(b, len(matrices)):
            for r in range(0, m, LANES):
                known = everywhere(0.0)
                for c in range(b):
                    known = fma(load(matrices, (a, c, r)), load(matrices, (b, c, r)), known)
                left = fma(-1.0, known, load(matrices, (a, b, r)))
                entry = inverse_root(left) if a == b else fma(left, load(matrices, (b, b, r)), 0.0)
                store(matrices, (a, b, r), entry)


@leaf
def solve_each_lower(lower: np.ndarray, vectors: np.ndarray, m: int) -> None:
    """Replace each v by C^-1 v."""
    for a in range(len(lower)):
        for r in range(0, m, LANES):
            known = everywhere(0.0)
            for b in range(a):
                known = fma(load(lower, (a, b, r)), load(vectors, (b, r)), known)
            left = fma(-1.0, known, load(vectors, (a, r)))
            store(vectors, (a, r), fma(left, load(lower, (a, a, r)), 0.0))


@leaf
def solve_each_upper(lower: np.ndarray, vectors: np.ndarray, m: int) -> None:
    """Replace each v by C'^-1 v."""
    for a in range(len(lower) - 1, -1, -1):
        for r in range(0, m, LANES):
            known = everywhere(0.0)
            for b in range(a + 1, len(lower)):
                known = fma(load(lower, (b, a, r)), load(vectors, (b, r)), known)
            left = fma(-1.0, known, load(vectors, (a, r)))
            store(vectors, (a, r), fma(left, load(lower, (a, a, r)), 0.0))
