"""Drawing the coefficients of a normal regression, some of which may be switched off.

Each candidate is switched with all the other coefficients integrated out. Then the values are drawn
together. The update is reversible, so it can also serve as a proposal.

A system is the coefficients' precision, bordered by their precision times mean. Only its upper
triangle is read, and its rows are padded. The candidates come last.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import leaf, routine
from bayesfa.numerics.dense import cholesky, solve_lower
from bayesfa.numerics.lanes import LANES, fma, load, padded, store
from bayesfa.numerics.variates import normal, uniform
from bayesfa.sampling.kernels.scores import accept
from bayesfa.sampling.structured.moves import normal_prior, normal_variance, set_value
from bayesfa.sampling.structured.records import ROW, Model, Position, Record


@leaf
def pivot(matrix: np.ndarray, a: int) -> None:
    """Sweep a symmetric matrix with padded rows on one entry, or sweep it back."""
    inverse = 1.0 / matrix[a, a]
    for i in range(len(matrix)):
        gain = -matrix[a, i] * inverse
        if i != a and gain != 0.0:
            for j in range(0, len(matrix), LANES):
                store(matrix, (i, j), fma(gain, load(matrix, (a, j)), load(matrix, (i, j))))
    for i in range(len(matrix)):
        matrix[i, a] = matrix[a, i] = matrix[a, i] * abs(inverse)
    matrix[a, a] = -inverse


@leaf
def _integrate_out(system: np.ndarray, a: int) -> None:
    """Leave to the coefficients after this one their precision without it. Zeros cost nothing."""
    inverse = 1.0 / system[a, a]
    for i in range(a + 1, len(system) - 1):
        gain = -system[a, i] * inverse
        if gain != 0.0:
            for j in range(i - i % LANES, len(system), LANES):
                store(system, (i, j), fma(gain, load(system, (a, j)), load(system, (i, j))))


@routine
def prior_system(move: Record, model: Model, state: Position) -> np.ndarray:
    """Set a move's members to zero, with their values `held`. Return the system of their prior."""
    members, size = model.members[move.start : move.stop], move.stop - move.start
    system = np.zeros((size + 1, padded(size + 1)))
    for a in range(size):
        i = members[a].parameter
        model.parameters[i].held = state.values[i]
        set_value(i, 0.0, model, state.values, state.cells)
    for a in range(size):
        i = members[a].parameter
        system[a, size], system[a, a] = normal_prior(i, model, state)
        prior = model.parameters[i]
        for b in range(a + 1, size if prior.family == ROW else 0):
            other = members[b].parameter - prior.link
            if 0 <= other < prior.size:
                entry = state.precision[prior.in_view, i - prior.link, other]
                system[a, b] = entry / state.values[prior.multiple]
    return system


@leaf
def _log_evidence(table: np.ndarray, first: int, size: int, room: np.ndarray) -> float:
    """Return the log Bayes factor for some coefficients, under a slab of height 1 / sqrt(2 pi).

    The table has minus the covariance of those that are swept in, and the precision of others.
    """
    sign, vector, squares = math.copysign(1.0, table[first, first]), room[size], 0.0
    for a in range(size):
        vector[a] = table[first + a, len(table) - 1]
        for b in range(a + 1):
            room[a, b] = sign * table[first + a, first + b]
    log_det = cholesky(room, size)
    solve_lower(room, vector, size)
    for a in range(size):
        squares += vector[a] ** 2
    return 0.5 * (squares - sign * log_det)


@routine
def _switch(
    system: np.ndarray, members: np.ndarray, model: Model, values: np.ndarray, rng: Generator
) -> np.ndarray:
    """Try to switch each candidate, once the rest is integrated out. Return which are on."""
    count, widest = len(members), 1
    first, table = len(system) - 1 - count, np.zeros((count + 1, padded(count + 1)))
    for a in range(count):
        for b in range(a, count + 1):
            table[a, b] = table[b, a] = system[first + a, first + b]
    for a in range(count):
        prior = model.parameters[members[a].parameter]
        widest = max(widest, prior.switches)
        if prior.held != 0.0:
            pivot(table, a)
    # A scan in a random direction is reversible.
    backwards, room = uniform(rng) < 0.5, np.empty((widest + 1, widest))
    for step in range(count):
        a = count - 1 - step if backwards else step
        own = model.parameters[members[a].parameter]
        if own.switches:
            size, share = own.switches, values[own.share]
            slab = normal_variance(members[a].parameter, model, values)
            log_odds = _log_evidence(table, a, size, room)
            log_odds += math.log(share / ((1.0 - share) * math.sqrt(slab) ** size))
            if accept(log_odds if table[a, a] > 0.0 else -log_odds, rng):
                for b in range(a, a + size):
                    pivot(table, b)
    is_on = np.empty(count, np.bool_)
    for a in range(count):
        is_on[a] = table[a, a] < 0.0
    return is_on


@routine
def draw_members(
    system: np.ndarray, move: Record, model: Model, state: Position, rng: Generator
) -> None:
    """Switch a move's candidates, starting from their `held` values, and draw all that are on."""
    members, size, fixed = model.members[move.start : move.stop], move.stop - move.start, 0
    while fixed < size and not model.parameters[members[fixed].parameter].share:
        _integrate_out(system, fixed)
        fixed += 1
    is_on, drawn = _switch(system, members[fixed:], model, state.values, rng), np.zeros(size)
    for a in range(fixed, size):
        if is_on[a - fixed]:
            _integrate_out(system, a)
    for a in range(size - 1, -1, -1):
        if a < fixed or is_on[a - fixed]:
            total = system[a, size] + math.sqrt(system[a, a]) * normal(rng)
            for b in range(a + 1, size):
                total -= system[a, b] * drawn[b]
            drawn[a] = total / system[a, a]
            set_value(members[a].parameter, drawn[a], model, state.values, state.cells)
