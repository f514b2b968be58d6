"""Updates of one probit regression, with its latent responses integrated out.

Given the latent responses, a threshold is pinned between its two nearest ones and moves by
1 / n. Without them, the thresholds and slopes have a density that is close to normal, so a Newton
step makes a proposal that is nearly an independent draw. The step is taken in the middle
threshold and the logarithms of the gaps, which stay close to normal for rare categories too.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import leaf, routine, row_leaf
from bayesfa.numerics.dense import cholesky, solve_lower, solve_upper
from bayesfa.numerics.tails import between, quantile, split, tail
from bayesfa.numerics.variates import exponential, normal, uniform

# Below this, a cell's probability is too near the end of the tail's range to be trusted.
_LEAST_MASS = 1e-200
# Rows are handled in blocks that stay in the processor's first cache.
_BLOCK = 256


class Sorted(NamedTuple):
    """A probit regression, with regressors by (factor, row), offsets, and a normal prior.

    The rows are in order: category c has those from ``starts[c]`` to ``starts[c + 1]``.
    """

    starts: np.ndarray
    design: np.ndarray
    offset: np.ndarray
    precision: np.ndarray
    pull: np.ndarray


@row_leaf
def add_rows(target: np.ndarray, weights: np.ndarray, matrix: np.ndarray, first: int) -> None:
    """Add the weighted rows of the matrix, from its column `first` on."""
    for a in range(len(weights)):
        weight, row = weights[a], matrix[a][first:]
        if weight != 0.0:
            for i in range(len(target)):
                target[i] += weight * row[i]


@row_leaf
def _edges(
    cuts: np.ndarray, starts: np.ndarray, location: np.ndarray, room: np.ndarray, tails: np.ndarray
) -> None:
    """Write the cells' distances to their cut and the densities there, and the signed tails."""
    edge, density = room[0], room[1]
    for i in range(len(location)):
        edge[i], density[i], tails[i] = 0.0, 0.0, 0.0
    # An infinite edge has a tail of zero, whose sign tells on which side it is.
    for i in range(starts[0]):
        tails[i] = -0.0
    for c in range(len(starts) - 1):
        cut = cuts[c]
        for i in range(starts[c], starts[c + 1]):
            edge[i] = cut - location[i]
    for i in range(starts[0], starts[len(starts) - 1]):
        tails[i], density[i] = tail(edge[i])


@row_leaf
def _add_block(
    starts: np.ndarray,
    design: np.ndarray,
    first: int,
    tails: np.ndarray,
    room: np.ndarray,
    sums: np.ndarray,
) -> float:
    """Return a block's log-likelihood. Add minus its Hessian to `sums`, and its gradient below."""
    count, size = len(starts) - 2, len(sums) - 1
    low, at_low, high, at_high = room[0, 0], room[0, 1], room[1, 0], room[1, 1]
    low_tail, high_tail = tails[0][first:], tails[1][first:]
    total, product = 0.0, 1.0
    for c in range(count + 1):
        downs, ups, low_low, high_high, low_high = 0.0, 0.0, 0.0, 0.0, 0.0
        for i in range(starts[c], starts[c + 1]):
            mass = between(low_tail[i], high_tail[i])
            fraction, exponent = split(mass)
            product *= fraction
            total += exponent if mass > _LEAST_MASS else -math.inf
            down, up = at_low[i] / mass, at_high[i] / mass
            lows, highs, both = down * (down - low[i]), up * (up + high[i]), down * up
            downs, ups, low_high = downs + down, ups + up, low_high - both
            low_low, high_high = low_low + lows, high_high + highs
            low[i], high[i], at_low[i] = lows - both, highs - both, down - up
        # An infinite edge has sums of zero, so it does no harm to add them to a neighbour.
        below, above = max(c - 1, 0), min(c, count - 1)
        sums[size, below] -= downs
        sums[size, above] += ups
        sums[below, below] += low_low
        sums[above, above] += high_high
        sums[above, below] += low_high
        for a in range(size - count if starts[c] < starts[c + 1] else 0):
            row, with_low, with_high, slope = design[a][first:], 0.0, 0.0, 0.0
            for i in range(starts[c], starts[c + 1]):
                with_low, with_high = with_low + low[i] * row[i], with_high + high[i] * row[i]
                slope += at_low[i] * row[i]
            sums[count + a, below] -= with_low
            sums[count + a, above] -= with_high
            sums[size, count + a] += slope
    for a in range(size - count):
        row = design[a][first:]
        for i in range(starts[count + 1]):
            at_high[i] = (low[i] + high[i]) * row[i]
        for b in range(a + 1):
            row, entry = design[b][first:], 0.0
            for i in range(starts[count + 1]):
                entry += at_high[i] * row[i]
            sums[count + a, count + b] += entry
    return total + math.log(product)


