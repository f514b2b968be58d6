"""Birth and death of buffet columns that hold two items.

The row-wise update reaches such a column only through a one-item column on one of its items,
which comes up once in about p sweeps. This move proposes the likeliest pairs directly. It
conditions on the scores of the columns with three or more items, and integrates out the pair's.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.linalg import leaf, routine
from bayesfa.sampling.kernels.buffet import column_sizes
from bayesfa.sampling.kernels.collapsed import noise_log_prior
from bayesfa.sampling.kernels.scores import accept

# SD of the proposal for the first weight. The second follows from their product.
_SPREAD = 0.5


@leaf
def _error_product(
    i: int,
    j: int,
    residuals: np.ndarray,
    ff: np.ndarray,
    fx: np.ndarray,
    loadings: np.ndarray,
    sizes: np.ndarray,
) -> float:
    """Return e_i'e_j, where e is what the larger columns leave of an item."""
    total = 0.0
    for row in range(residuals.shape[1]):
        total += residuals[i, row] * residuals[j, row]
    for a in range(len(sizes)):
        if sizes[a] > 2:
            total -= loadings[i, a] * fx[j, a] + loadings[j, a] * fx[i, a]
            for b in range(len(sizes)):
                if sizes[b] > 2:
                    total += loadings[i, a] * ff[a, b] * loadings[j, b]
    return total


@leaf
def _own_column(i: int, j: int, mask: np.ndarray, sizes: np.ndarray) -> int:
    """Return the column of just these items; -1 if none; -2 if another small one is in the way."""
    own = -1
    for a in range(len(sizes)):
        if sizes[a] <= 2 and (mask[i, a] or mask[j, a]):
            if own >= 0 or not (mask[i, a] and mask[j, a]):
                return -2
            own = a
    return own


@routine
def toggle_pairs(
    pairs: np.ndarray,
    residuals: np.ndarray,
    n: int,
    ff: np.ndarray,
    fx: np.ndarray,
    loadings: np.ndarray,
    noise: np.ndarray,
    mask: np.ndarray,
    column_variance: np.ndarray,
    strength: float,
    floor: float,
    rng: Generator,
) -> None:
    """For each pair, propose a column with weights (u, v), or its removal, at fixed variances.

    `ff` and `fx` are out of date for the smaller columns afterwards.
    """
    p, k = mask.shape
    sizes, empty = column_sizes(mask), np.empty(k, np.int64)
    for index in range(len(pairs)):
        i, j = pairs[index, 0], pairs[index, 1]
        a, spare = _own_column(i, j, mask, sizes), 0
        for b in range(k):
            if sizes[b] == 0 or b == a:
                empty[spare], spare = b, spare + 1
        if a == -2 or spare == 0:
            continue
        birth = a == -1
        a = empty[int(rng.random() * spare)] if birth else a
        u, v = loadings[i, a], loadings[j, a]
        first, second = noise[i] + u * u, noise[j] + v * v
        ij = _error_product(i, j, residuals, ff, fx, loadings, sizes)
        centre, width = ij / max(n, 1), math.sqrt(first * second / max(n, 1))
        if birth:
            u = _SPREAD * rng.standard_normal()
            v = (centre + width * rng.standard_normal()) / u
        if u * u >= first or v * v >= second:
            continue

        ii = _error_product(i, i, residuals, ff, fx, loadings, sizes)
        jj = _error_product(j, j, residuals, ff, fx, loadings, sizes)
        det = first * second - (u * v) ** 2
        deviance = n * math.log(det / (first * second)) - ii / first - jj / second
        deviance += (ii * second + jj * first - 2.0 * u * v * ij) / det
        # The weights' prior over their proposal, whose density in (u, v) has the factor |u|.
        deviance += (u * u + v * v) / column_variance[a] - (u / _SPREAD) ** 2
        deviance -= ((u * v - centre) / width) ** 2
        ratio = spare * strength * (strength + 1.0) / (p * (p - 1.0))
        ratio *= _SPREAD * width / (abs(u) * column_variance[a])
        log_ratio = math.log(ratio) - 0.5 * deviance
        log_ratio += noise_log_prior(first - u * u, floor) - noise_log_prior(first, floor)
        log_ratio += noise_log_prior(second - v * v, floor) - noise_log_prior(second, floor)
        if accept(log_ratio if birth else -log_ratio, rng):
            u, v = (u, v) if birth else (0.0, 0.0)
            loadings[i, a], loadings[j, a] = u, v
            noise[i], noise[j] = first - u * u, second - v * v
            mask[i, a], mask[j, a], sizes[a] = birth, birth, 2.0 * birth
