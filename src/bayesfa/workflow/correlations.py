"""Exact draws of correlations that are uniform over the positive definite matrices.

Of 45 correlations drawn one by one, about one set in 1e14 is a valid 10 x 10 matrix. So each
linked set of factors or items is drawn as a whole.
"""

from collections.abc import Collection

import numpy as np
from numpy.random import Generator
from scipy.sparse import csgraph, csr_array

from bayesfa.models.structure import Structure

# Matrices are proposed at least so many at a time, and at most so many for each one wanted.
_BATCH, _TRIES = 1000, 2000


def _propose(fixed: np.ndarray, n: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return matrices that are built row by row, and the probability of keeping each.

    Given the block R before it, row i is valid if d_i = 1 - r' inv(R) r is positive. Its free
    entries F are drawn in proportion to d_i^a_i, where a_i is half the number of free entries
    below it. With its fixed entries c at Z, the constant of that density is

        sqrt(prod_{j < i} d_j / det R_ZZ) (1 - c' inv(R_ZZ) c)^(a_i + |F| / 2).

    The d_j for j in F cancel the powers a_j, and what is left is the weight. It is at most 1, as
    det R_ZZ >= prod_{j in Z} d_j. Without fixed entries this is the onion method, and keeps all.
    """
    m, free = len(fixed), np.isnan(fixed)
    matrices, residual, weight = np.tile(np.eye(m), (n, 1, 1)), np.ones((n, m)), np.ones(n)
    for i in range(1, m):
        known, drawn = np.flatnonzero(~free[i, :i]), np.flatnonzero(free[i, :i])
        order, z, power = np.r_[known, drawn], len(known), free[i + 1 :, i].sum() / 2
        lower = np.linalg.cholesky(matrices[:, order[:, None], order])
        whitened = np.linalg.solve(lower[:, :z, :z], fixed[i, known])
        room = 1 - np.sum(whitened**2, axis=1)

        weight *= np.prod(np.sqrt(residual[:, known]) / lower[:, range(z), range(z)], axis=1)
        most_room = 1 - np.max(fixed[i, known] ** 2, initial=0)
        weight *= (room > 0) * (np.maximum(room, 0) / most_room) ** (power + len(drawn) / 2)
        # A matrix that is lost already goes on with a row that can be factored.
        whitened[room <= 0], room[room <= 0] = 0.0, 1.0

        # The first coordinates of a point on a sphere have the wanted density in the ball.
        normals, rest = rng.standard_normal((n, len(drawn))), rng.chisquare(2 * power + 2, n)
        scale = room / (np.sum(normals**2, axis=1) + rest)
        whitened = np.hstack([whitened, normals * np.sqrt(scale)[:, None]])
        matrices[:, i, order] = matrices[:, order, i] = np.matvec(lower, whitened)
        residual[:, i] = scale * rest
    return matrices, weight


def uniform_matrices(fixed: np.ndarray, n: int, rng: Generator) -> np.ndarray:
    """Return n valid correlation matrices with these entries, uniform in those that are NaN."""
    # In this order, chains and stars of free entries have a weight of 1 too.
    order = csgraph.reverse_cuthill_mckee(csr_array(np.isnan(fixed)), symmetric_mode=True)
    back, size, kept = np.argsort(order), max(n, _BATCH), []
    for _ in range(max(_TRIES * n // size, 1)):
        matrices, weight = _propose(fixed[np.ix_(order, order)], size, rng)
        kept.append(matrices[rng.random(size) < weight])
        if sum(map(len, kept)) >= n:
            return np.concatenate(kept)[:n, back[:, None], back]
    raise ValueError(
        f"Under 1 in {_TRIES} draws of these {len(fixed)} linked factors or items is a valid "
        "correlation matrix. Look at the prior of a model with fewer fixed correlations."
    )


def _make_valid(
    structure: Structure, matrix: str, name: str, draws: np.ndarray, rng: Generator
) -> None:
    """Draw again, in place, each set of a variable's entries that link some factors or items.

    A set is left as it is if it holds other variables' entries, or some that were drawn already.
    """
    shape, done = structure.shapes[matrix], np.zeros(draws.shape[1], bool)
    entry, fixed, foreign = np.full(shape, -1), np.zeros(shape), np.zeros(shape, bool)
    for fill in structure.fills[matrix]:
        if not fill.factors:
            fixed.flat[fill.cells] += fill.weights
        elif fill.factors[0].variable == name:
            entry.flat[fill.cells] = fill.factors[0].at
        else:
            foreign.flat[fill.cells] = True
    for g in range(shape[0]):
        n_sets, labels = csgraph.connected_components(
            (entry[g] >= 0) | (fixed[g] != 0), directed=False
        )
        for members in (np.flatnonzero(labels == label) for label in range(n_sets)):
            block = (g, *np.ix_(members, members))
            is_free = entry[block] >= 0
            own = entry[block][is_free]
            if not len(own) or done[own].any() or foreign[block].any():
                continue
            matrices = uniform_matrices(np.where(is_free, np.nan, fixed[block]), len(draws), rng)
            draws[:, own], done[own] = matrices[:, is_free], True


def draw_correlations(
    structure: Structure, names: Collection[str], n: int, rng: Generator
) -> dict[str, np.ndarray]:
    """Return draws of those of the named variables that fill a matrix of correlations uniformly.

    Each linked set is made valid, if it holds only fixed entries and free ones of its own. The
    model requires that much, so rejecting the draws that break its other cuts leaves its prior.
    """
    drawn = {}
    for matrix, name in (("links", "raw_factor_corr"), ("pairs", "raw_residual_corr")):
        if name in names:
            drawn[name] = rng.uniform(-1, 1, (n, structure.variables[name].size))
            _make_valid(structure, matrix, name, drawn[name], rng)
    return drawn
