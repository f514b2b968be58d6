"""What a fit implies for the items: their covariance, and the density of new rows."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import psutil
import xarray as xr

from bayesfa.comparison.refits import score
from bayesfa.core.estimates import in_data_units
from bayesfa.core.interrupts import interruptible
from bayesfa.core.levels import LEVELS
from bayesfa.core.options import true_or_false
from bayesfa.core.saved import groups_of, table_of, whole_table_of
from bayesfa.core.views import each_group, group_labels, refuse_levels
from bayesfa.data import find_items
from bayesfa.fits.draws import Draws
from bayesfa.fits.level_views import each_level
from bayesfa.fits.unadjusted import own_posterior
from bayesfa.numerics.pieces import chunks
from bayesfa.scores.conditioning import rows_to_read


def _inverse(columns: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return (C C' + diag(d))^-1 by Woodbury's identity, whose cost is linear in the entries."""
    weighted = columns / noise[..., None]
    inner = np.eye(columns.shape[2]) + columns.mT @ weighted
    inverse, at = -weighted @ np.linalg.solve(inner, weighted.mT), np.arange(noise.shape[1])
    inverse[:, at, at] += 1 / noise
    return inverse


def _scales(fit: xr.DataTree) -> dict[str, str]:
    if not table_of(fit).has_links:
        return {}
    return {"scale": "Counts stand for their log rates, and skewed items for normal responses."}


def implied_covariance(
    fit: xr.DataTree,
    *,
    units: str = "data",
    precision: bool = False,
    items: Sequence[Hashable] | None = None,
) -> xr.DataArray:
    """Return the draws of the items' covariance matrix under the model, or of its inverse.

    Groups add a dimension ``group``. The covariance includes what covariates add through the
    factors, and leaves out all direct effects, such as those of ``adjust_for=``.

    Parameters
    ----------
    fit : xarray.DataTree
        Aligned or not. No rotation changes the result.
    units : {"data", "standardised"}
        "standardised" gives correlations. An ordinal item stands for its latent response, whose
        SD is 1. A count stands for its log rate, and a skewed item for its normal response.
    precision : bool
        Whether to invert each draw's matrix.
    items : list, optional
        The items to keep, by default all. The precision is then that of these items alone.

    Returns
    -------
    xarray.DataArray
        Over ``chain, draw, item, item_``, with any ``group`` or ``level`` after the draws.

    Raises
    ------
    MemoryError
        At once, if the result would not fit in memory.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> model = bfa.factor_analysis(bfa.datasets.holzinger_swineford(), n_factors=3)
    >>> fit = bfa.sample(model, draws=250, random_seed=1, progressbar=False)
    >>> corr = bfa.implied_covariance(fit, units="standardised").mean(["chain", "draw"])
    >>> round(corr.sel(item="x4", item_="x5").item(), 1)
    0.7
    """
    options: dict[str, Any] = {"units": units, "precision": precision}
    if labels := group_labels(fit):
        each = [implied_covariance(view, **options, items=items) for view in each_group(fit)]
        return xr.concat(each, pd.Index(labels, name="group")).transpose("chain", "draw", ...)
    if views := each_level(fit):
        names = whole_table_of(fit).items
        names = names if items is None else pd.unique(names[find_items(names, items, "items")])
        each = [
            implied_covariance(
                view, **options, items=names[np.isin(names, table_of(view).items)].tolist()
            )
            for view in views
        ]
        each = [own.reindex(item=names, item_=names) for own in each]
        return xr.concat(each, pd.Index(LEVELS, name="level")).transpose("chain", "draw", ...)
    draws, in_units = Draws.of(fit), in_data_units(units)
    precision, at = true_or_false(precision, "precision"), np.arange(len(draws.items))
    if items is not None:
        at = pd.unique(np.array(find_items(draws.items.to_numpy(), items, "items"), dtype=int))
    size, free = 8 * len(draws) * len(at) ** 2, psutil.virtual_memory().available
    if size > free:
        raise MemoryError(
            f"{len(draws)} matrices of {len(at)} items need {size / 1e9:.1f} GB, and "
            f"{free / 1e9:.1f} GB are free. Choose items=, or thin the fit first: "
            f"fit.isel(draw=slice(None, None, {2 * size // free + 1}))."
        )
    result = np.empty((len(draws), len(at), len(at)))
    for part in chunks(len(draws), len(at) ** 2):
        some = draws.take(part)
        result[part] = _inverse(*some.standardised(at)) if precision else some.implied(at, at)
        if in_units:
            sd = some.item_sd[:, at] ** (-1 if precision else 1)
            result[part] *= sd[:, :, None] * sd[:, None]
    posterior, names = groups_of(fit)["posterior"], draws.items[at].to_numpy()
    coords = {dim: posterior[dim].to_numpy() for dim in ("chain", "draw")}
    coords |= {"item": names, "item_": names}
    return xr.DataArray(
        result.reshape([len(each) for each in coords.values()]),
        coords,
        list(coords),
        name="precision" if precision else "covariance",
        attrs=_scales(fit),
    )


@interruptible
def log_density(
    fit: xr.DataTree, data: Any, *, missing_values: Any = None, offset: Any = None
) -> pd.Series:
    """Return the log posterior predictive density of each new row.

    The sum is a test-set score, and a low value marks an unusual row. For the fitted rows it is
    too kind, so use `loo` for those.

    Parameters
    ----------
    fit : xarray.DataTree
        Aligned or not. No rotation changes the result.
    data : table, or one row
        New rows, with columns matched by name. A row with gaps has the density of its observed
        cells, so compare only rows that have the same gaps.
    missing_values : list or dict, optional
        Codes for gaps in `data`, beside those of the fitted table.
    offset : optional
        As in `factor_scores`.

    Returns
    -------
    pandas.Series
        One value for each row, in the data's own units, and NaN for a wholly empty row. Ordinal
        items and counts contribute probabilities.

    Raises
    ------
    DataError
        If `data` does not match the fitted table, or a fit of a `Covariance` lacks means.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> table = bfa.datasets.holzinger_swineford()
    >>> model = bfa.factor_analysis(table.iloc[:250], n_factors=3)
    >>> fit = bfa.sample(model, draws=250, random_seed=1, progressbar=False)
    >>> bfa.log_density(fit, table.iloc[250:]).shape
    (51,)
    """
    if data is None:
        raise TypeError("log_density needs new rows as data. For the fitted rows, use loo.")
    refuse_levels(fit, "log_density", "a row has no density apart from its cluster. Use kfold.")
    table = rows_to_read(fit, data, missing_values, "log_density", offset=offset)
    density = np.full(len(table.rows), np.nan)
    if table.n_obs:
        density[table.kept] = score(own_posterior(fit), table).elpd
        # A row that has only an offset is kept, to be imputed, but has no density.
        if table.offset is not None:
            density[table.kept[np.isnan(table.require_rows("log_density")).all(axis=1)]] = np.nan
    index = data.index if isinstance(data, pd.DataFrame) else pd.Index(table.rows)
    return pd.Series(density, index, name="log_density")
