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
from scipy.special import ndtr, ndtri, owens_t

# Stands for an infinite threshold.
_FAR = 8.0
_BOUND = 0.999
_LEAST_PROBABILITY = 1e-14
# A continuous item is taken to be as informative as so many equally likely categories.
_BINS = 12
# Pairs are handled in pieces of about this many cells, to keep temporary arrays small.
_PIECE = 250_000
# Up to this correlation, so many Gauss-Legendre nodes give a cell's probability to 1e-15.
_STRONG, (_NODES, _WEIGHTS) = 0.75, np.polynomial.legendre.leggauss(12)
# Keeps a slope finite where a regressor separates an item's categories.
_SLOPE_SD = 10.0
# Given the correlations of some pairs and their positions: the score and the information.
type _Scoring = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def normal_density(x: np.ndarray) -> np.ndarray:
    """Return the standard normal density."""
    return np.exp(-0.5 * x**2) / np.sqrt(2 * np.pi)


def bivariate_cdf(h: np.ndarray, k: np.ndarray, rho: np.ndarray) -> np.ndarray:
    """Return P(X < h, Y < k) for standard normals, through Owen's T function."""
    h, k, root = np.where(h == 0, 1e-14, h), np.where(k == 0, 1e-14, k), np.sqrt(1 - rho**2)
    wedges = owens_t(h, (k - rho * h) / (h * root)) + owens_t(k, (h - rho * k) / (k * root))
    return (ndtr(h) + ndtr(k) - (h * k < 0)) / 2 - wedges


def category_edges(codes: np.ndarray, size: int) -> np.ndarray:
    """Return the (item, size + 1) edges of the categories of (row, item) codes with NaN gaps."""
    by_item = np.ascontiguousarray(codes.T)
    below = np.array([[np.count_nonzero(own < c) for c in range(size + 1)] for own in by_item])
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


def cross_tables(codes: np.ndarray, first: np.ndarray, second: np.ndarray, size: int) -> np.ndarray:
    """Count the (pair, category, category) cells of pairs of columns of (row, item) codes."""
    items, places = np.unique([first, second], return_inverse=True)
    # The pairs' first items are few and come early, so only their rows of the product are made.
    lead, levels = places[0].max() + 1, np.arange(size, dtype=np.float32)[:, None]
    # The whole product is symmetric, which halves its cost.
    lead = len(items) if 2 * lead > len(items) else lead
    products = np.zeros((lead * size, len(items) * size))
    for start in range(0, len(codes), step := 1 + 4 * _PIECE // (len(items) * size)):
        some = codes[start : start + step].T[items].astype(np.float32)
        marks = (some[:, None] == levels).reshape(len(items) * size, -1).astype(np.float32)
        products += marks[: lead * size] @ marks.T
    counts = products.reshape(lead, size, len(items), size)[places[0], :, places[1]]
    # An empty cell of a 2 x 2 table would give a correlation of 1. It gets half a row, and the
    # margins are kept.
    corner = counts[:, :2, :2]
    binary = (corner.sum(axis=(1, 2)) == counts.sum(axis=(1, 2))) & ((corner == 0).sum((1, 2)) == 1)
    signs = np.array([[1.0, -1.0], [-1.0, 1.0]])
    direction = binary * ((corner == 0) * signs).sum(axis=(1, 2))
    corner += 0.5 * direction[:, None, None] * signs
    return counts


def _masses(
    edges: np.ndarray, edges_: np.ndarray, rho: np.ndarray, near: slice = slice(1, -1)
) -> tuple[np.ndarray, ...]:
    """Return each pair's cell probabilities, and the derivatives of their logs by rho.

    The edges that are not `near` stand for infinity, where the density is zero.
    """
    h, k, angle = edges[:, :, None], edges_[:, None, :], np.arcsin(rho)[:, None]
    # The derivative of the distribution function by the correlation is the density. Its integral
    # over the arcsine is smooth (Drezner and Wesolowsky 1990). The last node is rho itself.
    sines = np.sin(angle * np.append(_NODES + 1, 2) / 2)
    squares = np.stack([-(h[:, near] ** 2 + k[..., near] ** 2) / 2, h[:, near] * k[..., near]], -1)
    factors = np.stack([np.ones_like(sines), sines], axis=1) / (1 - sines[:, None] ** 2)
    heights = squares.reshape(len(rho), -1, 2) @ factors
    heights = np.exp(heights, out=heights).reshape(-1, sines.shape[1])
    rise = (heights @ np.append(_WEIGHTS, 0)).reshape(squares.shape[:-1])
    cdf, density = both = np.zeros((2, len(rho), h.shape[1], k.shape[2]))
    cdf += ndtr(h) * ndtr(k)
    cdf[:, near, near] += rise * (angle[..., None] / (4 * np.pi))
    last = heights[:, -1].reshape(rise.shape)
    density[:, near, near] = last / (2 * np.pi * np.cos(angle[..., None]))
    if (strong := np.abs(rho) > _STRONG).any():
        cdf[strong] = bivariate_cdf(h[strong], k[strong], rho[strong, None, None])
    mass, slope = np.diff(np.diff(both, axis=2), axis=3)
    return mass, slope / np.maximum(mass, _LEAST_PROBABILITY)


def polychoric(
    counts: np.ndarray, edges: np.ndarray, edges_: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Return the latent correlations of `cross_tables` with (pair, edge) category edges."""

    def scoring(rho: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ratio = _masses(edges[at], edges_[at], rho)[1]
        return (counts[at] * ratio).sum(axis=(1, 2)), (counts[at] * ratio**2).sum(axis=(1, 2))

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
    edges = category_edges(values, int(np.nanmax(values[:, is_ordinal])) + 1)
    first, second = np.where(is_ordinal[pairs[0]], pairs, pairs[::-1])
    corr, size = pearson.copy(), 1 + _PIECE // (edges.shape[1] ** 2 * len(_NODES))
    for at in map(list, batched(np.flatnonzero(is_ordinal[second] & is_ordinal[first]), size)):
        i, j = first[at], second[at]
        counts = cross_tables(values, i, j, edges.shape[1] - 1)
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
        mass = np.maximum(ndtr(z[1]) - ndtr(z[0]), _LEAST_PROBABILITY)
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
        ratio = _masses(edges, edges_, np.tile(rho, n), near=slice(None))[1]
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
    edges[is_ordinal] = category_edges(values[:, is_ordinal], size)
    seen, left, rows = 1.0 - np.isnan(values), 1 / np.diag(np.linalg.inv(corr)), np.inf
    for i, common in enumerate((seen.T @ seen)[1:], 1):
        mass, ratio = _masses(edges[[i]], edges[:i], corr[i, :i])
        variance = 1 / np.sum(np.abs(mass) * ratio**2, axis=(1, 2))
        excess = np.maximum(variance - (1 - corr[i, :i] ** 2) ** 2, 0)
        rows = min(rows, np.min(common[:i] / (1 + excess / (left[i] * left[:i]))))
    return float(rows)
