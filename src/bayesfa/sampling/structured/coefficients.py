"""Updates of an item's loadings and residual correlations, and their births and deaths.

These are coefficients of the item's regression, so that one step of Fisher scoring gives nearly
their conditional distribution. That is the proposal.
"""

import math

from numpy.random import Generator

from bayesfa.numerics.compiling import leaf, row_leaf
from bayesfa.numerics.variates import normal
from bayesfa.sampling.kernels.scores import accept
from bayesfa.sampling.kernels.types import noise_log_prior
from bayesfa.sampling.structured.item_regression import Given, pair_unit, regression
from bayesfa.sampling.structured.moves import (
    Evidence,
    groups_touched,
    log_prior,
    normal_prior,
    pairs_are_valid,
    set_value,
)
from bayesfa.sampling.structured.records import Model, Position, Record

# Proposing on the far side of the conditional mean (Adler 1981) speeds up walks along ridges.
_RECOIL = -0.6


@row_leaf
def parabola(
    move: Record, model: Model, state: Position, given: Given
) -> tuple[float, float, float]:
    """Return the item's log-likelihood, and its slope and information in the move's parameter."""
    own, matrices = model.parameters[model.members[move.start].parameter], state.matrices
    total, slope, information, j, k = 0.0, 0.0, 0.0, move.item, matrices.loadings.shape[2]
    first, last = groups_touched(move.group, given.n)
    for g in range(first, last):
        if not matrices.seen[g, j]:
            continue
        (size, s2, squares), n = regression(j, g, matrices, given), given.n[g]
        total -= 0.5 * (n * math.log(s2) + squares / s2)
        for t in range(own.start, own.stop):
            term = model.terms[t]
            if term.group != g or term.variable == j:
                continue
            at, weight = term.regressor, term.weight * state.values[term.other]
            if term.variable >= 0:
                weight *= pair_unit(g, given.slots[j], given.slots[term.variable], matrices)
            cross, norm, widening = 0.0, 0.0, 0.0
            for i in range(given.bounds[g], given.bounds[g + 1]):
                cross += given.means[at, i] * given.errors[i]
                norm += given.means[at, i] ** 2
            for a in range(size):
                if given.active[a] >= k or not move.keeps:
                    widening += given.covariance[g, at, given.active[a]] * given.weights[0, a]
            slope += weight * (cross + widening * (squares / s2 - n)) / s2
            information += weight**2 * (norm + 2.0 * n * widening**2 / s2) / s2
    return total, slope, information


@leaf
def _shear(move: Record, value: float, model: Model, state: Position, given: Given) -> float:
    """Set a parameter, and any noise that makes up for it. Return that noise's log prior ratio."""
    i, values, j, change = model.members[move.start].parameter, state.values, move.item, 0.0
    old, loadings = values[i], state.matrices.loadings
    set_value(i, value, model, values, state.cells)
    for t in range(model.parameters[i].start, model.parameters[i].stop if move.keeps else 0):
        g, c = model.terms[t].group, model.terms[t].regressor
        if not state.matrices.seen[g, j]:
            continue
        step = (value - old) * model.terms[t].weight * values[model.terms[t].other]
        growth, noise = -step * given.covariance[g, c, c], model.noise_at[g, j]
        for a in range(loadings.shape[2]):
            growth += 2.0 * given.covariance[g, c, a] * loadings[g, j, a]
        change -= noise_log_prior(model.noise, model.parameters[noise].link, values[noise])
        set_value(noise, values[noise] - step * growth, model, values, state.cells)
        change += noise_log_prior(model.noise, model.parameters[noise].link, values[noise])
    return change


@leaf
def update_coefficient(
    move: Record, model: Model, state: Position, evidence: Evidence, rng: Generator
) -> None:
    """Make one Metropolis-Hastings update."""
    i, given, log_ratio = model.members[move.start].parameter, evidence.given, 0.0
    old = new = state.values[i]
    for sign in (-1.0, 1.0):
        height, slope, information = parabola(move, model, state, given)
        pull, precision = normal_prior(i, model, state)
        precision += information
        centre = state.values[i] + (1.0 - _RECOIL) * (slope + pull) / precision
        precision /= 1.0 - _RECOIL**2
        height += log_prior(move, 0.0, model, state.values, state.precision)
        if sign < 0.0:
            new = centre + normal(rng) / math.sqrt(precision)
            if not abs(new) < math.inf:
                return
            log_ratio += _shear(move, new, model, state, given)
        away = (new if sign < 0.0 else old) - centre
        log_ratio += sign * (height + 0.5 * (math.log(precision) - precision * away**2))
    if not (accept(log_ratio, rng) and pairs_are_valid(move, state.matrices, evidence)):
        _shear(move, old, model, state, given)


@leaf
def toggle(index: int, model: Model, state: Position, evidence: Evidence, rng: Generator) -> None:
    """Propose to switch a candidate on or off, by a reversible jump.

    Each member in turn is proposed from the parabola at zero, times its slab. A death takes them
    out in reverse order, and so retraces a birth. A lone member is first judged with its size
    integrated out under the parabola, which ends most proposals early (Christen and Fox 2005).
    """
    gate, values, given = model.moves[index], state.values, evidence.given
    size, first = gate.stop - gate.start, model.members[gate.start].parameter
    birth, share = values[first] == 0.0, values[model.parameters[first].share]
    log_ratio, direction = math.log(share / (1.0 - share)), 1.0 if birth else -1.0
    for m in range(gate.start, gate.stop):
        model.parameters[model.members[m].parameter].held = values[model.members[m].parameter]
    for turn in range(size):
        move = model.moves[index + 1 + (turn if birth else size - 1 - turn)]
        prior = model.parameters[model.members[move.start].parameter]
        slab = normal_prior(model.members[move.start].parameter, model, state)[1]
        value, slope, information, gain = prior.held, 0.0, 0.0, 0.0
        for after in (False, True):
            height, this_slope, this_information = parabola(move, model, state, given)
            gain += direction * (height if after else -height)
            if after != birth:
                slope, information = this_slope, this_information
                precision = information + slab
                log_ratio += 0.5 * (slope**2 / precision - math.log(precision / slab))
                if size == 1:
                    log_ratio = 0.0 if accept(direction * log_ratio, rng) else math.nan
                if math.isnan(log_ratio):
                    break
                if birth:
                    value = slope / precision + normal(rng) / math.sqrt(precision)
            if not after:
                gain += direction * _shear(move, value if birth else 0.0, model, state, given)
        # What the parabola got wrong.
        log_ratio += gain - value * (slope - 0.5 * information * value)
    accepted = accept(direction * log_ratio, rng)
    if not (accepted and pairs_are_valid(gate, state.matrices, evidence)):
        for turn in range(size):
            move = model.moves[index + 1 + turn]
            i = model.members[move.start].parameter
            if values[i] != model.parameters[i].held:
                _shear(move, model.parameters[i].held, model, state, given)
