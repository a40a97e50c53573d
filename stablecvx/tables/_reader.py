"""Find the table in a file: its title, its header and its rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..common import Location
from . import _cells, _numbers
from ._cells import Record
from ._footer import first_note
from ._frames import cells_of
from ._table import MISSING, Format, Table, name_key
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
    return Table(cells, given, notes, first.headed, all(t.comma_separated for t in tables))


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
    if kind == "Parquet":
        frame = cells_of(_cells.read_parquet(path))
        names, rows = list(frame.columns), list(range(1, len(frame) + 1))
    else:
        skip = given.skip_rows or 0
        if kind == "xlsx":
            records = _cells.read_workbook(path, data, given.sheet)[skip:]
        else:
            text = _cells.decode(path, data, given.encoding)
            records, delimiter = _cells.read_text(path, text, given.delimiter, skip)
        records = _rectangle(path, records, given, notes)
        headed = _has_header(path, records, given) if given.header is None else given.header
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
    return without_totals(Table(frame, given, notes, headed or bool(given.names), delimiter == ","))


def _filled(cells: list[Any]) -> int:
    return len(cells) - cells.count("")


def _rectangle(path: Path, records: list[Record], given: Format, notes: list[str]) -> list[Record]:
    """The rows of the table proper, without its title, its notes or its empty rows."""
    filled = [record for record in records if _filled(record[1])]
    if not filled:
        raise ValueError(f"{path} is empty.")
    if (end := first_note(filled)) < len(filled):
        last = f" to row {filled[-1][0]}" * (end < len(filled) - 1)
        notes.append(
            f"Row {filled[end][0]}{last} of {path} was left out, as a note below the table."
        )
        filled = filled[:end]
    width = Counter(len(cells) for _, cells in reversed(filled)).most_common(1)[0][0]
    typical = float(np.median([_filled(cells) for _, cells in filled[-500:]]))
    start = 0
    while given.skip_rows is None and start < len(filled) - 1:
        row, cells = filled[start]
        sparse = _filled(cells) <= typical / 2 and not all(
            map(_numbers.is_number, filter(None, cells))
        )
        if not (sparse or len(cells) < typical or _filled(cells[width:])):
            break
        if sum(map(_numbers.is_number, cells)) > _filled(cells) / 2 and _filled(cells) > 1:
            break  # a row of data, which the check below reports
        notes.append(f"Row {row} of {path} was skipped as a title.")
        start += 1
    filled = filled[start:]
    needed = (
        max(
            max((j for j, c in enumerate(cells) if c != ""), default=0) for _, cells in filled[:500]
        )
        + 1
    )
    for row, cells in filled:
        if len(cells) < min(needed, width) or _filled(cells[width:]):
            raise ValueError(
                f"Row {row} of {path} has {len(cells)} cell(s) where the others have {width}. "
                "Correct it, or give --delimiter or --skip-rows."
            )
    if empty := sum(
        filled[0][0] < row < filled[-1][0] and not _filled(cells) for row, cells in records
    ):
        notes.append(f"{path} has {empty} empty row(s), which are not data.")
    return [
        (row, cells if len(cells) == width else (cells + [""] * width)[:width])
        for row, cells in filled
    ]


def _has_header(path: Path, records: list[Record], given: Format) -> bool:
    """A header has words above columns of numbers, or words that the columns never repeat."""
    (row, first), body = records[0], [cells for _, cells in records[1:201]]
    marks = {*MISSING, *(mark.casefold() for mark in given.na)}
    words = numbers = repeats = 0
    for j, cell in enumerate(first):
        below = [cells[j] for cells in body if str(cells[j]).casefold() not in marks]
        if str(cell).casefold() in marks:
            continue
        if 2 * sum(map(_numbers.is_number, below)) > len(below):
            numbers, words = (
                numbers + _numbers.is_number(cell),
                words + (not _numbers.is_number(cell)),
            )
        else:
            repeats += cell in below
    if words and words <= numbers:
        raise ValueError(
            f"Row {row} of {path} has both words and numbers above numeric columns. Say "
            "whether it is the header with --header or --no-header."
        )
    return bool(words) or not (numbers or repeats)
