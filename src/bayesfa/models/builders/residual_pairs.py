"""From `residual_pairs=` to the noise part."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Literal

import numpy as np

from bayesfa.core.errors import DataError
from bayesfa.core.table import Table
from bayesfa.data.labels import names_of
from bayesfa.models import parts
from bayesfa.models.item_lists import item_positions
from bayesfa.models.layout.loading_terms import measurement_mask
from bayesfa.models.spec import Spec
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


def noise_of(spec: Spec, given: ResidualPairs, unpaired: Pairs = ()) -> parts.Noise:
    """Return a model's noise with the `given` pairs too. Its text may fix `unpaired` ones at 0."""
    table, search = spec.table, isinstance(given, str) and given == "search"
    stated = [(a, b) for a, b in spec.noise.residual_pairs]
    named = stated + _positions(table, () if search or given is None else given)
    columns = set(names_of(table.items))
    of_items = [pair for pair in unpaired if len(columns.intersection(pair)) == 2]
    zeros = {frozenset(pair) for pair in _positions(table, of_items)}
    settled = [frozenset(pair) for pair in named] + list(zeros - set(map(frozenset, stated)))
    if twice := [pair for pair, count in Counter(settled).items() if count > 1]:
        items = table.items[sorted(twice[0])].tolist()
        raise DataError(f"The residual pair {items} is given twice. Name each pair once.")
    if not named and not search:
        return spec.noise
    check_width(table.n_items, searched=search)
    measured = np.flatnonzero(
        measurement_mask(spec.parts, table.n_items).any(axis=1) | (not spec.k)
    )
    others = combinations(measured.tolist() if search else (), 2)
    searched = [pair for pair in others if frozenset(pair) not in settled]
    return replace(spec.noise, residual_pairs=named, searched_pairs=searched)
