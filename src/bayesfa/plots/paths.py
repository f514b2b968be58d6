"""`plot_paths`: a fit as a path diagram."""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesfa.core.estimates import check_fraction
from bayesfa.core.saved import stacked
from bayesfa.plots.diagram import Diagram, Edge, draw
from bayesfa.plots.selection import Labels, ShownFactors, choose_items

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Enough for a probability near one half, and for a correlation's second decimal.
_PAIR_DRAWS = 1000
# A smaller correlation is rounding error.
_ZERO = 1e-9
# With more factors, the arcs of small correlations would bury the others.
_MOST_FOR_ALL_ARCS = 6


def _loadings(shown: ShownFactors, rows: np.ndarray, hide_below: float) -> list[Edge]:
    """Return the loadings that the pattern names, that a search finds, or that are large."""
    edges, pattern = [], shown.traits.pattern
    searched = shown.traits.searches_loadings
    for c, name in enumerate(shown.names):
        values = shown.draws.loadings[:, rows, c]
        means, present = values.mean(axis=0), np.mean(values != 0, axis=0)
        named = np.isin(rows, (pattern or {}).get(name, []))
        found = (present > 0.5) & ((np.abs(means) >= hide_below) | searched)
        edges += [
            Edge(c, j, means[j], named[j] or not pattern)
            for j in np.flatnonzero(named | found).tolist()
        ]
    return edges


def _residuals(shown: ShownFactors, rows: np.ndarray) -> tuple[np.ndarray, list[Edge]]:
    """Return the residual variances, and the residual correlations that are probably there."""
    some, items = shown.draws.thinned(_PAIR_DRAWS), shown.items[rows]
    columns, own = some.standardised(rows)
    shared, stated = columns[..., shown.k :], shown.fit["posterior"].indexes.get("pair", ())
    variance = own + np.sum(shared**2, axis=-1)
    shared, edges = shared / np.sqrt(variance)[..., None], []
    for a, b in combinations(np.flatnonzero(shared.any(axis=(0, 2))), 2):
        corr = np.vecdot(shared[:, a], shared[:, b])
        if np.mean(np.abs(corr) > _ZERO) > 0.5:
            named = any(f"{items[i]} ~~ {items[j]}" in stated for i, j in ((a, b), (b, a)))
            edges.append(Edge(int(a), int(b), corr.mean(), named))
    return variance.mean(axis=0), edges


def _links(shown: ShownFactors, higher: np.ndarray) -> list[Edge]:
    """Return the correlations of the factors, or of what their causes leave of them."""
    k, posterior = shown.k, shown.fit["posterior"]
    if "factor_residual" in posterior:
        matrix = stacked(shown.fit, "factor_residual")
    elif shown.draws.factor_corr is not None:
        matrix = shown.draws.factor_corr[:, :k, :k]
    else:
        return []
    pairs = shown.traits.links if higher.size else tuple(combinations(range(k), 2))
    if not pairs:
        return []
    # The factors are `mix` times their own residuals and the higher factors, so their
    # covariances are linear in the correlations of those.
    left = np.diagonal(matrix, 0, 1, 2) - np.sum(higher**2, axis=-1)
    mix = np.concatenate([np.sqrt(left)[..., None] * np.eye(k), higher], axis=-1)
    (a, b), (i, j) = np.transpose(pairs), np.triu_indices(k, 1)
    design = mix[:, i][..., a] * mix[:, j][..., b] + mix[:, i][..., b] * mix[:, j][..., a]
    sums = np.vecmat((matrix - higher @ higher.mT)[:, i, j], design)
    corr = np.linalg.solve(design.mT @ design, sums[..., None])[..., 0]
    sizes = np.abs(corr).max(axis=0)
    return [Edge(*pairs[n], corr[:, n].mean()) for n in np.flatnonzero(sizes > _ZERO)]


def plot_paths(fit: xr.DataTree, *, hide_below: float = 0.3, items: Labels = None) -> Figure:
    """Draw the path diagram, with the posterior means of the standardised estimates.

    Arcs are correlations, of residuals where something explains what they join. A dashed path is
    one that the model did not name and that is more probable than not. A covariate's slope is in
    SDs of the factor for each of its own units. Direct effects on items are not drawn.

    Parameters
    ----------
    fit : xarray.DataTree
        From `align`. Draws from `sample` get the default rotation.
    hide_below : float, default 0.3
        Leave out smaller loadings, unless a pattern names them or a search finds them. With
        more than 6 factors, leave out smaller correlations too.
    items : list, optional
        The items to show. By default all, or the 150 with the highest communality.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import bayesfa as bfa
    >>> text = "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6"
    >>> model = bfa.confirmatory(bfa.datasets.holzinger_swineford(), text)
    >>> figure = bfa.plot_paths(bfa.sample(model, tune=100, random_seed=1, progressbar=False))
    >>> "visual" in [label.get_text() for label in figure.axes[0].texts]
    True
    """
    hide_below, shown = (
        check_fraction(hide_below, "hide_below", zero=True),
        ShownFactors(fit, None, needs_noise=True),
    )
    k, posterior, pattern = shown.k, shown.fit["posterior"], shown.traits.pattern
    rows, remark = choose_items(shown.draws, items)
    if pattern:
        # An item sits by a factor that names it, and by a general one only if no other does.
        claims = [np.isin(rows, at) * (2 + (len(at) < len(shown.items))) for at in pattern.values()]
        homes = np.argmax(np.transpose(claims) + np.abs(shown.means[rows]) / 2, axis=1)
    else:
        rows, groups = shown.grouped(rows, shown.columns), shown.groups(shown.columns)
        homes = groups[np.abs(shown.means[np.ix_(rows, groups)]).argmax(axis=1)]
    rows, homes = rows[np.argsort(homes, kind="stable")], np.sort(homes)

    none = np.zeros((len(shown.draws), k, 0))
    higher = stacked(shown.fit, "higher_loadings") if "higher_loadings" in posterior else none
    slopes = stacked(shown.fit, "factor_slopes").mT if "factor_slopes" in posterior else none
    causes = np.concatenate([higher, slopes], axis=-1).mean(axis=0)
    uniqueness, pairs = _residuals(shown, rows)
    least = hide_below * (k > _MOST_FOR_ALL_ARCS)
    diagram = Diagram(
        shown.items[rows].tolist(),
        uniqueness,
        homes,
        shown.titles,
        list(posterior.indexes.get("higher_factor", ())),
        list(posterior.indexes.get("covariate", ())),
        _loadings(shown, rows, hide_below),
        pairs,
        [Edge(k + h, c, causes[c, h]) for c, h in np.argwhere(np.abs(causes) > _ZERO)],
        [edge for edge in _links(shown, higher) if abs(edge.value) >= least],
    )
    notes = ["Standardised posterior means, with residual variances in grey", remark]
    notes += [f"Rotation: {shown.method}; loadings under {hide_below:g} hidden"] * (not pattern)
    notes += [f"Correlations under {least:g} hidden"] * bool(least)
    notes += ["Slopes are per unit of the covariate"] * bool(slopes.size)
    notes += ["Dashed: not named by the model"] * any(not e.named for e in diagram.loadings + pairs)
    return draw(diagram, ". ".join(filter(None, notes)) + ".")
