"""The smooth constraints on w as one vector of *conditions*, each of which is ``== 0`` or ``<= 0``.

The projection and the KKT check work on this vector, so neither needs to know what kind of
constraint an entry came from. Bounds on single weights are left out, and so are those with a kink.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from ..._common import SAME_FORMULA, Array, check_memory
from ..terms import AffineNorm, SquaredNorm
from ._limits import Limit, LinearConstraint
from ._point import Multipliers, Point

#: An error in the weights' total reaches every other term, so it is held this much more tightly.
_TOTAL = 1e-2
#: A tiny bound on a norm is not resolved more finely than this fraction of its natural size allows.
_SMALL_RESIDUAL = 1e-3
_BYTES_PER_ENTRY = 32  # of the normals, with the copies that are made of them


class ConditionValues(NamedTuple):
    """At a point.

    ``size`` is about the bound, and says whether a condition is nearly active. ``resolution`` says
    how exactly it can be met, and is larger where the bound is tiny beside the term's natural size.
    """

    values: Array
    size: Array
    resolution: Array


class Conditions:
    """The table of the conditions, which is built once for each form."""

    def __init__(self, limits: Iterable[Limit], linear: Iterable[LinearConstraint], n: int) -> None:
        parts: list[_Part] = [_part_for(x) for x in limits if x.bounded and x.has_normals]
        first_linear = sum(part.count for part in parts)
        parts += [_LinearRows(each) for each in linear if not each.affine.entrywise]
        ends = [0, *accumulate(part.count for part in parts)]
        self._parts = [(part, slice(*pair)) for part, pair in zip(parts, pairwise(ends))]
        self._n, self.count = n, ends[-1]
        self.is_linear = np.arange(self.count) >= first_linear
        self.is_equality = np.zeros(self.count, dtype=bool)
        #: The size that a step's error in each condition is relative to, or 0 for its own size.
        self.step_sizes = np.zeros(self.count)
        for part, rows in self._parts:
            self.is_equality[rows], self.step_sizes[rows] = part.source.equality, part.step_size

    def at(self, point: Point) -> ConditionValues:
        values, size, resolution = np.empty((3, self.count))
        for part, rows in self._parts:
            values[rows], size[rows], resolution[rows] = part.at(point)
        return ConditionValues(values, size, resolution)

    def normals(self, point: Point, mask: Array) -> Array:
        """The gradients in w of the conditions that the mask selects, as rows."""
        count, row = int(np.count_nonzero(mask)), 0
        subject = f"{count:,} constraints on {self._n:,} weights are active"
        check_memory(
            _BYTES_PER_ENTRY * count * self._n, subject, "Bound their norm by a positive number."
        )
        normals = np.empty((count, self._n))
        for part, rows in self._parts:
            if chosen := int(np.count_nonzero(mask[rows])):
                normals[row : row + chosen] = part.normals(point, mask[rows])
                row += chosen
        return normals

    def add_normals(self, point: Point, multipliers: Array, gradient: Array) -> None:
        """Add each normal times its multiplier to a gradient, without holding them all at once."""
        for part, rows in self._parts:
            if multipliers[rows].any():
                gradient += part.combination(point, multipliers[rows])

    def as_vector(self, multipliers: Multipliers) -> Array:
        """The inequalities' multipliers, with one for each condition and 0 for the equalities."""
        vector = np.zeros(self.count)
        for part, rows in self._parts:
            if not part.source.equality and part.source.name in multipliers:
                vector[rows] = np.ravel(multipliers[part.source.name], order="F") / part.rate
        return vector

    def by_name(self, vector: Array) -> Multipliers:
        """Each constraint's multiplier, from one for each condition."""
        return {part.source.name: part.multiplier(vector[rows]) for part, rows in self._parts}


