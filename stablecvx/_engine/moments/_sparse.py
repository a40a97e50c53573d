"""Passes over sparse data, whose work is in proportion to the products of non-zero entries."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..._common import Array
from ._design import Design
from ._products import OnRaw
from ._threads import sum_over_blocks

#: A stored product of two entries costs as much time as this many in a dense pass.
SPARSE_COST = 25
_STORED_AT_ONCE = 1e6


class SparseProducts(OnRaw):
    """Stores each row's products of non-zero entries. Symmetric ones are stored once."""

    def __init__(self, z: Design, f: Design, count: float) -> None:
        super().__init__(z, f)
        self.cost = SPARSE_COST * count / f.n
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
            places = j * width + spread.indices, spread.indptr[z.indptr]
            parts = spread.data, *(each.astype(np.int32) for each in places)
            block = sparse.csr_array(parts, (z.shape[0], (self.z.p + 1) * width))
            block.eliminate_zeros()
            lifted[start] = block.copy()  # which frees the room of those zeros
        return lifted

    def exact_gram(self, w: Array) -> Array:
        lifted, n = self._lifted, self.f.n
        flat = sum_over_blocks(lambda rows: w[rows] @ lifted[rows.start], n, self._rows, True)
        gram = flat.reshape(self.z.p + 1, self.f.p + 1)
        return self._standardised(gram + np.triu(gram, 1).T if self.z is self.f else gram)

    def rough_gram(self, w: Array) -> Array:
        """A Hessian is asked for too seldom to be worth storing the products for."""
        Z, F = _with_ones(self.z), _with_ones(self.f)
        return self._standardised((Z.T @ (sparse.diags_array(w) @ F)).toarray())

    def forms(self, matrix: Array) -> Array:
        matrix, lifted, out = self._on_raw(matrix), self._lifted, np.empty(self.f.n)
        flat = (matrix + np.tril(matrix, -1).T if self.z is self.f else matrix).ravel()

        def fill(rows: slice) -> int:
            out[rows] = lifted[rows.start] @ flat
            return 0

        sum_over_blocks(fill, self.f.n, self._rows, True)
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
