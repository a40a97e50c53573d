"""The steps as parametrised CVXPY models, compiled once and reused from round to round."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..programs._design import Array
from ..programs._steps import (
    BetaStep,
    StepSolution,
    WeightStep,
    weight_constraints,
    weight_penalties,
)


@dataclass
class Ball:
    """``||shrink * x|| + ||drift||^2 <= radius``: the one kind of non-linear constraint."""

    x: cp.Variable
    shrink: float
    radius: float
    drift: cp.Variable | None = None


class Model:
    """A convex objective, linear constraints, and by role the bounds, some of them balls."""

    objective: cp.Expression
    linear: list[cp.Constraint]
    bounds: dict[str, cp.Constraint]
    balls: dict[str, Ball]
    magnitude = 1.0  # of the objective


class WeightModel(Model):
    """The moments get a variable of their own, so the one large matrix is a constant.

    A matrix parameter of that size would compile far more slowly than it solves.
    """

    def __init__(self, step: WeightStep) -> None:
        self.balance = balance = step.linearisation.balance
        self.limits = limits = step.limits
        n, m = balance.design.n, balance.m
        self.w = w = cp.Variable(n)
        # Dividing by sqrt(n) gives the matrix rows of length near 1, and the moments then need
        # the same factor again. First-order solvers stall without this.
        self.magnitude = root = math.sqrt(n)
        scaled = cp.Variable(balance.size)
        moments = scaled / root
        self.loss, self.lower = cp.Parameter(n), cp.Parameter(n)
        self.inverse_scale, self.damping = cp.Parameter(nonneg=True), cp.Parameter(nonneg=True)
        lifted = sparse.csr_array(balance.lift(slice(None)) / root)
        self.linear = [scaled == lifted @ w, w >= self.lower]
        if len(balance.equalities):
            self.linear.append(scaled[balance.total_at + 1 :] == 0)
        self.residual = self.drift = None
        self.objective = self.loss @ w
        if m:
            count = balance.mean_row
            self.slopes, self.offset = cp.Parameter((count, 4)), cp.Parameter(count)
            rows = self.offset + sum(
                cp.multiply(self.slopes[:, c], moments[balance.columns[:count, c]])
                for c in range(4)
            )
            self.residual, self.drift = cp.Variable(m), cp.Variable(count - m)
            self.link = rows[:m] == self.residual
            self.linear += [self.link, rows[m:] == self.drift]
            if step.damping:
                self.objective += self.damping * cp.sum_squares(self.drift)
        for penalty in weight_penalties(limits, w, self.residual):
            self.objective += self.inverse_scale * penalty
        if step.extra is not None:
            self.linear += step.extra(w)
        mean = moments[balance.total_at]
        self.bounds = weight_constraints(limits, w, mean, self.residual, self.drift)
        self.balls = {}
        if m and 0 < limits.balance.bound < math.inf:
            radius = math.sqrt(limits.balance.bound)
            self.balls["balance"] = Ball(self.residual, 1.0, radius, self.drift)
        if limits.dispersion.bounded:
            self.balls["dispersion"] = Ball(w, 1 / root, math.sqrt(limits.dispersion.bound))

    def serves(self, step: WeightStep) -> bool:
        return step.linearisation.balance is self.balance and step.limits == self.limits

    def load(self, step: WeightStep) -> None:
        balance, linearisation, n = self.balance, step.linearisation, self.w.size
        # An objective of order sqrt(n) keeps the multipliers and the weights of like size.
        self.factor = self.magnitude / step.scale
        self.loss.value = np.zeros(n) if step.loss is None else step.loss * (self.factor / n)
        self.lower.value, self.w.value = step.lower, step.centre
        self.inverse_scale.value, self.damping.value = self.factor, step.damping * self.factor
        if self.residual is not None and self.drift is not None:
            self.slopes.value = linearisation.coefficients[: balance.mean_row]
            self.offset.value = linearisation.offset[: balance.mean_row]
            rows = linearisation.at(balance.moments(step.centre))
            self.residual.value, self.drift.value = rows[balance.residuals], rows[balance.drifts]

    def solution(self, multipliers: dict[str, float]) -> StepSolution:
        prices = {
            role: multiplier / self.factor / (2 * math.sqrt(self.limits[role].bound))
            for role, multiplier in multipliers.items()
        }
        pull = self.link.dual_value / self.factor if self.balance.m else None
        fixed = self.limits.mean.bound == 0
        mean_pull = scalar_dual(self.bounds["mean"]) / self.factor if fixed else 0.0
        return StepSolution(np.maximum(self.w.value, self.lower.value), prices, pull, mean_pull)


class BetaModel(Model):
    """In the scaled change ``z = (beta - centre) / unit``, with p unknowns whatever n is."""

    magnitude = 100.0

    def __init__(self, step: BetaStep) -> None:
        self.limits = limits = step.limits
        p = len(step.centre)
        self.z = z = cp.Variable(p)
        self.root, self.gradient = cp.Parameter((p, p)), cp.Parameter(p)
        self.unit, self.centre = cp.Parameter(p), cp.Parameter(p)
        self.inverse_scale = cp.Parameter(nonneg=True)
        # beta = size * b, with b of order 1.
        self.size = size = _typical_size(step)
        self.b = b = cp.Variable(p)
        self.linear = [b == self.centre + cp.multiply(self.unit, z)]
        self.objective = self.gradient @ z + cp.sum_squares(self.root @ z) / 2
        self.bounds, self.balls = {}, {}
        if limits.l1.penalty:
            self.objective += self.inverse_scale * (limits.l1.penalty * size * cp.norm1(b))
        if limits.l2.penalty:
            self.objective += self.inverse_scale * (limits.l2.penalty * size**2 * cp.sum_squares(b))
        if limits.l1.bounded:
            self.bounds["l1"] = cp.norm1(b) <= limits.l1.bound / size
        if limits.l2.bounded:
            self.balls["l2"] = Ball(b, 1.0, math.sqrt(limits.l2.bound) / size)
            self.bounds["l2"] = cp.norm(b) <= self.balls["l2"].radius
        if step.extra is not None:
            self.linear += step.extra(size * b)

    def serves(self, step: BetaStep) -> bool:
        return step.limits == self.limits

    def load(self, step: BetaStep) -> None:
        self.step, self.units = step, _units(step)
        hessian = step.hessian * np.outer(self.units, self.units)
        # Near the optimum this objective is near 0, where a solver's tolerance is absolute. It is
        # stretched, as the error in beta is only the square root of that in the objective.
        reach = max(hessian.max(), np.abs(step.gradient * self.units).max())
        self.scale = min(step.scale, reach or step.scale) / self.magnitude
        hessian /= self.scale
        values, vectors = np.linalg.eigh(hessian)
        # The floor holds beta still along directions that the data do not determine.
        self.root.value = np.sqrt(np.maximum(values, 1e-9 * self.magnitude))[:, None] * vectors.T
        self.gradient.value = step.gradient * self.units / self.scale
        self.unit.value = self.units / self.size
        self.b.value = self.centre.value = step.centre / self.size
        self.inverse_scale.value = 1 / self.scale

    def solution(self, multipliers: dict[str, float]) -> StepSolution:
        step = self.step
        prices = {role: value * self.scale / self.size for role, value in multipliers.items()}
        if "l2" in prices:
            prices["l2"] /= 2 * math.sqrt(self.limits.l2.bound)
        return StepSolution(step.centre + self.units * self.z.value, prices)


def scalar_dual(constraint: cp.Constraint) -> float:
    return float(np.ravel(constraint.dual_value)[0])


def _units(step: BetaStep) -> Array:
    """For each coefficient, a change that matters: to the loss, or to a bound."""
    curvature = max(float(np.max(step.hessian.diagonal() / step.column_scale**2)), 1e-290)
    units = math.sqrt(step.scale / curvature) / step.column_scale
    l1, l2 = step.limits.l1, step.limits.l2
    reach = min(l1.bound, math.sqrt(l2.bound))
    if l2.penalty:
        reach = min(reach, math.sqrt(step.scale / l2.penalty))
    return np.minimum(units, reach)


def _typical_size(step: BetaStep) -> float:
    return max(float(_units(step).max()), float(np.abs(step.centre).max()))
