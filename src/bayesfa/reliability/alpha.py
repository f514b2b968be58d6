"""Cronbach's alpha, which comes from the data and not from the model."""

import numpy as np
from scipy.special import fdtri

from bayesfa.core.estimates import Entry
from bayesfa.core.scheme import Units
from bayesfa.core.table import Table
from bayesfa.numerics.pieces import chunks

# Evenly spaced quantiles of the interval's law stand in for draws.
_QUANTILES = (np.arange(1000) + 0.5) / 1000


def _variance_of_sum(centred: np.ndarray, weight: np.ndarray) -> float:
    """Return the sum of all covariances, each from the rows that hold both of its items."""
    seen, values = ~np.isnan(centred), np.nan_to_num(centred)
    if seen.all():
        return float(weight @ values.sum(axis=1) ** 2 / (len(values) - 1))
    total, counted = 0.0, seen.astype(float)
    for part in chunks(seen.shape[1], seen.shape[1]):
        rows, products = ((own[:, part].T * weight) @ own for own in (counted, values))
        total += np.sum(products / np.where(rows > 1, rows - 1, np.nan))
    return total


def _design_effect(keyed: np.ndarray, table: Table) -> float:
    """Return by how much the scheme inflates alpha's variance, from each row's influence on it."""
    if table.scheme.is_simple:
        return 1.0
    values, weight = np.nan_to_num(keyed), table.weight
    own, whole = np.sum(values**2, axis=1), values.sum(axis=1) ** 2
    influence = own / (weight @ own) - whole / (weight @ whole)
    units = Units(table.scheme, table.group_of_rows, weight)
    variance = np.sum(units.contrasts(units.totals((weight * influence)[:, None])) ** 2)
    return max(float(variance / (weight @ influence**2)), 1.0)


def alpha(table: Table, keys: np.ndarray, data_units: bool) -> Entry:
    """Return m / (m - 1) (1 - sum of variances / variance of the sum) for m keyed items.

    The interval is Feldt's: (1 - alpha) / (1 - estimate) is F(n - 1, (n - 1) (m - 1)). Under a
    design, n is the size of a simple sample that would be as precise.
    """
    used, n = np.flatnonzero(keys), float(table.n_obs)
    if (m := len(used)) < 2:
        return Entry(np.nan, "undefined: needs 2 items")
    if (table.is_count | table.is_skewed)[used].any():
        return Entry(np.nan, "undefined: the model is not of a sum of counts or skewed values")
    if table.moments is not None:
        covariance = table.moments.covariance[np.ix_(used, used)]
        variances = np.diag(covariance)
        weights = keys[used] / (1.0 if data_units else np.sqrt(variances))
        whole = weights @ covariance @ weights
    elif table.values is not None:
        values = table.values[:, used]
        if np.isnan(values).all(axis=0).any():
            return Entry(np.nan, "undefined: this group never saw some of the items")
        counts = table.weight @ ~np.isnan(values)
        centred = values - table.weight @ np.nan_to_num(values) / counts
        variances = table.weight @ np.nan_to_num(centred**2) / (counts - 1)
        weights = keys[used] / (1.0 if data_units else np.sqrt(variances))
        whole = _variance_of_sum(centred * weights, table.weight)
        n = max(counts.mean() / _design_effect(centred * weights, table), 2)
    else:
        return Entry(np.nan, "undefined: the fit holds no data")
    if not whole > 0:
        return Entry(np.nan, "undefined: some items share too few rows")
    estimate = m / (m - 1) * (1 - weights**2 @ variances / whole)
    ratios = fdtri(n - 1, (n - 1) * (m - 1), _QUANTILES)
    of = "codes" if table.is_ordinal[used].any() else "items"
    note = f"of the {'raw' if data_units else 'standardised'} {of}, with Feldt's interval"
    return Entry(1 - (1 - estimate) * ratios / ratios.mean(), note)
