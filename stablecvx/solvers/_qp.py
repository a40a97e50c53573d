"""Solvers that take no quadratic constraints.

Each of a step's cones moves into the objective, weighted by its multiplier. Its tangent plane stays
behind as a linear constraint, whose dual value is the next multiplier. That is Newton's method on
the multipliers, and it ends at the optimum of the step itself, in two or three QPs from a warm
start.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.problems.problem import SolverStats

from ..common import Array
from ..errors import SolverFailure
from ..steps import (
    BetaProblem,
    Cone,
    Point,
    StepProblem,
    Task,
    WeightProblem,
    quote,
    read_dual,
    substitute,
    summands,
)
from ._conic import ConicSolver
from ._newton import exactly, newton, record_newton

_MOST_QPS = 60
#: A slack cone's multiplier falls by this factor from one QP to the next, down to the least one.
#: Meanwhile it keeps the QP strictly convex.
_FADE, _LEAST_MULTIPLIER = 10, 1e-6
#: Near the axis of a cone, its curvature is taken as that at this fraction of the radius.
_NEAR_AXIS = 0.1


class _Tangent:
    """The second-order model of ``‖factor * x‖ + ‖drift‖² <= radius`` at the present values.

    The whole constraint is divided by ``size``.
    """

    def __init__(
        self, cone: Cone, variables: list[cp.Variable], factor: float, size: float
    ) -> None:
        self.cone, self.variables, self.factor, self.size = cone, variables, factor / size, size
        self.multiplier = self.found = 0.0
        self.normals = [cp.Parameter(variable.size) for variable in variables]
        self.slopes = [cp.Parameter(variable.size) for variable in variables]
        self.curvatures = [cp.Parameter(nonneg=True) for _ in variables]
        self.reach = cp.Parameter()
        self.plane = sum(a @ x for a, x in zip(self.normals, variables)) <= self.reach
        self.objective = sum(
            curvature * cp.sum_squares(x) + slope @ x
            for curvature, slope, x in zip(self.curvatures, self.slopes, variables)
        )

    @property
    def radius(self) -> float:
        return float(self.cone.radius.value) / self.size

    def centre(self) -> None:
        self.points = [np.array(variable.value) for variable in self.variables]
        length = self.factor * float(np.linalg.norm(self.points[0]))
        normals = [self.factor**2 * self.points[0] / max(length, 1e-300)]
        curvatures = [self.factor**2 / (2 * max(length, _NEAR_AXIS * self.radius)), 1.0]
        self.reach.value = self.radius + sum(drift @ drift for drift in self.points[1:])
        normals += [2 * drift for drift in self.points[1:]]
        for index, point in enumerate(self.points):
            self.normals[index].value = normals[index]
            self.curvatures[index].value = self.multiplier * curvatures[index]
            self.slopes[index].value = -2 * self.multiplier * curvatures[index] * point

    def update(self) -> tuple[float, float]:
        """Take the new multiplier. Returns the cone's violation and the Lagrangian's error."""
        (x, *drifts), radius = (variable.value for variable in self.variables), self.radius
        used, self.found = self.multiplier, max(read_dual(self.plane), 0.0)
        value = self.factor * np.linalg.norm(x)
        moved = self.factor * np.linalg.norm(x - self.points[0]) / radius
        for drift, before in zip(drifts, self.points[1:]):
            value += drift @ drift
            moved += np.linalg.norm(drift - before) / math.sqrt(radius)
        self.multiplier = max(self.found, used / _FADE, _LEAST_MULTIPLIER)
        return float(value / radius - 1), float(abs(self.found - used) * moved * radius)


class _Sequence:
    """The QP that stands for a step. It shares the step's expressions and parameters."""

    def __init__(self, step: StepProblem, solver: str) -> None:
        self.step, self.tangents = step, {}
        # A first-order solver's tolerances are absolute, so it gets weights that average 1.
        self._W = step.task.W if isinstance(step, WeightProblem) else None
        self._unit = step.task.unit if isinstance(step, WeightProblem) else 1.0
        self._w = cp.Variable(self._W.size, nonneg=True) if self._W is not None else None
        self._stand_ins: list[tuple[cp.Variable, Any]] = []
        self.copies = {k: self._scaled(c) for k, c in step.bounds.items() if k not in step.cones}
        for name, constraint in self.copies.items():
            if not cp.Problem(cp.Minimize(0), [constraint]).is_qp():
                raise ValueError(
                    f"{solver} takes only linear constraints and bounds on 2-norms, and {name}, "
                    f"{quote(step.bounds[name])}, is neither. Use a conic solver such as CLARABEL."
                )
        self.tangents = {name: self._tangent(cone) for name, cone in step.cones.items()}
        # On a re-solve CVXPY sends OSQP only the bound vectors that changed. Given new upper bounds
        # alone, OSQP finds equalities crossed by rounding and ignores the update. An equality
        # whose right-hand side always changes makes both vectors go together.
        self._toggle = cp.Parameter(value=0.0)
        constraints = [
            *self.copies.values(),
            *(variable == self._scaled(meaning) for variable, meaning in self._stand_ins),
            *(tangent.plane for tangent in self.tangents.values()),
            cp.Variable() == self._toggle,
        ]
        objective = self._scaled(step.objective.expr)
        objective += sum(tangent.objective for tangent in self.tangents.values())
        self.problem = StepProblem(objective, dict(enumerate(constraints)))  # type: ignore[arg-type]
        self.problem.kind = step.kind
        if not self.problem.is_qp():
            raise ValueError(
                f"{solver} cannot take the objective {quote(step.objective.expr)}, which is not "
                "quadratic. Use a conic solver such as CLARABEL."
            )

    def _scaled(self, root: Any) -> Any:
        def replacement(node: Any) -> Any:
            if isinstance(node, cp.quad_over_lin) and node.args[0] is self._W:
                return self._unit**2 * node.copy([self._w, node.args[1]])
            return self._unit * self._w if node is self._W else None

        return substitute(root, replacement)

    def _tangent(self, cone: Cone) -> _Tangent:
        (factor, vector), *more = summands(cone.vector)
        if vector is self._W and not more:
            factor = abs(factor) * self._unit
            return _Tangent(cone, [self._w], factor, factor * math.sqrt(vector.size))
        parts = [cone.vector] if cone.drift is None else [cone.vector, cone.drift]
        variables = [cp.Variable(part.size) for part in parts]
        self._stand_ins += zip(variables, parts)
        return _Tangent(cone, variables, 1.0, 1.0)

    def begin(self) -> None:
        if isinstance(self.step, WeightProblem):
            self._W.value, self._w.value = self.step.step.centre, self.step.step.centre / self._unit
        for variable, meaning in self._stand_ins:
            variable.value = np.zeros(variable.size) if meaning.value is None else meaning.value
        for tangent in self.tangents.values():
            tangent.multiplier = tangent.multiplier or self.step.magnitude / tangent.radius

    def prepare(self) -> None:
        for tangent in self.tangents.values():
            tangent.centre()
        self._toggle.value = (self._toggle.value + 1e-15) % 1e-9

    def settled(self, accuracy: float) -> bool:
        tangents = self.tangents.values()
        errors = [tangent.update() for tangent in tangents]
        force = max([self.step.magnitude, *(each.found * each.radius for each in tangents)])
        # An error e in the multipliers times the move costs only about e² in the objective.
        most = force * min(1000 * accuracy, math.sqrt(accuracy))
        return all(violation <= 10 * accuracy and error <= most for violation, error in errors)

    def finish(self, statistics: SolverStats) -> None:
        duals: dict[str, Array | float] = {k: read_dual(copy) for k, copy in self.copies.items()}
        for name, tangent in self.tangents.items():
            duals[name] = tangent.found / tangent.size * tangent.cone.rate
        if self._w is not None:
            self._W.save_value(self._unit * self._w.value)
        self.step.record(self.problem.status, duals, statistics)


