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

    def _active_set(self, point: Point) -> ActiveSet:
        values, size, _ = self._form.conditions.at(point)
        return ActiveSet(
            self._form, point, self._form.conditions.is_equality | (values > -ACTIVE * size)
        )

    def _off_vertex(self, point: Point) -> Point | None:
        """At a vertex, each weight that loses nothing by leaving its bound is moved just inside."""
        form, room = self._form, room_at(self._form, point.w)
        near = form.counts.times(_FREE)
        inwards = 1.0 * (room.below <= near) - (0.0 if room.above is None else room.above <= near)
        if np.count_nonzero(inwards) < form.n / 2:
            return None
        negligible = _FREE * form.objective(point).scale / form.n
        slopes = self._active_set(point).fit(form.gradient(point), room, negligible / form.n)[1]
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
        form, conditions = self._form, self._form.conditions
        room, scale = room_at(form, point.w).either_way, form.objective(point).scale
        # In this metric, the curvature that comes from the dispersion is the same in each weight.
        metric = (room > form.counts.times(_FREE)) * (
            point.w if form.entropic else form.counts.mass
        )
        root, active = np.sqrt(metric), self._active_set(point)
        multipliers = active.fit(form.gradient(point), Room(metric, None))[0]
        # An inequality without a multiplier can be left at no cost, so it rules out no direction.
        active.keep(
            conditions.is_equality
            | (multipliers * conditions.at(point).size > _DIFFERENCE**2 * scale)
        )
        multipliers *= active.mask
        gradient = form.gradient(point) + multipliers[active.mask] @ active.normals

        def along_constraints(x: Array) -> Array:
            if len(active.normals):
                x = x - root * active.least_move(metric, active.normals @ (root * x))
            return x * (root > 0)

        def hessian_times(x: Array) -> Array:
            move = root * x
            half_of_room = 0.5 / np.max(np.abs(move) / np.maximum(room, _FREE**2))
            length = min(_DIFFERENCE * math.sqrt(form.n), half_of_room)
            moved = self._with_best_theta(point.moved_to(point.w + length * move))
            change = form.gradient(moved) + conditions.combination(moved, multipliers) - gradient
            return along_constraints(root * change * (form.n / (length * scale)))

        start = along_constraints(np.random.default_rng(0).standard_normal(form.n))
        if start @ start < _FREE:  # the constraints leave no direction
            return None
        vector = _lanczos(
            hessian_times, start / np.linalg.norm(start), 2 if form.n <= _FEW_ROWS else 1
        )
        return None if vector is None else root * vector * math.sqrt(form.n)


def _lanczos(product: Callable[[Array], Array], start: Array, effort: int) -> Array | None:
    """A unit vector along which a symmetric operator is negative, if a few steps find one."""
    basis, diagonal, beside = [start.astype(np.float32)], list[float](), list[float]()
    while True:
        image = product(basis[-1].astype(float))
        if not np.isfinite(image).all():
            raise SolverFailure("Lanczos", "check of curvature", "a product is not finite")
        diagonal.append(float(image @ basis[-1]))
        for vector in basis:
            image -= (image @ vector) * vector
        values, vectors = eigh_tridiagonal(diagonal, beside)
        noise, rest = 10 * _DIFFERENCE * max(values[-1], 1.0), float(np.linalg.norm(image))
        if values[0] < -noise:
            return vectors[:, 0] @ np.array(basis)
        settled = len(basis) >= effort * _FEWEST and values[0] > rest * abs(vectors[-1, 0])
        if settled or len(basis) >= effort * _MOST or rest < noise / math.sqrt(len(start)):
            return None
        basis.append((image / rest).astype(np.float32))
        beside.append(rest)
