"""The squared Mahalanobis distances of many complete rows under many draws.

With W'W = Psi^-1 - Sigma^-1 and r = x - mu, the distance is r' Psi^-1 r - |W r|^2. Each term is
a weighted sum of a row's items, a one and the items' squares. So the work is a matrix product,
whose results are squared and summed while they are still in registers.
"""

import math

import numpy as np

from bayesfa.numerics.compiling import lane_kernel, leaf
from bayesfa.numerics.dense import cholesky
from bayesfa.numerics.lanes import LANES, fma, load, store
from bayesfa.numerics.products import four_rows

_LOG_2PI = math.log(2 * math.pi)


def features_of(centred: np.ndarray) -> np.ndarray:
    """Return the items, a one and the items' squares, for one vector of rows after another.

    The last vector ends at the last row, so it may overlap the one before.
    """
    n, p = centred.shape
    at = np.minimum(np.arange(0, n, LANES), n - LANES)[:, None] + np.arange(LANES)
    items = centred[np.maximum(at, 0)].mT
    features = np.ones((len(at), 2 * p + 1, LANES))
    features[:, :p], features[:, p + 1 :] = items, items**2
    return features.reshape(-1, LANES)


@leaf
def _weigh(
    draws: tuple[np.ndarray, ...], d: int, slot: int, lower: np.ndarray, weights: np.ndarray
) -> float:
    """Write draw d's weights in every fourth row: W, then the rest. Return log|Sigma|."""
    (mean, loadings, noise), (_, p, k) = draws, draws[1].shape
    last, log_det, constant = 4 * k + slot, 0.0, 0.0
    for a in range(k):
        weights[4 * a + slot, p] = 0.0
        for b in range(a + 1):
            lower[a, b] = 1.0 if a == b else 0.0
    for j in range(p):
        precision, centre = 1.0 / noise[d, j], mean[d, j]
        weights[last, j], weights[last, p + 1 + j] = -2.0 * centre * precision, precision
        log_det, constant = log_det + math.log(noise[d, j]), constant + centre**2 * precision
        for a in range(k):
            weights[4 * a + slot, j] = weight = loadings[d, j, a] * precision
            weights[4 * a + slot, p] -= weight * centre
            for b in range(a + 1):
                lower[a, b] += weight * loadings[d, j, b]
    weights[last, p] = constant
    log_det += cholesky(lower, k)
    # Solve by rows. Beyond their first p + 1 numbers they hold zeros.
    for a in range(k):
        for j in range(0, p + 1, LANES):
            row = load(weights, (4 * a + slot, j))
            for b in range(a):
                row = fma(-lower[a, b], load(weights, (4 * b + slot, j)), row)
            store(weights, (4 * a + slot, j), fma(1.0 / lower[a, a], row, 0.0))
    return log_det


@lane_kernel
def _exponents(
    features: np.ndarray,
    draws: tuple[np.ndarray, ...],
    normal: bool,
    rooms: tuple[np.ndarray, ...],
    out: np.ndarray,
) -> None:
    (lower, weights, log_dets), (total, p, k) = rooms, draws[1].shape
    n, final = out.shape[1], total - 1
    for first in range(0, total, 4):
        # The last draw fills any slots that are left over.
        for slot in range(4):
            d = min(first + slot, final)
            log_dets[d] = _weigh(draws, d, slot, lower, weights)
            weights[4 * k + slot, p] += normal * (log_dets[d] + p * _LOG_2PI)
        for block in range(0, n, LANES):
            at = (block // LANES * (2 * p + 1), 0)
            w, x, y, z = four_rows(weights, (4 * k, 0), features, at, 2 * p + 1)
            w, x, y, z = fma(-1.0, w, 0.0), fma(-1.0, x, 0.0), fma(-1.0, y, 0.0), fma(-1.0, z, 0.0)
            for a in range(k):
                s, t, u, v = four_rows(weights, (4 * a, 0), features, at, p + 1)
                w, x, y, z = fma(s, s, w), fma(t, t, x), fma(u, u, y), fma(v, v, z)
            i = min(block, n - LANES)
            store(out, (first, i), fma(0.5, w, 0.0))
            store(out, (min(first + 1, final), i), fma(0.5, x, 0.0))
            store(out, (min(first + 2, final), i), fma(0.5, y, 0.0))
            store(out, (min(first + 3, final), i), fma(0.5, z, 0.0))


def write_exponents(
    features: np.ndarray, draws: tuple[np.ndarray, ...], out: np.ndarray, *, normal: bool
) -> np.ndarray:
    """Write minus half the distances by (draw, row), and return each draw's log|Sigma|.

    `draws` holds the means, loadings and noise. With `normal`, the normal density's constant is
    added, which spares a pass over the result.
    """
    (total, p, k), n = draws[1].shape, out.shape[1]
    rooms = np.empty((k, k)), np.zeros((4 * k + 4, 2 * p + LANES)), np.empty(total)
    target = np.empty((total, LANES)) if 0 < n < LANES else out
    _exponents(features, draws, normal, rooms, target)
    if target is not out:
        out[:] = target[:, LANES - n :]
    return rooms[2]
