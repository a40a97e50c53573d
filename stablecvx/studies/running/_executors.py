"""Call jobs here, in other processes or on a Dask cluster, and outlive the loss of a worker."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from joblib import cpu_count, effective_n_jobs
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from ..._common import exiting_cleanly
from ...errors import StableCVXError

_CONNECT_SECONDS = 5
#: A cluster may be without workers for this long, which lets a nanny start one again.
_GRACE_SECONDS = 10
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class Lost:
    """Stands for the result of a job whose worker died."""

    reason: str


#: Each job with its result, as they finish.
Finished = Generator[tuple[Any, Any], None, None]


@contextmanager
def executor(jobs: int, scheduler: str | None) -> Iterator[Callable[[Sequence[Any]], Finished]]:
    if scheduler is not None:
        with _client(scheduler) as client:
            yield partial(_on_cluster, client)
    elif (count := effective_n_jobs(jobs)) == 1:
        yield lambda calls: ((call, call()) for call in calls)
    else:
        with exiting_cleanly(), warnings.catch_warnings():  # or the workers would be left running
            # loky replaces a worker whose memory has grown, as JAX's does. No job is lost.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs")
            yield partial(_in_processes, count)


def _in_processes(count: int, calls: Sequence[Any]) -> Finished:
    """Each worker has a pool to itself, since a pool that loses one fails all its jobs."""
    threads = str(max(cpu_count() // count, 1))
    environment = {name: os.environ.get(name, threads) for name in _THREAD_COUNTS}
    waiting = list(reversed(calls))
    idle: list[Any] = []
    running: dict[Any, tuple[Any, Any]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < count:
                pool = idle.pop() if idle else ProcessPoolExecutor(1, env=environment)
                try:
                    future = pool.submit(waiting[-1])
                except BrokenProcessPool:  # its worker died between jobs
                    continue
                running[future] = waiting.pop(), pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                call, pool = running.pop(future)
                idle.append(pool)
                try:
                    result = future.result()
                except BrokenProcessPool as error:
                    result = Lost(f"The worker was lost. {error}")
                yield call, result
    finally:
        for pool in (*idle, *(pool for _, pool in running.values())):
            pool.shutdown(kill_workers=True)


@contextmanager
def _client(scheduler: str) -> Iterator[Any]:
    try:
        import distributed
    except ImportError:
        raise StableCVXError("A scheduler needs Dask, which comes with the [dask] extra.") from None
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise StableCVXError(f"Cannot reach the Dask scheduler at {scheduler}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=6 * _CONNECT_SECONDS)
        except TimeoutError:
            raise StableCVXError(f"The Dask scheduler at {scheduler} has no workers.") from None
        yield client


def _on_cluster(client: Any, calls: Sequence[Any]) -> Finished:
    """The scheduler itself runs a lost worker's jobs again elsewhere, a few times."""
    from distributed import KilledWorker, as_completed

    futures = {client.submit(call.__call__, pure=False): call for call in calls}
    finished, staffed = as_completed(futures, loop=client.loop), time.monotonic()
    while not finished.is_empty():
        try:
            staffed = time.monotonic() if client.nthreads() else staffed
            if time.monotonic() > staffed + _GRACE_SECONDS:
                raise StableCVXError("it has no workers left")
            if not finished.has_ready():
                time.sleep(0.1)
                continue
            future = next(finished)
            result = future.result(timeout=_GRACE_SECONDS)
        except TimeoutError:  # the result was lost with its worker, and is to be computed again
            finished.add(future)
            continue
        except KilledWorker as error:
            result = Lost(str(error))
        except Exception as error:
            cause = str(error) or type(error).__name__
            raise StableCVXError(f"The cluster failed: {cause}. Run again to resume.") from error
        yield futures.pop(future), result
