"""The sweep of a structure."""

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import kernel, leaf, routine
from bayesfa.numerics.dense import assign, inner, invert, root
from bayesfa.numerics.variates import gamma, uniform
from bayesfa.sampling.kernels.buffet import concentration_step
from bayesfa.sampling.kernels.scores import draw_wishart
from bayesfa.sampling.kernels.types import keep
from bayesfa.sampling.structured.coefficients import toggle, update_coefficient
from bayesfa.sampling.structured.cross_loadings import turn_factors
from bayesfa.sampling.structured.factor_law import factor_covariance, factor_effect
from bayesfa.sampling.structured.item_regression import (
    add_item,
    condition,
    new_given,
    remove_item,
    subtract_effects,
)
from bayesfa.sampling.structured.linear import normal_equations, update_block
from bayesfa.sampling.structured.moves import Evidence, ScoreMeans, switch_and_update, update
from bayesfa.sampling.structured.records import (
    BETA,
    BLOCK,
    CONCENTRATION,
    DRIFTS,
    FACTORS,
    GATE,
    INVERSE_GAMMA,
    ITEM,
    MEANS,
    NORMAL,
    REGROUP,
    ROW,
    TAILS,
    WHOLE,
    Grouped,
    Model,
    Position,
)
from bayesfa.sampling.structured.regrouping import regroup
from bayesfa.sampling.structured.rival_drifts import exchange_drifts
from bayesfa.sampling.structured.shears import shear_axes
from bayesfa.sampling.structured.small_moves import update_small
from bayesfa.sampling.structured.whole_item import update_whole_item

# Fisher scoring can stick far from the mode or at the noise's bounds, where a slice still moves.
_SLICE_SHARE = 0.1
# An item's loadings and pairs correlate strongly, and a further scan of them is cheap.
_PAIRED_SCANS = 3
# Most items have one plain explanation, so a new one is proposed in only this share of the sweeps.
_REGROUP_SHARE = 0.3
# A group's items may not tell all factors apart. This much information keeps Bartlett's scores
# finite, and moves the log-likelihood of 10,000 rows by 0.0001.
_LEAST_INFORMATION = 1e-8


@routine
def new_evidence(rows: Grouped, state: Position, distances: np.ndarray, learning: bool) -> Evidence:
    """Make room for judging moves on these rows."""
    n, _, k = state.matrices.loadings.shape
    size = 1 + max(len(state.matrices.paired), state.matrices.links.shape[1])
    given, stretch = new_given(rows, state.matrices), np.empty((n, k))
    blur, roots = np.empty((n, k, k)), np.empty((n, k, k))
    m, q = len(state.matrices.paired), len(rows.design) if len(state.matrices.graph.order) else 0
    room, proven = np.empty((size, size)), np.zeros((n + 1, m, m))
    means = ScoreMeans(
        np.empty((n, q, k)), np.empty((n, q, k)), np.empty((n, q, q)), np.empty((q, k))
    )
    return Evidence(rows, given, blur, roots, means, stretch, distances, room, proven, learning)


@leaf
def refresh(model: Model, state: Position) -> None:
    """Fill the cells anew, so that rounding does not build up."""
    for cell in range(len(state.cells)):
        state.cells[cell] = 0.0
    for i in range(len(state.values)):
        for t in range(model.parameters[i].start, model.parameters[i].stop):
            term = model.terms[t]
            # A product of two parameters is listed under both.
            if term.other <= i:
                state.cells[term.cell] += term.weight * state.values[i] * state.values[term.other]


@leaf
def _write_means(
    g: int, gain: np.ndarray, shifts: np.ndarray, state: Position, evidence: Evidence
) -> None:
    """Write a group's `ScoreMeans`, where the scores are `gain` times `shifts`."""
    (assumed, cross, gram, work), design = evidence.means, evidence.rows.design
    first, (k, r) = evidence.rows.bounds[g], shifts.shape
    for d in range(len(work)):
        for a in range(k):
            assumed[g, d, a], work[d, a] = factor_effect(g, d, a, state.matrices), 0.0
            for i in range(r):
                work[d, a] += design[d, first + i] * shifts[a, i]
        for a in range(k):
            cross[g, d, a] = 0.0
            for b in range(k):
                cross[g, d, a] += gain[a, b] * work[d, b]
        for other in range(d + 1):
            gram[g, d, other] = 0.0
            for i in range(first, first + r):
                gram[g, d, other] += design[d, i] * design[other, i]


