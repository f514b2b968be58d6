"""The row-wise update of the loadings, with the scores integrated out.

Given the other items, the scores have means M and covariance V, so item j is a linear
regression on M with coefficients l and variance s2 = psi + l'V l. The map from (l, psi) to
(l, s2) has Jacobian 1, so conjugate proposals need only be corrected for the prior of psi.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.linalg import inner, leaf, routine, row_leaf, solve_lower, solve_upper
from bayesfa.models.priors import NOISE_RATE
from bayesfa.sampling.kernels.scores import accept, factor_free_block, score_moments

# Taking an item out divides by psi / s2. Below this, too few digits would be left.
_SMALLEST_SHARE = 1e-4
# Proposing on the far side of the conditional mean (Adler 1981) about halves the sweeps needed.
_RECOIL = -0.35


@leaf
def noise_log_prior(noise: float, floor: float) -> float:
    """Return the log prior of a noise variance, up to a constant."""
    return -NOISE_RATE * noise - floor / noise if noise > 0.0 else -math.inf


@leaf
def _quadratic(matrix: np.ndarray, vector: np.ndarray, product: np.ndarray) -> float:
    """Write S v for a symmetric S, and return v'S v."""
    k, total = len(vector), 0.0
    for a in range(k):
        product[a] = 0.0
    for b in range(k):
        entry = vector[b]
        if entry != 0.0:
            for a in range(k):
                product[a] += matrix[b, a] * entry
    for a in range(k):
        total += product[a] * vector[a]
    return total


@row_leaf
def _errors(
    residuals: np.ndarray, j: int, means: np.ndarray, row: np.ndarray, errors: np.ndarray
) -> float:
    """Write e = x_j - M l, and return e'e."""
    r, squares = len(errors), 0.0
    for i in range(r):
        errors[i] = residuals[j, i]
    for a in range(len(row)):
        loading = row[a]
        if loading != 0.0:
            for i in range(r):
                errors[i] -= loading * means[a, i]
    for i in range(r):
        squares += errors[i] ** 2
    return squares


@row_leaf
def _project(
    residuals: np.ndarray, j: int, means: np.ndarray, gram: np.ndarray, mx: np.ndarray
) -> None:
    """Write M'x_j."""
    for a in range(len(mx)):
        total = 0.0
        for i in range(means.shape[1] if gram[a, a] != 0.0 else 0):
            total += means[a, i] * residuals[j, i]
        mx[a] = total


@row_leaf
def _condition(
    errors: np.ndarray,
    squares: float,
    direction: np.ndarray,
    weight: float,
    means: np.ndarray,
    covariance: np.ndarray,
    gram: np.ndarray,
    cross: np.ndarray,
) -> None:
    """Add an item to M, V and M'M: M += w e d', V -= w d d'. A negative w takes it out."""
    k, r = means.shape
    for a in range(k):
        total, gain = 0.0, weight * direction[a]
        # An empty column of the mask has scores with mean zero.
        for i in range(r if gain != 0.0 or gram[a, a] != 0.0 else 0):
            total += means[a, i] * errors[i]
            means[a, i] += gain * errors[i]
        cross[a] = total + 0.5 * squares * gain
    for a in range(k):
        gain, other = weight * direction[a], weight * cross[a]
        for b in range(k):
            covariance[a, b] -= gain * direction[b]
            gram[a, b] += gain * cross[b] + other * direction[b]


@leaf
def _flip_entries(
    j: int,
    row: np.ndarray,
    noise: float,
    s2: float,
    mx: np.ndarray,
    gram: np.ndarray,
    covariance: np.ndarray,
    direction: np.ndarray,
    fitted: np.ndarray,
    mask: np.ndarray,
    ridge: np.ndarray,
    sizes: np.ndarray,
    strength: float,
    floor: float,
    rng: Generator,
) -> float:
    """Draw each mask entry with its weight integrated out, at fixed s2. Return the new psi.

    `direction` holds V l, and `fitted` is room for M'M l.
    """
    p, k = mask.shape
    _quadratic(gram, row, fitted)
    for a in range(k):
        others = sizes[a] - mask[j, a]
        shift = mx[a] + gram[a, a] * row[a] - fitted[a]
        variance = 1.0 / (gram[a, a] / s2 + ridge[j, a])
        centre = variance * shift / s2
        odds = (others + strength) / (p - others) * math.sqrt(variance * ridge[j, a])
        odds *= math.exp(min(0.5 * centre * centre / variance, 600.0))
        on = rng.random() * (1.0 + odds) < odds
        if not (on or mask[j, a]):
            continue
        weight = centre + math.sqrt(variance) * rng.standard_normal() if on else 0.0
        step = weight - row[a]
        proposal = noise - step * (2.0 * direction[a] + step * covariance[a, a])
        if accept(noise_log_prior(proposal, floor) - noise_log_prior(noise, floor), rng):
            noise, row[a], mask[j, a], sizes[a] = proposal, weight, on, others + on
            for b in range(k):
                direction[b] += step * covariance[a, b]
                fitted[b] += step * gram[a, b]
    return noise


