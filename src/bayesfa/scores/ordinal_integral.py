"""The integrand over the scores of a row with ordinal items or counts.

The integrand N(z) prod_j P(cell j | z) is log-concave, so Newton's method finds its one mode, and
the nodes of a rule are placed by the curvature there.
"""

import math

import numpy as np

from bayesfa.numerics.compiling import kernel, lane_kernel, routine, row_routine
from bayesfa.numerics.lanes import LANES, everywhere, fma, load, look_up, store
from bayesfa.numerics.many_matrices import (
    add_product,
    factor_each,
    solve_each_lower,
    solve_each_upper,
)
from bayesfa.numerics.products import add_rows
from bayesfa.numerics.tails import between, exp, tail
from bayesfa.scores import count_cells
from bayesfa.scores.cell_terms import COUNT, Answers, RowBlock, block_of, locate, write_derivatives

# The squared length in SDs of a Newton step that may be the last, and the most steps.
_NEAR, _STEPS = 0.05, 100
# So many rows share each loop, and their arrays stay in the processor's first cache.
_BLOCK = 64
# So many of a row's counts are taken together.
_COUNTS = 64


@row_routine
def _newton_steps(z: np.ndarray, cells: Answers, block: RowBlock) -> tuple[np.ndarray, ...]:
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
        write_derivatives(j, z, cells, block, terms)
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
def _find_modes(cells: Answers, block: RowBlock) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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
    cells: Answers, block: RowBlock, modes: np.ndarray, axes: np.ndarray, nodes: np.ndarray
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
            locate(j, z, block)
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
        block = block_of(cells, rows[first : first + _BLOCK])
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
