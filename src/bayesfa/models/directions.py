"""Pointing the factors, whose signs are arbitrary in the draws."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bayesfa.models.parts import Pattern


class Lead(NamedTuple):
    """What the text of a model says of a factor's direction: that one entry has this sign.

    The entry is the loading of the item `row`. Rows beyond the items are the factors, and the entry
    is then a correlation. With `like`, the sign is relative to that (item, factor) loading.
    """

    factor: int
    row: int
    sign: int = 1
    like: tuple[int, int] | None = None


def leads_of(pattern: Pattern | None) -> tuple[Lead, ...]:
    """Return a lead for each factor of a pattern. Unless the text objects, it is the first item."""
    if pattern is None:
        return ()
    stated = [Lead(*lead) for lead in pattern.leads]
    ruled = {lead.factor for lead in stated}
    firsts = [Lead(c, at[0]) for c, at in enumerate(pattern.pattern.values()) if c not in ruled]
    return (*firsts, *stated)


def signs_of(loadings: np.ndarray, corr: np.ndarray | None, leads: Iterable[Lead]) -> np.ndarray:
    """Return the factors' signs under which these loadings and correlations obey the leads."""
    signs = np.ones(loadings.shape[1])
    corr = np.eye(len(signs)) if corr is None else corr
    for factor, row, sign, like in leads:
        entry = np.vstack([loadings, corr * signs[:, None]])[row, factor]
        if like is not None:
            entry *= loadings[like[0], like[1]] * signs[like[1]]
        signs[factor] = -1.0 if entry * sign < 0 else 1.0
    return signs
