"""From a structure's moves to the tables that the kernels take."""

from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bayesfa.models.folding import fold
from bayesfa.models.latent_scales import free_units
from bayesfa.models.spec import Spec
from bayesfa.sampling.state import noise_prior_of
from bayesfa.sampling.structured import records as r
from bayesfa.sampling.structured.cut_plan import cut_tables, unit_moves
from bayesfa.sampling.structured.listing import Listing, Term
from bayesfa.sampling.structured.planner import Move, Planner
from bayesfa.sampling.structured.records import ONE, Model
from bayesfa.sampling.structured.ridges import ridge_moves
from bayesfa.sampling.structured.size_classes import size_classes

# The first width of a slice, in units of 1 / sqrt(n), and of a move that the data do not judge.
_WIDTH, _PRIOR_WIDTH = 5.0, 1.5
# The tails are judged by few of the rows, and their moves learn no width.
_TAIL_WIDTH = 25.0
_OF_AN_ITEM = (r.ITEM, r.GATE, r.GATED, r.REGROUP, r.BLOCK)


class Schedule(NamedTuple):
    """The listing, the kernels' model, the tables of the cuts, and the cells in the likelihood."""

    listing: Listing
    model: Model
    cuts: r.CutTables
    seen: np.ndarray


def _regression_place(term: Term, listing: Listing) -> tuple[int, int]:
    """Return the `regressor` and the `variable` of a row of `records.TERM`."""
    if term.matrix == "effects":
        return term.row, term.column
    if term.matrix == "pairs":
        n_factors = listing.structure.shapes["loadings"][2]
        return n_factors + term.column, listing.structure.paired[term.column]
    return (term.column if term.matrix == "loadings" else -1), -1


def _terms_and_parameters(listing: Listing) -> tuple[np.ndarray, np.ndarray]:
    """Return the terms in order of their parameter. A product is listed under both of its."""
    rows = []
    for term in listing.terms:
        cell, place = listing.cell(term), _regression_place(term, listing)
        rows.append((term.a, (cell, term.b, term.group, *place, term.weight)))
        if term.b != ONE:
            rows.append((term.b, (cell, term.a, term.group, *place, term.weight)))
    rows.sort(key=lambda row: row[0])
    bounds = np.searchsorted([owner for owner, _ in rows], np.arange(listing.size + 1))
    parameters = listing.parameters()
    parameters["start"], parameters["stop"] = bounds[:-1], bounds[1:]
    return np.array([fields for _, fields in rows], r.TERM), parameters


def _position(move: Move) -> tuple[int, int]:
    """Return where a move stands in a sweep. Those of one item stay together."""
    if move.context == r.DRIFTS:
        return r.WHOLE, 0
    return (r.ITEM, move.item) if move.context in _OF_AN_ITEM else (move.context, -1)


def _rows_behind(move: Move, listing: Listing, sizes: np.ndarray, has_levels: bool) -> int:
    """Return how many rows judge a move. What lies between clusters has only their means."""
    if has_levels:
        return int(
            sizes[list({x.group for i in move.members for x in listing.terms_of.get(i, ())})].sum()
        )
    return int(sizes.sum() if move.group < 0 else sizes[move.group])


def _moves_and_members(moves: list[Move], n_rows: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the two tables, given `_rows_behind` each move."""
    rows, start = [], 0
    for (context, members, item, group, *others), n in zip(moves, n_rows, strict=True):
        error = max(n, 1) ** -0.5
        width = (_TAIL_WIDTH if context in (r.TAILS, r.SCALE) else _WIDTH) * error
        stop, additive = start + len(members), None in members.values()
        width = _PRIOR_WIDTH if context == r.UNIT else 0.0 if others[-1] else width
        rows.append((start, stop, additive, context, item, group, *others, width))
        start = stop
    powers = [
        (i, 1.0 if power is None else power) for move in moves for i, power in move.members.items()
    ]
    return np.array(rows, r.MOVE), np.array(powers, r.MEMBER)


@lru_cache(maxsize=2)
def schedule_of(spec: Spec) -> Schedule:
    """Return the schedule of a model. Chains change their own copies of its tables."""
    structure, sizes = spec.structure, None
    if spec.levels:
        classes = size_classes(spec)
        structure, sizes = fold(structure, spec.levels, classes.multiples), classes.n_rows
    # Student-t rows impute even the items that a group never saw.
    listing, seen = Listing(structure), structure.seen | spec.has_heavy_tails
    planner = Planner(listing, seen)
    gates, units = planner.gates(), free_units(structure)
    moves = [
        *planner.singles(),
        *gates,
        *planner.regroupings(),
        *planner.drifts(),
        *planner.columns(),
    ]
    moves = [*planner.blocks(moves), *moves]
    moves += ridge_moves(listing) if spec.design.tied else []
    moves = sorted([*moves, *planner.means(), *planner.tails()], key=_position)
    positions = list(map(_position, moves))
    bounds = [bisect_left(positions, (context, -1)) for context in range(r.UNIT + 1)]
    items = [bisect_left(positions, (r.ITEM, j)) for j in range(planner.p + 1)]
    cuts = cut_tables(listing, units, len(moves))
    moves += unit_moves(listing, units)

    terms, parameters = _terms_and_parameters(listing)
    sizes = np.array([rows.n for rows in spec.group_rows]) if sizes is None else sizes
    n_rows = [_rows_behind(move, listing, sizes, bool(spec.levels)) for move in moves]
    table, powers = _moves_and_members(moves, n_rows)
    loading_at, link_at = planner.shears()
    model = Model(
        parameters=parameters,
        terms=terms,
        moves=table,
        members=powers,
        noise=noise_prior_of(structure),
        bounds=np.array(bounds),
        items=np.array(items),
        noise_at=planner.noise_at,
        loading_at=loading_at,
        link_at=link_at,
        axes=planner.axes(),
    )
    return Schedule(listing, model, cuts, seen)
