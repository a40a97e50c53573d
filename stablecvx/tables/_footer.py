"""Notes and source lines below a table."""

from __future__ import annotations

import re
import statistics
from typing import Any

from . import _numbers
from ._cells import Record

_NOTE = re.compile(
    r"[*†‡#©]|(\(\w\)|\[\w\]|\w\))\s|(foot)?notes?\b|(data )?sources?\b|quelle\b|fuente\b|n\.b\.",
    re.IGNORECASE,
)
_LONGEST, _SAMPLE = 30, 200  # rows


def first_note(filled: list[Record]) -> int:
    """The position among a file's filled rows at which its notes begin, or else their number.

    No row of the notes is like a row of data. The first comes after an empty row, or starts as
    notes do, or is a lone phrase where the table has numbers or has more cells.
    """
    body = [
        cells for _, cells in filled[: max(len(filled) - _LONGEST, len(filled) // 2)][-_SAMPLE:]
    ]
    if len(body) < 2:
        return len(filled)
    width = statistics.mode(map(len, reversed(body)))
    # The header may name last columns that only a few rows reach.
    longest = max(len(cells) for _, cells in filled[: len(filled) // 2])
    columns = list(zip(*(cells for cells in body if len(cells) == width)))
    numeric = [2 * sum(map(_numbers.is_number, column)) > len(column) for column in columns]
    start = len(filled)
    for at in range(len(filled) - 1, max(len(filled) - _LONGEST, len(body)) - 1, -1):
        row, cells = filled[at]
        place, first = next((j, cell) for j, cell in enumerate(cells) if cell != "")
        is_data = width <= len(cells) <= max(longest, width) and _is_data(cells[:width], numeric)
        if not isinstance(first, str) or _numbers.is_number(first) or is_data:
            break
        is_alone = sum(cell != "" for cell in cells) == 1
        out_of_place = len(cells) < len(numeric) or (place < len(numeric) and numeric[place])
        is_sentence = is_alone and " " in first and out_of_place
        is_marked = _NOTE.match(first) and (" " in first or ":" in first)
        if row > filled[at - 1][0] + 1 or is_marked or is_sentence:
            start = at
    return start


def _is_data(cells: list[Any], numeric: list[bool]) -> bool:
    """Whether it has numbers in half of the numeric columns."""
    if not any(numeric):
        return 2 * sum(cell != "" for cell in cells) > len(cells)
    numbers = [_numbers.is_number(cell) for cell, wanted in zip(cells, numeric) if wanted]
    return 2 * sum(numbers) >= len(numbers)
