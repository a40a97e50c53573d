"""Solvers that take no quadratic constraints.

Each ball moves into the objective, weighted by its multiplier. Its tangent plane stays behind as
a linear constraint, whose dual value is the next multiplier. That is Newton's method on the
multipliers, and it ends at the optimum of the step itself, in two or three QPs from a warm start.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from ..errors import SolverFailure
from ._generic import ConicSolver
from ._models import Ball, Model, scalar_dual

_MOST_QPS = 60


class _Tangent:
    """The second-order model of one ball at its variables' current values."""

    def __init__(self, ball: Ball) -> None:
        self.ball, self.multiplier = ball, 0.0
        self.variables = [ball.x] if ball.drift is None else [ball.x, ball.drift]
        self.normals = [cp.Parameter(variable.size) for variable in self.variables]
        self.pulls = [cp.Parameter(variable.size) for variable in self.variables]
        self.stiffness = [cp.Parameter(nonneg=True) for _ in self.variables]
        self.reach = cp.Parameter()
        self.plane = sum(a @ x for a, x in zip(self.normals, self.variables)) <= self.reach
        self.objective = sum(
            stiffness * cp.sum_squares(x) + pull @ x
            for stiffness, pull, x in zip(self.stiffness, self.pulls, self.variables)
        )

    def centre(self) -> None:
        ball = self.ball
        self.points = [np.array(variable.value) for variable in self.variables]
        length = ball.shrink * float(np.linalg.norm(self.points[0]))
        normals = [ball.shrink**2 * self.points[0] / max(length, 1e-300)]
        curvatures = [ball.shrink**2 / (2 * max(length, 0.1 * ball.radius)), 1.0]
        self.reach.value = ball.radius
        if ball.drift is not None:
            normals.append(2 * self.points[1])
            self.reach.value += self.points[1] @ self.points[1]
        for index, point in enumerate(self.points):
            self.normals[index].value = normals[index]
            self.stiffness[index].value = self.multiplier * curvatures[index]
            self.pulls[index].value = -2 * self.multiplier * curvatures[index] * point

    def update(self) -> tuple[float, float]:
        """Take the new multiplier. Returns the ball's violation and the Lagrangian's error."""
        ball, used, found = self.ball, self.multiplier, max(scalar_dual(self.plane), 0.0)
        value = ball.shrink * np.linalg.norm(ball.x.value)
        moved = ball.shrink * np.linalg.norm(ball.x.value - self.points[0]) / ball.radius
        if ball.drift is not None:
            value += ball.drift.value @ ball.drift.value
            moved += np.linalg.norm(ball.drift.value - self.points[1]) / np.sqrt(ball.radius)
        # A slack ball's weight fades gradually, and meanwhile keeps the QP strictly convex.
        self.found, self.multiplier = found, max(found, used / 10, 1e-6)
        return float(value / ball.radius - 1), float(abs(found - used) * moved * ball.radius)


class QPSolver(ConicSolver):
    def __init__(self, name: str, accuracy: float, options: Mapping[str, Any]) -> None:
        super().__init__(name, accuracy, options)
        # On a re-solve CVXPY sends OSQP only the bound vectors that changed. Given new upper bounds
        # alone, OSQP finds equalities crossed by rounding and ignores the update. An equality
        # whose right-hand side always changes makes both vectors go together.
        self._toggle = cp.Parameter(value=0.0)

    def _compile(self, model: Model) -> tuple[cp.Problem, dict[str, _Tangent], Model]:
        tangents = {role: _Tangent(ball) for role, ball in model.balls.items()}
        constraints = [
            *model.linear,
            cp.Variable() == self._toggle,
            *(bound for role, bound in model.bounds.items() if role not in tangents),
            *(tangent.plane for tangent in tangents.values()),
        ]
        objective = model.objective + sum(tangent.objective for tangent in tangents.values())
        problem = cp.Problem(cp.Minimize(objective), constraints)
        if not problem.is_qp():
            raise ValueError(
                f"{self.name} takes only linear constraints, and those given are not. "
                "Use a conic solver such as CLARABEL."
            )
        return problem, tangents, model

    def _solve(
        self, kind: str, compiled: tuple[cp.Problem, dict[str, _Tangent], Model], accuracy: float
    ) -> dict[str, float]:
        problem, tangents, model = compiled
        for tangent in tangents.values():
            tangent.multiplier = tangent.multiplier or model.magnitude / tangent.ball.radius
        for _ in range(_MOST_QPS):
            for tangent in tangents.values():
                tangent.centre()
            self._toggle.value = (self._toggle.value + 1e-15) % 1e-9
            self._run(kind, problem, accuracy)
            errors = [tangent.update() for tangent in tangents.values()]
            force = max([model.magnitude, *(t.found * t.ball.radius for t in tangents.values())])
            if all(
                violation <= 10 * accuracy and error <= force * min(1000 * accuracy, accuracy**0.5)
                for violation, error in errors
            ):
                return {role: tangent.found for role, tangent in tangents.items()}
        for tangent in tangents.values():
            tangent.multiplier = 0.0
        raise SolverFailure(self.name, kind, f"the multipliers did not settle in {_MOST_QPS} QPs")
