"""Moves that multiply an item's parameters, and leave what was observed as likely as before."""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import kernel, leaf
from bayesfa.sampling.kernels.scores import accept, any_step
from bayesfa.sampling.kernels.types import Prior, State, noise_log_prior


@leaf
def _item_log_ratio(j: int, root: float, state: State, prior: Prior) -> float:
    """Return the log prior ratio, with its Jacobian, of multiplying l_j and sqrt(psi_j)."""
    row, total, count = state.loadings[j], 0.0, 0
    for a in range(len(row)):
        pulled = state.ridge[j, a] * row[a]
        for b in range(len(row)):
            pulled += state.precision[a, b] * row[b]
        total += row[a] * (root - 1.0) * (prior.pull[j, a] - 0.5 * (root + 1.0) * pulled)
        count += state.mask[j, a]
    if j == 0 or not prior.shared_noise:
        total += noise_log_prior(prior.noise, j, state.noise[j] * root**2)
        total, count = total - noise_log_prior(prior.noise, j, state.noise[j]), count + 2
    return total + count * math.log(root)


@kernel
def scale_log_ratio(root: float, state: State, prior: Prior) -> float:
    """Return the log prior ratio, with its Jacobian, of multiplying L and sqrt(Psi)."""
    total = 0.0
    for j in range(len(state.noise)):
        total += _item_log_ratio(j, root, state, prior)
    return total


@kernel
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
            if accept(proposed - current, rng):
                unit, current = root, proposed
        state.noise[j] *= unit**2
        for vector in (cuts, state.loadings[j], latent[j]):
            for i in range(len(vector)):
                vector[i] *= unit
        for d in range(1, len(state.mean)):
            state.mean[d, j] *= unit
