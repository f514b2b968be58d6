"""Iterated principal-axis factoring on plain arrays."""

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, eigsh

from bayesfa.classical.spectrum import Spectrum, with_positive_sums

# The iteration is linear and slow near a Heywood case, so it needs many small steps.
_MAX_STEPS, _SETTLED = 5000, 1e-7


def iterate_axes(spectrum: Spectrum, n_factors: int) -> tuple[np.ndarray, bool]:
    """Return the loadings whose communalities reproduce themselves, and whether they settled."""
    root, uniqueness = spectrum.root, spectrum.unexplained()
    loadings = np.empty((len(uniqueness), 0))
    for _ in range(_MAX_STEPS if n_factors else 0):
        values, vectors = _leading_axes(root, uniqueness, n_factors)
        loadings = vectors[:, ::-1] * np.sqrt(np.maximum(values[::-1], 0.0))
        previous, uniqueness = uniqueness, np.maximum(1 - np.sum(loadings**2, axis=1), 0.0)
        if np.abs(uniqueness - previous).max() < _SETTLED:
            return with_positive_sums(loadings), True
    return with_positive_sums(loadings), n_factors == 0


def _leading_axes(
    root: np.ndarray, uniqueness: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest eigenvalues of R - Psi in ascending order, and their vectors."""
    rank, p = root.shape
    if rank == p:
        return linalg.eigh(root.T @ root - np.diag(uniqueness), subset_by_index=(p - count, p - 1))
    reduced = LinearOperator((p, p), lambda v: root.T @ (root @ v) - uniqueness * v, dtype=float)
    return eigsh(reduced, count, which="LA", v0=root.sum(axis=0))
