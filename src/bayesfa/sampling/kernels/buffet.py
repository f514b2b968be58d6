"""Moves that only the Indian buffet model needs."""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.linalg import leaf, routine
from bayesfa.sampling.kernels.scores import accept, draw_normal


@routine
def column_sizes(mask: np.ndarray) -> np.ndarray:
    """Return the number of items in each column."""
    sizes = np.zeros(mask.shape[1])
    for j in range(len(mask)):
        for a in range(len(sizes)):
            sizes[a] += mask[j, a]
    return sizes


@routine
def update_concentration(
    concentration: float, prior: tuple[float, float], mask: np.ndarray, rng: Generator
) -> float:
    """Take a random-walk step on log alpha, given the mask."""
    p, k = mask.shape
    step = 0.8 * rng.standard_normal()
    proposal = concentration * math.exp(step)
    old, new = concentration / k, proposal / k
    log_ratio = (prior[0] + k) * step - prior[1] * (proposal - concentration)
    log_ratio -= k * (math.lgamma(p + 1 + new) - math.lgamma(p + 1 + old))
    for size in column_sizes(mask):
        log_ratio += math.lgamma(size + new) - math.lgamma(size + old)
    return proposal if accept(log_ratio, rng) else concentration


@leaf
def _turn(angle: float, gram: np.ndarray) -> tuple[float, float, float, float, float]:
    """Return the cosine, the sine, and the three entries of the 2 x 2 `gram` after turning."""
    c, s = math.cos(angle), math.sin(angle)
    aa = c * c * gram[0, 0] + 2.0 * c * s * gram[0, 1] + s * s * gram[1, 1]
    ab = c * s * (gram[1, 1] - gram[0, 0]) + (c * c - s * s) * gram[0, 1]
    return c, s, aa, ab, gram[0, 0] + gram[1, 1] - aa


@leaf
def pair_evidence(
    angle: float,
    gram: np.ndarray,
    cross: np.ndarray,
    noise: np.ndarray,
    prior: np.ndarray,
    weights: np.ndarray,
) -> float:
    """Return the log likelihood of two score columns turned by `angle`, loadings summed out.

    `prior` holds each column's odds of a non-zero entry and the precision of its weight.
    `weights` receives, by item, the relative chances of neither, the first, the second and both.
    """
    c, s, aa, ab, bb = _turn(angle, gram)
    odds_a, odds_b = prior[0, 0] * math.sqrt(prior[0, 1]), prior[1, 0] * math.sqrt(prior[1, 1])
    total, product = 0.0, 1.0
    for j in range(len(noise)):
        w = 1.0 / noise[j]
        x, y = (c * cross[j, 0] + s * cross[j, 1]) * w, (c * cross[j, 1] - s * cross[j, 0]) * w
        pa, pb, pab = aa * w + prior[0, 1], bb * w + prior[1, 1], ab * w
        det = pa * pb - pab * pab
        # Both columns explain at least as much as either, so no exponential overflows.
        both = 0.5 * (pb * x * x - 2.0 * pab * x * y + pa * y * y) / det
        first, second = 0.5 * x * x / pa - both, 0.5 * y * y / pb - both
        weights[j, 0] = math.exp(-both) if both < 60.0 else 0.0
        weights[j, 1] = odds_a * math.exp(first) / math.sqrt(pa) if first > -60.0 else 0.0
        weights[j, 2] = odds_b * math.exp(second) / math.sqrt(pb) if second > -60.0 else 0.0
        weights[j, 3] = odds_a * odds_b / math.sqrt(det)
        total += both
        product *= weights[j, 0] + weights[j, 1] + weights[j, 2] + weights[j, 3]
        if not 1e-100 < product < 1e100:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)


@leaf
def _slice_angle(
    gram: np.ndarray,
    cross: np.ndarray,
    noise: np.ndarray,
    prior: np.ndarray,
    weights: np.ndarray,
    rng: Generator,
) -> float:
    """Slice-sample the angle, whose peaks are as narrow as 1 / sqrt(n), leaving its `weights`."""
    level = pair_evidence(0.0, gram, cross, noise, prior, weights) + math.log(rng.random())
    low = -0.5 * math.pi * rng.random()
    high = low + 0.5 * math.pi
    while True:
        angle = low + (high - low) * rng.random()
        if pair_evidence(angle, gram, cross, noise, prior, weights) >= level or high - low < 1e-12:
            return angle
        low, high = (angle, high) if angle < 0.0 else (low, angle)


