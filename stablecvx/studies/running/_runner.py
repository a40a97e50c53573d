"""Run a study's cells, and keep each as soon as it is done."""

from __future__ import annotations

import hashlib
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout
from tqdm import tqdm

from ..._common import Location
from ...about import __version__
from ._executors import Lost, executor
from ._store import Row, Store, read_results


@dataclass(frozen=True)
class Cell:
    """``function(**arguments)`` returns rows, and ``labels`` goes on each.

    A cell is the same cell in a later run if its labels, its ``fingerprint`` and the package's
    version are. If it fails as a whole, it has a failed row for each of its ``parts``.
    """

    function: Callable[..., list[Row]]
    labels: Row
    arguments: Row = field(default_factory=dict)
    fingerprint: Any = None
    parts: Sequence[Row] = ({},)

    @property
    def key(self) -> str:
        text = json.dumps([self.labels, self.fingerprint, __version__], sort_keys=True, default=str)
        return "c" + hashlib.sha256(text.encode()).hexdigest()[:15]

    def __call__(self) -> list[Row]:
        try:
            return self.function(**self.arguments)
        except Exception as error:
            return self.failed(failure(error))

    def failed(self, reason: Row) -> list[Row]:
        return [{**part, **reason} for part in self.parts]


def failure(error: BaseException | str, status: str = "error") -> Row:
    text = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
    return {"status": status, "message": " ".join(text.split())[:1000]}


@contextmanager
def _alone_in(folder: Path, progress: bool) -> Iterator[None]:
    """Wait for any other run in the folder. This one then finds its cells already done."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        if progress:
            print(f"Waiting for another run in {folder} to end.", file=sys.stderr)
        held = lock.acquire()
    except (OSError, NotImplementedError) as error:
        raise ValueError(
            f"Cannot lock the folder {folder}: {getattr(error, 'strerror', None) or error}. A file "
            "lock keeps two runs from losing each other's results, and some network mounts have "
            "none. Choose a folder that you can write to on a local disk, and copy it afterwards."
        ) from error
    with held:
        yield


def run_cells(
    cells: Sequence[Cell],
    folder: Location,
    columns: Sequence[str],
    jobs: int,
    scheduler: str | None,
    retry_failed: bool,
    progress: bool,
    derive: Callable[[pd.DataFrame], pd.DataFrame] | None = None,
) -> pd.DataFrame:
    """Run the cells that ``folder/results.csv`` lacks. Returns all their rows, in cell order.

    From those rows, ``derive`` gives the columns that no cell can work out alone.
    """
    if jobs == 0 or (scheduler is not None and jobs != 1):
        raise ValueError("jobs must be a count of processes, or -1, and not go with a scheduler.")
    by_key = {cell.key: cell for cell in cells}
    with executor(jobs, scheduler) as execute, _alone_in(Path(folder), progress):
        store = Store(Path(folder) / "results.csv", columns)
        if retry_failed:
            store.forget_failures(set(by_key))
        pending = [cell for key, cell in by_key.items() if key not in store.done]
        done = len(by_key) - len(pending)
        bar = tqdm(total=len(by_key), initial=done, unit="cell", disable=not progress)
        with bar, closing(execute(pending)) as finished:
            for cell, rows in finished:
                if isinstance(rows, Lost):
                    rows = cell.failed(failure(rows.reason, "crashed"))
                store.append(cell.key, [{**cell.labels, "status": "ok", **row} for row in rows])
                bar.update()
        table, order = read_results(store.path), {key: index for index, key in enumerate(by_key)}
        table = table[table["cell"].isin(order)]
        if derive is not None:
            store.fill(derived := derive(table))
            table = table.assign(**derived)
    return table.sort_values("cell", key=lambda c: c.map(order), kind="stable", ignore_index=True)
