"""The drawing of a model with paths or waves, from left to right.

Edges run level through the columns and bend only between them. Each ends in a lane of its own,
over which its number sits.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.path import Path

from bayesfa.plots.canvas import FONT, GREY, LITERAL
from bayesfa.plots.diagram import (
    LANE,
    RAISE,
    STEP,
    STRETCH,
    Edge,
    add_arrow,
    add_number,
    add_shape,
    depths,
    sheet,
)
from bayesfa.plots.layers import Flow, Node, columns_of, levels_of, routes_of
from bayesfa.plots.names import Names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The height of a line of text, the room between edges without numbers, and a corner's radius.
_LINE, _NARROW, _CORNER = 0.15, 0.09, 0.1
# How far right of a column's start the line to a factor's items runs down.
_TRUNK = 0.2
# A hanging item has its residual variance beside its name, in so much room.
_BESIDE = 0.35
_LIGHT = "#AAAAAA"
_LEFT, _RIGHT = -1, 1

type Point = tuple[float, float]


class _Port(NamedTuple):
    """Where an edge meets a node: on which side, and towards which slot."""

    node: int
    side: int
    towards: int
    edge: Edge


def _text_size(node: Node) -> tuple[str, float, float]:
    """Return a node's name in lines, and the width and height of the shape around its text."""
    name = Names.wrapped([node.name], 18 if node.is_latent else 30)
    note = Names([node.note], FONT - 1)
    if node.owner is not None:
        return name.texts[0], 1.08 * name.width + _BESIDE + 0.2, _LINE * name.lines + 0.08
    width = max(name.width, note.width if node.note else 0)
    height = _LINE * (name.lines + note.lines * bool(node.note))
    if node.is_latent:
        return name.texts[0], max(1.42 * width + 0.1, 0.7), 1.42 * height + 0.15
    return name.texts[0], 1.08 * width + 0.2, height + 0.08


class _Geometry:
    """The places of all that a `Flow` has."""

    def __init__(self, flow: Flow) -> None:
        self.flow, self.nodes = flow, flow.nodes
        self.hangs = np.array([node.owner is not None for node in flow.nodes])
        self.routes, columns = routes_of(flow, columns_of(flow))
        self.columns = np.array(columns)
        # Links within a column. Nothing enters the first, so there they can go on the left.
        self.brackets = [
            (edge, _RIGHT if columns[edge.source] or self.hangs[[*edge[:2]]].any() else _LEFT)
            for edge in flow.links
            if columns[edge.source] == columns[edge.target]
        ]
        self.hanging = [edge for edge in flow.arrows if self.hangs[edge.target]]
        ports = self._ports()
        self.texts, widths, heights = zip(*map(_text_size, flow.nodes), strict=True)
        self.widths, self.heights = np.array(widths), np.array(heights)
        for (n, side), own in ports.items():
            needed = len(own) * (LANE if side == _LEFT else _NARROW)
            self.heights[n] = max(self.heights[n], needed + 0.15 * self.nodes[n].is_latent)
        self.heights[self.hangs] = self.heights[self.hangs].max(initial=0)
        self.y = levels_of(flow, self.routes, columns, self.heights)
        self.lanes = self._lanes(ports)
        self._place_columns()

    def _ports(self) -> dict[tuple[int, int], list[_Port]]:
        ports = [_Port(edge.target, _LEFT, edge.source, edge) for edge in self.hanging]
        for edge, _, slots in self.routes:
            ports.append(_Port(slots[0], _RIGHT, slots[1], edge))
            ports.append(_Port(slots[-1], _LEFT, slots[-2], edge))
        for edge, side in self.brackets:
            ports.append(_Port(edge.source, side, edge.target, edge))
            ports.append(_Port(edge.target, side, edge.source, edge))
        by_side = defaultdict(list)
        for port in ports:
            by_side[port.node, port.side].append(port)
        return by_side

    def _lanes(self, ports: dict[tuple[int, int], list[_Port]]) -> dict[tuple[int, Edge], float]:
        """Return the y at which each edge meets each of its nodes."""
        lanes = {}
        for (n, side), own in ports.items():
            pitch = LANE if side == _LEFT else _NARROW
            own = sorted(own, key=lambda p: (p.edge not in self.hanging, self.y[p.towards]))
            for i, port in enumerate(own):
                lanes[n, port.edge] = self.y[n] + pitch * (i - (len(own) - 1) / 2)
        return lanes

    def _place_columns(self) -> None:
        """Set where the nodes and brackets are, and where each column's level stretches end."""
        self.x, self.apex, self.starts, self.ends = np.zeros(len(self.nodes)), {}, {}, {}
        is_latent, start = np.array([node.is_latent for node in self.nodes]), 0.0
        steps = [pair for route in self.routes for pair in pairwise(route.slots)]
        for c in np.unique(self.columns):
            here = self.columns[: len(self.nodes)] == c
            for alike in (is_latent, self.hangs, ~is_latent & ~self.hangs):
                self.widths[here & alike] = self.widths[here & alike].max(initial=0)
            self.x[here] = start + (_TRUNK + STRETCH) * self.hangs[here]
            borders = {_LEFT: start, _RIGHT: (self.x + self.widths)[here].max(initial=start)}
            end = borders[_RIGHT]
            for side, border in borders.items():
                edges = [e for e, at in self.brackets if at == side and here[e.source]]
                for edge, depth in zip(edges, depths(edges, self.y), strict=True):
                    self.apex[edge] = border + side * STEP * depth
                    end = max(end, self.apex[edge] + STEP / 2)
            self.starts[c], self.ends[c] = start, end + 0.05
            rises = [abs(self.y[a] - self.y[b]) for a, b in steps if self.columns[a] == c]
            start = self.ends[c] + np.clip(0.3 * max(rises, default=0), 0.3, 1.2) + STRETCH

    def meeting(self, n: int, side: int, edge: Edge) -> Point:
        """Return the point on a node's outline at which an edge meets it."""
        y, half = self.lanes[n, edge], self.widths[n] / 2
        rise = 2 * (y - self.y[n]) / self.heights[n] * self.nodes[n].is_latent
        return self.x[n] + half + side * half * np.sqrt(1 - rise**2), y


