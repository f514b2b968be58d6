"""A fit with paths, waves or means as the nodes and edges of a `Flow`."""

from collections import Counter

import numpy as np

from bayesfa.core.saved import SHOWN, shown_level, stacked
from bayesfa.core.views import shown_label
from bayesfa.models.estimands import Place
from bayesfa.plots.diagram import Diagram, Edge, number_text
from bayesfa.plots.layers import Flow, Node
from bayesfa.plots.shown import ShownFactors
from bayesfa.rotation.pointing import estimates_of

# A smaller estimate is a zero with rounding error.
ZERO = 1e-9


def needs_layers(shown: ShownFactors) -> bool:
    """Say whether a model has more than items, factors, and one column of their causes."""
    traits, posterior = shown.traits, shown.fit["posterior"]
    covariates = posterior.indexes.get("covariate", ())
    has_paths = any(to not in shown.factors or by not in covariates for to, by in traits.paths)
    has_means = "factor_mean" in posterior and shown_label(shown.fit) is None
    return bool(has_paths or has_means or traits.waves or traits.observed)


def _beside_paths(shown: ShownFactors, plain: Diagram) -> tuple[list[Edge], list[Edge], np.ndarray]:
    """Return the direct slopes, the links, and what the causes leave of each factor and item.

    With paths none of them can be read from the posterior, whose slopes and correlations are
    totals. They are numbered as in a `Diagram`.
    """
    n, estimates = shown.k + len(plain.higher), estimates_of(shown.fit)
    cells = [(d, c) for d in range(len(plain.covariates)) for c in range(n)]
    places: list[Place] = [("effects", d + 1, len(shown.items) + c) for d, c in cells]
    places += [("links", a, b) for a, b in shown.traits.links]
    places += [("variance", c, -1) for c in range(n)]
    positions = {str(name): j for j, name in enumerate(shown.items)}
    places += [("noise", positions[str(name)], -1) for name in plain.items]
    if level := shown_level(shown.fit):
        places = [level.in_whole(*place) for place in places]
    values = estimates.at(places)[:, shown.settings.get(SHOWN, 0)].mean(axis=0)
    slopes, links, left = np.split(values, [len(cells), len(cells) + len(shown.traits.links)])
    return (
        [Edge(n + d, c, x) for (d, c), x in zip(cells, slopes, strict=True) if abs(x) > ZERO],
        [
            Edge(a, b, x)
            for (a, b), x in zip(shown.traits.links, links, strict=True)
            if abs(x) > ZERO
        ],
        left,
    )


def _moments(shown: ShownFactors) -> list[list[str]]:
    """Return each factor's mean and SD as text, where the model has them."""
    in_waves = {c for own in shown.traits.waves.values() for c in own}
    lines: list[list[str]] = [[] for _ in range(shown.k)]
    for name, word in (("factor_mean", "mean"), ("factor_sd", "SD")):
        if name in shown.fit["posterior"]:
            for c, value in enumerate(stacked(shown.fit, name).mean(axis=0)):
                if c in in_waves or (word == "mean" and abs(value) > ZERO):
                    lines[c].append(f"{word} {number_text(value)}")
    return lines


def _owners(loadings: list[Edge], paths: list[Edge]) -> dict[int, int]:
    """Return the factor under which each item hangs: its only one, if it has no path.

    Where a factor shares most of its items, as in a growth curve, they all keep together instead.
    """
    n_factors, in_paths = Counter(e.target for e in loadings), {m for e in paths for m in e[:2]}
    alone = [edge for edge in loadings if n_factors[edge.target] == 1]
    n_items, n_alone = (Counter(edge.source for edge in edges) for edges in (loadings, alone))
    return {
        edge.target: edge.source
        for edge in alone
        if edge.target not in in_paths and 2 * n_alone[edge.source] >= n_items[edge.source]
    }


def flow_of(shown: ShownFactors, plain: Diagram) -> Flow:
    """Add the paths and waves to a diagram that leaves out the columns that factors stand for."""
    traits, n = shown.traits, shown.k + len(plain.higher)
    causes, links, left, uniqueness = plain.slopes, plain.links, None, plain.uniqueness
    if traits.paths:
        slopes, links, left = _beside_paths(shown, plain)
        causes, uniqueness = [edge for edge in causes if edge.source < n] + slopes, left[n:]
    # The items follow the factors, the higher factors and the covariates.
    names = [*shown.factors, *plain.higher, *plain.covariates]
    first, names = len(names), list(map(str, names + plain.items))
    edges = [edge._replace(target=first + edge.target) for edge in plain.loadings] + causes
    values = stacked(shown.fit, "paths").mean(axis=0) if traits.paths else ()
    paths = []
    for (effect, cause), value in zip(traits.paths, values, strict=True):
        if cause not in names:
            names.append(cause)
        paths.append(Edge(names.index(cause), names.index(effect), value))
    # A path also stands among the loadings or the slopes, and is drawn once.
    arrows = list({edge[:2]: edge for edge in edges + paths}.values())
    arrows = [edge for edge in arrows if abs(edge.value) > ZERO]
    pairs = [e._replace(source=first + e.source, target=first + e.target) for e in plain.pairs]

    loadings = [edge for edge in arrows if edge.target >= first and edge not in paths]
    owners, effects = _owners(loadings, paths), {edge.target for edge in arrows}
    moments, nodes = _moments(shown), []
    for m, name in enumerate(names):
        is_latent = m < n and name not in traits.observed
        notes = moments[m] if is_latent and m < shown.k else []
        if left is not None and m < n and m in effects:
            notes.append(number_text(left[m]))
        elif first <= m < first + len(plain.items):
            notes.append(number_text(uniqueness[m - first]))
        title = plain.factors[m] if is_latent and m < shown.k else name
        nodes.append(Node(title, is_latent, "\n".join(notes), owners.get(m)))
    return Flow(nodes, arrows, links + pairs, list(traits.waves.values()))
