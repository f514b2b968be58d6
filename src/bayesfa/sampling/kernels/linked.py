"""The update of counts and skewed items for the special sweeps."""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import kernel, leaf, routine
from bayesfa.numerics.dense import quadratic
from bayesfa.numerics.rows import Rows
from bayesfa.numerics.variates import uniform
from bayesfa.sampling.kernels.count_scores import RowGroup, fit_item, renew_scores
from bayesfa.sampling.kernels.latent import (
    Room,
    add_fitted,
    condition_on,
    make_room,
    set_moments,
    take_out,
)
from bayesfa.sampling.kernels.poisson import ROOM, CountModel, Counts, draw_responses, move_item
from bayesfa.sampling.kernels.skew import Skews, update_skew
from bayesfa.sampling.kernels.types import Prior, State


@leaf
def _set_all(vector: np.ndarray, value: float) -> None:
    for i in range(len(vector)):
        vector[i] = value


@routine
def _normal_prior(
    j: int, free: np.ndarray, state: State, prior: Prior
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slope and precision of the prior of item j's means and `free` loadings."""
    q, row, size = len(state.mean), state.loadings[j], len(state.mean) + len(free)
    slope, precision = np.empty(size), np.zeros((size, size))
    shared = state.precision[state.view_of[j]]
    for d in range(q):
        precision[d, d] = 1.0 / prior.mean_variance[d, j]
        slope[d] = (prior.mean_centre[d, j] - state.mean[d, j]) * precision[d, d]
    for a in range(len(free)):
        slope[q + a], precision[q + a, q + a] = prior.pull[j, free[a]], state.ridge[j, free[a]]
        for b in range(len(free)):
            precision[q + a, q + b] += shared[free[a], free[b]] / state.loading_variance[j]
            slope[q + a] -= precision[q + a, q + b] * row[free[b]]
    return slope, precision


@routine
def _move_counts(
    counts: Counts, group: RowGroup, rows: Rows, state: State, prior: Prior, rng: Generator
) -> None:
    (q, n), k = rows.design.shape, len(state.base)
    room, design, free = np.empty((ROOM, n)), np.empty((q + k, n)), np.empty(k, np.int64)
    mean, sd, uses, precisions = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    _set_all(uses, 1.0)
    for d in range(q):
        for i in range(n):
            design[d, i] = rows.design[d, i]
    for c in range(len(counts.items)):
        j, size, moves = counts.items[c], 0, int(counts.effort[c] + uniform(rng))
        if not moves:
            continue
        for a in range(k):
            if state.mask[j, a]:
                for i in range(n):
                    design[q + size, i] = group.scores[a, i]
                free[size], size = a, size + 1
        z, own = rows.columns[j], design[: q + size]
        fit_item(j, group, rows.design, mean)
        for move in range(moves):
            if move:
                _set_all(precisions, 1.0 / state.noise[j])
                draw_responses(c, counts, z, mean, precisions, room, rng)
            sigma = math.sqrt(state.noise[j])
            slope, precision = _normal_prior(j, free[:size], state, prior)
            _set_all(sd, sigma)
            item = CountModel(z, mean, sd, own, slope, precision, uses, sigma, prior.noise, j)
            step = move_item(c, counts, item, room, rng)
            for d in range(q):
                state.mean[d, j] += step[d]
            for a in range(size):
                state.loadings[j, free[a]] += step[q + a]
            state.noise[j] = (sigma + step[q + size]) ** 2


@routine
def _draw_scores(counts: Counts, rows: Rows, state: State, room: Room, rng: Generator) -> RowGroup:
    free, loadings, noise = np.empty(len(counts.items), np.bool_), state.loadings, state.noise
    for c in range(len(free)):
        free[c] = True
    group = RowGroup(0, rows.n, loadings, noise, state.mean, free, room.means, room.covariance)
    renew_scores(counts, group, rows.columns, rows.design, rng)
    return group


@routine
def _update_responses(
    counts: Counts, skews: Skews, rows: Rows, state: State, room: Room, rng: Generator
) -> None:
    """Update each item's responses in its regression on the other items, as `latent` does."""
    values, m, n_counts = state.values, len(skews.items), len(counts.items)
    mean, precision, spare = np.empty(rows.n), np.empty(rows.n), np.empty((ROOM, rows.n))
    for c in range(n_counts + m):
        s = c - n_counts
        j = counts.items[c] if s < 0 else skews.items[s]
        take_out(j, rows, state, room)
        s2 = state.noise[j] + quadratic(room.covariance, state.loadings[j], room.direction)
        _set_all(precision, 1.0 / s2)
        _set_all(mean, 0.0)
        add_fitted(mean, 1.0, j, rows, state, room)
        z = rows.columns[j]
        if s < 0:
            draw_responses(c, counts, z, mean, precision, spare, rng)
        else:
            skew, tail = len(values) - 2 * m + s, len(values) - m + s
            values[skew], values[tail] = update_skew(
                s, skews, (values[skew], values[tail]), z, mean, precision, spare[0], rng
            )
        for i in range(rows.n):
            room.errors[i] = z[i] - mean[i]
        condition_on(room, 1.0 / s2)


@kernel
def update_links(
    counts: Counts, skews: Skews, rows: Rows, state: State, prior: Prior, rng: Generator
) -> None:
    """Update these items and their responses in the rows.

    The skews and then their tails are the last of the state's values.
    """
    room = make_room(len(state.base), rows.n)
    set_moments(rows, state, room)
    _update_responses(counts, skews, rows, state, room, rng)
    if len(counts.items):
        _move_counts(counts, _draw_scores(counts, rows, state, room, rng), rows, state, prior, rng)
