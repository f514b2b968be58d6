"""Rotation criteria. Each returns its value, to be minimised, and fills in its gradient.

Loadings are transposed here, to (factor, item), so that the inner loops run along memory.
`rows` is scratch space with one entry per item.
"""

import numpy as np

from bayesfa.numerics.compiling import row_leaf

CRAWFORD_FERGUSON, OBLIMIN, BIFACTOR, GEOMIN, TARGET = range(5)


@row_leaf
def _square_sums(loadings: np.ndarray, first: int, rows: np.ndarray) -> float:
    """Put each item's sum of squares from factor `first` on in `rows`, and return their total."""
    k, p = loadings.shape
    total = 0.0
    for i in range(p):
        rows[i] = 0.0
    for j in range(first, k):
        for i in range(p):
            square = loadings[j, i] * loadings[j, i]
            rows[i] += square
            total += square
    return total


@row_leaf
def quartic(
    loadings: np.ndarray,
    first: int,
    kappa: float,
    gamma: float,
    rows: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """Return sum_ij s_ij x_ij / 4 over the factors from `first` on, where s = L^2.

    With r_i, c_j and t the row, column and total sums of s,

        x_ij = (1 - kappa) (r_i - s_ij) + kappa (c_j - s_ij) - gamma (t - c_j) / p.

    gamma = 0 is the Crawford-Ferguson family and kappa = 0 the oblimin family. With both zero
    and ``first = 1`` it is the bi-quartimin criterion, which leaves the general factor free.
    """
    k, p = loadings.shape
    total = _square_sums(loadings, first, rows)
    value = 0.0
    for j in range(first):
        for i in range(p):
            gradient[j, i] = 0.0
    for j in range(first, k):
        column = 0.0
        for i in range(p):
            column += loadings[j, i] * loadings[j, i]
        shift = kappa * column - gamma * (total - column) / p
        for i in range(p):
            square = loadings[j, i] * loadings[j, i]
            others = (1.0 - kappa) * rows[i] - square + shift
            gradient[j, i] = loadings[j, i] * others
            value += square * others
    return value / 4.0


@row_leaf
def geomin(loadings: np.ndarray, delta: float, rows: np.ndarray, gradient: np.ndarray) -> float:
    """Return sum_i (prod_j (L_ij^2 + delta))^(1/k)."""
    k, p = loadings.shape
    value = 0.0
    for i in range(p):
        rows[i] = 0.0
    for j in range(k):
        for i in range(p):
            rows[i] += np.log(loadings[j, i] * loadings[j, i] + delta)
    for i in range(p):
        rows[i] = np.exp(rows[i] / k)
        value += rows[i]
    for j in range(k):
        for i in range(p):
            entry = loadings[j, i]
            gradient[j, i] = 2.0 * entry * rows[i] / (k * (entry * entry + delta))
    return value


@row_leaf
def distance(loadings: np.ndarray, target: np.ndarray, gradient: np.ndarray) -> float:
    """Return the sum of (L_ij - target_ij)^2 over the entries of `target` that are not NaN."""
    k, p = loadings.shape
    value = 0.0
    for j in range(k):
        for i in range(p):
            gap = 0.0 if np.isnan(target[j, i]) else loadings[j, i] - target[j, i]
            gradient[j, i] = 2.0 * gap
            value += gap * gap
    return value


@row_leaf
def evaluate(
    criterion: int,
    parameter: float,
    target: np.ndarray,
    loadings: np.ndarray,
    rows: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """Return the value of the criterion with this code, and fill in its gradient."""
    if criterion == TARGET:
        return distance(loadings, target, gradient)
    if criterion == GEOMIN:
        return geomin(loadings, parameter, rows, gradient)
    first = 1 if criterion == BIFACTOR else 0
    kappa = parameter if criterion == CRAWFORD_FERGUSON else 0.0
    gamma = parameter if criterion == OBLIMIN else 0.0
    return quartic(loadings, first, kappa, gamma, rows, gradient)
