"""The two passes over the data: the weighted products of two designs' columns, and the adjoint."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ...common import Array
from ._design import Design
from ._threads import sum_over_blocks

#: From this many features, leaving out rows of weight 0 repays the copying: where the rows are
#: contiguous or the product is symmetric, and otherwise.
_SKIP_ZEROS, _SKIP_ZEROS_IN_COLUMNS = 16, 60
_MOSTLY_KEPT = 0.6  # with this fraction of the rows left, the second does not repay it
#: A stored product of two entries costs as much time as this many in a dense pass.
_SPARSE_COST = 25
_MOST_STORED, _STORED_AT_ONCE = 1e8, 1e6  # products, at 12 bytes each


def products_of(z: Design, f: Design) -> Products:
    if z.F is not None and f.F is not None:
        return _Copied(z, f)
    if z.sparse and f.sparse:
        count = (np.diff(z.raw.indptr) + 1.0) @ (np.diff(f.raw.indptr) + 1.0) / (1 + (z is f))
        if count <= min(z.n * (z.p + 1) * (f.p + 1) / _SPARSE_COST, _MOST_STORED):
            return _Sparse(z, f, count)
    return _Streamed(z, f)


class Products(ABC):
    """Z and F are the designs' standardised matrices, with their rows of ones."""

    def __init__(self, z: Design, f: Design) -> None:
        self.z, self.f = z, f
        #: The work of a pass for each row, in dense multiplications.
        self.cost = float((z.p + 1) * (f.p + 1))

    @abstractmethod
    def gram(self, w: Array) -> Array:
        """``Z @ diag(w) @ F.T / n``."""

    @abstractmethod
    def forms(self, matrix: Array) -> Array:
        """``Z[:, i] @ matrix @ F[:, i]`` for each row i. It may overwrite the matrix."""

    def squares(self, w: Array) -> Array:
        """`gram` for Z and F with their squares stacked beneath them."""

        def block(rows: slice) -> Array:
            at = np.flatnonzero(w[rows] > 0) + rows.start
            root = np.sqrt(w[at])
            z, f = (_with_squares(x.block(at)) for x in (self.z, self.f))
            z *= root
            return z @ z.T if self.z is self.f else z @ (f * root).T

        return self.f.total(block) / self.f.n


def _with_squares(block: Array) -> Array:
    return np.concatenate([block, block * block])


class _Copied(Products):
    def gram(self, w: Array) -> Array:
        Z, F, design = self.z.F, self.f.F, self.f
        assert Z is not None and F is not None
        if Z is F and design.p >= _SKIP_ZEROS and w.min() >= 0:

            def half(rows: slice) -> Array:
                at = np.flatnonzero(w[rows] > 0) + rows.start
                root = F.take(at, axis=1)
                root *= np.sqrt(w[at])
                return root @ root.T

            return design.total(half) / design.n
        if design.p >= _SKIP_ZEROS_IN_COLUMNS and np.count_nonzero(w) < _MOSTLY_KEPT * design.n:

            def kept(rows: slice) -> Array:
                at = np.flatnonzero(w[rows]) + rows.start
                return (Z.take(at, axis=1) * w[at]) @ F.take(at, axis=1).T

            return design.total(kept) / design.n
        return design.total(lambda rows: (Z[:, rows] * w[rows]) @ F[:, rows].T) / design.n

    def forms(self, matrix: Array) -> Array:
        out = np.empty(self.f.n)

        def fill(rows: slice) -> None:
            np.einsum("ij,ij->j", matrix @ self.f.block(rows), self.z.block(rows), out=out[rows])

        self.f.each(fill)
        return out


class _OnRaw(Products):
    """Works on the raw columns, and standardises only the small matrices."""

    def _standardised(self, gram: Array) -> Array:
        return self.f.standardised(self.z.standardised(gram / self.f.n).T).T

    def _on_raw(self, matrix: Array) -> Array:
        return self.f.on_raw(self.z.on_raw(matrix).T).T


