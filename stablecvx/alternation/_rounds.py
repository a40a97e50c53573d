"""One plain round: a weight step, then a β-step."""

from __future__ import annotations

from ..common import Array
from ..errors import SolverFailure
from ..solvers import Solvers, refuse_separable
from ..steps import Point, Task, WeightStep
from ._polish import polish

#: A round that fails is tried this often, each time with the proximal weight multiplied by this.
_ATTEMPTS, _PROXIMAL_GROWTH = 6, 4.0
#: κ = 1 covers the worst case. Every answer is checked anyway, and a smaller κ saves rounds.
_LEAST_PROXIMAL = 0.125
#: The κ of a bold round, which hardly holds the drift back at all.
_BOLD = 1e-5
#: A step whose answer cannot be polished is taken again from there, this much more precisely.
_RELINEARISATIONS, _MORE_PRECISE = 4, 30.0


class Rounds:
    def __init__(self, task: Task, solvers: Solvers, proximal: float = _LEAST_PROXIMAL) -> None:
        self.task, self.solvers = task, solvers
        #: κ in the step's constraint. It grows when a round fails, and then shrinks back.
        self.proximal, self._least = proximal, _LEAST_PROXIMAL

    def steady(self) -> None:
        """Keep κ higher from now on, since the rounds overshoot and swing from side to side."""
        self._least = min(2 * self._least, 1.0)
        self.proximal = max(self.proximal, self._least)

    def beta_step(self, point: Point, precision: float = 0.0) -> Point:
        if self.task.coefficients is None:
            return point
        point = self.solvers.coefficients.coefficients(self.task, point, precision)
        refuse_separable(self.task, point)
        return point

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
            step = WeightStep.around(self.task, point, moments, self.proximal)
            found = solver.weights(step, precision)
            point = point.at(found.x, dict(found.moments), multipliers=found.multipliers)
            if polished := polish(self.task, point, (step.kept, step.minima), precision):
                return polished
            precision, moments = precision / _MORE_PRECISE, None
        raise SolverFailure(solver.name, "weight step", "its answer breaks the printed constraints")

    def improves(self, moved: Point, point: Point) -> bool:
        """Whether the objective has not risen by more than its rounding error."""
        return self.task.objective(moved) <= self.task.objective(point) + self.task.noise(point)

    def settle(self, point: Point) -> Point | None:
        """The point put exactly on the constraints, or None if it is there already.

        A rough step may end 1e-8 outside them, and near a solution no exact point is as low.
        """
        exact = polish(self.task, fresh := point.at(point.W))  # its moments may be rough too
        return None if exact is None or exact is fresh else self.beta_step(exact)

    def bold(self, point: Point) -> Point | None:
        """A lower point from one round with next to no proximal term, if it finds one.

        A rare group's means stay the same as its weight shrinks, yet the shrinking counts as drift.
        Under a large multiplier, plain rounds then move that weight by a millionth at a time.
        """
        rounds = Rounds(self.task, self.solvers, _BOLD)
        try:
            moved = rounds.beta_step(rounds.weight_step(point))
        except SolverFailure:
            return None
        return None if self.improves(point, moved) else moved

    def take(self, point: Point, precision: float) -> Point | None:
        """A point that is no worse, or None if the steps find none."""
        failures, first = [], self.proximal
        for attempt in range(_ATTEMPTS):
            try:
                moved = self.beta_step(self.weight_step(point, precision), precision)
            except SolverFailure as failure:
                failures.append(failure)
            else:
                if self.improves(moved, point):
                    self.proximal = (
                        self.proximal if attempt else max(self.proximal / 2, self._least)
                    )
                    return moved
            self.proximal *= _PROXIMAL_GROWTH
            precision = 0.0 if attempt else precision / 100
        self.proximal = first  # it was not the cause, and a huge one would spoil the next round
        if len(failures) == _ATTEMPTS:
            raise failures[0]
        return None
