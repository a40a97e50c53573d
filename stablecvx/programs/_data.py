"""The data as CVXPY constants."""

from __future__ import annotations

import cvxpy as cp
import numpy as np
from scipy import sparse

from .._common import SAMPLED_ROWS, Array, Matrix, check_memory, dense, dense_columns, is_constant
from .._engine import Flags

#: A column whose mean is this many standard deviations from 0 loses four digits in a covariance.
_FAR = 100.0
#: Products of four entries must stay within the range of floating point.
_SCALES = 1e-60, 1e60
_BYTES_PER_PAIR = 500  # through the rounds that are kept, and the certificate


def constant(values: Matrix, name: str) -> cp.Constant:
    """CVXPY copies an array, but it shares a buffer, which matters for a large X."""
    if sparse.issparse(values):
        return cp.Constant(values, name=name)
    if values.dtype == bool:
        return Flags(values, name)
    return cp.Constant(np.asarray(values, dtype=float).data, name=name)


def check_size(n: int, p: int) -> None:
    """Refuse at once what no solver could hold. Both sides of a step need the pairs' moments."""
    size = f"its {n:,} rows have {p:,} features, and so {p * (p - 1):,} pairs to balance"
    advice = "Select fewer features, or pool rare categories."
    check_memory(_BYTES_PER_PAIR * p * p, f"X is too large: {size}", advice)


def near_origin(X: Matrix) -> tuple[Matrix, Array]:
    """X with the columns that are far from 0 centred, and what was taken from each column.

    A column that is constant up to rounding becomes exactly 0. Such columns have hardly any zeros,
    so a sparse X stays as sparse as it was.
    """
    sample = dense(X[:: X.shape[0] // SAMPLED_ROWS + 1])
    with np.errstate(over="ignore", under="ignore"):
        spread = sample.std(axis=0)
    # The sample only says which columns deserve a closer look.
    ordinary = (_FAR * spread > np.abs(sample[0])) & (_SCALES[0] < spread) & (spread < _SCALES[1])
    doubtful, origin, centred = np.flatnonzero(~ordinary).tolist(), np.zeros(X.shape[1]), {}
    for j, column in zip(doubtful, dense_columns(X, doubtful)):
        flat, width = is_constant(column.min(), column.max()), np.ptp(column)
        if not (flat or _SCALES[0] < width < _SCALES[1]):
            raise ValueError("X has a column whose scale is outside 1e-60 to 1e60; rescale it.")
        if column.any() and (flat or abs(column.mean()) > _FAR * column.std()):
            origin[j] = column[0] if flat else column.mean()
            centred[j] = column if flat else origin[j]
    if not centred:
        return X, origin
    if not sparse.issparse(X):
        near = X.copy()
        for j, taken in centred.items():
            near[:, j] -= taken
        return near, origin
    taken = np.column_stack([np.broadcast_to(each, X.shape[0]) for each in centred.values()])
    places = sparse.eye_array(X.shape[1], format="csr")[list(centred)]
    return X - sparse.csr_array(taken) @ places, origin
