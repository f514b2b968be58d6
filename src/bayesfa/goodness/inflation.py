"""By how much non-normal rows and a design inflate the deviance, beyond what the likelihood says.

With G the variance of the mean score and U the projection away from what the parameters can fit,
a right model's deviance has the mean tr(UG) and the variance 2 tr(UGUG), as Satorra and Bentler
showed. G comes from the units' scores and U from the posterior's draws, and neither is formed as a
matrix. The traces are divided by those of tables that are simulated from the model with the same
gaps. That cancels their bias in small samples, and what gaps, ratings and Student-t rows do to the
scores. A misfit adds the variance of the rows' own terms of the deviance, as in Vuong's test.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayesfa.core.scheme import Scheme, Units
from bayesfa.core.table import Table
from bayesfa.goodness.grouped import Group
from bayesfa.goodness.misfit import as_simple_sample, on_items, replicate
from bayesfa.goodness.moment_scores import Misfit, MomentScores
from bayesfa.numerics.pieces import spread_evenly

# Evenly spaced items stand for a table with more moments than this, in all groups together.
_MOST_MOMENTS, _FEWEST_ITEMS = 5000, 12
# Units are taken together where their scores would be more numbers than this.
_MOST_SCORES, _FEWEST_UNITS = 8_000_000, 500
# The draws that find the fitted directions, and those that give the posterior's mean.
_MOST_DRAWS, _MEAN_DRAWS = 1000, 200
# The posterior's variance is 1 along what the data determine, and of order 1 / n elsewhere.
FITTED = 0.1
# So many replicated rows give a trace to about 1%.
_REPLICATED_ROWS, _MOST_REPLICATES = 4000, 20
# The pairs of so many units give the variance of the deviance.
_PAIRED_UNITS = 500
# Scores that do not vary at all, as in a group of one cluster, must not make every misfit sure.
LEAST_SCALE = 0.1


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
    """tr(G), tr(UG) and tr(UGUG), each for the whole and then for each group."""

    every: np.ndarray
    unfitted: np.ndarray
    squared: np.ndarray


def _items(group: Group, n_groups: int) -> np.ndarray:
    most = max(int(np.sqrt(2 * _MOST_MOMENTS / n_groups)), _FEWEST_ITEMS)
    return spread_evenly(group.table.n_items, most)


def _spaces(groups: list[Group], n_draws: int, *, has_means: bool) -> list[MomentScores]:
    parts = (on_items(g.draws.thinned(n_draws), g.table, _items(g, len(groups))) for g in groups)
    return [MomentScores(draws, table, has_means) for draws, table in parts]


def _misfits(groups: list[Group], spaces: list[MomentScores]) -> list[Misfit]:
    observed = (group.covariance(_items(group, len(groups))) for group in groups)
    return [space.misfit(own) for space, own in zip(spaces, observed, strict=True)]


def _per_deviance(covariances: np.ndarray, misfits: list[Misfit]) -> np.ndarray:
    return covariances / (4 * _whole_and_each([own.size for own in misfits]))[:, None, None]


def _whole_and_each(parts: Sequence[np.ndarray | float]) -> np.ndarray:
    each = np.array(parts)
    return np.concatenate([each.sum(axis=0, keepdims=True), each])


def normal_theory(groups: list[Group]) -> list[Inflation]:
    """Return what the likelihood itself says, for the whole and then for each group."""
    misfits = _misfits(groups, _spaces(groups, _MEAN_DRAWS, has_means=False))
    covariances = [
        2 * group.table.n_obs * np.tensordot(own.quadratic, own.quadratic, ([1, 2], [1, 2]))
        for group, own in zip(groups, misfits, strict=True)
    ]
    return [Inflation(own) for own in _per_deviance(_whole_and_each(covariances), misfits)]


def _fitted_directions(moves: list[np.ndarray]) -> list[np.ndarray]:
    """Return orthonormal columns along which the draws vary, cut into the groups' moments."""
    joined = np.hstack(moves) / np.sqrt(len(moves[0]))
    variances, vectors = np.linalg.eigh(joined @ joined.T)
    basis = joined.T @ (vectors[:, variances > FITTED] / np.sqrt(variances[variances > FITTED]))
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


