"""Principal components, principal-axis factoring and maximum likelihood, from a table."""

import numbers
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bayesfa.classical.moments import GappedRows, saturated_moments
from bayesfa.classical.optimum import RESTARTS, Optimum, best_optimum, refine
from bayesfa.classical.principal_factors import iterate_axes
from bayesfa.classical.solutions import LikelihoodSolution, Solution
from bayesfa.classical.spectrum import Spectrum, spectrum_of, spectrum_of_matrix, with_positive_sums
from bayesfa.core.errors import ConvergenceWarning, DataError
from bayesfa.data import Table, prepare


def principal_components(
    data: Any, n_factors: int, *, missing_values: Any = None, allow: Any = ()
) -> Solution:
    """Return the leading principal components of the correlation matrix.

    Parameters
    ----------
    data : table or Covariance
        Anything that the models take. With gaps, the correlations are the EM estimate.
    n_factors : int
        Number of components.
    missing_values, allow
        As in `factor_analysis`: codes that mean a gap, and columns to exempt from the checks.

    Returns
    -------
    Solution
        The loadings are the correlations of items with components.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> found = bfa.classical.principal_components(bfa.datasets.holzinger_swineford(), 3)
    >>> found.variance_explained.round(3).tolist()
    [0.357, 0.182, 0.152]
    """
    table = prepare(data, missing_values=missing_values, allow=allow)
    spectrum = spectrum_of(table)
    rank = len(spectrum.values)
    _check_count(n_factors, rank, f"the correlation matrix has rank {rank}")
    loadings = with_positive_sums(spectrum.root[:n_factors].T)
    labelled = _labelled(table, loadings, 1 - np.sum(loadings**2, axis=1))
    return Solution("principal components", *labelled, table.n_obs, True)


def principal_axis(
    data: Any, n_factors: int, *, missing_values: Any = None, allow: Any = ()
) -> Solution:
    """Fit a factor model by iterated principal axes, from the squared multiple correlations.

    Parameters
    ----------
    data : table or Covariance
        Anything that the models take. With gaps, the correlations are the EM estimate.
    n_factors : int
        Number of factors.
    missing_values, allow
        As in `factor_analysis`: codes that mean a gap, and columns to exempt from the checks.

    Returns
    -------
    Solution
        A communality above 1 is reported as it is, and its item is listed in ``heywood``.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> found = bfa.classical.principal_axis(bfa.datasets.holzinger_swineford(), 3)
    >>> found.uniqueness.round(2).tolist()[:3]
    [0.52, 0.74, 0.55]
    """
    table = prepare(data, missing_values=missing_values, allow=allow)
    spectrum = spectrum_of(table)
    _check_identified(n_factors, spectrum)
    loadings, converged = iterate_axes(spectrum, n_factors)
    _warn_unless(converged, "Principal-axis factoring")
    labelled = _labelled(table, loadings, 1 - np.sum(loadings**2, axis=1))
    return Solution("principal axes", *labelled, table.n_obs, converged)


