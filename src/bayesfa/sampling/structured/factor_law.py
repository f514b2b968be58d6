"""The factors' covariance and means in one group, as `Structure` defines them."""

import math

import numpy as np

from bayesfa.numerics.compiling import leaf
from bayesfa.numerics.dense import cholesky
from bayesfa.sampling.structured.records import Matrices


@leaf
def is_definite(matrix: np.ndarray, room: np.ndarray, margin: float) -> bool:
    """Say whether all eigenvalues exceed a margin. `room` may be the matrix itself."""
    for a in range(len(matrix)):
        for b in range(a + 1):
            room[a, b] = matrix[a, b]
        room[a, a] -= margin
    return cholesky(room, len(matrix)) > -math.inf


@leaf
def _between(a: int, b: int, reach: np.ndarray, left: np.ndarray) -> float:
    """Return the covariance of two rows of `reach` times the disturbances."""
    total = 0.0
    for x in range(len(reach)):
        if reach[a, x] != 0.0:
            for y in range(len(reach)):
                if reach[b, y] != 0.0:
                    total += reach[a, x] * left[x, y] * reach[b, y]
    return total


@leaf
def _follow_paths(g: int, matrices: Matrices) -> bool:
    """Write `reach` and `left`, and say whether the paths leave every factor some variance."""
    paths, links, (order, is_whole, is_covariance, reach, left) = (
        matrices.paths[g],
        matrices.links[g],
        matrices.graph,
    )
    valid = True
    for turn in range(len(order)):
        a = order[turn]
        for x in range(len(order)):
            reach[a, x] = 0.0
        for cause in order[:turn]:
            if paths[a, cause] != 0.0:
                for x in range(len(order)):
                    reach[a, x] += paths[a, cause] * reach[cause, x]
        own = matrices.variance[g, a] - (_between(a, a, reach, left) if is_whole[a] else 0.0)
        valid &= own > 0.0
        left[a, a], reach[a, a] = abs(own), 1.0
        for b in order[:turn]:
            scale = 1.0 if is_covariance[a, b] else math.sqrt(left[a, a] * left[b, b])
            left[a, b] = left[b, a] = links[a, b] * scale
    return valid


@leaf
def factor_covariance(g: int, matrices: Matrices, into: np.ndarray) -> bool:
    """Write Phi into the leading corner, and say whether every variance is positive."""
    links, graph, k = matrices.links[g], matrices.graph, matrices.loadings.shape[2]
    if not len(graph.order):
        for a in range(k):
            for b in range(a + 1):
                scale = math.sqrt(matrices.variance[g, a] * matrices.variance[g, b])
                into[a, b] = into[b, a] = links[a, b] * scale
        return True
    valid = _follow_paths(g, matrices)
    for a in range(k):
        for b in range(a + 1):
            scale = math.sqrt(matrices.total_variance[g, a] * matrices.total_variance[g, b])
            into[a, b] = into[b, a] = _between(a, b, graph.reach, graph.left) * scale
    return valid


@leaf
def valid_covariance(g: int, matrices: Matrices, into: np.ndarray) -> bool:
    """Do the work of `factor_covariance`, and say whether the disturbances' is definite."""
    if not len(matrices.graph.order):
        return is_definite(matrices.links[g], into, 0.0) and factor_covariance(g, matrices, into)
    left = matrices.graph.left
    return factor_covariance(g, matrices, into) and is_definite(left, left, 0.0)


@leaf
def factor_effect(g: int, d: int, a: int, matrices: Matrices) -> float:
    """Return a regressor's whole effect on a factor, after `factor_covariance` of the group."""
    reach, p = matrices.graph.reach, matrices.loadings.shape[1]
    if not len(reach):
        return matrices.effects[g, d, p + a]
    total = 0.0
    for x in range(len(reach)):
        total += reach[a, x] * matrices.effects[g, d, p + x]
    return total
