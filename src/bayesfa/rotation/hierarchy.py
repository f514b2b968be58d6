"""The Schmid-Leiman transformation: a general factor behind correlated ones."""

from typing import NamedTuple

import numpy as np

# The least variance that a first-order factor keeps for itself.
MIN_UNIQUE = 0.005
# Coordinate ascent crawls near that bound, so it gets many sweeps to reach its tolerance.
_MAX_SWEEPS, _TOLERANCE = 2000, 1e-7


class Hierarchy(NamedTuple):
    """Per draw: a (k, k + 1) transform, the new factors' correlations, and how the fit ended."""

    transform: np.ndarray
    factor_corr: np.ndarray
    converged: np.ndarray
    heywood: np.ndarray


def schmid_leiman(factor_corr: np.ndarray) -> Hierarchy:
    """Split each Phi into g g' + U R U, with g its one-factor maximum likelihood loadings.

    Loadings L become [L g, L U]. R holds the correlations that g leaves between the group
    factors, so that the implied correlations of the items do not change.
    """
    n_draws, k, _ = factor_corr.shape
    unique, converged = _second_order_uniqueness(factor_corr)
    # This g is the best one given the uniquenesses, which makes R positive definite.
    root = np.sqrt(unique)
    values, vectors = np.linalg.eigh(factor_corr / (root[:, :, None] * root[:, None, :]))
    general = root * vectors[..., -1] * np.sqrt(np.maximum(values[:, -1:] - 1, 0))
    leftover = factor_corr - general[:, :, None] * general[:, None, :]
    spread = np.sqrt(np.diagonal(leftover, axis1=1, axis2=2))
    corr = np.tile(np.eye(k + 1), (n_draws, 1, 1))
    corr[:, 1:, 1:] = leftover / (spread[:, :, None] * spread[:, None, :])
    transform = np.concatenate([general[:, :, None], spread[:, :, None] * np.eye(k)], axis=2)
    return Hierarchy(transform, corr, converged, (unique <= MIN_UNIQUE).any(axis=1))


def _second_order_uniqueness(corr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit one factor to each correlation matrix by coordinate ascent on the likelihood."""
    n_draws, k, _ = corr.shape
    if k == 2:
        # One correlation cannot identify two loadings, so they are taken to be equal in size.
        unique = np.maximum(1 - np.abs(corr[:, [0, 1], [1, 0]]), MIN_UNIQUE)
        return unique, np.ones(n_draws, dtype=bool)
    values, vectors = np.linalg.eigh(corr)
    general = vectors[..., -1] * np.sqrt(values[:, -1:] - values[:, :-1].mean(1, keepdims=True))
    unique = np.maximum(1 - general**2, MIN_UNIQUE)
    moving = np.arange(n_draws)
    for _ in range(_MAX_SWEEPS):
        before = unique[moving]
        general[moving], unique[moving] = _sweep(corr[moving], general[moving], unique[moving])
        moving = moving[np.abs(unique[moving] - before).max(axis=1) > _TOLERANCE]
        if not len(moving):
            break
    return unique, ~np.isin(np.arange(n_draws), moving)


def _sweep(
    corr: np.ndarray, general: np.ndarray, unique: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Regress each variable in turn on the score that the others predict."""
    general, unique = general.copy(), unique.copy()
    bound = np.sqrt(1 - MIN_UNIQUE)
    for j in range(general.shape[1]):
        weights = general / unique
        weights[:, j] = 0
        doubt = 1 / (1 + (weights * general).sum(axis=1))
        weights *= doubt[:, None]
        covariance = np.einsum("dab,db->da", corr, weights)
        variance = np.maximum((covariance * weights).sum(axis=1), 1e-100)
        slope = covariance[:, j] / variance
        unique[:, j] = np.maximum(1 - slope**2 * (variance + doubt), MIN_UNIQUE)
        limit = bound / np.sqrt(variance + doubt)
        general[:, j] = np.clip(slope, -limit, limit)
    return general, unique
