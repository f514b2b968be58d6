"""A fit with groups, seen as one ordinary fit for each, and what refuses wholes or views."""

from collections.abc import Iterable, Iterator
from typing import Any

import xarray as xr

from bayesfa.core.formats import listed
from bayesfa.core.saved import (
    SHOWN,
    SHOWN_LEVEL,
    groups_of,
    levels_in,
    make_tree,
    reading_of,
    settings_of,
)

# The node of a view that keeps the reference group's draws.
_REFERENCE = "reference_group"


def group_labels(fit: xr.DataTree) -> list[Any]:
    """Return the labels of a fit's groups. A fit without groups, or a view of one, has none."""
    if SHOWN in settings_of(fit) or not reading_of(fit).has_groups:
        return []
    return groups_of(fit)["posterior"].indexes["group"].tolist()


def has_levels(fit: xr.DataTree) -> bool:
    """Say whether a fit is of two levels, and not the view of one."""
    settings = settings_of(fit)
    return bool(levels_in(settings)) and SHOWN_LEVEL not in settings


def refuse_levels(fit: xr.DataTree, purpose: str, reason: str) -> None:
    """Refuse a fit of two levels, or its view of one."""
    if levels_in(settings_of(fit)):
        raise ValueError(f"{purpose} does not take a two-level fit: {reason}")


def require_one_level(fit: xr.DataTree) -> None:
    """Refuse a fit of two levels, but not its view of one."""
    if has_levels(fit):
        raise ValueError(
            "This fit has two levels, and this result is of one at a time. Pass "
            "bayesfa.select_level(fit, 'within'), or 'between'."
        )


def require_one_group(fit: xr.DataTree) -> None:
    """Refuse a fit in which each group or level has its own loadings."""
    require_one_level(fit)
    if labels := group_labels(fit):
        raise ValueError(
            f"This fit has groups ({listed(labels)}), and this result is of one group at a time. "
            f"Pass bayesfa.select_group(fit, {labels[0]!r})."
        )


def require_all_groups(fit: xr.DataTree, purpose: str) -> None:
    """Refuse a view of one group or level."""
    if SHOWN_LEVEL in settings_of(fit):
        raise ValueError(
            f"{purpose} concerns both levels together, and this is one of them from select_level. "
            "Pass the whole fit."
        )
    if SHOWN in settings_of(fit):
        raise ValueError(
            f"{purpose} concerns all groups together, and this is one of them from select_group. "
            "Pass the whole fit."
        )


def shown_label(fit: xr.DataTree) -> Any:
    """Return the label of the group that a view shows, or None."""
    return groups_of(fit)["posterior"]["group"].item() if SHOWN in settings_of(fit) else None


def _views(fit: xr.DataTree, positions: Iterable[int]) -> Iterator[xr.DataTree]:
    nodes = {name: node for name, node in groups_of(fit).items() if name != "log_likelihood"}
    settings, reference = settings_of(fit), reference_of(fit)
    of_reference = {_REFERENCE: nodes["posterior"].isel(group=reference, missing_dims="ignore")}
    for position in positions:
        own = nodes | (of_reference if position != reference else {})
        for name in {"posterior", "alignment"} & set(nodes):
            own[name] = nodes[name].isel(group=position, missing_dims="ignore")
        yield make_tree(own, settings | {SHOWN: int(position)})


def in_group(fit: xr.DataTree, position: int) -> xr.DataTree:
    """Return the view of one group. It shares the fit's arrays, and `table_of` gives its rows."""
    return next(_views(fit, [position]))


def each_group(fit: xr.DataTree) -> list[xr.DataTree]:
    """Return the view of every group, or the fit alone if it has none."""
    count = len(group_labels(fit))
    return list(_views(fit, range(count))) if count else [fit]


def reference_of(fit: xr.DataTree) -> int:
    """Return the position of the reference group in `each_group`."""
    return reading_of(fit).reference if group_labels(fit) else 0


def reference_view(fit: xr.DataTree) -> xr.DataTree | None:
    """Return the reference group of a fit or of a view, or None if a view has lost its draws.

    A fit without groups is its own reference.
    """
    if group_labels(fit):
        return in_group(fit, reference_of(fit))
    settings, nodes = settings_of(fit), groups_of(fit)
    if SHOWN not in settings or settings[SHOWN] == reading_of(fit).reference:
        return fit
    if _REFERENCE not in nodes:
        return None
    nodes["posterior"] = nodes.pop(_REFERENCE)
    return make_tree(nodes, settings | {SHOWN: reading_of(fit).reference})
