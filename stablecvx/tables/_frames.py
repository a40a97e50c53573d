"""Data frames as tables."""

from __future__ import annotations

import pandas as pd

from .._common import as_plain
from ._table import Format, Table


def cells_of(frame: pd.DataFrame) -> pd.DataFrame:
    """A typed table's cells as plain objects, with text stripped as it is in a file."""
    columns = {
        j: pd.Series([x.strip() if isinstance(x, str) else x for x in values], dtype=object)
        for j, (_, values) in enumerate(frame.items())
    }
    return pd.DataFrame(columns).set_axis([str(name).strip() for name in frame.columns], axis=1)


def categories_of(frame: pd.DataFrame) -> list[str]:
    """The names, as in `cells_of`, of the columns whose type says that they are categories."""
    return [str(name).strip() for name, dtype in frame.dtypes.items() if dtype == "category"]


def table_of(frame: pd.DataFrame, given: Format) -> Table:
    if not isinstance(frame := as_plain(frame), pd.DataFrame):
        raise ValueError(f"Expected a DataFrame; got a {type(frame).__name__}.")
    cells = cells_of(frame)
    if cells.columns.has_duplicates:
        raise ValueError(
            f"The frame has two columns called {cells.columns[cells.columns.duplicated()][0]!r}."
        )
    cells.index = pd.MultiIndex.from_product([["the frame"], range(len(frame))])
    return Table(cells, given, categories=categories_of(frame))
