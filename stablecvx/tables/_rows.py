"""Which of a table's rows can be used, and the environment of each."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._common import Array, option
from ._encoding import Spelling
from ._table import Table


def usable_rows(
    features: pd.DataFrame, required: Sequence[pd.Series], policy: str | None, notes: list[str]
) -> Array:
    """Apply the user's choice about gaps. A gap in a required column cannot be imputed."""
    gaps = pd.concat([features, *required], axis=1).isna()
    counts = ", ".join(f"{name} {count:,}" for name, count in gaps.sum().items() if count)
    kept = ~gaps.iloc[:, features.shape[1] if policy == "impute" else 0 :].any(axis=1).to_numpy()
    if not counts:
        return kept
    if policy is None:
        raise ValueError(
            f"There are missing values ({counts}). Choose {option('missing', 'drop')} or "
            f"{option('missing', 'impute')}."
        )
    if not kept.any():
        raise ValueError(
            f"Every row has a missing value ({counts}); try {option('missing', 'impute')} or fewer "
            "features."
        )
    imputed = gaps[kept].any(axis=1).sum()
    done = [f"dropped {(~kept).sum():,} of {len(kept):,} rows"] if not kept.all() else []
    done += [f"imputed in {imputed:,} rows, by the training median or mode"] if imputed else []
    notes.append(f"Missing values ({counts}): {'; '.join(done)}.")
    return kept


def environments(
    table: Table, names: Sequence[str], width: float | None, spelling: Spelling, notes: list[str]
) -> pd.Series | None:
    columns = table.find_all(names)
    if width is not None and (len(columns) != 1 or not 0 < width < np.inf):
        raise ValueError(
            f"{option('env_width')} needs a positive width and one {option('env')} column."
        )
    if not columns:
        return None
    if width is not None:
        if not table.is_numeric(columns[0]):
            raise ValueError(
                f"{option('env_width')} cuts a numeric column into bins, and {columns[0]!r} holds "
                "dates or text. Add a column of years or of day numbers, and name that in "
                f"{option('env')}."
            )
        starts = table.numbers(columns[0]) // width * width
        return starts.map("{:.12g}".format, na_action="ignore").astype(object)
    parts = []
    for values in map(table.labels, columns):
        labels = spelling.labels(values)
        parts.append(np.array([*labels, None], object)[spelling.positions(values, labels, notes)])
    joined = [None if None in row else " ".join(row) for row in zip(*parts)]
    return pd.Series(joined, table.cells.index, object, " ".join(columns))
