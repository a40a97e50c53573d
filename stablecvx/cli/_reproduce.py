"""Rerun a paper's study."""

from __future__ import annotations

from ..studies import SETTING, STUDIES, reproduce
from . import _shared
from ._shared import Arguments, Parser


def configure(parser: Parser) -> None:
    parser.add_argument("study", choices=[*STUDIES, "all"])
    parser.add_argument(
        "--data", metavar="FOLDER", help="the public files; default $STABLECVX_DATA"
    )
    _shared.add_runner_flags(parser, "results/reproduce")


def run(arguments: Arguments, notes: list[str]) -> int:
    options = _shared.runner_options(arguments)
    result = reproduce(arguments.study, arguments.out, data=arguments.data, **options)
    for (study, problem), rows in result.summary.groupby(SETTING[:2], sort=False):
        first = next(iter(rows.groupby(SETTING[2:], sort=False, dropna=False)))[1]
        shown = first[first["metric"].isin(["average", "stability", "beta_error"])]
        table = shown.pivot_table("mean", "method", "metric", sort=False)
        print(f"{study}: {problem}\n{table.to_string(float_format='{:.3f}'.format)}\n")
    print(f"Every setting, with standard errors and figures: {result.report}")
    if failed := int((result.results["status"] != "ok").sum()):
        notes.append(f"{failed} fit(s) failed; the report lists them.")
    return 0 if len(result.summary) else 1
