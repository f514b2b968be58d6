"""Two moves of all the small differences in intercepts together.

Where the differences are wide beside their errors, the rows pin each group's intercept, and a
common value can move only if all differences from it move the other way. Where they are narrow,
they and their variance hold each other, and must be scaled together.

The first member of the move is their variance, and the others are the common values.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import leaf, routine
from bayesfa.numerics.variates import normal
from bayesfa.sampling.kernels.scores import accept, any_step
from bayesfa.sampling.structured.linear import NormalEquations
from bayesfa.sampling.structured.moves import normal_prior, set_value
from bayesfa.sampling.structured.records import NORMAL, Model, Position, Record

# Given the likelihood's parabola a step of the scale costs nothing, so several sizes are tried.
_SCALE_STEPS, _LARGEST_STEP = 10, 0.7


@leaf
def _recentre(
    common: int, small: np.ndarray, model: Model, state: Position, rng: Generator
) -> None:
    """Draw a common value given every group's intercept, which leaves the likelihood alone."""
    own, values = model.parameters[common], state.values
    slope, precision = normal_prior(common, model, state)
    for t in range(own.start, own.stop):
        term = model.terms[t]
        pull, curvature = normal_prior(small[term.group, term.variable], model, state)
        slope, precision = slope - term.weight * pull, precision + term.weight**2 * curvature
    step = slope / precision + normal(rng) / math.sqrt(precision)
    set_value(common, values[common] + step, model, values, state.cells)
    for t in range(own.start, own.stop):
        term = model.terms[t]
        i = small[term.group, term.variable]
        set_value(i, values[i] - term.weight * step, model, values, state.cells)


@leaf
def _parabola(small: np.ndarray, state: Position, sums: NormalEquations) -> tuple[float, float]:
    """Return the log-likelihood's slope and curvature in a multiple of the differences, at 1."""
    effects, values, slope, curvature = state.matrices.effects, state.values, 0.0, 0.0
    for g in range(len(small)):
        for v in range(small.shape[1]):
            if not small[g, v]:
                continue
            pull, along = sums.data[g, 0, v], 0.0
            for w in range(small.shape[1]):
                for d in range(effects.shape[1]):
                    pull -= sums.design[g, 0, d] * effects[g, d, w] * sums.effects[g, v, w]
                if small[g, w]:
                    along += sums.effects[g, v, w] * values[small[g, w]]
            slope += values[small[g, v]] * pull
            curvature += values[small[g, v]] * sums.design[g, 0, 0] * along
    return slope, curvature


@leaf
def _rescale(
    variance: int,
    small: np.ndarray,
    model: Model,
    state: Position,
    sums: NormalEquations,
    rng: Generator,
) -> None:
    """Multiply the differences and their SD. Their own prior cancels against their Jacobian."""
    prior, values = model.parameters[variance], state.values
    slope, curvature = _parabola(small, state, sums)
    at, height = 0.0, -prior.second / values[variance]
    for _ in range(_SCALE_STEPS):
        new = at + any_step(_LARGEST_STEP, rng)
        growth = math.exp(new) - 1.0
        proposed = growth * (slope - 0.5 * curvature * growth) - 2.0 * prior.first * new
        proposed -= prior.second / values[variance] * math.exp(-2.0 * new)
        if accept(proposed - height, rng):
            at, height = new, proposed
    multiple = math.exp(at)
    values[variance] *= multiple**2
    for g in range(len(small)):
        for v in range(small.shape[1]):
            if small[g, v]:
                set_value(small[g, v], multiple * values[small[g, v]], model, values, state.cells)


@routine
def update_small(
    move: Record, model: Model, state: Position, sums: NormalEquations, rng: Generator
) -> None:
    """Recentre each common value, and then rescale the differences."""
    variance, effects = model.members[move.start].parameter, state.matrices.effects
    # The parameter of each (group, item)'s difference, or zero.
    small = np.zeros((len(effects), effects.shape[2]), np.int64)
    for i in range(len(state.values)):
        prior = model.parameters[i]
        if prior.family == NORMAL and prior.link == variance:
            small[model.terms[prior.start].group, model.terms[prior.start].variable] = i
    for m in range(move.start + 1, move.stop):
        _recentre(model.members[m].parameter, small, model, state, rng)
    _rescale(variance, small, model, state, sums, rng)
