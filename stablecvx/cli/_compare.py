"""Compare solvers, on generated problems, or on your own table or CVXPY problem."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .._common import number
from .._engine import name_of
from ..studies import compare, ranking_table
from ..tables import listed
from . import _shared
from ._objects import settings
from ._problems import problems, size
from ._shared import Arguments
from ._solvers import solver

_SHOWN = ["problem", "n", "p", "level", "entry", "claimed", "verified"]
_TIMES = ["compile_time", "solve_time"]
#: With more rows than this, only the ranking is printed.
_MOST_ROWS = 100


def run(arguments: Arguments, notes: list[str]) -> int:
    result = compare(
        arguments.out,
        solvers=_entries(arguments) or None,
        problems=problems(arguments, arguments.problems, notes),
        sizes=arguments.sizes and [size(text) for text in listed(arguments.sizes)],
        seeds=arguments.seeds,
        data=arguments.data,
        accuracies=arguments.accuracies,
        warm_starts=[value == "on" for value in arguments.warm_starts],
        kinds=arguments.kinds,
        rank_by=arguments.rank_by,
        steps=arguments.steps,
        answers=_answers(arguments.answers),
        time_limit=arguments.time_limit,
        memory_limit=arguments.memory_limit,
        **_shared.runner_options(arguments),
    )
    for finding in result.findings:
        print(finding, end="\n\n")
    for kind, rows in result.summary.groupby("kind", sort=False):
        print(kind)
        if len(result.summary) <= _MOST_ROWS:
            table = rows[[*_SHOWN, *["objective"] * (kind == "fit"), *_TIMES, "status"]]
            table = table.rename(columns={"entry": "solver"})
            print(table.to_string(index=False, float_format=lambda x: number(x, 3)), end="\n\n")
        ranking = result.ranking[result.ranking["kind"] == kind]
        for level, ranks in ranking.groupby("level", sort=False):
            print(f"{level} accuracy", ranking_table(ranks).to_string(index=False), "", sep="\n")
    print(f"Failures, profiles, scaling and versions: {result.report}")
    return 0


def _answers(given: list[str]) -> dict[str, str]:
    """A folder without a label goes by its own name."""
    answers = {}
    for text in given:
        has_label = "=" in text and not Path(text).is_dir()
        label, folder = text.split("=", 1) if has_label else (Path(text).resolve().name, text)
        if label in answers:
            raise ValueError(f"Two folders of answers are called {label}; give each its LABEL=.")
        answers[label] = folder
    return answers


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
