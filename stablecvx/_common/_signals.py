"""Let a process that is told to stop clean up first."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

#: What `kill` and job schedulers send, and what a terminal that closes does. Windows has the first.
_STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def exiting_cleanly() -> Iterator[None]:
    """Within this, a signal to stop raises `SystemExit`, so that ``finally`` blocks run.

    By default such a signal ends Python at once. That is kept everywhere else, since a handler
    would have to wait for a solver's native code to return. A program's own handler is left alone,
    and only the main thread can have one.
    """
    is_main = threading.current_thread() is threading.main_thread()
    taken = [each for each in _STOPS if is_main and signal.getsignal(each) is signal.SIG_DFL]

    def stop(number: int, _: object) -> NoReturn:
        for each in taken:  # a second signal must not cut the cleaning short
            signal.signal(each, signal.SIG_IGN)
        raise SystemExit(128 + number)  # the status that a shell reports for that signal

    try:
        for each in taken:
            signal.signal(each, stop)
        yield
    finally:
        for each in taken:
            signal.signal(each, signal.SIG_DFL)
