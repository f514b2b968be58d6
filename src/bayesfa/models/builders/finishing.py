"""What every builder does with the parts that it has chosen."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesfa.core.errors import DataError
from bayesfa.models.builders.powers import with_powers
from bayesfa.models.builders.prior_options import with_priors
from bayesfa.models.identification import check_rank
from bayesfa.models.layout.loading_terms import free_mask
from bayesfa.models.spec import Spec
from bayesfa.models.sweep_choice import for_its_sweep

# From so many groups on, a search allows for small differences in all intercepts.
_MANY_GROUPS = 4
# The inverse gamma of their variance. Its SD is rarely under 0.01, and has a Cauchy's tail.
SMALL_PRIOR = {"intercept": (0.5, 0.0002)}


def _check_groups(spec: Spec) -> None:
    """Refuse groups and covariates that the rest of the model cannot serve."""
    design, table, exempt = spec.design, spec.table, spec.design.exempt
    if design.invariance == "thresholds" and not spec.parts.pattern:
        raise ValueError(
            "invariance='thresholds' needs a confirmatory model, since exploratory axes would turn "
            "apart in groups that share nothing else. Use confirmatory, or invariance='metric'."
        )
    if not design.shares_loadings:
        if design.groups and design.n_covariates and design.paths != []:
            raise ValueError(
                f"invariance={design.invariance!r} gives each group factors of its own, which "
                "cannot share slopes on covariates. Use invariance='metric' or above, or write the "
                "slopes in the model's text, where each group has its own."
            )
        if not spec.structure.seen.all():
            g, j = np.argwhere(~spec.structure.seen)[0]
            raise DataError(
                f"The group {design.groups[g]!r} has no value of {table.items[j]}, and under "
                f"invariance={design.invariance!r} its loadings are its own, as in a configural "
                "model. Drop the item, or choose another invariance."
            )
        return
    if design.invariance != "metric" and not (table.has_mean | table.is_ordinal).all():
        raise DataError(
            f"invariance={design.invariance!r} compares means, and these matrices "
            "have none. Give each Covariance its means=, or use invariance='metric'."
        )
    if design.tied:
        return  # `check_rank` judges all groups of such a model.
    loads = free_mask(spec.parts, table.n_items)
    for kind in ("loadings", "intercepts"):
        # An item with thresholds of its own says nothing of a group's origin or unit.
        kept = np.delete(loads, [*exempt.get(kind, ()), *exempt.get("thresholds", ())], axis=0)
        if np.linalg.matrix_rank(kept * np.random.default_rng(0).random(kept.shape)) < spec.k:
            raise DataError(
                f"free= leaves too few shared {kind} to put the factors on one scale, so the "
                "model is not identified. Keep at least one item of each factor shared."
            )


def finish(spec: Spec, priors: Mapping[str, Any] | None) -> Spec:
    """Return the model ready for its sweep and with a user's priors, unless it must be refused."""
    spec = for_its_sweep(spec)
    if spec.design.moves_factors or spec.design.waves:
        _check_groups(spec)
    check_rank(spec)
    if spec.design.searches and len(spec.design.groups) >= _MANY_GROUPS:
        spec = replace(spec, design=replace(spec.design, small_differences=SMALL_PRIOR))
    return with_priors(with_powers(spec), priors)
