"""From the roles in a model's text, and a table, to a `Spec`."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from bayesfa.core.errors import DataError
from bayesfa.data.coding import regressor_names
from bayesfa.models.arithmetic import Step, labels_in
from bayesfa.models.estimands import Estimands, Place
from bayesfa.models.identification import check_count, made_valid
from bayesfa.models.layout.sharing import SHARED
from bayesfa.models.layout.ties import Tied
from bayesfa.models.parts import Design, Factors, Noise, Pattern
from bayesfa.models.spec import Spec
from bayesfa.models.sweep_choice import check_width
from bayesfa.models.syntax.cast import Cast, operator_of
from bayesfa.models.syntax.equalities import definitions_of, label_owners, solve
from bayesfa.models.syntax.leads import factor_leads, higher_leads
from bayesfa.models.syntax.ordinal_units import check_scale_factors, with_free_units
from bayesfa.models.syntax.parameter_table import (
    Addresses,
    Cells,
    Key,
    stated_cells,
    usual_cells,
    usual_forms,
)
from bayesfa.models.syntax.rescaling import Rescaling, rescale
from bayesfa.models.syntax.unusual_cells import TieFinder
from bayesfa.models.syntax.waves import Waves, share_over_time


def _needs_order(cast: Cast, design: Design) -> bool:
    """Say whether it matters which group is the first: to ``c(...)``, or to the means' origin."""
    return any(s.n_groups > 1 for s in cast.statements) or _needs_origin(cast, design)


def _group_order(cast: Cast, spec: Spec) -> list[int]:
    """Return the groups in lavaan's order, which is that of their first rows, if that matters."""
    table, n = spec.table, len(spec.design.groups) or 1
    if table.group is None or not _needs_order(cast, spec.design):
        return list(range(n))
    return np.argsort(np.unique(table.group, return_index=True)[1]).tolist()


def _shared_slopes(cast: Cast, design: Design) -> Design:
    """Return the design in which only the covariates that the text leaves out move all factors."""
    if not cast.covariates and not cast.observed:
        return design
    columns = [rule["column"] for rule in design.coding for _ in regressor_names([rule])]
    others = [d for d in range(design.n_covariates) if columns[d] not in cast.covariates]
    return replace(design, paths=list(product(others, range(len(cast.lower) - len(cast.observed)))))


def _usual_spec(at: Addresses, spec: Spec) -> Spec:
    """Return the model with the text's factors, links and pairs, but with none of its ties."""
    cast = at.cast
    # A dict without values is a set that keeps the text's order.
    pattern: dict[str, dict[int, None]] = {name: {} for name in cast.factors}
    links, pairs = set(), dict[tuple[int, int], tuple[int, int]]()
    for s in (s for s in cast.of("=~", "~~") if s.value != 0):
        ((matrix, row, column),) = at.of(s)
        if matrix == "links":
            links.add((row, column))
        elif matrix == "pairs":
            pairs.setdefault((row, column), (at.items[s.left], at.items[s.right]))
        elif matrix == "loadings" or (matrix == "paths" and s.left in cast.higher):
            pattern[s.left][row] = None
    pattern |= {name: {at.items[name]: None} for name in cast.observed}
    for name in (name for name in cast.factors if not pattern[name]):
        line = next(s.line for s in cast.statements if s.left == name)
        raise line.error(f"Every loading of {name!r} is 0, so nothing measures it.", DataError)
    factors = Factors(
        links=sorted(links),
        higher={name: list(pattern[name]) for name in cast.higher},
        observed=tuple(at.factors[name] for name in cast.observed),
    )
    loadings = Pattern(at.k, {name: list(pattern[name]) for name in cast.lower})
    noise = Noise(residual_pairs=list(pairs.values()) or ())
    design = replace(at.design, symmetric=False)
    return replace(spec, loadings=loadings, factors=factors, noise=noise, design=design)


def _needs_origin(cast: Cast, design: Design) -> bool:
    """Say whether the model depends on where the columns have their zeros."""
    factors = set(cast.factors) - set(cast.observed)
    for s in cast.of("~1"):
        if s.labels or (s.value != 0 if s.left in factors else s.value is not None):
            return True
    explained = {s.left for s in cast.of("~")} - factors
    shares_intercepts = design.groups and "intercepts" in SHARED[design.invariance]
    return bool(shares_intercepts and (explained or cast.observed))


def _estimands(
    cells: Cells,
    at: Addresses,
    scales: Rescaling,
    owners: Mapping[str, list[Key]],
    definitions: Mapping[str, list[Step]],
    has_origin: bool,
) -> dict[str, Any]:
    """Return what the text asks for, as a fit saves it."""
    cast, stand_ins = at.cast, {at.items[name] for name in at.cast.observed}
    stated = [place for s in cast.statements for place in at.of(s)]

    over_time = at.design.waves and "intercepts" in SHARED[at.design.invariance]
    has_means = has_origin or (bool(over_time) and not cast.covariates)
    # Without causes that have means of their own, the intercepts of two levels are the means.
    means = at.table.has_mean & bool(at.design.levels and not (cast.covariates or stand_ins))

    def is_listed(place: Place) -> bool:
        matrix, row, column = place
        if matrix == "effects" and not row:
            return (has_means and column not in stand_ins) or column in np.flatnonzero(means)
        return matrix in ("variance", "thresholds") or (matrix == "noise" and row not in stand_ins)

    places = dict.fromkeys(stated + sorted(place for place, _ in cells if is_listed(place)))
    paths = [
        at.formula(place)
        for s in cast.of("~", "=~")
        for place in at.of(s)
        # `higher_loadings` holds those of factors with items on factors without.
        if operator_of(s) == "~" or (place[0] == "paths" and not place[1] < at.k <= place[2])
    ]
    used = {label for steps in definitions.values() for label in labels_in(steps)}
    labels = {x: (at.formula(own[0][0]), own[0][1]) for x, own in owners.items() if x in used}
    order = at.order if at.design.groups and _needs_order(cast, at.design) else []
    # An ordinal mediator's unit is set as a factor's is, by what its causes leave.
    with_unit = [s.left for s in cast.of("~~") if s.left == s.right and s.value] + cast.observed
    is_theta = any(at.items.get(name) in at.table.categories for name in with_unit)
    terms = {at.formula(place): place for place in places}
    fields = terms, list(dict.fromkeys(paths)), labels, definitions, *scales[:2], order, is_theta
    return Estimands(*fields)._asdict()  # type: ignore[arg-type]


