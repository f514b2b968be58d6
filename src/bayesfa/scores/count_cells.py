"""A count's log probability given the scores, with its own noise integrated out.

The log rate t is N(m, v), where m holds the offset and is linear in the scores. With t0 the mode of
t given the count y, r = exp(t0) and d = t - t0, the integrand of `numerics.families` is Laplace's
normal, of variance v / (1 + v r), times exp(-r (e^d - 1 - d - d^2 / 2)). Gauss-Hermite nodes
average that factor. Every function here leaves out the constant -log y!.
"""

import math

import numpy as np
from scipy.special import roots_hermitenorm

from bayesfa.numerics.compiling import leaf, row_leaf
from bayesfa.numerics.tails import exp, log

# The wider Laplace's normal, the more skewed the integrand. Each 0.4 of its SD adds six nodes.
_NODES, _RULES_PER_SD, _N_RULES = 6, 2.5, 8
# The distance in m between a spline's knots, where the log probability bends least.
_KNOT_SPACING = 0.5
_NEWTON_STEPS = 4


def _hermite_rules() -> np.ndarray:
    rules = np.zeros((_N_RULES, 2, _NODES * _N_RULES))
    for rule in range(_N_RULES):
        nodes, weights = roots_hermitenorm(_NODES * (rule + 1))
        rules[rule, :, : len(nodes)] = nodes, weights / weights.sum()
    return rules


# By (rule, nodes or weights, node).
RULES = _hermite_rules()


@leaf
def laplace(count: float, mean: float, variance: float) -> tuple[float, float]:
    """Return Laplace's log probability, and the rate at the mode of `families.log_rate_mode`."""
    log_variance = math.log(variance)
    target = log_variance + mean + variance * count
    log_w = math.log(target) if target > 1.0 else target
    w = math.exp(log_w)
    for _ in range(_NEWTON_STEPS):
        log_w -= (w + log_w - target) / (w + 1.0)
        w = math.exp(log_w)
    mode, rate = log_w - log_variance, w / variance
    return count * mode - rate - 0.5 * ((mode - mean) ** 2 / variance + log(1.0 + w)), rate


@row_leaf
def _log_mass(count: float, mean: float, variance: float, rules: np.ndarray) -> tuple[float, float]:
    """Return the log probability, and its slope in the mean."""
    value, rate = laplace(count, mean, variance)
    sd = math.sqrt(variance / (1.0 + variance * rate))
    rule = int(min(sd * _RULES_PER_SD, _N_RULES - 1.0))
    total, shift = 0.0, 0.0
    for q in range(_NODES * (rule + 1)):
        d = sd * rules[rule, 0, q]
        exponent = -rate * (exp(d) - 1.0 - d - 0.5 * d * d)
        term = rules[rule, 1, q] * exp(exponent if exponent > -700.0 else -700.0)
        total, shift = total + term, shift + term * d
    return value + log(total), count - rate + shift / (total * variance)


@leaf
def add_count(
    count: float, sd: float, rules: np.ndarray, room: np.ndarray, logs: np.ndarray
) -> None:
    """Add a count's log probability at each m / sd in `room[0]`. The other rows are scratch.

    The nodes of one row lie close together, so a spline through a few knots serves them all.
    """
    eta, values, slopes, variance = room[0], room[1], room[2], sd * sd
    low, high = eta[0], eta[0]
    for q in range(len(logs)):
        low, high = min(low, eta[q]), max(high, eta[q])
    bend = max(1.0, min(count, 1.0 / variance))
    spacing = _KNOT_SPACING * max(1.0, sd) / math.sqrt(math.sqrt(bend))
    pieces = int((high - low) * sd / spacing) + 1
    if pieces >= len(logs):
        for q in range(len(logs)):
            logs[q] += _log_mass(count, sd * eta[q], variance, rules)[0]
        return
    step = max((high - low) / pieces, 1e-9)
    for knot in range(pieces + 1):
        value, slope = _log_mass(count, sd * (low + knot * step), variance, rules)
        values[knot], slopes[knot] = value, slope * sd * step
    for q in range(len(logs)):
        position = (eta[q] - low) / step
        at = min(int(position), pieces - 1)
        t, rise = position - at, values[at + 1] - values[at]
        cubic = slopes[at] + slopes[at + 1] - 2.0 * rise
        logs[q] += values[at] + t * (slopes[at] + t * (rise - slopes[at] - cubic + t * cubic))
