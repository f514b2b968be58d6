"""What every builder does with the parts that it has chosen."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesfa.core.errors import DataError
from bayesfa.core.table import Table
from bayesfa.models.builders.powers import with_powers
from bayesfa.models.builders.prior_options import with_priors
from bayesfa.models.identification import check_rank
from bayesfa.models.layout.loading_terms import free_mask
from bayesfa.models.layout.sheet import pattern_mask
from bayesfa.models.parts import Pattern
from bayesfa.models.spec import Spec
from bayesfa.models.sweep_choice import for_its_sweep


def _check_groups(spec: Spec) -> None:
    """Refuse groups and covariates that the rest of the model cannot serve."""
    design, table, pattern = spec.design, spec.table, spec.parts.pattern
    ties, exempt = pattern.ties if pattern else (), design.exempt
    if len(design.groups) > 1 and design.invariance == "configural":
        if ties or design.n_covariates:
            raise ValueError(
                "A configural model gives each group factors of its own, which can share neither "
                "slopes on covariates nor fixed or equal loadings. Use invariance='metric' or "
                "above, with free={'loadings': [...]} for the items whose loadings may differ."
            )
        if not spec.structure.seen.all():
            g, j = np.argwhere(~spec.structure.seen)[0]
            raise DataError(
                f"The group {design.groups[g]!r} has no value of {table.items[j]}, and a "
                "configural model shares nothing between groups. Drop the item, or choose another "
                "invariance."
            )
        return
    if design.invariance != "metric" and not (table.has_mean | table.is_ordinal).all():
        raise DataError(
            f"invariance={design.invariance!r} compares the groups' means, and these matrices "
            "have none. Give each Covariance its means=, or use invariance='metric'."
        )
    if {tie[0] for tie in ties} & set(exempt.get("loadings", ())):
        raise ValueError("free= names a loading that the model fixes or ties. Drop one of the two.")
    loads = free_mask(spec.parts, table.n_items)
    for kind in ("loadings", "intercepts"):
        kept = np.delete(loads, list(exempt.get(kind, ())), axis=0)
        if np.linalg.matrix_rank(kept * np.random.default_rng(0).random(kept.shape)) < spec.k:
            raise DataError(
                f"free= leaves too few shared {kind} to put the factors on one scale, so the "
                "model is not identified. Keep at least one item of each factor shared."
            )


def _check_ordinal_ties(pattern: Pattern, table: Table) -> None:
    """Allow only what means the same whichever way a latent response's unit is set."""
    n_factors = pattern_mask(pattern.pattern, table.n_items).sum(axis=1)
    for j, factor, weight, names in (tie for tie in pattern.ties if tie[0] in table.categories):
        peers = [tie for tie in pattern.ties if set(tie[3]) & set(names)]
        alike = all(i in table.categories and (c, w) == (factor, weight) for i, c, w, _ in peers)
        has_other_loadings = n_factors[j] > 1 or (pattern.cross_loadings and pattern.n_factors > 1)
        if len(names) != 1 or has_other_loadings or not alike:
            raise ValueError(
                f"The loading of {table.items[j]} is fixed or tied in the data's units, and an "
                "ordinal item has none. Only ordinal items of one and the same factor can have "
                "equal loadings. Remove the constraint, or treat the items as continuous."
            )


def finish(spec: Spec, priors: Mapping[str, Any] | None) -> Spec:
    """Return the model ready for its sweep and with a user's priors, unless it must be refused."""
    spec = for_its_sweep(spec)
    if spec.design.moves_factors:
        _check_groups(spec)
    if spec.parts.pattern:
        _check_ordinal_ties(spec.parts.pattern, spec.table)
    check_rank(spec)
    return with_priors(with_powers(spec), priors)
