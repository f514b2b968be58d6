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

from bayesfa.numerics.compiling import kernel, lane_kernel, routine, row_leaf, row_routine
from bayesfa.numerics.dense import assign
from bayesfa.numerics.lanes import LANES, everywhere, fma, load, look_up, padded, store
from bayesfa.numerics.many_matrices import (
    add_product,
    factor_each,
    solve_each_lower,
    solve_each_upper,
)
from bayesfa.numerics.products import add_rows, four_rows
from bayesfa.numerics.tails import between, exp, log, tail
from bayesfa.scores import count_cells

# The kinds of cell. Those from the fourth on are the items' categories.
GAP, CONTINUOUS, COUNT, FIRST_CATEGORY = range(4)
# The splines' first knot, knots per SD, and pieces. They are good to 1e-5, and end in a parabola.
_FIRST, _PER_SD, _PIECES = -7.0, 4.0, 96
# The squared length in SDs of a Newton step that may be the last, and the most steps.
_NEAR, _STEPS = 0.05, 100
# So many rows share each loop, and their arrays stay in the processor's first cache.
_BLOCK = 64
# So many of a row's counts are taken together.
_COUNTS = 64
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


class _RowBlock(NamedTuple):
    """Rows that are integrated side by side, one in each lane.

    By (item, row) it has the cells' lower and upper bounds on l'z, and where their splines start.
    Then come the padded slopes, what kinds of cell each item has, and room for `_locate`
    and for counts.
    """

    rows: np.ndarray
    bounds: np.ndarray
    first: np.ndarray
    slopes: np.ndarray
    has_splines: np.ndarray
    has_counts: np.ndarray
    eta: np.ndarray
    within: np.ndarray
    piece: np.ndarray
    points: np.ndarray


@kernel
def tabulate(widths: np.ndarray) -> np.ndarray:
    """Return Hermite's spline for each kind of cell, as one vector of each piece's coefficients."""
    splines = np.empty(len(widths) * _PIECES * 4)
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
            cubic, piece = excess if at < _PIECES - 1 else 0.0, splines[(kind * _PIECES + at) * 4 :]
            piece[0], piece[1], piece[3] = value[at], slope[at], cubic
            piece[2] = 0.5 * (slope[at + 1] - slope[at]) - 1.5 * cubic
    return splines


@routine
def _block_of(cells: Answers, rows: np.ndarray) -> _RowBlock:
    """Return a block of these rows, padded with copies of the last."""
    p, m = len(cells.slopes), padded(len(rows))
    bounds, first = np.empty((2, p, m)), np.empty((p, m), np.uint32)
    has_splines, has_counts = np.zeros(p, np.bool_), np.zeros(p, np.bool_)
    for r in range(m):
        i = rows[min(r, len(rows) - 1)]
        for j in range(p):
            kind, offset = cells.kinds[i, j], cells.offsets[i, j]
            bounds[0, j, r] = cells.bounds[0, kind] - offset
            bounds[1, j, r] = cells.bounds[1, kind] - offset
            first[j, r] = kind * _PIECES * 4
            has_counts[j] |= kind == COUNT
            has_splines[j] |= kind != COUNT and kind != GAP
    slopes = np.zeros((p + 3, cells.slopes.shape[1]))
    assign(slopes, cells.slopes)
    rooms = np.empty((4, m)), np.empty(m), np.empty(m, np.uint32)
    points = np.empty((count_cells.FIELDS, len(rows)))
    return _RowBlock(rows, bounds, first, slopes, has_splines, has_counts, *rooms, points)


@row_leaf
def _locate(j: int, z: np.ndarray, block: _RowBlock) -> None:
    """Write l'z for item j at the (factor, row) scores, and its place in the splines.

    It must be called for the items in order, as it finds l'z for four at a time.
    """
    low, high, first, eta = block.bounds[0, j], block.bounds[1, j], block.first[j], block.eta[j % 4]
    for r in range(0, 0 if j % 4 else len(eta), LANES):
        four = four_rows(block.slopes, (j, 0), z, (0, r), len(z))
        for at in range(4):
            store(block.eta, (at, r), four[at])
    for r in range(len(eta)):
        below, above = low[r] - eta[r], eta[r] - high[r]
        position = ((below if below > above else above) - _FIRST) * _PER_SD
        position = position if position > 0.0 else 0.0
        whole = np.int32(position if position < _PIECES - 1 else _PIECES - 1.0)
        block.piece[r], block.within[r] = first[r] + 4 * whole, position - whole


