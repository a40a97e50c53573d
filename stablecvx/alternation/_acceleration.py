"""Rounds that start from an extrapolated θ and linearisation point, which saves most of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from ..common import Array
from ..errors import SolverFailure
from ..solvers import with_theta
from ..steps import Point, WeightStep
from ._anderson import Anderson
from ._polish import Floors, polish
from ._rounds import Rounds

#: A linearisation point may differ from the present one by this factor in any denominator.
_TRUSTED_RATIO = 2.0
#: Where steps are cheap beside the checks, a round takes up to this many. Its last is the one that
#: starts within this factor of the goal.
_MOST_STEPS, _LAST_STEP = 12, 2.0
#: The others may be this much rougher, up to the second number.
_ROUGHER, _ROUGHEST = 4.0, 1e-2
#: A bold round is tried after this many rounds in which the residual has not halved.
_CREEPING = 12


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
        self._mark, self._since = math.inf, 0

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
        if self._creeping(pace.residual) and (leap := self._plain.bold(point)):
            self._past.clear()
            return leap
        source, better = None if self._resting else self._proposal(), None
        if source is not None:
            with suppress(SolverFailure):  # of a β-step, under weights that are not feasible
                better = self._extrapolated(point, source, pace)
        self._resting = source is not None and better is None
        if self._resting:
            self._past.clear()
        if better is None and (better := self._plain.take(point, pace.precision(pace.residual))):
            self._record(self._pack(point), better)
        return better

    def _creeping(self, residual: float) -> bool:
        self._since += 1
        if residual < self._mark / 2:
            self._mark, self._since = residual, 0
        return bool(self._terms) and self._since > 0 and self._since % _CREEPING == 0

    def _proposal(self) -> Array | None:
        if self._past.swinging:
            self._plain.steady()
        return self._past.propose()

    def _record(self, source: Array, output: Point) -> None:
        if source.size:
            self._past.record(source, self._pack(output))

    def _extrapolated(self, point: Point, state: Array | None, pace: Pace) -> Point | None:
        """One or more steps from extrapolated states. Only the last is polished.

        Until then the Lagrangian stands in for the objective, and the length of a step foretells
        the residual.
        """
        plain, task, start, residual = self._plain, self._task, point, pace.residual
        rate, merit = residual / (self._past.residual or 1.0), task.objective(point)
        floors, precision = None, 0.0
        for left in reversed(range(_MOST_STEPS if plain.solvers.weights.cheap else 1)):
            final, asked = not left or residual < _LAST_STEP * pace.goal, pace.precision(residual)
            asked = asked if final else min(_ROUGHER * asked, _ROUGHEST)
            if state is None or (taken := self._step(point, state, asked)) is None:
                break
            moved, least, worth = taken
            if final:
                better = self._finished(moved, least, asked, start)
                if better is not None:
                    self._record(state, better)
                return better
            moved = plain.beta_step(moved, asked)
            if not task.objective(moved) + worth <= merit + task.noise(moved):
                break
            point, floors, precision, merit = moved, least, asked, task.objective(moved) + worth
            self._record(state, point)
            residual, state = rate * self._past.residual, self._proposal()
        self._past.clear()
        return None if point is start else self._finished(point, floors, precision, start)

    def _finished(
        self, point: Point, floors: Floors | None, precision: float, start: Point
    ) -> Point | None:
        if (polished := polish(self._task, point, floors, precision)) is None:
            return None
        moved = self._plain.beta_step(polished, precision)
        return moved if self._plain.improves(moved, start) else None

    def _step(
        self, point: Point, state: Array, precision: float
    ) -> tuple[Point, Floors, float] | None:
        """Its answer, the rows that it kept, and what its errors in the constraints are worth."""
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
        return moved, (step.kept, step.minima), worth