@routine
def bartlett_scores(g: int, state: Position, evidence: Evidence) -> None:
    """Write the statistics for FACTORS, from the scores' mean M and covariance V given all items.

    The scores Phi (Phi - V)^-1 (M - prior mean) have the covariance Phi (Phi - V)^-1 Phi.
    """
    k, given, rows = state.matrices.loadings.shape[2], evidence.given, evidence.rows
    first, r = rows.bounds[g], rows.bounds[g + 1] - rows.bounds[g]
    phi, explained, shifts = np.empty((k, k)), np.empty((k, k)), np.empty((k, r))
    factor_covariance(g, state.matrices, phi)
    for a in range(k):
        evidence.stretch[g, a] = 1.0
        for b in range(k):
            explained[a, b] = phi[a, b] - given.covariance[g, a, b]
        for i in range(r):
            shifts[a, i] = given.means[a, first + i]
        for d in range(len(rows.design)):
            effect = factor_effect(g, d, a, state.matrices)
            for i in range(r):
                shifts[a, i] -= effect * rows.design[d, first + i]
    scatter, squared = inner(shifts, shifts), inner(phi, phi)
    for a in range(k if state.matrices.is_blind[g] else 0):
        scatter[a, a] += _LEAST_INFORMATION**2
        for b in range(k):
            explained[a, b] += _LEAST_INFORMATION * squared[a, b]
    gain = inner(phi, invert(explained))
    total = inner(gain, phi)
    for a in range(k):
        # A group may have fewer rows than there are factors.
        scatter[a, a] *= 1.0 + 1e-12
        for b in range(k):
            evidence.blur[g, a, b] = total[a, b] - phi[a, b]
    lower = root(scatter)
    for a in range(k):
        for b in range(k):
            evidence.root[g, a, b] = 0.0
            for c in range(b, k):
                evidence.root[g, a, b] += gain[a, c] * lower[c, b]
    _write_means(g, gain, shifts, state, evidence)


@routine
def _update_row_precision(model: Model, state: Position, rng: Generator) -> None:
    """Draw each view's Omega^-1, if there are exploratory loadings."""
    values = state.values
    for view in range(len(state.precision)):
        k, extra, variance = 0, 0.0, 0.0
        for i in range(len(values)):
            prior = model.parameters[i]
            if prior.family == ROW and prior.in_view == view:
                k, extra, variance = prior.size, prior.first, prior.second
        scale, rows = np.zeros((k, k)), 0
        for i in range(len(values)):
            prior = model.parameters[i]
            if prior.family == ROW and prior.in_view == view:
                rows += prior.link == i
                scaled = values[i] / values[prior.multiple]
                for b in range(k):
                    scale[i - prior.link, b] += scaled * values[prior.link + b]
        if rows:
            for a in range(k):
                scale[a, a] += variance / k
            assign(state.precision[view], draw_wishart(k + extra + rows, invert(scale), rng))


@leaf
def _update_buffet(
    i: int, counts: np.ndarray, model: Model, values: np.ndarray, rng: Generator
) -> None:
    """Update a concentration without its columns' shares, and then draw those."""
    prior = model.parameters[i]
    own = counts[prior.link : prior.link + prior.size]
    hyper, p = (prior.first, prior.second), own[0, 0] + own[0, 1]
    values[i] = concentration_step(values[i], own[:, 0], p, hyper, rng)
    for c in range(prior.size):
        drawn = gamma(values[i] / prior.size + own[c, 0], rng)
        values[prior.link + c] = drawn / (drawn + gamma(1.0 + own[c, 1], rng))


