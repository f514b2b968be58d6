"""`rotate`: one loading matrix, rotated."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.errors import ConvergenceWarning
from bayesfa.rotation.best_optimum import FoundOptimum
from bayesfa.rotation.methods import choose_method, factor_labels
from bayesfa.rotation.stacks import rotate_draws


@dataclass(frozen=True, eq=False)
class Rotation:
    """A rotated loading matrix.

    Attributes
    ----------
    loadings : ndarray or DataFrame of shape (item, factor)
        The pattern. It is a DataFrame if the input had labels or the factors were named.
    factor_corr : ndarray or DataFrame of shape (factor, factor)
        The identity for orthogonal factors.
    transform : ndarray
        The input times `transform` is `loadings`.
    converged : bool
        Whether the optimiser reached a minimum.
    optima : DataFrame
        Up to six optima that the starts found, the chosen one first: the criterion's ``value``,
        the number of ``starts`` that ended there, and the smallest ``congruence`` of one of its
        factors with the chosen ones. Empty where no search is needed.
    """

    loadings: Any
    factor_corr: Any
    transform: np.ndarray
    converged: bool
    optima: pd.DataFrame


def rotate(
    loadings: Any,
    rotation: str,
    *,
    normalize: bool | None = None,
    oblique: bool | None = None,
    target: Any = None,
    parameter: float | None = None,
    names: Sequence[str] | None = None,
    n_starts: int = 50,
    random_seed: int | None = 0,
) -> Rotation:
    """Rotate one matrix of loadings on orthogonal factors.

    Factors come sorted by variance, a general factor first, and with positive sums. A target or
    markers set the order and signs themselves.

    Parameters
    ----------
    loadings : array, DataFrame or DataArray of shape (item, factor)
        Loadings on uncorrelated factors.
    rotation : str
        Orthogonal: ``"varimax"``, ``"quartimax"``, ``"equamax"``, ``"principal_axes"``.
        Oblique: ``"oblimin"``, ``"promax"``, ``"schmid_leiman"`` (which adds a general factor).
        Either: ``"geomin"``, ``"crawford_ferguson"``, ``"target"``, ``"markers"``, ``"bifactor"``.
    normalize : bool, optional
        Kaiser normalisation. It is on by default for varimax and promax only.
    oblique : bool, optional
        Whether the factors may correlate, where a rotation offers both. They may by default,
        except in bifactor.
    target : array, DataFrame, dict or list, optional
        For ``"target"``: an item by factor matrix with NaN for free entries, or a dict from each
        factor's name to its items, which aims all other loadings at zero. For ``"markers"``: a
        list with one item per factor.
    parameter : float, optional
        Oblimin's gamma (default 0), Crawford-Ferguson's kappa (1 / items), geomin's delta (0.01)
        or promax's power (4).
    names : list of str, optional
        Names of the factors, in the order that they have without names.
    n_starts : int, default 50
        Random starts in the search for the best optimum.
    random_seed : int or None, default 0
        Seed of those starts.

    Returns
    -------
    Rotation
        With ``loadings``, ``factor_corr``, ``transform``, ``converged`` and ``optima``.

    Warns
    -----
    ConvergenceWarning
        If the rotation did not converge, or Schmid-Leiman leaves a group factor no variance.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> unrotated = [[0.64, 0.48], [0.56, 0.42], [0.36, -0.48], [0.30, -0.40]]
    >>> bfa.rotate(unrotated, "varimax").loadings.round(2) + 0
    array([[0.8, 0. ],
           [0.7, 0. ],
           [0. , 0.6],
           [0. , 0.5]])
    """
    if isinstance(loadings, xr.DataTree):
        raise TypeError("rotate takes one matrix. To rotate the draws of a fit, use align.")
    matrix, frame = checked_matrix(loadings)
    items = pd.RangeIndex(len(matrix)) if frame is None else frame.index
    method = choose_method(
        rotation,
        items,
        matrix.shape[1],
        normalize=normalize,
        oblique=oblique,
        target=target,
        parameter=parameter,
    )
    aligned = rotate_draws(matrix[None], method, n_starts, random_seed)
    converged = bool(aligned.converged[0])
    if not converged:
        warnings.warn(
            f"The {method.name} rotation did not converge. Use fewer factors, the default "
            "parameter, or an orthogonal rotation.",
            ConvergenceWarning,
            stacklevel=2,
        )
    if aligned.heywood:
        warnings.warn(
            "The general factor takes all the variance of one group factor, whose loadings are "
            "then set by a bound. Use bifactor, or another number of factors.",
            ConvergenceWarning,
            stacklevel=2,
        )
    k = aligned.loadings.shape[2]
    pattern: Any = aligned.loadings[0]
    factor_corr: Any = np.eye(k) if aligned.factor_corr is None else aligned.factor_corr[0]
    names = method.labels if names is None else names
    if frame is not None or names is not None:
        factors = pd.Index(factor_labels(names, k, k), name="factor")
        pattern = pd.DataFrame(pattern, items, factors)
        factor_corr = pd.DataFrame(factor_corr, factors, factors)
    optima = pd.DataFrame(aligned.optima, columns=FoundOptimum._fields).drop(columns="share")
    return Rotation(pattern, factor_corr, aligned.transform[0], converged, optima)


def checked_matrix(loadings: Any) -> tuple[np.ndarray, pd.DataFrame | None]:
    """Return a user's loadings as an array, and as a DataFrame if they have labels."""
    if isinstance(loadings, xr.DataArray) and loadings.ndim == 2:
        loadings = loadings.transpose("item", ..., missing_dims="ignore").to_pandas()
    matrix = np.asarray(loadings, dtype=float)
    if matrix.ndim != 2 or not len(matrix) or matrix.shape[0] < matrix.shape[1]:
        raise ValueError(
            f"loadings has shape {matrix.shape}. It needs a row for each item and a column for "
            "each factor, with no more factors than items. Transpose it if factors are its rows."
        )
    if not np.isfinite(matrix).all():
        rows = np.flatnonzero(~np.isfinite(matrix).all(axis=1))
        raise ValueError(
            f"loadings has missing or infinite values in rows {rows[:10].tolist()}. "
            "Pass the whole matrix, with its small loadings."
        )
    return matrix, loadings if isinstance(loadings, pd.DataFrame) else None
