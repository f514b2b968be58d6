"""From a pattern, given as a dict or as text, to the parts of its model."""

import difflib
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from bayesfa.core.errors import DataError
from bayesfa.core.table import Table
from bayesfa.data import Covariance, find_items
from bayesfa.data.frames import as_frame
from bayesfa.data.labels import names_of, portable
from bayesfa.data.lazy import is_lazy, lazy_labels
from bayesfa.data.misread import check_named
from bayesfa.data.problems import listing
from bayesfa.models import directions, identification, parts
from bayesfa.models.parts.part import Lead
from bayesfa.models.syntax import Line, Statement, parse, plain
from bayesfa.models.ties import Tie, find_ties, resolve


@dataclass(frozen=True)
class Stated:
    """A confirmatory model with its items by name, since the table is read after it.

    `zeros` are the (item, factor) loadings that are fixed at 0, with their lines. `paired` and
    `unpaired` are items whose residuals are said to correlate, and not to. `paths` has for each
    covariate the positions of the factors that are regressed on it. `statements` are those of a
    text, resolved.
    """

    pattern: dict[str, list[Hashable]]
    factors: parts.Orthogonal
    ties: Sequence[Tie] = ()
    zeros: Mapping[tuple[str, str], Line] = field(default_factory=dict)
    paired: Sequence[tuple[str, str]] = ()
    unpaired: Sequence[tuple[str, str]] = ()
    paths: Mapping[str, list[int]] = field(default_factory=dict)
    statements: Sequence[Statement] = ()

    @property
    def items(self) -> list[Hashable]:
        """The columns that the factors measure."""
        named = [item for items in self.pattern.values() for item in items]
        return list(dict.fromkeys(named + [item for item, _ in self.zeros]))

    @property
    def is_pattern(self) -> bool:
        """Whether the model only gives each factor its items."""
        return not (self.ties or self.paired or self.paths or self.factors.structured)

    def loadings(self, table: Table, cross_sd: float, search: bool) -> parts.Pattern:
        """Return the loadings. Those outside the pattern have a small SD, or are searched."""
        positions = {
            name: identification.item_positions(table, items, f"The factor {name!r}")
            for name, items in self.pattern.items()
        }
        k = identification.check_count(table, len(positions), shared_noise=True)
        names = list(positions)

        def position(item: str) -> int:
            return find_items(table.items, item, "The model")[0]

        leads = directions.factor_leads(self.statements, names, position, table.n_items)
        simple = parts.Pattern(k, positions, cross_sd, leads=leads)
        if cross_sd and self.zeros:
            raise next(iter(self.zeros.values())).error(
                "It fixes a loading at 0, and cross_loadings= lets every loading differ from 0. "
                'Remove the term, or use cross_loadings="search", which leaves it out.'
            )
        taken = simple.main(table.n_items)
        # Constraints can identify what the pattern alone does not, and `assemble` checks those.
        if not self.ties and not self.factors.structured:
            oblique = isinstance(self.factors, parts.Correlated)
            identification.check_pattern(taken, names, correlated=oblique)

        def cell(item: str, factor: str) -> tuple[int, int]:
            return position(item), names.index(factor)

        for zero in self.zeros:
            taken[cell(*zero)] = True
        ties = [(*cell(item, factor), weight, named) for item, factor, weight, named in self.ties]
        searched = [(j, c) for j, c in np.argwhere(~taken).tolist() if search]
        if not ties and not searched:
            return simple
        return parts.Constrained(**vars(simple), ties=ties, searched_loadings=searched)


def _columns(data: Any, wanted: Iterable[str]) -> list[str]:
    if isinstance(data, Mapping):
        data = next((each for each in data.values() if isinstance(each, Covariance)), data)
    if isinstance(data, Covariance | Table):
        return names_of(data.items)
    if is_lazy(data):
        return names_of(lazy_labels(data))
    check_named(frame := as_frame(data), wanted)
    return names_of(portable(frame.columns))


def _as_r_reads(name: str) -> str:
    """R turns the spaces and signs in a file's column names into dots."""
    return re.sub(r"\W", ".", " ".join(plain(name).split()))


def _column(name: str, line: Line, columns: list[str]) -> str:
    """Return the column that a name stands for."""
    if name in columns:
        return name
    alike = [column for column in columns if _as_r_reads(column) == _as_r_reads(name)]
    if len(alike) == 1:
        return alike[0]
    lowered = {column.lower(): column for column in columns}
    close = alike or [lowered[c] for c in difflib.get_close_matches(name.lower(), lowered, 3, 0.75)]
    if all(word in columns for word in re.split(r"[\s,]+", name)):
        advice = "Put a + between the names."
    elif close:
        advice = f"Did you mean {listing(close)}?"
    else:
        advice = f"The columns are {listing(columns, 30)}."
    raise line.error(f"{name!r} is neither a factor nor a column. {advice}", DataError)


