"""Birth and death of buffet columns that hold two items.

The row-wise update reaches such a column only through a one-item column on one of its items,
which comes up once in about p sweeps. This move proposes the likeliest pairs directly. It
conditions on the scores of the columns with three or more items, and integrates out the pair's.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import leaf, routine
from bayesfa.numerics.variates import normal, uniform
from bayesfa.sampling.kernels.scores import accept
from bayesfa.sampling.kernels.types import Prior, State, noise_log_prior

# The residuals, F'F and X'F.
Products = tuple[np.ndarray, np.ndarray, np.ndarray]
# SD of the proposal for the first weight. The second follows from their product.
_SPREAD = 0.5


@routine
def column_sizes(mask: np.ndarray) -> np.ndarray:
    """Return the number of items in each column."""
    sizes = np.zeros(mask.shape[1])
    for j in range(len(mask)):
        for a in range(len(sizes)):
            sizes[a] += mask[j, a]
    return sizes


@leaf
def _error_product(
    i: int, j: int, products: Products, loadings: np.ndarray, sizes: np.ndarray
) -> float:
    """Return e_i'e_j, where e is what the larger columns leave of an item."""
    (residuals, ff, fx), total = products, 0.0
    for row in range(residuals.shape[1]):
        total += residuals[i, row] * residuals[j, row]
    for a in range(len(sizes)):
        if sizes[a] > 2:
            total -= loadings[i, a] * fx[j, a] + loadings[j, a] * fx[i, a]
            for b in range(len(sizes) if loadings[i, a] else 0):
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
def toggle_pairs(products: Products, n: int, state: State, prior: Prior, rng: Generator) -> None:
    """For each pair, propose a column with weights (u, v), or its removal, at fixed variances.

    F'F and X'F are out of date for the smaller columns afterwards.
    """
    (p, k), mask, loadings, noise = state.mask.shape, state.mask, state.loadings, state.noise
    pairs, strength = prior.pairs, state.concentration[0] / k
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
        a = empty[int(uniform(rng) * spare)] if birth else a
        u, v = loadings[i, a], loadings[j, a]
        first, second = noise[i] + u * u, noise[j] + v * v
        ij = _error_product(i, j, products, loadings, sizes)
        centre, width = ij / max(n, 1), math.sqrt(first * second / max(n, 1))
        if birth:
            u = _SPREAD * normal(rng)
            v = (centre + width * normal(rng)) / u
        if u * u >= first or v * v >= second:
            continue

        ii = _error_product(i, i, products, loadings, sizes)
        jj = _error_product(j, j, products, loadings, sizes)
        det = first * second - (u * v) ** 2
        deviance = n * math.log(det / (first * second)) - ii / first - jj / second
        deviance += (ii * second + jj * first - 2.0 * u * v * ij) / det
        # The weights' prior over their proposal, whose density in (u, v) has the factor |u|.
        deviance += u * u * state.ridge[i, a] + v * v * state.ridge[j, a] - (u / _SPREAD) ** 2
        deviance -= ((u * v - centre) / width) ** 2
        ratio = spare * strength * (strength + 1.0) / (p * (p - 1.0))
        ratio *= _SPREAD * width * math.sqrt(state.ridge[i, a] * state.ridge[j, a]) / abs(u)
        log_ratio = math.log(ratio) - 0.5 * deviance
        for item, total, weight in ((i, first, u), (j, second, v)):
            log_ratio += noise_log_prior(prior.noise, item, total - weight * weight)
            log_ratio -= noise_log_prior(prior.noise, item, total)
        if accept(log_ratio if birth else -log_ratio, rng):
            u, v = (u, v) if birth else (0.0, 0.0)
            loadings[i, a], loadings[j, a] = u, v
            noise[i], noise[j] = first - u * u, second - v * v
            mask[i, a], mask[j, a], sizes[a] = birth, birth, 2.0 * birth
