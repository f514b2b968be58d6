"""Sweeps for loadings with independent normal priors: a pattern, or the user's means and SDs."""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import lane_kernel, leaf, routine
from bayesfa.numerics.dense import assign, cholesky, invert
from bayesfa.numerics.rows import Rows
from bayesfa.numerics.variates import gamma, normal, uniform
from bayesfa.sampling.kernels.exploratory import update_loadings
from bayesfa.sampling.kernels.scores import accept, any_step, draw_wishart
from bayesfa.sampling.kernels.types import Prior, State, keep

# The longest steps of an angle and of a shear, under a prior that hardly holds the axes.
_TURN, _SHEAR = 1.0, 0.5
# That of a correlation, in its standard errors.
_CORR_STEP = 4.0


@leaf
def draw_column_variance(a: int, state: State, prior: Prior, rng: Generator) -> None:
    """Draw column a's variance in each view, and write it into the prior precisions."""
    for view in range(len(state.column_variance)):
        shape, scale = prior.column_prior
        for j in range(len(state.mask)):
            if prior.main[j, a] and state.view_of[j] == view:
                shape, scale = shape + 0.5, scale + 0.5 * state.loadings[j, a] ** 2
        state.column_variance[view, a] = scale / gamma(shape, rng)
    for j in range(len(state.mask)):
        if prior.main[j, a] or not state.mask[j, a]:
            state.ridge[j, a] = 1.0 / state.column_variance[state.view_of[j], a]


@leaf
def update_column_variance(state: State, prior: Prior, rng: Generator) -> None:
    """Draw the variances of all columns."""
    for a in range(len(state.base)):
        draw_column_variance(a, state, prior, rng)


@leaf
def _entry_log_ratio(j: int, a: int, new: float, state: State, prior: Prior) -> float:
    """Return the change in the log prior if a loading became `new`."""
    old = state.loadings[j, a]
    return (new - old) * (prior.pull[j, a] - 0.5 * state.ridge[j, a] * (new + old))


@leaf
def _stretch_log_ratio(a: int, w: float, state: State, prior: Prior) -> float:
    """Return the log prior ratio, with its Jacobian, of `_stretch`."""
    power, total, learned, root = 0.0, 0.0, False, math.sqrt(w)
    for j in range(len(state.mask)):
        learned |= prior.main[j, a]
        if state.mask[j, a] and not prior.main[j, a]:
            power += 0.5
            total += _entry_log_ratio(j, a, root * state.loadings[j, a], state, prior)
    for view in range(len(state.column_variance) if learned else 0):
        power -= prior.column_prior[0]
        total -= prior.column_prior[1] / state.column_variance[view, a] * (1.0 / w - 1.0)
    return total + power * math.log(w)


@leaf
def _stretch(a: int, w: float, state: State) -> None:
    for view in range(len(state.column_variance)):
        state.column_variance[view, a] *= w
    for j in range(len(state.loadings)):
        state.loadings[j, a] *= math.sqrt(w)


@leaf
def rescale_columns(ff: np.ndarray, n: int, state: State, prior: Prior, rng: Generator) -> None:
    """Trade scale between each column of uncorrelated scores and its loadings."""
    for a in range(len(ff)):
        size = 0
        for j in range(len(state.mask)):
            size += state.mask[j, a]
        # The buffet's pair move leaves the scores of smaller columns out of date.
        if size > 2:
            w = 0.5 * ff[a, a] / gamma(0.5 * n, rng)
            if accept(_stretch_log_ratio(a, w, state, prior), rng):
                _stretch(a, w, state)


@routine
def update_correlations(ff: np.ndarray, n: int, state: State, prior: Prior, rng: Generator) -> None:
    """Propose a covariance W of the scores. Phi takes its correlations, L its scales.

    Against inverse-Wishart(n, F'F), the LKJ prior and the Jacobian of W = D Phi D leave
    |Phi|^((k - 1) / 2 + eta).
    """
    k = len(ff)
    inverse = draw_wishart(float(n), invert(ff), rng)
    covariance, log_ratio = invert(inverse), 0.0
    for a in range(k):
        log_ratio += _stretch_log_ratio(a, covariance[a, a], state, prior)
        for b in range(k):
            inverse[a, b] *= math.sqrt(covariance[a, a] * covariance[b, b])
    log_det_ratio = cholesky(state.base.copy(), k) - cholesky(inverse.copy(), k)
    if accept(log_ratio + (0.5 * (k - 1) + prior.lkj_eta) * log_det_ratio, rng):
        assign(state.base, inverse)
        for a in range(k):
            _stretch(a, covariance[a, a], state)


@routine
def _corr_log_density(corr: np.ndarray, ff: np.ndarray, n: int, prior: Prior) -> float:
    """Return that of the factors' correlations given F'F, or NaN if they are not valid."""
    inverse = invert(corr)
    total = (prior.lkj_eta - 1.0 - 0.5 * n) * cholesky(corr.copy(), len(corr))
    for a in range(len(corr)):
        for b in range(len(corr)):
            total -= 0.5 * inverse[a, b] * ff[a, b]
    return total


