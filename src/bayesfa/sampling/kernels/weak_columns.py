"""Many cheap updates of each weak column of a buffet, given the scores of the other columns.

In a wide table, chance correlations support columns of a few weak loadings. Such a column gains and
loses items for hundreds of passes before it dies, and stays away as long. With the other scores
held, it is a model of one factor, and a pass over that costs a hundredth of a sweep. Its own scores
are integrated out, and each item keeps its total t, the noise plus the squared weight.

A column is weak if it has two or more items, whose shares l^2 / t sum to less than a bound. The
moves here leave a column weak or empty, so it is safe to choose the columns by that.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import inlined, leaf, routine, row_leaf
from bayesfa.numerics.lanes import LANES, add_up, everywhere, fma, load, store
from bayesfa.numerics.products import dot, subtract_rows
from bayesfa.numerics.tails import log
from bayesfa.numerics.variates import fill_uniform, normal, uniform
from bayesfa.sampling.kernels.normal_priors import draw_column_variance
from bayesfa.sampling.kernels.pairs import try_pair
from bayesfa.sampling.kernels.scores import accept
from bayesfa.sampling.kernels.types import NoisePrior, Prior, State, noise_log_prior

# The weak columns share so many passes for each item, up to a limit. More items make them slower.
_PASSES_PER_ITEM, _MOST_PASSES = 0.2, 120.0
# So many pairs are tried before each pass. The column's variance is drawn after every so many.
_PAIRS, _VARIANCE_EVERY = 2, 4
# The places in a column's `sums`.
_SIZE, _SHARE, _PRECISION = range(3)


class Column(NamedTuple):
    """The column in hand.

    Attributes
    ----------
    errors, squares
        By item, what the other columns leave of it, e, and e'e.
    projection
        The sum of e l / psi over the column's items.
    sums
        The number of those items, the sum of their shares, and the precision of the scores.
    log_odds
        The prior's for one more item, by the number of others.
    levels
        Room for the log of a uniform number for each item.
    """

    errors: np.ndarray
    squares: np.ndarray
    projection: np.ndarray
    sums: np.ndarray
    log_odds: np.ndarray
    levels: np.ndarray


@inlined
def _product(errors: np.ndarray, j: int, vector: np.ndarray) -> float:
    """Return e_j'v, without the cost of a view of the row."""
    total = everywhere(0.0)
    for i in range(0, len(vector), LANES):
        total = fma(load(errors, (j, i)), load(vector, i), total)
    return add_up(total)


@leaf
def _count(j: int, weight: float, noise: float, sign: float, column: Column) -> None:
    """Add item j to the projection and the sums, or take it out."""
    errors, projection, sums, gain = column.errors, column.projection, column.sums, sign * weight
    for i in range(0, len(projection), LANES):
        store(projection, i, fma(gain / noise, load(errors, (j, i)), load(projection, i)))
    sums[_SIZE] += sign
    sums[_SHARE] += gain * weight / (noise + weight * weight)
    sums[_PRECISION] += gain * weight / noise


@leaf
def _take_up(a: int, column: Column, state: State) -> None:
    """Write the projection and the sums of column a."""
    column.projection.fill(0.0)
    column.sums[_SIZE], column.sums[_SHARE], column.sums[_PRECISION] = 0.0, 0.0, 1.0
    for j in range(len(state.mask)):
        if state.mask[j, a]:
            _count(j, state.loadings[j, a], state.noise[j], 1.0, column)


@leaf
def _correction(j: int, weight: float, item: tuple[float, ...], prior: NoisePrior) -> float:
    """Return the log of the posterior over the proposal, which takes t for the errors' variance.

    `item` holds t, n and e'e, and then m'e, m'm and v, for the scores' means m and variance v given
    the column's other items.
    """
    total, n, squares, me, mm, variance = item
    s2, left = total - weight**2 * (1.0 - variance), squares - weight * (2.0 * me - weight * mm)
    deviance = n * math.log(s2 / total) + left * (1.0 / s2 - 1.0 / total)
    return noise_log_prior(prior, j, total - weight**2) - 0.5 * deviance


@leaf
def _update_entry(
    j: int,
    a: int,
    n: int,
    bound: float,
    column: Column,
    state: State,
    prior: NoisePrior,
    rng: Generator,
) -> None:
    """Try to flip entry (j, a), or else to give it another weight, with the item counted out."""
    (errors, squares, projection, sums, log_odds, levels), ridge = column, state.ridge[j, a]
    old, size, variance = state.loadings[j, a], int(sums[_SIZE]), 1.0 / sums[_PRECISION]
    total = state.noise[j] + old**2
    me, mm = _product(errors, j, projection) * variance, dot(projection, projection) * variance**2
    curvature = mm / total + ridge
    centre = me / total / curvature
    evidence = log_odds[size] + 0.5 * (curvature * centre**2 + math.log(ridge / curvature))
    was_on = state.mask[j, a]
    is_on = (size < 2 or levels[j] >= -evidence) if was_on else levels[j] < evidence
    if not (was_on or is_on):
        return
    new = centre + normal(rng) / math.sqrt(curvature) if is_on else 0.0
    item = total, float(n), squares[j], me, mm, variance
    log_ratio = _correction(j, new, item, prior) - _correction(j, old, item, prior)
    if sums[_SHARE] + new**2 / total < bound and accept(log_ratio, rng):
        state.mask[j, a], state.loadings[j, a], state.noise[j] = is_on, new, total - new**2


