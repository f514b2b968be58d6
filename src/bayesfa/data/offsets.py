"""Reading `offset=`: the logarithm of each count's exposure."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfa.core.errors import DataError
from bayesfa.core.table import Table
from bayesfa.data.background import column_of
from bayesfa.data.covariance import Covariance
from bayesfa.data.frames import as_frame
from bayesfa.data.labels import name_of, names_of, portable
from bayesfa.data.lazy import is_lazy
from bayesfa.data.problems import listing

# No exposure is e^50, and none is e^25 times another.
_LARGEST, _WIDEST = 50.0, 25.0
# Positive offsets with a smaller SD would do little harm, even if they were not logged.
_HARMLESS_SD = 0.3
# The totals follow an offset that was not logged with less than this slope, by so many errors.
_FLAT, _ERRORS = 0.5, 4.0
# So much is flat enough, if the offset's logarithm also follows the totals more closely.
_SHALLOW = 0.75
# Exposures are mostly whole numbers, which another logarithm gives back exactly. By name,
# its base and the different values that it takes to be sure: a few may be fractions such as 1/4.
_OTHER_LOGS = {"log10": (10.0, 1), "log2": (2.0, 1), "-log": (np.exp(-1.0), 20)}
_LOG_IT = "It is the natural logarithm of the exposure: pass offset=np.log(exposure)."


def without_offset(data: Any, offset: Any) -> tuple[Any, Any, str | None]:
    """Return the data without a column that holds the offset, the offset, and the column's name."""
    if isinstance(offset, Mapping):
        raise TypeError("offset takes no dict. Pass a DataFrame with a column for each count.")
    if isinstance(offset, list | tuple):
        offset = np.asarray(offset)
    lacks_rows = isinstance(data, Covariance) or is_lazy(data)
    if lacks_rows or len(getattr(offset, "shape", ())) > 1:
        return data, offset, None
    frame = as_frame(data)
    column = column_of(frame, offset, "offset", 0, isinstance(data, pd.DataFrame | xr.DataArray))
    is_other = np.array(names_of(portable(frame.columns))) != name_of(column.name)
    if is_other.all():
        return data, column.to_numpy(), None
    return frame.iloc[:, is_other], column.to_numpy(), name_of(column.name)


def _by_label(offset: pd.DataFrame, table: Table) -> np.ndarray:
    """Return the counts' columns of a table of offsets, in the order of the input rows."""
    columns, wanted = names_of(portable(offset.columns)), names_of(table.items[table.is_count])
    if absent := [name for name in wanted if name not in columns]:
        raise DataError(
            f"offset has no column for the counts {listing(absent)}. Give it the table's column "
            "names, or pass an array with a column for each item."
        )
    index, rows = pd.Index(portable(offset.index)), pd.Index(table.rows)
    order = np.arange(len(rows))
    if not index.equals(rows) and (
        not index.is_unique or (order := index.get_indexer(rows)).min() < 0
    ):
        raise DataError(
            "The index of offset does not name each of the table's rows once. Give it the table's "
            "index, or if it is in the table's order already, pass its .to_numpy()."
        )
    return offset.iloc[order, [columns.index(name) for name in wanted]].to_numpy()


