"""From statements to parameters, each fixed at a value, free, or tied to others by a label."""

from collections.abc import Iterable

from bayesfa.models.syntax.formulas import Statement, number


def _merged(statements: Iterable[Statement]) -> list[Statement]:
    """Return one statement for each parameter. ``NA*x1 + a*x1`` is how one gets two modifiers."""
    merged: dict[tuple[str, ...], Statement] = {}
    for new in statements:
        names = (new.left, new.right)
        key = (new.operator, *(sorted(names) if new.operator == "~~" else names))
        old = merged.setdefault(key, new)
        if new is not old and new.operator == "=~" and new[4:] == old[4:]:
            raise new.line.error(f"{new.left!r} names {new.right!r} twice. Name it once.")
        values, freed = {old.value, new.value} - {None}, old.freed or new.freed
        if values and any(s.value is None and not s.labels and s.start is None for s in (old, new)):
            raise new.line.error(f"{' '.join(new[1:4])} is both free and fixed. Keep one.")
        if len(values) > 1 or (values and freed):
            raise new.line.error(f"{' '.join(new[1:4])} is given two values. Keep one.")
        merged[key] = old._replace(
            value=next(iter(values), None),
            freed=freed,
            labels=old.labels + new.labels,
            start=new.start if old.start is None else old.start,
        )
    return list(merged.values())


def _with_markers(statements: list[Statement]) -> list[Statement]:
    """Fix the first loading of each factor, unless the text fixes or frees it."""
    first = {s.left: s for s in reversed(statements) if s.operator == "=~"}
    return [
        s._replace(value=s.start or 1.0)
        if first.get(s.left) is s and s.value is None and not s.freed
        else s
        for s in statements
    ]


def resolve(statements: list[Statement]) -> list[Statement]:
    """Return the parameters, each fixed at a value, free, or with one label that others share."""
    parameters = _with_markers(_merged(s for s in statements if s.operator != "=="))
    # A parameter is also known by its formula, as in equal("f=~x2").
    formulas = ["".join("".join(s[1:4]).split()) for s in parameters]
    owners: dict[str, set[int]] = {formula: {i} for i, formula in enumerate(formulas)}
    for i, s in enumerate(parameters):
        for label in s.labels:
            if "~" in label and label not in formulas:
                raise s.line.error(f"The model has no parameter {label!r} to be equal to.")
            owners.setdefault(label, set()).add(i)
    sets, fixed = list(owners.values()), {i: [s] for i, s in enumerate(parameters)}
    for s in (s for s in statements if s.operator == "=="):
        label, other = (s.left, s.right) if s.left in owners else (s.right, s.left)
        if label not in owners or (other not in owners and number(other) is None):
            raise s.line.error("== needs a label of the model, and another label or a number.")
        sets.append(owners[label] | owners.get(other, set()))
        fixed[min(owners[label])].append(s._replace(value=number(other)))

    equal = {i: {i} for i in fixed}
    for members in sets:
        joined = set().union(*(equal[i] for i in members))
        equal |= dict.fromkeys(joined, joined)
    resolved = []
    for i, s in enumerate(parameters):
        members = set(equal[i])
        values = {f.value: f for j in sorted(members) for f in fixed[j] if f.value is not None}
        if len(values) > 1:
            (a, _), (b, culprit), *_ = values.items()
            raise culprit.line.error(
                f"Parameters that are to be equal are fixed at {a:g} and at {b:g}. A factor's "
                "first loading is 1 unless NA* frees it."
            )
        shared = [] if values or len(members) == 1 else sorted(members)
        labels = tuple(label for j in shared for label in parameters[j].labels)
        value, labelled = next(iter(values), None), bool(s.labels)
        resolved.append(s._replace(value=value, labels=labels[:1], labelled=labelled))
    return resolved
