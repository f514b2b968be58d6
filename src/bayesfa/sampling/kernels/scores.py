"""Updates that go through a draw of the scores, or of their cross-products."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import kernel, leaf, routine, row_routine
from bayesfa.numerics.dense import cholesky, inner, invert, root, solve_lower, solve_upper
from bayesfa.numerics.low_rank import score_precision
from bayesfa.numerics.rows import Rows
from bayesfa.sampling.kernels.types import NoisePrior, Prior, State, noise_log_prior


class Block(NamedTuple):
    """Room for an item's regression: its free columns, their precision's factor, and a vector."""

    free: np.ndarray
    lower: np.ndarray
    vector: np.ndarray


@leaf
def accept(log_ratio: float, rng: Generator) -> bool:
    """Take the Metropolis decision. NaN is a rejection."""
    return log_ratio >= 0.0 or rng.random() < math.exp(log_ratio)


@leaf
def any_step(largest: float, rng: Generator) -> float:
    """Return a symmetric step of any size down to 1/30 of this, for a target of unknown width."""
    return largest * (0.03 + rng.random() ** 2) * rng.standard_normal()


@leaf
def draw_normal(lower: np.ndarray, vector: np.ndarray, size: int, rng: Generator) -> None:
    """Replace b by a draw from N(P^-1 b, P^-1), given the Cholesky factor of P."""
    solve_lower(lower, vector, size)
    for a in range(size):
        vector[a] += rng.standard_normal()
    solve_upper(lower, vector, size)


@routine
def draw_wishart(dof: float, scale: np.ndarray, rng: Generator) -> np.ndarray:
    """Draw by Bartlett's decomposition, which also covers fewer degrees than dimensions."""
    k = len(scale)
    bartlett = np.zeros((k, k))
    for a in range(min(k, math.ceil(dof))):
        bartlett[a, a] = math.sqrt(2.0 * rng.standard_gamma(0.5 * (dof - a)))
        for b in range(a + 1, k):
            bartlett[a, b] = rng.standard_normal()
    factor = inner(root(scale), bartlett)
    return inner(factor, factor)


@row_routine
def update_mean(rows: Rows, state: State, prior: Prior, rng: Generator) -> np.ndarray:
    """Draw the means with the scores integrated out, and return the residuals.

    The rows' projection on a design column is its coefficients + L f + e. Draw f with those
    integrated out, and then the coefficients given f.
    """
    (p, r), k, design = rows.columns.shape, len(state.base), rows.design
    mean, loadings, noise, residuals = state.mean, state.loadings, state.noise, rows.columns.copy()
    weights, projections = inner(design, design), inner(design, residuals)
    average, spread = np.empty(p), np.empty(p)
    for d in range(len(design)):
        weight, score = weights[d, d], np.zeros(k)
        if weight == 0.0:
            continue
        for j in range(p):
            mean[d, j], total = prior.mean_centre[d, j], projections[d, j]
            for other in range(len(design)):
                total -= weights[d, other] * mean[other, j]
            average[j], spread[j] = total / weight, noise[j] + weight * prior.mean_variance[d, j]
            for a in range(k):
                score[a] += loadings[j, a] * average[j] * math.sqrt(weight) / spread[j]
        lower = score_precision(loadings, spread, state.base)
        cholesky(lower, k)
        draw_normal(lower, score, k, rng)
        for j in range(p):
            for a in range(k):
                average[j] -= loadings[j, a] * score[a] / math.sqrt(weight)
            gain = weight * prior.mean_variance[d, j] / spread[j]
            mean[d, j] += gain * average[j]
            mean[d, j] += math.sqrt(gain * noise[j] / weight) * rng.standard_normal()
            centre = mean[d, j]
            for i in range(r):
                residuals[j, i] -= design[d, i] * centre
    return residuals


@routine
def score_moments(residuals: np.ndarray, state: State) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores' means by (factor, row), and their covariance V."""
    (p, r), k, loadings, noise = residuals.shape, len(state.base), state.loadings, state.noise
    covariance = invert(score_precision(loadings, noise, state.base))
    projection, means = np.zeros((k, r)), np.zeros((k, r))
    for j in range(p):
        for a in range(k):
            weight = loadings[j, a] / noise[j]
            if weight != 0.0:
                for i in range(r):
                    projection[a, i] += weight * residuals[j, i]
    for a in range(k):
        for b in range(k):
            weight = covariance[a, b]
            for i in range(r):
                means[a, i] += weight * projection[b, i]
    return means, covariance


