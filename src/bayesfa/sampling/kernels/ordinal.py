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
from bayesfa.numerics.products import add_inner, add_rows
from bayesfa.numerics.tails import between, split, to_quantiles, write_tails
from bayesfa.numerics.variates import fill_uniform, normal

# Below this, a cell's probability is too near the end of the tail's range to be trusted.
_LEAST_MASS = 1e-200
# Rows are handled in blocks that stay in the processor's first cache.
_BLOCK = 320


class Sorted(NamedTuple):
    """A probit regression, with regressors by (factor, row), offsets, and a normal prior.

    The rows are in order: category c has those from ``starts[c]`` to ``starts[c + 1]``.
    """

    starts: np.ndarray
    design: np.ndarray
    offset: np.ndarray
    precision: np.ndarray
    pull: np.ndarray


class _BlockRoom(NamedTuple):
    """What the blocks of cells write to, beside the `tails` and `sums` of `log_posterior`.

    `work` has the regressors times each cell's curvature, that curvature's two parts, which belong
    to the lower and the upper edge, and the slope. `with_design` sums these times the regressors.
    """

    tails: np.ndarray
    work: np.ndarray
    with_design: np.ndarray
    sums: np.ndarray


@leaf
def _edge(cut: float, location: np.ndarray, tails: np.ndarray, density: np.ndarray) -> None:
    """Write the signed tail and the density at one edge of each cell."""
    if not math.isinf(cut):
        write_tails(cut, location, tails, density)
        return
    # The sign of a tail of zero tells on which side the edge is.
    for i in range(len(location)):
        tails[i], density[i] = math.copysign(0.0, cut), 0.0


@row_leaf
def _add_block(
    c: int, cuts: np.ndarray, first: int, location: np.ndarray, probit: Sorted, room: _BlockRoom
) -> float:
    """Return the log-likelihood of some cells of category c, and add to the sums in the room."""
    (tails, work, with_design, sums), count, length = room, len(cuts), len(location)
    k, low_tail, high_tail = with_design.shape[1], tails[0][first:], tails[1][first:]
    lows, highs, slopes = work[k], work[k + 1], work[k + 2]
    _edge(cuts[c - 1] if c else -math.inf, location, low_tail, lows)
    _edge(cuts[c] if c < count else math.inf, location, high_tail, highs)
    # An infinite edge has sums of zero, so it does no harm to add them to a neighbour.
    below, above = max(c - 1, 0), min(c, count - 1)
    low, high, total, product = cuts[below], cuts[above], 0.0, 1.0
    downs, ups, low_low, high_high, low_high = 0.0, 0.0, 0.0, 0.0, 0.0
    for i in range(length):
        mass = between(low_tail[i], high_tail[i])
        fraction, exponent = split(mass)
        product *= fraction
        total += exponent if mass > _LEAST_MASS else -math.inf
        down, up = lows[i] / mass, highs[i] / mass
        at_low, at_high = down * (down - low + location[i]), up * (up + high - location[i])
        downs, ups, low_high = downs + down, ups + up, low_high - down * up
        low_low, high_high = low_low + at_low, high_high + at_high
        lows[i], highs[i], slopes[i] = at_low - down * up, at_high - down * up, down - up
    sums[count + k, below] -= downs
    sums[count + k, above] += ups
    sums[below, below] += low_low
    sums[above, above] += high_high
    sums[above, below] += low_high
    for a in range(k):
        row, weighted = probit.design[a][first:], work[a]
        for i in range(length):
            weighted[i] = (lows[i] + highs[i]) * row[i]
        with_design[k, a], with_design[k + 1, a] = 0.0, 0.0
    add_inner(with_design, work, probit.design, first, length, np.int64(0))
    for a in range(k):
        sums[count + a, below] -= with_design[k, a]
        sums[count + a, above] -= with_design[k + 1, a]
    return total + math.log(product)


@routine
def log_posterior(theta: np.ndarray, probit: Sorted, tails: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the log posterior, and minus its Hessian with the gradient as one more row.

    `theta` is the thresholds and then the slopes, in units of the errors' SD. The signed tails
    at each cell's lower and upper edge are written to `tails`.
    """
    size, count, starts = len(theta), len(probit.starts) - 2, probit.starts
    k, total, sums, block = size - count, 0.0, np.zeros((size + 1, size)), np.empty(_BLOCK)
    room = _BlockRoom(tails, np.empty((k + 3, _BLOCK)), np.zeros((k + 3, k)), sums)
    for c in range(count + 1):
        for first in range(starts[c], starts[c + 1], _BLOCK):
            location, offset = block[: min(_BLOCK, starts[c + 1] - first)], probit.offset[first:]
            for i in range(len(location)):
                location[i] = offset[i]
            add_rows(location, theta[count:], probit.design, first)
            total += _add_block(c, theta[:count], first, location, probit, room)
    for a in range(k):
        sums[size, count + a] = room.with_design[k + 2, a]
        for b in range(a + 1):
            sums[count + a, count + b] = room.with_design[a, b]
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


@leaf
def draw_errors(tails: np.ndarray, errors: np.ndarray, rng: Generator) -> None:
    """Draw a standard normal between the edges of each cell, given their signed tails."""
    fill_uniform(errors, rng)
    to_quantiles(tails[0], tails[1], errors)
