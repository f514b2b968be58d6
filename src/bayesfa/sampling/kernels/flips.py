"""The update of one item's row of a buffet's mask, with all the row's weights integrated out.

The item's regression is held as a swept table (Goodnight 1979). The block of the columns that are
on is minus the inverse of theirs, beside their coefficients, and the rest is what they leave
unexplained. A flip's odds need only the diagonal and the response, and a row has few entries. So
only those two and the rows of the columns that are on are kept up to date.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import leaf, routine
from bayesfa.numerics.lanes import LANES, fma, load, padded, store
from bayesfa.numerics.tails import exp
from bayesfa.numerics.variates import uniform
from bayesfa.sampling.kernels.types import State

# Beyond this log ratio a flip is sure, and its exponential would overflow.
_SURE = 600.0


class FlipRoom(NamedTuple):
    """Room for the table, its diagonal and response, the columns that are on, and the old mask."""

    table: np.ndarray
    diagonal: np.ndarray
    response: np.ndarray
    on: np.ndarray
    before: np.ndarray


@routine
def make_choice(k: int) -> FlipRoom:
    """Return room for so many columns."""
    wide = padded(k)
    table, on = np.zeros((k, wide)), np.empty(k, np.int64)
    return FlipRoom(table, np.zeros(wide), np.zeros(wide), on, np.zeros(k))


@leaf
def _flip(a: int, count: int, gram: np.ndarray, choice: FlipRoom) -> int:
    """Sweep column a in or out, given how many are on. Return how many are on afterwards."""
    table, diagonal, response, on, _ = choice
    own, fitted, others = diagonal[a], response[a], 0
    for index in range(count):
        on[others] = on[index]
        others += on[index] != a
    if others == count:
        for i in range(0, len(diagonal), LANES):
            row = load(gram, (a, i))
            for index in range(count):
                row = fma(-gram[a, on[index]], load(table, (on[index], i)), row)
            store(table, (a, i), row)
        for index in range(count):
            table[a, on[index]] = table[on[index], a]
    weight = -1.0 / own
    for index in range(others):
        b = on[index]
        entry = table[b, a]
        for i in range(0, len(diagonal), LANES):
            store(table, (b, i), fma(weight * entry, load(table, (a, i)), load(table, (b, i))))
        table[b, a] = entry * abs(weight)
    for i in range(0, len(diagonal), LANES):
        row = load(table, (a, i))
        store(diagonal, i, fma(fma(weight, row, 0.0), row, load(diagonal, i)))
        store(response, i, fma(weight * fitted, row, load(response, i)))
        store(table, (a, i), fma(abs(weight), row, 0.0))
    table[a, a], diagonal[a], response[a], on[others] = weight, weight, fitted * abs(weight), a
    return others + (others == count)


@leaf
def flip_entries(
    j: int,
    regression: tuple[np.ndarray, np.ndarray, float],
    sizes: np.ndarray,
    state: State,
    choice: FlipRoom,
    rng: Generator,
) -> bool:
    """Try to flip each entry of row j, given the padded M'M, M'x and s2. Say if any changed."""
    (gram, mx, s2), mask, ridge = regression, state.mask, state.ridge
    (_, diagonal, response, _, before), (p, k) = choice, mask.shape
    # The table is s2 times the weights' precision.
    for a in range(k):
        diagonal[a], response[a], before[a] = gram[a, a] + s2 * ridge[j, a], mx[a], mask[j, a]
    count, changed = np.int64(0), False
    for a in range(k):
        if mask[j, a]:
            count = _flip(a, count, gram, choice)
    # A scan in a random direction is reversible, as the correction for psi requires.
    backwards, strength = uniform(rng) < 0.5, state.concentration[0] / k
    for step in range(k):
        a = k - 1 - step if backwards else step
        others, variance = sizes[a] - before[a], 1.0 / diagonal[a]
        odds = ((others + strength) / (p - others)) ** 2 * s2 * ridge[j, a]
        # The squares of both sides, which spares two roots.
        ratio = exp(min(response[a] * response[a] * variance / s2, _SURE)) * abs(variance)
        if uniform(rng) ** 2 < ratio * (1 / odds if mask[j, a] else odds):
            count = _flip(a, count, gram, choice)
            mask[j, a], changed = not mask[j, a], True
    return changed


@leaf
def settle_mask(
    j: int, moved: bool, mask: np.ndarray, before: np.ndarray, sizes: np.ndarray
) -> None:
    """Count row j's new entries in the columns' sizes, or put back the old ones."""
    for a in range(len(sizes)):
        if not moved:
            mask[j, a] = before[a] > 0.0
        sizes[a] += mask[j, a] - before[a]
