"""A weight step in weights that average 1, which is what solvers' absolute tolerances suit."""

from __future__ import annotations

import math
from typing import Any

import cvxpy as cp
from cvxpy.atoms.affine.sum import Sum

from ..autodiff import substitute, summands
from ..steps import StepProblem, WeightProblem, read_dual


class UnitWeights:
    """The substitution of ``w`` for a step's W. Its results share the step's parameters.

    A norm of the weights becomes one of ``w / divisor``. Their sum becomes ``total``, if given.
    """

    def __init__(self, step: WeightProblem, divisor: float = 1.0, total: Any = None) -> None:
        self._step, self.W, self.unit = step, step.split.W, step.split.unit
        self._units = self.unit * (1.0 if step.counted is None else step.split.counts.mass**0.5)
        self.w, self._divisor, self._total = cp.Variable(step.split.n, nonneg=True), divisor, total

    def factor(self, vector: Any) -> float | None:
        """c, if the vector has the norm of ``c * w``."""
        if (counted := self._step.counted) is not None:
            return math.sqrt(counted.factor) * self.unit if vector is counted.inner else None
        (factor, node), *more = summands(vector)
        return abs(factor) * self.unit if node is self.W and not more else None

    def of(self, root: Any) -> Any:
        vector = self.w if self._divisor == 1 else self.w / self._divisor

        def replacement(node: Any) -> Any:
            squared = isinstance(node, cp.quad_over_lin)
            norm = squared or (isinstance(node, cp.Pnorm) and node.p == 2)
            if norm and (factor := self.factor(node.args[0])):
                return (factor * self._divisor) ** (1 + squared) * node.copy(
                    [vector, *node.args[1:]]
                )
            if self._total is not None and isinstance(node, Sum) and node.args[0] is self.W:
                return self._total
            return cp.multiply(self._units, self.w) if node is self.W else None

        return substitute(root, replacement)

    def begin(self) -> None:
        centre = self._step.step.centre
        self.W.value, self.w.value = centre, centre / self._units  # the moments follow W

    def finish(self) -> None:
        self.W.save_value(self._units * self.w.value)


class Rescaled:
    """The whole step in those weights, for a conic solver."""

    def __init__(self, step: WeightProblem) -> None:
        self._step, self._weights = step, UnitWeights(step, math.sqrt(step.split.n))
        constraints = {name: self._weights.of(each) for name, each in step.named.items()}
        self.problem = StepProblem(self._weights.of(step.objective.expr), constraints)
        self.problem.kind = step.kind

    def begin(self) -> StepProblem:
        self._weights.begin()
        return self.problem

    def finish(self) -> None:
        """Write the solved problem's answer to the step."""
        self._weights.finish()
        duals = {name: read_dual(each) for name, each in self.problem.named.items()}
        self._step.record(self.problem.status, duals, self.problem.solver_stats)
