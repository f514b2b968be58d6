"""Sweeps for factor analysis and PPCA, whose loadings have the rotation-invariant prior."""

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import kernel, routine
from bayesfa.numerics.dense import assign, cholesky, inner, invert, root
from bayesfa.numerics.rows import Rows
from bayesfa.sampling.kernels.collapsed import update_items
from bayesfa.sampling.kernels.scores import (
    accept,
    draw_scores,
    draw_wishart,
    update_given_scores,
    update_mean,
)
from bayesfa.sampling.kernels.types import Prior, State, keep


@routine
def _posterior_scale(loadings: np.ndarray, prior: Prior) -> np.ndarray:
    """Return S0 + L'L, the scale of Omega given the loadings."""
    p, k = loadings.shape
    scale = np.zeros((k, k))
    for a in range(k):
        scale[a, a] = prior.loading_prior[1] / k
    for j in range(p):
        for a in range(k):
            for b in range(k):
                scale[a, b] += loadings[j, a] * loadings[j, b]
    return scale


@routine
def rescale(ff: np.ndarray, n: int, state: State, prior: Prior, rng: Generator) -> None:
    """Move to F g^-1 and L g', which keeps F L', with Omega integrated out. Then draw Omega.

    W = g'g is proposed from inverse-Wishart(n + nu, F'F), with nu the prior's degrees of freedom.
    That leaves |W|^((p + nu) / 2) p(L g') to accept on, which is nearly constant for large L.
    """
    (p, k), loadings = state.loadings.shape, state.loadings
    dof = k + prior.loading_prior[0]
    lower = root(invert(draw_wishart(n + dof, invert(ff), rng)))
    moved = np.zeros((p, k))
    for j in range(p):
        for a in range(k):
            for b in range(a + 1):
                moved[j, b] += loadings[j, a] * lower[a, b]
    scale, moved_scale = _posterior_scale(loadings, prior), _posterior_scale(moved, prior)
    growth = cholesky(moved_scale.copy(), k) - cholesky(scale.copy(), k)
    if accept(0.5 * (dof + p) * (cholesky(inner(lower, lower), k) - growth), rng):
        assign(loadings, moved)
        scale = moved_scale
    assign(state.precision, draw_wishart(dof + p, invert(scale), rng))


@kernel
def sweep_per_item(
    rows: Rows, state: State, prior: Prior, sweeps: int, record: np.ndarray, rng: Generator
) -> None:
    """Make so many sweeps for each row of the record."""
    for done in range(1, sweeps * len(record) + 1):
        residuals = update_mean(rows, state, prior, rng)
        scores, covariance, _ = update_items(residuals, rows.n, state, prior, None, rng)
        rescale(draw_scores(scores, covariance, rows.n, rng), rows.n, state, prior, rng)
        keep(state.values, record, done, sweeps)


@kernel
def sweep_shared(
    rows: Rows, state: State, prior: Prior, sweeps: int, record: np.ndarray, rng: Generator
) -> None:
    """Make so many sweeps for each row of the record. Shared noise rules out `update_items`."""
    for done in range(1, sweeps * len(record) + 1):
        ff = update_given_scores(update_mean(rows, state, prior, rng), rows.n, state, prior, rng)
        rescale(ff, rows.n, state, prior, rng)
        keep(state.values, record, done, sweeps)
