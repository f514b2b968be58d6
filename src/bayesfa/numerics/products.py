"""Products of matrices and vectors for the compiled kernels.

Unless a function says otherwise, the rows that it runs along are `padded` with zeros.
"""

from typing import Any

import numpy as np

from bayesfa.numerics.compiling import inlined, leaf, routine
from bayesfa.numerics.lanes import LANES, add_up, everywhere, fma, load, padded, store

# So many rows of a product's right factor stay in the processor's first cache.
_DEPTH = 16
# So many rows of loadings are worth turning into columns. It is no multiple of 64, whose strides
# would compete for the same places in the cache.
_TURNED = 120


@leaf
def dot(left: np.ndarray, right: np.ndarray) -> float:
    """Return u'v."""
    total = everywhere(0.0)
    for i in range(0, len(left), LANES):
        total = fma(load(left, i), load(right, i), total)
    return add_up(total)


@leaf
def multiply(matrix: np.ndarray, vector: np.ndarray, product: np.ndarray) -> None:
    """Write A v."""
    for a in range(len(matrix)):
        total = everywhere(0.0)
        for i in range(0, len(vector), LANES):
            total = fma(load(matrix, (a, i)), load(vector, i), total)
        product[a] = add_up(total)


@leaf
def combine_rows(matrix: np.ndarray, weights: np.ndarray, product: np.ndarray) -> None:
    """Write A'w. The weights need no padding."""
    for i in range(0, len(product), LANES):
        total = everywhere(0.0)
        for a in range(len(matrix)):
            total = fma(weights[a], load(matrix, (a, i)), total)
        store(product, i, total)


@leaf
def quadratic_form(matrix: np.ndarray, vector: np.ndarray, product: np.ndarray) -> float:
    """Write S v for a symmetric S, and return v'S v."""
    combine_rows(matrix, vector, product)
    return dot(product, vector)


@leaf
def add_outer(matrix: np.ndarray, left: np.ndarray, right: np.ndarray, weight: float) -> None:
    """Add w u v' to a matrix. Zeros in u cost nothing."""
    for a in range(len(matrix)):
        gain = weight * left[a]
        if gain != 0.0:
            for i in range(0, len(right), LANES):
                store(matrix, (a, i), fma(gain, load(right, i), load(matrix, (a, i))))


@inlined
def add_multiple(
    target: np.ndarray, a: int, weight: float, source: np.ndarray, first: int, last: int
) -> None:
    """Add a multiple of a vector to row a, between two columns. It needs no padding."""
    whole = last - (last - first) % LANES
    for i in range(first, whole, LANES):
        store(target, (a, i), fma(weight, load(source, i), load(target, (a, i))))
    for i in range(whole, last):
        target[a, i] += weight * source[i]


@leaf
def subtract_rows(
    source: np.ndarray, j: int, matrix: np.ndarray, weights: np.ndarray, errors: np.ndarray
) -> float:
    """Write e = x - A'w for the row x of `source`, and return e'e."""
    for i in range(0, len(errors), LANES):
        store(errors, i, load(source, (j, i)))
    for a in range(len(matrix)):
        weight = -weights[a]
        if weight != 0.0:
            for i in range(0, len(errors), LANES):
                store(errors, i, fma(weight, load(matrix, (a, i)), load(errors, i)))
    return dot(errors, errors)


@leaf
def add_rows(target: np.ndarray, weights: np.ndarray, matrix: np.ndarray, first: int) -> None:
    """Add the weighted rows of the matrix, from its column `first` on. It needs no padding."""
    whole = len(target) - len(target) % LANES
    for top in range(0, len(weights), _DEPTH):
        bottom = min(top + _DEPTH, len(weights))
        for i in range(0, whole, LANES):
            total = load(target, i)
            for a in range(top, bottom):
                total = fma(weights[a], load(matrix, (a, first + i)), total)
            store(target, i, total)
    for i in range(whole, len(target)):
        for a in range(len(weights)):
            target[i] += weights[a] * matrix[a, first + i]


