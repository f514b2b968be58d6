"""Pareto-smoothed importance sampling (Vehtari et al. 2024) of many rows at once.

ArviZ sorts and fits one row at a time while it holds the interpreter lock, which was three
quarters of a comparison. This gives its results for whole blocks of rows.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import exprel, softmax

from bayesfa.comparison.pointwise import good_k

# Above this many rows, one whose log weights all lie within `_FLAT` is not smoothed: no draw has
# as much as e times the weight of another, so there is no tail to fit.
TALL, _FLAT = 10_000, 1.0
# Log weights that differ by less than this are equal but for rounding.
_EQUAL = 1e-9
# The prior on k is worth so many draws at 1/2.
_PRIOR_DRAWS = 10


class Weighed(NamedTuple):
    """By row, the log of the weighted mean density, and the Pareto k of its unit's weights.

    `influence` is each draw's share in the Monte Carlo error of the sum over rows with a good k.
    """

    elpd: np.ndarray
    pareto_k: np.ndarray
    influence: np.ndarray


def _pareto_fit(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the shape and scale of each sorted row, by Zhang and Stephens (2009), or NaN."""
    n = excess.shape[1]
    points, quartile = 30 + int(n**0.5), excess[:, int(n / 4 - 0.5), None]
    grid = (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile) + 1 / excess[:, -1:]
    # One logarithm serves the product of eight terms, taken from all over the tail.
    folded = np.pad(excess, [(0, 0), (0, -n % 8)]).reshape(len(excess), 8, -(-n // 8))
    folded = np.ascontiguousarray(folded.swapaxes(0, 1))
    products = [np.prod(1 - slope[:, None] * folded, axis=0) for slope in grid.T]
    shapes = np.log(products).sum(axis=2).T / n
    slope = np.sum(grid * softmax(n * (np.log(-grid / shapes) - shapes), axis=1), axis=1)
    shape = np.log1p(-slope[:, None] * excess).mean(axis=1)
    shape[quartile[:, 0] <= excess[:, 0]] = np.nan
    return (n * shape + _PRIOR_DRAWS / 2) / (n + _PRIOR_DRAWS), -shape / slope


def smooth(log_ratios: np.ndarray, r_eff: float, flat: float) -> np.ndarray:
    """Smooth (row, draw) log ratios in place, with the largest at 0, and return each Pareto k.

    It is NaN for a row whose range is within `flat`, and infinite where the fit fails, as when one
    draw has nearly all of the weight.
    """
    total = log_ratios.shape[1]
    size = int(3 * (total / r_eff) ** 0.5) if total * r_eff > 225 else total // 5
    log_ratios -= log_ratios.max(axis=1, keepdims=True)
    rough = np.flatnonzero(log_ratios.min(axis=1) < -flat)
    rows, pareto_k = rough[:, None], np.full(len(log_ratios), np.nan)
    # The tail and the draw just below it, in order.
    candidates = log_ratios if len(rough) == len(log_ratios) else log_ratios[rough]
    at = np.argpartition(candidates, total - size - 1, axis=1)[:, -size - 1 :]
    at = np.take_along_axis(at, np.argsort(log_ratios[rows, at], axis=1), axis=1)
    ratios = np.exp(log_ratios[rows, at])
    with np.errstate(all="ignore"):
        shape, scale = _pareto_fit(ratios[:, 1:] - ratios[:, :1])
        depth = -np.log1p(-(np.arange(size) + 0.5) / size)
        tail = np.log(ratios[:, :1] + scale[:, None] * depth * exprel(shape[:, None] * depth))
    fitted = np.isfinite(shape)
    log_ratios[rows[fitted], at[fitted, 1:]] = np.minimum(tail[fitted], 0.0)
    pareto_k[rough] = np.where(fitted, shape, np.inf)
    return pareto_k


def weigh(
    log_ratios: np.ndarray,
    logs: np.ndarray,
    r_eff: float,
    *,
    tall: bool,
    unit: np.ndarray | slice = slice(None),
    weight: np.ndarray | float = 1.0,
) -> Weighed:
    """Average densities under smoothed ratios, given as logs by (unit, draw) and by (row, draw).

    By default each row is its own `unit`, and has a `weight` of 1 in the sum. The ratios are
    overwritten.
    """
    pareto_k = smooth(log_ratios, r_eff, _FLAT if tall else _EQUAL)[unit]
    weights = log_ratios[unit]
    terms = weights + logs
    top, share = terms.max(axis=1), weight * ~(pareto_k > good_k(logs.shape[1]))
    terms -= top[:, None]
    above, below = (np.exp(a, out=a).sum(axis=1) for a in (terms, weights))
    influence = (share / above) @ terms - (share / below) @ weights
    return Weighed(top + np.log(above / below), pareto_k, influence / np.sqrt(r_eff))
