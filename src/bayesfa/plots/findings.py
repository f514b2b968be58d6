"""`plot_departures`: what a search found."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesfa.core.options import whole_number
from bayesfa.plots import canvas
from bayesfa.plots.canvas import COLOURS, FONT, GREY, MARKERS, PALE
from bayesfa.plots.names import Names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Each kind's name in the legend, and what follows the item in the name of a row.
_KINDS = {
    "cross_loading": ("Cross-loading", "on {other}"),
    "residual_pair": ("Residual correlation", "~~ {other}"),
    "loading": ("Loading differs", "{on}in {other}"),
    "intercept": ("Intercept differs", "in {other}"),
    "direct_effect": ("Direct effect", "~ {other}"),
    "thresholds": ("Thresholds differ", "in {other}"),
}
_NEEDED = ["kind", "item", "other", "factor", "probability", "mean", "lower", "upper"]
# A longer name gives each of its halves a line, of up to twice so many characters.
_ONE_LINE = 40


def _name(row: dict[Any, Any]) -> str:
    on = "" if pd.isna(row["factor"]) else f"on {row['factor']}, "
    halves = [str(row["item"]), _KINDS[row["kind"]][1].format(on=on, **row)]
    if len(" ".join(halves)) <= _ONE_LINE:
        return " ".join(halves)
    return "\n".join(Names.wrapped(halves, 2 * _ONE_LINE).texts)


def plot_departures(departures: pd.DataFrame, *, most: int = 15) -> Figure:
    """Draw the most probable departures from a model: their probabilities, and their sizes.

    A filled point marks a departure that is more probable than not.

    Parameters
    ----------
    departures : pandas.DataFrame
        From `departures`, or some of its rows.
    most : int, default 15
        The number of rows to show.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import bayesfa as bfa
    >>> text = "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6; speed =~ x7 + x8 + x9"
    >>> model = bfa.confirmatory(bfa.datasets.holzinger_swineford(), text, cross_loadings="search")
    >>> found = bfa.departures(bfa.sample(model, tune=100, random_seed=1, progressbar=False))
    >>> bfa.plot_departures(found).axes[0].get_yticklabels()[0].get_text()
    'x9 on visual'
    """
    if not isinstance(departures, pd.DataFrame) or not set(_NEEDED) <= set(departures.columns):
        raise TypeError("plot_departures draws the table from departures(fit). Pass that table.")
    if departures.empty:
        raise ValueError("This table has no departures to draw.")
    ranked = departures[_NEEDED].sort_values("probability", ascending=False, kind="stable")
    shown = ranked.head(whole_number(most, "most", 1))
    names = Names([_name(row) for row in shown.to_dict("records")], FONT - 1)
    kinds = [kind for kind in _KINDS if kind in set(shown["kind"])]
    height = names.height + 1.1 + 0.2 * (len(kinds) > 3)
    figure = canvas.new_figure(1.08 * names.width + 5, height)
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=[2, 3])

    entries = []
    for kind in kinds:
        y, series = np.flatnonzero(shown["kind"] == kind), list(_KINDS).index(kind)
        rows, colour, marker = shown.iloc[y], COLOURS[series], MARKERS[series]
        likely = rows["probability"].to_numpy() > 0.5
        mean = np.where(rows["probability"] > 0, rows["mean"], np.nan)
        left.barh(y, rows["probability"], min(0.7, 0.16 / names.pitch), color=colour)
        right.hlines(y, rows["lower"], rows["upper"], color=colour, lw=1.1)
        right.plot(mean[~likely], y[~likely], marker, color=colour, ms=4.5, mfc="white")
        point = right.plot(mean[likely], y[likely], marker, color=colour, ms=4.5)[0]
        entries.append((point, _KINDS[kind][0]))
    if len(shown) < len(ranked):
        left.set_title(f"The first {len(shown)} of {len(ranked)}", fontsize=FONT, loc="left")
    canvas.dress(left, "Posterior probability")
    canvas.dress(right, "Standardised size, if not zero")
    names.label_rows(left)
    left.set(xlim=(0, 1), xticks=[0, 0.5, 1])
    left.axvline(0.5, color=GREY, lw=0.7, ls=":")
    right.axvline(0, color=GREY, lw=0.7)
    right.grid(axis="y", color=PALE, lw=0.5)
    right.tick_params(axis="y", length=0)
    right.spines["left"].set_visible(False)
    canvas.legend(figure, entries, "outside upper right", columns=3)
    return figure
