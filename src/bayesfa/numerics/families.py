"""How a count or a skewed item follows from its normal response y. The factor model is of y.

A count is Poisson with the rate exp(offset + y).

A skewed item x has y = centre + scale h(u), where u = (x - centre) / scale, h(0) = 0 and

    h'(u) = 1 / sqrt((1 + skew u)^2 + (tail u)^2 + floor^2).

This is Johnson's (1949) inverse hyperbolic sine, which maps the whole line onto itself. With `tail`
near 0 it is log(1 + skew u) / skew, which straightens a log-normal, and with `skew` near 0 too it
is the identity. A negative `skew` is a long left tail. The constant `floor` bounds the slope, as
tied values would otherwise have a density without bound.

Items are on the last axis. Where a function takes `xp`, that is `numpy` or `pytensor.tensor`.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

# The largest log rate from which a count can be drawn.
LARGEST_LOG_RATE = 40.0
# Keeps h defined where both of its parameters are zero, and costs it no digit that matters.
LEAST_CURVE = 1e-12
_NEWTON_STEPS = 4


class Transformation(NamedTuple):
    """The constants and the two parameters of some skewed items. They broadcast with the values."""

    centre: Any
    scale: Any
    floor: Any
    skew: Any
    tail: Any

    def _hyperbola(self, xp: Any) -> tuple[Any, Any]:
        """Return r and w, with which h(u) = (asinh((r^2 u + skew) / w) - asinh(skew / w)) / r."""
        squares = self.tail**2 + LEAST_CURVE
        r = xp.sqrt(self.skew**2 + squares)
        return r, xp.sqrt(squares + (self.floor * r) ** 2)

    def forward(self, x: Any, xp: Any = np) -> Any:
        """Return the normal responses y of values in the data's units."""
        (r, w), u = self._hyperbola(xp), (x - self.centre) / self.scale
        h = (xp.arcsinh((r**2 * u + self.skew) / w) - xp.arcsinh(self.skew / w)) / r
        return self.centre + self.scale * h

    def inverse(self, y: Any, xp: Any = np) -> Any:
        """Return the values in the data's units that have these responses."""
        (r, w), h = self._hyperbola(xp), (y - self.centre) / self.scale
        u = (w * xp.sinh(r * h + xp.arcsinh(self.skew / w)) - self.skew) / r**2
        return self.centre + self.scale * u

    def log_jacobian(self, x: Any, xp: Any = np) -> Any:
        """Return log dy/dx, which turns a density of y into one in the data's units."""
        u = (x - self.centre) / self.scale
        squares = (1 + self.skew * u) ** 2 + (self.tail**2 + LEAST_CURVE) * u**2
        return -0.5 * xp.log(squares + self.floor**2)


def count_log_mass(count: Any, log_rate: Any, xp: Any = np) -> Any:
    """Return the log probability of each count. The log rate includes the offset."""
    gammaln = special.gammaln if xp is np else xp.gammaln
    return count * log_rate - xp.exp(log_rate) - gammaln(count + 1)


def draw_counts(log_rate: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a count at each log rate, as a float."""
    return rng.poisson(np.exp(np.minimum(log_rate, LARGEST_LOG_RATE))).astype(float)


def log_rate_mode(count: Any, mean: Any, variance: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the mode of a normal log rate given its count, and the variance of Laplace's normal.

    The mode is mean + variance count - w, where w + log w = t = log variance + mean + variance
    count. Newton's steps are taken in log w, from a bound above it.
    """
    t = np.log(variance) + mean + variance * count
    log_w = np.where(t > 1, np.log(np.maximum(t, 1)), t)
    for _ in range(_NEWTON_STEPS):
        w = np.exp(log_w)
        log_w = log_w - (w + log_w - t) / (w + 1)
    return log_w - np.log(variance), variance / (1 + np.exp(log_w))


def log_rate_nodes(count: Any, mean: Any, variance: Any, size: int) -> tuple[Any, Any]:
    """Return Gauss-Hermite nodes for a normal log rate given its count, on a new first axis.

    Then come the logs of their weights. The weights sum to the probability of the count.
    """
    mode, spread = log_rate_mode(count, mean, variance)
    z, weights = (a.reshape(-1, *[1] * mode.ndim) for a in special.roots_hermitenorm(size))
    nodes = mode + np.sqrt(spread) * z
    ratio = 0.5 * (z**2 - (nodes - mean) ** 2 / variance + np.log(spread / variance))
    return nodes, np.log(weights / weights.sum()) + ratio + count_log_mass(count, nodes)
