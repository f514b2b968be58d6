"""Drawing an item's common value anew, together with which groups depart from it.

With three or more groups, "A and B differ" and "C and D differ" can describe the same data, and no
change of one indicator leads from one to the other. Each group's likelihood for its own value is
normal, or nearly so. The proposal takes the common value from the likelihood of one group, chosen
at random, and then each group's departure from its conditional.

A set of values has the common ones in its first row, and one group's departure in each other row.
Its columns are an intercept, a loading, or all of an exploratory item's loadings.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import leaf, routine, row_leaf
from bayesfa.numerics.dense import cholesky, solve_lower, solve_upper
from bayesfa.numerics.variates import normal, uniform
from bayesfa.sampling.kernels.scores import accept
from bayesfa.sampling.structured.item_regression import Given, regression
from bayesfa.sampling.structured.moves import (
    Evidence,
    log_likelihood,
    normal_prior,
    normal_variance,
    set_value,
)
from bayesfa.sampling.structured.records import Model, Position, Record

# The precision that is added to a group's likelihood to propose from it, however few its rows.
_RIDGE = 1.0


class Parabolas(NamedTuple):
    """By row of a set: the group's log-likelihood of its value v, as pull'v - v' precision v / 2.

    `lower` and `centre` are room for one normal distribution.
    """

    precision: np.ndarray
    pull: np.ndarray
    lower: np.ndarray
    centre: np.ndarray


@leaf
def _member(move: Record, row: int, column: int, model: Model) -> int:
    return model.members[move.start + row * move.column + column].parameter


@row_leaf
def _fit_groups(
    move: Record, model: Model, state: Position, evidence: Evidence, into: Parabolas
) -> None:
    """Write the parabolas at the present state, from each group's regression."""
    given, values = evidence.given, state.values
    for row in range(1, len(into.pull)):
        first = model.terms[model.parameters[_member(move, row, 0, model)].start]
        g, s2 = first.group, regression(move.item, first.group, state.matrices, given)[1]
        # A term of the means names a variable, and its regressor is in the design.
        regressors = evidence.rows.design if first.variable >= 0 else given.means
        for a in range(move.column):
            pull = 0.0
            for i in range(given.bounds[g], given.bounds[g + 1]):
                pull += regressors[first.regressor + a, i] * given.errors[i]
            for b in range(move.column):
                product = 0.0
                for i in range(given.bounds[g], given.bounds[g + 1]):
                    product += (
                        regressors[first.regressor + a, i] * regressors[first.regressor + b, i]
                    )
                value = values[_member(move, 0, b, model)] + values[_member(move, row, b, model)]
                into.precision[row, a, b], pull = product / s2, pull + product * value
            into.pull[row, a] = pull / s2


@leaf
def _prepare(row: int, ridge: float, origin: np.ndarray, fits: Parabolas) -> tuple[float, float]:
    """Write the normal for a group's value less `origin`, under a prior of precision `ridge`.

    `lower` gets the root C of its precision, and `centre` C' times its mean. Returns the log
    determinant of the precision, and the squared length of `centre`.
    """
    size, squares = len(fits.centre), 0.0
    for a in range(size):
        fits.centre[a] = fits.pull[row, a]
        for b in range(size):
            fits.lower[a, b] = fits.precision[row, a, b]
            fits.centre[a] -= fits.precision[row, a, b] * origin[b]
        fits.lower[a, a] += ridge
    log_det = cholesky(fits.lower, size)
    solve_lower(fits.lower, fits.centre, size)
    for a in range(size):
        squares += fits.centre[a] ** 2
    return log_det, squares


@leaf
def _draw(fits: Parabolas, into: np.ndarray, rng: Generator) -> None:
    for a in range(len(into)):
        into[a] = fits.centre[a] + normal(rng)
    solve_upper(fits.lower, into, len(into))


