"""Tell a minimum from a saddle, by the Lagrangian's curvature along the active constraints.

With the other variables at their best for each W, that curvature is a matrix in W alone. It is a
diagonal plus a matrix of low rank, so a few Lanczos steps find a negative eigenvalue. Each product
with it is a finite difference of the Lagrangian's gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh_tridiagonal

from ..._common import Array
from ...errors import SolverFailure
from ..form import Form, Point
from ..kkt import (
    ACTIVE,
    Conditions,
    fit_multipliers,
    has_kink,
    project,
    room_below,
    solve_normal_equations,
)
from ..solvers import tight_solver
from ..steps import WeightStep

#: A weight must have this much room, in mean weights, to take part.
_FREE = 1e-3
#: The finite differences move the weights by this much, relatively. That is their error too, so an
#: eigenvalue is negative if it is below ten times that, relative to the largest or to the scale.
_DIFFERENCE = 1e-4
#: The least and the most Lanczos steps. Small problems get twice as many.
_FEWEST, _MOST, _FEW_ROWS = 4, 12, 500
#: The moves that are tried along a direction of negative curvature, in mean weights.
_MOVES = 0.3, 0.1, 0.03, 0.01, 0.003


def leave_saddle(
    form: Form, point: Point, error_of: Callable[[Point], float] = lambda point: 0.0
) -> tuple[bool, Point | None]:
    """Whether the curvature is known not to be negative; and a lower feasible point, if it is.

    ``error_of`` measures how far a point's θ is from the best for its weights.
    """
    block = form.coefficients
    if form.convex:
        return True, None
    if has_kink(form, point):
        return False, None
    # Where the loss has a kink in θ, the weights alone are checked, which earns no verdict.
    smooth, solver = block is None or block.loss.smooth, tight_solver()
    errors: list[float] = []

    def completed(moved: Point) -> Point:
        if block and smooth:
            moved = solver.coefficients(form, moved, _DIFFERENCE)
            if not errors:  # the first answer shows whether that routine can be trusted
                errors.append(error_of(moved))
        return moved

    try:
        if (inside := _off_idle_bounds(form, point)) is not None:
            direction = _negative_direction(form, completed(inside), completed)
            if direction is not None and (lower := _along(form, point, direction, completed)):
                return False, lower
        if (direction := _negative_direction(form, point, completed)) is None:
            return smooth and max(errors, default=0.0) <= _DIFFERENCE / 10, None
        return False, _along(form, point, direction, completed)
    except SolverFailure:
        return False, None


def _off_idle_bounds(form: Form, point: Point) -> Point | None:
    """At a vertex, a weight that loses nothing by leaving its bound is moved just inside."""
    W, conditions, above = point.W, Conditions(form, point), form.room_above(point.W)
    below, near = room_below(form, W), form.counts.times(_FREE)
    inward = 1.0 * (below <= near) - (0.0 if above is None else above <= near)
    if np.count_nonzero(inward) < form.n / 2:
        return None
    active = conditions.equality | (conditions.values > -ACTIVE * conditions.size)
    normals, signed = conditions.normals(active), ~conditions.equality[active]
    tie = _FREE * form.scale(point) / form.total
    slopes = fit_multipliers(form.gradient(point), normals, signed, below, above, tie / form.n)[1]
    inward *= np.abs(slopes) <= tie
    return point.at(W + 2 * near * form.unit * inward) if inward.any() else None


def _along(
    form: Form, point: Point, direction: Array, completed: Callable[[Point], Point]
) -> Point | None:
    """A feasible point that is clearly lower, one way or the other."""
    goal = form.objective(point) - form.noise(point) - _DIFFERENCE**2 * form.scale(point)
    step = WeightStep.around(form, point)  # the move keeps to the floors that a step would
    lower = np.maximum(step.lower, point.W / 10)
    for move in (sign * size for size in _MOVES for sign in (1, -1)):
        W = np.clip(point.W + move * direction, lower, form.box[1])
        found = project(form, point.at(W), (step.kept, step.minima))
        if found and form.objective(found := completed(found)) < goal:
            return found
    return None


def _negative_direction(
    form: Form, point: Point, completed: Callable[[Point], Point]
) -> Array | None:
    """In the weights' units, with a root mean square of about one mean weight."""
    W, conditions, above = point.W, Conditions(form, point), form.room_above(point.W)
    room = room_below(form, W) if above is None else np.minimum(room_below(form, W), above)
    # In this metric, the curvature that comes from the dispersion is the same in each weight.
    free = room > form.counts.times(_FREE)
    metric = free * (W / form.unit if form.entropic else form.counts.mass)
    active = conditions.equality | (conditions.values > -ACTIVE * conditions.size)
    normals, signed = conditions.normals(active), ~conditions.equality[active]
    multipliers = fit_multipliers(form.gradient(point), normals, signed, metric, None, math.inf)[0]
    # An inequality that has no multiplier may be left without cost.
    worth = multipliers * conditions.size[active] / form.scale(point)
    holding = ~signed | (worth > _DIFFERENCE**2)
    active[active], normals, multipliers = holding, normals[holding], multipliers[holding]
    root, mean_loss = np.sqrt(metric), form.scale(point) / form.total
    level, on_each = form.gradient(point) + multipliers @ normals, np.zeros(len(active))
    on_each[active] = multipliers

    def along_constraints(x: Array) -> Array:
        if len(normals):
            x = x - root * (solve_normal_equations(normals, metric, normals @ (root * x)) @ normals)
        return x * (root > 0)

    def product(x: Array) -> Array:
        move = root * x
        inside = 0.5 / np.max(np.abs(move) / np.maximum(room, _FREE**2))
        size = min(_DIFFERENCE * math.sqrt(form.n), inside)
        moved = completed(point.at(W + size * form.unit * move))
        gradient = form.gradient(moved) + Conditions(form, moved).combination(on_each)
        return along_constraints(root * (gradient - level) / (size * mean_loss))

    start = along_constraints(np.random.default_rng(0).standard_normal(form.n))
    if start @ start < _FREE:  # the constraints leave no direction
        return None
    vector = _lanczos(product, start / np.linalg.norm(start), 1 + (form.n <= _FEW_ROWS))
    return None if vector is None else root * vector * form.unit * math.sqrt(form.n)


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