@leaf
def add_inner(
    total: np.ndarray, left: np.ndarray, right: np.ndarray, first: int, length: int, reach: int
) -> None:
    """Add A B', for so many columns of A, and those of B from `first` on. It needs no padding.

    Entries more than `reach` to the right of the diagonal may be left out. Four rows meet two at a
    time, so that the sums stay in registers and few wait for one another.
    """
    (m, n), whole = total.shape, length - length % LANES
    for a in range(0, m, 4):
        a1, a2, a3 = min(a + 1, m - 1), min(a + 2, m - 1), min(a + 3, m - 1)
        for b in range(0, min(a + 4 + reach, n), 2):
            b1 = min(b + 1, n - 1)
            s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = everywhere(0.0)
            for i in range(0, whole, LANES):
                u, v = load(right, (b, first + i)), load(right, (b1, first + i))
                w, x = load(left, (a, i)), load(left, (a1, i))
                y, z = load(left, (a2, i)), load(left, (a3, i))
                s0, s1, s2, s3 = fma(w, u, s0), fma(x, u, s1), fma(y, u, s2), fma(z, u, s3)
                t0, t1, t2, t3 = fma(w, v, t0), fma(x, v, t1), fma(y, v, t2), fma(z, v, t3)
            ones = add_up(s0), add_up(s1), add_up(s2), add_up(s3)
            twos = add_up(t0), add_up(t1), add_up(t2), add_up(t3)
            for row in range(a, a3 + 1):
                one, two = ones[row - a], twos[row - a]
                for i in range(whole, length):
                    one += left[row, i] * right[b, first + i]
                    two += left[row, i] * right[b1, first + i]
                total[row, b] += one
                total[row, b1] += two if b1 > b else 0.0


@routine
def with_padding(matrix: np.ndarray) -> np.ndarray:
    """Return a copy of any matrix with its rows padded."""
    result = np.zeros((len(matrix), padded(matrix.shape[1])))
    for a in range(len(matrix)):
        for i in range(matrix.shape[1]):
            result[a, i] = matrix[a, i]
    return result


@routine
def add_gram(start: np.ndarray, rows: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the lower triangle of S + L' D^-1 L, for a diagonal D. It needs no padding."""
    total, k = start.copy(), rows.shape[1]
    whole = len(rows) - len(rows) % _TURNED
    # Whole blocks are turned, so that the sums run along vectors.
    if whole:
        plain, scaled = np.empty((k, _TURNED)), np.empty((k, _TURNED))
        for first in range(0, whole, _TURNED):
            for j in range(_TURNED):
                precision = 1.0 / variances[first + j]
                for a in range(k):
                    plain[a, j] = entry = rows[first + j, a]
                    scaled[a, j] = entry * precision
            add_inner(total, scaled, plain, np.int64(0), np.int64(_TURNED), np.int64(0))
        for a in range(k):
            for b in range(a + 1, k):
                total[a, b] = start[a, b]
    for j in range(whole, len(rows)):
        for a in range(k):
            weight = rows[j, a] / variances[j]
            for b in range(a + 1 if weight != 0.0 else 0):
                total[a, b] += weight * rows[j, b]
    return total


@inlined
def four_rows(
    left: np.ndarray, start: tuple[int, int], right: np.ndarray, at: tuple[int, int], depth: int
) -> tuple[Any, Any, Any, Any]:
    """Multiply four rows of `left` by a vector's width of `right`, given the blocks' corners."""
    (a, first), (row, i) = start, at
    w = x = y = z = everywhere(0.0)
    for j in range(depth):
        vector, b = load(right, (row + j, i)), first + j
        w, x = fma(left[a, b], vector, w), fma(left[a + 1, b], vector, x)
        y, z = fma(left[a + 2, b], vector, y), fma(left[a + 3, b], vector, z)
    return w, x, y, z


@leaf
def add_thin_product(total: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """Add A B, for the columns of A that B has rows for. It needs no padding, but rows in fours."""
    (length, width), whole = right.shape, right.shape[1] - right.shape[1] % LANES
    for first in range(0, length, _DEPTH):
        depth = min(_DEPTH, length - first)
        for a in range(0, len(left), 4):
            for i in range(0, whole, LANES):
                w, x, y, z = four_rows(left, (a, first), right, (first, i), depth)
                store(total, (a, i), fma(1.0, w, load(total, (a, i))))
                store(total, (a + 1, i), fma(1.0, x, load(total, (a + 1, i))))
                store(total, (a + 2, i), fma(1.0, y, load(total, (a + 2, i))))
                store(total, (a + 3, i), fma(1.0, z, load(total, (a + 3, i))))
    for j in range(length):
        for i in range(whole, width):
            for a in range(len(left)):
                total[a, i] += left[a, j] * right[j, i]