@routine
def draw_scores(means: np.ndarray, covariance: np.ndarray, n: int, rng: Generator) -> np.ndarray:
    """Turn the means into draws, and return F'F. The rows of zeros add a Wishart matrix."""
    k, r = means.shape
    lower, normal = root(covariance), np.empty(r)
    for b in range(k):
        for i in range(r):
            normal[i] = rng.standard_normal()
        for a in range(b, k):
            weight = lower[a, b]
            for i in range(r):
                means[a, i] += weight * normal[i]
    ff, rest = inner(means, means), draw_wishart(float(n - r), covariance, rng)
    for a in range(k):
        for b in range(k):
            ff[a, b] += rest[a, b]
    return ff


@leaf
def factor_free_block(j: int, gram: np.ndarray, variance: float, state: State, block: Block) -> int:
    """Factor the precision of item j's regression. List its free columns; return how many."""
    size, free, lower = 0, block.free, block.lower
    for a in range(len(gram)):
        if state.mask[j, a]:
            free[size] = a
            for b in range(size + 1):
                lower[size, b] = gram[a, free[b]] / variance + state.precision[a, free[b]]
            lower[size, size] += state.ridge[j, a]
            size += 1
    cholesky(lower, size)
    return size


@leaf
def draw_noise(
    prior: NoisePrior, j: int, noise: float, fit: tuple[float, float, float], rng: Generator
) -> float:
    """Update psi, given the errors' number, their sum of squares, and their variance less psi."""
    n, squares, explained = fit
    s2, current = 0.5 * squares / rng.standard_gamma(0.5 * n), noise_log_prior(prior, j, noise)
    proposed = noise_log_prior(prior, j, s2 - explained)
    if accept(proposed - current + math.log(s2 / (noise + explained)), rng):
        noise, current = s2 - explained, proposed
    # Near zero, or under a narrow prior, few of those are accepted. A walk on log psi is.
    step = any_step(2.5, rng)
    proposal = noise * math.exp(step)
    old, new = noise + explained, proposal + explained
    log_ratio = step + noise_log_prior(prior, j, proposal) - current
    log_ratio -= 0.5 * (n * math.log(new / old) + squares * (1.0 / new - 1.0 / old))
    return proposal if accept(log_ratio, rng) else noise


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
    (p, k), noise, fx = state.loadings.shape, state.noise, inner(residuals, scores)
    block = Block(np.empty(k, np.int64), np.empty((k, k)), np.empty(k))
    free, vector, n, squares = block.free, block.vector, 0.0, 0.0
    for j in range(p):
        gram = ff[j % len(ff)]
        size = factor_free_block(j, gram, noise[j], state, block)
        for a in range(size):
            vector[a] = fx[j, free[a]] / noise[j] + prior.pull[j, free[a]]
        draw_normal(block.lower, vector, size, rng)
        for i in range(residuals.shape[1]):
            squares += residuals[j, i] ** 2
        for a in range(size):
            state.loadings[j, free[a]] = vector[a]
            squares -= 2.0 * vector[a] * fx[j, free[a]]
            for b in range(size):
                squares += vector[a] * gram[free[a], free[b]] * vector[b]
        n += cells[j % len(cells)]
        if j == p - 1 or not prior.shared_noise:
            drawn = draw_noise(prior.noise, j, noise[j], (n, squares, 0.0), rng)
            n, squares = 0.0, 0.0
            for i in range(0 if prior.shared_noise else j, j + 1):
                noise[i] = drawn


@routine
def update_given_scores(
    residuals: np.ndarray, n: int, state: State, prior: Prior, rng: Generator
) -> np.ndarray:
    """Draw the scores of complete rows, and then every item given them. Return F'F."""
    scores, covariance = score_moments(residuals, state)
    ff, cells = draw_scores(scores, covariance, n, rng), np.empty(1)
    cells[0] = n
    regress(residuals, scores, ff.reshape(1, len(ff), len(ff)), cells, state, prior, rng)
    return ff
