"""The row-wise update of the loadings, with the scores integrated out.

Given the other items, the scores have means M and covariance V, so item j is a linear
regression on M with coefficients l and variance s2 = psi + l'V l. The map from (l, psi) to
(l, s2) has Jacobian 1, so conjugate proposals need only be corrected for the prior of psi.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import leaf, routine
from bayesfa.numerics.dense import inner, quadratic, solve_lower, solve_upper
from bayesfa.numerics.products import add_outer, dot, multiply, pivot, subtract_rows
from bayesfa.sampling.kernels.pairs import column_sizes
from bayesfa.sampling.kernels.scores import (
    RECOIL,
    Block,
    accept,
    draw_noise,
    factor_free_block,
    score_moments,
)
from bayesfa.sampling.kernels.types import NoisePrior, Prior, State, noise_log_prior

# Taking an item out divides by psi / s2. Below this, too few digits would be left.
_SMALLEST_SHARE = 1e-4
# A buffet on few items creeps along ridges between its many columns. A long recoil, kept up over
# several passes, follows them. With more items, the data leave no such ridges.
_LONG_RECOIL, _PASSES, _FEW_ITEMS = -0.9, 3, 60


class Moments(NamedTuple):
    """M, V and M'M."""

    means: np.ndarray
    covariance: np.ndarray
    gram: np.ndarray


class Item(NamedTuple):
    """Room for the item in hand: l, a proposal for it, V l, M'x, M'e and e = x - M l."""

    row: np.ndarray
    trial: np.ndarray
    direction: np.ndarray
    mx: np.ndarray
    me: np.ndarray
    errors: np.ndarray


class Choice(NamedTuple):
    """Room for a row's mask: its regression table, one row of that, and the mask before."""

    table: np.ndarray
    line: np.ndarray
    before: np.ndarray


def buffet_passes(n_items: int) -> int:
    """Return how often one sweep of a buffet updates each item."""
    return _PASSES if n_items <= _FEW_ITEMS else 1


@leaf
def _condition(given: Moments, item: Item, squares: float, weight: float) -> None:
    """Add the item to the moments: M += w e d', V -= w d d'. A negative w takes it out."""
    (means, covariance, gram), direction, me = given, item.direction, item.me
    add_outer(means, direction, item.errors, weight)
    for a in range(len(me)):
        me[a] += 0.5 * squares * weight * direction[a]
    for a in range(len(me)):
        gain, other = weight * direction[a], weight * me[a]
        # An empty column of the mask has scores with mean zero.
        for b in range(len(me) if gain != 0.0 or other != 0.0 else 0):
            covariance[a, b] -= gain * direction[b]
            gram[a, b] += gain * me[b] + other * direction[b]


@leaf
def take_out(residuals: np.ndarray, j: int, given: Moments, item: Item, weight: float) -> None:
    """Take item j out of the moments, with w = -1 / (psi - l'V l), and write M'x for the rest."""
    row, trial, direction, mx, me, errors = item
    squares = subtract_rows(residuals, j, given.means, row, errors)
    multiply(given.means, errors, me)
    # The errors grow by one factor, so M'x = M'e + M'M l needs no further pass over the rows.
    growth = 1.0 - weight * dot(row, direction)
    for a in range(len(row)):
        trial[a] = growth * (me[a] + weight * squares * direction[a])
    _condition(given, item, squares, weight)
    quadratic(given.gram, row, mx)
    for a in range(len(row)):
        mx[a] += trial[a]


@leaf
def put_back(given: Moments, item: Item, squares: float, s2: float) -> None:
    """Add the item to the moments, given its errors and their sum of squares."""
    quadratic(given.gram, item.row, item.me)
    for a in range(len(item.me)):
        item.me[a] = item.mx[a] - item.me[a]
    _condition(given, item, squares, 1.0 / s2)


@leaf
def _regress(
    j: int, gram: np.ndarray, item: Item, s2: float, state: State, pull: np.ndarray, block: Block
) -> int:
    """Factor the precision C C' of item j's free loadings, and write C' times their mean."""
    size, (free, lower, vector) = factor_free_block(j, gram, s2, state, block), block
    for a in range(size):
        vector[a] = item.mx[free[a]] / s2 + pull[j, free[a]]
    solve_lower(lower, vector, size)
    return size


@leaf
def _standardise(block: Block, size: int, item: Item) -> None:
    """Write l's standard scores under its conditional as the trial, with NaN where not free."""
    (free, lower, vector), row, trial = block, item.row, item.trial
    for a in range(len(row)):
        trial[a] = math.nan
    for a in range(size):
        total = -vector[a]
        for b in range(a, size):
            total += lower[b, a] * row[free[b]]
        trial[free[a]] = total


@leaf
def _propose(block: Block, size: int, trial: np.ndarray, recoil: float, rng: Generator) -> None:
    """Turn standard scores into a proposal for l that is reversible under its conditional.

    The scores are standard normal whatever the mask, so they carry over to a new one.
    """
    (free, lower, vector), spread = block, math.sqrt(1.0 - recoil * recoil)
    for a in range(size):
        old, fresh = trial[free[a]], rng.standard_normal()
        vector[a] += fresh if math.isnan(old) else recoil * old + spread * fresh
    solve_upper(lower, vector, size)
    for a in range(len(trial)):
        trial[a] = 0.0
    for a in range(size):
        trial[free[a]] = vector[a]


