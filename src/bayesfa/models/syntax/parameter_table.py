"""A table like lavaan's, with every cell of the model in every group.

It starts from the usual layout, which knows what each level of invariance shares. The text then
adds cells, and fixes, frees or labels some.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bayesfa.core.errors import DataError
from bayesfa.core.table import Table
from bayesfa.data import coding, find_items
from bayesfa.models.estimands import Place
from bayesfa.models.latent_scales import free_units
from bayesfa.models.layout.sharing import Sharing
from bayesfa.models.parts import Design
from bayesfa.models.structure import Structure
from bayesfa.models.syntax.cast import Cast, effect_and_cause, operator_of
from bayesfa.models.syntax.formulas import Line, Statement

# A place and a group.
Key = tuple[Place, int]
# A sum of parameters, each with its weight. That of None is the constant.
Form = dict[Hashable, float]


@dataclass
class Cell:
    """One parameter of the text in one group.

    Cells with the same `parameter` are equal, and one with a `value` is fixed. A `marker` is a
    first loading that nothing but its place fixes. It `is_spare` if the user lets it differ, and
    is then fixed only if its factor needs that. `line` is None for what the text leaves unsaid.
    """

    parameter: Hashable
    value: float | None = None
    labels: tuple[str, ...] = ()
    line: Line | None = None
    marker: bool = False
    is_spare: bool = False
    form: Form = field(default_factory=dict)

    @property
    def is_stated(self) -> bool:
        """Whether the text gave it a label or a value, so that no level of invariance binds it."""
        return bool(self.labels) or (
            self.line is not None and self.value is not None and not self.marker
        )


Cells = dict[Key, Cell]


class Addresses:
    """Finds the place of each name and statement. `order` has the groups as ``c(...)`` has them."""

    def __init__(self, cast: Cast, table: Table, design: Design, order: list[int]) -> None:
        self.cast, self.table, self.design, self.order = cast, table, design, order
        self.p, self.k = table.n_items, len(cast.lower)
        self.items = dict(
            zip(cast.items, find_items(table.items, cast.items, "The model"), strict=True)
        )
        self.factors = {name: c for c, name in enumerate(cast.factors)}
        rules = [rule for rule in design.coding if rule["role"] == "covariates"]
        self.regressors = {
            rule["column"]: [1 + design.regressors.index(x) for x in coding.regressor_names([rule])]
            for rule in rules
        }

    @cached_property
    def sharing(self) -> Sharing:
        """What the level of invariance shares between groups."""
        return Sharing(self.design, self.table)

    def column(self, name: str) -> int:
        """Return a name's column in the effects."""
        return self.p + self.factors[name] if name in self.factors else self.items[name]

    def variance(self, name: str) -> Place:
        """Return the place of what is unexplained in a variable."""
        if name in self.factors:
            return "variance", self.factors[name], -1
        return "noise", self.items[name], -1

    def of(self, s: Statement) -> list[Place]:
        """Return a statement's place. A categorical covariate has one for each further level."""
        match operator_of(s):
            case "~1":
                return [("effects", 0, self.column(s.left))]
            case "|" | "~*~":
                return [self._of_ordinal(s)]
            case "~~" if s.left == s.right:
                return [self.variance(s.left)]
            case "~~":
                matrix, at = (
                    ("links", self.factors) if s.left in self.factors else ("pairs", self.items)
                )
                return [(matrix, min(at[s.left], at[s.right]), max(at[s.left], at[s.right]))]
        effect, cause = effect_and_cause(s)
        if cause not in self.factors:
            return [("effects", d, self.column(effect)) for d in self.regressors[cause]]
        if effect in self.factors:
            return [("paths", self.factors[effect], self.factors[cause])]
        return [("loadings", self.items[effect], self.factors[cause])]

    def _of_ordinal(self, s: Statement) -> Place:
        if (item := self.items.get(s.left)) not in self.table.categories:
            raise s.line.error(
                f"{s.operator} is about an ordinal item, and {s.left!r} is none. Name it in "
                "ordinal=[...], or pass ordinal=True."
            )
        if s.operator == "~*~":
            if s.left != s.right:
                raise s.line.error(f"A scale has one name on both sides: {s.left} ~*~ {s.left}.")
            return self.variance(s.left)
        own = np.flatnonzero(self.table.threshold_items == item)
        found = re.fullmatch(r"t([1-9]\d{0,3})", s.right)
        if not found or int(found[1]) > len(own):
            raise s.line.error(
                f"{s.left!r} has {len(own) + 1} categories in these rows, so its thresholds are t1 "
                f"to t{len(own)}."
            )
        return "thresholds", int(own[int(found[1]) - 1]), -1

    def formula(self, place: Place) -> str:
        """Return a place's name in lavaan's syntax."""
        return self._stated.get(place) or self._unstated(place)

    @cached_property
    def _stated(self) -> dict[Place, str]:
        own = self.cast.of("=~", "~", "~~", "|")
        # A slope has its regressor's name, which for a category says which one it is.
        return {self.of(s)[0]: s.formula for s in own if s.right not in self.cast.covariates}

    def _unstated(self, place: Place) -> str:
        (matrix, row, column), names = place, [*map(str, self.table.items), *self.cast.factors]
        if matrix == "effects":
            return f"{names[column]} ~ {self.design.regressors[row - 1] if row else 1}"
        if matrix == "thresholds":
            item = self.table.threshold_items[row]
            return f"{names[item]} | t{1 + row - np.searchsorted(self.table.threshold_items, item)}"
        first = names[row + self.p * (matrix in ("variance", "links", "paths"))]
        if matrix in ("loadings", "paths"):
            return f"{names[self.p + column]} =~ {first}"
        return f"{first} ~~ {first if column < 0 else names[column + self.p * (matrix == 'links')]}"


