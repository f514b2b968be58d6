"""Slice updates of one parameter or one scale."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import leaf, row_leaf
from bayesfa.numerics.dense import assign, cholesky, solve_lower
from bayesfa.numerics.variates import exponential, normal, uniform
from bayesfa.sampling.kernels.scores import accept
from bayesfa.sampling.kernels.types import noise_log_prior
from bayesfa.sampling.structured.factor_law import factor_effect, is_definite, valid_covariance
from bayesfa.sampling.structured.item_regression import (
    Given,
    condition,
    regression,
    subtract_effects,
)
from bayesfa.sampling.structured.records import (
    FACTORS,
    GAMMA,
    INVERSE_GAMMA,
    NOISE,
    NORMAL,
    ROW,
    SCALE,
    TAILS,
    UNIT,
    WHOLE,
    Grouped,
    Matrices,
    Model,
    Position,
    Record,
)

# One slice in ten is this much wider, for the targets whose width was misjudged.
_WIDER = 8.0
# A width of five mean jumps is about five SDs, and needs two evaluations a draw.
_JUMPS, _LEARNING_RATE = 5.0, 0.1
# Every matrix this close to one whose eigenvalues exceed it is positive definite.
_MARGIN = 0.2


class ScoreMeans(NamedTuple):
    """By group: the design's effects that the scores are taken from, U'(scores), and U'U.

    Only paths let a move of the factors change those effects, so without any these have no rows.
    """

    assumed: np.ndarray
    cross: np.ndarray
    gram: np.ndarray
    work: np.ndarray


class Evidence(NamedTuple):
    """What moves are judged on, beside `Given`.

    For FACTORS, the Bartlett scores of each group have the covariance Phi + `blur`, and the
    cross-product `root` `root`'. Their `stretch` is how far each column has been scaled since.
    For TAILS and SCALE, `distances` are the rows' squared ones, at the scale before any move.
    `proven` holds residual correlations whose eigenvalues are known to exceed a margin, and room
    for one more. While `learning`, the moves adapt their widths.
    """

    rows: Grouped
    given: Given
    blur: np.ndarray
    root: np.ndarray
    means: ScoreMeans
    stretch: np.ndarray
    distances: np.ndarray
    room: np.ndarray
    proven: np.ndarray
    learning: bool


@leaf
def set_value(i: int, value: float, model: Model, values: np.ndarray, cells: np.ndarray) -> None:
    """Change a parameter, and the cells that it fills."""
    for t in range(model.parameters[i].start, model.parameters[i].stop):
        term = model.terms[t]
        weight = term.weight * values[term.other]
        # In two steps, so that a cell of one term returns to exactly zero.
        cells[term.cell] -= weight * values[i]
        cells[term.cell] += weight * value
    values[i] = value


@leaf
def normal_variance(i: int, model: Model, values: np.ndarray) -> float:
    """Return the variance of a parameter's normal prior, which another parameter may hold."""
    prior = model.parameters[i]
    return values[prior.link] if prior.link else prior.second**2


@leaf
def normal_prior(i: int, model: Model, state: Position) -> tuple[float, float]:
    """Return the slope and the curvature of a parameter's log prior."""
    prior, values = model.parameters[i], state.values
    if prior.family == NORMAL:
        precision = 1.0 / normal_variance(i, model, values)
        return precision * (prior.first - values[i]), precision
    if prior.family != ROW:
        return 0.0, 1.0
    slope = 0.0
    for b in range(prior.size):
        slope -= state.precision[prior.in_view, i - prior.link, b] * values[prior.link + b]
    multiple = values[prior.multiple]
    return slope / multiple, state.precision[
        prior.in_view, i - prior.link, i - prior.link
    ] / multiple


@leaf
def _moved_means(g: int, matrices: Matrices, evidence: Evidence) -> float:
    """Return what the scores' squared distances gain, since their means have left those assumed.

    The evidence's room holds the root of the scores' covariance.
    """
    (assumed, cross, gram, work), k = evidence.means, matrices.loadings.shape[2]
    total, pull = 0.0, evidence.room[k]
    for d in range(len(work)):
        for a in range(k):
            now = evidence.stretch[g, a] * factor_effect(g, d, a, matrices)
            work[d, a], pull[a] = now - assumed[g, d, a], cross[g, d, a]
        solve_lower(evidence.room, work[d], k)
        solve_lower(evidence.room, pull, k)
        for a in range(k):
            total += work[d, a] * (gram[g, d, d] * work[d, a] - 2.0 * pull[a])
            for other in range(d):
                total += 2.0 * gram[g, d, other] * work[d, a] * work[other, a]
    return total


