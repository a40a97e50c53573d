"""Run a generator in another process, under limits on time and memory.

This is a plain subprocess, because Dask's workers may not start ``multiprocessing`` children, which
those of loky and pebble are. The generator itself says when each time limit starts.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import cloudpickle
import psutil

_CHILD = "from stablecvx.studies.running._isolation import serve; serve()"
_POLL_SECONDS = 0.05
#: Starting a process takes longer than most solves. So one is kept this long for the next job,
#: unless it has grown by this many bytes since its first.
_IDLE_SECONDS, _MOST_GROWTH = 5.0, 2e8
_DONE, _CLOSED = "done", "closed"


@dataclass(frozen=True)
class Deadline:
    """Yielded by the generator, to give itself this long until it yields the next one."""

    seconds: float
    activity: str


#: For all the work that is not timed: starting, making the data, and checking an answer.
UNTIMED = Deadline(1800.0, "Preparing or checking a solve")


class Stopped(Exception):
    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status


def isolated(generator: Callable[[], Iterator[Any]], gigabytes: float) -> Iterator[Any]:
    """What the generator yields there. Raises `Stopped` if its process is stopped or dies."""
    request, child = cloudpickle.dumps(generator), _Child.borrow()
    try:
        yield from child.run(request, gigabytes)
    except BaseException:
        child.close()
        raise
    child.release()


def close_idle() -> None:
    for child in list(_Child.idle):
        child.close_if_idle()


class _Child:
    idle: list[_Child] = []
    _lock = threading.Lock()

    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(x or "." for x in sys.path)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        self._process = psutil.Popen([sys.executable, "-c", _CHILD], env=environment, **pipes)
        self._messages, self._first_size = _reading(self._process.stdout), 0
        self._timer: threading.Timer | None = None

    @classmethod
    def borrow(cls) -> _Child:
        with cls._lock:
            child = cls.idle.pop() if cls.idle else None
        if child is not None and child._timer is not None:
            child._timer.cancel()
        return child or cls()

    def release(self) -> None:
        if self._size() > self._first_size + _MOST_GROWTH:
            return self.close()
        self._timer = threading.Timer(_IDLE_SECONDS, self.close_if_idle)
        self._timer.daemon = True
        self._timer.start()
        self.idle.append(self)

    def close_if_idle(self) -> None:
        with self._lock:
            if self not in self.idle:
                return
            self.idle.remove(self)
        self.close()

    def _family(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            return [*self._process.children(recursive=True), self._process]
        return []

    def _size(self) -> int:
        total = 0
        for process in self._family():
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def close(self) -> None:
        for process in self._family():
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._process.wait()
        for file in (self._process.stdin, self._log):
            with contextlib.suppress(OSError):
                file.close()

    def run(self, request: bytes, gigabytes: float) -> Iterator[Any]:
        with contextlib.suppress(OSError):  # its death is noticed below
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
        limit, since = UNTIMED, time.monotonic()
        while True:
            try:
                message = self._messages.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                if time.monotonic() > since + limit.seconds:
                    raise timed_out(limit) from None
                # A grandchild may hold the pipe open after the child's death.
                message = None if self._process.poll() is None else _CLOSED
            if message == _CLOSED:
                code = self._process.wait()
                self._log.seek(0)
                last = self._log.read().decode("utf-8", "replace").strip().rpartition("\n")[2]
                raise Stopped("crashed", f"The process ended with code {code}. {last}")
            # Listing processes takes time, which must not be taken from the start of a solve.
            if not isinstance(message, Deadline) and self._size() > gigabytes * 1e9:
                raise Stopped("memory", f"Stopped above {gigabytes:g} GB.")
            if message == _DONE:
                return
            if isinstance(message, Deadline):
                limit, since = message, time.monotonic()
                self._first_size = self._first_size or self._size()
            elif message is not None:
                yield message


def timed_out(limit: Deadline) -> Stopped:
    return Stopped("timeout", f"{limit.activity} took more than {limit.seconds:g} s.")


def _reading(pipe: IO[bytes], at_end: Callable[[], Any] = lambda: None) -> queue.SimpleQueue[Any]:
    """The messages that arrive from the other process, which is this package's own."""
    messages: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def read() -> None:
        with pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                messages.put(pickle.load(pipe))
        messages.put(_CLOSED)
        at_end()

    threading.Thread(target=read, daemon=True).start()
    return messages


def serve() -> None:
    """The child. What a solver prints goes to the log, and it ends when its parent does."""
    warnings.simplefilter("ignore")
    pipe = os.fdopen(os.dup(0), "rb")
    # On Windows, an import that touches descriptor 0 hangs while a thread waits on the same pipe.
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    requests = _reading(pipe, psutil.Process().kill)
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)
        while (request := requests.get()) != _CLOSED:
            for message in _then_done(pickle.loads(request)()):
                pickle.dump(message, answers)
                answers.flush()


def _then_done(messages: Iterator[Any]) -> Iterator[Any]:
    yield from messages
    yield _DONE