def _fixed_correlations(ties: list[Tied], factors: Factors) -> tuple[list[Tied], Factors]:
    """Take from the ties the covariances that are fixed between factors of variance 1."""
    others = {x.row for x in ties if x.matrix in ("variance", "paths")}
    others |= {c for lower in factors.higher.values() for c in lower}
    values: dict[tuple[int, int], set[Any]] = {}
    for x in (x for x in ties if x.matrix == "links"):
        values.setdefault((x.row, x.column), set()).add(x.names or x.weight)
    fixed = {
        pair: value
        for pair, (value, *more) in values.items()
        if not more and isinstance(value, float) and not others & set(pair)
    }
    kept = [x for x in ties if x.matrix != "links" or (x.row, x.column) not in fixed]
    links = [pair for pair in factors.links if pair not in fixed]
    listed = tuple((*pair, value) for pair, value in fixed.items() if value)
    return kept, replace(factors, links=links, fixed_links=listed)


def _with_ties(spec: Spec, ties: list[Tied], has_origin: bool) -> Design:
    """Return the design with the ties, and with priors of the means that suit their origin."""
    design, p = spec.design, spec.table.n_items
    anchors = any(
        tie.matrix == "variance"
        or (tie.matrix == "effects" and not tie.row and tie.column >= p)
        or (tie.matrix != "noise" and tie.weight and not tie.names)
        for tie in ties
    )
    # Groups can be treated alike only while no tie says which of them has the unit or the origin.
    design = replace(design, tied=ties or (), symmetric=design.symmetric and not anchors)
    if not has_origin or not ties:
        return design
    centres = [
        *(spec.centre / spec.scale),
        *np.divide(design.regressor_centre, design.regressor_scale),
    ]
    sd = float(Design.mean_sd * (1 + np.abs(centres).max()))  # type: ignore[operator]
    return replace(design, from_zero=True, mean_sd=sd, factor_mean_sd=sd)


def _require_valid(spec: Spec, finder: TieFinder) -> None:
    """Refuse fixed covariances that no values of the free variances can make room for."""
    start = {name: np.full((1, *v.shape), float(v.positive)) for name, v in spec.variables.items()}
    try:
        made_valid(spec.structure, start)
    except np.linalg.LinAlgError:
        fixed = [
            key
            for key, cell in finder.cells.items()
            if key[0][0] in ("links", "pairs") and None in cell.form
        ]
        raise finder.line(fixed).error(
            "The fixed covariances make no valid matrix while the others are 0. Variables that "
            "correlate perfectly are one, so merge them, or else fix the other covariances too."
        ) from None


def translate(cast: Cast, waves: Waves, given: Spec) -> Spec:
    """Return the model of a text, from one that holds only its table, design and response."""
    table, order = given.table, _group_order(cast, given)
    over_time = {name: [cast.lower.index(f) for f in own] for name, own in waves.items()}
    given = replace(given, design=replace(given.design, anchor=order[0], waves=over_time))
    given = replace(given, design=_shared_slopes(cast, given.design))
    at, has_origin = Addresses(cast, table, given.design, order), _needs_origin(cast, given.design)
    if has_origin and not (table.has_mean | table.is_ordinal).all():
        raise DataError(
            "This model is about means too, and the matrix has none. Give Covariance its means=."
        )
    check_count(table, min(at.k - len(cast.observed), table.n_items - 1), shared_noise=True)
    if cast.of("~") or cast.higher or waves or given.design.moves_factors:
        check_width(table.n_items)
    usual = _usual_spec(at, given)
    cells = stated_cells(usual_cells(usual.structure, table), at, has_origin=has_origin)
    share_over_time(cells, waves, at)
    owners = label_owners(cells, at)
    definitions = definitions_of(cast.equations, owners)
    solve(cells, owners, cast.equations, definitions)
    pattern = usual.parts.pattern
    assert pattern is not None
    leads = factor_leads(cells, at, pattern), higher_leads(cells, at, usual.factors)
    scales = rescale(cells, at, np.where(table.is_ordinal, 2**0.5, given.scale))
    finder = TieFinder(cells, usual_forms(usual.structure), at, scales, given.scale)
    check_scale_factors(finder)
    ties, factors = finder.ties(), replace(usual.factors, higher_leads=tuple(leads[1]))
    if len(order) == 1:
        ties, factors = _fixed_correlations(ties, factors)
    is_third_order = any(max(lower) >= at.k for lower in factors.higher.values())
    if ties or definitions or has_origin or is_third_order or given.levels:
        asked = _estimands(cells, at, scales, owners, definitions, has_origin)
        factors = replace(factors, left_variance=tuple(scales.left_variance), estimands=asked)
    spec = replace(
        usual,
        loadings=replace(pattern, leads=leads[0] or ()),
        factors=factors,
        design=_with_ties(given, ties, has_origin),
    )
    if ties or factors.fixed_links:
        check_width(table.n_items)
        _require_valid(spec, finder)
    return with_free_units(spec) if ties and not spec.levels else spec
