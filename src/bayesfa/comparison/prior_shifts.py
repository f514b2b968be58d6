"""Leaving a row out of the centres and scales that the priors are stated in.

The priors are of (x - c) / s, so the held-out row has helped to set them, which flatters a model
by 3 to 6 p / n. Without row i, 1 / s_j^2 grows by a share a_ij, and c_j moves by e_ij s_j. For a
draw held fixed in the data's units, the log prior then changes by

    sum_j  slope_j a_ij + centre_slope_j e_ij (1 + a_ij),

to first order in 1 / n, and by terms that are the same for all draws, which importance weights
ignore. `PriorSlopes` gives the slopes.
"""

import numpy as np
import xarray as xr

from bayesfa.core.saved import groups_of, settings_of, stacked
from bayesfa.models.prior_density import PriorSlopes
from bayesfa.models.spec import Spec
from bayesfa.numerics.pieces import in_pieces


def prior_slopes(fit: xr.DataTree, spec: Spec, *, scaled_noise: bool) -> np.ndarray:
    """Return the slopes and then the centre slopes, by (draw, 2 * item).

    A prior that the user changed is left out, since a fit does not hold it. With `scaled_noise`
    the noise moves with the scales, so that its prior does not change.
    """
    edits, p = settings_of(fit)["edits"], spec.table.n_items
    free = {
        name: stacked(fit, name) for name in spec.variables if name in groups_of(fit)["posterior"]
    }
    unknown = {name for name, v in spec.variables.items() if v.key in edits.get("priors", ())}
    unknown |= {*edits.get("replaced", ()), *["noise_variance"] * scaled_noise}

    slopes_of = PriorSlopes(spec)

    def slopes(piece: slice) -> np.ndarray:
        some = {name: draws[piece] for name, draws in free.items()}
        each = slopes_of(some)
        centre = each.pop("centre") * ("raw_mean" not in unknown)
        known = (slope for name, slope in each.items() if name not in unknown)
        return np.hstack([sum(known, np.zeros_like(centre)), centre])

    return in_pieces(slopes, len(free["noise_variance"]), p * (spec.k + 1))


def prior_steps(shifts: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Return what multiplies the slopes, by (row, 2 * item), from `scaling.row_shifts`."""
    return np.hstack([np.expm1(-shifts), moves * np.exp(-shifts)])
