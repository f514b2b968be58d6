"""Covariates whose type misleads: numbers that name categories, and categories that are amounts.

The items decide. Along an amount their means rise, fall or bend smoothly. Between batches they
jump about, since the batches' numbers could have been handed out in any order.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special
from scipy.optimize import isotonic_regression

from bayesfa.data.columns import number_in
from bayesfa.data.problems import Problem
from bayesfa.data.screening.related import standardised

# With fewer rows for each category than this, a column names the rows more than it sorts them.
ROWS_PER_LEVEL = 3
# Every category costs a column of numbers for each row, and parameters for each item.
MAX_LEVELS = 500
# Up to this many numbers are a usual set of categories, as months are.
_FEW = 12
# The share of real amounts that may be refused by chance.
_LEVEL = 0.001
# Jumps that hold less of the items' variance than this add under 0.01 to a correlation.
_MATERIAL = 0.01
# So many items, spread over the table, show a batch as well as all of them do.
_ITEMS = 200
# The highest degree of a smooth curve. It takes about three values to justify each degree.
_DEGREE = 4


def mistyped(
    rule: Mapping[str, Any], column: np.ndarray, values: np.ndarray, others: np.ndarray
) -> Problem | None:
    """Say whether a covariate may be of the other kind than its type says.

    `column` holds its numbers or, if `rule` has levels, each row's position among those. `values`
    are the items, and `others` the regressors that the model has beside it, with the constant.
    """
    name, keep = rule["column"], f"name the column in allow=[{rule['column']!r}]"
    if rule["levels"] is None:
        levels = np.unique(column)
        if not (_could_name(levels, len(column)) and _jumps(column, values, others)):
            return None
        remedy = (
            "The items' means jump about from one number to the next, and a number gets only one "
            "slope. If these are batches or other categories, use "
            f"table.astype({{{name!r}: 'category'}}). If one slope is what you want, {keep}."
        )
        detail = f"{len(levels)} values from {levels[0]:g} to {levels[-1]:g}"
        return Problem(name, "Numbers that behave like categories", remedy, detail)
    numbers = np.array([number_in(level) for level in rule["levels"]], dtype=float)
    amounts = np.sort(numbers[np.isfinite(numbers)])
    if len(amounts) <= max(_FEW, len(numbers) / 2):
        return None
    # Batches 1, 2, ... are declared as categories on purpose, whether or not they differ.
    if rule["role"] == "adjust_for" and _is_numbering(amounts):
        return None
    seen = np.isfinite(numbers[column])
    if _jumps(numbers[column[seen]], values[seen], others[seen]):
        return None
    words = [level for level, x in zip(rule["levels"], numbers, strict=True) if not np.isfinite(x)]
    remedy = (
        "Each number would get effects of its own. A value label in an SPSS or Stata file makes a "
        "column categorical. If it is an amount, "
        + f"replace {words} by numbers, and " * bool(words)
        + f"use table.astype({{{name!r}: float}}). If each number is a category, {keep}."
    )
    detail = f"{len(amounts)} values from {amounts[0]:g} to {amounts[-1]:g}"
    return Problem(name, "Categories that look like amounts", remedy, detail)


def _is_numbering(levels: np.ndarray) -> bool:
    return bool(levels[0] in (0, 1) and np.all(np.diff(levels) == 1))


def _could_name(levels: np.ndarray, n: int) -> bool:
    """Whether sorted values could be labels: whole, repeated, and either few or close together."""
    if not 2 < len(levels) <= min(n / ROWS_PER_LEVEL, MAX_LEVELS) or np.any(levels % 1):
        return False
    # The size of a school also has jumps, those between the schools, but it skips most numbers.
    return len(levels) <= _FEW or np.median(np.diff(levels)) == 1


def _jumps(column: np.ndarray, values: np.ndarray, others: np.ndarray) -> bool:
    """Whether the items' means by `column` clearly miss the curves that an amount would give."""
    levels, at = np.unique(column, return_inverse=True)
    values = values[:, :: -(-values.shape[1] // _ITEMS)]
    # A few values 1, 2, ... are as likely labels as not, so less speaks for an amount there.
    is_strict = len(levels) <= _FEW and _is_numbering(levels)
    degree = 1 if is_strict else min((len(levels) + 1) // 3, _DEGREE)
    trend = np.polynomial.legendre.legvander(2 * (levels - levels[0]) / np.ptp(levels) - 1, degree)
    net = _net_of(values, others, trend[at])
    share, chance = _lack_of_fit(net, at, trend, is_strict)
    if share <= _MATERIAL:
        return False
    # The factors' own sampling error is in every item's means, and can hide what the batches do.
    return min(chance, _lack_of_fit(_damped(net), at, trend, is_strict)[1]) < _LEVEL


def _damped(values: np.ndarray) -> np.ndarray:
    """Return the items with each principal component cut down to the size of an average one."""
    left, sizes, right = np.linalg.svd(standardised(values), full_matrices=False)
    return left * np.minimum(sizes, np.sqrt(np.mean(sizes**2))) @ right


def _lack_of_fit(
    net: np.ndarray, at: np.ndarray, trend: np.ndarray, is_strict: bool
) -> tuple[float, float]:
    """Return the share of variance in the jumps between the levels `at`, and its p-value.

    An item may follow the polynomial `trend` or a monotone curve, which if `is_strict` has one
    shape for all items. That leaves k - 2 degrees of freedom of k means. A curve of its own
    leaves at most k - (1 + 1/2 + ... + 1/k). The items' F ratios are pooled, and with
    correlations R they count as p^2 / sum(R^2) independent ones (Satterthwaite).
    """
    seen = ~np.isnan(net)
    counts, sums = np.zeros((2, len(trend), net.shape[1]))
    np.add.at(counts, at, seen)
    np.add.at(sums, at, np.nan_to_num(net))
    means = sums / np.maximum(counts, 1)
    within = np.nan_to_num(net - means[at])
    present, squares = np.count_nonzero(counts, axis=0), np.sum(within**2, axis=0)
    spare = counts.sum(axis=0) - present
    items = np.flatnonzero((present > 2) & (spare > 0) & (squares > 0))
    if len(items) == 0:
        return 0.0, 1.0
    means, counts = means[:, items], counts[:, items]
    present, squares, spare = present[items], squares[items], spare[items]
    shape = _common_shape(means / np.sqrt(squares), counts) if is_strict else None
    misfit = np.array([_misfit(m, n, trend, shape) for m, n in zip(means.T, counts.T, strict=True)])
    df = present - (2.0 if is_strict else special.digamma(present + 1) + np.euler_gamma)
    noise = squares / spare
    share = np.mean((misfit - df * noise) / (misfit + squares))
    unit = within[:, items] / np.sqrt(squares)
    independent = len(items) ** 2 / np.sum((unit.T @ unit) ** 2)
    ratio = np.sum(misfit / noise) / df.sum()
    chance = special.fdtrc(independent * df.mean(), independent * spare.mean(), ratio)
    return float(share), float(chance)


def _net_of(values: np.ndarray, others: np.ndarray, trend: np.ndarray) -> np.ndarray:
    """Remove from the items what `others` explain, beside the covariate's own `trend`."""
    seen = ~np.isnan(values)
    centred = values - np.nansum(values, axis=0) / np.maximum(seen.sum(axis=0), 1)
    if others.shape[1] == 1:
        return centred
    slopes = np.linalg.lstsq(np.column_stack([others, trend]), np.nan_to_num(centred))[0]
    return centred - others @ slopes[: others.shape[1]]


def _common_shape(means: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the monotone curve that is nearest to the first component of the items' means."""
    sizes = np.maximum(counts.mean(axis=1), 1)
    centred = means - np.sum(means * counts, axis=0) / counts.sum(axis=0)
    first = np.linalg.svd(centred * np.sqrt(counts), full_matrices=False)[0][:, 0] / np.sqrt(sizes)
    return _monotone(first, sizes)


def _monotone(means: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the better of the best rising and the best falling curve."""
    curves = (isotonic_regression(means, weights=counts, increasing=up).x for up in (True, False))
    return min(curves, key=lambda curve: counts @ (means - curve) ** 2)


def _misfit(
    means: np.ndarray, counts: np.ndarray, trend: np.ndarray, shape: np.ndarray | None
) -> float:
    """Return an item's sum of squares about `trend` or a monotone curve, whichever fits better."""
    bases = [trend] if shape is None else [trend, np.column_stack([np.ones(len(shape)), shape])]
    seen, root = counts > 0, np.sqrt(counts)
    curves = [(b @ np.linalg.lstsq(b * root[:, None], means * root)[0])[seen] for b in bases]
    if shape is None:
        curves.append(_monotone(means[seen], counts[seen]))
    return min(float(counts[seen] @ (means[seen] - curve) ** 2) for curve in curves)
