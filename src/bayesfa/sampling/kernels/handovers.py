"""Handing a factor over between a buffet's own column and a column that borrows its loadings.

A factor can sit in either, but the states in between have too many entries to be visited. So this
move jumps, given the scores, and turns the factor against another column as it goes. All loadings
of the two are summed out. The column that borrows is the state's last one.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import kernel, leaf
from bayesfa.numerics.variates import gamma, normal, uniform
from bayesfa.sampling.kernels.scores import accept
from bayesfa.sampling.kernels.turns import (
    CERTAIN,
    Plane,
    draw_odds,
    fill_plane,
    new_plane,
    pair_evidence,
    redraw_pair,
    set_prior,
    turn_products,
    turned,
)
from bayesfa.sampling.kernels.types import State

# Weights so near the span of the other columns' cannot change alone.
LEAST_SQUARES = 1e-10
# A weight is proposed to be zero, and not to be, with at least this chance.
_LEAST_CHANCE = 0.05


class Lender(NamedTuple):
    """The prior of the column that borrows, given the others that do.

    Under `weights` w, its loadings are normal with means `means` w and variances `variances` times
    w' `free` w. `solver` is the pseudo-inverse of `means`. `log_odds` are those of each number of
    weights against none, and `weight_variance` is that of each.
    """

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    free: np.ndarray
    solver: np.ndarray
    log_odds: np.ndarray
    weight_variance: float


@leaf
def _log_normal(gap: float, variance: float) -> float:
    return -0.5 * (gap * gap / variance + math.log(2.0 * math.pi * variance))


@leaf
def _guess_weights(angle: float, plane: Plane, lender: Lender, guess: np.ndarray) -> None:
    """Fill in the weights that best give the first column's loadings, and their variances."""
    (c, s, aa, ab, bb), cross, squares = turned(angle, plane.gram), plane.cross, 0.0
    for i in range(len(lender.solver)):
        guess[0, i], guess[1, i] = 0.0, 0.0
        for j in range(len(lender.variances)):
            x, y = c * cross[0, j] + s * cross[1, j], c * cross[1, j] - s * cross[0, j]
            guess[0, i] += lender.solver[i, j] * (bb * x - ab * y) / (aa * bb - ab * ab)
            guess[1, i] += lender.solver[i, j] ** 2 * lender.variances[j]
        squares += guess[0, i] ** 2
    for i in range(len(lender.solver)):
        guess[1, i] *= squares


@leaf
def _chance_of_weight(mean: float, variance: float) -> float:
    return _LEAST_CHANCE + (1.0 - 2.0 * _LEAST_CHANCE) * mean**2 / (mean**2 + 4.0 * variance)


@leaf
def _propose_weights(guess: np.ndarray, weights: np.ndarray, rng: Generator) -> None:
    for i in range(len(weights)):
        is_on = uniform(rng) < _chance_of_weight(guess[0, i], guess[1, i])
        weights[i] = guess[0, i] + math.sqrt(guess[1, i]) * normal(rng) if is_on else 0.0


@leaf
def _as_borrowed(
    angle: float,
    weights: np.ndarray,
    guess: np.ndarray,
    lender: Lender,
    plane: Plane,
    noise: np.ndarray,
) -> float:
    """Return the log of the density over that of the proposal, if the first column borrows."""
    total, squares, count = 0.0, 0.0, 0
    for i in range(len(weights)):
        chance = _chance_of_weight(guess[0, i], guess[1, i])
        if weights[i] == 0.0:
            total -= math.log(1.0 - chance)
            continue
        count += 1
        total += _log_normal(weights[i], lender.weight_variance) - math.log(chance)
        total -= _log_normal(weights[i] - guess[0, i], guess[1, i])
        for other in range(len(weights)):
            squares += weights[i] * lender.free[i, other] * weights[other]
    if squares < LEAST_SQUARES:
        return math.nan
    for j in range(len(noise)):
        mean, precision = 0.0, 1.0 / (lender.variances[j] * squares)
        for i in range(len(weights)):
            mean += lender.means[j, i] * weights[i]
        plane.prior[0, 0, j], plane.prior[0, 1, j] = CERTAIN * math.sqrt(precision), precision
        plane.pulls[j] = precision * mean
        total -= 0.5 * precision * mean * mean + math.log(CERTAIN)
    return total + lender.log_odds[count] + pair_evidence(angle, plane, noise)


@leaf
def _as_own(angle: float, column: int, odds: float, plane: Plane, state: State) -> float:
    """Return the same if it is an own column, whose chance of an entry is proposed uniformly."""
    p, shape = len(state.noise), state.concentration[0] / (state.mask.shape[1] - 1)
    set_prior(0, odds, state.ridge[:, column], plane)
    for j in range(p):
        plane.pulls[j] = 0.0
    total = (shape - 1.0) * math.log(odds) - (shape - 1.0 + p) * math.log1p(odds)
    total += math.lgamma(shape + 1.0 + p) - math.lgamma(shape) - math.lgamma(1.0 + p)
    return total + pair_evidence(angle, plane, state.noise)


@leaf
def _partner(column: int, odds: np.ndarray, rng: Generator) -> int:
    """Pick another own column, by its chance of an entry, or return -1."""
    picked, total = -1, 0.0
    for other in range(len(odds) - 1):
        if other != column:
            chance = odds[other] / (1.0 + odds[other])
            total += chance
            if uniform(rng) * total < chance:
                picked = other
    return picked


@leaf
def _has_entries(column: int, mask: np.ndarray) -> bool:
    count = 0
    for j in range(len(mask)):
        count += mask[j, column]
    return count > 0


@kernel
def hand_over(
    ff: np.ndarray, fx: np.ndarray, lender: Lender, times: int, state: State, rng: Generator
) -> None:
    """Try so many times to move the last column into an empty own one, or an own one into it."""
    p, last, m = len(fx), len(ff) - 1, len(lender.weights)
    odds, plane = draw_odds(last, state, rng)[0], new_plane(np.zeros(p))
    guess, weights = np.empty((2, m)), np.empty(m)
    for _ in range(times):
        own, borrows = int(uniform(rng) * last), _has_entries(last, state.mask)
        other = _partner(own, odds, rng)
        if other < 0 or (borrows and _has_entries(own, state.mask)):
            continue
        angle = math.pi * (2.0 * uniform(rng) - 1.0) if uniform(rng) < 0.75 else 0.0
        source, target = (last, own) if borrows else (own, last)
        fill_plane(source, other, odds, (ff, fx), plane, state)
        _guess_weights(0.0 if borrows else angle, plane, lender, guess)
        if borrows:
            new_odds = 1.0 / uniform(rng) - 1.0
            old = _as_borrowed(0.0, lender.weights, guess, lender, plane, state.noise)
            new = _as_own(angle, own, new_odds, plane, state)
        else:
            new_odds = gamma(state.concentration[0] / last, rng) / gamma(1.0 + p, rng)
            _propose_weights(guess, weights, rng)
            old = _as_own(0.0, own, odds[own], plane, state)
            new = _as_borrowed(angle, weights, guess, lender, plane, state.noise)
        if not accept(new - old, rng):
            continue
        # A quarter turn puts the source's scores in the target's place.
        turn_products(target, source, 0.5 * math.pi, (ff, fx))
        turn_products(target, other, angle, (ff, fx))
        redraw_pair(target, other, angle, plane, state, rng)
        odds[own] = new_odds
        for j in range(p):
            state.mask[j, source], state.loadings[j, source] = False, 0.0
        for i in range(m):
            lender.weights[i] = 0.0 if borrows else weights[i]
