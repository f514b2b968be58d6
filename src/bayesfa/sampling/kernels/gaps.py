"""Updates from the observed cells alone, after which the missing ones are drawn."""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.linalg import inner, invert, kernel
from bayesfa.models.density import project, row_cholesky, score_precision
from bayesfa.sampling.kernels.scores import draw_normal, draw_wishart


@kernel
def draw_row_scores(
    columns: np.ndarray,
    intercept: np.ndarray,
    n: int,
    gap_starts: np.ndarray,
    gap_items: np.ndarray,
    mean: np.ndarray,
    loadings: np.ndarray,
    noise: np.ndarray,
    base: np.ndarray,
    rng: Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw each row's scores given its observed cells. Return them, and each item's F'F."""
    (p, r), k = columns.shape, loadings.shape[1]
    scores = project(columns, intercept, mean, loadings, noise)[1]
    precision = score_precision(loadings, noise, base)
    complete, lower, vector = np.empty((k, k)), np.empty((k, k)), np.empty(k)
    row_cholesky(precision, loadings, noise, gap_items[:0], complete)
    ff = np.zeros((p, k, k))
    for i in range(r):
        for a in range(k):
            vector[a] = scores[a, i]
        if gap_starts[i] == gap_starts[i + 1]:
            draw_normal(complete, vector, k, rng)
        else:
            missing = gap_items[gap_starts[i] : gap_starts[i + 1]]
            row_cholesky(precision, loadings, noise, missing, lower)
            draw_normal(lower, vector, k, rng)
            for j in missing:
                for a in range(k):
                    for b in range(a + 1):
                        ff[j, a, b] -= vector[a] * vector[b]
        for a in range(k):
            scores[a, i] = vector[a]
    total, rest = inner(scores, scores), draw_wishart(n - r, invert(precision), rng)
    for j in range(p):
        for a in range(k):
            for b in range(a + 1):
                ff[j, a, b] = ff[j, b, a] = ff[j, a, b] + total[a, b] + rest[a, b]
    return scores, ff


@kernel
def update_observed_mean(
    columns: np.ndarray,
    intercept: np.ndarray,
    scores: np.ndarray,
    mean: np.ndarray,
    mean_variance: np.ndarray,
    loadings: np.ndarray,
    noise: np.ndarray,
    rng: Generator,
) -> np.ndarray:
    """Draw the mean given the scores, and return the residuals with zeros in the gaps."""
    p, r = columns.shape
    residuals, seen = np.empty((p, r)), np.empty(r)
    for j in range(p):
        weight, total = 0.0, 0.0
        for i in range(r):
            gap = math.isnan(columns[j, i])
            seen[i], residuals[j, i] = (0.0, 0.0) if gap else (intercept[i], columns[j, i])
            weight += seen[i] ** 2
            total += seen[i] * residuals[j, i]
        for a in range(len(scores)):
            loading = loadings[j, a]
            for i in range(r):
                total -= seen[i] * loading * scores[a, i]
        variance = mean_variance[j] * noise[j] / (noise[j] + weight * mean_variance[j])
        mean[j] = centre = variance * total / noise[j] + math.sqrt(variance) * rng.standard_normal()
        for i in range(r):
            residuals[j, i] -= seen[i] * centre
    return residuals


@kernel
def fill_gaps(
    columns: np.ndarray,
    intercept: np.ndarray,
    gap_starts: np.ndarray,
    gap_items: np.ndarray,
    scores: np.ndarray,
    mean: np.ndarray,
    loadings: np.ndarray,
    noise: np.ndarray,
    rng: Generator,
) -> np.ndarray:
    """Return the columns with each gap drawn given the scores."""
    filled = columns.copy()
    for i in range(columns.shape[1]):
        for gap in range(gap_starts[i], gap_starts[i + 1]):
            j = gap_items[gap]
            value = intercept[i] * mean[j] + math.sqrt(noise[j]) * rng.standard_normal()
            for a in range(len(scores)):
                value += loadings[j, a] * scores[a, i]
            filled[j, i] = value
    return filled
