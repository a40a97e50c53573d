"""The array types, and what is asked of dense and sparse matrices alike."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ._limits import BLOCK_ENTRIES, EPS

Array = NDArray[Any]
#: A 2-D array, or a SciPy ``csr_array``.
Matrix = Any

#: Values this close, relative to their size, differ only by the rounding of a few operations.
_FEW_ROUNDINGS = 64 * EPS


def dense(matrix: Matrix) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def same_matrix(one: Matrix, other: Matrix) -> bool:
    """Whether two matrices are equal. That is quick to tell if they share their memory."""
    if one.shape != other.shape or sparse.issparse(one) != sparse.issparse(other):
        return False
    if sparse.issparse(one):
        return not (one != other).nnz
    if one.__array_interface__ == other.__array_interface__:
        return True
    return np.array_equal(one[:1], other[:1]) and np.array_equal(one, other)


def is_constant(low: Array, high: Array) -> Array:
    """Whether columns with these least and greatest values are constant, up to rounding."""
    return high - low <= _FEW_ROUNDINGS * np.maximum(np.abs(low), np.abs(high))


def column_ranges(X: Matrix) -> tuple[Array, Array]:
    """Each column's least and greatest value."""
    if sparse.issparse(X):
        return X.min(axis=0).toarray(), X.max(axis=0).toarray()
    return X.min(axis=0), X.max(axis=0)


def dense_blocks(X: Matrix, size: int | None = None) -> Iterator[tuple[slice, Array]]:
    """X in consecutive blocks of rows, so that a sparse matrix is never dense all at once."""
    size = size or max(BLOCK_ENTRIES // max(X.shape[1], 1), 100)
    for start in range(0, X.shape[0], size):
        block = X[(rows := slice(start, start + size))]
        yield rows, dense(block)


def dense_columns(X: Matrix, which: Iterable[int]) -> Iterator[Array]:
    """Some columns, one at a time."""
    if not sparse.issparse(X):
        yield from (np.ascontiguousarray(X[:, j]) for j in which)
        return
    X = X.tocsc()
    for j in which:
        column, entries = np.zeros(X.shape[0]), slice(*X.indptr[j : j + 2])
        column[X.indices[entries]] = X.data[entries]
        yield column


def location_and_scale(X: Matrix, counts: Array | None = None) -> tuple[Array, Array]:
    """Column means and standard deviations; a constant column gets its value and scale 1."""
    shares = np.full(X.shape[0], 1 / X.shape[0]) if counts is None else counts / counts.sum()
    (low, high), mean = column_ranges(X), shares @ X
    variance = sum(shares[rows] @ (block - mean) ** 2 for rows, block in dense_blocks(X))
    constant = is_constant(low, high)
    return np.where(constant, low, mean), np.where(constant, 1.0, np.sqrt(variance))
