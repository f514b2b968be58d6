"""Every kind of in-memory table as a pandas DataFrame, without changing the original."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from bayesfa.core.errors import DataError
from bayesfa.data.annotated import annotated_frame, check_dense_size, is_annotated


def library_of(data: Any) -> str:
    """Return the package that defines the type of `data`, so that it need not be imported."""
    return type(data).__module__.partition(".")[0]


def as_frame(data: Any) -> pd.DataFrame:
    """Return `data` as a DataFrame, which may share its memory."""
    if isinstance(data, pd.DataFrame):
        # A separator at the end of each line makes pandas add a column without name or values.
        while data.size and _is_blank(data.iloc[:, -1]):
            data = data.iloc[:, :-1]
        return data
    if isinstance(data, str | bytes | os.PathLike):
        raise DataError(
            f"Expected a table, got the text or path {str(data)[:80]!r}. "
            "Read the file first, for example with pandas.read_csv."
        )
    if is_annotated(data):
        return annotated_frame(data)
    if isinstance(data, pd.Series):
        return data.to_frame()
    if isinstance(data, xr.DataArray):
        return _from_data_array(data)
    if library_of(data) == "polars" and hasattr(data, "lazy"):
        return pd.DataFrame({column.name: _from_polars(column) for column in data.lazy().collect()})
    if library_of(data) == "pyarrow" and hasattr(data, "column_names"):
        return data.to_pandas()
    if isinstance(data, xr.Dataset | xr.DataTree):
        raise DataError(
            f"Expected a table, got a {type(data).__name__}. "
            "Pass one 2-D variable of it, or a DataFrame."
        )
    if isinstance(data, Mapping):
        return _from_columns(data)
    if isinstance(data, list | tuple):
        return _from_rows(data)
    if sparse.issparse(data) and data.ndim == 2:
        check_dense_size(*data.shape)
    return _from_array(data.toarray() if sparse.issparse(data) else data)


def _is_blank(column: pd.Series) -> bool:
    return str(column.name).startswith("Unnamed: ") and bool(column.isna().all())


def _from_data_array(array: xr.DataArray) -> pd.DataFrame:
    if set(array.dims) == {"obs", "item"}:
        array = array.transpose("obs", "item")
    frame = _from_array(array.to_numpy())
    rows, columns = (array.get_index(dim) for dim in array.dims)
    return frame.set_axis(rows, axis=0).set_axis(columns, axis=1)


def _from_polars(column: Any) -> Any:
    kind = type(column.dtype).__name__
    if kind == "Enum":
        return pd.Categorical(column.to_list(), list(column.dtype.categories), ordered=True)
    # NumPy has no integers of 128 bits.
    is_number = column.dtype.is_numeric() and kind not in ("Int128", "UInt128")
    if is_number or kind in ("Date", "Datetime", "Duration"):
        return column.to_numpy()
    return pd.Series(column.to_list(), dtype=object)


def _from_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    try:
        return pd.DataFrame(dict(columns))
    except ValueError as error:
        raise DataError(f"Each entry of a dict must be a column of one length: {error}") from error


def _from_rows(rows: list[Any] | tuple[Any, ...]) -> pd.DataFrame:
    if rows and all(isinstance(row, Mapping | pd.Series) for row in rows):
        return pd.DataFrame(list(rows))
    if not rows or not all(isinstance(row, list | tuple | np.ndarray) for row in rows):
        raise DataError("Expected a list of rows, each of them a list with one value per item.")
    lengths = sorted({len(row) for row in rows})
    if len(lengths) > 1:
        raise DataError(
            f"The rows have between {lengths[0]} and {lengths[-1]} values. Write a gap as None. "
            "If this is the triangle of a correlation matrix, pass Covariance(matrix, n_obs)."
        )
    # `tolist` turns a masked cell into None.
    return pd.DataFrame([row.tolist() if isinstance(row, np.ndarray) else row for row in rows])


def _from_array(data: Any) -> pd.DataFrame:
    array = np.asanyarray(data)
    if array.dtype.names and array.ndim == 1:
        return pd.DataFrame(array)
    if array.ndim != 2:
        raise DataError(
            "Expected a 2-D table with one row per observation and one column per item, "
            f"got a {type(data).__name__} of shape {array.shape}."
        )
    if isinstance(array, np.ma.MaskedArray):
        is_real = array.dtype.kind in "biuf"
        array = np.where(
            np.ma.getmaskarray(array), np.nan, array.data.astype("d" if is_real else "O")
        )
    return pd.DataFrame(np.asarray(array), copy=False)
