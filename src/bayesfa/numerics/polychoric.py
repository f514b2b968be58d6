"""Correlations of the normal responses behind ordinal items, by two-step maximum likelihood.

The thresholds come from each item's margins, and each correlation from the rows that hold both
of its items (Olsson 1979; Olsson, Drasgow and Dorans 1982). Given regressors, a probit regression
takes the place of the margins.
"""

from collections.abc import Callable
from itertools import batched

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri

from bayesfa.numerics.pair_cells import LEAST_PROBABILITY, NODES, by_item, cell_masses, cross_tables

# Stands for an infinite threshold.
_FAR = 8.0
_BOUND = 0.999
# A continuous item is taken to be as informative as so many equally likely categories.
_BINS = 12
# Pairs are handled in pieces of about this many cells, to keep temporary arrays small.
_PIECE = 250_000
# Keeps a slope finite where a regressor separates an item's categories.
_SLOPE_SD = 10.0
# Given the correlations of some pairs and their positions: the score and the information.
type _Scoring = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def normal_density(x: np.ndarray) -> np.ndarray:
    """Return the standard normal density."""
    return np.exp(-0.5 * x**2) / np.sqrt(2 * np.pi)


def category_edges(counts: np.ndarray) -> np.ndarray:
    """Return the (item, edge) edges of the categories, given the counts of `by_item`."""
    below = np.cumulative_sum(counts[:, :-1], axis=1, include_initial=True)
    return np.clip(ndtri(below / np.maximum(below[:, -1:], 1)), -_FAR, _FAR)


def _maximise(scoring: _Scoring, start: np.ndarray) -> np.ndarray:
    """Find the root of each pair's score, bisecting where a scoring step leaves its bracket."""
    rho = np.clip(start, -0.9, 0.9)
    low, high, active = np.full_like(rho, -_BOUND), np.full_like(rho, _BOUND), np.arange(len(rho))
    for iteration in range(40):
        now = rho[active]
        score, information = scoring(now, active)
        low[active[score > 0]], high[active[score < 0]] = now[score > 0], now[score < 0]
        step = now + score / np.maximum(information, 1e-300)
        # Scoring that has not ended in 15 steps is crawling, as it does in sparse tables.
        trusted = (step >= low[active]) & (step <= high[active]) & (iteration < 15)
        rho[active] = np.where(trusted, step, (low[active] + high[active]) / 2)
        active = active[np.abs(rho[active] - now) > 1e-4]
        if not len(active):
            break
    return rho


