"""A file's cells, whatever it was saved as."""

from __future__ import annotations

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from charset_normalizer import from_bytes

from .._common import as_plain
from ._frames import cells_of
from ._numbers import is_number
from ._table import MISSING

MOST_BYTES = 1_000_000_000
MOST_CELLS = 50_000_000

#: A row's number in the file, and its cells: text, or numbers and dates from a typed format.
Record = tuple[int, list[Any]]

_DELIMITERS = ("\t", ";", "|", ",", " ")
#: A header is among this many first rows, below any title.
_ROWS_TO_HEADER = 5
_DIGITS = re.compile(r"[-+−]?[.,]?\d(?:[\d.,' \xa0\u202f]*\d)?(?:[eE][-+]?\d+)?")
_FORMULA = re.compile(rb"<(\w+:)?f[ >]")
#: At the library's own threshold, a column of prices in € looks too messy to be text.
_DECODING: dict[str, Any] = {
    "cp_isolation": ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"],
    "threshold": 0.6,
}
#: How files that are not tables begin, and what to tell their owner.
_OTHER_KINDS = {
    rb"PK\x03\x04|\x1f\x8b|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|Rar!\x1a|.{257}ustar": (
        "an archive or an OpenDocument file; unpack it, or save it as xlsx or CSV"
    ),
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00": "a Stata file; export it as CSV",
    rb"\$FL[23]@|\x00{12}\xc2\xea": "an SPSS or SAS file; export it as CSV",
    rb"\xd0\xcf\x11\xe0": "an old or a protected Excel file; save it as xlsx or CSV",
}


def kind_of(path: Path, data: bytes) -> str:
    """``"xlsx"``, ``"Parquet"`` or ``"text"``, by its contents."""
    if data.startswith(b"PK\x03\x04") and b"xl/workbook" in data:
        return "xlsx"
    if data.startswith(b"PAR1\x15") or (data.startswith(b"PAR1") and data.endswith(b"PAR1")):
        return "Parquet"
    for start, what in _OTHER_KINDS.items():
        if re.match(start, data, re.DOTALL):
            raise ValueError(f"{path} is {what}.")
    return "text"


def check_size(path: Path, cells: int) -> None:
    if cells > MOST_CELLS:
        raise ValueError(
            f"{path} has about {cells:,} cells, and the limit is {MOST_CELLS:,}, as the table "
            "is held in memory. Fit a sample, or pass an array in Python."
        )


def read_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is {'a folder' if path.is_dir() else 'not there'}.")
    if (size := path.stat().st_size) > MOST_BYTES:
        raise ValueError(
            f"{path} is {size / 1e9:.1f} GB, and the limit is {MOST_BYTES / 1e9:g} GB, as the "
            "table is held in memory. Fit a sample, or pass an array in Python."
        )
    return path.read_bytes()


def _needs_extra(path: Path) -> ValueError:
    return ValueError(f"Reading {path} needs the [tables] extra (openpyxl and pyarrow).")


def read_parquet(path: Path) -> pd.DataFrame:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise _needs_extra(path) from None
    try:
        with parquet.ParquetFile(path) as file:
            check_size(path, file.metadata.num_rows * file.metadata.num_columns)
            return as_plain(file.read())
    except (ArrowException, OSError) as error:
        raise ValueError(f"{path} is a damaged Parquet file: {error}") from None


def read_workbook(path: Path, data: bytes, sheet: str | None) -> list[Record]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(part.file_size for part in archive.infolist()) > MOST_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {MOST_BYTES / 1e9:g} GB")
        with pd.ExcelFile(io.BytesIO(data), "openpyxl") as book:
            names = [name for name in book.sheet_names if sheet in (None, name)]
            titles, options = book.sheet_names, {"dtype": object, "na_filter": False}
            sheets = [pd.read_excel(book, name, header=None, **options) for name in names]
            unworked = [cell for name in names for cell in _unworked(data, book.book[name])]
    except ImportError:
        raise _needs_extra(path) from None
    except Exception as error:  # a damaged workbook can raise nearly anything
        raise ValueError(f"{path} cannot be read as an xlsx workbook: {error}.") from None
    if unworked:
        raise ValueError(
            f"In {path}, {unworked[0]} and {len(unworked) - 1:,} other cell(s) hold formulas with "
            "no stored values. Open the file in a spreadsheet program, and save it again."
        )
    filled = [each for each in sheets if each.size]
    if len(filled) > 1 or not sheets:
        raise ValueError(f"{path} has the sheets {', '.join(titles)}; choose one with --sheet.")
    check_size(path, sum(each.size for each in filled))
    return [row for each in filled for row in enumerate(cells_of(each).to_numpy().tolist(), 1)]


def _unworked(data: bytes, sheet: Any) -> list[str]:
    """The cells whose formulas have no stored values, as when a library has written the file."""
    from openpyxl import load_workbook

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        if not any(_FORMULA.search(archive.read(name)) for name in parts):
            return []
    formulas = load_workbook(io.BytesIO(data), read_only=True)[sheet.title]
    formulas.reset_dimensions()
    pairs = (pair for rows in zip(formulas.rows, sheet.rows) for pair in zip(*rows))
    return [
        formula.coordinate
        for formula, stored in pairs
        if formula.data_type == "f" and stored.value is None and stored.data_type == "n"
    ]


