"""The model's own posterior, behind a fit whose reported variables were adjusted to its rows."""

import xarray as xr

from bayesfa.core.saved import (
    ADJUSTED,
    SHOWN,
    groups_of,
    has_correlated_columns,
    is_adjusted,
    make_tree,
    settings_of,
    shown_level,
    stacked,
    with_both_levels,
)
from bayesfa.core.views import in_group
from bayesfa.fits.level_views import in_level
from bayesfa.fits.posterior_group import posterior_of
from bayesfa.fits.sampled import free_draws
from bayesfa.models.quantities import COLUMN_CORR
from bayesfa.models.spec import Spec


def own_posterior(fit: xr.DataTree, *, correlated: bool = False) -> xr.DataTree:
    """Return the fit as `robust=False` would have given it, which is not aligned.

    Densities of rows and predictions need these draws. A fit that was not adjusted comes back as it
    is, and so does a posterior that has lost its rows. With `correlated`, a buffet's columns keep
    their correlations, so that the misfit is that of the solution which is reported.
    """
    if not (is_adjusted(fit) or (has_correlated_columns(fit) and not correlated)):
        return fit
    if (spec := Spec.from_fit(fit)).table.values is None and spec.table.moments is None:
        return fit
    if shown := shown_level(fit):
        return in_level(own_posterior(with_both_levels(fit), correlated=correlated), shown.level)
    groups, settings = groups_of(fit), settings_of(fit)
    before = groups["posterior"]
    shape = before.sizes["chain"], before.sizes["draw"]
    free = free_draws(fit, spec)
    if correlated and has_correlated_columns(fit):
        free[COLUMN_CORR] = stacked(fit, ADJUSTED + COLUMN_CORR)
    free = {name: a.reshape(*shape, *a.shape[1:]) for name, a in free.items()}
    posterior = posterior_of(spec, free).assign_coords(
        {d: before.indexes[d] for d in ("chain", "draw")}
    )
    others = [
        name
        for name, array in before.data_vars.items()
        if name not in posterior and not str(name).startswith((ADJUSTED, "aligned_"))
        if "factor" not in array.dims
    ]
    posterior = posterior.assign({name: before[name].variable for name in others})
    kept = {name: g for name, g in groups.items() if name not in ("alignment", "reference_group")}
    stale = ("rotation", "alignment", "robust", SHOWN)
    whole = make_tree(
        kept | {"posterior": posterior}, {k: v for k, v in settings.items() if k not in stale}
    )
    return in_group(whole, settings[SHOWN]) if SHOWN in settings else whole
