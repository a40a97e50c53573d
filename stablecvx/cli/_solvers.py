"""Solvers as the command names them, and keeping what they print out of its output."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from .._engine import Interface, Method, register_solver, registered
from ._objects import constructed, imported


def solver(text: str) -> Any:
    """A name stays as it is. ``MODULE:NAME`` is imported, from the working folder if need be."""
    if ":" not in text:
        return text
    found = imported(text)
    if isinstance(found, type) and issubclass(found, Interface):
        found = constructed(found, text)
    if isinstance(found, Interface | Method):
        return found
    if not callable(found):
        raise ValueError(f"{text} is neither a CVXPY solver nor a function.")
    return registered(found) or register_solver(text.rpartition(":")[2].replace(".", "_"), found)


@contextmanager
def output_to_stderr() -> Iterator[None]:
    """Compiled solvers print banners past Python's ``sys.stdout``, so the descriptor moves too."""
    flush = ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fflush
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        flush(None)
        os.dup2(kept, 1)
        os.close(kept)