def usual_forms(structure: Structure) -> dict[Key, Form]:
    """Return what the layout puts in each cell, but for the candidates of a search."""
    forms: dict[Key, Form] = {}
    for matrix, fills in structure.fills.items():
        for fill in fills if matrix != "total_variance" else ():
            variable, entries = fill.factors[0] if fill.factors else (None, fill.cells)
            if variable and structure.variables[variable].gates:
                continue
            group, row, *others = structure.index(matrix, fill)
            column = others[0] if others else np.full_like(row, -1)
            if matrix == "pairs":
                row, column = np.take(structure.paired, row), np.take(structure.paired, column)
            fields = (array.tolist() for array in (group, row, column, entries, fill.weights))
            for g, a, b, entry, weight in zip(*fields, strict=True):
                if matrix not in ("pairs", "links") or a < b:
                    forms[(matrix, a, b), g] = {variable and (variable, entry): weight}
    return forms


def usual_cells(structure: Structure, table: Table) -> Cells:
    """Return the cells of the layout as lavaan has them, before anything sets a factor's scale."""
    cells = {key: Cell(next(iter(form)) or key) for key, form in usual_forms(structure).items()}
    unit_of, seen = free_units(structure).of, set()
    for j in np.flatnonzero(table.is_ordinal).tolist():
        for g in (g for frame in structure.frames for g in frame):
            key = ("effects", 0, j), g
            cells.setdefault(key, Cell(key, 0.0))
            # The first of the responses that have one unit sets it.
            if unit_of[g, j] not in seen:
                cells[("noise", j, -1), g].value = 1.0
                seen.add(unit_of[g, j])
    for g, c in np.ndindex(structure.shapes["variance"]):
        key = ("effects", 0, table.n_items + c), g
        cells.setdefault(key, Cell(key, 0.0))
    return cells


def _by_cell(at: Addresses) -> dict[Key, Statement]:
    """Return one statement for each cell. ``NA*x1 + a*x1`` is how one gets two modifiers."""
    merged: dict[Key, Statement] = {}
    for s in at.cast.statements:
        if s.n_groups not in (1, len(at.order)):
            has = f"{len(at.order)} groups" if len(at.order) > 1 else "no groups. Pass group="
            raise s.line.error(f"c(...) has {s.n_groups} entries, and the model has {has}.")
        places = at.of(s)
        if len(places) > 1 and s.value:
            raise s.line.error(
                f"{s.right!r} has several levels, so one number cannot be its slope."
            )
        for i, place in enumerate(places):
            own = s._replace(labels=tuple(f"{x}[{i + 1}]" for x in s.labels)) if places[1:] else s
            for g in at.order if s.n_groups == 1 else [at.order[s.group]]:
                merged[place, g] = _merged(merged[place, g], own) if (place, g) in merged else own
    return merged


def _merged(old: Statement, new: Statement) -> Statement:
    if {old.operator, new.operator} == {"=~", "~"}:
        raise new.line.error(f"{old.formula} is the same path. Write it once.")
    if new.operator == "=~" and new[4:] == old[4:]:
        raise new.line.error(f"{new.left!r} names {new.right!r} twice. Name it once.")
    values, freed = {old.value, new.value} - {None}, old.freed or new.freed
    if values and any(s.value is None and not s.labels and s.start is None for s in (old, new)):
        raise new.line.error(f"{new.formula} is both free and fixed. Keep one.")
    if len(values) > 1 or (values and freed):
        raise new.line.error(f"{new.formula} is given two values. Keep one.")
    return old._replace(
        value=next(iter(values), None),
        freed=freed,
        labels=old.labels + new.labels,
        start=new.start if old.start is None else old.start,
    )


