"""The checks on a table's numbers, which in-memory and Dask tables share."""

import numpy as np

from bayesfa.data.codes import check_codes
from bayesfa.data.dependence import find_copies, find_totals
from bayesfa.data.identifiers import check_identifier, is_ranking
from bayesfa.data.problems import Problem, listing

MIN_VALUES = 3
_RELATIONS = {
    "copy": ("Duplicated columns", "a copy of"),
    "total": ("Totals or means of other columns", "the total of"),
    "mean": ("Totals or means of other columns", "the mean of"),
    "complement": ("Totals or means of other columns", "a constant minus the total of"),
}


def sorted_values(column: np.ndarray) -> np.ndarray:
    """Return a column's values in ascending order, without its gaps."""
    ordered = np.sort(column)
    return ordered[: np.searchsorted(ordered, np.nan)]


def check_variation(ordered: np.ndarray, name: str) -> Problem | None:
    """Refuse a column, given as its sorted values, that has no variance to explain."""
    if len(ordered) == 0:
        remedy = "Drop it."
        if name.startswith("Unnamed: "):
            remedy += " It comes from a separator at the end of each line of the file."
        return Problem(name, "Empty columns", remedy)
    if len(ordered) < MIN_VALUES:
        return Problem(name, "Too few values", "Drop it.", f"only {len(ordered)}")
    span = ordered[-1] - ordered[0]
    if span <= 1e-14 * abs(ordered[0]):
        return Problem(name, "Constant columns", "Drop it.", f"always {ordered[0]:g}")
    if span < 1e-150:
        return Problem(name, "Values too small to square", "Express them in larger units.")
    return None


def check_columns(
    values: np.ndarray,
    ordered: list[np.ndarray],
    names: list[str],
    allowed: np.ndarray,
    look_for_codes: np.ndarray,
) -> list[Problem]:
    """Return the first problem of each column.

    `ordered` holds each column's `sorted_values`. `allowed` and `look_for_codes` are masks.
    """
    rankings = sum(len(column) > 0 and is_ranking(column) for column in ordered)
    among_ranks = rankings > max(2, len(names) / 2) or rankings == len(names)
    problems, sound = [], []
    for j, name in enumerate(names):
        problem = check_variation(ordered[j], name)
        if problem is None and not allowed[j]:
            column = values[:, j]
            problem = check_identifier(column[~np.isnan(column)], ordered[j], name, among_ranks)
            if problem is None and look_for_codes[j]:
                problem = check_codes(ordered[j], name, len(names))
        if problem is not None:
            problems.append(problem)
        elif not allowed[j]:
            sound.append(j)
    # An allowed column stays out of the search, so that its parts are not blamed in its place.
    return problems + _check_dependence(values, np.array(sound, dtype=int), names)


def _check_dependence(values: np.ndarray, columns: np.ndarray, names: list[str]) -> list[Problem]:
    problems = []
    for find in (find_copies, find_totals):
        relations = find(values if len(columns) == len(names) else values[:, columns])
        for relation in relations:
            fault, phrase = _RELATIONS[relation.kind]
            parts = listing([names[columns[k]] for k in relation.parts], 6)
            remedy = (
                "Drop it: it adds no information and would force a factor of its own. "
                "To keep it all the same, name it in allow=[...]."
            )
            name = names[columns[relation.head]]
            problems.append(Problem(name, fault, remedy, f"{phrase} {parts}"))
        columns = np.delete(columns, [relation.head for relation in relations])
    return problems
