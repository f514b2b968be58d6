"""Checking a user's list of items."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from bayesfa.core.errors import DataError
from bayesfa.core.table import Table
from bayesfa.data import find_items


def item_list(names: Sequence[Hashable], owner: str) -> list[Hashable]:
    """Return the items that `owner` names."""
    if isinstance(names, str | Mapping) or not np.iterable(names):
        raise TypeError(f"{owner} must be a list of items, not {names!r}.")
    return list(names)


def item_positions(table: Table, names: Sequence[Hashable], owner: str) -> list[int]:
    """Return the positions of the items that `owner` names."""
    positions = find_items(table.items, item_list(names, owner), owner)
    if len(set(positions)) < len(positions):
        raise DataError(f"{owner} names an item twice: {list(names)}. Name each one once.")
    return positions