@leaf
def _factor_log_likelihood(g: int, matrices: Matrices, evidence: Evidence) -> float:
    k, room, stretch = matrices.loadings.shape[2], evidence.room, evidence.stretch[g]
    if not valid_covariance(g, matrices, room):
        return -math.inf
    for a in range(k):
        for b in range(a + 1):
            room[a, b] = room[a, b] * stretch[a] * stretch[b] + evidence.blur[g, a, b]
    total, vector = evidence.rows.n[g] * cholesky(room, k), room[k]
    if total == -math.inf:
        return total
    for b in range(k):
        for a in range(k):
            vector[a] = evidence.root[g, a, b]
        solve_lower(room, vector, k)
        for a in range(k):
            total += vector[a] ** 2
    return -0.5 * (total + _moved_means(g, matrices, evidence))


@leaf
def _tails_log_likelihood(nu: float, log_scale: float, evidence: Evidence) -> float:
    p, scale, total = len(evidence.given.slots), math.exp(2.0 * log_scale) * nu, 0.0
    for distance in evidence.distances:
        total -= 0.5 * (nu + p) * math.log1p(distance / scale)
    constant = math.lgamma(0.5 * (nu + p)) - math.lgamma(0.5 * nu) - 0.5 * p * math.log(scale)
    return total + len(evidence.distances) * constant


@leaf
def groups_touched(group: int, n: np.ndarray) -> tuple[int, int]:
    """Return the range of the groups that a move touches."""
    return (0, len(n)) if group < 0 else (group, group + 1)


@leaf
def log_likelihood(move: Record, step: float, state: Position, evidence: Evidence) -> float:
    """Return the part of the log-likelihood that a move changes, after it has made this step."""
    matrices, given, total = state.matrices, evidence.given, 0.0
    if move.context == UNIT:
        return 0.0
    if move.context in (TAILS, SCALE):
        log_scale = step if move.context == SCALE else 0.0
        return _tails_log_likelihood(2.0 + state.values[move.item], log_scale, evidence)
    if move.ridge and move.context == WHOLE:
        subtract_effects(evidence.rows, matrices, given.residuals)
    first, last = groups_touched(move.group, given.n)
    for g in range(first, last):
        if move.context == WHOLE:
            if move.factors and not valid_covariance(g, matrices, evidence.room):
                return -math.inf
            total += condition(g, -1, evidence.rows, matrices, given)
        elif move.context == FACTORS:
            total += _factor_log_likelihood(g, matrices, evidence)
        elif matrices.seen[g, move.item]:
            _, s2, squares = regression(move.item, g, matrices, given)
            total -= 0.5 * (given.n[g] * math.log(s2) + squares / s2)
    return total


@leaf
def _pair_corr(g: int, a: int, b: int, matrices: Matrices) -> float:
    if not matrices.covariances[a, b]:
        return matrices.pairs[g, a, b]
    noise = matrices.noise[g, matrices.paired[a]] * matrices.noise[g, matrices.paired[b]]
    return matrices.pairs[g, a, b] / math.sqrt(noise)


@row_leaf
def pairs_are_valid(move: Record, matrices: Matrices, evidence: Evidence) -> bool:
    """Check the residuals' correlations. This can be dear, and so comes after the likelihood."""
    first, last = groups_touched(move.group, evidence.given.n)
    corr = evidence.proven[-1]
    for g in range(first, last if move.pairs else first):
        squares = 0.0
        for a in range(len(corr)):
            for b in range(len(corr)):
                corr[a, b] = _pair_corr(g, a, b, matrices)
                squares += (corr[a, b] - evidence.proven[g, a, b]) ** 2
        if squares < _MARGIN**2:
            continue
        if is_definite(corr, evidence.room, _MARGIN):
            assign(evidence.proven[g], corr)
        elif not is_definite(corr, evidence.room, 0.0):
            return False
    return True


