"""`plot_views`: which factors live in which kind of measurement."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from matplotlib.ticker import PercentFormatter

from bayesfa.core.credible import interval_probability
from bayesfa.core.saved import stacked
from bayesfa.core.views import refuse_levels
from bayesfa.plots import canvas
from bayesfa.plots.canvas import COLOURS, FONT, LITERAL, MARKERS, PALE
from bayesfa.plots.shown import Labels, ShownFactors, estimates_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_views(
    fit: xr.DataTree,
    *,
    ci_prob: float | None = None,
    factors: Labels = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the share of each view's variance that each factor explains, with intervals.

    Parameters
    ----------
    fit : xarray.DataTree
        Of a model with ``views=``. Draws from `sample` get the default rotation.
    ci_prob, factors
        As in `plot_loadings`.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import bayesfa as bfa
    >>> views = {"timed": ["x7", "x8", "x9"], "untimed": ["x1", "x2", "x3", "x4", "x5", "x6"]}
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), 3, views=views)
    >>> len(bfa.plot_views(bfa.sample(model, random_seed=1, progressbar=False)).axes)
    1
    """
    refuse_levels(fit, "plot_views", "it has no views.")
    ci_prob, shown = interval_probability(ci_prob), ShownFactors(fit, factors)
    if not (views := shown.traits.views):
        raise ValueError("This fit has no views. Build its model with views=.")
    mean, lower, upper = estimates_of(
        stacked(shown.fit, "view_variance")[..., shown.columns], ci_prob
    )
    y, legend_rows = np.arange(len(shown.columns)), -(-len(views) // 3)
    height = 0.9 + 0.2 * legend_rows + len(y) * (0.12 + 0.12 * len(views))
    ax, entries = canvas.panel(ax, 5.5, height), []
    for v, (name, items) in enumerate(views.items()):
        at, colour = y + 0.7 * ((v + 0.5) / len(views) - 0.5), COLOURS[v % len(COLOURS)]
        ax.hlines(at, lower[v], upper[v], colour)
        points = ax.plot(mean[v], at, MARKERS[v % len(MARKERS)], color=colour, markersize=4.5)
        entries.append((points[0], f"{name} ({len(items)} items)"))
    for between in y[1:] - 0.5:
        ax.axhline(between, color=PALE, linewidth=0.6)
    ax.axvline(0, color=PALE, linewidth=0.8, zorder=0)
    ax.set_yticks(y, shown.titles, fontsize=FONT, **LITERAL)
    ax.set_ylim(len(y) - 0.5, -0.5)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    caption = f"Share of the view's variance, with {100 * ci_prob:g}% intervals ({shown.method})"
    canvas.dress(ax, caption)
    canvas.legend_above(ax, entries)
    return canvas.figure_of(ax)
