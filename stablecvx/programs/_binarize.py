"""Where each feature splits into CRLR's treated and control groups."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..common import Array, is_constant

#: A split at 0 must leave each group at least this fraction of the rows.
_ALMOST_EMPTY = 0.05


def thresholds(X: Array, binarize: Any) -> Array:
    """Thresholds t such that row i is treated for feature j when ``X[i, j] > t[j]``."""
    if isinstance(binarize, str) and binarize == "auto":
        return np.array([_automatic(np.ascontiguousarray(column)) for column in X.T])
    try:
        given = np.broadcast_to(np.asarray(binarize, dtype=float), X.shape[1]).copy()
    except (TypeError, ValueError):
        given = np.array(np.nan)
    if not np.isfinite(given).all():
        raise ValueError(
            f"binarize must be 'auto', a finite number or {X.shape[1]} of them; got {binarize!r}."
        )
    treated = (given < X).sum(axis=0)
    varies = ~is_constant(X.min(axis=0), X.max(axis=0))
    empty = np.flatnonzero(varies & ((treated == 0) | (treated == len(X))))
    if empty.size:
        raise ValueError(
            f"binarize leaves the treated or the control group of column {empty[0]} empty: the "
            f"threshold {given[empty[0]]:g} is outside its range."
        )
    return given


def _automatic(column: Array) -> float:
    low, high = column.min(), column.max()
    if is_constant(low, high):
        return float(high)
    if np.all((column == low) | (column == high)):
        return float((low + high) / 2)
    if _ALMOST_EMPTY <= np.mean(column > 0) <= 1 - _ALMOST_EMPTY:
        return 0.0
    median = np.median(column)
    if median == high:
        median = column[column < high].max()
    # Half-way to the next value is the same split, and survives a change of units.
    return float((median + column[column > median].min()) / 2)


def check_binary(X: Array, advice: str = "Set binarize='auto', or give thresholds.") -> None:
    if (others := np.argwhere((X != 0) & (X != 1))).size:
        row, column = others[0]
        raise ValueError(
            f"DGBR needs features of 0s and 1s, and column {column} holds {X[row, column]:g}. "
            + advice
        )
