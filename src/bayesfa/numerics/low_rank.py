"""The density of each row's observed cells, with the scores integrated out.

With A = Phi^-1 + L' Psi^-1 L and h = L' Psi^-1 (x - mu) over the observed cells, a row's
squared Mahalanobis distance is (x - mu)' Psi^-1 (x - mu) - h' A^-1 h, the log determinant is
log|Psi| + log|A| + log|Phi|, and the scores are N(A^-1 h, A^-1). No step is quadratic in the
number of items.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from bayesfa.numerics.compiling import kernel, leaf
from bayesfa.numerics.complete_rows import features_of, write_exponents
from bayesfa.numerics.dense import cholesky, identity, solve_lower
from bayesfa.numerics.pieces import chunks
from bayesfa.numerics.products import add_gram, add_rows

# Rows and items are handled in blocks that stay in the processor's first cache.
_BLOCK, _ITEMS = 256, 13
# Taking an item out of A divides by its noise over its variance given the others. Below this, too
# few digits would be left.
SMALLEST_SHARE = 1e-4


class LowRank(NamedTuple):
    """The rows' mean, and their covariance L L' + diag(noise). A first axis may hold draws."""

    mean: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray


class Gaps(NamedTuple):
    """The missing cells: row i lacks the items ``items[starts[i]:starts[i + 1]]``."""

    starts: np.ndarray
    items: np.ndarray

    @classmethod
    def of(cls, columns: np.ndarray) -> "Gaps":
        """Find the NaN cells of an (item, row) array."""
        rows, items = np.nonzero(np.isnan(columns.T))
        starts = np.searchsorted(rows, np.arange(columns.shape[1] + 1))
        return cls(starts, np.ascontiguousarray(items))


@kernel
def score_precision(
    loadings: np.ndarray, noise: np.ndarray, prior_precision: np.ndarray
) -> np.ndarray:
    """Return the lower triangle of A for a complete row."""
    return add_gram(prior_precision, loadings, noise)


@leaf
def row_cholesky(
    precision: np.ndarray,
    loadings: np.ndarray,
    noise: np.ndarray,
    missing: np.ndarray,
    lower: np.ndarray,
) -> float:
    """Write the Cholesky factor of A without the `missing` items, and return log|A|."""
    k = len(precision)
    for a in range(k):
        for b in range(a + 1):
            lower[a, b] = precision[a, b]
    for j in missing:
        for a in range(k):
            weight = loadings[j, a] / noise[j]
            for b in range(a + 1):
                lower[a, b] -= weight * loadings[j, b]
    return cholesky(lower, k)


@kernel
def project(
    residuals: np.ndarray, loadings: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return r' Psi^-1 r by row, and h by (factor, row), from r = x - mu by (item, row)."""
    (p, n), k = residuals.shape, loadings.shape[1]
    squares, projection = np.zeros(n), np.zeros((k, n))
    scaled, weights = np.empty((_ITEMS, _BLOCK)), np.empty(_ITEMS)
    for first in range(0, n, _BLOCK):
        size, own = min(_BLOCK, n - first), squares[first:]
        for top in range(0, p, _ITEMS):
            count = min(_ITEMS, p - top)
            for j in range(count):
                weight, source, target = 1.0 / noise[top + j], residuals[top + j][first:], scaled[j]
                for i in range(size):
                    residual = 0.0 if math.isnan(source[i]) else source[i]
                    target[i] = residual * weight
                    own[i] += residual * residual * weight
            for a in range(k):
                for j in range(count):
                    weights[j] = loadings[top + j, a]
                add_rows(projection[a][first : first + size], weights[:count], scaled, np.int64(0))
    return squares, projection


