"""The derivative of a problem's optimal value in a parameter.

By the envelope theorem it is the Lagrangian's derivative in that parameter, with the variables and
the dual values held at the solution. For ``term <= n * parameter`` that is −n times the dual value.
"""

from __future__ import annotations

import math

import cvxpy as cp
import numpy as np

from .._common import largest_dual
from .._engine import (
    AlternationResult,
    Equality,
    Inequality,
    first_kink,
    keeping_values,
    set_value,
    swap,
)

#: The central difference is over this fraction of the parameter. It is exact for a plain bound.
_STEP = 1e-5


def has_parameter(part: cp.Problem | cp.Constraint, parameter: cp.Parameter) -> bool:
    """By identity, since ``in`` would compare with ``==``, which makes a constraint."""
    return any(parameter is each for each in part.parameters())


@np.errstate(all="ignore")
def slope_in(parameter: cp.Parameter, problem: cp.Problem, result: AlternationResult) -> float:
    """The variables must hold the result's values.

    It is NaN if the parameter is in a cone or inside a kink. The solution is often on that kink,
    where the derivative depends on a multiplier that the problem does not state.
    """
    value = np.asarray(parameter.value)

    def derivative(expression: cp.Expression) -> np.ndarray:
        marker = cp.Variable(parameter.shape)
        if first_kink(swap(expression, [parameter], [marker]), [marker]) is not None:
            return np.array(math.nan)
        step, ends = _STEP * (abs(value.item()) or 1.0), []
        with keeping_values(problem):
            for side in (1, -1):
                set_value(parameter, value + side * step)
                ends.append(expression.value)
        return (ends[0] - ends[1]) / (2 * step)

    slope = float(np.sum(derivative(problem.objective.expr)))
    # CVXPY's dual values for a maximisation are those of minimising the negative.
    sign = -1.0 if isinstance(problem.objective, cp.Maximize) else 1.0
    for name, constraint in zip(result.problem.named, problem.constraints):
        if has_parameter(constraint, parameter) and largest_dual(result.duals[name]):
            if not isinstance(constraint, Inequality | Equality):
                return math.nan
            slope += sign * float(np.sum(result.duals[name] * derivative(constraint.expr)))
    return slope
