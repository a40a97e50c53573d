"""Checks of arguments, with messages that give the valid range."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ._arrays import Array, Matrix
from ._data import numeric_table, refuse_other_than_numbers
from ._frames import as_vector


def check_count(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, at least {least}; got {value!r}.")


def check_nonnegative(name: str, value: object, also: str = "") -> float:
    """Return a bound or a penalty as a float, or say what its valid range is."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value) >= 0:
        raise ValueError(f"{name} must be a number in the range [0, inf]{also}; got {value!r}.")
    return float(value)


def check_finite(name: str, values: ArrayLike, ndim: int) -> Array:
    array = np.asarray(as_vector(values) if ndim == 1 else numeric_table(values), dtype=float)
    if array.ndim != ndim or not array.size:
        raise ValueError(f"{name} must be a non-empty {ndim}-D array; got shape {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array


def check_matrix(X: Any) -> Matrix:
    """X as a finite 2-D array or, if it is sparse, as a ``csr_array`` in canonical form."""
    if not sparse.issparse(X):
        return check_finite("X", X, 2)
    if X.ndim != 2 or not min(X.shape):
        raise ValueError(f"X must be a non-empty 2-D array; got shape {X.shape}.")
    if not (isinstance(X, sparse.csr_array) and X.dtype == float):
        X = sparse.csr_array(X, dtype=float)
    if not (X.has_canonical_format and X.data.all()):
        X = X.copy()
        X.sum_duplicates()
        X.eliminate_zeros()
    if not np.isfinite(X.data).all():
        raise ValueError("X contains NaN or infinity.")
    return X


def check_sample_weight(sample_weight: Any, n: int) -> Array | None:
    """How often each of n rows counts; None if each counts once."""
    if sample_weight is None:
        return None
    given = as_vector(sample_weight)
    refuse_other_than_numbers(given, "sample_weight")
    counts = np.array(given, dtype=float)
    counts = np.full(n, counts) if counts.ndim == 0 else counts
    if counts.shape != (n,):
        raise ValueError(f"sample_weight must have shape ({n},); got {counts.shape}.")
    if gaps := np.count_nonzero(np.isnan(counts)):
        raise ValueError(f"sample_weight must be finite, and it is missing in {gaps:,} row(s).")
    if not (np.isfinite(counts).all() and counts.min() >= 0):
        raise ValueError("sample_weight must be finite and not negative.")
    if not counts.any():
        raise ValueError("Every sample_weight is zero, so there are no rows to fit.")
    return None if np.all(counts == 1) else counts


def check_mask(mask: Any, p: int) -> Array:
    """The pairs to balance as a p x p boolean matrix with a false diagonal."""
    off_diagonal = ~np.eye(p, dtype=bool)
    if mask is None:
        return off_diagonal
    given = np.asarray(mask)
    if given.shape != (p, p):
        raise ValueError(f"balance_mask must have shape ({p}, {p}); got {given.shape}.")
    if not np.isin(given, (0, 1)).all():
        raise ValueError("balance_mask must be boolean: True for each pair to balance.")
    return given.astype(bool) & off_diagonal
