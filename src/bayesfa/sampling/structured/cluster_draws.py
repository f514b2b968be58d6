"""Drawing what a cluster's mean would be with more rows, or with infinitely many.

The mean y of n rows has the covariance S = B + W / n. That of m rows, these among them, is y - c d
with c^2 = 1 / n - 1 / m, where d is like one more row within the cluster:

    d | y  ~  N(c W inv(S) (y - mean), W - c^2 W inv(S) W).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import kernel, leaf, routine
from bayesfa.numerics.dense import inner, invert
from bayesfa.numerics.variates import normal
from bayesfa.sampling.structured.factor_law import factor_effect
from bayesfa.sampling.structured.general_sweep import refresh
from bayesfa.sampling.structured.linear import item_covariance
from bayesfa.sampling.structured.records import Grouped, Matrices, Model, Position

# A pivot that is so small a share of its diagonal entry is what rounding has left of zero.
_NO_PIVOT = 1e-12


class ClusterSums(NamedTuple):
    """The clusters in order of size, and all that their complete rows tell.

    `means` are by (cluster, column of the design and then item), and `within` is the cross-product
    of the rows less those.
    """

    sizes: np.ndarray
    means: np.ndarray
    within: np.ndarray


@leaf
def _semidefinite_root(matrix: np.ndarray) -> None:
    """Replace a lower triangle by its Cholesky factor, whose columns may be zero."""
    for b in range(len(matrix)):
        least, scale = _NO_PIVOT * matrix[b, b], 0.0
        for a in range(b, len(matrix)):
            total = matrix[a, b]
            for c in range(b):
                total -= matrix[a, c] * matrix[b, c]
            if a == b and total > max(least, 0.0):
                scale = 1.0 / math.sqrt(total)
            matrix[a, b] = total * scale


@routine
def _level(g: int, matrices: Matrices) -> tuple[np.ndarray, np.ndarray]:
    """Return one level's covariance, and by (item, regressor) the effects through its factors."""
    covariance, (_, p, k) = item_covariance(g, matrices), matrices.loadings.shape
    effects = np.zeros((p, matrices.effects.shape[1]))
    for j in range(p):
        if not matrices.seen[g, j]:
            covariance[j, j] = 0.0
        for d in range(effects.shape[1]):
            for a in range(k):
                effects[j, d] += matrices.loadings[g, j, a] * factor_effect(g, d, a, matrices)
    return covariance, effects


@routine
def _extra_rows(
    sums: ClusterSums, targets: np.ndarray, matrices: Matrices, rng: Generator
) -> np.ndarray:
    """Return d by (cluster, item), where `targets` are the m."""
    within, effects = _level(np.int64(0), matrices)
    between, others = _level(len(matrices.noise) - 1, matrices)
    (p, q), sizes = effects.shape, sums.sizes
    extra, residual, fresh = np.zeros((len(sizes), p)), np.empty(p), np.empty(p)
    gain, lower = np.empty((p, p)), np.empty((p, p))
    for j in range(p):
        for d in range(q):
            effects[j, d] += others[j, d] + matrices.effects[0, d, j]
    for i in range(len(sizes)):
        step = math.sqrt(1.0 / sizes[i] - 1.0 / targets[i])
        if step == 0.0:
            continue
        if i == 0 or sizes[i] != sizes[i - 1]:
            for a in range(p):
                for b in range(p):
                    lower[a, b] = between[a, b] + within[a, b] / sizes[i]
            gain = inner(within, invert(lower))
            lower = inner(gain, within)
            for a in range(p):
                for b in range(a + 1):
                    lower[a, b] = within[a, b] - step**2 * lower[a, b]
            _semidefinite_root(lower)
        for j in range(p):
            residual[j], fresh[j] = sums.means[i, q + j], normal(rng)
            for d in range(q):
                residual[j] -= effects[j, d] * sums.means[i, d]
        for j in range(p):
            for b in range(p):
                extra[i, j] += step * gain[j, b] * residual[b]
            for b in range(j + 1):
                extra[i, j] += lower[j, b] * fresh[b]
    return extra


@kernel
def draw_effects(sums: ClusterSums, state: Position, model: Model, rng: Generator) -> np.ndarray:
    """Return the clusters' effects by (item, cluster), with what their factors' means add."""
    refresh(model, state)
    matrices, sizes = state.matrices, sums.sizes
    extra = _extra_rows(sums, np.full(len(sizes), math.inf), matrices, rng)
    effects = _level(np.int64(0), matrices)[1]
    (p, q), result = effects.shape, np.empty((len(effects), len(sizes)))
    for j in range(p):
        for i in range(len(sizes)):
            result[j, i] = sums.means[i, q + j] - extra[i, j] / math.sqrt(sizes[i])
            for d in range(q):
                result[j, i] -= (effects[j, d] + matrices.effects[0, d, j]) * sums.means[i, d]
    return result


@leaf
def _write(g: int, stacked: np.ndarray, rows: Grouped) -> None:
    """Make a group's rows the columns of a matrix, which has the design on top of the items."""
    first, q = rows.bounds[g], len(rows.design)
    for a in range(len(stacked)):
        into = rows.design[a] if a < q else rows.columns[a - q]
        for i in range(stacked.shape[1]):
            into[first + i] = stacked[a, i]


@leaf
def _as_rows(gram: np.ndarray) -> None:
    """Replace a cross-product by as many columns as it has, which give the same one."""
    _semidefinite_root(gram)
    for a in range(len(gram)):
        for b in range(a + 1, len(gram)):
            gram[a, b] = 0.0


@kernel
def fill_clusters(
    sums: ClusterSums,
    targets: np.ndarray,
    rows: Grouped,
    state: Position,
    model: Model,
    rng: Generator,
) -> None:
    """Fill the clusters up to the `targets`, and write the rows of the sweep's groups."""
    refresh(model, state)
    extra, q = _extra_rows(sums, targets, state.matrices, rng), len(rows.design)
    gram, width, first = sums.within.copy(), len(sums.within), 0
    for i in range(len(extra)):
        for a in range(width - q):
            for b in range(a + 1):
                gram[q + a, q + b] += extra[i, a] * extra[i, b]
    _as_rows(gram)
    _write(np.int64(0), gram, rows)
    for g in range(1, len(rows.n) - 1):
        stacked = np.empty((width, int(rows.n[g])))
        for i in range(first, first + stacked.shape[1]):
            step, root = math.sqrt(1.0 / sums.sizes[i] - 1.0 / targets[i]), math.sqrt(targets[i])
            for a in range(width):
                moved = step * extra[i, a - q] if a >= q else 0.0
                stacked[a, i - first] = root * (sums.means[i, a] - moved)
        first += stacked.shape[1]
        if stacked.shape[1] > width:
            stacked = inner(stacked, stacked)
            _as_rows(stacked)
        _write(g, stacked, rows)
