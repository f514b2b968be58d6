"""The integrand over the scores of a row with ordinal items or counts.

Divide each item by its noise SD. A cell then says that eta_j + e lies between two bounds, for a
standard normal e and eta_j linear in z. The integrand N(z) prod_j P(cell j | z) is log-concave, so
Newton's method finds its one mode, and the nodes of a rule are placed by the curvature there.

A cell's log probability depends only on its category, and on how far eta_j lies outside of it.
Each draw tabulates that as a cubic spline, so that a node costs one look-up for each cell. A
count's is log-concave too, and comes from `count_cells`.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesfa.numerics.compiling import inlined, kernel, leaf
from bayesfa.numerics.dense import cholesky, solve_lower, solve_upper
from bayesfa.numerics.tails import between, exp, log, tail
from bayesfa.scores.count_cells import add_count, laplace

# The kinds of cell. Those from the fourth on are the items' categories.
GAP, CONTINUOUS, COUNT, FIRST_CATEGORY = range(4)
# The splines' first knot, knots per SD, and pieces. They are good to 1e-5, and end in a parabola.
_FIRST, _PER_SD, _PIECES = -7.0, 4.0, 96
# The squared length in SDs of a Newton step that may be the last, and the most steps.
_NEAR, _STEPS = 0.05, 100
_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


class Answers(NamedTuple):
    """Kinds and offsets of eta by (row, item), its slopes, and each kind's bounds and spline.

    Counts also need their values by (row, item), the items' noise SDs, and `count_cells.RULES`.
    """

    kinds: np.ndarray
    offsets: np.ndarray
    slopes: np.ndarray
    bounds: np.ndarray
    splines: np.ndarray
    counts: np.ndarray
    sd: np.ndarray
    rules: np.ndarray


@kernel
def tabulate(widths: np.ndarray) -> np.ndarray:
    """Return Hermite's spline for each kind of cell, by (kind, piece, power)."""
    splines = np.empty((len(widths), _PIECES, 4))
    value, slope = np.empty(_PIECES + 1), np.empty(_PIECES + 1)
    for kind, width in enumerate(widths):
        for at in range(np.int32(_PIECES + 1)):
            outside = _FIRST + np.int32(at) / _PER_SD
            (near, at_near), (far, at_far) = tail(outside), tail(outside + width)
            mass = abs(between(near, far)) + 1e-300
            value[at], slope[at] = log(mass), (at_far - at_near) / (mass * _PER_SD)
        for at in range(_PIECES + 1 if kind == CONTINUOUS else 0):
            z = _FIRST + at / _PER_SD
            value[at], slope[at] = -0.5 * z**2 - _LOG_ROOT_2PI, -z / _PER_SD
        for at in range(_PIECES):
            excess = slope[at] + slope[at + 1] - 2.0 * (value[at + 1] - value[at])
            cubic, piece = excess if at < _PIECES - 1 else 0.0, splines[kind, at]
            piece[0], piece[1], piece[3] = value[at], slope[at], cubic
            piece[2] = 0.5 * (slope[at + 1] - slope[at]) - 1.5 * cubic
    return splines


@inlined
def _locate(eta: float, low: float, high: float) -> tuple[np.int32, float]:
    """Return the spline's piece, and the position within it."""
    position = ((low - eta if low - eta > eta - high else eta - high) - _FIRST) * _PER_SD
    position = position if position > 0.0 else 0.0
    piece = np.int32(position if position < _PIECES - 1 else _PIECES - 1.0)
    return piece, position - piece


