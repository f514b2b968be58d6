"""Updates from the observed cells alone, after which the missing ones are drawn."""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import kernel
from bayesfa.numerics.dense import inner, invert
from bayesfa.numerics.low_rank import Gaps, project, row_cholesky, score_precision
from bayesfa.numerics.rows import Rows
from bayesfa.numerics.variates import normal
from bayesfa.sampling.kernels.scores import draw_normal, draw_wishart
from bayesfa.sampling.kernels.types import Prior, State


@kernel
def subtract_means(rows: Rows, mean: np.ndarray) -> np.ndarray:
    """Return the rows minus their means, given the coefficients by (design column, item)."""
    residuals, design = np.empty(rows.columns.shape), rows.design
    for j in range(len(residuals)):
        target = residuals[j]
        for d in range(len(design)):
            source, weight = target if d else rows.columns[j], mean[d, j]
            for i in range(len(target)):
                target[i] = source[i] - weight * design[d, i]
    return residuals


@kernel
def draw_row_scores(
    residuals: np.ndarray, n: int, gaps: Gaps, state: State, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw each row's scores given its observed cells. Return them, and each item's F'F."""
    (p, r), k, loadings, noise = residuals.shape, len(state.base), state.loadings, state.noise
    scores = project(residuals, loadings, noise)[1]
    precision = score_precision(loadings, noise, state.base)
    complete, lower, vector = np.empty((k, k)), np.empty((k, k)), np.empty(k)
    row_cholesky(precision, loadings, noise, gaps.items[:0], complete)
    ff = np.zeros((p, k, k))
    for i in range(r):
        for a in range(k):
            vector[a] = scores[a, i]
        if gaps.starts[i] == gaps.starts[i + 1]:
            draw_normal(complete, vector, k, rng)
        else:
            missing = gaps.items[gaps.starts[i] : gaps.starts[i + 1]]
            row_cholesky(precision, loadings, noise, missing, lower)
            draw_normal(lower, vector, k, rng)
            for j in missing:
                for a in range(k):
                    for b in range(a + 1):
                        ff[j, a, b] -= vector[a] * vector[b]
        for a in range(k):
            scores[a, i] = vector[a]
    total, rest = inner(scores, scores), draw_wishart(float(n - r), invert(precision), rng)
    for j in range(p):
        for a in range(k):
            for b in range(a + 1):
                ff[j, a, b] = ff[j, b, a] = ff[j, a, b] + total[a, b] + rest[a, b]
    return scores, ff


@kernel
def update_observed_mean(
    residuals: np.ndarray,
    design: np.ndarray,
    scores: np.ndarray,
    state: State,
    prior: Prior,
    rng: Generator,
) -> None:
    """Draw the means given the scores, and bring the residuals up to date, with zeros in gaps."""
    p, r = residuals.shape
    seen, fitted = np.empty(r), np.empty(r)
    for j in range(p):
        for i in range(r):
            gap = math.isnan(residuals[j, i])
            seen[i], residuals[j, i], fitted[i] = 1.0 - gap, 0.0 if gap else residuals[j, i], 0.0
        for a in range(len(scores)):
            loading = state.loadings[j, a]
            for i in range(r):
                fitted[i] += loading * scores[a, i]
        for d in range(len(design)):
            weight, total, spread = 0.0, 0.0, prior.mean_variance[d, j]
            for i in range(r):
                weight += seen[i] * design[d, i] ** 2
                total += seen[i] * design[d, i] * (residuals[j, i] - fitted[i])
            away, gain = state.mean[d, j] - prior.mean_centre[d, j], spread / state.noise[j]
            gain /= 1.0 + weight * gain
            step = gain * (total + weight * away) - away
            step += math.sqrt(gain * state.noise[j]) * normal(rng)
            state.mean[d, j] += step
            for i in range(r):
                residuals[j, i] -= seen[i] * design[d, i] * step


@kernel
def fill_gaps(
    rows: Rows, gaps: Gaps, scores: np.ndarray, state: State, rng: Generator
) -> np.ndarray:
    """Return the columns with each gap drawn given the scores."""
    filled = rows.columns.copy()
    for i in range(filled.shape[1]):
        for gap in range(gaps.starts[i], gaps.starts[i + 1]):
            j = gaps.items[gap]
            value = math.sqrt(state.noise[j]) * normal(rng)
            for d in range(len(rows.design)):
                value += state.mean[d, j] * rows.design[d, i]
            for a in range(len(scores)):
                value += state.loadings[j, a] * scores[a, i]
            filled[j, i] = value
    return filled
