"""The draws of the loadings before and after `align`."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment

from bayesfa.core.saved import groups_of
from bayesfa.fits.sampled import unrotated
from bayesfa.numerics.pieces import spread_evenly
from bayesfa.plots import canvas
from bayesfa.plots.canvas import COLOURS, FONT, MARKERS, PALE
from bayesfa.plots.names import Names
from bayesfa.plots.shown import Labels, ShownFactors, choose_items

# More points or items would hide one another.
_POINTS, _ITEMS_PER_FACTOR = 400, 2


def plot_alignment(fit: xr.DataTree, *, factors: Labels = None, items: Labels = None) -> Figure:
    """Draw the loadings as sampled beside the same draws after alignment.

    The upper panels show some items' draws in the plane of two factors. The lower ones follow the
    first item's loading through the chains, one after another, and are all that one factor has.
    After a good alignment each item is one cloud, and the chains agree.

    Parameters
    ----------
    fit : xarray.DataTree
        From `align`; it still holds the draws as sampled. Draws from `sample` get the default
        rotation.
    factors : list of one or two names, optional
        By default the first two. The left panels show the sampled columns most like them.
    items : list, optional
        By default the two with the largest loadings on each factor.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), 3, constraint="none")
    >>> fit = bfa.align(bfa.sample(model, draws=250, random_seed=1, progressbar=False), "oblimin")
    >>> [ax.get_title() for ax in bfa.plot_alignment(fit).axes[:2]]
    ['As sampled', 'Aligned (oblimin)']
    """
    shown = ShownFactors(fit, factors, most=2)
    if len(shown.columns) > 2:
        raise ValueError(f"factors must name one or two factors, not {factors!r}.")
    means = shown.means[:, shown.columns]
    largest = pd.unique(np.argsort(-np.abs(means), axis=0)[:_ITEMS_PER_FACTOR].T.ravel())
    rows = largest if items is None else choose_items(shown.draws, items)[0]
    raw = unrotated(shown.fit)[0]
    likeness = (means**2).T @ np.einsum("dik,dik->ik", raw, raw)
    columns = linear_sum_assignment(likeness, maximize=True)[1]
    before = raw[:, rows[:, None], columns]
    before = before.reshape(groups_of(shown.fit)["posterior"].sizes["chain"], -1, *before.shape[1:])
    after = shown.loadings(rows).reshape(before.shape)

    names, is_plane = Names.wrapped(shown.items[rows], 42), len(columns) == 2
    abreast = int(np.clip(6.6 // (names.width + 0.7), 1, 6))
    key_height = -(-len(rows) // abreast) * (0.16 * names.lines + 0.08) + 0.1
    figure = canvas.new_figure(7, 5.4 + key_height if is_plane else 2.6 + key_height)
    grid = figure.subplots(1 + is_plane, 2, squeeze=False, height_ratios=[2, 1][: 1 + is_plane])
    limit = 1.08 * max(np.abs(before).max(), np.abs(after).max())
    sides = [
        ("As sampled", before, [f"column {column + 1}" for column in columns]),
        (f"Aligned ({shown.method})", after, shown.names),
    ]
    for panels, (title, draws, axes) in zip(grid.T, sides, strict=True):
        panels[0].set_title(title, fontsize=FONT + 1)
        marks = [_trace(panels[-1], draws[:, :, 0, 0], limit)]
        ylabel = Names.wrapped([f"Loading on {axes[0]}"], 22).texts[0]
        canvas.dress(panels[-1], "Chain" + " (first item only)" * is_plane, ylabel)
        if is_plane:
            marks = _clouds(panels[0], draws.reshape(-1, len(rows), 2), limit)
            canvas.dress(panels[0], *Names.wrapped([f"Loading on {a}" for a in axes], 40).texts)
    entries = list(zip(marks, names.texts, strict=False))
    key = canvas.legend(figure, entries, "outside lower center", columns=abreast)
    for handle in filter(None, key.legend_handles):
        handle.set(alpha=1, markersize=6, linewidth=1.5)
    return figure


def _clouds(ax: Axes, draws: np.ndarray, limit: float) -> list[Any]:
    ax.set(xlim=(-limit, limit), ylim=(-limit, limit), aspect="equal")
    ax.axhline(0, color=PALE, lw=0.8, zorder=0)
    ax.axvline(0, color=PALE, lw=0.8, zorder=0)
    ax.locator_params(nbins=5, steps=[1, 5, 10])
    ax.set_prop_cycle(
        color=np.resize(COLOURS, draws.shape[1]), marker=np.resize([*MARKERS], draws.shape[1])
    )
    points = draws[spread_evenly(len(draws), _POINTS)]
    return ax.plot(points[..., 0], points[..., 1], ls="", ms=2.5, mew=0, alpha=0.4)


def _trace(ax: Axes, chains: np.ndarray, limit: float) -> Any:
    chains = chains[:, spread_evenly(chains.shape[1], max(2, 2 * _POINTS // len(chains)))]
    within = np.linspace(-0.45, 0.45, chains.shape[1])
    lines = ax.plot(within[:, None] + np.arange(len(chains)), chains.T, color=COLOURS[0], lw=0.4)
    ax.axhline(0, color=PALE, lw=0.8, zorder=0)
    ax.set_xticks(range(0, len(chains), -(-len(chains) // 12)))
    ax.set(xlim=(-0.5, len(chains) - 0.5), ylim=(-limit, limit))
    return lines[0]
