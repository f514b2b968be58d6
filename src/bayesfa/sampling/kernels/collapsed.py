"""The row-wise update of the loadings, with the scores integrated out.

Given the other items, the scores have means M and covariance V, so item j is a linear
regression on M with coefficients l and variance s2 = psi + l'V l. The map from (l, psi) to
(l, s2) has Jacobian 1, so conjugate proposals need only be corrected for the prior of psi.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import leaf, routine, row_leaf
from bayesfa.numerics.dense import inner, quadratic, solve_lower, solve_upper
from bayesfa.sampling.kernels.scores import (
    Block,
    accept,
    draw_noise,
    factor_free_block,
    score_moments,
)
from bayesfa.sampling.kernels.types import Prior, State, noise_log_prior

# Taking an item out divides by psi / s2. Below this, too few digits would be left.
_SMALLEST_SHARE = 1e-4
# Proposing on the far side of the conditional mean (Adler 1981) about halves the sweeps needed.
_RECOIL = -0.35
# The exponential of more than this would overflow.
_LARGEST_EXPONENT = 600.0


class Moments(NamedTuple):
    """M, V and M'M."""

    means: np.ndarray
    covariance: np.ndarray
    gram: np.ndarray


class Item(NamedTuple):
    """Room for the item in hand: l, a proposal for it, V l, M'x, and e = x - M l."""

    row: np.ndarray
    trial: np.ndarray
    direction: np.ndarray
    mx: np.ndarray
    errors: np.ndarray
    block: Block


@row_leaf
def _errors(residuals: np.ndarray, j: int, means: np.ndarray, item: Item) -> float:
    """Write e, and return e'e."""
    errors, squares = item.errors, 0.0
    for i in range(len(errors)):
        errors[i] = residuals[j, i]
    for a in range(len(means)):
        loading = item.row[a]
        if loading != 0.0:
            for i in range(len(errors)):
                errors[i] -= loading * means[a, i]
    for i in range(len(errors)):
        squares += errors[i] ** 2
    return squares


@row_leaf
def _project(residuals: np.ndarray, j: int, given: Moments, mx: np.ndarray) -> None:
    """Write M'x_j."""
    for a in range(len(mx)):
        total = 0.0
        for i in range(residuals.shape[1] if given.gram[a, a] != 0.0 else 0):
            total += given.means[a, i] * residuals[j, i]
        mx[a] = total


@row_leaf
def _condition(given: Moments, item: Item, squares: float, weight: float) -> None:
    """Add the item to the moments: M += w e d', V -= w d d'. A negative w takes it out."""
    (means, covariance, gram), direction, cross = given, item.direction, item.block.vector
    k, r = means.shape
    for a in range(k):
        total, gain = 0.0, weight * direction[a]
        # An empty column of the mask has scores with mean zero.
        for i in range(r if gain != 0.0 or gram[a, a] != 0.0 else 0):
            total += means[a, i] * item.errors[i]
            means[a, i] += gain * item.errors[i]
        cross[a] = total + 0.5 * squares * gain
    for a in range(k):
        gain, other = weight * direction[a], weight * cross[a]
        for b in range(k):
            covariance[a, b] -= gain * direction[b]
            gram[a, b] += gain * cross[b] + other * direction[b]


