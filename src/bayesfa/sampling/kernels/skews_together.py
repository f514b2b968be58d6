"""Moves of several transformations at once, with the scores integrated out.

Items that are nearly functions of each other, such as a radius and an area, pin each other's
transformations. They can only bend together, along directions that are found while tuning.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import kernel, routine, row_routine
from bayesfa.numerics.dense import inner
from bayesfa.numerics.families import Transformation
from bayesfa.numerics.rows import Rows
from bayesfa.numerics.variates import normal
from bayesfa.sampling.kernels.latent import Room, add_fitted, make_room, set_moments
from bayesfa.sampling.kernels.scores import accept
from bayesfa.sampling.kernels.skew import Skews, log_density
from bayesfa.sampling.kernels.types import State

# So many items are looked at, those of the least uniqueness, and so many directions are kept.
_MOST_ITEMS, _MOST_DIRECTIONS = 40, 16
# A direction is slow if its curvature is below this share of that of its parameters alone.
_SLOW = 0.2
# An entry is left out if it adds less than this share to a direction's curvature.
_NEGLIGIBLE = 0.05
# A step in SDs of the target, the one of a derivative, and the curvature of a log tail's prior.
_STRIDE, _NUDGE, _TAIL_CURVATURE = 2.0, 1e-5, 1.0


def slow_directions(skews: Skews, state: State, uniqueness: np.ndarray) -> np.ndarray:
    """Return steps by (direction, skew or log tail, item), from the Gauss-Newton curvature."""
    m, loadings, noise = len(skews.items), state.loadings, state.noise
    at = np.argsort(uniqueness)[:_MOST_ITEMS]
    skew, tail = state.values[len(state.values) - 2 * m :].reshape(2, m)[:, at]
    points = (skew, tail), (skew + _NUDGE, tail), (skew, tail * (1 + _NUDGE))
    h = [Transformation(0, 1, skews.floor[at], *point).forward(skews.u[at].T) for point in points]
    slopes = np.hstack([(moved - h[0]) * skews.seen[at].T / _NUDGE for moved in h[1:]])

    weighted, own = loadings / noise[:, None], skews.items[at]
    shared = weighted[own] @ np.linalg.solve(state.base + weighted.T @ loadings, weighted[own].T)
    # The identity stands for the curvature of the Jacobian.
    precision = np.diag(1 + 1 / noise[own]) - shared
    curvature = np.tile(precision, (2, 2)) * (slopes.T @ slopes)
    curvature += np.diag(np.repeat([skews.prior[0] ** -2, _TAIL_CURVATURE], len(at)))
    alone = np.sqrt(np.diag(curvature))
    sizes, axes = np.linalg.eigh(curvature / np.outer(alone, alone))
    count = min(int(np.sum(sizes < _SLOW)), _MOST_DIRECTIONS)
    steps = (axes * (axes**2 > _NEGLIGIBLE * sizes)).T[:count] / alone
    steps *= _STRIDE / np.sqrt(np.vecdot(steps @ curvature, steps))[:, None]
    directions = np.zeros((count, 2, m))
    directions[..., at] = steps.reshape(count, 2, len(at))
    return directions


@row_routine
def _item_gain(
    s: int,
    skews: Skews,
    points: np.ndarray,
    rows: Rows,
    state: State,
    room: Room,
    shift: np.ndarray,
) -> float:
    """Write how an item's responses shift between two points. Return the gain at fixed scores."""
    j, errors, none = skews.items[s], room.errors, np.zeros(rows.n)
    gain = -log_density(s, skews, points[0, 0, s], points[0, 1, s], none, none, errors)
    gain += log_density(s, skews, points[1, 0, s], points[1, 1, s], none, none, shift)
    for i in range(rows.n):
        shift[i], errors[i] = skews.seen[s, i] * (shift[i] - errors[i]), rows.columns[j, i]
    add_fitted(errors, -1.0, j, rows, state, room)
    squares = 0.0
    for i in range(rows.n):
        squares += shift[i] * (errors[i] + 0.5 * shift[i])
    return gain - squares / state.noise[j]


@routine
def _move(
    skews: Skews, direction: np.ndarray, rows: Rows, state: State, room: Room, rng: Generator
) -> bool:
    """Make a Metropolis step along a direction, given the scores' moments. Say whether it moved."""
    (k, n), m, size, gain = room.means.shape, len(skews.items), normal(rng), 0.0
    first, points = len(state.values) - 2 * m, np.empty((2, 2, m))
    shifts, pulls, moving = np.empty((m, n)), np.zeros((k, n)), np.empty(m, np.bool_)
    for s in range(m):
        j, moving[s] = skews.items[s], direction[0, s] != 0.0 or direction[1, s] != 0.0
        points[0, 0, s], points[0, 1, s] = state.values[first + s], state.values[first + m + s]
        points[1, 0, s] = points[0, 0, s] + size * direction[0, s]
        points[1, 1, s] = points[0, 1, s] * math.exp(size * direction[1, s])
        if moving[s]:
            gain += _item_gain(s, skews, points, rows, state, room, shifts[s])
            for a in range(k):
                weight = state.loadings[j, a] / state.noise[j]
                for i in range(n):
                    pulls[a, i] += weight * shifts[s, i]
    # What the scores win back by following the shifts.
    products = inner(pulls, pulls)
    for a in range(k):
        for b in range(k):
            gain += 0.5 * room.covariance[a, b] * products[a, b]
    if not accept(gain, rng):
        return False
    for s in range(m):
        state.values[first + s], state.values[first + m + s] = points[1, 0, s], points[1, 1, s]
        for i in range(n if moving[s] else 0):
            rows.columns[skews.items[s], i] += shifts[s, i]
    return True


@kernel
def move_together(
    skews: Skews, directions: np.ndarray, rows: Rows, state: State, rng: Generator
) -> None:
    """Make a step along each direction, and bring the responses in the rows up to date."""
    room, is_stale = make_room(len(state.base), rows.n), True
    for d in range(len(directions)):
        if is_stale:
            set_moments(rows, state, room)
        is_stale = _move(skews, directions[d], rows, state, room, rng)
