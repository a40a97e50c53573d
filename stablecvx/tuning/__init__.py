"""Choosing bounds."""

from ._estimators import CRLRCV, DWRCV
from ._frontier import frontier
from ._paths import BoundPath, bound_path, parameter_path, resumed
from ._units import to_bounds, to_fractions
from ._unweighted import without_weights

__all__ = [
    "CRLRCV",
    "DWRCV",
    "BoundPath",
    "bound_path",
    "frontier",
    "parameter_path",
    "to_bounds",
    "to_fractions",
]
