"""Tell a minimum from a saddle, by the Lagrangian's curvature along the active constraints.

With θ at its best for each w, that curvature is a matrix in w alone. It is a diagonal plus a matrix
of low rank, so a few Lanczos steps find a negative eigenvalue if there is one. Each product with
the matrix is a finite difference of the Lagrangian's gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from ..._common import Array
from ...errors import SolverFailure
from ..form import Form, Point
from ..kkt import ACTIVE, ActiveSet, Room, has_kink, project, room_at
from ..solvers import tight_solver
from ..steps import WeightStep
from ._blocks import examine_coefficients

#: A weight takes part only if it has this much room to move.
_FREE = 1e-3
#: The finite differences move the weights by this much, relatively. That is their error too, so an
#: eigenvalue is negative if it is below ten times that, relative to the largest or to the scale.
_DIFFERENCE = 1e-4
#: The least and the most Lanczos steps. A problem with few rows gets twice as many.
_FEWEST, _MOST, _FEW_ROWS = 4, 12, 500
#: The lengths of the moves that are tried along a direction of negative curvature.
_MOVES = 0.3, 0.1, 0.03, 0.01, 0.003


class Curvature(NamedTuple):
    """If the curvature is undefined, or its check was inconclusive, neither field is set."""

    is_minimum: bool = False
    #: A feasible point with a lower objective, which shows that this one is a saddle.
    lower: Point | None = None


def check_curvature(form: Form, point: Point) -> Curvature:
    if has_kink(form, point):
        return Curvature()
    try:
        return _SaddleSearch(form).run(point)
    except SolverFailure:
        return Curvature()


class _SaddleSearch:
    def __init__(self, form: Form) -> None:
        self._form, self._solver = form, tight_solver()
        #: The error of the first β-step, which shows whether the others can be trusted.
        self._beta_error: float | None = None

    def run(self, point: Point) -> Curvature:
        if (inside := self._off_vertex(point)) is not None:
            direction = self._negative_direction(self._with_best_theta(inside))
            if direction is not None and (lower := self._lower_along(point, direction)):
                return Curvature(lower=lower)
        if (direction := self._negative_direction(point)) is not None:
            return Curvature(lower=self._lower_along(point, direction))
        # Where the loss has a kink in θ, only the weights were checked, which shows no minimum.
        is_accurate = (self._beta_error or 0.0) <= _DIFFERENCE / 10
        return Curvature(is_minimum=self._form.coefficients.loss.smooth and is_accurate)

    def _with_best_theta(self, point: Point) -> Point:
        block = self._form.coefficients
        if block.size and block.loss.smooth:
            point = self._solver.coefficients(self._form, point, _DIFFERENCE)
            if self._beta_error is None:
                self._beta_error = examine_coefficients(self._form, point).residual
        return point

    def _off_vertex(self, point: Point) -> Point | None:
        """At a vertex, each weight that loses nothing by leaving its bound is moved just inside."""
        form, room = self._form, room_at(self._form, point.w)
        near = form.counts.times(_FREE)
        inwards = 1.0 * (room.below <= near) - (0.0 if room.above is None else room.above <= near)
        if np.count_nonzero(inwards) < form.n / 2:
            return None
        negligible = _FREE * form.objective(point).scale / form.n
        slopes = _active_set(form, point).fit(form.gradient(point), room, negligible / form.n)[1]
        inwards *= np.abs(slopes) <= negligible
        return point.moved_to(point.w + 2 * near * inwards) if inwards.any() else None

    def _lower_along(self, point: Point, direction: Array) -> Point | None:
        """A feasible point that is clearly lower, one way or the other."""
        form, objective = self._form, self._form.objective(point)
        goal = objective.value - form.rounding_error(point) - _DIFFERENCE**2 * objective.scale
        least = WeightStep(form, point).lower
        for move in (sign * length for length in _MOVES for sign in (1, -1)):
            w = np.clip(point.w + move * direction, np.maximum(least, point.w / 10), form.box[1])
            found = project(form, point.moved_to(w), least)
            if found and form.objective(found := self._with_best_theta(found)).value < goal:
                return found
        return None

    def _negative_direction(self, point: Point) -> Array | None:
        """A direction of negative curvature, whose entries have a root mean square of about 1."""
        hessian, n = _ReducedHessian(self._form, point, self._with_best_theta), self._form.n
        start = hessian.along_constraints(np.random.default_rng(0).standard_normal(n))
        if start @ start < _FREE:  # the constraints leave no direction
            return None
        start = (start / np.linalg.norm(start)).astype(np.float32)
        vector = _lanczos(hessian, start, 2 if n <= _FEW_ROWS else 1)
        return None if vector is None else hessian.root * vector * math.sqrt(n)


class _ReducedHessian:
    """The Lagrangian's Hessian along the active constraints, relative to the mean loss.

    A vector x stands for the move ``root * x``. In these coordinates, the curvature that comes from
    the dispersion is the same in each weight. ``root`` is 0 for the weights that have no room.
    """

    def __init__(self, form: Form, point: Point, with_best_theta: Callable[[Point], Point]) -> None:
        self._form, self._point, self._with_best_theta = form, point, with_best_theta
        conditions, self._scale = form.conditions, form.objective(point).scale
        # Single precision is enough for these, and halves their memory on long data.
        self._room = room_at(form, point.w).either_way.astype(np.float32)
        metric = (self._room > form.counts.times(_FREE)) * (
            point.w if form.entropic else form.counts.mass
        )
        self.root = np.sqrt(metric, dtype=np.float32)
        self._active = _active_set(form, point)
        multipliers, self._gradient = self._active.fit(form.gradient(point), Room(metric, None))
        # An inequality without a multiplier can be left at no cost, so it rules out no direction.
        gains = multipliers * conditions.at(point).size
        self._active.keep(conditions.is_equality | (gains > _DIFFERENCE**2 * self._scale))
        self._multipliers = multipliers

    def along_constraints(self, x: Array) -> Array:
        """Project x, in place, onto the moves that keep the active constraints."""
        if len(self._active.normals):
            changes = self._active.normals @ (self.root * x)
            x -= self.root * self._active.least_move(np.square(self.root, dtype=float), changes)
        x *= self.root > 0
        return x

    def times(self, x: Array) -> Array:
        """The change in the Lagrangian's gradient along x, over the length of the move."""
        length = self._length_along(x)
        w = self._point.w + length * np.multiply(self.root, x, dtype=float)
        change = self._form.gradient(self._with_best_theta(self._point.moved_to(w)))
        change = change - self._gradient
        self._form.conditions.add_normals(Point(w), self._multipliers, change)
        change *= self.root
        change *= self._form.n / (length * self._scale)
        return change

    def _length_along(self, x: Array) -> float:
        """The usual length, unless that would take a weight more than halfway to its bound."""
        share_of_room = float(np.max(np.abs(self.root * x) / np.maximum(self._room, _FREE**2)))
        return min(_DIFFERENCE * math.sqrt(self._form.n), 0.5 / share_of_room)


