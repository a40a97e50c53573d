"""The β-step, which is what is left when W is fixed; Newton's model of it; and a convex whole."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from ..._common import Array
from ..autodiff import flatten
from ..boundary import Node, read_dual
from ..form import Coefficients, Form, Point, unused_name
from ..losses import Model
from ._normalising import normalised_constraint
from ._problem import Cone, Equilibration, StepProblem
from ._weight_step import StepSolution

#: A solver's tolerance on the objective is absolute near 0, and its error in β is the square root
#: of that. So the objective is stretched to this size.
_MAGNITUDE = 100.0
#: The curvature, relative to a column's own, that holds β still where the data do not fix it.
_NULL_CURVATURE = 1e-9


class BetaProblem(StepProblem):
    """The program's own objective and constraints, with parameters in place of the weights.

    Given Newton's ``model`` of the loss, it minimises that in place of the loss.
    """

    kind = "beta step"
    magnitude = _MAGNITUDE

    def __init__(self, form: Form, w: Array, model: Model | None = None) -> None:
        if not form.coefficients.size:
            raise ValueError(
                "The problem has no variables but the weights, so it has no beta step."
            )
        self.form, self.block, block = form, form.coefficients, form.coefficients
        loss, beta = block.loss, block.variables[-1]
        objective, self._fixed = (_stated(model, block), []) if model else loss.with_weights_fixed()
        self._penalties = []
        for ball, name, norm in ((block.l1, "l1", cp.norm1), (block.l2, "l2", cp.sum_squares)):
            if ball.penalty:
                self._penalties.append(
                    cp.Parameter(nonneg=True, name=f"mu_{name}", value=ball.penalty)
                )
                objective = objective + self._penalties[-1] * norm(beta)
        bounds, cones, l2 = dict(block.constraints), {}, block.l2
        if l2.bound == 0:  # a ball of radius 0 has no interior
            bounds[l2.name] = beta == 0
        elif l2.bounded:
            radius = cp.Constant(math.sqrt(l2.bound))
            cones[l2.name] = Cone(cp.vec(beta, order="F"), radius, rate=l2.rate / radius.value / 2)
        parameters = [*(parameter for parameter, _ in self._fixed), *self._penalties]
        scaling = Equilibration([(parameter, 1.0) for parameter in parameters])
        equilibrations: Any = {None: scaling} if loss.rows is not None and model is None else None
        super().__init__(objective, bounds, cones, equilibrations)
        self.load(w, form.space.total)

    def load(self, w: Array, scale: float) -> None:
        """``scale`` is the objective's order of magnitude."""
        self.w, self.scale = w, scale
        for parameter, tape in self._fixed:
            parameter.value = parameter.project(tape.value([self.form.space.to_user(w)]))
        if self.equilibrations:
            self.equilibrations[None].factor = self.magnitude / scale
        self.loaded = [(parameter, parameter.value) for parameter in self.parameters()]

    def answer(self) -> StepSolution:
        """θ, and the dual value of each constraint as the program states it."""
        used = {variable.id for variable in self.variables()}
        values = (x.value if x.id in used else np.zeros(x.shape) for x in self.block.variables)
        duals = {name: read_dual(constraint) for name, constraint in self.named.items()}
        return StepSolution(flatten(values).astype(float), duals)


def _stated(model: Model, block: Coefficients) -> Node:
    """The change in the loss that a model foretells, in the program's own variables."""
    move = cp.hstack([cp.vec(x, order="F") for x in block.variables]) - model.theta
    rows = np.vstack([model.root, math.sqrt(_NULL_CURVATURE) * model.null])
    rows = np.vstack([model.intercept_row, np.pad(rows, [(0, 0), (block.n_intercepts, 0)])])
    target = np.r_[model.intercept_target, model.target, np.zeros(len(model.null))]
    return cp.sum_squares(rows @ move) / 2 + (target @ rows) @ move


class WholeProblem(StepProblem):
    """A problem that is convex in all its variables together. ``scale`` is its objective's size."""

    kind = "convex problem"
    magnitude = _MAGNITUDE

    def __init__(self, form: Form, scale: float) -> None:
        self.form, self.scale, self.loaded = form, scale, []
        super().__init__(form.scales.objective, form.constraints)

    def answer(self) -> Point:
        """With the dual value of each constraint, as the program states it."""
        form, duals = self.form, {name: read_dual(each) for name, each in self.named.items()}
        point = form.point_at([variable.value for variable in form.variables])
        return form.on_total(
            replace(point.moved_to(np.clip(point.w, *form.box)), multipliers=duals)
        )


