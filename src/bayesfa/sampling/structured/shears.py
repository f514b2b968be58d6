"""Turning a factor towards another, where enough loadings are free to allow it.

Factor a becomes (f_a - t f_b) / s, with s its SD, and the loadings on b that are not zero gain t
times those on a. If none were zero the likelihood would not change, so item by item a chain would
cross this ridge slowly. Exploratory axes that no group anchors have the same ridge, on which only
the priors change.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import leaf
from bayesfa.numerics.variates import normal, uniform
from bayesfa.sampling.kernels.scores import accept
from bayesfa.sampling.structured.item_regression import condition
from bayesfa.sampling.structured.moves import Evidence, normal_prior, normal_variance, set_value
from bayesfa.sampling.structured.records import Model, Position

# In SDs of the target, the best step of a random walk in one dimension.
_STEP = 2.4
# Each proposal costs a whole likelihood, so only this share of the pairs is tried in a sweep.
_SHARE = 0.4


@leaf
def _shear(a: int, b: int, t: float, model: Model, state: Position) -> tuple[float, float]:
    """Make the move. Return s, and the log prior ratio with the Jacobian of all that changes."""
    values, cells, links = state.values, state.cells, state.matrices.links[0]
    s, total, power = math.sqrt(1.0 - 2.0 * t * links[a, b] + t * t), 0.0, -len(links) - 1.0
    for j in range(len(model.loading_at)):
        x = values[model.loading_at[j, a]] if model.loading_at[j, a] else 0.0
        power += x != 0.0
        for i, change in ((model.loading_at[j, a], (s - 1.0) * x), (model.loading_at[j, b], t * x)):
            if i and values[i] != 0.0 and x != 0.0:
                away = values[i] - model.parameters[i].first
                total -= change * (away + 0.5 * change) / normal_variance(i, model, values)
                set_value(i, values[i] + change, model, values, cells)
    for c in range(len(links)):
        if c != a:
            set_value(
                model.link_at[a, c], (links[a, c] - t * links[b, c]) / s, model, values, cells
            )
    return s, total + power * math.log(s)


@leaf
def shear_factors(model: Model, state: Position, evidence: Evidence, rng: Generator) -> None:
    """Propose the move for each pair in which most of a's own items also load on b."""
    loadings, noise, height = state.matrices.loadings[0], state.matrices.noise[0], np.nan
    k = len(model.link_at)
    for pair in range(k * k):
        (a, b), votes, precision = divmod(pair, k), 0, 0.0
        for j in range(len(loadings) if a != b else 0):
            on, own = loadings[j, b] != 0.0, model.loading_at[j, a]
            votes += (1 if on else -1) * (own != 0 and not model.parameters[own].share)
            variance = (
                normal_variance(model.loading_at[j, b], model, state.values)
                if on
                else noise[j] / evidence.rows.n[0]
            )
            precision += loadings[j, a] ** 2 / variance
        if votes <= 0 or uniform(rng) > _SHARE:
            continue
        if math.isnan(height):
            height = condition(0, -1, evidence.rows, state.matrices, evidence.given)
        # The way back has t' = -t / s, and a precision that has grown by s^2.
        t = _STEP * normal(rng) / math.sqrt(precision)
        s, log_ratio = _shear(a, b, t, model, state)
        proposed = condition(0, -1, evidence.rows, state.matrices, evidence.given)
        if accept(log_ratio + proposed - height, rng):
            height = proposed
        else:
            _shear(a, b, -t / s, model, state)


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
