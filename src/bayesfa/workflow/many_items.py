"""Reading the factors of a table with too many items to print."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.credible import interval_probability
from bayesfa.core.estimates import describe, in_data_units
from bayesfa.core.options import whole_number
from bayesfa.diagnostics.aligned import AlignedFit
from bayesfa.fits.draws import Draws


def _with_factors(fit: xr.DataTree, *, needs_noise: bool = True) -> AlignedFit:
    if not (aligned := AlignedFit(fit, needs_noise=needs_noise)).k:
        raise ValueError("This fit has no common factors, so there are none to describe.")
    return aligned


def top_items(fit: xr.DataTree, n: int = 10, *, ci_prob: float | None = None) -> pd.DataFrame:
    """List the items with the largest loadings on each factor, and how sure each is.

    Parameters
    ----------
    fit : xarray.DataTree
        From `align`. Draws from `sample` get the default rotation.
    n : int
        Items for each factor, chosen by the size of their mean standardised loading.
    ci_prob : float, optional
        Probability of the equal-tailed intervals.
        By default ArviZ's ``rcParams["stats.ci_prob"]``, which starts at 0.89.

    Returns
    -------
    pandas.DataFrame
        By factor and item: the loading's ``mean``, ``sd``, ``lower`` and ``upper``, and three
        probabilities. ``sign`` is that the loading has the sign of its mean, ``inclusion`` that
        it is not exactly zero, and ``in_top`` that it is among the factor's `n` largest.
        ``inclusion`` is 1 unless the model is sparse and unrotated.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), n_factors=3)
    >>> fit = bfa.align(bfa.sample(model, draws=250, random_seed=1, progressbar=False), "oblimin")
    >>> sorted(bfa.top_items(fit, 3).loc["F1"].index)
    ['x4', 'x5', 'x6']
    """
    ci_prob, n = interval_probability(ci_prob), whole_number(n, "n", 1)
    aligned, tables = _with_factors(fit, needs_noise=False), {}
    for column, factor in enumerate(aligned.factors):
        means, draws = aligned.means[:, column], aligned.draws.loadings[..., column]
        top = aligned.largest(column, n)
        chosen, cut = draws[:, top], np.partition(np.abs(draws), -len(top))[:, [-len(top)]]
        tables[factor] = describe(chosen, aligned.draws.items[top], ci_prob).assign(
            sign=np.mean(chosen * means[top] > 0, axis=0),
            inclusion=np.mean(chosen != 0, axis=0),
            in_top=np.mean((np.abs(chosen) >= cut) & (chosen != 0), axis=0),
        )
    return pd.concat(tables, names=["factor", "item"])


def row_mean_correlation(
    fit: xr.DataTree, *, units: str = "data", ci_prob: float | None = None
) -> pd.DataFrame:
    """Return each factor's correlation with the mean of a row's items, under the model.

    A value near 1 or -1 marks a factor that is only the overall level of a row, such as an
    array's brightness, the market's return, or a person's habit of agreeing.

    Parameters
    ----------
    fit : xarray.DataTree
        From `align`. Draws from `sample` get the default rotation.
    units : {"data", "standardised"}
        Whether the mean is of the items as given, or standardised. An ordinal item stands for
        its latent response, a count for its log rate, and a skewed item for its normal response.
    ci_prob : float, optional
        Probability of the equal-tailed intervals.
        By default ArviZ's ``rcParams["stats.ci_prob"]``, which starts at 0.89.

    Returns
    -------
    pandas.DataFrame
        ``mean``, ``sd``, ``lower`` and ``upper`` by factor.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), n_factors=1)
    >>> fit = bfa.sample(model, draws=250, random_seed=1, progressbar=False)
    >>> bfa.row_mean_correlation(fit)["mean"].round(1).tolist()
    [0.9]
    """
    ci_prob, in_units = interval_probability(ci_prob), in_data_units(units)
    aligned = _with_factors(fit)

    def correlations(draws: Draws) -> np.ndarray:
        weights = draws.item_sd if in_units else np.ones_like(draws.item_sd)
        columns, noise = draws.standardised()
        variance = np.sum(np.vecmat(weights, columns) ** 2, axis=1) + np.vecdot(weights**2, noise)
        return np.vecmat(weights, draws.structure()[..., : aligned.k]) / np.sqrt(variance)[:, None]

    values = np.concatenate([correlations(some) for some in aligned.draws.pieces()])
    return describe(values, aligned.factors, ci_prob)
