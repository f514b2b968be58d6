"""What keeps a buffet of ordinal items from counting their coarseness as factors."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesfa.core.table import Table
from bayesfa.models import parts
from bayesfa.numerics.pair_cells import by_item
from bayesfa.numerics.polychoric import category_edges, normal_density

# The thresholds' prior SD is the counted rows over the first number, between the other two.
_ROWS_PER_SD, _NARROWEST, _WIDEST = 400, 0.5, 2.0
# A usual item's uniqueness.
_UNIQUENESS = 0.5


def buffet_response(response: Any, n_counted: float) -> Any:
    """Return a model's response with the prior that a buffet needs for any thresholds.

    Only the priors set a latent response's unit. Under wide thresholds it grows until the prior of
    its noise stops it, which favours every column that takes some of that noise. Many rows overrule
    that, and their chains mix faster where minor columns are cheap.
    """
    if not isinstance(response, parts.Probit | parts.Linked):
        return response
    sd = np.clip(n_counted / _ROWS_PER_SD, _NARROWEST, _WIDEST)
    return replace(response, threshold_sd=float(sd))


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
