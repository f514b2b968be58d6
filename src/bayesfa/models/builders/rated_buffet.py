"""What keeps a buffet of ordinal items from counting their coarseness as factors."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesfa.core.table import Table
from bayesfa.models import parts
from bayesfa.numerics.pair_cells import by_item
from bayesfa.numerics.polychoric import category_edges, normal_density

# A latent response has no unit but the priors'. Under wide thresholds it grows until the prior of
# its noise stops it, and then every column that takes some of that noise is favoured.
_THRESHOLD_SD = 0.5
# A usual item's uniqueness.
_UNIQUENESS = 0.5


def with_narrow_thresholds(response: Any) -> Any:
    """Return a model's response with the prior that a buffet needs for any thresholds."""
    has_thresholds = isinstance(response, parts.Probit | parts.Linked)
    return replace(response, threshold_sd=_THRESHOLD_SD) if has_thresholds else response


def row_worth(table: Table) -> float:
    """Return as how many rows of continuous items each row rules out a weak factor.

    An item's categories keep a share r of its latent variance. That adds 1 / r - 1 to its noise,
    and the eigenvalues that chance gives grow with the noise over the root of the rows.
    """
    if not table.categories:
        return 1.0
    codes = np.require(table.require_rows("A rating")[:, table.is_ordinal], float, ["C", "W"])
    counts = by_item(codes, max(map(len, table.categories.values())))[1]
    shares = counts[:, :-1] / counts[:, :-1].sum(axis=1, keepdims=True)
    kept = np.diff(normal_density(category_edges(counts))) ** 2 / np.where(shares > 0, shares, 1)
    mean_kept = (kept.sum() + np.sum(~table.is_ordinal)) / table.n_items
    return float((1 + (1 / mean_kept - 1) / _UNIQUENESS) ** -2)
