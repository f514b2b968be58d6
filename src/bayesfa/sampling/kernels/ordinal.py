"""Updates of a probit item given the scores.

Given the latent responses, a threshold is pinned between its two nearest ones and moves by
1 / n. With them integrated out, an item's thresholds and loadings have a log-concave density
that is close to normal, so a Newton step makes a proposal that is nearly an independent draw.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import kernel, leaf, routine, row_routine
from bayesfa.numerics.dense import cholesky, solve_lower, solve_upper
from bayesfa.numerics.rows import Rows
from bayesfa.sampling.kernels.scores import accept
from bayesfa.sampling.kernels.types import Prior, State

# Stands for the infinite outer edges, at which the normal density underflows to zero.
_FAR = 1e3
_ROOT_HALF = math.sqrt(0.5)
_DENSITY = 1 / math.sqrt(2 * math.pi)


class Categories(NamedTuple):
    """Codes by (item, row), negative for a gap, and where each item's thresholds start."""

    codes: np.ndarray
    starts: np.ndarray


class Probit(NamedTuple):
    """A probit regression: the codes, regressors by (factor, row), offsets, and a normal prior."""

    codes: np.ndarray
    design: np.ndarray
    offset: np.ndarray
    precision: np.ndarray
    pull: np.ndarray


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
            z = low + (high - low) * rng.random()
            keep = rng.standard_exponential() > 0.5 * (z * z - nearest * nearest)
        elif low < -0.4:
            z = rng.standard_normal()
            keep = low < z < high
        else:
            z = low + rng.standard_exponential() / rate
            keep = z < high and rng.standard_exponential() > 0.5 * (z - rate) ** 2
        # Bounds that are NaN would never be met.
        if keep or math.isnan(low + high):
            return sign * z


@leaf
def _tail_and_density(z: float) -> tuple[float, float]:
    if abs(z) > 37.0:
        return (1.0 if z < 0.0 else 0.0), 0.0
    return 0.5 * math.erfc(z * _ROOT_HALF), _DENSITY * math.exp(-0.5 * z * z)


@row_routine
def newton_step(theta: np.ndarray, probit: Probit) -> tuple[float, np.ndarray, np.ndarray]:
    """Return a probit regression's log posterior, its Newton point and its Hessian's factor.

    `theta` is the thresholds and then the loadings, in units of the noise SD.
    """
    codes, design, offset, prior, pull = probit
    size, (k, n) = len(theta), design.shape
    cuts = size - k
    gradient, hessian = pull.copy(), prior.copy()
    location, slope, curvature = offset.copy(), np.zeros(n), np.zeros(n)
    for a in range(k):
        for i in range(n):
            location[i] += theta[cuts + a] * design[a, i]
    total, product = 0.0, 1.0
    for i in range(n):
        c = codes[i]
        if c < 0:
            continue
        low = theta[c - 1] - location[i] if c > 0 else -_FAR
        high = theta[c] - location[i] if c < cuts else _FAR
        # Mirrored into the upper tail, where the difference keeps its digits.
        sign = 1.0 if low + high > 0.0 else -1.0
        tail_low, at_low = _tail_and_density(sign * low)
        tail_high, at_high = _tail_and_density(sign * high)
        probability = sign * (tail_low - tail_high)
        if not probability > 1e-200:
            return -math.inf, gradient, hessian
        product *= probability
        if product < 1e-100:
            total, product = total + math.log(product), 1.0
        down, up = at_low / probability, at_high / probability
        low_low, high_high, low_high = down * (down - low), up * (up + high), -down * up
        slope[i], curvature[i] = down - up, low_low + high_high + 2.0 * low_high
        if c > 0:
            gradient[c - 1] -= down
            hessian[c - 1, c - 1] += low_low
            for a in range(k):
                hessian[cuts + a, c - 1] -= (low_low + low_high) * design[a, i]
        if c < cuts:
            gradient[c] += up
            hessian[c, c] += high_high
            for a in range(k):
                hessian[cuts + a, c] -= (high_high + low_high) * design[a, i]
            if c > 0:
                hessian[c, c - 1] += low_high
    for a in range(k):
        entry = 0.0
        for i in range(n):
            entry += slope[i] * design[a, i]
        gradient[cuts + a] += entry
        for b in range(a + 1):
            entry = 0.0
            for i in range(n):
                entry += curvature[i] * design[a, i] * design[b, i]
            hessian[cuts + a, cuts + b] += entry
    for a in range(size):
        total += pull[a] * theta[a]
        for b in range(size):
            gradient[a] -= prior[a, b] * theta[b]
            total -= 0.5 * theta[a] * prior[a, b] * theta[b]
    cholesky(hessian, size)
    solve_lower(hessian, gradient, size)
    solve_upper(hessian, gradient, size)
    for a in range(size):
        gradient[a] += theta[a]
    return total + math.log(product), gradient, hessian


