"""Small dense linear algebra for the compiled kernels.

The matrices are k x k with k the number of factors, where a call into LAPACK costs more than
the arithmetic. Each function works on the leading `size` rows and columns.
"""

import math

import numpy as np

from bayesfa.numerics.compiling import leaf, routine, row_routine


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


@leaf
def assign(target: np.ndarray, source: np.ndarray) -> None:
    """Copy a matrix. Slice assignment takes seconds to compile."""
    for a in range(source.shape[0]):
        for b in range(source.shape[1]):
            target[a, b] = source[a, b]


@leaf
def quadratic(matrix: np.ndarray, vector: np.ndarray, product: np.ndarray) -> float:
    """Write S v for a symmetric S, and return v'S v."""
    k, total = len(vector), 0.0
    for a in range(k):
        product[a] = 0.0
    for b in range(k):
        entry = vector[b]
        if entry != 0.0:
            for a in range(k):
                product[a] += matrix[b, a] * entry
    for a in range(k):
        total += product[a] * vector[a]
    return total
