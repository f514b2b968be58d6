"""Sweeps for factor analysis and PPCA, whose loadings have the rotation-invariant prior."""

import numpy as np
from numpy.random import Generator

from bayesfa.linalg import (
    cholesky,
    inner,
    invert,
    kernel,
    root,
    routine,
)
from bayesfa.models.priors import EXTRA_DOF, LOADING_VARIANCE
from bayesfa.sampling.kernels.collapsed import update_items
from bayesfa.sampling.kernels.scores import (
    accept,
    draw_scores,
    draw_wishart,
    regress,
    score_moments,
    update_mean,
)


@routine
def _posterior_scale(loadings: np.ndarray) -> np.ndarray:
    """Return S0 + L'L, the scale of Omega given the loadings."""
    p, k = loadings.shape
    scale = np.zeros((k, k))
    for a in range(k):
        scale[a, a] = LOADING_VARIANCE / k
    for j in range(p):
        for a in range(k):
            for b in range(k):
                scale[a, b] += loadings[j, a] * loadings[j, b]
    return scale


@routine
def update_precision(loadings: np.ndarray, precision: np.ndarray, rng: Generator) -> None:
    """Draw Omega^-1 given the loadings."""
    p, k = loadings.shape
    drawn = draw_wishart(k + EXTRA_DOF + p, invert(_posterior_scale(loadings)), rng)
    for a in range(k):
        for b in range(k):
            precision[a, b] = drawn[a, b]


@routine
def rescale(ff: np.ndarray, n: int, loadings: np.ndarray, rng: Generator) -> None:
    """Move to F g^-1 and L g', which keeps F L', with Omega integrated out.

    W = g'g is proposed from inverse-Wishart(n + nu, F'F), with nu the prior's degrees of freedom.
    That leaves |W|^((p + nu) / 2) p(L g') to accept on, which is nearly constant for large L.
    """
    p, k = loadings.shape
    lower = root(invert(draw_wishart(n + k + EXTRA_DOF, invert(ff), rng)))
    moved = np.zeros((p, k))
    for j in range(p):
        for a in range(k):
            for b in range(a + 1):
                moved[j, b] += loadings[j, a] * lower[a, b]
    growth = cholesky(_posterior_scale(moved), k) - cholesky(_posterior_scale(loadings), k)
    log_det = cholesky(inner(lower, lower), k)
    if accept(0.5 * (k + EXTRA_DOF + p) * (log_det - growth), rng):
        for j in range(p):
            for a in range(k):
                loadings[j, a] = moved[j, a]


@kernel
def sweep_factor_analysis(
    columns: np.ndarray,
    intercept: np.ndarray,
    n: int,
    mean: np.ndarray,
    mean_variance: np.ndarray,
    loadings: np.ndarray,
    noise: np.ndarray,
    base: np.ndarray,
    mask: np.ndarray,
    precision: np.ndarray,
    ridge: np.ndarray,
    floor: float,
    sweeps: int,
    rng: Generator,
) -> None:
    """Update every parameter, `sweeps` times."""
    for _ in range(sweeps):
        residuals = update_mean(columns, intercept, mean, mean_variance, loadings, noise, base, rng)
        scores, covariance = update_items(
            residuals, n, loadings, noise, base, mask, precision, ridge, None, floor, rng
        )
        rescale(draw_scores(scores, covariance, n, rng), n, loadings, rng)
        update_precision(loadings, precision, rng)


@kernel
def sweep_ppca(
    columns: np.ndarray,
    intercept: np.ndarray,
    n: int,
    mean: np.ndarray,
    mean_variance: np.ndarray,
    loadings: np.ndarray,
    noise: np.ndarray,
    base: np.ndarray,
    mask: np.ndarray,
    precision: np.ndarray,
    ridge: np.ndarray,
    floor: float,
    sweeps: int,
    rng: Generator,
) -> None:
    """Update every parameter, `sweeps` times. Shared noise rules out the row-wise update."""
    p, k = loadings.shape
    cells = np.empty(p)
    for j in range(p):
        cells[j] = n
    for _ in range(sweeps):
        residuals = update_mean(columns, intercept, mean, mean_variance, loadings, noise, base, rng)
        scores, covariance = score_moments(residuals, loadings, noise, base)
        ff = draw_scores(scores, covariance, n, rng)
        grams = ff.reshape(1, k, k)
        regress(
            residuals,
            scores,
            grams,
            cells,
            loadings,
            noise,
            mask,
            precision,
            ridge,
            floor,
            True,
            rng,
        )
        rescale(ff, n, loadings, rng)
        update_precision(loadings, precision, rng)