@leaf
def _proposal_log_density(theta: np.ndarray, centre: np.ndarray, lower: np.ndarray) -> float:
    total = 0.0
    for a in range(len(theta)):
        z = 0.0
        for b in range(a, len(theta)):
            z += lower[b, a] * (theta[b] - centre[b])
        total += math.log(lower[a, a]) - 0.5 * z * z
    return total


@routine
def update_probit(theta: np.ndarray, probit: Probit, rng: Generator) -> np.ndarray:
    """Return the next thresholds and loadings, by Metropolis-Hastings around the Newton point."""
    log_old, centre, lower = newton_step(theta, probit)
    proposal = np.empty(len(theta))
    for a in range(len(theta)):
        proposal[a] = rng.standard_normal()
    solve_upper(lower, proposal, len(theta))
    for a in range(len(theta)):
        proposal[a] += centre[a]
    for c in range(1, len(theta) - len(probit.design)):
        if proposal[c] <= proposal[c - 1]:
            return theta
    log_new, back_centre, back_lower = newton_step(proposal, probit)
    log_ratio = log_new + _proposal_log_density(theta, back_centre, back_lower)
    log_ratio -= log_old + _proposal_log_density(proposal, centre, lower)
    return proposal if math.isfinite(log_old) and accept(log_ratio, rng) else theta


@routine
def draw_latent(
    codes: np.ndarray,
    latent: np.ndarray,
    sd: float,
    cuts: np.ndarray,
    spread: float,
    rng: Generator,
) -> None:
    """Replace the means in `latent` by responses, and then draw the thresholds between them.

    That second step is slow for common categories, but good for rare ones, where the Newton
    proposal is poor.
    """
    count = len(cuts)
    largest, smallest = np.full(count + 1, -math.inf), np.full(count + 1, math.inf)
    for i in range(len(codes)):
        c = codes[i]
        if c < 0:
            latent[i] = math.nan
            continue
        location = latent[i]
        low = (cuts[c - 1] - location) / sd if c > 0 else -_FAR * _FAR
        high = (cuts[c] - location) / sd if c < count else _FAR * _FAR
        latent[i] = location + sd * truncated_normal(low, high, rng)
        largest[c], smallest[c] = max(largest[c], latent[i]), min(smallest[c], latent[i])
    for c in range(count):
        low = max(largest[c], cuts[c - 1] if c > 0 else -_FAR * _FAR)
        high = min(smallest[c + 1], cuts[c + 1] if c + 1 < count else _FAR * _FAR)
        cuts[c] = spread * truncated_normal(low / spread, high / spread, rng)


@kernel
def update_ordinal_items(
    seen: Categories, rows: Rows, scores: np.ndarray, state: State, prior: Prior, rng: Generator
) -> None:
    """Update each item that has thresholds, and write its latent responses into the rows."""
    (k, n), loadings, noise = scores.shape, state.loadings, state.noise
    free, design, offset = np.empty(k, np.int64), np.empty((k, n)), np.empty(n)
    for j in range(len(loadings)):
        cuts = state.thresholds[seen.starts[j] : seen.starts[j + 1]]
        count, sd, size, latent = len(cuts), math.sqrt(noise[j]), 0, rows.columns[j]
        if count == 0:
            continue
        for i in range(n):
            latent[i] = 0.0
            for d in range(1, len(rows.design)):
                latent[i] += state.mean[d, j] * rows.design[d, i]
            offset[i] = latent[i] / sd
        for a in range(k):
            if state.mask[j, a]:
                for i in range(n):
                    design[size, i] = scores[a, i]
                free[size], size = a, size + 1
        theta, pull = np.empty(count + size), np.zeros(count + size)
        precision = np.zeros((count + size, count + size))
        for c in range(count):
            theta[c], precision[c, c] = cuts[c] / sd, noise[j] / prior.threshold_sd**2
        for a in range(size):
            theta[count + a], pull[count + a] = (
                loadings[j, free[a]] / sd,
                prior.pull[j, free[a]] * sd,
            )
            for b in range(size):
                precision[count + a, count + b] = noise[j] * state.precision[free[a], free[b]]
            precision[count + a, count + a] += noise[j] * state.ridge[j, free[a]]
        probit = Probit(seen.codes[j], design[:size], offset, precision, pull)
        theta = update_probit(theta, probit, rng)
        for c in range(count):
            cuts[c] = theta[c] * sd
        for a in range(size):
            loading = loadings[j, free[a]] = theta[count + a] * sd
            for i in range(n):
                latent[i] += loading * design[a, i]
        draw_latent(seen.codes[j], latent, sd, cuts, prior.threshold_sd, rng)
