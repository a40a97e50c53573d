"""Masks of the pairs of features to balance."""

from __future__ import annotations

import os
import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._common import Array, as_plain, dense_columns, numeric_table


def one_hot_mask(X: Any) -> Array:
    """The ``balance_mask`` that exempts each category's indicators from one another.

    Those indicators exclude each other, so no weights can make them uncorrelated.

    Parameters
    ----------
    X : DataFrame, array or sparse matrix of shape (n, p), or a sequence of p labels
        Labels name the variable that each column came from. In encoded data, a variable is a run of
        neighbouring columns of 0s and 1s with at most one 1 in each row. In a frame their names
        must also start alike, as ``town_Oslo`` and ``town_Rome`` do.

    Returns
    -------
    ndarray of shape (p, p)
        True for each pair of columns that come from different variables.
    """
    X = as_plain(X)
    if np.ndim(X) not in (1, 2):
        raise ValueError("X must be a table of encoded rows, or a label for each column.")
    source = pd.factorize(pd.Series(X))[0] if np.ndim(X) == 1 else _variables(X)
    return source[:, None] != source


def _variables(X: Any) -> Array:
    rows = X if sparse.issparse(X) else np.asarray(numeric_table(X), dtype=float)
    names = list(getattr(X, "columns", []))
    first, taken, source = 0, None, []
    for j, column in enumerate(dense_columns(rows, range(rows.shape[1]))):
        binary = bool(np.isin(column, (0, 1)).all())
        if binary and taken is not None and not taken @ column and _alike(names[first : j + 1]):
            taken = taken + column
        else:
            first, taken = j, column if binary else None
        source.append(first)
    return np.array(source)


def _alike(names: list[Any]) -> bool:
    """Whether names share a start that includes a separator, or are not text at all."""
    if not (names and all(isinstance(name, str) for name in names)):
        return True
    return bool(re.search(r"[\W_]", os.path.commonprefix(names)))
