"""Columns that repeat others: copies, totals and means.

A total is known by its equal weights and by a residual that rounding explains. A high R-squared
only makes a column a candidate, because real measurements reach 0.9997.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

_SEARCH_ROWS = 4000
_WIDEST = 400
# Rows beyond the number of parts, without which a close fit is no evidence.
_SPARE_ROWS = 6
# Single precision, relative to the size of the values.
_PRECISION = 1e-6


@dataclass(frozen=True)
class Relation:
    """Column `head` is a constant plus one weight times a signed sum of the columns `parts`."""

    head: int
    parts: tuple[int, ...]
    kind: str


def find_copies(values: np.ndarray) -> list[Relation]:
    """Return the columns that are an earlier one, in any units or reversed.

    Standardised copies have the same projection on a random direction, so sorting finds them.
    """
    n, p = values.shape
    direction = np.random.default_rng(0).standard_normal(n) / np.sqrt(n)
    keys = np.array([abs(_standardised(column) @ direction) for column in values.T])
    copies: list[Relation] = []
    order = np.argsort(keys)
    for group in np.split(order, np.flatnonzero(np.diff(keys[order]) > 1e-9) + 1) if p else ():
        first, *others = sorted(group)
        for j in others:
            a, b = _standardised(values[:, first]), _standardised(values[:, j])
            is_close = min(np.abs(a - b).max(), np.abs(a + b).max()) < 1e-7
            if is_close and not _may_be_chance(values[:, [first, j]]):
                copies.append(Relation(j, (first,), "copy"))
    return copies


def _standardised(column: np.ndarray) -> np.ndarray:
    seen = ~np.isnan(column)
    centred = np.where(seen, column - column.mean(where=seen), 0.0)
    return centred / (np.sqrt(centred @ centred / seen.sum()) or 1.0)


def _may_be_chance(pair: np.ndarray) -> bool:
    """Whether two unequal columns share too few rows to call one a rescaling of the other."""
    is_equal = np.array_equal(pair[:, 0], pair[:, 1], equal_nan=True)
    return not is_equal and int(np.sum(~np.isnan(pair[:, 0]))) < 2 + _SPARE_ROWS


def find_totals(values: np.ndarray) -> list[Relation]:
    """Return the columns that are a total, a mean or a rounded copy of others."""
    n, p = values.shape
    if p < 2:
        return []
    sample = values[:: -(-n // _SEARCH_ROWS)]
    units = rounding_units(sample)
    found = _grand_totals(sample, units)
    views = [(values, sample)]
    has_gaps = np.isnan(sample).any()
    if has_gaps and np.count_nonzero(~np.isnan(sample).any(axis=1)) < 2 * p < len(sample):
        # A spreadsheet or pandas sums over gaps as though they were zeros.
        filled = np.nan_to_num(sample)
        views.append((filled, filled))
    for full, searched in views:
        for window in _windows(searched):
            # A regression on earlier columns sees each of several nested totals on its own.
            for order, on_all in ((window, False), (window[::-1], False), (window, True)):
                columns = order[~np.isin(order, [relation.head for relation in found])]
                found += _search(full, searched, units, columns, on_all)
    return found


def rounding_units(values: np.ndarray) -> np.ndarray:
    """Return the power of ten, at most 1, to which each column was rounded; 0 if it was not."""
    head = np.nan_to_num(values[:500])
    units = np.zeros(values.shape[1])
    for decimals in range(6, -1, -1):
        scaled = head * 10.0**decimals
        slack = np.minimum(2e-7 * np.abs(scaled), 0.01)
        units[np.all(np.abs(scaled - np.rint(scaled)) <= slack, axis=0)] = 10.0**-decimals
    return units


def _grand_totals(values: np.ndarray, units: np.ndarray) -> list[Relation]:
    """Find the total or mean of all other columns. This works with any shape and any gaps."""
    p = values.shape[1]
    if p < 3:
        return []
    seen = ~np.isnan(values)
    filled = np.where(seen, values, 0.0)
    total = filled.sum(axis=1, keepdims=True) - filled
    count = seen.sum(axis=1, keepdims=True) - seen
    usable = seen & (count > 0)
    highest, lowest = np.fmax.reduce(values), np.fmin.reduce(values)
    slack = units / 2 + _PRECISION * np.abs(filled).max(axis=0)
    # Coarse rounding is left to the search, which asks for more evidence.
    is_clear = (slack < 0.03 * (highest - lowest)) & (usable.sum(axis=0) >= _SPARE_ROWS)
    for kind, rebuilt in (("total", total), ("mean", total / np.maximum(count, 1))):
        error = np.where(usable, np.abs(filled - rebuilt), 0.0).max(axis=0)
        # Whole numbers add up exactly, so a small range is no obstacle.
        is_exact = (error <= 1e-9 * (highest - lowest)) & (usable.sum(axis=0) >= 20)
        for j in np.flatnonzero((is_clear & (error <= slack)) | is_exact):
            return [Relation(int(j), tuple(k for k in range(p) if k != j), kind)]
    return []


def _windows(values: np.ndarray) -> Iterator[np.ndarray]:
    """Yield sets of columns that are few enough for a regression on their complete rows.

    Where all columns are too many, each run of neighbours is joined by the table's first and last
    columns, which is where totals are put. The cost stays linear in the number of columns.
    """
    n, p = values.shape
    seen = ~np.isnan(values)
    complete = np.count_nonzero(seen.all(axis=1))
    if p <= _WIDEST and complete >= p + _SPARE_ROWS:
        yield np.arange(p)
        return
    widths = np.arange(1, _WIDEST + 1)
    width = int(np.sum(n * seen.mean() ** widths >= 1.5 * widths + _SPARE_ROWS))
    if width < 3:
        return
    ends = np.r_[: min(width // 10, p), max(p - width // 5, 0) : p]
    run = width - len(ends)
    for start in range(0, max(p - run // 2, 1), max(run // 2, 1)):
        yield np.union1d(np.arange(start, min(start + run, p)), ends)


def _search(
    values: np.ndarray, sample: np.ndarray, units: np.ndarray, columns: np.ndarray, on_all: bool
) -> list[Relation]:
    """Regress each of `columns` on those before it, or on all others, and test the close fits."""
    block = sample[:, columns]
    block = block[~np.isnan(block).any(axis=1)]
    n = len(block)
    if n < len(columns) + _SPARE_ROWS:
        return []
    varies = np.ptp(block, axis=0) > 0
    columns, block = columns[varies], block[:, varies]
    sd = block.std(axis=0)
    size = np.abs(block).max(axis=0) / sd
    block = (block - block.mean(axis=0)) / sd
    corr = block.T @ block / n
    found: list[Relation] = []
    while len(columns) > 1:
        weights, errors, residual = _regressions(corr, n, on_all)
        # Rounding to a unit leaves a residual SD of 0.29 units.
        rounding = 0.45 * units[columns] / sd + _PRECISION * size
        limit = np.minimum(np.sqrt(rounding**2 + weights**2 @ rounding**2), 0.06) + 1e-4
        if sample.shape[1] <= _WIDEST:
            # Among thousands of ratings, too many would be candidates for a coarse mean.
            limit = np.maximum(limit, np.minimum(rounding, 0.55))
        spent = None
        for j in np.flatnonzero(residual < limit):
            raw = weights[j] * sd[j] / sd
            parts = _support(raw, np.abs(weights[j]) / errors[j])
            relation = _match(values, sample, units, columns[j], columns[parts], raw[parts])
            if relation is not None:
                found.append(relation)
                spent = np.flatnonzero(columns == relation.head)[0]
                break
            if residual[j] < 1e-4 and not on_all:
                # An exact fit of another kind would blur the regressions that follow.
                spent = j
                break
        if spent is None:
            break
        keep = np.arange(len(columns)) != spent
        columns, sd, size, corr = columns[keep], sd[keep], size[keep], corr[np.ix_(keep, keep)]
    return found


def _regressions(
    corr: np.ndarray, n: int, on_all: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's weights (as a row), their standard errors and the residual SDs.

    With R = CC', row j of C^-1 is the residual of column j on the earlier ones, over its SD.
    Row j of R^-1 is the residual on all others, over its variance.
    """
    p = len(corr)
    inverse = linalg.lapack.dtrtri(np.linalg.cholesky(corr + 1e-11 * np.eye(p)), lower=1)[0]
    if on_all:
        rows = inverse.T @ inverse
        diagonal = np.diag(rows)
        inflation = np.abs(diagonal - rows**2 / diagonal[:, None])
        variance, used = 1 / diagonal, np.full(p, p)
    else:
        rows = inverse
        inflation = np.cumsum(inverse**2, axis=0) - inverse**2
        variance, used = np.diag(inverse) ** -2.0, np.arange(1, p + 1)
    weights = np.eye(p) - rows / np.diag(rows)[:, None]
    variance = variance * n / (n - used)
    errors = np.sqrt(np.maximum(inflation, 1.0) * variance[:, None] / n)
    return weights, errors, np.sqrt(variance)