def polychoric(
    counts: np.ndarray, edges: np.ndarray, edges_: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Return the latent correlations of `cross_tables` with (pair, edge) category edges."""

    def scoring(rho: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ratio = cell_masses(edges[at], edges_[at], rho)[1]
        weighted = counts[at] * ratio
        return weighted.sum(axis=(1, 2)), np.einsum("qab,qab->q", weighted, ratio)

    return _maximise(scoring, start)


def polyserial(
    codes: np.ndarray, standardised: np.ndarray, edges: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Return the latent correlations of (row, pair) codes with standardised continuous values."""
    category = np.nan_to_num(codes).astype(int)
    bounds = edges[np.arange(len(edges)), np.stack([category, category + 1])]
    return _polyserial_within(np.where(np.isnan(codes), np.nan, bounds), standardised, start)


def _polyserial_within(bounds: np.ndarray, values: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Do the same for responses known to lie within (2, row, pair) bounds, with NaN for gaps."""
    seen = ~np.isnan(bounds[0] + values)
    bounds, x = np.where(seen, bounds, 0), np.where(seen, values, 0)

    def scoring(rho: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        root = np.sqrt(1 - rho**2)
        z = (bounds[..., at] - rho * x[:, at]) / root
        slopes = normal_density(z) * (rho * bounds[..., at] - x[:, at]) / root**3
        # In the upper tail, the difference of two values near 1 would lose its digits.
        mass = np.abs(np.diff(ndtr(np.where(z[0] > 0, -z, z)), axis=0)[0])
        ratio = seen[:, at] * (slopes[1] - slopes[0]) / np.maximum(mass, 1e-300)
        return ratio.sum(axis=0), (ratio**2).sum(axis=0)

    return _maximise(scoring, start)


def latent_correlations(
    values: np.ndarray, is_ordinal: np.ndarray, pairs: tuple[np.ndarray, ...], pearson: np.ndarray
) -> np.ndarray:
    """Replace the pairs' correlations of codes by those of the responses behind them."""
    n_categories = int(np.nanmax(values[:, is_ordinal])) + 1
    codes, margins = by_item(np.require(values, float, ["C", "W"]), n_categories)
    edges = category_edges(margins)
    first, second = np.where(is_ordinal[pairs[0]], pairs, pairs[::-1])
    corr, size = pearson.copy(), 1 + _PIECE // (edges.shape[1] ** 2 * len(NODES))
    for at in map(list, batched(np.flatnonzero(is_ordinal[second] & is_ordinal[first]), size)):
        i, j = first[at], second[at]
        counts = cross_tables(codes, i, j, n_categories)
        corr[at] = polychoric(counts, edges[i], edges[j], pearson[at])
    size = 1 + _PIECE // len(values)
    for at in map(list, batched(np.flatnonzero(~is_ordinal[second] & is_ordinal[first]), size)):
        i, x = first[at], _standardised(values[:, second[at]])
        corr[at] = polyserial(values[:, i], x, edges[i], pearson[at])
    return corr


def probit_regression(codes: np.ndarray, regressors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one item's slopes, and the edges of those categories that occur.

    The regressors are of size 1. A gap has NaN.
    """
    seen, q = ~np.isnan(codes), regressors.shape[1]
    _, category, counts = np.unique(codes[seen], return_inverse=True, return_counts=True)
    u, sides = regressors[seen], np.stack([category, category + 1])

    def edges(theta: np.ndarray) -> np.ndarray:
        return np.concatenate([[-np.inf], np.cumsum(theta[q:]), [np.inf]])

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        z = np.clip(edges(theta)[sides] - u @ theta[:q], -_FAR, _FAR)
        pull = theta[:q] / _SLOPE_SD**2
        mass = np.maximum(ndtr(z[1]) - ndtr(z[0]), LEAST_PROBABILITY)
        slopes = normal_density(z) / mass * [[1], [-1]]
        by_edge = np.bincount(sides.ravel(), slopes.ravel())[1:-1]
        gradient = np.r_[pull - slopes.sum(axis=0) @ u, np.cumsum(by_edge[::-1])[::-1]]
        return pull @ theta[:q] / 2 - np.log(mass).sum(), gradient

    # The thresholds are held as the first and its steps, which keeps them in order.
    steps = np.diff(ndtri(np.cumsum(counts)[:-1] / seen.sum()), prepend=0)
    limits = [(None, None)] * (q + 1) + [(1e-6, None)] * (len(steps) - 1)
    theta = np.r_[np.zeros(q), steps]
    if len(steps):
        theta = minimize(loss, theta, jac=True, method="L-BFGS-B", bounds=limits).x
    return theta[:q], edges(theta)


def probit_bounds(codes: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    """Return the (2, row) bounds of one item's residuals from its `probit_regression`."""
    (slopes, edges), seen = probit_regression(codes, regressors), ~np.isnan(codes)
    category = np.unique(codes[seen], return_inverse=True)[1]
    bounds = edges[np.stack([category, category + 1])] - regressors[seen] @ slopes
    result = np.full((2, len(codes)), np.nan)
    result[:, seen] = np.clip(bounds, -_FAR, _FAR)
    return result


def _polychoric_within(first: np.ndarray, second: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Return the correlations of responses within (2, row, pair) bounds, with NaN for gaps."""
    n = first.shape[1]

    def scoring(rho: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        edges, edges_ = (bounds[..., at].reshape(2, -1).T for bounds in (first, second))
        ratio = cell_masses(edges, edges_, np.tile(rho, n), ends_far=False)[1]
        ratio = np.nan_to_num(ratio).reshape(n, -1)
        # As in `cross_tables`, half a row's worth keeps a sparse pair from a correlation of 1.
        pull = rho / (1 - rho**2)
        return ratio.sum(axis=0) - pull, (ratio**2).sum(axis=0) + (1 + rho**2) / (1 - rho**2) ** 2

    return _maximise(scoring, start)


def residual_correlations(
    values: np.ndarray,
    bounds: dict[int, np.ndarray],
    pairs: tuple[np.ndarray, ...],
    pearson: np.ndarray,
) -> np.ndarray:
    """Do the work of `latent_correlations` given regressors.

    `bounds` holds each ordinal item's `probit_bounds`. The other items' values are residuals.
    """
    is_ordinal = np.isin(np.arange(values.shape[1]), list(bounds))
    first, second = np.where(is_ordinal[pairs[0]], pairs, pairs[::-1])
    corr, size = pearson.copy(), 1 + _PIECE // (4 * len(values))

    def within(items: np.ndarray) -> np.ndarray:
        return np.stack([bounds[j] for j in items], axis=-1)

    for at in map(list, batched(np.flatnonzero(is_ordinal[second]), size)):
        corr[at] = _polychoric_within(within(first[at]), within(second[at]), pearson[at])
    for at in map(list, batched(np.flatnonzero(~is_ordinal[second] & is_ordinal[first]), size)):
        x = _standardised(values[:, second[at]])
        corr[at] = _polyserial_within(within(first[at]), x, pearson[at])
    return corr


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0)


def latent_matrix(values: np.ndarray, is_ordinal: np.ndarray) -> np.ndarray:
    """Return all pairwise correlations. A pair that does not vary in its common rows has 0."""
    corr, pairs = (
        pd.DataFrame(values).corr().to_numpy(copy=True),
        np.triu_indices(len(is_ordinal), 1),
    )
    latent = latent_correlations(values, is_ordinal, pairs, np.nan_to_num(corr[pairs]))
    corr[pairs] = corr.T[pairs] = np.where(np.isnan(corr[pairs]), 0.0, latent)
    return corr


def effective_rows(values: np.ndarray, is_ordinal: np.ndarray, corr: np.ndarray) -> float:
    """Return how many normal rows would give no pair's correlation more precisely than these do.

    Categories add to a correlation's sampling variance. Normal rows let it stray from the factors
    by u_i u_j / n, with u an item's variance given all others, so that is where the excess counts
    most. A matrix that is not positive definite is worth no rows.
    """
    if np.linalg.eigvalsh(corr)[0] <= 0:
        return 0.0
    size = max(int(np.nanmax(values[:, is_ordinal])) + 1, _BINS * (not is_ordinal.all()))
    edges = np.tile(np.clip(ndtri(np.linspace(0, 1, size + 1)), -_FAR, _FAR), (len(corr), 1))
    margins = by_item(np.require(values[:, is_ordinal], float, ["C", "W"]), size)[1]
    edges[is_ordinal] = category_edges(margins)
    seen, left, rows = 1.0 - np.isnan(values), 1 / np.diag(np.linalg.inv(corr)), np.inf
    for i, common in enumerate((seen.T @ seen)[1:], 1):
        mass, ratio = cell_masses(edges[[i] * i], edges[:i], corr[i, :i])
        variance = 1 / np.sum(np.abs(mass) * ratio**2, axis=(1, 2))
        excess = np.maximum(variance - (1 - corr[i, :i] ** 2) ** 2, 0)
        rows = min(rows, np.min(common[:i] / (1 + excess / (left[i] * left[:i]))))
    return float(rows)
