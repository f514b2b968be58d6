"""From the cells' values, labels and ``==`` lines to each cell as a sum of free parameters."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from graphlib import CycleError, TopologicalSorter

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from bayesfa.core.formats import listed
from bayesfa.models.arithmetic import Step, evaluate, labels_in
from bayesfa.models.syntax.formulas import Line, Statement, steps_of
from bayesfa.models.syntax.parameter_table import Addresses, Cells, Form, Key

# A weight below this is what rounding has left of a term that cancelled.
_ROUNDING = 1e-9
# An equation is evaluated once for each of its parameters.
_MOST_LABELS = 200


def label_owners(cells: Cells, at: Addresses) -> dict[str, list[Key]]:
    """Return the cells of each label, first group first. A formula labels its own cell too."""
    owners = defaultdict(list)
    keys = sorted(
        (key for key in cells if cells[key].labels), key=lambda key: _rank(key, cells, at)
    )
    for key in keys:
        for label in cells[key].labels:
            owners[label].append(key)
    if wanted := [label for label in owners if "~" in label or "|" in label]:
        formulas = {"".join(at.formula(place).split()): place for place, _ in cells}
        for label in wanted:
            if label not in formulas:
                raise _line(cells, owners[label]).error(
                    f"The model has no parameter {label!r} to be equal to."
                )
            owners[label].insert(0, (formulas[label], at.order[0]))
    return dict(owners)


def _rank(key: Key, cells: Cells, at: Addresses) -> tuple[int, int]:
    return at.order.index(key[1]), _line(cells, [key]).number


def _line(cells: Cells, keys: list[Key]) -> Line:
    """Return the last line that speaks of any of these cells."""
    return max((cells[key].line or Line(0, "") for key in keys), key=lambda line: line.number)


def definitions_of(
    equations: list[Statement], labels: Mapping[str, object]
) -> dict[str, list[Step]]:
    """Return the steps of each ``:=`` line, in the text's order as far as they use each other."""
    lines, definitions = {}, {}
    for s in (s for s in equations if s.operator == ":="):
        if s.left in labels or s.left in definitions:
            raise s.line.error(f"{s.left!r} is a label or a definition already. Choose a new name.")
        lines[s.left], definitions[s.left] = s.line, steps_of(s.right, s.line)
    for name, steps in definitions.items():
        _require_known(steps, {*labels, *definitions}, lines[name])
    uses = {name: definitions.keys() & labels_in(steps) for name, steps in definitions.items()}
    position = {name: i for i, name in enumerate(definitions)}
    if all(position[used] < position[name] for name in uses for used in uses[name]):
        return definitions
    try:
        order = TopologicalSorter({name: sorted(own) for name, own in uses.items()}).static_order()
        return {name: definitions[name] for name in order}
    except CycleError as error:
        name = error.args[1][0]
        raise lines[name].error(f"{name!r} is defined by itself. Define it by labels.") from None


def _require_known(steps: list[Step], known: set[str], line: Line) -> None:
    for label in (label for label in labels_in(steps) if label not in known):
        if f"{label}[1]" in known:
            raise line.error(
                f"{label!r} labels the slopes of a covariate with several levels. Make a column of "
                "0 and 1 for each, and give each its own label."
            )
        has = f"The labels are {listed(sorted(known), 20)}." if known else "It has none."
        raise line.error(f"{label!r} is no label of the model, as a is in y ~ a*x. {has}")


def _plain_forms(cells: Cells, owners: Mapping[str, list[Key]]) -> dict[Hashable, list[Key]]:
    """Give equal cells one parameter, or the value of any of them. Return the cells of each."""
    equal = DisjointSet(cell.parameter for cell in cells.values())
    for first, *others in owners.values():
        for key in others:
            equal.merge(cells[first].parameter, cells[key].parameter)
    members = defaultdict(list)
    for key, cell in cells.items():
        members[equal[cell.parameter]].append(key)
    for parameter, keys in members.items():
        values = list(dict.fromkeys(v for key in keys if (v := cells[key].value) is not None))
        if len(values) > 1:
            raise _line(cells, keys).error(
                f"Parameters that are to be equal are fixed at {values[0]:g} and at {values[1]:g}. "
                "A factor's first loading is 1 unless NA* frees it."
            )
        for key in keys:
            cells[key].form = _tidy({None: values[0]} if values else {parameter: 1.0})
    return members


def _tidy(form: Form) -> Form:
    least = _ROUNDING * max((abs(w) for name, w in form.items() if name is not None), default=0)
    return {name: float(w) for name, w in form.items() if abs(w) > least}


def _difference(
    s: Statement, forms: Mapping[str, Form], definitions: Mapping[str, list[Step]]
) -> Form:
    """Return an equation's left side less its right, if that is linear in the parameters."""
    steps: list[Step] = [*steps_of(s.left, s.line), *steps_of(s.right, s.line), "-"]
    _require_known(steps, {*forms, *definitions}, s.line)
    needed = set(labels_in(steps))
    for name in reversed(list(definitions)):
        needed |= set(labels_in(definitions[name])) if name in needed else set()
    labels = [label for label in forms if label in needed]
    names = list({name: 0 for label in labels for name in forms[label] if name is not None})
    if len(names) > _MOST_LABELS:
        raise s.line.error(f"An equation can bind {_MOST_LABELS} parameters.")
    # It is evaluated at zero, at each unit vector, and at two points that reveal any bend.
    checks = np.random.default_rng(0).uniform(0.5, 2, (2, len(names))) * [[1], [-1]]
    points = np.vstack([np.zeros(len(names)), np.eye(len(names)), checks])
    values = {
        label: points @ [forms[label].get(name, 0) for name in names] + forms[label].get(None, 0)
        for label in labels
    }
    for name in (name for name in definitions if name in needed):
        values[name] = evaluate(definitions[name], values)
    result = np.broadcast_to(evaluate(steps, values), len(points))
    if np.isfinite(result).all():
        weights = result[1:-2] - result[0]
        if np.allclose(result[-2:], result[0] + checks @ weights):
            return _tidy(dict(zip(names, weights, strict=True)) | {None: result[0]})
    raise s.line.error(
        "Only linear equations are supported, such as a == b or a == 3 - b - c. To judge another, "
        "define its two sides' difference with := and see whether its interval holds 0."
    )


def solve(
    cells: Cells,
    owners: Mapping[str, list[Key]],
    equations: list[Statement],
    definitions: Mapping[str, list[Step]],
) -> None:
    """Set each cell's `form`. Every equation expresses one parameter by the others."""
    users = {name: set(keys) for name, keys in _plain_forms(cells, owners).items()}
    for s in (s for s in equations if s.operator == "=="):
        forms = {label: cells[keys[0]].form for label, keys in owners.items()}
        zero = _difference(s, forms, definitions)
        if not (free := [name for name in zero if name is not None]):
            if abs(zero.get(None, 0)) > _ROUNDING:
                raise s.line.error(
                    "It contradicts what is fixed already. A factor's first loading is 1 unless "
                    "NA* frees it."
                )
            continue
        lead = zero.pop(free[0])
        keys = users.pop(free[0])
        for cell in (cells[key] for key in keys):
            weight = cell.form.pop(free[0], 0) / lead
            names = cell.form.keys() | zero.keys()
            new = {name: cell.form.get(name, 0) - weight * zero.get(name, 0) for name in names}
            cell.form, cell.line = _tidy({name: new[name] for name in cell.form | zero}), s.line
        for name in free[1:]:
            users[name] |= keys
