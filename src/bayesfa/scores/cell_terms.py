"""The log probabilities of the cells of many rows, given their scores z.

Divide each item by its noise SD. A cell then says that eta_j + e lies between two bounds, for a
standard normal e and eta_j linear in z. Its log probability depends only on its category, and on
how far eta_j lies outside of that. Each draw tabulates this as a cubic spline, so that a cell costs
one look-up. A count's comes from `count_cells`.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesfa.numerics.compiling import kernel, routine, row_leaf
from bayesfa.numerics.dense import assign
from bayesfa.numerics.lanes import LANES, fma, load, look_up, padded, store
from bayesfa.numerics.products import four_rows
from bayesfa.numerics.tails import between, log, tail
from bayesfa.scores import count_cells

# The kinds of cell. Those from the fourth on are the items' categories.
GAP, CONTINUOUS, COUNT, FIRST_CATEGORY = range(4)
# The splines' first knot, knots per SD, and pieces. They are good to 1e-5, and end in a parabola.
_FIRST, _PER_SD, _PIECES = -7.0, 4.0, 96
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


class RowBlock(NamedTuple):
    """Rows that are integrated side by side, one in each lane.

    By (item, row) it has the cells' lower and upper bounds on l'z, and where their splines start.
    Then come the padded slopes, what kinds of cell each item has, and room for `locate`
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
def block_of(cells: Answers, rows: np.ndarray) -> RowBlock:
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
    return RowBlock(rows, bounds, first, slopes, has_splines, has_counts, *rooms, points)


@row_leaf
def locate(j: int, z: np.ndarray, block: RowBlock) -> None:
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
def write_derivatives(
    j: int, z: np.ndarray, cells: Answers, block: RowBlock, terms: np.ndarray
) -> None:
    """Write by row item j's log probability, its slope in eta, and minus its curvature."""
    locate(j, z, block)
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
