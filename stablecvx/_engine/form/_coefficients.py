"""The second block: all the variables but the weights, with their loss and their constraints."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from ..._common import Array
from ..autodiff import flatten, unflatten
from ..losses import Ball, Expansion, Loss
from ._scales import Scales

#: Newton's models are dense under general constraints, so they suit only this many unknowns.
_MOST_CONSTRAINED = 300
#: A β this close to the surface of a ball, relatively, is meant to be on it.
_ON_BALL = 1e-7


@dataclass(frozen=True, eq=False)
class Coefficients:
    """As one vector θ, the ``variables`` are any intercept and then β.

    A problem in the weights alone has a block with no variables.
    """

    variables: tuple[cp.Variable, ...]
    n_intercepts: int
    loss: Loss
    #: Whether the DCP rules show that the loss is never negative.
    nonnegative: bool
    scales: Scales
    #: The bounds and the penalties on ‖β‖₁ and on ‖β‖₂².
    l1: Ball = Ball()
    l2: Ball = Ball()
    #: All of the block's constraints, and those of them that are not one of the two balls.
    constraints: Mapping[str, cp.Constraint] = field(default_factory=dict)
    others: Mapping[str, cp.Constraint] = field(default_factory=dict)

    @cached_property
    def size(self) -> int:
        return sum(variable.size for variable in self.variables)

    @property
    def suits_newton(self) -> bool:
        """Whether Newton's method can take the β-step, and is quicker than a conic solver."""
        most = min(self.scales.variables[0].size, _MOST_CONSTRAINED)
        is_curved = self.loss.smooth and self.loss.flat is None
        return is_curved and not (self.others and self.size > most)

    @property
    def needs_scales(self) -> bool:
        """Whether the β-step depends on the typical sizes of the unknowns."""
        return bool(self.others) or not self.suits_newton or self.loss.hessian is None

    @property
    def held_at_zero(self) -> bool:
        return self.l1.bound == 0 or self.l2.bound == 0

    def expand(self, w: Array, theta: Array, damping: float = 0.0) -> Expansion:
        return self.loss.expand(w, theta, self.scales.differences, damping)

    def penalty(self, theta: Array) -> float:
        if not (self.l1.penalty or self.l2.penalty):
            return 0.0
        beta = theta[self.n_intercepts :]
        return float(self.l1.penalty * np.abs(beta).sum() + self.l2.penalty * (beta @ beta))

    def excess(self, theta: Array) -> float:
        """The largest violation of the constraints other than the balls."""
        values: Any = [None, *unflatten(theta, self.variables)] if self.others else []
        return self.scales.excess(self.others.values(), values)

    def beyond_balls(self, beta: Array) -> float:
        """How far β is outside the two balls, relatively. It is negative inside them."""
        if self.held_at_zero:
            return math.inf if beta.any() else 0.0
        return max(np.abs(beta).sum() / self.l1.bound, math.sqrt(beta @ beta / self.l2.bound)) - 1

    def onto_balls(self, beta: Array) -> Array:
        """Remove a solver's last error: a β outside a ball, or barely inside, goes onto it."""
        ratio = 1 + self.beyond_balls(beta)
        return beta / ratio if ratio > 1 - _ON_BALL * (not self.others) else beta

    def cleaned(self, theta: Array) -> Array:
        """The same for all of θ."""
        intercept, beta = np.split(theta, [self.n_intercepts])
        return np.concatenate([intercept, self.onto_balls(beta)])

    @cached_property
    def variation(self) -> float:
        """How much the loss varies with θ; infinite if that is unknown."""
        if not self.size:
            return math.inf
        uniform = self.loss.space.counts.uniform()
        losses = [self.loss.at(flatten(x[1:])).value(uniform) for x in self.scales.samples]
        changes = np.abs(np.diff(list(filter(math.isfinite, losses))))
        return float(np.median(changes)) if changes.size else math.inf

    def loss_at_zero(self, w: Array) -> float:
        return self.loss.at(np.zeros(self.size)).value(w)

    @cached_property
    def null_loss(self) -> float:
        """The loss at θ = 0 and uniform weights, or 0 if that is not finite."""
        loss = self.loss_at_zero(self.loss.space.counts.uniform())
        return loss if math.isfinite(loss) else 0.0