@leaf
def _log_normal(value: np.ndarray, log_det: float, fits: Parabolas) -> float:
    """Return the log density of the prepared normal. Its constant cancels against the slab's."""
    total = log_det
    for b in range(len(value)):
        error = -fits.centre[b]
        for a in range(b, len(value)):
            error += fits.lower[a, b] * value[a]
        total -= error**2
    return 0.5 * total


@leaf
def _log_weight(
    values: np.ndarray, drawing: bool, share: float, slab: float, fits: Parabolas, rng: Generator
) -> float:
    """Return the departures' log prior less the log proposal of a set, which `drawing` fills."""
    rows, size = values.shape
    # The first row of the parabolas is unused, and zero.
    common, zeros, density = values[0], fits.pull[0], 0.0
    if drawing:
        _prepare(1 + int(uniform(rng) * (rows - 1)), _RIDGE, zeros, fits)
        _draw(fits, common, rng)
    for row in range(1, rows):
        density += math.exp(_log_normal(common, _prepare(row, _RIDGE, zeros, fits)[0], fits))
    total = -math.log(density)
    for row in range(1, rows):
        log_det, squares = _prepare(row, 1.0 / slab, common, fits)
        log_factor = 0.5 * (squares - log_det - size * math.log(slab))
        log_on, log_off = math.log(share) + log_factor, math.log1p(-share)
        log_either = max(log_on, log_off) + math.log1p(math.exp(-abs(log_on - log_off)))
        if drawing and accept(log_on - log_either, rng):
            _draw(fits, values[row], rng)
        total += log_either
        if values[row, 0] != 0.0:
            total -= log_factor + _log_normal(values[row], log_det, fits)
            for a in range(size):
                total -= 0.5 * (values[row, a] ** 2 / slab + math.log(slab))
    return total


@row_leaf
def _add_intercepts(j: int, sign: float, state: Position, design: np.ndarray, given: Given) -> None:
    for g in range(len(given.n)):
        intercept = sign * state.matrices.effects[g, 0, j]
        for i in range(given.bounds[g], given.bounds[g + 1]):
            given.residuals[j, i] += intercept * design[0, i]


@leaf
def _take(
    move: Record, values: np.ndarray, model: Model, state: Position, evidence: Evidence
) -> float:
    """Give the parameters a set of values, and return the change in the common ones' log prior."""
    change = 0.0
    _add_intercepts(move.item, 1.0, state, evidence.rows.design, evidence.given)
    for row in range(len(values)):
        for a in range(move.column):
            i = _member(move, row, a, model)
            if row == 0:
                (slope, curvature), step = (
                    normal_prior(i, model, state),
                    values[0, a] - state.values[i],
                )
                change += step * (slope - 0.5 * curvature * step)
            set_value(i, values[row, a], model, state.values, state.cells)
    _add_intercepts(move.item, -1.0, state, evidence.rows.design, evidence.given)
    return change


@routine
def regroup(
    move: Record, model: Model, state: Position, evidence: Evidence, rng: Generator
) -> None:
    """Make one Metropolis-Hastings update of a common value and all departures from it."""
    size, first = move.column, _member(move, 1, 0, model)
    rows = (move.stop - move.start) // size
    share, slab = (
        state.values[model.parameters[first].share],
        normal_variance(first, model, state.values),
    )
    old, new = np.empty((rows, size)), np.zeros((rows, size))
    for row in range(rows):
        for a in range(size):
            old[row, a] = state.values[_member(move, row, a, model)]
    room = np.empty((size, size)), np.empty(size)
    fits = Parabolas(np.empty((rows, size, size)), np.zeros((rows, size)), *room)
    _fit_groups(move, model, state, evidence, fits)
    log_ratio = _log_weight(new, True, share, slab, fits, rng) - log_likelihood(
        move, 0.0, state, evidence
    )
    log_ratio += _take(move, new, model, state, evidence) + log_likelihood(
        move, 0.0, state, evidence
    )
    _fit_groups(move, model, state, evidence, fits)
    if not accept(log_ratio - _log_weight(old, False, share, slab, fits, rng), rng):
        _take(move, old, model, state, evidence)
