"""Solvers as the command names them, and keeping what they print out of its output."""

from __future__ import annotations

import ctypes
import json
import os
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from ..solvers import Interface, Method, register_solver, registered


def solver(text: str) -> Any:
    """A name stays as it is. ``MODULE:NAME`` is imported, from the working folder if need be."""
    if ":" not in text:
        return text
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        found = pkgutil.resolve_name(text)
        found = found() if isinstance(found, type) and issubclass(found, Interface) else found
    except Exception as error:
        raise ValueError(
            f"Cannot load the solver {text}: {type(error).__name__}: {error}"
        ) from None
    if isinstance(found, Interface | Method):
        return found
    if not callable(found):
        raise ValueError(f"{text} is neither a CVXPY solver nor a function.")
    return registered(found) or register_solver(text.rpartition(":")[2].replace(".", "_"), found)


def option(text: str) -> tuple[str, Any]:
    """``NAME=VALUE``. The value is a number, true, false or other JSON, or else it is text."""
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ValueError(f"An option is NAME=VALUE, such as polishing=false; got {text!r}.")
    try:
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return name, value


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
