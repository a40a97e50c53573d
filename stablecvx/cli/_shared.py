"""Flags and steps that several commands have."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..common import Array, check_writable, to_plain
from ..evaluation import Evaluation
from ..io import (
    Format,
    Table,
    TableReader,
    class_labels,
    distinct_labels,
    label_positions,
    load,
    read_tables,
)

Arguments = argparse.Namespace
Parser = argparse.ArgumentParser


def add_table_flags(parser: Parser) -> None:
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
    add("--missing", choices=["drop", "impute"], help="what to do with rows that have gaps")


def add_environment_flags(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--env",
        nargs="+",
        default=[],
        metavar="COLUMN",
        help="the columns that name each row's environment; with several files, 'file' is one",
    )
    add("--env-width", type=float, metavar="WIDTH", help="cut a numeric --env column into bins")


def add_runner_flags(parser: Parser, folder: str) -> None:
    add = parser.add_argument
    add(
        "--out", default=folder, metavar="FOLDER", help="resumed if it exists (default %(default)s)"
    )
    add("--quick", action="store_true", help="a preset that takes under two minutes")
    add("--repeats", type=int, metavar="N")
    add("--jobs", type=int, default=1, metavar="N", help="processes; -1 uses every core")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler")
    add("--retry-failed", action="store_true", help="run failed cells again")


def runner_options(arguments: Arguments) -> dict[str, Any]:
    names = ("quick", "repeats", "jobs", "scheduler", "retry_failed")
    return {name: getattr(arguments, name) for name in names}


def listed(values: Sequence[str], whole: Sequence[str] = ()) -> list[str]:
    """Items given with spaces or commas between them. One that is in ``whole`` is not split."""
    parts = (part for value in values for part in ([value] if value in whole else value.split(",")))
    return [part.strip() for part in parts if part.strip()]


def find_columns(table: Table, names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(map(table.find, listed(names, list(table.cells.columns)))))


def open_table(arguments: Arguments, notes: list[str], model: TableReader | None = None) -> Table:
    given = Format(**{field.name: getattr(arguments, field.name) for field in fields(Format)})
    table = read_tables(arguments.files, replace(given, names=listed(given.names)))
    if model is not None:
        own = [name for name in table.cells.columns if name != "file"]
        if not table.headed and len(own) == len(model.names):
            table.cells = table.cells.rename(columns=dict(zip(own, model.names)))
            table.notes = [note for note in table.notes if "has no header" not in note]
            table.notes.append("There is no header, so the columns are taken to be as in training.")
        table.known_marks = model.known_marks
    notes += table.notes
    return table


def open_model(path: str) -> TableReader:
    return TableReader(load(path))


def check_outputs(inputs: Sequence[str], outputs: Sequence[str | None]) -> None:
    """Refuse, before any work, a path that cannot be written or that is already in use."""
    taken = {Path(path).resolve() for path in inputs}
    for path in filter(None, outputs):
        if (target := check_writable(path)) in taken:
            raise ValueError(f"Cannot write {path}: it is also an input or another output.")
        taken.add(target)


def usable_rows(
    features: pd.DataFrame, required: Sequence[pd.Series], policy: str | None, notes: list[str]
) -> Array:
    """Apply the user's choice about gaps. A gap in a required column cannot be imputed."""
    gaps = pd.concat([features, *required], axis=1).isna()
    counts = ", ".join(f"{name} {count:,}" for name, count in gaps.sum().items() if count)
    kept = ~gaps.iloc[:, features.shape[1] if policy == "impute" else 0 :].any(axis=1).to_numpy()
    if not counts:
        return kept
    if policy is None:
        raise ValueError(
            f"There are missing values ({counts}). Choose --missing drop or --missing impute."
        )
    if not kept.any():
        raise ValueError(
            f"Every row has a missing value ({counts}); try --missing impute or fewer features."
        )
    imputed = gaps[kept].any(axis=1).sum()
    done = [f"dropped {(~kept).sum():,} of {len(kept):,} rows"] if not kept.all() else []
    done += [f"imputed in {imputed:,} rows, by the training median or mode"] if imputed else []
    notes.append(f"Missing values ({counts}): {'; '.join(done)}.")
    return kept


def environments(table: Table, arguments: Arguments) -> pd.Series | None:
    columns, width = find_columns(table, arguments.env), arguments.env_width
    if width is not None and (len(columns) != 1 or not 0 < width < np.inf):
        raise ValueError("--env-width needs a positive width and one --env column.")
    if not columns:
        return None
    if width is not None:
        starts = table.numbers(columns[0]) // width * width
        return starts.map("{:.12g}".format, na_action="ignore").astype(object)
    parts = []
    for column in columns:
        values = class_labels(table, column, None)
        labels = distinct_labels(values)
        parts.append(np.array([*labels, None], dtype=object)[label_positions(values, labels)])
    joined = [None if None in row else " ".join(row) for row in zip(*parts)]
    return pd.Series(joined, table.cells.index, object, " ".join(columns))


def by_input_row(table: Table, rows: Array, columns: dict[str, Any]) -> pd.DataFrame:
    """One line for every row of the input, empty where ``rows`` is false."""
    output = pd.DataFrame(columns, table.cells.index[rows]).reindex(table.cells.index).reset_index()
    return output if output["file"].nunique() > 1 else output.drop(columns="file")


def describe(evaluation: Evaluation) -> dict[str, Any]:
    overall = {name: getattr(evaluation, name) for name in ("average", "stability", "worst")}
    return {"by_environment": evaluation.by_environment.to_dict("index"), **overall}


def print_json(value: Any) -> None:
    print(json.dumps(to_plain(value), indent=2, allow_nan=False))
