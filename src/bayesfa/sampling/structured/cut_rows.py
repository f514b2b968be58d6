"""How the latent responses of ordinal items follow their thresholds, their shifts and their units.

A response keeps its relative place between its thresholds, or its distance from an outer one. With
the responses fixed instead, a threshold could move by only 1 / n. The move is linear in the
thresholds, so the rows' density becomes a `Form`.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import leaf, routine, row_leaf, row_routine
from bayesfa.numerics.tails import to_quantiles, write_tails
from bayesfa.numerics.variates import fill_uniform
from bayesfa.sampling.structured.cut_moves import move_thresholds
from bayesfa.sampling.structured.linear import normal_equations
from bayesfa.sampling.structured.moves import Evidence, update
from bayesfa.sampling.structured.records import CutTables, Form, Grouped, Model, Position, Record

# Stands for the infinite outer thresholds.
_FAR = 1e6
# The prior SD that holds the shift of a departure which is off.
_PINNED = 1e-10
# One group's responses of an item, their means given the other items, and their precision.
Latent = tuple[np.ndarray, np.ndarray, float]


@routine
def _new_form(s: int, tables: CutTables, cells: np.ndarray) -> Form:
    """Return the form of a set without any rows."""
    own = tables.sets[s]
    shape = own.n_lanes, own.size
    curvature, counts = np.zeros((*shape, own.size)), np.zeros((own.n_lanes, own.size + 1))
    form = Form(np.empty(shape), np.empty(shape), np.zeros(shape), curvature, counts)
    for g in range(tables.lanes.shape[1]):
        lane = tables.lanes[s, g]
        for x in range(own.first_item, own.last_item):
            item = tables.items[x]
            counts[lane, item.slot] = counts[lane, own.size] = -1.0
            for c in range(item.n_cuts):
                cut = cells[item.cell + g * tables.stride + c]
                form.cuts[lane, item.slot + c] = form.old[lane, item.slot + c] = cut
    return form


@routine
def _of_rows(latent: np.ndarray, first: int, last: int) -> Latent:
    return latent[0][first:last], latent[1][first:last], latent[2, first] if first < last else 1.0


@leaf
def _place(item: Record, code: int, y: float, cuts: np.ndarray) -> tuple[int, int, float]:
    """Return the two slots that a response follows, and its share of the upper one's change."""
    if code == 0 or code == item.n_cuts:
        at = item.slot + min(code, item.n_cuts - 1)
        return at, at, 0.0
    at = item.slot + code
    return at - 1, at, (y - cuts[at - 1]) / (cuts[at] - cuts[at - 1])


@routine
def _add_item(item: Record, lane: int, codes: np.ndarray, latent: Latent, form: Form) -> None:
    """Add one group's responses, means and precision of one item, given all the others."""
    old, pull, curvature = form.old[lane], form.pull[lane], form.curvature[lane]
    # By category, after the gaps: the sums of 1, y, y^2, e and e y. A response lies y above its
    # lower threshold, and e below its mean.
    sums, responses, means = np.zeros((item.n_cuts + 2, 5)), latent[0], latent[1]
    for i in range(len(codes)):
        c, y, error = max(codes[i] + 1, 0), responses[i], means[i] - responses[i]
        y -= old[item.slot + min(max(c - 2, 0), item.n_cuts - 1)]
        sums[c, 0], sums[c, 1], sums[c, 2] = sums[c, 0] + 1.0, sums[c, 1] + y, sums[c, 2] + y * y
        sums[c, 3], sums[c, 4] = sums[c, 3] + error, sums[c, 4] + error * y
    for code in range(item.n_cuts + 1):
        own, precision = sums[code + 1], latent[2]
        low, high, _ = _place(item, code, 0.0, old)
        unit = 1.0 / (old[high] - old[low]) if low < high else 0.0
        shares, squares, along = own[1] * unit, own[2] * unit**2, own[4] * unit
        pull[low] += precision * (own[3] - along)
        curvature[low, low] += precision * (own[0] - 2.0 * shares + squares)
        if low < high:
            pull[high] += precision * along
            curvature[high, high] += precision * squares
            curvature[low, high] += precision * (shares - squares)
            curvature[high, low] = curvature[low, high]
            form.counts[lane, high] += own[0]


