"""Silence the package's own warnings without touching the filters, which all threads share."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_silenced: ContextVar[type[Warning] | None] = ContextVar("silenced", default=None)


@contextmanager
def quietly(category: type[Warning] = Warning) -> Iterator[None]:
    """Within this, and on this thread only, `warn` drops warnings of the category."""
    token = _silenced.set(category)
    try:
        yield
    finally:
        _silenced.reset(token)


def warn(message: str, category: type[Warning], stacklevel: int) -> None:
    if not issubclass(category, _silenced.get() or ()):
        warnings.warn(message, category, stacklevel=stacklevel + 1)
