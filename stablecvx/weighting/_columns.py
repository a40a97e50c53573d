"""The columns and the rows of a user's table: their labels, their categories and their order."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array

from .._common import (
    Array,
    Matrix,
    as_numbers,
    as_plain,
    as_vector,
    check_matrix,
    check_memory,
    kind_of,
    plain_column,
    refuse_gaps,
    refuse_times_and_lists,
)

#: The measured peak of a fit and its interval, for each row of each level's indicator.
_BYTES_PER_INDICATOR = 50


def column_positions(labels: Sequence[Any], columns: Iterable[Any], argument: str) -> list[int]:
    """Each column is one of the labels, or failing that a position."""
    labels, positions = list(labels), []
    for column in columns:
        is_position = isinstance(column, numbers.Integral) and -len(labels) <= int(column) < len(
            labels
        )
        if isinstance(column, bool) or not (column in labels or is_position):
            raise ValueError(
                f"{argument} names {column!r}, which is not one of X's {len(labels)} columns."
            )
        positions.append(labels.index(column) if column in labels else int(column) % len(labels))
    return positions


def table_of(X: Any) -> Any:
    """A pandas frame if X has labels or text, and otherwise X itself."""
    X = as_plain(X)
    if isinstance(X, pd.DataFrame) or sparse.issparse(X):
        return X
    rows = np.asarray(X)
    if rows.dtype.kind not in "OU" or rows.ndim != 2:
        return rows
    # An array has one type for all its cells, so those that can be numbers are.
    columns = {
        f"x{j}": plain_column(pd.Series(column, dtype=object)) for j, column in enumerate(rows.T)
    }
    return pd.DataFrame({k: x if (y := as_numbers(x)) is None else y for k, x in columns.items()})


def by_levels(table: Any) -> tuple[Matrix, list[Any], Array]:
    """The numbers, with an indicator for each level of a category; their names; their columns."""
    if isinstance(table, pd.DataFrame):
        _check_levels(table)
        parts = [_indicators(values, name) for name, values in table.items()]
        names = [name for part in parts for name in part.columns]
        source = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
        table = np.hstack([part.to_numpy(float, na_value=np.nan) for part in parts])
    else:
        names, source = None, np.empty(0, dtype=int)
    options: dict[str, Any] = {"ensure_all_finite": False, "ensure_min_samples": 2}
    rows = check_array(table, accept_sparse="csr", dtype=np.float64, input_name="X", **options)
    refuse_gaps(rows, names)
    if names is None:
        names, source = [f"x{j}" for j in range(rows.shape[1])], np.arange(rows.shape[1])
    return check_matrix(rows) if sparse.issparse(rows) else rows, names, source


def _check_levels(table: pd.DataFrame) -> None:
    """Count the levels before any indicator is made, since those could fill the memory."""
    n, counted = len(table), []
    for name, values in table.items():
        refuse_times_and_lists(values, f"Column {name!r}")
        if kind_of(values) in ("text", "category"):
            counted.append((values.nunique(), name))
    if not counted:
        return
    most, name = max(counted, key=itemgetter(0))
    subject = f"Column {name!r} has {most:,} levels in {n:,} rows, which is too many to balance"
    advice = "Leave it out, pool its levels, or make it numeric."
    if most > max(n / 2, 2):
        raise ValueError(f"{subject}. {advice}")
    check_memory(_BYTES_PER_INDICATOR * n * sum(levels for levels, _ in counted), subject, advice)


def _indicators(values: pd.Series, name: Any) -> pd.DataFrame:
    """A numeric column as it is. Two levels need one indicator, and more get one each."""
    if kind_of(values) in ("number", "flag"):
        return pd.DataFrame({name: values.astype(float)})
    if values.isna().any():  # a gap is refused later, by its name
        return pd.DataFrame({name: np.where(values.isna(), np.nan, 0.0)})
    levels = pd.get_dummies(values.astype("category").cat.remove_unused_categories())
    levels.columns = [f"{name}={level}" for level in levels.columns]
    return levels.iloc[:, int(levels.shape[1] == 2) :]


def aligned(values: Any, index: pd.Index | None, name: str) -> Any:
    """A plain column. One from pandas is put in the order of this index; others go by position."""
    is_labelled = isinstance(values, pd.Series | pd.DataFrame)
    if index is None or not is_labelled or values.index.equals(index):
        return as_vector(values)
    if not (values.index.is_unique and index.isin(values.index).all()):
        raise ValueError(
            f"The index of {name} does not match that of X's rows. If they are in the same order, "
            f"pass {name}.to_numpy()."
        )
    return as_vector(values.loc[index])


def index_of(X: Any) -> pd.Index | None:
    return X.index if isinstance(X, pd.DataFrame) else None
