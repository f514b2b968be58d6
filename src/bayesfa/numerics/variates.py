"""Random numbers for the kernels, from the uniform draws of a NumPy generator.

Numba's own normal branches on a random sign, which made it a fifth of a sweep. It is also compiled
anew for each flavour of caller.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesfa.numerics.compiling import inlined, leaf, row_leaf

# Where the tail of a ziggurat of 256 layers starts (Marsaglia and Tsang 2000).
_LAYERS, _TAIL = 256, 3.6541528853610088


def _edges() -> np.ndarray:
    """Return the widths of equal layers under exp(-x^2 / 2). The lowest holds the tail too."""
    height = math.exp(-0.5 * _TAIL**2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area / height, _TAIL]
    while len(edges) < _LAYERS:
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


_EDGES = _edges()
_HEIGHTS = np.exp(-0.5 * _EDGES**2)


@inlined
def uniform(rng: Generator) -> float:
    """Draw from 0 up to, but not including, 1."""
    return rng.random()


@row_leaf
def fill_uniform(target: np.ndarray, rng: Generator) -> None:
    """Draw many numbers strictly between 0 and 1.

    NumPy hands out one number for each call. These are SplitMix64's (Steele, Lea and Flood 2014),
    which hashes a counter and so vectorises. The generator gives the counter's start.
    """
    start = np.uint64(uniform(rng) * 2.0**32) << np.uint64(32) | np.uint64(uniform(rng) * 2.0**32)
    for i in range(len(target)):
        bits = start + np.uint64(i) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        target[i] = (np.int64((bits ^ bits >> np.uint64(31)) >> np.uint64(12)) + 0.5) * 2.0**-52


@leaf
def exponential(rng: Generator) -> float:
    """Draw an exponential with rate 1."""
    return -math.log(1.0 - uniform(rng))


@leaf
def normal(rng: Generator) -> float:
    """Draw a standard normal."""
    while True:
        # Of a uniform's 53 bits, the lowest 8 choose the layer, and the rest a place in (-1, 1).
        bits = int(uniform(rng) * 2.0**53)
        layer = bits & (_LAYERS - 1)
        x = ((bits >> 8) - 2**44 + 0.5) * 2.0**-44 * _EDGES[layer]
        if abs(x) < _EDGES[layer + 1]:
            return x
        while layer == 0:
            beyond = exponential(rng) / _TAIL
            if 2.0 * exponential(rng) > beyond * beyond:
                return math.copysign(_TAIL + beyond, x)
        rise = uniform(rng) * (_HEIGHTS[layer + 1] - _HEIGHTS[layer])
        if _HEIGHTS[layer] + rise < math.exp(-0.5 * x * x):
            return x


@leaf
def gamma(shape: float, rng: Generator) -> float:
    """Draw a gamma with rate 1, as a cubed normal that is nearly always accepted."""
    d, scale = shape - 1.0 / 3.0, 1.0
    if shape < 1.0:
        d, scale = d + 1.0, math.exp(-exponential(rng) / shape)
    while True:
        z = normal(rng)
        v = 1.0 + z / math.sqrt(9.0 * d)
        v *= v * v
        if v <= 0.0:
            continue
        # The first bound mostly spares the logarithms. The second ends the loop if shape is NaN.
        u = 1.0 - uniform(rng)
        if u < 1.0 - 0.0331 * z**4 or not math.log(u) > 0.5 * z * z + d * (1.0 - v + math.log(v)):
            return scale * d * v
