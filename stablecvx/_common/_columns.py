"""What a column means: which of its cells are gaps, and whether it holds numbers or labels.

Every entry point asks here, so the type in which a column is stored never changes a result. A
column is *plain* if it has one of NumPy's types, or is a pandas category whose levels do, and if
each of its gaps is NaN. Integers and flags that have gaps are Python objects, so they stay exact.
"""

from __future__ import annotations

import datetime
import numbers
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import pandas as pd

Kind = Literal["number", "flag", "category", "text", "time", "nested"]

#: A target has at most this many classes, since each class is a fit of its own.
MOST_CLASSES = 20

#: The kinds of Python objects. Flags come first, because ``bool`` is also a number.
_CELLS: dict[Kind, tuple[type, ...]] = {
    "flag": (bool, np.bool_),
    "time": (datetime.date, datetime.time, datetime.timedelta, pd.Period),
    "number": (numbers.Real, np.bool_, Decimal),
    "nested": (list, dict, set, np.ndarray),
}
#: The kinds of NumPy's types, by their character codes.
_DTYPES: dict[str, Kind] = {
    "b": "flag",
    "i": "number",
    "u": "number",
    "f": "number",
    "c": "number",
    "m": "time",
    "M": "time",
}


def is_plain(dtype: Any) -> bool:
    """Whether the type alone shows that a column is plain. scikit-learn reads sparse ones."""
    return isinstance(dtype, np.dtype | pd.SparseDtype) and dtype.kind != "O"


def plain_column(values: pd.Series) -> pd.Series:
    """The same column, with the same index and name, in its plain form."""
    if is_plain(values.dtype):
        return values
    if isinstance(values.dtype, pd.ArrowDtype):
        return plain_column(_without_arrow(values))
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.rename_categories(plain_column(values.cat.categories.to_series()))
    if values.dtype.kind == "f":
        floats = values.to_numpy(values.dtype.numpy_dtype, na_value=np.nan)
        return pd.Series(floats, values.index, name=values.name)
    if values.dtype.kind in "iub" and not values.hasnans:
        return values.astype(values.dtype.numpy_dtype)
    cells = _plain_cells(values.to_numpy(object))
    return pd.Series(cells, values.index, cells.dtype, values.name)


def _without_arrow(values: pd.Series) -> pd.Series:
    import pyarrow as pa  # it is installed, or the column could not exist

    array = pa.chunked_array(pa.array(values.array))
    if not pa.types.is_dictionary(array.type):
        column = array.to_pandas(integer_object_nulls=True)
    else:
        # Arrow's own conversion fails if a dictionary has a gap among its levels.
        levels = (level for chunk in array.chunks for level in chunk.dictionary.to_pylist())
        column = category(array.to_pylist(), levels if array.type.ordered else None)
    return column.set_axis(values.index).rename(values.name)


def category(cells: list[Any], order: Iterable[Any] | None) -> pd.Series:
    """Without an ``order`` the levels are sorted, so they do not depend on the order of rows."""
    levels = None if order is None else pd.Index(list(order)).dropna().unique()
    return pd.Series(pd.Categorical(cells, levels, ordered=order is not None))


def _plain_cells(cells: np.ndarray) -> np.ndarray:
    """Python objects as an array of flags or of numbers, if that is what they are."""
    gaps = pd.isna(cells)
    present, cells = cells[~gaps], np.where(gaps, np.nan, cells)
    kind = _kind_of_cells(present)
    if kind == "flag" and not gaps.any():
        return cells.astype(bool)
    if kind != "number":
        return cells
    if not (len(present) and all(map(_is_integer, present))):
        return cells.astype(float)
    cells[~gaps] = [int(cell) for cell in present]
    return cells if gaps.any() else np.array(cells.tolist())


def _is_integer(cell: Any) -> bool:
    """A decimal with no decimal places is what a database has in place of an integer."""
    if isinstance(cell, Decimal):
        return cell.is_finite() and int(cell.as_tuple().exponent) >= 0
    return isinstance(cell, numbers.Integral)


def _kind_of_cells(present: Iterable[Any]) -> Kind:
    if not (types := set(map(type, present))):
        return "number"
    for kind, allowed in _CELLS.items():
        if all(issubclass(each, allowed) for each in types):
            return kind
    return "text"


def kind_of(values: pd.Series) -> Kind:
    """What a plain column holds."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "category"
    return _DTYPES.get(values.dtype.kind) or _kind_of_cells(values.dropna())


def as_numbers(values: pd.Series) -> pd.Series | None:
    """A plain column as numbers. None unless each cell is a number, digits as text, or a gap."""
    if kind_of(values) == "category":
        values = plain_column(values.astype(object))
    if kind_of(values) in ("time", "nested"):
        return None
    found = pd.to_numeric(values, errors="coerce")
    return None if (found.isna() & values.notna()).any() else found


def holds_classes(target: pd.Series) -> bool:
    """Whether a plain column is a target to classify: text, a category, or just two values."""
    if kind_of(target) == "category" and as_numbers(target) is not None:
        return target.nunique() <= MOST_CLASSES
    return kind_of(target) != "number" or target.nunique() <= 2


def refuse_times_and_lists(values: pd.Series, subject: str) -> None:
    """These are neither numbers nor labels. ``subject`` names the plain column."""
    if (kind := kind_of(values)) == "time":
        raise ValueError(f"{subject} holds dates or times. Turn them into numbers.")
    if kind == "nested":
        raise ValueError(f"{subject} holds lists or records, and not single values.")
