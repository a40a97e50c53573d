"""Compare solvers, on generated problems or on your own table."""

from __future__ import annotations

from typing import Any

from ..solvers import name_of
from ..studies import KINDS, LEVELS, TEST_SET, compare, ranking_table
from . import _shared
from ._objects import settings
from ._problems import add_problem_flags, problems, size
from ._shared import Arguments, Parser, listed
from ._solvers import solver

_SHOWN = ["problem", "n", "p", "level", "entry", "claimed", "verified"]
#: With more rows than this, only the ranking is printed.
_MOST_ROWS = 100


def accuracy(text: str) -> float | str:
    return text if text in LEVELS else float(text)


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--solvers",
        nargs="+",
        metavar="NAME",
        help="each a name or MODULE:NAME, with LABEL= before it if you like (default: all that are "
        "installed)",
    )
    add(
        "--entry",
        nargs="+",
        action="append",
        default=[],
        metavar=("LABEL=SOLVER", "OPTION=VALUE"),
        help="a solver with options, such as: rough=OSQP polishing=false; may be repeated",
    )
    add("--problems", nargs="+", metavar="NAME", help=f"dwr and crlr (default), or {TEST_SET}")
    add("--sizes", nargs="+", metavar="NxP", help="such as 2000x10")
    add("--seeds", type=int, default=1, metavar="N", help="draws of each generated problem")
    add("--accuracies", nargs="+", type=accuracy, metavar="LEVEL", help="low, high or a tolerance")
    add("--warm-starts", nargs="+", choices=["on", "off"], default=["on"], help="for whole fits")
    add("--kinds", nargs="+", choices=KINDS, default=KINDS)
    add("--time-limit", type=float, metavar="SECONDS", help="for each solve (default 300)")
    add("--memory-limit", type=float, default=8.0, metavar="GB", help="for each solve (default 8)")
    _shared.add_runner_flags(parser, "results/compare")
    add_problem_flags(parser)


def run(arguments: Arguments, notes: list[str]) -> int:
    result = compare(
        arguments.out,
        solvers=_entries(arguments) or None,
        problems=problems(arguments, arguments.problems, notes) or ["dwr", "crlr"],
        sizes=arguments.sizes and [size(text) for text in listed(arguments.sizes)],
        seeds=arguments.seeds,
        data=arguments.data,
        accuracies=arguments.accuracies,
        warm_starts=[value == "on" for value in arguments.warm_starts],
        kinds=arguments.kinds,
        time_limit=arguments.time_limit,
        memory_limit=arguments.memory_limit,
        **_shared.runner_options(arguments),
    )
    for kind, rows in result.summary.groupby("kind", sort=False):
        print(kind)
        if len(result.summary) <= _MOST_ROWS:
            table = rows[[*_SHOWN, "compile_time", "solve_time", "status"]]
            table = table.rename(columns={"entry": "solver"})
            print(table.to_string(index=False, float_format="{:.3g}".format), end="\n\n")
        ranking = ranking_table(result.ranking[result.ranking["kind"] == kind])
        print(ranking.to_string(index=False), end="\n\n")
    print(f"Failures, profiles, scaling and versions: {result.report}")
    return 0


def _entries(arguments: Arguments) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for first, *options in [[name] for name in listed(arguments.solvers or [])] + arguments.entry:
        label, _, name = first.rpartition("=")
        entry = (found := solver(name)), settings(options, "--entry")
        label = label or name_of(found)
        before = entries.setdefault(label, entry)
        if (name_of(before[0]), before[1]) != (name_of(found), entry[1]):
            raise ValueError(f"Two entries are called {label}; give each its own LABEL=.")
    return entries
