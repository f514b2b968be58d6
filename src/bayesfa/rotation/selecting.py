"""`select_group`: one group of a fit, for the results that show one at a time."""

from typing import Any

import xarray as xr

from bayesfa.core.formats import listed
from bayesfa.core.saved import settings_of
from bayesfa.core.views import group_labels, in_group, require_all_groups
from bayesfa.data.coding import position_of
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
    require_all_groups(fit, "select_group")
    if not (labels := group_labels(fit)):
        raise ValueError("This fit has no groups. Build its model with group=.")
    if (position := position_of(labels, group)) < 0:
        raise ValueError(f"There is no group {group!r}. Choose from {listed(labels, 40)}.")
    return in_group(fit if settings_of(fit).get("rotation") else align(fit), position)
