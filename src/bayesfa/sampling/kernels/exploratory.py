"""Sweeps for factor analysis and PPCA, whose loadings have the rotation-invariant prior."""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import lane_kernel, routine
from bayesfa.numerics.dense import assign, cholesky, identity, inner, invert, root
from bayesfa.numerics.lanes import padded
from bayesfa.numerics.products import add_gram, combine_rows, with_padding
from bayesfa.numerics.rows import Rows
from bayesfa.numerics.variates import gamma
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
def _multiply(rows: np.ndarray, matrix: np.ndarray) -> None:
    """Replace L by L C."""
    wide = with_padding(matrix)
    product = np.empty(wide.shape[1])
    for j in range(len(rows)):
        combine_rows(wide, rows[j], product)
        for a in range(len(matrix)):
            rows[j, a] = product[a]


@routine
def _view_gram(view: int, state: State) -> tuple[np.ndarray, int]:
    """Return L' diag(w)^-1 L over a view's items, and their number."""
    k, variances, count = len(state.base), state.loading_variance.copy(), 0
    for j in range(len(variances)):
        count += state.view_of[j] == view
        variances[j] = variances[j] if state.view_of[j] == view else math.inf
    gram = add_gram(np.zeros((k, k)), state.loadings, variances)
    for a in range(k):
        for b in range(a):
            gram[b, a] = gram[a, b]
    return gram, count


@routine
def rescale(ff: np.ndarray, n: int, state: State, prior: Prior, rng: Generator) -> np.ndarray:
    """Move to F g^-1 and L g', which keeps F L', with the Omegas integrated out. Then draw those.

    W = g'g is proposed from inverse-Wishart(n + V nu, F'F), for V views whose priors have nu
    degrees of freedom. That leaves |W|^((p + V nu) / 2) p(L g') to accept on, which is nearly
    constant for large L. Returns g', which is the identity if nothing moved.
    """
    n_views, k, _ = state.precision.shape
    dof, turn, log_ratio = k + prior.loading_prior[0], np.empty((k, k)), 0.0
    lower = root(invert(draw_wishart(n + n_views * dof, invert(ff), rng)))
    for a in range(k):
        for b in range(k):
            turn[a, b] = lower[b, a]
    # Given the loadings, an Omega has the scale S0 + L' diag(w)^-1 L, before the move and after it.
    scales, dofs = np.empty((2, n_views, k, k)), np.empty(n_views)
    log_det = cholesky(inner(lower, lower), k)
    for view in range(n_views):
        scale, count = _view_gram(view, state)
        moved = inner(inner(turn, scale), turn)
        for a in range(k):
            scale[a, a] += prior.loading_prior[1] / k
            moved[a, a] += prior.loading_prior[1] / k
        assign(scales[0, view], scale)
        assign(scales[1, view], moved)
        dofs[view] = dof + count
        log_ratio += 0.5 * dofs[view] * (log_det - cholesky(moved, k) + cholesky(scale, k))
    is_moved = accept(log_ratio, rng)
    if is_moved:
        _multiply(state.loadings, lower)
    for view in range(n_views):
        drawn = draw_wishart(dofs[view], invert(scales[1 if is_moved else 0, view]), rng)
        assign(state.precision[view], drawn)
    return lower if is_moved else identity(k)


@routine
def update_tails(state: State, prior: Prior, rng: Generator) -> None:
    """Draw each w_j from inverse-gamma(shape + k / 2, scale + l_j' Omega^-1 l_j / 2)."""
    (p, k), (shape, scale) = state.loadings.shape, prior.tail_prior
    for view in range(len(state.precision) if prior.heavy_tails else 0):
        precision, pulled = with_padding(state.precision[view]), np.empty(padded(k))
        for j in range(p):
            if state.view_of[j] == view:
                combine_rows(precision, state.loadings[j], pulled)
                total = scale
                for a in range(k):
                    total += 0.5 * pulled[a] * state.loadings[j, a]
                state.loading_variance[j] = total / gamma(shape + 0.5 * k, rng)


@routine
def update_loadings(rows: Rows, state: State, prior: Prior, rng: Generator) -> np.ndarray:
    """Update the means, loadings and noise, and return F'F for a draw of the scores."""
    residuals = update_mean(rows, state, prior, rng)
    # The row-wise update needs a noise variance for each item.
    if prior.shared_noise:
        return update_given_scores(residuals, rows.n, state, prior, rng)
    scores, covariance, _ = update_items(residuals, rows.n, state, prior, np.bool_(False), rng)
    return draw_scores(scores, covariance, rows.n, rng)


@lane_kernel
def sweep_free(
    rows: Rows, state: State, prior: Prior, sweeps: int, record: np.ndarray, rng: Generator
) -> None:
    """Make so many sweeps for each row of the record."""
    for done in range(1, sweeps * len(record) + 1):
        rescale(update_loadings(rows, state, prior, rng), rows.n, state, prior, rng)
        update_tails(state, prior, rng)
        keep(state.values, record, done, sweeps)
