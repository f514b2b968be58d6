"""Undoing what noise in the loadings does to oblique axes.

Noise pushes the optimum's axes apart, so that the factor correlations and their spread are too
small. A draw holds two units of noise variance: the sample's, and as much again of the posterior's.
Moved part of the way to the draws' mean, it holds less. Rotating it there too shows what a unit of
noise does, and the axes are extrapolated to no noise. Any axes leave a draw's model as it is.

Axes are the unit columns of T, as in `optimiser`: loadings A become A inv(T)', and Phi = T'T.
"""

from collections.abc import Iterator

import numpy as np

from bayesfa.numerics.pieces import chunks, spread_evenly
from bayesfa.rotation.best_optimum import PROBES, Descents, transform_at
from bayesfa.rotation.criteria import BIFACTOR
from bayesfa.rotation.matching import column_lengths, match_to
from bayesfa.rotation.methods import Method
from bayesfa.rotation.optimiser import minimise, transform_of

# Fewer draws say too little about the noise.
MIN_DRAWS = 20
# The share of its distance from the mean that a calmed draw keeps. Nearer the mean, geomin's
# optimum follows the accidents of one matrix.
_KEPT = 0.5
# The way from two units of noise variance to none, in steps from a draw to its calmed version.
_STEPS = 2 / (1 - _KEPT**2)
# Where noise hides more of a correlation than this restores, extrapolation is guesswork.
_MAX_STRETCH = 1.6
# No factor's variance inflation is raised by more than this ratio, or beyond this value, which is
# that of two factors that correlate 0.95.
_MAX_GROWTH, _MAX_INFLATION = 3.0, 10.0
# The shares of its move that a draw tries, until it keeps within those bounds.
_SHARES = (1.0, 0.75, 0.5, 0.25)
# A factor's mean congruence over the draws, where its correction starts and where it is whole.
# A surplus factor has about 0.45.
_CONGRUENCE = (0.5, 0.75)


def is_attenuated(method: Method, converged: np.ndarray, k: int) -> bool:
    """Whether the axes are oblique, are pushed by noise, and have enough draws to show how far."""
    # Such a target is met exactly in every draw, as markers are, and users rely on its zeros.
    is_exact = method.target is not None and (~np.isnan(method.target)).sum() == k * (k - 1)
    return method.oblique and k > 1 and not is_exact and bool(converged.sum() >= MIN_DRAWS)


def without_attenuation(
    unrotated: np.ndarray, transform: np.ndarray, found: Descents, method: Method
) -> np.ndarray:
    """Return each draw's W, moved from its own optimum by what the noise has done to that."""
    converged = np.flatnonzero(found.minimum.converged)
    probes = converged[spread_evenly(len(converged), PROBES)]
    # Axes can be averaged once they are in the centre's frame, with one order and set of signs.
    axes = found.frames.mT @ np.linalg.inv(transform).mT
    moves = _matching(axes, found.axes)
    axes = axes @ moves
    calmed = _calmed_axes(unrotated, probes, found, method) @ moves[probes]
    trust = _trust(unrotated, probes, transform[probes] @ moves[probes])

    change = _change(axes, axes[probes], calmed, trust)
    change[~found.minimum.converged] = 0.0
    moved = _within_bounds(axes, change) @ moves.mT
    if method.criterion == BIFACTOR:
        # At every optimum the general factor is uncorrelated with the others, and it stays so.
        moved[..., :1] = _unit(np.linalg.inv(moved).mT[..., :1])
    return found.frames @ transform_of(moved, oblique=True)


