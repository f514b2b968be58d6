"""The parameters of a model's text, with every factor pointing as `align` has chosen."""

import numpy as np
import xarray as xr

from bayesfa.core.saved import stacked, with_both_levels
from bayesfa.fits.sampled import free_draws
from bayesfa.models.directions import Lead
from bayesfa.models.estimands import TextValues
from bayesfa.models.spec import Spec
from bayesfa.rotation.stacks import orient_draws


def estimates_of(fit: xr.DataTree, loadings: np.ndarray | None = None) -> TextValues:
    """Return those of all groups, where these aligned loadings, or the fit's, give the signs."""
    spec = Spec.from_fit(fit)
    free, structure = free_draws(fit, spec, adjusted=True), spec.structure
    sampled, paths = (structure.matrix(name, free) for name in ("loadings", "paths"))
    aligned = stacked(with_both_levels(fit), "loadings") if loadings is None else loadings
    if spec.levels:
        aligned = spec.levels.by_component(aligned)
    # The view of one group knows only its own signs, which the others then take.
    aligned = aligned if aligned.ndim == 4 else aligned[:, None]
    signs = np.zeros(paths.shape[:-1])
    signs[..., : spec.k] = np.where(np.sum(aligned * sampled, axis=-2) < 0, -1.0, 1.0)
    leads = [Lead(*lead) for lead in spec.factors.higher_leads]
    # A higher factor is pointed by one of its own, which may be a higher factor too.
    while ready := [lead for lead in leads if signs[0, 0, lead.row]]:
        for (h, row, sign, _), g in ((lead, g) for lead in ready for g in range(signs.shape[1])):
            column = (paths[:, g, :, spec.k + h] * signs[:, g])[..., None]
            turn = orient_draws(column, None, [Lead(0, row, sign)]).transform
            signs[:, g, spec.k + h] = turn[:, 0, 0]
        leads = [lead for lead in leads if lead not in ready]
    return TextValues(spec, free, signs)
