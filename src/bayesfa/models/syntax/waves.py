"""`waves=`: the same construct at several times, whose items are matched by position."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from bayesfa.core.errors import DataError
from bayesfa.core.formats import listed
from bayesfa.core.table import Background, Table
from bayesfa.models.estimands import Place
from bayesfa.models.layout import lay_out
from bayesfa.models.parts import Design, Factors, Gaussian, Noise, Parts, Pattern, Probit
from bayesfa.models.syntax.cast import Cast
from bayesfa.models.syntax.formulas import Statement
from bayesfa.models.syntax.parameter_table import Addresses, Cell, Cells, usual_cells

# For each construct, the indicators of each of its factors, in order of time.
Waves = dict[str, dict[str, list[str]]]
_KINDS = {
    "loadings": "loadings",
    "effects": "intercepts",
    "noise": "noise",
    "thresholds": "thresholds",
}
_EXAMPLE = "{'anxiety': ['anxiety1', 'anxiety2']}"


def read_waves(given: Any, statements: Sequence[Statement]) -> Waves:
    """Check the user's waves against the factors of a model."""
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not given:
        raise TypeError(f"waves must be a dict such as {_EXAMPLE}, not {given!r}.")
    indicators: dict[str, dict[str, None]] = {}
    for s in (s for s in statements if s.operator == "=~"):
        indicators.setdefault(s.left, {})[s.right] = None
    waves, used = {}, []
    for construct, factors in given.items():
        if not isinstance(factors, list | tuple | np.ndarray) or len(factors) < 2:
            raise TypeError(
                f"waves needs a list of two or more factors for {construct!r}: {_EXAMPLE}."
            )
        for name in map(str, factors):
            if name not in indicators:
                raise DataError(
                    f"waves names {name!r}, and the factors are {listed(list(indicators), 30)}."
                )
            if name in used:
                raise DataError(f"waves names the factor {name!r} twice. Name each once.")
            used.append(name)
        waves[str(construct)] = own = {name: list(indicators[name]) for name in map(str, factors)}
        _check_construct(own, set(indicators))
    return waves


def _check_construct(own: dict[str, list[str]], factors: set[str]) -> None:
    if min(map(len, own.values())) < 2:
        raise DataError(
            "Each wave needs two items or more. For one measure at several times, write a growth "
            "curve, or paths among its columns."
        )
    if len({len(items) for items in own.values()}) > 1:
        counts = [f"{name} has {len(items)}" for name, items in own.items()]
        raise DataError(
            f"The items of waves are matched by position, so each needs as many: {listed(counts)}. "
            "For an item that one wave lacks, tie the others by labels in the text instead."
        )
    every = [item for items in own.values() for item in items]
    if odd := [item for item in every if item in factors or every.count(item) > 1]:
        raise DataError(
            f"Each wave needs columns of its own as its items, and {odd[0]!r} is not that. Name "
            "first-order factors in waves, and tie higher loadings by labels in the text."
        )


def repeats(waves: Waves) -> Iterator[tuple[str, ...]]:
    """Yield the columns that hold one item at all waves."""
    return (names for own in waves.values() for names in zip(*own.values(), strict=True))


def residuals_over_time(waves: Waves, statements: Sequence[Statement]) -> list[Statement]:
    """Return a covariance of each item's residuals at any two waves, unless the text has one."""
    stated = {frozenset((s.left, s.right)) for s in statements if s.operator == "~~"}
    lines = {s.right: s.line for s in statements}
    pairs = {frozenset(pair): pair for names in repeats(waves) for pair in combinations(names, 2)}
    return [Statement(lines[b], a, "~~", b) for key, (a, b) in pairs.items() if key not in stated]


def on_common_categories(table: Table, waves: Waves, cast: Cast, items: Mapping[str, int]) -> Table:
    """Return the table with one kind, and one list of categories, for each item at all waves."""
    for names in repeats(waves):
        at = [items[name] for name in names]
        if odd := [x for x in names if x in cast.observed or items[x] in table.skewed]:
            raise DataError(
                f"{odd[0]!r} cannot be an item of waves, since it is skewed, is a cause, or "
                "covaries with a factor. Leave out waves=, and tie the items by labels in the text."
            )
        if len({(j in table.categories, j in table.counts) for j in at}) > 1:
            raise DataError(
                f"{listed(names)} are one item at different waves, and are not of one kind. Name "
                "all of them in ordinal= or counts=, or none."
            )
        if at[0] in table.categories:
            table = _recoded(table, at)
    return table


