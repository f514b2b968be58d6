"""Exchanging the text's way to scale its factors for one that suits the priors and the sampler.

Multiplying a factor by s divides its loadings by s, and multiplies its variance by s^2. Factors
whose parameters are equal must be multiplied together, and form one set. If fixed loadings only
give a set its scale, they become multiples of one free parameter, and a variance is fixed at 1 in
their place. A set that is fixed in more ways keeps the text's scale.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from bayesfa.core.errors import DataError
from bayesfa.models.estimands import Place, Setter
from bayesfa.models.syntax.parameter_table import Addresses, Cells, Key

# A (group, factor), or `_DATA` for all that has the data's units.
Node = tuple[int, int]
_DATA = (-1, -1)
# A factor's SD is guessed to be this share of what would explain its fixed items wholly.
_USUAL_LOADING = 0.7
_RATIOS = ("loadings", "paths", "effects", "thresholds")


class Rescaling(NamedTuple):
    """Each factor's unit in the text, what set those of the sets, and `Factors.left_variance`."""

    units: list[float]
    setters: list[Setter]
    left_variance: list[int]


def ends(key: Key, p: int) -> tuple[Node, Node]:
    """Return the effect and the cause of a cell, or the two variables of a covariance."""
    (matrix, row, column), g = key
    match matrix:
        case "loadings":
            return _DATA, (g, column)
        case "paths" | "links":
            return (g, row), (g, column)
        case "variance":
            return (g, row), (g, row)
        case "effects" if column >= p:
            return (g, column - p), _DATA
    return _DATA, _DATA


def users_of(cells: Cells) -> dict[Hashable, list[Key]]:
    """Return the cells in which each free parameter occurs."""
    users = defaultdict(list)
    for key, cell in cells.items():
        for name in cell.form.keys() - {None}:
            users[name].append(key)
    return users


