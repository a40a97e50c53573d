"""Rounds that start from an extrapolated θ and linearisation point, which saves most of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from ..common import Array
from ..errors import SolverFailure
from ..solvers import with_theta
from ..steps import Point, WeightStep
from ._anderson import Anderson
from ._polish import polish
from ._rounds import Rounds

#: A linearisation point may differ from the present one by this factor in any denominator.
_TRUSTED_RATIO = 2.0
#: Where steps are cheap beside the checks, a round takes up to this many. Its last is the one that
#: starts within this factor of the goal.
_MOST_STEPS, _LAST_STEP = 12, 2.0
#: The others may be this much rougher, up to the second number.
_ROUGHER, _ROUGHEST = 4.0, 1e-2


class Pace(NamedTuple):
    """A point's residual, the one to aim for, and how precise a step from any residual must be."""

    residual: float
    goal: float
    precision: Callable[[float], float]


class Accelerated:
    """Wraps plain rounds. If an extrapolated round does not pay, it takes the plain one.

    The state is one vector: the moments of each non-convex term, and θ if the loss is smooth.
    """

    def __init__(self, plain: Rounds, start: Point) -> None:
        self._plain, self._task, self._model = plain, plain.task, start.model
        self._terms = [term for _, term in self._task.non_convex]
        self._ends = [0, *accumulate(len(start.moments(term)) for term in self._terms), None]
        self._size = math.sqrt(2 * self._task.scale(start))
        self._past, self._resting = Anderson(self._image), False

    def _pack(self, point: Point) -> Array:
        theta: Any = [] if self._model is None else point.theta
        return np.concatenate([*(point.moments(term) for term in self._terms), theta])

    def _split(self, state: Array) -> list[Array]:
        return [state[start:end] for start, end in pairwise(self._ends)]

    def _image(self, change: Array) -> Array:
        *moments, theta = self._split(change)
        parts = [term.nonlinear(part) for term, part in zip(self._terms, moments)]
        return np.concatenate(
            [*parts, self._model.image(theta) / self._size if self._model else []]
        )

    def take(self, point: Point, pace: Pace) -> Point | None:
        if self._past.swinging:
            self._plain.steady()
        source = None if self._resting else self._past.propose()
        better = None if source is None else self._extrapolated(point, source, pace)
        self._resting = source is not None and better is None
        if self._resting:
            self._past.clear()
        if better is None and (better := self._plain.take(point, pace.precision(pace.residual))):
            self._record(self._pack(point), better)
        return better

    def _record(self, source: Array, output: Point) -> None:
        if source.size:
            self._past.record(source, self._pack(output))

    def _extrapolated(self, point: Point, state: Array, pace: Pace) -> Point | None:
        """One or more steps from extrapolated states. Only the last is polished."""
        plain, start, residual = self._plain, point, pace.residual
        rate, merit = residual / (self._past.residual or 1.0), self._task.objective(point)
        last = None
        for left in reversed(range(_MOST_STEPS if plain.solvers.weights.cheap else 1)):
            final = not left or residual < _LAST_STEP * pace.goal
            precision = (
                pace.precision(residual)
                if final
                else min(pace.precision(residual) * _ROUGHER, _ROUGHEST)
            )
            if (taken := self._step(point, state, precision)) is None:
                break
            moved, lower, lagrangian = taken
            if final:
                last = state, moved, lower, precision
                break
            moved = plain.beta_step(moved, precision)
            if self._task.objective(moved) + lagrangian > merit + self._task.noise(moved):
                break
            last, merit = (None, moved, lower, precision), self._task.objective(moved) + lagrangian
            self._record(state, moved)
            point, residual, state = moved, rate * self._past.residual, self._past.propose()
            if self._past.swinging:
                plain.steady()
        if last is None:
            return None
        state, moved, lower, precision = last
        if (polished := polish(self._task, moved, lower, precision)) is None:
            return None
        if not plain.improves(moved := plain.beta_step(polished, precision), start):
            return None
        if state is not None:
            self._record(state, moved)
        elif point is not start and left and residual >= _LAST_STEP * pace.goal:
            self._past.clear()
        return moved

    def _step(
        self, point: Point, state: Array, precision: float
    ) -> tuple[Point, Any, float] | None:
        """Its answer, its lower bounds, and what its errors in the constraints are worth."""
        *moments, theta = self._split(state)
        for term, guess in zip(self._terms, moments):
            ratios = term.denominators(guess) / term.denominators(point.moments(term))
            trusted = np.all((ratios > 1 / _TRUSTED_RATIO) & (ratios < _TRUSTED_RATIO))
            if not (trusted and math.isfinite(term.value(guess))):
                return None
        ahead = point if self._model is None else with_theta(self._task, point, theta)
        if not math.isfinite(self._task.objective(ahead)):
            return None
        centres = {limit.name: guess for (limit, _), guess in zip(self._task.non_convex, moments)}
        step = WeightStep.around(self._task, ahead, centres, self._plain.proximal)
        try:
            found = self._plain.solvers.weights.weights(step, precision)
        except SolverFailure:
            return None  # a step around a guess may well be infeasible
        # The extrapolated θ may be infeasible, so the β-step starts from the last one.
        moved = point.at(found.x, dict(found.moments), multipliers=found.multipliers)
        worth = found.equalities + sum(
            found.multipliers.get(limit.name, 0.0) * (moved.value(limit.term) - limit.bound)
            for limit in self._task.limits
            if limit.bounded and not limit.exact
        )
        return moved, step.lower, worth
