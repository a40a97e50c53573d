"""The two passes over the data: the weighted products of two designs' columns, and the adjoint."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from ..._common import Array
from ._design import Design

#: From this many features, leaving out rows of weight 0 repays the copying: where the rows are
#: contiguous or the product is symmetric, and otherwise.
_SKIP_ZEROS, _SKIP_ZEROS_IN_COLUMNS = 16, 60
_MOSTLY_KEPT = 0.6  # with this fraction of the rows left, the second does not repay it


class Products:
    """Z and F are the designs' standardised matrices, with their rows of ones."""

    def __init__(self, z: Design, f: Design) -> None:
        self.z, self.f = z, f
        #: The work of a pass for each row, in dense multiplications.
        self.cost = float((z.p + 1) * (f.p + 1))
        self._last: tuple[Array, Array] | None = None

    def gram(self, w: Array) -> Array:
        """``Z @ diag(w) @ F.T / n``. The last is kept, since a β-step asks for it again."""
        if self._last is None or w is not self._last[0]:
            self._last = w, self._next_gram(w)
        return self._last[1]

    def _next_gram(self, w: Array) -> Array:
        return self.exact_gram(w)

    @abstractmethod
    def exact_gram(self, w: Array) -> Array:
        """`gram` in double precision, whatever has been asked before."""

    @abstractmethod
    def forms(self, matrix: Array) -> Array:
        """``Z[:, i] @ matrix @ F[:, i]`` for each row i. It may overwrite the matrix."""

    def use_double_precision(self) -> None:
        """From now on, give up no precision for speed."""

    def rough_gram(self, w: Array) -> Array:
        """`gram` to about seven digits, which is enough for a Hessian."""
        return self.exact_gram(w)

    def rough_blocks(self, rows: slice) -> tuple[Array, Array]:
        """Z and F to about seven digits, for one of the blocks of `Design.total`."""
        f = self.f.block(rows)
        return f if self.z is self.f else self.z.block(rows), f

    def squares(self, w: Array) -> Array:
        """`gram` for Z and F with their squares stacked beneath them."""

        def block(rows: slice) -> Array:
            z, f = self.rough_blocks(rows)
            at = np.flatnonzero(w[rows] > 0)
            root = np.sqrt(w[rows][at]).astype(f.dtype)
            powers = _with_squares(f.take(at, axis=1)) * root
            if self.z is self.f:
                return (powers @ powers.T).astype(float)
            # A group's mark is its own square.
            return np.tile(z.take(at, axis=1) * root @ powers.T, (2, 1)).astype(float)

        return self.f.total(block) / self.f.n


def _with_squares(block: Array) -> Array:
    return np.concatenate([block, block * block])


class Copied(Products):
    def exact_gram(self, w: Array) -> Array:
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


class OnRaw(Products):
    """Works on the raw columns, and standardises only the small matrices."""

    def _standardised(self, gram: Array) -> Array:
        return self.f.standardised(self.z.standardised(gram / self.f.n).T).T

    def _on_raw(self, matrix: Array) -> Array:
        return self.f.on_raw(self.z.on_raw(matrix).T).T


class Streamed(OnRaw):
    def _blocks(self, rows: slice | Array) -> tuple[Array, Array]:
        f = self.f.dense(rows)
        return f if self.z is self.f else self.z.dense(rows), f

    def exact_gram(self, w: Array) -> Array:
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
