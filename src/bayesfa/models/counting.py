"""How many common factors a draw of the buffet model holds.

This rule is the identification constraint of that model: a column of the mask is not a factor.
"""

import numpy as np

# The squared loadings of a common column, without its two largest, sum to more than this.
MIN_SHARED = 0.04


def common_columns(loadings: np.ndarray) -> np.ndarray:
    """Flag the columns that are more than a correlation between two items.

    `loadings` is standardised, of shape (..., item, column); the result is (..., column).
    """
    squares = np.sort(loadings**2, axis=-2)
    return squares[..., :-2, :].sum(axis=-2) > MIN_SHARED


def least_eigenvalue(n_items: int, n_obs: float) -> float:
    """Return the eigenvalue above which a dimension counts as a factor."""
    return max(0.3, float(np.sqrt(n_items / n_obs)) - 0.15)


def count_factors(loadings: np.ndarray, n_obs: float) -> np.ndarray:
    """Count the eigenvalues of the common columns' L'L above max(0.3, sqrt(p / n) - 0.15).

    Eigenvalues, because correlated factors are often drawn with an extra general column that
    adds no dimension. Data cannot rule out a factor below sqrt(p / n), so the bound follows that.
    """
    common = loadings * common_columns(loadings)[..., None, :]
    eigenvalues = np.linalg.eigvalsh(common.mT @ common)
    return (eigenvalues > least_eigenvalue(loadings.shape[-2], n_obs)).sum(axis=-1)


def truncation_share(mask: np.ndarray, spare: int = 0) -> float:
    """Return the share of draws in which at most `spare` columns have fewer than two items."""
    return float(np.mean((mask.sum(axis=-2) < 2).sum(axis=-1) <= spare))
