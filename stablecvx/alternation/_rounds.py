"""One plain round: a weight step, a projection onto the constraints, and a β-step."""

from __future__ import annotations

from ..common import Array
from ..errors import SolverFailure
from ..solvers import Solvers
from ..steps import Point, Split, WeightStep, refuse_separable
from ._projection import project

#: A round that fails is tried this often, each time with the proximal weight multiplied by this.
_ATTEMPTS, _PROXIMAL_GROWTH = 6, 4.0
#: κ = 1 covers the worst case. Every answer is checked anyway, and a smaller κ saves rounds.
_FIRST_PROXIMAL, _LEAST_PROXIMAL = 0.125, 1e-5
#: A step whose answer cannot be projected is taken again from there, this much more precisely.
_RELINEARISATIONS, _MORE_PRECISE = 4, 30.0


class Rounds:
    def __init__(self, split: Split, solvers: Solvers, proximal: float = _FIRST_PROXIMAL) -> None:
        self.split, self.solvers = split, solvers
        #: κ in the step's constraint. It grows when a round fails, and shrinks when one succeeds.
        self.proximal = proximal

    def take(self, point: Point, precision: float) -> Point | None:
        """A feasible point that is no worse, or None if the steps find none."""
        failures, first = [], self.proximal
        for attempt in range(_ATTEMPTS):
            try:
                moved = self.beta_step(self.weight_step(point, precision), precision)
            except SolverFailure as failure:
                failures.append(failure)
            else:
                if self.improves(moved, point):
                    if not attempt:
                        self.proximal = max(self.proximal / 2, _LEAST_PROXIMAL)
                    return moved
            self.proximal = max(self.proximal * _PROXIMAL_GROWTH, _FIRST_PROXIMAL)
            precision = 0.0 if attempt else precision / 100
        self.proximal = first  # it was not the cause, and a huge one would spoil the next round
        if len(failures) == _ATTEMPTS:
            raise failures[0]
        return None

    def weight_step(
        self,
        point: Point,
        precision: float = 0.0,
        moments: dict[str, Array] | None = None,
        attempts: int = _RELINEARISATIONS,
    ) -> Point:
        """The step from the point, linearised there or at ``moments``. The answer is feasible."""
        solver = self.solvers.weights
        for _ in range(attempts):
            step = WeightStep.around(self.split, point, moments, self.proximal)
            found = solver.weights(step, precision)
            point = point.at(found.x, dict(found.moments), multipliers=found.multipliers)
            if projected := project(self.split, point, (step.kept, step.minima), precision):
                return projected
            precision, moments = precision / _MORE_PRECISE, None
        raise SolverFailure(solver.name, "weight step", "its answer breaks the printed constraints")

    def beta_step(self, point: Point, precision: float = 0.0) -> Point:
        if self.split.coefficients is None:
            return point
        point = self.solvers.coefficients.coefficients(self.split, point, precision)
        refuse_separable(self.split, point)
        return point

    def improves(self, moved: Point, point: Point) -> bool:
        """Whether the objective has not risen by more than its rounding error."""
        return self.split.objective(moved) <= self.split.objective(point) + self.split.noise(point)

    def settle(self, point: Point) -> Point | None:
        """The point put exactly on the constraints, or None if it is there already.

        A rough step may end 1e-8 outside them, and near a solution no exact point is as low.
        """
        exact = project(self.split, fresh := point.at(point.W))  # its moments may be rough too
        return None if exact is None or exact is fresh else self.beta_step(exact)
