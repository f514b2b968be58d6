"""An item's regression on the other items, where residuals may correlate.

The regressors are the expected scores, and for each item with a partner, its entry of
Sigma^-1 (x - mu). Item j has the coefficients w = (l_j, its residual covariances) and the variance
psi + w'W w. Adding an item to the regressors M and to W, or taking it out, has rank one.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesfa.numerics.compiling import leaf, routine, row_leaf
from bayesfa.numerics.lanes import LANES, add_up, everywhere, fma, load, padded, store
from bayesfa.numerics.low_rank import SMALLEST_SHARE
from bayesfa.numerics.products import add_multiple
from bayesfa.sampling.structured.factor_law import factor_covariance, factor_effect
from bayesfa.sampling.structured.records import Grouped, Matrices


class Given(NamedTuple):
    """M by (regressor, row) and W by group, for rows less the items' own effects.

    W's rows are padded. `slots` is each item's position among the paired, or -1. The rest is
    room for one item.
    """

    residuals: np.ndarray
    means: np.ndarray
    covariance: np.ndarray
    bounds: np.ndarray
    n: np.ndarray
    slots: np.ndarray
    errors: np.ndarray
    active: np.ndarray
    weights: np.ndarray


@routine
def new_given(rows: Grouped, matrices: Matrices) -> Given:
    """Make room for the regressions on these rows."""
    (n, p, k), r, paired = matrices.loadings.shape, rows.columns.shape[1], matrices.paired
    m, slots = k + len(paired), np.empty(p, np.int64)
    for j in range(p):
        slots[j] = -1
    for slot in range(len(paired)):
        slots[paired[slot]] = slot
    residuals, means, covariance = np.empty((p, r)), np.empty((m, r)), np.zeros((n, m, padded(m)))
    room = np.empty(r), np.empty(m, np.int64), np.empty((2, padded(m)))
    return Given(residuals, means, covariance, rows.bounds, rows.n, slots, *room)


@leaf
def pair_unit(g: int, a: int, b: int, matrices: Matrices) -> float:
    """Return what makes a cell of "pairs" a covariance."""
    if matrices.covariances[a, b]:
        return 1.0
    return math.sqrt(matrices.noise[g, matrices.paired[a]] * matrices.noise[g, matrices.paired[b]])


@leaf
def _write_errors(j: int, g: int, size: int, given: Given) -> float:
    """Write what so many active coefficients leave of item j, and return its sum of squares."""
    first, last, active, weights = given.bounds[g], given.bounds[g + 1], given.active, given.weights
    whole, lanes = last - (last - first) % LANES, everywhere(0.0)
    for i in range(first, whole, LANES):
        errors = load(given.residuals, (j, i))
        for a in range(size):
            errors = fma(-weights[0, a], load(given.means, (active[a], i)), errors)
        store(given.errors, i, errors)
        lanes = fma(errors, errors, lanes)
    squares = add_up(lanes)
    for i in range(whole, last):
        error = given.residuals[j, i]
        for a in range(size):
            error -= weights[0, a] * given.means[active[a], i]
        given.errors[i], squares = error, squares + error * error
    return squares


@leaf
def regression(j: int, g: int, matrices: Matrices, given: Given) -> tuple[int, float, float]:
    """Write item j's non-zero coefficients and errors. Return how many, s2, and e'e."""
    active, weights, size, k = given.active, given.weights, 0, matrices.loadings.shape[2]
    s2, slot = matrices.noise[g, j], given.slots[j]
    for a in range(k):
        if matrices.loadings[g, j, a] != 0.0:
            active[size], weights[0, size], size = a, matrices.loadings[g, j, a], size + 1
    for b in range(len(matrices.paired) if slot >= 0 else 0):
        if matrices.pairs[g, slot, b] != 0.0 and b != slot:
            covariance = matrices.pairs[g, slot, b] * pair_unit(g, slot, b, matrices)
            active[size], weights[0, size], size = k + b, covariance, size + 1
    for a in range(size):
        at, weight = active[a], weights[0, a]
        half = 0.5 * weight * given.covariance[g, at, at]
        for b in range(a):
            half += weights[0, b] * given.covariance[g, at, active[b]]
        s2 += 2.0 * weight * half
    return size, s2, _write_errors(j, g, size, given)


@leaf
def _rank_one(g: int, size: int, unit: int, gain: float, given: Given) -> None:
    """With d = W w, plus 1 at `unit`: M += gain d e', and W -= gain d d'."""
    covariance, direction = given.covariance[g], given.weights[1]
    first, last = given.bounds[g], given.bounds[g + 1]
    for i in range(0, len(direction), LANES):
        total = everywhere(0.0)
        for b in range(size):
            total = fma(given.weights[0, b], load(covariance, (given.active[b], i)), total)
        store(direction, i, total)
    if unit >= 0:
        direction[unit] += 1.0
    for a in range(len(covariance)):
        step = gain * direction[a]
        if step != 0.0:
            for i in range(0, len(direction), LANES):
                store(covariance, (a, i), fma(-step, load(direction, i), load(covariance, (a, i))))
            add_multiple(given.means, a, step, given.errors, first, last)


@leaf
def add_item(j: int, g: int, matrices: Matrices, given: Given) -> float:
    """Condition on item j too, and return its log-likelihood given the others. Keeps e / s."""
    if not matrices.seen[g, j]:
        return 0.0
    size, s2, squares = regression(j, g, matrices, given)
    slot = given.slots[j]
    _rank_one(g, size, matrices.loadings.shape[2] + slot if slot >= 0 else -1, 1.0 / s2, given)
    return -0.5 * (given.n[g] * math.log(s2) + squares / s2)


@row_leaf
def restart(g: int, rows: Grouped, matrices: Matrices, given: Given) -> None:
    """Condition group g on no item."""
    k, m = matrices.loadings.shape[2], len(given.means)
    first, last = rows.bounds[g], rows.bounds[g + 1]
    for a in range(m):
        for b in range(given.covariance.shape[2]):
            given.covariance[g, a, b] = 0.0
    factor_covariance(g, matrices, given.covariance[g])
    for a in range(m):
        for i in range(first, last):
            given.means[a, i] = 0.0
        for d in range(len(rows.design) if a < k else 0):
            effect = factor_effect(g, d, a, matrices)
            for i in range(first, last):
                given.means[a, i] += effect * rows.design[d, i]


@row_leaf
def subtract_effects(rows: Grouped, matrices: Matrices, residuals: np.ndarray) -> None:
    """Write the rows less the items' intercepts and direct effects."""
    for g in range(len(rows.n)):
        first, last = rows.bounds[g], rows.bounds[g + 1]
        for j in range(len(residuals)):
            for i in range(first, last):
                residuals[j, i] = rows.columns[j, i]
            for d in range(len(rows.design)):
                effect = matrices.effects[g, d, j]
                for i in range(first, last):
                    residuals[j, i] -= effect * rows.design[d, i]