class _Part:
    """The conditions that come from one constraint."""

    source: Any
    count = 1
    #: A condition's multiplier, times this, is the constraint's.
    rate = 1.0
    step_size = 0.0

    @abstractmethod
    def at(self, point: Point) -> tuple[Any, Any, Any]:
        """Its entries in the three vectors of `ConditionValues`."""

    @abstractmethod
    def normals(self, point: Point, mask: Any) -> Array: ...

    @abstractmethod
    def combination(self, point: Point, multipliers: Array) -> Array: ...

    def multiplier(self, own: Array) -> Any:
        is_vector = self.source.equality or self.source.to_dual is not None
        return self.rate * (own if is_vector else float(own.sum()))


class _LinearRows(_Part):
    def __init__(self, constraint: LinearConstraint) -> None:
        self.source, self._affine = constraint, constraint.affine
        self.count = len(constraint.affine.offset)

    def at(self, point: Point) -> tuple[Any, Any, Any]:
        return self._affine(point.w), self._affine.lengths, self._affine.lengths

    def normals(self, point: Point, mask: Any) -> Array:
        return self._affine.rows(mask)

    def combination(self, point: Point, multipliers: Array) -> Array:
        return multipliers @ self._affine.matrix

    def multiplier(self, own: Array) -> Any:
        return self.source.shaped(own)


class _WholeTerm(_Part):
    """One condition, ``term - bound <= 0``."""

    def __init__(self, limit: Limit) -> None:
        self.source, self._term, self._least_resolution = limit, limit.term, 0.0
        if isinstance(limit.term, SquaredNorm):
            self._least_resolution = _SMALL_RESIDUAL * math.sqrt(limit.bound) * limit.natural_size

    def at(self, point: Point) -> tuple[Any, Any, Any]:
        size = self.source.size(point)
        return point.value(self._term) - self.source.bound, size, max(size, self._least_resolution)

    def normals(self, point: Point, mask: Any) -> Array:
        return self._term.gradient(point.moments(self._term))

    def combination(self, point: Point, multipliers: Array) -> Array:
        return multipliers * self.normals(point, None)


class _EachEntry(_Part):
    """A condition for each entry r of a residual: ``r == 0``, or ``|r| - √bound <= 0``."""

    def __init__(self, limit: Limit, term: SquaredNorm, tightness: float) -> None:
        self.source, self._term, self.count = limit, term, term.residuals
        self._has_two_sides = not (limit.equality or term.one_sided)
        self._radius = math.sqrt(limit.bound)
        self._size, self._resolution = 1.0, tightness * term.natural_size
        if limit.equality:
            return
        self._size, self.rate = self._radius / 2, 1 / (2 * self._radius)
        if term.order == math.inf:
            self._resolution = max(self._radius, _SMALL_RESIDUAL * self._resolution)
        else:
            self.step_size = term.natural_size

    def _residual(self, point: Point) -> Array:
        return self._term.residual(point.moments(self._term))

    def at(self, point: Point) -> tuple[Any, Any, Any]:
        residual = self._residual(point)
        entries = np.abs(residual) if self._has_two_sides else residual
        return entries - self._radius, self._size, self._resolution

    def normals(self, point: Point, mask: Any) -> Array:
        rows = self._term.jacobian(point.moments(self._term), mask)
        if self._has_two_sides:
            rows = np.sign(self._residual(point))[mask, None] * rows
        if self.source.to_dual is not None:
            # These entries are of order 1. One that cannot move, such as a correlation on the
            # diagonal, has only rounding error for a gradient, and that is no direction.
            rows[np.abs(rows).sum(axis=1) < SAME_FORMULA] = 0.0
        return rows

    def combination(self, point: Point, multipliers: Array) -> Array:
        if self._has_two_sides:
            multipliers = np.sign(self._residual(point)) * multipliers
        return self._term.combination(point.moments(self._term), multipliers)


def _part_for(limit: Limit) -> _Part:
    term = limit.term
    if isinstance(term, AffineNorm) and term.residuals == 1:
        return _EachEntry(limit, term, _TOTAL)
    if isinstance(term, SquaredNorm) and (limit.equality or term.order == math.inf):
        return _EachEntry(limit, term, 1.0)
    return _WholeTerm(limit)