def _support(weights: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Return the positions of the weights that are neither noise nor negligible."""
    size = np.abs(weights)
    clear = t > max(2.0, min(4.0, 0.3 * t.max()))
    if not clear.any():
        return np.flatnonzero(clear)
    return np.flatnonzero((t > 1.5) & (size > 0.4 * np.median(size[clear])))


def _match(
    values: np.ndarray,
    sample: np.ndarray,
    units: np.ndarray,
    column: int,
    parts: np.ndarray,
    weights: np.ndarray,
) -> Relation | None:
    """Test whether ``column = weights @ parts`` is a total or a mean, solved for any member."""
    if len(parts) == 0:
        return None
    members, coefficients = np.append(parts, column), np.append(weights, -1.0)
    size, sign = np.abs(coefficients), np.sign(coefficients)
    heads: list[int | np.integer]
    if len(parts) == 1:
        heads = [members.argmax()]
    elif size.max() > 1.1 * size.min():
        heads = [len(parts), np.abs(np.log(size / np.median(size))).argmax()]
    elif abs(sign.sum()) == len(members):
        heads = [members.argmax()]
    elif abs(sign.sum()) == len(members) - 2:
        heads = [np.flatnonzero(sign != np.sign(sign.sum()))[0]]
    else:
        heads = [np.nanvar(sample[:, members], axis=0).argmax()]
    for head in dict.fromkeys(heads):
        others = np.flatnonzero(np.arange(len(members)) != head)
        others = others[np.argsort(members[others])]
        signs = -sign[others] * sign[head]
        chosen = np.append(members[others], members[head])
        kind = _equal_weights(sample[:, chosen], signs, units[chosen])
        if kind and _equal_weights(values[:, chosen], signs, units[chosen]):
            return Relation(int(members[head]), tuple(members[others].tolist()), kind)
    return None


def _equal_weights(block: np.ndarray, signs: np.ndarray, units: np.ndarray) -> str | None:
    """Name the way in which the last column follows from the signed sum of the others, if any."""
    block = block[~np.isnan(block).any(axis=1)]
    n, count = len(block), len(signs)
    head, total = block[:, -1], block[:, :-1] @ signs
    if n < count + _SPARE_ROWS or total.var() == 0:
        return None
    sd = head.std()
    slope = np.mean((head - head.mean()) * (total - total.mean())) / total.var()
    for kind, weight in (("total", 1.0), ("mean", 1 / count), ("total", slope)):
        spread = np.ptp(head - weight * total)
        noise = _PRECISION * (np.abs(head).max() + abs(weight) * np.abs(total).max())
        rounding = units[-1] + abs(weight) * min(units[:-1].sum(), 3 * np.linalg.norm(units[:-1]))
        allowed = 1.2 * rounding + noise
        if count == 1:
            if spread <= min(allowed, 0.04 * sd):
                return "copy"
            continue
        # A mean of ratings, rounded to a rating, is so coarse that it takes many rows to show.
        is_coarse = kind == "mean" and count > 2 and n >= 50 and len(np.unique(head)) > 3
        if spread <= min(allowed, 0.2 * sd) or (
            spread <= units[-1] + noise and (is_coarse or (n >= 20 and units[-1] < 0.5 * sd))
        ):
            return "complement" if np.all(signs * weight < 0) else kind
    return None