@routine
def _redraw_pair(
    a: int,
    b: int,
    angle: float,
    gram: np.ndarray,
    cross: np.ndarray,
    prior: np.ndarray,
    weights: np.ndarray,
    loadings: np.ndarray,
    noise: np.ndarray,
    mask: np.ndarray,
    rng: Generator,
) -> None:
    """Draw the masks and weights of both columns at the chosen angle."""
    c, s, aa, ab, bb = _turn(angle, gram)
    lower, vector = np.empty((2, 2)), np.empty(2)
    for j in range(len(noise)):
        u = rng.random() * (weights[j, 0] + weights[j, 1] + weights[j, 2] + weights[j, 3])
        choice = 0
        while choice < 3 and u >= weights[j, choice]:
            u, choice = u - weights[j, choice], choice + 1
        mask[j, a], mask[j, b] = choice % 2 == 1, choice >= 2
        w = 1.0 / noise[j]
        lower[0, 0] = math.sqrt(aa * w + prior[0, 1])
        lower[1, 0] = ab * w / lower[0, 0] if choice == 3 else 0.0
        lower[1, 1] = math.sqrt(bb * w + prior[1, 1] - lower[1, 0] ** 2)
        vector[0] = (c * cross[j, 0] + s * cross[j, 1]) * w
        vector[1] = (c * cross[j, 1] - s * cross[j, 0]) * w
        draw_normal(lower, vector, len(vector), rng)
        loadings[j, a] = vector[0] if mask[j, a] else 0.0
        loadings[j, b] = vector[1] if mask[j, b] else 0.0


@leaf
def _turn_columns(matrix: np.ndarray, a: int, b: int, c: float, s: float) -> None:
    for j in range(len(matrix)):
        x, y = matrix[j, a], matrix[j, b]
        matrix[j, a], matrix[j, b] = c * x + s * y, c * y - s * x


@routine
def rotate_pairs(
    ff: np.ndarray,
    fx: np.ndarray,
    loadings: np.ndarray,
    noise: np.ndarray,
    mask: np.ndarray,
    column_variance: np.ndarray,
    strength: float,
    rng: Generator,
) -> None:
    """Rotate random pairs of score columns, with their masks and weights summed out.

    This frees chains from rotated, denser versions of a sparse solution. The columns'
    probabilities are drawn first and held fixed, so choosing pairs by them keeps the posterior.
    """
    p, k = mask.shape
    odds, eligible, count = column_sizes(mask), np.empty(k, np.int64), 0
    for a in range(k):
        odds[a] = rng.standard_gamma(strength + odds[a]) / rng.standard_gamma(1.0 + p - odds[a])
        if odds[a] * p > 1.0:
            eligible[count], count = a, count + 1
    gram, prior = np.empty((2, 2)), np.empty((2, 2))
    cross, weights = np.empty((p, 2)), np.empty((p, 4))
    for _ in range(count // 2):
        first = int(rng.random() * count)
        a, b = eligible[first], eligible[(first + 1 + int(rng.random() * (count - 1))) % count]
        for side in range(2):
            own = b if side else a
            gram[side, 0], gram[side, 1] = ff[own, a], ff[own, b]
            prior[side, 0], prior[side, 1] = odds[own], 1.0 / column_variance[own]
            for j in range(p):
                total = fx[j, own] + ff[own, a] * loadings[j, a] + ff[own, b] * loadings[j, b]
                for d in range(k):
                    total -= ff[own, d] * loadings[j, d]
                cross[j, side] = total
        angle = _slice_angle(gram, cross, noise, prior, weights, rng)
        _redraw_pair(a, b, angle, gram, cross, prior, weights, loadings, noise, mask, rng)
        c, s, aa, ab, bb = _turn(angle, gram)
        _turn_columns(fx, a, b, c, s)
        _turn_columns(ff, a, b, c, s)
        for d in range(k):
            ff[a, d], ff[b, d] = ff[d, a], ff[d, b]
        ff[a, a], ff[a, b], ff[b, a], ff[b, b] = aa, ab, ab, bb
