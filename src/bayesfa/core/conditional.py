"""The law of rows given their group and regressors."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.draws import Draws, Items, Parameters
from bayesfa.core.saved import groups_of, reading_of, stacked
from bayesfa.core.table import Table
from bayesfa.core.views import group_labels, in_group
from bayesfa.numerics.low_rank import Gaps, log_density, row_distances


class _Centred(NamedTuple):
    """The rows' centred regressors. Unlike a bare array, they are not taken for draws."""

    values: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class RowDraws(Draws):
    """The draws of one group, standardised given the regressors, for rows whose means differ.

    A row with centred regressors u has the mean ``item_mean + u @ effects``. Its scores on the
    reference group's scale are ``origin + u @ slopes + unit * factors``.
    """

    effects: np.ndarray
    slopes: np.ndarray
    origin: np.ndarray
    unit: np.ndarray
    centred: _Centred = field(repr=False)

    def plain(self) -> Draws:
        """Return the law of a row whose regressors are at their centre."""
        return Draws(**{f.name: getattr(self, f.name) for f in fields(Draws)})

    def each(self, factors: Items = slice(0)) -> Iterator[Parameters]:
        """Yield one draw at a time. With regressors, its mean and origin are by row."""
        u = self.centred.values
        for d, draw in enumerate(super().each(factors)):
            mean, origin = draw.mean, self.origin[d, factors]
            if u.shape[1]:
                mean, origin = mean + u @ self.effects[d], origin + u @ self.slopes[d][:, factors]
            readout = draw.readout * self.unit[d, factors, None]
            yield draw._replace(mean=mean, readout=readout, origin=origin)

    def row_log_likelihood(self, values: np.ndarray) -> np.ndarray:
        """Return the (draw, row) log density of the rows that these draws were given."""
        if not self.centred.values.shape[1]:
            return super().row_log_likelihood(values)
        columns, u = np.array(values.T, order="C"), self.centred.values.T
        gaps, cells = Gaps.of(columns), np.sum(~np.isnan(values), axis=1)
        result = np.empty((len(self), len(values)))
        for d, draw in enumerate(super().each()):
            residuals = columns - draw.mean[:, None] - self.effects[d].T @ u
            distance, log_det = row_distances(residuals, gaps, draw.loadings, draw.noise)
            result[d] = log_density(distance, log_det, cells, draw.nu)
        return result


def draws_given(fit: xr.DataTree, table: Table) -> Draws:
    """Return the draws of a fit without groups, or of a view, as they apply to these rows."""
    draws, posterior = Draws.of(fit), groups_of(fit)["posterior"]
    reading, (n, p, k) = reading_of(fit), draws.loadings.shape
    if not reading.has_groups and draws.direct_effects is None:
        return draws

    def read(name: str, otherwise: Any) -> np.ndarray:
        return stacked(fit, name) if name in posterior else otherwise

    effects = read("direct_effects", np.zeros((n, 0, p)))
    slopes, unit = np.zeros((n, effects.shape[1], k)), read("factor_sd", np.ones((n, k)))
    draws = replace(draws, direct_effects=None)
    # Means and slopes are in SDs of a factor, and a Student-t score has the scale 1 instead.
    score_sd = np.ones((n, 1)) if draws.nu is None else np.sqrt(draws.nu / (draws.nu - 2))[:, None]
    if "factor_slopes" in posterior:
        slopes[:, : posterior.sizes["covariate"]] = (
            stacked(fit, "factor_slopes") * score_sd[:, None]
        )
        effects = effects + (slopes / unit[:, None]) @ draws.loadings.mT * draws.scale()[:, None]
        draws, item_share, factor_share = _net_of(draws, stacked(fit, "factor_residual"), table)
        effects, unit = (
            effects / np.where(table.is_ordinal, item_share, 1)[:, None],
            unit * factor_share,
        )
    centred = np.empty((table.n_obs, 0))
    if effects.shape[1]:
        table.require_rows("A model with covariates or adjust_for=")
        centred = table.regressors - np.array(reading.regressor_centre)
    return RowDraws(
        **{f.name: getattr(draws, f.name) for f in fields(Draws)},
        effects=effects,
        slopes=slopes,
        origin=read("factor_mean", np.zeros((n, k))) * score_sd,
        unit=unit,
        centred=_Centred(centred),
    )


def _net_of(
    draws: Draws, residual: np.ndarray, table: Table
) -> tuple[Draws, np.ndarray, np.ndarray]:
    """Standardise again by what the covariates leave. Also return the items' and factors' SDs."""
    variance = np.vecdot(draws.loadings @ residual, draws.loadings) + draws.uniqueness
    item_sd, factor_sd = np.sqrt(variance), np.sqrt(np.diagonal(residual, 0, 1, 2))
    owners = table.threshold_items
    net = replace(
        draws,
        loadings=draws.loadings * factor_sd[:, None] / item_sd[..., None],
        uniqueness=draws.uniqueness / variance,
        item_sd=draws.item_sd * np.where(table.is_ordinal, 1, item_sd),
        factor_corr=residual / factor_sd[:, None] / factor_sd[..., None],
        thresholds=None if draws.thresholds is None else draws.thresholds / item_sd[:, owners],
    )
    return net, item_sd, factor_sd