def _on_columns(statements: list[Statement], factors: list[str], data: Any) -> list[Statement]:
    """Return the statements with each column under the name that it has in the table."""
    items = [s.right for s in statements if s.operator == "=~" and s.right not in factors]
    columns, matched = _columns(data, items), []
    for s in statements:
        left, right = s.left, s.right
        if s.operator != "==" and left not in factors:
            left = _column(left, s.line, columns)
        if s.operator != "==" and right not in factors and (s.operator, right) != ("~", "1"):
            right = _column(right, s.line, columns)
        matched.append(s._replace(left=left, right=right))
    return matched


def _hierarchy(loadings: list[Statement], factors: list[str]) -> dict[str, list[str]]:
    """Return the factors under each higher factor."""
    upper = [s for s in loadings if s.right in factors]
    higher = {name: [s.right for s in upper if s.left == name] for name in factors}
    higher = {name: lower for name, lower in higher.items() if lower}
    for s in loadings:
        if s.left == s.right:
            raise s.line.error(f"The factor {s.left!r} measures itself. Give it another name.")
    for s in (s for s in loadings if s.left in higher):
        if s.right not in factors:
            raise s.line.error(
                f"{s.left!r} has both factors and items, which is not supported. Give it only "
                "factors, or only items, as in a bifactor model with correlated=False."
            )
        if s.right in higher:
            raise s.line.error(
                f"Third-order factors are not supported. Remove {s.left!r}, and the second-order "
                "factors will correlate."
            )
        if sum(other.right == s.right for other in upper) > 1:
            raise s.line.error(f"{s.right!r} can be under one higher factor only. Choose one.")
    return higher


def _variances(statements: list[Statement], factors: list[str]) -> dict[str, Statement]:
    """Return the statements that fix a factor's variance."""
    fixed = {}
    for s in statements:
        if s.operator != "~~" or s.left != s.right or (s.value is None and not s.labels):
            continue
        if s.left not in factors:
            raise s.line.error(
                "A column's variance cannot be fixed or tied. Remove the modifier: the prior keeps "
                "residual variances positive, and priors={'noise_variance': ...} can narrow them."
            )
        if s.labels or (s.value or 0) <= 0:
            raise s.line.error(
                "A factor's variance can only be free, or fixed at a positive number. Remove the "
                "modifier: the prior keeps it positive."
            )
        fixed[s.left] = s
    return fixed


def _check_levels(
    loadings: list[Statement], higher: dict[str, list[str]], variances: dict[str, Statement]
) -> None:
    """Refuse what does more than set a scale in a second-order model."""
    for name, lower in higher.items():
        fixed = [s for s in loadings if s.left == name and (s.value is not None or s.labels)]
        if len(fixed) + (name in variances) > 1 or any(not s.value for s in fixed):
            raise fixed[-1].line.error(
                f"The loadings on {name!r} cannot be constrained. Set its scale by the first "
                f"loading alone, or by NA*{lower[0]} and {name} ~~ 1*{name}. Over two factors a "
                "higher one only restates their correlation, so leave it out."
            )
        for factor in (factor for factor in lower if factor in variances):
            labels = {s.labels for s in loadings if s.left == factor} - {()}
            if any(s.value if s.left == factor else s.labels in labels for s in loadings):
                raise variances[factor].line.error(
                    f"The residual variance of {factor!r} can be fixed only to set its scale, "
                    "with NA* on its first loading and no label shared with another factor. "
                    "Remove this line, and let a loading set the scale."
                )


def _covariances(
    statements: list[Statement], factors: list[str], items: set[str], covariates: list[str]
) -> list[Statement]:
    """Return the covariances of two factors or of two items."""
    kept = []
    for s in (s for s in statements if s.operator == "~~"):
        names = {s.left, s.right}
        if names <= set(covariates) and s.value is None and not s.labels:
            continue
        if not (names <= set(factors) or names <= items):
            raise s.line.error(
                "~~ must join two factors, or two items of factors. Put an item on a factor with "
                "=~, and regress a factor on any other column with ~."
            )
        if len(names) == 2 and (s.labels or (s.value and names <= items)):
            raise s.line.error(
                "Covariances cannot be tied, and one of residuals can be fixed only at 0. Remove "
                "the modifier, and compare the free estimates."
            )
        kept += [s] * (len(names) == 2)
    return kept


def _regressions(
    statements: list[Statement], lower: list[str], higher: Iterable[str], items: set[str]
) -> list[Statement]:
    """Return the regressions of factors on covariates."""
    kept, factors = [], {*lower, *higher}
    for s in (s for s in statements if s.operator == "~"):
        if s.right == "1":
            if s.left in factors or s.value is not None or s.labels:
                raise s.line.error(
                    "Intercepts are free and factors have mean 0, so remove this line. To compare "
                    "means, use group=, invariance= and free=."
                )
        elif s.right in factors:
            raise s.line.error(
                "Regressions on factors are not supported. Let factors correlate with ~~, and "
                "compute slopes from the draws of factor_corr. For an outcome, use factor_block."
            )
        elif s.left in factors - set(lower):
            raise s.line.error("A higher factor cannot have covariates. Regress its factors.")
        elif s.left not in factors:
            raise s.line.error(
                "Only factors can be regressed here. For direct effects on an item use "
                "covariates= with free={'intercepts': [...]}, or adjust_for= for all items."
            )
        elif s.right in items:
            raise s.line.error(f"{s.right!r} cannot be both an item and a covariate. Choose one.")
        elif s.value or s.labels:
            raise s.line.error("A slope can only be free or fixed at 0. Remove the modifier.")
        else:
            kept.append(s)
    return kept


