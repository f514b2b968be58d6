"""Items whose uniqueness only the prior holds above zero."""

from typing import Any

import numpy as np

from bayesfa.core.formats import listed
from bayesfa.core.levels import BETWEEN, LEVELS
from bayesfa.core.views import shown_label
from bayesfa.diagnostics.aligned import AlignedFit
from bayesfa.numerics.pieces import in_pieces

# See `heywood_cases`.
HEYWOOD_SPREAD = 0.6
HEYWOOD_MEDIAN = 0.2


def heywood_cases(uniqueness: np.ndarray, floor: float) -> np.ndarray:
    """Flag the columns of (draw, item) uniquenesses that pile up against zero.

    If the likelihood does not fall towards zero, the posterior is like exp(-a psi - floor / psi),
    under which Var(log psi) (1 + 2 E[floor / psi]) is 1 or more, whatever a is. The product is
    near (SE / estimate)^2 when the data determine psi, however small psi is. It passes
    `HEYWOOD_SPREAD` when the estimate lies within about 1.5 standard errors of zero.
    """
    spread = np.log(uniqueness).var(axis=0) * (1 + 2 * (floor / uniqueness).mean(axis=0))
    flagged = spread > HEYWOOD_SPREAD
    flagged[flagged] = np.median(uniqueness[:, flagged], axis=0) < HEYWOOD_MEDIAN
    return flagged


def _heywood_items(aligned: AlignedFit) -> np.ndarray:
    floor, unique = aligned.traits.noise_floor, aligned.draws.uniqueness
    flagged = in_pieces(lambda part: heywood_cases(unique[:, part], floor), *unique.T.shape)
    flagged[list(aligned.traits.fixed_noise)] = False
    return flagged


def heywood_findings(views: list[AlignedFit]) -> tuple[list[Any], list[str]]:
    """Return the items that are Heywood cases, and the notes."""
    notes, last = [], views[-1]
    if last.table.level == LEVELS[BETWEEN]:
        views = views[:-1]
        if at_zero := last.draws.items[_heywood_items(last)].tolist():
            notes.append(
                f"Between clusters the uniqueness of {listed(at_zero)} may be zero, as it often is "
                "there. Its lower limit depends on the prior."
            )
    flagged = np.array(list(map(_heywood_items, views)))
    if not flagged.any():
        return [], notes
    heywood = views[0].draws.items[flagged.any(axis=0)].tolist()
    where = [shown_label(views[g].fit) for g in np.flatnonzero(flagged.any(axis=1))]
    named = listed(heywood) + f" in {listed(where)}" * (len(views) > 1)
    return heywood, [
        f"Heywood case: only the prior holds the uniqueness of {named} above zero, "
        "so its lower limit depends on that prior. Look for near-duplicate items, or a factor "
        "that rests on one or two items.",
        *notes,
    ]
