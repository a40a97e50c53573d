"""The data matrix, laid out for fast passes over its rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...common import Array
from ._threads import sum_over_blocks

_BLOCK_ENTRIES = 2**16  # a block and its temporaries stay in cache
# From this many features, leaving out rows of weight 0 repays the copying: with a symmetric
# product, which takes half the work, and without.
_SYMMETRIC, _SKIP_ZEROS = 16, 60
_MOSTLY_KEPT = 0.6  # with this fraction of the rows left, the second does not repay it


class Design:
    """``X = mean + scale * F[:p].T``, where ``F`` has shape (p + 1, n) and a last row of ones."""

    def __init__(self, X: Array) -> None:
        self.n, self.p = X.shape
        self.block_rows = max(_BLOCK_ENTRIES // (self.p + 1), 500)
        self.F = np.ones((self.p + 1, self.n))
        columns = self.F[: self.p]
        self.each(lambda rows: np.copyto(columns[:, rows], X[rows].T))
        self.varies = np.ptp(columns, axis=1) > 0
        self.mean = np.where(self.varies, columns.mean(axis=1), X[0])
        columns -= self.mean[:, None]
        spread = np.sqrt(np.einsum("ij,ij->i", columns, columns) / self.n)
        self.scale = np.where(self.varies, spread, np.where(self.mean, np.abs(self.mean), 1.0))
        columns /= self.scale[:, None]

    def total(self, function: Callable[[slice], Any]) -> Any:
        return sum_over_blocks(function, self.n, self.block_rows)

    def each(self, function: Callable[[slice], object]) -> None:
        self.total(lambda rows: function(rows) is None)

    def gram(self, w: Array, Z: Array | None = None) -> Array:
        """``Z @ diag(w) @ F.T / n``, with ``Z = F`` by default."""
        F, Z = self.F, self.F if Z is None else Z
        if Z is F and self.p >= _SYMMETRIC and w.min() >= 0:

            def half(rows: slice) -> Array:
                at = np.flatnonzero(w[rows]) + rows.start
                root = F.take(at, axis=1)
                root *= np.sqrt(w[at])
                return root @ root.T

            return self.total(half) / self.n
        if self.p >= _SKIP_ZEROS and np.count_nonzero(w) < _MOSTLY_KEPT * self.n:

            def kept(rows: slice) -> Array:
                at = np.flatnonzero(w[rows]) + rows.start
                return (Z.take(at, axis=1) * w[at]) @ F.take(at, axis=1).T

            return self.total(kept) / self.n
        return self.total(lambda rows: (Z[:, rows] * w[rows]) @ F[:, rows].T) / self.n

    def forms(self, matrix: Array, Z: Array) -> Array:
        """``Z[:, i] @ matrix @ F[:, i]`` for each row i: n times the adjoint of ``gram``."""
        out = np.empty(self.n)

        def fill(rows: slice) -> None:
            np.einsum("ij,ij->j", matrix @ self.F[:, rows], Z[:, rows], out=out[rows])

        self.each(fill)
        return out
