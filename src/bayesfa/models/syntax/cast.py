"""What each name in a model's text is: a factor, an item, a covariate, or a factor's stand-in.

A column that is only explained by others is an item, whose regressions are loadings and direct
effects. One that also explains others, or covaries with a factor, gets a factor that equals it.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

from bayesfa.core.errors import DataError
from bayesfa.models.arithmetic import labels_in
from bayesfa.models.syntax.formulas import EQUATIONS, Statement, steps_of

# Every update of a path is cubic in the factors.
MOST_FACTORS = 100
# Each equation may touch all the cells and definitions of those before it.
_MOST_EQUATIONS = 500


@dataclass(frozen=True)
class Cast:
    """A text's statements with those that it implies, and the role of each name.

    Attributes
    ----------
    statements, equations
        Those about one parameter, and the lines with ``:=`` or ``==``.
    lower, higher
        The factors that have items, with the `observed` ones last, and those that have none.
    given
        The observed factors that would be covariates, if the model could be conditional on them.
    """

    statements: list[Statement]
    equations: list[Statement]
    lower: list[str]
    higher: list[str]
    observed: list[str]
    items: list[str]
    covariates: list[str]
    given: list[str]

    @property
    def factors(self) -> list[str]:
        """All of them, in the model's order."""
        return self.lower + self.higher

    def of(self, *operators: str) -> list[Statement]:
        """Return the statements with these operators."""
        return [s for s in self.statements if operator_of(s) in operators]


def operator_of(s: Statement) -> str:
    """Return a statement's operator, which is "~1" for an intercept."""
    return "~1" if (s.operator, s.right) == ("~", "1") else s.operator


def effect_and_cause(s: Statement) -> tuple[str, str]:
    """Return the two ends of a loading or a regression."""
    return (s.right, s.left) if s.operator == "=~" else (s.left, s.right)


def _check_order(arrows: list[Statement]) -> None:
    """Refuse paths that lead back to where they began."""
    causes = defaultdict(set)
    for effect, cause in map(effect_and_cause, arrows):
        causes[effect].add(cause)
    try:
        TopologicalSorter(causes).prepare()
    except CycleError as error:
        loop = error.args[1]
        steps = set(zip(loop[1:], loop, strict=False))
        last = next(s for s in reversed(arrows) if effect_and_cause(s) in steps)
        if last.operator == "=~" and last.left == last.right:
            reason = f"The factor {last.left!r} measures itself. Give it another name."
        else:
            reason = (
                f"It closes the feedback loop {' -> '.join(loop[:12])}, and only models without "
                "loops are supported. With repeated measures, let each variable affect the other "
                "at the next wave."
            )
        raise last.line.error(reason) from None


def _check_products(own: list[Statement], equations: list[Statement]) -> None:
    """Refuse ``y ~ x*z``, where x is a variable that would be taken for an idle label."""
    variables = {name for s in own for name in (s.left, s.right)}
    uses = Counter(label for s in own for label in s.labels)
    suspects = [s for s in own if s.operator == "~" and s.n_groups == 1 and variables & {*s.labels}]
    for s in equations if suspects else ():
        uses.update(labels_in(steps_of(s.left, s.line)) + labels_in(steps_of(s.right, s.line)))
    for s in suspects:
        if all(uses[label] == 1 for label in s.labels):
            raise s.line.error(
                f"{s.labels[0]!r} is a variable, and before * it would only be a label. For an "
                "interaction of two columns, add their product as a column. For a label, choose "
                "another name."
            )


def _label_sets(statements: list[Statement], equations: list[Statement]) -> list[set[str]]:
    """Return the labels that constrain each other."""
    sets = [set(s.labels) for s in statements if s.labels]
    for s in (s for s in equations if s.operator == "=="):
        sets.append({x for side in (s.left, s.right) for x in labels_in(steps_of(side, s.line))})
    return sets


def _are_covariates(names: list[str], own: list[Statement], equations: list[Statement]) -> bool:
    """Say whether a model is the same given these columns, which only explain others.

    That is so if it leaves their moments free, and ties their slopes to nothing but slopes.
    """
    about = [s for s in own if operator_of(s) in ("~~", "~1") and {s.left, s.right} & {*names}]
    pairs = {
        frozenset((s.left, s.right)) for s in about if s.operator == "~~" and s.left != s.right
    }
    if about and pairs != set(map(frozenset, combinations(names, 2))):
        return False
    counts = Counter(label for s in own for label in s.labels)
    for s in equations:
        counts.update(labels_in(steps_of(s.right, s.line)) + labels_in(steps_of(s.left, s.line)))
    if any(s.value is not None or any(counts[x] > 1 for x in s.labels) for s in about):
        return False
    of_slopes = {x for s in own if s.operator == "~" and s.right in names for x in s.labels}
    others = {x for s in own if s.operator != "~" or s.right not in names for x in s.labels}
    return not any(both & of_slopes and both & others for both in _label_sets(own, equations))


