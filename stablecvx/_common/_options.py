"""Name an option in a message as its user would give it: as an argument, or as a flag."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

#: The flags of the command that is running, if one is.
_FLAGS: ContextVar[Collection[str]] = ContextVar("flags", default=())


@contextmanager
def naming_flags(flags: Collection[str]) -> Iterator[None]:
    token = _FLAGS.set(flags)
    try:
        yield
    finally:
        _FLAGS.reset(token)


def flag_or(name: str, otherwise: str) -> str:
    """For a flag that stands for something other than an argument of the same name."""
    return option(name) if name in _FLAGS.get() else otherwise


def option(name: str, value: object = None) -> str:
    """``missing='drop'`` in Python, and ``--missing drop`` in a command that has that flag."""
    shown = f"{value:.6g}" if isinstance(value, float) else value
    if name in _FLAGS.get():
        flag = ("--no-" if value is False else "--") + name.replace("_", "-")
        return flag if value is None or isinstance(value, bool) else f"{flag} {shown}"
    if value is None:
        return name
    return f"{name}={value!r}" if isinstance(value, str) else f"{name}={shown}"
