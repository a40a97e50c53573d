"""What the loop minimises, and the points that it visits."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import cvxpy as cp
import numpy as np

from ..programs._balance import Balance
from ..programs._design import Array
from ..programs._limits import Limits
from ..programs._regression import Coefficients, Regression
from ..programs._steps import Extra
from ..solvers._base import StepSolver


@dataclass(frozen=True)
class Point:
    w: Array
    moments: Array
    coefficients: Coefficients | None = None
    losses: Array | None = None
    #: What the steps that led here reported; see ``StepSolution``.
    prices: dict[str, float] = field(default_factory=dict)
    pull: Array | None = None
    guarded: Array = field(default_factory=lambda: np.empty(0, dtype=int))
    memo: dict[str, dict[str, float]] = field(default_factory=dict, init=False)


@dataclass(frozen=True)
class Task:
    """Minimise the weighted loss, if there is one, plus the penalties, within the bounds.

    The joint fit, the penalised forms, the least dispersed weights and the least imbalanced ones
    differ only in their ``limits`` and in whether they have a ``regression``.
    """

    balance: Balance
    limits: Limits
    regression: Regression | None
    extra: Extra | None
    weight_solver: StepSolver
    beta_solver: StepSolver

    def weights_only(self, limits: Limits) -> Task:
        return replace(self, limits=limits, regression=None)

    def point(self, w: Array) -> Point:
        return Point(w, self.balance.moments(w))

    def terms(self, point: Point) -> dict[str, float]:
        """Each term's value, by role."""
        if "terms" not in point.memo:
            point.memo["terms"] = {
                "balance": self.balance.value(point.moments),
                "dispersion": float(point.w @ point.w) / len(point.w),
                "mean": float(point.moments[self.balance.total_at] - 1) ** 2,
                **(point.coefficients.terms if point.coefficients else {}),
            }
        return point.memo["terms"]

    def objective(self, point: Point) -> float:
        loss = 0.0 if point.losses is None else float(point.w @ point.losses) / len(point.w)
        return loss + self.limits.penalty(self.terms(point))

    def meets_extra(self, w: Array) -> bool:
        """Whether w meets the user's own constraints."""
        if self.extra is None:
            return True
        return all(excess(constraint) <= 1e-7 for constraint in self.extra(cp.Constant(w)))

    @property
    def compile_time(self) -> float:
        return sum(solver.compile_time for solver in {self.weight_solver, self.beta_solver})


def excess(constraint: cp.Constraint) -> float:
    """A constraint's violation at the variables' values, relative to the size of its sides."""
    size = max(float(np.max(np.abs(side.value))) for side in constraint.args)
    # Against a side of 0 there is nothing to be relative to.
    if any(not np.any(side.value) for side in constraint.args):
        size = max(size, 1.0)
    return float(np.max(constraint.violation())) / size
