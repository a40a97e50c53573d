"""Each command's flags. Nothing heavy is imported here, so that ``--help`` answers at once."""

from __future__ import annotations

import argparse

from ..about import FORMATS, KINDS, MEASURES, STUDIES, TEST_SETS
from ._flag_groups import (
    Parser,
    column_flags,
    environment_flags,
    problem_flags,
    runner_flags,
    table_flags,
)

BOUNDS = [f"lambda{k}" for k in range(1, 6)]


def bound(text: str) -> float | str:
    return "auto" if text == "auto" else float(text)


def accuracy(text: str) -> float | str:
    return text if text in ("low", "high") else float(text)


def _study_name(text: str) -> str:
    if ":" not in text and text not in (*STUDIES, "all"):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(STUDIES)} or all; got {text!r}")
    return text


def _demo(parser: Parser) -> None:
    """Fit both methods to their papers' data, and test them where the bias changes."""
    parser.add_argument("--seed", type=int, default=0)


def _fit(parser: Parser) -> None:
    """Fit a model to a table."""
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        metavar="FILE",
        help="delimited text, xlsx or Parquet; several are stacked",
    )
    column_flags(parser)
    add(
        "--method",
        choices=["dwr", "crlr", "srdo", "select"],
        help="default: crlr for a target of text or of two values, or else dwr",
    )
    for name in BOUNDS:
        add(f"--{name}", type=bound, metavar="BOUND", help="as numbered in the method's paper")
    add("--scheme", choices=["joint", "two_stage"])
    add("--solver", metavar="NAME", help="a name, or MODULE:NAME for one of your own")
    add("--keep-class-share", action="store_true", default=None, help="for crlr")
    add(
        "--exempt",
        nargs=2,
        action="append",
        default=[],
        metavar=("A", "B"),
        help="do not balance this pair, such as a column and its square; may be repeated",
    )
    add("--restarts", type=int, default=0, metavar="N", help="more fits from random weights")
    add("--bootstrap", type=int, metavar="N", help="give 95%% intervals from N resamples")
    add("--tune", action="store_true", help="choose the bounds, or no weights, by validation")
    environment_flags(parser)
    add(
        "--train-env",
        nargs="+",
        default=[],
        metavar="NAME",
        help="fit to these environments, and test on the others",
    )
    add("--json", action="store_true", help="print one JSON object")
    add("--out", metavar="FILE", help="save the model, as JSON")
    add("--weights", metavar="FILE", help="save each input row's weight, as CSV")
    add("--report", metavar="FILE", help="save a report, as HTML")
    table_flags(parser)


def _predict(parser: Parser) -> None:
    """Predict for each row of a table."""
    parser.add_argument("model", metavar="MODEL", help="a file from fit --out")
    parser.add_argument("files", nargs="+", metavar="FILE")
    parser.add_argument("--out", metavar="FILE", help="a CSV file; default: standard output")
    table_flags(parser)


def _evaluate(parser: Parser) -> None:
    """Score a saved model in each environment of a table."""
    parser.add_argument("model", metavar="MODEL", help="a file from fit --out")
    parser.add_argument("files", nargs="+", metavar="FILE")
    parser.add_argument("--target", metavar="COLUMN", help="default: the model's own")
    environment_flags(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    table_flags(parser)


def _compare(parser: Parser) -> None:
    """Compare solvers, on generated problems, or on your own table or CVXPY problem."""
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
    sets = ", ".join(TEST_SETS)
    problems = f"dwr and crlr (default), {sets}, or MODULE:NAME of your own (problem, W)"
    add("--problems", nargs="+", metavar="NAME", help=problems)
    add("--sizes", nargs="+", metavar="NxP", help="such as 2000x10")
    add("--seeds", type=int, default=1, metavar="N", help="draws of each generated problem")
    add("--accuracies", nargs="+", type=accuracy, metavar="LEVEL", help="low, high or a tolerance")
    add("--warm-starts", nargs="+", choices=["on", "off"], default=["on"], help="for whole fits")
    add("--kinds", nargs="+", choices=KINDS, default=KINDS)
    add("--rank-by", choices=MEASURES, default=MEASURES[0], help="(default %(default)s)")
    add("--steps", metavar="FOLDER", help="compare on these exported steps, with --answers")
    add(
        "--answers",
        nargs="+",
        default=[],
        metavar="[LABEL=]FOLDER",
        help="answers to those steps, to check and to rank by the times that they report",
    )
    add("--time-limit", type=float, metavar="SECONDS", help="for each solve (default 300)")
    add("--memory-limit", type=float, default=8.0, metavar="GB", help="for each solve (default 8)")
    runner_flags(parser, "results/compare")
    problem_flags(parser)


def _export(parser: Parser) -> None:
    """Write a convex step, or a folder of them, for other solvers to read."""
    add = parser.add_argument
    add("--out", required=True, metavar="PATH", help="a .cbf, .npz or .mps file, or a folder")
    add("--format", choices=FORMATS, help="write a folder of every step, with an index")
    add("--step", choices=["weight", "beta"], help="default: weight, or for a folder both")
    add("--qps", action="store_true", help="write each QP that OSQP is given, to numbered files")
    add(
        "--problem",
        metavar="NAME",
        help="dwr (default), crlr, a test set or one of it, or MODULE:NAME",
    )
    add("--size", metavar="NxP", help="default: 2000x10, or the test set's smallest")
    add("--seed", type=int, default=0, metavar="N", help="of a generated problem (default 0)")
    problem_flags(parser)


def _reproduce(parser: Parser) -> None:
    """Rerun a paper's study."""
    add = parser.add_argument
    add("study", type=_study_name, help=f"{', '.join(STUDIES)}, all, or MODULE:OBJECT for a Study")
    add("--data", metavar="FOLDER", help="the public files; default $STABLECVX_DATA")
    add(
        "--method",
        action="append",
        default=[],
        metavar="[NAME=]MODULE:OBJECT",
        help="add an estimator, or a class or function that makes one; may be repeated",
    )
    add(
        "--set",
        nargs="+",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="add one setting, such as --set n=500 p=20; repeat the flag for another",
    )
    add("--only", nargs="+", metavar="NAME", help="of the study's own methods, run only these")
    add("--against", metavar="NAME", help="give each method's paired differences from this one")
    runner_flags(parser, "results/reproduce")


COMMANDS = {
    "demo": _demo,
    "fit": _fit,
    "predict": _predict,
    "evaluate": _evaluate,
    "compare": _compare,
    "export": _export,
    "reproduce": _reproduce,
}
