"""Run a study's cells, here or on a Dask cluster, and keep each as soon as it is done."""

from __future__ import annotations

import hashlib
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

from ..common import Location
from ..errors import StableCVXError
from ._store import Row, Store, read_results

_CONNECT_SECONDS = 5


@dataclass(frozen=True)
class Cell:
    """``function(**arguments)`` returns rows, and ``labels`` goes on each.

    A cell is the same cell in a later run if its labels and ``fingerprint`` are.
    """

    function: Callable[..., list[Row]]
    labels: Row
    arguments: Row = field(default_factory=dict)
    fingerprint: Any = None

    @property
    def key(self) -> str:
        text = json.dumps([self.labels, self.fingerprint], sort_keys=True, default=str)
        return "c" + hashlib.sha256(text.encode()).hexdigest()[:15]


def failure(error: BaseException | str, status: str = "error") -> Row:
    text = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
    return {"status": status, "message": " ".join(text.split())[:1000]}


def _attempt(cell: Cell) -> tuple[str, list[Row]]:
    try:
        return cell.key, cell.function(**cell.arguments)
    except Exception as error:
        return cell.key, [failure(error)]


def run(
    cells: Sequence[Cell],
    folder: Location,
    columns: Sequence[str],
    jobs: int,
    scheduler: str | None,
    retry_failed: bool,
    progress: bool,
) -> pd.DataFrame:
    """Run the cells that ``folder/results.csv`` lacks. Returns all their rows, in cell order."""
    if jobs == 0 or (scheduler is not None and jobs != 1):
        raise ValueError("jobs must be a count of processes, or -1, and not go with a scheduler.")
    by_key = {cell.key: cell for cell in cells}
    with _executor(jobs, scheduler) as execute:
        Path(folder).mkdir(parents=True, exist_ok=True)
        store = Store(Path(folder) / "results.csv", columns)
        if retry_failed:
            store.forget_failures(set(by_key))
        pending = [cell for key, cell in by_key.items() if key not in store.done]
        done = len(by_key) - len(pending)
        with tqdm(total=len(by_key), initial=done, unit="cell", disable=not progress) as bar:
            for key, rows in execute(pending):
                store.append(key, [{**by_key[key].labels, "status": "ok", **row} for row in rows])
                bar.update()
    table, order = read_results(store.path), {key: index for index, key in enumerate(by_key)}
    table = table[table["cell"].isin(order)]
    return table.sort_values("cell", key=lambda c: c.map(order), kind="stable", ignore_index=True)


Execute = Callable[[list[Cell]], Iterator[tuple[str, list[Row]]]]


@contextmanager
def _executor(jobs: int, scheduler: str | None) -> Iterator[Execute]:
    if scheduler is None:
        parallel = Parallel(jobs, return_as="generator_unordered", batch_size=1)
        with warnings.catch_warnings():
            # joblib replaces a worker whose memory has grown, as JAX's does. No cell is lost.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs")
            yield lambda cells: parallel(delayed(_attempt)(cell) for cell in cells)
        return
    try:
        import distributed
    except ImportError:
        raise StableCVXError("A scheduler needs Dask, which comes with the [dask] extra.") from None
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise StableCVXError(f"Cannot reach the Dask scheduler at {scheduler}: {error}") from None

    def execute(cells: list[Cell]) -> Iterator[tuple[str, list[Row]]]:
        futures = {client.submit(_attempt, cell, pure=False): cell for cell in cells}
        # The scheduler itself runs a lost worker's cells again elsewhere.
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                yield future.result()
            except distributed.KilledWorker as error:
                yield futures[future].key, [failure(error, "crashed")]
            except Exception as error:
                raise StableCVXError(
                    f"The cluster failed ({type(error).__name__}: {error}). Run again to resume."
                ) from error

    with client:
        try:
            client.wait_for_workers(1, timeout=6 * _CONNECT_SECONDS)
        except TimeoutError:
            raise StableCVXError(f"The Dask scheduler at {scheduler} has no workers.") from None
        yield execute