class QPSolver(ConicSolver):
    def __init__(self, name: str, accuracy: float, options: Mapping[str, Any]) -> None:
        super().__init__(name, accuracy, options)
        self._sequences: dict[int, _Sequence] = {}

    @staticmethod
    def _by_models(task: Task) -> bool:
        """Whether the β-step is better solved by Newton's method than as a QP with n rows."""
        assert task.coefficients is not None
        loss = task.coefficients.loss
        return loss.smooth and (loss.quadratic or not loss.stated.with_weights_fixed()[0].is_qpwa())

    def coefficients(self, task: Task, point: Point) -> Point:
        if not self._by_models(task):
            return super().coefficients(task, point)
        return newton(task, newton(task, point, self.minimise), exactly(self.minimise))

    def solve(self, problem: StepProblem) -> None:
        if (
            isinstance(problem, BetaProblem)
            and self._by_models(problem.task)
            and not problem.edited
        ):
            record_newton(problem, self, self.for_coefficients)
        else:
            super().solve(problem)

    def _run(self, problem: StepProblem, accuracy: float) -> None:
        if id(problem) not in self._sequences:
            self._sequences[id(problem)] = _Sequence(problem, self.name)
        sequence, before = self._sequences[id(problem)], self.iterations
        sequence.begin()
        for _ in range(_MOST_QPS):
            sequence.prepare()
            super()._run(sequence.problem, accuracy)
            if sequence.settled(accuracy):
                sequence.finish(SolverStats(self.name, num_iters=self.iterations - before))
                return
        for tangent in sequence.tangents.values():
            tangent.multiplier = 0.0
        status = f"the multipliers did not settle in {_MOST_QPS} QPs"
        raise SolverFailure(self.name, problem.kind, status)
