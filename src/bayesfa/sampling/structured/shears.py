"""Turning a factor towards another, where a search has freed enough cross-loadings to allow it.

Factor a becomes (f_a - t f_b) / s, with s its SD, and the loadings on b that are not zero gain t
times those on a. If none were zero the likelihood would not change, so item by item a chain would
cross this ridge slowly.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import leaf
from bayesfa.numerics.variates import normal, uniform
from bayesfa.sampling.kernels.scores import accept
from bayesfa.sampling.structured.conditioning import condition
from bayesfa.sampling.structured.moves import Evidence, set_value
from bayesfa.sampling.structured.tables import Model, State

# In SDs of the target, the best step of a random walk in one dimension.
_STEP = 2.4
# Each proposal costs a whole likelihood, so only this share of the pairs is tried in a sweep.
_SHARE = 0.4


@leaf
def _variance(i: int, model: Model, values: np.ndarray) -> float:
    prior = model.parameters[i]
    return values[prior.link] if prior.link else prior.second**2


@leaf
def _shear(a: int, b: int, t: float, model: Model, state: State) -> tuple[float, float]:
    """Make the move. Return s, and the log prior ratio with the Jacobian of all that changes."""
    values, cells, links = state.values, state.cells, state.matrices.links[0]
    s, total, power = math.sqrt(1.0 - 2.0 * t * links[a, b] + t * t), 0.0, -len(links) - 1.0
    for j in range(len(model.loading_at)):
        x = values[model.loading_at[j, a]] if model.loading_at[j, a] else 0.0
        power += x != 0.0
        for i, change in ((model.loading_at[j, a], (s - 1.0) * x), (model.loading_at[j, b], t * x)):
            if i and values[i] != 0.0 and x != 0.0:
                away = values[i] - model.parameters[i].first
                total -= change * (away + 0.5 * change) / _variance(i, model, values)
                set_value(i, values[i] + change, model, values, cells)
    for c in range(len(links)):
        if c != a:
            set_value(
                model.link_at[a, c], (links[a, c] - t * links[b, c]) / s, model, values, cells
            )
    return s, total + power * math.log(s)


@leaf
def shear_factors(model: Model, state: State, evidence: Evidence, rng: Generator) -> None:
    """Propose the move for each pair in which most of a's own items also load on b."""
    loadings, noise, height = state.matrices.loadings[0], state.matrices.noise[0], np.nan
    k = len(model.link_at)
    for pair in range(k * k):
        (a, b), votes, precision = divmod(pair, k), 0, 0.0
        for j in range(len(loadings) if a != b else 0):
            on, own = loadings[j, b] != 0.0, model.loading_at[j, a]
            votes += (1 if on else -1) * (own != 0 and not model.parameters[own].share)
            variance = (
                _variance(model.loading_at[j, b], model, state.values)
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
