"""Data frames of any library, as pandas ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from ._arrays import Matrix


def as_pandas(data: Any) -> Any:
    """Another library's frame or series as a pandas one. Anything else is returned as it is."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return data
    found = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(found, nw.LazyFrame):
        found = found.collect()
    if isinstance(found, nw.DataFrame):
        return pd.DataFrame({name: _column(found[name]) for name in found.columns})
    return _column(found) if isinstance(found, nw.Series) else data


def _column(values: nw.Series[Any]) -> pd.Series:
    """This needs no pyarrow, as the libraries' own conversions do."""
    column = pd.Series(values.to_numpy(), name=values.name)
    if isinstance(values.dtype, nw.Enum):
        return column.astype(pd.CategoricalDtype(values.dtype.categories))
    return column.astype("category") if values.dtype == nw.Categorical else column


def refuse_gaps(X: Matrix, names: Sequence[Any] | None) -> None:
    """Raise an error that names the first column with a value that is not a finite number."""
    values = X.data if sparse.issparse(X) else X
    with np.errstate(all="ignore"):
        if np.isfinite(values.sum()):
            return
    for test, what in ((np.isnan, "missing (NaN)"), (np.isinf, "infinity")):
        found = test(values)
        counts = np.bincount(X.indices[found]) if sparse.issparse(X) else found.sum(axis=0)
        if columns := np.flatnonzero(counts).tolist():
            name = columns[0] if names is None else list(names)[columns[0]]
            more = f", and {len(columns) - 1:,} more column(s) are too" * (len(columns) > 1)
            raise ValueError(
                f"Column {name!r} of X is {what} in {counts[columns[0]]:,} row(s){more}. Drop "
                "those rows, or fill them in."
            )
