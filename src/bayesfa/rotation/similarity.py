"""`congruence`: how alike the factors of two fits are."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.optimize import linear_sum_assignment

from bayesfa.core.credible import interval_probability
from bayesfa.core.saved import groups_of, settings_of, shown_level, stacked, whole_table_of
from bayesfa.core.views import require_one_group
from bayesfa.numerics.pieces import thinned
from bayesfa.rotation.matching import tucker
from bayesfa.rotation.matrix import Rotation, checked_matrix
from bayesfa.rotation.methods import factor_labels
from bayesfa.rotation.targets import item_positions

# What a rotation may change by rounding.
_ROUNDING = 1e-8


def congruence(fit: xr.DataTree, other: Any, *, ci_prob: float | None = None) -> pd.DataFrame:
    """Match the factors of two fits, and give Tucker's coefficient for each pair.

    The coefficient of two columns of loadings x and y is x'y / sqrt(x'x y'y). Factors are paired
    one to one, by the mean loadings. Of a buffet fit only the common factors take part, and a
    factor that is absent from a draw counts as 0 there.

    Parameters
    ----------
    fit : xarray.DataTree
        A fit from `align`.
    other : xarray.DataTree, DataFrame, array or Rotation
        Another aligned fit of the same items, or one item by factor matrix, such as published
        loadings. Labelled items may be in any order. The number of factors may differ. Two
        levels from `select_level` are compared on the items that vary at both.
    ci_prob : float, optional
        Probability of the equal-tailed interval.
        By default ArviZ's ``rcParams["stats.ci_prob"]``, which starts at 0.89.

    Returns
    -------
    pandas.DataFrame
        A row for each factor of `fit`: its ``match`` in `other`, the ``sign`` that the match
        needs, the coefficient's posterior ``mean``, ``lower`` and ``upper`` bounds, and
        ``of_means``, the coefficient of the two posterior means. The last is the figure that
        classical software reports. It is usually the highest, as it leaves out the uncertainty.
        A factor that is left without a partner has missing values.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), n_factors=3)
    >>> draws = bfa.sample(model, draws=250, random_seed=1, progressbar=False)
    >>> table = bfa.congruence(bfa.align(draws, "oblimin"), bfa.align(draws, "varimax"))
    >>> bool((table["mean"] > 0.9).all())
    True
    """
    ci_prob = interval_probability(ci_prob)
    first, items, factors = _factors_of(fit)
    second, other_items, other_factors = read_loadings(other, items)
    if _are_levels_of_one_table(fit, other):
        # An item may vary at one level only.
        is_shared = items.isin(other_items)
        first, items = first[:, is_shared], items[is_shared]
        second = second[:, other_items.get_indexer(items)]
    elif not items.equals(other_items):
        second = second[:, item_positions(other_items, items, "The second set of loadings")]
    rows, columns, of_means = pair_factors(first.mean(axis=0), second.mean(axis=0))
    sign = np.where(of_means < 0, -1, 1)

    if len(second) > 1 and not _same_draws(fit, other):
        # Two runs with one seed share their random numbers, and must not be paired in step.
        n_pairs = min(len(first), len(second))
        first, second = thinned(first, n_pairs), thinned(second, n_pairs)[::-1]
    values = tucker(first, second)[:, rows, columns] * sign
    lower, upper = np.quantile(values, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=0)
    table = {
        "match": other_factors[columns],
        "sign": pd.array(sign, dtype="Int64"),
        "mean": values.mean(axis=0),
        "lower": lower,
        "upper": upper,
        "of_means": of_means * sign,
    }
    return pd.DataFrame(table, index=factors[rows]).reindex(factors)


def pair_factors(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, ...]:
    """Pair the columns of two matrices one to one. Return their positions and coefficients."""
    coefficients = tucker(first, second)
    rows, columns = linear_sum_assignment(np.abs(coefficients), maximize=True)
    return rows, columns, coefficients[rows, columns]


def _factors_of(fit: xr.DataTree) -> tuple[np.ndarray, pd.Index, pd.Index]:
    """Return the draws, items and names of an aligned fit's common factors."""
    if not settings_of(fit).get("rotation"):
        raise ValueError(
            "Comparing factors needs aligned fits, since raw draws have an arbitrary rotation. "
            "Call bayesfa.align on each first."
        )
    require_one_group(fit)
    groups = groups_of(fit)
    labels, kind = groups["posterior"].indexes, groups.get("alignment", xr.Dataset()).get("kind")
    common = slice(None if kind is None else int((kind == "common").sum()))
    return stacked(fit, "loadings")[:, :, common], labels["item"], labels["factor"][common]


def read_loadings(loadings: Any, items: pd.Index) -> tuple[np.ndarray, pd.Index, pd.Index]:
    """Return the draws, items and factor names of an aligned fit, or of one matrix as one draw."""
    if isinstance(loadings, xr.DataTree):
        return _factors_of(loadings)
    matrix, frame = checked_matrix(
        loadings.loadings if isinstance(loadings, Rotation) else loadings
    )
    if frame is not None:
        return matrix[None], frame.index, frame.columns
    p, k = matrix.shape
    if p != len(items):
        raise ValueError(f"The matrix has {p} rows. It needs one for each of {len(items)} items.")
    return matrix[None], items, pd.Index(factor_labels(None, k, k))


def _are_levels_of_one_table(fit: xr.DataTree, other: Any) -> bool:
    if not (isinstance(other, xr.DataTree) and shown_level(fit) and shown_level(other)):
        return False
    return set(whole_table_of(fit).items) == set(whole_table_of(other).items)


def _same_draws(*fits: xr.DataTree) -> bool:
    """Whether two fits agree in every draw's total common variance, which no rotation changes."""
    first, second = (stacked(fit, "variance_explained").sum(axis=1) for fit in fits)
    return len(first) == len(second) and np.allclose(first, second, rtol=_ROUNDING, atol=0)
