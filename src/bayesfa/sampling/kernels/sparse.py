"""Sweeps for the models whose loadings have zeros and a learned variance for each column.

``main`` marks the loadings that follow their column's variance. In the buffet model it is the
mask. In a confirmatory model, the free loadings outside it have a fixed prior precision.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.linalg import cholesky, inner, invert, kernel, leaf, routine
from bayesfa.models.priors import COLUMN_SCALE, COLUMN_SHAPE, LKJ_ETA
from bayesfa.sampling.kernels.buffet import rotate_pairs, update_concentration
from bayesfa.sampling.kernels.collapsed import update_items
from bayesfa.sampling.kernels.pairs import toggle_pairs
from bayesfa.sampling.kernels.scores import accept, draw_scores, draw_wishart, update_mean


@leaf
def update_column_variance(
    loadings: np.ndarray,
    mask: np.ndarray,
    main: np.ndarray,
    column_variance: np.ndarray,
    ridge: np.ndarray,
    rng: Generator,
) -> None:
    """Draw each column's variance, and write it into the prior precisions."""
    p, k = loadings.shape
    for a in range(k):
        shape, scale = COLUMN_SHAPE, COLUMN_SCALE
        for j in range(p):
            if main[j, a]:
                shape, scale = shape + 0.5, scale + 0.5 * loadings[j, a] ** 2
        column_variance[a] = scale / rng.standard_gamma(shape)
        for j in range(p):
            if main[j, a] or not mask[j, a]:
                ridge[j, a] = 1.0 / column_variance[a]


@leaf
def _stretch_log_ratio(
    a: int,
    w: float,
    loadings: np.ndarray,
    mask: np.ndarray,
    main: np.ndarray,
    column_variance: np.ndarray,
    ridge: np.ndarray,
) -> float:
    """Return the log prior ratio, with its Jacobian, of `_stretch`."""
    power, exponent = -COLUMN_SHAPE, COLUMN_SCALE / column_variance[a] * (1.0 / w - 1.0)
    for j in range(len(loadings)):
        if mask[j, a] and not main[j, a]:
            power += 0.5
            exponent += 0.5 * ridge[j, a] * loadings[j, a] ** 2 * (w - 1.0)
    return power * math.log(w) - exponent


@leaf
def _stretch(a: int, w: float, loadings: np.ndarray, column_variance: np.ndarray) -> None:
    column_variance[a] *= w
    for j in range(len(loadings)):
        loadings[j, a] *= math.sqrt(w)


@leaf
def rescale_columns(
    ff: np.ndarray,
    n: int,
    loadings: np.ndarray,
    mask: np.ndarray,
    main: np.ndarray,
    column_variance: np.ndarray,
    ridge: np.ndarray,
    rng: Generator,
) -> None:
    """Trade scale between each column of uncorrelated scores and its loadings."""
    for a in range(len(ff)):
        size = 0
        for j in range(len(mask)):
            size += mask[j, a]
        # The pair move leaves the scores of smaller columns out of date.
        if size < 3:
            continue
        w = 0.5 * ff[a, a] / rng.standard_gamma(0.5 * n)
        if accept(_stretch_log_ratio(a, w, loadings, mask, main, column_variance, ridge), rng):
            _stretch(a, w, loadings, column_variance)


@routine
def update_correlations(
    ff: np.ndarray,
    n: int,
    base: np.ndarray,
    loadings: np.ndarray,
    mask: np.ndarray,
    main: np.ndarray,
    column_variance: np.ndarray,
    ridge: np.ndarray,
    rng: Generator,
) -> None:
    """Propose a covariance W of the scores. Phi takes its correlations, L its scales.

    Against inverse-Wishart(n, F'F), the LKJ prior and the Jacobian of W = D Phi D leave
    |Phi|^((k - 1) / 2 + eta).
    """
    k = len(ff)
    inverse = draw_wishart(n, invert(ff), rng)
    covariance, log_ratio = invert(inverse), 0.0
    for a in range(k):
        w = covariance[a, a]
        log_ratio += _stretch_log_ratio(a, w, loadings, mask, main, column_variance, ridge)
        for b in range(k):
            inverse[a, b] *= math.sqrt(w * covariance[b, b])
    log_det_ratio = cholesky(base.copy(), k) - cholesky(inverse.copy(), k)
    if accept(log_ratio + (0.5 * (k - 1) + LKJ_ETA) * log_det_ratio, rng):
        for a in range(k):
            _stretch(a, covariance[a, a], loadings, column_variance)
            for b in range(k):
                base[a, b] = inverse[a, b]


@kernel
def sweep(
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
    main: np.ndarray,
    column_variance: np.ndarray,
    correlated: bool,
    concentration: float,
    concentration_prior: tuple[float, float],
    pairs: np.ndarray,
    sweeps: int,
    rng: Generator,
) -> float:
    """Update every parameter, `sweeps` times, and return the concentration.

    A concentration of zero keeps the mask fixed.
    """
    k = loadings.shape[1]
    for _ in range(sweeps):
        strength = concentration / k
        residuals = update_mean(columns, intercept, mean, mean_variance, loadings, noise, base, rng)
        scores, covariance = update_items(
            residuals, n, loadings, noise, base, mask, precision, ridge, strength, floor, rng
        )
        ff = draw_scores(scores, covariance, n, rng)
        if concentration > 0.0:
            fx = inner(residuals, scores)
            rotate_pairs(ff, fx, loadings, noise, mask, column_variance, strength, rng)
            toggle_pairs(
                pairs,
                residuals,
                n,
                ff,
                fx,
                loadings,
                noise,
                mask,
                column_variance,
                strength,
                floor,
                rng,
            )
            concentration = update_concentration(concentration, concentration_prior, mask, rng)
        if correlated:
            update_correlations(ff, n, base, loadings, mask, main, column_variance, ridge, rng)
        else:
            rescale_columns(ff, n, loadings, mask, main, column_variance, ridge, rng)
        update_column_variance(loadings, mask, main, column_variance, ridge, rng)
    return concentration
