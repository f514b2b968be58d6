"""Switching departures of thresholds on and off: one at a time, or all with new common values.

A departure is proposed from a normal approximation, which is made with that departure off. Its
members, like the common thresholds, are a run of `free` parameters that starts at `first`.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import leaf, routine
from bayesfa.numerics.dense import cholesky, solve_lower, solve_upper
from bayesfa.numerics.variates import normal, uniform
from bayesfa.sampling.kernels.scores import accept
from bayesfa.sampling.structured.moves import normal_variance, set_value
from bayesfa.sampling.structured.records import CutTables, Form, Model, Position, Record

# Newton's steps towards the likeliest departure. One can at most double a category's width.
_NEWTON = 3
_HALVINGS = 20
# A switch is proposed with at most these log odds, since the approximation can be wrong.
_MOST_LOG_ODDS = 4.0


class _Approximation(NamedTuple):
    """The mode, the root of the precision and its log determinant, and the log odds of being on."""

    mode: np.ndarray
    root: np.ndarray
    log_det: float
    log_odds: float


@leaf
def add_to(own: Record, delta: float, uses: np.ndarray, form: Form) -> float:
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
def _log_widths(lead: Record, m: int, uses: np.ndarray, form: Form) -> float:
    total = 0.0
    for u in range(lead.start, lead.stop):
        lane, slot = uses[u].lane, uses[u].slot
        for c in range(slot + 1, slot + m):
            width = form.cuts[lane, c] - form.cuts[lane, c - 1]
            total += form.counts[lane, c] * math.log(width) if width > 0.0 else -math.inf
    return total


@leaf
def _add_run(first: int, amounts: np.ndarray, times: float, tables: CutTables, form: Form) -> float:
    """Add a multiple of some amounts to a run, and return the change in the log density."""
    lead, m = tables.free[first], len(amounts)
    change = -_log_widths(lead, m, tables.uses, form)
    for a in range(m):
        change += add_to(tables.free[first + a], times * amounts[a], tables.uses, form)
    return change + _log_widths(lead, m, tables.uses, form)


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


@leaf
def _prior_log_odds(i: int, size: np.ndarray, model: Model, values: np.ndarray) -> float:
    """Return those of a departure of this size against none, without the powers of 2 pi."""
    share, slab = values[model.parameters[i].share], normal_variance(i, model, values)
    total = math.log(share) - math.log1p(-share)
    for a in range(len(size)):
        total -= 0.5 * (size[a] ** 2 / slab + math.log(slab))
    return total


@routine
def _approximate(
    first: int, tables: CutTables, form: Form, model: Model, values: np.ndarray
) -> _Approximation:
    """Return the normal approximation of a departure that is off."""
    lead = tables.free[first]
    m, slab = lead.n_gated, normal_variance(lead.parameter, model, values)
    at, sums = np.zeros(m), np.empty((m + 1, m))
    for _ in range(_NEWTON - 1):
        _newton(lead, at, slab, tables.uses, form, sums)
        length = 1.0
        _add_run(first, sums[m], length, tables, form)
        for _ in range(_HALVINGS):
            if _log_widths(lead, m, tables.uses, form) > -math.inf:
                break
            length *= 0.5
            _add_run(first, sums[m], -length, tables, form)
        for a in range(m):
            at[a] += length * sums[m, a]
    log_det = _newton(lead, at, slab, tables.uses, form, sums)
    log_odds = _prior_log_odds(lead.parameter, at, model, values) - 0.5 * log_det
    log_odds -= _add_run(first, at, -1.0, tables, form)
    for a in range(m):
        at[a] += sums[m, a]
    return _Approximation(at, sums, log_det, log_odds)


@leaf
def _draw(near: _Approximation, size: np.ndarray, rng: Generator) -> None:
    for a in range(len(size)):
        size[a] = normal(rng)
    solve_upper(near.root, size, len(size))
    for a in range(len(size)):
        size[a] += near.mode[a]


@leaf
def _log_density(near: _Approximation, size: np.ndarray, sign: float) -> float:
    total = 0.5 * near.log_det
    for a in range(len(size)):
        score = 0.0
        for b in range(a, len(size)):
            score += near.root[b, a] * (sign * size[b] - near.mode[b])
        total -= 0.5 * score**2
    return total


@routine
def toggle_thresholds(
    first: int, tables: CutTables, form: Form, model: Model, state: Position, rng: Generator
) -> None:
    """Propose to switch one departure."""
    i, values, size = (
        tables.free[first].parameter,
        state.values,
        np.empty(tables.free[first].n_gated),
    )
    for a in range(len(size)):
        size[a] = values[i + a]
    was_on = size[0] != 0.0
    # Another departure of the same cells may need this one to keep them in order.
    if was_on and _add_run(first, size, -1.0, tables, form) == -math.inf:
        _add_run(first, size, 1.0, tables, form)
        return
    near = _approximate(first, tables, form, model, values)
    if not was_on:
        _draw(near, size, rng)
    log_odds = _add_run(first, size, 1.0, tables, form) - _log_density(near, size, 1.0)
    log_odds += _prior_log_odds(i, size, model, values)
    is_on = accept(-log_odds if was_on else log_odds, rng) != was_on
    if not is_on:
        _add_run(first, size, -1.0, tables, form)
    for a in range(len(size)):
        set_value(i + a, size[a] if is_on else 0.0, model, values, state.cells)


@routine
def _weight(
    start: int,
    sizes: np.ndarray,
    is_new: bool,
    tables: CutTables,
    form: Form,
    model: Model,
    values: np.ndarray,
    rng: Generator,
) -> float:
    """Return the log of the target over the proposal, for departures that are added in turn.

    `sizes` is drawn if it `is_new`. The form has no departure on, before and after.
    """
    (n, m), total, added = sizes.shape, 0.0, 0
    while added < n and total > -math.inf:
        first, size = start + added * m, sizes[added]
        near = _approximate(first, tables, form, model, values)
        odds = math.exp(min(max(near.log_odds, -_MOST_LOG_ODDS), _MOST_LOG_ODDS))
        if is_new and uniform(rng) * (1.0 + odds) < odds:
            _draw(near, size, rng)
        total += math.log1p(odds)
        if size[0] != 0.0:
            total += _add_run(first, size, 1.0, tables, form) - _log_density(near, size, 1.0)
            total += _prior_log_odds(tables.free[first].parameter, size, model, values)
            total -= math.log(odds)
        added += 1
    for c in range(added):
        _add_run(start + c * m, sizes[c], -1.0, tables, form)
    return total


@routine
def _log_step(
    own: Record,
    step: np.ndarray,
    sign: float,
    tables: CutTables,
    form: Form,
    model: Model,
    values: np.ndarray,
) -> float:
    """Return the log density of a step that is drawn as any one of the departures would be."""
    total = 0.0
    for first in range(own.start + len(step), own.stop, len(step)):
        total += math.exp(
            _log_density(_approximate(first, tables, form, model, values), step, sign)
        )
    return math.log(total) if total > 0.0 else -math.inf


@routine
def regroup_thresholds(
    own: Record, tables: CutTables, form: Form, model: Model, state: Position, rng: Generator
) -> None:
    """Propose to move the common thresholds to those of one group, with new departures.

    "A and B depart" and "C and D depart" can describe the same rows, and single switches would
    never lead from one to the other.
    """
    m, values = own.n_common, state.values
    start, n = own.start + m, (own.stop - own.start) // m - 1
    old, new, step = np.empty((n, m)), np.zeros((n, m)), np.empty(m)
    for c in range(n):
        for a in range(m):
            old[c, a] = values[tables.free[start + c * m + a].parameter]
        _add_run(start + c * m, old[c], -1.0, tables, form)
    before = _weight(start, old, False, tables, form, model, values, rng)
    leader = start + m * min(int(n * uniform(rng)), n - 1)
    _draw(_approximate(leader, tables, form, model, values), step, rng)
    log_ratio = -before - _log_step(own, step, 1.0, tables, form, model, values)
    log_ratio += _add_run(own.start, step, 1.0, tables, form)
    for a in range(m):
        i = tables.free[own.start + a].parameter
        log_ratio -= step[a] * (values[i] + 0.5 * step[a]) / normal_variance(i, model, values)
    # The old departures cannot be proposed if they are out of order when only some are added.
    is_taken = before > -math.inf and log_ratio > -math.inf
    if is_taken:
        log_ratio += _log_step(own, step, -1.0, tables, form, model, values)
        log_ratio += _weight(start, new, True, tables, form, model, values, rng)
        is_taken = accept(log_ratio, rng)
    if not is_taken:
        _add_run(own.start, step, -1.0, tables, form)
    for c in range(n):
        _add_run(start + c * m, new[c] if is_taken else old[c], 1.0, tables, form)
    for f in range(own.start, own.stop if is_taken else own.start):
        i, c, a = tables.free[f].parameter, (f - own.start) // m, (f - own.start) % m
        set_value(i, new[c - 1, a] if c else values[i] + step[a], model, values, state.cells)
