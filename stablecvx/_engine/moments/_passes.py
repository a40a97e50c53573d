"""The quickest way to pass over a pair of designs."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from ..._common import Matrix, same_matrix
from ._design import TALL, Design
from ._products import Copied, Products, Streamed
from ._single import SinglePrecision, suits_single_precision
from ._sparse import SPARSE_COST, SparseProducts

_MOST_STORED = 1e8  # products, at 12 bytes each


def products_of(z: Design, f: Design) -> Products:
    if z.F is not None and f.F is not None:
        return Copied(z, f)
    if z.sparse and f.sparse and f.n >= TALL * f.p:
        count = (np.diff(z.raw.indptr) + 1.0) @ (np.diff(f.raw.indptr) + 1.0) / (1 + (z is f))
        if count <= min(z.n * (z.p + 1) * (f.p + 1) / SPARSE_COST, _MOST_STORED):
            return SparseProducts(z, f, count)
    if not z.sparse and suits_single_precision(f):
        return SinglePrecision(z, f)
    return Streamed(z, f)


class Passes:
    """Keeps the passes over each matrix of a problem, so that its terms and its loss share them."""

    def __init__(self) -> None:
        self._known: list[tuple[Matrix, Products]] = []

    def over(self, X: Matrix) -> Products:
        """The products of X's columns with one another."""
        for matrix, products in self._known:
            if same_matrix(matrix, X):
                return products
        design = Design(sparse.csr_array(X) if sparse.issparse(X) else X)
        self._known.append((X, products_of(design, design)))
        return self._known[-1][1]

    def of_groups(self, flags: Matrix, X: Matrix) -> Products:
        """The products of columns of 0s and 1s, which are not standardised, with X's columns."""
        design = self.over(X).f
        if design.sparse or sparse.issparse(flags):
            flags = sparse.csr_array(flags, dtype=float)
        return products_of(Design(flags, standardise=False), design)
