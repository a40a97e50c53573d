"""A table's columns, read as numbers or as text."""

from __future__ import annotations

import datetime
import difflib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from . import _numbers

MISSING = ("", "?", "na", "n/a", "nan", "null", "#n/a")
_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid|zip|zip_?code|postcode)|id[ _].*|index|instant|row|unnamed.*)"
    r"|.*[a-z]I[Dd]"
)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){{1,2}}|(19|20)\d\d[01]\d[0-3]\d"
    rf"|\d\d?[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})([T ]\d.*)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Format:
    """What the user has said about their files; None leaves a thing to be detected."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    sheet: str | None = None
    names: Sequence[str] = ()
    na: Sequence[str] = ()  # more marks for a missing value, each MARK or COLUMN=MARK


def name_key(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


@dataclass
class Table:
    """``cells`` is indexed by each row's file and its number there."""

    cells: pd.DataFrame
    format: Format
    notes: list[str] = field(default_factory=list)
    headed: bool = True
    comma_separated: bool = False
    known_marks: Sequence[str] = ()  # a saved model's, which may name columns that are not here

    def find(self, name: str) -> str:
        """The column with this name, or else the one that differs only in case or padding."""
        columns = list(self.cells.columns)
        if name in columns:
            return name
        if len(found := [column for column in columns if name_key(column) == name_key(name)]) == 1:
            return found[0]
        close = difflib.get_close_matches(name, columns, 1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        if not self.headed:
            hint = " No header was found; give --header or --names."
        listed = ", ".join(columns[:30]) + (", ..." if len(columns) > 30 else "")
        raise ValueError(f"There is no column {name!r}.{hint} The columns are: {listed}.")

    def where(self, position: Any) -> str:
        file, row = self.cells.index[position]
        return f"row {row} of {file}"

    def _distinct(self, name: str) -> tuple[Any, list[Any]]:
        """The column as positions among its distinct cells, with -1 where it is missing."""
        marks = set(MISSING)
        for mark in (*self.format.na, *self.known_marks):
            column, _, value = mark.rpartition("=")
            if column and mark in self.format.na:
                self.find(column)
            if not column or name_key(column) == name_key(name):
                marks.add(value.strip().casefold())
        numeric = {_numbers.parse(mark, ".") for mark in marks if _numbers.is_number(mark)}
        codes, uniques = pd.factorize(self.cells[name].to_numpy(object))
        absent = [
            str(cell).casefold() in marks
            or bool(numeric)
            and _numbers.parse(cell, self._decimal or ".") in numeric
            for cell in uniques
        ]
        kept = ~np.array(absent, dtype=bool)
        return np.append(np.where(kept, kept.cumsum() - 1, -1), -1)[codes], list(uniques[kept])

    @cached_property
    def _decimal(self) -> str | None:
        marks = {_numbers.evidence(pd.unique(cells[:2000])) for _, cells in self.cells.items()}
        marks.discard(None)
        return self.format.decimal or (marks.pop() if len(marks) == 1 else None)

    def text(self, name: str) -> pd.Series:
        codes, uniques = self._distinct(name)
        labels = [_numbers.whole(str(cell)) for cell in uniques]
        return pd.Series(
            np.array([*labels, None], dtype=object)[codes], self.cells.index, object, name
        )

    def numbers(self, name: str) -> pd.Series:
        """The column as numbers. A cell that is neither a number nor missing is an error."""
        codes, uniques = self._distinct(name)
        decimal = self.format.decimal or _numbers.evidence(uniques) or self._decimal
        cell = None if decimal else _numbers.ambiguous(uniques)
        if cell and ("," in cell or not self.comma_separated):
            raise ValueError(
                f"Column {name!r}, {self.where(np.argmax(codes == uniques.index(cell)))}: {cell!r} "
                "could have a decimal mark or a thousands separator. Give --decimal . or "
                "--decimal ,"
            )
        values = np.array([*(_numbers.parse(cell, decimal or ".") for cell in uniques), np.nan])[
            codes
        ]
        if (stray := np.flatnonzero(np.isnan(values) & (codes >= 0))).size:
            more = f" (and {len(stray) - 1} more)" if len(stray) > 1 else ""
            raise ValueError(
                f"Column {name!r} is numeric, but {self.where(stray[0])} has "
                f"{str(uniques[codes[stray[0]]])[:60]!r}{more}, which is not a finite number. "
                "Correct it, mark it as missing with --na, or use --categorical."
            )
        return pd.Series(values, self.cells.index, name=name)

    def is_numeric(self, name: str) -> bool:
        codes, uniques = self._distinct(name)
        present = codes[codes >= 0]
        sample = present[:: len(present) // 2000 + 1]
        return 2 * sum(_numbers.is_number(uniques[code]) for code in sample) > len(sample)

    def column(self, name: str) -> pd.Series:
        return self.numbers(name) if self.is_numeric(name) else self.text(name)

    def unsuitable(self, name: str) -> str | None:
        """Why a column should not be a feature unless it is asked for."""
        codes, uniques = self._distinct(name)
        count = int((codes >= 0).sum())
        if not count:
            return "empty"
        if all(isinstance(c, datetime.date) or _DATE.fullmatch(str(c)) for c in uniques[:200]):
            return "looks like a date"
        if _IDENTIFIER.fullmatch(name):
            return "looks like an identifier"
        if count >= 20 and len(uniques) > count / 2:
            if not self.is_numeric(name):
                return "looks like an identifier"
            first = [_numbers.parse(cell, ".") for cell in uniques[:1000]]
            if len(uniques) == count and np.all(np.diff(first) == 1):
                return "looks like an identifier"
        return None
