"""`congruence`: how alike the factors of two fits are."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.optimize import linear_sum_assignment

from bayesfa.core import saved as tree
from bayesfa.core.credible import interval_probability
from bayesfa.rotation.matching import tucker
from bayesfa.rotation.matrix import Rotation, checked_matrix
from bayesfa.rotation.methods import factor_labels
from bayesfa.rotation.targets import item_positions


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
        loadings. Labelled items may be in any order. The number of factors may differ.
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
    second, other_items, other_factors = (
        _factors_of(other) if isinstance(other, xr.DataTree) else _columns_of(other, items)
    )
    if not items.equals(other_items):
        second = second[:, item_positions(other_items, items, "The second set of loadings")]
    of_means = tucker(first.mean(axis=0), second.mean(axis=0))
    rows, columns = linear_sum_assignment(np.abs(of_means), maximize=True)
    sign = np.where(of_means[rows, columns] < 0, -1, 1)

    if len(second) > 1 and not _same_draws(fit, other):
        # Two runs with one seed share their random numbers, and must not be paired in step.
        n_pairs = min(len(first), len(second))
        first, second = _spread(first, n_pairs), _spread(second, n_pairs)[::-1]
    values = tucker(first, second)[:, rows, columns] * sign
    lower, upper = np.quantile(values, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=0)
    table = {
        "match": other_factors[columns],
        "sign": pd.array(sign, dtype="Int64"),
        "mean": values.mean(axis=0),
        "lower": lower,
        "upper": upper,
        "of_means": of_means[rows, columns] * sign,
    }
    return pd.DataFrame(table, index=factors[rows]).reindex(factors)


def _factors_of(fit: xr.DataTree) -> tuple[np.ndarray, pd.Index, pd.Index]:
    """Return the draws, items and names of an aligned fit's common factors."""
    if not tree.settings_of(fit).get("rotation"):
        raise ValueError(
            "congruence needs aligned fits, since raw draws have an arbitrary rotation. "
            "Call bayesfa.align on each first."
        )
    loadings, factors = tree.stacked(fit, "loadings"), fit["posterior"]["factor"].to_index()
    if "kind" in fit["alignment"]:
        common = (fit["alignment"]["kind"] == "common").to_numpy()
        loadings, factors = loadings[:, :, common], factors[common]
    return loadings, fit["posterior"]["item"].to_index(), factors


def _columns_of(loadings: Any, items: pd.Index) -> tuple[np.ndarray, pd.Index, pd.Index]:
    """Return one matrix as a single draw, with its items and factor names."""
    matrix, frame = checked_matrix(
        loadings.loadings if isinstance(loadings, Rotation) else loadings
    )
    if frame is not None:
        return matrix[None], frame.index, frame.columns
    p, k = matrix.shape
    if p != len(items):
        raise ValueError(f"The matrix has {p} rows. It needs one for each of {len(items)} items.")
    return matrix[None], items, pd.Index(factor_labels(None, k, k))


def _same_draws(fit: xr.DataTree, other: xr.DataTree) -> bool:
    return np.array_equal(tree.stacked(fit, "uniqueness"), tree.stacked(other, "uniqueness"))


def _spread(draws: np.ndarray, n: int) -> np.ndarray:
    """Return `n` evenly spaced draws."""
    return draws if len(draws) == n else draws[np.arange(n) * len(draws) // n]
