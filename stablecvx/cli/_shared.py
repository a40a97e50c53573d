"""Steps that several commands have."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from .._common import check_writable, to_csv, to_plain
from ..model_files import load
from ..tables import Format, Recipe, Table, TableReader, Training, listed, prepare, read_tables

Arguments = argparse.Namespace


def runner_options(arguments: Arguments) -> dict[str, Any]:
    names = ("quick", "repeats", "jobs", "scheduler", "retry_failed")
    return {name: getattr(arguments, name) for name in names}


def chosen(kind: Any, arguments: Arguments) -> Any:
    """A dataclass whose fields are named like flags, with the values that the command has."""
    names = {field.name for field in fields(kind)}
    return kind(**{name: value for name, value in vars(arguments).items() if name in names})


def open_table(arguments: Arguments, notes: list[str], model: TableReader | None = None) -> Table:
    given = chosen(Format, arguments)
    table = read_tables(arguments.files, replace(given, names=listed(given.names)))
    own = [name for name in table.cells.columns if name != "file"]
    if model is not None and not table.headed and len(own) == len(model.names):
        cells = table.cells.rename(columns=dict(zip(own, model.names)))
        kept = [note for note in table.notes if "has no header" not in note]
        kept.append("There is no header, so the columns are taken to be as in training.")
        table = replace(table, cells=cells, notes=kept)
    table = replace(table, format=replace(table.format, keep_na=table.find_all(given.keep_na)))
    table.check_marks()
    if model is not None:
        na, keep_na = [*given.na, *model.format.na], [*table.format.keep_na, *model.format.keep_na]
        table = replace(table, format=replace(table.format, na=na, keep_na=keep_na))
    notes += table.notes
    return replace(table, notes=notes)  # reading a column may add a note


def training(arguments: Arguments, notes: list[str]) -> Training:
    return prepare(open_table(arguments, notes), chosen(Recipe, arguments), notes)


def open_model(path: str) -> TableReader:
    return TableReader(load(path))


def check_outputs(inputs: Sequence[str], outputs: Sequence[str | None]) -> None:
    """Refuse, before any work, a path that cannot be written or that is already in use."""
    taken = {Path(path).resolve() for path in inputs}
    for path in filter(None, outputs):
        if (target := check_writable(path)) in taken:
            raise ValueError(f"Cannot write {path}: it is also an input or another output.")
        taken.add(target)


def by_input_row(values: pd.DataFrame) -> str:
    """CSV with each row's number in its file, and the file's name if there are several."""
    output = values.reset_index()
    return to_csv(output if output["file"].nunique() > 1 else output.drop(columns="file"))


def print_json(value: Any) -> None:
    print(json.dumps(to_plain(value), indent=2, allow_nan=False))
