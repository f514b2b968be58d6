"""The ties of a model: those cells of its table that differ from the usual layout."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from math import isclose

import numpy as np

from bayesfa.models.estimands import Place
from bayesfa.models.layout.ties import Tied
from bayesfa.models.parts import NO_VARIANCE, UNIT_NOISE
from bayesfa.models.syntax.formulas import Line
from bayesfa.models.syntax.parameter_table import Addresses, Cells, Form, Key
from bayesfa.models.syntax.rescaling import Rescaling, per_unit, users_of

# A standardised cell beyond this size cannot describe the rows, and the arithmetic would fail.
_LARGEST = 1e4
_VARIANCES = ("noise", "variance")


class TieFinder:
    """Compares rescaled `cells` with the `usual` forms. `item_sd` are in the data's units."""

    def __init__(
        self,
        cells: Cells,
        usual: Mapping[Key, Form],
        at: Addresses,
        scales: Rescaling,
        item_sd: np.ndarray,
    ) -> None:
        self.cells, self.usual, self.at, self.scales = cells, usual, at, scales
        self.item_sd, self.users, self.groups = item_sd, users_of(cells), at.sharing.groups
        self.item_units = np.where(at.table.is_ordinal, UNIT_NOISE**0.5, 1.0)
        self.usual_users: dict[Hashable, set[Key]] = defaultdict(set)
        for key, form in usual.items():
            self.usual_users[next(iter(form))].add(key)

    def form(self, key: Key) -> Form:
        """Return a cell in the units of a tie."""
        place, form = key[0], self.cells[key].form if key in self.cells else {}
        if place[0] == "thresholds":
            return {x: w * UNIT_NOISE**0.5 if x is None else w for x, w in form.items()}
        unit = per_unit(place, self.scales.units, self.item_units)
        form = {name: weight * unit for name, weight in form.items()}
        if place[0] in _VARIANCES and not form.keys() - {None} and form.get(None, 0) >= 0:
            whole = self.item_sd[place[1]] ** 2 if place[0] == "noise" else 1.0
            return {None: max(form.get(None, 0), NO_VARIANCE * whole)}
        return form

    def line(self, keys: list[Key]) -> Line:
        """Return the last line that speaks of these cells, or else the text's first."""
        lines = [line for key in keys if key in self.cells and (line := self.cells[key].line)]
        return max(lines, default=self.at.cast.statements[0].line)

    def _is_usual(self, key: Key) -> bool:
        form, usual = self.form(key), self.usual.get(key, {})
        if form.keys() <= {None} or usual.keys() <= {None}:
            # An intercept of 0 in the data's units is not that of the standardised item.
            return form.keys() == usual.keys() and isclose(form.get(None, 0), usual.get(None, 0))
        (name, weight), *others = form.items()
        if others or set(self.users[name]) != self.usual_users[next(iter(usual))]:
            return False
        return all(np.isclose(self.form(peer)[name], weight) for peer in self.users[name])

    def item_of(self, place: Place) -> set[int]:
        """Return the items whose units a cell has."""
        matrix, row, column = place
        if matrix == "thresholds":
            return {int(self.at.table.threshold_items[row])}
        own = {"loadings": {row}, "noise": {row}, "pairs": {row, column}, "effects": {column}}
        return {j for j in own.get(matrix, ()) if j < self.at.p}

    def _binds(self, key: Key) -> bool:
        """Say whether a cell is fixed at other than 0, or equal to one of another item."""
        form, items = self.form(key), self.item_of(key[0])
        peers = (peer for name in form.keys() - {None} for peer in self.users[name])
        is_alone = all(self.item_of(place) == items for place, _ in peers)
        return None in form or not is_alone

    def _has_usual_units(self, item: int, places: set[Place]) -> bool:
        """Say whether an ordinal item's noise can stay free, as the unit of its response."""
        own = [place for place in places if item in self.item_of(place) and place[0] != "noise"]
        if any(self._binds((place, g)) for place in own for g in self.groups):
            return False
        # The item's component between clusters has the same unit, and is no ordinal item.
        if self.at.design.levels and self.cells[("noise", item, -1), 0].line:
            return False
        keys = [(("noise", item, -1), g) for g in self.groups]
        fixed = [key for key in keys if self.cells[key].form.keys() <= {None}]
        free = [key for key in keys if key not in fixed]
        if not all(map(self._is_usual, free)) or any(
            self.cells[key].form != {None: 1} for key in fixed
        ):
            return False
        # The layout has one unit for all groups that share anything, and else one for each.
        first = "thresholds", int(np.searchsorted(self.at.table.threshold_items, item)), -1
        n_units = len(self.groups) if self._shares_nothing(item) else 1
        is_joined = n_units > 1 and any(
            len(self.users[x]) > 1
            for place in own
            for g in self.groups
            for x in self.form((place, g))
        )
        entries = {next(iter(self.usual[key])) for key in fixed}
        return len(entries) == n_units and not is_joined and first not in places

    def _shares_nothing(self, item: int) -> bool:
        """Say whether the usual layout leaves each parameter of an item to one group."""
        own = (x for x in self.usual_users.values() if all(self.item_of(p) == {item} for p, _ in x))
        return all(len({g for _, g in keys}) == 1 for keys in own)

    def _is_settled(self, key: Key) -> bool:
        """Say whether the text says how a cell compares with its peers, which bars a search."""
        if (cell := self.cells.get(key)) is None or len(cell.form) != 1 or None in cell.form:
            return True
        peers = [self.cells[peer] for peer in self.users[next(iter(cell.form))]]
        is_scale = all(peer.marker and not peer.labels for peer in peers)
        sets_scale = (
            cell.value is not None and len({x for x, _ in self.users[next(iter(cell.form))]}) == 1
        )
        if is_scale or (sets_scale and not cell.labels):
            return False
        return len(peers) == 1 or any(peer.is_stated for peer in peers)

    def _bars_search(self, place: Place) -> bool:
        """Say whether the text settles a cell from which a search would let groups depart."""
        is_searched = place[0] in ("loadings", "thresholds") or place[:2] == ("effects", 0)
        if not (self.at.design.searches and self.at.design.groups and is_searched):
            return False
        cells = (self.cells[place, g] for g in self.groups if (place, g) in self.cells)
        is_stated = any(cell.is_stated for cell in cells) and bool(self.item_of(place))
        return is_stated and self._is_settled((place, self.groups[-1]))

    def _places(self) -> list[Place]:
        """Return the places that need ties."""
        every = dict.fromkeys(place for place, _ in (*self.cells, *self.usual))
        units = {x for x in every if x[0] == "noise" and x[1] in self.at.table.categories}
        places = {
            place
            for place in every.keys() - units
            if not all(self._is_usual((place, g)) for g in self.groups)
            or self._bars_search(place)
            # Covariances add up over two levels, and correlations do not.
            or (place[0] == "pairs" and self.at.design.levels)
            or (place[0] == "paths" and not self._is_standardised(place))
        }
        places |= {place for place in units if not self._has_usual_units(place[1], places)}
        return [place for place in every if place in places]

    def _is_standardised(self, path: Place) -> bool:
        """Say whether a path is the only one into a factor, and both its ends have variance 1."""
        anchor, (_, effect, cause) = self.groups[0], path
        n_causes = sum(
            (("paths", effect, c), anchor) in self.cells for c in range(len(self.at.factors))
        )
        ends = [self.form((("variance", c, -1), anchor)) for c in (effect, cause)]
        is_whole = not {effect, cause} & set(self.scales.left_variance)
        return n_causes == 1 and is_whole and all(np.isclose(x.get(None, 0), 1) for x in ends)

    def _name(self, parameter: Hashable) -> str:
        """Return a parameter's label, or else the formula and the group of its first cell."""
        keys = self.users[parameter]
        (place, g), sharing = min(keys, key=lambda key: len(self.cells[key].form)), self.at.sharing
        cell, is_own = self.cells[place, g], len({group for _, group in keys}) == 1
        if cell.labels and cell.value is None and len(keys) > 1:
            return cell.labels[0]
        return self.at.formula(place) + (sharing.suffix(g) if is_own else "")

    def ties(self) -> list[Tied]:
        """Return the ties of every group at each place that needs any."""
        ties, names = [], dict[Hashable, str]()
        for place in self._places():
            for g in sorted(self.groups):
                form, may_depart = self.form((place, g)), not self._is_settled((place, g))
                self._check(place, g, form)
                for parameter, weight in (form or {None: 0.0}).items():
                    if parameter is not None and parameter not in names:
                        name = self._name(parameter)
                        is_new = name not in names.values()
                        names[parameter] = name if is_new else f"{name} ({len(names)})"
                    own = () if parameter is None else (names[parameter],)
                    ties.append(Tied(place[0], g, *place[1:], float(weight), own, may_depart))
        return ties

    def _check(self, place: Place, g: int, form: Form) -> None:
        """Refuse a cell that no sweep can hold."""
        keys = [peer for name in form.keys() - {None} for peer in self.users[name]] or [(place, g)]
        kinds = {"effects" if x[0] == "effects" else x[0] == "thresholds" for x, _ in keys}
        formula = self.at.formula(place)
        if len(kinds) > 1 or len({x[1] == 0 for x, _ in keys if x[0] == "effects"}) > 1:
            others = [self.at.formula(x) for x, _ in keys if x != place]
            raise self.line(keys).error(
                f"{formula} and {others[-1]} are of different kinds, and cannot be tied. Is one "
                "label used for both by mistake?"
            )
        if place[0] in _VARIANCES and (len(form) > 1 or min(form.values()) < 0):
            raise self.line(keys).error(
                f"{formula} is a variance, and could be negative here. It can be fixed at 0 or "
                "more, or be a positive multiple of another parameter."
            )
        is_exact = place[0] == "noise" and not self.cells[place, g].form
        if is_exact and place[1] in self.at.table.categories and self.cells[place, g].line:
            raise self.line(keys).error(
                "An ordinal item's residual is its unit, and cannot have the variance 0. Fix it at "
                "1, or use the item itself in the paths."
            )
        if place[0] == "thresholds" and form.keys() - {None} and list(form.values()) != [1]:
            raise self.line(keys).error("A threshold can only be fixed, or equal to others.")
        sizes = [self.item_sd[j] for j in self.item_of(place)] * (2 if place[0] == "noise" else 1)
        if place[0] == "effects" and place[1]:
            sizes.append(1 / self.at.design.regressor_scale[place[1] - 1])
        if abs(form.get(None, 0)) > _LARGEST * np.prod(sizes) and place[:2] != ("effects", 0):
            raise self.line(keys).error(
                f"{formula} is fixed at over {_LARGEST:g} times what the columns' SDs allow. Fixed "
                "values are in the data's units, so check those."
            )
