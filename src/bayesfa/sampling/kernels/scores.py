"""Updates that go through a draw of the scores, or of their cross-products."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import kernel, leaf, routine
from bayesfa.numerics.dense import cholesky, inner, invert, root, solve_lower, solve_upper
from bayesfa.numerics.lanes import LANES, add_up, everywhere, fma, load
from bayesfa.numerics.products import add_gram, add_outer, with_padding
from bayesfa.numerics.rows import Rows
from bayesfa.numerics.variates import gamma, normal, uniform
from bayesfa.sampling.kernels.types import NoisePrior, Prior, State, noise_log_prior

# Proposing on the far side of the conditional mean (Adler 1981) about halves the sweeps needed.
RECOIL = -0.45
# The longest step on log psi, which covers the range of a variance that the data leave open.
_NOISE_STEP = 2.5


class RegressionRoom(NamedTuple):
    """Room for an item's regression: its free columns, their precision's factor, and a vector."""

    free: np.ndarray
    lower: np.ndarray
    vector: np.ndarray


@leaf
def accept(log_ratio: float, rng: Generator) -> bool:
    """Take the Metropolis decision. NaN is a rejection."""
    return log_ratio >= 0.0 or uniform(rng) < math.exp(log_ratio)


@leaf
def any_step(largest: float, rng: Generator) -> float:
    """Return a symmetric step of any size down to 1/30 of this, for a target of unknown width."""
    return largest * (0.03 + uniform(rng) ** 2) * normal(rng)


@leaf
def draw_normal(lower: np.ndarray, vector: np.ndarray, size: int, rng: Generator) -> None:
    """Replace b by a draw from N(P^-1 b, P^-1), given the Cholesky factor of P."""
    solve_lower(lower, vector, size)
    for a in range(size):
        vector[a] += normal(rng)
    solve_upper(lower, vector, size)


@routine
def draw_wishart(dof: float, scale: np.ndarray, rng: Generator) -> np.ndarray:
    """Draw by Bartlett's decomposition, which also covers fewer degrees than dimensions."""
    k = len(scale)
    bartlett = np.zeros((k, k))
    for a in range(min(k, math.ceil(dof))):
        bartlett[a, a] = math.sqrt(2.0 * gamma(0.5 * (dof - a), rng))
        for b in range(a + 1, k):
            bartlett[a, b] = normal(rng)
    factor = inner(root(scale), bartlett)
    return inner(factor, factor)


@routine
def draw_means(
    weights: np.ndarray, projections: np.ndarray, state: State, prior: Prior, rng: Generator
) -> None:
    """Draw the means with the scores integrated out, given U'U and U'X for the design U.

    The rows' projection on a design column is its coefficients + L f + e. Draw f with those
    integrated out, and then the coefficients given f.
    """
    (p, k), mean, loadings, noise = state.loadings.shape, state.mean, state.loadings, state.noise
    centres, variances, base = prior.mean_centre, prior.mean_variance, state.base
    average, spread = np.empty(p), np.empty(p)
    for d in range(len(weights)):
        weight, score = weights[d, d], np.zeros(k)
        if weight == 0.0:
            continue
        for j in range(p):
            mean[d, j], total = centres[d, j], projections[d, j]
            for other in range(len(weights)):
                total -= weights[d, other] * mean[other, j]
            average[j], spread[j] = total / weight, noise[j] + weight * variances[d, j]
            for a in range(k):
                score[a] += loadings[j, a] * (average[j] * math.sqrt(weight) / spread[j])
        lower = add_gram(base, loadings, spread)
        cholesky(lower, k)
        draw_normal(lower, score, k, rng)
        for j in range(p):
            for a in range(k):
                average[j] -= loadings[j, a] * score[a] / math.sqrt(weight)
            gain = weight * variances[d, j] / spread[j]
            mean[d, j] += gain * average[j] + math.sqrt(gain * noise[j] / weight) * normal(rng)


@routine
def update_mean(rows: Rows, state: State, prior: Prior, rng: Generator) -> np.ndarray:
    """Draw the means with the scores integrated out, and return the residuals, padded."""
    design, residuals, mean = with_padding(rows.design), with_padding(rows.columns), state.mean
    draw_means(inner(design, design), inner(design, residuals), state, prior, rng)
    for d in range(len(design)):
        add_outer(residuals, mean[d], design[d], -1.0)
    return residuals


@routine
def score_moments(residuals: np.ndarray, state: State) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores' means by (factor, row), and their covariance V."""
    (p, r), k, loadings, noise = residuals.shape, len(state.base), state.loadings, state.noise
    covariance = invert(add_gram(state.base, loadings, noise))
    projection, means = np.zeros((k, r)), np.zeros((k, r))
    for j in range(p):
        add_outer(projection, loadings[j], residuals[j], 1.0 / noise[j])
    for a in range(k):
        add_outer(means, covariance[a], projection[a], 1.0)
    return means, covariance


@routine
def draw_scores(means: np.ndarray, covariance: np.ndarray, n: int, rng: Generator) -> np.ndarray:
    """Turn the padded means into draws, and return F'F.

    The padding counts among the rows of zeros, if there are any. The others add a Wishart matrix.
    """
    k, r, lower = len(means), min(means.shape[1], n), root(covariance)
    column, fresh = np.empty(k), np.zeros(means.shape[1])
    for b in range(k):
        for i in range(r):
            fresh[i] = normal(rng)
        for a in range(k):
            column[a] = lower[a, b]
        add_outer(means, column, fresh, 1.0)
    ff, rest = inner(means, means), draw_wishart(float(n - r), covariance, rng)
    for a in range(k):
        for b in range(k):
            ff[a, b] += rest[a, b]
    return ff


