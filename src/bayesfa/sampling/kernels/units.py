"""Moves of an item's unit or origin, which leave what was observed as likely as before."""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import kernel, leaf, routine
from bayesfa.numerics.dense import cholesky, inner
from bayesfa.numerics.low_rank import score_precision
from bayesfa.numerics.rows import Rows
from bayesfa.numerics.variates import normal
from bayesfa.sampling.kernels.scores import accept, any_step, draw_normal
from bayesfa.sampling.kernels.types import Prior, State, log_lift, unlifted_log_prior


@leaf
def _item_log_ratio(j: int, root: float, state: State, prior: Prior) -> float:
    """Return the log prior ratio, with its Jacobian, of multiplying l_j and sqrt(psi_j)."""
    row, total, count = state.loadings[j], 0.0, 0
    for a in range(len(row)):
        pulled = state.ridge[j, a] * row[a]
        for b in range(len(row)):
            pulled += state.precision[state.view_of[j], a, b] * row[b] / state.loading_variance[j]
        total += row[a] * (root - 1.0) * (prior.pull[j, a] - 0.5 * (root + 1.0) * pulled)
        count += state.mask[j, a]
    if j == 0 or not prior.shared_noise:
        total += unlifted_log_prior(prior.noise, j, state.noise[j] * root**2)
        total, count = total - unlifted_log_prior(prior.noise, j, state.noise[j]), count + 2
    return total + count * math.log(root)


@leaf
def _lift_log_ratio(first: int, end: int, root: float, prior: Prior) -> float:
    """Return the change in any lift, if sqrt(psi) of these items is multiplied."""
    lift, weight = prior.noise.lift, 0.0
    for j in range(first, min(end, len(lift.weights))):
        weight += lift.weights[j]
    return log_lift(lift, 2.0 * weight * math.log(root)) - log_lift(lift, 0.0) if weight else 0.0


@kernel
def scale_log_ratio(root: float, state: State, prior: Prior) -> float:
    """Return the log prior ratio, with its Jacobian, of multiplying L and sqrt(Psi)."""
    total = _lift_log_ratio(np.int64(0), len(state.noise), root, prior)
    for j in range(len(state.noise)):
        total += _item_log_ratio(j, root, state, prior)
    return total


@routine
def stretch_latent(
    starts: np.ndarray, latent: np.ndarray, state: State, prior: Prior, rng: Generator
) -> None:
    """Update the unit of each latent response, which only the prior determines."""
    for j in range(len(latent)):
        cuts, squares = state.thresholds[starts[j] : starts[j + 1]], 0.0
        if len(cuts) == 0:
            continue
        for cut in cuts:
            squares += (cut / prior.threshold_sd) ** 2
        for d in range(1, len(state.mean)):
            squares += state.mean[d, j] ** 2 / prior.mean_variance[d, j]
        unit, current = 1.0, 0.0
        for _ in range(4):
            root = unit * math.exp(any_step(1.2, rng))
            proposed = _item_log_ratio(j, root, state, prior) - 0.5 * squares * (root**2 - 1.0)
            proposed += (len(cuts) + len(state.mean) - 1) * math.log(root)
            proposed += _lift_log_ratio(j, j + 1, root, prior)
            if accept(proposed - current, rng):
                unit, current = root, proposed
        state.noise[j] *= unit**2
        for vector in (cuts, state.loadings[j], latent[j]):
            for i in range(len(vector)):
                vector[i] *= unit
        for d in range(1, len(state.mean)):
            state.mean[d, j] *= unit


@routine
def shift_latent(
    starts: np.ndarray, rows: Rows, state: State, prior: Prior, rng: Generator
) -> None:
    """Move each latent response with its thresholds, and each continuous item's mean, at once.

    The residuals' average is L f + e, and a shift adds to it. Draw f with the shifts integrated
    out, and then the shifts given f.
    """
    (p, k), n, design = state.loadings.shape, rows.n, rows.design
    totals, weights = inner(design[:1], rows.columns)[0], inner(design[:1], design)[0]
    centre, average, spread, score = np.empty(p), np.empty(p), np.empty(p), np.zeros(k)
    for j in range(p):
        centre[j], variance = state.mean[0, j] - prior.mean_centre[0, j], prior.mean_variance[0, j]
        for c in range(starts[j], starts[j + 1]):
            centre[j] -= state.thresholds[c] / (starts[j + 1] - starts[j])
            variance = prior.threshold_sd**2 / (starts[j + 1] - starts[j])
        for d in range(len(design)):
            totals[j] -= weights[d] * state.mean[d, j]
        average[j], spread[j] = totals[j] / n + centre[j], state.noise[j] + n * variance
        for a in range(k):
            score[a] += state.loadings[j, a] * average[j] * math.sqrt(n) / spread[j]
    lower = score_precision(state.loadings, spread, state.base)
    cholesky(lower, k)
    draw_normal(lower, score, k, rng)
    for j in range(p):
        for a in range(k):
            average[j] -= state.loadings[j, a] * score[a] / math.sqrt(n)
        gain = 1.0 - state.noise[j] / spread[j]
        shift = centre[j] - gain * average[j]
        shift += math.sqrt(gain * state.noise[j] / n) * normal(rng)
        if starts[j] == starts[j + 1]:
            state.mean[0, j] -= shift
            continue
        for vector in (state.thresholds[starts[j] : starts[j + 1]], rows.columns[j]):
            for i in range(len(vector)):
                vector[i] += shift
