"""Row and column labels: a form that netCDF keeps, and finding a column by its name."""

import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesfa.core.errors import DataError
from bayesfa.core.table import Table
from bayesfa.data.problems import listing


def portable(labels: Any) -> np.ndarray:
    """Return the labels as integers, floats, naive datetimes or, failing those, text."""
    index = labels if isinstance(labels, pd.Index) else pd.Index(labels)
    if isinstance(index, pd.MultiIndex):
        return np.array([", ".join(map(str, key)) for key in index], dtype=str)
    if isinstance(index, pd.CategoricalIndex):
        index = index.astype(object)
    index = index.infer_objects()
    kind = index.dtype.kind
    if kind == "f":
        return index.to_numpy(dtype=float, na_value=np.nan, copy=True)
    if kind in "iu" and not index.hasnans and (index.empty or index.max() < 2**63):
        return index.to_numpy(dtype=np.int64, copy=True)
    # Files are read back in nanoseconds, which cover only these years.
    is_naive = isinstance(index.dtype, np.dtype) and kind == "M" and not index.hasnans
    if is_naive and pd.Timestamp.min < index.min() and index.max() < pd.Timestamp.max:
        return index.to_numpy(dtype="datetime64[ns]", copy=True)
    return np.array([str(label) for label in index.to_numpy(dtype=object)], dtype=str)


def name_of(label: Any) -> str:
    """Return the text by which a column is matched and named in messages.

    Padding is ignored, and so is the choice between Unicode's two ways to write an accent.
    """
    if isinstance(label, tuple):
        label = ", ".join(map(str, label))
    if isinstance(label, np.datetime64):
        label = pd.Timestamp(label)
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    # A MultiIndex pads a plain name such as "site" to ("site", ""), which leaves a comma.
    return unicodedata.normalize("NFC", str(label).strip().rstrip(", ") or str(label).strip())


def names_of(labels: Iterable[Any]) -> list[str]:
    """Return the name of each label."""
    return [name_of(label) for label in labels]


def is_numbering(labels: Iterable[Any]) -> bool:
    """Whether the labels only count, as 0, 1, ... or 1, 2, ... or 1., 2., ... do."""
    names = [name.strip("().") for name in names_of(labels)]
    return any(names == names_of(range(first, first + len(names))) for first in (0, 1))


def find_items(items: np.ndarray, wanted: Any, option: str) -> list[int]:
    """Return the positions of one or several named columns, for the argument called `option`."""
    if isinstance(wanted, str) or not isinstance(wanted, Iterable):
        wanted = [wanted]
    names = names_of(wanted)
    positions = {name_of(item): j for j, item in enumerate(items)}
    unknown = [name for name in names if name not in positions]
    if unknown:
        raise DataError(
            f"{option} names {listing(unknown)}, but the table has no such column. "
            f"Its columns are {listing(list(positions), 30)}."
        )
    return [positions[name] for name in names]


def chosen_items(items: np.ndarray, wanted: Any, option: str) -> np.ndarray:
    """Return the mask of the columns that an argument selects: all, none or the named ones."""
    if isinstance(wanted, Mapping):
        raise TypeError(f"{option} must be a list of columns. A dict's values would be ignored.")
    if wanted is None or isinstance(wanted, bool | np.bool_):
        return np.full(len(items), bool(wanted))
    return np.isin(np.arange(len(items)), find_items(items, wanted, option))


def in_row_order(table: Table, labels: Any, name: str) -> Any:
    """Match a Series to the input rows by its index, unless either is only numbered from 0."""
    if not isinstance(labels, pd.Series):
        return labels
    index, rows = pd.Index(portable(labels.index)), pd.Index(table.rows)
    if index.equals(rows) or (index.equals(pd.RangeIndex(len(rows))) and not rows.is_unique):
        return labels
    # A repeated row label is no obstacle where it always has the same value.
    distinct = ~pd.DataFrame({"row": index, "code": pd.factorize(labels)[0]}).duplicated()
    if index[distinct].is_unique and (order := index[distinct].get_indexer(rows)).min() >= 0:
        return labels[distinct.to_numpy()].iloc[order]
    if any(each.equals(pd.RangeIndex(len(each))) for each in (index, rows)):
        return labels
    raise ValueError(
        f"The index of {name} does not name each of the table's rows once. Give it the table's "
        "index, or if it is in the table's order already, pass its .to_numpy()."
    )


def by_row(table: Table, labels: Any, name: str) -> pd.Series:
    """Return one label for each input row, in their order."""
    labels = in_row_order(table, labels, name)
    if np.ndim(labels) != 1 or len(labels) != len(table.rows):
        raise ValueError(
            f"{name} needs one label for each of the table's {len(table.rows)} rows, and has "
            f"shape {np.shape(labels)}."
        )
    return labels if isinstance(labels, pd.Series) else pd.Series(pd.Index(labels))