def decode(path: Path, data: bytes, encoding: str | None) -> str:
    try:
        readings = [data.decode(encoding)] if encoding else from_bytes(data, **_DECODING)
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"{path} cannot be read with --encoding {encoding}: {error}.") from None
    # The best comes first, but text is hardly ever valid UTF-8 by chance.
    text = str(min(readings, key=lambda x: getattr(x, "encoding", "") != "utf_8", default="\0"))
    if "\0" in text:
        raise ValueError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Give its --encoding."
        )
    return text.strip("\ufeff\x1a")


def read_text(path: Path, text: str, delimiter: str | None, skip: int) -> tuple[list[Record], str]:
    lines = io.StringIO(text, newline="").readlines()[skip:]
    if lines and (hint := re.fullmatch(r'"?sep=(.)"?[\r\n]*', lines[0], re.IGNORECASE)):
        lines, skip, delimiter = lines[1:], skip + 1, delimiter or hint[1]
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(delimiter or "", delimiter)
    if delimiter is None:
        sample = list(islice((line for line in lines if line.strip(" \t\r\n,;")), 200))
        delimiter = _delimiter_of(sample)
    if len(delimiter) != 1:
        raise ValueError(f"--delimiter must be one character, 'tab' or 'space'; got {delimiter!r}.")
    gaps = sum(len(line.split()) for line in lines) if delimiter == " " else text.count(delimiter)
    check_size(path, len(lines) + gaps)
    records, first = [], 1
    try:
        for last, cells in _split(lines, delimiter):
            if last > first and _swallows_rows(lines[first - 1 : last], cells, delimiter):
                raise csv.Error
            records.append((first + skip, cells))
            first = last + 1
    except csv.Error:
        raise ValueError(
            f"Line {first + skip} of {path} opens a quotation mark that is not closed, so the "
            "lines after it would be lost. Close it or remove it."
        ) from None
    return records, delimiter


def _split(lines: list[str], delimiter: str, **dialect: Any) -> Iterator[Record]:
    """Each row's last line, and its cells."""
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **dialect)
    for cells in reader:
        yield reader.line_num, [cell.strip() for cell in cells]


def _swallows_rows(lines: list[str], cells: list[str], delimiter: str) -> bool:
    """Whether a row runs over several lines because of a stray quotation mark, not a line break.

    Either the mark is never closed where a cell ends, or each line is a whole row by itself.
    """
    lines = [line for line in lines if line.strip()]
    if len(lines) < 2:
        return False
    padding = re.compile(rf'" +(?={re.escape(delimiter)}|\s*$)')
    try:
        list(_split([padding.sub('"', line) for line in lines], delimiter, strict=True))
    except csv.Error:
        return True
    numeric = [j for j, cell in enumerate(cells) if _DIGITS.fullmatch(cell)]
    rows = [row for _, row in _split([x.replace('"', "") for x in lines], delimiter)]
    alike = [
        len(row) >= len(cells)
        and any(map(_DIGITS.fullmatch, row)) >= bool(numeric)
        and not any(row[j].isalpha() and row[j].casefold() not in MISSING for j in numeric)
        for row in rows
    ]
    return sum(alike) > max(len(rows) / 2, 1)


def _delimiter_of(lines: list[str]) -> str:
    best = max(_DELIMITERS, key=lambda candidate: _fitness(lines, candidate))
    # Splitting at spaces splits at tabs too, so spaces win if a title happens to fit the table.
    # Tabs are right if they also split the header, and nothing else splits most rows.
    rows = [line.strip().split("\t") for line in lines]
    has_header = any(len(row) > 1 and all(row) for row in _possible_headers(rows))
    by_tabs = sum(len(row) > 1 and row == line.split() for row, line in zip(rows, lines))
    return "\t" if best == " " and has_header and by_tabs > len(lines) / 2 else best


def _possible_headers(rows: list[list[str]]) -> Iterator[list[str]]:
    return (row for row in rows[:_ROWS_TO_HEADER] if not any(map(_is_numeric, row)))


def _fitness(lines: list[str], delimiter: str) -> tuple[bool, float, float]:
    """Whether most rows fit one table, then the share of cells that look like numbers."""
    try:
        rows = [cells for _, cells in _split(lines, delimiter)]
    except csv.Error:
        return False, 0.0, 0.0
    width, count = Counter(map(len, reversed(rows))).most_common(1)[0] if rows else (0, 0)
    if width < 2:
        return False, 0.0, 0.0
    # Rows that leave off their last empty cells have any width up to that of the header.
    header = max(map(len, _possible_headers(rows)), default=0)
    fitting = [row for row in rows if len(row) == width or 2 <= len(row) <= header]
    cells = [cell for row in fitting for cell in row if cell]
    numeric = sum(map(_is_numeric, cells)) / max(len(cells), 1)
    share = len(fitting) / len(rows)
    return share > 0.5, round(numeric * share, 2), count / len(rows)


def _is_numeric(cell: str) -> bool:
    return bool(_DIGITS.fullmatch(cell)) or is_number(cell)
