"""`by_cell`: a fit's predictions of single cells, for ArviZ's leave-one-out checks."""

from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from bayesfa.comparison.row_densities import thinned
from bayesfa.core.options import whole_number
from bayesfa.core.saved import OBSERVED, groups_of, table_of
from bayesfa.core.views import refuse_levels
from bayesfa.data.labels import chosen_items
from bayesfa.fits.draws import Draws
from bayesfa.fits.unadjusted import own_posterior
from bayesfa.models.spec import require_posterior
from bayesfa.numerics.given_items import given_the_rest
from bayesfa.numerics.low_rank import log_density

# Draws times cells. Their two arrays then take 800 MB, and ArviZ copies them.
_MOST_VALUES = 50_000_000


def by_cell(
    fit: xr.DataTree,
    *,
    items: Sequence[Hashable] | None = None,
    max_draws: int = 1000,
    random_seed: int | np.random.Generator | None = 0,
) -> xr.DataTree:
    """Predict each observed cell from the rest of its row, for `arviz.plot_loo_pit`.

    A fit's own log-likelihood is by row, so ArviZ cannot set it beside single values. Here it is
    by cell, and so leaves out one cell at a time. Compare models with `loo`, not with this.

    Parameters
    ----------
    fit : xarray.DataTree
        Aligned or not. It must hold its rows.
    items : list, optional
        The items whose cells are predicted, from all the other items. By default all.
    max_draws : int, default 1000
        Most posterior draws to use.
    random_seed : int, Generator or None, default 0
        Seed of the predictive draws.

    Returns
    -------
    xarray.DataTree
        The thinned ``posterior``, and ``x`` in ``observed_data``, ``log_likelihood`` and
        ``posterior_predictive``. Its dimension ``cell`` has the coordinates ``obs`` and ``item``.

    Raises
    ------
    ValueError
        With ordinal or skewed items, counts, groups, regressors or rows that do not count once
        each, or over 50 million draws times cells.

    Examples
    --------
    >>> import arviz as az
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), n_factors=3)
    >>> fit = bfa.sample(model, draws=250, random_seed=1, progressbar=False)
    >>> az.loo_pit(bfa.by_cell(fit, items=["x1", "x2"]))["x"].shape
    (602,)
    """
    refuse_levels(fit, "by_cell", "a cluster's cells have one density together. Use loo.")
    table, rng = table_of(fit), np.random.default_rng(random_seed)
    values = table.require_rows("by_cell")
    require_posterior(fit, "by_cell")
    if table.group is not None or table.regressors is not None:
        raise ValueError(
            "by_cell needs one mean for all rows, and this model has groups, covariates or "
            "adjust_for=. Check this fit with residuals, or with predictive plots."
        )
    if table.has_links:
        raise ValueError(
            "by_cell needs items that are normal as they stand, and this model has counts or "
            "skewed items. Check this fit with residuals, or with predictive plots."
        )
    if table.categories:
        raise ValueError(
            "by_cell needs continuous items, as beside an ordinal one a cell's prediction has no "
            "closed form. Check this fit with residuals, or with predictive plots."
        )
    if table.power is not None:
        raise ValueError(
            "by_cell needs rows that count once each, and this model weighs them, or counts "
            "dependent rows as fewer. Check this fit with residuals, or with predictive plots."
        )
    seen = ~np.isnan(values)
    at = np.nonzero(seen & chosen_items(table.items, True if items is None else items, "items"))
    fit = thinned(own_posterior(fit), len(values), whole_number(max_draws, "max_draws", 1))
    draws, posterior, n = Draws.of(fit), groups_of(fit)["posterior"], len(at[0])
    if not 0 < len(draws) * n <= _MOST_VALUES:
        raise ValueError(
            f"by_cell takes 1 to {_MOST_VALUES:,} draws times cells, and has {len(draws)} draws "
            f"of {n} cells. Name a few items in items=[...], or lower max_draws."
        )
    observed, others = values[at], seen.sum(axis=1)[at[0]] - 1
    logs, predicted = np.empty((2, len(draws), n))
    for d, (mean, loadings, noise, _, nu, *_) in enumerate(draws.each()):
        residuals, variances, distances = given_the_rest(values - mean, loadings, noise)
        residual, variance, dof = residuals[at], np.broadcast_to(variances, seen.shape)[at], None
        if nu is not None:
            # Given m other cells at distance d: nu + m degrees of freedom, scaled by nu + d.
            dof = nu + others
            variance = (variance * (nu + distances[at[0]]) - residual**2) / dof
        logs[d] = log_density(residual**2 / variance, np.log(variance), 1, dof)
        errors = rng.standard_normal(n) if dof is None else rng.standard_t(dof)
        predicted[d] = observed - residual + np.sqrt(variance) * errors

    cells = {"obs": ("cell", table.obs[at[0]]), "item": ("cell", table.items[at[1]])}
    groups = {"observed_data": xr.Dataset({OBSERVED: ("cell", observed)}, cells)}
    coords = {dim: posterior[dim].to_numpy() for dim in ("chain", "draw")}
    for name, array in {"log_likelihood": logs, "posterior_predictive": predicted}.items():
        by_chain = array.reshape(posterior.sizes["chain"], -1, n)
        groups[name] = xr.Dataset({OBSERVED: ((*coords, "cell"), by_chain)}, coords | cells)
    return xr.DataTree.from_dict(groups | {"posterior": posterior})
