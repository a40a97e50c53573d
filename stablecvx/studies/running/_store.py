"""One long CSV table of results, appended to as cells finish."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import pandas as pd

from ..._common import Location, to_csv, write_atomically

#: Versions 2 and 3 add columns to a comparison. An older row keeps its number, and has them empty.
FORMAT_VERSION = 3
Row = dict[str, Any]

_TEXT = {
    *("study", "cell", "problem", "method", "solver", "kind", "environment", "metric"),
    *("status", "message", "trace", "machine", "solver_name", "level", "settings", "scope"),
}


class Store:
    """A cell's rows are written together, and each carries their count.

    So a write that was cut short is recognised, and only that cell is run again.
    """

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path = path
        self.columns = ["format_version", "cell", *columns, "status", "message", "cell_rows"]
        text = path.read_bytes().decode("utf-8", "replace") if path.exists() else ""
        header, cells = _complete_cells(text, path) if text else (self.columns, {})
        if not set(header) <= set(self.columns):
            raise ValueError(f"{path} holds another kind of results; choose another folder.")
        named = (dict(zip(header, row)) for rows in cells.values() for row in rows)
        widened = [[row.get(name, "") for name in self.columns] for row in named]
        if (whole := _join([self.columns, *widened])) != text:
            write_atomically({path: whole})
        self.done = set(cells)

    def append(self, cell: str, rows: Sequence[Mapping[str, Any]]) -> None:
        table = pd.DataFrame(rows, columns=self.columns, dtype=object)
        table = table.assign(format_version=FORMAT_VERSION, cell=cell, cell_rows=len(rows))
        with open(self.path, "ab") as file:
            file.write(to_csv(table, header=False).encode("utf-8"))
            file.flush()
            os.fsync(file.fileno())
        self.done.add(cell)

    def fill(self, numbers: pd.DataFrame) -> None:
        """Set some columns that depend on other rows. The index has the rows' positions."""
        header, cells = _complete_cells(self.path.read_bytes().decode("utf-8"), self.path)
        rows = [row for cell in cells.values() for row in cell]
        for name, column in numbers.items():
            for position, number in column.items():
                rows[position][header.index(name)] = "" if pd.isna(number) else repr(number)
        write_atomically({self.path: _join([header, *rows])})

    def forget_failures(self, cells: set[str]) -> None:
        header, kept = _complete_cells(self.path.read_bytes().decode("utf-8"), self.path)
        status = header.index("status")
        self.done -= {c for c in cells & self.done if any(row[status] != "ok" for row in kept[c])}
        rows = [row for cell, rows in kept.items() if cell in self.done for row in rows]
        write_atomically({self.path: _join([header, *rows])})


def _join(rows: Sequence[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def _complete_cells(text: str, path: Location) -> tuple[list[str], dict[str, list[list[str]]]]:
    try:
        header, *rows = list(csv.reader(io.StringIO(text.lstrip("\ufeff"), newline=""))) or [[]]
    except csv.Error as error:
        raise ValueError(f"{path} is damaged: {error}.") from None
    if header[:2] != ["format_version", "cell"]:
        raise ValueError(f"{path} is not a stablecvx results table.")
    if rows and not (text.endswith("\n") and len(rows[-1]) == len(header)):
        rows.pop()  # cut short
    for line, row in enumerate(rows, 2):
        if row and row[0].isdigit() and int(row[0]) > FORMAT_VERSION:
            raise ValueError(
                f"{path} has format version {row[0]}, from a later stablecvx; this one reads "
                f"up to version {FORMAT_VERSION}."
            )
        if len(row) != len(header) or row[0] not in ("1", "2", "3"):
            raise ValueError(f"{path} is damaged at row {line}.")
    cells: dict[str, list[list[str]]] = {}
    for cell, together in groupby(rows, itemgetter(1)):
        found = list(together)  # of a cell that was written twice, the first whole copy is kept
        if found[0][-1].isdigit() and int(found[0][-1]) <= len(found):
            cells.setdefault(cell, found[: int(found[0][-1])])
    return header, cells


def read_results(path: Location) -> pd.DataFrame:
    """The results table that `compare` or `reproduce` wrote, given the file or its folder.

    Parameters
    ----------
    path
        A ``results.csv``, or its folder.
    """
    file = Path(path) / "results.csv" if Path(path).is_dir() else Path(path)
    header, cells = _complete_cells(file.read_bytes().decode("utf-8", "replace"), file)
    text = [name for name in header if name in _TEXT]
    table = pd.read_csv(
        io.StringIO(_join([header, *(row for rows in cells.values() for row in rows)])),
        dtype=dict.fromkeys(text, str),
        keep_default_na=False,
        na_values={name: [""] for name in header if name not in text},
    )
    for name in text:
        table[name] = table[name].str.removeprefix("'")  # added to keep text from being a formula
    return table.drop(columns="cell_rows")
