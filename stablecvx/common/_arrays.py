"""The array type, and the columns' location and scale."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

#: Values this close, relative to their size, differ only by the rounding of a few operations.
_ROUNDING = 64 * np.finfo(float).eps


def is_constant(low: Array, high: Array) -> Array:
    """Whether columns with these least and greatest values are constant, up to rounding."""
    return high - low <= _ROUNDING * np.maximum(np.abs(low), np.abs(high))


def location_and_scale(X: Array) -> tuple[Array, Array]:
    """Column means and standard deviations; a constant column gets its value and scale 1."""
    constant = is_constant(X.min(axis=0), X.max(axis=0))
    return np.where(constant, X[0], X.mean(axis=0)), np.where(constant, 1.0, X.std(axis=0))
