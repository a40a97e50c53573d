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

_SAMPLE = 500  # rows


def _filled(cells: list[Any]) -> int:
    return len(cells) - cells.count("")


def _extent(cells: list[Any]) -> int:
    """The number of cells, up to the last that is filled."""
    return next((j for j in range(len(cells), 0, -1) if cells[j - 1] != ""), 0)


def _with_width(record: Record, width: int) -> Record:
    row, cells = record
    return record if len(cells) == width else (row, (cells + [""] * width)[:width])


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
    start = _first_below_titles(filled, width) if given.skip_rows is None else 0
    # A header that is longer than most rows has been passed over as a title.
    for at in reversed(range(start or 1)):
        if _is_long_header(filled[at : at + _SAMPLE], width, given):
            start, width = at, _extent(filled[at][1])
            break
    notes += [f"Row {row} of {path} was skipped as a title." for row, _ in filled[:start]]
    filled = filled[start:]
    _check_lengths(path, filled, width, notes)
    if empty := sum(
        filled[0][0] < row < filled[-1][0] and not _filled(cells) for row, cells in records
    ):
        notes.append(f"{path} has {empty} empty row(s), which are not data.")
    return [_with_width(record, width) for record in filled]


def _first_below_titles(filled: list[Record], width: int) -> int:
    """A title has far fewer cells than the rows, or more, and they are not mostly numbers."""
    typical = float(np.median([_filled(cells) for _, cells in filled[-_SAMPLE:]]))
    for start, (_, cells) in enumerate(filled[:-1]):
        count, numbers = _filled(cells), sum(map(_numbers.is_number, cells))
        is_sparse = count <= typical / 2 and numbers < count
        is_misshapen = len(cells) < typical or _extent(cells) > width
        is_data = numbers > count / 2 and count > 1
        if is_data or not (is_sparse or is_misshapen):
            return start
    return len(filled) - 1


def _is_long_header(filled: list[Record], width: int, given: Format) -> bool:
    """Whether the first row names more columns than most rows have, as they end in empty cells.

    A title with commas is long too, but the rows below that have a header of their own.
    """
    if given.header is False or _extent(filled[0][1]) <= width or len(filled) < 2:
        return False
    cut = [_with_width(record, width) for record in filled]
    below = given.skip_rows is None and _starts_with_header(cut[1:], given)
    # A second row of both words and numbers is no header if it names too few columns for the rest.
    is_exceeded = any(_extent(cells) > width for _, cells in filled[1:])
    if below or (below is None and not is_exceeded):
        return False
    is_stated = given.skip_rows is not None and given.header is True
    return is_stated or _starts_with_header(cut, given) is not False


def _check_lengths(path: Path, filled: list[Record], width: int, notes: list[str]) -> None:
    """A row may stop short only of last columns that most rows leave empty."""
    sample = filled[1:][-_SAMPLE:]
    fills = Counter(j for _, cells in sample for j, cell in enumerate(cells, 1) if cell != "")
    usual = max((j for j, count in fills.items() if 2 * count >= len(sample)), default=0)
    for row, cells in filled:
        if len(cells) < min(usual, width) or _filled(cells[width:]):
            raise ValueError(
                f"Row {row} of {path} has {len(cells)} cell(s) where the others have {width}. "
                "Correct it, or give --delimiter or --skip-rows."
            )
    if short := sum(len(cells) < _extent(filled[0][1]) for _, cells in filled):
        notes.append(
            f"{path} has {short:,} row(s) with fewer cells than row {filled[0][0]}; their last "
            "columns were taken to be empty."
        )


def has_header(path: Path, records: list[Record], given: Format) -> bool:
    if (found := _starts_with_header(records, given)) is None:
        raise ValueError(
            f"Row {records[0][0]} of {path} has both words and numbers above numeric columns. Say "
            "whether it is the header with --header or --no-header."
        )
    return found


def _starts_with_header(records: list[Record], given: Format) -> bool | None:
    """A header has words above columns of numbers, or words that the columns never repeat.

    None means that the first row could be either a header or data.
    """
    first, body = records[0][1], [cells for _, cells in records[1:201]]
    marks = {*MISSING, *(mark.casefold() for mark in given.na)}
    words = numbers = repeats = 0
    for j, cell in enumerate(first):
        below = [cells[j] for cells in body if str(cells[j]).casefold() not in marks]
        if str(cell).casefold() in marks:
            continue
        if 2 * sum(map(_numbers.is_number, below)) > len(below):
            is_number = _numbers.is_number(cell)
            numbers += is_number
            words += not is_number
        else:
            repeats += cell in below
    if words and words <= numbers:
        return None
    return bool(words) or not (numbers or repeats)