@leaf
def factor_free_block(
    j: int, gram: np.ndarray, variance: float, state: State, block: RegressionRoom
) -> int:
    """Factor the precision of item j's regression. List its free columns; return how many."""
    size, free, lower = np.int64(0), block.free, block.lower
    weight, view = 1.0 / state.loading_variance[j], state.view_of[j]
    for a in range(len(gram)):
        if state.mask[j, a]:
            free[size] = a
            for b in range(size + 1):
                pulled = weight * state.precision[view, a, free[b]]
                lower[size, b] = gram[a, free[b]] / variance + pulled
            lower[size, size] += state.ridge[j, a]
            size += 1
    cholesky(lower, size)
    return size  # type: ignore[return-value]


@leaf
def draw_noise(
    prior: NoisePrior, j: int, noise: float, fit: tuple[float, float, float], rng: Generator
) -> float:
    """Update psi, given the errors' number, their sum of squares, and their variance less psi."""
    (n, squares, explained), current = fit, noise_log_prior(prior, j, noise)
    # Without the prior, squares / (2 s2) = d v^3 is a gamma, and z = 3 sqrt(d) (v - 1) is nearly
    # standard normal (Wilson and Hilferty 1931). So z can recoil as the loadings do.
    d = 0.5 * n - 1.0 / 3.0
    v, unit = (0.5 * squares / (d * (noise + explained))) ** (1.0 / 3.0), 3.0 * math.sqrt(d)
    z = unit * (v - 1.0)
    new_z = RECOIL * z + math.sqrt(1.0 - RECOIL * RECOIL) * normal(rng)
    new_v = 1.0 + new_z / unit
    proposal = 0.5 * squares / (d * new_v * new_v * new_v) - explained
    proposed = noise_log_prior(prior, j, proposal)
    log_ratio = 3.0 * (d - 1.0) * math.log(new_v / v) - d * (new_v * new_v * new_v - v * v * v)
    if accept(log_ratio + 0.5 * (new_z * new_z - z * z) + proposed - current, rng):
        noise, current = proposal, proposed
    # Near zero, or under a narrow prior, few of those are accepted. A walk on log psi is.
    step = any_step(_NOISE_STEP, rng)
    proposal = noise * math.exp(step)
    old, new = noise + explained, proposal + explained
    log_ratio = step + noise_log_prior(prior, j, proposal) - current
    log_ratio -= 0.5 * (n * math.log(new / old) + squares * (1.0 / new - 1.0 / old))
    return proposal if accept(log_ratio, rng) else noise


@leaf
def sum_of_squares(matrix: np.ndarray, j: int) -> float:
    """Return that of row j, which needs no padding."""
    whole, squares = matrix.shape[1] - matrix.shape[1] % LANES, everywhere(0.0)
    for i in range(0, whole, LANES):
        squares = fma(load(matrix, (j, i)), load(matrix, (j, i)), squares)
    total = add_up(squares)
    for i in range(whole, matrix.shape[1]):
        total += matrix[j, i] * matrix[j, i]
    return total


@routine
def _regress(
    residuals: np.ndarray,
    scores: np.ndarray,
    ff: np.ndarray,
    cells: np.ndarray,
    state: State,
    prior: Prior,
    rng: Generator,
) -> None:
    (p, k), noise, fx = state.loadings.shape, state.noise, inner(residuals, scores)
    block = RegressionRoom(np.empty(k, np.int64), np.empty((k, k)), np.empty(k))
    (free, lower, vector), loadings, pull, n, squares = block, state.loadings, prior.pull, 0.0, 0.0
    noise_prior, shared = prior.noise, prior.shared_noise
    for j in range(p):
        gram = ff[j % len(ff)]
        size = factor_free_block(j, gram, noise[j], state, block)
        for a in range(size):
            vector[a] = fx[j, free[a]] / noise[j] + pull[j, free[a]]
        draw_normal(lower, vector, size, rng)
        squares += sum_of_squares(residuals, j)
        for a in range(size):
            loadings[j, free[a]] = vector[a]
            squares -= 2.0 * vector[a] * fx[j, free[a]]
            for b in range(size):
                squares += vector[a] * gram[free[a], free[b]] * vector[b]
        n += cells[j % len(cells)]
        if j == p - 1 or not shared:
            drawn = draw_noise(noise_prior, j, noise[j], (n, squares, 0.0), rng)
            n, squares = 0.0, 0.0
            for i in range(0 if shared else j, j + 1):
                noise[i] = drawn


@kernel
def regress(
    residuals: np.ndarray,
    scores: np.ndarray,
    ff: np.ndarray,
    cells: np.ndarray,
    state: State,
    prior: Prior,
    rng: Generator,
) -> None:
    """Draw loadings and noise given the scores. `ff` and `cells` are by item, or one for all."""
    _regress(residuals, scores, ff, cells, state, prior, rng)


@routine
def update_given_scores(
    residuals: np.ndarray, n: int, state: State, prior: Prior, rng: Generator
) -> np.ndarray:
    """Draw the scores of complete rows, and then every item given them. Return F'F."""
    scores, covariance = score_moments(residuals, state)
    ff, cells = draw_scores(scores, covariance, n, rng), np.empty(1)
    cells[0] = n
    _regress(residuals, scores, ff.reshape(1, len(ff), len(ff)), cells, state, prior, rng)
    return ff
