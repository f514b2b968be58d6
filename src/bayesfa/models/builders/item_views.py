"""Reading `views=`, which divides the items by the kind of measurement that they come from."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from bayesfa.core.errors import DataError
from bayesfa.core.table import Table
from bayesfa.data.annotated import views_in
from bayesfa.data.labels import name_of, names_of
from bayesfa.data.problems import listing
from bayesfa.models.item_lists import item_positions

Views = Mapping[Hashable, Sequence[Hashable]] | None


def views_of(table: Table, views: Views, data: Any) -> dict[str, list[int]]:
    """Return the positions of each view's items, which `data` may bring. An item is in just one."""
    if views is None:
        # A pattern may leave out some of the variables, or a whole modality.
        used = set(names_of(table.items))
        own = {view: used & set(names_of(names)) for view, names in (views_in(data) or {}).items()}
        if not (views := {view: list(names) for view, names in own.items() if names}):
            return {}
    if not isinstance(views, Mapping):
        raise TypeError(f"views must be a dict from each view's name to its items, not {views!r}.")
    found = {
        name_of(name): sorted(item_positions(table, items, f"The view {name!r}"))
        for name, items in views.items()
    }
    if len(found) < len(views) or not views or not all(found.values()):
        raise DataError("Every view needs a name of its own, and at least one item.")
    counts = np.bincount(np.concatenate(list(found.values())), minlength=table.n_items)
    if (counts > 1).any():
        twice = listing(names_of(table.items[counts > 1]))
        raise DataError(f"Several views hold {twice}. Name each item in one.")
    if (counts == 0).any():
        raise DataError(
            f"No view holds {listing(names_of(table.items[counts == 0]))}. Add every item to one, "
            "or drop it from the table."
        )
    return found
