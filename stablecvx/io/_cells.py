"""A file's cells, whatever it was saved as."""

from __future__ import annotations

import codecs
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

MOST_BYTES = 1_000_000_000
MOST_CELLS = 50_000_000

#: A row's number in the file, and its cells: text, or numbers and dates from a typed format.
Record = tuple[int, list[Any]]

_DELIMITERS = ("\t", ";", "|", ",", " ")
_DIGITS = re.compile(r"[-+−]?[.,]?\d(?:[\d.,' \xa0\u202f]*\d)?(?:[eE][-+]?\d+)?")
_MARKS = (
    *((codecs.BOM_UTF32_LE, "utf-32"), (codecs.BOM_UTF32_BE, "utf-32")),
    *((codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16")),
)


def check_size(path: Path, cells: int) -> None:
    if cells > MOST_CELLS:
        raise ValueError(
            f"{path.name} has about {cells:,} cells, and the limit is {MOST_CELLS:,}, as the table "
            "is held in memory. Fit a sample, or pass an array in Python."
        )


def read_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is {'a folder' if path.is_dir() else 'not there'}.")
    if (size := path.stat().st_size) > MOST_BYTES:
        raise ValueError(
            f"{path.name} is {size / 1e9:.1f} GB, and the limit is {MOST_BYTES / 1e9:g} GB, as the "
            "table is held in memory. Fit a sample, or pass an array in Python."
        )
    return path.read_bytes()


def _needs_extra(path: Path) -> ValueError:
    return ValueError(f"Reading {path.name} needs the [tables] extra (openpyxl and pyarrow).")


def read_parquet(path: Path) -> pd.DataFrame:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise _needs_extra(path) from None
    try:
        with parquet.ParquetFile(path) as file:
            check_size(path, file.metadata.num_rows * file.metadata.num_columns)
            frame = file.read().to_pandas()
    except (ArrowException, OSError) as error:
        raise ValueError(f"{path.name} is a damaged Parquet file: {error}") from None
    return frame.reset_index(drop=not any(frame.index.names))


def read_workbook(path: Path, data: bytes, sheet: str | None) -> list[Record]:
    try:
        import openpyxl
    except ImportError:
        raise _needs_extra(path) from None
    try:
        if (
            sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist())
            > MOST_BYTES
        ):
            raise ValueError(f"it unpacks to more than the limit of {MOST_BYTES / 1e9:g} GB")
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        sheets = {}
        for each in book.worksheets:
            each.reset_dimensions()  # the stated ones are often wrong
            if sheet in (None, each.title):
                rows = enumerate(each.iter_rows(values_only=True), 1)
                sheets[each.title] = [(at, [_typed(cell) for cell in row]) for at, row in rows]
    except Exception as error:  # a damaged workbook can raise nearly anything
        raise ValueError(f"{path.name} cannot be read as an xlsx workbook: {error}.") from None
    filled = [title for title, rows in sheets.items() if any(c != "" for _, r in rows for c in r)]
    if len(filled) > 1 or not sheets:
        raise ValueError(
            f"{path.name} has the sheets {', '.join(book.sheetnames)}; choose one with --sheet."
        )
    records = sheets[filled[0]] if filled else []
    width = max((len(cells) for _, cells in records), default=0)
    check_size(path, width * len(records))
    return [(at, cells + [""] * (width - len(cells))) for at, cells in records]


def _typed(cell: Any) -> Any:
    return "" if cell is None else cell.strip() if isinstance(cell, str) else cell


def decode(path: Path, data: bytes, encoding: str | None) -> str:
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError(
            f"{path.name} is an old or a protected Excel file; save it as xlsx or CSV."
        )
    start = data[:4000]
    guesses = [name for mark, name in _MARKS if data.startswith(mark)][:1]
    if not guesses and start.count(0) > len(start) / 5:
        guesses = ["utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"]
    for name in [encoding] if encoding else guesses or ["utf-8", "cp1252"]:
        try:
            text = data.decode(name)
        except LookupError:
            raise ValueError(f"Unknown --encoding {name!r}.") from None
        except UnicodeError:
            continue
        if "\0" not in text:
            return text.lstrip("\ufeff").rstrip("\x1a")
    raise ValueError(
        f"{path.name} is not text in a known encoding; if it is a table, give --encoding."
    )


def read_text(path: Path, text: str, delimiter: str | None, skip: int) -> tuple[list[Record], str]:
    lines = io.StringIO(text, newline="").readlines()[skip:]
    if lines and (hint := re.fullmatch(r'"?sep=(.)"?[\r\n]*', lines[0], re.IGNORECASE)):
        lines, skip, delimiter = lines[1:], skip + 1, delimiter or hint[1]
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(delimiter or "", delimiter)
    if delimiter is None:
        sample = list(islice((line for line in lines if line.strip(" \t\r\n,;")), 200))
        delimiter = max(_DELIMITERS, key=lambda candidate: _fitness(sample, candidate))
    if len(delimiter) != 1:
        raise ValueError(f"--delimiter must be one character, 'tab' or 'space'; got {delimiter!r}.")
    check_size(path, len(lines) + (text.count(delimiter) if delimiter != " " else 0))
    try:
        return [(at + skip, cells) for at, cells in _split(lines, delimiter)], delimiter
    except csv.Error as error:
        raise ValueError(
            f"{path.name} has a quotation mark that is not closed ({error})."
        ) from None


def _split(lines: list[str], delimiter: str) -> Iterator[Record]:
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    reader, first = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    for cells in reader:
        yield first, [cell.strip() for cell in cells]
        first = reader.line_num + 1


def _fitness(lines: list[str], delimiter: str) -> tuple[bool, float, float]:
    """Whether most rows have one width, then the share of cells that look like numbers."""
    try:
        rows = [cells for _, cells in _split(lines, delimiter)]
    except csv.Error:
        return False, 0.0, 0.0
    width, count = Counter(map(len, reversed(rows))).most_common(1)[0] if rows else (0, 0)
    if width < 2:
        return False, 0.0, 0.0
    cells = [cell for row in rows if len(row) == width for cell in row if cell]
    numeric = sum(bool(_DIGITS.fullmatch(cell)) for cell in cells) / max(len(cells), 1)
    return count > len(rows) / 2, round(numeric * count / len(rows), 2), count / len(rows)
