"""Updates of the normal responses z behind counts, which both kinds of sweep use.

A count y has the rate exp(base + scale z), and z is N(m, sd^2). Given z, the parameters behind m
and sd can hardly move if the counts are small. Given (z - m) / sd, they can hardly move if those
are large. So a count is read as a normal observation t = (log y - base) / scale of z, with the
precision w = scale^2 y, and the parameters move while e stays fixed in

    z = m + (1 - kappa) (t - m) + sd sqrt(kappa) e,      kappa = 1 / (1 + w sd^2).

That nearly integrates z out, whatever the size of the count. Every move is accepted on the exact
density.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import inlined, routine, row_leaf, row_routine
from bayesfa.numerics.dense import cholesky, solve_lower, solve_upper
from bayesfa.numerics.products import add_rows
from bayesfa.numerics.tails import exp, log
from bayesfa.numerics.variates import normal, uniform
from bayesfa.sampling.kernels.scores import accept
from bayesfa.sampling.kernels.types import NoisePrior, noise_log_prior

# The base of a gap, whose count is 0. Its rate is 0 too, so it says nothing.
NO_RATE = -1000.0
_LARGEST_LOG = 200.0
# A logistic of this scale is nearest to a standard normal, and has the longer tails.
_LOGISTIC = 0.6
# The most that a proposal for an item correlates with its current point. Rare counts have a
# posterior that is far from normal, in which only short steps are accepted.
_MOST_PERSISTENCE = 0.7
# The rows of the `room` that the functions here need, each as long as the table.
ROOM = 9


class Counts(NamedTuple):
    """The counts' items and scales, and by (count, row) y, base, and t with a 1 for y = 0.

    `effort` is how often an update moves each item, on average.
    """

    items: np.ndarray
    scale: np.ndarray
    effort: np.ndarray
    y: np.ndarray
    base: np.ndarray
    site: np.ndarray


class CountModel(NamedTuple):
    """One item's z, m and sd by row, and how its parameters act on them.

    The coefficients have the rows of `design`, and a normal prior with this `slope` and
    `precision` at their current values. The last parameter is the SD of the rows in which `uses` is
    1. It is now `sigma`, and its square has the place `noise_at` in the `noise_prior`.
    """

    z: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    design: np.ndarray
    slope: np.ndarray
    precision: np.ndarray
    uses: np.ndarray
    sigma: float
    noise_prior: NoisePrior
    noise_at: int


@inlined
def rate_of(log_rate: float) -> float:
    """Return the rate, which stays finite under a wild proposal."""
    return exp(_LARGEST_LOG if log_rate > _LARGEST_LOG else log_rate)


@row_leaf
def draw_responses(
    c: int,
    counts: Counts,
    z: np.ndarray,
    mean: np.ndarray,
    precision: np.ndarray,
    room: np.ndarray,
    rng: Generator,
) -> None:
    """Update each z of count c, by a logistic proposal around the mode of its density."""
    y, base, site, scale = counts.y[c], counts.base[c], counts.site[c], counts.scale[c]
    modes, roots, shares, levels, news = room[0], room[1], room[2], room[3], room[4]
    for i in range(len(y)):
        shares[i], levels[i] = uniform(rng) + 2.0**-54, uniform(rng)
    for i in range(len(y)):
        # Both of these lie above the mode, from where Newton's steps do not overshoot.
        weight, excess = scale * scale * y[i], precision[i] * (mean[i] - site[i]) / scale
        guess = mean[i] + weight * (site[i] - mean[i]) / (weight + precision[i])
        bound = (log(max(y[i], 1.0) + max(excess, 0.0)) - base[i]) / scale
        modes[i] = guess if guess < bound else bound
    for _ in range(2):
        for i in range(len(y)):
            rate = rate_of(base[i] + scale * modes[i])
            roots[i] = scale * scale * rate + precision[i]
            modes[i] += (scale * (y[i] - rate) + precision[i] * (mean[i] - modes[i])) / roots[i]
    for i in range(len(y)):
        roots[i] = math.sqrt(roots[i]) / _LOGISTIC
        news[i] = modes[i] + log(shares[i] / (1.0 - shares[i])) / roots[i]
    for i in range(len(y)):
        old, new = z[i], news[i]
        gain = (new - old) * (scale * y[i] + precision[i] * (mean[i] - 0.5 * (new + old)))
        gain += rate_of(base[i] + scale * old) - rate_of(base[i] + scale * new)
        modes[i] = abs(old - modes[i]) * roots[i]
        roots[i] = gain - modes[i]
    for i in range(len(y)):
        odds = shares[i] * (1.0 - shares[i]) * (1.0 + exp(-modes[i])) ** 2
        z[i] = news[i] if levels[i] * odds < rate_of(roots[i]) else z[i]


@row_leaf
def _add_cells(
    c: int, counts: Counts, item: CountModel, widening: float, room: np.ndarray
) -> float:
    """Return the cells' log density at the e and m in `room`, and an sd that is so much larger.

    The further rows of `room` get z, the slope in m, and the curvatures in m and across m and sd.
    Last come the slope and the curvature in sd. The curvatures are Gauss-Newton's.
    """
    y, base, site, scale = counts.y[c], counts.base[c], counts.site[c], counts.scale[c]
    fixed, means, z, slopes, bends, across = room[0], room[1], room[2], room[3], room[4], room[5]
    kappas, roots, uses, sds, total = room[6], room[7], item.uses, item.sd, 0.0
    for i in range(len(y)):
        sd, weight = sds[i] + widening * uses[i], scale * scale * y[i]
        kappa = 1.0 / (1.0 + weight * sd * sd)
        kappas[i], roots[i] = kappa, math.sqrt(kappa)
        error = weight * sd * kappa * (site[i] - means[i]) + roots[i] * fixed[i]
        z[i] = means[i] + sd * error
        total += 0.5 * (log(kappa) - error * error) + scale * y[i] * (z[i] - site[i])
    for i in range(len(y)):
        bends[i] = rate_of(base[i] + scale * z[i])
        total += y[i] - bends[i]
    for i in range(len(y)):
        weight, kappa, gap = scale * scale * y[i], kappas[i], site[i] - means[i]
        pull, own = weight * (sds[i] + widening * uses[i]) * kappa, roots[i] * fixed[i]
        slope, bend, error = scale * (y[i] - bends[i]), scale * scale * bends[i], pull * gap + own
        # How z and its standardised error change with sd.
        of_z, of_error = kappa * (pull * gap + error), weight * kappa * (2.0 * kappa - 1.0) * gap
        of_error -= pull * own
        slopes[i], bends[i] = slope * kappa + error * pull, bend * kappa * kappa + pull * pull
        across[i] = uses[i] * (bend * kappa * of_z - pull * of_error)
        kappas[i] = uses[i] * (slope * of_z - error * of_error - pull)
        roots[i] = uses[i] * (bend * of_z * of_z + of_error * of_error + pull * pull)
    return total


@row_leaf
def _add_sums(design: np.ndarray, room: np.ndarray, sums: np.ndarray) -> None:
    """Add the cells' curvature to `sums`, and their slopes to its last row."""
    d, slopes, bends, across, weighted = len(design), room[3], room[4], room[5], room[8]
    for a in range(d):
        row, slope, cross = design[a], 0.0, 0.0
        for i in range(len(row)):
            slope, cross = slope + slopes[i] * row[i], cross + across[i] * row[i]
            weighted[i] = bends[i] * row[i]
        sums[d + 1, a] += slope
        sums[d, a] += cross
        for b in range(a + 1):
            row, entry = design[b], 0.0
            for i in range(len(row)):
                entry += weighted[i] * row[i]
            sums[a, b] += entry
    slope, bend = 0.0, 0.0
    for i in range(len(slopes)):
        slope, bend = slope + room[6, i], bend + room[7, i]
    sums[d + 1, d] += slope
    sums[d, d] += bend


