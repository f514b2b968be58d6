"""By how much non-normal rows and a design inflate the deviance, beyond what the likelihood says.

With G the variance of the mean score and U the projection away from what the parameters can fit,
a right model's deviance has the mean tr(UG) and the variance 2 tr(UGUG), as Satorra and Bentler
showed. A misfit in the direction g adds the variance 4 g'Gg. G comes from the units' scores and U
from the posterior's draws, and neither is formed as a matrix. The traces are divided by those of
tables that are simulated from the model with the same gaps. That cancels their bias in small
samples, and what gaps, ratings and Student-t rows do to the scores.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesfa.core.scheme import Scheme, Units
from bayesfa.core.table import Table
from bayesfa.goodness.grouped import Group
from bayesfa.goodness.misfit import as_simple_sample, on_items, replicate
from bayesfa.goodness.moment_scores import MomentScores
from bayesfa.numerics.pieces import spread_evenly

# Evenly spaced items stand for a table with more moments than this, in all groups together.
_MOST_MOMENTS, _FEWEST_ITEMS = 5000, 12
# Units are taken together where their scores would be more numbers than this.
_MOST_SCORES, _FEWEST_UNITS = 8_000_000, 500
# The draws that find the fitted directions, and those that give the posterior's mean.
_MOST_DRAWS, _MEAN_DRAWS = 1000, 200
# The posterior's variance is 1 along what the data determine, and of order 1 / n elsewhere.
_FITTED = 0.1
# So many replicated rows give a trace to about 1%.
_REPLICATED_ROWS, _MOST_REPLICATES = 4000, 20
# The pairs of so many units give the variance of the deviance.
_PAIRED_UNITS = 500


class Inflation(NamedTuple):
    """How the deviance varies between samples. Each ratio is 1 if the likelihood is right.

    Attributes
    ----------
    misfit
        The covariance that the misfit gives to the deviances of the model and of the baseline,
        over 4 times the model's deviance.
    scale, baseline_scale
        The ratios of their means under a right model.
    unevenness
        The further ratio of the variance there, beyond the square of `scale`.
    df
        The degrees of freedom with which these are known.
    """

    misfit: np.ndarray
    scale: float = 1.0
    baseline_scale: float = 1.0
    unevenness: float = 1.0
    df: float = np.inf

    @property
    def is_robust(self) -> bool:
        """Whether it was measured from the rows."""
        return bool(np.isfinite(self.df))


class _Traces(NamedTuple):
    """tr(G), tr(UG), tr(UGUG) and g'Gg, with a first axis for the whole and then each group."""

    every: np.ndarray
    unfitted: np.ndarray
    squared: np.ndarray
    along: np.ndarray


