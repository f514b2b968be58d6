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
from bayesfa.numerics.dense import inner, solve_lower, solve_upper
from bayesfa.numerics.lanes import LANES, fma, load, padded, store
from bayesfa.numerics.low_rank import SMALLEST_SHARE
from bayesfa.numerics.products import (
    add_outer,
    dot,
    multiply,
    quadratic_form,
    subtract_rows,
    with_padding,
)
from bayesfa.numerics.variates import normal
from bayesfa.sampling.kernels.flips import FlipRoom, flip_entries, make_choice, settle_mask
from bayesfa.sampling.kernels.pairs import column_sizes
from bayesfa.sampling.kernels.scores import (
    RECOIL,
    RegressionRoom,
    accept,
    draw_noise,
    factor_free_block,
    score_moments,
)
from bayesfa.sampling.kernels.types import NoisePrior, Prior, State, noise_log_prior

# A buffet on few items creeps along ridges between its many columns. A long recoil, kept up over
# several passes, follows them. With more items, the data leave no such ridges.
_LONG_RECOIL, _PASSES, RIDGE_ITEMS = -0.9, 3, 60


class ScoreSums(NamedTuple):
    """M, V and M'M. These and the rooms below are padded."""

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


def buffet_passes(n_items: int) -> int:
    """Return how often one sweep of a buffet updates each item."""
    return _PASSES if n_items <= RIDGE_ITEMS else 1


@leaf
def _condition(given: ScoreSums, item: Item, squares: float, weight: float) -> None:
    """Add the item to the moments: M += w e d', V -= w d d'. A negative w takes it out."""
    (means, covariance, gram), direction, me = given, item.direction, item.me
    add_outer(means, direction, item.errors, weight)
    for i in range(0, len(me), LANES):
        store(me, i, fma(0.5 * squares * weight, load(direction, i), load(me, i)))
    for a in range(len(gram)):
        gain, other = weight * direction[a], weight * me[a]
        # An empty column of the mask has scores with mean zero.
        if gain != 0.0 or other != 0.0:
            for i in range(0, len(me), LANES):
                d, at = load(direction, i), (a, i)
                store(covariance, at, fma(-gain, d, load(covariance, at)))
                store(gram, at, fma(gain, load(me, i), fma(other, d, load(gram, at))))


@leaf
def take_out(residuals: np.ndarray, j: int, given: ScoreSums, item: Item, weight: float) -> None:
    """Take item j out of the moments, with w = -1 / (psi - l'V l), and write M'x for the rest."""
    row, trial, direction, mx, me, errors = item
    squares = subtract_rows(residuals, j, given.means, row, errors)
    multiply(given.means, errors, me)
    # The errors grow by one factor, so M'x = M'e + M'M l needs no further pass over the rows.
    growth = 1.0 - weight * dot(row, direction)
    for i in range(0, len(row), LANES):
        store(trial, i, fma(weight * squares, load(direction, i), load(me, i)))
    _condition(given, item, squares, weight)
    quadratic_form(given.gram, row, mx)
    for i in range(0, len(row), LANES):
        store(mx, i, fma(growth, load(trial, i), load(mx, i)))


@leaf
def put_back(given: ScoreSums, item: Item, squares: float, s2: float) -> None:
    """Add the item to the moments, given its errors and their sum of squares."""
    quadratic_form(given.gram, item.row, item.me)
    for i in range(0, len(item.me), LANES):
        store(item.me, i, fma(-1.0, load(item.me, i), load(item.mx, i)))
    _condition(given, item, squares, 1.0 / s2)


@leaf
def _regress(
    j: int,
    gram: np.ndarray,
    item: Item,
    s2: float,
    state: State,
    pull: np.ndarray,
    block: RegressionRoom,
) -> int:
    """Factor the precision C C' of item j's free loadings, and write C' times their mean."""
    size, (free, lower, vector) = factor_free_block(j, gram, s2, state, block), block
    for a in range(size):
        vector[a] = item.mx[free[a]] / s2 + pull[j, free[a]]
    solve_lower(lower, vector, size)
    return size