@routine
def _carry(item: Record, lane: int, codes: np.ndarray, responses: np.ndarray, form: Form) -> None:
    """Move some rows' responses as their thresholds have moved."""
    old, cuts = form.old[lane], form.cuts[lane]
    # By category, after the gaps: the lower threshold, its change, and the growth of the width.
    moved = np.zeros((item.n_cuts + 2, 3))
    for code in range(item.n_cuts + 1):
        low, high, _ = _place(item, code, 0.0, old)
        moved[code + 1, 0], moved[code + 1, 1] = old[low], cuts[low] - old[low]
        if low < high:
            moved[code + 1, 2] = (cuts[high] - cuts[low]) / (old[high] - old[low]) - 1.0
    for i in range(len(codes)):
        c = max(codes[i] + 1, 0)
        responses[i] += moved[c, 1] + moved[c, 2] * (responses[i] - moved[c, 0])


@row_routine
def draw_between(cuts: np.ndarray, codes: np.ndarray, latent: Latent, rng: Generator) -> None:
    """Draw one group's responses between their thresholds. Those of gaps stay as they are."""
    n, responses, means, edges = len(codes), latent[0], latent[1], np.empty(len(cuts) + 2)
    root, room = math.sqrt(latent[2]), np.empty((5, n))
    low, high, low_tails, high_tails, errors = room[0], room[1], room[2], room[3], room[4]
    edges[0], edges[len(cuts) + 1] = -_FAR, _FAR
    for c in range(len(cuts)):
        edges[c + 1] = cuts[c]
    for i in range(n):
        code = max(codes[i], 0)
        low[i], high[i] = (means[i] - edges[code]) * root, (means[i] - edges[code + 1]) * root
    write_tails(0.0, low, low_tails, errors)
    write_tails(0.0, high, high_tails, errors)
    fill_uniform(errors, rng)
    to_quantiles(low_tails, high_tails, errors)
    for i in range(n):
        # Rounding, or a mean beyond the reach of the tails, must not change the category.
        error = errors[i] if errors[i] > -low[i] else -low[i]
        error = error if error < -high[i] else -high[i]
        responses[i] = means[i] + error / root if codes[i] >= 0 else responses[i]


@routine
def draw_ratings(
    j: int,
    codes: np.ndarray,
    bounds: np.ndarray,
    latent: np.ndarray,
    tables: CutTables,
    model: Model,
    state: Position,
    rng: Generator,
) -> None:
    """Draw an item's responses, and then its thresholds if no other item has them.

    `latent` holds the responses, their means and their precisions.
    """
    s = tables.set_of[j]
    x = tables.sets[s].first_item
    while tables.items[x].item != j:
        x += 1
    item = tables.items[x]
    for g in range(len(bounds) - 1):
        cuts = state.cells[item.cell + g * tables.stride :][: item.n_cuts]
        first, last = bounds[g], bounds[g + 1]
        draw_between(cuts, codes[first:last], _of_rows(latent, first, last), rng)
    if tables.sets[s].size > item.n_cuts:
        return
    form = _new_form(s, tables, state.cells)
    for g in range(len(bounds) - 1):
        first, last = bounds[g], bounds[g + 1]
        _add_item(item, tables.lanes[s, g], codes[first:last], _of_rows(latent, first, last), form)
    move_thresholds(s, tables, form, model, state, rng)
    for g in range(len(bounds) - 1):
        first, last = bounds[g], bounds[g + 1]
        _carry(item, tables.lanes[s, g], codes[first:last], latent[0][first:last], form)


@row_leaf
def _given_others(
    j: int, g: int, precision: np.ndarray, rows: Grouped, effects: np.ndarray, latent: np.ndarray
) -> None:
    """Write `latent` for a group's rows. `precision` is row j of `NormalEquations.effects`."""
    first, last = rows.bounds[g], rows.bounds[g + 1]
    for i in range(first, last):
        latent[0, i] = latent[1, i] = rows.columns[j, i]
        latent[2, i] = precision[j]
    for other in range(len(rows.columns)):
        weight = precision[other] / precision[j]
        for i in range(first, last):
            latent[1, i] -= weight * rows.columns[other, i]
    for d in range(len(rows.design)):
        weight = 0.0
        for v in range(len(precision)):
            weight += precision[v] / precision[j] * effects[d, v]
        for i in range(first, last):
            latent[1, i] += weight * rows.design[d, i]


