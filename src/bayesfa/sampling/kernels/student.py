"""The update of Student-t rows: nu and the overall scale, and then the rows' weights."""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import kernel, row_leaf, row_routine
from bayesfa.numerics.dense import cholesky, solve_lower
from bayesfa.numerics.low_rank import Gaps, distances_in_draw
from bayesfa.numerics.rows import Rows
from bayesfa.numerics.tails import log
from bayesfa.numerics.variates import gamma, normal, uniform
from bayesfa.sampling.kernels.gaps import subtract_means
from bayesfa.sampling.kernels.scores import accept
from bayesfa.sampling.kernels.types import Prior, State
from bayesfa.sampling.kernels.units import scale_log_ratio

# The posterior SDs of log(nu - 2) and of the log scale are at most about these over sqrt(n).
_NU_WIDTH, _SCALE_WIDTH = 3.0, 0.15
# Steps of nu and of the scale in turn. Each costs little beside the distances.
_TURNS = 9
# The rows' squared distances and numbers of cells, and how many rows have each number.
Distances = tuple[np.ndarray, np.ndarray, np.ndarray]


@row_leaf
def _log_target(excess: float, root: float, rows: Distances, state: State, prior: Prior) -> float:
    """Return the log density of log(nu - 2), and of the log of a factor on L and sqrt(Psi)."""
    (distance, cells, tally), (shape, rate), nu = rows, prior.nu_prior, 2.0 + excess
    total, weight = 0.0, 1.0 / (nu * root * root)
    for i in range(len(distance)):
        total -= 0.5 * (nu + cells[i]) * log(1.0 + weight * distance[i])
    for size in range(len(tally)):
        if tally[size]:
            constant = math.lgamma(0.5 * (nu + size)) - math.lgamma(0.5 * nu)
            total += tally[size] * (constant + 0.5 * size * math.log(weight))
    return total + shape * math.log(excess) - rate * excess + scale_log_ratio(root, state, prior)


@row_routine
def _draw_weights(rows: Distances, state: State, prior: Prior, rng: Generator) -> np.ndarray:
    """Update nu and the scale without the weights, which would pin both. Draw their roots."""
    (distance, cells, _), excess, root = rows, state.excess_nu[0], 1.0
    current = _log_target(excess, root, rows, state, prior)
    for turn in range(_TURNS):
        # The width of the target is not known in advance, so the step size is random.
        of_scale = turn % 2 == 1
        width = (_SCALE_WIDTH if of_scale else _NU_WIDTH) / math.sqrt(len(distance))
        factor = math.exp(min(width * math.exp(3.5 * uniform(rng) - 1.0), 2.0) * normal(rng))
        new_excess, new_root = (excess, root * factor) if of_scale else (excess * factor, root)
        proposed = _log_target(new_excess, new_root, rows, state, prior)
        if accept(proposed - current, rng):
            excess, root, current = new_excess, new_root, proposed
    state.excess_nu[0], nu, roots = excess, 2.0 + excess, np.empty(len(distance))
    for j in range(len(state.noise)):
        state.noise[j] *= root * root
        for a in range(len(state.base)):
            state.loadings[j, a] *= root
    for i in range(len(roots)):
        roots[i] = gamma(0.5 * (nu + cells[i]), rng)
    for i in range(len(roots)):
        roots[i] = math.sqrt(2.0 * roots[i] / (nu + distance[i] / (root * root)))
    return roots


@kernel
def weigh_rows(
    rows: Rows,
    gaps: Gaps,
    sizes: tuple[np.ndarray, np.ndarray],
    state: State,
    prior: Prior,
    rng: Generator,
) -> np.ndarray:
    """Return the roots of new weights. `sizes` are the last two of the `Distances`."""
    lower, whitened, (cells, tally) = state.base.copy(), state.loadings.copy(), sizes
    cholesky(lower, len(lower))
    for j in range(len(whitened)):
        solve_lower(lower, whitened[j], len(lower))
    distance = distances_in_draw(subtract_means(rows, state.mean), gaps, whitened, state.noise)[0]
    return _draw_weights((distance, cells, tally), state, prior, rng)
