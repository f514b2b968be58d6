"""From `residual_pairs=` to the noise part."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations
from typing import Literal

import numpy as np

from bayesfa.core.errors import DataError
from bayesfa.core.table import Table
from bayesfa.models import parts
from bayesfa.models.item_lists import item_positions
from bayesfa.models.sweep_choice import check_width

Pairs = Iterable[Sequence[Hashable]]
ResidualPairs = Pairs | Literal["search"] | None


def _positions(table: Table, pairs: Pairs) -> list[tuple[int, int]]:
    listed = [pairs] if isinstance(pairs, str) or not np.iterable(pairs) else list(pairs)
    for pair in listed:
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise TypeError(
                'residual_pairs must be "search", or a list of pairs of items such as '
                f'[("x7", "x8")], and cannot hold {pair!r}.'
            )
    return [(a, b) for a, b in (item_positions(table, p, "A residual pair") for p in listed)]


def noise_of(
    table: Table, given: ResidualPairs, stated: Pairs = (), unpaired: Pairs = ()
) -> parts.Noise:
    """Return the noise. A model's text may name `stated` pairs, and `unpaired` ones at 0."""
    search = isinstance(given, str) and given == "search"
    named = _positions(table, stated) + _positions(table, () if search or given is None else given)
    settled = [frozenset(pair) for pair in named + _positions(table, unpaired)]
    if twice := [pair for pair in set(settled) if settled.count(pair) > 1]:
        items = table.items[sorted(twice[0])].tolist()
        raise DataError(f"The residual pair {items} is given twice. Name each pair once.")
    if not named and not search:
        return parts.Noise()
    check_width(table.n_items, searched=search)
    others = combinations(range(table.n_items if search else 0), 2)
    searched = [pair for pair in others if frozenset(pair) not in settled]
    return parts.Noise(residual_pairs=named, searched_pairs=searched)
