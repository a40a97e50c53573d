"""The two convex steps as plain data, and the CVXPY problems that state them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from ._balance import Linearisation
from ._design import Array
from ._limits import Limits

#: The user's own constraints on one block, as a function of that block.
Extra = Callable[[cp.Expression], list[cp.Constraint]]


@dataclass(frozen=True)
class WeightStep:
    """With r the linearised residual and d the drift, over w that averages about 1:

    minimise    mean(loss * w) + penalties + damping * ||d||^2
    subject to  ||r|| + ||d||^2 <= sqrt(balance bound),  the other bounds,  w >= lower

    A balance bound of 0 leaves that cone no interior. It becomes r = 0, and then, as under a
    balance penalty, ``damping`` takes over the drift's job.
    """

    loss: Array | None
    limits: Limits
    linearisation: Linearisation
    centre: Array
    guarded: Array
    minima: Array
    scale: float  # the objective's order of magnitude
    damping: float = 0.0
    extra: Extra | None = None

    @property
    def lower(self) -> Array:
        lower = np.zeros(len(self.centre))
        lower[self.guarded] = self.minima
        return lower


@dataclass(frozen=True)
class BetaStep:
    """Minimise ``gradient @ e + e @ hessian @ e / 2 + penalties``, with ``e = beta - centre``.

    It is subject to the bounds on beta. The intercept has been minimised out.
    """

    hessian: Array
    gradient: Array
    centre: Array
    limits: Limits
    column_scale: Array
    scale: float
    extra: Extra | None = None


@dataclass(frozen=True)
class StepSolution:
    """A step's minimiser, and by role the rate at which a looser bound lowers its optimum."""

    x: Array
    prices: dict[str, float] = field(default_factory=dict)
    pull: Array | None = None  # the multipliers of the linearised residual
    mean_pull: float = 0.0  # the multiplier of mean(w)
    moments: Array | None = None  # of x, where the solver has them anyway
    lower_bound: float = -math.inf  # on the optimum, by weak duality


def weight_penalties(
    limits: Limits, w: cp.Expression, residual: cp.Expression | None
) -> list[cp.Expression]:
    terms = []
    if limits.dispersion.penalty:
        terms.append(limits.dispersion.penalty / w.size * cp.sum_squares(w))
    if limits.mean.penalty:
        terms.append(limits.mean.penalty * cp.square(cp.mean(w) - 1))
    if limits.balance.penalty and residual is not None:
        terms.append(limits.balance.penalty * cp.sum_squares(residual))
    return terms


def weight_constraints(
    limits: Limits, w: cp.Expression, mean: Any, residual: Any, drift: Any
) -> dict[str, cp.Constraint]:
    """The step's bounds by role. Each is the square root of its printed form."""
    constraints = {}
    if residual is not None and limits.balance.bound == 0:
        constraints["balance"] = residual == 0
    elif residual is not None and limits.balance.bounded:
        radius = math.sqrt(limits.balance.bound)
        constraints["balance"] = cp.norm(residual) + cp.sum_squares(drift) <= radius
    if limits.dispersion.bounded:
        root_mean_square = cp.norm(w / math.sqrt(w.size))
        constraints["dispersion"] = root_mean_square <= math.sqrt(limits.dispersion.bound)
    if limits.mean.bound == 0:
        constraints["mean"] = mean == 1
    elif limits.mean.bounded:
        constraints["mean"] = cp.abs(mean - 1) <= math.sqrt(limits.mean.bound)
    return constraints


class StepProblem(cp.Problem):
    """A ``cvxpy.Problem`` that remembers its structure, so that DUAL can solve it too.

    ``given`` holds the weights of a beta-step, or the ``WeightStep`` of a weight step.
    """

    def __init__(
        self,
        objective: cp.Minimize,
        bounds: dict[str, cp.Constraint],
        others: list[cp.Constraint],
        program: Any,
        given: WeightStep | Array,
    ) -> None:
        super().__init__(objective, [*bounds.values(), *others])
        self.bounds, self.program, self.given = bounds, program, given