@leaf
def _overrelax(
    row: np.ndarray,
    mx: np.ndarray,
    s2: float,
    free: np.ndarray,
    size: int,
    lower: np.ndarray,
    vector: np.ndarray,
    trial: np.ndarray,
    rng: Generator,
) -> None:
    """Write a proposal that is reversible under the normal conditional of the free loadings."""
    for a in range(size):
        vector[a] = (1.0 - _RECOIL) * mx[free[a]] / s2
    solve_lower(lower, vector, size)
    for a in range(size):
        vector[a] += math.sqrt(1.0 - _RECOIL**2) * rng.standard_normal()
    solve_upper(lower, vector, size)
    for a in range(size):
        trial[free[a]] = vector[a] + _RECOIL * row[free[a]]


@leaf
def _update_noise(
    noise: float, explained: float, squares: float, n: int, floor: float, rng: Generator
) -> float:
    """Draw psi at fixed loadings, where `explained` is l'V l."""
    s2 = 0.5 * squares / rng.standard_gamma(0.5 * n)
    proposal = s2 - explained
    log_ratio = noise_log_prior(proposal, floor) - noise_log_prior(noise, floor)
    if accept(log_ratio + math.log(s2 / (noise + explained)), rng):
        noise = proposal
    # Near psi = 0 most of those proposals are negative, and a walk on log psi gets further.
    step = 1.5 * rng.standard_normal()
    proposal = noise * math.exp(step)
    old, new = noise + explained, proposal + explained
    log_ratio = step + noise_log_prior(proposal, floor) - noise_log_prior(noise, floor)
    log_ratio -= 0.5 * (n * math.log(new / old) + squares * (1.0 / new - 1.0 / old))
    return proposal if accept(log_ratio, rng) else noise


@routine
def update_items(
    residuals: np.ndarray,
    n: int,
    loadings: np.ndarray,
    noise: np.ndarray,
    base: np.ndarray,
    mask: np.ndarray,
    precision: np.ndarray,
    ridge: np.ndarray,
    strength: float | None,
    floor: float,
    rng: Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Update every item in turn, and return M and V given them all.

    A positive `strength`, alpha / K of the buffet prior, updates the mask too. With None, that
    part is not even compiled.
    """
    (p, r), k = residuals.shape, loadings.shape[1]
    means, covariance = score_moments(residuals, loadings, noise, base)
    gram, errors, lower = inner(means, means), np.empty(r), np.empty((k, k))
    row, trial, direction = np.empty(k), np.empty(k), np.empty(k)
    mx, vector = np.empty(k), np.empty(k)
    free, sizes = np.empty(k, np.int64), np.zeros(k, np.int64)
    for j in range(p):
        for a in range(k):
            sizes[a] += mask[j, a]

    for j in range(p):
        psi = noise[j]
        for a in range(k):
            row[a], loadings[j, a], trial[a] = loadings[j, a], 0.0, 0.0
        left = psi - _quadratic(covariance, row, direction)
        if left > _SMALLEST_SHARE * psi:
            squares = _errors(residuals, j, means, row, errors)
            _condition(errors, squares, direction, -1.0 / left, means, covariance, gram, vector)
        else:
            means, covariance = score_moments(residuals, loadings, noise, base)
            gram = inner(means, means)
        _project(residuals, j, means, gram, mx)

        s2 = psi + _quadratic(covariance, row, direction)
        if strength is not None and strength > 0.0:
            psi = _flip_entries(
                j,
                row,
                psi,
                s2,
                mx,
                gram,
                covariance,
                direction,
                vector,
                mask,
                ridge,
                sizes,
                strength,
                floor,
                rng,
            )
        size = factor_free_block(j, gram, s2, mask, precision, ridge, free, lower)
        _overrelax(row, mx, s2, free, size, lower, vector, trial, rng)
        proposal = s2 - _quadratic(covariance, trial, direction)
        if accept(noise_log_prior(proposal, floor) - noise_log_prior(psi, floor), rng):
            psi, row, trial = proposal, trial, row
        else:
            _quadratic(covariance, row, direction)

        explained = s2 - psi
        squares = _errors(residuals, j, means, row, errors)
        noise[j] = _update_noise(psi, explained, squares, n, floor, rng)
        for a in range(k):
            loadings[j, a] = row[a]
        weight = 1.0 / (noise[j] + explained)
        _condition(errors, squares, direction, weight, means, covariance, gram, vector)
    return means, covariance
