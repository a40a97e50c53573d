"""The data matrix, laid out for fast passes over its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Array = NDArray[Any]

_BLOCK_ENTRIES = 2**17  # a block and its temporaries stay in cache
_BATCHES = 16
# From this many features, leaving out rows of weight 0 repays the copying: with a symmetric
# product, which takes half the work, and without.
_SYMMETRIC, _SKIP_ZEROS = 16, 60
_workers: ContextVar[ThreadPoolExecutor | None] = ContextVar("workers", default=None)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def row_threads() -> Iterator[None]:
    """Spend the BLAS's threads on blocks of rows instead.

    NumPy and SciPy each bring a BLAS pool, and the two fight over small matrices. The count is
    read from the BLAS, so a limit set by the user or by joblib is respected.
    """
    count = max((library.num_threads for library in _blas().lib_controllers), default=1)
    if count == 1:
        yield
        return
    with _blas().limit(limits=1), ThreadPoolExecutor(count) as pool:
        token = _workers.set(pool)
        try:
            yield
        finally:
            _workers.reset(token)


def sum_over_blocks(function: Callable[[slice], Any], n: int, size: int) -> Any:
    """Sum ``function`` over consecutive slices of ``range(n)``, on several threads if allowed.

    The order of the additions does not depend on the number of threads, so nor does the result.
    """
    if n <= size:
        return function(slice(0, n))
    blocks = [slice(start, start + size) for start in range(0, n, size)]
    share = -(-len(blocks) // _BATCHES)
    batches = [blocks[start : start + share] for start in range(0, len(blocks), share)]
    pool = _workers.get()
    run = map if pool is None or len(blocks) < 4 else pool.map
    return sum(run(lambda batch: sum(map(function, batch)), batches))


def location_and_scale(X: Array) -> tuple[Array, Array]:
    """Column means and standard deviations; a constant column gets its value and scale 1."""
    constant = np.ptp(X, axis=0) == 0
    return np.where(constant, X[0], X.mean(axis=0)), np.where(constant, 1.0, X.std(axis=0))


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
        if not np.all(np.isfinite(spread) & (spread < 1e60) & ((spread > 1e-60) | ~self.varies)):
            raise ValueError("X has a column whose scale is outside 1e-60 to 1e60; rescale it.")
        self.scale = np.where(self.varies, spread, 1.0)
        columns /= self.scale[:, None]

    def total(self, function: Callable[[slice], Any]) -> Any:
        return sum_over_blocks(function, self.n, self.block_rows)

    def each(self, function: Callable[[slice], object]) -> None:
        self.total(lambda rows: function(rows) is None)

    def gram(self, w: Array, left: Array | None = None) -> Array:
        """``left @ diag(w) @ F.T / n``, with ``left = F`` by default."""
        F, Z = self.F, self.F if left is None else left
        if Z is F and self.p >= _SYMMETRIC and w.min() >= 0:

            def half(rows: slice) -> Array:
                at = np.flatnonzero(w[rows]) + rows.start
                root = F.take(at, axis=1)
                root *= np.sqrt(w[at])
                return root @ root.T

            return self.total(half) / self.n
        if self.p >= _SKIP_ZEROS and np.count_nonzero(w) < 0.6 * self.n:

            def kept(rows: slice) -> Array:
                at = np.flatnonzero(w[rows]) + rows.start
                return (Z.take(at, axis=1) * w[at]) @ F.take(at, axis=1).T

            return self.total(kept) / self.n
        return self.total(lambda rows: (Z[:, rows] * w[rows]) @ F[:, rows].T) / self.n

    def forms(self, matrix: Array, left: Array) -> Array:
        """``left[:, i] @ matrix @ F[:, i]`` for each row i: n times the adjoint of ``gram``."""
        out = np.empty(self.n)

        def fill(rows: slice) -> None:
            np.einsum("ij,ij->j", matrix @ self.F[:, rows], left[:, rows], out=out[rows])

        self.each(fill)
        return out

    def predict(self, beta: Array, level: float) -> Array:
        """``(X - mean) @ beta + level``."""
        return np.append(beta * self.scale, level) @ self.F
