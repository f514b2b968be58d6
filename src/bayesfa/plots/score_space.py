"""The rows in the space of the factors."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.offsetbox import AnchoredOffsetbox, AuxTransformBox, HPacker, TextArea

from bayesfa.core.credible import interval_probability
from bayesfa.core.saved import groups_of, table_of
from bayesfa.core.views import (
    each_group,
    group_labels,
    reference_of,
    refuse_levels,
    require_one_group,
)
from bayesfa.data.labels import by_row
from bayesfa.diagnostics.aligned import aligned_whole
from bayesfa.numerics.pieces import spread_evenly
from bayesfa.plots import canvas
from bayesfa.plots.biplot import ELLIPSE_DRAWS, POINT_DRAWS, credible_ellipse
from bayesfa.plots.canvas import COLOURS, FONT, GREY, LITERAL, MARKERS, PALE
from bayesfa.plots.names import Names
from bayesfa.plots.shown import Labels, ShownFactors
from bayesfa.scores.conditioning import over_rows
from bayesfa.scores.scoring import scores_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# More rows would hide one another.
_MOST_ROWS = 5000
# Numbers with more values than the first get a colour scale. Nobody can tell apart more labels
# than the second.
_FEW_NUMBERS, _MOST_LABELS = 7, 21


def plot_scores(
    fit: xr.DataTree,
    color: Any = None,
    *,
    factors: Labels = None,
    ci_prob: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    r"""Draw each row's mean scores on two factors, coloured by a label such as a batch.

    A key below the points shows how uncertain a typical row's place is. With one factor, each
    label gets a strip. Of more than 5000 rows, 5000 evenly spaced ones are shown. The rows of
    a fit with up to 21 groups are coloured by group, unless `color` is given.

    Parameters
    ----------
    fit : xarray.DataTree
        From `align`. Draws from `sample` get the default rotation.
    color : Series or list, optional
        A label or a number for each row of the fitted table. A Series is matched by its index.
        Numbers with more than 7 values get a colour scale.
    factors : list of one or two names, optional
        By default the first two.
    ci_prob : float, optional
        The share of a typical row's draws inside the ellipse.
        By default ArviZ's ``rcParams["stats.ci_prob"]``, which starts at 0.89.
    ax : Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import bayesfa as bfa
    >>> pupils = bfa.datasets.holzinger_swineford(background=True)
    >>> model = bfa.factor_analysis(pupils.filter(regex=r"^x\d"), 3)
    >>> fit = bfa.align(bfa.sample(model, draws=250, random_seed=1, progressbar=False), "oblimin")
    >>> bfa.plot_scores(fit, pupils["school"]).axes[0].get_xlabel()
    'Score on F1'
    """
    refuse_levels(fit, "plot_scores", "plot the result of factor_scores for each level.")
    # Groups share a plane only where their means can be compared.
    if "factor_mean" not in groups_of(fit)["posterior"]:
        require_one_group(fit)
    ci_prob, fit = interval_probability(ci_prob), aligned_whole(fit)
    shown = ShownFactors(each_group(fit)[reference_of(fit)], factors, most=2)
    if len(shown.columns) > 2:
        raise ValueError(f"factors must name one or two factors, not {factors!r}.")
    table, rng = table_of(fit), np.random.default_rng(0)
    table.require_rows("plot_scores")
    if in_groups := group_labels(fit):
        shown.method = shown.rotation_name
    if 0 < len(in_groups) <= _MOST_LABELS and color is None:
        by_group = pd.Series(
            np.array(in_groups)[table.group], table.kept, name=table.background.group_column
        )
        color = by_group.reindex(range(len(table.rows))).set_axis(table.rows)
    at = spread_evenly(table.n_obs, _MOST_ROWS)
    labels = (
        pd.Series("", range(len(table.rows))) if color is None else by_row(table, color, "color")
    )
    labels = labels.iloc[table.kept[at]]
    numbers = pd.api.types.is_numeric_dtype(labels) and labels.nunique() > _FEW_NUMBERS
    if not numbers and labels.nunique() > _MOST_LABELS:
        raise ValueError(
            f"color has {labels.nunique()} different labels, and a figure can show "
            f"{_MOST_LABELS}. Merge the rare ones."
        )

    def scores(rows: np.ndarray, draws: bool) -> xr.Dataset:
        compute = partial(scores_of, factors=shown.columns, draws=draws, rng=rng)
        most = ELLIPSE_DRAWS if draws else POINT_DRAWS
        return over_rows(compute, fit, table.take(rows), most, "plot_scores")

    found, is_plane = scores(at, False), len(shown.columns) == 2
    typical = at[[np.argsort(found["score_sd"].sum("factor").to_numpy())[len(at) // 2]]]
    doubt = scores(typical, True)["score_draws"].to_numpy()[:, 0]
    groups = labels.astype("category").cat.remove_unused_categories()
    names = Names.wrapped([*([""] if numbers else groups.cat.categories), "no label"], 24)
    codes = np.where(labels.isna(), len(names.texts) - 1, 0 if numbers else groups.cat.codes)
    points = found["score"].to_numpy()
    if not is_plane:
        points = np.column_stack([points, codes + rng.uniform(-0.3, 0.3, len(at))])

    height = 6.5 if is_plane else 2.3 + 0.6 * codes.max()
    ax = canvas.panel(ax, 5.7 + (0 if color is None else names.width + 0.5), height)
    alpha = float(np.interp(len(at), [100, 3000], [0.85, 0.35]))
    style: dict[str, Any] = {"s": 16, "linewidths": 0, "alpha": alpha}
    entries = []
    for code in np.unique(codes):
        own, unknown = points[codes == code].T, code == len(names.texts) - 1
        if numbers and not unknown:
            dots = ax.scatter(
                own[0], own[1], c=labels.dropna().to_numpy(float), cmap="viridis", **style
            )
            bar = canvas.figure_of(ax).colorbar(dots, ax=ax, shrink=0.7)
            bar.set_label("" if labels.name is None else str(labels.name), size=FONT, **LITERAL)
            bar.ax.tick_params(labelsize=FONT)
            continue
        colour = "#AAAAAA" if unknown else COLOURS[code % len(COLOURS)]
        dots = ax.scatter(*own, color=colour, marker=MARKERS[code % len(MARKERS)], **style)
        entries.append((dots, names.texts[code]))

    ax.axvline(0, color=PALE, lw=0.8, zorder=0)
    canvas.dress(ax, *Names.wrapped([f"Score on {name}" for name in shown.titles], 60).texts)
    tall = _key(ax, doubt - doubt.mean(axis=0), ci_prob)
    if is_plane:
        ax.axhline(0, color=PALE, lw=0.8, zorder=0)
        # The key gets a band of its own, so that it hides no row.
        band = max(tall, 0.08 * np.ptp(points)) + 0.08 * np.ptp(points)
        ax.update_datalim([(0, points[:, 1].min() - band)])
        ax.autoscale_view()
        ax.set_aspect("equal", adjustable="datalim")
    else:
        ax.set_ylim(codes.max() + 1.3, -0.5)
        ax.tick_params(axis="y", length=0)
        ax.set_yticks(np.unique(codes), [names.texts[c] for c in np.unique(codes)], **LITERAL)
    if is_plane and color is not None and entries:
        box = canvas.legend(ax, entries, "upper left", anchor=(1, 1))
        if labels.name is not None and not numbers:
            box.set_title(str(labels.name))
            box.get_title().set(size=FONT, **LITERAL)
    ax.set_title(shown.method[0].upper() + shown.method[1:], fontsize=FONT, **LITERAL)
    return canvas.figure_of(ax)


def _key(ax: Axes, doubt: np.ndarray, ci_prob: float) -> float:
    """Show a row's uncertainty to scale, and return its height in the data's units.

    Without the box and its words, the outline would look like a cluster.
    """
    if doubt.shape[1] == 2:
        shape, outline, marker = "ellipse", credible_ellipse(doubt, ci_prob), ""
    else:
        limits = np.quantile(doubt, 0.5 + np.r_[-0.5, 0.5] * ci_prob)
        shape, outline, marker = "interval", np.column_stack([limits, [0, 0]]), "|"
    sample = AuxTransformBox(ax.transData)
    sample.add_artist(Line2D(outline[:, 0], outline[:, 1], color=GREY, lw=0.9, marker=marker))
    sample.add_artist(Line2D([0], [0], color=GREY, marker="o", ms=3))
    text = f"Key: the {100 * ci_prob:g}% credible {shape}\nof one typical row, to scale"
    label = TextArea(text, textprops={"size": FONT, **LITERAL})
    both = HPacker(children=[sample, label], align="center", pad=0, sep=8)
    box = AnchoredOffsetbox("lower right", child=both, prop=FontProperties(size=FONT))
    box.patch.set(edgecolor=GREY, facecolor="#F2F2F2", linewidth=0.6)
    ax.add_artist(box).set_in_layout(False)
    return float(np.ptp(outline[:, 1]))
