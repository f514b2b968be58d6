"""Maximum-likelihood factor analysis on plain arrays."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, optimize

from bayesfa.classical.moments import GappedRows
from bayesfa.classical.spectrum import Spectrum, spectrum_of_matrix, with_positive_sums

MIN_UNIQUENESS = 1e-6
RESTARTS = 30
# EM has settled once a step gains less log-likelihood than this.
_MAX_EM_STEPS, _SETTLED = 1000, 1e-6
# Objectives this close are one maximum, and a slope this small is none.
_SAME_MAXIMUM, _FLAT = 1e-5, 1e-3
# Near a Heywood case the objective is very flat, so SciPy's default tolerances stop too early.
_OPTIONS = {"maxiter": 2000, "ftol": 1e-15, "gtol": 1e-7, "maxcor": 20}


@dataclass(frozen=True, eq=False)
class Optimum:
    """A maximum of the likelihood, on the scale of the correlations.

    Attributes
    ----------
    loadings : ndarray of shape (item, factor)
        Unrotated: L' Psi^-1 L is diagonal and decreasing.
    uniqueness : ndarray of shape (item,)
        The diagonal of Psi.
    objective : float
        log|S| + tr(S^-1 R), for S = LL' + Psi and the correlation matrix R.
    converged : bool
        Whether the gradient vanished.
    n_best : int
        The number of starts that reached this maximum.
    """

    loadings: np.ndarray
    uniqueness: np.ndarray
    objective: float
    converged: bool
    n_best: int = 1


def fit_correlation(
    correlation: np.ndarray,
    n_factors: int,
    *,
    restarts: int = RESTARTS,
    random_seed: int | np.random.Generator | None = 0,
    start: np.ndarray | None = None,
) -> Optimum:
    """Fit a factor model to a correlation matrix by maximum likelihood.

    Parameters
    ----------
    correlation : ndarray of shape (item, item)
        A covariance matrix is scaled to correlations first.
    n_factors : int
        Number of factors. It is not checked against what the items can identify.
    restarts : int
        Number of random starts after the first.
    random_seed : int or Generator, optional
        Seed of the random starts.
    start : ndarray of shape (item,), optional
        Uniquenesses for the first start. By default they follow from the multiple correlations.

    Returns
    -------
    Optimum
        The best maximum found.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesfa.classical import fit_correlation
    >>> correlation = np.array([[1, 0.48, 0.4], [0.48, 1, 0.3], [0.4, 0.3, 1]])
    >>> fit_correlation(correlation, 1, restarts=0).loadings.round(3).ravel()
    array([0.8, 0.6, 0.5])
    """
    spectrum = spectrum_of_matrix(np.asarray(correlation, dtype=float))
    return best_optimum(spectrum, n_factors, restarts, np.random.default_rng(random_seed), start)


def best_optimum(
    spectrum: Spectrum,
    n_factors: int,
    restarts: int,
    rng: np.random.Generator,
    start: np.ndarray | None = None,
) -> Optimum:
    """Return the best of the maxima reached from one considered start and from random ones."""
    root = spectrum.root
    p = root.shape[1]
    if n_factors == 0:
        return Optimum(np.empty((p, 0)), np.ones(p), float(p), True, restarts + 1)
    starts = [(1 - 0.5 * n_factors / p) * spectrum.unexplained() if start is None else start]
    for k in range(restarts):
        uniqueness = np.asarray(rng.uniform(0.1, 0.9, p))
        if k % 2:
            # Rival modes differ in which items the factors cling to.
            uniqueness[rng.choice(p, n_factors, replace=False)] = 0.01
        starts.append(uniqueness)
    optima = [_climb(root, n_factors, uniqueness) for uniqueness in starts]
    best = min(optima, key=lambda optimum: optimum.objective)
    return replace(best, n_best=sum(o.objective < best.objective + _SAME_MAXIMUM for o in optima))


def profile(
    log_uniqueness: np.ndarray, root: np.ndarray, n_factors: int
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the objective at the best loadings for these uniquenesses, its gradient, and those.

    With the k largest eigenvalues t (raised to 1) and vectors V of Psi^-1/2 R Psi^-1/2,
    L = Psi^1/2 V (t - 1)^1/2 and the objective is sum(log psi + 1 / psi) + sum(log t - t + 1).
    """
    uniqueness = np.exp(log_uniqueness)
    scaled = root / np.sqrt(uniqueness)
    rank = len(root)
    count = min(n_factors, rank)
    values, vectors = linalg.eigh(
        scaled @ scaled.T, subset_by_index=(rank - count, rank - 1), check_finite=False
    )
    values, vectors = np.maximum(values[::-1], 1.0), vectors[:, ::-1]
    loadings = np.zeros((len(uniqueness), n_factors))
    loadings[:, :count] = root.T @ vectors * np.sqrt(1 - 1 / values)
    objective = np.sum(log_uniqueness + 1 / uniqueness) + np.sum(np.log(values) - values + 1)
    gradient = (np.sum(loadings**2, axis=1) + uniqueness - 1) / uniqueness
    return float(objective), gradient, loadings


def _climb(root: np.ndarray, n_factors: int, start: np.ndarray) -> Optimum:
    lowest = np.log(MIN_UNIQUENESS)
    result = optimize.minimize(
        lambda point: profile(point, root, n_factors)[:2],
        np.log(np.clip(start, MIN_UNIQUENESS, 1.0)),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(lowest, 0.0),
        options=_OPTIONS,
    )
    objective, gradient, loadings = profile(result.x, root, n_factors)
    slope = np.clip(result.x - gradient, lowest, 0.0) - result.x
    converged = bool(np.abs(slope).max() < _FLAT)
    return Optimum(with_positive_sums(loadings), np.exp(result.x), objective, converged)


def refine(rows: GappedRows, optimum: Optimum, state: np.ndarray) -> tuple[Optimum, float]:
    """Climb to the maximum of the observed cells' likelihood, by EM under the factor model.

    `state` is the mean stacked on the covariance to which `optimum` was fitted. Also returns the
    log-likelihood.
    """
    previous = -np.inf
    for _ in range(_MAX_EM_STEPS):
        sd = np.sqrt(np.diag(state[1:]))
        implied = optimum.loadings @ optimum.loadings.T + np.diag(optimum.uniqueness)
        state, value = rows.step(np.vstack([state[0], implied * np.outer(sd, sd)]))
        if value - previous < _SETTLED:
            return optimum, value
        previous = value
        n_factors = optimum.loadings.shape[1]
        refitted = fit_correlation(state[1:], n_factors, restarts=0, start=optimum.uniqueness)
        optimum = replace(refitted, n_best=optimum.n_best)
    return replace(optimum, converged=False), previous
