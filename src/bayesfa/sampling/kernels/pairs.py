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


@leaf
def try_pair(
    cells: tuple[int, int, int],
    errors: tuple[float, float, float, float],
    places: float,
    state: State,
    prior: Prior,
    rng: Generator,
) -> bool:
    """Propose weights (u, v) for items i and j in the empty column a, or else their removal.

    `cells` is (i, j, a), and `errors` is (e_i'e_i, e_j'e_j, e_i'e_j, n). The caller tries a
    removal `places` times as often as this birth. The items' variances stay fixed. Says whether the
    move was made.
    """
    (i, j, a), (ii, jj, ij, n), (p, k) = cells, errors, state.mask.shape
    mask, loadings, noise = state.mask, state.loadings, state.noise
    birth, u, v = not mask[i, a], loadings[i, a], loadings[j, a]
    first, second, strength = noise[i] + u * u, noise[j] + v * v, state.concentration[0] / k
    centre, width = ij / max(n, 1.0), math.sqrt(first * second / max(n, 1.0))
    if birth:
        u = _SPREAD * normal(rng)
        v = (centre + width * normal(rng)) / u
    if u * u >= first or v * v >= second:
        return False

    det = first * second - (u * v) ** 2
    deviance = n * math.log(det / (first * second)) - ii / first - jj / second
    deviance += (ii * second + jj * first - 2.0 * u * v * ij) / det
    # The weights' prior over their proposal, whose density in (u, v) has the factor |u|.
    deviance += u * u * state.ridge[i, a] + v * v * state.ridge[j, a] - (u / _SPREAD) ** 2
    deviance -= ((u * v - centre) / width) ** 2
    ratio = places * strength * (strength + 1.0) / (p * (p - 1.0))
    ratio *= _SPREAD * width * math.sqrt(state.ridge[i, a] * state.ridge[j, a]) / abs(u)
    log_ratio = math.log(ratio) - 0.5 * deviance
    for item, total, weight in ((i, first, u), (j, second, v)):
        log_ratio += noise_log_prior(prior.noise, item, total - weight * weight)
        log_ratio -= noise_log_prior(prior.noise, item, total)
    if not accept(log_ratio if birth else -log_ratio, rng):
        return False
    u, v = (u, v) if birth else (0.0, 0.0)
    loadings[i, a], loadings[j, a] = u, v
    noise[i], noise[j] = first - u * u, second - v * v
    mask[i, a], mask[j, a] = birth, birth
    return True


@routine
def toggle_pairs(products: Products, n: int, state: State, prior: Prior, rng: Generator) -> None:
    """For each likely pair, propose a column of its own, or that column's removal.

    F'F and X'F are out of date for the smaller columns afterwards.
    """
    k, mask, loadings, pairs = len(state.base), state.mask, state.loadings, prior.pairs
    sizes, empty = column_sizes(mask), np.empty(k, np.int64)
    for index in range(len(pairs)):
        i, j = pairs[index, 0], pairs[index, 1]
        a, spare = _own_column(i, j, mask, sizes), 0
        for b in range(k):
            if sizes[b] == 0 or b == a:
                empty[spare], spare = b, spare + 1
        if a == -2 or spare == 0:
            continue
        a = empty[int(uniform(rng) * spare)] if a == -1 else a
        ii = _error_product(i, i, products, loadings, sizes)
        jj = _error_product(j, j, products, loadings, sizes)
        ij = _error_product(i, j, products, loadings, sizes)
        if try_pair((i, j, a), (ii, jj, ij, float(n)), float(spare), state, prior, rng):
            sizes[a] = 2.0 - sizes[a]