def offset_cells(offset: Any, table: Table) -> np.ndarray:
    """Return `Table.offset`, from values by input row, or by input row and item or count."""
    is_count, n = table.is_count, len(table.rows)
    if not is_count.any():
        raise DataError(
            "offset= is the log exposure of counts, and no item is a count. Name them in "
            "counts=[...], or pass counts=True. To adjust other items, use adjust_for=."
        )
    offset = offset.to_pandas() if isinstance(offset, xr.DataArray) else offset
    given = _by_label(offset, table) if isinstance(offset, pd.DataFrame) else np.asarray(offset)
    if given.shape not in ((n,), (n, 1), (n, table.n_items), (n, is_count.sum())):
        raise DataError(
            f"offset has the shape {given.shape}. It needs one value for each row, ({n},), or for "
            f"each cell, {(n, table.n_items)}."
        )
    try:
        numbers = np.where(pd.isna(given), np.nan, given).astype(float).reshape(n, -1)[table.kept]
    except (TypeError, ValueError):
        raise DataError(f"offset must hold numbers. {_LOG_IT}") from None
    cells = np.zeros((table.n_obs, table.n_items))
    cells[:, is_count] = numbers[:, is_count] if numbers.shape[1] == table.n_items else numbers
    is_seen = ~np.isnan(table.require_rows("An offset"))
    if (faulty := (is_seen & ~np.isfinite(cells)).any(axis=1)).any():
        raise DataError(
            f"offset is missing or infinite in the rows {listing(table.obs[faulty].tolist(), 3)}, "
            "which have counts. An exposure must be known and above zero. Fill it in, or drop "
            "these rows."
        )
    # A gap needs no exposure, and is imputed at its item's usual one.
    is_known = np.isfinite(cells)
    usual = np.where(is_known, cells, 0).sum(axis=0) / np.maximum(is_known.sum(axis=0), 1)
    cells = np.where(is_known, cells, usual)
    if np.abs(cells).max() > _LARGEST or np.ptp(cells, axis=0).max() > _WIDEST:
        own = cells[:, is_count]
        raise DataError(f"offset runs from {own.min():.4g} to {own.max():.4g}. {_LOG_IT}")
    _check_base(np.unique(numbers[np.isfinite(numbers)]))
    return cells


def _is_log_of_whole(offsets: np.ndarray, base: float, least: int) -> bool:
    """Say whether offsets are exactly logarithms of whole numbers, and at least so many show it."""
    exposures = base ** offsets[offsets != offsets.round()]
    # Beyond a billion, rounding error exceeds the tolerance.
    exposures = exposures[exposures < 1e9]
    gaps = np.abs(exposures - np.maximum(exposures.round(), 2))
    return bool(len(gaps) >= least and gaps.max() < 1e-5)


def _check_base(offsets: np.ndarray) -> None:
    """Refuse offsets that are exactly another logarithm of whole numbers."""
    for name, (base, least) in _OTHER_LOGS.items():
        if _is_log_of_whole(offsets, base, least):
            raise DataError(f"offset is {name} of whole numbers. {_LOG_IT}")


def check_logged(table: Table) -> None:
    """Refuse a positive offset whose logarithm the rows' totals follow, in place of itself."""
    assert table.offset is not None
    counts, offset = table.require_rows("An offset")[:, table.is_count], table.offset
    is_seen, offset = ~np.isnan(counts), offset[:, table.is_count]
    has_counts, mean = is_seen.any(axis=1), offset.mean(axis=1)
    if offset.min() <= 0 or mean[has_counts].std() < _HARMLESS_SD:
        return
    # Totals may follow a true logarithm only weakly, as those of a few taxa follow the depth.
    if _is_log_of_whole(offset[has_counts].min(axis=1), np.exp(1.0), 1):
        return
    if np.isclose([mean.mean(), np.exp(np.log(mean).mean())], 1).any():
        raise DataError(f"offset is positive with a mean of 1, as size factors are. {_LOG_IT}")
    expected = is_seen @ np.nanmean(counts, axis=0)
    totals = np.log((np.nansum(counts, axis=1) + 0.5) / (expected + 0.5))[has_counts]

    def slope(x: np.ndarray) -> tuple[float, float]:
        x = x[has_counts] - x[has_counts].mean()
        value = x @ totals / (x @ x)
        return value, np.std(totals - value * x) / np.sqrt(x @ x)

    (as_given, error), (if_logged, its_error) = slope(mean), slope(np.log(mean))
    fits_if_logged = abs(if_logged - 1) < min(2 * its_error + 0.2, _FLAT)
    limit = _SHALLOW if if_logged * error > as_given * its_error else _FLAT
    if fits_if_logged and as_given < limit - _ERRORS * error:
        raise DataError(
            "The rows' totals grow in proportion to offset itself, which runs from "
            f"{offset.min():.4g} to {offset.max():.4g}. {_LOG_IT}"
        )
