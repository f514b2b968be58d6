"""What a model's text says of its groups.

To lavaan, a label or a fixed value holds in every group, and whatever has neither is each group's
own. A line is either given that meaning here, or refused.
"""

from collections.abc import Sequence
from dataclasses import replace

from bayesfa.core.table import Table
from bayesfa.data import find_items
from bayesfa.models import parts
from bayesfa.models.syntax import Statement

_LABEL = "With group=, a label makes a parameter equal in all groups"


def _check_unlabelled(s: Statement, factors: Sequence[str], level: str) -> None:
    if s.operator == "~" and s.right != "1" and s.value is None and not s.labelled:
        raise s.line.error(
            "With group=, lavaan gives each group its own slope, which is not supported. To share "
            f"the slope, give it a label of its own, as in {s.left} ~ b1*{s.right}, or name the "
            "column in covariates= instead."
        )
    is_variance = s.operator == "~~" and s.left == s.right and s.left in factors
    if is_variance and s.value is not None and level != "configural":
        raise s.line.error(
            "With group=, lavaan fixes this variance in every group, which is not supported where "
            "the groups share their loadings. Remove the line and any NA*, so that the first "
            "loading sets the scale. Each group then has its own variance."
        )


def _item_kind(s: Statement, table: Table, items: Sequence[str]) -> str:
    """Return what a label on other than a loading or a slope makes equal."""
    if s.left not in items or (s.operator == "~~" and s.left != s.right):
        raise s.line.error(
            f"{_LABEL}. That is supported for loadings, slopes, intercepts and the items' residual "
            "variances, but not here. Without the label, each group has its own."
        )
    if find_items(table.items, s.left, "The model")[0] in table.categories:
        raise s.line.error(
            f"{_LABEL}, and an ordinal item has neither an intercept nor a variance in the data's "
            "units. Say what the groups share with invariance= and free=."
        )
    return "intercepts" if s.operator == "~" else "noise"


def with_equalities(
    design: parts.Conditional,
    statements: Sequence[Statement],
    loadings: parts.Pattern,
    table: Table,
) -> parts.Conditional:
    """Return the design with what these resolved statements make equal in all groups."""
    factors = [s.left for s in statements if s.operator == "=~"]
    items = [s.right for s in statements if s.operator == "=~" and s.right not in factors]
    names, level = list(loadings.pattern), design.invariance
    cells = {(j, c) for j, c, *_ in getattr(loadings, "ties", ())}
    equal: dict[str, list[int]] = {}
    for s in statements:
        _check_unlabelled(s, factors, level)
        is_slope = s.operator == "~" and s.right != "1"
        if not s.labelled or is_slope or s.value == 0:
            continue
        if s.operator == "=~" and level == "configural":
            if s.value is None:
                raise s.line.error(
                    f"{_LABEL}, and a configural model shares no loading. Choose invariance="
                    "'metric', with free={'loadings': [...]} for the items that may differ."
                )
            continue
        if s.operator == "=~" and s.right in factors:
            continue
        kind = "loadings" if s.operator == "=~" else _item_kind(s, table, items)
        item = s.right if kind == "loadings" else s.left
        j = find_items(table.items, item, "The model")[0]
        if j in design.exempt.get(kind, ()):
            raise s.line.error(f"{_LABEL}, and free= lets it differ. Drop one of the two.")
        if kind == "loadings":
            cells.add((j, names.index(s.left)))
        else:
            equal.setdefault(kind, []).append(j)
    # What the level shares for certain needs no record.
    if level in ("scalar", "strict"):
        equal.pop("intercepts", None)
    if level == "strict":
        equal.pop("noise", None)
    searched = sorted(cells) if level == "search" else []
    return replace(design, equal_loadings=searched, equal_items=equal)
