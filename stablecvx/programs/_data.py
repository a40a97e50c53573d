"""The data as CVXPY constants."""

from __future__ import annotations

import cvxpy as cp
import numpy as np

from ..common import Array, is_constant

#: A column whose mean is this many standard deviations from 0 loses four digits in a covariance.
_FAR = 100.0
#: Products of four entries must stay within the range of floating point.
_SCALES = 1e-60, 1e60
_SAMPLED_ROWS = 1000


def constant(values: Array, name: str) -> cp.Constant:
    """CVXPY copies an array, but it shares a buffer, which matters for a large X."""
    return cp.Constant(np.asarray(values, dtype=float).data, name=name)


def near_origin(X: Array) -> tuple[Array, Array]:
    """X with the columns that are far from 0 centred, and what was taken from each column.

    A column that is constant up to rounding becomes exactly 0.
    """
    sample = X[:: len(X) // _SAMPLED_ROWS + 1]
    with np.errstate(over="ignore", under="ignore"):
        spread = sample.std(axis=0)
    # The sample only says which columns deserve a closer look.
    ordinary = (_FAR * spread > np.abs(sample[0])) & (_SCALES[0] < spread) & (spread < _SCALES[1])
    near, origin = X, np.zeros(X.shape[1])
    for j in np.flatnonzero(~ordinary):
        column = X[:, j]
        flat, width = is_constant(column.min(), column.max()), np.ptp(column)
        if not (flat or _SCALES[0] < width < _SCALES[1]):
            raise ValueError("X has a column whose scale is outside 1e-60 to 1e60; rescale it.")
        if column.any() and (flat or abs(column.mean()) > _FAR * column.std()):
            near = X.copy() if near is X else near
            origin[j] = column[0] if flat else column.mean()
            near[:, j] = 0.0 if flat else column - origin[j]
    return near, origin