def _factors(
    names: list[str],
    higher: dict[str, list[str]],
    usual: Iterable[tuple[str, str]],
    covariances: list[Statement],
    variances: dict[str, Statement],
    leads: list[Lead],
) -> parts.Orthogonal:
    """Return the simplest part in which the `usual` pairs correlate, unless the text objects."""
    free = {(names.index(a), names.index(b)) for a, b in usual}
    fixed, matrix = [], np.eye(len(names))
    for s in covariances:
        a, b = sorted((names.index(s.left), names.index(s.right)))
        free = free | {(a, b)} if s.value is None else free - {(a, b)}
        if not s.value:
            continue
        if not {s.left, s.right} <= set(variances):
            raise s.line.error(
                "A covariance other than 0 can be fixed only between factors of fixed variance. "
                f"Free their first loadings with NA*, and add {s.left} ~~ 1*{s.left} and "
                f"{s.right} ~~ 1*{s.right}."
            )
        product = (variances[s.left].value or 1.0) * (variances[s.right].value or 1.0)
        matrix[a, b] = matrix[b, a] = s.value / product**0.5
        fixed.append((a, b, float(matrix[a, b])))
    # Chains start with the free correlations at 0.
    if np.linalg.eigvalsh(matrix)[0] < 1e-8:
        raise [s for s in covariances if s.value][-1].line.error(
            "The fixed correlations make no valid matrix while the others are 0. Free some of "
            "them, or fix the others too. Factors that correlate perfectly are one, so merge them."
        )
    links: dict[str, Any] = {"links": sorted(free), "fixed_links": fixed}
    if higher:
        under = {name: [names.index(f) for f in lower] for name, lower in higher.items()}
        return parts.SecondOrder(higher=under, higher_leads=leads, **links)
    if fixed or 0 < len(free) < len(names) * (len(names) - 1) // 2:
        return parts.Restricted(**links)
    return parts.Correlated() if free else parts.Orthogonal()


def _read_text(text: str, data: Any, correlated: bool) -> Stated:
    statements = parse(text)
    factors = list(dict.fromkeys(s.left for s in statements if s.operator == "=~"))
    if not factors:
        raise ValueError("The model has no factor. Write one as f =~ x1 + x2 + x3.")
    statements = resolve(_on_columns(statements, factors, data))
    loadings = [s for s in statements if s.operator == "=~"]
    higher, variances = _hierarchy(loadings, factors), _variances(statements, factors)
    _check_levels(loadings, higher, variances)
    lower = [name for name in factors if name not in higher]
    items = {s.right for s in loadings} - set(factors)
    regressions = _regressions(statements, lower, higher, items)
    covariates = list(dict.fromkeys(s.right for s in regressions))
    covariances = _covariances(statements, factors, items, covariates)

    # As in lavaan, factors correlate if both have covariates or neither, and no higher factor.
    names, regressed = [*lower, *higher], {s.left for s in regressions}
    top = [name for name in names if correlated and all(name not in h for h in higher.values())]
    usual = [(a, b) for a, b in combinations(top, 2) if (a in regressed) == (b in regressed)]
    between = [s for s in covariances if s.left in factors]
    pairs = [s for s in covariances if s.left in items]
    present = [s for s in loadings if s.value != 0]
    leads = directions.higher_leads(statements, lower, list(higher))
    paths = {
        name: sorted(lower.index(s.left) for s in regressions if s.right == name and s.value != 0)
        for name in covariates
    }
    if regressions and not any(paths.values()):
        raise regressions[0].line.error("Every slope is fixed at 0. Remove the regressions.")
    return Stated(
        {name: [s.right for s in present if s.left == name] for name in lower},
        _factors(names, higher, usual, between, variances, leads),
        find_ties(present, variances),
        zeros={(s.right, s.left): s.line for s in loadings if s.value == 0},
        paired=[(s.left, s.right) for s in pairs if s.value is None],
        unpaired=[(s.left, s.right) for s in pairs if s.value == 0],
        paths=paths,
        statements=statements,
    )


def read_pattern(pattern: Any, data: Any, *, correlated: bool) -> Stated:
    """Return the model that a dict of each factor's items, or text in lavaan's syntax, states."""
    if isinstance(pattern, str):
        return _read_text(pattern, data, correlated)
    if not isinstance(pattern, Mapping) or not pattern:
        raise TypeError(
            "pattern must be a dict from each factor's name to a list of its items, or text in "
            "lavaan's syntax such as 'f =~ x1 + x2 + x3'."
        )
    named = {
        str(name): identification.item_list(items, f"The factor {name!r}")
        for name, items in pattern.items()
    }
    oblique = correlated and len(named) > 1
    return Stated(named, parts.Correlated() if oblique else parts.Orthogonal())
