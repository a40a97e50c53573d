"""Read files as one table with named columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from .._common import Location
from . import _cells
from ._frames import categories_of, cells_of
from ._layout import has_header, rectangle
from ._table import Format, Table, name_key
from ._totals import without_totals

#: The kinds of file that each flag can apply to.
_ONLY_FOR = {
    **dict.fromkeys(["delimiter", "encoding"], ("text",)),
    **dict.fromkeys(["header", "skip_rows"], ("text", "xlsx")),
    "sheet": ("xlsx",),
}


def read_tables(paths: Sequence[Location], given: Format) -> Table:
    """Stack files with the same columns. Several files add a column ``file``, of their names."""
    contents = {Path(path): _cells.read_bytes(Path(path)) for path in paths}
    kinds = {path: _cells.kind_of(path, data) for path, data in contents.items()}
    _check_flags(kinds, given)
    tables = [_read(path, contents[path], kinds[path], given) for path in map(Path, paths)]
    first = tables[0]
    if len(tables) == 1:
        return first
    names = {name_key(name): name for name in first.cells.columns}
    for path, table in zip(paths, tables):
        if {name_key(name) for name in table.cells.columns} != set(names):
            raise ValueError(f"{path} does not have the same columns as {paths[0]}.")
    cells = pd.concat([t.cells.rename(columns=lambda name: names[name_key(name)]) for t in tables])
    if cells.index.has_duplicates:
        raise ValueError("Two of the files have the same name; their rows could not be told apart.")
    _cells.check_size(Path(paths[-1]), cells.size)
    if "file" not in cells:
        cells["file"] = cells.index.get_level_values("file")
    notes = [note for table in tables for note in table.notes]
    table = Table(cells, given, notes, first.headed, all(t.comma_separated for t in tables))
    return replace(table, categories=first.categories, indexes=first.indexes)


def _check_flags(kinds: Mapping[Path, str], given: Format) -> None:
    if given.skip_rows is not None and given.skip_rows < 0:
        raise ValueError("--skip-rows must be 0 or more.")
    for name, takers in _ONLY_FOR.items():
        if getattr(given, name) is not None and not set(takers) & set(kinds.values()):
            path, kind = next(iter(kinds.items()))
            flag = name.replace("_", "-")
            raise ValueError(
                f"--{flag} applies to {' and '.join(takers)} files, and {path} is {kind}."
            )


def _read(path: Path, data: bytes, kind: str, given: Format) -> Table:
    delimiter, headed = None, True
    notes: list[str] = []
    categories: list[str] = []
    indexes: list[str] = []
    if kind == "Parquet":
        typed = _cells.read_parquet(path)
        # A command has no other way to reach an index, so one that has a name becomes a column.
        indexes = [name for name in typed.index.names if name is not None and name not in typed]
        frame, categories = cells_of(typed.reset_index(indexes)), categories_of(typed)
        names, rows = list(frame.columns), list(range(1, len(frame) + 1))
    else:
        skip = given.skip_rows or 0
        if kind == "xlsx":
            records = _cells.read_workbook(path, data, given.sheet)[skip:]
        else:
            text = _cells.decode(path, data, given.encoding)
            records, delimiter = _cells.read_text(path, text, given.delimiter, skip)
        records = rectangle(path, records, given, notes)
        headed = has_header(path, records, given) if given.header is None else given.header
        names = [" ".join(str(cell).split()) if headed else "" for cell in records[0][1]]
        rows = [row for row, _ in records[headed:]]
        frame = pd.DataFrame([cells for _, cells in records[headed:]], dtype=object)
        if repeated := [row for row, cells in records[1:] if headed and cells == records[0][1]]:
            raise ValueError(f"Row {repeated[0]} of {path} repeats the header; remove it.")
    if not rows:
        raise ValueError(f"{path} has no rows of data.")
    used = [j for j, name in enumerate(names) if name or (frame.iloc[:, j] != "").any()]
    blank = "unnamed_{}" if headed else "column_{}"
    names = [names[j] or blank.format(at) for at, j in enumerate(used, 1)]
    if given.names:
        if len(given.names) != len(names):
            raise ValueError(
                f"--names lists {len(given.names)} columns, but {path} has {len(names)}."
            )
        names = list(given.names)
    elif not headed:
        notes.append(f"{path} has no header, so its columns are column_1 to {names[-1]}.")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{path} has two columns called {twice[0]!r}; rename them with --names.")
    frame = frame.iloc[:, used].set_axis(names, axis=1)
    frame.index = pd.MultiIndex.from_product([[path.name], rows], names=["file", "row"])
    table = Table(frame, given, notes, headed or bool(given.names), delimiter == ",")
    return without_totals(replace(table, categories=categories, indexes=indexes))