@routine
def update_priors(model: Model, state: Position, rng: Generator) -> None:
    """Draw Omega^-1, the variances of rows and columns, and the shares of departures."""
    _update_row_precision(model, state, rng)
    values = state.values
    counts = np.zeros((len(values), 2))
    for i in range(len(values)):
        prior = model.parameters[i]
        # The size of a departure that is off is integrated out.
        if prior.family == NORMAL and prior.link and values[i] != 0.0:
            counts[prior.link, 0] += 0.5
            counts[prior.link, 1] += 0.5 * values[i] ** 2
        elif prior.family == ROW and prior.multiple:
            counts[prior.multiple, 0] += 0.5
            for b in range(prior.size):
                product = values[i] * values[prior.link + b]
                counts[prior.multiple, 1] += (
                    0.5 * product * state.precision[prior.in_view, i - prior.link, b]
                )
    for index in range(len(model.moves)):
        move = model.moves[index]
        for m in range(move.start, move.stop if move.context == GATE else move.start):
            i = model.members[m].parameter
            if m == move.start:
                counts[model.parameters[i].share, int(values[i] == 0.0)] += 1.0
    for i in range(len(values)):
        prior = model.parameters[i]
        if prior.family in (INVERSE_GAMMA, BETA):
            first, second = prior.first + counts[i, 0], prior.second + counts[i, 1]
            drawn = gamma(first, rng)
            values[i] = (
                drawn / (drawn + gamma(second, rng)) if prior.family == BETA else second / drawn
            )
        elif prior.family == CONCENTRATION:
            _update_buffet(i, counts, model, values, rng)


@routine
def _update_item(j: int, model: Model, state: Position, evidence: Evidence, rng: Generator) -> None:
    """Make an item's moves. A block takes the place of its coefficients' own in most sweeps."""
    first, last = model.items[j], model.items[j + 1]
    at_once = first < last and model.moves[first].context == BLOCK
    at_once = at_once and not evidence.learning and uniform(rng) > _SLICE_SHARE
    for scan in range(_PAIRED_SCANS if evidence.given.slots[j] >= 0 and not at_once else 1):
        for index in range(first, last):
            move = model.moves[index]
            if move.context == BLOCK:
                if at_once:
                    update_whole_item(move, model, state, evidence, rng)
            elif move.context == REGROUP:
                if not scan and uniform(rng) < _REGROUP_SHARE:
                    regroup(move, model, state, evidence, rng)
            elif at_once and move.additive:
                continue
            elif move.context == GATE:
                if not scan:
                    toggle(index, model, state, evidence, rng)
            elif move.context == ITEM or state.values[model.members[move.start].parameter]:
                if move.additive and not evidence.learning and uniform(rng) > _SLICE_SHARE:
                    update_coefficient(move, model, state, evidence, rng)
                else:
                    update(move, model, state, evidence, rng)


@routine
def _update_items(model: Model, state: Position, evidence: Evidence, rng: Generator) -> None:
    rows, given, matrices = evidence.rows, evidence.given, state.matrices
    for g in range(len(rows.n)):
        condition(g, -1, rows, matrices, given)
    for j in range(len(given.slots)):
        for g in range(len(rows.n)):
            remove_item(j, g, rows, matrices, given)
        _update_item(j, model, state, evidence, rng)
        for g in range(len(rows.n)):
            add_item(j, g, matrices, given)


@kernel
def sweep_structure(
    rows: Grouped,
    state: Position,
    model: Model,
    sweeps: int,
    record: np.ndarray,
    learning: bool,
    rng: Generator,
) -> None:
    """Make so many sweeps for each row of the record."""
    evidence, bounds = new_evidence(rows, state, np.empty(0), learning), model.bounds
    for done in range(1, sweeps * len(record) + 1):
        refresh(model, state)
        update_priors(model, state, rng)
        subtract_effects(rows, state.matrices, evidence.given.residuals)
        for index in range(bounds[WHOLE], bounds[ITEM]):
            move = model.moves[index]
            if move.context == DRIFTS:
                exchange_drifts(move, model, state, evidence, rng)
            elif model.parameters[model.members[move.start].parameter].share:
                switch_and_update(move, model, state, evidence, rng)
            else:
                update(move, model, state, evidence, rng)
        turn_factors(model, state, evidence, rng)
        shear_axes(model, state, rng)
        _update_items(model, state, evidence, rng)
        for g in range(len(rows.n)):
            bartlett_scores(g, state, evidence)
        for index in range(bounds[FACTORS], bounds[MEANS]):
            update(model.moves[index], model, state, evidence, rng)
        sums = normal_equations(rows, state.matrices)
        for index in range(bounds[MEANS], bounds[TAILS]):
            move = model.moves[index]
            if model.parameters[model.members[move.start].parameter].family == INVERSE_GAMMA:
                update_small(move, model, state, sums, rng)
            else:
                update_block(move, model, state, sums, rng)
        keep(state.values, record, done, sweeps)
