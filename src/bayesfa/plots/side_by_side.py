"""`plot_groups`: the groups side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesfa.core.credible import interval_probability
from bayesfa.core.options import one_of
from bayesfa.core.saved import groups_of, stacked
from bayesfa.core.views import group_labels, in_group, reference_of, require_all_groups
from bayesfa.diagnostics.aligned import aligned_whole
from bayesfa.plots import canvas
from bayesfa.plots.canvas import COLOURS, FONT, GREY, LITERAL, MARKERS
from bayesfa.plots.intervals import PANELS_IN_A_ROW, grid, rule
from bayesfa.plots.names import Names
from bayesfa.plots.selection import Labels, ShownFactors, choose_items, estimates_of
from bayesfa.report.differences import unmoved_means

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_VARIABLES = {"means": "factor_mean", "sds": "factor_sd", "loadings": "loadings"}


def plot_groups(
    fit: xr.DataTree,
    show: str | None = None,
    *,
    ci_prob: float | None = None,
    items: Labels = None,
    factors: Labels = None,
    ax: Sequence[Axes] | None = None,
) -> Figure:
    """Draw the groups' factor means, factor SDs or loadings, in a panel for each factor.

    Where items may differ, a cross marks the mean that a group would have if none did.

    Parameters
    ----------
    fit : xarray.DataTree
        Of a model with ``group=``. Draws from `sample` get the default rotation.
    show : {"means", "sds", "loadings"}, optional
        By default the first of these that the level of invariance lets the groups compare.
    ci_prob, factors
        As in `plot_loadings`.
    items : list, optional
        With ``show="loadings"``, the items to show.
    ax : list of Axes, optional
        One for each factor.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import bayesfa as bfa
    >>> pupils = bfa.datasets.holzinger_swineford(background=True)
    >>> pattern = "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6"
    >>> model = bfa.confirmatory(pupils, pattern, group="school")
    >>> len(bfa.plot_groups(bfa.sample(model, random_seed=1, progressbar=False)).axes)
    2
    """
    require_all_groups(fit, "plot_groups")
    if not (labels := group_labels(fit)):
        raise ValueError(
            "This fit has no groups. Build its model with group=, or use plot_loadings."
        )
    ci_prob, fit, reference = interval_probability(ci_prob), aligned_whole(fit), reference_of(fit)
    present = [key for key, name in _VARIABLES.items() if name in groups_of(fit)["posterior"]]
    if (show := one_of(show or present[0], "show", _VARIABLES)) not in present:
        raise ValueError(
            f"At this level of invariance the groups' factor {show} cannot be compared. Choose "
            f"from {present}, or build the model with invariance='search'."
        )
    if items is not None and show != "loadings":
        raise ValueError("items applies to show='loadings' only.")
    shown = ShownFactors(in_group(fit, reference), factors)
    draws, remark = stacked(fit, _VARIABLES[show])[..., shown.columns], ""
    if show == "loadings":
        rows, remark = choose_items(shown.draws, items)
        names, series = Names.for_rows(shown.items[rows]), list(map(str, labels))
        estimates, quantity = estimates_of(draws[:, :, rows], ci_prob), "Standardised loading"
    else:
        names, series = Names.for_rows(labels), ["Estimate"]
        estimates = estimates_of(draws, ci_prob)[:, None]
        units = {"means": "Factor mean, in SDs of", "sds": "Factor SD, relative to"}
        quantity = f"{units[show]} the reference ({labels[reference]})"
    unmoved = unmoved_means(fit) if show == "means" else None
    crosses = None if unmoved is None else unmoved.mean(axis=0)[:, shown.columns]

    titles, k = Names.wrapped(shown.titles, 16), len(shown.columns)
    given = np.array(ax, dtype=object).ravel()
    panels = grid(names, titles) if ax is None else [canvas.panel(a, 0, 0) for a in given]
    if len(panels) != k:
        raise ValueError(f"ax must be one Axes for each of {k} factors, not {len(panels)}.")
    figure, y, null = canvas.figure_of(panels[0]), np.arange(len(names.texts)), float(show == "sds")
    ends = np.concatenate([estimates.ravel(), [null], np.ravel([] if crosses is None else crosses)])
    limits = ends.min() - 0.08 * np.ptp(ends), ends.max() + 0.08 * np.ptp(ends)
    caption = f"{quantity}, with {100 * ci_prob:g}% intervals"
    shifts, entries = 0.7 * ((np.arange(len(series)) + 0.5) / len(series) - 0.5), {}
    if ax is None:
        width, height = figure.get_size_inches()
        stretch = np.clip(len(series) / 3, 1, 4)
        figure.set_size_inches(max(width, 5.5), stretch * height + 0.4 + 0.2 * (len(series) // 4))
        figure.supxlabel(caption, fontsize=FONT, **LITERAL)
    for j, axes in enumerate(panels):
        canvas.dress(axes, "" if ax is None else caption.replace(", ", ",\n"), remark * (j == 0))
        rule(axes, len(y), limits, null)
        names.label_rows(axes)
        axes.tick_params(labelleft=j % PANELS_IN_A_ROW == 0)
        axes.set_title(titles.texts[j], fontsize=FONT + 1, **LITERAL)
        for s, name in enumerate(series):
            mean, lower, upper = estimates[:, s, :, j]
            # A loading that the pattern leaves out is blank, but the reference's zero is drawn.
            at = (upper > lower) | (show != "loadings")
            colour, marker = COLOURS[s % len(COLOURS)], MARKERS[s % len(MARKERS)]
            axes.hlines(y[at] + shifts[s], lower[at], upper[at], color=colour, lw=1.1)
            entries[name] = axes.plot(mean[at], y[at] + shifts[s], marker, color=colour, ms=4)[0]
        if crosses is not None:
            at = y != reference
            cross = axes.plot(crosses[at, j], y[at], "x", color=GREY, ms=5)[0]
            entries["If no item differed"] = cross
    if len(entries) > 1:
        marks = [(artist, name) for name, artist in entries.items()]
        if ax is None:
            canvas.legend(figure, marks, "outside upper center", columns=min(len(marks), 4))
        else:
            canvas.legend(panels[-1], marks, "best")
    return figure
