"""Which way each factor points, where a model's text says so.

`align` points a factor as its first item. But a fixed value has a sign, and so has a loading that
is to equal one on another factor.
"""

from collections.abc import Mapping, Sequence

from bayesfa.models.parts import Lead
from bayesfa.models.syntax.parameter_table import Cell, ParameterTable


def _sign(cell: Cell) -> int:
    return -1 if cell.value is not None and cell.value < 0 else 1


def higher_leads(table: ParameterTable, lower: list[str], higher: Sequence[str]) -> list[Lead]:
    """Point each higher factor by its fixed loading, or else by its first."""
    leads = []
    for h, name in enumerate(higher):
        own = [cell for cell in table.of("paths") if cell.column == name]
        first = next((cell for cell in own if cell.value), own[0])
        leads.append(Lead(h, lower.index(first.row), _sign(first)))
    return leads


def factor_leads(
    table: ParameterTable, names: list[str], items: Mapping[str, int], n_items: int
) -> list[Lead]:
    """Return the leads of the factors that have items, each after those that it refers to."""
    loadings, leads = table.of("loadings"), []
    labelled = [cell for cell in loadings if cell.label]
    links = [cell for cell in table.of("links") if cell.value and not cell.is_variance]
    pointed: set[str] = set()
    for cell in sorted((cell for cell in loadings if cell.value), key=_sign, reverse=True):
        if cell.column not in pointed:
            pointed.add(cell.column)
            leads.append(Lead(names.index(cell.column), items[cell.row], _sign(cell)))

    def following(name: str) -> Lead | None:
        """Return the lead that ties a factor to one that is already pointed."""
        for own in (cell for cell in labelled if cell.column == name):
            for other in labelled:
                if other.column in pointed and other.label == own.label:
                    like = items[other.row], names.index(other.column)
                    return Lead(names.index(name), items[own.row], 1, like)
        for link in links:
            for this, that in ((link.row, link.column), (link.column, link.row)):
                if this == name and that in pointed:
                    return Lead(names.index(name), n_items + names.index(that), _sign(link))
        return None

    while left := [name for name in names if name not in pointed]:
        if lead := next(filter(None, map(following, left)), None):
            leads.append(lead)
        pointed.add(names[lead.factor] if lead else left[0])
    return leads
