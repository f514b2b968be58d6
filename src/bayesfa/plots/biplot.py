"""Rows and items in the plane of two factors."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from bayesfa.core.credible import interval_probability
from bayesfa.fits.draws import Draws
from bayesfa.numerics.pieces import spread_evenly
from bayesfa.plots import canvas
from bayesfa.plots.canvas import BLUE, FONT, GREY, LITERAL, PALE, RED
from bayesfa.plots.names import Names
from bayesfa.plots.placement import label_points
from bayesfa.plots.shown import Labels, ShownFactors, choose_items, positions
from bayesfa.scores.conditioning import Conditioning
from bayesfa.scores.scoring import scores_of

# More arrows or rows, or longer names, would hide one another.
_MOST_ARROWS, _MOST_ROWS, _LONG_NAME = 12, 3000, 12
# So many draws are enough to place a point of a cloud, and to shape an ellipse.
POINT_DRAWS, ELLIPSE_DRAWS = 100, 400


def credible_ellipse(draws: np.ndarray, ci_prob: float) -> np.ndarray:
    """Return the outline of the ellipse, shaped by their covariance, that holds a share of draws.

    A loading fixed at zero flattens it into an interval.
    """
    centre = draws.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(draws.T))
    sd = np.sqrt(np.maximum(variances, 1e-12))
    radius = np.quantile(np.linalg.norm((draws - centre) @ axes / sd, axis=1), ci_prob)
    angles = np.linspace(0, 2 * np.pi, 97)
    return centre + radius * (np.column_stack([np.cos(angles), np.sin(angles)]) * sd) @ axes.T


def plot_biplot(
    fit: xr.DataTree,
    *,
    factors: Labels = None,
    items: Labels = None,
    rows: Labels = None,
    ci_prob: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the rows' scores and the items' loadings on two factors, with credible ellipses.

    Loadings are read on the bottom and left axes, and scores on the top and right. Correlated
    factors are drawn at right angles too. A fit of a `Covariance` has no rows, so only its items
    are shown. Of more than 3000 rows, 3000 evenly spaced ones are.

    Parameters
    ----------
    fit : xarray.DataTree
        From `align`, with two factors or more. Draws from `sample` get the default rotation.
    factors : list of two names, optional
        By default the first two.
    items : list, optional
        The items that get an arrow, a name and an ellipse; the others are small points. By
        default the 12 with the longest arrows. Long names go to a numbered key.
    rows : list, optional
        Labels of the rows that get a name and an ellipse. By default the lowest on each factor.
    ci_prob : float, optional
        The share of the posterior draws inside an ellipse.
        By default ArviZ's ``rcParams["stats.ci_prob"]``, which starts at 0.89.
    ax : Axes, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), 3)
    >>> fit = bfa.align(bfa.sample(model, draws=250, random_seed=1, progressbar=False), "oblimin")
    >>> bfa.plot_biplot(fit, factors=["F1", "F3"]).axes[0].get_ylabel()
    'Loading on F3'
    """
    ci_prob, shown = interval_probability(ci_prob), ShownFactors(fit, factors, most=2)
    if factors is None and shown.k == 1:
        raise ValueError("A biplot needs two factors, and this fit has one. Use plot_loadings.")
    if len(shown.columns) != 2:
        raise ValueError(f"factors must name two different factors, not {factors!r}.")
    means = shown.means[:, shown.columns]
    if items is None:
        lengths = np.hypot(*means.T)
        arrows = np.sort(np.argsort(-lengths)[: min(_MOST_ARROWS, np.count_nonzero(lengths))])
    else:
        arrows = choose_items(shown.draws, items)[0]
    outlines = [credible_ellipse(item, ci_prob) for item in shown.loadings(arrows).swapaxes(0, 1)]
    scores = _scores(shown, rows)
    texts = [str(label) for label in shown.items[arrows]]
    key = None
    if max(map(len, texts)) > _LONG_NAME:
        key = Names.wrapped([f"{i + 1}: {text}" for i, text in enumerate(texts)], 48, FONT - 1, 4)
        texts = [str(i + 1) for i in range(len(texts))]

    key_height = 0 if key is None else 0.14 * sum(text.count("\n") + 1 for text in key.texts)
    ax = canvas.panel(ax, 6 + (0 if key is None else key.width + 0.5), max(6, key_height + 1.5))
    reach = max(np.abs(means).max(), 0.1)
    ax.axhline(0, color=PALE, lw=0.8, zorder=0)
    ax.axvline(0, color=PALE, lw=0.8, zorder=0)
    canvas.dress(ax, *Names.wrapped([f"Loading on {name}" for name in shown.titles], 60).texts)
    points, colours = means[arrows], ["black"] * len(arrows)
    ink = [*outlines, np.linspace(0, points, 60).reshape(-1, 2)]
    extent = [means]
    for (x, y), outline in zip(points, outlines, strict=True):
        ax.plot([0, x], [0, y], color=BLUE, lw=0.7, zorder=3)
        # A flat ellipse lies along its arrow, and shows only if it is the thicker.
        edge, width = (0.3, 4) if x * y == 0 else (0.6, 0.7)
        ax.fill(*outline.T, facecolor=(BLUE, 0.1), edgecolor=(BLUE, edge), lw=width, zorder=2)
    entries = [(ax.plot(*points.T, "o", color=BLUE, ms=3.5, zorder=4)[0], "Items")]
    if len(others := np.delete(means, arrows, axis=0)):
        entries.append((ax.plot(*others.T, "+", color=BLUE, ms=4, mew=0.7)[0], "Other items"))

    if scores is not None:
        cloud, marked, draws = scores
        ovals = [credible_ellipse(row, ci_prob) for row in draws]
        shrink = 0.8 * reach / max(np.abs(cloud).max(), 1)
        ink += [shrink * oval for oval in ovals]
        extent.append(shrink * cloud)
        alpha = float(np.interp(len(cloud), [50, 1000], [0.7, 0.25]))
        dots = ax.plot(*(shrink * cloud).T, ".", color=GREY, ms=5, mew=0, alpha=alpha, zorder=1)
        entries.append((dots[0], "Rows"))
        for oval in ovals:
            ax.plot(*(shrink * oval).T, "--", color=RED, lw=0.8, zorder=2)
        ax.plot(*(shrink * marked.to_numpy()).T, "s", color=RED, ms=3.5, zorder=4)
        _score_axes(ax, shrink)
        points = np.vstack([points, shrink * marked.to_numpy()])
        texts += Names.wrapped([f"row {label}" for label in marked.index], 20).texts
        colours += [RED] * len(marked)

    _frame(ax, np.vstack(ink + extent))
    title = f"{shown.method.capitalize()}; {100 * ci_prob:g}% credible ellipses"
    if shown.draws.factor_corr is not None:
        corr = shown.draws.factor_corr[:, *shown.columns].mean()
        title += f"; the factors correlate {corr:z.2f}".replace("-", canvas.MINUS)
    ax.set_title(title, fontsize=FONT, **LITERAL)
    canvas.legend(ax, entries, "lower center", columns=3)
    if key is not None:
        beside = offset_copy(ax.transAxes, canvas.figure_of(ax), x=46, units="points")
        ax.text(1, 1, "\n".join(key.texts), transform=beside, size=key.size, va="top", **LITERAL)
    label_points(ax, points, texts, colours, np.vstack(ink))
    return canvas.figure_of(ax)


