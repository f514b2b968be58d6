"""`plot_information`: where on each factor the items measure well."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.credible import interval_probability
from bayesfa.plots import canvas
from bayesfa.plots.canvas import BLUE, FONT, LITERAL, PALE
from bayesfa.plots.names import Names
from bayesfa.plots.shown import Labels, ShownFactors
from bayesfa.reliability.item_response import TEST, information

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LEVELS = np.linspace(-3, 3, 49)
# An item is drawn if its peak is this share of the best item's, or the pattern names it.
_VISIBLE = 0.1
# Rows of items for one factor, and the least height of its panels in inches.
_MOST_ROWS, _LEAST_HEIGHT = 40, 1.1
# More items fit on a page only with smaller names on longer lines.
_FEW_ITEMS = 20


def _ridges(ax: Axes, curves: pd.DataFrame, names: Names) -> None:
    """Draw each item's curve in a row of its own, on one scale, with its peak at the right."""
    values = curves.to_numpy()
    for y, curve in enumerate(0.85 * values / values.max()):
        ax.fill_between(_LEVELS, y + 0.45, y + 0.45 - curve, color="#56B4E9", lw=0)
        ax.plot(_LEVELS, y + 0.45 - curve, color=BLUE, lw=0.8)
    names.label_rows(ax)
    ax.spines["left"].set_visible(False)
    peaks = ax.secondary_yaxis("right")
    peaks.set_ticks(range(len(values)), [f"{peak:.2f}" for peak in values.max(axis=1)])
    peaks.tick_params(length=0, labelsize=names.size)
    peaks.spines["right"].set_visible(False)


def plot_information(
    fit: xr.DataTree, *, items: Labels = None, factors: Labels = None, ci_prob: float | None = None
) -> Figure:
    """Draw the items' information curves and the test's, in a row of panels for each factor.

    A factor's items share one scale, and the numbers beside them are their peaks. Items outside
    a confirmatory pattern are drawn only if they reach a tenth of the best item's peak.

    Parameters
    ----------
    fit : xarray.DataTree
        From `align`. Draws from `sample` get the default rotation.
    items : list, optional
        The items of a short form. By default all.
    factors : list, optional
        The factors to show. By default all.
    ci_prob : float, optional
        Probability of the band around the test's curve.
        By default ArviZ's ``rcParams["stats.ci_prob"]``, which starts at 0.89.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import bayesfa as bfa
    >>> passed = bfa.datasets.holzinger_swineford() > 3
    >>> model = bfa.confirmatory(passed, "textual =~ x4 + x5 + x6", ordinal=True)
    >>> len(bfa.plot_information(bfa.sample(model, random_seed=1, progressbar=False)).axes)
    2
    """
    ci_prob, shown = interval_probability(ci_prob), ShownFactors(fit, factors)
    table = information(shown.fit, at=_LEVELS, items=items, ci_prob=ci_prob)
    many = len(table.index.unique("item")) > _FEW_ITEMS
    panels, lettering = [], (90, FONT - 2) if many else (42, FONT)
    for name, title in zip(shown.names, shown.titles, strict=True):
        rows = table.loc[name]
        labels = rows.index.get_level_values("item")[:: len(_LEVELS)]
        curves = pd.DataFrame(rows["median"].to_numpy().reshape(len(labels), -1), labels).iloc[1:]
        peaks, own = curves.max(axis=1), (shown.traits.pattern or {}).get(name, [])
        keep = (peaks >= _VISIBLE * peaks.max()) | curves.index.isin(shown.items[own])
        curves = curves[keep & (peaks.rank(ascending=False, method="first") <= _MOST_ROWS)]
        if len(curves):
            of = ", main items" * bool(len(curves) < np.count_nonzero(peaks))
            panels.append(
                (title, of, curves, Names.wrapped(curves.index, *lettering), rows.loc[TEST])
            )
    if not panels:
        raise ValueError("None of these items loads on these factors. Choose others.")

    heights = [max(names.height * (0.8 if many else 1), _LEAST_HEIGHT) for *_, names, _ in panels]
    width = max(names.width for *_, names, _ in panels) + 4.8
    titles = Names.wrapped([title + of for title, of, *_ in panels], 36)
    figure = canvas.new_figure(
        width, sum(heights) + (0.4 + 0.16 * titles.lines) * len(panels) + 0.3
    )
    grid = figure.subplots(len(panels), 2, squeeze=False, height_ratios=heights)
    for (left, right), title, (*_, curves, names, test) in zip(
        grid, titles.texts, panels, strict=True
    ):
        for ax in (left, right):
            canvas.dress(ax)
            ax.set(xlim=_LEVELS[[0, -1]], xticks=range(-3, 4))
        _ridges(left, curves, names)
        left.set_title(title, fontsize=FONT + 1, loc="left", **LITERAL)
        right.fill_between(_LEVELS, test["lower"], test["upper"], color=BLUE, alpha=0.2, lw=0)
        right.plot(_LEVELS, test["median"], color=BLUE)
        right.set_ylim(0, 1.08 * test["upper"].max())
        right.set_ylabel("Test information", fontsize=FONT)
        right.grid(color=PALE, lw=0.5)
    grid[-1, 0].set_xlabel("Level of the factor (SDs)\nItem information, and its peak")
    grid[-1, 1].set_xlabel(f"Level of the factor (SDs)\nMedian and {100 * ci_prob:g}% interval")
    return figure
