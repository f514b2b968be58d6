"""The items' regression on covariates under no factor model, beside the one that a fit implies."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesfa.classical.moments import saturated_moments
from bayesfa.core.conditional import RowDraws, least_squares, net_values, without_regressors
from bayesfa.core.draws import Draws
from bayesfa.core.errors import DataError
from bayesfa.core.table import Table
from bayesfa.goodness.observed import row_weights
from bayesfa.goodness.regression import orthonormal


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


def net_of_regressors(draws: Draws, table: Table) -> tuple[Draws, Table, Slopes]:
    """Return draws and rows without their regressors, and the slopes that were taken out.

    Ordinal answers cannot be adjusted. Their table keeps the regressors for `observe` to take out
    of the correlations, and as in lavaan no slopes are compared.
    """
    if not isinstance(draws, RowDraws):
        return draws, table, Slopes.none(draws)
    plain, u, n = draws.plain(), draws.centred.values, table.n_obs
    if not u.shape[1]:
        return plain, table, Slopes.none(plain)
    axes = np.sqrt(n - 1) * orthonormal(np.column_stack([np.ones(n), u]))[:, 1:]
    if table.categories:
        return plain, replace(table, values=net_values(table), regressors=axes), Slopes.none(plain)
    plain, net = without_regressors(draws, table)
    covariance = axes.T @ u / max(n - 1, 1)
    observed = _observed_slopes(draws, table, axes)
    varying = covariance[:, np.ptp(u, axis=0) > 0]
    slopes = Slopes(
        observed.T, (covariance @ draws.effects).mT, varying / np.linalg.norm(varying, axis=0)
    )
    return plain, replace(net, values=table.values - axes @ observed), slopes


def _observed_slopes(draws: RowDraws, table: Table, axes: np.ndarray) -> np.ndarray:
    """Return (axis, item) slopes that allow for heavy tails, or gaps that follow other items."""
    values, p = table.require_rows("A regression"), table.n_items
    if draws.nu is not None:
        centred = values - draws.centred.values @ draws.effects.mean(axis=0)
        return least_squares(axes, values, row_weights(centred, draws.plain()))
    if np.isnan(values).any():
        joint = np.hstack([values, axes])
        with suppress(DataError, np.linalg.LinAlgError):
            together = Table(np.arange(joint.shape[1]), joint, table.rows, table.kept)
            return saturated_moments(together, strict=True).covariance[p:, :p]
    return least_squares(axes, values)
