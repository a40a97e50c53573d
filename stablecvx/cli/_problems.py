"""The flags that choose problems for the solvers: built-in ones, or the user's own table."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..estimators import CRLR, DWR
from . import _shared
from ._shared import Arguments, Parser, listed
from ._training import add_column_flags, prepare


def add_problem_flags(parser: Parser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="your own table, with --target")
    parser.add_argument("--data", metavar="FOLDER", help="the public files, for the test set")
    add_column_flags(parser, required=False)
    _shared.add_table_flags(parser)
    parser.set_defaults(method=None, env=[], env_width=None, train_env=[])


def problems(arguments: Arguments, names: Sequence[str] | None, notes: list[str]) -> Any:
    """As `compare` takes them; None if neither a table nor a name is given."""
    if bool(arguments.files) != bool(arguments.target) or (arguments.files and names):
        raise ValueError("Give either a FILE with its --target, or built-in problems.")
    if not arguments.files:
        return names and listed(names)
    data = prepare(_shared.open_table(arguments, notes), arguments, notes)
    kind = CRLR if data.classes else DWR
    model = kind(standardize=arguments.standardize, balance_mask=data.encoder.balance_mask)
    return {Path(arguments.files[0]).name: (model, data.X, data.y)}


def size(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d+)[x×](\d+)", text)):
        raise ValueError(f"A size is rows x features, such as 2000x10; got {text!r}.")
    return int(found[1]), int(found[2])
