"""The normal tail and its inverse, as polynomials without branches, so that loops vectorise.

A call into the C library handles one number at a time. The polynomials interpolate SciPy's
functions at Chebyshev points, and keep about 13 digits out to 37 SDs.
"""

import math
from collections.abc import Callable
from itertools import batched

import numpy as np
from numpy.polynomial.chebyshev import Chebyshev, cheb2poly
from scipy.special import erfcx, ndtri_exp

from bayesfa.numerics.compiling import inlined, row_leaf

# Further out, the tail would underflow. It is taken to be constant from here on.
REACH = 37.0
_LEAST_LOG = -700.0
_LOG_2, _DENSITY = math.log(2), 1 / math.sqrt(2 * math.pi)
# The bits of a float: its fraction, those of 1, and those of 2^52, whose last bit is worth 1.
_FRACTION, _ONE, _WHOLE, _BIAS = 2**52 - 1, 1023 << 52, 1075 << 52, 2.0**52 + 1023
# The tail over the density is nearly a polynomial in 1 / (x + this).
_PIVOT = 5.0


def _fitted(function: Callable, low: float, high: float, degree: int) -> tuple:
    """Return the map of an interval onto [-1, 1], and the coefficients on that scale in fours."""
    series = Chebyshev.interpolate(function, degree, (low, high))
    # NumPy drops last coefficients that round to zero.
    coefficients = [*cheb2poly(series.coef).tolist(), *[0.0] * degree][: degree + 1]
    return *map(float, series.mapparms()), *batched(coefficients, 4)


_EXP2 = _fitted(np.exp2, -0.5, 0.5, 11)
_ARTANH = _fitted(lambda w: 2 * np.arctanh(w**0.5) / w**0.5, 0.0, 1 / 9, 11)
_MILLS = _fitted(
    lambda v: erfcx((1 / v - _PIVOT) / 2**0.5) / (2 * v), 1 / (REACH + _PIVOT), 1 / _PIVOT, 19
)
_QUANTILE = _fitted(lambda v: -ndtri_exp(-(v**-4)) * v**2, (-_LEAST_LOG) ** -0.25, 0.69**-0.25, 19)


@inlined
def _cubic(c: tuple, x: float) -> float:
    return c[0] + c[1] * x + (c[2] + c[3] * x) * (x * x)


@inlined
def _degree_11(fitted: tuple, x: float) -> float:
    """Use Estrin's scheme, in which few products wait for one another."""
    x = fitted[0] + fitted[1] * x
    fourth = (x * x) * (x * x)
    return _cubic(fitted[2], x) + fourth * (_cubic(fitted[3], x) + fourth * _cubic(fitted[4], x))


@inlined
def _degree_19(fitted: tuple, x: float) -> float:
    first, x = _degree_11(fitted, x), fitted[0] + fitted[1] * x
    fourth = (x * x) * (x * x)
    return first + fourth * fourth * fourth * (_cubic(fitted[5], x) + fourth * _cubic(fitted[6], x))


@inlined
def exp(x: float) -> float:
    """Return e^x for x up to 700. Below -700 it is taken to be constant."""
    power = (_LEAST_LOG if x < _LEAST_LOG else x) * (1 / _LOG_2)
    whole = np.rint(power)
    scale = np.int64(np.float64(whole + _BIAS).view(np.int64) << 52).view(np.float64)
    return scale * _degree_11(_EXP2, power - whole)


@inlined
def split(x: float) -> tuple[float, float]:
    """Return m in [1, 2) and s with x = m e^s. A product of many m needs only one logarithm."""
    bits = np.float64(x).view(np.int64)
    exponent = np.int64((bits >> 52) & 2047 | _WHOLE).view(np.float64) - _BIAS
    return np.int64(bits & _FRACTION | _ONE).view(np.float64), exponent * _LOG_2


@inlined
def log(x: float) -> float:
    """Return the logarithm of a positive number."""
    fraction, exponent = split(x)
    ratio = (fraction - 1.0) / (fraction + 1.0)
    return exponent + ratio * _degree_11(_ARTANH, ratio * ratio)


@inlined
def _density(x: float) -> float:
    distance = REACH if abs(x) > REACH else abs(x)
    return _DENSITY * exp(-0.5 * distance * distance)


@inlined
def _tail_over_density(x: float) -> float:
    v = 1.0 / ((REACH if abs(x) > REACH else abs(x)) + _PIVOT)
    return math.copysign(v * _degree_19(_MILLS, v) * (1 / _DENSITY), x)


@inlined
def tail(x: float) -> tuple[float, float]:
    """Return the standard normal's probability beyond x, with the sign of x, and its density."""
    density = _density(x)
    return density * _tail_over_density(x), density


@row_leaf
def write_tails(cut: float, means: np.ndarray, tails: np.ndarray, densities: np.ndarray) -> None:
    """Write the `tail` at a cut for each of many means.

    A loop for each polynomial keeps its coefficients in registers.
    """
    for i in range(len(means)):
        densities[i] = _density(cut - means[i])
    for i in range(len(means)):
        tails[i] = densities[i] * _tail_over_density(cut - means[i])


@inlined
def between(low_tail: float, high_tail: float) -> float:
    """Return the probability between two points, given their signed tails."""
    across = math.copysign(0.5, high_tail) - math.copysign(0.5, low_tail)
    return across + (low_tail - high_tail)


@inlined
def _signed_log_tail(low_tail: float, high_tail: float, share: float) -> float:
    """Return the size of the log of the tail beyond a quantile, with the quantile's sign."""
    mass = between(low_tail, high_tail)
    below = 0.5 + math.copysign(0.5, low_tail) - low_tail + share * mass
    above = 0.5 - math.copysign(0.5, high_tail) + high_tail + (1.0 - share) * mass
    # The smaller of the two has kept its digits.
    smaller = log(below if below < above else above)
    return math.copysign(_LEAST_LOG if smaller < _LEAST_LOG else smaller, below - above)


@inlined
def _point_of(signed_log: float) -> float:
    root = math.sqrt(abs(signed_log))
    return math.copysign(root * _degree_19(_QUANTILE, 1.0 / math.sqrt(root)), signed_log)


@row_leaf
def to_quantiles(low_tails: np.ndarray, high_tails: np.ndarray, shares: np.ndarray) -> None:
    """Replace each share by the point with that much of the probability between two below it."""
    for i in range(len(shares)):
        shares[i] = _signed_log_tail(low_tails[i], high_tails[i], shares[i])
    for i in range(len(shares)):
        shares[i] = _point_of(shares[i])
