"""Rows of totals, which a spreadsheet puts among the data."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from .._common import Array, option
from ._table import Table

_TOTAL = r"(sub|grand)?tota(le?s?|al|ux)|sum(me|a)?|gesamt(summe|ergebnis)?|zwischensumme"
_STATISTIC = r"mean|average|avg|median|min(imum)?|max(imum)?|count|st?d(ev)?"
_TOTALS, _SUMMARIES = (
    re.compile(rf"\b({words})\b", re.IGNORECASE) for words in (_TOTAL, f"{_TOTAL}|{_STATISTIC}")
)
#: A sum, and a mean, may be off by these fractions, as sheets are saved with rounded figures.
_SUM_ROUNDING, _MEAN_ROUNDING = 1e-3, 1e-2
#: A row with no label is a total only of this many rows and cells, since fewer add up by chance.
_LEAST_ROWS, _LEAST_CELLS = 5, 15
_LONGEST_FOOTER, _SAMPLE = 8, 200


def without_totals(table: Table) -> Table:
    """The table less its totals, with a note. A doubtful one is an error that names its row."""
    numeric = [name for name in table.cells if not table.is_nested(name) and table.is_numeric(name)]
    if table.format.keep_totals or not numeric:
        return table
    labelled, footer = _labelled(table, _TOTALS), _footer(table)
    if not (labelled.any() or footer.any() or _an_end_stands_out(table, numeric)):
        return table
    values = np.column_stack([table.values(name) for name in numeric])
    totals = _at_the_end(values, footer) | _subtotals(table, values, labelled & ~footer, footer)
    for end in (-1, 0):
        others = np.delete(values, [end, *np.flatnonzero(totals)], axis=0)
        enough = len(others) * np.count_nonzero(np.nan_to_num(values[end])) >= _LEAST_CELLS
        totals[end] |= len(others) >= _LEAST_ROWS and enough and _adds_up(values[end], others, 0.75)
    if labelled[-1] and not totals[-1] and not labelled[~footer & ~totals].any():
        raise _doubtful(table, len(values) - 1)
    if totals.any():
        more = f" and {totals.sum() - 1:,} more" if totals.sum() > 1 else ""
        table.notes.append(
            f"Left out {table.where(totals.argmax())}{more}, as a total or summary of other rows. "
            f"Use {option('keep_totals', True)} if that is data."
        )
    return table.only(~totals)


def _doubtful(table: Table, position: int) -> ValueError:
    return ValueError(
        f"The label in {table.where(position)} calls it a total, but its numbers are not the sums "
        f"of other rows. Remove it, or use {option('keep_totals', True)} if it is data."
    )


def _labelled(table: Table, words: re.Pattern[str], rows: slice = slice(None)) -> Array:
    found = np.zeros(len(table.cells), dtype=bool)
    for _, cells in table.cells.iloc[rows].items():
        texts = {cell for cell in cells.to_numpy(object) if isinstance(cell, str)}
        if labels := {text for text in texts if not _digits_at_ends(text) and words.search(text)}:
            found[rows] |= cells.isin(labels).to_numpy()
    return found


def _digits_at_ends(cell: str) -> bool:
    return cell.lstrip("-")[:1].isdigit() and cell[-1:].isdigit()


def _footer(table: Table) -> Array:
    """The last rows, as long as each has a label like Total or Mean, unless that is a category."""
    found = _labelled(table, _SUMMARIES, slice(-_LONGEST_FOOTER - 1, None))
    found = np.logical_and.accumulate(found[::-1])[::-1]
    return found & (found.sum() <= min(_LONGEST_FOOTER, len(found) - 2))


def _an_end_stands_out(table: Table, numeric: list[str]) -> bool:
    """A quick test, which spares most tables from being added up."""
    n = len(table.cells)
    sample = table.only(np.isin(np.arange(n), np.linspace(0, n - 1, _SAMPLE).round()))
    sizes = pd.DataFrame({name: sample.values(name) for name in numeric}).abs()
    return n > _LEAST_ROWS and bool((sizes.iloc[[0, -1]].max() > sizes.iloc[1:-1].max()).any())


def _adds_up(row: Array, block: Array, share: float = 0.5, means: bool = False) -> bool:
    """Whether that share of a row's numbers, not counting zeros, are their columns' sums."""
    given, sums = np.isfinite(row) & (row != 0), np.nansum(block, axis=0)
    agrees = np.isclose(row, sums, rtol=_SUM_ROUNDING, atol=0)
    if means:
        counts = np.maximum(np.isfinite(block).sum(axis=0), 1)
        agrees |= np.isclose(row, sums / counts, rtol=_MEAN_ROUNDING, atol=0)
    return bool(given.any() and agrees[given].mean() >= share)


def _at_the_end(values: Array, footer: Array) -> Array:
    """The footer from its first row that summarises the rows above, whatever follows that."""
    summaries = [_adds_up(row, values[~footer], means=True) for row in values[footer]]
    return np.append(footer[~footer], np.logical_or.accumulate(summaries)).astype(bool)


def _subtotals(table: Table, values: Array, labelled: Array, footer: Array) -> Array:
    """Labelled rows that add up the group above or below them, or all the data."""
    places = np.flatnonzero(labelled | (footer & _labelled(table, _TOTALS, slice(-9, None))))
    ends, data = np.array([-1, *places, len(values)]), ~labelled & ~footer
    whole, found = np.nansum(values[data], axis=0)[None], np.zeros(len(values), dtype=bool)
    for before, place, after in zip(ends, ends[1:], ends[2:]):
        groups = [
            values[rows][data[rows]] for rows in (slice(before + 1, place), slice(place, after))
        ]
        found[place] = any(_adds_up(values[place], block) for block in (*groups, whole))
    if not places.size or found[places].mean() <= 0.5:  # it is the name of a category
        return np.zeros(len(values), dtype=bool)
    if not found[places].all():
        raise _doubtful(table, places[found[places].argmin()])
    return found
