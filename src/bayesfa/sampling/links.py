"""A table's counts and skewed items as the kernels take them."""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from bayesfa.models.parts import Linked
from bayesfa.models.spec import Spec
from bayesfa.numerics.families import Transformation
from bayesfa.numerics.pieces import spread_evenly
from bayesfa.sampling.kernels.poisson import NO_RATE, Counts
from bayesfa.sampling.kernels.skew import Skews

# Rough microseconds of an update, for a cell of a count and of a skewed item.
_PER_COUNT, _PER_SKEWED = 0.07, 0.06
# An item is moved by how little its counts would tell of a response with this noise variance, at
# most so often, and the items at most so often on average.
_SMALL_NOISE, _MOST_EFFORT, _MEAN_EFFORT = 0.1, 8.0, 1.0
# Above this uniqueness, an item that is not rare needs ever fewer moves.
_SMALL_UNIQUENESS = 0.12
# A chain starts at the best of these, as judged on so many rows.
_FIRST_SKEWS, _FIRST_TAILS, _FIRST_ROWS = np.sinh(np.linspace(-2, 2, 21)), (0.05, 0.3), 500


class Links(NamedTuple):
    """Both kinds, either of which may have no items."""

    counts: Counts
    skews: Skews

    @property
    def time(self) -> float:
        """Rough microseconds of their update."""
        return _PER_COUNT * self.counts.y.size + _PER_SKEWED * self.skews.u.size


@lru_cache(maxsize=2)
def first_transformations(spec: Spec) -> np.ndarray:
    """Return the skews and the tails that bring the items nearest to their normal scores."""
    table, best = spec.table, np.zeros((2, len(spec.table.skewed)))
    if not table.skewed:
        return best
    at = np.ix_(spread_evenly(table.n_obs, _FIRST_ROWS), table.is_skewed)
    values, scores = table.require_rows("A skewed item")[at], spec.rough_values[at]
    (centre, scale, floor), least = table.skew_constants, np.full(len(table.skewed), np.inf)
    for point in product(_FIRST_SKEWS, _FIRST_TAILS):
        responses = Transformation(centre, scale, floor, *point).forward(values)
        distance = np.nansum((responses - scores) ** 2, axis=0)
        best[:, distance < least], least = np.c_[list(point)], np.minimum(distance, least)
    return best


def effort_of(counts: Counts, uniqueness: np.ndarray) -> np.ndarray:
    """Return `Counts.effort`. Items that are rare, or nearly define a factor, mix the slowest."""
    unknown = np.mean(1 / (1 + _SMALL_NOISE * counts.scale[:, None] ** 2 * counts.y), axis=1)
    effort = unknown / (1 + 1 / _MOST_EFFORT - unknown)
    effort *= np.maximum(unknown**3, np.minimum(_SMALL_UNIQUENESS / uniqueness, 1) ** 2)
    return effort * min(1.0, _MEAN_EFFORT * len(effort) / max(effort.sum(), 1e-9))


def links_of(spec: Spec, order: np.ndarray | slice = slice(None)) -> Links:
    """Return those of a model, with the rows in this order."""
    table = spec.table
    if not table.has_links:
        at, none, empty = np.empty(0, np.int64), np.empty(0), np.empty((0, 0))
        counts = Counts(at, none, none, empty, empty, empty)
        return Links(counts, Skews(at, none, empty, empty, (1.0, 1.0, 1.0)))
    values, part = table.require_rows("A count or a skewed item")[order], spec.response
    assert isinstance(part, Linked)
    centre, scale = spec.centre[:, None], spec.scale[:, None]

    at = np.flatnonzero(table.is_count)
    y, base = values.T[at], table.offset_of_cells[order].T[at] + centre[at]
    y, base = np.nan_to_num(y), np.where(np.isnan(y), NO_RATE, base)
    site = (np.log(np.maximum(y, 1)) - base) / scale[at]
    counts = Counts(
        at, spec.scale[at], np.ones(len(at)), *map(np.ascontiguousarray, (y, base, site))
    )

    at = np.flatnonzero(table.is_skewed)
    u = np.ascontiguousarray((values.T[at] - centre[at]) / scale[at])
    prior = float(part.skew_sd), float(part.skew_tail_prior[0]), float(part.skew_tail_prior[1])
    floor = np.array(table.skew_constants[2], order="C")
    return Links(counts, Skews(at, floor, np.nan_to_num(u), 1.0 - np.isnan(u), prior))
