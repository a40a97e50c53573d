"""Choosing bounds."""

from ._estimators import CRLRCV, DWRCV
from ._paths import BoundPath, bound_path, frontier
from ._search import unweighted as unweighted
from ._units import to_bounds, to_fractions

__all__ = ["CRLRCV", "DWRCV", "BoundPath", "bound_path", "frontier", "to_bounds", "to_fractions"]
