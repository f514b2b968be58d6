"""Which way each factor points, where a model's text says so.

A factor's sign is arbitrary in the draws, and `align` points it as its first item. But a fixed
value has a sign, and so has a loading that is to equal one on another factor.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from bayesfa.models.parts.part import Lead
from bayesfa.models.syntax import Statement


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


def _sign(value: float | None) -> int:
    return -1 if value is not None and value < 0 else 1


def higher_leads(
    statements: Sequence[Statement], lower: list[str], higher: Sequence[str]
) -> list[Lead]:
    """Point each higher factor by its fixed loading, or else by its first."""
    leads = []
    for h, name in enumerate(higher):
        own = [s for s in statements if s.operator == "=~" and s.left == name]
        first = next((s for s in own if s.value), own[0])
        leads.append(Lead(h, lower.index(first.right), _sign(first.value)))
    return leads


def factor_leads(
    statements: Sequence[Statement], names: list[str], position: Callable[[str], int], n_items: int
) -> list[Lead]:
    """Return the leads of the factors that have items, each after those that it refers to."""
    loadings = [s for s in statements if s.operator == "=~" and s.left in names]
    links = [s for s in statements if s.operator == "~~" and s.value and s.left != s.right]
    leads: list[Lead] = []
    pointed: set[str] = set()
    for s in sorted((s for s in loadings if s.value), key=lambda s: -_sign(s.value)):
        if s.left not in pointed:
            pointed.add(s.left)
            leads.append(Lead(names.index(s.left), position(s.right), _sign(s.value)))

    def following(name: str) -> Lead | None:
        """Return the lead that ties a factor to one that is already pointed."""
        c = names.index(name)
        for own in (s for s in loadings if s.left == name and s.labels):
            for s in (s for s in loadings if s.left in pointed and s.labels == own.labels):
                return Lead(c, position(own.right), 1, (position(s.right), names.index(s.left)))
        for s in links:
            other = s.right if s.left == name else s.left
            if name in (s.left, s.right) and other in pointed:
                return Lead(c, n_items + names.index(other), _sign(s.value))
        return None

    while left := [name for name in names if name not in pointed]:
        lead = next(filter(None, map(following, left)), None)
        pointed.add(left[0] if lead is None else names[lead.factor])
        leads += [] if lead is None else [lead]
    return leads
