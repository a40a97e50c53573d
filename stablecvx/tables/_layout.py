"""Find the table among a file's rows: its title, its header and its width."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from . import _numbers
from ._cells import Record
from ._footer import first_note
from ._table import MISSING, Format


def _filled(cells: list[Any]) -> int:
    return len(cells) - cells.count("")


def rectangle(path: Path, records: list[Record], given: Format, notes: list[str]) -> list[Record]:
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


def has_header(path: Path, records: list[Record], given: Format) -> bool:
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
