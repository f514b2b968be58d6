"""Updates that go through a draw of the scores, or of their cross-products."""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.linalg import (
    cholesky,
    inner,
    invert,
    kernel,
    leaf,
    root,
    routine,
    row_routine,
    solve_lower,
    solve_upper,
)
from bayesfa.models.density import score_precision
from bayesfa.models.priors import NOISE_RATE


@leaf
def accept(log_ratio: float, rng: Generator) -> bool:
    """Take the Metropolis decision. NaN is a rejection."""
    return log_ratio >= 0.0 or rng.random() < math.exp(log_ratio)


@leaf
def draw_normal(lower: np.ndarray, vector: np.ndarray, size: int, rng: Generator) -> None:
    """Replace b by a draw from N(P^-1 b, P^-1), given the Cholesky factor of P."""
    solve_lower(lower, vector, size)
    for a in range(size):
        vector[a] += rng.standard_normal()
    solve_upper(lower, vector, size)


@routine
def draw_wishart(dof: int, scale: np.ndarray, rng: Generator) -> np.ndarray:
    """Draw by Bartlett's decomposition, which also covers fewer degrees than dimensions."""
    k = len(scale)
    bartlett = np.zeros((k, k))
    for a in range(min(k, dof)):
        bartlett[a, a] = math.sqrt(2.0 * rng.standard_gamma(0.5 * (dof - a)))
        for b in range(a + 1, k):
            bartlett[a, b] = rng.standard_normal()
    factor = inner(root(scale), bartlett)
    return inner(factor, factor)


@row_routine
def update_mean(
    columns: np.ndarray,
    intercept: np.ndarray,
    mean: np.ndarray,
    mean_variance: np.ndarray,
    loadings: np.ndarray,
    noise: np.ndarray,
    base: np.ndarray,
    rng: Generator,
) -> np.ndarray:
    """Draw the mean with the scores integrated out, and return the residuals.

    The average row is mu + L f + e. Draw f with mu integrated out, and then mu given f.
    """
    (p, r), k = columns.shape, loadings.shape[1]
    weight = 0.0
    for i in range(r):
        weight += intercept[i] ** 2
    if weight > 0.0:
        average, spread, score = np.empty(p), np.empty(p), np.zeros(k)
        for j in range(p):
            total = 0.0
            for i in range(r):
                total += columns[j, i] * intercept[i]
            average[j], spread[j] = total / weight, noise[j] + weight * mean_variance[j]
            for a in range(k):
                score[a] += loadings[j, a] * average[j] * math.sqrt(weight) / spread[j]
        lower = score_precision(loadings, spread, base)
        cholesky(lower, k)
        draw_normal(lower, score, k, rng)
        for j in range(p):
            for a in range(k):
                average[j] -= loadings[j, a] * score[a] / math.sqrt(weight)
            gain = weight * mean_variance[j] / spread[j]
            mean[j] = (
                gain * average[j] + math.sqrt(gain * noise[j] / weight) * rng.standard_normal()
            )
    residuals = np.empty((p, r))
    for j in range(p):
        centre = mean[j]
        for i in range(r):
            residuals[j, i] = columns[j, i] - intercept[i] * centre
    return residuals


@routine
def score_moments(
    residuals: np.ndarray, loadings: np.ndarray, noise: np.ndarray, base: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores' means by (factor, row), and their covariance V."""
    (p, r), k = residuals.shape, loadings.shape[1]
    covariance = invert(score_precision(loadings, noise, base))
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
    ff, rest = inner(means, means), draw_wishart(n - r, covariance, rng)
    for a in range(k):
        for b in range(k):
            ff[a, b] += rest[a, b]
    return ff


@leaf
def factor_free_block(
    j: int,
    gram: np.ndarray,
    variance: float,
    mask: np.ndarray,
    precision: np.ndarray,
    ridge: np.ndarray,
    free: np.ndarray,
    lower: np.ndarray,
) -> int:
    """Factor the precision of item j's regression. List its free columns; return how many."""
    size = 0
    for a in range(len(gram)):
        if mask[j, a]:
            free[size] = a
            for b in range(size + 1):
                lower[size, b] = gram[a, free[b]] / variance + precision[a, free[b]]
            lower[size, size] += ridge[j, a]
            size += 1
    cholesky(lower, size)
    return size


@leaf
def _draw_noise(noise: float, squares: float, cells: float, floor: float, rng: Generator) -> float:
    """Propose from an inverse gamma, and correct for the rest of the prior."""
    proposal = (0.5 * max(squares, 0.0) + floor) / rng.standard_gamma(0.5 * cells + 0.5)
    log_ratio = 1.5 * math.log(proposal / noise) - NOISE_RATE * (proposal - noise)
    return proposal if accept(log_ratio, rng) else noise


@kernel
def regress(
    residuals: np.ndarray,
    scores: np.ndarray,
    ff: np.ndarray,
    cells: np.ndarray,
    loadings: np.ndarray,
    noise: np.ndarray,
    mask: np.ndarray,
    precision: np.ndarray,
    ridge: np.ndarray,
    floor: float,
    shared_noise: bool,
    rng: Generator,
) -> None:
    """Draw loadings and noise given the scores. `ff` is one matrix, or one for each item."""
    p, k = loadings.shape
    fx = inner(residuals, scores)
    free, lower, vector = np.empty(k, np.int64), np.empty((k, k)), np.empty(k)
    all_squares, all_cells = 0.0, 0.0
    for j in range(p):
        gram = ff[j % len(ff)]
        size = factor_free_block(j, gram, noise[j], mask, precision, ridge, free, lower)
        for a in range(size):
            vector[a] = fx[j, free[a]] / noise[j]
        draw_normal(lower, vector, size, rng)
        squares = 0.0
        for i in range(residuals.shape[1]):
            squares += residuals[j, i] ** 2
        for a in range(size):
            loadings[j, free[a]] = vector[a]
            squares -= 2.0 * vector[a] * fx[j, free[a]]
            for b in range(size):
                squares += vector[a] * gram[free[a], free[b]] * vector[b]
        all_squares, all_cells = all_squares + squares, all_cells + cells[j]
        if not shared_noise:
            noise[j] = _draw_noise(noise[j], squares, cells[j], floor, rng)
    if shared_noise:
        shared = _draw_noise(noise[0], all_squares, all_cells, floor, rng)
        for j in range(p):
            noise[j] = shared
