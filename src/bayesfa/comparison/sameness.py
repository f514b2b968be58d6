"""Whether two fits are of the same data. If not, their elpds cannot be compared."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from bayesfa.core.errors import DataError
from bayesfa.core.formats import listed
from bayesfa.core.migrations import Settings
from bayesfa.core.saved import levels_in
from bayesfa.core.table import Table


def _difference(first: Table, second: Table, names: tuple[Hashable, Hashable]) -> str | None:
    """Say how the tables differ, with the remedy. The order of the columns does not count."""
    items, others = ([str(item) for item in table.items] for table in (first, second))
    if odd := sorted(set(items) ^ set(others)):
        return f"they are of different items: only one has {listed(odd)}. Fit both to one table"
    position = {item: j for j, item in enumerate(others)}
    order = [position[item] for item in items]
    if (unlike := first.is_count != second.is_count[order]).any():
        return (
            f"only one takes {listed([items[j] for j in np.flatnonzero(unlike)])} as counts. A "
            "count has a probability, which cannot be set against the density of a continuous or "
            "skewed item, or against categories that end at the largest count seen. Give both "
            "builders the same counts="
        )
    if (unlike := first.is_ordinal != second.is_ordinal[order]).any():
        more = int(second.is_ordinal.sum() > first.is_ordinal.sum())
        table, ordinal, other = (first, second)[more], names[more], names[1 - more]
        wanted = True if table.is_ordinal.all() else table.items[table.is_ordinal].tolist()
        return (
            f"only one takes {listed([items[j] for j in np.flatnonzero(unlike)])} as ordinal. It "
            "gives the probabilities of categories, and the other gives densities, which change "
            f"with the units, so neither can be called higher. Build {other!r} with "
            f"ordinal={wanted}, as {ordinal!r} has it, or build "
            + ("both" if first.categories and second.categories else repr(ordinal))
            + " with ordinal=False, which is the only way for PPCA and Student-t models. To judge "
            "whether items need to be ordinal, compare the loadings of the two fits"
        )
    if first.n_obs != second.n_obs:
        return (
            f"they are of different rows: {first.n_obs} against {second.n_obs}. Fit both to one "
            "table; rows with gaps need not be dropped"
        )
    if first.values is None or second.values is None:
        return _moment_difference(first, second, order)
    if not np.array_equal(first.obs, second.obs):
        labels, other_labels = first.obs.astype(str), second.obs.astype(str)
        if (unlike := labels != other_labels).any():
            return (
                f"they are of different rows, or of rows in another order: one has row "
                f"{labels[unlike][0]} where the other has {other_labels[unlike][0]}. Fit both to "
                "one table"
            )
    changed = [
        items[j]
        for j, other in enumerate(order)
        if not np.allclose(first.values[:, j], second.values[:, other], 1e-12, 0, equal_nan=True)
    ]
    if changed:
        return (
            f"their values differ in {listed(changed)}. Fit both to one table, in the same units; "
            "the models do their own scaling"
        )
    return _scheme_difference(first, second)


def _moment_difference(first: Table, second: Table, order: list[int]) -> str | None:
    if first.moments is None or second.moments is None:
        return "only one of them has the rows. Fit both to one table"
    if np.allclose(first.moments.covariance, second.moments.covariance[np.ix_(order, order)]):
        return None
    return "their covariances differ. Fit both to the same matrices"


def same_saturated_model(first: Table, second: Table) -> bool:
    """Whether two tables of the same rows have the same groups and regressors."""
    if first.moments is not None:
        one, two = (sorted(own.n_obs for own in t.group_moments or ()) for t in (first, second))
        return one == two
    same_groups = _same_partition(first.group, second.group)
    return same_groups and _regressor_columns(first) == _regressor_columns(second)


def _regressor_columns(table: Table) -> set[bytes]:
    return set() if table.regressors is None else {x.tobytes() for x in table.regressors.T}


def _same_partition(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    """Whether two sets of labels put the same rows together, whatever they call them."""
    if first is None or second is None:
        return first is second
    return np.array_equal(pd.factorize(first)[0], pd.factorize(second)[0])


def _scheme_difference(first: Table, second: Table) -> str | None:
    """Say why the same rows would be left out or counted differently."""
    one, two = first.scheme, second.scheme
    if not _same_partition(one.cluster, two.cluster):
        return (
            "their clusters differ, and a new cluster is harder to predict than a new row of a "
            "known one. Give both builders the same cluster="
        )
    if not np.array_equal(one.period, two.period):  # type: ignore[arg-type]
        return (
            "their times differ, so they leave out different stretches. Give both builders the "
            "same time=, which may be False"
        )
    if np.allclose(first.weight, second.weight, 1e-9, 0):
        return None
    if one.weight is not None and two.weight is not None and np.allclose(one.weight, two.weight):
        return (
            "their groups differ, and weights are scaled to average 1 in each group. Give both "
            "builders weights that already do: weight / weight.groupby(group).transform('mean')"
        )
    return (
        "their weights differ, so they predict different populations. Give both builders the "
        "same weights="
    )


def require_same_data(tables: Mapping[Hashable, Table], *, needs_rows: bool = True) -> None:
    """Refuse tables that differ, and those without rows unless their moments will do."""
    for name, table in tables.items():
        if needs_rows or table.moments is None:
            table.require_rows(f"Comparing {name!r}")
    (name, first), *rest = tables.items()
    for other, second in rest:
        if difference := _difference(first, second, (name, other)):
            raise DataError(f"Cannot compare {name!r} with {other!r}, as {difference}.")


def require_same_counting(settings: Mapping[Hashable, Settings]) -> None:
    """Refuse to set a model that counts an item once in each cluster against one that does not."""
    levels = {name: levels_in(own) for name, own in settings.items()}
    once = [name for name, own in levels.items() if own and own.is_of_cluster.any()]
    if once and (by_row := [name for name, own in levels.items() if own is None]):
        raise DataError(
            f"Cannot compare {once[0]!r} with {by_row[0]!r}, as the first counts an item of a "
            "whole cluster once, and the other once for each row. Leave that item out of both."
        )
