"""From a pattern, given as a dict or as text, to the parts of its model."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

from bayesfa.core.table import Table
from bayesfa.data import find_items
from bayesfa.models.identification import check_count
from bayesfa.models.item_lists import item_list, item_positions
from bayesfa.models.layout.sheet import pattern_mask
from bayesfa.models.parts import Factors, Lead, Pattern
from bayesfa.models.sweep_choice import check_width
from bayesfa.models.syntax.leads import factor_leads, higher_leads
from bayesfa.models.syntax.parameter_table import Cell, ParameterTable, tabulate_text
from bayesfa.models.syntax.support import check_supported, fixed_variances, higher_factors
from bayesfa.models.syntax.ties import NamedTie, find_ties


@dataclass(frozen=True)
class Stated:
    """A confirmatory model with its items by name, since the table is read after it.

    `text` is empty for a dict.
    """

    pattern: dict[str, list[Hashable]]
    factors: Factors
    ties: Sequence[NamedTie] = ()
    text: ParameterTable = field(default_factory=lambda: ParameterTable([], []))

    @property
    def _zeros(self) -> list[Cell]:
        return [cell for cell in self.text.of("loadings") if cell.value == 0]

    @property
    def items(self) -> list[Hashable]:
        """The columns that the factors measure."""
        named = [item for items in self.pattern.values() for item in items]
        return list(dict.fromkeys(named + [cell.row for cell in self._zeros]))

    @property
    def paths(self) -> dict[str, list[int]]:
        """For each covariate, the positions of the factors that are regressed on it."""
        names, slopes = list(self.pattern), self.text.of("effects")
        free = [cell for cell in slopes if cell.value is None]
        return {
            covariate: sorted(names.index(cell.row) for cell in free if cell.column == covariate)
            for covariate in dict.fromkeys(cell.column for cell in slopes)
        }

    def pairs(self, value: float | None) -> list[tuple[str, str]]:
        """Return the pairs of items whose residual covariance is free (None), or fixed at 0."""
        items, cells = self.text.items, self.text.of("residuals")
        between = [cell for cell in cells if cell.row in items and not cell.is_variance]
        return [(cell.row, cell.column) for cell in between if cell.value == value]

    def loadings(self, table: Table, cross_sd: float, search: bool) -> Pattern:
        """Return the loadings. Those outside the pattern have a small SD, or are searched."""
        positions = {
            name: item_positions(table, items, f"The factor {name!r}")
            for name, items in self.pattern.items()
        }
        k, names = check_count(table, len(positions), shared_noise=True), list(positions)
        if cross_sd and self._zeros:
            raise self._zeros[0].line.error(
                "It fixes a loading at 0, and cross_loadings= lets every loading differ from 0. "
                'Remove the term, or use cross_loadings="search", which leaves it out.'
            )
        named = list(self.text.items)
        at = dict(zip(named, find_items(table.items, named, "The model"), strict=True))
        leads = factor_leads(self.text, names, at, table.n_items)
        usual = [Lead(c, items[0]) for c, items in enumerate(positions.values()) if items]
        loadings = Pattern(
            k,
            positions,
            cross_sd,
            leads=[lead for lead in leads if lead not in usual],
            ties=[(at[item], names.index(f), weight, used) for item, f, weight, used in self.ties],
        )
        if not search:
            return loadings
        check_width(table.n_items)
        taken = pattern_mask(positions, table.n_items)
        for cell in self._zeros:
            taken[at[cell.row], names.index(cell.column)] = True
        return replace(
            loadings, searched_loadings=[(j, c) for j, c in np.argwhere(~taken).tolist()]
        )


def _fixed_links(text: ParameterTable, names: list[str]) -> list[tuple[int, int, float]]:
    """Return as correlations the covariances of factors that are fixed at other than 0."""
    cells = [cell for cell in text.of("links") if cell.value and not cell.is_variance]
    variances, matrix, fixed = fixed_variances(text), np.eye(len(names)), []
    for line, _, first, second, value, *_ in cells:
        if first not in variances or second not in variances:
            raise line.error(
                "A covariance other than 0 can be fixed only between factors of fixed variance. "
                f"Free their first loadings with NA*, and add {first} ~~ 1*{first} and "
                f"{second} ~~ 1*{second}."
            )
        a, b = sorted((names.index(first), names.index(second)))
        matrix[a, b] = matrix[b, a] = value / np.sqrt(variances[first] * variances[second])
        fixed.append((a, b, float(matrix[a, b])))
    # Chains start with the free correlations at 0.
    if cells and np.linalg.eigvalsh(matrix)[0] < 1e-8:
        raise cells[-1].line.error(
            "The fixed correlations make no valid matrix while the others are 0. Free some of "
            "them, or fix the others too. Factors that correlate perfectly are one, so merge them."
        )
    return fixed


def _free_links(text: ParameterTable, names: list[str], correlated: bool) -> list[tuple[int, int]]:
    """Return the pairs of factors whose correlation is free."""
    # As in lavaan, factors correlate if both have covariates or neither, and no higher factor.
    regressed, explained = ({cell.row for cell in text.of(name)} for name in ("effects", "paths"))
    top = [i for i, name in enumerate(names) if correlated and name not in explained]
    free = {
        (a, b)
        for a, b in combinations(top, 2)
        if (names[a] in regressed) == (names[b] in regressed)
    }
    for cell in (cell for cell in text.of("links") if not cell.is_variance):
        a, b = sorted((names.index(cell.row), names.index(cell.column)))
        free = free | {(a, b)} if cell.value is None else free - {(a, b)}
    return sorted(free)


def _read_text(text: ParameterTable, correlated: bool) -> Stated:
    check_supported(text)
    higher = higher_factors(text)
    lower = [name for name in text.factors if name not in higher]
    factors = Factors(
        links=_free_links(text, [*lower, *higher], correlated),
        fixed_links=tuple(_fixed_links(text, [*lower, *higher])),
        higher={name: [lower.index(factor) for factor in under] for name, under in higher.items()},
        higher_leads=tuple(higher_leads(text, lower, list(higher))),
    )
    present = [cell for cell in text.measurements if cell.value != 0]
    pattern: dict[str, list[Hashable]] = {name: [] for name in lower}
    for cell in (cell for cell in present if cell.matrix == "loadings"):
        pattern[cell.column].append(cell.row)
    return Stated(pattern, factors, find_ties(present, fixed_variances(text)), text)


def read_pattern(pattern: Any, data: Any, *, correlated: bool) -> Stated:
    """Return the model that a dict of each factor's items, or text in lavaan's syntax, states."""
    if isinstance(pattern, str):
        return _read_text(tabulate_text(pattern, data), correlated)
    if not isinstance(pattern, Mapping) or not pattern:
        raise TypeError(
            "pattern must be a dict from each factor's name to a list of its items, or text in "
            "lavaan's syntax such as 'f =~ x1 + x2 + x3'."
        )
    named = {str(name): item_list(items, f"The factor {name!r}") for name, items in pattern.items()}
    links = list(combinations(range(len(named)), 2)) if correlated else []
    return Stated(named, Factors(links=links))
