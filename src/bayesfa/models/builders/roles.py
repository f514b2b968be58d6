"""From a builder's data and keywords to its table, response and design."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pymc as pm

from bayesfa.core.errors import DataError
from bayesfa.core.options import one_of
from bayesfa.core.table import Table
from bayesfa.data import coding, find_items
from bayesfa.data.annotated import is_annotated
from bayesfa.data.background import entries_of, prepare_with_background, with_obs
from bayesfa.data.collection import without_weightless
from bayesfa.data.kinds import is_auto
from bayesfa.data.labels import name_of, names_of
from bayesfa.data.offsets import check_logged, offset_cells, without_offset
from bayesfa.data.problems import Problem, listing, raise_problems
from bayesfa.data.rough import with_constants
from bayesfa.models import parts
from bayesfa.models.assembly import BLOCK
from bayesfa.models.layout.sharing import SHARED

ItemChoice = bool | Literal["auto"] | Collection[Hashable]
LEVELS = ("search", "configural", "thresholds", "metric", "scalar", "strict")
# Fewer rows leave a group's means and factor covariances, or its own noise, to the prior.
_ROWS_IF_STRICT, _ROWS_FOR_NOISE = 5, 10


class Roles(NamedTuple):
    """The builders' keywords for groups and covariates.

    `stated` are the covariates whose slopes a model's text gives.
    """

    group: Any = None
    reference_group: Any = None
    invariance: str = "search"
    free: Mapping[str, Sequence[Hashable]] | None = None
    covariates: Any = None
    adjust_for: Any = None
    stated: Sequence[str] = ()
    has_waves: bool = False
    is_text: bool = False


class Collected(NamedTuple):
    """The builders' keywords for how the rows were collected."""

    cluster: Any = None
    weights: Any = None
    strata: Any = None
    time: Any = None


class ItemOptions(NamedTuple):
    """The builders' keywords for the items that are not normal as they stand."""

    ordinal: ItemChoice = False
    counts: ItemChoice = False
    skewed: ItemChoice = False
    offset: Any = None


def read_table(
    data: Any,
    likelihood: str,
    options: ItemOptions,
    roles: Roles,
    collected: Collected,
    **intake: Any,
) -> dict[str, Any]:
    """Return the table, its response part and its design part."""
    if getattr(pm.Model.get_context(error_if_none=False), "name", BLOCK) != BLOCK:
        raise TypeError(
            "This builder makes a model of its own, and would add nothing to the one that is "
            "open. Call it outside the `with` block, and extend its result: `with model: ...`. "
            "To add factors to the open model, use factor_block."
        )
    heavy = one_of(likelihood, "likelihood", ("normal", "student_t")) == "student_t"
    kinds = options._asdict()
    offset, column = kinds.pop("offset"), None
    covariates = entries_of(roles.covariates)
    named = [name_of(getattr(entry, "name", entry)) for entry in covariates]
    covariates += [name for name in roles.stated if name not in named]
    if offset is not None:
        if is_annotated(data):
            beside = [offset, roles.group, *covariates, *entries_of(roles.adjust_for), *collected]
            data = with_obs(data, beside, intake | kinds)
        data, offset, column = without_offset(data, offset)
    table = prepare_with_background(
        data,
        group=roles.group,
        covariates=covariates,
        adjust_for=roles.adjust_for,
        collected=collected._asdict(),
        **{name: False if heavy and is_auto(own) else own for name, own in kinds.items()},
        exposed=offset is not None,
        heavy_tails=heavy,
        **intake,
    )
    if offset is not None:
        table = replace(table, offset=offset_cells(offset, table), offset_column=column)
        check_logged(table)
    table = without_weightless(table)
    if table.has_links and not isinstance(data, Table):
        table = with_constants(table)
    chosen = {"table": table, "design": _design(table, roles)}
    if table.has_links:
        if heavy:
            raise ValueError(
                "Counts and skewed items with likelihood='student_t' are not supported: their "
                "links already make the long tails. Drop one of the two."
            )
        return chosen | {"response": parts.Linked()}
    if not heavy:
        return chosen | {"response": parts.Probit() if table.categories else parts.Gaussian()}
    table.require_rows("likelihood='student_t'")
    if table.categories:
        raise ValueError(
            "Ordinal items with likelihood='student_t' are not supported. Drop one of the two."
        )
    return chosen | {"response": parts.StudentT()}


