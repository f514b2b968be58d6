"""`plot_paths`: a fit as a path diagram."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesfa.core.estimates import check_fraction
from bayesfa.core.saved import stacked, table_of
from bayesfa.core.views import has_levels, shown_label
from bayesfa.data import find_items
from bayesfa.diagnostics.aligned import AlignedFit, aligned_whole
from bayesfa.fits.level_views import each_level
from bayesfa.plots.diagram import Diagram, Edge, draw
from bayesfa.plots.flow import draw_flow
from bayesfa.plots.regressions import ZERO, flow_of, needs_layers
from bayesfa.plots.shown import Labels, ShownFactors, choose_items

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Enough for a probability near one half, and for a correlation's second decimal.
_PAIR_DRAWS = 1000
# A rotation can leave such correlations between factors that are meant to have none.
_ROTATED_ZERO = 0.005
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
    if not len(rows):
        return np.zeros(0), []
    some, items = shown.draws.thinned(_PAIR_DRAWS), shown.items[rows]
    # What a mediator explains has its own arrows, and is no residual here.
    first = len(some.factors) if some.n_observed else shown.k
    columns, own = replace(some, n_observed=0).standardised(rows)
    shared, stated = columns[..., first:], shown.fit["posterior"].indexes.get("pair", ())
    variance = own + np.sum(shared**2, axis=-1)
    if shown.is_counted:
        # What a rotation leaves of a buffet's other columns would join every two items.
        shared = shared[..., shown.alignment["kind"].to_numpy()[first:] == "pair"]
    shared, edges = shared / np.sqrt(variance)[..., None], []
    for a, b in combinations(np.flatnonzero(shared.any(axis=2).mean(axis=0) > 0.5), 2):
        corr = np.vecdot(shared[:, a], shared[:, b])
        if np.mean(np.abs(corr) > ZERO) > 0.5:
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
    return [Edge(*pairs[n], corr[:, n].mean()) for n in np.flatnonzero(sizes > ZERO)]


def _general(shown: ShownFactors) -> int | None:
    """Return the factor whose items include those of all other factors, or of at least two."""
    if not (pattern := shown.traits.pattern):
        return 0 if shown.rotation["general"] and shown.k > 1 else None
    items = [set(at) for at in pattern.values()]
    largest = int(np.argmax([len(own) for own in items]))
    within = sum(own < items[largest] for own in items)
    return largest if within >= np.clip(shown.k - 1, 1, 2) else None


def _unit_of_means(shown: ShownFactors) -> str:
    if not {"factor_mean", "factor_sd"} & set(shown.fit["posterior"]):
        return ""
    group = "" if shown_label(shown.fit) is None else " in the reference group"
    if shown.traits.waves:
        return f"Means and SDs are in SDs of the first wave{group}"
    return f"Means are in SDs of the factor{group}" * ("factor_mean" in shown.fit["posterior"])


def plot_paths(fit: xr.DataTree, *, hide_below: float = 0.3, items: Labels = None) -> Figure:
    """Draw the path diagram, with the posterior means of the standardised estimates.

    Arcs are correlations, of residuals where something explains what they join. A dashed path is
    one that the model did not name and that is more probable than not. A covariate's slope is in
    SDs of the factor for each of its own units. A search's direct effects on items are not drawn.
    A bifactor model's general factor stands on the other side of the items.

    A model with paths, waves or means reads from left to right, with causes and earlier waves
    first. Beside paths, the covariates' slopes are standardised too. Of two levels, that between
    clusters stands above that within them.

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
    hide_below = check_fraction(hide_below, "hide_below", zero=True)
    if not has_levels(fit):
        return _drawn(fit, hide_below, items, None)
    # A level without factors has no diagram, unless neither has any and the error is due.
    views, names = each_level(aligned_whole(fit))[::-1], table_of(fit).items
    views = [view for view in views if _has_factors(view)] or views
    figure = None
    for view in views:
        own = None if items is None else names[find_items(names, items, "items")]
        own = None if own is None else own[np.isin(own, table_of(view).items)].tolist()
        figure = _drawn(view, hide_below, own, figure)
    assert figure is not None
    return figure


def _has_factors(view: xr.DataTree) -> bool:
    aligned = AlignedFit(view)
    return bool(aligned.k or aligned.traits.observed)


def _drawn(fit: xr.DataTree, hide_below: float, items: Labels, above: Figure | None) -> Figure:
    """Draw a fit of one level, or the view of one."""
    shown = ShownFactors(fit, None, needs_noise=True, with_observed=True)
    k, posterior, pattern = shown.k, shown.fit["posterior"], shown.traits.pattern
    rows, remark = choose_items(shown.draws, items)
    general, traits = _general(shown), shown.traits
    # A path's ends are always shown, but only once if a factor stands for the column.
    labels = shown.items.astype(str)
    in_paths = np.flatnonzero(labels.isin([name for path in traits.paths for name in path]))
    rows = np.append(rows, np.setdiff1d(in_paths, rows))
    rows = rows[~labels[rows].isin(traits.observed)]
    if pattern:
        # An item sits by a factor that names it, and by a general one only if no other does.
        claims = [np.isin(rows, at) * (2 + (c != general)) for c, at in enumerate(pattern.values())]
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
    is_layered = needs_layers(shown)
    least = hide_below * (k > _MOST_FOR_ALL_ARCS and not traits.paths)
    links = [] if is_layered and traits.paths else _links(shown, higher)
    links = [edge for edge in links if pattern or abs(edge.value) >= _ROTATED_ZERO]
    diagram = Diagram(
        shown.items[rows].tolist(),
        uniqueness,
        homes,
        shown.titles,
        list(posterior.indexes.get("higher_factor", ())),
        list(posterior.indexes.get("covariate", ())),
        _loadings(shown, rows, hide_below),
        pairs,
        [Edge(k + h, c, causes[c, h]) for c, h in np.argwhere(np.abs(causes) > ZERO)],
        [edge for edge in links if abs(edge.value) >= least],
    )
    # Other arrows could reach the far side only by crossing the items.
    if not any(general in edge[:2] for edge in diagram.slopes + diagram.links):
        diagram = diagram._replace(general=general)
    notes = [f"{shown.table.level} clusters".capitalize()] * bool(shown.table.level)
    notes += ["Standardised posterior means, with residual variances in grey", remark]
    method = shown.rotation_name if shown.table.level else shown.method
    notes += [f"Rotation: {method}; loadings under {hide_below:g} hidden"] * (not pattern)
    notes += ["Residuals include the buffet's minor columns"] * shown.is_counted
    notes += [f"Correlations under {least:g} hidden"] * bool(least)
    if slopes.size and not (is_layered and traits.paths):
        notes.append("Slopes are per unit of the covariate")
    if is_layered:
        flow = flow_of(shown, diagram)
        notes.append(_unit_of_means(shown))
        edges, drawn = flow.arrows + flow.links, partial(draw_flow, flow)
    else:
        edges, drawn = diagram.loadings + pairs, partial(draw, diagram)
    notes += ["Dashed: not named by the model"] * any(not e.named for e in edges)
    return drawn(". ".join(filter(None, notes)) + ".", above)
