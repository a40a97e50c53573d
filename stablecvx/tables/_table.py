"""A table's columns, read as numbers or as text."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse, islice
from typing import Any

import numpy as np
import pandas as pd

from .._common import Array, option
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
_TIME = re.compile(
    r"(-?\d+ days?,? )?\d\d?:[0-5]\d(:[0-5]\d([.,]\d+)?)?( ?[ap]\.?m\.?|Z|[-+]\d\d:\d\d)?",
    re.IGNORECASE,
)
_DATE_NAME = re.compile(r"(?<![a-z])(date|datum)|Date|DATE")
_SERIAL_DATES = 25_569, 55_153  # 1970 to 2050
#: From this size on, a float cannot hold every digit of a whole number.
_EXACT = 1e15
#: With fewer rows, any column may look like an identifier.
_LEAST_ROWS = 20
#: Codes identify the rows if there are more than this many for each row.
_NEARLY_ALL = 0.9
#: A column may have up to this many marks for a gap. Words are such marks only if the column has
#: the second number of distinct numbers for each.
_MOST_MARKS, _NUMBERS_FOR_EACH_MARK = 3, 5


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
    keep_na: Sequence[str] = ()  # columns in which NA and its like are categories
    keep_totals: bool = False


def listed(values: Sequence[str], whole: Sequence[str] = ()) -> list[str]:
    """Items given with spaces or commas between them. One that is in ``whole`` is not split."""
    parts = (part for value in values for part in ([value] if value in whole else value.split(",")))
    return [part.strip() for part in parts if part.strip()]


def name_key(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


@dataclass(frozen=True)
class Table:
    """``cells`` is indexed by each row's file and its number there."""

    cells: pd.DataFrame
    format: Format
    notes: list[str] = field(default_factory=list)
    headed: bool = True
    comma_separated: bool = False
    decimal_elsewhere: str | None = None  # the mark in the table that this is a part of
    categories: Sequence[str] = ()  # the columns that were stored with the type of a category
    indexes: Sequence[str] = ()  # the columns of a file that pandas wrote from its index
    _coded: dict[str, tuple[Any, list[Any]]] = field(default_factory=dict, init=False, repr=False)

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

    def find_all(self, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(map(self.find, listed(names, list(self.cells.columns)))))

    def where(self, position: Any) -> str:
        file, row = self.cells.index[position]
        return f"row {row} of {file}"

    def check_marks(self) -> None:
        """Refuse an ``na`` or ``keep_na`` that names no column."""
        for column in (*(x.rpartition("=")[0] for x in self.format.na), *self.format.keep_na):
            if column:
                self.find(column)

    def only(self, rows: Array) -> Table:
        return replace(self, cells=self.cells[rows], decimal_elsewhere=self._decimal)

    def spread(self, rows: Array, columns: Mapping[str, Any]) -> pd.DataFrame:
        """One line for every row of the table, empty where ``rows`` is false."""
        return pd.DataFrame(columns, self.cells.index[rows]).reindex(self.cells.index)

    @cached_property
    def _files(self) -> list[Table]:
        """The files that were stacked, each of which has its own habits; none if there is one."""
        codes = self.cells.index.codes[0]
        return (
            [self.only(codes == code) for code in pd.unique(codes)]
            if codes.any() and np.ptp(codes)
            else []
        )

    def is_nested(self, name: str) -> bool:
        """Whether it holds lists or records, as a Parquet column can."""
        cells = self.cells[name]
        first = cells.iloc[cells.notna().to_numpy().argmax()] if len(cells) else None
        return isinstance(first, list | dict | set | np.ndarray)

    def is_coded_category(self, name: str) -> bool:
        """Whether it is a category by its type, although its levels look like numbers."""
        return name in self.categories and self.is_numeric(name)

    def keeps_na(self, name: str) -> bool:
        return name_key(name) in map(name_key, self.format.keep_na)

    def _distinct(self, name: str) -> tuple[Any, list[Any]]:
        """The column as positions among its distinct cells, with -1 where it is missing."""
        if name not in self._coded:
            self._coded[name] = self._code(name)
        return self._coded[name]

    def _code(self, name: str) -> tuple[Any, list[Any]]:
        if self.is_nested(name):
            raise ValueError(f"Column {name!r} holds lists or records, and not single values.")
        marks = {""} if self.keeps_na(name) else set(MISSING)
        for mark in self.format.na:
            column, _, value = mark.rpartition("=")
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
        marks = {_numbers.evidence(cells.iloc[:2000]) for _, cells in self.cells.items()}
        marks.discard(None)
        return self.format.decimal or (marks.pop() if len(marks) == 1 else self.decimal_elsewhere)

    def text(self, name: str) -> pd.Series:
        codes, uniques = self._distinct(name)
        labels = [_numbers.whole(str(cell)) for cell in uniques]
        return pd.Series(
            np.array([*labels, None], dtype=object)[codes], self.cells.index, object, name
        )

    def labels(self, name: str, threshold: float | None = None) -> pd.Series:
        """A column as labels, with 1 and 1.0 spelled alike. With a threshold they are 0 and 1."""
        if threshold is None and (self.is_flag(name) or not self.is_numeric(name)):
            return self.text(name)
        values = self.numbers(name)
        if threshold is not None:
            values = (values > threshold).astype(float).where(values.notna())
        elif values.abs().max() >= _EXACT:
            return self.text(name)
        return values.map("{:.15g}".format, na_action="ignore").astype(object)

    def _mark(self, uniques: list[Any]) -> str | None:
        return self.format.decimal or _numbers.evidence(uniques) or self._decimal

    def values(self, name: str) -> Array:
        """The column as numbers, with NaN for anything else."""
        codes, uniques = self._distinct(name)
        return _parsed(codes, uniques, self._mark(uniques))

    def numbers(self, name: str) -> pd.Series:
        """The column as numbers. A cell that is neither a number nor missing is an error."""
        if self._files:
            return pd.concat([each.numbers(name) for each in self._files])
        codes, uniques = self._distinct(name)
        decimal = self._mark(uniques)
        cell = None if decimal else _numbers.ambiguous(uniques)
        if cell and ("," in cell or not self.comma_separated):
            raise ValueError(
                f"Column {name!r}, {self.where(np.argmax(codes == uniques.index(cell)))}: {cell!r} "
                "could have a decimal mark or a thousands separator. Give "
                f"{option('decimal', '.')} or {option('decimal', ',')}"
            )
        values = _parsed(codes, uniques, decimal)
        if (stray := np.flatnonzero(np.isnan(values) & (codes >= 0))).size:
            cell = uniques[codes[stray[0]]]
            more = f" (and {len(stray) - 1} more)" if len(stray) > 1 else ""
            remedy = "Write 0 if it stands for zero" if _numbers.is_dash(cell) else "Correct it"
            raise ValueError(
                f"Column {name!r} is numeric, but {self.where(stray[0])} has "
                f"{str(cell)[:60]!r}{more}, which is not a finite number. {remedy}, mark it as "
                f"missing with {option('na')}, or use {option('categorical')}."
            )
        if len(currencies := _numbers.currencies(uniques)) > 1:
            raise ValueError(
                f"Column {name!r} has amounts in {' and in '.join(currencies)}. Convert them to "
                "one currency, with one sign."
            )
        if _numbers.dash_is_zero(uniques):
            self._note(
                f"Column {name!r} is in an accounting format, so its dashes were read as 0. If "
                f"they are gaps, mark them with {option('na')}."
            )
        return pd.Series(values, self.cells.index, name=name)

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def is_numeric(self, name: str) -> bool:
        codes, uniques = self._distinct(name)
        present = codes[codes >= 0]
        sample = present[:: len(present) // 2000 + 1]
        if 2 * sum(_numbers.is_number(uniques[code]) for code in sample) > len(sample):
            return True
        # Most cells may hold a mark for a gap: a sign, or one of a few words among many numbers.
        words = list(islice(filterfalse(_numbers.is_number, uniques), _MOST_MARKS + 1))
        only_signs = not any(character.isalnum() for word in words for character in str(word))
        needed = 1 if only_signs else _NUMBERS_FOR_EACH_MARK * len(words)
        return (len(words) <= _MOST_MARKS and len(uniques) - len(words) >= needed) or self.is_flag(
            name
        )

    def is_flag(self, name: str) -> bool:
        return _is_flag(self._distinct(name)[1])

    def column(self, name: str) -> pd.Series:
        numeric = self.is_numeric(name) and not self.keeps_na(name)
        return self.numbers(name) if numeric else self.text(name)

    def unsuitable(self, name: str) -> str | None:
        """Why a column should not be a feature unless it is asked for."""
        if name in self.indexes:
            return "a stored index"
        if self.is_nested(name):
            return "holds lists or records"
        codes, uniques = self._distinct(name)
        if not uniques:
            return "empty"
        for pattern, what in ((_DATE, "date"), (_TIME, "time")):
            if all(pattern.fullmatch(_numbers.whole(str(cell))) for cell in uniques[:200]):
                return f"looks like a {what}"
        if _DATE_NAME.search(name) and self.may_be_serial_dates(name):
            return "looks like a date"
        distinctive = (codes >= 0).sum() >= _LEAST_ROWS and (
            self._tells_rows_apart(name)
            or (self._files and all(each._tells_rows_apart(name) for each in self._files))
        )
        return "looks like an identifier" if distinctive or _IDENTIFIER.fullmatch(name) else None

    def may_be_serial_dates(self, name: str) -> bool:
        """Whether it holds what a spreadsheet shows for dates that have lost their format."""
        values = (_numbers.parse(cell, ".") for cell in self._distinct(name)[1][:1000])
        return all(
            value % 1 == 0 and _SERIAL_DATES[0] <= value <= _SERIAL_DATES[1] for value in values
        )

    def _tells_rows_apart(self, name: str) -> bool:
        """Whether it is text that mostly differs, codes with leading zeros, or a count of rows."""
        codes, uniques = self._distinct(name)
        if not self.is_numeric(name):
            return len(uniques) > (codes >= 0).sum() / 2
        codes_like = all(isinstance(cell, str) and cell.isdigit() for cell in uniques)
        if codes_like and any(len(cell) > 1 and cell[0] == "0" for cell in uniques):
            return len(uniques) > _NEARLY_ALL * (codes >= 0).sum()
        first = [_numbers.parse(cell, ".") for cell in uniques[:1000]]
        return len(uniques) == (codes >= 0).sum() and bool(np.all(np.diff(first) == 1))


def _is_flag(uniques: list[Any]) -> bool:
    """Whether the cells are True and False, in any spelling, perhaps among 1s and 0s."""
    cells = {_numbers.whole(str(cell).casefold()) for cell in uniques[:20]}
    return cells <= {*_numbers.FLAGS, "0", "1"} and not cells.isdisjoint(_numbers.FLAGS)


def _parsed(codes: Array, uniques: list[Any], decimal: str | None) -> Array:
    if _is_flag(uniques):
        uniques = [_numbers.FLAGS.get(str(cell).casefold(), cell) for cell in uniques]
    if _numbers.dash_is_zero(uniques):
        uniques = [0 if _numbers.is_dash(cell) else cell for cell in uniques]
    return np.array([*(_numbers.parse(cell, decimal or ".") for cell in uniques), np.nan])[codes]