def _traces(contrasts: list[np.ndarray], units: Units, fitted: list[np.ndarray]) -> _Traces:
    """Each list has an entry for each group. Shared parameters and clusters link the groups."""
    inside = sum(own @ basis for own, basis in zip(contrasts, fitted, strict=True))
    paired = spread_evenly(len(contrasts[0]), _PAIRED_UNITS)
    unfitted, grams = [], []
    for own, basis in zip(contrasts, fitted, strict=True):
        left = own - inside @ basis.T
        unfitted.append(np.sum(left**2))
        grams.append(left[paired] @ left[paired].T)
    return _Traces(
        _whole_and_each([np.sum(own**2) for own in contrasts]),
        _whole_and_each(unfitted),
        np.array([_squared_trace(gram, units, paired) for gram in _whole_and_each(grams)]),
    )


def _replicates(spaces: list[MomentScores], rng: np.random.Generator) -> Iterator[list[Table]]:
    """Yield a simple sample of each group, from one draw at a time."""
    tables = [space.table for space in spaces]
    count = min(_REPLICATED_ROWS // sum(table.n_obs for table in tables) + 1, _MOST_REPLICATES)
    for draws in zip(*(space.draws.thinned(count).each() for space in spaces), strict=True):
        pairs = zip(tables, draws, strict=True)
        yield [as_simple_sample(table, replicate(table, draw, rng)) for table, draw in pairs]


def from_rows(
    groups: list[Group], whole: Table, rng: np.random.Generator, *, has_covariance: bool
) -> list[Inflation]:
    """Return what the rows and their scheme say, for the whole and then for each group.

    Unless each group `has_covariance`, the misfit is not measured.
    """
    n_draws = min(_MEAN_DRAWS + sum(group.table.n_items**2 for group in groups), _MOST_DRAWS)
    spaces = _spaces(groups, n_draws, has_means=groups[0].tests_means)
    fitted = _fitted_directions([space.moves(rng) for space in spaces])
    most = max(_MOST_SCORES // sum(map(len, fitted)), _FEWEST_UNITS)
    rows = [np.flatnonzero(whole.group_of_rows == g) for g in range(len(groups))]
    units = Units(whole.scheme, whole.group_of_rows, whole.weight, most)
    simple = Units(Scheme(), whole.group_of_rows, np.ones(whole.n_obs), most)

    def traces(tables: list[Table], units: Units) -> _Traces:
        each = zip(spaces, tables, rows, strict=True)
        contrasts = [space.contrasts(table, units, at) for space, table, at in each]
        return _traces(contrasts, units, fitted)

    real = traces([space.table for space in spaces], units)
    again = [traces(tables, simple) for tables in _replicates(spaces, rng)]
    with np.errstate(invalid="ignore", divide="ignore"):
        overall, scale, squared = np.nan_to_num(real / np.mean(again, axis=0), nan=1, posinf=1)
    # Where the parameters can fit every moment, only rounding error is left.
    n_free = _whole_and_each([len(basis) - np.sum(basis**2) for basis in fitted])
    scale = np.maximum(np.where(n_free < 0.5, overall, scale), LEAST_SCALE)
    unevenness = np.where(n_free < 0.5, 1, squared / scale**2)

    misfit = np.full((len(scale), 2, 2), np.nan)
    if has_covariance:
        misfits = _misfits(groups, spaces)
        parts = zip(spaces, misfits, rows, strict=True)
        along = _whole_and_each(
            [space.misfit_contrasts(own, units, at) for space, own, at in parts]
        )
        misfit = _per_deviance(along.mT @ along, misfits)
        # Whitened by a wrong covariance, the scores of normal rows too would be uneven.
        excess = _whole_and_each([own.size for own in misfits]) - scale * n_free
        cells = _whole_and_each([space.table.n_obs * space.table.n_items for space in spaces])
        unevenness /= (1 + 2 * np.maximum(excess, 0) / cells) ** 2
    each = zip(misfit, scale, overall, np.maximum(unevenness, 1), strict=True)
    return [Inflation(*own, units.df) for own in each]