@leaf
def flip_entries(
    j: int,
    regression: tuple[np.ndarray, np.ndarray, float],
    sizes: np.ndarray,
    state: State,
    choice: Choice,
    rng: Generator,
) -> bool:
    """Try to flip each entry of a buffet's row, with all the row's weights integrated out.

    The regression is M'M, M'x and s2. Returns whether any entry changed.
    """
    (gram, mx, s2), (table, line, before), mask, ridge = regression, choice, state.mask, state.ridge
    (p, k), changed = mask.shape, False
    for a in range(k):
        for b in range(k):
            table[a, b] = gram[a, b] / s2
        table[a, a] += ridge[j, a]
        table[a, k], before[a] = mx[a] / s2, mask[j, a]
    for a in range(k):
        if mask[j, a]:
            pivot(table, a, line)
    # A scan in a random direction is reversible, as the correction for psi requires.
    backwards, strength = rng.random() < 0.5, state.concentration[0] / k
    for step in range(k):
        a = k - 1 - step if backwards else step
        others = sizes[a] - before[a]
        odds = (others + strength) / (p - others) * math.sqrt(ridge[j, a])
        ratio = math.exp(0.5 * table[a, k] * table[a, k] / table[a, a])
        if rng.random() * math.sqrt(abs(table[a, a])) < ratio * (1 / odds if mask[j, a] else odds):
            pivot(table, a, line)
            mask[j, a], changed = not mask[j, a], True
    return changed


@leaf
def _settle_mask(
    j: int, moved: bool, mask: np.ndarray, before: np.ndarray, sizes: np.ndarray
) -> None:
    for a in range(len(sizes)):
        if not moved:
            mask[j, a] = before[a] > 0.0
        sizes[a] += mask[j, a] - before[a]


@leaf
def _decide(
    j: int,
    s2: float,
    given: Moments,
    item: Item,
    noise: np.ndarray,
    prior: NoisePrior,
    rng: Generator,
) -> bool:
    """Accept or reject the trial, which leaves psi = s2 - l'V l."""
    proposal = s2 - quadratic(given.covariance, item.trial, item.me)
    if not accept(noise_log_prior(prior, j, proposal) - noise_log_prior(prior, j, noise[j]), rng):
        return False
    noise[j] = proposal
    for a in range(len(item.row)):
        item.row[a], item.direction[a] = item.trial[a], item.me[a]
    return True


@leaf
def _pass_over_items(
    steps: tuple[int, int, float],
    data: tuple[np.ndarray, int, Moments],
    state: State,
    priors: tuple[NoisePrior, np.ndarray, np.ndarray],
    rooms: tuple[Item, Block, Choice],
    rng: Generator,
) -> int:
    """Update items in turn, until the moments must be made anew. Return the step reached.

    `steps` holds the first, the end and the recoil. Unless the first is -1, the moments lack
    its item, whose loadings are in hand. The buffet's `sizes` may be empty.
    """
    (first, end, recoil), (residuals, n, given), (noise_prior, pull, sizes) = steps, data, priors
    (item, block, choice), loadings, noise = rooms, state.loadings, state.noise
    row, direction = item.row, item.direction
    for step in range(max(first, 0), end):
        j, weight = step % len(noise), 0.0
        if step != first:
            for a in range(len(row)):
                row[a], loadings[j, a] = loadings[j, a], 0.0
            left = noise[j] - quadratic(given.covariance, row, direction)
            if not left > _SMALLEST_SHARE * noise[j]:
                return step
            weight = -1.0 / left
        take_out(residuals, j, given, item, weight)
        s2 = noise[j] + quadratic(given.covariance, row, direction)
        size = _regress(j, given.gram, item, s2, state, pull, block)
        _standardise(block, size, item)
        if len(sizes) and flip_entries(j, (given.gram, item.mx, s2), sizes, state, choice, rng):
            size = _regress(j, given.gram, item, s2, state, pull, block)
        _propose(block, size, item.trial, recoil, rng)
        moved = _decide(j, s2, given, item, noise, noise_prior, rng)
        _settle_mask(j, moved, state.mask, choice.before, sizes)
        explained = dot(row, direction)
        squares = subtract_rows(residuals, j, given.means, row, item.errors)
        noise[j] = draw_noise(noise_prior, j, noise[j], (float(n), squares, explained), rng)
        for a in range(len(row)):
            loadings[j, a] = row[a]
        put_back(given, item, squares, noise[j] + explained)
    return end


@routine
def update_items(
    residuals: np.ndarray, n: int, state: State, prior: Prior, buffet: bool, rng: Generator
) -> Moments:
    """Update every item in turn, with its mask in a buffet, and return the moments given all."""
    (p, r), k = residuals.shape, len(state.base)
    block = Block(np.empty(k, np.int64), np.empty((k, k)), np.empty(k))
    item = Item(np.empty(k), np.empty(k), np.empty(k), np.empty(k), np.empty(k), np.empty(r))
    rooms = item, block, Choice(np.empty((k, k + 1)), np.empty(k + 1), np.empty(k))
    priors = prior.noise, prior.pull, column_sizes(state.mask) if buffet else np.empty(0)
    ridges = buffet and p <= _FEW_ITEMS
    step, end = np.int64(-1), p * _PASSES if ridges else p
    recoil = _LONG_RECOIL if ridges else RECOIL
    while True:
        means, covariance = score_moments(residuals, state)
        given = Moments(means, covariance, inner(means, means))
        step = _pass_over_items(
            (step, end, recoil), (residuals, n, given), state, priors, rooms, rng
        )
        if step == end:
            return given
