"""Where the two ways to give a latent response its unit make different models.

The package fixes the residual variance, which lavaan calls the theta parameterisation. A line with
``~*~`` fixes the whole variance, which is the same model only if it does no more than set a unit.
"""

from scipy.cluster.hierarchy import DisjointSet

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
