"""Order and sign: which column of each draw is which factor."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesfa.numerics.pieces import by_draw, thinned

# A matching is ambiguous if swapping two factors keeps this share of what tells them apart,
AMBIGUOUS_SWAP = 0.7
# or if a factor's congruence is too low to settle its sign.
AMBIGUOUS_SIGN = 0.3
# Matching to the mean settles in two or three rounds, unless two matchings take turns.
_MAX_ROUNDS = 30
# Candidates for the first reference. The cost grows with their square.
_CANDIDATES = 24
# Loadings "nearly cancel" if their sum is below this share of the sum of their sizes.
_CLEAR_SUM = 0.1


class Matching(NamedTuple):
    """Factor j of draw d is ``sign[d, j]`` times that draw's column ``order[d, j]``."""

    order: np.ndarray
    sign: np.ndarray

    def matrices(self, part: slice = slice(None)) -> np.ndarray:
        """Return the signed permutation matrices of these draws."""
        order = self.order[part]
        return (np.arange(order.shape[1])[:, None] == order[:, None, :]) * self.sign[part, None, :]

    def then(self, order: np.ndarray, sign: np.ndarray) -> "Matching":
        """Return this matching with the factors flipped by `sign`, then put in `order`."""
        return Matching(self.order[:, order], (self.sign * sign)[:, order])

    def apply(self, loadings: np.ndarray, out: np.ndarray) -> None:
        """Write the matched draws to `out`, which may be `loadings` itself."""
        for part in by_draw(loadings):
            out[part] = loadings[part] @ self.matrices(part)


def tucker(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return Tucker's coefficient of each column of `first` with each of `second`; 0 if empty."""
    lengths = column_lengths(first)[..., :, None] * column_lengths(second)[..., None, :]
    return np.clip(first.mT @ second / np.where(lengths > 0, lengths, 1.0), -1, 1)


def column_lengths(loadings: np.ndarray) -> np.ndarray:
    """Return the Euclidean length of each column."""
    return np.sqrt(np.einsum("...ij,...ij->...j", loadings, loadings))


def conventional_signs(loadings: np.ndarray) -> np.ndarray:
    """Return the signs that make each column's sum positive.

    Where the loadings nearly cancel, chance would decide, so the largest one is made positive.
    """
    total = loadings.sum(axis=-2)
    largest = loadings.max(axis=-2) + loadings.min(axis=-2)
    clear = np.abs(total) > _CLEAR_SUM * np.abs(loadings).sum(axis=-2)
    return np.where(np.where(clear, total, largest) < 0, -1.0, 1.0)


def assign(scores: np.ndarray) -> np.ndarray:
    """For scores of (draw, column, factor), return each factor's column in the best assignment."""
    best = [linear_sum_assignment(score, maximize=True)[1] for score in scores.mT]
    return np.array(best)


def typical_draw(loadings: np.ndarray) -> np.ndarray:
    """Return a draw whose columns lie close to those of the others, to start a reference from."""
    probes = thinned(loadings, _CANDIDATES)
    closeness = [
        2 * np.abs(probes.mT @ draw).max(axis=1, initial=0).sum(axis=1).mean() - (draw**2).sum()
        for draw in probes
    ]
    return probes[np.argmax(closeness)]


def match_to(
    loadings: np.ndarray,
    reference: np.ndarray,
    movable: np.ndarray,
    flippable: np.ndarray,
    min_congruence: float = 0.0,
) -> tuple[Matching, np.ndarray]:
    """Match every draw to `reference`. Return the matching and the mean of the matched draws.

    The assignment maximises the sum of |x'r| - min_congruence |x| |r| over columns x and
    factors r. The second term sends a column that resembles no factor to the emptiest one.
    """
    n_draws, _, k = loadings.shape
    matching = Matching(np.tile(np.arange(k), (n_draws, 1)), np.ones((n_draws, k)))
    free = np.flatnonzero(movable)
    total = np.zeros_like(reference)
    for part in by_draw(loadings):
        block = loadings[part]
        cross = block.mT @ reference
        if len(free) > 1:
            scores = np.abs(cross)
            if min_congruence:
                lengths = column_lengths(block)[:, :, None] * column_lengths(reference)
                scores -= min_congruence * lengths
            matching.order[part, free] = free[assign(scores[:, free[:, None], free])]
        chosen = np.take_along_axis(cross, matching.order[part, None, :], axis=1)[:, 0]
        matching.sign[part] = np.where((chosen < 0) & flippable, -1.0, 1.0)
        total += (block @ matching.matrices(part)).sum(axis=0)
    return matching, total / n_draws


def match_draws(
    loadings: np.ndarray, movable: np.ndarray, flippable: np.ndarray
) -> tuple[Matching, np.ndarray]:
    """Match the draws to their own mean, until that stops changing. Return both.

    Only `movable` columns change places, and only `flippable` ones change sign.
    """
    reference = typical_draw(loadings)
    for _ in range(_MAX_ROUNDS):
        previous = reference
        matching, reference = match_to(loadings, previous, movable, flippable)
        if np.array_equal(reference, previous):
            break
    return matching, reference


def quality(
    loadings: np.ndarray, reference: np.ndarray, movable: np.ndarray, judged: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return matched draws' congruence with the reference, and which draws are ambiguous.

    `judged` flags the factors that count, for all draws or as (draw, factor).
    """
    n_draws, _, k = loadings.shape
    congruence, ambiguous = np.empty((n_draws, k)), np.empty(n_draws, dtype=bool)
    judged = np.broadcast_to(judged, (n_draws, k))
    # Columns of mostly positive loadings are alike to begin with, so only the rest can be lost.
    alike = np.abs(tucker(reference[None], reference)[0])
    kept = alike + AMBIGUOUS_SWAP * (1 - alike)
    for part in by_draw(loadings):
        likeness = tucker(loadings[part], reference)
        own = congruence[part] = np.diagonal(likeness, axis1=1, axis2=2)
        swapped = np.abs(likeness) + np.abs(likeness.mT)
        close = swapped > kept * (own[:, :, None] + own[:, None, :])
        free = judged[part] & movable
        close &= free[:, :, None] & free[:, None, :] & ~np.eye(k, dtype=bool)
        unsure = (own < AMBIGUOUS_SIGN) & judged[part]
        ambiguous[part] = close.any(axis=(1, 2)) | unsure.any(axis=1)
    return congruence, ambiguous
