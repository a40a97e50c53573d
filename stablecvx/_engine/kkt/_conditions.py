"""The smooth constraints on W in one form: a vector of values that are 0, or are not above 0.

The projection and the KKT conditions work on this form, so neither needs to know what kind of
constraint an entry came from.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from ..._common import SAME_FORMULA, Array, check_memory
from ..form import Form, Limit, LinearConstraint, Multipliers, Point
from ..terms import AffineNorm, NonConvexNorm, SquaredNorm

#: An error in the weights' total reaches every other term, so it is held this much more tightly.
_TOTAL = 1e-2
#: A bound is not resolved more finely than a residual of this fraction of its natural size allows.
_SMALL_RESIDUAL = 1e-3
_BYTES_PER_ENTRY = 32  # of the normals, with the copies that are made of them


class _Part(NamedTuple):
    """The entries of one constraint. A multiplier of one, times ``rate``, is the constraint's."""

    values: Array
    normals: Callable[[Array], Array]
    combination: Callable[[Array], Array]
    size: Any
    resolution: Any
    rate: float = 1.0
    reach: float = 0.0


class Conditions:
    """``values == 0`` where ``equality`` is set, and ``values <= 0`` elsewhere.

    Slack is relative to ``size``, and an error to ``resolution``. A step's own error is relative to
    ``reach``. Bounds on single weights are left out, and so are constraints that have a kink.
    """

    def __init__(self, form: Form, point: Point) -> None:
        limits = [x for x in form.limits if x.bounded and x.has_normals]
        linear = [x for x in form.linear if not x.affine.entrywise]
        parts = [_of_limit(x, point) for x in limits] + [_of_linear(x, form, point) for x in linear]
        ends = [0, *accumulate(len(part.values) for part in parts)]
        sources: list[Limit | LinearConstraint] = [*limits, *linear]
        self._n, self._parts = form.n, list(zip(sources, parts, pairwise(ends)))
        #: The entries from this position on come from linear constraints.
        self.first_linear = ends[len(limits)]
        self.values, self.size, self.resolution, self.reach = np.empty((4, ends[-1]))
        self.equality = np.empty(ends[-1], dtype=bool)
        for source, part, (start, end) in self._parts:
            self.values[start:end], self.equality[start:end] = part.values, source.equality
            self.size[start:end], self.resolution[start:end] = part.size, part.resolution
            self.reach[start:end] = np.maximum(part.size, part.reach)

    def normals(self, mask: Array) -> Array:
        """The gradients in W of the values that the mask selects, as rows."""
        count, row = int(np.count_nonzero(mask)), 0
        subject = f"{count:,} constraints on {self._n:,} weights are active"
        advice = "Bound their norm by a positive number."
        check_memory(_BYTES_PER_ENTRY * count * self._n, subject, advice)
        normals = np.empty((count, self._n))
        for _, part, (start, end) in self._parts:
            if chosen := int(np.count_nonzero(mask[start:end])):
                normals[row : row + chosen] = part.normals(mask[start:end])
                row += chosen
        return normals

    def combination(self, multipliers: Array) -> Array:
        """The gradient in W of ``multipliers @ values``, without forming the normals."""
        gradient = np.zeros(self._n)
        for _, part, (start, end) in self._parts:
            if multipliers[start:end].any():
                gradient += part.combination(multipliers[start:end])
        return gradient

    def gathered(self, multipliers: Multipliers) -> Array:
        """The inequalities' multipliers as one vector, with 0 for the equalities."""
        vector = np.zeros(len(self.values))
        for source, part, (start, end) in self._parts:
            if not source.equality and source.name in multipliers:
                vector[start:end] = np.asarray(multipliers[source.name]).ravel("F") / part.rate
        return vector

    def named(self, vector: Array) -> Multipliers:
        """Each constraint's multiplier, from one for each entry."""
        found = Multipliers()
        for source, part, (start, end) in self._parts:
            own = vector[start:end]
            if isinstance(source, LinearConstraint):
                found[source.name] = source.shaped(own)
            else:
                is_vector = source.equality or source.to_dual is not None
                found[source.name] = part.rate * (own if is_vector else float(own.sum()))
        return found


def _of_linear(constraint: LinearConstraint, form: Form, point: Point) -> _Part:
    affine, size = constraint.affine, constraint.affine.lengths * form.unit
    return _Part(affine(point.W), affine.rows, lambda y: y @ affine.matrix, size, size)


def _of_limit(limit: Limit, point: Point) -> _Part:
    term, moments = limit.term, point.moments(limit.term)
    size = resolution = limit.size(point)
    if isinstance(term, SquaredNorm):
        is_scalar = isinstance(term, AffineNorm) and len(moments) == 1
        if limit.equality or is_scalar or term.order == math.inf:
            return _of_entries(limit, term, moments, _TOTAL if is_scalar else 1.0)
        resolution = max(size, _SMALL_RESIDUAL * math.sqrt(size) * term.natural_size)
    values = np.array([point.value(term) - limit.bound])
    gradient = partial(term.gradient, moments)
    return _Part(values, lambda _: gradient(), lambda y: y * gradient(), size, resolution)


def _of_entries(limit: Limit, term: SquaredNorm, moments: Array, tightness: float) -> _Part:
    """A bound that holds each entry of the residual on its own."""
    residual, resolution = term.residual(moments), tightness * term.natural_size
    has_two_sides = not (limit.equality or term.one_sided)
    signs = np.sign(residual) if has_two_sides else np.ones(len(residual))

    def normals(mask: Array) -> Array:
        rows = signs[mask, None] * term.jacobian(moments, mask)
        if limit.to_dual is not None and isinstance(term, NonConvexNorm):
            # These entries are of order 1. One that cannot move, as a correlation on the diagonal
            # cannot, has only rounding error for a gradient, and that is no direction.
            rows[np.abs(rows).sum(axis=1) * term.unit < SAME_FORMULA] = 0.0
        return rows

    def combination(multipliers: Array) -> Array:
        return term.combination(moments, signs * multipliers)

    if limit.equality:
        return _Part(residual, normals, combination, 1.0, resolution)
    radius = math.sqrt(limit.bound)
    values, reach = signs * residual - radius, term.natural_size
    if term.order == math.inf:
        resolution, reach = max(radius, _SMALL_RESIDUAL * resolution), 0.0
    return _Part(values, normals, combination, radius / 2, resolution, 1 / (2 * radius), reach)
