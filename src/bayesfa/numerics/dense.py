"""Small dense linear algebra for the compiled kernels.

The matrices are k x k with k the number of factors, where a call into LAPACK costs more than
the arithmetic. Each function works on the leading `size` rows and columns.
"""

import math

import numpy as np

from bayesfa.numerics.compiling import leaf, routine
from bayesfa.numerics.lanes import LANES, add_up, everywhere, fma, load


@leaf
def cholesky(matrix: np.ndarray, size: int) -> float:
    """Replace the lower triangle by its Cholesky factor, and return the log determinant."""
    product, log_det = 1.0, 0.0
    # By columns, whose entries do not wait for one another.
    for b in range(size):
        scale = 1.0
        for a in range(b, size):
            total = matrix[a, b]
            for c in range(b):
                total -= matrix[a, c] * matrix[b, c]
            if a == b:
                product, scale = product * total, math.sqrt(total) * (1.0 / total)
            matrix[a, b] = total * scale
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
        vector[a] = total * (1.0 / lower[a, a])


@leaf
def solve_upper(lower: np.ndarray, vector: np.ndarray, size: int) -> None:
    """Replace v by C'^-1 v."""
    for a in range(size - 1, -1, -1):
        total = vector[a]
        for b in range(a + 1, size):
            total -= lower[b, a] * vector[b]
        vector[a] = total * (1.0 / lower[a, a])


@routine
def identity(k: int) -> np.ndarray:
    """Return the identity matrix. NumPy's takes long to compile."""
    matrix = np.zeros((k, k))
    for a in range(k):
        matrix[a, a] = 1.0
    return matrix


@routine
def root(matrix: np.ndarray) -> np.ndarray:
    """Return the lower Cholesky factor as a new matrix, with zeros above the diagonal."""
    lower = np.zeros((len(matrix), len(matrix)))
    for a in range(len(lower)):
        for b in range(a + 1):
            lower[a, b] = matrix[a, b]
    cholesky(lower, len(lower))
    return lower


@routine
def invert(matrix: np.ndarray) -> np.ndarray:
    """Return the inverse of a positive definite matrix, given its lower triangle."""
    lower, columns = root(matrix), np.zeros((len(matrix), len(matrix)))
    # Row c of `columns` is column c of the factor's inverse.
    for a in range(len(lower)):
        columns[a, a] = scale = 1.0 / lower[a, a]
        for c in range(a):
            total = 0.0
            for b in range(c, a):
                total -= lower[a, b] * columns[c, b]
            columns[c, a] = total * scale
    return inner(columns, columns)


@routine
def inner(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return A B', two rows by two, so that each number read serves twice. B may be padded."""
    result, length = np.empty((len(left), len(right))), left.shape[1]
    whole = length - length % LANES
    for a in range(0, len(left), 2):
        for b in range(0, len(right), 2):
            c, d = min(a + 1, len(left) - 1), min(b + 1, len(right) - 1)
            ab = ad = cb = cd = 0.0
            if whole:
                w = x = y = z = everywhere(0.0)
                for i in range(0, whole, LANES):
                    one, two = load(left, (a, i)), load(left, (c, i))
                    first, second = load(right, (b, i)), load(right, (d, i))
                    w, x = fma(one, first, w), fma(one, second, x)
                    y, z = fma(two, first, y), fma(two, second, z)
                ab, ad, cb, cd = add_up(w), add_up(x), add_up(y), add_up(z)
            for i in range(whole, length):
                ab, ad = ab + left[a, i] * right[b, i], ad + left[a, i] * right[d, i]
                cb, cd = cb + left[c, i] * right[b, i], cd + left[c, i] * right[d, i]
            result[a, b], result[a, d], result[c, b], result[c, d] = ab, ad, cb, cd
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