def _design(table: Table, roles: Roles) -> parts.Design:
    groups, group_column, rules = table.background
    covariates = [
        r for r in rules if r["role"] == "covariates" for _ in coding.regressor_names([r])
    ]
    level = one_of(roles.invariance, "invariance", LEVELS)
    if not groups and roles.reference_group is not None:
        raise ValueError("reference_group needs group=.")
    is_plain = not groups and not covariates and not roles.has_waves
    # A model without covariates has no direct effects, which is all that "scalar" would say.
    if is_plain and (level not in ("search", *["scalar"] * roles.is_text) or roles.free):
        raise ValueError("invariance and free need group=, waves= or covariates=.")
    regressors: dict[str, Any] = {"regressors": coding.regressor_names(rules), "coding": rules}
    if table.regressors is not None:
        regressors["regressor_centre"] = np.average(table.regressors, 0, table.weight).tolist()
        regressors["regressor_scale"] = table.regressors.std(axis=0, ddof=1).tolist()
    if is_plain:
        return parts.Design(**regressors)
    if level == "thresholds" and not table.categories:
        raise ValueError(
            "invariance='thresholds' needs ordinal items, and this model has none. Name them in "
            "ordinal=, or use invariance='configural'."
        )
    if groups:
        _check_groups(table, level)
    elif level not in ("search", "scalar") and not roles.has_waves:
        raise ValueError(
            f"invariance={level!r} needs group= or waves=. With covariates alone, 'search' looks "
            "for direct effects on the items, and 'scalar' allows none."
        )
    return parts.Design(
        **regressors,
        groups=groups,
        group_column=group_column,
        reference=_reference(groups, roles.reference_group),
        symmetric=bool(groups) and level == "search",
        n_covariates=len(covariates),
        invariance=level,
        exempt=_exempt(table, roles.free, level, roles.has_waves),
    )


def _reference(groups: Sequence[Any], label: Any) -> int:
    if label is None:
        return 0
    if (position := coding.position_of(groups, label)) < 0:
        raise DataError(f"reference_group must be one of {listing(groups, 40)}, not {label!r}.")
    return position


def _exempt(table: Table, free: Any, level: str, has_waves: bool) -> dict[str, list[int]]:
    """Return the positions of the items that `free` names, by kind of parameter."""
    if free is None or (isinstance(free, Mapping) and not free):
        return {}
    if not isinstance(free, Mapping):
        raise TypeError(f"free must be a dict such as {{'intercepts': ['x3']}}, not {free!r}.")
    if level in ("search", "configural"):
        raise ValueError(
            f"free exempts items from a fixed level, and invariance={level!r} binds none for "
            "certain. Choose 'metric', 'scalar' or 'strict', or leave out free."
        )
    kinds = SHARED["strict"] if table.background.groups or has_waves else ("intercepts",)
    exempt = {
        one_of(kind, "Each key of free", kinds): sorted(set(find_items(table.items, items, "free")))
        for kind, items in free.items()
    }
    if others := [j for j in exempt.get("thresholds", ()) if j not in table.categories]:
        raise DataError(
            f"free names the thresholds of {listing(names_of(table.items[others]))}, and only "
            "ordinal items have any. Name them in ordinal=, or free their 'intercepts'."
        )
    return exempt


def _check_groups(table: Table, level: str) -> None:
    """Refuse groups that cannot determine what the level leaves to each of them."""
    labels, names = table.background.groups, np.array(names_of(table.items))
    if each := table.group_moments:
        sizes = [own.n_obs for own in each]
        if level != "configural" and all(np.allclose(np.diag(own.covariance), 1) for own in each):
            raise DataError(
                "These are correlation matrices, and standardising within groups erases the "
                "differences that are to be tested. Give each Covariance its sds=, or use "
                "invariance='configural'."
            )
        if level == "scalar" and each[0].mean is None:
            raise DataError(
                "invariance='scalar' is about the means. Give each Covariance its means=, or use "
                "invariance='metric'."
            )
    else:
        sizes = np.bincount(table.group if table.group is not None else []).tolist()
    least = _ROWS_IF_STRICT if level == "strict" else _ROWS_FOR_NOISE
    least = max(least, table.n_items + 1) if "loadings" not in SHARED[level] else least
    if small := {label: n for label, n in zip(labels, sizes, strict=True) if n < least}:
        lower = ", or choose a level that shares more" * (min(sizes) >= _ROWS_IF_STRICT)
        raise DataError(
            f"invariance={level!r} needs {least} rows in each group, and {len(small)} of the "
            f"{len(labels)} groups in {table.background.group_column!r} have fewer: "
            f"{listing([f'{label} ({n})' for label, n in small.items()])}. Merge or drop "
            f"them{lower}. A measurement, such as age, belongs in covariates=."
        )
    if table.values is None:
        return
    problems = []
    for g, label in enumerate(labels):
        own = table.values[table.group == g]
        seen = np.sum(~np.isnan(own), axis=0)
        is_flat = (np.fmax.reduce(own) == np.fmin.reduce(own)) & (seen > 1)
        if "loadings" not in SHARED[level]:
            remedy = "Drop them, or choose a level at which the groups share their loadings."
            fault = "Items that one group hardly answered, or answered all alike"
            faulty = (seen < _ROWS_IF_STRICT) | is_flat
        else:
            remedy = (
                "If the value stands for a question that was not asked, replace it with NaN. If it "
                "is a rating, name the item in ordinal=[...]. Otherwise drop the item."
            )
            fault = "Items that are constant within a group"
            is_discrete = table.is_ordinal | table.is_count
            faulty = is_flat & ~is_discrete & (level != "strict" or seen >= _ROWS_FOR_NOISE)
        problems += [Problem(n, fault, remedy, f"in {label!r}") for n in names[faulty].tolist()]
    raise_problems(problems)