@leaf
def log_prior(
    move: Record, step: float, model: Model, values: np.ndarray, precision: np.ndarray
) -> float:
    """Return the log prior of a move's members, with the Jacobian of having scaled them."""
    total = 0.0
    for m in range(move.start, move.stop):
        i = model.members[m].parameter
        prior, value = model.parameters[i], values[i]
        if not move.additive:
            # A departure that is off has no density.
            if value == 0.0:
                continue
            total += model.members[m].power * step
        if prior.family == NORMAL:
            total -= 0.5 * (value - prior.first) ** 2 / normal_variance(i, model, values)
        elif prior.family == ROW:
            # Where a whole row moves, each product would otherwise count twice.
            whole_row, scaled = move.context in (UNIT, SCALE), value / values[prior.multiple]
            for b in range(prior.size):
                share = 0.5 if whole_row or prior.link + b == i else 1.0
                pulled = precision[prior.in_view, i - prior.link, b] * values[prior.link + b]
                total -= share * scaled * pulled
        elif prior.family == NOISE:
            total += noise_log_prior(model.noise, prior.link, value)
        elif prior.family == GAMMA:
            if value <= 0.0:
                return -math.inf
            total += (prior.first - 1.0) * math.log(value) - prior.second * value
        elif prior.family != INVERSE_GAMMA and not prior.first < value < prior.second:
            return -math.inf
    return total


@leaf
def _step(move: Record, delta: float, model: Model, state: Position, stretch: np.ndarray) -> None:
    for m in range(move.start, move.stop):
        i, power = model.members[m].parameter, model.members[m].power
        old = state.values[i]
        new = old + power * delta if move.additive else old * math.exp(power * delta)
        set_value(i, new, model, state.values, state.cells)
    for g in range(len(stretch) if move.column >= 0 else 0):
        if move.group < 0 or move.group == g:
            stretch[g, move.column] *= math.exp(delta)


@leaf
def update(
    move: Record, model: Model, state: Position, evidence: Evidence, rng: Generator
) -> float:
    """Make one slice update by shrinking an interval, and return the step."""
    if move.width == 0.0:
        return 0.0
    width = move.width * (_WIDER if uniform(rng) < 0.1 else 1.0)
    low = -width * uniform(rng)
    high, at, level, started = low + width, 0.0, 0.0, False
    while True:
        height = log_prior(move, at, model, state.values, state.precision)
        if height > -math.inf:
            height += log_likelihood(move, at, state, evidence)
        if not started:
            level, started = height - exponential(rng), True
        elif height > level and pairs_are_valid(move, state.matrices, evidence):
            break
        elif at < 0.0:
            low = at
        else:
            high = at
        stuck = high - low < 1e-10 * width
        new = 0.0 if stuck else low + (high - low) * uniform(rng)
        _step(move, new - at, model, state, evidence.stretch)
        at = new
        if stuck:
            if move.ridge and move.context == WHOLE:
                subtract_effects(evidence.rows, state.matrices, evidence.given.residuals)
            break
    if evidence.learning and not move.ridge:
        move.width = min(move.width + _LEARNING_RATE * (_JUMPS * abs(at) - move.width), 4.0)
    return at


@leaf
def switch_and_update(
    move: Record, model: Model, state: Position, evidence: Evidence, rng: Generator
) -> None:
    """Propose to zero a gated parameter, or to draw it from its slab. Update it if it is on."""
    i, values = model.members[move.start].parameter, state.values
    old, share = values[i], values[model.parameters[i].share]
    new = 0.0 if old else math.sqrt(normal_variance(i, model, values)) * normal(rng)
    log_ratio = math.log(share / (1.0 - share)) * (-1.0 if old else 1.0)
    log_ratio -= log_likelihood(move, 0.0, state, evidence)
    set_value(i, new, model, values, state.cells)
    if not accept(log_ratio + log_likelihood(move, 0.0, state, evidence), rng):
        set_value(i, old, model, values, state.cells)
    if values[i]:
        update(move, model, state, evidence, rng)
