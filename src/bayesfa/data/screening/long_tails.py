"""Values that would be strays in a normal item, and are usual in a count or a skewed one."""

import numpy as np

from bayesfa.data.screening.strays import CODES

# A count can be any small code by chance, and one of three digits once.
_LEAST_CODE, _LONG_CODE = 99, 999
# A long tail can leap to so many times the distance of its last value from the median.
_LEAP = 20


def strays_of_count(odd: list[float], ordered: np.ndarray) -> list[float]:
    """Return those that are negative or codes. A species can be absent, or bloom in one sample."""

    def is_code(x: float) -> bool:
        return x in CODES and x >= (_LEAST_CODE if np.sum(ordered == x) > 1 else _LONG_CODE)

    return [x for x in odd if x < 0 or is_code(x)]


def strays_of_skewed(odd: list[float], ordered: np.ndarray) -> list[float]:
    """Return those that are codes, or that lie too far out even for a long tail."""
    rest = ordered[~np.isin(ordered, odd)]
    if not len(rest):
        return odd
    middle = np.median(rest)
    low, high = middle + _LEAP * (rest[[0, -1]] - middle)
    return [x for x in odd if x in CODES or not low <= x <= high]
