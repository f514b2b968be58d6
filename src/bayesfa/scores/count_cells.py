"""A count's log probability given the scores, with its own noise integrated out.

The log rate t is N(m, v), where m holds the offset and is linear in the scores. With t0 the mode of
t given the count y, r = exp(t0) and d = t - t0, the integrand of `numerics.families` is Laplace's
normal, of variance v / (1 + v r), times exp(-r (e^d - 1 - d - d^2 / 2)). Gauss-Hermite nodes
average that factor. Every function here leaves out the constant -log y!.

One such integral is a long chain of exponentials that wait for each other. So many are taken side
by side, from an array of `points` by (field, point).
"""

import math

import numpy as np
from scipy.special import roots_hermitenorm

from bayesfa.numerics.compiling import row_leaf, row_routine
from bayesfa.numerics.lanes import padded
from bayesfa.numerics.tails import exp, log

# The wider Laplace's normal, the more skewed the integrand. Each 0.4 of its SD adds six nodes.
_NODES, _RULES_PER_SD, _N_RULES = 6, 2.5, 8
# The distance in m between a spline's knots, where the log probability bends least.
_KNOT_SPACING, _MOST_PIECES = 0.5, 1000.0
_NEWTON_STEPS = 4
# The fields of `points`. The first three are given, and the others are written.
Y, MEAN, VARIANCE, VALUE, RATE, SLOPE, FIELDS = range(7)


def _hermite_rules() -> np.ndarray:
    rules = np.zeros((_N_RULES, 2, _NODES * _N_RULES))
    for rule in range(_N_RULES):
        nodes, weights = roots_hermitenorm(_NODES * (rule + 1))
        rules[rule, :, : len(nodes)] = nodes, weights / weights.sum()
    return rules


# By (rule, nodes or weights, node).
RULES = _hermite_rules()


@row_leaf
def write_laplace(points: np.ndarray) -> None:
    """Write Laplace's log probability, and the rate at the mode of `families.log_rate_mode`."""
    count, mean, variance = points[Y], points[MEAN], points[VARIANCE]
    # The mode solves w + log w = target, for w = v r. These two fields are room until the end.
    target, log_w = points[VALUE], points[RATE]
    for i in range(len(count)):
        target[i] = log(variance[i]) + mean[i] + variance[i] * count[i]
        log_w[i] = log(target[i]) if target[i] > 1.0 else target[i]
    for _ in range(_NEWTON_STEPS):
        for i in range(len(count)):
            w = exp(log_w[i])
            log_w[i] -= (w + log_w[i] - target[i]) / (w + 1.0)
    for i in range(len(count)):
        w, mode = exp(log_w[i]), log_w[i] - log(variance[i])
        deviance = (mode - mean[i]) ** 2 / variance[i] + log(1.0 + w)
        points[RATE, i] = rate = w / variance[i]
        points[VALUE, i] = count[i] * mode - rate - 0.5 * deviance


@row_routine
def _write_log_masses(points: np.ndarray, rules: np.ndarray) -> None:
    """Write the log probability, and its slope in the mean."""
    write_laplace(points)
    n, variance = points.shape[1], points[VARIANCE]
    widths, chosen, room = np.empty(n), np.empty(n, np.int64), np.zeros((4, padded(n)))
    sd, rate, total, shift = room[0], room[1], room[2], room[3]
    for i in range(n):
        widths[i] = math.sqrt(variance[i] / (1.0 + variance[i] * points[RATE, i]))
    for rule in range(_N_RULES):
        m = 0
        for i in range(n):
            chosen[m] = i
            m += int(min(widths[i] * _RULES_PER_SD, _N_RULES - 1.0)) == rule
        for i in range(m):
            sd[i], rate[i], total[i], shift[i] = widths[chosen[i]], points[RATE, chosen[i]], 0, 0
        for q in range(_NODES * (rule + 1) if m else 0):
            node, weight = rules[rule, 0, q], rules[rule, 1, q]
            for i in range(padded(m)):
                d = sd[i] * node
                term = weight * exp(-rate[i] * (exp(d) - 1.0 - d - 0.5 * d * d))
                total[i] += term
                shift[i] += term * d
        for i in range(m):
            at = chosen[i]
            points[VALUE, at] += log(total[i])
            points[SLOPE, at] = points[Y, at] - rate[i] + shift[i] / (total[i] * variance[at])


@row_routine
def add_counts(
    counts: np.ndarray, sd: np.ndarray, means: np.ndarray, rules: np.ndarray, logs: np.ndarray
) -> None:
    """Add the log probability of some counts at each node, given m by (count, node).

    The nodes of one row lie close together, so for each count a spline of a few knots serves all.
    """
    lowest, step = np.empty(len(means)), np.empty(len(means))
    first = np.zeros(len(means) + 1, np.int64)
    for c in range(len(means)):
        low, high = means[c, 0], means[c, 0]
        for q in range(len(logs)):
            low, high = min(low, means[c, q]), max(high, means[c, q])
        bend = max(1.0, min(counts[c], 1.0 / sd[c] ** 2))
        spacing = _KNOT_SPACING * max(1.0, sd[c]) / math.sqrt(math.sqrt(bend))
        spans = (high - low) / spacing
        # NaN fails this test too, and so cannot become the size of an array.
        pieces = int(spans if spans < _MOST_PIECES else _MOST_PIECES) + 1
        lowest[c], step[c] = low, max((high - low) / pieces, 1e-9)
        first[c + 1] = first[c] + pieces + 1
    knots = np.empty((FIELDS, first[-1]))
    for c in range(len(means)):
        for knot in range(first[c], first[c + 1]):
            knots[Y, knot], knots[VARIANCE, knot] = counts[c], sd[c] ** 2
            knots[MEAN, knot] = lowest[c] + (knot - first[c]) * step[c]
    _write_log_masses(knots, rules)
    for c in range(len(means)):
        values, slopes = knots[VALUE, first[c] :], knots[SLOPE, first[c] :]
        last, low, width = first[c + 1] - first[c] - 2.0, lowest[c], step[c]
        for q in range(len(logs)):
            position = (means[c, q] - low) / width
            at = np.uint32(position if position < last else last)
            t, rise, slope = position - at, values[at + 1] - values[at], slopes[at] * width
            cubic = slope + slopes[at + 1] * width - 2.0 * rise
            logs[q] += values[at] + t * (slope + t * (rise - slope - cubic + t * cubic))
