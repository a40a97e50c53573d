"""The two kinds of constraint on the weights that the engine knows in detail."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from ..._common import Array
from ..boundary import Node
from ..terms import Affine, ConvexTerm, NonConvexNorm, SquaredNorm, Term
from ._point import Point


@dataclass(frozen=True, eq=False)
class Limit:
    """A term of w with a bound, ``term <= bound``, or a penalty, ``penalty * term``, or both."""

    name: str
    term: Term
    bound: float = math.inf
    penalty: float = 0.0
    #: Whether the user bounds a norm, of which the term is the square.
    rooted: bool = False
    #: The part of the user's problem that has the term's value, if there is one.
    expression: Node | None = None
    #: If the user's constraint has been rescaled: the matrix that gives its dual value from the
    #: multipliers of the residual's entries.
    to_dual: Any = None

    @property
    def bounded(self) -> bool:
        return self.bound < math.inf

    @property
    def equality(self) -> bool:
        """Whether this is a norm bounded by 0, so that each entry of its residual must be 0."""
        return self.bound == 0 and isinstance(self.term, SquaredNorm)

    @property
    def has_normals(self) -> bool:
        """Whether the bound is one or more smooth constraints."""
        term = self.term
        each_entry = isinstance(term, NonConvexNorm) and term.order == math.inf and not term.outer
        return term.smooth or self.equality or each_entry

    @property
    def natural_size(self) -> float:
        """A typical size of the norm, against which a bound of 0 is judged."""
        assert isinstance(self.term, SquaredNorm)
        return self.term.natural_size

    def size(self, point: Point) -> float:
        """What the term's distance from its bound is relative to."""
        if isinstance(self.term, ConvexTerm):
            return max(abs(self.bound), self.term.slope(point.w)) or 1.0
        return self.bound

    def excess(self, point: Point) -> float:
        """The relative violation of the bound. It is negative if the bound is slack."""
        return (point.value(self.term) - self.bound) / self.size(point)


@dataclass(frozen=True, eq=False)
class LinearConstraint:
    """``affine(w) <= 0``, or ``== 0``. The CVXPY ``constraint`` has an entry for each row."""

    name: str
    constraint: cp.Constraint
    affine: Affine
    equality: bool

    def shaped(self, values: Array) -> Any:
        """One value for each row, in the shape in which CVXPY gives a dual value."""
        shape = self.constraint.shape
        return values.reshape(shape, order="F") if len(values) > 1 else values.item()


def box_of(linear: Iterable[LinearConstraint], n: int, least: float = 0.0) -> tuple[Any, Any]:
    """The least and the greatest value of each weight, as numbers or vectors."""
    lower: Any = least
    upper: Any = math.inf
    for each in filter(lambda each: each.affine.entrywise, linear):
        lower, upper = np.full(n, lower), np.full(n, upper)
        entries = each.affine.matrix.tocoo()
        limits = -each.affine.offset[entries.row] / entries.data
        below, above = (entries.data < 0) | each.equality, (entries.data > 0) | each.equality
        np.maximum.at(lower, entries.col[below], limits[below])
        np.minimum.at(upper, entries.col[above], limits[above])
    return lower, upper


def unused_name(name: str, taken: Container[str]) -> str:
    """The name, with as many primes as it needs to differ from the others."""
    return unused_name(name + "'", taken) if name in taken else name
