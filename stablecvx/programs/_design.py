"""The data matrix, laid out for fast passes over its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Array = NDArray[Any]
T = TypeVar("T")

_BLOCK_ENTRIES = 2**16  # a block and its temporaries stay in cache
_workers: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("workers", default=None)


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
        token = _workers.set((pool, count))
        try:
            yield
        finally:
            _workers.reset(token)


def over_blocks(function: Callable[[slice], T], n: int, size: int) -> list[T]:
    """Call ``function`` on consecutive slices of ``range(n)``; results are in slice order."""
    blocks = [slice(start, start + size) for start in range(0, n, size)]
    workers = _workers.get()
    if workers is None or len(blocks) < 4:
        return [function(block) for block in blocks]
    pool, count = workers
    share = -(-len(blocks) // count)
    batches = [blocks[start : start + share] for start in range(0, len(blocks), share)]
    done = pool.map(lambda batch: [function(block) for block in batch], batches)
    return [result for batch in done for result in batch]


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
        self.blocks(lambda rows: np.copyto(columns[:, rows], X[rows].T))
        self.varies = np.ptp(columns, axis=1) > 0
        self.mean = np.where(self.varies, columns.mean(axis=1), X[0])
        columns -= self.mean[:, None]
        spread = np.sqrt(np.einsum("ij,ij->i", columns, columns) / self.n)
        if not np.all(np.isfinite(spread) & (spread < 1e60) & ((spread > 1e-60) | ~self.varies)):
            raise ValueError("X has a column whose scale is outside 1e-60 to 1e60; rescale it.")
        self.scale = np.where(self.varies, spread, 1.0)
        columns /= self.scale[:, None]

    def blocks(self, function: Callable[[slice], T]) -> list[T]:
        return over_blocks(function, self.n, self.block_rows)

    def gram(self, w: Array, left: Array | None = None) -> Array:
        """``left @ diag(w) @ F.T / n``, with ``left = F`` by default."""
        F, Z = self.F, self.F if left is None else left
        parts = self.blocks(lambda rows: (Z[:, rows] * w[rows]) @ F[:, rows].T)
        return sum(parts[1:], parts[0]) / self.n

    def forms(self, matrix: Array, left: Array) -> Array:
        """``left[:, i] @ matrix @ F[:, i]`` for each row i: n times the adjoint of ``gram``."""
        out = np.empty(self.n)

        def fill(rows: slice) -> None:
            np.einsum("ij,ij->j", matrix @ self.F[:, rows], left[:, rows], out=out[rows])

        self.blocks(fill)
        return out

    def predict(self, beta: Array, level: float) -> Array:
        """``(X - mean) @ beta + level``."""
        return np.append(beta * self.scale, level) @ self.F
