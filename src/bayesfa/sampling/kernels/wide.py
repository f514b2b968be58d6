"""The sweep for many items, which are updated side by side given the scores.

The row-wise update gains over this only where one item says much about the scores. Where none
does, a sweep reads the table once, and the residuals are never formed.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import lane_kernel, leaf, routine
from bayesfa.numerics.dense import inner, invert
from bayesfa.numerics.lanes import LANES, fma, load, padded, store
from bayesfa.numerics.many_matrices import factor_each, solve_each_lower, solve_each_upper
from bayesfa.numerics.products import add_gram, add_inner, add_outer, add_thin_product, with_padding
from bayesfa.numerics.rows import Rows
from bayesfa.numerics.variates import normal
from bayesfa.sampling.kernels.exploratory import rescale, update_tails
from bayesfa.sampling.kernels.scores import (
    RECOIL,
    draw_means,
    draw_noise,
    draw_scores,
    sum_of_squares,
)
from bayesfa.sampling.kernels.types import Prior, State, keep

# With fewer items than this, a row-wise sweep is cheap, and this one is not worth compiling.
_FEWEST_ITEMS = 60
# The share of the information on the scores, in any direction, that one item may hold. It is about
# the autocorrelation that conditioning on the scores adds to that item's parameters.
_LARGEST_SHARE = 0.25
# So many items are updated together, and their cells stay in the processor's cache meanwhile.
_BLOCK = 40


def no_item_dominates(state: State) -> bool:
    """Whether there are many items, and the scores are known almost as well without any one."""
    if len(state.noise) < _FEWEST_ITEMS or not len(state.base):
        return False
    weighted = state.loadings / np.sqrt(state.noise)[:, None]
    shares = weighted @ np.linalg.inv(state.base + weighted.T @ weighted) * weighted
    return bool(shares.sum(axis=1).max() < _LARGEST_SHARE)


class ItemBlock(NamedTuple):
    """Room for some items, which are on the last axis.

    Attributes
    ----------
    products, loadings, weighted
        By factor, F'x, l and l / psi.
    lower
        The Cholesky factor of l's precision.
    inverses
        1 / psi and 1 / w.
    change
        What l adds to the errors' sum of squares: l'F'F l - 2 l'F'x.
    """

    products: np.ndarray
    loadings: np.ndarray
    weighted: np.ndarray
    lower: np.ndarray
    inverses: np.ndarray
    change: np.ndarray


@routine
def make_block(k: int) -> ItemBlock:
    """Return room for so many factors."""
    by_factor = np.zeros((k, _BLOCK)), np.zeros((k, _BLOCK)), np.zeros((k + -k % 4, _BLOCK))
    return ItemBlock(*by_factor, np.zeros((k, k, _BLOCK)), np.ones((2, _BLOCK)), np.zeros(_BLOCK))


@leaf
def _factor_precisions(first: int, m: int, ff: np.ndarray, state: State, block: ItemBlock) -> None:
    """Factor F'F / psi_j + Omega^-1 / w_j for m items from the first on."""
    lower, inverses, view = block.lower, block.inverses, state.view_of[first]
    for r in range(m):
        inverses[0, r] = 1.0 / state.noise[first + r]
        inverses[1, r] = 1.0 / state.loading_variance[first + r]
    for a in range(len(ff)):
        for b in range(a + 1):
            for r in range(0, m, LANES):
                pulled = fma(state.precision[view, a, b], load(inverses, (1, r)), 0.0)
                store(lower, (a, b, r), fma(ff[a, b], load(inverses, (0, r)), pulled))
    # The items that are not of the first one's view are written again, one at a time.
    for r in range(m):
        own = state.view_of[first + r]
        for a in range(len(ff) if own != view else 0):
            for b in range(a + 1):
                pulled = state.precision[own, a, b] * inverses[1, r]
                lower[a, b, r] = ff[a, b] * inverses[0, r] + pulled
    factor_each(lower, padded(m))


@leaf
def draw_loadings(
    first: int, m: int, ff: np.ndarray, state: State, block: ItemBlock, rng: Generator
) -> None:
    """Update the loadings of m items given F'F and the block's F'x, with a recoil."""
    (products, loadings, _, lower, inverses, change), k = block, len(ff)
    _factor_precisions(first, m, ff, state, block)
    for a in range(k):
        for r in range(0, m, LANES):
            pull = fma(load(products, (a, r)), load(inverses, (0, r)), 0.0)
            store(loadings, (a, r), fma(1.0 - RECOIL, pull, 0.0))
    solve_each_lower(lower, loadings, padded(m))
    for a in range(k):
        for r in range(m):
            loadings[a, r] += math.sqrt(1.0 - RECOIL * RECOIL) * normal(rng)
    solve_each_upper(lower, loadings, padded(m))
    for r in range(m):
        change[r] = 0.0
        for a in range(k):
            loadings[a, r] += RECOIL * state.loadings[first + r, a]
            state.loadings[first + r, a] = loadings[a, r]
    for a in range(k):
        for r in range(0, m, LANES):
            half = fma(-0.5 * ff[a, a], load(loadings, (a, r)), load(products, (a, r)))
            for b in range(a):
                half = fma(-ff[a, b], load(loadings, (b, r)), half)
            store(change, r, fma(fma(-2.0, half, 0.0), load(loadings, (a, r)), load(change, r)))


