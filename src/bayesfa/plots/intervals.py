"""Figures with a row for each item: loadings and communalities with their intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesfa.core.credible import interval_probability
from bayesfa.core.options import whole_number
from bayesfa.fits.draws import Draws
from bayesfa.plots import canvas
from bayesfa.plots.canvas import COLOURS, FONT, GREY, LITERAL, MARKERS, PALE
from bayesfa.plots.names import Names
from bayesfa.plots.shown import Labels, ShownFactors, choose_items, estimates_of

# More would be wider than a page.
PANELS_IN_A_ROW = 6
# The width, in inches, after which panels with their own names start another row.
_PAGE = 11


def plot_loadings(
    fit: xr.DataTree,
    *,
    ci_prob: float | None = None,
    sort: bool = False,
    items: Labels = None,
    factors: Labels = None,
    top: int | None = None,
    ax: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """Draw the standardised loadings with their intervals, in a panel for each factor.

    A filled point has an interval that excludes zero. A loading fixed at zero is left blank.

    Parameters
    ----------
    fit : xarray.DataTree
        From `align`. Draws from `sample` get the default rotation.
    ci_prob : float, optional
        Probability of the equal-tailed intervals.
        By default ArviZ's ``rcParams["stats.ci_prob"]``, which starts at 0.89.
    sort : bool, default False
        Group the items by the factor of their largest loading, as `summary` does.
    items : list, optional
        The items to show, in order. By default all, or the 150 with the highest communality.
    factors : list, optional
        The factors to show. By default all; of a buffet fit, the common ones.
    top : int, optional
        Give each factor rows of its own: so many items with the largest mean loadings in size,
        the largest first, as `top_items` lists them. They are chosen among all, or among `items`.
    ax : Axes or list of Axes, optional
        One for each factor, or a single one in which the factors differ by colour and marker.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), 3)
    >>> fit = bfa.align(bfa.sample(model, draws=250, random_seed=1, progressbar=False), "oblimin")
    >>> len(bfa.plot_loadings(fit, sort=True).axes)
    3
    >>> len(bfa.plot_loadings(fit, top=4).axes[0].get_yticks())
    4
    """
    ci_prob, shown = interval_probability(ci_prob), ShownFactors(fit, factors)
    caption = f"Loading ({shown.method}): mean and {100 * ci_prob:g}% interval"
    rows, remark = choose_items(shown.draws, items)
    if top is not None:
        among, top = None if items is None else rows, whole_number(top, "top", 1)
        return _top_loadings(shown, top, among, ci_prob, caption, ax)
    rows = shown.grouped(rows, shown.columns) if sort else rows
    estimates, k = estimates_of(shown.loadings(rows), ci_prob), len(shown.columns)
    names, titles = Names.for_rows(shown.items[rows]), Names.wrapped(shown.titles, 16)

    given = np.array(ax, dtype=object).ravel().tolist()
    panels = grid(names, titles) if ax is None else [canvas.panel(a, 0, 0) for a in given]
    if len(panels) not in (1, k):
        raise ValueError(f"ax must be one Axes or one for each of {k} factors, not {len(panels)}.")
    figure = canvas.figure_of(panels[0])
    limits = _limits(shown, estimates)
    for i, axes in enumerate(panels):
        canvas.dress(axes, "" if ax is None else caption.replace(": ", ":\n", len(panels) - 1))
        rule(axes, len(rows), limits, any_scale=not shown.draws.has_noise)
        names.label_rows(axes)
        axes.tick_params(labelleft=i % PANELS_IN_A_ROW == 0 if ax is None else i == 0)
    panels[0].set_ylabel(remark)
    if ax is None:
        figure.supxlabel(caption, fontsize=FONT, **LITERAL)

    size, y = (
        _point_size(panels[0], np.ptp(estimates, axis=0).max(axis=1), names),
        np.arange(len(rows)),
    )
    if len(panels) == k:
        for j, axes in enumerate(panels):
            _points(axes, y, estimates[..., j], 0, size)
            axes.set_title(titles.texts[j], fontsize=FONT + 1, **LITERAL)
    else:
        shifts = 0.8 * ((np.arange(k) + 0.5) / k - 0.5)
        marks = [_points(panels[0], y + shifts[j], estimates[..., j], j, size) for j in range(k)]
        canvas.legend_above(panels[0], list(zip(marks, titles.texts, strict=True)))
    return figure


def _top_loadings(
    shown: ShownFactors, top: int, among: np.ndarray | None, ci_prob: float, caption: str, ax: Any
) -> Figure:
    """Draw each factor's largest loadings, in panels that name their own rows."""
    rows = [shown.largest(column, top, among) for column in shown.columns]
    if empty := [name for name, at in zip(shown.names, rows, strict=True) if not len(at)]:
        raise ValueError(f"None of these items loads on {empty[0]!r}. Leave it out of factors=.")
    estimates = [
        estimates_of(shown.draws.loadings[:, at, column], ci_prob)
        for at, column in zip(rows, shown.columns, strict=True)
    ]
    names, titles = (
        [Names.for_rows(shown.items[at]) for at in rows],
        Names.wrapped(shown.titles, 16),
    )
    if ax is None:
        width = max(own.width for own in names) + max(1.9, titles.width * 1.15 + 0.2)
        height = max(own.height for own in names) + 0.5 + 0.18 * titles.lines
        down = -(-len(rows) // max(1, int(_PAGE // width)))
        across = -(-len(rows) // down)
        figure = canvas.new_figure(max(4.5, across * width), down * height + 0.6)
        panels = [figure.add_subplot(down, across, j + 1) for j in range(len(rows))]
        pool = len(shown.items if among is None else among)
        remark = f"For each factor, the largest of {pool} items"
        figure.supxlabel(f"{caption}\n{remark}", fontsize=FONT, **LITERAL)
    else:
        panels = [canvas.panel(a, 0, 0) for a in np.array(ax, dtype=object).ravel().tolist()]
    if len(panels) != len(rows):
        raise ValueError(
            f"With top=, each factor has its own items, so ax needs {len(rows)} Axes, not "
            f"{len(panels)}."
        )
    limits = _limits(shown, np.hstack(estimates))
    for axes, own, found, title in zip(panels, names, estimates, titles.texts, strict=True):
        canvas.dress(axes, "" if ax is None else caption.replace(": ", ":\n"))
        rule(axes, len(own.texts), limits, any_scale=not shown.draws.has_noise)
        own.label_rows(axes)
        size = _point_size(axes, np.ptp(found, axis=0), own)
        _points(axes, np.arange(len(own.texts)), found, 0, size)
        axes.set_title(title, fontsize=FONT + 1, **LITERAL)
    return canvas.figure_of(panels[0])


def _limits(shown: ShownFactors, estimates: np.ndarray) -> tuple[float, float]:
    """Return a range of loadings that holds zero, and also 1 if they are standardised."""
    low, high = min(estimates.min(), 0), max(estimates.max(), float(shown.draws.has_noise))
    margin = 0.08 * (1 if shown.draws.has_noise else high - low)
    return low - margin, high + margin


def _point_size(ax: Axes, widths: np.ndarray, names: Names) -> float:
    """Return a size at which a point does not hide its interval, which many rows make short."""
    span = widths.mean() / np.ptp(ax.get_xlim())
    return float(np.clip(0.5 * span * canvas.size_in_points(ax)[0], 2.6, names.size / 2))


def grid(names: Names, titles: Names) -> list[Axes]:
    """Return a panel for each title, in a new figure with room for these rows."""
    k = len(titles.texts)
    columns, rows = min(k, PANELS_IN_A_ROW), -(-k // PANELS_IN_A_ROW)
    width = names.width + 0.4 + max(4, columns * max(1.6, titles.width * 1.15 + 0.2))
    figure = canvas.new_figure(width, rows * (names.height + 0.5 + 0.18 * titles.lines) + 0.3)
    return [figure.add_subplot(rows, columns, j + 1) for j in range(k)]


def rule(
    ax: Axes,
    n_rows: int,
    limits: tuple[float, float],
    zero: float = 0.0,
    *,
    any_scale: bool = False,
) -> None:
    """Draw the zero line, and stripes that lead the eye from a name to its points."""
    bands = [[(0, y - 0.5), (1, y - 0.5), (1, y + 0.5), (0, y + 0.5)] for y in range(0, n_rows, 2)]
    stripes = PolyCollection(bands, color="#F2F2F2", lw=0, transform=ax.get_yaxis_transform())
    ax.add_collection(stripes, autolim=False).set_zorder(0)
    ax.axvline(zero, color=GREY, lw=0.7)
    ax.set_xlim(limits)
    # Numbers of any scale may be long, so fewer fit.
    ticks = MaxNLocator(3, steps=[1, 2, 5, 10]) if any_scale else MaxNLocator(5, steps=[1, 5, 10])
    ax.xaxis.set_major_locator(ticks)
    ax.xaxis.set_major_formatter(lambda x, _: f"{x:g}".replace("-", canvas.MINUS))
    ax.grid(axis="x", color=PALE, lw=0.5)
    ax.spines["left"].set_visible(False)


def _points(ax: Axes, y: np.ndarray, estimates: np.ndarray, series: int, size: float) -> Any:
    """Draw one factor, and return the artist that stands for it in a legend."""
    free = estimates.any(axis=0)
    y, (mean, lower, upper) = y[free], estimates[:, free]
    colour, marker = COLOURS[series % len(COLOURS)], MARKERS[series % len(MARKERS)]
    # A sparse loading's mean can lie outside its interval, which errorbar refuses.
    ax.hlines(y, lower, upper, color=colour, lw=1.1)
    clear = (lower > 0) | (upper < 0)
    ax.plot(mean[~clear], y[~clear], marker, color=colour, ms=size, mfc="white", mew=0.8)
    return ax.plot(mean[clear], y[clear], marker, color=colour, ms=size)[0]


def plot_communality(
    fit: xr.DataTree,
    *,
    ci_prob: float | None = None,
    sort: bool = False,
    items: Labels = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw each item's communality and uniqueness as a stacked bar, with the interval.

    Parameters
    ----------
    fit : xarray.DataTree
        Aligned or not. No rotation changes the figure.
    ci_prob : float, optional
        Probability of the equal-tailed intervals.
        By default ArviZ's ``rcParams["stats.ci_prob"]``, which starts at 0.89.
    sort : bool, default False
        Put the highest communality first.
    items : list, optional
        As in `plot_loadings`.
    ax : Axes, optional
        Where to draw. By default in a new figure, sized for the items.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), 3)
    >>> fit = bfa.sample(model, draws=250, random_seed=1, progressbar=False)
    >>> figure = bfa.plot_communality(fit, sort=True)
    >>> figure.axes[0].get_yticklabels()[-1].get_text()
    'x2'
    """
    ci_prob, draws = interval_probability(ci_prob), Draws.of(fit)
    rows, remark = choose_items(draws, items)
    estimates = estimates_of(1 - draws.uniqueness[:, rows], ci_prob)
    order = np.argsort(-estimates[0], kind="stable") if sort else np.arange(len(rows))
    (mean, lower, upper), y = estimates[:, order], np.arange(len(rows))
    names = Names.for_rows(draws.items[rows[order]])

    ax = canvas.panel(ax, names.width + 5, names.height + 0.9)
    entries = [
        (ax.barh(y, mean, 0.75, color="#56B4E9"), "Communality"),
        (ax.barh(y, 1 - mean, 0.75, left=mean, color="#E8E8E8"), "Uniqueness"),
        (ax.hlines(y, lower, upper, color="black", lw=1), f"{100 * ci_prob:g}% interval"),
    ]
    canvas.dress(ax, "Share of the item's variance", remark)
    names.label_rows(ax)
    ax.set_xlim(0, 1)
    canvas.legend_above(ax, entries)
    return canvas.figure_of(ax)
