"""The update of a skewed item's transformation, which both kinds of sweep use."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import leaf, row_leaf
from bayesfa.numerics.families import LEAST_CURVE
from bayesfa.numerics.tails import log
from bayesfa.numerics.variates import exponential, uniform

# The widths of the slices: of the skew in units of 1 / sqrt(n), and of the tail's logarithm.
_SKEW_WIDTH, _TAIL_WIDTH = 4.0, 2.5
# So many slices of the skew have a width that does not shrink with n, and can come from afar.
_WIDE_SHARE, _WIDE = 0.1, 2.0


class Skews(NamedTuple):
    """The skewed items and their floors, and by (item, row) u, and whether it was seen.

    `prior` is the SD of a skew, and the shape and rate of a tail.
    """

    items: np.ndarray
    floor: np.ndarray
    u: np.ndarray
    seen: np.ndarray
    prior: tuple[float, float, float]


@row_leaf
def log_density(
    s: int,
    skews: Skews,
    skew: float,
    tail: float,
    mean: np.ndarray,
    precision: np.ndarray,
    h: np.ndarray,
) -> float:
    """Write `Transformation`'s h, and return the log posterior of the skew and the log tail."""
    (spread, shape, rate), u, seen, floor = skews.prior, skews.u[s], skews.seen[s], skews.floor[s]
    curve = tail * tail + LEAST_CURVE
    r = math.sqrt(skew * skew + curve)
    w, total = math.sqrt(curve + (floor * r) ** 2), 0.0
    origin = math.copysign(math.log((abs(skew) + math.sqrt(skew * skew + w * w)) / w), skew)
    for i in range(len(u)):
        squares, side = (1.0 + skew * u[i]) ** 2 + curve * u[i] ** 2 + floor**2, r * r * u[i] + skew
        h[i] = (math.copysign(log((abs(side) + r * math.sqrt(squares)) / w), side) - origin) / r
        total += seen[i] * (precision[i] * (h[i] - mean[i]) ** 2 + log(squares))
    return shape * math.log(tail) - rate * tail - 0.5 * (total + (skew / spread) ** 2)


@leaf
def update_skew(
    s: int,
    skews: Skews,
    point: tuple[float, float],
    z: np.ndarray,
    mean: np.ndarray,
    precision: np.ndarray,
    h: np.ndarray,
    rng: Generator,
) -> tuple[float, float]:
    """Return a new skew and tail by slice sampling, and write the responses z that they give."""
    skew, tail = point
    height = log_density(s, skews, skew, tail, mean, precision, h)
    for axis in range(2):
        width = _WIDE if uniform(rng) < _WIDE_SHARE else _SKEW_WIDTH / math.sqrt(len(z))
        width = _TAIL_WIDTH if axis else width
        level, low = height - exponential(rng), -width * uniform(rng)
        high = low + width
        while True:
            is_stuck = high - low < 1e-10 * width
            step = 0.0 if is_stuck else low + (high - low) * uniform(rng)
            trial = (skew, tail * math.exp(step)) if axis else (skew + step, tail)
            height = log_density(s, skews, trial[0], trial[1], mean, precision, h)
            if height > level or is_stuck:
                break
            low, high = (step, high) if step < 0.0 else (low, step)
        skew, tail = trial
    for i in range(len(z)):
        z[i] = h[i] if skews.seen[s, i] else z[i]
    return skew, tail
