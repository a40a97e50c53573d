"""Keep Ctrl-C working around solvers that catch it themselves.

OSQP, SCS and ECOS install their own handler while they run. Often they report the interruption,
but one that comes while they set up or polish is simply swallowed.
"""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

_REPEAT_SECONDS = 0.05  # a solver that has missed the signal is sent it again this often


def hearing_ctrl_c(call: Callable[[], None]) -> None:
    """Run ``call`` on another thread while the main one, which gets signals first, waits for one.

    That thread signals when it ends. If the user's signal came first, the thread's own is still
    pending afterwards, and reaches Python's handler in its place.
    """
    main, interrupt = threading.main_thread(), {signal.SIGINT}
    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not (usual and hasattr(signal, "sigwait") and threading.current_thread() is main):
        return call()
    ended = threading.Event()

    def work() -> None:
        try:
            call()
        finally:
            ended.set()
            signal.pthread_kill(main.ident or 0, signal.SIGINT)

    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(threading.get_ident).result()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, interrupt)
        future = None
        try:
            future = pool.submit(work)
            signal.sigwait(interrupt)
        finally:
            while future is not None and not future.done():
                with contextlib.suppress(KeyboardInterrupt):  # one is on its way in any case
                    if not ended.is_set():
                        signal.pthread_kill(worker, signal.SIGINT)
                    wait([future], _REPEAT_SECONDS)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return future.result()
