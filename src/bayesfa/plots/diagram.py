"""The layout of a path diagram: items on the left, factors, and what acts on them on the right.

A bifactor model's general factor stands to the left of the items.

Every number sits over a level stretch of its own arrow, so that none can cover another. The unit
is the inch, and y runs downwards.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.patches import Ellipse, FancyArrowPatch, Rectangle
from matplotlib.path import Path

from bayesfa.plots import canvas
from bayesfa.plots.canvas import FONT, GREY, LITERAL
from bayesfa.plots.names import Names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The length and height that a number needs, and the step between nested arcs.
STRETCH, LANE, STEP = 0.6, 0.18, 0.36
# A number stands above its line, which would otherwise pass for a minus sign.
RAISE = 0.075


class Edge(NamedTuple):
    """An arrow between two positions. It is dashed if the model did not name it."""

    source: int
    target: int
    value: float
    named: bool = True


class Diagram(NamedTuple):
    """What to draw. `causes` are higher factors and then covariates, numbered after the factors.

    `loadings` lead from factors to items, and `slopes` from causes to factors. `pairs` join items,
    and `links` join factors or causes. `homes` has each item's main factor. A `general` factor
    has no slopes or links.
    """

    items: list[Any]
    uniqueness: np.ndarray
    homes: np.ndarray
    factors: list[str]
    higher: list[str]
    covariates: list[str]
    loadings: list[Edge]
    pairs: list[Edge]
    slopes: list[Edge]
    links: list[Edge]
    general: int | None = None


def spread(wanted: np.ndarray, gaps: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the nearest positions that rise from each to the next by at least these gaps."""
    from scipy.optimize import isotonic_regression

    steps = np.append(0, np.cumsum(gaps))
    return isotonic_regression(wanted - steps, weights=weights).x + steps


def _spread(wanted: np.ndarray, gap: float) -> np.ndarray:
    """Return the nearest positions that keep their order and lie `gap` apart."""
    order = np.argsort(wanted, kind="stable")
    return spread(wanted[order], np.full(len(wanted) - 1, gap))[np.argsort(order)]


def depths(edges: list[Edge], y: np.ndarray) -> list[int]:
    """Return how far out each arc runs: beyond all shorter ones that share some of its span."""
    spans = [sorted(y[[edge.source, edge.target]]) for edge in edges]
    found: dict[int, int] = {}
    for i in sorted(range(len(edges)), key=lambda i: spans[i][1] - spans[i][0]):
        top, bottom = spans[i]
        taken = {d for j, d in found.items() if spans[j][0] < bottom and top < spans[j][1]}
        found[i] = min(set(range(1, len(taken) + 2)) - taken)
    return [found[i] for i in range(len(edges))]


def number_text(value: float) -> str:
    """Return two decimals, or one digit of a number that would round to zero."""
    # A variance that the text fixes at 0 is held a little above it.
    is_tiny = 1e-5 < abs(value) < 0.005
    return format(value, "z.1g" if is_tiny else "z.2f").replace("-", canvas.MINUS)


def add_number(ax: Axes, x: float, y: float, value: float, **style: Any) -> None:
    """Write a number on a white ground."""
    box = {"color": "white", "pad": 0.1}
    ax.text(x, y, number_text(value), size=FONT - 1, ha="center", va="center", bbox=box, **style)


def add_arrow(ax: Axes, edge: Edge, path: Path, link_colour: str | None = None) -> None:
    """Draw a black arrow, or in a `link_colour` one with two heads."""
    style: dict[str, Any] = {
        "arrowstyle": "<|-|>" if link_colour else "-|>",
        "ls": "-" if edge.named else (0, (3, 2)),
        "color": link_colour or "black",
    }
    ax.add_patch(FancyArrowPatch(path=path, mutation_scale=7, lw=0.7, **style))