@leaf
def condition(g: int, skipped: int, rows: Grouped, matrices: Matrices, given: Given) -> float:
    """Condition group g on all items but one, and return their log-likelihood."""
    restart(g, rows, matrices, given)
    total = 0.0
    for j in range(len(given.slots)):
        if j != skipped:
            total += add_item(j, g, matrices, given)
    return total


@leaf
def remove_item(j: int, g: int, rows: Grouped, matrices: Matrices, given: Given) -> None:
    """Stop conditioning on item j."""
    if not matrices.seen[g, j]:
        return
    if given.slots[j] < 0:
        size, s2, _ = regression(j, g, matrices, given)
        left = 2.0 * matrices.noise[g, j] - s2
        if left > SMALLEST_SHARE * matrices.noise[g, j]:
            _rank_one(g, size, -1, -1.0 / left, given)
        else:
            condition(g, j, rows, matrices, given)
        return
    # The item's own row holds -d / s2 and e / s2.
    at = matrices.loadings.shape[2] + given.slots[j]
    given.active[0], given.weights[0, 0] = at, 1.0
    for i in range(given.bounds[g], given.bounds[g + 1]):
        given.errors[i] = -given.means[at, i]
    _rank_one(g, 1, -1, 1.0 / given.covariance[g, at, at], given)
