"""`residuals`: observed minus implied correlations, pair by pair."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.credible import interval_probability
from bayesfa.core.estimates import COLUMNS, moments_and_limits
from bayesfa.core.interrupts import interruptible
from bayesfa.core.levels import LEVELS
from bayesfa.core.options import whole_number
from bayesfa.core.saved import is_adjusted, shown_level, table_of, with_both_levels
from bayesfa.core.table import Table
from bayesfa.core.views import each_group, group_labels, has_levels
from bayesfa.fits.draws import Draws
from bayesfa.fits.unadjusted import own_posterior
from bayesfa.goodness import beside_counts
from bayesfa.goodness.grouped import Group
from bayesfa.goodness.inflation import from_rows
from bayesfa.goodness.misfit import on_seen_items
from bayesfa.goodness.observed import Joint, Pairwise, observe
from bayesfa.goodness.saturated_levels import LevelMoments
from bayesfa.goodness.slopes import net_of_regressors
from bayesfa.numerics.pieces import chunks, in_pieces

# Ranking the pairs needs only their mean residuals: so many draws, or so many draws times items.
_RANKING_DRAWS, _RANKING_VALUES = 200, 100_000
# The tables that are simulated for a fit with counts.
_REPLICATES = 200


def _worst_pairs(observed: Joint | Pairwise, draws: Draws, most: int) -> np.ndarray:
    """Return rows of left, right, observed and size, for the pairs with the largest residuals."""
    # With the draws side by side, one product gives the mean of the implied correlations.
    columns, worst = np.hstack(list(draws.standardised()[0])), np.empty((0, 4))
    for rows, left, right, corr in observed.pairs():
        implied = columns[rows] @ columns[rows.start :].T / len(draws)
        size = np.abs(corr - implied[left - rows.start, right - rows.start])
        worst = np.vstack([worst, np.column_stack([left, right, corr, size])])
        if len(worst) > most:
            worst = worst[np.argpartition(-worst[:, 3], most)[:most]]
    return worst


def _widenings(fit: xr.DataTree) -> list[float]:
    """Return by group how much noisier the residuals are than the draws' spread allows for."""
    groups, rng = Group.each(fit), np.random.default_rng(0)
    _, *inflations = from_rows(groups, table_of(fit), rng, has_covariance=False)
    return [
        np.sqrt(max(inflation.scale * group.table.n_counted / group.table.n_obs, 1))
        for inflation, group in zip(inflations, groups, strict=True)
    ]


@interruptible
def residuals(
    fit: xr.DataTree, *, ci_prob: float | None = None, max_pairs: int | None = 20_000
) -> pd.DataFrame:
    """Return observed minus implied correlations, with the worst pairs first.

    The observed correlations are Pearson's; full-information estimates where there are gaps;
    polychoric or polyserial for ordinal items; and robust ones for a Student-t fit. The interval
    holds the doubt about the model's correlation. It leaves out the sampling error of the
    observed one, about 1 / sqrt(n), so an interval that misses zero is no test of misfit. For a
    fit that `sample` adjusted, it widens as much as that error does. Rows count by their weights.

    A skewed item counts as its normal response. With counts, the correlations are Pearson's of each
    count's estimated log rate, and the implied ones are those of tables simulated from the fit. The
    interval then does include the sampling error of independent rows.

    Parameters
    ----------
    fit : xarray.DataTree
        Aligned or not. No rotation changes the result.
    ci_prob : float, optional
        Probability of the equal-tailed intervals.
        By default ArviZ's ``rcParams["stats.ci_prob"]``, which starts at 0.89.
    max_pairs : int or None, default 20000
        Keep so many of the worst pairs. The default holds all pairs of up to 200 items.

    Returns
    -------
    pandas.DataFrame
        By ``item`` and ``item_``: the ``observed`` and the mean ``implied`` correlation, and the
        residual's ``mean``, ``sd``, ``lower`` and ``upper``. Items that share under 3 rows have
        no row. ``attrs["observed"]`` names the kind of correlation. Groups add a first level
        ``group``, and two levels ``level``. The correlations are net of any covariates.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), n_factors=1)
    >>> bfa.residuals(bfa.sample(model, random_seed=1, progressbar=False)).index[0]
    ('x7', 'x8')
    """
    most = None if max_pairs is None else whole_number(max_pairs, "max_pairs", 1)
    ci_prob, labels = interval_probability(ci_prob), group_labels(fit)
    if shown := shown_level(fit):
        return _of_level(LevelMoments(with_both_levels(fit)), shown.level, ci_prob).iloc[:most]
    if has_levels(fit):
        moments = LevelMoments(fit)
        tables = [_of_level(moments, level, ci_prob) for level in range(len(LEVELS))]
        return _together(tables, list(LEVELS), "level").iloc[:most]
    own = own_posterior(fit, correlated=True)
    views = each_group(own)
    widenings = (
        _widenings(own) if is_adjusted(fit) and not table_of(own).counts else [1.0] * len(views)
    )
    tables = [
        residual_table(*comparable(view), ci_prob, most, widening)
        for view, widening in zip(views, widenings, strict=True)
    ]
    return _together(tables, labels, "group").iloc[:most] if labels else tables[0]


