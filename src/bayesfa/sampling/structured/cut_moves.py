"""Steps and switches of thresholds, on a density that no longer depends on the rows one by one."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import leaf, routine
from bayesfa.numerics.dense import cholesky, solve_lower, solve_upper
from bayesfa.numerics.variates import normal
from bayesfa.sampling.kernels.scores import accept, any_step
from bayesfa.sampling.structured.moves import normal_variance, set_value
from bayesfa.sampling.structured.records import CutTables, Model, Position, Record

# Steps for each threshold. They cost nothing beside the rows.
_STEPS = 12
# Newton's steps towards the likeliest departure. One can at most double a category's width.
_NEWTON = 3
_HALVINGS = 20


class Form(NamedTuple):
    """The density of a set's thresholds, by (lane, slot), when the responses move with them.

    A change d of the `cuts` multiplies it by exp(pull'd - d' curvature d / 2), and by the ratio of
    each inner category's width to the power of its count. `counts` stand at the category's upper
    threshold, and are -1 at an item's first one and after the last slot. The responses still lie
    between the `old` thresholds.
    """

    cuts: np.ndarray
    old: np.ndarray
    pull: np.ndarray
    curvature: np.ndarray
    counts: np.ndarray


@leaf
def _add(own: Record, delta: float, uses: np.ndarray, form: Form) -> float:
    """Add to a parameter's cells, and return the change in the quadratic part."""
    total = 0.0
    for u in range(own.start, own.stop):
        lane, c, step = uses[u].lane, uses[u].slot, uses[u].weight * delta
        total += step * (form.pull[lane, c] - 0.5 * step * form.curvature[lane, c, c])
        form.cuts[lane, c] += step
        for b in range(form.cuts.shape[1]):
            form.pull[lane, b] -= step * form.curvature[lane, c, b]
    return total


@leaf
def _curvature(own: Record, uses: np.ndarray, form: Form) -> float:
    """Return that of the quadratic part in one parameter. The uses are in order of lane."""
    total = 0.0
    for u in range(own.start, own.stop):
        for v in range(u, own.stop):
            if uses[v].lane != uses[u].lane:
                break
            entry = form.curvature[uses[u].lane, uses[u].slot, uses[v].slot]
            total += (1.0 if u == v else 2.0) * uses[u].weight * uses[v].weight * entry
    return total


@leaf
def _step(
    own: Record, precision: float, uses: np.ndarray, form: Form, slope: float, rng: Generator
) -> float:
    """Make a Metropolis step of one parameter, given its prior's slope, and return its size."""
    delta, log_ratio = any_step(4.0 / math.sqrt(precision), rng), 0.0
    for u in range(own.start, own.stop):
        lane, c, weight = uses[u].lane, uses[u].slot, uses[u].weight
        slope += weight * form.pull[lane, c]
        for upper in range(c, c + 2):
            if form.counts[lane, upper] >= 0.0:
                width = form.cuts[lane, upper] - form.cuts[lane, upper - 1]
                ratio = 1.0 + (weight if upper == c else -weight) * delta / width
                if ratio <= 0.0:
                    return 0.0
                log_ratio += form.counts[lane, upper] * math.log(ratio)
    if not accept(log_ratio + delta * (slope - 0.5 * precision * delta), rng):
        return 0.0
    _add(own, delta, uses, form)
    return delta


@leaf
def _go_to(
    first: int, at: np.ndarray, goal: np.ndarray, tables: CutTables, form: Form
) -> tuple[float, float]:
    """Take a departure to a goal. Return the change in the quadratic part, and the widths' part."""
    change, widths, lead = 0.0, 0.0, tables.free[first]
    for a in range(len(at)):
        change += _add(tables.free[first + a], goal[a] - at[a], tables.uses, form)
        at[a] = goal[a]
    for u in range(lead.start, lead.stop):
        lane, slot = tables.uses[u].lane, tables.uses[u].slot
        for c in range(slot + 1, slot + len(at)):
            width = form.cuts[lane, c] - form.cuts[lane, c - 1]
            widths += form.counts[lane, c] * math.log(width) if width > 0.0 else -math.inf
    return change, widths