def maximum_likelihood(
    data: Any,
    n_factors: int,
    *,
    missing_values: Any = None,
    allow: Any = (),
    restarts: int = RESTARTS,
    random_seed: int | np.random.Generator | None = 0,
) -> LikelihoodSolution:
    """Fit a factor model by maximum likelihood, from several starts.

    Parameters
    ----------
    data : table or Covariance
        Anything that the models take. With gaps, the likelihood is that of the observed cells.
    n_factors : int
        Number of factors; 0 is the model of independent items.
    missing_values, allow
        As in `factor_analysis`: codes that mean a gap, and columns to exempt from the checks.
    restarts : int
        Number of random starts beside the usual one. The likelihood often has several modes.
    random_seed : int or Generator, optional
        Seed of the random starts. The default gives the same result each time.

    Returns
    -------
    LikelihoodSolution
        The best maximum found, with its log-likelihood, chi-square and BIC.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> found = bfa.classical.maximum_likelihood(bfa.datasets.holzinger_swineford(), 3)
    >>> round(found.chi_square, 2), found.df
    (22.38, 12)
    """
    if not isinstance(restarts, numbers.Integral) or restarts < 0:
        raise ValueError(f"restarts must be a whole number from 0 up, got {restarts!r}.")
    table = prepare(data, missing_values=missing_values, allow=allow)
    has_gaps = table.values is not None and np.isnan(table.values).any()
    fit = _fit_with_gaps if has_gaps else _fit_complete
    rng = np.random.default_rng(random_seed)
    optimum, log_likelihood, ratio = fit(table, n_factors, restarts, rng)
    _warn_unless(optimum.converged, "Maximum likelihood")

    n, p, k = table.n_obs, table.n_items, int(n_factors)
    df = _degrees_of_freedom(p, k)
    chi_square = None if ratio is None else ratio * bartlett_correction(n, p, k)
    return LikelihoodSolution(
        "maximum likelihood",
        *_labelled(table, optimum.loadings, optimum.uniqueness),
        n_obs=n,
        converged=optimum.converged,
        log_likelihood=log_likelihood,
        bic=float(-2 * log_likelihood + (p * (p + 3) // 2 - df) * np.log(n)),
        likelihood_ratio=ratio,
        chi_square=chi_square,
        df=df,
        p_value=float(stats.chi2.sf(chi_square, df)) if chi_square is not None and df else None,
        n_starts=restarts + 1,
        n_best=optimum.n_best,
    )


def bartlett_correction(n: int, p: int, k: int) -> float:
    """Return the factor that brings the likelihood ratio of k factors closer to a chi-square."""
    return (n - 1 - (2 * p + 5) / 6 - 2 * k / 3) / n


def _fit_complete(
    table: Table, n_factors: int, restarts: int, rng: np.random.Generator
) -> tuple[Optimum, float, float | None]:
    """Return the optimum, its log-likelihood and the likelihood ratio, where there is one."""
    spectrum = spectrum_of(table)
    _check_identified(n_factors, spectrum)
    optimum = best_optimum(spectrum, n_factors, restarts, rng)
    n, p = table.n_obs, table.n_items
    units = p * np.log(2 * np.pi * (n - 1) / n) + 2 * np.log(spectrum.sd).sum()
    log_likelihood = float(-n / 2 * (optimum.objective + units))
    if spectrum.is_singular:
        return optimum, log_likelihood, None
    discrepancy = optimum.objective - np.log(spectrum.values).sum() - p
    return optimum, log_likelihood, max(float(n * discrepancy), 0.0)


def _fit_with_gaps(
    table: Table, n_factors: int, restarts: int, rng: np.random.Generator
) -> tuple[Optimum, float, float | None]:
    """Choose the mode on the EM covariance, then climb the observed cells' likelihood."""
    moments, n = saturated_moments(table), table.n_obs
    spectrum = spectrum_of_matrix(moments.covariance)
    _check_identified(n_factors, spectrum)
    values, sd = table.require_rows("Full information"), spectrum.sd * np.sqrt((n - 1) / n)
    rows = GappedRows((values - moments.mean) / sd)
    saturated = np.vstack([np.zeros(table.n_items), spectrum.root.T @ spectrum.root])
    start = best_optimum(spectrum, n_factors, restarts, rng)
    optimum, value = refine(rows, start, saturated)
    units = np.count_nonzero(~np.isnan(values), axis=0) @ np.log(sd)
    return optimum, float(value - units), max(2 * (rows.step(saturated)[1] - value), 0.0)


def _degrees_of_freedom(p: int, k: int) -> int:
    return ((p - k) ** 2 - p - k) // 2


def _check_identified(n_factors: int, spectrum: Spectrum) -> None:
    p, rank = spectrum.vectors.shape
    most = max(k for k in range(p) if _degrees_of_freedom(p, k) >= 0)
    if rank - 1 < most:
        _check_count(n_factors, rank - 1, f"the correlation matrix has rank {rank}")
    _check_count(n_factors, most, f"{p} items identify no more")


def _check_count(n_factors: Any, most: int, reason: str) -> None:
    if isinstance(n_factors, bool) or not isinstance(n_factors, numbers.Integral) or n_factors < 0:
        raise ValueError(f"n_factors must be a whole number from 0 up, got {n_factors!r}.")
    if int(n_factors) > most:
        raise DataError(f"n_factors={n_factors} is too many. Use at most {most}: {reason}.")


def _warn_unless(converged: bool, method: str) -> None:
    if not converged:
        message = f"{method} did not converge. Try fewer factors."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


def _labelled(
    table: Table, loadings: np.ndarray, uniqueness: np.ndarray
) -> tuple[pd.DataFrame, pd.Series]:
    items = pd.Index(table.items, name="item")
    factors = pd.Index([f"F{k + 1}" for k in range(loadings.shape[1])], name="factor")
    return pd.DataFrame(loadings, items, factors), pd.Series(uniqueness, items, name="uniqueness")