@leaf
def _project(
    first: int, columns: np.ndarray, state: State, block: ItemBlock, projection: np.ndarray
) -> None:
    """Add the part of L' Psi^-1 X that comes from these items."""
    for r in range(len(columns)):
        weight = 1.0 / state.noise[first + r]
        for a in range(len(state.base)):
            block.weighted[a, r] = state.loadings[first + r, a] * weight
    add_thin_product(projection, block.weighted, columns)


@routine
def _score_means(
    projection: np.ndarray, design: np.ndarray, covariance: np.ndarray, state: State
) -> np.ndarray:
    """Return V L' Psi^-1 (X - B'U) for the padded design U, and set the `projection` to zero."""
    (p, k), means = state.loadings.shape, np.zeros((len(covariance), design.shape[1]))
    for d in range(len(design)):
        shift = np.zeros(len(projection))
        for j in range(p):
            weight = state.mean[d, j] / state.noise[j]
            for a in range(k):
                shift[a] += weight * state.loadings[j, a]
        add_outer(projection, shift, design[d], -1.0)
    for a in range(k):
        add_outer(means, covariance[a], projection[a], 1.0)
    projection.fill(0.0)
    return means


@routine
def _take_products(
    first: int,
    columns: np.ndarray,
    scores: np.ndarray,
    fu: np.ndarray,
    state: State,
    block: ItemBlock,
) -> None:
    """Write F'(x - U b) for these items, given F'U."""
    products = np.zeros((len(columns), len(scores)))
    add_inner(products, columns, scores, np.int64(0), columns.shape[1], len(scores))
    for a in range(len(scores)):
        for r in range(len(columns)):
            total = products[r, a]
            for d in range(fu.shape[1]):
                total -= fu[a, d] * state.mean[d, first + r]
            block.products[a, r] = total


class _FixedSums(NamedTuple):
    """What no sweep changes: the padded design U, U'U, U'X and each item's x'x."""

    design: np.ndarray
    weights: np.ndarray
    projections: np.ndarray
    squares: np.ndarray


@leaf
def _squares_about_mean(j: int, sums: _FixedSums, mean: np.ndarray) -> float:
    total = sums.squares[j]
    for d in range(len(mean)):
        total -= 2.0 * mean[d, j] * sums.projections[d, j]
        for other in range(len(mean)):
            total += mean[d, j] * sums.weights[d, other] * mean[other, j]
    return total


@routine
def _sweep(
    rows: Rows, sums: _FixedSums, projection: np.ndarray, state: State, prior: Prior, rng: Generator
) -> None:
    """Make one sweep, which starts from L' Psi^-1 X and leaves that for the next."""
    (p, k), noise, block = state.loadings.shape, state.noise, make_block(len(state.base))
    covariance = invert(add_gram(state.base, state.loadings, noise))
    scores = _score_means(projection, sums.design, covariance, state)
    ff, fu = draw_scores(scores, covariance, rows.n, rng), inner(scores, sums.design)
    unturned, all_squares = np.zeros(projection.shape), 0.0
    for first in range(0, p, _BLOCK):
        columns = rows.columns[first : first + _BLOCK]
        _take_products(first, columns, scores, fu, state, block)
        draw_loadings(first, len(columns), ff, state, block, rng)
        for j in range(first, first + len(columns)):
            squares = _squares_about_mean(j, sums, state.mean) + block.change[j - first]
            all_squares += squares
            if not prior.shared_noise:
                noise[j] = draw_noise(prior.noise, j, noise[j], (float(rows.n), squares, 0.0), rng)
        _project(first, columns, state, block, unturned)
    gain = 1.0
    if prior.shared_noise:
        before, fit = noise[0], (float(rows.n * p), all_squares, 0.0)
        noise.fill(draw_noise(prior.noise, np.int64(0), before, fit, rng))
        gain = before / noise[0]
    turn = rescale(ff, rows.n, state, prior, rng)
    for a in range(k):
        add_outer(projection[:k], turn[a], unturned[a], gain)
    update_tails(state, prior, rng)
    draw_means(sums.weights, sums.projections, state, prior, rng)


@lane_kernel
def sweep_wide(
    rows: Rows, state: State, prior: Prior, sweeps: int, record: np.ndarray, rng: Generator
) -> None:
    """Make so many sweeps for each row of the record."""
    p, k = state.loadings.shape
    design, block = with_padding(rows.design), make_block(k)
    sums = _FixedSums(design, inner(design, design), inner(rows.design, rows.columns), np.empty(p))
    projection = np.zeros((k + -k % 4, design.shape[1]))
    for first in range(0, p, _BLOCK):
        _project(first, rows.columns[first : first + _BLOCK], state, block, projection)
        for j in range(first, min(first + _BLOCK, p)):
            sums.squares[j] = sum_of_squares(rows.columns, j)
    for done in range(1, sweeps * len(record) + 1):
        _sweep(rows, sums, projection, state, prior, rng)
        keep(state.values, record, done, sweeps)