@row_leaf
def _draw_levels(levels: np.ndarray, rng: Generator) -> None:
    fill_uniform(levels, rng)
    for j in range(len(levels)):
        levels[j] = log(levels[j])


@leaf
def _pass(
    a: int, n: int, bound: float, column: Column, state: State, prior: NoisePrior, rng: Generator
) -> None:
    """Update every entry of column a."""
    (errors, _, projection, sums, log_odds, levels), mask, noise = column, state.mask, state.noise
    _draw_levels(levels, rng)
    length, odds = dot(projection, projection), log_odds[min(int(sums[_SIZE]), len(mask) - 1)]
    for j in range(len(mask)):
        if mask[j, a]:
            _count(j, state.loadings[j, a], noise[j], -1.0, column)
        elif _product(errors, j, projection) ** 2 < 2.0 * (levels[j] - odds) * length * noise[j]:
            # Most items stop at this upper limit of their evidence, which needs no logarithm.
            continue
        _update_entry(j, a, n, bound, column, state, prior, rng)
        if mask[j, a]:
            _count(j, state.loadings[j, a], noise[j], 1.0, column)
        length, odds = dot(projection, projection), log_odds[min(int(sums[_SIZE]), len(mask) - 1)]


@leaf
def _try_pairs(a: int, n: int, column: Column, state: State, prior: Prior, rng: Generator) -> None:
    """Try to fill an empty column with one of the likely pairs, or to empty it of one."""
    (errors, squares, _, sums, _, _), pairs, mask, own = column, prior.pairs, state.mask, -1
    for index in range(len(pairs) if sums[_SIZE] == 2 else 0):
        own = index if mask[pairs[index, 0], a] and mask[pairs[index, 1], a] else own
    for _ in range(_PAIRS if len(pairs) and (sums[_SIZE] == 0 or own >= 0) else 0):
        own = own if sums[_SIZE] else int(uniform(rng) * len(pairs))
        i, j = pairs[own, 0], pairs[own, 1]
        products = squares[i], squares[j], _product(errors, i, errors[j]), float(n)
        if try_pair((i, j, a), products, float(len(pairs)), state, prior, rng):
            _take_up(a, column, state)


@leaf
def _shift_errors(a: int, sign: float, scores: np.ndarray, column: Column, state: State) -> None:
    """Add column a's part of the items to the errors, or take it away."""
    errors = column.errors
    for j in range(len(errors)):
        if state.mask[j, a]:
            weight = sign * state.loadings[j, a]
            for i in range(0, errors.shape[1], LANES):
                store(errors, (j, i), fma(weight, load(scores, (a, i)), load(errors, (j, i))))
            column.squares[j] = _product(errors, j, errors[j])


@routine
def stir_weak_columns(
    residuals: np.ndarray, scores: np.ndarray, n: int, state: State, prior: Prior, rng: Generator
) -> None:
    """Update each weak or empty column in turn, and its scores. Both arrays hold all n rows."""
    (p, r), k, sums = residuals.shape, len(scores), np.empty(3)
    column = Column(np.empty((p, r)), np.empty(p), np.empty(r), sums, np.empty(p), np.empty(p))
    for j in range(p):
        column.squares[j] = subtract_rows(residuals, j, scores, state.loadings[j], column.errors[j])
        column.log_odds[j] = math.log((j + state.concentration[0] / k) / (p - j))
    # Noise can pass for a column up to about sqrt(p / n). Every pair is below the bound.
    bound, is_weak, is_empty = 1.0 + math.sqrt(max(p / n, 1.0)), np.zeros(k), np.zeros(k)
    for a in range(k):
        _take_up(a, column, state)
        is_weak[a], is_empty[a] = sums[_SIZE] > 1 and sums[_SHARE] < bound, sums[_SIZE] == 0
    passes = min(_PASSES_PER_ITEM * p, _MOST_PASSES)
    for a in range(k):
        if not (is_weak[a] or is_empty[a]):
            continue
        _shift_errors(a, 1.0, scores, column, state)
        _take_up(a, column, state)
        # The number of passes may depend on the other columns, and not on this one.
        for done in range(math.ceil(passes / (1.0 + is_weak.sum() - is_weak[a]))):
            _try_pairs(a, n, column, state, prior, rng)
            if sums[_SIZE]:
                _pass(a, n, bound, column, state, prior.noise, rng)
                if done % _VARIANCE_EVERY == 0:
                    draw_column_variance(a, state, prior, rng)
        is_weak[a], precision = sums[_SIZE] > 0, sums[_PRECISION]
        for i in range(n):
            scores[a, i] = (column.projection[i] + math.sqrt(precision) * normal(rng)) / precision
        _shift_errors(a, -1.0, scores, column, state)