@row_leaf
def _write_derivatives(
    j: int, z: np.ndarray, cells: Answers, block: _RowBlock, terms: np.ndarray
) -> None:
    """Write by row item j's log probability, its slope in eta, and minus its curvature."""
    _locate(j, z, block)
    eta, bounds = block.eta[j % 4], block.bounds
    for r in range(0, len(eta), LANES):
        (c0, c1, c2, c3), t = look_up(cells.splines, block.piece, r), load(block.within, r)
        # Horner's scheme, which gives the derivatives on its way.
        second = fma(c3, t, c2)
        first, again = fma(second, t, c1), fma(c3, t, second)
        store(terms, (0, r), fma(first, t, c0))
        store(terms, (1, r), fma(again, t, first))
        store(terms, (2, r), fma(c3, t, again))
    for r in range(len(eta)):
        terms[1, r] *= math.copysign(_PER_SD, 2.0 * eta[r] - bounds[0, j, r] - bounds[1, j, r])
        terms[2, r] = abs(terms[2, r]) * (2.0 * _PER_SD**2)
    if not block.has_counts[j]:
        return
    points, sd = block.points, cells.sd[j]
    for r, i in enumerate(block.rows):
        points[count_cells.Y, r], points[count_cells.VARIANCE, r] = cells.counts[i, j], sd * sd
        points[count_cells.MEAN, r] = sd * (eta[r] + cells.offsets[i, j])
    # Laplace's value is enough to place nodes.
    count_cells.write_laplace(points)
    for r, i in enumerate(block.rows):
        if cells.kinds[i, j] == COUNT:
            rate = points[count_cells.RATE, r]
            w = sd * sd * rate
            terms[0, r], terms[2, r] = points[count_cells.VALUE, r], w / (1.0 + w)
            terms[1, r] = sd * (cells.counts[i, j] - rate - 0.5 * w / (1.0 + w) ** 2)


@row_routine
def _newton_steps(z: np.ndarray, cells: Answers, block: _RowBlock) -> tuple[np.ndarray, ...]:
    """Return the log integrands, the curvatures' factors, the steps and their squared lengths."""
    (p, k), m, slopes = cells.slopes.shape, z.shape[1], cells.slopes
    height, lower, step, terms = (
        np.zeros(m),
        np.zeros((k, k, m)),
        np.empty((k, m)),
        np.empty((3, m)),
    )
    for a in range(k):
        add_product(height, -0.5, z[a], z[a], m)
        for r in range(m):
            step[a, r], lower[a, a, r] = -z[a, r], 1.0
    for j in range(p):
        _write_derivatives(j, z, cells, block, terms)
        for r in range(0, m, LANES):
            store(height, r, fma(1.0, load(terms, (0, r)), load(height, r)))
            for a in range(k):
                store(step, (a, r), fma(slopes[j, a], load(terms, (1, r)), load(step, (a, r))))
                curvature = fma(slopes[j, a], load(terms, (2, r)), 0.0)
                for b in range(a + 1):
                    store(lower, (a, b, r), fma(slopes[j, b], curvature, load(lower, (a, b, r))))
    factor_each(lower, m)
    solve_each_lower(lower, step, m)
    distance = np.zeros(m)
    for a in range(k):
        add_product(distance, 1.0, step[a], step[a], m)
    solve_each_upper(lower, step, m)
    return height, lower, step, distance


