"""Passes over the rows, in blocks, on several threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

#: Blocks are summed in this many batches, whatever the number of threads.
_BATCHES = 16
#: Fewer blocks than this do not repay handing them to threads, unless they are heavy.
_FEWEST_BLOCKS = 4
_LARGE_ORDER = 600
_count: ContextVar[int] = ContextVar("count")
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
        _count.set(count)
        token = _workers.set(pool)
        try:
            yield
        finally:
            _workers.reset(token)


def blas_threads(order: int) -> AbstractContextManager[Any]:
    """Within `row_threads`, lend them to the BLAS for SciPy's work on matrices of this order."""
    if _workers.get() is None or order < _LARGE_ORDER:
        return nullcontext()
    return _blas().limit(limits=_count.get())


def sum_over_blocks(
    function: Callable[[slice], Any], n: int, size: int, heavy: bool = False
) -> Any:
    """Sum ``function`` over consecutive slices of ``range(n)``, on several threads if allowed.

    The order of the additions does not depend on the number of threads, so nor does the result.
    """
    if n <= size:
        return function(slice(0, n))
    blocks = [slice(start, start + size) for start in range(0, n, size)]
    each = -(-len(blocks) // _BATCHES)
    batches = [blocks[start : start + each] for start in range(0, len(blocks), each)]
    pool = _workers.get()
    run = map if pool is None or (len(blocks) < _FEWEST_BLOCKS and not heavy) else pool.map
    return sum(run(lambda batch: sum(map(function, batch)), batches))
