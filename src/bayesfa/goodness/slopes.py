"""The items' regression on covariates under no factor model, beside the one that a fit implies."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesfa.classical.moments import saturated_moments
from bayesfa.core.errors import DataError
from bayesfa.core.table import Table
from bayesfa.fits.conditional import least_squares, net_rows
from bayesfa.fits.draws import Draws
from bayesfa.goodness.observed import row_weights


class Slopes(NamedTuple):
    """Slopes on uncorrelated axes of variance 1, which span the regressors that vary.

    Attributes
    ----------
    observed, implied
        By (item, axis), and by (draw, item, axis).
    regressors
        The (axis, regressor) correlations.
    """

    observed: np.ndarray
    implied: np.ndarray
    regressors: np.ndarray

    @classmethod
    def none(cls, draws: Draws) -> "Slopes":
        """Return the slopes on no regressor."""
        p = len(draws.items)
        return cls(np.empty((p, 0)), np.empty((len(draws), p, 0)), np.empty((0, 0)))


def orthonormal(columns: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return a basis of the columns, in their order, that is orthonormal over the weighted rows."""
    before = np.empty((len(columns), 0))
    for column in columns.T:
        left = column - before @ (before.T @ (weight * column))
        if (length := np.sqrt(weight @ left**2)) > 1e-8 * np.linalg.norm(column):
            before = np.column_stack([before, left / length])
    return before


def design_matrix(draws: Draws, n_obs: int) -> np.ndarray:
    """Return the columns that `Draws.coefficients` multiply: ones, and any regressors."""
    ones = np.ones((n_obs, 1))
    return ones if draws.regressors is None else np.hstack([ones, draws.regressors])


def baseline_first(
    design: np.ndarray, weight: np.ndarray, n_covariates: int
) -> tuple[np.ndarray, int]:
    """Return an orthonormal basis of a design, and how many of its first axes the baseline has.

    The baseline model keeps the means and the adjustments, and has no slopes on the covariates.
    """
    first = orthonormal(design[:, [0, *range(1 + n_covariates, design.shape[1])]], weight)
    return orthonormal(np.hstack([first, design]), weight), first.shape[1]


def net_of_regressors(draws: Draws, table: Table) -> tuple[Draws, Table, Slopes]:
    """Return draws and rows without their regressors, and the slopes that were taken out.

    Ordinal answers cannot be adjusted. Their table keeps the regressors for `observe` to take out
    of the correlations, and as in lavaan no slopes are compared.
    """
    u, n = draws.regressors, table.n_obs
    if u is None:
        return draws, table, Slopes.none(draws)
    axes = np.sqrt(n - 1) * orthonormal(design_matrix(draws, n), table.weight)[:, 1:]
    if table.categories:
        return draws, replace(net_rows(table), regressors=axes), Slopes.none(draws)
    covariance = (axes.T * table.weight) @ u / max(n - 1, 1)
    observed = _observed_slopes(draws, table, axes)
    varying = covariance[:, np.ptp(u, axis=0) > 0]
    slopes = Slopes(
        observed.T, (covariance @ draws.effects).mT, varying / np.linalg.norm(varying, axis=0)
    )
    net = replace(table, values=table.values - axes @ observed, regressors=None)
    at_centre = replace(draws, regressors=np.average(u, 0, table.weight)[None])
    return at_centre.averaged(table.is_ordinal), net, slopes


def _observed_slopes(draws: Draws, table: Table, axes: np.ndarray) -> np.ndarray:
    """Return (axis, item) slopes that allow for heavy tails, or gaps that follow other items."""
    values, p = table.require_rows("A regression"), table.n_items
    if draws.nu is not None:
        assert draws.effects is not None
        centred = values - draws.regressors @ draws.effects.mean(axis=0)
        return least_squares(axes, values, table.weight * row_weights(centred, draws))
    if np.isnan(values).any():
        joint = np.hstack([values, axes])
        with suppress(DataError, np.linalg.LinAlgError):
            together = replace(table, items=np.arange(joint.shape[1]), values=joint)
            return saturated_moments(together, strict=True).covariance[p:, :p]
    return least_squares(axes, values, table.weight)
