"""Which rows are treated, from the treatment's column as the user gave it."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array

from .._common import Array, as_numbers, dense_columns, is_constant
from ..programs import thresholds
from ._columns import column_positions

#: Of two labels, one of these is taken for the control group without a warning.
_CONTROLS = {
    *("control", "controls", "ctrl", "comparison", "placebo", "untreated", "unexposed"),
    *("not treated", "none", "no", "n", "false", "0"),
}
_LISTED = 6


@dataclass(frozen=True)
class Treatment:
    """``rows`` marks the treated, which are those on one side of ``cut``."""

    rows: Array
    cut: float
    notes: list[str]


def coded_treatment(
    table: Any, treatment: Any, threshold: Any, treated: Any, present: Array
) -> tuple[Any, int, Any, list[str]]:
    """The table with its treatment as numbers; its position; what marks the treated; warnings.

    Only the rows that are ``present`` say what the treatment's values are.
    """
    if threshold is not None and treated is not None:
        raise ValueError("Give threshold or treated, and not both.")
    if not isinstance(table, pd.DataFrame):
        p = check_array(table, accept_sparse=True, ensure_all_finite=False).shape[1]
        return table, column_positions(range(p), [treatment], "treatment")[0], treated, []
    (j,) = column_positions(table.columns, [treatment], "treatment")
    values, name, notes = table.iloc[:, j], table.columns[j], list[str]()
    seen = values[present]
    is_own_label = isinstance(treated, str) and (seen == treated).any()
    if as_numbers(seen) is None or seen.isna().any() or is_own_label:
        if threshold is not None and seen.notna().all():
            raise ValueError(f"The treatment {name!r} is text; use treated=, not threshold=.")
        label, notes = treated_label(seen, name, treated)
        codes, treated = (values == label).astype(float), None
    else:
        codes = pd.to_numeric(values.astype(object), errors="coerce")
    table = table.copy()
    table.isetitem(j, codes)
    return table, j, treated, notes


def treatment_column(table: Any, j: int) -> Array:
    """The treatment of every row, from a table in which it is coded."""
    if isinstance(table, pd.DataFrame):
        return table.iloc[:, j].to_numpy(float)
    return next(dense_columns(table, [j])).astype(float)


def treated_label(values: pd.Series, name: str, treated: Any) -> tuple[Any, list[str]]:
    """Which of a column's two labels marks the treated, with any warning."""
    if values.isna().any():
        raise ValueError(f"The treatment {name!r} is missing in {values.isna().sum():,} row(s).")
    labels = values.astype("category").cat.remove_unused_categories().cat.categories.tolist()
    if len(labels) != 2:
        raise ValueError(
            f"The treatment {name!r} must have two values, and it has {len(labels)}: "
            f"{', '.join(map(repr, labels[:_LISTED]))}. Keep the rows of two of them."
        )
    notes, others = [], [x for x in labels if str(x).strip().casefold() not in _CONTROLS]
    if treated is None and len(others) != 1:
        notes.append(
            f"The rows where {name!r} is {labels[1]!r} are taken as treated, and {labels[0]!r} as "
            "the controls. Say which are treated with treated=."
        )
    if treated is None:
        treated = others[0] if len(others) == 1 else labels[1]
    if treated not in labels:
        raise ValueError(f"treated={treated!r} is not one of the values of {name!r}, {labels}.")
    return treated, notes


def split(column: Array, counts: Array, name: str, threshold: Any, treated: Any) -> Treatment:
    """The groups of a numeric column. Rows with a count of 0 do not affect the cut."""
    seen = column[counts > 0]
    notes: list[str] = []
    low, high = seen.min(), seen.max()
    if is_constant(low, high):
        raise ValueError(f"The treatment {name!r} is constant: it has one group.")
    if threshold is not None:
        if not (isinstance(threshold, numbers.Real) and low <= threshold < high):
            raise ValueError(
                f"The threshold must be a number that splits {name!r}, which runs from {low:g} to "
                f"{high:g}; got {threshold!r}."
            )
        return Treatment(column > threshold, float(threshold), notes)
    cut, distinct = float(thresholds(seen[:, None], "auto", counts[counts > 0])[0]), np.unique(seen)
    if treated is not None:
        treated_label(pd.Series(seen), name, treated)
        return Treatment(column == treated, cut, notes)
    if len(distinct) > 2:
        notes.append(
            f"The treatment {name!r} has {len(distinct):,} values, and was cut at {cut:.6g}: rows "
            "above that count as treated. Choose the cut with threshold=."
        )
    return Treatment(column > cut, cut, notes)
