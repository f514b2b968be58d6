"""Small dense linear algebra for the compiled kernels.

The matrices are k x k with k the number of factors, where a call into LAPACK costs more than
the arithmetic. Each function works on the leading `size` rows and columns.
"""

import math

import numpy as np
from numba import njit

# NaN marks gaps and failed factorisations, so the flags that assume it away stay off.
_SCALAR = {"contract", "arcp"}
_VECTOR = _SCALAR | {"reassoc"}
_INNER = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

# Only a kernel can be called from Python. The rest have no wrappers, which shortens the first run.
kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath=_VECTOR, no_cfunc_wrapper=True)
routine = njit(fastmath=_SCALAR, _nrt=True, **_INNER)
# A leaf makes no array, and so counts no references.
leaf = njit(fastmath=_SCALAR, _nrt=False, **_INNER)
# Sums over rows are worth vectorising. Sums over factors are too short.
row_routine = njit(fastmath=_VECTOR, _nrt=True, **_INNER)
row_leaf = njit(fastmath=_VECTOR, _nrt=False, **_INNER)


@leaf
def cholesky(matrix: np.ndarray, size: int) -> float:
    """Replace the lower triangle by its Cholesky factor, and return the log determinant."""
    product, log_det = 1.0, 0.0
    for a in range(size):
        for b in range(a + 1):
            total = matrix[a, b]
            for c in range(b):
                total -= matrix[a, c] * matrix[b, c]
            if b < a:
                matrix[a, b] = total / matrix[b, b]
            else:
                matrix[a, a] = math.sqrt(total)
                product *= total
        if not 1e-100 < product < 1e100:
            product, log_det = 1.0, log_det + math.log(product)
    return log_det + math.log(product)


@leaf
def solve_lower(lower: np.ndarray, vector: np.ndarray, size: int) -> None:
    """Replace v by C^-1 v."""
    for a in range(size):
        total = vector[a]
        for b in range(a):
            total -= lower[a, b] * vector[b]
        vector[a] = total / lower[a, a]


@leaf
def solve_upper(lower: np.ndarray, vector: np.ndarray, size: int) -> None:
    """Replace v by C'^-1 v."""
    for a in range(size - 1, -1, -1):
        total = vector[a]
        for b in range(a + 1, size):
            total -= lower[b, a] * vector[b]
        vector[a] = total / lower[a, a]


@routine
def invert(matrix: np.ndarray) -> np.ndarray:
    """Return the inverse of a positive definite matrix, given its lower triangle."""
    size = len(matrix)
    lower, inverse, column = matrix.copy(), np.empty((size, size)), np.empty(size)
    cholesky(lower, size)
    for a in range(size):
        for b in range(size):
            column[b] = 1.0 if a == b else 0.0
        solve_lower(lower, column, size)
        solve_upper(lower, column, size)
        for b in range(a + 1):
            inverse[a, b] = inverse[b, a] = column[b]
    return inverse


@routine
def root(matrix: np.ndarray) -> np.ndarray:
    """Return the lower Cholesky factor as a new matrix, with zeros above the diagonal."""
    lower = matrix.copy()
    cholesky(lower, len(lower))
    for a in range(len(lower)):
        for b in range(a):
            lower[b, a] = 0.0
    return lower


@row_routine
def inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return A B'."""
    result = np.empty((len(left), len(right)))
    for a in range(len(left)):
        for b in range(len(right)):
            total = 0.0
            for i in range(left.shape[1]):
                total += left[a, i] * right[b, i]
            result[a, b] = total
    return result
