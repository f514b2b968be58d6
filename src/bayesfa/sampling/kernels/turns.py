"""Rotating two of a buffet's columns of scores, with their masks and weights summed out.

This frees chains from rotated, denser versions of a sparse solution. The columns' probabilities
are drawn first and held fixed, so choosing pairs by them keeps the posterior.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import inlined, kernel, leaf, routine, row_leaf
from bayesfa.numerics.tails import exp, log
from bayesfa.numerics.variates import gamma, normal, uniform
from bayesfa.sampling.kernels.pairs import column_sizes
from bayesfa.sampling.kernels.types import State

# A relative chance below exp(-this) is nothing beside one of order 1.
_NEGLIGIBLE = 60.0
# A slice of an angle spans a quarter turn. With more items than this, nearly all tries there are in
# vain, so ever more of the slices span only the second number over the root of the items.
_FEW_ITEMS, _NARROW = 100, 2.0
# The odds of an entry in a column that has no mask.
CERTAIN = 1e100
# The scores' F'F and X'F.
Products = tuple[np.ndarray, np.ndarray]


class Plane(NamedTuple):
    """Two columns of scores: their F'F, and their products with what the others leave of each item.

    `prior` holds for each column the odds of a non-zero entry times the root of its weight's
    precision, and that precision. The items come last, so that loops over them vectorise.
    `pulls` are the first column's precisions times its prior means, which are 0 under a mask.
    `weights` is room for each item's relative chances of neither, the first, the second and both.
    """

    gram: np.ndarray
    cross: np.ndarray
    prior: np.ndarray
    pulls: np.ndarray
    weights: np.ndarray


@leaf
def turned(angle: float, gram: np.ndarray) -> tuple[float, float, float, float, float]:
    """Return the cosine, the sine, and the three entries of the 2 x 2 `gram` after turning."""
    c, s = math.cos(angle), math.sin(angle)
    aa = c * c * gram[0, 0] + 2.0 * c * s * gram[0, 1] + s * s * gram[1, 1]
    ab = c * s * (gram[1, 1] - gram[0, 0]) + (c * c - s * s) * gram[0, 1]
    return c, s, aa, ab, gram[0, 0] + gram[1, 1] - aa


@inlined
def _chance(shortfall: float) -> float:
    chance = exp(-shortfall)
    return chance if shortfall < _NEGLIGIBLE else 0.0


@row_leaf
def pair_evidence(angle: float, plane: Plane, noise: np.ndarray) -> float:
    """Return the log likelihood of the columns turned by `angle`, loadings summed out."""
    gram, cross, prior, pulls, weights = plane
    c, s, aa, ab, bb = turned(angle, gram)
    total = 0.0
    for j in range(len(noise)):
        w, odds_a, odds_b = 1.0 / noise[j], prior[0, 0, j], prior[1, 0, j]
        x = (c * cross[0, j] + s * cross[1, j]) * w + pulls[j]
        y = (c * cross[1, j] - s * cross[0, j]) * w
        pa, pb, pab = aa * w + prior[0, 1, j], bb * w + prior[1, 1, j], ab * w
        det = pa * pb - pab * pab
        # Both columns explain at least as much as either, so no exponential overflows.
        both = 0.5 * (pb * x * x - 2.0 * pab * x * y + pa * y * y) / det
        first, second = both - 0.5 * x * x / pa, both - 0.5 * y * y / pb
        weights[0, j] = _chance(both)
        weights[1, j] = odds_a * _chance(first) / math.sqrt(pa)
        weights[2, j] = odds_b * _chance(second) / math.sqrt(pb)
        weights[3, j] = odds_a * odds_b / math.sqrt(det)
        total += both
    for j in range(len(noise)):
        total += log(weights[0, j] + weights[1, j] + weights[2, j] + weights[3, j])
    return total


@leaf
def _slice_angle(plane: Plane, noise: np.ndarray, rng: Generator) -> float:
    """Slice-sample the angle, whose peaks are as narrow as 1 / sqrt(n), leaving its weights."""
    level = pair_evidence(0.0, plane, noise) + math.log(uniform(rng))
    is_wide = uniform(rng) * len(noise) < _FEW_ITEMS
    width = 0.5 * math.pi if is_wide else _NARROW / math.sqrt(len(noise))
    low = -width * uniform(rng)
    high = low + width
    while True:
        angle = low + (high - low) * uniform(rng)
        if pair_evidence(angle, plane, noise) >= level or high - low < 1e-12:
            return angle
        low, high = (angle, high) if angle < 0.0 else (low, angle)


@leaf
def redraw_pair(a: int, b: int, angle: float, plane: Plane, state: State, rng: Generator) -> None:
    """Draw the masks and weights of both columns at the chosen angle."""
    (gram, cross, prior, pulls, weights), mask = plane, state.mask
    c, s, aa, ab, bb = turned(angle, gram)
    for j in range(len(mask)):
        u = uniform(rng) * (weights[0, j] + weights[1, j] + weights[2, j] + weights[3, j])
        choice = 0
        while choice < 3 and u >= weights[choice, j]:
            u, choice = u - weights[choice, j], choice + 1
        mask[j, a], mask[j, b] = choice % 2 == 1, choice >= 2
        w = 1.0 / state.noise[j]
        x = (c * cross[0, j] + s * cross[1, j]) * w + pulls[j]
        y = (c * cross[1, j] - s * cross[0, j]) * w
        pa, pb, pab = (
            aa * w + prior[0, 1, j],
            bb * w + prior[1, 1, j],
            ab * w if choice == 3 else 0.0,
        )
        # The second weight with the first integrated out, and then the first given it.
        pb, y, u, v = pb - pab * pab / pa, y - pab * x / pa, 0.0, 0.0
        if mask[j, b]:
            v = (y + math.sqrt(pb) * normal(rng)) / pb
        if mask[j, a]:
            u = (x - pab * v + math.sqrt(pa) * normal(rng)) / pa
        state.loadings[j, a], state.loadings[j, b] = u, v


@leaf
def _turn_columns(matrix: np.ndarray, a: int, b: int, c: float, s: float) -> None:
    for j in range(len(matrix)):
        x, y = matrix[j, a], matrix[j, b]
        matrix[j, a], matrix[j, b] = c * x + s * y, c * y - s * x


@routine
def draw_odds(k: int, state: State, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's odds of an entry, and which of the k with a mask are worth turning."""
    p, odds, eligible, count = len(state.mask), column_sizes(state.mask), np.empty(k, np.int64), 0
    for a in range(k):
        on = gamma(state.concentration[0] / k + odds[a], rng)
        odds[a] = on / gamma(1.0 + p - odds[a], rng)
        if odds[a] * p > 1.0:
            eligible[count], count = a, count + 1
    for a in range(k, len(odds)):
        odds[a] = CERTAIN
    return odds, eligible[:count]


