"""Turning exploratory axes that no group anchors.

Factor a becomes f_a - t f_b, and the loadings on b gain t times those on a. Only the priors change,
so item by item a chain would cross this ridge slowly.
"""

import math

from numpy.random import Generator

from bayesfa.numerics.compiling import leaf
from bayesfa.numerics.variates import normal, uniform
from bayesfa.sampling.structured.moves import normal_prior, set_value
from bayesfa.sampling.structured.records import Model, Position


@leaf
def _shear_axis(a: int, b: int, model: Model, state: Position, rng: Generator) -> None:
    """Draw t from its conditional, which is normal, and take t f_b from f_a without rescaling."""
    axes, values, cells = model.axes, state.values, state.cells
    slope, precision = 0.0, 0.0
    for rows, moved, along, sign in ((axes.loadings, b, a, 1.0), (axes.means, a, b, -1.0)):
        for r in range(len(rows)):
            pull, curvature = normal_prior(rows[r, moved], model, state)
            slope += sign * pull * values[rows[r, along]]
            precision += curvature * values[rows[r, along]] ** 2
    # Each group's covariance has the Wishart density exp(-rate * trace).
    rate = model.parameters[axes.variances[0, 0]].second
    for g in range(len(axes.variances)):
        own, other = values[axes.variances[g, a]], values[axes.variances[g, b]]
        slope += 2.0 * rate * values[axes.links[g, a, b]] * math.sqrt(own * other)
        precision += 2.0 * rate * other
    t = slope / precision + normal(rng) / math.sqrt(precision)
    for rows, moved, along, sign in ((axes.loadings, b, a, 1.0), (axes.means, a, b, -1.0)):
        for r in range(len(rows)):
            value = values[rows[r, moved]] + sign * t * values[rows[r, along]]
            set_value(rows[r, moved], value, model, values, cells)
    for g in range(len(axes.variances)):
        links, at = state.matrices.links[g], axes.variances[g, a]
        step = t * math.sqrt(values[axes.variances[g, b]] / values[at])
        s = math.sqrt(1.0 - 2.0 * step * links[a, b] + step * step)
        set_value(at, values[at] * s * s, model, values, cells)
        for c in range(len(links)):
            if c != a:
                value = (links[a, c] - step * links[b, c]) / s
                set_value(axes.links[g, a, c], value, model, values, cells)


@leaf
def shear_axes(model: Model, state: Position, rng: Generator) -> None:
    """Turn each exploratory axis that no group anchors towards one of the others."""
    k = model.axes.variances.shape[1]
    for a in range(k if len(model.axes.variances) else 0):
        _shear_axis(a, (a + 1 + int(uniform(rng) * (k - 1))) % k, model, state, rng)
