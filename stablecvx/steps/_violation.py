"""How far a point is from meeting a constraint, by the constraint's own expressions."""

from __future__ import annotations

from collections.abc import Sequence

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality

from ..autodiff import Node, Tape
from ..common import Array

#: The largest relative violation that a certified point may have.
FEASIBILITY = 1e-6


def sides(constraint: Node, variables: Sequence[Node], values: Sequence[Array]) -> list[Array]:
    return [Tape(side, variables).value(values) for side in constraint.args]


def relative_excess(constraint: Node, found: Sequence[Array]) -> Array:
    """Each entry's violation, relative to the size of its sides. A slack entry's is negative."""
    if not isinstance(constraint, Inequality | Equality):
        size = max(1.0, *(float(np.abs(side).max()) for side in found))
        return np.ravel(constraint.copy([cp.Constant(side) for side in found]).residual) / size
    left, right = np.broadcast_arrays(*found)
    with np.errstate(invalid="ignore"):
        size = np.maximum(np.abs(left), np.abs(right))
        # Against a side of 0 there is nothing to be relative to.
        size = np.where((left == 0) | (right == 0), np.maximum(size, 1.0), size)
        gap = np.where(np.isinf(size), np.sign(left - right), (left - right) / size)
    return np.ravel(np.abs(gap) if isinstance(constraint, Equality) else gap, order="F")


def excess(constraint: Node, variables: Sequence[Node], values: Sequence[Array]) -> float:
    """The largest relative violation; infinite where the constraint is not defined."""
    worst = float(relative_excess(constraint, sides(constraint, variables, values)).max())
    return np.inf if np.isnan(worst) else worst


def violation_of(problem: cp.Problem) -> float:
    """The largest relative violation of a problem's constraints, at its variables' values."""
    variables = problem.variables()
    values = [np.asarray(variable.value) for variable in variables]
    return max([0.0, *(excess(each, variables, values) for each in problem.constraints)])
