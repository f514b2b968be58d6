"""Draws of variances whose priors reach beyond the floating-point numbers.

Half the draws of InverseGamma(0.001, 0.001) exceed 1e308. What users read depends only on the
ratios of variances, and is 0 or 1 once a ratio is large enough. So the logs are drawn, and far
from 1 the variances are moved inwards in a way that keeps every moderate ratio that matters.
"""

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from bayesfa.core.options import as_seed
from bayesfa.models.own_priors import evaluate

# A variance between exp(-70) and exp(70), or about 1e-30 and 1e30, is left as it was drawn.
_EDGE = 70.0
# Ratios are kept up to exp(20), or less if the logs would otherwise pass the edge by over 500.
_KEPT_RATIO, _ROOM = 20.0, 500.0
# The side on which the log of each family has an exponential tail, at the rate of its shape.
_TAILS = {pm.InverseGamma.rv_type: 1, pm.Gamma.rv_type: -1}


def _log_draws(rv: TensorVariable, n: int, rng: np.random.Generator) -> np.ndarray:
    with np.errstate(all="ignore"):
        draws = pm.draw(rv, max(n, 2), random_seed=as_seed(rng), mode="FAST_COMPILE")[:n]
        logs = np.log(draws, dtype=float)
    if (side := _TAILS.get(type(rv.owner.op))) is None:
        return logs
    shape = evaluate(rv.owner.op.dist_params(rv.owner)[0])
    tail = _EDGE + rng.standard_exponential(logs.shape) / shape
    return np.where(side * logs > _EDGE, side * tail, logs)


def _inwards(logs: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Shorten the stretches above the edge that are far from all of a draw's `knots`."""
    knots = np.sort(np.pad(np.maximum(knots, _EDGE), [(0, 0), (1, 0)], constant_values=_EDGE))
    width = min(_KEPT_RATIO, _ROOM / (2 * knots.shape[1]))
    moved, reached = np.minimum(logs, _EDGE), _EDGE
    for knot in knots.T[..., None]:
        start, reached = np.maximum(knot - width, reached), knot + width
        moved += np.clip(logs - start, 0, reached - start)
    return moved


def draw_variances(
    variables: dict[str, TensorVariable], n: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return n finite draws of each of a factor model's independent, positive variables."""
    logs = {role: _log_draws(rv, n, rng) for role, rv in variables.items()}
    # An item's noise is weighed against its loadings' variances, as those are against each other.
    of_loadings = [logs[role] for role in ("column_variance", "departure_variance") if role in logs]
    knots, drawn = np.hstack([np.empty((n, 0)), *(own.reshape(n, -1) for own in of_loadings)]), {}
    for role, values in logs.items():
        with np.errstate(invalid="ignore"):
            moved = -_inwards(-_inwards(values.reshape(n, -1), knots), -knots)
        drawn[role] = np.exp(moved).reshape(values.shape)
    return drawn
