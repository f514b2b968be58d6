"""The general sweep's entry among the updates: its cost, its state and its calls."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy.random import Generator

from bayesfa.models.spec import Spec
from bayesfa.models.structure import Arrays, Structure
from bayesfa.sampling.state import as_draw, supported
from bayesfa.sampling.structured.cross_loadings import ROUNDS
from bayesfa.sampling.structured.general_sweep import sweep_structure
from bayesfa.sampling.structured.plan import schedule_of
from bayesfa.sampling.structured.records import (
    BLOCK,
    GATE,
    GATED,
    ITEM,
    MEANS,
    WHOLE,
    Graph,
    Grouped,
    Matrices,
    Model,
    Position,
)
from bayesfa.sampling.structured.ridges import find_ridges

# The sweeps in which the slices' widths are learned. None of them is recorded.
_LEARNING_SWEEPS = 60


def sweep_time(spec: Spec) -> float:
    """Return the rough microseconds of a sweep."""
    moves, structure = schedule_of(spec).model.moves, schedule_of(spec).listing.structure
    n, p, k = structure.shapes["loadings"]
    m, groups = k + len(structure.paired), np.where(moves["group"] < 0, n, 1)
    whole = p * (0.1 + 2e-4 * m * (m + p))
    each = np.select([moves["context"] == WHOLE, moves["context"] == GATED], [3 * whole, 0.1], 0.5)
    # Few models have more than two ridges.
    each *= np.where(moves["ridge"], 0.25, 1.0)
    # The candidates that other blocks switch are listed under an item beyond the last.
    each *= moves["item"] < p
    is_block, sizes = moves["context"] == BLOCK, moves["stop"] - moves["start"]
    is_replaced = np.isin(moves["context"], (ITEM, GATE, GATED)) & (moves["additive"] > 0)
    each *= np.where(is_replaced & np.isin(moves["item"], moves["item"][is_block]), 0.2, 1.0)
    blocks = 0.012 * np.sum(sizes[is_block | (moves["context"] == MEANS)] ** 2)
    turns = ROUNDS * len(schedule_of(spec).model.link_at) * p * (0.03 + 0.008 * k)
    return float(each @ groups + n * (5 + 3 * whole + 3e-4 * p**3) + blocks + turns)


def _graph(structure: Structure) -> Graph:
    is_covariance, paths = structure.covariances["links"], structure.occupied("paths").any(axis=0)
    m = len(paths) if structure.path_depth or is_covariance.any() else 0
    # A factor has more ancestors than any of its causes.
    n_ancestors = np.count_nonzero(structure.reach({"paths": 1.0 * paths}), axis=1)
    order = np.argsort(n_ancestors, kind="stable")[:m]
    return Graph(order, structure.is_whole, is_covariance, np.zeros((m, m)), np.zeros((m, m)))


def _is_blind(structure: Structure, seen: np.ndarray) -> np.ndarray:
    """Say of each group whether the loadings that are always there have fewer dimensions than k."""
    loadings, rng = np.zeros(structure.shapes["loadings"]), np.random.default_rng(0)
    for fill in structure.fills["loadings"]:
        if not any(structure.variables[name].gates for name, _ in fill.factors):
            loadings.flat[fill.cells] = rng.random(len(fill.cells))
    k = loadings.shape[2]
    return np.linalg.matrix_rank(loadings * seen[..., None]) < k if k else np.zeros(len(seen), bool)


def encode(spec: Spec, point: Mapping[str, np.ndarray], rng: Generator) -> tuple[Position, Model]:
    """Return the state at these values of the free variables, and the chain's own model."""
    listing, model, _, seen = schedule_of(spec)
    structure = listing.structure
    values, noise = listing.vector(as_draw(point)), listing.of("noise_variance")
    values[noise] = supported(values[noise], model.noise.table)
    cells = np.zeros(listing.n_cells)
    views = {name: view for name, view in listing.views(cells).items() if name in Matrices._fields}
    pairs = {"paired": np.array(structure.paired, np.int64)}
    pairs["covariances"] = structure.covariances["pairs"]
    # Levels may have the same loadings, and one of their groups has no rows.
    is_blind = _is_blind(structure, seen) | bool(spec.levels)
    matrices = Matrices(**views, **pairs, seen=seen, is_blind=is_blind, graph=_graph(structure))
    precision = np.zeros((model.parameters["in_view"].max() + 1, spec.k, spec.k))
    state = Position(values, cells, precision, matrices)
    own = {name: getattr(model, name).copy() for name in ("parameters", "moves", "members")}
    return state, model._replace(**own)


def decode(spec: Spec, record: np.ndarray) -> Arrays:
    """Return the free variables of each recorded state. A departure that is off is zero."""
    structure, listing = spec.structure, schedule_of(spec).listing
    record = record.copy() if listing.shifts else record
    for shift, members in listing.shifts.items():
        is_on = record[:, members] != 0 if members[0] in listing.gated else True
        record[:, members] -= is_on * record[:, [shift]]
    free = {name: record[:, at] for name, at in listing.at.items()}
    free |= {mask: free[name] != 0 for mask, name in listing.masked.items()}
    if structure.candidates:
        firsts = [candidate.members[0] for candidate in structure.candidates]
        free["departure_on"] = free["raw_departure"][:, firsts] != 0
    return free


def learn_widths(spec: Spec, rows: Grouped, state: Position, model: Model, rng: Generator) -> None:
    """Make the first sweeps, in which the slices adapt and any ridges are found."""
    # Each search for ridges starts from where those before it have led.
    rounds, unrecorded = 3 if model.moves["ridge"].any() else 1, np.empty((1, 0))
    for done in range(rounds):
        if done:
            listing = schedule_of(spec).listing
            find_ridges(listing, model, state.values, rows, partial(decode, spec))
        sweep_structure(rows, state, model, _LEARNING_SWEEPS // rounds, unrecorded, True, rng)


def sweep(
    rows: Grouped, state: Position, model: Model, sweeps: int, record: np.ndarray, rng: Generator
) -> None:
    """Make so many sweeps for each row of the record."""
    sweep_structure(rows, state, model, sweeps, record, False, rng)