def _spaces(groups: list[Group], *, has_covariance: bool, robust: bool) -> list[MomentScores]:
    most = max(int(np.sqrt(2 * _MOST_MOMENTS / len(groups))), _FEWEST_ITEMS)
    twice_moments = sum(group.table.n_items**2 for group in groups)
    n_draws = min(_MEAN_DRAWS + twice_moments, _MOST_DRAWS) if robust else _MEAN_DRAWS
    spaces = []
    for group in groups:
        # Whitening leaves nothing of the rows' shape unless they outnumber the items.
        items = spread_evenly(group.table.n_items, min(most, max(group.table.n_obs // 2, 2)))
        draws, table = on_items(group.draws.thinned(n_draws), group.table, items)
        observed = group.covariance(items) if has_covariance else None
        spaces.append(MomentScores(draws, table, observed, robust and group.tests_means))
    return spaces


def _whole_and_each(parts: Sequence[np.ndarray | float]) -> np.ndarray:
    each = np.array(parts)
    return np.concatenate([each.sum(axis=0, keepdims=True), each])


def normal_theory(groups: list[Group]) -> list[Inflation]:
    """Return what the likelihood itself says, for the whole and then for each group."""
    misfits = [space.misfit() for space in _spaces(groups, has_covariance=True, robust=False)]
    along = _whole_and_each([directions @ directions.T for directions, _ in misfits])
    sizes = _whole_and_each([size for _, size in misfits])
    return [Inflation(own / size) for own, size in zip(along, sizes, strict=True)]


def _fitted_directions(moves: list[np.ndarray]) -> list[np.ndarray]:
    """Return orthonormal columns along which the draws vary, cut into the groups' moments."""
    joined = np.hstack(moves) / np.sqrt(len(moves[0]))
    variances, vectors = np.linalg.eigh(joined @ joined.T)
    basis = joined.T @ (vectors[:, variances > _FITTED] / np.sqrt(variances[variances > _FITTED]))
    return np.split(basis, np.cumsum([own.shape[1] for own in moves])[:-1])


def _squared_trace(gram: np.ndarray, units: Units, paired: np.ndarray) -> float:
    """Return the sum of the squared products of different units, of which these are some."""
    if not units.frequencies:
        # Units were centred in their strata, which made their products negative.
        stratum, length = units.stratum[paired], np.sqrt(np.diag(gram))
        others = np.maximum(np.bincount(units.stratum)[stratum] - 1, 1)
        gram = gram + np.equal.outer(stratum, stratum) * np.outer(length / others, length)
    count = units.frequencies or units.count
    return float(np.sum(np.triu(gram, 1) ** 2) * 2 * count**2 / (len(gram) * (len(gram) - 1)))


def _traces(
    contrasts: list[np.ndarray], units: Units, fitted: list[np.ndarray], misfits: list[np.ndarray]
) -> _Traces:
    """Each list has an entry for each group. Shared parameters and clusters link the groups."""
    inside = sum(own @ basis for own, basis in zip(contrasts, fitted, strict=True))
    paired = spread_evenly(len(contrasts[0]), _PAIRED_UNITS)
    unfitted, grams = [], []
    for own, basis in zip(contrasts, fitted, strict=True):
        left = own - inside @ basis.T
        unfitted.append(np.sum(left**2))
        grams.append(left[paired] @ left[paired].T)
    along = _whole_and_each([own @ g.T for own, g in zip(contrasts, misfits, strict=True)])
    return _Traces(
        _whole_and_each([np.sum(own**2) for own in contrasts]),
        _whole_and_each(unfitted),
        np.array([_squared_trace(gram, units, paired) for gram in _whole_and_each(grams)]),
        along.mT @ along,
    )


def from_rows(
    groups: list[Group], whole: Table, rng: np.random.Generator, *, has_covariance: bool
) -> list[Inflation]:
    """Return what the rows and their scheme say, for the whole and then for each group."""
    spaces = _spaces(groups, has_covariance=has_covariance, robust=True)
    fitted = _fitted_directions([space.moves(rng) for space in spaces])
    directions, sizes = zip(*(space.misfit() for space in spaces), strict=True)
    moments = _whole_and_each([len(basis) for basis in fitted])
    most = max(_MOST_SCORES // moments[0], _FEWEST_UNITS)
    rows = [np.flatnonzero(whole.group_of_rows == g) for g in range(len(groups))]

    def traces(tables: list[Table], units: Units) -> _Traces:
        each = zip(spaces, tables, rows, strict=True)
        contrasts = [space.contrasts(table, units, at) for space, table, at in each]
        return _traces(contrasts, units, fitted, list(directions))

    units = Units(whole.scheme, whole.group_of_rows, whole.weight, most)
    real = traces([space.table for space in spaces], units)
    simple = Units(Scheme(), whole.group_of_rows, np.ones(whole.n_obs), most)
    count = min(_REPLICATED_ROWS // whole.n_obs + 1, _MOST_REPLICATES)
    again = []
    for draws in zip(*(space.draws.thinned(count).each() for space in spaces), strict=True):
        pairs = zip((space.table for space in spaces), draws, strict=True)
        again.append(traces([as_simple_sample(t, replicate(t, d, rng)) for t, d in pairs], simple))
    right = _Traces(*(np.mean(own, axis=0) for own in zip(*again, strict=True)))

    n_free = moments - _whole_and_each([np.sum(basis**2) for basis in fitted])
    each = zip(moments, n_free, _whole_and_each(sizes), strict=True)
    return [_ratios(real, right, at, *counts, units.df) for at, counts in enumerate(each)]


def _ratios(
    real: _Traces, right: _Traces, at: int, n_moments: int, n_free: float, size: float, df: float
) -> Inflation:
    if not right.every[at] > 0:
        return Inflation(np.ones((2, 2)))
    overall, misfit = real.every[at] / right.every[at], real.along[at] / size
    if n_free < 0.5:
        return Inflation(misfit * n_moments / right.every[at], overall, overall, df=df)
    scale = real.unfitted[at] / right.unfitted[at]
    unevenness = max(real.squared[at] / right.squared[at] / scale**2, 1)
    return Inflation(misfit * n_free / right.unfitted[at], scale, overall, unevenness, df)
