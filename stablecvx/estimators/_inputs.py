"""The data that a user gives an estimator, as checked arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_consistent_length, validate_data

from .._common import (
    Array,
    Matrix,
    as_plain,
    as_vector,
    check_matrix,
    check_sample_weight,
    check_target,
    kind_of,
    numeric_table,
    refuse_gaps,
    take_rows,
    warn,
)

#: scikit-learn's mark for an estimator that has no target.
_NO_TARGET = "no_validation"


def checked(estimator: Any, X: Any, **options: Any) -> Matrix:
    """The rows to predict, which must have the columns that the estimator was fitted to."""
    return _validated(estimator, numeric_table(X), _NO_TARGET, reset=False, **options)[0]


def training_data(
    estimator: Any, X: Any, y: Any = _NO_TARGET, sample_weight: Any = None, **options: Any
) -> tuple[Matrix, Array, Array | None]:
    """The rows, the target, and how often each row counts. Without y, the target is all 0.

    A row whose ``sample_weight`` is 0 is absent, so it may hold anything, even a gap. It becomes a
    copy of a row that is present, and so every other row keeps its place. The ``options`` are those
    of scikit-learn's ``validate_data``.
    """
    X, y, counts = as_plain(X), as_vector(y), None
    has_target = y is not None and y is not _NO_TARGET
    if sample_weight is not None:
        shape = X.shape if hasattr(X, "shape") else np.atleast_1d(np.asarray(X)).shape
        counts = check_sample_weight(sample_weight, shape[0])
    if counts is not None and not counts.all():
        source = np.where(counts > 0, np.arange(len(counts)), counts.argmax())
        if has_target:
            check_consistent_length(X, y)
            y = take_rows(y, source)
        X = take_rows(X, source)
    if has_target:
        check_target(y, numeric=options.get("y_numeric", False))
    rows, target = _validated(estimator, numeric_table(X), y, **options)
    _warn_of_codes(X)
    return rows, target, counts


def _validated(estimator: Any, X: Any, y: Any, **options: Any) -> tuple[Matrix, Array]:
    options = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": False} | options
    found = validate_data(estimator, X, y, **options)
    rows, target = found if isinstance(found, tuple) else (found, np.zeros(found.shape[0]))
    refuse_gaps(rows, getattr(X, "columns", None))
    return check_matrix(rows) if sparse.issparse(rows) else rows, target


def _warn_of_codes(X: Any) -> None:
    """An estimator has one coefficient for a column, which suits a category of two levels only."""
    if not (isinstance(X, pd.DataFrame) and any(dtype == "category" for dtype in X.dtypes)):
        return
    for name, values in X.items():
        if kind_of(values) == "category" and values.nunique() > 2:
            warn(
                f"Column {name!r} is a category, but its {values.nunique():,} levels are fitted as "
                "the numbers that they are. Encode it, as pandas.get_dummies does, or give it a "
                "numeric type.",
                UserWarning,
                stacklevel=3,
            )
