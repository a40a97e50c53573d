"""Frames and series of any library, as pandas ones with plain columns."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from narwhals.dependencies import get_pyarrow, is_pandas_dataframe, is_polars_dataframe
from scipy import sparse

from ._arrays import Array
from ._columns import category, is_plain, kind_of, plain_column

#: pandas stores an index that has no name under this one, which outlives Arrow's metadata.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
#: The types, besides floats, that NumPy holds exactly if there is no gap.
_NUMPY_HAS = nw.Boolean, nw.Int8, nw.Int16, nw.Int32, nw.Int64, nw.UInt8, nw.UInt16, nw.UInt32


def as_plain(data: Any) -> Any:
    """A frame or a series as a pandas one with plain columns. An array or a list stays one."""
    if isinstance(data, np.ndarray):
        return _plain_array(data)
    if isinstance(data, list | tuple):
        is_flat = all(map(pd.api.types.is_scalar, data))
        return _plain_array(np.array(data, dtype=object)).tolist() if is_flat else data
    data = _as_pandas(data)
    if isinstance(data, pd.Series):
        return plain_column(data)
    return _plain_frame(data) if isinstance(data, pd.DataFrame) else data


def as_vector(data: Any) -> Any:
    """`as_plain` for a target, groups or weights, which may be a frame of one column."""
    data = as_plain(data)
    return data.iloc[:, 0] if isinstance(data, pd.DataFrame) and data.shape[1] == 1 else data


def collected(data: Any) -> Any:
    """A lazy frame's rows, in a frame of the same library. Anything else is returned as it is."""
    found = nw.from_native(data, pass_through=True)
    return found.collect().to_native() if isinstance(found, nw.LazyFrame) else data


def for_any_model(X: Any) -> Any:
    """X for a model of the user's, whose steps may rely on pandas' or polars' own types.

    So such a frame only loses a stored index, and has floats for decimals.
    """
    X = collected(X)
    if not (is_pandas_dataframe(X) or is_polars_dataframe(X)):
        return as_plain(X)
    if stored := _unnamed_indexes(X.columns):
        X = nw.from_native(X).drop(stored).to_native()
    if is_polars_dataframe(X):
        return X
    objects = (j for j, dtype in enumerate(X.dtypes) if dtype.kind == "O")
    for j in objects:
        if kind_of(column := plain_column(X.iloc[:, j])) == "number":
            X = X.copy(deep=False)
            X.isetitem(j, pd.to_numeric(column))
    return X


def take_rows(data: Any, rows: Array) -> Any:
    """Some rows of plain data, in their own plain form. Integers may have lost their gaps."""
    if sparse.issparse(data):
        return data.tocsr()[rows]
    if isinstance(data, pd.DataFrame | pd.Series):
        return as_plain(data.iloc[rows])
    if isinstance(data, list):
        return as_plain([data[row] for row in rows])
    return as_plain(np.asarray(data)[rows])


def _unnamed_indexes(names: Sequence[Any]) -> list[str]:
    return [name for name in names if isinstance(name, str) and _UNNAMED_INDEX.fullmatch(name)]


def _plain_array(array: np.ndarray) -> np.ndarray:
    if array.dtype != object:
        return array
    if array.ndim == 1:
        return plain_column(pd.Series(array, dtype=object)).to_numpy()
    return np.where(pd.isna(array), np.nan, array)


def _plain_frame(frame: pd.DataFrame) -> pd.DataFrame:
    if stored := _unnamed_indexes(frame.columns):
        frame = frame.drop(columns=stored)
    if all(map(is_plain, frame.dtypes)):
        return frame
    # Labels of rows and of columns may repeat, so the columns are joined by position.
    columns = [plain_column(values).reset_index(drop=True) for _, values in frame.items()]
    return pd.concat(columns, axis=1).set_axis(frame.index).set_axis(frame.columns, axis=1)


def _as_pandas(data: Any) -> Any:
    if isinstance(data, pd.DataFrame | pd.Series):
        return data
    if isinstance(data, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(data)
    data, pa = collected(data), get_pyarrow()
    if pa and isinstance(data, pa.Table | pa.RecordBatch):
        return _arrow_frame(data)
    if pa and isinstance(data, pa.Array | pa.ChunkedArray):
        return _arrow_column(data)
    found = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(found, nw.DataFrame):
        return pd.DataFrame({name: _column(found[name]) for name in found.columns})
    return _column(found) if isinstance(found, nw.Series) else data


def _arrow_column(array: Any) -> pd.Series:
    return plain_column(pd.Series(pd.arrays.ArrowExtensionArray(array)))


def _arrow_frame(table: Any) -> pd.DataFrame:
    """An index that pandas stored in the table becomes the index again."""
    columns = dict(enumerate(map(_arrow_column, table.columns)))
    frame = pd.DataFrame(columns).set_axis(table.column_names, axis=1)
    listed = (table.schema.pandas_metadata or {}).get("index_columns", [])
    if stored := [name for name in listed if name in table.column_names]:
        names = [None if _UNNAMED_INDEX.fullmatch(name) else name for name in stored]
        return frame.set_index(stored).rename_axis(names)
    if listed and isinstance(span := listed[0], dict):  # of a range, only the ends are stored
        index = pd.RangeIndex(span["start"], span["stop"], span["step"], name=span["name"])
        return frame.set_axis(index) if len(index) == len(frame) else frame
    return frame


def _column(values: nw.Series[Any]) -> pd.Series:
    """This needs no pyarrow, as the libraries' own conversions do."""
    dtype = values.dtype
    if isinstance(dtype, nw.Enum | nw.Categorical):
        column = category(values.to_list(), getattr(dtype, "categories", None))
    elif dtype.is_float() or (dtype in _NUMPY_HAS and not values.null_count()):
        column = pd.Series(values.to_numpy())  # much quicker than going through Python objects
    else:
        column = pd.Series(values.to_list(), dtype=object)
    return column.rename(values.name)