def row_distances(
    residuals: np.ndarray, gaps: Gaps, loadings: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's squared Mahalanobis distance and log determinant, for Phi = I.

    The residuals are by (item, row). All three arrays may have a first axis of draws.
    """
    if len(gaps.items) and noise.ndim == 1:
        return distances_in_draw(residuals, gaps, loadings, noise)
    if len(gaps.items):
        each = zip(residuals, loadings, noise, strict=True)
        found = [distances_in_draw(r, gaps, w.copy(), psi.copy()) for r, w, psi in each]
        return np.array([pair[0] for pair in found]), np.array([pair[1] for pair in found])
    weighted = loadings / noise[..., None]
    lower = np.linalg.cholesky(np.eye(loadings.shape[-1]) + loadings.mT @ weighted)
    whitened = np.linalg.inv(lower) @ weighted.mT @ residuals
    distance = np.einsum("...j,...ji,...ji->...i", 1 / noise, residuals, residuals)
    distance -= np.einsum("...ai,...ai->...i", whitened, whitened)
    log_det = np.log(noise).sum(axis=-1) + 2 * np.log(lower.diagonal(0, -2, -1)).sum(axis=-1)
    return distance, np.broadcast_to(log_det[..., None], distance.shape)


@leaf
def _same(first: np.ndarray, second: np.ndarray) -> bool:
    same = len(first) == len(second)
    for i in range(len(first) if same else 0):
        same &= first[i] == second[i]
    return same


@kernel
def distances_in_draw(
    residuals: np.ndarray, gaps: Gaps, loadings: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `row_distances` under one draw. Neighbours with the same gaps share their work."""
    (p, n), k = residuals.shape, loadings.shape[1]
    distance, projection = project(residuals, loadings, noise)
    lower, vector = np.empty((k, k)), np.empty(k)
    precision = add_gram(identity(k), loadings, noise)
    log_noise, total = np.empty(p), 0.0
    for j in range(p):
        log_noise[j] = math.log(noise[j])
        total += log_noise[j]

    log_det = np.empty(n)
    complete = total + row_cholesky(precision, loadings, noise, gaps.items[:0], lower)
    shared, factored, own = lower.copy(), gaps.items[:0], complete
    for i in range(n):
        log_det[i] = complete
        if gaps.starts[i] < gaps.starts[i + 1]:
            missing = gaps.items[gaps.starts[i] : gaps.starts[i + 1]]
            if not _same(missing, factored):
                own = total + row_cholesky(precision, loadings, noise, missing, lower)
                factored = missing
                for j in missing:
                    own -= log_noise[j]
            log_det[i] = own
            for a in range(k):
                vector[a], projection[a, i] = projection[a, i], 0.0
            solve_lower(lower, vector, k)
            for a in range(k):
                distance[i] -= vector[a] ** 2
    # The complete rows share one factorisation, and are solved side by side.
    for a in range(k):
        for b in range(a):
            entry = shared[a, b]
            for i in range(n):
                projection[a, i] -= entry * projection[b, i]
        entry = 1.0 / shared[a, a]
        for i in range(n):
            projection[a, i] *= entry
            distance[i] -= projection[a, i] ** 2
    return distance, log_det


def _complete_densities(
    features: np.ndarray, draws: LowRank, nu: np.ndarray | None, out: np.ndarray
) -> None:
    """Write the (draw, row) log densities of rows without gaps."""
    for part in chunks(len(out), out.shape[1] // 16, unit=4):
        some = tuple(values[part] for values in draws)
        log_det = write_exponents(features, some, out[part], normal=nu is None)
        if nu is not None:
            out[part] = log_density(-2 * out[part], log_det[:, None], some[0].shape[1], nu[part])


def log_density(
    distance: np.ndarray,
    log_det: np.ndarray | float,
    cells: np.ndarray | int,
    nu: np.ndarray | float | None,
) -> np.ndarray:
    """Return the normal, or with `nu` the Student-t, log density of rows of so many `cells`."""
    if nu is None:
        return -0.5 * (distance + (log_det + cells * math.log(2 * math.pi)))
    if np.ndim(cells) and np.ndim(nu) == 0:
        # Far fewer sizes than rows.
        gamma = gammaln((nu + np.arange(np.max(cells) + 1)) / 2)[cells]
    else:
        gamma = gammaln((nu + cells) / 2)
    constant = gamma - gammaln(nu / 2) - cells / 2 * np.log(nu * math.pi)
    return constant - 0.5 * (log_det + (nu + cells) * np.log1p(distance / nu))


def row_log_densities(values: np.ndarray, centre: np.ndarray) -> Callable[..., np.ndarray]:
    """Prepare (row, item) values. The result takes draws and their nu to (draw, row) densities."""
    is_complete = ~np.isnan(values).any(axis=1)
    gapped = np.flatnonzero(~is_complete)
    # Rows with the same gaps are put together.
    gapped = gapped[np.lexsort(np.packbits(np.isnan(values[gapped]), axis=1).T)]
    features = features_of(values[is_complete] - centre)
    columns = np.array((values[gapped] - centre).T, order="C")
    gaps = Gaps.of(columns)
    cells = len(centre) - np.diff(gaps.starts)

    def densities(
        draws: LowRank, nu: np.ndarray | None, out: np.ndarray | None = None
    ) -> np.ndarray:
        out = np.empty((len(draws.noise), len(values))) if out is None else out
        draws = LowRank(*(np.array(a, float, order="C") for a in (draws.mean - centre, *draws[1:])))
        tails = None if nu is None else nu[:, None]
        if not len(gaps.items):
            _complete_densities(features, draws, tails, out)
            return out
        for part in chunks(len(out), len(values) + columns.size, unit=4):
            some, own = LowRank(*(a[part] for a in draws)), None if tails is None else tails[part]
            complete = np.empty((len(some.noise), len(values) - columns.shape[1]))
            _complete_densities(features, some, own, complete)
            residuals = columns - some.mean[..., None]
            distance, log_det = row_distances(residuals, gaps, some.loadings, some.noise)
            out[part, is_complete], out[part, gapped] = (
                complete,
                log_density(distance, log_det, cells, own),
            )
        return out

    return densities
