"""The likelihoods as PyMC distributions. Each gives one term per row, from its observed cells."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import log_diff_normal_cdf
from pytensor.tensor import TensorVariable

from bayesfa.core.saved import OBSERVED
from bayesfa.numerics.rows import Rows

_LOG_2PI = np.log(2 * np.pi)
# Stands for the infinite outer thresholds, which would give NaN gradients.
_FAR = 1e3


def _distances(
    residuals: TensorVariable,
    seen: np.ndarray | None,
    loadings: TensorVariable,
    noise: TensorVariable,
) -> tuple[TensorVariable, TensorVariable]:
    """Return squared Mahalanobis distances and log determinants; see `numerics.low_rank`."""
    k = loadings.type.shape[1]
    weighted = loadings / noise[:, None]
    if seen is None:
        lower = pt.linalg.cholesky(np.eye(k) + loadings.T @ weighted)
        whitened = residuals @ pt.linalg.solve_triangular(lower, weighted.T, lower=True).T
        log_noise = pt.log(noise).sum()
    else:
        residuals = residuals * seen
        outer = (weighted[:, :, None] * loadings[:, None, :]).reshape((-1, k * k))
        lower = pt.linalg.cholesky(np.eye(k) + pt.dot(seen, outer).reshape((-1, k, k)))
        whitened = pt.linalg.solve_triangular(lower, residuals @ weighted, lower=True, b_ndim=1)
        log_noise = pt.dot(seen, pt.log(noise))
    distance = residuals**2 @ (1 / noise) - (whitened**2).sum(axis=-1)
    return distance, log_noise + 2 * pt.log(pt.diagonal(lower, axis1=-2, axis2=-1)).sum(axis=-1)


def reduced_logp(
    rows: Rows, mean: TensorVariable, loadings: TensorVariable, noise: TensorVariable
) -> TensorVariable:
    """Return the normal log-likelihood of compressed rows, of which the last may have gaps.

    `mean` holds the items' coefficients on the rows' design.
    """
    p = len(rows.columns)
    gapped = np.isnan(rows.columns).any(axis=0)
    residuals = rows.columns.T[~gapped] - rows.design.T[~gapped] @ mean
    distance, log_det = _distances(residuals, None, loadings, noise)
    total = distance.sum() + float(rows.n - gapped.sum()) * (log_det + p * _LOG_2PI)
    if gapped.any():
        values = rows.columns.T[gapped]
        seen, residuals = (
            1.0 - np.isnan(values),
            np.nan_to_num(values) - rows.design.T[gapped] @ mean,
        )
        distance, log_det = _distances(residuals, seen, loadings, noise)
        total += distance.sum() + log_det.sum() + seen.sum() * _LOG_2PI
    return -0.5 * total


def _without_gaps(value: TensorVariable) -> TensorVariable:
    return pt.switch(pt.isnan(value), 0.0, value)


def continuous_rows(
    values: np.ndarray,
    mean: TensorVariable,
    loadings: TensorVariable,
    noise: TensorVariable,
    nu: TensorVariable | None,
) -> TensorVariable:
    """Add rows that are normal, or with `nu` Student-t, with scale matrix L L' + diag(noise)."""
    (n, p), k = values.shape, loadings.type.shape[1]
    gaps = bool(np.isnan(values).any())

    def draw(
        mean: TensorVariable, loadings: TensorVariable, *rest: TensorVariable
    ) -> TensorVariable:
        noise, *tail, _ = rest
        rows = pm.Normal.dist(size=(n, k)) @ loadings.T + pm.Normal.dist(size=(n, p)) * noise**0.5
        if tail:
            rows = rows / pt.sqrt(pm.Gamma.dist(tail[0] / 2, tail[0] / 2, size=(n, 1)))
        return mean + rows

    def logp(value: TensorVariable, *parameters: TensorVariable) -> TensorVariable:
        mean, loadings, noise, *tail = parameters
        seen = 1.0 - pt.isnan(value).astype("float64") if gaps else None
        cells = p if seen is None else seen.sum(axis=-1)
        residuals = (_without_gaps(value) if gaps else value) - mean
        distance, log_det = _distances(residuals, seen, pt.specify_shape(loadings, (p, k)), noise)
        if not tail:
            return -0.5 * (distance + log_det + cells * _LOG_2PI)
        nu = tail[0]
        constant = (
            pt.gammaln((nu + cells) / 2) - pt.gammaln(nu / 2) - cells / 2 * pt.log(nu * np.pi)
        )
        return constant - 0.5 * (log_det + (nu + cells) * pt.log1p(distance / nu))

    return pm.CustomDist(
        OBSERVED,
        *((mean, loadings, noise) if nu is None else (mean, loadings, noise, nu)),
        dist=draw,
        logp=logp,
        signature="(p),(p,k),(p)->(p)" if nu is None else "(p),(p,k),(p),()->(p)",
        # As a tensor, so that PyMC does not turn the gaps into parameters.
        observed=pt.constant(values),
        dims=("obs", "item"),
    )


def ordinal_rows(
    values: np.ndarray,
    owners: np.ndarray,
    location: TensorVariable,
    noise: TensorVariable,
    thresholds: TensorVariable,
) -> TensorVariable:
    """Add rows given their scores: probit for the items in `owners`, normal for the others."""
    n, p = values.shape
    counts = np.bincount(owners, minlength=p)
    ordinal, continuous = np.flatnonzero(counts), np.flatnonzero(counts == 0)
    ranks = np.arange(len(owners)) - np.searchsorted(owners, owners)

    def edges(thresholds: TensorVariable) -> TensorVariable:
        padded = np.full((p, counts.max() + 2), _FAR)
        padded[:, 0] = -_FAR
        return pt.constant(padded)[owners, ranks + 1].set(thresholds)

    def draw(
        location: TensorVariable, noise: TensorVariable, *rest: TensorVariable
    ) -> TensorVariable:
        latent = location + pm.Normal.dist(size=(n, p)) * noise**0.5
        return pt.switch(counts > 0, (latent[..., None] > edges(rest[0])[:, 1:]).sum(-1), latent)

    def logp(value: TensorVariable, *parameters: TensorVariable) -> TensorVariable:
        location, noise, thresholds = parameters
        seen, filled, sd = 1.0 - pt.isnan(value), _without_gaps(value), pt.sqrt(noise)
        codes, cuts = filled[:, ordinal].astype("int64"), edges(thresholds)
        terms = log_diff_normal_cdf(
            location[:, ordinal], sd[ordinal], cuts[ordinal, codes + 1], cuts[ordinal, codes]
        )
        total = (terms * seen[:, ordinal]).sum(axis=-1)
        if len(continuous):
            normal = pm.Normal.dist(location[:, continuous], sd[continuous])
            total += (pm.logp(normal, filled[:, continuous]) * seen[:, continuous]).sum(axis=-1)
        return total

    return pm.CustomDist(
        OBSERVED,
        location,
        noise,
        thresholds,
        dist=draw,
        logp=logp,
        signature="(p),(p),(t)->(p)",
        observed=pt.constant(values),
        dims=("obs", "item"),
    )
