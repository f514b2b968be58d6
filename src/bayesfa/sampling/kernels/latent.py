"""The update of ordinal items, with the scores and the item's own latent response integrated out.

Given the other items' responses, the scores have means M and covariance V. So item j is a probit
regression on M, with slopes l and error variance s2 = psi + l'V l. Its thresholds and l move at
fixed s2, a change of variables with Jacobian 1, and then its response is drawn.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import kernel, leaf, routine
from bayesfa.numerics.dense import cholesky, invert, quadratic
from bayesfa.numerics.low_rank import SMALLEST_SHARE, score_precision
from bayesfa.numerics.products import add_rows
from bayesfa.numerics.rows import Rows
from bayesfa.numerics.variates import normal, uniform
from bayesfa.sampling.kernels.ordinal import Sorted, draw_errors, propose
from bayesfa.sampling.kernels.scores import accept
from bayesfa.sampling.kernels.types import Prior, State, noise_log_prior
from bayesfa.sampling.kernels.units import shift_latent, stretch_latent

# Far from the mode, whole Newton steps can be refused for ever. So this share of the proposals stay
# near, with this correlation to the current point.
_SHORT_SHARE, _SHORT_STEP = 0.05, 0.9


class Categories(NamedTuple):
    """Where each item's thresholds start, and by item the rows in order of their category.

    Gaps come last. `bounds` says where each category starts, and `recoil` is that of `propose`.
    """

    starts: np.ndarray
    order: np.ndarray
    bounds: np.ndarray
    recoil: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, owners: np.ndarray, recoil: float, rows: int) -> "Categories":
        """Sort (item, row) codes. Items with fewer `rows` off their mode get less recoil."""
        starts = np.searchsorted(owners, np.arange(len(codes) + 1))
        order, levels = np.argsort(codes, kind="stable"), np.arange(np.diff(starts).max() + 2)
        bounds = np.array(
            [row[at].searchsorted(levels) for row, at in zip(codes, order, strict=True)]
        )
        informative = bounds[:, -1] - np.diff(bounds).max(axis=1)
        return cls(
            starts, order.astype(np.uint32), bounds, recoil * np.minimum(informative / rows, 1)
        )


class Room(NamedTuple):
    """M, V, V l, errors in the rows' own order, and a sorted design, errors and tails."""

    means: np.ndarray
    covariance: np.ndarray
    direction: np.ndarray
    errors: np.ndarray
    design: np.ndarray
    ordered: np.ndarray
    tails: np.ndarray


@routine
def make_room(k: int, n: int) -> Room:
    """Return room for so many factors and rows."""
    moments = np.empty((k, n)), np.empty((k, k)), np.empty(k), np.empty(n)
    return Room(*moments, np.empty((k, n)), np.empty(n), np.empty((2, 2, n)))


@routine
def set_moments(rows: Rows, state: State, room: Room) -> None:
    """Compute M and V from all the items."""
    (p, k), q = state.loadings.shape, len(rows.design)
    covariance = invert(score_precision(state.loadings, state.noise, state.base))
    for a in range(k):
        weights, means = np.zeros(p + q), room.means[a]
        for b in range(k):
            room.covariance[a, b] = covariance[a, b]
            for j in range(p):
                weights[j] += covariance[a, b] * state.loadings[j, b] / state.noise[j]
        for d in range(q):
            for j in range(p):
                weights[p + d] -= weights[j] * state.mean[d, j]
        for i in range(len(means)):
            means[i] = 0.0
        add_rows(means, weights[:p], rows.columns, np.int64(0))
        add_rows(means, weights[p:], rows.design, np.int64(0))


@leaf
def _fix_scores(room: Room, rng: Generator) -> None:
    """Replace M by a draw of the scores, and V by zero."""
    (k, n), lower = room.means.shape, room.covariance
    cholesky(lower, k)
    for b in range(k):
        for i in range(n):
            fresh = normal(rng)
            for a in range(b, k):
                room.means[a, i] += lower[a, b] * fresh
        for a in range(k):
            lower[a, b] = 0.0


@leaf
def condition_on(room: Room, weight: float) -> None:
    """Add an item to the moments: M += w e d', V -= w d d'. A negative w takes it out."""
    for a in range(len(room.direction)):
        gain, means, errors = weight * room.direction[a], room.means[a], room.errors
        for b in range(len(room.direction)):
            room.covariance[a, b] -= gain * room.direction[b]
        for i in range(len(errors) if gain != 0.0 else 0):
            means[i] += gain * errors[i]


