"""The alternating loop, and its plain round: a weight step, a projection and a β-step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np

from ..._common import Array
from ...errors import SolverFailure
from ..form import NEARLY_FEASIBLE, Form, Point
from ..kkt import project
from ..solvers import Solvers
from ..steps import Solver, StepSolver, WeightStep, refuse_separable
from ._monitor import MAX_ITER, REACHED, SADDLE, STALLED, Descent, Judge, Monitor

#: A round that fails is tried this often, each time with the proximal weight multiplied by this.
_ATTEMPTS, _PROXIMAL_GROWTH = 6, 4.0
#: κ = 1 covers the worst case. Every answer is checked anyway, and a smaller κ saves rounds.
_FIRST_PROXIMAL, _LEAST_PROXIMAL = 0.125, 1e-5
#: A step whose answer cannot be projected is taken again from there, this much more precisely.
_RELINEARISATIONS, _MORE_PRECISE = 4, 30.0
#: As a last resort, a step is halved up to this many times.
_HALVINGS = 12
INFEASIBLE_ANSWER = "its answer breaks the printed constraints"

#: Called after each round with the point and its residual; returns True to stop.
Watcher = Callable[[Point, float], bool | None]


class Rounds(Protocol):
    form: Form
    solver: Solver

    def take(self, point: Point, precision: float) -> Point | None:
        """The next feasible point, or None if there is no better one."""


def descend(
    rounds: Rounds,
    point: Point,
    tol: float,
    max_iter: int,
    watch: Watcher | None,
    judge: Judge | None = None,
) -> Descent:
    """Go on from a feasible point. If there is a ``judge``, only its verdict ends the descent."""
    monitor = Monitor(rounds.form, tol, judge, patient=not isinstance(rounds.solver, StepSolver))
    while True:
        residual = monitor.measure(point)
        if watch is not None and watch(point, residual):
            return monitor.end(point, REACHED)
        if (lower := monitor.lower_nearby(point)) is not None:
            if monitor.rounds >= max_iter or monitor.patient:
                return monitor.end(point, SADDLE)
            point = lower
            continue
        if residual <= tol or monitor.rounds >= max_iter or monitor.stalled:
            return monitor.end(point, STALLED if monitor.stalled else MAX_ITER)
        try:
            better = rounds.take(point, monitor.precision())
        except SolverFailure as failure:
            if rounds.solver.options and not rounds.solver.succeeded:
                raise  # with these options it cannot solve any step
            return monitor.end(point, str(failure), failure)
        if better is None:
            return monitor.end(point, STALLED)
        point = better


class PlainRounds(Rounds):
    """Only a round that does not raise the objective is kept."""

    def __init__(self, form: Form, solvers: Solvers, proximal: float = _FIRST_PROXIMAL) -> None:
        self.form, self.solvers, self.solver = form, solvers, solvers.weights
        #: κ in the step's constraint. It grows when a round fails, and shrinks when one succeeds.
        self.proximal = proximal

    def take(self, point: Point, precision: float) -> Point | None:
        failures, first = [], self.proximal
        for attempt in range(_ATTEMPTS):
            try:
                moved = self.beta_step(self.weight_step(point, precision), precision)
            except SolverFailure as failure:
                failures.append(failure)
            else:
                if self.improves(moved, point):
                    self.proximal = self.proximal if attempt else max(first / 2, _LEAST_PROXIMAL)
                    return moved
            self.proximal = max(self.proximal * _PROXIMAL_GROWTH, _FIRST_PROXIMAL)
            precision = 0.0 if attempt else precision / 100
        self.proximal = first  # it was not the cause, and a huge one would spoil the next round
        if shortened := self._shortened(point):
            return self.beta_step(shortened)
        if len(failures) == _ATTEMPTS:
            raise failures[0]
        # A rough step may end just outside the constraints, where no exact point is as low.
        exact = project(self.form, fresh := point.at(point.W))
        return None if exact is None or exact is fresh else self.beta_step(exact)

    def _shortened(self, point: Point) -> Point | None:
        """A lower point part of the way along the step.

        The drift cannot shorten a step where a term has no curvature yet, as before a hinge.
        """
        if not self.form.non_convex:
            return None
        step = WeightStep.around(self.form, point, None, self.proximal)
        try:
            move = self.solvers.weights.weights(step).x - point.W
        except SolverFailure:
            return None
        goal = self.form.objective(point) - self.form.noise(point)
        for size in 0.5 ** np.arange(1, _HALVINGS):
            moved = project(self.form, point.at(point.W + size * move), (step.kept, step.minima))
            if moved and self.form.objective(moved) < goal:
                return moved
        return None

    def weight_step(
        self, point: Point, precision: float = 0.0, guess: dict[str, Array] | None = None
    ) -> Point:
        """The step from the point, linearised there or at a ``guess`` of the answer's moments."""
        for _ in range(_RELINEARISATIONS if guess is None else 1):
            step = WeightStep.around(self.form, point, guess, self.proximal)
            found = self.solvers.weights.weights(step, precision)
            point = point.at(found.x, dict(found.moments), found.multipliers)
            floors = step.kept, step.minima
            if projected := project(
                self.form, point, floors, precision, self.solver.work.count_correction
            ):
                return projected
            precision /= _MORE_PRECISE
        raise SolverFailure(self.solver.name, "weight step", INFEASIBLE_ANSWER)

    def beta_step(self, point: Point, precision: float = 0.0) -> Point:
        if self.form.coefficients is not None:
            point = self.solvers.coefficients.coefficients(self.form, point, precision)
            refuse_separable(self.form, point)
            if not self.form.coefficients.excess(point.theta) <= NEARLY_FEASIBLE:
                raise SolverFailure(self.solvers.coefficients.name, "beta step", INFEASIBLE_ANSWER)
        return point

    def improves(self, moved: Point, point: Point) -> bool:
        """Whether the objective has not risen by more than its rounding error."""
        return self.form.objective(moved) <= self.form.objective(point) + self.form.noise(point)
