"""Flags that several commands have."""

from __future__ import annotations

import argparse

Parser = argparse.ArgumentParser


def table_flags(parser: Parser) -> None:
    add = parser.add_argument_group("reading tables (each is detected unless given)").add_argument
    add("--delimiter", help="one character, 'tab' or 'space'")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or ,")
    add("--encoding", help="such as utf-8 or cp1252")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row has names")
    add("--skip-rows", type=int, metavar="N", help="rows above the table")
    add("--sheet", help="of an xlsx workbook")
    add("--names", nargs="+", default=[], metavar="NAME", help="all the columns' names")
    add(
        "--na",
        nargs="+",
        action="extend",
        default=[],
        metavar="MARK",
        help="more marks for a missing value, each MARK or COLUMN=MARK",
    )
    add(
        "--keep-na",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="columns in which NA is a category, and only an empty cell is missing",
    )
    add("--keep-totals", action="store_true", help="treat rows of totals as data")
    add("--missing", choices=["drop", "impute"], help="what to do with rows that have gaps")


def environment_flags(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--env",
        nargs="+",
        default=[],
        metavar="COLUMN",
        help="the columns that name each row's environment; with several files, 'file' is one",
    )
    add("--env-width", type=float, metavar="WIDTH", help="cut a numeric --env column into bins")


def runner_flags(parser: Parser, folder: str) -> None:
    add = parser.add_argument
    add(
        "--out", default=folder, metavar="FOLDER", help="resumed if it exists (default %(default)s)"
    )
    add("--quick", action="store_true", help="a preset that takes under two minutes")
    add("--repeats", type=int, metavar="N")
    add("--jobs", type=int, default=1, metavar="N", help="processes; -1 uses every core")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler")
    add("--retry-failed", action="store_true", help="run failed cells again")


def column_flags(parser: Parser, required: bool = True) -> None:
    add = parser.add_argument
    add("--target", required=required, metavar="COLUMN")
    add(
        "--features",
        nargs="+",
        default=[],
        metavar="COLUMN",
        help="default: all the others, except identifiers and dates",
    )
    add("--exclude", nargs="+", default=[], metavar="COLUMN", help="leave these out")
    add("--categorical", nargs="+", default=[], metavar="COLUMN", help="one-hot encode these too")
    add("--keep-spellings", action="store_true", help="keep labels such as AA and aa apart")
    add("--threshold", type=float, help="classify whether a numeric target exceeds this")
    add(
        "--standardize",
        action=argparse.BooleanOptionalAction,
        help="apply the bounds to z-scores (default)",
    )


def problem_flags(parser: Parser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="your own table, with --target")
    parser.add_argument("--data", metavar="FOLDER", help="the public files, for the test set")
    column_flags(parser, required=False)
    table_flags(parser)