def add_shape(ax: Axes, place: tuple[float, ...], latent: bool) -> None:
    """Draw an ellipse or a box, given its left end, its middle's y, its width and its height."""
    left, y, width, height = place
    style: dict[str, Any] = {"ec": "black", "lw": 0.8, "zorder": 2}
    ax.add_patch(
        Ellipse((left + width / 2, y), width, height, fc="#E4F1FA", **style)
        if latent
        else Rectangle((left, y - height / 2), width, height, fc="white", **style)
    )


def sheet(
    left: float, right: float, top: float, bottom: float, caption: str, above: Figure | None
) -> tuple[Figure, Axes]:
    """Return a figure whose axes span these limits in inches, with the caption below them.

    A figure that is to stand `above` grows to hold them.
    """
    note = Names.wrapped([caption], int(16 * (right - left)), FONT - 1)
    end = bottom + 0.14 * note.lines + 0.05
    own, other = (right - left, end - top), above.get_size_inches() if above else np.zeros(2)
    width, height = max(own[0], other[0]), own[1] + other[1]
    figure = above or canvas.new_figure(width, height)
    figure.set_layout_engine("none")
    figure.set_size_inches(width, height)
    for upper in figure.axes:
        upper.set_position((0, own[1] / height, other[0] / width, other[1] / height))
    ax = figure.add_axes(
        (0, 0, own[0] / width, own[1] / height), xlim=(left, right), ylim=(end, top)
    )
    ax.set_axis_off()
    ax.text(left + 0.1, bottom, note.texts[0], size=note.size, va="top", color=GREY, **LITERAL)
    return figure, ax


def _arc(ax: Axes, edge: Edge, x: np.ndarray, y: np.ndarray, apex: float) -> None:
    (x0, x1), (y0, y1) = x[[edge.source, edge.target]], y[[edge.source, edge.target]]
    # A cubic's middle is three quarters of the way to its control points.
    pull = (4 * apex - (x0 + x1) / 2) / 3
    codes = [Path.MOVETO, *[Path.CURVE4] * 3]
    add_arrow(ax, edge, Path([(x0, y0), (pull, y0), (pull, y1), (x1, y1)], codes), GREY)
    add_number(ax, apex, (y0 + y1) / 2, edge.value)


def _node(ax: Axes, text: str, size: float, place: tuple[float, ...], latent: bool) -> None:
    left, y, width, _ = place
    add_shape(ax, place, latent)
    ax.text(left + width / 2, y, text, size=size, ha="center", va="center", **LITERAL)


def _lanes(edges: list[Edge], end: int, at: float, y: np.ndarray) -> list[tuple[Edge, float]]:
    """Give edges that meet at height `at` a lane each, ordered by their other `end`."""
    ordered = sorted(edges, key=lambda edge: y[int(edge[end])])
    return [(edge, at + LANE * (i - (len(edges) - 1) / 2)) for i, edge in enumerate(ordered)]