@routine
def log_posterior(theta: np.ndarray, probit: Sorted, tails: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the log posterior, and minus its Hessian with the gradient as one more row.

    `theta` is the thresholds and then the slopes, in units of the errors' SD. The signed tails
    at each cell's lower and upper edge are written to `tails`.
    """
    size, count, seen = len(theta), len(probit.starts) - 2, probit.starts[-1]
    total, sums = 0.0, np.zeros((size + 1, size))
    room, block = np.empty((2, 2, _BLOCK)), np.empty(_BLOCK)
    starts = np.empty(count + 2, np.int64)
    for first in range(0, seen, _BLOCK):
        location = block[: min(_BLOCK, seen - first)]
        for c in range(count + 2):
            starts[c] = min(max(probit.starts[c] - first, 0), len(location))
        for i in range(starts[count + 1]):
            location[i] = probit.offset[first:][i]
        add_rows(location, theta[count:], probit.design, first)
        _edges(theta, starts[1:], location, room[0], tails[0][first:])
        _edges(theta, starts[:-1], location, room[1], tails[1][first:])
        total += _add_block(starts, probit.design, first, tails, room, sums)
    for a in range(size):
        pulled = 0.0
        for b in range(size):
            pulled += probit.precision[a, b] * theta[b]
        for b in range(a + 1):
            sums[a, b] = sums[b, a] = sums[a, b] + probit.precision[a, b]
        sums[size, a] += probit.pull[a] - pulled
        total += theta[a] * (probit.pull[a] - 0.5 * pulled)
    return total, sums


@leaf
def _gap(rank: int, starts: np.ndarray) -> tuple[int, int]:
    """Return the outer and the inner threshold of a gap. The ranks run from the ends inwards."""
    count, middle = len(starts) - 2, 0
    while middle < count - 1 and starts[middle + 1] + starts[middle + 2] < starts[count + 1]:
        middle += 1
    outer = rank if rank < middle else count - 1 - (rank - middle)
    return outer, outer + 1 if rank < middle else outer - 1


@leaf
def _newton(theta: np.ndarray, starts: np.ndarray, sums: np.ndarray) -> float:
    """Change `sums` to log gaps, and then to H's factor C over C^-1 g. Return log|C|."""
    size = len(theta)
    for rank in range(len(starts) - 3):
        outer, inner = _gap(rank, starts)
        gap = theta[outer] - theta[inner]
        for a in range(size):
            sums[inner, a] += sums[outer, a]
            sums[outer, a] *= gap
        for a in range(size + 1):
            sums[a, inner] += sums[a, outer]
            sums[a, outer] *= gap
        # The Jacobian's slope, and the curvature that the change adds at the mode.
        sums[size, outer] += 1.0
        sums[outer, outer] += 1.0
    log_det = cholesky(sums, size)
    solve_lower(sums, sums[size], size)
    return 0.5 * log_det


@routine
def propose(
    theta: np.ndarray, probit: Sorted, recoil: float, tails: np.ndarray, rng: Generator
) -> tuple[np.ndarray, float]:
    """Return a proposal and its log acceptance ratio, and write the `tails` of both points.

    For a normal target, `recoil` is the correlation of the proposal with the current point.
    """
    size, spread, starts = len(theta), math.sqrt(1.0 - recoil**2), probit.starts
    log_old, sums = log_posterior(theta, probit, tails[0])
    log_ratio = -log_old - _newton(theta, starts, sums)
    step, proposal = np.empty(size), np.empty(size)
    for a in range(size):
        score = normal(rng)
        step[a] = (1.0 - recoil) * sums[size, a] + spread * score
        log_ratio += 0.5 * score**2
    solve_upper(sums, step, size)
    for a in range(size):
        proposal[a] = theta[a] + step[a]
    for rank in range(len(starts) - 4, -1, -1):
        outer, inner = _gap(rank, starts)
        proposal[outer] = proposal[inner] + (theta[outer] - theta[inner]) * math.exp(step[outer])
        log_ratio += step[outer]
    log_new, sums = log_posterior(proposal, probit, tails[1])
    log_ratio += log_new + _newton(proposal, starts, sums)
    for a in range(size):
        score = (1.0 - recoil) * sums[size, a]
        for b in range(a, size):
            score += sums[b, a] * step[b]
        log_ratio -= 0.5 * (score / spread) ** 2
    return proposal, log_ratio


@row_leaf
def draw_errors(tails: np.ndarray, errors: np.ndarray, rng: Generator) -> None:
    """Draw a standard normal between the edges of each cell, given their signed tails."""
    low, high = tails[0], tails[1]
    for i in range(len(errors)):
        errors[i] = uniform(rng)
    for i in range(len(errors)):
        errors[i] = quantile(low[i], high[i], errors[i])


@leaf
def truncated_normal(low: float, high: float, rng: Generator) -> float:
    """Draw a standard normal between two bounds, by the rejection sampler that suits them."""
    sign = 1.0
    if low + high < 0.0:
        sign, low, high = -1.0, -high, -low
    nearest = max(low, 0.0)
    narrow = (high - low) * max(nearest, 1.0) < 1.8
    rate = 0.5 * (low + math.sqrt(low * low + 4.0))
    while True:
        if narrow:
            z = low + (high - low) * uniform(rng)
            keep = exponential(rng) > 0.5 * (z * z - nearest * nearest)
        elif low < -0.4:
            z = normal(rng)
            keep = low < z < high
        else:
            z = low + exponential(rng) / rate
            keep = z < high and exponential(rng) > 0.5 * (z - rate) ** 2
        # Bounds that are NaN would never be met.
        if keep or math.isnan(low + high):
            return sign * z
