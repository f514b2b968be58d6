"""The confirmatory model that users build."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm

from bayesfa.core.options import true_or_false
from bayesfa.models import identification, parts
from bayesfa.models.assembly import assemble
from bayesfa.models.designs import Ordinal, Roles
from bayesfa.models.designs import read as _read
from bayesfa.models.spec import Spec

# Muthen and Asparouhov (2012): 95% of such loadings lie within 0.2.
_CROSS_LOADING_SD = 0.1


def confirmatory(
    data: Any,
    pattern: Mapping[str, Sequence[Hashable]],
    *,
    correlated: bool = True,
    cross_loadings: bool | float = False,
    ordinal: Ordinal = False,
    likelihood: str = "normal",
    missing_values: Collection[Any] | None = None,
    allow: Collection[Hashable] = (),
    priors: Mapping[str, Any] | None = None,
) -> pm.Model:
    """Build a confirmatory factor model from the items of each named factor.

    Parameters
    ----------
    data, ordinal, likelihood, missing_values, allow
        As in `factor_analysis`. Columns that the pattern does not name are left out.
    pattern : dict
        The items of each factor. An item may belong to several. `align` makes the loading of
        each factor's first item positive.
    correlated : bool
        Whether the factors correlate, with a uniform prior over correlation matrices.
    cross_loadings : bool or float
        If false, loadings outside the pattern are exactly zero. Otherwise they are shrunk
        towards zero by a normal prior with this SD, which is 0.1 for ``True``.
    priors : dict, optional
        As in `factor_analysis`, and also ``"column_variance"``. ``"loadings"`` covers the
        pattern's loadings; cross-loadings keep their own SD, unless it gives one for each.

    Returns
    -------
    pymc.Model

    Raises
    ------
    DataError
        If the pattern is not identified, or does not match the columns.

    Examples
    --------
    >>> import bayesfa as bfa
    >>> pattern = {
    ...     "visual": ["x1", "x2", "x3"],
    ...     "textual": ["x4", "x5", "x6"],
    ...     "speed": ["x7", "x8", "x9"],
    ... }
    >>> model = bfa.confirmatory(bfa.datasets.holzinger_swineford(), pattern)
    >>> model["free_loadings"].type.shape
    (9,)
    """
    if not isinstance(pattern, Mapping) or not pattern:
        raise TypeError("pattern must be a dict from each factor's name to a list of its items.")
    named = {
        str(name): identification.item_list(items, f"The factor {name!r}")
        for name, items in pattern.items()
    }
    items = list(dict.fromkeys(item for items in named.values() for item in items))
    read = _read(
        data, likelihood, ordinal, Roles(), missing_values=missing_values, allow=allow, items=items
    )
    positions = {
        name: identification.item_positions(read["table"], items, f"The factor {name!r}")
        for name, items in named.items()
    }
    sd = (
        _CROSS_LOADING_SD
        if cross_loadings is True or cross_loadings is np.True_
        else cross_loadings
    )
    if not isinstance(sd, Real | np.bool_) or not 0 <= sd < np.inf:
        raise ValueError(f"cross_loadings must be a bool or a positive SD, not {cross_loadings!r}.")
    k = identification.check_count(read["table"], len(positions), shared_noise=True)
    loadings, oblique = (
        parts.Pattern(k, positions, float(sd)),
        true_or_false(correlated, "correlated"),
    )
    identification.check_pattern(loadings.main(len(items)), list(positions), correlated=oblique)
    factors = parts.Correlated() if oblique and k > 1 else parts.Orthogonal()
    return assemble(Spec(loadings=loadings, factors=factors, **read).with_priors(priors))