@leaf
def _add_pair(
    a: Record,
    b: Record,
    g: int,
    lane: int,
    entry: float,
    rows: Grouped,
    codes: np.ndarray,
    form: Form,
) -> None:
    """Add the curvature between two items, whose `entry` of Sigma^-1 is given."""
    old, curvature = form.old[lane], form.curvature[lane]
    for i in range(rows.bounds[g], rows.bounds[g + 1]):
        if codes[a.item, i] >= 0 and codes[b.item, i] >= 0:
            low, high, u = _place(a, codes[a.item, i], rows.columns[a.item, i], old)
            left, right, v = _place(b, codes[b.item, i], rows.columns[b.item, i], old)
            curvature[low, left] += entry * (1.0 - u) * (1.0 - v)
            curvature[low, right] += entry * (1.0 - u) * v
            curvature[high, left] += entry * u * (1.0 - v)
            curvature[high, right] += entry * u * v
    for c in range(a.slot, a.slot + a.n_cuts):
        for other in range(b.slot, b.slot + b.n_cuts):
            curvature[other, c] = curvature[c, other]


@routine
def move_shared_thresholds(
    rows: Grouped,
    codes: np.ndarray,
    tables: CutTables,
    model: Model,
    state: Position,
    rng: Generator,
) -> None:
    """Move the thresholds of each set that has several items."""
    if len(tables.sets) == len(tables.items):
        return
    precision, latent = (
        normal_equations(rows, state.matrices).effects,
        np.empty((3, codes.shape[1])),
    )
    for s in range(len(tables.sets)):
        items = tables.items[tables.sets[s].first_item : tables.sets[s].last_item]
        if len(items) == 1:
            continue
        form = _new_form(s, tables, state.cells)
        for g in range(len(rows.n)):
            lane, first, last = tables.lanes[s, g], rows.bounds[g], rows.bounds[g + 1]
            for x in range(len(items)):
                item, j = items[x], items[x].item
                if not state.matrices.seen[g, j]:
                    continue
                _given_others(j, g, precision[g, j], rows, state.matrices.effects[g], latent)
                _add_item(item, lane, codes[j][first:last], _of_rows(latent, first, last), form)
                for y in range(x):
                    entry = precision[g, j, items[y].item]
                    _add_pair(item, items[y], g, lane, entry, rows, codes, form)
        move_thresholds(s, tables, form, model, state, rng)
        for g in range(len(rows.n)):
            lane, first, last = tables.lanes[s, g], rows.bounds[g], rows.bounds[g + 1]
            for x in range(len(items)):
                j = items[x].item
                _carry(items[x], lane, codes[j][first:last], rows.columns[j][first:last], form)


@leaf
def take_in_shifts(rows: Grouped, tables: CutTables, model: Model, values: np.ndarray) -> None:
    """Take each shift from its thresholds and responses, which leaves it zero."""
    for f in range(len(tables.free)):
        i, shift = tables.free[f].parameter, tables.free[f].shift
        if shift and (values[i] != 0.0 or not model.parameters[i].share):
            values[i] -= values[shift]
    for shift in tables.shifts:
        for t in range(model.parameters[shift].start, model.parameters[shift].stop):
            term = model.terms[t]
            for i in range(rows.bounds[term.group], rows.bounds[term.group + 1]):
                rows.columns[term.variable, i] -= term.weight * values[shift]
        values[shift] = 0.0


@routine
def hand_out_shifts(tables: CutTables, model: Model, values: np.ndarray) -> None:
    """Give each shift the prior that its thresholds' prior implies."""
    sums = np.zeros((len(values), 2))
    for f in range(len(tables.free)):
        i, shift = tables.free[f].parameter, tables.free[f].shift
        if values[i] != 0.0 or not model.parameters[i].share:
            sums[shift, 0] += values[i] / model.parameters[i].second ** 2
            sums[shift, 1] += 1.0 / model.parameters[i].second ** 2
    for shift in tables.shifts:
        prior, precision = model.parameters[shift], sums[shift, 1] or _PINNED**-2
        prior.first, prior.second = sums[shift, 0] / precision, 1.0 / math.sqrt(precision)


@routine
def move_units(
    tables: CutTables, model: Model, state: Position, evidence: Evidence, rng: Generator
) -> None:
    """Update the units that only the priors judge, and multiply the responses by them."""
    rows, gains = evidence.rows, np.empty(len(tables.units))
    for u in range(len(gains)):
        gains[u] = math.exp(update(model.moves[tables.units[u]], model, state, evidence, rng))
    for g in range(len(rows.n)):
        for j in range(len(rows.columns)):
            if tables.unit_of[g, j] >= 0:
                gain = gains[tables.unit_of[g, j]]
                for i in range(rows.bounds[g], rows.bounds[g + 1]):
                    rows.columns[j, i] *= gain