@leaf
def _flip_entries(
    j: int,
    given: Moments,
    item: Item,
    sizes: np.ndarray,
    state: State,
    prior: Prior,
    rng: Generator,
) -> None:
    """Draw each mask entry of a buffet with its weight integrated out, at fixed s2."""
    (p, k), mask, ridge, (_, covariance, gram) = state.mask.shape, state.mask, state.ridge, given
    row, direction, fitted, noise = item.row, item.direction, item.block.vector, state.noise
    s2, strength = noise[j] + quadratic(covariance, row, direction), state.concentration[0] / k
    quadratic(gram, row, fitted)
    for a in range(k):
        others = sizes[a] - mask[j, a]
        variance = 1.0 / (gram[a, a] / s2 + ridge[j, a])
        centre = variance * (item.mx[a] + gram[a, a] * row[a] - fitted[a]) / s2
        odds = (others + strength) / (p - others) * math.sqrt(variance * ridge[j, a])
        odds *= math.exp(min(0.5 * centre * centre / variance, _LARGEST_EXPONENT))
        on = rng.random() * (1.0 + odds) < odds
        if not (on or mask[j, a]):
            continue
        weight = centre + math.sqrt(variance) * rng.standard_normal() if on else 0.0
        step = weight - row[a]
        proposal = noise[j] - step * (2.0 * direction[a] + step * covariance[a, a])
        log_ratio = noise_log_prior(prior.noise, j, proposal)
        if accept(log_ratio - noise_log_prior(prior.noise, j, noise[j]), rng):
            noise[j], row[a], mask[j, a], sizes[a] = proposal, weight, on, others + on
            for b in range(k):
                direction[b] += step * covariance[a, b]
                fitted[b] += step * gram[a, b]


@leaf
def _update_row(
    j: int, given: Moments, item: Item, state: State, prior: Prior, rng: Generator
) -> float:
    """Update l at fixed s2, by a proposal that is reversible under its conditional. Return s2."""
    (free, lower, vector), row, trial = item.block, item.row, item.trial
    s2 = state.noise[j] + quadratic(given.covariance, row, item.direction)
    size = factor_free_block(j, given.gram, s2, state, item.block)
    for a in range(size):
        vector[a] = (1.0 - _RECOIL) * (item.mx[free[a]] / s2 + prior.pull[j, free[a]])
    solve_lower(lower, vector, size)
    for a in range(size):
        vector[a] += math.sqrt(1.0 - _RECOIL**2) * rng.standard_normal()
    solve_upper(lower, vector, size)
    for a in range(size):
        trial[free[a]] = vector[a] + _RECOIL * row[free[a]]
    proposal = s2 - quadratic(given.covariance, trial, vector)
    log_ratio = noise_log_prior(prior.noise, j, proposal)
    if accept(log_ratio - noise_log_prior(prior.noise, j, state.noise[j]), rng):
        state.noise[j] = proposal
        for a in range(len(row)):
            row[a], item.direction[a] = trial[a], vector[a]
    return s2


@routine
def _moments(residuals: np.ndarray, state: State) -> Moments:
    means, covariance = score_moments(residuals, state)
    return Moments(means, covariance, inner(means, means))


@routine
def update_items(
    residuals: np.ndarray,
    n: int,
    state: State,
    prior: Prior,
    sizes: np.ndarray | None,
    rng: Generator,
) -> Moments:
    """Update every item in turn, and return the moments given them all.

    With the `sizes` of a buffet's columns, the mask is updated too. With None, that part is not
    even compiled.
    """
    (p, r), k, loadings, noise = residuals.shape, len(state.base), state.loadings, state.noise
    block = Block(np.empty(k, np.int64), np.empty((k, k)), np.empty(k))
    item = Item(np.empty(k), np.empty(k), np.empty(k), np.empty(k), np.empty(r), block)
    given = _moments(residuals, state)
    for j in range(p):
        for a in range(k):
            item.row[a], loadings[j, a], item.trial[a] = loadings[j, a], 0.0, 0.0
        left = noise[j] - quadratic(given.covariance, item.row, item.direction)
        if left > _SMALLEST_SHARE * noise[j]:
            _condition(given, item, _errors(residuals, j, given.means, item), -1.0 / left)
        else:
            given = _moments(residuals, state)
        _project(residuals, j, given, item.mx)
        if sizes is not None:
            _flip_entries(j, given, item, sizes, state, prior, rng)
        explained = _update_row(j, given, item, state, prior, rng) - noise[j]
        squares = _errors(residuals, j, given.means, item)
        noise[j] = draw_noise(prior.noise, j, noise[j], (float(n), squares, explained), rng)
        for a in range(k):
            loadings[j, a] = item.row[a]
        _condition(given, item, squares, 1.0 / (noise[j] + explained))
    return given
