"""The sweep of the Indian buffet model, and the update of its concentration."""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import kernel, leaf, routine
from bayesfa.numerics.dense import inner
from bayesfa.numerics.rows import Rows
from bayesfa.numerics.variates import normal
from bayesfa.sampling.kernels.collapsed import RIDGE_ITEMS, update_items
from bayesfa.sampling.kernels.normal_priors import rescale_columns, update_column_variance
from bayesfa.sampling.kernels.pairs import column_sizes, toggle_pairs
from bayesfa.sampling.kernels.scores import accept, draw_scores, update_mean
from bayesfa.sampling.kernels.turns import rotate_pairs
from bayesfa.sampling.kernels.types import Prior, State, keep
from bayesfa.sampling.kernels.weak_columns import stir_weak_columns

# About the posterior SD of log alpha, which has few columns to go by.
_CONCENTRATION_STEP = 0.8


@leaf
def concentration_step(
    alpha: float, sizes: np.ndarray, p: float, prior: tuple[float, float], rng: Generator
) -> float:
    """Take a random-walk step on log alpha, given how many of p items each column has."""
    k, (shape, rate) = len(sizes), prior
    step = _CONCENTRATION_STEP * normal(rng)
    old = alpha / k
    new = old * math.exp(step)
    log_ratio = (shape + k) * step - rate * k * (new - old)
    log_ratio -= k * (math.lgamma(p + 1 + new) - math.lgamma(p + 1 + old))
    for size in sizes:
        log_ratio += math.lgamma(size + new) - math.lgamma(size + old)
    return new * k if accept(log_ratio, rng) else alpha


@routine
def update_concentration(state: State, prior: Prior, rng: Generator) -> None:
    """Update alpha, given the mask."""
    sizes, p, alpha = column_sizes(state.mask), float(len(state.mask)), state.concentration
    alpha[0] = concentration_step(alpha[0], sizes, p, prior.concentration, rng)


@kernel
def sweep_buffet(
    rows: Rows, state: State, prior: Prior, sweeps: int, record: np.ndarray, rng: Generator
) -> None:
    """Make so many sweeps for each row of the record."""
    for done in range(1, sweeps * len(record) + 1):
        residuals = update_mean(rows, state, prior, rng)
        scores, covariance, _ = update_items(residuals, rows.n, state, prior, np.bool_(True), rng)
        ff = draw_scores(scores, covariance, rows.n, rng)
        # Weak columns linger only among many items and few rows, which are not compressed.
        if len(residuals) > RIDGE_ITEMS and 0 < rows.n <= scores.shape[1]:
            stir_weak_columns(residuals, scores, rows.n, state, prior, rng)
            ff = inner(scores, scores)
        fx = inner(residuals, scores)
        rotate_pairs(ff, fx, state, rng)
        toggle_pairs((residuals, ff, fx), rows.n, state, prior, rng)
        update_concentration(state, prior, rng)
        rescale_columns(ff, rows.n, state, prior, rng)
        update_column_variance(state, prior, rng)
        keep(state.values, record, done, sweeps)
