"""The tables by which the general sweep moves the thresholds, and the units of their responses."""

from collections import defaultdict

import numpy as np

from bayesfa.models.latent_scales import FreeUnits, joined
from bayesfa.sampling.structured import records as r
from bayesfa.sampling.structured.listing import Listing, Term
from bayesfa.sampling.structured.planner import Members, Move
from bayesfa.sampling.structured.records import ONE


def unit_moves(listing: Listing, units: FreeUnits) -> list[Move]:
    """Return for each free unit the move that multiplies its responses."""
    members: list[Members] = [{} for _ in range(units.size)]
    for name, powers in units.powers.items():
        at, listed = listing.of(name), powers.tocoo()
        for entry, unit, power in zip(*listed.coords, listed.data, strict=True):
            members[unit][at[entry]] = power
    return [Move(r.UNIT, own) for own in members]


def _lanes(terms: list[Term], n: int) -> list[int]:
    """Return a number for each group, which groups share if these terms are alike in them."""
    of_group: list[set[tuple[object, ...]]] = [set() for _ in range(n)]
    for term in terms:
        of_group[term.group].add((term.row, term.weight, term.a))
    numbers: dict[frozenset[tuple[object, ...]], int] = {}
    return [numbers.setdefault(frozenset(own), len(numbers)) for own in of_group]


def _n_common(listing: Listing, terms: list[Term], n_items: int, size: int) -> int:
    """Return the `n_common` of a set, which has so many thresholds in each group."""
    common = [term.a for term in terms if term.a != ONE and term.a not in listing.gated]
    m, n_gated = len(set(common)), len({term.a for term in terms} & listing.gated)
    is_whole = size == m * n_items and len(common) == size * listing.structure.shapes["noise"][0]
    return m if is_whole and n_gated > 2 * m else 0


def cut_tables(listing: Listing, units: FreeUnits, first_unit: int) -> r.CutTables:
    """Return the tables, where the moves of the units start at `first_unit`."""
    structure, terms_of = listing.structure, defaultdict(list)
    (n, p), owners = structure.shapes["noise"], structure.threshold_items
    for term in (term for term in listing.terms if term.matrix == "thresholds"):
        terms_of[owners[term.row]].append(term)
    ordinal = np.unique(owners).tolist()
    keys = [[term.a for term in terms_of[j] if term.a != ONE] for j in ordinal]
    shift_of = {i: shift for shift, members in listing.shifts.items() for i in members}
    candidates = (listing.of("raw_departure", own.members) for own in structure.candidates)
    n_gated = {members[0]: len(members) for members in candidates}

    lanes, set_of = [], np.full(p, -1)
    sets: list[tuple[int, ...]] = []
    items: list[tuple[int, ...]] = []
    free: list[tuple[int, ...]] = []
    uses: list[tuple[int, int, float]] = []
    for own in ([ordinal[i] for i in at] for at in (joined(keys) if keys else ())):
        positions, starts = np.flatnonzero(np.isin(owners, own)), (len(items), len(free))
        terms = [term for j in own for term in terms_of[j]]
        lane = _lanes(terms, n)
        for j in own:
            slots = np.flatnonzero(owners[positions] == j)
            items.append(
                (j, listing.starts["thresholds"] + positions[slots[0]], slots[0], len(slots))
            )
        for i in sorted({term.a for term in terms} - {ONE}):
            cells = {
                (lane[term.group], int(np.searchsorted(positions, term.row)), term.weight)
                for term in listing.terms_of[i]
            }
            free.append(
                (i, len(uses), len(uses) + len(cells), n_gated.get(i, 0), shift_of.get(i, 0))
            )
            uses += sorted(cells)
        set_of[own] = len(sets)
        sizes = len(positions), max(lane) + 1, _n_common(listing, terms, len(own), len(positions))
        sets.append((starts[0], len(items), starts[1], len(free), *sizes))
        lanes.append(lane)
    return r.CutTables(
        np.array(sets, r.CUT_SET),
        np.array(items, r.CUT_ITEM),
        np.array(free, r.CUT_PARAMETER),
        np.array(uses, r.CUT_USE),
        np.array(lanes, np.int64).reshape(-1, n),
        set_of,
        len(owners),
        np.array(list(listing.shifts), np.int64),
        first_unit + np.arange(units.size),
        units.of.astype(np.int64),
    )