@routine
def _find_modes(cells: Answers, block: _RowBlock) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the modes, the factors of the curvature, and a log integrand near each mode."""
    k, m = cells.slopes.shape[1], len(block.within)
    modes, factors, best, last = (
        np.zeros((k, m)),
        np.zeros((k, k, m)),
        np.empty(m),
        np.zeros((k, m)),
    )
    active, left = np.ones(m, np.bool_), m
    for turn in range(_STEPS):
        height, lower, step, distance = _newton_steps(modes, cells, block)
        for r in range(m):
            if not active[r]:
                continue
            is_higher = turn == 0 or height[r] >= best[r]
            best[r] = height[r] if is_higher else best[r]
            for a in range(k):
                # A step that went downhill is taken back by half.
                modes[a, r] += step[a, r] if is_higher else -0.5 * last[a, r]
                last[a, r] = step[a, r] if is_higher else 0.5 * last[a, r]
            # A row ends by itself, so that its result does not depend on its neighbours.
            if (is_higher and distance[r] < _NEAR) or turn == _STEPS - 1 or r >= len(block.rows):
                active[r], left = False, left - 1
                for a in range(k):
                    for b in range(a + 1):
                        factors[a, b, r] = lower[a, b, r]
        if not left:
            break
    return modes, factors, best


@row_routine
def _log_integrands(
    cells: Answers, block: _RowBlock, modes: np.ndarray, axes: np.ndarray, nodes: np.ndarray
) -> np.ndarray:
    """Return the log integrand by (node, row), without the counts."""
    (k, m), size = modes.shape, nodes.shape[2]
    logs, z, node = np.zeros((size, m)), np.empty((k, m)), np.zeros((k, m))
    for q in range(size):
        for a in range(k):
            for r in range(0, m, LANES):
                store(node, (a, r), everywhere(nodes[0, a, q]))
            for r in range(1, len(nodes)):
                node[a, r] = nodes[r, a, q]
        for a in range(k):
            for r in range(0, m, LANES):
                score = load(modes, (a, r))
                for b in range(a, k):
                    score = fma(load(axes, (a, b, r)), load(node, (b, r)), score)
                store(z, (a, r), score)
                store(logs, (q, r), fma(fma(-0.5, score, 0.0), score, load(logs, (q, r))))
        for j in range(len(cells.slopes)):
            _locate(j, z, block)
            for r in range(0, m if block.has_splines[j] else 0, LANES):
                (c0, c1, c2, c3), t = look_up(cells.splines, block.piece, r), load(block.within, r)
                total = fma(1.0, c0, load(logs, (q, r)))
                store(logs, (q, r), fma(fma(fma(c3, t, c2), t, c1), t, total))
    return logs


@routine
def _add_counts(
    i: int, cells: Answers, mode: np.ndarray, axes: np.ndarray, nodes: np.ndarray, logs: np.ndarray
) -> None:
    """Add the log probability of row i's counts at its (factor, node) nodes."""
    (p, k), c = cells.slopes.shape, 0
    counts, sd, means = np.empty(_COUNTS), np.empty(_COUNTS), np.empty((_COUNTS, len(logs)))
    along = np.empty(k)
    for j in range(p):
        if cells.kinds[i, j] == COUNT:
            counts[c], sd[c], at_mode = cells.counts[i, j], cells.sd[j], cells.offsets[i, j]
            for b in range(k):
                at_mode, along[b] = at_mode + cells.slopes[j, b] * mode[b], 0.0
                for a in range(b + 1):
                    along[b] += sd[c] * cells.slopes[j, a] * axes[a, b]
            means[c].fill(sd[c] * at_mode)
            add_rows(means[c], along, nodes, np.int64(0))
            c += 1
        if c == _COUNTS or j == p - 1:
            count_cells.add_counts(counts, sd, means[:c], cells.rules, logs)
            c = 0


@kernel
def place_nodes(cells: Answers, rows: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Evaluate the integrand of these rows at z = mode + axes @ node.

    `nodes` is by (row, factor, node), or has one entry for all rows. Returns the integrand over
    its height near the mode, the log of that height times the axes' volume, the modes and the axes.
    """
    k, n, size = cells.slopes.shape[1], len(rows), nodes.shape[2]
    ratios, log_scale = np.empty((n, size)), np.empty(n)
    modes, axes = np.empty((n, k)), np.empty((n, k, k))
    for first in range(0, n, _BLOCK):
        block = _block_of(cells, rows[first : first + _BLOCK])
        own = nodes[first : first + _BLOCK] if len(nodes) > 1 else nodes
        found, lower, heights = _find_modes(cells, block)
        inverse = np.zeros(lower.shape)
        for a in range(k):
            for r in range(len(heights)):
                inverse[a, a, r] = 1.0
            solve_each_lower(lower, inverse[a], len(heights))
        logs = _log_integrands(cells, block, found, inverse, own)
        has_counts = block.has_counts.any()
        for r in range(len(block.rows)):
            i, volume = first + r, 1.0
            for a in range(k):
                modes[i, a], volume = found[a, r], volume * inverse[a, a, r]
                for b in range(k):
                    axes[i, a, b] = inverse[a, b, r]
            log_scale[i] = heights[r] + math.log(volume)
            for q in range(size):
                ratios[i, q] = logs[q, r] - heights[r]
            if has_counts:
                _add_counts(rows[i], cells, modes[i], axes[i], own[r % len(own)], ratios[i])
    flat = ratios.reshape(n * size)
    for q in range(len(flat)):
        flat[q] = exp(flat[q])
    return ratios, log_scale, modes, axes


@lane_kernel
def score_moments(sums: np.ndarray, modes: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the mean and covariance of z, given by row the sums of (1, node) (1, node)'."""
    n, k = modes.shape
    mean, covariance, half = modes.copy(), np.empty((n, k, k)), np.empty(k)
    for r in range(n):
        weight = 1.0 / sums[r, 0, 0]
        for a in range(k):
            shift = 0.0
            for b in range(a, k):
                shift += axes[r, a, b] * sums[r, 0, b + 1] * weight
            for c in range(k):
                total = -shift * sums[r, 0, c + 1]
                for b in range(a, k):
                    total += axes[r, a, b] * sums[r, c + 1, b + 1]
                half[c] = total * weight
            for b in range(a + 1):
                total = 0.0
                for c in range(b, k):
                    total += half[c] * axes[r, b, c]
                covariance[r, a, b] = covariance[r, b, a] = total
            mean[r, a] += shift
    return mean, covariance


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