def _matching(axes: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the signed permutations that put each draw's axes nearest to the centre's."""
    k = len(centre)
    moves, everywhere = np.tile(np.eye(k), (len(axes), 1, 1)), np.ones(k, dtype=bool)
    # Nearly all draws are still in the order in which they started.
    strays = (np.abs(centre.T @ axes).argmax(axis=1) != np.arange(k)).any(axis=1)
    strays |= ((centre * axes).sum(axis=1) < 0).any(axis=1)
    if strays.any():
        moves[strays] = match_to(axes[strays], centre, everywhere, everywhere)[0].matrices()
    return moves


def _products(
    unrotated: np.ndarray, probes: np.ndarray, matrices: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the probes' loadings times their `matrices`, a few at a time."""
    for part in chunks(len(probes), unrotated[0].size):
        yield part, unrotated[probes[part]] @ matrices[part]


def _calmed_axes(
    unrotated: np.ndarray, probes: np.ndarray, found: Descents, method: Method
) -> np.ndarray:
    """Return the axes of the probes after each has moved towards their mean."""
    frames = found.frames[probes]
    mean = sum(block.sum(axis=0) for _, block in _products(unrotated, probes, frames)) / len(probes)
    # From its own optimum, a probe stays with that one among rivals.
    axes = frames.mT @ found.minimum.axes[probes]
    for part, block in _products(unrotated, probes, frames):
        calmed = _KEPT * block + (1 - _KEPT) * mean
        ends = minimise(calmed, axes[part], method)
        axes[part] = np.linalg.inv(transform_at(calmed, ends.axes, method)).mT
    return axes


def _trust(unrotated: np.ndarray, probes: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Return the share of its correction that each factor gets: none if it is mostly noise."""
    directions = (_unit(block) for _, block in _products(unrotated, probes, transform))
    total = np.asarray(sum(block.sum(axis=0) for block in directions))
    return np.interp(column_lengths(total) / len(probes), _CONGRUENCE, (0.0, 1.0))


def _change(
    axes: np.ndarray, noisy: np.ndarray, calmed: np.ndarray, trust: np.ndarray
) -> np.ndarray:
    """Return what to add to each draw's axes, given the probes' axes at two levels of noise."""
    centre, corr = _unit(noisy.mean(axis=0)), axes.mT @ axes
    stretch = _stretch(noisy.mT @ noisy, calmed.mT @ calmed)
    # Entry (a, b) of a tilt is what the move of axis b adds to its correlation with axis a.
    step = centre.T @ (_unit(calmed.mean(axis=0)) - centre)
    # The first unit of noise does more than the second, by 1 + c in the terms of `_stretch`.
    shift = _STEPS * step * (1 + stretch) / 2
    # The two axes of a correlation each go half of the way.
    spread = (stretch - 1) * (corr - corr.mean(axis=0)) / 2
    return np.linalg.pinv(centre).T @ ((shift + spread) * np.minimum.outer(trust, trust))


def _stretch(noisy: np.ndarray, calmed: np.ndarray) -> np.ndarray:
    """Return how much further each correlation would vary without noise.

    If v units of noise variance divide a change of the correlation by 1 + c v, the regression of
    the noisy correlations on the calmed ones gives c, and the stretch is about 1 + 2 c.
    """
    noisy, calmed = noisy - noisy.mean(axis=0), (calmed - calmed.mean(axis=0)) / _KEPT
    # The floor serves correlations that do not vary.
    ratio = (calmed**2).mean(axis=0) / np.maximum((noisy * calmed).mean(axis=0), 1e-12)
    return np.clip(1 + _STEPS * (ratio - 1), 1.0, _MAX_STRETCH)


def _within_bounds(axes: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Move each draw's axes by as much of its change as keeps its factors apart."""
    own = _inflation(axes)
    bound = np.clip(_MAX_GROWTH * own, None, np.maximum(own.max(axis=1)[:, None], _MAX_INFLATION))
    moved, left = axes.copy(), np.arange(len(axes))
    for share in _SHARES:
        trial = _unit(axes[left] + share * change[left])
        is_safe = (_inflation(trial) <= bound[left]).all(axis=1)
        moved[left[is_safe]] = trial[is_safe]
        left = left[~is_safe]
    return moved


def _inflation(axes: np.ndarray) -> np.ndarray:
    """Return the diagonal of inv(Phi)."""
    return (np.linalg.inv(axes) ** 2).sum(axis=-1)


def _unit(columns: np.ndarray) -> np.ndarray:
    """Scale each column to length 1. An empty one, which a buffet draw can have, stays empty."""
    lengths = column_lengths(columns)[..., None, :]
    return columns / np.where(lengths > 0, lengths, 1.0)
