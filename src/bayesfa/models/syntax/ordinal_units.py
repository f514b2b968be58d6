"""The unit of an ordinal item's latent response, in a model with constraints.

The package fixes the residual variance, which lavaan calls the theta parameterisation. A line with
``~*~`` fixes the whole variance, which is the same model only if it does no more than set a unit.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from bayesfa.models.estimands import Estimands, Setter
from bayesfa.models.latent_scales import free_units
from bayesfa.models.layout.ties import Tied, tied_cells
from bayesfa.models.parts import NO_VARIANCE, UNIT_NOISE
from bayesfa.models.spec import Spec
from bayesfa.models.syntax.unusual_cells import TieFinder


def _are_moved(finder: TieFinder, responses: list[tuple[int, int]]) -> bool:
    """Say whether these are binary, and free intercepts undo that their thresholds are equal."""
    n_free = sum(
        len(finder.users.get(next(iter(finder.cells[("effects", 0, j), g].form), None), ())) == 1
        for j, g in responses
    )
    is_binary = len(finder.at.table.categories[responses[0][0]]) == 2
    return is_binary and n_free >= len(responses) - 1


def check_scale_factors(finder: TieFinder) -> None:
    """Refuse a scaling factor that is tied, or fixed where something else sets its unit too."""
    at, cells = finder.at, finder.cells
    if not (scaled := at.cast.of("~*~")):
        return
    data = (-1, -1)
    responses = [(j, g) for j in at.table.categories for g in at.order]
    units = DisjointSet([data, *responses])
    for keys in finder.users.values():
        own = [(j, g) for place, g in keys for j in finder.item_of(place) if (j, g) in units]
        if len(keys) == 1 or (keys[0][0][0] == "thresholds" and _are_moved(finder, own)):
            continue
        for other in own[1:]:
            units.merge(own[0], other)
    for (place, g), cell in cells.items():
        for j in finder.item_of(place) if None in cell.form and place[0] != "noise" else ():
            units.merge(data, (j, g) if (j, g) in units else data)
    fixed = [units[data]]
    fixed += [units[j, g] for j, g in responses if None in cells[("noise", j, -1), g].form]
    for s in scaled:
        (place,), j = at.of(s), at.items[s.left]
        for g in at.order if s.n_groups == 1 else [at.order[s.group]]:
            form = cells[place, g].form
            is_tied = any(len(finder.users[name]) > 1 for name in form.keys() - {None})
            if is_tied or (None in form and fixed.count(units[j, g]) > 1):
                raise s.line.error(
                    "Here a scaling factor does more than set a unit, and that is supported only "
                    "for the residual variance. Write the model for parameterization='theta', with "
                    f"{s.left} ~~ 1*{s.left}. That is a slightly different model of the same df."
                )


def with_free_units(spec: Spec) -> Spec:
    """Return the model in which fixed residuals that only set a unit are multiples of a free one.

    It is the same model, and its responses can then change their unit in one move.
    """
    ties, asked = tied_cells(spec.design), Estimands(**spec.factors.estimands)
    is_fixed = [
        x.matrix == "noise"
        and x.row in spec.table.categories
        and not x.names
        and x.weight > NO_VARIANCE
        for x in ties
    ]
    if not any(is_fixed):
        return spec

    def freed(name_of: Callable[[Tied], tuple[str, ...]]) -> Spec:
        own = [
            x._replace(names=name_of(x)) if fixed else x
            for x, fixed in zip(ties, is_fixed, strict=True)
        ]
        return replace(spec, design=replace(spec.design, tied=own))

    unit_of = free_units(freed(lambda x: (f"{x.row} in {x.group}",)).structure).of
    fixed = list(compress(ties, is_fixed))
    firsts = {unit_of[x.group, x.row]: x for x in reversed(fixed)}
    names = {
        u: (f"unit {u + 1}, of {spec.table.items[x.row]}",) for u, x in firsts.items() if u >= 0
    }
    setters = [
        Setter(
            np.argwhere(unit_of == u).tolist(),
            x.group,
            ("noise", x.row, -1),
            x.weight / UNIT_NOISE,
            2,
        )
        for u, x in firsts.items()
        if u >= 0
    ]
    is_theta = asked.is_theta or len(fixed) > len(setters)
    asked = asked._replace(setters=[*setters, *asked.setters], is_theta=is_theta)
    spec = freed(lambda x: names.get(unit_of[x.group, x.row], ()))
    return replace(spec, factors=replace(spec.factors, estimands=asked._asdict()))
