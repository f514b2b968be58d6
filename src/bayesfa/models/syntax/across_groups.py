"""What a model's text says of its groups.

To lavaan, a label or a fixed value holds in every group, and whatever has neither is each group's
own. A line is either given that meaning here, or refused.
"""

from collections.abc import Collection
from dataclasses import replace

from bayesfa.core.table import Table
from bayesfa.data import find_items
from bayesfa.models.parts import Design, Pattern
from bayesfa.models.syntax.parameter_table import Cell, ParameterTable

_LABEL = "With group=, a label makes a parameter equal in all groups"


def _check_unlabelled(cell: Cell, level: str) -> None:
    if cell.matrix == "effects" and cell.value is None and not cell.labelled:
        raise cell.line.error(
            "With group=, lavaan gives each group its own slope, which is not supported. To share "
            f"the slope, give it a label of its own, as in {cell.row} ~ b1*{cell.column}, or name "
            "the column in covariates= instead."
        )
    if cell.is_variance and cell.value is not None and level != "configural":
        raise cell.line.error(
            "With group=, lavaan fixes this variance in every group, which is not supported where "
            "the groups share their loadings. Remove the line and any NA*, so that the first "
            "loading sets the scale. Each group then has its own variance."
        )


def _labelled_kind(cell: Cell, items: Collection[str], level: str) -> str | None:
    """Return which parameter of an item a label makes equal. None if that needs no record."""
    if cell.matrix == "effects" or cell.value == 0:
        return None
    if cell.measures and level == "configural" and cell.value is None:
        raise cell.line.error(
            f"{_LABEL}, and a configural model shares no loading. Choose invariance='metric', "
            "with free={'loadings': [...]} for the items that may differ."
        )
    if cell.measures:
        return "loadings" if cell.matrix == "loadings" and level != "configural" else None
    if cell.row not in items or not (cell.is_variance or cell.matrix == "intercepts"):
        raise cell.line.error(
            f"{_LABEL}. That is supported for loadings, slopes, intercepts and the items' residual "
            "variances, but not here. Without the label, each group has its own."
        )
    return "noise" if cell.is_variance else "intercepts"


def with_equalities(
    design: Design, text: ParameterTable, loadings: Pattern, table: Table
) -> Design:
    """Return the design with what the text makes equal in all groups."""
    names, level, items = list(loadings.pattern), design.invariance, text.items
    cells = {(j, c) for j, c, *_ in loadings.ties}
    equal: dict[str, list[int]] = {}
    for cell in text.cells:
        _check_unlabelled(cell, level)
        if not cell.labelled or not (kind := _labelled_kind(cell, items, level)):
            continue
        j = find_items(table.items, cell.row, "The model")[0]
        if j in design.exempt.get(kind, ()):
            raise cell.line.error(f"{_LABEL}, and free= lets it differ. Drop one of the two.")
        if kind == "loadings":
            cells.add((j, names.index(cell.column)))
        elif j in table.categories:
            raise cell.line.error(
                f"{_LABEL}, and an ordinal item has neither an intercept nor a variance in the "
                "data's units. Say what the groups share with invariance= and free=."
            )
        elif level != "strict" and (kind, level) != ("intercepts", "scalar"):
            equal.setdefault(kind, []).append(j)
    return replace(
        design, equal_loadings=sorted(cells) if design.searches else [], equal_items=equal
    )