@routine
def new_plane(pulls: np.ndarray) -> Plane:
    """Return room for two columns."""
    p = len(pulls)
    return Plane(np.empty((2, 2)), np.empty((2, p)), np.empty((2, 2, p)), pulls, np.empty((4, p)))


@leaf
def set_prior(side: int, odds: float, ridge: np.ndarray, plane: Plane) -> None:
    """Give one column of the plane its odds of an entry, and its weights' precisions."""
    for j in range(len(ridge)):
        plane.prior[side, 0, j], plane.prior[side, 1, j] = odds * math.sqrt(ridge[j]), ridge[j]


@leaf
def fill_plane(
    a: int, b: int, odds: np.ndarray, products: Products, plane: Plane, state: State
) -> None:
    """Describe two columns in the plane."""
    (ff, fx), (p, k), loadings = products, state.mask.shape, state.loadings
    for side in range(2):
        own = b if side else a
        plane.gram[side, 0], plane.gram[side, 1] = ff[own, a], ff[own, b]
        set_prior(side, odds[own], state.ridge[:, own], plane)
        for j in range(p):
            total = fx[j, own] + ff[own, a] * loadings[j, a] + ff[own, b] * loadings[j, b]
            for d in range(k):
                total -= ff[own, d] * loadings[j, d]
            plane.cross[side, j] = total


@leaf
def turn_products(a: int, b: int, angle: float, products: Products) -> None:
    """Turn two columns of scores."""
    (ff, fx), c, s = products, math.cos(angle), math.sin(angle)
    _turn_columns(fx, a, b, c, s)
    _turn_columns(ff, a, b, c, s)
    for d in range(len(ff)):
        ff[a, d], ff[b, d] = c * ff[a, d] + s * ff[b, d], c * ff[b, d] - s * ff[a, d]


@leaf
def _rotate(
    a: int, b: int, odds: np.ndarray, products: Products, plane: Plane, state: State, rng: Generator
) -> None:
    fill_plane(a, b, odds, products, plane, state)
    angle = _slice_angle(plane, state.noise, rng)
    redraw_pair(a, b, angle, plane, state, rng)
    turn_products(a, b, angle, products)


@routine
def rotate_pairs(ff: np.ndarray, fx: np.ndarray, state: State, rng: Generator) -> None:
    """Rotate random pairs of columns."""
    odds, eligible = draw_odds(len(ff), state, rng)
    plane, count = new_plane(np.zeros(len(fx))), len(eligible)
    for _ in range(count // 2):
        first = int(uniform(rng) * count)
        a, b = eligible[first], eligible[(first + 1 + int(uniform(rng) * (count - 1))) % count]
        _rotate(a, b, odds, (ff, fx), plane, state, rng)


@kernel
def rotate_against_last(
    ff: np.ndarray, fx: np.ndarray, pulls: np.ndarray, times: int, state: State, rng: Generator
) -> None:
    """Rotate random columns against the last, which has no mask. `pulls` are as in `Plane`."""
    last, plane = len(ff) - 1, new_plane(pulls)
    odds, eligible = draw_odds(last, state, rng)
    for _ in range(times if len(eligible) else 0):
        other = eligible[int(uniform(rng) * len(eligible))]
        _rotate(last, other, odds, (ff, fx), plane, state, rng)
