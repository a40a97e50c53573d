"""Compare solvers, on generated problems or on your own table."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from ..estimators import CRLR, DWR
from ..solvers import DEFAULT_ACCURACY
from ..studies import KINDS, compare
from . import _shared
from ._shared import Arguments, Parser, listed
from ._training import add_column_flags, prepare

_SHOWN = ["problem", "n", "p", "accuracy", "solver", "claimed", "verified"]


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="your own table, with --target")
    add("--solvers", nargs="+", metavar="NAME", help="default: all that are installed")
    add("--problems", nargs="+", metavar="NAME", help="dwr, crlr or both (default)")
    add("--sizes", nargs="+", metavar="NxP", help="such as 2000x10")
    add("--accuracies", nargs="+", type=float, default=[DEFAULT_ACCURACY], metavar="TOLERANCE")
    add("--kinds", nargs="+", choices=KINDS, default=KINDS)
    add("--time-limit", type=float, metavar="SECONDS", help="for each cell (default 300)")
    add("--memory-limit", type=float, default=8.0, metavar="GB", help="for each cell (default 8)")
    _shared.add_runner_flags(parser, "results/compare")
    add_column_flags(parser, required=False)
    _shared.add_table_flags(parser)
    parser.set_defaults(method=None, env=[], env_width=None, train_env=[])


def run(arguments: Arguments, notes: list[str]) -> int:
    result = compare(
        arguments.out,
        solvers=arguments.solvers and listed(arguments.solvers),
        problems=_problems(arguments, notes),
        sizes=arguments.sizes and [_size(text) for text in listed(arguments.sizes)],
        accuracies=arguments.accuracies,
        kinds=arguments.kinds,
        time_limit=arguments.time_limit,
        memory_limit=arguments.memory_limit,
        **_shared.runner_options(arguments),
    )
    for kind, rows in result.summary.groupby("kind", sort=False):
        table = rows[[*_SHOWN, "compile_time", "solve_time", "status"]]
        print(f"{kind}\n{table.to_string(index=False, float_format='{:.3g}'.format)}\n")
    print(f"Profiles, convergence, scaling and versions: {result.report}")
    return 0


def _problems(arguments: Arguments, notes: list[str]) -> Any:
    if bool(arguments.files) != bool(arguments.target) or (arguments.files and arguments.problems):
        raise ValueError("Give either a FILE with its --target, or --problems.")
    if not arguments.files:
        return listed(arguments.problems or ["dwr", "crlr"])
    data = prepare(_shared.open_table(arguments, notes), arguments, notes)
    kind = CRLR if data.classes else DWR
    model = kind(standardize=arguments.standardize, balance_mask=data.encoder.balance_mask)
    return {Path(arguments.files[0]).name: (model, data.X, data.y)}


def _size(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d+)[x×](\d+)", text)):
        raise ValueError(f"A size is rows x features, such as 2000x10; got {text!r}.")
    return int(found[1]), int(found[2])
