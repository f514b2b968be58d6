"""The usual aids for choosing a number of factors, on plain arrays."""

import numpy as np

from bayesfa.classical.moments import GappedRows
from bayesfa.classical.spectrum import NEGLIGIBLE, Spectrum
from bayesfa.numerics.polychoric import latent_matrix
from bayesfa.numerics.wishart import wishart_root

# The search for the smallest average partial stops this far beyond the best count so far.
_MAP_PATIENCE = 20
# A tall table's noise is simulated from this many rows, or enough to leave so many per item.
NULL_ROWS, _ROWS_PER_ITEM = 5000, 50


def average_partials(spectrum: Spectrum) -> np.ndarray:
    """Return Velicer's mean squared partial correlation, with 0, 1, ... components removed.

    The partial correlations are Z'Z for the remaining rows Z of the root, with unit columns.
    Their sum of squares is that of ZZ', which is small when the table is wide.
    """
    root = spectrum.root
    rank, p = root.shape
    averages: list[float] = []
    for count in range(rank):
        variance = np.sum(root[count:] ** 2, axis=0)
        if variance.min() < NEGLIGIBLE or (count and count > np.argmin(averages) + _MAP_PATIENCE):
            break
        rest = root[count:] / np.sqrt(variance)
        averages.append((np.sum((rest @ rest.T) ** 2) - p) / (p * (p - 1)))
    return np.array(averages)


def sampling_adequacy(spectrum: Spectrum) -> tuple[float, np.ndarray]:
    """Return the Kaiser-Meyer-Olkin measure, overall and per item.

    It is sum r^2 / (sum r^2 + sum q^2) over pairs, for correlations r and partial correlations q.
    """
    precision = (spectrum.vectors / spectrum.values) @ spectrum.vectors.T
    scale = np.sqrt(np.diag(precision))
    plain, partial = spectrum.root.T @ spectrum.root, precision / np.outer(scale, scale)
    r, q = (np.sum((m - np.diag(np.diag(m))) ** 2, axis=0) for m in (plain, partial))
    # One half is the limit as the correlations vanish.
    r, q = r + 1e-20, q + 1e-20
    return float(r.sum() / (r + q).sum()), r / (r + q)


def independence_ratio(values: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> float:
    """Return twice the log-likelihood that a mean and covariance gain over independent items."""
    centre, scale = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    rows = GappedRows((values - centre) / scale)
    best = rows.log_likelihood((mean - centre) / scale, covariance / np.outer(scale, scale))
    return 2 * (best - rows.log_likelihood(np.zeros(len(mean)), np.eye(len(mean))))


def null_eigenvalues(n: int, p: int, rng: np.random.Generator) -> np.ndarray:
    """Return the correlation eigenvalues of n rows of independent normal items, largest first."""
    # A Wishart matrix costs the same for any number of rows.
    root = wishart_root(n - 1, (p, p), rng).T if n > p else rng.standard_normal((n - 1, p))
    root /= np.linalg.norm(root, axis=0)
    return np.linalg.eigvalsh(root @ root.T)[::-1]


def null_eigenvalues_with_gaps(seen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the same for the EM estimate from these observed cells, which is noisier.

    A very tall table is simulated from some of its rows, with the noise scaled down to match.
    """
    n, p = seen.shape
    size = max(NULL_ROWS, int(_ROWS_PER_ITEM * p / seen.mean() ** 2))
    if n > size and seen.sum(axis=0).min() * size > _ROWS_PER_ITEM * p * n:
        seen = seen[rng.choice(n, size, replace=False)]
    noise = GappedRows(np.where(seen, rng.standard_normal(seen.shape), np.nan))
    # A tenth of a correlation's standard error is close enough.
    tolerance = 0.1 / np.sqrt(len(seen))
    _, covariance = noise.maximise(np.zeros(p), np.eye(p), tolerance=tolerance, strict=False)
    sd = np.sqrt(np.diag(covariance))
    values = np.linalg.eigvalsh(covariance / np.outer(sd, sd))[::-1]
    return 1 + (values - 1) * np.sqrt(len(seen) / n)


def null_eigenvalues_ordinal(
    values: np.ndarray, is_ordinal: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the same for polychoric correlations, by shuffling each item's observed values."""
    shuffled = values.copy()
    for column, seen in zip(shuffled.T, ~np.isnan(values.T), strict=True):
        column[seen] = rng.permutation(column[seen])
    return np.linalg.eigvalsh(latent_matrix(shuffled, is_ordinal))[::-1]
