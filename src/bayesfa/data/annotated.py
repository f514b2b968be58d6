"""AnnData and MuData as tables. Both are known by their attributes, and are never imported."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd
import psutil
from scipy import sparse

from bayesfa.core.errors import DataError
from bayesfa.data.columns import label_key
from bayesfa.data.labels import names_of
from bayesfa.data.problems import listing

# Checking a table holds it so many times: as given, as floats, sorted, and as it is kept.
_COPIES = 4


def _is_from(data: Any, library: str) -> bool:
    return any(kind.__module__.partition(".")[0] == library for kind in type(data).__mro__)


def is_annotated(data: Any) -> bool:
    """Whether `data` is an AnnData or a MuData."""
    return (_is_from(data, "anndata") or _is_from(data, "mudata")) and hasattr(data, "obs_names")


def check_dense_size(n_rows: int, n_columns: int) -> None:
    """Refuse a matrix that is sparse or on disk, if it would not fit in memory as a table."""
    size, free = 8 * n_rows * n_columns, psutil.virtual_memory().available
    if _COPIES * size > free:
        raise MemoryError(
            f"{n_rows:,} rows of {n_columns:,} columns take {size / 1e9:,.1f} GB as a dense table, "
            f"and {_COPIES * size / 1e9:,.1f} GB while they are checked. {free / 1e9:.1f} GB are "
            "free. Pass fewer rows or columns, such as the genes that vary most."
        )


def views_in(data: Any) -> dict[str, list[str]] | None:
    """Return a MuData's modalities with the names of their items, or None for any other data.

    A variable that several modalities have is called ``modality:variable`` in each.
    """
    if not is_annotated(data) or not _is_from(data, "mudata"):
        return None
    if data.axis == 1:
        raise DataError(
            "The modalities of this MuData share variables, not samples (axis=1). Stack them with "
            "anndata.concat(dict(data.mod), label='dataset'), and name 'dataset' in group= or "
            "adjust_for=."
        )
    if not data.mod or any(_is_from(part, "mudata") for part in data.mod.values()):
        raise DataError("A MuData needs at least one modality, and each must be an AnnData.")
    own = {view: [str(name) for name in part.var_names] for view, part in data.mod.items()}
    owners = Counter(name for names in own.values() for name in set(names_of(names)))
    return {
        view: [
            name if owners[key] == 1 else f"{view}:{name}"
            for name, key in zip(names, names_of(names), strict=True)
        ]
        for view, names in own.items()
    }


def column_names(data: Any) -> list[str]:
    """Return the names of all columns of `obs` and of all variables, without reading a value."""
    variables = [name for _, names in _matrices(data).values() for name in names]
    return list(dict.fromkeys([*_obs_columns(data), *names_of(variables)]))


def annotated_frame(
    data: Any, beside: Iterable[Any] = (), items: Iterable[Any] | None = None
) -> pd.DataFrame:
    """Return the variables in `X`, followed by the columns of `obs` that are named.

    `beside` names columns that are no items, and passes over what `obs` lacks. With `items`, the
    variables that neither names are left unread.
    """
    beside, items = names_of(beside), None if items is None else names_of(items)
    wanted = None if items is None else {*items, *beside}
    matrices, rows, in_obs = _matrices(data, wanted or ()), _rows(data), _obs_columns(data)
    variables = {name for _, names in matrices.values() for name in names_of(names)}
    if twice := [name for name in beside if name in variables and name in in_obs]:
        raise DataError(
            f"{listing(twice)} names both a variable and a column of obs. Rename one of the two."
        )
    taken = {
        view: [j for j, name in enumerate(names_of(names)) if wanted is None or name in wanted]
        for view, (_, names) in matrices.items()
    }
    check_dense_size(len(rows), sum(map(len, taken.values())))
    parts = [pd.DataFrame(index=rows)]
    for view, (part, names) in matrices.items():
        if at := taken[view]:
            values = pd.DataFrame(_dense(part, at, view), part.obs_names, [names[j] for j in at])
            parts.append(values if values.index.equals(rows) else values.reindex(rows))
    for name in dict.fromkeys([*(items or ()), *beside]):
        if name in in_obs and name not in variables:
            parts.append(_joined(in_obs[name], name, rows).to_frame(name))
    return pd.concat([part.set_axis(rows) for part in parts], axis=1)


def _matrices(data: Any, wanted: Collection[str] = ()) -> dict[str, tuple[Any, list[str]]]:
    """Return each modality with the names of its items. An AnnData has one, without a name."""
    if (views := views_in(data)) is None:
        return {"": (data, list(data.var_names))}
    # New rows may lack the modality that made a fitted name ambiguous.
    return {
        view: (data.mod[view], [f"{view}:{n}" if f"{view}:{n}" in wanted else n for n in names])
        for view, names in views.items()
    }


def _modalities(data: Any) -> dict[str, Any]:
    return dict(data.mod) if _is_from(data, "mudata") else {}


def _rows(data: Any) -> pd.Index:
    """Return the samples' names. A MuData's own list lags behind changes to its modalities."""
    rows, parts = data.obs_names, _modalities(data)
    if all(part.obs_names.equals(rows) for part in parts.values()):
        return rows
    for view, part in parts.items():
        if not part.obs_names.is_unique:
            repeated = part.obs_names[part.obs_names.duplicated()].unique().tolist()
            raise DataError(
                f"Modalities are joined by the samples' names, and {view!r} repeats "
                f"{listing(repeated, 3)}. Give each sample one name of its own in all modalities."
            )
    own = [part.obs_names for part in parts.values()]
    if len(own) > 1 and own[0].append(own[1:]).is_unique:
        raise DataError(
            "Modalities are joined by the samples' names, and no two of these share one: "
            f"{listing([names[0] for names in own if len(names)])}. Give a sample the same "
            "obs_names in all modalities."
        )
    return rows.append(own).unique()


def _dense(part: Any, at: list[int], view: str) -> np.ndarray:
    """Return these columns of `X`, whether it is dense, sparse, on disk or in Dask."""
    matrix = part.X
    if matrix is None:
        where = f"The modality {view!r}" if view else "This AnnData"
        raise DataError(
            f"{where} has no X. Put the values to analyse there, as in data.X = data.layers[name]."
        )
    if len(at) < part.n_vars:
        matrix = matrix[:, np.array(at)]
    for load in ("to_memory", "compute"):
        if hasattr(matrix, load):
            matrix = getattr(matrix, load)()
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def _obs_columns(data: Any) -> dict[str, list[pd.Series]]:
    """Return the columns of `obs` by each name that reaches them.

    A modality's column is ``modality:column``, and also ``column`` if the whole has none such.
    """

    def by_name(obs: pd.DataFrame) -> dict[str, pd.Series]:
        return dict(zip(names_of(obs.columns), (column for _, column in obs.items()), strict=True))

    whole = by_name(data.obs)
    found = {name: [column] for name, column in whole.items()}
    for view, part in _modalities(data).items():
        for name, column in by_name(part.obs).items():
            found[f"{view}:{name}"] = [column]
            if name not in whole:
                found.setdefault(name, []).append(column.rename(f"{view}:{name}"))
    return found


def _joined(columns: list[pd.Series], name: str, rows: pd.Index) -> pd.Series:
    """Return one value for each row, from the modalities that have one."""
    columns = [c if c.index.equals(rows) else c.reindex(rows) for c in columns]
    if len(columns) == 1:
        return columns[0]
    joined = columns[0].to_numpy(dtype=object, copy=True)
    for column in columns[1:]:
        cells = column.to_numpy(dtype=object)
        both = np.flatnonzero(pd.notna(joined) & pd.notna(cells))
        if differ := [rows[i] for i in both if label_key(joined[i]) != label_key(cells[i])]:
            raise DataError(
                f"The modalities differ in {name!r}, as for {listing(differ, 3)}. Name one of "
                f"{listing([c.name for c in columns])}."
            )
        joined = np.where(pd.isna(joined), cells, joined)
    result, kinds = pd.Series(joined, rows, dtype=object), [c.dtype for c in columns]
    # Numbered batches must stay categories, or they would get a slope.
    if any(isinstance(kind, pd.CategoricalDtype) for kind in kinds):
        return result.astype(kinds[0] if all(kind == kinds[0] for kind in kinds) else "category")
    return result.infer_objects()
