"""A text with ``level:`` blocks, as one cast whose variables are those of both levels."""

from collections import Counter
from typing import Any, NamedTuple

from bayesfa.core.levels import SUFFIX
from bayesfa.models.syntax.cast import Cast, cast_of, operator_of
from bayesfa.models.syntax.column_names import on_columns
from bayesfa.models.syntax.formulas import EQUATIONS, LEVEL, Statement


class TwoBlocks(NamedTuple):
    """The cast of both levels, each factor's level, and the levels that name each column."""

    cast: Cast
    factor_level: list[int]
    columns: dict[str, set[int]]


def _by_level(statements: list[Statement]) -> list[list[Statement]]:
    """Return the statements under each heading. As in lavaan, the first block is that within."""
    headings = [s for s in statements if s.operator == LEVEL]
    own = [s for s in statements if s.operator not in EQUATIONS]
    if own[0].operator != LEVEL:
        raise own[0].line.error("It comes before the first level. Put it under level: 1 or 2.")
    if len(headings) != 2 or headings[0].right == headings[1].right:
        raise headings[-1].line.error(
            "A model with levels has two: first level: 1, within clusters, and then level: 2."
        )
    names = [heading.right.lower() for heading in headings]
    if names[0] in ("2", "between") or names[1] in ("1", "within"):
        raise headings[0].line.error("The level within clusters comes first. Swap the two blocks.")
    second = own.index(headings[1])
    blocks = [own[1:second], own[second + 1 :]]
    for heading, block in zip(headings, blocks, strict=True):
        if not block:
            raise heading.line.error(
                "This level is empty. For variances without factors, write x1 ~~ x1 for each item."
            )
    return blocks


def _without_means(block: list[Statement]) -> list[Statement]:
    """Drop the intercepts, which every item has, and refuse what would bind them."""
    factors = {s.left for s in block if s.operator == "=~"}
    for s in block:
        is_bound = s.labels or (s.value != 0 if s.left in factors else s.value is not None)
        if s.operator in ("|", "~*~") or (operator_of(s) == "~1" and is_bound):
            raise s.line.error(
                "With two levels, each item has one free intercept or free thresholds, and the "
                "factors' means are 0. Fixing or tying those is not supported."
            )
    return [s for s in block if operator_of(s) != "~1"]


def _renamed(cast: Cast, taken: set[str]) -> Cast:
    """Return the cast between clusters, with the suffix on the names that the other level has."""

    def new(name: str) -> str:
        return name + SUFFIX * (name in taken)

    statements = [s._replace(left=new(s.left), right=new(s.right)) for s in cast.statements]
    roles = cast.lower, cast.higher, cast.observed, cast.items, cast.covariates, cast.given
    return Cast(statements, [], *(list(map(new, names)) for names in roles))


def _joined(within: Cast, between: Cast) -> Cast:
    latent = [x for cast in (within, between) for x in cast.lower if x not in cast.observed]
    observed = within.observed + between.observed
    return Cast(
        within.statements + between.statements,
        within.equations,
        latent + observed,
        within.higher + between.higher,
        observed,
        within.items + between.items,
        within.covariates + between.covariates,
        within.given + between.given,
    )


def read_blocks(statements: list[Statement], data: Any, *, correlated: bool) -> TwoBlocks:
    """Return the roles in a text that has levels."""
    equations, blocks = [s for s in statements if s.operator in EQUATIONS], []
    for block in map(_without_means, _by_level(statements)):
        factors = [s.left for s in block if s.operator == "=~"]
        blocks.append(on_columns(block, factors, data) + equations)

    def casts(has_rows: bool) -> list[Cast]:
        options = {"correlated": correlated, "has_rows": has_rows, "has_groups": False}
        return [cast_of(block, **options) for block in blocks]

    within, between = casts(has_rows=True)
    counts = Counter(x for cast in (within, between) for x in cast.items + cast.covariates)
    is_lone = len({*within.items, *between.items}) < 2
    if is_lone or any(counts[x] > 1 for x in within.covariates + between.covariates):
        # As in lavaan, a cause at both levels is split into latent components, like an item.
        within, between = casts(has_rows=False)
    columns: dict[str, set[int]] = {}
    for level, cast in enumerate((within, between)):
        for name in cast.items + cast.covariates:
            columns.setdefault(name, set()).add(level)
    for s in (s for s in within.of("=~") + between.of("=~") if s.left in columns):
        raise s.line.error(f"{s.left!r} is a factor here, and a column at the other level.")
    between = _renamed(between, {*within.items, *within.factors})
    cast = _joined(within, between)
    return TwoBlocks(cast, [int(name not in within.factors) for name in cast.factors], columns)
