"""Exchanging the waves at which an item's loading departs.

With three or more waves, "the last differs" and "the first two differ" can describe the same data,
and no single switch leads from one to the other. This reversible jump takes the common loading to
that of a wave that departs. The waves that had the common loading stay near their value, and any
that are near the new one may join it. A move's members are the common loading and its departures.
"""

import math

from numpy.random import Generator

from bayesfa.numerics.compiling import leaf
from bayesfa.numerics.variates import normal, uniform
from bayesfa.sampling.kernels.scores import accept
from bayesfa.sampling.structured.item_regression import condition
from bayesfa.sampling.structured.moves import Evidence, log_prior, normal_variance, set_value
from bayesfa.sampling.structured.records import Model, Position, Record

# In SDs of an item over the root of the rows: about the error of a difference between two waves.
_NEAR = 1.0
# The chance that a wave joins the common loading if it has exactly that value.
_JOINS = 0.9


@leaf
def _weight(common: int, departure: int, model: Model, state: Position) -> float:
    """Return the weight of the common loading in a departure's cell."""
    cell, own = model.terms[model.parameters[departure].start].cell, model.parameters[common]
    weight = 0.0
    for t in range(own.start, own.stop):
        if model.terms[t].cell == cell:
            weight += model.terms[t].weight * state.values[model.terms[t].other]
    return weight


@leaf
def _choose(
    move: Record, is_on: bool, model: Model, state: Position, rng: Generator
) -> tuple[int, int]:
    """Return at random one of the departures that are on, or off, and how many there are."""
    chosen, count = 0, 0
    for m in range(move.start + 1, move.stop):
        i = model.members[m].parameter
        if (state.values[i] != 0.0) == is_on:
            count += 1
            chosen = i if uniform(rng) * count < 1.0 else chosen
    return chosen, count


@leaf
def _log_posterior(move: Record, model: Model, state: Position, evidence: Evidence) -> float:
    values = state.values
    total = log_prior(move, 0.0, model, values, state.precision)
    for m in range(move.start + 1, move.stop):
        i = model.members[m].parameter
        if values[i] != 0.0:
            share, slab = values[model.parameters[i].share], normal_variance(i, model, values)
            total += math.log(share / ((1.0 - share) * math.sqrt(2.0 * math.pi * slab)))
    for g in range(len(evidence.rows.n)):
        total += condition(g, -1, evidence.rows, state.matrices, evidence.given)
    return total


@leaf
def _follow(old: float, shift: float, near: float, rng: Generator) -> tuple[float, float]:
    """Return a wave's departure from a common loading that has shifted, and the proposals' ratio.

    A wave joins with a chance that is proportional to the density with which it would leave.
    """
    leaving_over_joining = -math.log(_JOINS * near * math.sqrt(2.0 * math.pi))
    if old == 0.0:
        return near * normal(rng) - shift, -leaving_over_joining
    joins = _JOINS * math.exp(-0.5 * ((old - shift) / near) ** 2)
    if uniform(rng) < joins:
        return 0.0, leaving_over_joining
    rejoins = _JOINS * math.exp(-0.5 * (old / near) ** 2)
    return old - shift, math.log((1.0 - rejoins) / (1.0 - joins))


@leaf
def exchange_drifts(
    move: Record, model: Model, state: Position, evidence: Evidence, rng: Generator
) -> None:
    """Make one Metropolis-Hastings update, if some waves depart and some do not."""
    values, common, n_rows = state.values, model.members[move.start].parameter, 0.0
    arriving, n_on = _choose(move, True, model, state, rng)
    leaving, n_off = _choose(move, False, model, state, rng)
    if not (n_on and n_off):
        return
    for n in evidence.rows.n:
        n_rows += n
    step = values[arriving] / _weight(common, arriving, model, state)
    jacobian = _weight(common, leaving, model, state) / _weight(common, arriving, model, state)
    log_ratio = math.log(abs(jacobian) * n_on * n_off)
    log_ratio -= _log_posterior(move, model, state, evidence)
    n_on = 0
    for m in range(move.start + 1, move.stop):
        i = model.members[m].parameter
        shift = step * _weight(common, i, model, state)
        new, model.parameters[i].held = -shift if i == leaving else 0.0, values[i]
        if i != leaving and i != arriving:
            new, change = _follow(values[i], shift, _NEAR / math.sqrt(n_rows), rng)
            log_ratio += change
        set_value(i, new, model, values, state.cells)
        n_on += new != 0.0
    model.parameters[common].held = values[common]
    set_value(common, values[common] + step, model, values, state.cells)
    log_ratio -= math.log(n_on * (move.stop - move.start - 1 - n_on))
    if not accept(log_ratio + _log_posterior(move, model, state, evidence), rng):
        for m in range(move.start, move.stop):
            i = model.members[m].parameter
            set_value(i, model.parameters[i].held, model, values, state.cells)
