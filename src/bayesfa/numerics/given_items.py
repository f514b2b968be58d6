"""Scores and cells given the rest of their row, by the Woodbury identity of `low_rank`."""

import numpy as np


def score_covariance(loadings: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return A^-1 = (I + L' Psi^-1 L)^-1, for a complete row. A first axis may hold draws."""
    return np.linalg.inv(np.eye(loadings.shape[-1]) + loadings.mT @ (loadings / noise[..., None]))


def given_the_rest(
    deviations: np.ndarray, loadings: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each cell's residual and variance given its row's others, and the rows' distances.

    `deviations` is x - mu by (row, item), with NaN for gaps. With A over the observed cells, a cell
    has the leverage h = l' A^-1 l / psi, and the residual (x - l' z) / (1 - h) of variance
    psi / (1 - h).
    """
    seen, (p, k) = ~np.isnan(deviations), loadings.shape
    values, weighted = np.nan_to_num(deviations), loadings / noise[:, None]
    outer = (weighted[:, :, None] * loadings[:, None, :]).reshape(p, k * k)
    patterns = seen[:1] if seen.all() else seen
    inverse = np.linalg.inv(np.eye(k) + (patterns @ outer).reshape(len(patterns), k, k))
    kept = np.where(patterns, 1 - inverse.reshape(len(patterns), k * k) @ outer.T, np.nan)
    error = values - np.matvec(inverse, values @ weighted) @ loadings.T
    return error / kept, noise / kept, (values * error) @ (1 / noise)
