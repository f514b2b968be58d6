"""Where the variables of a model with paths go: in columns, each to the right of its causes.

An edge that skips a column gets a slot of its own there, as in Sugiyama's method, so it never
runs through a node. The unit is the inch, and y runs downwards.
"""

from collections import Counter
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bayesfa.plots.diagram import Edge, spread

# The room between blocks, between a factor's items, and for a line that passes.
_BLOCK_GAP, _ITEM_GAP, _PASSING = 0.25, 0.09, 0.06
# How hard an edge pulls its ends level, beside its size. Successive waves pull hardest.
_LEAST_PULL, _WAVE_PULL = 0.1, 100.0
_SWEEPS = 8


class Node(NamedTuple):
    """A variable, with a remark under its name. An item with an `owner` hangs under that factor."""

    name: str
    is_latent: bool
    note: str = ""
    owner: int | None = None


class Flow(NamedTuple):
    """What to draw: `arrows`, two-headed `links`, and the nodes of each construct's `waves`."""

    nodes: list[Node]
    arrows: list[Edge]
    links: list[Edge]
    waves: Sequence[Sequence[int]] = ()


class Route(NamedTuple):
    """An edge's slots from left to right, one in each column. The nodes are the first slots."""

    edge: Edge
    is_link: bool
    slots: list[int]


def columns_of(flow: Flow) -> list[int]:
    """Return each node's column: after its causes, and after the wave before it."""
    free = [n for n, node in enumerate(flow.nodes) if node.owner is None]
    causes = {n: {edge.source for edge in flow.arrows if edge.target == n} for n in free}
    before = {n: set(own) for n, own in causes.items()}
    for earlier, later in (pair for waves in flow.waves for pair in pairwise(waves)):
        before[later].add(earlier)
    try:
        order = list(TopologicalSorter(before).static_order())
    except CycleError:  # A path runs against time.
        before, order = causes, list(TopologicalSorter(causes).static_order())
    column: dict[int, int] = {}
    for n in order:
        column[n] = max((column[cause] + 1 for cause in before[n]), default=0)
    # A cause that nothing else holds moves up to its nearest effect.
    held = {n for edge in flow.links for n in edge[:2]} | {n for own in flow.waves for n in own}
    for n in (n for n in free if not before[n] and n not in held):
        column[n] = min((column[m] - 1 for m in free if n in before[m]), default=0)
    return [column[n if node.owner is None else node.owner] for n, node in enumerate(flow.nodes)]


def routes_of(flow: Flow, columns: list[int]) -> tuple[list[Route], list[int]]:
    """Return the edges between columns, and the column of every slot."""
    routes, columns = [], list(columns)
    for is_link, edges in ((False, flow.arrows), (True, flow.links)):
        for edge in edges:
            first, last = sorted(edge[:2], key=columns.__getitem__)
            if columns[first] < columns[last]:
                skipped = range(columns[first] + 1, columns[last])
                between = range(len(columns), len(columns) + len(skipped))
                routes.append(Route(edge, is_link, [first, *between, last]))
                columns.extend(skipped)
    return routes, columns


def _passing_under(flow: Flow, routes: list[Route], columns: list[int]) -> dict[int, int]:
    """Return the slots by which an item's link to a later wave passes under its waves between."""
    linked = {frozenset(edge[:2]) for edge in flow.links}
    under: dict[int, int] = {}
    items = [n for n, node in enumerate(flow.nodes) if node.owner is not None]
    for _, is_link, (first, *between, last) in sorted(routes, key=lambda route: len(route.slots)):
        if is_link and first in items and last in items:
            same = {columns[n]: n for n in items if {first, n} in linked and {n, last} in linked}
            under |= {slot: same[columns[slot]] for slot in between if columns[slot] in same}
    return under


def _blocks(
    flow: Flow, under: dict[int, int], heights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return for each slot the one at the head of its block, and how far below that it lies."""
    heads, offsets = np.arange(len(heights)), np.zeros(len(heights))
    # With one gap for all, an item is level with its other waves.
    gap = _ITEM_GAP + _PASSING * max(Counter(under.values()).values(), default=0)
    tallest = max((heights[node.owner] for node in flow.nodes if node.owner is not None), default=0)
    ends: dict[int, float] = {}
    for n, node in enumerate(flow.nodes):
        if node.owner is not None:
            top = ends.get(node.owner, tallest / 2 + 1.5 * _ITEM_GAP)
            heads[n], offsets[n] = node.owner, top + heights[n] / 2
            ends[node.owner] = top + heights[n] + gap
            for i, slot in enumerate((slot for slot in under if under[slot] == n), 1):
                heads[slot], offsets[slot] = node.owner, top + heights[n] + i * _PASSING
    return heads, offsets


def levels_of(flow: Flow, routes: list[Route], columns: list[int], tall: np.ndarray) -> np.ndarray:
    """Return each slot's y, given the nodes' heights: as near its neighbours' as room allows."""
    n, heights = len(flow.nodes), np.pad(tall, (0, len(columns) - len(tall)))
    heads, offsets = _blocks(flow, _passing_under(flow, routes, columns), heights)
    is_node, below = np.arange(len(columns)) < n, np.zeros(len(columns))
    np.maximum.at(below, heads, offsets + heights / 2)
    margin = np.where(is_node, _BLOCK_GAP, 2 * _PASSING) / 2
    above, below = heights / 2 + margin, below + margin

    # The pulls between blocks. Links between items only follow their factors.
    pull = np.zeros((len(columns), len(columns)))
    for edge, _, slots in routes:
        weight = _LEAST_PULL + abs(edge.value)
        weight *= 1 if (heads[slots] == slots).all() else _LEAST_PULL
        for a, b in pairwise(slots):
            pull[heads[a], heads[b]] += weight
    for a, b in (pair for waves in flow.waves for pair in pairwise(waves)):
        pull[a, b] += _WAVE_PULL
    pull += pull.T

    y, at = np.zeros(len(columns)), np.array(columns)
    members = [np.flatnonzero((at == c) & (heads == np.arange(len(at)))) for c in np.unique(at)]

    def settle(own: np.ndarray, neighbours: np.ndarray) -> None:
        weights = pull[own] * neighbours
        total = weights.sum(axis=1) + 1e-9
        wanted = (weights @ y + 1e-9 * y[own]) / total
        # Items hang below their factor, so a line that could go either way passes above it.
        order = np.argsort(wanted.round(6) - _PASSING * ~is_node[own], kind="stable")
        own, firmness = own[order], np.where(is_node[own], total, _LEAST_PULL * total)[order]
        y[own] = spread(wanted[order], below[own[:-1]] + above[own[1:]], firmness)

    for sweep in range(_SWEEPS):
        for own in members:
            settle(own, at < at[own[0]] if sweep == 0 else at != at[own[0]])
    return y[heads] + offsets
