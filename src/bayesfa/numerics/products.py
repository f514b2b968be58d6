"""Products of a matrix and vectors for the compiled kernels. Zeros in a vector are skipped."""

import numpy as np

from bayesfa.numerics.compiling import leaf, routine, row_leaf


@row_leaf
def dot(left: np.ndarray, right: np.ndarray) -> float:
    """Return u'v."""
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@row_leaf
def multiply(matrix: np.ndarray, vector: np.ndarray, product: np.ndarray) -> None:
    """Write A v."""
    for a in range(len(matrix)):
        total = 0.0
        for i in range(len(vector)):
            total += matrix[a, i] * vector[i]
        product[a] = total


@leaf
def add_outer(matrix: np.ndarray, left: np.ndarray, right: np.ndarray, weight: float) -> None:
    """Add w u v' to a matrix."""
    for a in range(len(matrix)):
        gain = weight * left[a]
        if gain != 0.0:
            for i in range(len(right)):
                matrix[a, i] += gain * right[i]


@routine
def add_gram(start: np.ndarray, rows: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the lower triangle of S + L' D^-1 L, for the diagonal D of the rows' variances."""
    total = start.copy()
    for j in range(len(rows)):
        for a in range(rows.shape[1]):
            weight = rows[j, a] / variances[j]
            for b in range(a + 1 if weight != 0.0 else 0):
                total[a, b] += weight * rows[j, b]
    return total


@leaf
def subtract_rows(
    source: np.ndarray, j: int, matrix: np.ndarray, weights: np.ndarray, errors: np.ndarray
) -> float:
    """Write e = x - A'w for the row x of `source`, and return e'e."""
    for i in range(len(errors)):
        errors[i] = source[j, i]
    for a in range(len(matrix)):
        weight = weights[a]
        if weight != 0.0:
            for i in range(len(errors)):
                errors[i] -= weight * matrix[a, i]
    return dot(errors, errors)


@leaf
def pivot(table: np.ndarray, a: int, room: np.ndarray) -> None:
    """Sweep variable a into the regression that a symmetric table holds, or out again.

    The table may have further columns for responses. The swept variables' block is minus the
    inverse of theirs, beside their coefficients, and the rest is what they leave unexplained.
    """
    diagonal = table[a, a]
    for b in range(len(room)):
        room[b] = table[a, b]
    add_outer(table, room, room, -1.0 / diagonal)
    for b in range(len(room)):
        table[a, b] = room[b] / abs(diagonal)
    for b in range(len(table)):
        table[b, a] = table[a, b]
    table[a, a] = -1.0 / diagonal
