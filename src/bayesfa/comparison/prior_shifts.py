"""Leaving a row out of the centres and scales that the priors are stated in.

The priors are of (x - c) / s, so the held-out row has helped to set them, which flatters a model
by about 3 p / n. Without row i, 1 / s_j^2 grows by a share a_ij, and c_j moves by e_ij s_j. For a
draw held fixed in the data's units, the log prior then changes by

    sum_j  slope_j a_ij + centre_slope_j e_ij (1 + a_ij),

to first order in 1 / n, and by terms that are the same for all draws, which importance weights
ignore.
"""

import numpy as np
import xarray as xr

from bayesfa.models import priors
from bayesfa.models.derived import chunks, raw_loadings
from bayesfa.models.spec import Spec
from bayesfa.tree import settings_of, stacked


def _loading_slopes(spec: Spec, free: dict[str, np.ndarray]) -> np.ndarray:
    loadings, p, k = raw_loadings(spec, free), spec.table.n_items, spec.options.n_factors
    if "column_variance" not in spec.dims:
        # The prior is |v I / k + L'L|^(-(dof + p) / 2), and its slopes are the items' leverages.
        inverse = np.linalg.inv(priors.LOADING_VARIANCE / k * np.eye(k) + loadings.mT @ loadings)
        return -(k + priors.EXTRA_DOF + p) / 2 * np.sum(loadings @ inverse * loadings, axis=-1)
    variances = free["column_variance"][:, None, :]
    if spec.options.cross_loadings:
        variances = np.where(spec.main, variances, spec.options.cross_loadings**2)
    # The first term is the Jacobian, which under a mask varies by draw.
    return 0.5 * np.sum((loadings != 0) - loadings**2 / variances, axis=-1)


def prior_slopes(fit: xr.DataTree, spec: Spec, *, scaled_noise: bool) -> np.ndarray:
    """Return the slopes and then the centre slopes, by (draw, 2 * item).

    A prior that the user changed is left out, since a fit does not hold it. With `scaled_noise`
    the noise moves with the scales, so that its prior does not change.
    """
    changes = settings_of(fit)["changes"]

    def as_built(prior: str, *variables: str) -> bool:
        edits = {f"the prior of {prior}", *(f"replaced {name}" for name in variables)}
        return edits.isdisjoint(changes) and any(name in free for name in variables)

    free = {name: stacked(fit, name) for name in spec.dims if name in fit["posterior"]}
    total, p = len(free["noise_variance"]), spec.table.n_items
    slopes, centre_slopes = np.zeros((2, total, p))
    if as_built("noise_variance", "noise_variance") and not scaled_noise:
        noise = free["noise_variance"].reshape(total, -1)
        # Of exp(-rate psi - floor / psi); a power of psi adds nothing. Items share a shared one's.
        slopes += (spec.noise_floor / noise - priors.NOISE_RATE * noise) * noise.shape[1] / p
    if as_built("loadings", "raw_loadings", "free_loadings"):
        for part in chunks(total, p * spec.options.n_factors):
            slopes[part] += _loading_slopes(spec, {name: a[part] for name, a in free.items()})
    if as_built("mean", "raw_mean"):
        centre_slopes[:, spec.has_mean] = free["raw_mean"] / priors.MEAN_SD**2
        slopes[:, spec.has_mean] -= 0.5 * (free["raw_mean"] / priors.MEAN_SD) ** 2
    return np.hstack([slopes, centre_slopes])


def prior_steps(shifts: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Return what multiplies the slopes, by (row, 2 * item), from `scaling.row_shifts`."""
    return np.hstack([np.expm1(-shifts), moves * np.exp(-shifts)])
