"""Where each feature splits into CRLR's treated and control groups."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from .._common import Array, Matrix, column_ranges, dense_columns, is_constant

#: A split at 0 must leave each group at least this fraction of the rows.
_ALMOST_EMPTY = 0.05


def thresholds(
    X: Matrix, binarize: Any, counts: Array | None = None, zeros: Array | None = None
) -> Array:
    """Thresholds t such that row i is treated for feature j when ``X[i, j] > t[j]``.

    ``counts`` repeats the rows. ``zeros`` says which value of each column stands for 0.
    """
    if isinstance(binarize, str) and binarize == "auto":
        columns = dense_columns(X, range(X.shape[1]))
        zeros = np.zeros(X.shape[1]) if zeros is None else zeros
        return np.array([_automatic(*each, counts) for each in zip(columns, zeros)])
    try:
        given = np.broadcast_to(np.asarray(binarize, dtype=float), X.shape[1]).copy()
    except (TypeError, ValueError):
        given = np.array(np.nan)
    if not np.isfinite(given).all():
        raise ValueError(
            f"binarize must be 'auto', a finite number or {X.shape[1]} of them; got {binarize!r}."
        )
    low, high = column_ranges(X)
    empty = np.flatnonzero(~is_constant(low, high) & ((given < low) | (given >= high)))
    if empty.size:
        raise ValueError(
            f"binarize leaves the treated or the control group of column {empty[0]} empty: the "
            f"threshold {given[empty[0]]:g} is outside its range."
        )
    return given


def _automatic(column: Array, zero: float, counts: Array | None) -> float:
    low, high = column.min(), column.max()
    if is_constant(low, high):
        return float(high)
    if np.all((column == low) | (column == high)):
        return float((low + high) / 2)
    if _ALMOST_EMPTY <= np.average(column > zero, weights=counts) <= 1 - _ALMOST_EMPTY:
        return float(zero)
    median = np.median(column) if counts is None else _median(column, counts)
    if median == high:
        median = column[column < high].max()
    # Half-way to the next value is the same split, and survives a change of units.
    return float((median + column[column > median].min()) / 2)


def _median(column: Array, counts: Array) -> float:
    order = np.argsort(column)
    below = np.cumsum(counts[order])
    middle = [np.searchsorted(below, below[-1] / 2, side) for side in ("left", "right")]
    return float(column[order[middle]].mean())


def smaller_groups(X: Matrix, cuts: Array) -> Matrix:
    """Marks the treated or the control rows of each column, whichever are fewer.

    For a sparse X the result is sparse too, with no more entries than X has.
    """
    n = X.shape[0]
    if not sparse.issparse(X):
        groups = np.less(cuts, X, order="F")
        treated = np.count_nonzero(groups, axis=0) <= n / 2
        return np.equal(groups, treated, out=groups)
    members = []
    for column, cut in zip(dense_columns(X, range(len(cuts))), cuts):
        above = column > cut
        members.append(np.flatnonzero(above == (np.count_nonzero(above) <= n / 2)).astype(np.int32))
    ends = np.cumsum([0, *map(len, members)], dtype=np.int32)
    return sparse.csc_array((np.ones(ends[-1]), np.concatenate(members), ends), X.shape).tocsr()


def check_binary(X: Array, advice: str = "Set binarize='auto', or give thresholds.") -> None:
    if (others := np.argwhere((X != 0) & (X != 1))).size:
        row, column = others[0]
        raise ValueError(
            f"DGBR needs features of 0s and 1s, and column {column} holds {X[row, column]:g}. "
            + advice
        )