@leaf
def _standardise(block: RegressionRoom, size: int, item: Item) -> None:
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
def _propose(
    block: RegressionRoom, size: int, trial: np.ndarray, recoil: float, rng: Generator
) -> None:
    """Turn standard scores into a proposal for l that is reversible under its conditional.

    The scores are standard normal whatever the mask, so they carry over to a new one.
    """
    (free, lower, vector), spread = block, math.sqrt(1.0 - recoil * recoil)
    for a in range(size):
        old, fresh = trial[free[a]], normal(rng)
        vector[a] += fresh if math.isnan(old) else recoil * old + spread * fresh
    solve_upper(lower, vector, size)
    for a in range(len(trial)):
        trial[a] = 0.0
    for a in range(size):
        trial[free[a]] = vector[a]


@leaf
def _decide(
    j: int,
    s2: float,
    given: ScoreSums,
    item: Item,
    noise: np.ndarray,
    prior: NoisePrior,
    rng: Generator,
) -> bool:
    """Accept or reject the trial, which leaves psi = s2 - l'V l."""
    proposal = s2 - quadratic_form(given.covariance, item.trial, item.me)
    if not accept(noise_log_prior(prior, j, proposal) - noise_log_prior(prior, j, noise[j]), rng):
        return False
    noise[j] = proposal
    for i in range(0, len(item.row), LANES):
        store(item.row, i, load(item.trial, i))
        store(item.direction, i, load(item.me, i))
    return True


@leaf
def _pass_over_items(
    steps: tuple[int, int, float],
    data: tuple[np.ndarray, int, ScoreSums],
    state: State,
    priors: tuple[NoisePrior, np.ndarray, np.ndarray],
    rooms: tuple[Item, RegressionRoom, FlipRoom],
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
            for a in range(len(given.gram)):
                row[a], loadings[j, a] = loadings[j, a], 0.0
            left = noise[j] - quadratic_form(given.covariance, row, direction)
            if not left > SMALLEST_SHARE * noise[j]:
                return step
            weight = -1.0 / left
        take_out(residuals, j, given, item, weight)
        s2 = noise[j] + quadratic_form(given.covariance, row, direction)
        size = _regress(j, given.gram, item, s2, state, pull, block)
        _standardise(block, size, item)
        if len(sizes) and flip_entries(j, (given.gram, item.mx, s2), sizes, state, choice, rng):
            size = _regress(j, given.gram, item, s2, state, pull, block)
        _propose(block, size, item.trial, recoil, rng)
        moved = _decide(j, s2, given, item, noise, noise_prior, rng)
        settle_mask(j, moved, state.mask, choice.before, sizes)
        explained = dot(row, direction)
        squares = subtract_rows(residuals, j, given.means, row, item.errors)
        noise[j] = draw_noise(noise_prior, j, noise[j], (float(n), squares, explained), rng)
        for a in range(len(given.gram)):
            loadings[j, a] = row[a]
        put_back(given, item, squares, noise[j] + explained)
    return end


@routine
def make_rooms(k: int, r: int) -> tuple[Item, RegressionRoom, FlipRoom]:
    """Return room for so many factors and padded rows."""
    block, wide = RegressionRoom(np.empty(k, np.int64), np.empty((k, k)), np.empty(k)), padded(k)
    row, trial, direction = np.zeros(wide), np.zeros(wide), np.zeros(wide)
    item = Item(row, trial, direction, np.zeros(wide), np.zeros(wide), np.zeros(r))
    return item, block, make_choice(k)


@routine
def moments_of(residuals: np.ndarray, state: State) -> ScoreSums:
    """Return the moments given all the items."""
    means, covariance = score_moments(residuals, state)
    return ScoreSums(means, with_padding(covariance), with_padding(inner(means, means)))


@routine
def update_items(
    residuals: np.ndarray, n: int, state: State, prior: Prior, buffet: bool, rng: Generator
) -> ScoreSums:
    """Update every item in turn, with its mask in a buffet, and return the moments given all."""
    p, rooms = len(residuals), make_rooms(len(state.base), residuals.shape[1])
    priors = prior.noise, prior.pull, column_sizes(state.mask) if buffet else np.empty(0)
    ridges = buffet and p <= RIDGE_ITEMS
    step, end = np.int64(-1), p * _PASSES if ridges else p
    recoil = _LONG_RECOIL if ridges else RECOIL
    while True:
        given = moments_of(residuals, state)
        step = _pass_over_items(
            (step, end, recoil), (residuals, n, given), state, priors, rooms, rng
        )
        if step == end:
            return given