def _scores(
    shown: ShownFactors, rows: Labels
) -> tuple[np.ndarray, pd.DataFrame, np.ndarray] | None:
    """Return the mean scores of the cloud, and the means and draws of the marked rows."""
    table = shown.table
    if table.values is None and rows is None:
        return None
    table.require_rows("Marking rows")

    def scores(at: np.ndarray, draws: bool) -> xr.Dataset:
        some = table.take(at)
        most = ELLIPSE_DRAWS if draws else POINT_DRAWS
        given = Conditioning(Draws.of(shown.fit, some), some, most, "plot_biplot")
        return scores_of(given, shown.columns, draws, np.random.default_rng(0))

    spread = spread_evenly(table.n_obs, _MOST_ROWS)
    cloud = scores(spread, False)["score"].to_numpy()
    if rows is None:
        marked = np.unique(spread[cloud.argmin(axis=0)])
    elif isinstance(rows, list | tuple) and not rows:
        return cloud, pd.DataFrame(np.empty((0, 2))), np.empty((0, 0, 2))
    else:
        marked = positions(pd.Index(table.obs), rows, "rows")
    found = scores(marked, True)
    return cloud, found["score"].to_pandas(), found["score_draws"].to_numpy().swapaxes(0, 1)


def _frame(ax: Axes, points: np.ndarray) -> None:
    """Show a square around the points, with a margin for their labels and the legend."""
    low, high = points.min(axis=0), points.max(axis=0)
    (x, y), half = (low + high) / 2, 0.62 * (high - low).max()
    ax.set(xlim=(x - half, x + half), ylim=(y - 1.04 * half, y + 0.96 * half), aspect="equal")


def _score_axes(ax: Axes, shrink: float) -> None:
    scale = (lambda x: np.divide(x, shrink), lambda x: np.multiply(x, shrink))
    top, right = ax.secondary_xaxis("top", scale), ax.secondary_yaxis("right", scale)
    top.set_xlabel("Score", fontsize=FONT, color=GREY)
    right.set_ylabel("Score", fontsize=FONT, color=GREY)
    for side in (top, right):
        side.tick_params(labelsize=FONT, colors=GREY)
