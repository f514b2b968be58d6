"""Correlated residuals as further columns, so that the low-rank algebra still applies."""

import numpy as np

# Keeps a singular matrix positive definite, and is far below any error that matters.
_SLACK = 1e-11


def residual_columns(
    n_items: int, pairs: np.ndarray, corr: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return C and d with C C' + diag(d) = R, from the (draw, pair) entries of R.

    Each block of connected items keeps its smallest eigenvalue on the diagonal, which is the most
    that all its items can keep. A block of b items then needs b - 1 columns.
    """
    if not len(pairs):
        return np.zeros((len(corr), n_items, 0)), np.ones((len(corr), n_items))
    paired, slots = np.unique(pairs, return_inverse=True)
    matrix = np.tile(np.eye(len(paired)), (len(corr), 1, 1))
    matrix[:, slots[:, 0], slots[:, 1]] = matrix[:, slots[:, 1], slots[:, 0]] = corr
    connected = 1.0 * (matrix != 0)
    for _ in range(len(paired).bit_length()):
        connected = np.minimum(connected @ connected, 1.0)
    values, vectors = np.linalg.eigh(matrix)
    smallest = np.where(connected @ vectors**2 > _SLACK, values[:, None], np.inf).min(axis=-1)
    lower = np.linalg.cholesky(matrix - np.eye(len(paired)) * (smallest - _SLACK)[:, None])
    lower *= np.sum(lower**2, axis=1, keepdims=True) > 1e3 * _SLACK
    lower = lower[..., lower.any(axis=(0, 1))]
    columns, own = np.zeros((len(corr), n_items, lower.shape[2])), np.ones((len(corr), n_items))
    columns[:, paired], own[:, paired] = lower, 1 - np.sum(lower**2, axis=-1)
    return columns, own


def through_columns(
    columns: np.ndarray, noise: np.ndarray, pairs: np.ndarray, corr: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pairs, correlations and variances of residuals that take in some columns too."""
    touched = np.union1d(np.flatnonzero(columns.any(axis=(0, 2))), pairs)
    covariance = columns[:, touched] @ columns[:, touched].mT
    if corr is not None:
        first, second = np.searchsorted(touched, np.sort(pairs, axis=1)).T
        covariance[:, first, second] += corr * np.sqrt(noise[:, pairs].prod(axis=-1))
    variance, (first, second) = (
        noise + np.vecdot(columns, columns),
        np.triu_indices(len(touched), 1),
    )
    every = np.column_stack([touched[first], touched[second]])
    return every, covariance[:, first, second] / np.sqrt(variance[:, every].prod(axis=-1)), variance
