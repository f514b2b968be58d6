"""What the kernels of a structure are given."""

from typing import Any, NamedTuple

import numpy as np

from bayesfa.sampling.kernels.types import NoisePrior

# One row of a table, whose fields are attributes inside a kernel.
Record = Any


def _record(integers: str, floats: str = "") -> np.dtype:
    return np.dtype([(n, "i8") for n in integers.split()] + [(n, "f8") for n in floats.split()])


# The families of priors. ROW is a loading of an exploratory model, whose rows share a covariance.
NORMAL, ROW, NOISE, UNIFORM, GAMMA, INVERSE_GAMMA, BETA, CONCENTRATION, COLUMN_SHARE = range(9)
# The codes of a cell that is a gap, and of one that is not to be drawn.
GAP, GIVEN = -1, -2
# The parameter that is always 1.
ONE = 0
# A prior is a `family` and two numbers, such as a mean and an SD. Its `link` is the parameter that
# holds a normal's variance, the first of a ROW, or the position of a NOISE among its kind.
# A ROW has `size` entries, and its covariance is the Omega of the view `in_view` times the
# parameter `multiple`. Its two numbers are those of Omega's prior. A buffet's CONCENTRATION is
# followed by `size` shares, from `link` on.
# A parameter's prior, its range of terms, the parameter that holds its share if it is searched,
# how many parameters from it on are switched together, and room for a value to be restored.
PARAMETER = _record(
    "family link size multiple in_view start stop share switches", "first second held"
)
# Adds weight * own * other to a cell. A term of the means is the effect of a `regressor` on a
# `variable`. One of an item's regression has its `regressor`, and any partner as its `variable`.
TERM = _record("cell other group regressor variable", "weight")
# A range of members that move together: by adding a multiple of the step, or by a power of it.
# `group` and `column` are negative for all groups and no column. A move that `keeps` the item's
# variance given the others changes its noise to make up for its loadings. `pairs` and `factors`
# say whose covariance it can make invalid. A `ridge` may move the means, and idles at width 0.
MOVE = _record("start stop additive context item group column pairs keeps factors ridge", "width")
MEMBER = _record("parameter", "power")
# The items that thresholds join: their ranges of items and of parameters, and the slots and lanes
# that hold their thresholds. Groups whose thresholds are surely equal share a lane. `n_common`
# counts the parameters, if all items and groups have them and three or more departures compete.
CUT_SET = _record("first_item last_item start stop size n_lanes n_common")
# An item's first threshold among the cells and among the slots.
CUT_ITEM = _record("item cell slot n_cuts")
# A parameter's range of uses, the members of the candidate that it leads, and any shift.
CUT_PARAMETER = _record("parameter start stop n_gated shift")
CUT_USE = _record("lane slot", "weight")
# What a move is judged on. A GATE is a candidate, whose members are the moves that follow it.
# The members of a REGROUP are `column` common values, and then as many for each group's departure.
# A BLOCK has all the coefficients of an item, and can stand for their own moves, which follow it.
# A WHOLE move of a gated parameter switches it too.
# DRIFTS has a loading that waves share, and its departures. It stands among the WHOLE moves.
WHOLE, ITEM, GATE, FACTORS, MEANS, TAILS, SCALE, UNIT, GATED, REGROUP, BLOCK, DRIFTS = range(12)


class FreeAxes(NamedTuple):
    """The parameters that change with exploratory axes. All are empty if a group anchors those.

    `loadings` and `means` are by (row, factor), and the rows of `means` include the slopes.
    `variances` are by (group, factor), and `links` by (group, factor, factor).
    """

    loadings: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    links: np.ndarray


class CutTables(NamedTuple):
    """The thresholds. `lanes` are by (set, group), and a group has `stride` cells.

    `units` are moves. `set_of` is by item and `unit_of` by (group, item), with -1 for none.
    """

    sets: np.ndarray
    items: np.ndarray
    free: np.ndarray
    uses: np.ndarray
    lanes: np.ndarray
    set_of: np.ndarray
    stride: int
    shifts: np.ndarray
    units: np.ndarray
    unit_of: np.ndarray


class Form(NamedTuple):
    """The density of a set's thresholds, by (lane, slot), when the responses move with them.

    A change d of the `cuts` multiplies it by exp(pull'd - d' curvature d / 2), and by the ratio of
    each inner category's width to the power of its count. `counts` stand at the category's upper
    threshold, and are -1 at an item's first one and after the last slot. The responses still lie
    between the `old` thresholds.
    """

    cuts: np.ndarray
    old: np.ndarray
    pull: np.ndarray
    curvature: np.ndarray
    counts: np.ndarray


class Model(NamedTuple):
    """The parameters and their moves, sorted by context. ``bounds[c]`` is where context c starts.

    The moves of one item share a range, whatever their context, which starts at ``items[j]``.
    `noise_at` is the parameter of each (group, item)'s noise. `loading_at` and `link_at` are
    those of the loadings and the factors' correlations, or empty where `shears` do not apply.
    """

    parameters: np.ndarray
    terms: np.ndarray
    moves: np.ndarray
    members: np.ndarray
    noise: NoisePrior
    bounds: np.ndarray
    items: np.ndarray
    noise_at: np.ndarray
    loading_at: np.ndarray
    link_at: np.ndarray
    axes: FreeAxes


class Graph(NamedTuple):
    """The factors in an `order` with causes first. It is empty if they only correlate.

    `reach` is room for how far each disturbance moves each factor, and `left` for the covariance
    of the disturbances.
    """

    order: np.ndarray
    is_whole: np.ndarray
    is_covariance: np.ndarray
    reach: np.ndarray
    left: np.ndarray


class Matrices(NamedTuple):
    """Views of the cells, the structure's `paired`, and which "pairs" are `covariances`.

    An item that is not `seen` by a group is left out of that group's likelihood. A group
    `is_blind` if the items that it saw cannot tell all the factors apart.
    """

    loadings: np.ndarray
    noise: np.ndarray
    pairs: np.ndarray
    effects: np.ndarray
    variance: np.ndarray
    links: np.ndarray
    paths: np.ndarray
    total_variance: np.ndarray
    paired: np.ndarray
    covariances: np.ndarray
    seen: np.ndarray
    is_blind: np.ndarray
    graph: Graph


class Position(NamedTuple):
    """The parameters, the cells that follow from them, and each view's Omega^-1 if it has one."""

    values: np.ndarray
    cells: np.ndarray
    precision: np.ndarray
    matrices: Matrices


class Grouped(NamedTuple):
    """The groups' `Rows` side by side. Those of group g start at ``bounds[g]``."""

    columns: np.ndarray
    design: np.ndarray
    bounds: np.ndarray
    n: np.ndarray
