"""Heat maps of loadings and of residual correlations."""

import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesfa.core.credible import interval_probability
from bayesfa.core.saved import shown_level, table_of
from bayesfa.fits.draws import Draws
from bayesfa.goodness.misfit import on_items
from bayesfa.goodness.worst_pairs import comparable, residual_table, residuals
from bayesfa.plots import canvas
from bayesfa.plots.canvas import FONT, LITERAL
from bayesfa.plots.names import Names
from bayesfa.plots.shown import (
    MOST_ITEMS,
    Labels,
    ShownFactors,
    choose_items,
    estimates_of,
)

# Of a table too wide to show, so many of the worst-fitting items.
_WORST_ITEMS = 60
# A longer name is not repeated below the columns.
_LONG_NAME = 14
# Black cannot be read beyond this share of the colour scale, nor a number in fewer points.
_DARK, _SMALLEST_FONT = 0.6, 5
# The usual size of a residual that deserves a look.
_NOTABLE = 0.1


def plot_loading_heatmap(
    fit: xr.DataTree,
    *,
    ci_prob: float | None = None,
    sort: bool = False,
    items: Labels = None,
    factors: Labels = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the mean standardised loadings as a heat map of items by factors.

    A number is bold if its interval excludes zero. A loading fixed at zero is left blank.

    Parameters
    ----------
    fit, ci_prob, sort, items, factors
        As in `plot_loadings`.
    ax : Axes, optional
        Where to draw. The numbers are left out if its cells are too small for them.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), 3)
    >>> fit = bfa.align(bfa.sample(model, draws=250, random_seed=1, progressbar=False), "oblimin")
    >>> bfa.plot_loading_heatmap(fit).axes[0].collections[0].get_array().shape
    (9, 3)
    """
    ci_prob, shown = interval_probability(ci_prob), ShownFactors(fit, factors)
    rows, remark = choose_items(shown.draws, items)
    rows = shown.grouped(rows, shown.columns) if sort else rows
    estimates = estimates_of(shown.loadings(rows), ci_prob)
    means, lower, upper = np.where(estimates.any(axis=0), estimates, np.nan)
    names, titles = Names.for_rows(shown.items[rows]), Names.wrapped(shown.titles, 14)

    width = names.width + 1.4 + max(2.6, len(shown.columns) * max(0.55, titles.width + 0.2))
    ax = canvas.panel(
        ax, width, max(2.4, names.height + 0.6 + 0.16 * titles.lines), (names.width, 0.7)
    )
    limit = np.nanmax(np.abs(means), initial=float(shown.draws.has_noise))
    _colour(ax, means, limit, f"Loading ({shown.method})")
    numbered = _number(ax, means, limit, (lower > 0) | (upper < 0))
    canvas.dress(ax, f"Bold: the {100 * ci_prob:g}% interval excludes zero" * numbered, remark)
    names.label_rows(ax)
    titles.label_columns(ax)
    ax.tick_params(labeltop=True, labelbottom=False)
    return canvas.figure_of(ax)


def _shown_residuals(fit: xr.DataTree, items: Labels) -> tuple[pd.DataFrame, pd.Index, str]:
    """Return the residuals of at least the items to show, those items, and any remark."""
    level, ci_prob = shown_level(fit), interval_probability(None)
    draws, data = (Draws.of(fit), table_of(fit)) if level else comparable(fit)
    known, remark = draws.items, ""
    shown = known if items is None else known[choose_items(draws, items)[0]]
    if len(shown) < 2:
        raise ValueError(f"A residual correlation needs two items, and items has {len(shown)}.")
    if level:
        return residuals(fit, max_pairs=None), shown, level.words.capitalize()
    if len(known) > MOST_ITEMS:
        if items is None:
            pairs = residual_table(draws, data, ci_prob, _WORST_ITEMS**2).index.to_frame()
            shown = known[known.isin(pd.unique(pairs.to_numpy().ravel())[:_WORST_ITEMS])]
            remark = f"The {len(shown)} of {len(known)} items that are in the worst pairs"
        draws, data = on_items(draws, data, np.flatnonzero(known.isin(shown)))
        if data.values is not None and not data.counts:
            data = data.take(np.flatnonzero(~np.isnan(data.values).all(axis=1)))
    return residual_table(draws, data, ci_prob, None), shown, remark


def plot_residuals(fit: xr.DataTree, *, items: Labels = None, ax: Axes | None = None) -> Figure:
    """Draw observed minus implied correlations, the means of `residuals`, as a heat map.

    The colours span at least -0.1 to 0.1, so that a good fit looks pale. A pair of items that
    share too few rows is left blank.

    Parameters
    ----------
    fit : xarray.DataTree
        Aligned or not. No rotation changes the figure.
    items : list, optional
        The items to show, in order. By default all, or of more than 150 the 60 that are in the
        worst pairs.
    ax : Axes, optional
        Where to draw. By default in a new figure, sized for the items.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), 2)
    >>> fit = bfa.sample(model, draws=250, random_seed=1, progressbar=False)
    >>> int(bfa.plot_residuals(fit).axes[0].collections[0].get_array().count())
    36
    """
    table, shown, remark = _shown_residuals(fit, items)
    at = np.array([shown.get_indexer(table.index.get_level_values(i)) for i in (0, 1)])
    kept = (at >= 0).all(axis=0)
    # The first row and the last column of a lower triangle would be empty.
    matrix = np.full((len(shown) - 1,) * 2, np.nan)
    matrix[at.max(axis=0)[kept] - 1, at.min(axis=0)[kept]] = table["mean"].to_numpy()[kept]

    down = across = [str(label) for label in shown]
    if max(map(len, down)) > _LONG_NAME:
        # Long names are given once, in the rows, so the first item needs its row after all.
        across = [str(i + 1) for i in range(len(shown))]
        down = [f"{name} ({number})" for name, number in zip(down, across, strict=True)]
        matrix = np.vstack([np.full(len(matrix), np.nan), matrix])
    names = Names.for_rows(down[-len(matrix) :])
    columns = Names(across[:-1], names.size)

    side = max(names.height, min(0.42 * len(matrix), 6.3), 2.2)
    ax = canvas.panel(
        ax, names.width + min(side, 14) + 1.3, side + columns.width + 0.5, (names.width, 0.7)
    )
    limit = np.nanmax(np.abs(matrix), initial=_NOTABLE)
    _colour(ax, matrix, limit, "Observed \N{MINUS SIGN} implied correlation")
    _number(ax, matrix, limit, np.zeros(matrix.shape, dtype=bool))
    canvas.dress(ax, remark)
    names.label_rows(ax)
    columns.label_columns(ax)
    return canvas.figure_of(ax)


def _colour(ax: Axes, values: np.ndarray, limit: float, label: str) -> None:
    """Draw the cells, and a colour bar of the same size whatever the number of rows."""
    y, x = (np.arange(size + 1) - 0.5 for size in values.shape)
    mesh = ax.pcolormesh(x, y, np.ma.masked_invalid(values), cmap="RdBu", vmin=-limit, vmax=limit)
    ax.grid(False)
    ax.spines[:].set_visible(False)
    width, height = canvas.size_in_points(ax)
    share, gap, length = min(0.2, 30 / width), min(0.05, 10 / width), min(1, 200 / height)
    bar = ax.figure.colorbar(mesh, ax=ax, fraction=share, pad=gap, shrink=length, anchor=(0, 1))
    bar.set_label(label, fontsize=FONT, **LITERAL)
    bar.ax.tick_params(labelsize=FONT)


def _number(ax: Axes, values: np.ndarray, limit: float, bold: np.ndarray) -> bool:
    """Write the values into the cells, if they fit, and say whether they did."""
    width, height = np.array(canvas.size_in_points(ax)) / values.shape[::-1]
    size = min(FONT - 1, width / 3, height / 1.15)
    if size < _SMALLEST_FONT:
        return False
    # Loadings that are not standardised may be of any size.
    decimals = max(0, 2 - int(np.log10(1.001 * limit)))
    style: dict[str, Any] = {"size": size, "ha": "center", "va": "center_baseline"}
    for y, x in np.argwhere(~np.isnan(values)):
        text = re.sub(r"\b0\.", ".", f"{values[y, x]:z.{decimals}f}").replace("-", canvas.MINUS)
        colour = "white" if abs(values[y, x]) > _DARK * limit else "black"
        weight = "bold" if bold[y, x] else "normal"
        ax.text(x, y, text, color=colour, weight=weight, in_layout=False, **style)
    return True