@leaf
def _find_mode(
    i: int, cells: Answers, mode: np.ndarray, lower: np.ndarray, step: np.ndarray
) -> float:
    """Write row i's mode and the factor of its curvature. Return a log integrand near there."""
    (p, k), slopes, best = cells.slopes.shape, cells.slopes, -math.inf
    gradient = lower[k]
    for _ in range(_STEPS):
        height = 0.0
        for a in range(k):
            gradient[a], height = -mode[a], height - 0.5 * mode[a] ** 2
            for b in range(a + 1):
                lower[a, b] = a == b
        for j in range(p):
            kind, eta = cells.kinds[i, j], cells.offsets[i, j]
            for a in range(k):
                eta += slopes[j, a] * mode[a]
            low, high = cells.bounds[0, kind], cells.bounds[1, kind]
            piece, t = _locate(eta, low, high)
            c = cells.splines[kind, piece]
            height += c[0] + t * (c[1] + t * (c[2] + t * c[3]))
            slope = (c[1] + t * (2.0 * c[2] + 3.0 * t * c[3])) * _PER_SD
            slope *= math.copysign(1.0, 2.0 * eta - low - high)
            curvature = abs(2.0 * c[2] + 6.0 * t * c[3]) * _PER_SD**2
            if kind == COUNT:
                # Its spline is a gap's, which is zero. Laplace's value is enough to place nodes.
                count, sd = cells.counts[i, j], cells.sd[j]
                value, rate = laplace(count, sd * eta, sd * sd)
                w = sd * sd * rate
                height += value
                slope, curvature = sd * (count - rate - 0.5 * w / (1.0 + w) ** 2), w / (1.0 + w)
            for a in range(k):
                gradient[a] += slope * slopes[j, a]
                for b in range(a + 1):
                    lower[a, b] += curvature * slopes[j, a] * slopes[j, b]
        cholesky(lower, k)
        solve_lower(lower, gradient, k)
        distance = 0.0
        for a in range(k):
            distance += gradient[a] ** 2
        solve_upper(lower, gradient, k)
        for a in range(k):
            # A step that went downhill is taken back by half.
            mode[a] += gradient[a] if height >= best else -0.5 * step[a]
            step[a] = gradient[a] if height >= best else 0.5 * step[a]
        if distance < _NEAR and height >= best:
            break
        best = max(best, height)
    return height


@leaf
def _add_cells(
    i: int, cells: Answers, z: np.ndarray, room: np.ndarray, at: np.ndarray, logs: np.ndarray
) -> None:
    """Add row i's log probability at the (factor, node) scores. All but the look-ups vectorise."""
    kinds, offsets, slopes = cells.kinds, cells.offsets, cells.slopes
    bounds, splines, eta, within = cells.bounds, cells.splines, room[0], room[1]
    for j in range(len(slopes)):
        kind, offset = kinds[i, j], offsets[i, j]
        if kind == GAP:
            continue
        low, high, c = bounds[0, kind] - offset, bounds[1, kind] - offset, splines[kind]
        for a in range(len(z)):
            slope, kept = slopes[j, a], 1.0 if a else 0.0
            for q in range(len(logs)):
                eta[q] = kept * eta[q] + slope * z[a, q]
        if kind == COUNT:
            for q in range(len(logs)):
                eta[q] += offset
            add_count(cells.counts[i, j], cells.sd[j], cells.rules, room, logs)
            continue
        for q in range(len(logs)):
            at[q], within[q] = _locate(eta[q], low, high)
        for q in range(len(logs)):
            piece, t = at[q], within[q]
            logs[q] += c[piece, 0] + t * (c[piece, 1] + t * (c[piece, 2] + t * c[piece, 3]))


@kernel
def place_nodes(cells: Answers, rows: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Evaluate the integrand of these rows at z = mode + axes @ node.

    `nodes` is by (row, factor, node), or has one entry for all rows. Returns the integrand over
    its height near the mode, the log of that height times the axes' volume, the modes and the axes.
    """
    k, n, size = cells.slopes.shape[1], len(rows), nodes.shape[2]
    ratios, log_scale = np.zeros((n, size)), np.empty(n)
    modes, axes, lower = np.zeros((n, k)), np.zeros((n, k, k)), np.empty((k + 1, k))
    step, z = np.empty(k), np.empty((k, size))
    room, at = np.zeros((3, size)), np.empty(size, np.uint32)
    for r in range(n):
        logs, own = ratios[r], nodes[r % len(nodes)]
        height = log_scale[r] = _find_mode(rows[r], cells, modes[r], lower, step)
        for a in range(k):
            axes[r, a, a], centre = 1.0, modes[r, a]
            solve_lower(lower, axes[r, a], k)
            log_scale[r] -= math.log(lower[a, a])
            for q in range(size):
                z[a, q] = centre
            for b in range(a, k):
                weight = axes[r, a, b]
                for q in range(size):
                    z[a, q] += weight * own[b, q]
            for q in range(size):
                logs[q] -= 0.5 * z[a, q] ** 2
        _add_cells(rows[r], cells, z, room, at, logs)
        for q in range(size):
            logs[q] = exp(logs[q] - height)
    return ratios, log_scale, modes, axes


@kernel
def exceeding(cuts: np.ndarray, eta: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return by (gap, cut) the mean of P(eta + e > cut) over each gap's weighted nodes."""
    above = np.empty(cuts.shape)
    for gap in range(len(cuts)):
        for c in range(cuts.shape[1]):
            total, cut = 0.0, cuts[gap, c]
            for q in range(eta.shape[1]):
                total += weights[gap, q] * between(tail(cut - eta[gap, q])[0], 0.0)
            above[gap, c] = total
    return above
