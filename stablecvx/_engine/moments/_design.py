"""A data matrix with standardised columns, which is copied only if it is small."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..._common import BLOCK_ENTRIES, SAMPLED_ROWS, Array, Matrix
from ._threads import sum_over_blocks

_WIDE = 200  # columns, from which even two blocks repay threads
_MOST_COPIED = 2_500_000  # entries
#: A column whose mean is this many standard deviations from 0 must be centred before any product.
_OFF_CENTRE = 200.0
#: A dense matrix is held as a sparse one if it has this many entries and columns, and at most this
#: fraction of the entries differ from their column's commonest value.
_MANY_ENTRIES, _MANY_COLUMNS, _FEW_DIFFER = 100_000, 30, 0.13
#: Sparse passes are quick only with this many rows for each column.
TALL = 10
#: The BLAS multiplies in tiles of this many rows. A partly filled tile is slower than a whole one.
_TILE = 4


class Design:
    """``X = mean + scale * F[:p].T``, where F has shape (p + 1, n) and a last row of ones.

    If ``F`` is None, it is ``(raw - offset) / scale``, and is never formed. ``raw`` is X, or a
    sparse matrix that differs from X by a constant in each column.
    """

    def __init__(self, X: Matrix, standardise: bool = True) -> None:
        self.n, self.p = X.shape
        self.block_rows = max(BLOCK_ENTRIES // (self.p + 1), 500)
        self.raw, base = _without_commonest(X) if standardise else (X, np.zeros(self.p))
        self.F: Array | None = None
        self._identity = not standardise
        self.offset, self.mean, self.scale = base, base, np.ones(self.p)
        if standardise:
            self.offset, spread = self._moments()
            self.mean, self.varies = base + self.offset, spread > 0
            self.scale = np.where(self.varies, spread, np.where(self.mean, np.abs(self.mean), 1.0))
        far = np.any(np.abs(self.offset) > _OFF_CENTRE * self.scale)
        if not self.sparse and (X.size <= _MOST_COPIED or far):
            self.F = self.block(slice(None))

    @property
    def sparse(self) -> bool:
        return sparse.issparse(self.raw)

    def _moments(self) -> tuple[Array, Array]:
        first = self.dense(slice(1))[0]

        def sums(rows: slice) -> Array:
            block = self.dense(rows) - first
            return np.array([np.ones(len(block)) @ block, np.einsum("ij,ij->j", block, block)])

        mean, square = self.total(sums) / self.n
        return first + mean, np.sqrt(np.maximum(square - mean**2, 0))

    def total(self, function: Callable[[slice], Any]) -> Any:
        return sum_over_blocks(function, self.n, self.block_rows, self.p >= _WIDE)

    def each(self, function: Callable[[slice], object]) -> None:
        self.total(lambda rows: function(rows) is None)

    def dense(self, rows: slice | Array) -> Array:
        """Some rows of ``raw``."""
        return self.raw[rows].toarray() if self.sparse else self.raw[rows].astype(float, copy=False)

    def block(self, rows: slice | Array) -> Array:
        """``F[:, rows]``."""
        if self.F is not None:
            return self.F[:, rows]
        raw = self.dense(rows)
        block = np.empty((self.p + 1, len(raw)))
        block[:-1], block[-1] = raw.T, 1.0
        return self.standardised(block)

    @cached_property
    def in_single_precision(self) -> dict[int, Array]:
        """Each block of F by its first row, as `padded_single` gives it."""
        blocks = {}
        self.each(lambda rows: blocks.update({rows.start: padded_single(self.block(rows)[:-1])}))
        return blocks

    def standardised(self, sums: Array) -> Array:
        """In place, turn products with ``raw`` and ones into products with F, along axis 0."""
        if not self._identity:
            sums[:-1] -= np.multiply.outer(self.offset, sums[-1])
            np.divide(sums[:-1].T, self.scale, out=sums[:-1].T)
        return sums

    def on_raw(self, factors: Array) -> Array:
        """The adjoint of `standardised`, also in place."""
        if not self._identity:
            np.divide(factors[:-1].T, self.scale, out=factors[:-1].T)
            factors[-1] -= self.offset @ factors[:-1]
        return factors

    def times(self, factors: Array) -> Array:
        """``factors @ F``."""
        if self.F is not None:
            return factors @ self.F
        factors = self.on_raw(factors.copy())
        if self.sparse:
            return self.raw @ factors[:-1] + factors[-1]
        values = np.empty(self.n)
        self.each(
            lambda rows: np.add(self.dense(rows) @ factors[:-1], factors[-1], out=values[rows])
        )
        return values

    def sums(self, w: Array) -> Array:
        """``F @ w``."""
        if self.F is not None:
            return self.F @ w
        sums = w @ self.raw if self.sparse else self.total(lambda rows: w[rows] @ self.dense(rows))
        return self.standardised(np.append(sums, w.sum()))

    def take(self, rows: Array) -> Self:
        """Some rows, under the same standardisation."""
        part = copy.copy(self)
        part.n, part.raw = len(rows), self.raw[rows]
        part.F = None if self.sparse else np.ascontiguousarray(self.block(rows))
        return part


def padded_rows(p: int) -> int:
    """The rows that p features and the ones take up, in whole tiles."""
    return _TILE * (p // _TILE + 1)


def padded_single(features: Array) -> Array:
    """A row for each feature, then a row of ones, and then rows of zeros, in single precision."""
    p, n = features.shape
    block = np.zeros((padded_rows(p), n), dtype=np.float32)
    block[:p], block[p] = features, 1.0
    return block


def _without_commonest(X: Matrix) -> tuple[Matrix, Array]:
    """X less each column's commonest value, if that leaves it sparse, as for one-hot columns."""
    n, p = X.shape
    if not sparse.issparse(X) and X.size >= _MANY_ENTRIES and n / TALL >= p >= _MANY_COLUMNS:
        sample = np.sort(X[:: n // SAMPLED_ROWS + 1], axis=0)
        same = sample == sample[len(sample) // 2]
        common = same.mean(axis=0) > 0.5
        if np.mean(same & common) >= 1 - _FEW_DIFFER:
            # A column that has no common value is centred by this too.
            base, size = sample[len(sample) // 2], max(BLOCK_ENTRIES // p, SAMPLED_ROWS)
            blocks = [sparse.csr_array(X[at : at + size] - base) for at in range(0, n, size)]
            return sparse.vstack(blocks, "csr"), base
    return X, np.zeros(p)
