"""`plot_groups`: the groups side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.credible import interval_probability
from bayesfa.core.formats import listed
from bayesfa.core.options import one_of
from bayesfa.core.saved import groups_of, stacked, table_of
from bayesfa.core.views import (
    group_labels,
    in_group,
    reference_of,
    refuse_levels,
    require_all_groups,
)
from bayesfa.diagnostics.aligned import aligned_whole
from bayesfa.fits.sampled import free_draws
from bayesfa.models.spec import Spec
from bayesfa.plots import canvas
from bayesfa.plots.canvas import COLOURS, FONT, GREY, LITERAL, MARKERS
from bayesfa.plots.intervals import PANELS_IN_A_ROW, grid, rule
from bayesfa.plots.names import Names
from bayesfa.plots.shown import Labels, ShownFactors, choose_items, estimates_of
from bayesfa.report import departures
from bayesfa.report.differences import unmoved_means

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_VARIABLES = {"means": "factor_mean", "sds": "factor_sd", "loadings": "loadings"}
# A reader cannot tell more series apart.
_MOST_NAMED = 6
# So many items or groups are named for one kind of departure, and the rest are counted.
_MOST_LISTED = 3


class _Series(NamedTuple):
    name: str
    colour: str = COLOURS[0]
    marker: str = MARKERS[0]
    size: float = 4.0


def _on_one_scale(fit: xr.DataTree) -> np.ndarray:
    """Return all groups' loadings in the reference group's SDs of the items and the factors."""
    spec, reference = Spec.from_fit(fit), [reference_of(fit)]
    noise = spec.structure.matrices(free_draws(fit, spec, adjusted=True))["noise"]
    # "item_sd" would not do, since it is 1 for an ordinal item in every group.
    item_sd, factor_sd = np.sqrt(noise / stacked(fit, "uniqueness")), stacked(fit, "factor_sd")
    items, factors = item_sd / item_sd[:, reference], factor_sd / factor_sd[:, reference]
    return stacked(fit, "loadings") * items[..., None] / factors[..., None, :]


def _probable_departures(fit: xr.DataTree) -> pd.DataFrame:
    """Return the departures that are more probable than not, with their labels as text."""
    if "departure" not in groups_of(fit)["posterior"]:
        return pd.DataFrame(columns=["kind", "item", "other", "factor"])
    table = departures(fit)
    return table[table["probability"] > 0.5].astype({"item": str, "other": str})


def _with_departures(labels: list[str], found: pd.DataFrame, own: str, named: str) -> list[str]:
    """Add to each label what is `named` by the departures that have it in their column `own`."""
    marked = []
    for label in labels:
        kinds = [
            f"{str(kind).replace('_', ' ')}: {listed(rows[named].unique().tolist(), _MOST_LISTED)}"
            for kind, rows in found[found[own] == label].groupby("kind")
        ]
        marked.append(f"{label} ({'; '.join(kinds)})" if kinds else label)
    return marked


def _departing_loadings(
    found: pd.DataFrame, groups: list[str], items: list[str], factors: pd.Index
) -> np.ndarray:
    """Return by (group, item, factor) whether a loading departs."""
    departs = np.zeros((len(groups), len(items), len(factors)), bool)
    found = found[(found["kind"] == "loading") & found["item"].isin(items)]
    for group, item, factor in found.loc[
        found["other"].isin(groups), ["other", "item", "factor"]
    ].to_numpy():
        # An exploratory item departs on all factors at once.
        departs[groups.index(group), items.index(item)] |= pd.isna(factor) | (factors == factor)
    return departs


def _series(groups: list[str], reference: int, departs: np.ndarray) -> list[_Series]:
    """Give each group its look. Of many, only the reference and those that depart stand out."""
    named = [reference, *(g for g in np.flatnonzero(departs).tolist() if g != reference)]
    if len(groups) <= _MOST_NAMED:
        named = list(range(len(groups)))
    series = [_Series("Others", "#999999", "o", 1.5)] * len(groups)
    for s, g in enumerate(named):
        series[g] = _Series(groups[g], COLOURS[s % len(COLOURS)], MARKERS[s % len(MARKERS)])
    return series


def _draw_series(
    ax: Axes, series: list[_Series], estimates: np.ndarray, rings: np.ndarray, hides_zeros: bool
) -> dict[str, Any]:
    """Draw `estimates` by (statistic, series, row), and return the marks for a legend."""
    entries, shifts = {}, 0.7 * ((np.arange(len(series)) + 0.5) / len(series) - 0.5)
    for s, (name, colour, marker, size) in enumerate(series):
        mean, lower, upper = estimates[:, s]
        y = np.arange(len(mean)) + shifts[s]
        # A loading that the pattern leaves out is blank, but the reference's zero is drawn.
        at = (lower != 0) | (upper != 0) | (not hides_zeros)
        ax.hlines(y[at], lower[at], upper[at], color=colour, lw=0.28 * size)
        entries[name] = ax.plot(mean[at], y[at], marker, color=colour, ms=size, zorder=1 + size)[0]
    for s in np.flatnonzero(rings.any(axis=1)).tolist():
        y = np.flatnonzero(rings[s]) + shifts[s]
        ring = ax.plot(estimates[0, s, rings[s]], y, "o", ms=10, mfc="none", mec="black", mew=0.8)
        entries["Loading departs"] = ring[0]
    return entries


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

    Where items may differ, a cross marks the mean that a group would have if none did. The
    `departures` that are more probable than not follow the name of their group or item.

    Loadings are in the reference group's SDs of items and factors, so shared ones are equal, and
    one that departs has a ring. Groups whose factors have no common scale are standardised one by
    one. Of more than 6 groups, the legend names the reference and those whose loadings depart.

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
    refuse_levels(fit, "plot_groups", "it has no groups. Use plot_paths.")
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
    shown, found = ShownFactors(in_group(fit, reference), factors), _probable_departures(fit)
    groups, column = list(map(str, labels)), table_of(fit).background.group_column
    variable, remark = "group" if column is None else str(column), ""
    whose = f"the reference ({variable}: {groups[reference]})"
    if shown.traits.waves and show != "loadings":
        whose += " at the first wave"
    if show == "loadings":
        rows, remark = choose_items(shown.draws, items)
        draws, quantity = stacked(fit, "loadings"), "Loading, standardised within each group"
        if "sds" in present:
            draws, quantity = _on_one_scale(fit), f"Loading, in SDs of {whose}"
        estimates = estimates_of(draws[:, :, rows][..., shown.columns], ci_prob)
        plain = list(map(str, shown.items[rows]))
        marked = _with_departures(plain, found, "item", "other")
        rings = _departing_loadings(found, groups, plain, shown.names)
        series = _series(groups, reference, rings.any(axis=(1, 2)))
    else:
        estimates = estimates_of(stacked(fit, _VARIABLES[show])[..., shown.columns], ci_prob)
        estimates, plain = estimates[:, None], groups
        marked = _with_departures(plain, found, "other", "item")
        rings, series = np.zeros(estimates.shape[1:], bool), [_Series("Estimate")]
        units = {"means": "Factor mean, in SDs of", "sds": "Factor SD, relative to"}
        quantity = f"{units[show]} {whose}"
    unmoved = unmoved_means(fit) if show == "means" else None
    crosses = None if unmoved is None else unmoved.mean(axis=0)[:, shown.columns]

    names, titles, k = Names.for_rows(marked), Names.wrapped(shown.titles, 16), len(shown.columns)
    given = np.array(ax, dtype=object).ravel()
    panels = grid(names, titles) if ax is None else [canvas.panel(a, 0, 0) for a in given]
    if len(panels) != k:
        raise ValueError(f"ax must be one Axes for each of {k} factors, not {len(panels)}.")
    figure, y, null = canvas.figure_of(panels[0]), np.arange(len(names.texts)), float(show == "sds")
    ends = np.concatenate([estimates.ravel(), [null], np.ravel([] if crosses is None else crosses)])
    limits = ends.min() - 0.08 * np.ptp(ends), ends.max() + 0.08 * np.ptp(ends)
    caption = [f"{quantity}, with {100 * ci_prob:g}% intervals"]
    if marked != plain:
        caption.append("In brackets: departures that are more probable than not")
    if ax is None:
        width, height = figure.get_size_inches()
        stretch, width = np.clip(len(series) / 3, 1, 2), max(width + 0.2, 5.5)
        figure.set_size_inches(width, stretch * height + 0.7 + 0.1 * len({*series}))
        lines = Names.wrapped(caption, int(14 * width)).texts
        figure.supxlabel("\n".join(lines), fontsize=FONT, **LITERAL)
    entries: dict[str, Any] = {}
    for j, axes in enumerate(panels):
        xlabel = "" if ax is None else "\n".join(Names.wrapped(caption, 30).texts)
        ylabel = remark if show == "loadings" else variable
        canvas.dress(axes, xlabel, ylabel if j % PANELS_IN_A_ROW == 0 else "")
        rule(axes, len(y), limits, null)
        names.label_rows(axes)
        axes.tick_params(labelleft=j % PANELS_IN_A_ROW == 0)
        axes.set_title(titles.texts[j], fontsize=FONT + 1, **LITERAL)
        entries |= _draw_series(axes, series, estimates[..., j], rings[..., j], show == "loadings")
        if crosses is not None:
            at = y != reference
            cross = axes.plot(crosses[at, j], y[at], "x", color=GREY, ms=5, zorder=6)[0]
            entries["If no item differed"] = cross
    if len(entries) > 1:
        marks = [(artist, name) for name, artist in entries.items()]
        title = variable if show == "loadings" else ""
        if ax is None:
            columns = int(np.clip(width // (Names([*entries]).width + 0.75), 1, len(marks)))
            canvas.legend(figure, marks, "outside upper center", columns=columns, title=title)
        else:
            canvas.legend(panels[-1], marks, "best", title=title)
    return figure