def _add_nodes(ax: Axes, at: _Geometry) -> None:
    for n, node in enumerate(at.nodes):
        add_shape(ax, (at.x[n], at.y[n], at.widths[n], at.heights[n]), node.is_latent)
        x, style = at.x[n] + at.widths[n] / 2, {"ha": "center", "va": "center", **LITERAL}
        if node.owner is not None:
            ax.text(x - _BESIDE / 2, at.y[n], at.texts[n], size=FONT, **style)
            x = at.x[n] + at.widths[n] - _BESIDE / 2 - 0.05
            ax.text(x, at.y[n], node.note, size=FONT - 1, color=GREY, **style)
            continue
        name_lines, note_lines = at.texts[n].count("\n") + 1, len(node.note.splitlines())
        ax.text(x, at.y[n] - _LINE * note_lines / 2, at.texts[n], size=FONT, **style)
        if node.note:
            y = at.y[n] + _LINE * name_lines / 2
            ax.text(x, y, node.note, size=FONT - 1, color=GREY, **style)
    for edge in at.hanging:
        n, (x, y) = edge.source, at.meeting(edge.target, _LEFT, edge)
        trunk, across = at.x[n] + _TRUNK, 1 - 2 * _TRUNK / at.widths[n]
        top = at.y[n] + at.heights[n] / 2 * np.sqrt(1 - across**2 * at.nodes[n].is_latent)
        add_arrow(ax, edge, Path([(trunk, top), (trunk, y), (x, y)]))
        add_number(ax, x - STRETCH / 2, y - RAISE, edge.value)


def _link_colour(at: _Geometry, edge: Edge) -> str:
    return _LIGHT if at.hangs[[*edge[:2]]].all() else GREY


def _add_routes(ax: Axes, at: _Geometry) -> dict[int, list[float]]:
    """Draw the edges between columns, and return by column the levels at which they leave it."""
    leaving = defaultdict(list)
    for edge, is_link, slots in at.routes:
        first, last = at.meeting(slots[0], _RIGHT, edge), at.meeting(slots[-1], _LEFT, edge)
        levels, points, codes = [first[1], *at.y[slots[1:-1]], last[1]], [first], [Path.MOVETO]
        for (c, y0), (d, y1) in pairwise(zip(at.columns[slots], levels, strict=True)):
            x0, x1 = at.ends[c], at.starts[d] - STRETCH
            points += [(x0, y0), ((x0 + x1) / 2, y0), ((x0 + x1) / 2, y1), (x1, y1)]
            codes += [Path.LINETO, *[Path.CURVE4] * 3]
            leaving[c].append(y0)
        path = Path([*points, last], [*codes, Path.LINETO])
        add_arrow(ax, edge, path, _link_colour(at, edge) if is_link else None)
        x = at.starts[at.columns[slots[-1]]] - STRETCH / 2
        add_number(ax, x, last[1] - RAISE, edge.value, color=GREY if is_link else "black")
    return leaving


def _add_brackets(ax: Axes, at: _Geometry, leaving: dict[int, list[float]]) -> None:
    codes = [Path.MOVETO, *[Path.LINETO, Path.CURVE3, Path.CURVE3] * 2, Path.LINETO]
    for edge, side in at.brackets:
        top, bottom = sorted((at.meeting(n, side, edge) for n in edge[:2]), key=lambda p: p[1])
        x, y0, y1, c = at.apex[edge], top[1], bottom[1], at.columns[edge.source]
        inner = x - side * _CORNER
        down = [(inner, y0), (x, y0), (x, y0 + _CORNER), (x, y1 - _CORNER), (x, y1), (inner, y1)]
        add_arrow(ax, edge, Path([top, *down, bottom], codes), _link_colour(at, edge))
        # The number goes near the middle, where no level line would seem to own it.
        beside = [e for e, own in at.brackets if own == side and at.columns[e.source] == c]
        lines = [at.lanes[n, e] for e in beside for n in e[:2]] + leaving[c] * (side == _RIGHT)
        places = np.linspace(y0, y1, 41)
        room = np.minimum(np.abs(places[:, None] - lines).min(axis=1), LANE)
        best = np.argmax(room - 0.01 * np.abs(places - places.mean()))
        add_number(ax, x, places[best], edge.value, color=GREY)


def draw_flow(flow: Flow, caption: str, above: Figure | None = None) -> Figure:
    """Return the figure."""
    at = _Geometry(flow)
    halves = np.pad(at.heights, (0, len(at.y) - len(at.heights))) / 2
    left = min([0, *(x - STEP / 2 for x in at.apex.values())]) - 0.15
    right, top, bottom = max(at.ends.values()), (at.y - halves).min(), (at.y + halves).max()
    figure, ax = sheet(left, right + 0.1, top - 0.15, bottom + 0.15, caption, above)
    _add_nodes(ax, at)
    _add_brackets(ax, at, _add_routes(ax, at))
    return figure
