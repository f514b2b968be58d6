"""Turning a factor towards another, where enough loadings are free to allow it.

Factor a becomes (f_a - t f_b) / s, with s its SD, and the loadings on b that are not zero gain t
times those on a. If none were zero the likelihood would not change, so item by item a chain would
cross this ridge slowly. The zeros keep each step short, so steps must alternate with switches.
Given a draw of the scores both are cheap, since the likelihood is then normal in the loadings.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import leaf, routine
from bayesfa.numerics.dense import inner
from bayesfa.numerics.lanes import padded
from bayesfa.numerics.products import add_outer, dot, with_padding
from bayesfa.numerics.variates import normal
from bayesfa.sampling.kernels.scores import accept, draw_scores
from bayesfa.sampling.structured.item_regression import condition
from bayesfa.sampling.structured.linear import add_noise_covariance
from bayesfa.sampling.structured.moves import Evidence, normal_variance, set_value
from bayesfa.sampling.structured.records import Model, Position
from bayesfa.sampling.structured.selection import pivot

# The rounds of turns and switches for one draw of the scores.
ROUNDS = 12


class GivenScores(NamedTuple):
    """F'F, the residuals' precision P, and the log-likelihood's slopes by (factor, item).

    The rest is room for a change u of one factor's loadings, and for P u. All but F'F are padded.
    """

    ff: np.ndarray
    precision: np.ndarray
    slopes: np.ndarray
    change: np.ndarray
    pulled: np.ndarray


@routine
def _given_scores(state: Position, evidence: Evidence, rng: Generator) -> GivenScores:
    """Draw the scores of the only group."""
    given, loadings = evidence.given, state.matrices.loadings[0]
    (p, k), wide = loadings.shape, padded(len(loadings))
    condition(0, -1, evidence.rows, state.matrices, given)
    scores, covariance = with_padding(given.means[:k]), np.empty((k, k))
    for a in range(k):
        for b in range(k):
            covariance[a, b] = given.covariance[0, a, b]
    ff = draw_scores(scores, covariance, int(given.n[0]), rng)
    cross, fitted = inner(given.residuals, scores), inner(loadings, ff)
    precision, slopes = np.zeros((p, wide)), np.zeros((k, wide))
    add_noise_covariance(0, state.matrices, precision)
    for j in range(p):
        pivot(precision, j)
    for j in range(p):
        for i in range(p):
            precision[j, i] = -precision[j, i]
        for a in range(k):
            cross[j, a] -= fitted[j, a]
        add_outer(slopes, cross[j], precision[j], 1.0)
    return GivenScores(ff, precision, slopes, np.zeros(wide), np.zeros(wide))


@leaf
def _switch(
    j: int, b: int, scores: GivenScores, model: Model, state: Position, rng: Generator
) -> None:
    """Propose to switch a searched loading, with its size integrated out."""
    i, values = model.loading_at[j, b], state.values
    information, slab = scores.precision[j, j] * scores.ff[b, b], normal_variance(i, model, values)
    old, share = values[i], values[model.parameters[i].share]
    slope, precision = scores.slopes[b, j] + information * old, information + 1.0 / slab
    log_odds = math.log(share / ((1.0 - share) * math.sqrt(precision * slab)))
    log_odds += 0.5 * slope**2 / precision
    if accept(-log_odds if old else log_odds, rng):
        new = 0.0 if old else slope / precision + normal(rng) / math.sqrt(precision)
        add_outer(scores.slopes, scores.ff[b], scores.precision[j], old - new)
        set_value(i, new, model, values, state.cells)


@leaf
def _parabola(
    a: int, b: int, scores: GivenScores, model: Model, state: Position
) -> tuple[float, float]:
    """Return the slope and the curvature in t of the likelihood and of the prior of column b.

    The zeros of that column cannot gain t u, which writes u and P u.
    """
    loadings, change, pulled = state.matrices.loadings[0], scores.change, scores.pulled
    slope, curvature = 0.0, 0.0
    for j in range(len(pulled)):
        pulled[j] = 0.0
    for j in range(len(loadings)):
        i, x = model.loading_at[j, b], loadings[j, a]
        change[j] = 0.0 if loadings[j, b] else x
        if loadings[j, b]:
            weight = x / normal_variance(i, model, state.values)
            slope -= weight * (loadings[j, b] - model.parameters[i].first)
            curvature += weight * x
        elif x:
            for at in range(len(pulled)):
                pulled[at] += x * scores.precision[j, at]
    return slope - dot(change, scores.slopes[b]), curvature + scores.ff[b, b] * dot(change, pulled)


@leaf
def _stretch_log_ratio(a: int, s: float, model: Model, state: Position) -> float:
    """Return the log prior ratio of column a, with the Jacobian of all that changes.

    The way back has t' = -t / s, and a curvature that has grown by s^2.
    """
    loadings, total, power = state.matrices.loadings[0], 0.0, -len(model.link_at) - 1.0
    for j in range(len(loadings)):
        if loadings[j, a]:
            i, change = model.loading_at[j, a], (s - 1.0) * loadings[j, a]
            away = loadings[j, a] - model.parameters[i].first
            total -= change * (away + 0.5 * change) / normal_variance(i, model, state.values)
            power += 1.0
    return total + power * math.log(s)


@leaf
def _turn(
    a: int, b: int, scores: GivenScores, model: Model, state: Position, rng: Generator
) -> None:
    """Propose t from its parabola, and accept it on what that leaves out."""
    values, cells, links = state.values, state.cells, state.matrices.links[0]
    slope, curvature = _parabola(a, b, scores, model, state)
    t = slope / curvature + normal(rng) / math.sqrt(curvature)
    s = math.sqrt(1.0 - 2.0 * t * links[a, b] + t * t)
    if not accept(_stretch_log_ratio(a, s, model, state), rng):
        return
    loadings, ff, slopes = state.matrices.loadings[0], scores.ff, scores.slopes
    add_outer(slopes, ff[b], scores.pulled, t)
    for j in range(len(loadings)):
        x, slopes[a, j] = loadings[j, a], (slopes[a, j] - t * slopes[b, j]) / s
        if x:
            set_value(model.loading_at[j, a], s * x, model, values, cells)
        if x and loadings[j, b]:
            set_value(model.loading_at[j, b], loadings[j, b] + t * x, model, values, cells)
    ff[a, a] = (ff[a, a] - 2.0 * t * ff[a, b] + t * t * ff[b, b]) / (s * s)
    for c in range(len(links)):
        if c != a:
            ff[a, c] = ff[c, a] = (ff[a, c] - t * ff[b, c]) / s
            link = (links[a, c] - t * links[b, c]) / s
            set_value(model.link_at[a, c], link, model, values, cells)


@routine
def turn_factors(model: Model, state: Position, evidence: Evidence, rng: Generator) -> None:
    """Turn each factor towards each other one, and switch the searched loadings, several times."""
    k = len(model.link_at)
    if not k:
        return
    scores = _given_scores(state, evidence, rng)
    for _ in range(ROUNDS):
        for b in range(k):
            for a in range(k):
                if a != b:
                    _turn(a, b, scores, model, state, rng)
            for j in range(len(model.loading_at)):
                if model.parameters[model.loading_at[j, b]].share:
                    _switch(j, b, scores, model, state, rng)