def _active_set(form: Form, point: Point) -> ActiveSet:
    values, size, _ = form.conditions.at(point)
    return ActiveSet(form, point, form.conditions.is_equality | (values > -ACTIVE * size))


def _lanczos(hessian: _ReducedHessian, start: Array, effort: int) -> Array | None:
    """A unit vector along which the curvature is negative, if a few steps find one."""
    basis, diagonal, beside = [start], list[float](), list[float]()
    while True:
        image = hessian.times(basis[-1])
        if not np.isfinite(image).all():
            raise SolverFailure("Lanczos", "check of curvature", "a product is not finite")
        diagonal.append(float(image @ basis[-1]))
        for vector in basis:
            image -= (image @ vector) * vector
        # This comes last. Each step would otherwise magnify the part of the basis's rounding error
        # that leaves the constraints, and the curvature there may well be negative.
        image = hessian.along_constraints(image)
        values, vectors = eigh_tridiagonal(diagonal, beside)
        noise, rest = 10 * _DIFFERENCE * max(values[-1], 1.0), float(np.linalg.norm(image))
        if values[0] < -noise:
            return vectors[:, 0] @ np.array(basis)
        settled = len(basis) >= effort * _FEWEST and values[0] > rest * abs(vectors[-1, 0])
        if settled or len(basis) >= effort * _MOST or rest < noise / math.sqrt(len(start)):
            return None
        basis.append((image / rest).astype(np.float32))
        beside.append(rest)
        del image
