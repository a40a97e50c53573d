"""Solvers that take no quadratic constraints.

Each of a step's cones moves into the objective, weighted by its multiplier. Its tangent plane stays
behind as a linear constraint, whose dual value is the next multiplier. That is Newton's method on
the multipliers, and it ends at the optimum of the step itself, in two or three QPs from a warm
start.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from ...errors import SolverFailure, UnsupportedError
from ..autodiff import affine_map, quote
from ..boundary import SolverStats, read_dual, variable_ids
from ..form import Form
from ..steps import Cone, StepProblem, WeightProblem, record_link_duals
from ._conic import ConicSolver
from ._normalised import UnitWeights
from ._profiles import Profile
from ._tangent import Secant, Tangent

_MOST_QPS = 60
#: A QP that takes more iterations than this is a sign that the step's feasible set is narrow.
_MANY_ITERATIONS = 600
#: A plane is left out only while its cone's multiplier is this many times the objective's size.
_NARROW = 10.0
#: That multiplier is corrected once the other cones' violations are this fraction of its own.
_INNER = 0.01


class _Sequence:
    """The QP that stands for a step. It shares the step's expressions and parameters."""

    def __init__(self, step: StepProblem, solver: str) -> None:
        self.step, self.tangents = step, {}
        weights = UnitWeights(step) if isinstance(step, WeightProblem) else None
        self._weights, self._w = weights, weights and weights.w
        self._stand_ins: list[tuple[cp.Variable, Any]] = []
        kept = {name: each for name, each in step.named.items() if name not in step.cones}
        self._row_factors = {name: self._row_factor(each) for name, each in kept.items()}
        self.copies = {
            name: self._scaled(each if factor == 1 else each.copy([factor * x for x in each.args]))
            for (name, each), factor in zip(kept.items(), self._row_factors.values())
        }
        for name, constraint in self.copies.items():
            if not cp.Problem(cp.Minimize(0), [constraint]).is_qp():
                raise UnsupportedError(
                    f"{solver} takes only linear constraints and bounds on 2-norms, and {name} "
                    "is neither. Use a conic solver such as CLARABEL."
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
            raise UnsupportedError(
                f"{solver} cannot take the objective {quote(step.objective.expr)}, which is not "
                "quadratic. Use a conic solver such as CLARABEL."
            )

    def _row_factor(self, constraint: cp.Constraint) -> float:
        """What gives the longest row of a linear constraint on the weights a length of 1."""
        left = constraint.args[0]
        left = left.args[0] if isinstance(left, cp.abs) else left
        left = left if left.variables() else constraint.args[-1]
        if self._weights is None or not left.is_affine():
            return 1.0
        if variable_ids(left) != {(W := self._weights.W).id}:
            return 1.0
        longest = math.sqrt((affine_map(left, W)[0] ** 2).sum(axis=1).max())
        return 1 / (self._weights.unit * longest) if longest else 1.0

    def _scaled(self, root: Any) -> Any:
        return self._weights.of(root) if self._weights else root

    def _tangent(self, cone: Cone) -> Tangent:
        if self._weights and (factor := self._weights.factor(cone.vector)):
            return Tangent(cone, [self._w], factor, factor * math.sqrt(cone.vector.size))
        parts = [cone.vector] if cone.drift is None else [cone.vector, cone.drift]
        variables = [cp.Variable(part.size) for part in parts]
        self._stand_ins += zip(variables, parts)
        return Tangent(cone, variables, 1.0, 1.0)

    def begin(self) -> None:
        if self._weights:
            self._weights.begin()
        for variable, meaning in self._stand_ins:
            variable.value = np.zeros(variable.size) if meaning.value is None else meaning.value
        for tangent in self.tangents.values():
            tangent.multiplier = tangent.multiplier or self.step.magnitude / tangent.radius
            if tangent.secant is not None:
                tangent.secant.last = None

    def prepare(self) -> None:
        for tangent in self.tangents.values():
            tangent.centre()
        self._toggle.value = (self._toggle.value + 1e-15) % 1e-9

    def settled(self, accuracy: float) -> bool:
        """Update the multipliers after a QP, and say whether its answer is the step's."""
        tangents = self.tangents.values()
        planes = [tangent for tangent in tangents if tangent.secant is None]
        errors = [tangent.update() for tangent in planes]
        force = max([self.step.magnitude, *(each.found * each.radius for each in tangents)])
        # An error e in the multipliers times the move costs only about e² in the objective.
        most = force * min(1000 * accuracy, math.sqrt(accuracy))
        done = all(violation <= 10 * accuracy and error <= most for violation, error in errors)
        slow = (self.problem.solver_stats.num_iters or 0) > _MANY_ITERATIONS
        for tangent in filter(lambda each: each.variables[0] is self._w, tangents):
            narrow = tangent.multiplier * tangent.radius > _NARROW * self.step.magnitude
            if tangent.secant is None:
                if narrow and len(planes) > 1 and slow:
                    tangent.secant = Secant()
                continue
            tangent.found, violation = tangent.multiplier, tangent.violation()
            if abs(violation) <= 10 * accuracy:
                continue
            if done or all(abs(other) <= _INNER * abs(violation) for other, _ in errors):
                change = tangent.secant.next(tangent.multiplier, violation) / tangent.multiplier
                for each in tangents:
                    each.multiplier *= change
            tangent.secant, done = tangent.secant if narrow else None, False
        return done

    def finish(self, statistics: SolverStats) -> None:
        duals = {k: read_dual(copy, self._row_factors[k]) for k, copy in self.copies.items()}
        for name, tangent in self.tangents.items():
            duals[name] = tangent.found / tangent.size * tangent.cone.rate
        if self._weights:
            self._weights.finish()
        self.step.record(self.problem.status, duals, statistics)


class QPSolver(ConicSolver):
    def __init__(
        self, name: str, profile: Profile, accuracy: float, options: Mapping[str, Any]
    ) -> None:
        super().__init__(name, profile, accuracy, options)
        self._sequences: dict[int, _Sequence] = {}
        #: Called before each QP is solved, with its step, the QP, and the constant that it omits.
        self.watcher: Callable[[StepProblem, StepProblem, float], None] | None = None

    def _by_models(self, form: Form) -> bool:
        """A quadratic loss is its own model, which is smaller than a QP with n rows."""
        return form.coefficients.loss.quadratic or super()._by_models(form)

    def solve(self, problem: StepProblem) -> None:
        super().solve(problem)
        if isinstance(problem, WeightProblem):  # the QPs take the total from the moments
            record_link_duals(problem)

    def _solve_equilibrated(self, problem: StepProblem, accuracy: float) -> None:
        if id(problem) not in self._sequences:
            self._sequences[id(problem)] = _Sequence(problem, self.name)
        sequence, before = self._sequences[id(problem)], self.work.iterations
        sequence.begin()
        for _ in range(_MOST_QPS):
            sequence.prepare()
            if self.watcher is not None:
                constant = -sum(tangent.at_centre for tangent in sequence.tangents.values())
                self.watcher(problem, sequence.problem, constant)
            self.work.qps += 1
            self._run(sequence.problem, accuracy)
            if sequence.settled(accuracy):
                sequence.finish(SolverStats(self.name, num_iters=self.work.iterations - before))
                return
        for tangent in sequence.tangents.values():
            tangent.multiplier, tangent.secant = 0.0, None
        status = f"the multipliers did not settle in {_MOST_QPS} QPs"
        raise SolverFailure(self.name, problem.kind, status)