@leaf
def _newton(
    lead: Record, at: np.ndarray, slab: float, uses: np.ndarray, form: Form, sums: np.ndarray
) -> float:
    """Write the root of a departure's precision, and below it Newton's step. Return log|H|."""
    m = len(at)
    for a in range(m):
        for b in range(m):
            sums[a, b] = 1.0 / slab if a == b else 0.0
        sums[m, a] = -at[a] / slab
    for u in range(lead.start, lead.stop):
        lane, slot, weight = uses[u].lane, uses[u].slot, uses[u].weight
        for a in range(m):
            sums[m, a] += weight * form.pull[lane, slot + a]
            for b in range(a + 1):
                sums[a, b] += weight**2 * form.curvature[lane, slot + a, slot + b]
        for a in range(1, m):
            gain = weight / (form.cuts[lane, slot + a] - form.cuts[lane, slot + a - 1])
            slope = form.counts[lane, slot + a] * gain
            sums[m, a] += slope
            sums[m, a - 1] -= slope
            sums[a, a] += slope * gain
            sums[a - 1, a - 1] += slope * gain
            sums[a, a - 1] -= slope * gain
    log_det = cholesky(sums, m)
    solve_lower(sums, sums[m], m)
    solve_upper(sums, sums[m], m)
    return log_det


@routine
def _toggle(
    first: int, tables: CutTables, form: Form, model: Model, state: Position, rng: Generator
) -> None:
    """Switch a departure on or off, with a normal proposal that its own value has no part in."""
    lead, values = tables.free[first], state.values
    m, slab = lead.n_gated, normal_variance(lead.parameter, model, values)
    room, sums = np.zeros((5, m)), np.empty((m + 1, m))
    at, size, zero, mode, goal = room[0], room[1], room[2], room[3], room[4]
    for a in range(m):
        at[a] = size[a] = values[lead.parameter + a]
    was_on, off_widths = size[0] != 0.0, _go_to(first, at, zero, tables, form)[1]
    # Another departure of the same cells may need this one to keep them in order.
    if off_widths == -math.inf:
        _go_to(first, at, size, tables, form)
        return
    gain, log_det = 0.0, 0.0
    for turn in range(_NEWTON):
        log_det = _newton(lead, at, slab, tables.uses, form, sums)
        for a in range(m):
            mode[a] = goal[a] = at[a] + sums[m, a]
        for halving in range(1, _HALVINGS + 1 if turn < _NEWTON - 1 else 1):
            change, widths = _go_to(first, at, goal, tables, form)
            gain += change
            if widths > -math.inf:
                break
            for a in range(m):
                goal[a] -= sums[m, a] * 0.5**halving
    if not was_on:
        for a in range(m):
            size[a] = normal(rng)
        solve_upper(sums, size, m)
        for a in range(m):
            size[a] += mode[a]
    change, widths = _go_to(first, at, size, tables, form)
    share = values[model.parameters[lead.parameter].share]
    log_odds = gain + change + widths - off_widths + math.log(share) - math.log1p(-share)
    log_odds -= 0.5 * (log_det + m * math.log(slab))
    for a in range(m):
        score = 0.0
        for b in range(a, m):
            score += sums[b, a] * (size[b] - mode[b])
        log_odds += 0.5 * (score**2 - size[a] ** 2 / slab)
    if accept(-log_odds if was_on else log_odds, rng) == was_on:
        _go_to(first, at, zero, tables, form)
    for a in range(m):
        set_value(lead.parameter + a, at[a], model, values, state.cells)


@routine
def move_thresholds(
    s: int, tables: CutTables, form: Form, model: Model, state: Position, rng: Generator
) -> None:
    """Update the parameters of a set, and switch its departures."""
    start, stop, values = tables.sets[s].start, tables.sets[s].stop, state.values
    curvatures = np.empty(stop - start)
    for f in range(start, stop):
        curvatures[f - start] = _curvature(tables.free[f], tables.uses, form)
        if tables.free[f].n_gated:
            _toggle(f, tables, form, model, state, rng)
    for _ in range(_STEPS):
        for f in range(start, stop):
            own, i = tables.free[f], tables.free[f].parameter
            if model.parameters[i].share and values[i] == 0.0:
                continue
            prior = 1.0 / normal_variance(i, model, values)
            precision = curvatures[f - start] + prior
            delta = _step(own, precision, tables.uses, form, -prior * values[i], rng)
            if delta != 0.0:
                set_value(i, values[i] + delta, model, values, state.cells)
