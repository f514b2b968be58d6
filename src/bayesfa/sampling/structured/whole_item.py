"""The update of all of an item's loadings and residual correlations at once, with their switches.

At a fixed variance s2 given the other items, the item is a linear regression, whose coefficients
are its loadings and its residual covariances. They trade off so strongly that one at a time they
creep, and cannot exchange one set of departures for another.

A correlation r has the coefficient r sqrt(psi_j psi_i), where psi_j = s2 - w'W w moves with the
others. So the proposal is that of `selection` for u = r sqrt(psi_j / s2), under the prior of r. It
is accepted on what that leaves out: the noise's prior, and the difference between r and u.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import leaf, routine
from bayesfa.numerics.lanes import padded
from bayesfa.numerics.products import add_inner
from bayesfa.sampling.kernels.scores import accept
from bayesfa.sampling.kernels.types import noise_log_prior
from bayesfa.sampling.structured.item_regression import Given, pair_unit, regression
from bayesfa.sampling.structured.moves import Evidence, normal_variance, pairs_are_valid, set_value
from bayesfa.sampling.structured.records import NORMAL, UNIFORM, Model, Position, Record
from bayesfa.sampling.structured.selection import draw_members, prior_system


@routine
def _add_group(
    g: int, move: Record, model: Model, state: Position, given: Given, system: np.ndarray
) -> None:
    """Add a group's rows to the system. The members are zero, and the item's noise is s2."""
    j, size, first, matrices = move.item, move.stop - move.start, given.bounds[g], state.matrices
    length, scale = given.bounds[g + 1] - first, 1.0 / math.sqrt(matrices.noise[g, j])
    design, owners, count = np.zeros((size + 1, padded(length))), np.empty(size + 1, np.int64), 0
    for a in range(size):
        own = model.parameters[model.members[move.start + a].parameter]
        for t in range(own.start, own.stop):
            term = model.terms[t]
            if term.group == g and term.variable != j:
                weight, source = scale * term.weight, given.means[term.regressor][first:]
                if term.variable >= 0:
                    weight *= pair_unit(g, given.slots[j], given.slots[term.variable], matrices)
                if count == 0 or owners[count - 1] != a:
                    owners[count], count = a, count + 1
                target = design[count - 1]
                for i in range(length):
                    target[i] += weight * source[i]
    # Loadings that are not the item's own to move leave these errors.
    regression(j, g, matrices, given)
    for i in range(length):
        design[count, i] = scale * given.errors[first + i]
    owners[count], products = size, np.zeros((count + 1, count + 1))
    add_inner(products, design, design, np.int64(0), design.shape[1], np.int64(0))
    for x in range(count + 1):
        for y in range(x + 1):
            system[owners[y], owners[x]] += products[x, y]


@leaf
def _pair_group(i: int, j: int, model: Model, state: Position) -> int:
    """Return the group of a residual correlation, or -1 for a loading or an unseen item."""
    term = model.terms[model.parameters[i].start]
    return term.group if term.variable >= 0 and state.matrices.seen[term.group, j] else -1


@leaf
def _log_weight(move: Record, variances: np.ndarray, model: Model, state: Position) -> float:
    """Return the log of the posterior over the density that the proposal keeps."""
    j, values, noise, total = move.item, state.values, state.matrices.noise, 0.0
    for g in range(len(variances)):
        if state.matrices.seen[g, j]:
            link = model.parameters[model.noise_at[g, j]].link
            total += noise_log_prior(model.noise, link, noise[g, j])
    for m in range(move.start, move.stop):
        i = model.members[m].parameter
        prior, value, g = model.parameters[i], values[i], _pair_group(i, j, model, state)
        if value == 0.0:
            continue
        ratio = variances[g] / noise[g, j] if g >= 0 else 1.0
        total += 0.5 * math.log(ratio)
        if prior.family == NORMAL:
            away = value / math.sqrt(ratio) - prior.first
            total += (
                0.5 * (away**2 - (value - prior.first) ** 2) / normal_variance(i, model, values)
            )
        elif prior.family == UNIFORM:
            # In the proposal, a standard normal stands for this prior.
            total += 0.5 * value**2 / ratio if prior.first < value < prior.second else -math.inf
    return total


@leaf
def _set_noise(j: int, noise: np.ndarray, model: Model, state: Position) -> None:
    for g in range(len(noise)):
        if state.matrices.seen[g, j]:
            set_value(model.noise_at[g, j], noise[g], model, state.values, state.cells)


@routine
def update_whole_item(
    move: Record, model: Model, state: Position, evidence: Evidence, rng: Generator
) -> None:
    """Make one Metropolis-Hastings update."""
    j, given, matrices, values = move.item, evidence.given, state.matrices, state.values
    n, seen = len(given.n), matrices.seen
    old, variances, new = np.empty(n), np.empty(n), np.empty(n)
    for g in range(n):
        old[g] = matrices.noise[g, j]
        variances[g] = regression(j, g, matrices, given)[1] if seen[g, j] else old[g]
    log_ratio = -_log_weight(move, variances, model, state)
    # With s2 for the noise, a member u has the coefficient that its r will have.
    _set_noise(j, variances, model, state)
    system = prior_system(move, model, state)
    for g in range(n):
        if seen[g, j]:
            _add_group(g, move, model, state, given, system)
    draw_members(system, move, model, state, rng)
    is_valid = True
    for g in range(n):
        new[g] = 2.0 * variances[g] - regression(j, g, matrices, given)[1] if seen[g, j] else old[g]
        is_valid &= new[g] > 0.0
    if is_valid:
        _set_noise(j, new, model, state)
        for m in range(move.start, move.stop):
            i = model.members[m].parameter
            group = _pair_group(i, j, model, state)
            if group >= 0:
                value = values[i] * math.sqrt(variances[group] / new[group])
                set_value(i, value, model, values, state.cells)
        log_ratio += _log_weight(move, variances, model, state)
        if accept(log_ratio, rng) and pairs_are_valid(move, matrices, evidence):
            return
    _set_noise(j, old, model, state)
    for m in range(move.start, move.stop):
        i = model.members[m].parameter
        set_value(i, model.parameters[i].held, model, values, state.cells)
