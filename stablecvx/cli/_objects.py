"""The user's own objects and settings, as they are written on a command line."""

from __future__ import annotations

import json
import os
import pkgutil
import sys
from collections.abc import Iterable
from typing import Any


def imported(path: str) -> Any:
    if (here := os.getcwd()) not in sys.path:  # as `python -m` would have it
        sys.path.append(here)
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:  # importing runs the user's code
        raise ValueError(f"Cannot import {path}: {type(error).__name__}: {error}") from None


def constructed(maker: Any, path: str) -> Any:
    try:
        return maker()
    except Exception as error:
        raise ValueError(f"{path}() fails: {type(error).__name__}: {error}") from None


def settings(pairs: Iterable[str], flag: str) -> dict[str, Any]:
    """From ``KEY=VALUE``. A value is a number, true, false or other JSON, or else it is text."""
    found = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals or key in found:
            raise ValueError(f"{flag} takes KEY=VALUE, with each key once; got {pair!r}.")
        try:
            found[key] = json.loads(text.lower() if text in ("True", "False") else text)
        except ValueError:
            found[key] = text
    return found
