"""The data that a user gives an estimator, as checked arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import validate_data

from ..common import as_pandas, check_matrix, refuse_gaps


def checked(estimator: Any, X: Any, y: Any = "no_validation", **options: Any) -> Any:
    """scikit-learn's ``validate_data``, for X that is dense or sparse. Errors name the column."""
    options = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": False} | options
    try:
        found = validate_data(estimator, X := as_pandas(X), y, **options)
    except ValueError as error:
        for name, values in X.items() if isinstance(X, pd.DataFrame) else ():
            numbers = pd.to_numeric(values.astype(object), errors="coerce")
            if (numbers.isna() & values.notna()).any():
                raise ValueError(
                    f"Column {name!r} is not numeric. Encode it, as pandas.get_dummies does, or "
                    "let TableModel.fit prepare the table."
                ) from error
        raise
    rows, *rest = found if isinstance(found, tuple) else (found,)
    refuse_gaps(rows, getattr(X, "columns", None))
    rows = check_matrix(rows) if sparse.issparse(rows) else rows
    return (rows, *rest) if rest else rows
