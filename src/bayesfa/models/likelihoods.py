"""The likelihoods as PyMC distributions. Each gives one term per row, from its observed cells."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import log_diff_normal_cdf
from pytensor.tensor import TensorVariable

from bayesfa.core.saved import OBSERVED
from bayesfa.numerics.families import LARGEST_LOG_RATE, Transformation, count_log_mass
from bayesfa.numerics.rows import Rows

_LOG_2PI = np.log(2 * np.pi)
# Stands for the infinite outer thresholds, which would give NaN gradients.
_FAR = 1e3


def whiten(
    residuals: TensorVariable, seen: Any, loadings: TensorVariable, noise: TensorVariable
) -> tuple[TensorVariable, ...]:
    """Return squared Mahalanobis distances and log determinants; see `numerics.low_rank`.

    Then come C, with C C' = I + L' Psi^-1 L, and inv(C) L' Psi^-1 r for the residuals r.
    """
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
    log_det = log_noise + 2 * pt.log(pt.diagonal(lower, axis1=-2, axis2=-1)).sum(axis=-1)
    return distance, log_det, lower, whitened


def _distances(*arguments: Any) -> tuple[TensorVariable, ...]:
    return whiten(*arguments)[:2]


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


# The positions of the skewed items and their transformation, if there are any.
Skewed = tuple[np.ndarray, Transformation] | None


def _observe(
    name: str,
    values: np.ndarray,
    law: tuple[Callable[..., Any], Callable[..., Any], str],
    parameters: tuple[TensorVariable, ...],
    skewed: Skewed,
) -> TensorVariable:
    """Add rows whose responses have this law: a draw, a logp, and the parameters' signature."""
    draw, logp, signature = law
    if skewed is not None:
        at, given = skewed
        parameters, signature = (given.skew, given.tail, *parameters), f"(s),(s),{signature}"

        def draw(skew: TensorVariable, tail: TensorVariable, *rest: Any) -> TensorVariable:
            rows, own = law[0](*rest), given._replace(skew=skew, tail=tail)
            return rows[:, at].set(own.inverse(rows[:, at], pt))

        def logp(value: Any, skew: TensorVariable, tail: TensorVariable, *rest: Any) -> Any:
            own, is_gap = given._replace(skew=skew, tail=tail), pt.isnan(value[:, at])
            x = _without_gaps(value[:, at])
            responses = value[:, at].set(pt.switch(is_gap, np.nan, own.forward(x, pt)))
            jacobian = pt.switch(is_gap, 0.0, own.log_jacobian(x, pt))
            return law[1](responses, *rest) + jacobian.sum(axis=-1)

    return pm.CustomDist(
        name,
        *parameters,
        dist=draw,
        logp=logp,
        signature=f"{signature}->(p)",
        # As a tensor, so that PyMC does not turn the gaps into parameters.
        observed=pt.constant(values),
        dims=("obs", "item") if name == OBSERVED else None,
    )


def continuous_rows(
    values: np.ndarray,
    mean: TensorVariable,
    loadings: TensorVariable,
    noise: TensorVariable,
    nu: TensorVariable | None,
    group: np.ndarray | None = None,
    skewed: Skewed = None,
) -> TensorVariable:
    """Add rows that are normal, or with `nu` Student-t, with scale matrix L L' + diag(noise).

    With each row's `group`, the loadings and the noise have a first axis of groups.
    """
    (n, p), k = values.shape, loadings.type.shape[-1]
    members = (
        [slice(None)]
        if group is None
        else [np.flatnonzero(group == g) for g in range(loadings.type.shape[0])]
    )
    gaps = bool(np.isnan(values).any())

    def draw(
        mean: TensorVariable, loadings: TensorVariable, *rest: TensorVariable
    ) -> TensorVariable:
        noise, *tail, _ = rest
        scores, at = pm.Normal.dist(size=(n, k)), slice(None) if group is None else group
        rows = scores @ loadings.T if group is None else (loadings[at] * scores[:, None]).sum(-1)
        rows += pm.Normal.dist(size=(n, p)) * noise[at] ** 0.5
        if tail:
            rows = rows / pt.sqrt(pm.Gamma.dist(tail[0] / 2, tail[0] / 2, size=(n, 1)))
        return mean + rows

    def logp(value: TensorVariable, *parameters: TensorVariable) -> TensorVariable:
        mean, loadings, noise, *tail = parameters
        seen = 1.0 - pt.isnan(value).astype("float64") if gaps else None
        cells = p if seen is None else seen.sum(axis=-1)
        residuals = (_without_gaps(value) if gaps else value) - mean
        loadings, noise = loadings.reshape((len(members), p, k)), noise.reshape((len(members), p))
        distance = log_det = pt.zeros_like(residuals[:, 0])
        for g, at in enumerate(members):
            each = _distances(residuals[at], seen[at] if gaps else None, loadings[g], noise[g])  # type: ignore[index]
            distance, log_det = distance[at].set(each[0]), log_det[at].set(each[1])
        if not tail:
            return -0.5 * (distance + log_det + cells * _LOG_2PI)
        nu = tail[0]
        constant = (
            pt.gammaln((nu + cells) / 2) - pt.gammaln(nu / 2) - cells / 2 * pt.log(nu * np.pi)
        )
        return constant - 0.5 * (log_det + (nu + cells) * pt.log1p(distance / nu))

    signature = "(p),(p,k),(p)" if group is None else "(p),(g,p,k),(g,p)"
    if nu is None:
        return _observe(OBSERVED, values, (draw, logp, signature), (mean, loadings, noise), skewed)
    law = draw, logp, f"{signature},()"
    return _observe(OBSERVED, values, law, (mean, loadings, noise, nu), skewed)


