"""The flags that choose problems for the solvers: built-in ones, or the user's own."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..estimators import CRLR, DWR
from ..studies import Instance, instances_of
from ..tables import Format, Recipe, listed
from . import _shared
from ._objects import constructed, imported
from ._shared import Arguments


def problems(arguments: Arguments, names: Sequence[str] | None, notes: list[str]) -> Any:
    """As `compare` takes them; None if neither a table nor a name is given."""
    if bool(arguments.files) != bool(arguments.target) or (arguments.files and names):
        raise ValueError("Give either a FILE with its --target, or problems by name.")
    if not arguments.files:
        for field in (*fields(Format), *fields(Recipe)):
            _refuse(arguments, field.name, field.default)
        _refuse(arguments, "standardize", None)
        return names and [_own(name) if ":" in name else name for name in listed(names)]
    data = _shared.training(arguments, notes)
    kind = CRLR if data.classes else DWR
    model = kind(
        standardize=arguments.standardize is not False, balance_mask=data.encoder.balance_mask
    )
    return {Path(arguments.files[0]).name: (model, data.X, data.y)}


def _own(path: str) -> Instance:
    """``MODULE:NAME`` is a pair ``(problem, W)``, or a function that returns one."""
    found = imported(path)
    return instances_of({path: constructed(found, path) if callable(found) else found})[0]


def _refuse(arguments: Arguments, name: str, default: Any) -> None:
    value = getattr(arguments, name, None)
    if value is not None and value is not default and value != []:
        raise ValueError(f"--{name.replace('_', '-')} applies only to a FILE of your own.")


def size(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d+)[x×](\d+)", text)):
        raise ValueError(f"A size is rows x features, such as 2000x10; got {text!r}.")
    return int(found[1]), int(found[2])