def by_group(fit: xr.DataTree, table: Table) -> Iterator[tuple[np.ndarray, Draws, Table]]:
    """Yield for each group among the table's rows their positions, their draws and their table."""
    if not group_labels(fit):
        yield np.arange(table.n_obs), draws_given(fit, table), table
        return
    table.require_rows("A result for each row")
    for g in np.unique(table.group).tolist():  # type: ignore[arg-type]
        rows = table.take(at := np.flatnonzero(table.group == g))
        yield at, draws_given(in_group(fit, g), rows), rows


def row_log_likelihood(fit: xr.DataTree, table: Table) -> np.ndarray:
    """Return the (draw, row) log density of continuous rows, given their groups and regressors."""
    parts = [
        (at, draws.row_log_likelihood(rows.require_rows("The log-likelihood")))
        for at, draws, rows in by_group(fit, table)
    ]
    return in_row_order(parts)


def in_row_order(parts: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Join the groups' positions and (draw, row) arrays."""
    if len(parts) == 1:
        return parts[0][1]
    result = np.empty((len(parts[0][1]), sum(len(at) for at, _ in parts)))
    for at, values in parts:
        result[:, at] = values
    return result


def without_regressors(draws: Draws, table: Table) -> tuple[Draws, Table]:
    """Return draws and rows that can be read as those of a model without regressors.

    Continuous items lose their least-squares regression. Ordinal answers cannot be adjusted, so
    there the regressors become further columns of the model.
    """
    if not isinstance(draws, RowDraws):
        return draws, table
    plain, u = draws.plain(), draws.centred.values
    if not u.shape[1]:
        return plain, table
    table = replace(table, values=net_values(table), regressors=None)
    mean = plain.item_mean + u.mean(axis=0) @ draws.effects
    if not table.categories:
        return replace(plain, item_mean=mean), table
    spread = np.linalg.qr((u - u.mean(axis=0)) / np.sqrt(len(u)), mode="r")
    added = (spread @ draws.effects * table.is_ordinal).mT
    (columns, noise), sd = plain.standardised(), np.sqrt(1 + np.sum(added**2, axis=-1))
    columns = np.concatenate([columns, added], axis=-1) / sd[..., None]
    owners = table.threshold_items
    marginal = Draws(
        plain.items,
        pd.RangeIndex(columns.shape[2]),
        columns,
        noise / sd**2,
        plain.item_sd,
        item_mean=np.where(table.is_ordinal, 0.0, mean),
        thresholds=(plain.thresholds - mean[:, owners]) / sd[:, owners],
    )
    return marginal, table


def net_values(table: Table) -> np.ndarray:
    """Return the rows with each continuous item moved to the regressors' mean by least squares."""
    values = table.require_rows("Taking out the regressors")
    if table.regressors is None:
        return values
    u, net = table.regressors - table.regressors.mean(axis=0), values.copy()
    u /= np.where(u.std(axis=0) > 0, u.std(axis=0), 1)
    net[:, ~table.is_ordinal] -= u @ least_squares(u, values[:, ~table.is_ordinal])
    return net


def least_squares(u: np.ndarray, values: np.ndarray, weights: Any = 1.0) -> np.ndarray:
    """Return the (regressor, item) slopes, each item's from the weighted rows that hold it."""
    root = np.sqrt(np.reshape(weights, (-1, 1)))
    design, values = root * np.column_stack([np.ones(len(u)), u]), root * values
    slopes = np.empty((u.shape[1], values.shape[1]))
    # Items with the same gaps share one regression.
    patterns, which = np.unique(~np.isnan(values.T), axis=0, return_inverse=True)
    for i, seen in enumerate(patterns):
        slopes[:, which == i] = np.linalg.lstsq(design[seen], values[np.ix_(seen, which == i)])[0][
            1:
        ]
    return slopes


def seen_only(draws: Draws, table: Table) -> tuple[Draws, Table]:
    """Leave out the items that these rows never saw."""
    seen = None if table.values is None else np.flatnonzero(~np.isnan(table.values).all(axis=0))
    if seen is None or len(seen) == table.n_items or not isinstance(draws, RowDraws):
        return draws, table
    owners = table.threshold_items
    margin = vars(draws.margin(seen)) | {"effects": draws.effects[..., seen]}
    if draws.thresholds is not None:
        margin["thresholds"] = draws.thresholds[:, np.isin(owners, seen)]
    margin |= {"slopes": draws.slopes, "origin": draws.origin, "unit": draws.unit}
    categories = {
        i: table.categories[j] for i, j in enumerate(seen.tolist()) if j in table.categories
    }
    values = table.require_rows("Leaving items out")[:, seen]
    rows = replace(table, items=table.items[seen], values=values, categories=categories)
    return RowDraws(**margin, centred=draws.centred), rows  # type: ignore[arg-type]
