"""A draw of the scores, and a move of them that carries the counts' responses along.

Counts that vary little beyond Poisson's have responses that pin the scores, and are pinned by
them. So the scores move while the e of `poisson` stays fixed.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import routine, row_leaf, row_routine
from bayesfa.numerics.dense import invert, root
from bayesfa.numerics.products import add_rows
from bayesfa.numerics.tails import log
from bayesfa.numerics.variates import exponential, normal
from bayesfa.sampling.kernels.poisson import Counts, rate_of

# The move is worth its time if the responses hold this share of what is known of the scores,
# beyond what the counts themselves say. That is about the scores' autocorrelation without it.
_PINNED = 0.75
# Roughly what a zero tells of its log rate, as a count.
_ZERO = 0.2


class RowGroup(NamedTuple):
    """The rows from `first` to `last`, and their law. The counts that are not `free` stay put.

    `scores` is by (factor, row) for all rows, and `covariance` is theirs given all responses.
    """

    first: int
    last: int
    loadings: np.ndarray
    noise: np.ndarray
    effects: np.ndarray
    free: np.ndarray
    scores: np.ndarray
    covariance: np.ndarray


@row_routine
def fit_item(j: int, group: RowGroup, design: np.ndarray, mean: np.ndarray) -> None:
    """Write the mean of item j's response in the group's rows, given the scores."""
    own, effects = mean[group.first : group.last], np.empty(len(design))
    for d in range(len(design)):
        effects[d] = group.effects[d, j]
    for i in range(len(own)):
        own[i] = 0.0
    add_rows(own, effects, design, group.first)
    add_rows(own, group.loadings[j], group.scores, group.first)


@row_leaf
def _are_pinned(counts: Counts, group: RowGroup) -> bool:
    pinned, total = 0.0, 1.0 * len(group.covariance)
    for c in range(len(counts.items)):
        j, y, kappas = counts.items[c], counts.y[c][group.first : group.last], 0.0
        for i in range(len(y) if group.free[c] else 0):
            kappas += 1.0 / (1.0 + counts.scale[c] ** 2 * group.noise[j] * (y[i] + _ZERO))
        for loading in group.loadings[j]:
            pinned += loading**2 / group.noise[j] * kappas / len(y)
            total += loading**2 / group.noise[j]
    return pinned > _PINNED * total


@row_leaf
def _add_counts(
    a: int,
    counts: Counts,
    group: RowGroup,
    columns: np.ndarray,
    errors: np.ndarray,
    steps: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add by row the counts' log density, slope and curvature, after these steps on factor a."""
    first, heights, slopes, bends = group.first, sums[0], sums[1], sums[2]
    for c in range(len(counts.items)):
        j, scale = counts.items[c], counts.scale[c]
        loading, noise = group.loadings[j, a], group.noise[j]
        y, base, z, own = counts.y[c][first:], counts.base[c][first:], columns[j][first:], errors[c]
        for i in range(len(steps) if group.free[c] and loading != 0.0 else 0):
            carried = loading / (1.0 + scale * scale * noise * y[i])
            left, shift = loading - carried, scale * carried * steps[i]
            rate, error = rate_of(base[i] + scale * z[i] + shift), own[i] - left * steps[i]
            heights[i] += y[i] * shift - rate - 0.5 * error * error / noise
            slopes[i] += scale * carried * (y[i] - rate) + left * error / noise
            bends[i] += (scale * carried) ** 2 * rate + left * left / noise


@row_routine
def _move_factor(
    a: int,
    counts: Counts,
    group: RowGroup,
    columns: np.ndarray,
    errors: np.ndarray,
    rest: tuple[np.ndarray, np.ndarray],
    rng: Generator,
) -> None:
    """Make a Newton proposal for each row's score. `rest` is all else's slope and precision."""
    (pull, precision), first, n = rest, group.first, group.last - group.first
    steps, sums, fresh = np.zeros(n), np.empty((2, 3, n)), np.empty((2, n))
    for i in range(n):
        fresh[0, i], fresh[1, i] = normal(rng), exponential(rng)
    for turn in range(2):
        own = sums[turn]
        for i in range(n):
            own[0, i] = steps[i] * (pull[a, i] - 0.5 * precision[a, a] * steps[i])
            own[1, i], own[2, i] = pull[a, i] - precision[a, a] * steps[i], precision[a, a]
        _add_counts(a, counts, group, columns, errors, steps, own)
        for i in range(0 if turn else n):
            steps[i] = (own[1, i] + math.sqrt(own[2, i]) * fresh[0, i]) / own[2, i]
    old, new = sums[0], sums[1]
    for i in range(n):
        back = (steps[i] * new[2, i] + new[1, i]) ** 2 / new[2, i]
        gain = new[0, i] - old[0, i] + 0.5 * (log(new[2, i] / old[2, i]) + fresh[0, i] ** 2 - back)
        steps[i] = steps[i] if gain > -fresh[1, i] else 0.0
        group.scores[a, first + i] += steps[i]
    for b in range(len(pull)):
        for i in range(n):
            pull[b, i] -= precision[a, b] * steps[i]
    for c in range(len(counts.items)):
        j, y = counts.items[c], counts.y[c][first:]
        loading, ratio = group.loadings[j, a], counts.scale[c] ** 2 * group.noise[j]
        z, error = columns[j][first:], errors[c]
        for i in range(n if group.free[c] and loading != 0.0 else 0):
            carried = loading * steps[i] / (1.0 + ratio * y[i])
            z[i], error[i] = z[i] + carried, error[i] + carried - loading * steps[i]


@routine
def renew_scores(
    counts: Counts, group: RowGroup, columns: np.ndarray, design: np.ndarray, rng: Generator
) -> None:
    """Turn the means of the scores into a draw, and move that with the counts' responses."""
    k, first, n = len(group.covariance), group.first, group.last - group.first
    lower, fresh, away = root(group.covariance), np.empty((k, n)), np.zeros((k, n))
    for a in range(k):
        for i in range(n):
            fresh[a, i] = normal(rng)
        add_rows(away[a], lower[a, : a + 1], fresh, np.int64(0))
        for i in range(n):
            group.scores[a, first + i] += away[a, i]
    if not _are_pinned(counts, group):
        return
    # All else is the scores' density given every response, less what the free counts add to that.
    precision, pull, weights = invert(group.covariance), np.zeros((k, n)), np.empty(k)
    for a in range(k):
        for b in range(k):
            weights[b] = -precision[a, b]
        add_rows(pull[a], weights, away, np.int64(0))
    errors, mean = np.empty((len(counts.items), n)), np.empty(group.last)
    is_loaded = np.zeros(k, np.bool_)
    for c in range(len(counts.items)):
        j = counts.items[c]
        fit_item(j, group, design, mean)
        for i in range(n):
            errors[c, i] = columns[j, first + i] - mean[first + i]
        for a in range(k if group.free[c] else 0):
            weights[0] = -group.loadings[j, a] / group.noise[j]
            is_loaded[a] |= weights[0] != 0.0
            add_rows(pull[a], weights[:1], errors[c:], np.int64(0))
            for b in range(k):
                precision[a, b] += weights[0] * group.loadings[j, b]
    for a in range(k):
        if is_loaded[a]:
            _move_factor(a, counts, group, columns, errors, (pull, precision), rng)