def _add_stand_ins(cells: Cells, at: Addresses, has_origin: bool) -> None:
    """Make each observed factor equal to its column, and hand it that column's own parameters."""
    for name in at.cast.observed:
        j, c = at.items[name], at.factors[name]
        for g in at.order:
            noise, intercept, mean = ("noise", j, -1), ("effects", 0, j), ("effects", 0, at.p + c)
            cells[("variance", c, -1), g], cells[noise, g] = cells[noise, g], Cell((noise, g), 0.0)
            cells[("loadings", j, c), g] = Cell(("stand-in", c), 1.0, marker=True)
            cells[mean, g] = Cell((mean, g), 0.0)
            if name in at.cast.given:
                # No level of invariance binds a covariate.
                own = [key for key in ((("variance", c, -1), g), (intercept, g)) if key in cells]
                cells |= {key: Cell(("given", key)) for key in own}
            if has_origin and (intercept, g) in cells:
                # A search cannot follow an intercept along paths, so each group has its own.
                is_own = at.design.searches and j not in at.table.categories
                cells[mean, g] = Cell((mean, g)) if is_own else cells[intercept, g]
                cells[intercept, g] = Cell((intercept, g), 0.0)


def _single_indicators(cast: Cast) -> Iterator[str]:
    """Yield the indicators that are their factor's only one, and no other factor's."""
    pairs = {(s.left, s.right) for s in cast.of("=~")}
    n_indicators, n_factors = (Counter(pair[side] for pair in pairs) for side in (0, 1))
    return (name for factor, name in pairs if n_indicators[factor] == n_factors[name] == 1)


def _loading(s: Statement, key: Key, is_first: bool, at: Addresses) -> tuple[Cell, Cell]:
    """Return the cell of a loading as it is stated, and as the level alone would have it."""
    is_exempt = s.right in at.items and bool(at.sharing.exempt("loadings")[at.items[s.right]])
    cell = Cell(key, s.value, s.labels, s.line, marker=is_first and s.value is None and not s.freed)
    cell.is_spare = cell.marker and is_exempt and not s.labels
    if cell.marker and not cell.is_spare:
        cell.value = s.start or 1.0
    return cell, Cell(key[0] if at.sharing.one_frame and not is_exempt else key)


def stated_cells(usual: Cells, at: Addresses, *, has_origin: bool) -> Cells:
    """Return the usual cells, changed as the text says."""
    cells, firsts = dict(usual), {s.left: s.right for s in reversed(at.cast.of("=~"))}
    _check_single_indicators(at)
    _add_stand_ins(cells, at, has_origin)
    for name in set(_single_indicators(at.cast)):
        cells |= {(at.variance(name), g): Cell((name, g), 0.0) for g in at.order}
    values: dict[Place, float] = {}
    for key, s in _by_cell(at).items():
        cell, before = Cell(key, s.value, s.labels, s.line), cells.get(key, Cell(key))
        if s.operator == "=~":
            cell, by_level = _loading(s, key, firsts[s.left] == s.right, at)
            before = cells.get(key, by_level) if key[0][0] == "loadings" else by_level
        elif s.left == s.right and at.items.get(s.left) in at.table.categories and not s.freed:
            # Only NA* frees the unit of an ordinal item.
            cell.value = before.value if s.value is None else s.value
        # As in lavaan, the level binds a cell without a label, even to another group's value.
        agrees = cell.value is None or values.setdefault(key[0], cell.value) == cell.value
        if agrees and not s.labels and before.value is None and operator_of(s) != "~":
            cell.parameter = before.parameter
        cells[key] = cell
    _free_higher_means(cells, at)
    return cells


def _free_higher_means(cells: Cells, at: Addresses) -> None:
    """Let a higher factor's mean differ by group, unless the means of its effects could take it."""
    if "intercepts" not in at.sharing.shared or at.design.searches:
        return
    for effect, cause in map(effect_and_cause, at.cast.of("=~", "~")):
        for g in at.sharing.groups[1:] if cause in at.cast.higher else ():
            key, below = ((("effects", 0, at.column(name)), g) for name in (cause, effect))
            is_bound = effect in at.cast.observed or cells[below].is_stated
            if is_bound and cells[key].line is None:
                cells[key] = Cell(key)


def _check_single_indicators(at: Addresses) -> None:
    """Refuse an ordinal item that is a factor's only one, which lavaan cannot fit either."""
    by_factor = defaultdict(list)
    for s in at.cast.of("=~"):
        by_factor[s.left].append(s)
    for s, *others in by_factor.values():
        if at.items.get(s.right) in at.table.categories and all(x.right == s.right for x in others):
            raise s.line.error(
                f"An ordinal item cannot be a factor's only one. Write {s.right} in place of "
                f"{s.left}: its latent response then takes part in the paths.",
                DataError,
            )
