"""Columns that repeat others: copies, totals, means and the last part of a composition.

A total is known by its equal weights and by a residual that rounding explains. A high R-squared
only makes a column a candidate, because real measurements reach 0.9997.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, special

from bayesfa.data.screening.related import standardised

_WIDEST = 400
# Rows beyond the number of parts, without which a close fit is no evidence.
_SPARE_ROWS = 6
# Single precision, relative to the size of the values.
_PRECISION = 1e-6
# For the position of a column, the words for what it is and the positions of its parts.
Relations = dict[int, tuple[str, np.ndarray]]
REST = "the rest of a whole, beside"


def find_relations(values: np.ndarray) -> Relations:
    """Return the columns that are a copy, total or mean of others, up to rounding."""
    n, p = values.shape
    found = _copies(values)
    units = np.zeros(p)
    for decimals in range(6, -1, -1):
        scaled = np.nan_to_num(values[:500]) * 10.0**decimals
        is_whole = np.abs(scaled - np.rint(scaled)) <= np.minimum(2e-7 * np.abs(scaled), 0.01)
        units[is_whole.all(axis=0)] = 10.0**-decimals
    if not found and _is_closed(values, units):
        return {p - 1: (REST, np.arange(p - 1))}
    found |= _grand_total(values, units)
    # A spreadsheet or pandas sums over gaps as though they were zeros.
    is_sparse = np.count_nonzero(~np.isnan(values).any(axis=1)) < 2 * p < n
    for view in (values, np.nan_to_num(values))[: 1 + is_sparse]:
        for window in _windows(view):
            # A regression on earlier columns sees each of several nested totals on its own.
            for order, on_all in ((window, False), (window[::-1], False), (window, True)):
                found |= _search(view, units, order[~np.isin(order, list(found))], on_all)
    return {j: relation for j, relation in found.items() if _is_telling(values[:, j], p)}


def _is_telling(column: np.ndarray, p: int) -> bool:
    """Whether a column has too many arrangements to equal another by chance, as rare answers do."""
    counts = np.unique(column[~np.isnan(column)], return_counts=True)[1]
    arrangements = special.gammaln(counts.sum() + 1) - special.gammaln(counts + 1).sum()
    # Related items agree far more often than shuffled ones, hence the half.
    return len(counts) > 5 or arrangements / 2 > np.log(100 * p**2)


def _copies(values: np.ndarray) -> Relations:
    """Sort the columns by their projection on a random direction, which copies share."""
    z = standardised(values)
    keys = np.abs(np.random.default_rng(0).standard_normal(len(z)) @ z)
    order = np.argsort(keys)
    groups = map(np.sort, np.split(order, np.flatnonzero(np.diff(keys[order]) > 1e-8) + 1))
    return {
        int(j): ("a copy of", group[:1])
        for group in groups
        for j in group[1:]
        if abs(z[:, j] @ z[:, group[0]]) > (1 - 1e-12) * (z[:, j] @ z[:, j]) > 0
    }


def _is_closed(values: np.ndarray, units: np.ndarray) -> bool:
    """Whether all columns are shares of one whole. Thousands of shares hardly bind each other."""
    complete = values[~np.isnan(values).any(axis=1)]
    if len(complete) < _SPARE_ROWS or len(units) > _WIDEST or complete.min() < 0:
        return False
    totals = complete.sum(axis=1)
    rounding = 3 * np.linalg.norm(units) + _PRECISION * totals.max()
    # Unrelated columns would give the totals an SD of the root of their summed variances.
    return bool(np.ptp(totals) < min(rounding, 0.25 * np.sqrt(complete.var(axis=0).sum())))


def _grand_total(values: np.ndarray, units: np.ndarray) -> Relations:
    """Find the total or mean of all other columns. This works with any shape and any gaps."""
    seen, filled = ~np.isnan(values), np.nan_to_num(values)
    total, count = filled.sum(axis=1)[:, None] - filled, seen.sum(axis=1)[:, None] - seen
    usable = seen & (count > 1)
    span = np.fmax.reduce(values) - np.fmin.reduce(values)
    slack = units / 2 + _PRECISION * np.abs(filled).max(axis=0)
    # Coarse rounding is left to the search, which asks for more evidence.
    slack = np.where(slack < 0.03 * span, slack, 1e-9 * span)
    for kind, rebuilt in (("the total of", total), ("the mean of", total / np.maximum(count, 1))):
        error = np.where(usable, np.abs(filled - rebuilt), 0.0).max(axis=0)
        for j in np.flatnonzero((error <= slack) & (usable.sum(axis=0) >= _SPARE_ROWS)):
            return {int(j): (kind, np.delete(np.arange(len(units)), j))}
    return {}


def _windows(values: np.ndarray) -> Iterator[np.ndarray]:
    """Yield runs of columns few enough for a regression, each with the table's two ends."""
    (n, p), seen = values.shape, ~np.isnan(values)
    widths = np.arange(1, _WIDEST + 1)
    width = int(np.sum(n * seen.mean() ** widths >= 1.5 * widths + _SPARE_ROWS))
    if p <= _WIDEST and np.count_nonzero(seen.all(axis=1)) >= p + _SPARE_ROWS:
        yield np.arange(p)
    elif width >= 3:
        ends = np.r_[: min(width // 10, p), max(p - width // 5, 0) : p]
        run = width - len(ends)
        for start in range(0, max(p - run // 2, 1), run // 2):
            yield np.union1d(np.arange(start, min(start + run, p)), ends)


def _search(values: np.ndarray, units: np.ndarray, columns: np.ndarray, on_all: bool) -> Relations:
    """Regress each of `columns` on those before it, or on all others, and test the close fits."""
    block = values[:, columns]
    block = block[~np.isnan(block).any(axis=1)]
    n, p = block.shape
    if p < 2 or n < p + _SPARE_ROWS:
        return {}
    sd = np.where(np.ptp(block, axis=0) > 0, block.std(axis=0), np.inf)
    z = (block - block.mean(axis=0)) / sd
    # With R = CC', row j of C^-1 is the residual of column j on the earlier ones, over its SD.
    corr = z.T @ z / n + np.diag(np.isinf(sd) + 1e-11)
    inverse = linalg.lapack.dtrtri(np.linalg.cholesky(corr), lower=1)[0]
    rows = inverse.T @ inverse if on_all else inverse
    weights = np.eye(p) - rows / np.diag(rows)[:, None]
    spare = n - (p if on_all else np.arange(1, p + 1))
    residual = np.diag(rows) ** (-0.5 if on_all else -1.0) * np.sqrt(n / spare)
    # Rounding to a unit leaves a residual SD of 0.29 units.
    rounding = (0.45 * units[columns] + _PRECISION * np.abs(block).max(axis=0)) / sd
    limit = np.minimum(np.sqrt(rounding**2 + weights**2 @ rounding**2), 0.06) + 1e-4
    # Among thousands of ratings, too many would be candidates for a coarse mean.
    limit = np.maximum(limit, np.minimum(rounding, 0.55) * (values.shape[1] <= _WIDEST))
    for j in np.flatnonzero(residual < limit):
        raw, t = weights[j] * sd[j] / sd, np.abs(weights[j]) * np.sqrt(spare).min() / residual[j]
        typical = np.median(np.abs(raw[t >= 0.5 * t.max()]))
        parts = np.flatnonzero((t > 1.5) & (np.abs(raw) > 0.4 * typical))
        found = _match(values, units, columns[np.append(parts, j)], np.append(raw[parts], -1.0))
        # An exact fit of any kind would blur the regressions that follow.
        if found or (residual[j] < 1e-4 and not on_all):
            rest = columns[~np.isin(columns, list(found) or columns[j])]
            return found | _search(values, units, rest, on_all)
    return {}


def _match(
    values: np.ndarray, units: np.ndarray, members: np.ndarray, weights: np.ndarray
) -> Relations:
    """Test whether ``weights @ members = constant`` makes one member a total or a mean."""
    block = values[:, members]
    block, count = block[~np.isnan(block).any(axis=1)], len(members) - 1
    size, sign = np.abs(weights), np.sign(weights)
    if count == 1 or abs(sign.sum()) > count:
        j = members.argmax()
    elif size.max() > 1.3 * size.min():
        j = np.abs(np.log(size / np.median(size))).argmax()
    else:
        j = (sign * sign.sum()).argmin() if abs(sign.sum()) == count - 1 else block.var(0).argmax()
    others = np.arange(count + 1) != j
    head, total = block[:, j], block[:, others] @ (-sign[j] * sign[others])
    if total.var() == 0:
        return {}
    n, sd, unit, steps = len(head), head.std(), units[members[j]], units[members[others]]
    slope = np.cov(head, total)[0, 1] / total.var(ddof=1)
    for kind, weight in (("the total of", 1), ("the mean of", 1 / count), ("the total of", slope)):
        noise = _PRECISION * (np.abs(head).max() + abs(weight) * np.abs(total).max())
        rounding = unit + abs(weight) * min(steps.sum(), 3 * np.linalg.norm(steps))
        allowed = min(1.2 * rounding + noise, (0.04 if count == 1 else 0.2) * sd)
        # A mean of ratings, rounded to a rating, is so coarse that it takes many rows to show.
        is_coarse = weight == 1 / count and count > 2 and n >= 100 and len(np.unique(head)) > 3
        if count > 1 and (is_coarse or (n >= 20 and unit < 0.5 * sd)):
            allowed = max(allowed, unit + noise)
        if np.ptp(head - weight * total) <= allowed:
            if abs(sign.sum()) > count:
                kind = REST if weight == 1 else f"a constant minus {kind}"
            return {
                int(members[j]): ("a copy of" if count == 1 else kind, np.sort(members[others]))
            }
    return {}
