"""How far each group's items lie from the reference group's."""

import numpy as np
import xarray as xr

from bayesfa.core.saved import stacked
from bayesfa.models.derived import free_draws
from bayesfa.models.spec import Spec
from bayesfa.models.structured.quantities import tail_inflation
from bayesfa.numerics.pieces import in_pieces


def item_differences(fit: xr.DataTree) -> np.ndarray:
    """Return by (draw, group, item) the differences in means, in SDs of the reference group.

    An ordinal item's is that of its latent response. An item that either group never saw has NaN.
    """
    spec = Spec.from_fit(fit)
    structure, reference, p = spec.structure, spec.options["reference"], spec.table.n_items
    free = free_draws(fit, spec)
    uniqueness = stacked(fit, "uniqueness")[:, reference]

    def differences(part: slice) -> np.ndarray:
        some = {name: array[part] for name, array in free.items()}
        matrices = structure.matrices(structure.vector(some))
        intercepts = matrices["effects"][:, :, 0]
        means = intercepts[..., :p] + np.matvec(matrices["loadings"], intercepts[..., p:])
        noise = matrices["noise"][:, reference] * tail_inflation(some)[:, None]
        sd = np.sqrt(noise / uniqueness[part])
        return (means - means[:, [reference]]) / sd[:, None]

    seen = structure.seen
    values = in_pieces(differences, len(uniqueness), structure.size // 8)
    return np.where(seen & seen[reference], values, np.nan)
