"""How much a table's scheme lets its rows tell, measured before any model is fitted."""

import numpy as np
from scipy.special import ndtri

from bayesfa.core.scheme import Units
from bayesfa.core.table import Table
from bayesfa.data.rough import rough_values
from bayesfa.numerics.pieces import in_pieces, spread_evenly

# So many items stand for a wider table, and so many components for its factors.
_MOST_ITEMS, _COMPONENTS = 60, 5
# A single outlier must not decide what all rows are worth.
_FARTHEST = 5.0
# A finding lies about 3 SEs out. There the square of Student's t is larger by this share over df.
_T_ALLOWANCE = 5.0
# The share of independent rows that are taken for a dependent series.
_FALSE_ALARMS = 0.01
# Up to this many cosines for each period, times (1 - r) / sqrt(r) at an autocorrelation r, a
# variance is understated by under a tenth.
_COSINE_RATE, _FEWEST_COSINES, _MOST_COSINES = 0.17, 6, 400


def _residuals(table: Table) -> np.ndarray:
    """Return some items' standardised residuals from the groups and regressors, with 0 for gaps."""
    values = rough_values(table)[:, spread_evenly(table.n_items, _MOST_ITEMS)]
    seen, root = ~np.isnan(values), np.sqrt(table.weight)[:, None]
    values = np.where(seen, values - np.nanmean(values, axis=0), 0.0)
    design = np.eye(table.group_of_rows.max() + 1)[table.group_of_rows]
    if table.regressors is not None:
        design = np.hstack([design, table.regressors - table.regressors.mean(axis=0)])
    return standardised(seen * (values - design @ np.linalg.lstsq(root * design, root * values)[0]))


def standardised(values: np.ndarray) -> np.ndarray:
    """Return columns of mean 0 and SD 1, with gaps at 0 and outliers pulled in."""
    seen = ~np.isnan(values)
    centred = seen * (np.nan_to_num(values) - np.nansum(values, 0) / np.maximum(seen.sum(0), 1))
    return np.clip(centred / np.maximum(centred.std(axis=0), 1e-12), -_FARTHEST, _FARTHEST)


def frequencies_over_time(table: Table) -> int:
    """Return `Scheme.frequencies`, by testing rows of the same and of adjacent periods."""
    period, items = table.scheme.period, _residuals(table)
    assert period is not None
    components = np.linalg.svd(items, full_matrices=False)[0][:, :_COMPONENTS]
    levels = np.hstack([items, components])
    # Calm and wild stretches make a covariance uncertain, even if the levels are independent.
    series = standardised(np.column_stack([levels, np.abs(standardised(levels))]))
    sums = np.zeros((period.max() + 1, series.shape[1]))
    np.add.at(sums, period, series)
    sizes = np.bincount(period).astype(float)
    adjacent, squares = np.sum(sums[1:] * sums[:-1], axis=0), np.sum(sums**2, axis=0)
    within = (squares - np.sum(series**2, axis=0)) / 2
    z = (adjacent + within) / np.sqrt(sizes[1:] @ sizes[:-1] + sizes @ (sizes - 1) / 2)
    if np.abs(z).max() < -ndtri(_FALSE_ALARMS / (2 * len(z))):
        return 0
    r = np.clip(np.max(adjacent / np.maximum(squares, 1e-12)), 0.1, 1)
    count = _COSINE_RATE * len(sums) * (1 - r) / np.sqrt(r)
    return int(np.clip(count, _FEWEST_COSINES, _MOST_COSINES))


def design_effect(table: Table, *, of_covariances: bool, n_covariates: int | None) -> float:
    """Return by how much the scheme inflates the variance of what a search or a count rests on.

    That is the products of the items' residuals, if `of_covariances`. Unless `n_covariates` is
    None, it is also how their means and slopes differ by group and with so many regressors.
    """
    items, weight = _residuals(table), table.weight[:, None]
    corr = items.T @ (weight * items) / len(items)
    # What the other items do not predict, so that the factors themselves do not count.
    precision = np.linalg.inv(corr + np.eye(len(corr)) * (0.01 + len(corr) / len(items)))
    own = items @ precision / np.diag(precision)
    kinds: list[tuple[np.ndarray, np.ndarray, tuple[np.ndarray, ...]]] = []
    if of_covariances:
        kinds.append((own, own, np.triu_indices(len(corr), 1)))
    if n_covariates is not None:
        marks = np.eye(table.group_of_rows.max() + 1)[table.group_of_rows]
        if table.regressors is not None:
            marks = np.hstack([marks, table.regressors[:, :n_covariates]])
        marks = (marks - np.average(marks, 0, table.weight))[:, np.ptp(marks, axis=0) > 0]
        every = tuple(np.indices((marks.shape[1], len(corr))).reshape(2, -1))
        kinds += [(marks, own, every), (marks, own * (items - own), every)]
    units = Units(table.scheme, table.group_of_rows, table.weight)
    effect = max(_upper_mean(_ratios(units, weight, *kind)) for kind in kinds)
    return 1 + (effect - 1) * (1 + _T_ALLOWANCE / units.df)


def _ratios(
    units: Units,
    weight: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    pairs: tuple[np.ndarray, ...],
) -> np.ndarray:
    """Return the variances of the sums of some products, over those in a simple sample."""

    def ratios(part: slice) -> np.ndarray:
        products = left[:, pairs[0][part]] * right[:, pairs[1][part]]
        products -= np.mean(weight * products, axis=0)
        variance = np.sum(units.contrasts(units.totals(weight * products)) ** 2, axis=0)
        return variance / np.maximum(np.sum(weight * products**2, axis=0), 1e-12)

    return in_pieces(ratios, len(pairs[0]), len(left))


def _upper_mean(ratios: np.ndarray) -> float:
    """Average by the excess over 1, since false findings come from the most inflated sums."""
    excess = np.maximum(ratios - 1, 0)
    return float(np.average(ratios, weights=excess)) if excess.any() else 1.0
