"""Checks of arguments, with messages that give the valid range."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array


def check_count(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, at least {least}; got {value!r}.")


def check_nonnegative(name: str, value: object, also: str = "") -> float:
    """Return a bound or a penalty as a float, or say what its valid range is."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value) >= 0:
        raise ValueError(f"{name} must be a number in the range [0, inf]{also}; got {value!r}.")
    return float(value)


def check_finite(name: str, values: ArrayLike, ndim: int) -> Array:
    array = np.asarray(values, dtype=float)
    if array.ndim != ndim or not array.size:
        raise ValueError(f"{name} must be a non-empty {ndim}-D array; got shape {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array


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