class ModelProblem(StepProblem):
    """A `Model` under the block's constraints. Its size does not depend on n.

    The unknown z is the change in β, in coordinates in which the model is well conditioned.
    """

    kind = "beta step"
    magnitude = _MAGNITUDE

    def __init__(self, block: Coefficients, model: Model, scale: float) -> None:
        self.block, size = block, len(model.centre)
        # β is `unit * b`, with b of order 1. Under other constraints each entry has its own unit.
        # It moves furthest in the flattest direction, as where columns are nearly dependent.
        flattest = np.linalg.svd(model.root, compute_uv=False).min(initial=model.scale.min())
        typical = min(math.sqrt(scale) / flattest, self._largest_length(scale))
        common = max(typical, float(np.abs(model.centre).max()))
        self._unit: Any = block.scales.of_theta()[-size:] if block.others else common
        self._z, self._b = z, b = cp.Variable(size, name="z"), cp.Variable(size, name="b")
        self._change, self._centre = cp.Parameter((size, size)), cp.Parameter(size)
        self._curvature, self._slope = cp.Parameter(size, nonneg=True), cp.Parameter(size)
        self._factor_at = cp.Parameter(nonneg=True)
        objective = self._curvature @ cp.square(z) / 2 + self._slope @ z
        unit = float(np.max(self._unit))
        shares = cp.multiply(self._unit / unit, b) if block.others else b  # β over the largest unit
        if block.l1.penalty:
            objective += self._factor_at * (block.l1.penalty * unit * cp.norm1(shares))
        if block.l2.penalty:
            objective += self._factor_at * (block.l2.penalty * unit**2 * cp.sum_squares(shares))
        link = b == self._centre + self._change @ z
        bounds, cones = {unused_name("change", block.constraints): link}, {}
        self._rates: dict[str, Any] = {}
        if block.l1.bounded:
            bounds[block.l1.name] = cp.norm1(shares) <= block.l1.bound / unit
            self._rates[block.l1.name] = block.l1.rate / unit
        if block.l2.bounded:
            radius = math.sqrt(block.l2.bound)
            bounds[block.l2.name] = cp.norm(shares) <= radius / unit
            cones[block.l2.name] = Cone(shares, cp.Constant(radius / unit))
            self._rates[block.l2.name] = block.l2.rate / (2 * radius * unit)
        variables = block.variables[block.n_intercepts :]
        ends = np.cumsum([variable.size for variable in variables])
        parts = [
            cp.reshape(unit * shares[end - variable.size : end], variable.shape, order="F")
            for variable, end in zip(variables, ends)
        ]
        new = [*block.scales.variables[: 1 + block.n_intercepts], *parts]
        for name, constraint in block.others.items():
            bounds[name], self._rates[name] = normalised_constraint(block.scales, constraint, new)
        super().__init__(objective, bounds, cones)
        self.load(model, scale)

    def _largest_length(self, scale: float) -> float:
        """The length of β at which a bound or a penalty matters as much as the loss."""
        l1, l2 = self.block.l1, self.block.l2
        return min(l1.bound, math.sqrt(l2.bound), math.sqrt(scale / (l2.penalty or 1e-300)))

    def load(self, model: Model, scale: float) -> None:
        self.model, self._weight = model, self.magnitude / scale
        root = np.vstack([model.root, math.sqrt(_NULL_CURVATURE) * model.null]) / math.sqrt(scale)
        largest_length = np.minimum(
            self._largest_length(scale), self._unit if self.block.others else math.inf
        )
        metric = np.vstack([root, np.eye(len(model.centre)) / largest_length])
        change = np.linalg.inv(np.linalg.qr(metric, mode="r"))
        _, singular, rotation = np.linalg.svd(root @ change)
        self._in_beta = change = change @ rotation.T
        self._change.value = (change.T / self._unit).T
        self._centre.value = model.centre / self._unit
        self._curvature.value = self.magnitude * singular**2
        self._slope.value = self._weight * model.target @ (model.root @ change)
        self._factor_at.value = self._weight
        self._b.value = self._centre.value

    @property
    def objective_factor(self) -> float:
        return self._weight

    def answer(self) -> StepSolution:
        """β, and the dual value of each constraint as the program states it."""
        duals = {
            name: read_dual(self.named[name], rate / self._weight)
            for name, rate in self._rates.items()
        }
        return StepSolution(self.model.centre + self._in_beta @ self._z.value, duals)
