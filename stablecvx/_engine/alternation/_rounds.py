"""One round of alternation: a weight step, a projection and a β-step.

A step's ``precision`` is the relative error that it may have. 0 asks for the solver's best.
"""

from __future__ import annotations

import numpy as np

from ..._common import Array
from ...errors import SolverFailure
from ..form import NEARLY_FEASIBLE, Form, Point
from ..kkt import project
from ..solvers import Solvers, WholeProgram
from ..steps import Solver, WeightStep, WholeSolver, refuse_separable

INFEASIBLE_ANSWER = "its answer breaks the problem's constraints"

#: A round that fails is tried this often, each time with the proximal weight multiplied by this.
#: That weight also goes back up to at least its first value.
_ATTEMPTS, _PROXIMAL_GROWTH = 6, 4.0
#: A proximal weight of 1 allows for the worst error of a linearisation. Every answer is checked
#: anyway, so the first is smaller, which saves rounds.
_FIRST_PROXIMAL, _LEAST_PROXIMAL = 0.125, 1e-5
#: A step whose answer cannot be projected is taken again from there, this much more precisely.
_RELINEARISATIONS, _MORE_PRECISE = 4, 30.0
#: As a last resort, a step is halved up to this many times.
_HALVINGS = 11


class PlainRounds:
    """A round is kept only if it does not raise the objective."""

    def __init__(self, form: Form, solvers: Solvers, proximal: float = _FIRST_PROXIMAL) -> None:
        self.form, self.solvers = form, solvers
        self.solver: Solver = solvers.weights
        #: κ in the step's constraint. It grows when a round fails, and shrinks when one succeeds.
        self.proximal = proximal

    def take(self, point: Point, precision: float) -> Point | None:
        failures, first_proximal = [], self.proximal
        for attempt in range(_ATTEMPTS):
            try:
                moved = self.beta_step(self.weight_step(point, precision), precision)
            except SolverFailure as failure:
                failures.append(failure)
            else:
                if self.improves(moved, point):
                    if attempt == 0:
                        self.proximal = max(self.proximal / 2, _LEAST_PROXIMAL)
                    return moved
            self.proximal = max(self.proximal * _PROXIMAL_GROWTH, _FIRST_PROXIMAL)
            precision = precision / 100 if attempt == 0 else 0.0

        # More caution did not help, and a huge proximal weight would freeze the next round.
        self.proximal = first_proximal
        if shortened := self._shortened_step(point):
            return self.beta_step(shortened)
        if len(failures) == _ATTEMPTS:
            raise failures[0]
        # After a rough step, the projection may have left an error of up to 1e-8. The point is then
        # lower than its exactly feasible neighbours, and every round is rejected. Projecting it
        # exactly mends that, and raises the objective only by the effect of that error.
        afresh = point.moved_to(point.w)  # without the moments that the rough step worked out
        exact = project(self.form, afresh)
        return None if exact is None or exact is afresh else self.beta_step(exact)

    def weight_step(
        self, point: Point, precision: float = 0.0, guess: dict[str, Array] | None = None
    ) -> Point:
        """The step from the point, linearised there or at a ``guess`` of the answer's moments."""
        for _ in range(_RELINEARISATIONS if guess is None else 1):
            step = WeightStep(self.form, point, guess, self.proximal)
            found = self.solvers.weights.weights(step, precision)
            multipliers = found.multipliers or point.multipliers
            point = Point(
                found.x, point.theta, point.loss, multipliers, point.metric, found.moments
            )
            if projected := project(
                self.form, point, step.lower, precision, self.solver.work.count_correction
            ):
                return projected
            precision /= _MORE_PRECISE
        raise SolverFailure(self.solver.name, "weight step", INFEASIBLE_ANSWER)

    def beta_step(self, point: Point, precision: float = 0.0) -> Point:
        block, solver = self.form.coefficients, self.solvers.coefficients
        if not block.size:
            return point
        point = solver.coefficients(self.form, point, precision)
        refuse_separable(self.form, point)
        if not block.excess(point.theta) <= NEARLY_FEASIBLE:
            raise SolverFailure(solver.name, "beta step", INFEASIBLE_ANSWER)
        return point

    def improves(self, moved: Point, point: Point) -> bool:
        """Whether the objective has not risen by more than its rounding error."""
        rise = self.form.objective(moved).value - self.form.objective(point).value
        return rise <= 0 or rise <= self.form.rounding_error(point)

    def _shortened_step(self, point: Point) -> Point | None:
        """A lower point part of the way along the weight step.

        The proximal weight multiplies a term's curvature. So it cannot shorten a step where the
        term has no curvature yet, as just before a hinge.
        """
        if not self.form.non_convex:
            return None
        step = WeightStep(self.form, point, proximal=self.proximal)
        try:
            move = self.solvers.weights.weights(step, 0.0).x - point.w
        except SolverFailure:
            return None
        goal = self.form.objective(point).value - self.form.rounding_error(point)
        for fraction in 0.5 ** np.arange(1, _HALVINGS + 1):
            moved = project(self.form, point.moved_to(point.w + fraction * move), step.lower)
            if moved and self.form.objective(moved).value < goal:
                return moved
        return None


class WholeRounds:
    """The points of a method that does not alternate. They must be feasible, but may rise."""

    def __init__(self, form: Form, method: WholeSolver, start: Point, whole: WholeProgram) -> None:
        self.form, self._points = form, method.iterates(form, start, whole)
        self.solver: Solver = method

    def take(self, point: Point, precision: float) -> Point | None:
        if (found := next(self._points, None)) is None:
            return None
        projected = project(self.form, found, count=self.solver.work.count_correction)
        if projected is None or not self.form.coefficients.excess(found.theta) <= NEARLY_FEASIBLE:
            raise SolverFailure(self.solver.name, "whole program", INFEASIBLE_ANSWER)
        return projected
