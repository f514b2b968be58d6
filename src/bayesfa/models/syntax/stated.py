"""From a pattern, given as a dict or as text, to the parts of its model."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from bayesfa.core.table import Table
from bayesfa.data import find_items
from bayesfa.data.labels import name_of
from bayesfa.models.identification import check_count
from bayesfa.models.item_lists import item_list, item_positions
from bayesfa.models.parts import Factors, Pattern
from bayesfa.models.spec import Spec
from bayesfa.models.syntax.cast import Cast, cast_of
from bayesfa.models.syntax.column_names import has_rows, on_columns
from bayesfa.models.syntax.formulas import LEVEL, Line, Statement, parse
from bayesfa.models.syntax.level_blocks import TwoBlocks, read_blocks
from bayesfa.models.syntax.translation import translate
from bayesfa.models.syntax.waves import Waves, on_common_categories, read_waves, residuals_over_time


@dataclass(frozen=True)
class Stated:
    """A confirmatory model with its variables by name, since the table is read after it.

    It is a text with its `cast`, or else a `pattern` whose factors may be `correlated`. A text
    with two levels also has `blocks`.
    """

    cast: Cast | None = None
    waves: Waves = field(default_factory=dict)
    pattern: Mapping[str, Sequence[Hashable]] = field(default_factory=dict)
    correlated: bool = True
    blocks: TwoBlocks | None = None

    @property
    def items(self) -> list[Hashable]:
        """The columns that the model explains."""
        if self.blocks:
            return [name for name in self.blocks.columns if name not in self.covariates]
        if self.cast:
            return list(self.cast.items)
        return list(dict.fromkeys(item for items in self.pattern.values() for item in items))

    @property
    def covariates(self) -> list[str]:
        """The columns on which it regresses others, and which it does not explain."""
        return self.cast.covariates if self.cast else []

    def zeros(self, operator: str) -> list[Statement]:
        """Return the statements that fix a parameter at 0."""
        return [s for s in self.cast.of(operator) if s.value == 0] if self.cast else []

    def spec(self, table: Table, **others: Any) -> Spec:
        """Return the model of a table, given its design and response."""
        if self.cast:
            at = find_items(table.items, self.cast.items, "The model")
            items = dict(zip(self.cast.items, at, strict=True))
            table = on_common_categories(table, self.waves, self.cast, items)
            return translate(self.cast, self.waves, Spec(table, Pattern(0, {}), **others))
        positions = {
            name: item_positions(table, items, f"The factor {name!r}")
            for name, items in self.pattern.items()
        }
        k = check_count(table, len(positions), shared_noise=True)
        factors = Factors(links=list(combinations(range(k), 2)) if self.correlated else [])
        return Spec(table, Pattern(k, positions), factors=factors, **others)


def _as_statements(pattern: Mapping[str, Sequence[Hashable]]) -> list[Statement]:
    return [
        Statement(Line(count, f"the factor {name!r}"), name, "=~", name_of(item))
        for count, (name, items) in enumerate(pattern.items(), 1)
        for item in items
    ]


def read_pattern(
    pattern: Any, data: Any, *, correlated: bool, waves: Any = None, has_groups: bool = False
) -> Stated:
    """Return the model that a dict of each factor's items, or text in lavaan's syntax, states."""
    if isinstance(pattern, str):
        statements = parse(pattern)
        if any(s.operator == LEVEL for s in statements):
            blocks = read_blocks(statements, data, correlated=correlated)
            return Stated(blocks.cast, blocks=blocks)
    elif isinstance(pattern, Mapping) and pattern:
        named = {str(f): item_list(items, f"The factor {f!r}") for f, items in pattern.items()}
        if waves is None:
            return Stated(pattern=named, correlated=correlated)
        statements = _as_statements(named)
    else:
        raise TypeError(
            "pattern must be a dict from each factor's name to a list of its items, or text in "
            "lavaan's syntax such as 'f =~ x1 + x2 + x3'."
        )
    factors = list(dict.fromkeys(s.left for s in statements if s.operator == "=~"))
    statements = on_columns(statements, factors, data) if statements else []
    over_time = read_waves(waves, statements)
    statements += residuals_over_time(over_time, statements)
    cast = cast_of(
        statements, correlated=correlated, has_rows=has_rows(data), has_groups=has_groups
    )
    if len(cast.items) == 1:
        # A table needs two columns, so a lone outcome's covariates are modelled too.
        cast = cast_of(statements, correlated=correlated, has_rows=False, has_groups=has_groups)
    return Stated(cast, over_time)
