"""Data frames as tables, and the command's messages as Python's."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd

from ._table import Format, Table

_FLAG = re.compile(r"(?<![^\s(])--([a-z][a-z0-9-]*)(?: (drop|impute|dwr|crlr|srdo)\b)?")


def cells_of(frame: pd.DataFrame) -> pd.DataFrame:
    """A typed table's cells as plain objects, with text stripped as it is in a file."""
    columns = {
        j: pd.Series([x.strip() if isinstance(x, str) else x for x in values], dtype=object)
        for j, (_, values) in enumerate(frame.items())
    }
    return pd.DataFrame(columns).set_axis([str(name).strip() for name in frame.columns], axis=1)


def table_of(frame: pd.DataFrame, given: Format) -> Table:
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"Expected a pandas DataFrame; got a {type(frame).__name__}.")
    cells = cells_of(frame)
    if cells.columns.has_duplicates:
        raise ValueError(
            f"The frame has two columns called {cells.columns[cells.columns.duplicated()][0]!r}."
        )
    cells.index = pd.MultiIndex.from_product([["the frame"], range(len(frame))])
    return Table(cells, given)


def in_python(message: str) -> str:
    """``--missing drop`` becomes ``missing='drop'``, and ``--keep-na`` becomes ``keep_na``."""

    def argument(found: re.Match[str]) -> str:
        name = found[1].replace("-", "_").replace("no_standardize", "standardize")
        return f"{name}={found[2]!r}" if found[2] else name

    return _FLAG.sub(argument, message)


@contextmanager
def errors_in_python() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if type(error) is ValueError:
            error.args = (in_python(str(error)),)
        raise
