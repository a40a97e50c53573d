"""A weight step in weights that average 1, for a solver that cannot rescale it well itself."""

from __future__ import annotations

from typing import Any

import cvxpy as cp

from ..steps import StepProblem, WeightProblem, read_dual, substitute


class Rescaled:
    """``problem`` shares the step's expressions and parameters, so it too is compiled once."""

    def __init__(self, step: WeightProblem) -> None:
        self._step, self._w = step, cp.Variable(step.task.n, nonneg=True)
        self._units = step.task.unit * (1.0 if step.counted is None else step.task.counts.mass**0.5)
        constraints = {name: self._in_w(each) for name, each in step.named.items()}
        self.problem = StepProblem(self._in_w(step.objective.expr), constraints)
        self.problem.kind = step.kind

    def _in_w(self, root: Any) -> Any:
        task, root_n = self._step.task, self._step.task.n**0.5

        counted = self._step.counted
        plain, factor = (task.W, 1.0) if counted is None else (counted.inner, counted.factor**0.5)
        length = factor * root_n * task.unit

        def replacement(node: Any) -> Any:
            if isinstance(node, cp.quad_over_lin) and node.args[0] is plain:
                return length**2 * node.copy([self._w / root_n, node.args[1]])
            if isinstance(node, cp.Pnorm) and node.args[0] is plain:
                return length * node.copy([self._w / root_n])
            return cp.multiply(self._units, self._w) if node is task.W else None

        return substitute(root, replacement)

    def begin(self) -> StepProblem:
        self._step.task.W.value = self._step.step.centre  # the moments take their value from W
        return self.problem

    def finish(self) -> None:
        """Write the solved problem's answer to the step."""
        self._step.task.W.save_value(self._units * self._w.value)
        duals = {name: read_dual(each) for name, each in self.problem.named.items()}
        self._step.record(self.problem.status, duals, self.problem.solver_stats)