class _Scaler:
    """Finds the sets of a table, and which of its fixed cells only give them their scales."""

    def __init__(self, cells: Cells, at: Addresses) -> None:
        self.cells, self.at, self.users = cells, at, users_of(cells)
        self.nodes = [(g, c) for g in at.sharing.groups for c in range(len(at.factors))]
        self.sets = DisjointSet([_DATA, *self.nodes])
        for first, *others in self.users.values():
            for key in others:
                self._join(first, key)
        fixed = [key for key, cell in cells.items() if None in cell.form]
        if at.design.shares_loadings:
            self._join_repeats(fixed)
        # The sets that equalities and repeats make, before fixed cells merge any more.
        self.tied_sets = {node: self.sets[node] for node in self.nodes}
        self._keep_located(fixed)
        rank = {"loadings": 0, "paths": 1}
        self.fixed = sorted(
            fixed, key=lambda key: (rank.get(key[0][0], 2), key[1] != self.nodes[0][0])
        )
        self.paths = {
            place[1:] for (place, _), cell in cells.items() if place[0] == "paths" and cell.form
        }

    def _join(self, first: Key, second: Key) -> None:
        """Put together the factors that must be scaled alike for two cells to stay equal."""
        own, other = ends(first, self.at.p), ends(second, self.at.p)
        if (first[0][0] in _RATIOS) != (second[0][0] in _RATIOS):
            own, other = (*own, *other), (_DATA,) * 4  # type: ignore[assignment]
        for a, b in zip(own, other, strict=True):
            self.sets.merge(a, b)

    def _join_repeats(self, fixed: list[Key]) -> None:
        """Give a factor one unit in all groups and waves, though only fixed loadings link them."""
        first_wave = self.at.design.first_waves(len(self.at.factors))
        first: dict[int, Node] = {}
        for g, c in self._marked(fixed):
            self.sets.merge(first.setdefault(first_wave[c], (g, c)), (g, c))

    def _marked(self, fixed: list[Key]) -> list[Node]:
        """Return the factors that have a fixed loading, once for each."""
        return [(g, place[2]) for place, g in fixed if self._is_loading(place)]

    def _is_loading(self, place: Place) -> bool:
        """Say whether a cell is a loading, of an item or on a higher factor."""
        matrix, _, column = place
        return matrix == "loadings" or (matrix == "paths" and column >= self.at.k)

    def _keep_located(self, fixed: list[Key]) -> None:
        """Leave the text's scale to the sets whose means are all free, such as a growth curve's.

        The data settle such a mean in the text's units. In units of the factor's SD, it would grow
        without bound as that SD nears 0, which a slope's often does.
        """
        means = {node: (("effects", 0, self.at.p + node[1]), node[0]) for node in self.nodes}
        free = {node for node, key in means.items() if key in self.cells and self.cells[key].form}
        for node in [node for node in self._marked(fixed) if self.sets.subset(node) <= free]:
            self.sets.merge(node, _DATA)

    def _edges(self) -> dict[tuple[Node, Node], list[Key]] | None:
        """Return the fixed cells by the two sets that they link, if those links form no loop.

        Otherwise two sets are merged, and the result is None.
        """
        edges: dict[tuple[Node, Node], list[Key]] = {}
        linked, data = DisjointSet(self.sets[node] for node in self.sets), self.sets[_DATA]
        for key in self.fixed:
            (matrix, *_), (effect, cause) = key[0], (self.sets[n] for n in ends(key, self.at.p))
            cause = data if matrix == "variance" else cause
            if effect == cause and (matrix in _RATIOS or effect == data):
                continue
            can_scale = (
                matrix in ("loadings", "paths", "variance") and len(self.cells[key].form) == 1
            )
            peers = edges.setdefault((effect, cause), [])
            if (peers and can_scale and matrix != "variance") or (
                not peers and can_scale and linked.merge(effect, cause)
            ):
                peers.append(key)
            else:
                self.sets.merge(effect, cause)
                if matrix not in _RATIOS:
                    self.sets.merge(effect, data)
                return None
        for key, cell in self.cells.items():
            effect, cause = (self.sets[node] for node in ends(key, self.at.p))
            if cell.is_spare and self._is_plain(key) and linked.merge(effect, cause):
                cell.value, cell.form, edges[effect, cause] = 1.0, {None: 1.0}, [key]
                self.fixed.append(key)
        for g, c in self.nodes:
            if not linked.connected(self.sets[g, c], data):
                raise self._unscaled(g, c)
        return edges

    def _unscaled(self, g: int, c: int) -> ValueError:
        name, groups = self.at.cast.factors[c], self.at.design.groups
        line = next(s.line for s in self.at.cast.statements if name in (s.left, s.right))
        where = f" in the group {groups[g]!r}" if groups else ""
        return line.error(
            f"The factor {name!r} has no scale{where}, so the model is not identified. Add "
            f"{name} ~~ 1*{name}, or fix one of its loadings at 1.",
            DataError,
        )

    def _is_plain(self, key: Key) -> bool:
        """Say whether a cell is a free parameter that no other cell has."""
        form = self.cells[key].form
        return len(form) == 1 and len(self.users.get(next(iter(form)), ())) == 1

    def left_variance(self, freed: set[Key]) -> set[int]:
        """Return the factors whose whole variance cannot stand in for that of their disturbance."""
        m, found = len(self.at.factors), set()
        reach = np.eye(m, dtype=bool)
        reach[*np.array(list(self.paths), int).reshape(-1, 2).T] = True
        for _ in range(m.bit_length()):
            reach = reach @ reach
        for key, cell in self.cells.items():
            (matrix, a, b), is_set = key[0], key in freed
            if (matrix == "variance" and not is_set and not self._is_plain(key)) or (
                matrix == "paths" and None in cell.form and not is_set
            ):
                found.add(a)
            elif matrix == "links" and cell.form:
                found |= {c for c, other in ((a, b), (b, a)) if reach[c, other]}
        return found & {effect for effect, _ in self.paths}

    def settle(self) -> tuple[dict[tuple[Node, Node], list[Key]], dict[Node, Key], set[int]]:
        """Return the links between the sets, the variance to fix in each, and `left_variance`."""
        while True:
            if (edges := self._edges()) is None:
                continue
            freed = {key for keys in edges.values() for key in keys}
            left = self.left_variance(freed)
            anchors: dict[Node, Key] = {}
            for g, c in self.nodes:
                key = ("variance", c, -1), g
                if c not in left and (key in freed or self._is_alike(key, left)):
                    anchors.setdefault(self.sets[g, c], key)
            anchors.pop(self.sets[_DATA], None)
            if not (bare := {self.sets[n] for n in self.nodes} - {self.sets[_DATA], *anchors}):
                return edges, anchors, left
            self.sets.merge(bare.pop(), _DATA)

    def _is_alike(self, key: Key, left: set[int]) -> bool:
        """Say whether a variance is free, and equal to nothing but variances of whole factors."""
        form = self.cells[key].form
        peers = self.users.get(next(iter(form), None), []) if len(form) == 1 else []
        return bool(peers) and all(x[0] == "variance" and x[1] not in left for x, _ in peers)

    def _overlaps(self, item_sd: np.ndarray) -> np.ndarray:
        """Return by how much each factor's SD can grow unseen, because others' loadings offset it.

        A growth curve whose times are far from 0 has a level and a slope that nearly cancel.
        """
        m, p = len(self.at.factors), self.at.p
        fixed = np.zeros((p + m, m))
        # The indicators are the items, and then the factors.
        sd = np.append(item_sd, np.ones(m))
        for place, g in (key for key in self.fixed if self._is_loading(key[0])):
            matrix, row, c = place
            indicator = row if matrix == "loadings" else p + row
            fixed[indicator, c] = self.cells[place, g].form[None] / sd[indicator]
        lengths = np.linalg.norm(fixed, axis=0)
        inverse = np.linalg.pinv(fixed / np.where(lengths > 0, lengths, 1))
        return np.maximum(np.linalg.norm(inverse, axis=1), 1)

    def units(self, item_sd: np.ndarray) -> list[float]:
        """Guess each factor's SD in the text's units. Those that share parameters get one guess."""
        m, overlaps = len(self.at.factors), self._overlaps(item_sd)
        alike = DisjointSet(range(m))
        for (_, c), (_, other) in self.tied_sets.items():
            if other >= 0:
                alike.merge(c, other)
        variances, loadings, paths = defaultdict(list), defaultdict(list), []
        for (matrix, row, column), g in self.fixed:
            form = self.cells[(matrix, row, column), g].form
            size = abs(form[None]) / len(form)
            if matrix == "variance":
                variances[alike[row]].append(size)
            elif matrix == "loadings":
                loadings[alike[column]].append(size / item_sd[row] / overlaps[column])
            elif matrix == "paths":
                paths.append((alike[row], alike[column], size / overlaps[column]))
        units = {c: _USUAL_LOADING / np.sqrt(np.mean(np.square(v))) for c, v in loadings.items()}
        units |= {c: np.sqrt(np.mean(v)) for c, v in variances.items()}
        for _ in range(m if paths else 0):
            for effect, cause, size in paths:
                if effect in units:
                    units.setdefault(cause, _USUAL_LOADING * units[effect] / size)
                elif cause in units:
                    units[effect] = units[cause] * size / _USUAL_LOADING
        return [float(units.get(alike[c], 1.0)) for c in range(m)]

    def setters(self, edges: dict[tuple[Node, Node], list[Key]]) -> list[Setter]:
        """Return a setter for each set, after that of the set from which it has its scale."""
        members, neighbours = defaultdict(list), defaultdict(list)
        for node in self.nodes:
            members[self.sets[node]].append(node)
        for (effect, cause), (key, *_) in edges.items():
            neighbours[effect].append((cause, key, -1))
            neighbours[cause].append((effect, key, 2 if key[0][0] == "variance" else 1))
        reached, setters = {self.sets[_DATA]}, []
        for known in (queue := [self.sets[_DATA]]):
            for node, (place, g), power in neighbours[known]:
                if node not in reached:
                    value = self.cells[place, g].form[None]
                    setters.append(Setter(members[node], g, place, value, power))
                    reached.add(node)
                    queue.append(node)
        return setters


