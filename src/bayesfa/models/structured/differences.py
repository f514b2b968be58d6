"""How far each group's items lie from the reference group's."""

import numpy as np
import xarray as xr

from bayesfa.core.saved import stacked
from bayesfa.models.spec import Spec
from bayesfa.models.structured.terms import seen_by_group
from bayesfa.numerics.pieces import in_pieces


def item_differences(fit: xr.DataTree) -> np.ndarray:
    """Return by (draw, group, item) the differences in means, in SDs of the reference group.

    An ordinal item's is that of its latent response. An item that either group never saw has NaN.
    """
    spec = Spec.from_fit(fit)
    structure, reference, p = spec.structure, spec.options["reference"], spec.table.n_items
    free = {name: stacked(fit, name) for name in spec.variables}
    uniqueness = stacked(fit, "uniqueness")[:, reference]

    def differences(part: slice) -> np.ndarray:
        matrices = structure.matrices(structure.vector({n: a[part] for n, a in free.items()}))
        intercepts = matrices["effects"][:, :, 0]
        means = intercepts[..., :p] + np.matvec(matrices["loadings"], intercepts[..., p:])
        sd = np.sqrt(matrices["noise"][:, reference] / uniqueness[part])
        return (means - means[:, [reference]]) / sd[:, None]

    seen = seen_by_group(spec, len(spec.options["groups"]))
    values = in_pieces(differences, len(uniqueness), structure.size // 8)
    return np.where(seen & seen[reference], values, np.nan)
