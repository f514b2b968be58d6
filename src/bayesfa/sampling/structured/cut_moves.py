"""The steps of thresholds, on a density that no longer depends on the rows one by one."""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import leaf, routine
from bayesfa.numerics.variates import uniform
from bayesfa.sampling.kernels.scores import accept, any_step
from bayesfa.sampling.structured.cut_switches import add_to, regroup_thresholds, toggle_thresholds
from bayesfa.sampling.structured.moves import normal_variance, set_value
from bayesfa.sampling.structured.records import CutTables, Form, Model, Position, Record

# Steps for each threshold. They cost nothing beside the rows.
_STEPS = 12
# Most items have one plain explanation, so a new one is proposed in only this share of the draws.
_REGROUP_SHARE = 0.25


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
    add_to(own, delta, uses, form)
    return delta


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
            toggle_thresholds(f, tables, form, model, state, rng)
    if tables.sets[s].n_common and uniform(rng) < _REGROUP_SHARE:
        regroup_thresholds(tables.sets[s], tables, form, model, state, rng)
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
