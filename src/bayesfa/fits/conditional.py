"""A table's rows, taken a group at a time and given their regressors."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesfa.core.table import Table
from bayesfa.core.views import group_labels, in_group
from bayesfa.fits.draws import Draws
from bayesfa.numerics.families import Transformation


def by_group(fit: xr.DataTree, table: Table) -> Iterator[tuple[np.ndarray, Draws, Table]]:
    """Yield for each group among the table's rows their positions, their draws and their table."""
    if not group_labels(fit):
        yield np.arange(table.n_obs), Draws.of(fit, table), table
        return
    table.require_rows("A result for each row")
    for g in np.unique(table.group).tolist():  # type: ignore[arg-type]
        rows = table.take(at := np.flatnonzero(table.group == g))
        yield at, Draws.of(in_group(fit, g), rows), rows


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


def net_rows(table: Table) -> Table:
    """Return the rows with each continuous item moved to the regressors' mean by least squares."""
    values = table.require_rows("Taking out the regressors")
    if table.regressors is None:
        return table
    u, net = table.regressors - np.average(table.regressors, 0, table.weight), values.copy()
    u /= np.where(u.std(axis=0) > 0, u.std(axis=0), 1)
    net[:, ~table.is_ordinal] -= u @ least_squares(u, values[:, ~table.is_ordinal], table.weight)
    return replace(table, values=net, regressors=None)


def straightened(draws: Draws, table: Table) -> tuple[Draws, Table]:
    """Return draws and rows in which the skewed items are continuous ones.

    Their values are the responses of the mean transformation. Each draw's own responses are nearly
    a line in those, and its means and SDs are taken along that line.
    """
    if draws.skew is None or table.values is None:
        return draws, table
    at, values = table.is_skewed, table.values.copy()
    given, (median, scale, floor) = table.values[:, at], table.skew_constants
    skew, tail = draws.skew[:, 0].mean(axis=0), np.abs(draws.skew[:, 1]).mean(axis=0)
    values[:, at] = Transformation(median, scale, floor, skew, tail).forward(given)
    seen = np.maximum(np.sum(~np.isnan(given), axis=0), 1)
    centre = np.nansum(values[:, at], axis=0) / seen
    deviations = values[:, at] - centre
    squares = np.nansum(deviations**2, axis=0)
    level, slope = np.zeros_like(draws.item_sd), np.ones_like(draws.item_sd)
    for d, own in enumerate(draws.skews()):
        assert own is not None
        change = own.transformation.forward(given) - values[:, at]
        tilt = np.nansum(change * deviations, axis=0) / np.where(squares > 0, squares, 1)
        level[d, at], slope[d, at] = np.nansum(change, axis=0) / seen - tilt * centre, 1 + tilt
    draws = replace(
        draws,
        item_mean=(draws.item_mean - level) / slope,
        item_sd=draws.item_sd / slope,
        effects=None if draws.effects is None else draws.effects / slope[:, None],
        skewed={},
        skew=None,
    )
    return draws, replace(table, values=values, skewed={})


def least_squares(u: np.ndarray, values: np.ndarray, weights: Any = 1.0) -> np.ndarray:
    """Return the (regressor, item) slopes, each item's from the weighted rows that hold it."""
    root = np.sqrt(np.reshape(weights, (-1, 1)))
    design, values = root * np.column_stack([np.ones(len(u)), u]), root * values
    slopes = np.empty((u.shape[1], values.shape[1]))
    # Items with the same gaps share one regression.
    patterns, which = np.unique(~np.isnan(values.T), axis=0, return_inverse=True)
    for i, seen in enumerate(patterns):
        solution = np.linalg.lstsq(design[seen], values[np.ix_(seen, which == i)])[0]
        slopes[:, which == i] = solution[1:]
    return slopes