def draw(diagram: Diagram, caption: str, above: Figure | None = None) -> Figure:
    """Return the figure."""
    k, names = (
        len(diagram.factors),
        Names.wrapped(diagram.items, 56, Names.for_rows(diagram.items).size),
    )
    titles = Names.wrapped([*diagram.factors, *diagram.higher, *diagram.covariates], 20)
    general = diagram.general
    specific = [edge for edge in diagram.loadings if edge.source != general]
    into = [[e for e in specific if e.target == j] for j in range(len(diagram.items))]
    text_heights = [(text.count("\n") + 1) * names.size / 60 + 0.07 for text in names.texts]
    heights = np.maximum(text_heights, [LANE * len(edges) for edges in into])
    # On an item's left, the general factor's arrow runs above that of the residual.
    split = 0.0 if general is None else LANE / 2
    heights = np.maximum(heights, 3.4 * split)
    gaps = 0.06 + 0.12 * (np.diff(diagram.homes, prepend=diagram.homes[0]) != 0)
    item_y = np.cumsum(heights + gaps) - heights / 2

    # An ellipse must be wider than its text by the root of 2.
    width, height = max(1.42 * titles.width + 0.1, 0.7), 0.22 * titles.lines + 0.25
    own = [item_y[diagram.homes == c] for c in range(k)]
    y = np.array([at.mean() if len(at) else item_y.mean() for at in own])
    beside = np.arange(k) != general
    y[beside], y[~beside] = _spread(y[beside], height + 0.2), item_y.mean()
    out_of = [[e for e in diagram.slopes if e.source == c] for c in range(k, len(titles.texts))]
    tall = max([height, *(LANE * len(edges) + 0.1 for edges in out_of)])
    if out_of:
        wanted = [np.mean([y[e.target] for e in edges] or y) for edges in out_of]
        y = np.append(y, _spread(np.array(wanted), tall + 0.2))

    box = 1.08 * names.width + 0.2
    fan = float(np.clip(0.12 * item_y[-1], 0.6, 1.3))
    factor_x = box + STRETCH + fan
    near = [edge for edge in diagram.links if max(edge[:2]) < k]
    far = [edge for edge in diagram.links if edge not in near]
    near_depths, far_depths, pair_depths = (
        depths(near, y),
        depths(far, y),
        depths(diagram.pairs, item_y),
    )
    right = factor_x + width + STEP * max(near_depths, default=0)
    cause_x = right + 0.8 + STRETCH
    right = cause_x + width + STEP * max(far_depths, default=0) if out_of else right
    left, right = -0.6 - STEP * max(pair_depths, default=0) - 0.25, right + 0.25
    bend = left + 0.1 - STRETCH
    general_x = bend - 1.5 * fan - width
    if general is not None:
        left = general_x - 0.15
    top = min(0, y.min() - tall / 2) - 0.1
    bottom = max(item_y[-1] + heights[-1] / 2, y.max() + tall / 2) + 0.15
    figure, ax = sheet(left, right, top, bottom, caption, above)
    for j, at in enumerate(item_y):
        _node(ax, names.texts[j], names.size, (0, at, box, heights[j]), latent=False)
        add_arrow(ax, Edge(j, j, 0.0), Path([(-0.2, at + split), (0, at + split)]))
        add_number(ax, -0.38, at + split, diagram.uniqueness[j], color=GREY)
        for edge, lane in _lanes(into[j], 0, at, y):
            add_arrow(
                ax, edge, Path([(factor_x, y[edge.source]), (box + STRETCH, lane), (box, lane)])
            )
            add_number(ax, box + STRETCH / 2 + 0.04, lane - RAISE, edge.value)
    for edge in (edge for edge in diagram.loadings if edge.source == general):
        lane = item_y[edge.target] - split
        add_arrow(ax, edge, Path([(general_x + width, y[edge.source]), (bend, lane), (0, lane)]))
        add_number(ax, bend + STRETCH / 2, lane - RAISE, edge.value)
    for c, text in enumerate(titles.texts):
        place = (factor_x, y[c], width, height) if c < k else (cause_x, y[c], width, tall)
        place = (general_x, *place[1:]) if c == general else place
        _node(ax, text, FONT, place, latent=c < k + len(diagram.higher))
    for c, edges in enumerate(out_of, k):
        for edge, lane in _lanes(edges, 1, y[c], y):
            level = [(cause_x + width / 2, lane), (cause_x - STRETCH, lane)]
            add_arrow(ax, edge, Path([*level, (factor_x + width, y[edge.target])]))
            add_number(ax, cause_x - STRETCH / 2, lane - RAISE, edge.value)
    sides = np.where(np.arange(len(y)) < k, factor_x, cause_x) + width
    for edges, nested, base in ((near, near_depths, factor_x), (far, far_depths, cause_x)):
        for edge, depth in zip(edges, nested, strict=True):
            _arc(ax, edge, sides, y, base + width + STEP * depth)
    for edge, depth in zip(diagram.pairs, pair_depths, strict=True):
        _arc(ax, edge, np.full(len(item_y), -0.56), item_y + split, -0.56 - STEP * depth)
    return figure