def rescale(cells: Cells, at: Addresses, item_sd: np.ndarray) -> Rescaling:
    """Change the cells' forms in place. A variance that is fixed anew is its unit squared."""
    scaler = _Scaler(cells, at)
    edges, anchors, left = scaler.settle()
    scales = Rescaling(scaler.units(item_sd), scaler.setters(edges), sorted(left))
    for i, keys in enumerate(edges.values()):
        for key in keys:
            cells[key].form = {("scale", i): cells[key].form[None]}
    users = users_of(cells)
    for key in anchors.values():
        ((name, weight),) = cells[key].form.items()
        value = scales.units[key[0][1]] ** 2 / weight
        for cell in (cells[user] for user in users[name]):
            cell.form = {None: cell.form[name] * value}
    return scales


def per_unit(place: Place, units: list[float], item_units: np.ndarray) -> float:
    """Return what takes a cell from the text's units to those of `Tied`."""
    matrix, row, column = place
    match matrix:
        case "loadings":
            return item_units[row] * units[column]
        case "paths":
            return units[column] / units[row]
        case "links" | "variance":
            return 1 / (units[row] * units[max(row, column)])
        case "effects":
            return (
                item_units[column]
                if column < len(item_units)
                else 1 / units[column - len(item_units)]
            )
    return item_units[row] * item_units[max(row, column)]
