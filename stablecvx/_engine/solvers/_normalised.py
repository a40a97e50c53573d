"""A step in unknowns of order 1, which is what solvers' absolute tolerances suit."""

from __future__ import annotations

import math
from typing import Any

import cvxpy as cp

from ..._common import dense
from ..autodiff import substitute, summands
from ..boundary import Pnorm, Sum, read_dual, set_value
from ..steps import (
    BetaProblem,
    StepProblem,
    WeightProblem,
    normalised,
    normalised_constraint,
    stand_ins,
)


class UnitWeights:
    """The substitution of ``w`` for a step's W. Its results share the step's parameters.

    A norm of the weights becomes one of ``w``. Their sum becomes the step's moment for it.
    """

    def __init__(self, step: WeightProblem) -> None:
        self._step, self.W, self.unit = step, step.form.space.W, step.form.space.unit
        self._units = self.unit * (1.0 if step.counted is None else step.form.counts.mass**0.5)
        self.w = cp.Variable(step.form.n, nonneg=True)

    def factor(self, vector: Any) -> float | None:
        """c, if the vector has the norm of ``c * w``."""
        if (counted := self._step.counted) is not None:
            return math.sqrt(counted.factor) if vector is counted.inner else None
        (factor, node), *more = summands(vector)
        return abs(factor) * self.unit if node is self.W and not more else None

    def of(self, root: Any) -> Any:
        def replacement(node: Any) -> Any:
            is_squared = isinstance(node, cp.quad_over_lin)
            is_norm = is_squared or (isinstance(node, Pnorm) and node.p == 2)
            if is_norm and (factor := self.factor(node.args[0])):
                return factor ** (1 + is_squared) * node.copy([self.w, *node.args[1:]])
            if isinstance(node, Sum) and node.args[0] is self.W:
                return self._step.total
            return cp.multiply(self._units, self.w) if node is self.W else None

        return substitute(root, replacement)

    def begin(self) -> None:
        centre = self.unit * self._step.step.centre
        set_value(self.W, centre)  # the moments follow W
        self.w.value = centre / self._units

    def finish(self) -> None:
        set_value(self.W, self._units * self.w.value)


class Normalised:
    """Any step, with each variable, each atom's argument and each constraint of order 1.

    ``"auto"`` and the certificate use this, so that their results do not depend on the units. The
    objective is a ``fraction`` of the size that suits a solver.
    """

    def __init__(self, step: StepProblem, fraction: float = 1.0) -> None:
        self._step, scales, factor = step, step.form.scales, fraction * self.factor_for(step)
        self._new = stand_ins(scales)
        pairs = {
            name: normalised_constraint(scales, x, self._new) for name, x in step.named.items()
        }
        for name, cone in step.cones.items() if isinstance(step, BetaProblem) else ():
            length = normalised(scales, cp.norm(cone.vector), self._new) / cone.radius.value
            pairs[name] = length <= 1, cone.rate / cone.radius.value  # its square is harder
        self._rates = {name: rate / factor for name, (_, rate) in pairs.items()}
        objective = factor * normalised(scales, step.objective.expr, self._new)
        self.problem = StepProblem(objective, {name: pair[0] for name, pair in pairs.items()})
        self.problem.kind, self.problem.magnitude = step.kind, fraction * step.magnitude

    @staticmethod
    def factor_for(step: StepProblem) -> float:
        """The power of ten that brings the objective nearest to the size that suits a solver."""
        return 10.0 ** round(math.log10(step.magnitude / (step.scale * step.objective_factor)))

    def begin(self) -> StepProblem:
        if isinstance(self._step, WeightProblem):
            space = self._step.form.space
            set_value(space.W, space.to_user(self._step.step.centre))  # the moments follow W
        return self.problem

    def finish(self) -> None:
        used = {variable.id for variable in self._step.variables()}
        for variable, stand_in in zip(self._step.form.scales.variables, self._new):
            if variable.id in used:
                set_value(variable, dense(stand_in.value))
        duals = {name: read_dual(x, self._rates[name]) for name, x in self.problem.named.items()}
        self._step.record(self.problem.status, duals, self.problem.solver_stats)
