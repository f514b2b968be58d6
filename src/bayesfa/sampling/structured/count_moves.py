"""The moves of `kernels.poisson` in a structure, given a draw of the scores.

A count with a residual pair is left out, as the scores do not make it independent of its partner.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import kernel, leaf, routine
from bayesfa.numerics.variates import uniform
from bayesfa.sampling.kernels.count_scores import RowGroup, fit_item, renew_scores
from bayesfa.sampling.kernels.poisson import ROOM, CountModel, Counts, move_item
from bayesfa.sampling.structured.item_regression import condition, new_given, subtract_effects
from bayesfa.sampling.structured.moves import normal_prior, set_value
from bayesfa.sampling.structured.records import ROW, Grouped, Model, Position


@routine
def _row_group(
    g: int, counts: Counts, rows: Grouped, state: Position, scores: np.ndarray
) -> RowGroup:
    matrices, free, k = state.matrices, np.empty(len(counts.items), np.bool_), len(scores)
    for c in range(len(free)):
        free[c] = matrices.seen[g, counts.items[c]]
        for j in matrices.paired:
            free[c] &= j != counts.items[c]
    first, last, room = rows.bounds[g], rows.bounds[g + 1], np.empty((k, k))
    loadings, noise, effects = matrices.loadings[g], matrices.noise[g], matrices.effects[g]
    return RowGroup(first, last, loadings, noise, effects, free, scores, room)


@leaf
def _add_regressor(
    i: int, rows: Grouped, scores: np.ndarray, state: Position, model: Model, into: np.ndarray
) -> None:
    """Add by row how a loading or an effect moves its item's mean."""
    for t in range(model.parameters[i].start, model.parameters[i].stop):
        term = model.terms[t]
        source = scores[term.regressor] if term.variable < 0 else rows.design[term.regressor]
        for row in range(rows.bounds[term.group], rows.bounds[term.group + 1]):
            into[row] += term.weight * source[row]


@routine
def _normal_priors(own: np.ndarray, state: Position, model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Return the slope and the precision of the prior of these parameters."""
    slope, precision = np.empty(len(own)), np.zeros((len(own), len(own)))
    for a in range(len(own)):
        prior = model.parameters[own[a]]
        slope[a], precision[a, a] = normal_prior(own[a], model, state)
        for b in range(len(own) if prior.family == ROW else 0):
            other = model.parameters[own[b]]
            if other.family == ROW and other.link == prior.link:
                entry = state.precision[prior.in_view, own[a] - prior.link, own[b] - prior.link]
                precision[a, b] = entry / state.values[prior.multiple]
    return slope, precision


@kernel
def move_counts(
    counts: Counts, blocks: np.ndarray, rows: Grouped, state: Position, model: Model, rng: Generator
) -> None:
    """Move the scores, and each count's parameters in one of the groups, with the responses.

    By (count, group), `blocks` has the number of coefficients, the noise's parameter or 0 for no
    move, and then the coefficients.
    """
    matrices, values, r = state.matrices, state.values, rows.columns.shape[1]
    given, (n, _, k) = new_given(rows, matrices), matrices.loadings.shape
    scores, means = given.means[:k], np.empty((len(counts.items), r))
    subtract_effects(rows, matrices, given.residuals)
    for g in range(n):
        condition(g, -1, rows, matrices, given)
        group = _row_group(g, counts, rows, state, scores)
        for a in range(k):
            for b in range(k):
                group.covariance[a, b] = given.covariance[g, a, b]
        renew_scores(counts, group, rows.columns, rows.design, rng)
        for c in range(len(counts.items)):
            fit_item(counts.items[c], group, rows.design, means[c])
    room, sd, uses = np.empty((ROOM, r)), np.empty(r), np.empty(r)
    for c in range(len(counts.items)):
        j, block = counts.items[c], blocks[c, int(n * uniform(rng))]
        own, noise = block[2 : 2 + block[0]], block[1]
        if not noise:
            continue
        design, sigma = np.zeros((len(own), r)), math.sqrt(values[noise])
        for a in range(len(own)):
            _add_regressor(own[a], rows, scores, state, model, design[a])
        for g in range(n):
            for i in range(rows.bounds[g], rows.bounds[g + 1]):
                sd[i], uses[i] = math.sqrt(matrices.noise[g, j]), model.noise_at[g, j] == noise
        (slope, precision), z = _normal_priors(own, state, model), rows.columns[j]
        at = model.parameters[noise].link
        item = CountModel(z, means[c], sd, design, slope, precision, uses, sigma, model.noise, at)
        step = move_item(c, counts, item, room, rng)
        for a in range(len(own)):
            set_value(own[a], values[own[a]] + step[a], model, values, state.cells)
        set_value(noise, (sigma + step[len(own)]) ** 2, model, values, state.cells)