def _of_level(moments: LevelMoments, level: int, ci_prob: float) -> pd.DataFrame:
    (left, right), observed, implied = moments.correlations(level)
    method = "two-level " + ("latent" if moments.table.categories else "maximum likelihood")
    values = moments_and_limits(observed - implied, ci_prob)
    return _labelled(pd.Index(moments.table.items), (left, right), observed, values, method)


def _together(tables: list[pd.DataFrame], labels: list[Any], name: str) -> pd.DataFrame:
    table = pd.concat(tables, keys=labels, names=[name])
    table.attrs["observed"] = " or ".join(dict.fromkeys(own.attrs["observed"] for own in tables))
    return table.sort_values("mean", key=np.abs, ascending=False)


def comparable(fit: xr.DataTree) -> tuple[Draws, Table]:
    """Return the draws and data of one group, net of any regressors, on the items that it saw."""
    draws, table = on_seen_items(own_posterior(fit, correlated=True))
    # Counts keep their regressors, which the simulated tables need.
    return (draws, table) if table.counts else net_of_regressors(draws, table)[:2]


def residual_table(
    draws: Draws, data: Table, ci_prob: float, most: int | None, widening: float = 1.0
) -> pd.DataFrame:
    """Return the result of `residuals`."""
    if data.counts:
        left, right, corr, again, *_ = beside_counts.simulated(
            draws, data, _REPLICATES, np.random.default_rng(0)
        )
        at = np.argsort(-np.abs(corr - again.mean(axis=0)))[:most]
        values = moments_and_limits(corr[at] - again[:, at], ci_prob)
        return _labelled(draws.items, (left[at], right[at]), corr[at], values, beside_counts.METHOD)
    observed, p = observe(data, draws), len(draws.items)
    ranking = draws.thinned(max(_RANKING_DRAWS, _RANKING_VALUES // p))
    worst = _worst_pairs(observed, ranking, most or p**2)
    (left, right), corr = worst[:, :2].T.astype(int), worst[:, 2]
    items, ends = np.unique([left, right], return_inverse=True)
    # With an item's draws together, a pair reads two runs of memory and not thousands.
    by_item = np.empty((len(items), len(draws), draws.standardised(items[:0])[0].shape[2]))
    for part in chunks(len(items), math.prod(by_item.shape[1:]), unit=16):
        by_item[part] = draws.standardised(items[part])[0].swapaxes(0, 1)

    def described(part: slice) -> np.ndarray:
        implied = np.einsum("qdk,qdk->dq", *by_item[ends[:, part]])
        implied += (widening - 1) * (implied - implied.mean(axis=0))
        return moments_and_limits(corr[part] - implied, ci_prob)

    values = in_pieces(described, len(corr), len(draws) * (draws.loadings.shape[2] + 1) // 4)
    return _labelled(draws.items, (left, right), corr, values, observed.method)


def _labelled(
    items: pd.Index,
    pairs: tuple[np.ndarray, np.ndarray],
    corr: np.ndarray,
    values: np.ndarray,
    method: str,
) -> pd.DataFrame:
    index = pd.MultiIndex([items] * 2, list(pairs), names=["item", "item_"])
    table = pd.DataFrame(
        np.column_stack([corr, corr - values[:, 0], values]),
        index,
        ["observed", "implied", *COLUMNS],
    ).sort_values("mean", key=np.abs, ascending=False)
    table.attrs["observed"] = method
    return table