def rows_given_scores(
    values: np.ndarray,
    owners: np.ndarray,
    is_count: np.ndarray,
    location: TensorVariable,
    noise: TensorVariable,
    thresholds: TensorVariable,
    prefix: str = "",
    skewed: Skewed = None,
) -> TensorVariable:
    """Add rows given their scores: probit for the items in `owners`, Poisson, or normal.

    The `location` of a count is its log rate. The noise and the thresholds may differ by row.
    """
    n, p = values.shape
    n_cuts, counts = np.bincount(owners, minlength=p), np.flatnonzero(is_count)
    ordinal, continuous = np.flatnonzero(n_cuts), np.flatnonzero((n_cuts == 0) & ~is_count)
    ranks = np.arange(len(owners)) - np.searchsorted(owners, owners)

    # Each item's edges, as positions among the thresholds followed by the two outer ones.
    edges = np.full((p, n_cuts.max() + 2), len(owners) + 1)
    edges[:, 0], edges[owners, ranks + 1] = len(owners), np.arange(len(owners))

    def padded(thresholds: TensorVariable) -> TensorVariable:
        outer = np.broadcast_to([-_FAR, _FAR], (n, 2)[2 - thresholds.ndim :])
        return pt.concatenate([thresholds, outer], axis=-1)

    def draw(
        location: TensorVariable, noise: TensorVariable, *rest: TensorVariable
    ) -> TensorVariable:
        latent = location + pm.Normal.dist(size=(n, p)) * noise**0.5
        codes = (latent[..., None] > padded(rest[0])[..., edges[:, 1:]]).sum(-1)
        rows = pt.switch(n_cuts > 0, pt.minimum(codes, n_cuts), latent)
        if not len(counts):
            return rows
        rates = pt.exp(pt.minimum(location[..., counts], LARGEST_LOG_RATE))
        return rows[:, counts].set(pm.Poisson.dist(rates, size=(n, len(counts))))

    def logp(value: TensorVariable, *parameters: TensorVariable) -> TensorVariable:
        location, noise, thresholds = parameters
        seen, filled, sd = 1.0 - pt.isnan(value), _without_gaps(value), pt.sqrt(noise)
        terms = []
        if len(ordinal):
            codes, cuts = filled[:, ordinal].astype("int64"), padded(thresholds)
            row = (np.arange(n)[:, None],) * (thresholds.ndim - 1)
            high, low = (cuts[*row, pt.constant(edges)[ordinal, codes + up]] for up in (1, 0))
            masses = log_diff_normal_cdf(location[:, ordinal], sd[..., ordinal], high, low)
            terms.append(masses * seen[:, ordinal])
        if len(counts):
            masses = count_log_mass(filled[:, counts], location[:, counts], pt)
            terms.append(masses * seen[:, counts])
        if len(continuous):
            normal = pm.Normal.dist(location[:, continuous], sd[..., continuous])
            terms.append(pm.logp(normal, filled[:, continuous]) * seen[:, continuous])
        return pt.add(*(each.sum(axis=-1) for each in terms))

    law = draw, logp, "(p),(p),(t)"
    return _observe(prefix + OBSERVED, values, law, (location, noise, thresholds), skewed)
