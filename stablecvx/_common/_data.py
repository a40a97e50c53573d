"""Checks of a user's features, targets and groups, with messages that name the column."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ._arrays import Array, Matrix
from ._columns import as_numbers, is_plain, refuse_times_and_lists
from ._frames import as_plain, as_vector


def numeric_table(X: Any) -> Any:
    """X in its plain form. Every column of a frame must hold numbers or flags."""
    X = as_plain(X)
    if not isinstance(X, pd.DataFrame):
        return X
    for j, dtype in enumerate(X.dtypes):
        is_numeric = is_plain(dtype) and dtype.kind not in "mM"
        if not is_numeric and as_numbers(values := X.iloc[:, j]) is None:
            refuse_times_and_lists(values, f"Column {X.columns[j]!r}")
            raise ValueError(
                f"Column {X.columns[j]!r} is not numeric. Encode it, as pandas.get_dummies does, "
                "or let TableModel.fit prepare the table."
            )
    return X


def check_target(y: Any, numeric: bool) -> None:
    """Refuse a plain target that has gaps, or that should hold numbers and does not."""
    cells = np.asarray(y, dtype=object if isinstance(y, list) else None)
    if gaps := np.count_nonzero(pd.isna(cells)):
        raise ValueError(f"y is missing (NaN) in {gaps:,} row(s). Drop those rows.")
    if numeric:
        refuse_other_than_numbers(cells, "y")


def refuse_other_than_numbers(values: Any, name: str) -> None:
    """For the plain form of a target or of weights."""
    cells = np.asarray(values).ravel()
    if cells.dtype.kind in "OUmM" and as_numbers(column := pd.Series(cells)) is None:
        refuse_times_and_lists(column, name)
        raise ValueError(f"{name} must hold numbers here, and it holds text.")


def group_codes(groups: Any) -> tuple[Array, list[Any]]:
    """Each row's place among the groups' sorted labels, or -1 for a gap; and those labels."""
    codes, labels = pd.factorize(pd.Series(as_vector(groups)), sort=True)
    return codes, list(labels)


def refuse_gaps(X: Matrix, names: Sequence[Any] | None) -> None:
    """Raise an error that names the first column with a value that is not a finite number."""
    values = X.data if sparse.issparse(X) else X
    with np.errstate(all="ignore"):
        if np.isfinite(values.sum()):
            return
    for test, what in ((np.isnan, "missing (NaN)"), (np.isinf, "infinity")):
        found = test(values)
        counts = np.bincount(X.indices[found]) if sparse.issparse(X) else found.sum(axis=0)
        if columns := np.flatnonzero(counts).tolist():
            name = columns[0] if names is None else list(names)[columns[0]]
            more = f", and {len(columns) - 1:,} more column(s) are too" * (len(columns) > 1)
            raise ValueError(
                f"Column {name!r} of X is {what} in {counts[columns[0]]:,} row(s){more}. Drop "
                "those rows, or fill them in."
            )
