"""A table's correlation matrix, held as its eigenvalues and eigenvectors."""

from dataclasses import dataclass

import numpy as np

from bayesfa.classical.moments import saturated_moments
from bayesfa.core.table import Table

# Rounding error leaves this much of an eigenvalue or a variance that is zero.
NEGLIGIBLE = 1e-12


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The positive eigenvalues of a correlation matrix, largest first, and their vectors.

    With more items than rows this is much smaller than the matrix. `sd` has the divisor n - 1.
    """

    values: np.ndarray
    vectors: np.ndarray
    sd: np.ndarray

    @property
    def root(self) -> np.ndarray:
        """The (rank, item) matrix Z with Z'Z equal to the correlation matrix."""
        return (self.vectors * np.sqrt(self.values)).T

    @property
    def is_singular(self) -> bool:
        """Whether the correlation matrix has no inverse."""
        return len(self.values) < len(self.vectors)

    def unexplained(self) -> np.ndarray:
        """Return one minus each item's squared multiple correlation; one half if that is 0."""
        if self.is_singular:
            return np.full(len(self.vectors), 0.5)
        return 1 / (self.vectors**2 @ (1 / self.values))


def spectrum_of_matrix(covariance: np.ndarray) -> Spectrum:
    """Return the spectrum of the correlations in a covariance matrix."""
    sd = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance / np.outer(sd, sd))
    return _positive_part(values[::-1], vectors[:, ::-1], sd)


def spectrum_of(table: Table) -> Spectrum:
    """Return the spectrum of a table's correlations."""
    rows = table.values
    if rows is None or table.n_obs > table.n_items or np.isnan(rows).any():
        return spectrum_of_matrix(saturated_moments(table).covariance)
    sd = rows.std(axis=0, ddof=1)
    scaled = (rows - rows.mean(axis=0)) / (sd * np.sqrt(len(rows) - 1))
    _, singular, vectors = np.linalg.svd(scaled, full_matrices=False)
    return _positive_part(singular**2, vectors.T, sd)


def _positive_part(values: np.ndarray, vectors: np.ndarray, sd: np.ndarray) -> Spectrum:
    keep = values > NEGLIGIBLE * values[0]
    return Spectrum(values[keep], vectors[:, keep], sd)


def with_positive_sums(loadings: np.ndarray) -> np.ndarray:
    """Give each column the sign under which it sums to a positive number."""
    return loadings * np.where(loadings.sum(axis=0) < 0, -1.0, 1.0)