class _Streamed(_OnRaw):
    def _blocks(self, rows: slice | Array) -> tuple[Array, Array]:
        f = self.f.dense(rows)
        return f if self.z is self.f else self.z.dense(rows), f

    def gram(self, w: Array) -> Array:
        def block(rows: slice) -> Array:
            skip = self.f.p >= _SKIP_ZEROS
            at = np.flatnonzero(w[rows] != 0) + rows.start if skip else rows
            (z, f), weights = self._blocks(at), w[at]
            gram = np.empty((self.z.p + 1, self.f.p + 1))
            gram[:-1, :-1] = np.einsum("ij,i->ij", z, weights).T @ f
            gram[-1, :-1], gram[-1, -1] = weights @ f, weights.sum()
            gram[:-1, -1] = gram[-1, :-1] if z is f else weights @ z
            return gram

        return self._standardised(self.f.total(block))

    def forms(self, matrix: Array) -> Array:
        matrix, out, ones = self._on_raw(matrix), np.empty(self.f.n), np.ones(self.f.p)
        core, on_z, on_f = matrix[:-1, :-1].copy(), matrix[:-1, -1].copy(), matrix[-1, :-1].copy()

        def fill(rows: slice) -> None:
            z, f = self._blocks(rows)
            products = z @ core
            products *= f
            linear = f @ (on_z + on_f) if z is f else z @ on_z + f @ on_f
            out[rows] = products @ ones + linear + matrix[-1, -1]

        self.f.each(fill)
        return out


class _Sparse(_OnRaw):
    """Stores each row's products of non-zero entries. Symmetric ones are stored once."""

    def __init__(self, z: Design, f: Design, count: float) -> None:
        super().__init__(z, f)
        self.cost = _SPARSE_COST * count / f.n
        self._rows = -(-f.n // max(int(count / _STORED_AT_ONCE), 1))

    @cached_property
    def _lifted(self) -> dict[int, Any]:
        """For each block of rows, by its first."""
        Z, F, width, lifted = _with_ones(self.z), _with_ones(self.f), self.f.p + 1, {}
        for start in range(0, self.f.n, self._rows):
            z, f = Z[start : start + self._rows], F[start : start + self._rows]
            spread = f[np.repeat(np.arange(z.shape[0]), np.diff(z.indptr))]
            j, factors = (np.repeat(x, np.diff(spread.indptr)) for x in (z.indices, z.data))
            spread.data *= factors * (j <= spread.indices) if self.z is self.f else factors
            parts = spread.data, j * width + spread.indices, spread.indptr[z.indptr]
            block = sparse.csr_array(parts, (z.shape[0], (self.z.p + 1) * width))
            block.eliminate_zeros()
            lifted[start] = block.copy()  # which frees the room of those zeros
        return lifted

    def gram(self, w: Array) -> Array:
        lifted = self._lifted
        flat = sum_over_blocks(lambda rows: w[rows] @ lifted[rows.start], self.f.n, self._rows, 2)
        gram = flat.reshape(self.z.p + 1, self.f.p + 1)
        return self._standardised(gram + np.triu(gram, 1).T if self.z is self.f else gram)

    def forms(self, matrix: Array) -> Array:
        matrix, lifted, out = self._on_raw(matrix), self._lifted, np.empty(self.f.n)
        flat = (matrix + np.tril(matrix, -1).T if self.z is self.f else matrix).ravel()

        def fill(rows: slice) -> int:
            out[rows] = lifted[rows.start] @ flat
            return 0

        sum_over_blocks(fill, self.f.n, self._rows, 2)
        return out

    def squares(self, w: Array) -> Array:
        rows = np.flatnonzero(w)
        Z, F = (_with_ones(x)[rows] for x in (self.z, self.f))
        Z, F = (sparse.hstack([x, x * x], "csr") for x in (Z, F))
        gram = (Z.T @ (sparse.diags_array(w[rows] / self.f.n) @ F)).toarray()
        return _squares_standardised(self.f, _squares_standardised(self.z, gram).T).T


def _with_ones(design: Design) -> Any:
    return sparse.hstack([design.raw, sparse.csr_array(np.ones((design.n, 1)))], "csr")


def _squares_standardised(design: Design, sums: Array) -> Array:
    """`Design.standardised` for the raw columns and ones, with their squares beneath."""
    first, second = np.split(sums, 2)
    offset, scale = design.offset[:, None], design.scale[:, None]
    second[:-1] = (second[:-1] - 2 * offset * first[:-1] + offset**2 * first[-1]) / scale**2
    design.standardised(first)
    return sums