def _implied_covariances(
    own: list[Statement], latent: list[str], given: list[str], correlated: bool
) -> list[Statement]:
    """Return the covariances that lavaan's ``cfa()`` frees unasked.

    They join the factors that nothing explains, the variables that explain nothing, and the
    `given` columns.
    """
    lines = {s.left: s.line for s in reversed(own)} | {s.right: s.line for s in reversed(own)}
    indicators = {s.right for s in own if s.operator == "=~"}
    regressions = [s for s in own if operator_of(s) == "~"]
    explained, explaining = {s.left for s in regressions}, {s.right for s in regressions}
    first = [name for name in latent if name not in indicators | explained]
    last = [name for name in lines if name in explained - explaining - indicators]
    stated = {frozenset((s.left, s.right)) for s in own if s.operator == "~~"}
    if len(first) + len(last) + len(given) > 3 * MOST_FACTORS:
        raise DataError(f"A model's text can have {MOST_FACTORS} factors, and as many outcomes.")
    return [
        Statement(lines[b], a, "~~", b)
        for names in (first, last, given)
        for a, b in combinations(names, 2)
        if frozenset((a, b)) not in stated and (correlated or a not in latent or b not in latent)
    ]


def _stand_ins(own: list[Statement], latent: list[str], covariates: list[str]) -> set[str]:
    """Return the columns that need a factor of their own."""
    regressions = [s for s in own if operator_of(s) == "~"]
    observed = {s.right for s in regressions} - {*latent, *covariates}
    if not latent and not observed:
        observed = {s.left for s in own} - set(covariates)
    while True:
        factors = {*latent, *observed}
        with_items = {s.left for s in own if s.operator == "=~" and s.right not in factors}
        more = {s.left for s in regressions if s.right in latent and s.right not in with_items}
        for s in own:
            if s.operator == "~~" and {s.left, s.right} & factors:
                more |= {s.left, s.right}
        if more <= factors:
            return observed
        observed |= more - factors


def cast_of(
    statements: list[Statement], *, correlated: bool, has_rows: bool, has_groups: bool
) -> Cast:
    """Return the roles in statements whose names are factors, or else the table's columns.

    Without rows there are no covariates, and what only explains others is modelled like the rest.
    """
    equations = [s for s in statements if s.operator in EQUATIONS]
    own = [s for s in statements if s.operator not in EQUATIONS]
    if len(equations) > _MOST_EQUATIONS:
        raise equations[_MOST_EQUATIONS].line.error(
            f"A model can have {_MOST_EQUATIONS} lines with := or ==. Give equal parameters one "
            "label, and compute further results from the draws."
        )
    arrows = [s for s in own if operator_of(s) in ("=~", "~")]
    if not arrows and not any(s.operator == "~~" for s in own):
        raise ValueError(
            "The model has no factor and no path. Write a factor as f =~ x1 + x2 + x3, and a "
            "regression as y ~ f."
        )
    _check_order(arrows)
    _check_products(own, equations)
    latent = list(dict.fromkeys(s.left for s in own if s.operator == "=~"))
    ends = list(map(effect_and_cause, arrows))
    effects, causes = {effect for effect, _ in ends}, dict.fromkeys(cause for _, cause in ends)
    covariates, given = [name for name in causes if name not in effects and name not in latent], []
    about = [s for s in own if operator_of(s) in ("~~", "~1") and {s.left, s.right} & {*covariates}]
    # With groups, a label or the level of invariance may tie the moments that the text names.
    if has_rows and not (about and has_groups) and _are_covariates(covariates, own, equations):
        dropped = set(about)
        own = [s for s in own if s not in dropped]
    else:
        # As in lavaan, a column whose moments the text names covaries only as the text says.
        named = {name for s in about for name in (s.left, s.right)}
        covariates, given = [], [name for name in covariates if name not in named]
    own += _implied_covariances(own, latent, given, correlated)

    stand_ins = _stand_ins(own, latent, covariates)
    sides: list[tuple[str, ...]] = [(s.right, s.left) for s in own if s.operator == "=~"]
    sides += [(s.left, s.right) if operator_of(s) in ("~", "~~") else (s.left,) for s in own]
    names = dict.fromkeys(name for side in sides for name in side)
    items = [name for name in names if name not in latent and name not in covariates]
    observed = [name for name in items if name in stand_ins]
    is_item = set(items) - stand_ins
    with_items = {s.left for s in own if s.operator == "=~" and s.right in is_item}
    lower = [name for name in latent if name in with_items] + observed
    higher = [name for name in latent if name not in with_items]
    if len(lower) + len(higher) > MOST_FACTORS:
        raise DataError(
            f"A model's text can have {MOST_FACTORS} factors, counting the columns that mediate, "
            f"and this has {len(lower) + len(higher)}."
        )
    return Cast(own, equations, lower, higher, observed, items, covariates, given)