@routine
def step_correlations(ff: np.ndarray, n: int, state: State, prior: Prior, rng: Generator) -> None:
    """Take a step in one correlation of each factor, and leave the loadings as they are.

    `update_correlations` also stretches the loadings, which a narrow prior of the user's refuses.
    """
    k, corr = len(ff), invert(state.base)
    current = _corr_log_density(corr, ff, n, prior)
    for a in range(k if k > 1 else 0):
        b = (a + 1 + int(uniform(rng) * (k - 1))) % k
        old = corr[a, b]
        corr[a, b] = corr[b, a] = old + any_step(_CORR_STEP / math.sqrt(n + 1.0), rng)
        proposed = _corr_log_density(corr, ff, n, prior)
        if accept(proposed - current, rng):
            current = proposed
        else:
            corr[a, b] = corr[b, a] = old
    assign(state.base, invert(corr))


@leaf
def _mix_columns(
    columns: tuple[int, int],
    weights: tuple[float, float, float, float],
    log_ratio: float,
    state: State,
    prior: Prior,
    rng: Generator,
) -> bool:
    """Propose to replace two columns (x, y) by (w0 x + w1 y, w2 x + w3 y)."""
    (a, b), (w0, w1, w2, w3), loadings = columns, weights, state.loadings
    for j in range(len(loadings)):
        x, y = loadings[j, a], loadings[j, b]
        log_ratio += _entry_log_ratio(j, a, w0 * x + w1 * y, state, prior)
        log_ratio += _entry_log_ratio(j, b, w2 * x + w3 * y, state, prior)
    if not accept(log_ratio, rng):
        return False
    for j in range(len(loadings)):
        x, y = loadings[j, a], loadings[j, b]
        loadings[j, a], loadings[j, b] = w0 * x + w1 * y, w2 * x + w3 * y
    return True


@routine
def turn_axes(state: State, prior: Prior, rng: Generator) -> None:
    """Turn axes that only the prior holds in place, keeping L Phi L'. All loadings are free.

    Uncorrelated factors rotate in pairs. A correlated one becomes (f_a - t f_b) / s, with s its
    SD. The way back has t' = -t / s, and the Jacobian of both is s^(p - k - 2).
    """
    (p, k), corr = state.loadings.shape, invert(state.base)
    for a in range(k):
        for b in range(k):
            if a == b:
                continue
            if not prior.correlated:
                angle = any_step(_TURN, rng)
                c, s = math.cos(angle), math.sin(angle)
                _mix_columns((a, b), (c, s, -s, c), 0.0, state, prior, rng)
                continue
            width, z = abs(any_step(_SHEAR, rng)), normal(rng)
            t = width * z
            s = math.sqrt(1.0 - 2.0 * t * corr[a, b] + t * t)
            log_ratio = (p - k - 2.0 * prior.lkj_eta) * math.log(s) + 0.5 * z * z * (1.0 - s**-2)
            if _mix_columns((a, b), (s, 0.0, t, 1.0), log_ratio, state, prior, rng):
                for c in range(k):
                    if c != a:
                        corr[a, c] = corr[c, a] = (corr[a, c] - t * corr[b, c]) / s
    assign(state.base, invert(corr))


@leaf
def flip_signs(state: State, prior: Prior, rng: Generator) -> None:
    """Reverse factors whose sign the prior speaks of, since no other move does."""
    p, k = state.loadings.shape
    for a in range(k):
        agreement = 0.0
        for j in range(p):
            agreement += prior.pull[j, a] * state.loadings[j, a]
        if agreement != 0.0 and uniform(rng) * (1.0 + math.exp(2.0 * agreement)) < 1.0:
            for j in range(p):
                state.loadings[j, a] *= -1.0
            for b in range(k):
                state.base[a, b] *= -1.0
                state.base[b, a] *= -1.0


@lane_kernel
def sweep_columns(
    rows: Rows, state: State, prior: Prior, sweeps: int, record: np.ndarray, rng: Generator
) -> None:
    """Make so many sweeps for each row of the record."""
    all_free, any_learned = True, False
    for free in state.mask.flat:
        all_free &= free
    for is_learned in prior.main.flat:
        any_learned |= is_learned
    for done in range(1, sweeps * len(record) + 1):
        ff = update_loadings(rows, state, prior, rng)
        if prior.correlated and not any_learned:
            step_correlations(ff, rows.n, state, prior, rng)
        if prior.correlated:
            update_correlations(ff, rows.n, state, prior, rng)
        else:
            rescale_columns(ff, rows.n, state, prior, rng)
        update_column_variance(state, prior, rng)
        if all_free:
            turn_axes(state, prior, rng)
        flip_signs(state, prior, rng)
        keep(state.values, record, done, sweeps)