@row_routine
def _newton(
    c: int, counts: Counts, item: CountModel, step: np.ndarray, room: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the log density after a step plus log|C|, and the curvature's factor C over C^-1 g."""
    d, prior, means = len(item.design), item.noise_prior, room[1]
    sums, sigma = np.zeros((d + 2, d + 1)), item.sigma + step[d]
    for i in range(len(means)):
        means[i] = item.mean[i]
    add_rows(means, step[:d], item.design, np.int64(0))
    total = _add_cells(c, counts, item, step[d], room)
    total += math.log(sigma) + noise_log_prior(prior, item.noise_at, sigma * sigma)
    _add_sums(item.design, room, sums)
    for a in range(d):
        pulled = 0.0
        for b in range(d):
            pulled += item.precision[a, b] * step[b]
            sums[a, b] += item.precision[a, b]
        sums[d + 1, a] += item.slope[a] - pulled
        total += step[a] * (item.slope[a] - 0.5 * pulled)
    # The default prior shapes the proposal, even where a user's decides on it.
    sums[d + 1, d] += 1.0 / sigma - 2.0 * prior.rate * sigma + 2.0 * prior.floor / sigma**3
    sums[d, d] += 1.0 / sigma**2 + 2.0 * prior.rate + 6.0 * prior.floor / sigma**4
    total += 0.5 * cholesky(sums, d + 1)
    solve_lower(sums, sums[d + 1], d + 1)
    return total, sums


@routine
def move_item(
    c: int, counts: Counts, item: CountModel, room: np.ndarray, rng: Generator
) -> np.ndarray:
    """Propose a Newton step of all the item's parameters. Return it, or zeros if it is refused.

    The item's z, m and sd follow the step.
    """
    size, scale, y, site = len(item.design) + 1, counts.scale[c], counts.y[c], counts.site[c]
    _standardise(item, scale, y, site, room[0])
    persistence, none, step = _MOST_PERSISTENCE * uniform(rng), np.zeros(size), np.empty(size)
    spread = math.sqrt(1.0 - persistence**2)
    old, sums = _newton(c, counts, item, none, room)
    for a in range(size):
        score = normal(rng)
        step[a] = (1.0 - persistence) * sums[size, a] + spread * score
        old -= 0.5 * score**2
    solve_upper(sums, step, size)
    if not item.sigma + step[size - 1] > 0.0:
        return none
    new, sums = _newton(c, counts, item, step, room)
    for a in range(size):
        score = (1.0 - persistence) * sums[size, a]
        for b in range(a, size):
            score += sums[b, a] * step[b]
        new -= 0.5 * (score / spread) ** 2
    if not accept(new - old, rng):
        return none
    for i in range(len(y)):
        item.mean[i], item.z[i] = room[1, i], room[2, i]
        item.sd[i] += step[size - 1] * item.uses[i]
    return step


@row_leaf
def _standardise(
    item: CountModel, scale: float, y: np.ndarray, site: np.ndarray, fixed: np.ndarray
) -> None:
    """Write each cell's e."""
    for i in range(len(y)):
        sd, gap = item.sd[i], site[i] - item.mean[i]
        ratio = scale * scale * y[i] * sd * sd
        error = (item.z[i] - item.mean[i]) * (1.0 + ratio) - ratio * gap
        fixed[i] = error / (sd * math.sqrt(1.0 + ratio))
