"""One group or one level of a fit, for the results that show one at a time."""

from typing import Any

import xarray as xr

from bayesfa.core.formats import listed
from bayesfa.core.levels import LEVELS
from bayesfa.core.saved import settings_of
from bayesfa.core.views import group_labels, has_levels, in_group, refuse_levels, require_all_groups
from bayesfa.data.coding import position_of
from bayesfa.fits.level_views import in_level
from bayesfa.rotation.alignment import align


def select_group(fit: xr.DataTree, group: Any) -> xr.DataTree:
    """Return one group of a fit, which the plots and tables read as a fit without groups.

    Its scores stay on the reference group's scale. What concerns the whole model, such as `align`
    and `loo`, takes the whole fit.

    Parameters
    ----------
    fit : xarray.DataTree
        Of a model with ``group=``. Draws from `sample` get the default rotation first.
    group : label
        One of the groups.

    Returns
    -------
    xarray.DataTree
        A view that shares the fit's arrays, with no ``group`` dimension in its posterior.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> pupils = bfa.datasets.holzinger_swineford(background=True)
    >>> model = bfa.confirmatory(pupils, "textual =~ x4 + x5 + x6", group="school")
    >>> fit = bfa.sample(model, random_seed=1, progressbar=False)
    >>> bfa.select_group(fit, "Pasteur").posterior["loadings"].dims
    ('chain', 'draw', 'item', 'factor')
    """
    refuse_levels(fit, "select_group", "it has no groups. Use select_level.")
    require_all_groups(fit, "select_group")
    if not (labels := group_labels(fit)):
        raise ValueError("This fit has no groups. Build its model with group=.")
    if (position := position_of(labels, group)) < 0:
        raise ValueError(f"There is no group {group!r}. Choose from {listed(labels, 40)}.")
    return in_group(fit if settings_of(fit).get("rotation") else align(fit), position)


def select_level(fit: xr.DataTree, level: str) -> xr.DataTree:
    """Return one level of a two-level fit, which the plots and tables read as an ordinary fit.

    Its items are their parts at that level, and are standardised by their SDs there. What concerns
    the whole model, such as `align` and `loo`, takes the whole fit.

    Parameters
    ----------
    fit : xarray.DataTree
        Of a model with ``between=`` or ``level:``. Draws from `sample` get the default rotation.
    level : {"within", "between"}
        The differences among the rows of a cluster, or those among the clusters.

    Returns
    -------
    xarray.DataTree
        A view with that level's items and factors, and no ``level`` dimension in its posterior.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> pupils = bfa.datasets.holzinger_swineford()[["x4", "x5", "x6"]]
    >>> pupils = pupils.assign(room=(pupils.sum(axis=1).rank() + pupils.index * 7 % 150) // 12)
    >>> model = bfa.factor_analysis(pupils, 1, cluster="room", between=1)
    >>> fit = bfa.sample(model, random_seed=1, progressbar=False)
    >>> bfa.select_level(fit, "between").posterior["loadings"].dims
    ('chain', 'draw', 'item', 'factor')
    """
    require_all_groups(fit, "select_level")
    if not has_levels(fit):
        raise ValueError("This fit has one level. Build its model with cluster= and between=.")
    if not isinstance(level, str) or level not in LEVELS:
        raise ValueError(f"level must be 'within' or 'between', not {level!r}.")
    return in_level(fit if settings_of(fit).get("rotation") else align(fit), LEVELS.index(level))
