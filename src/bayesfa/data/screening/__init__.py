"""Screening by evidence: the checks that in-memory and Dask tables share, and their messages."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesfa.data.columns import plain
from bayesfa.data.labels import name_of, portable
from bayesfa.data.missing import MissingCodes
from bayesfa.data.problems import Problem, as_typed, listing
from bayesfa.data.screening import strays
from bayesfa.data.screening.compositions import composition_problem
from bayesfa.data.screening.dependence import REST, find_relations
from bayesfa.data.screening.identifiers import label_kind
from bayesfa.data.screening.long_tails import strays_of_count, strays_of_skewed
from bayesfa.data.screening.order import wrong_orders
from bayesfa.data.screening.related import predicted, standardised
from bayesfa.data.screening.strata import unexplained

# Items are compared within this many rows and neighbouring columns, which keeps the cost linear.
_ROWS, _COLUMNS = 10_000, 60
_KEEP = "To keep it as it is, name it in allow=[...]."


def sorted_values(column: np.ndarray) -> np.ndarray:
    """Return a column's values in ascending order, without its gaps."""
    ordered = np.sort(column)
    return ordered[: np.searchsorted(ordered, np.nan)]


def screen(
    values: np.ndarray,
    ordered: list[np.ndarray],
    columns: pd.Index,
    allowed: np.ndarray,
    codes: MissingCodes,
    heavy_tails: bool = False,
    labels: dict[int, list[Any]] | None = None,
    rows: pd.Index | None = None,
    strata: Sequence[np.ndarray] = (),
    counts: Collection[int] = (),
    skewed: Collection[int] = (),
) -> list[Problem]:
    """Return the first problem of each column.

    `ordered` holds each column's `sorted_values`. The columns in `labels` hold positions in their
    list of categories. Each of `strata` gives every row its part, such as its group. The columns
    in `counts` and `skewed` may have long tails.
    """
    n, p = values.shape
    labels, keys = labels or {}, columns.tolist()
    names = [name_of(item) for item in portable(columns)]
    found = {j: fault for j in range(p) if (fault := _variation(ordered[j], names[j]))}
    chosen = np.sort(np.random.default_rng(0).choice(n, min(n, _ROWS), replace=False))
    sample = values[chosen]
    ranked = sum(len(x) > 2 and x[0] in (0, 1) and np.all(np.diff(x) == 1) for x in ordered)
    wrong: dict[int, list[Any]] = {}
    orders: dict[tuple[bool, tuple[Any, ...]], list[int]] = defaultdict(list)
    for block in np.array_split(np.arange(p), -(-p // _COLUMNS)) if p else ():
        ranks = pd.DataFrame(sample[:, block]).rank().to_numpy()
        z = standardised(ranks)
        relation = np.nansum(predicted(z, np.arange(len(block))) * z, axis=0) / np.sqrt(len(z))
        sound = {}
        for k, j in enumerate(block.tolist()):
            if j in found or allowed[j]:
                continue
            given = values[~np.isnan(values[:, j]), j]
            if kind := label_kind(given, ordered[j], names[j], ranked > p / 2, relation[k] > 1.5):
                remedy = f"Drop it, or move it to the row labels (set_index, index_col). {_KEEP}"
                example = ", ".join(f"{value:.12g}" for value in given[:3])
                found[j] = Problem(names[j], kind, remedy, f"{example}, ...")
            else:
                sound[k] = j
        part = {k: ordered[j] for k, j in sound.items() if codes.of(names[j]) != []}
        odd, apart = strays.find_strays(sample[:, block], ranks, part, p, heavy_tails)
        for parts in strata:
            odd = unexplained(odd, sample[:, block], parts[chosen], p, heavy_tails)
        scales = {
            k: {x: labels[j][int(x)] if j in labels else plain(x) for x in np.unique(ordered[j])}
            for k, j in sound.items()
            if k not in apart and j not in counts and (k in part or j in labels)
            if 2 <= np.count_nonzero(np.diff(ordered[j])) <= 10
        }
        for k, order in wrong_orders(sample[:, block], ranks, scales, odd):
            odd.pop(k, None)
            orders[sound[k] in labels, tuple(order)].append(sound[k])
        wrong |= {sound[k]: cells for k, cells in odd.items()}
    for kept, narrow in ((counts, strays_of_count), (skewed, strays_of_skewed)):
        wrong |= {j: narrow(wrong[j], ordered[j]) for j in wrong if j in kept}
    wrong = {j: cells for j, cells in wrong.items() if cells}
    for (is_labelled, best), members in orders.items():
        remedy = _order_remedy(list(best), [keys[j] for j in members], is_labelled)
        found |= {j: Problem(names[j], "Categories out of order", remedy) for j in members}
    if wrong:
        found |= _stray_problems(wrong, values, ordered, names, codes, labels, rows)
    # An allowed column stays out of the search, so that its parts are not blamed in its place.
    left = np.array([j for j in range(p) if j not in found and not allowed[j]], dtype=int)
    for k, (kind, parts) in find_relations(sample[:, left]).items() if len(left) > 1 else ():
        if kind == REST:
            whole = left[np.append(parts, k)].tolist()
            # Reads that were rarefied to one depth are still counts of each taxon.
            if all(j in counts for j in whole):
                continue
            named = [names[j] for j in whole], [keys[j] for j in whole]
            found[left[k]] = composition_problem(values[:, whole], *named)
            continue
        remedy = f"Drop it: it adds no information and would force a factor of its own. {_KEEP}"
        detail = f"{kind} {listing([names[j] for j in left[parts]], 6)}"
        found[left[k]] = Problem(names[left[k]], "Copies, totals or means", remedy, detail)
    return [found[j] for j in sorted(found)]


def _variation(ordered: np.ndarray, name: str) -> Problem | None:
    if len(ordered) == 0:
        cause = " It comes from a separator at the end of each line of the file."
        return Problem(name, "Empty columns", "Drop it." + cause * name.startswith("Unnamed: "))
    if len(ordered) < 3:
        return Problem(name, "Too few values", "Drop it.", f"only {len(ordered)}")
    if ordered[-1] - ordered[0] <= 1e-14 * abs(ordered[0]):
        return Problem(name, "Constant columns", "Drop it.", f"always {ordered[0]:g}")
    if ordered[-1] - ordered[0] < 1e-150:
        return Problem(name, "Values too small to square", "Express them in larger units.")
    return None


def _order_remedy(order: list[Any], keys: list[Any], is_labelled: bool) -> str:
    if is_labelled:
        call = f"astype(dict.fromkeys({keys}, pd.CategoricalDtype({order}, ordered=True)))"
    else:
        call = f"replace(dict.fromkeys({keys}, {dict(zip(order, sorted(order), strict=True))}))"
    return (
        f"The related items suggest the order {listing(order, len(order))}, or its reverse. If "
        f"that fits the wording, use table.{call}. If a category means no answer, declare it for "
        f"these columns in missing_values. {_KEEP}"
    )


def _stray_problems(
    wrong: dict[int, list[Any]],
    values: np.ndarray,
    ordered: list[np.ndarray],
    names: list[str],
    codes: MissingCodes,
    labels: dict[int, list[Any]],
    rows: pd.Index | None,
) -> dict[int, Problem]:
    # An empty list would take back the codes that are declared.
    all_real = "pass missing_values=[] or " * (codes.common is None and not codes.own)
    remedy = f"Correct a typing error. If they are real, {all_real}name the columns in allow=[...]."
    problems = {}
    for j, odd in wrong.items():
        rest = ordered[j][~np.isin(ordered[j], odd)]
        shown = [labels[j][int(x)] if j in labels else as_typed(x) for x in odd]
        detail = listing(shown)
        if len(rest):
            ends = (repr(labels[j][int(x)]) if j in labels else f"{x:g}" for x in rest[[0, -1]])
            detail += f" among values from {' to '.join(ends)}"
        if rows is not None:
            detail += f"; in row {listing(rows[np.isin(values[:, j], odd)].tolist(), 3)}"
        fault = "Likely missing codes or typing errors"
        problems[j] = Problem(names[j], fault, remedy, detail, shown)
    return problems
