"""The quickest way to pass over a pair of designs."""

from __future__ import annotations

import numpy as np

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
