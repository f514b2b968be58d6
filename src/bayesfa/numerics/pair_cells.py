"""The cells of two ordinal items' table: how many rows they hold, and their normal probability."""

import numpy as np
from scipy.special import ndtr, owens_t

from bayesfa.numerics.compiling import kernel
from bayesfa.numerics.tails import exp

LEAST_PROBABILITY = 1e-14
# Up to this correlation, so many Gauss-Legendre nodes give a cell's probability to 1e-14.
_STRONG, (NODES, _WEIGHTS) = 0.75, np.polynomial.legendre.leggauss(12)


@kernel
def by_item(codes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (row, item) codes by (item, row), and their counts. All but a code become `size`."""
    n, p = codes.shape
    turned, counts = np.empty((p, n), np.uint16), np.zeros((p, size + 1))
    for i in range(n):
        for j in range(p):
            turned[j, i] = code = int(codes[i, j]) if 0 <= codes[i, j] < size else size
            counts[j, code] += 1.0
    return turned, counts


@kernel
def _count(turned: np.ndarray, first: np.ndarray, second: np.ndarray, counts: np.ndarray) -> None:
    for pair in range(len(first)):
        table, one, other = counts[pair], turned[first[pair]], turned[second[pair]]
        for i in range(len(one)):
            table[one[i], other[i]] += 1


def cross_tables(
    turned: np.ndarray, first: np.ndarray, second: np.ndarray, size: int
) -> np.ndarray:
    """Count the (pair, category, category) cells of pairs of items, given the codes `by_item`."""
    with_gaps = np.zeros((len(first), size + 1, size + 1), np.int64)
    _count(turned, first, second, with_gaps)
    counts = with_gaps[:, :size, :size].astype(float)
    # An empty cell of a 2 x 2 table would give a correlation of 1. It gets half a row, and the
    # margins are kept.
    corner = counts[:, :2, :2]
    binary = (corner.sum(axis=(1, 2)) == counts.sum(axis=(1, 2))) & ((corner == 0).sum((1, 2)) == 1)
    signs = np.array([[1.0, -1.0], [-1.0, 1.0]])
    direction = binary * ((corner == 0) * signs).sum(axis=(1, 2))
    corner += 0.5 * direction[:, None, None] * signs
    return counts


def bivariate_cdf(h: np.ndarray, k: np.ndarray, rho: np.ndarray) -> np.ndarray:
    """Return P(X < h, Y < k) for standard normals, through Owen's T function."""
    h, k, root = np.where(h == 0, 1e-14, h), np.where(k == 0, 1e-14, k), np.sqrt(1 - rho**2)
    wedges = owens_t(h, (k - rho * h) / (h * root)) + owens_t(k, (h - rho * k) / (k * root))
    return (ndtr(h) + ndtr(k) - (h * k < 0)) / 2 - wedges


@kernel
def _add_heights(
    h: np.ndarray, k: np.ndarray, sines: np.ndarray, weights: np.ndarray, far: int, sums: np.ndarray
) -> None:
    """Add at each corner, by pair, a weighted sum over correlations of the density's exponential.

    So many edges at each end are passed over.
    """
    for node in range(len(sines)):
        sine, weight, scale = sines[node], weights[node], np.empty(sines.shape[1])
        for q in range(len(sine)):
            scale[q] = 1.0 / (1.0 - sine[q] * sine[q])
        for a in range(far, len(h) - far):
            for b in range(far, len(k) - far):
                x, y, total = h[a], k[b], sums[a, b]
                for q in range(len(sine)):
                    power = sine[q] * x[q] * y[q] - 0.5 * (x[q] * x[q] + y[q] * y[q])
                    total[q] += weight[q] * exp(power * scale[q])


def cell_masses(
    edges: np.ndarray, edges_: np.ndarray, rho: np.ndarray, *, ends_far: bool = True
) -> tuple[np.ndarray, ...]:
    """Return each pair's cell probabilities, and the derivatives of their logs by rho.

    With `ends_far`, the first and last edges stand for infinity, where the density is zero.
    """
    h, k, angle = np.ascontiguousarray(edges.T), np.ascontiguousarray(edges_.T), np.arcsin(rho)
    cdf, density = both = np.zeros((2, len(h), len(k), len(rho)))
    np.multiply(ndtr(h)[:, None], ndtr(k), out=cdf)
    # The derivative of the distribution function by the correlation is the density. Its integral
    # over the arcsine is smooth (Drezner and Wesolowsky 1990).
    sines, weights = np.sin(np.outer(NODES + 1, angle / 2)), np.outer(_WEIGHTS, angle / (4 * np.pi))
    _add_heights(h, k, sines, weights, int(ends_far), cdf)
    peak = 1 / (2 * np.pi * np.cos(angle))
    _add_heights(h, k, np.array([rho]), peak[None], int(ends_far), density)
    if (strong := np.abs(rho) > _STRONG).any():
        cdf[..., strong] = bivariate_cdf(h[:, None, strong], k[:, strong], rho[strong])
    mass, slope = np.moveaxis(np.diff(np.diff(both, axis=1), axis=2), -1, 1)
    return mass, slope / np.maximum(mass, LEAST_PROBABILITY)
