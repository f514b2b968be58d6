"""Finding the best optimum of a criterion, and taking every draw to its own version of it."""

from typing import NamedTuple

import numpy as np

from bayesfa.numerics.pieces import by_draw, thinned
from bayesfa.rotation.closed_forms import principal_axes, procrustes, promax
from bayesfa.rotation.matching import assign, conventional_signs, tucker
from bayesfa.rotation.methods import Method
from bayesfa.rotation.optimiser import Minimum, minimise, transform_of

# Another optimum is a rival when it is the better one in this share of the draws.
RIVAL_SHARE = 0.1
# Other optima that are tried on the probes. Each costs one rotation of every probe.
_MAX_CONTENDERS = 5
# So many draws place the centre to within a tenth of a posterior SD.
PROBES = 200
# The centre only starts each draw's own search, so it may be rough.
_CENTRE_ROUNDS, _CENTRE_TOLERANCE = 20, 1e-3
# Criteria that differ by less than this share are at the same optimum.
_SAME_VALUE = 1e-6


class FoundOptimum(NamedTuple):
    """A local minimum of the criterion.

    Attributes
    ----------
    value : float
        The criterion there.
    starts : int
        How many starts ended there.
    congruence : float
        The smallest congruence of one of its factors with the chosen optimum's.
    share : float
        The share of the draws in which it beats the chosen optimum.
    """

    value: float
    starts: int
    congruence: float
    share: float


class Descents(NamedTuple):
    """Every draw's optimum, and the centre from which it was reached.

    Attributes
    ----------
    minimum : Minimum
        Where each draw ended.
    frames : ndarray
        The orthogonal matrices that turn the draws to their centre.
    axes : ndarray
        The centre's axes at its best optimum.
    optima : list of FoundOptimum
        The centre's best optima, the chosen one first.
    """

    minimum: Minimum
    frames: np.ndarray
    axes: np.ndarray
    optima: list[FoundOptimum]


def search(
    unrotated: np.ndarray, method: Method, n_starts: int, rng: np.random.Generator
) -> Descents:
    """Rotate each draw from its Procrustes fit to the best rotation of the draws' centre."""
    probes = thinned(unrotated, PROBES)
    centre = _centre(probes)
    starts = _starts(centre, method, n_starts, rng)
    ends = minimise(np.broadcast_to(centre, (len(starts), *centre.shape)), starts, method)
    leaders, counts = _distinct(ends)
    frames = procrustes(unrotated, centre)
    minimum = minimise(unrotated, frames @ ends.axes[leaders[0]], method)

    chosen = Minimum(*(thinned(part, PROBES) for part in minimum))
    patterns = centre @ transform_of(ends.axes[leaders], method.oblique_search)
    optima = [FoundOptimum(float(ends.value[leaders[0]]), counts[0], 1.0, 0.0)]
    for leader, count, pattern in zip(leaders[1:], counts[1:], patterns[1:], strict=True):
        other = minimise(probes, thinned(frames, PROBES) @ ends.axes[leader], method)
        wins = other.converged & _is_lower(other.value, chosen.value)
        likeness = np.abs(tucker(pattern, patterns[0]))
        worst = likeness[assign(likeness[None])[0], np.arange(len(likeness))].min()
        value = float(ends.value[leader])
        optima.append(FoundOptimum(value, count, float(np.nan_to_num(worst)), float(wins.mean())))
    return Descents(minimum, frames, ends.axes[leaders[0]], optima)


def transform_at(unrotated: np.ndarray, axes: np.ndarray, method: Method) -> np.ndarray:
    """Return each draw's W, given the optimiser's axes. Promax goes on from those."""
    transform = transform_of(axes, method.oblique_search).copy()
    if method.power is not None:
        for part in by_draw(unrotated):
            transform[part] @= promax(unrotated[part] @ transform[part], method.power)
    return transform


def _centre(draws: np.ndarray) -> np.ndarray:
    """Return the generalised Procrustes mean, in a form that no rotation of the draws changes."""
    centre = draws[0]
    for _ in range(_CENTRE_ROUNDS):
        total = sum((draws[c] @ procrustes(draws[c], centre)).sum(axis=0) for c in by_draw(draws))
        centre, previous = total / len(draws), centre
        if np.linalg.norm(centre - previous) <= _CENTRE_TOLERANCE * np.linalg.norm(centre):
            break
    centre = centre @ principal_axes(centre)
    return centre * conventional_signs(centre)


def _starts(
    centre: np.ndarray, method: Method, n_starts: int, rng: np.random.Generator
) -> np.ndarray:
    """Return one informed start and `n_starts` uniformly random orthogonal ones."""
    k = centre.shape[1]
    first = np.eye(k)
    if method.target is not None:
        # Where a column gives only zeros, its free entries are the ones expected to be large.
        given = np.nan_to_num(method.target)
        first = procrustes(centre, np.where(given.any(axis=0), given, np.isnan(method.target)))
    left, _, right = np.linalg.svd(rng.standard_normal((n_starts, k, k)))
    return np.concatenate([first[None], left @ right])


def _is_lower(value: np.ndarray, other: np.ndarray) -> np.ndarray:
    return value < other * (1 - _SAME_VALUE * np.sign(other)) - 1e-12


def _distinct(ends: Minimum) -> tuple[list[int], list[int]]:
    """Return one start for each of the best optima, and how many starts reached each."""
    left = np.flatnonzero(ends.converged if ends.converged.any() else ~ends.converged)
    leaders: list[int] = []
    counts: list[int] = []
    while len(left) and len(leaders) <= _MAX_CONTENDERS:
        worse = _is_lower(ends.value[left].min(), ends.value[left])
        # The earliest of equals, so that rounding does not choose.
        leaders.append(int(left[~worse][0]))
        counts.append(int((~worse).sum()))
        left = left[worse]
    return leaders, counts
