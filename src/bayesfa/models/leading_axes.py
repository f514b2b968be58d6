"""Rough principal axes of the rows, for anchors, starts and a first count of the factors."""

import numpy as np
from scipy import linalg

from bayesfa.numerics.rows import Rows


def centred(rows: Rows) -> np.ndarray:
    """Return the columns without their regression on the design, and with zeros in the gaps."""
    fitted = np.nan_to_num(rows.columns) @ np.linalg.pinv(rows.design) @ rows.design
    return np.nan_to_num(rows.columns - fitted)


def principal_axes(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Return the axes and eigenvalues, with gaps at the mean."""
    columns = centred(rows)
    axes, singular, _ = np.linalg.svd(columns, full_matrices=False)
    return axes, singular**2 * len(columns) / np.sum(singular**2)


def beyond_noise(eigenvalues: np.ndarray, p: int, n: int) -> int:
    """Count the eigenvalues above the Marchenko-Pastur edge, where those of pure noise end."""
    return int(np.sum(eigenvalues > (1 + np.sqrt(p / n)) ** 2))


def _most_distinct(loadings: np.ndarray) -> np.ndarray:
    """Return as many items as there are factors, by pivoted QR."""
    return linalg.qr(loadings.T, mode="r", pivoting=True)[1][: loadings.shape[1]]


def choose_anchors(rows: Rows, k: int) -> list[int]:
    """Pick k items that measure different things."""
    axes, eigenvalues = principal_axes(rows)
    return _most_distinct(axes[:, :k] * np.sqrt(eigenvalues[:k])).tolist()


def simple_loadings(covariance: np.ndarray, k: int) -> np.ndarray:
    """Return the k leading components, on oblique axes that each pass through one item."""
    sd = np.sqrt(np.diag(covariance))
    eigenvalues, axes = np.linalg.eigh(covariance / np.outer(sd, sd))
    loadings = axes[:, -k:] * np.sqrt(eigenvalues[-k:])
    anchors = loadings[_most_distinct(loadings)]
    return sd[:, None] * loadings @ np.linalg.inv(anchors) * np.linalg.norm(anchors, axis=1)
