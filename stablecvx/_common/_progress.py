"""Signs of life from long work: a bar on a terminal, and occasional lines anywhere else."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

from ._numbers import magnitude

#: Seconds between refreshes of a bar, and between lines.
_BAR_EVERY, _LINE_EVERY = 0.25, 15.0
_current: ContextVar[Progress | None] = ContextVar("progress", default=None)


class Progress:
    """Counts rounds. A thread does the writing, so it goes on during one long step."""

    def __init__(self, delay: float) -> None:
        self._stream, self._started, self._delay = sys.stderr, time.monotonic(), delay
        self._part, self._stage, self._rounds, self._detail = "", "starting", 0, ""
        self._bar: tqdm | None = None
        self._done = threading.Event()
        self._writer = threading.Thread(target=self._keep_writing, daemon=True)
        self._writer.start()

    @staticmethod
    def begin(part: str) -> None:
        """Name the part of the work that follows, such as a class, if progress is being shown."""
        if shown := _current.get():
            shown._part = f"{part}: "

    @staticmethod
    def tick(stage: str, residual: float | None = None) -> None:
        """Count a round, if progress is being shown."""
        if shown := _current.get():
            shown._stage, shown._rounds = stage, shown._rounds + 1
            shown._detail = "" if residual is None else f"kkt_residual={magnitude(residual)}"

    def _keep_writing(self) -> None:
        wait = self._delay or _BAR_EVERY
        while not self._done.wait(wait):
            self._write()
            wait = _BAR_EVERY if self._stream.isatty() else _LINE_EVERY

    def _write(self) -> None:
        label, seconds = self._part + self._stage, time.monotonic() - self._started
        if not self._stream.isatty():
            detail = f", {self._detail}" if self._detail else ""
            line = f"[{tqdm.format_interval(seconds)}] {label}, {self._rounds} rounds{detail}"
            print(line, file=self._stream, flush=True)
            return
        if self._bar is None:
            self._bar = tqdm(file=self._stream, unit=" rounds", leave=not self._delay)
            self._bar.start_t -= seconds
        self._bar.n, self._bar.desc = self._rounds, label
        self._bar.set_postfix_str(self._detail)

    def close(self) -> None:
        self._done.set()
        self._writer.join()
        if not self._delay:
            self._write()
        if self._bar is not None:
            self._bar.close()


@contextmanager
def showing_progress(wanted: bool = True, delay: float = 0.0) -> Iterator[None]:
    """Show the progress of all fits within. Work shorter than ``delay`` seconds shows none."""
    if not wanted or _current.get() is not None:
        yield
        return
    token = _current.set(progress := Progress(delay))
    try:
        yield
    finally:
        _current.reset(token)
        progress.close()
