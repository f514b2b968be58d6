"""Which models need the general sweep, and the limits that come with it.

The special sweeps take thousands of items. They need one group whose parameters each fill one cell.
"""

from dataclasses import replace

from bayesfa.core.errors import DataError
from bayesfa.models.parts import Parts
from bayesfa.models.spec import Spec

# The means' update is cubic in the items, and a search for pairs is quadratic on top of that.
MOST_ITEMS, MOST_ITEMS_SEARCHED = 200, 100


def needs_general_sweep(parts: Parts) -> bool:
    """Say whether no special sweep can sample a model."""
    k, factors, pattern = parts.loadings.n_factors, parts.factors, parts.pattern
    return bool(
        parts.design.moves_factors
        or parts.design.levels
        or parts.noise.residual_pairs
        or parts.noise.searched_pairs
        or parts.design.tied
        or (pattern and pattern.searched_loadings)
        or factors.higher
        or factors.fixed_links
        or len(factors.links) not in (0, k * (k - 1) // 2)
    )


def check_width(n_items: int, *, searched: bool = False) -> None:
    """Refuse a table that is too wide for the general sweep, before any time is spent on it."""
    if n_items > (MOST_ITEMS_SEARCHED if searched else MOST_ITEMS):
        raise DataError(
            f"Groups, levels, covariates, constraints and residual pairs take at most {MOST_ITEMS} "
            f"items, and a search for pairs {MOST_ITEMS_SEARCHED}; this table has {n_items}. "
            "Choose fewer items. adjust_for= alone has no limit."
        )


def for_its_sweep(spec: Spec) -> Spec:
    """Return the model with its correlations in the form that its sweep samples, or refuse it."""
    if needs_general_sweep(spec.parts):
        check_width(spec.table.n_items)
        return spec
    return (
        replace(spec, factors=replace(spec.factors, cholesky=True)) if spec.factors.links else spec
    )
