"""The sweep for many items, all of which are updated at once given the scores.

The row-wise update gains over this only where one item says much about the scores. Where none
does, a sweep is a few matrix products, and the residuals are never formed.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import lane_kernel
from bayesfa.numerics.products import add_inner, thin_product
from bayesfa.numerics.rows import Rows
from bayesfa.numerics.variates import normal
from bayesfa.sampling.kernels.exploratory import rescale, update_tails
from bayesfa.sampling.kernels.scores import RECOIL, draw_means, draw_noise, draw_scores
from bayesfa.sampling.kernels.types import Prior, State

# With fewer items than this, the calls into NumPy cost more than the products save.
MANY_ITEMS = 150
# The share of the information on the scores, in any direction, that one item may hold. It is about
# the autocorrelation that conditioning on the scores adds to that item's parameters.
_LARGEST_SHARE = 0.25


def no_item_dominates(state: State) -> bool:
    """Whether there are many items, and the scores are known almost as well without any one."""
    if len(state.noise) < MANY_ITEMS or not len(state.base):
        return False
    weighted = state.loadings / np.sqrt(state.noise)[:, None]
    shares = weighted @ np.linalg.inv(state.base + weighted.T @ weighted) * weighted
    return bool(shares.sum(axis=1).max() < _LARGEST_SHARE)


@lane_kernel
def _scores(
    means: np.ndarray, covariance: np.ndarray, columns: np.ndarray, n: int, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the scores, and return F'F and X'F."""
    ff, fx = draw_scores(means, covariance, n, rng), np.zeros((len(columns), len(means)))
    add_inner(fx, columns, means, np.int64(0), columns.shape[1], len(means))
    return ff, fx


@lane_kernel
def _finish(
    products: tuple[np.ndarray, ...], n: int, state: State, prior: Prior, rng: Generator
) -> None:
    """Update the noise, the scale and the means, from the errors' squares, F'F, U'U and U'X."""
    (squares, ff, weights, projections), noise, noise_prior = products, state.noise, prior.noise
    if prior.shared_noise:
        fit = (float(n * len(noise)), squares.sum(), 0.0)
        noise.fill(draw_noise(noise_prior, np.int64(0), noise[0], fit, rng))
    else:
        for j in range(len(noise)):
            noise[j] = draw_noise(noise_prior, j, noise[j], (float(n), squares[j], 0.0), rng)
    rescale(ff, n, state, prior, rng)
    update_tails(state, prior, rng)
    draw_means(weights, projections, state, prior, rng)


@lane_kernel
def _draw_in_basis(
    items: np.ndarray, sizes: np.ndarray, sums: np.ndarray, state: State, rng: Generator
) -> None:
    """Replace some items' X'F by the fresh part of their loadings, where F'F is diag(sizes)."""
    for i, j in enumerate(items):
        ridge = state.noise[j] / state.loading_variance[j]
        variance = (1.0 - RECOIL * RECOIL) * state.noise[j]
        for a in range(len(sizes)):
            gain = 1.0 / (sizes[a] + ridge)
            mean = (1.0 - RECOIL) * gain * sums[i, a]
            sums[i, a] = mean + math.sqrt(variance * gain) * normal(rng)


def draw_loadings(ff: np.ndarray, fx: np.ndarray, state: State, rng: Generator) -> None:
    """Update all the loadings given F'F and X'F, with a recoil.

    Item j's precision is F'F / psi_j + Omega^-1 / w_j. One basis makes all of a view's diagonal.
    """
    for view, precision in enumerate(state.precision):
        items = np.flatnonzero(state.view_of == view)
        own = items if len(state.precision) > 1 else slice(None)
        basis = np.linalg.inv(np.linalg.cholesky(precision)).T
        sizes, axes = np.linalg.eigh(basis.T @ ff @ basis)
        basis = basis @ axes
        fresh = fx[own] @ basis
        _draw_in_basis(items, sizes, fresh, state, rng)
        state.loadings[own] = RECOIL * state.loadings[own] + fresh @ basis.T


def sweep_wide(
    rows: Rows, state: State, prior: Prior, sweeps: int, record: np.ndarray, rng: Generator
) -> None:
    """Make so many sweeps for each row of the record."""
    (columns, design, n), loadings, mean = rows, state.loadings, state.mean
    weights, projections = design @ design.T, design @ columns.T
    total = np.einsum("ji,ji->j", columns, columns)
    r = columns.shape[1]
    for values in record:
        for _ in range(sweeps):
            weighted = (loadings / state.noise[:, None]).T
            covariance = np.linalg.inv(state.base + weighted @ loadings)
            scores = thin_product(weighted, columns)
            scores[:, :r] -= weighted @ mean.T @ design
            scores = covariance @ scores
            ff, fx = _scores(scores, covariance, columns, n, rng)
            fx -= np.dot(mean.T, design @ scores[:, :r].T)
            draw_loadings(ff, fx, state, rng)
            squares = total + np.einsum("dj,dj->j", mean, weights @ mean - 2 * projections)
            squares += np.einsum("ja,ja->j", loadings, loadings @ ff - 2 * fx)
            _finish((squares, ff, weights, projections), n, state, prior, rng)
        values[:] = state.values[: len(values)]
