"""Which way each factor points, where a model's text says so.

`align` points a factor as its first item. But a fixed value has a sign, and so has a loading that
is to equal one on another factor.
"""

from typing import Any

from bayesfa.models.directions import Lead
from bayesfa.models.parts import Factors, Pattern
from bayesfa.models.syntax.parameter_table import Addresses, Cells, Form


def _sign(form: Form) -> int:
    return -1 if form.get(None, 0) < 0 else 1


def _is_fixed(form: Form) -> bool:
    return form.keys() == {None}


def higher_leads(cells: Cells, at: Addresses, factors: Factors) -> list[Lead]:
    """Point each higher factor by its fixed loading, or else by its first."""
    leads = []
    for h, lower in enumerate(factors.higher.values()):
        forms = {c: cells[("paths", c, at.k + h), at.order[0]].form for c in lower}
        first = next((c for c in lower if _is_fixed(forms[c])), lower[0])
        leads.append(Lead(h, first, _sign(forms[first])))
    return leads


def factor_leads(cells: Cells, at: Addresses, pattern: Pattern) -> list[Lead]:
    """Return the unusual leads of the factors with items, each after those that it refers to."""
    own, g = list(pattern.pattern.values()), at.order[0]
    loadings = {
        (j, c): cells[("loadings", j, c), g].form for c, items in enumerate(own) for j in items
    }
    leads: dict[int, Lead] = {}
    fixed = [cell for cell, form in loadings.items() if _is_fixed(form)]
    for j, c in sorted(fixed, key=lambda cell: -_sign(loadings[cell])):
        leads.setdefault(c, Lead(c, j, _sign(loadings[j, c])))

    def following(c: int) -> Lead | None:
        """Return the lead that ties a factor to one that is already pointed."""
        for j in own[c]:
            if like := pointed.get(tuple(loadings[j, c].items())):
                return Lead(c, j, 1, like)
        for other in leads:
            link = cells.get((("links", min(c, other), max(c, other)), g))
            if link and _is_fixed(link.form):
                return Lead(c, at.p + other, _sign(link.form))
        return None

    while left := [c for c in range(at.k) if c not in leads]:
        pointed: dict[Any, tuple[int, int]] = {
            tuple(form.items()): cell
            for cell, form in reversed(loadings.items())
            if form and cell[1] in leads
        }
        lead = next(filter(None, map(following, left)), Lead(left[0], own[left[0]][0]))
        leads[lead.factor] = lead
    return [lead for c, lead in leads.items() if lead != Lead(c, own[c][0])]