@routine
def add_fitted(
    target: np.ndarray, sign: float, j: int, rows: Rows, state: State, room: Room
) -> None:
    """Add or subtract item j's mean given M."""
    k, q = len(room.means), len(rows.design)
    weights = np.empty(k + q)
    for a in range(k + q):
        weights[a] = sign * (state.loadings[j, a] if a < k else state.mean[a - k, j])
    add_rows(target, weights[:k], room.means, np.int64(0))
    add_rows(target, weights[k:], rows.design, np.int64(0))


@routine
def take_out(j: int, rows: Rows, state: State, room: Room) -> None:
    """Make M and V those given the other items."""
    errors, latent, noise = room.errors, rows.columns[j], state.noise[j]
    left = noise - quadratic(room.covariance, state.loadings[j], room.direction)
    if left > SMALLEST_SHARE * noise:
        for i in range(len(errors)):
            errors[i] = latent[i]
        add_fitted(errors, -1.0, j, rows, state, room)
        condition_on(room, -1.0 / left)
    else:
        state.noise[j] = math.inf
        set_moments(rows, state, room)
        state.noise[j] = noise


@routine
def _update_item(
    j: int, seen: Categories, rows: Rows, state: State, prior: Prior, room: Room, rng: Generator
) -> None:
    """Update item j given the moments of the others, and add it to them."""
    cuts, row = state.thresholds[seen.starts[j] : seen.starts[j + 1]], state.loadings[j]
    (k, n), count, order, ordered = room.means.shape, len(cuts), seen.order[j], room.ordered
    s2 = state.noise[j] + quadratic(room.covariance, row, room.direction)
    sd, starts, free, size = math.sqrt(s2), seen.bounds[j][: count + 2], np.empty(k, np.int64), 0
    for a in range(k):
        if state.mask[j, a]:
            source, target, free[size], size = room.means[a], room.design[size], a, size + 1
            for i in range(starts[-1]):
                target[i] = source[order[i]]
    for i in range(n):
        ordered[i] = 0.0
    for d in range(1, len(rows.design)):
        for i in range(n):
            ordered[i] += state.mean[d, j] / sd * rows.design[d, order[i]]
    theta, pull = np.empty(count + size), np.zeros(count + size)
    precision, weight = np.zeros((count + size, count + size)), s2 / state.loading_variance[j]
    for c in range(count):
        theta[c], precision[c, c] = cuts[c] / sd, s2 / prior.threshold_sd**2
    for a in range(size):
        theta[count + a], pull[count + a] = row[free[a]] / sd, prior.pull[j, free[a]] * sd
        for b in range(size):
            precision[count + a, count + b] = (
                weight * state.precision[state.view_of[j], free[a], free[b]]
            )
        precision[count + a, count + a] += s2 * state.ridge[j, free[a]]
    probit, trial = Sorted(starts, room.design, ordered, precision, pull), np.zeros(k)
    recoil = _SHORT_STEP if uniform(rng) < _SHORT_SHARE else seen.recoil[j]
    theta, log_ratio = propose(theta, probit, recoil, room.tails, rng)
    for a in range(size):
        trial[free[a]] = theta[count + a] * sd
    noise = s2 - quadratic(room.covariance, trial, room.direction)
    log_ratio += noise_log_prior(prior.noise, j, noise)
    moved = accept(log_ratio - noise_log_prior(prior.noise, j, state.noise[j]), rng)
    if moved:
        state.noise[j] = noise
        for c in range(count):
            cuts[c] = theta[c] * sd
        for a in range(k):
            row[a] = trial[a]
    draw_errors(room.tails[int(moved)], ordered[: starts[-1]], rng)
    for i in range(starts[-1], n):
        ordered[i] = normal(rng)
    errors, latent = room.errors, rows.columns[j]
    for i in range(n):
        errors[order[i]] = sd * ordered[i]
    for i in range(n):
        latent[i] = errors[i]
    add_fitted(latent, 1.0, j, rows, state, room)
    quadratic(room.covariance, row, room.direction)
    condition_on(room, 1.0 / s2)


@kernel
def update_latent(
    seen: Categories, rows: Rows, state: State, prior: Prior, passes: int, rng: Generator
) -> None:
    """Update each item that has thresholds so many times, and its latent responses in the rows."""
    room = make_room(len(state.base), rows.n)
    for _ in range(passes):
        set_moments(rows, state, room)
        # A user's prior can be so narrow that psi cannot give way to l.
        if len(prior.noise.table):
            _fix_scores(room, rng)
        for j in range(len(rows.columns)):
            if seen.starts[j] < seen.starts[j + 1]:
                take_out(j, rows, state, room)
                _update_item(j, seen, rows, state, prior, room, rng)
        shift_latent(seen.starts, rows, state, prior, rng)
        stretch_latent(seen.starts, rows.columns, state, prior, rng)