def _recoded(table: Table, at: list[int]) -> Table:
    """Give some ordinal items all the categories that any of them has."""
    each = [table.categories[j] for j in at]
    common, every = max(each, key=len), {label for labels in each for label in labels}
    if not any(isinstance(label, str) for label in every):
        common = common if every <= set(common) else sorted(every)
    if any([label for label in common if label in labels] != labels for labels in each):
        raise DataError(
            f"{listed(table.items[at].tolist())} are one item at different waves, and their "
            "categories differ. Code them as the same numbers."
        )
    values = table.require_rows("An ordinal item").copy()
    for j, labels in zip(at, each, strict=True):
        seen = ~np.isnan(values[:, j])
        values[seen, j] = np.array([common.index(x) for x in labels])[values[seen, j].astype(int)]
    return replace(table, values=values, categories=table.categories | dict.fromkeys(at, common))


def _as_groups(at: Addresses, columns: np.ndarray) -> tuple[Cells, Table]:
    """Return the usual cells of one construct, with each wave of each group as a group."""
    table, n, size = at.table, len(at.order), columns.shape[1]
    labels = list(range(len(columns) * n))
    categories = {i: table.categories[j] for i, j in enumerate(columns[0]) if j in table.categories}
    # One row in each group says that it saw every item.
    rows = np.arange(len(labels))
    stacked = Table(
        np.arange(size), np.zeros((len(rows), size)), rows, rows, categories, group=rows
    )
    stacked = replace(stacked, background=Background(labels))
    design = Design(groups=labels, invariance=at.design.invariance, anchor=at.design.anchor)
    response = Probit() if categories else Gaussian()
    parts = Parts(Pattern(1, {"f": list(range(size))}), Factors(), Noise(), design, response)
    structure = lay_out(parts, stacked, (np.zeros(size), np.ones(size)), {})
    return usual_cells(structure, stacked), stacked


def _real_place(
    place: Place, items: np.ndarray, factor: int, at: Addresses, stacked: Table
) -> tuple[Place, int]:
    """Return where a place of `_as_groups` lies at one wave, and its item or -1."""
    matrix, row, column = place
    if matrix == "thresholds":
        position = stacked.threshold_items[row]
        first = np.searchsorted(at.table.threshold_items, items[position])
        row = int(first + row - np.searchsorted(stacked.threshold_items, position))
        return (matrix, row, -1), int(items[position])
    if matrix == "effects":
        item = int(items[column]) if column < len(items) else -1
        return (matrix, 0, item if item >= 0 else at.p + factor), item
    return (matrix, int(items[row]), factor if matrix == "loadings" else -1), int(items[row])


def share_over_time(cells: Cells, waves: Waves, at: Addresses) -> None:
    """Make the waves share what the level lets groups share, but for what the text settles."""
    for construct, own in waves.items():
        columns = np.array([[at.items[name] for name in names] for names in own.values()])
        factors, (usual, stacked) = [at.factors[name] for name in own], _as_groups(at, columns)
        for (place, wave_and_group), shared in usual.items():
            if (kind := _KINDS.get(place[0])) is None:
                continue
            wave, g = divmod(wave_and_group, len(at.order))
            real, item = _real_place(place, columns[wave], factors[wave], at, stacked)
            if (cell := cells.get((real, g))) is None or cell.is_stated:
                continue
            # A first loading keeps its value. Whatever else the text names without one is free.
            value = cell.value if cell.marker else None
            is_freed = cell.line is not None and shared.value is not None
            if is_freed or _is_exempt(at, kind, item, columns, wave, g):
                cells[real, g] = replace(cell, parameter=(real, g), value=value)
            else:
                value = value if cell.marker else shared.value
                parameter = construct, shared.parameter
                cells[real, g] = Cell(parameter, value, marker=cell.marker, is_spare=cell.is_spare)


def _is_exempt(at: Addresses, kind: str, item: int, columns: np.ndarray, wave: int, g: int) -> bool:
    """Say whether `free=` names an item. If it does so at all waves, the first stays as it is."""
    exempt = at.sharing.exempt(kind)
    if item < 0 or not exempt[item]:
        return False
    everywhere = exempt[columns[:, np.flatnonzero(columns[wave] == item)[0]]].all()
    return not (everywhere and wave == 0 and g == at.design.anchor)
