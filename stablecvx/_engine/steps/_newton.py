"""The β-step for any smooth loss: Newton's method, over models whose size does not depend on n."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from ..._common import SUM_ERROR, Array
from ..boundary import SolverStats, set_value
from ..form import NEARLY_FEASIBLE, STEP_TOL, Coefficients, Form, Multipliers, Objective, Point
from ..kkt import within_balls
from ..losses import Expansion, Metric, Model, solve_within_balls, step_on_sphere
from ._solver import Solver
from ._weight_step import StepSolution

#: Minimises a model within the block's constraints, given the objective's order of magnitude.
ModelSolver = Callable[[Coefficients, Model, float], StepSolution]

_MOST_MODELS, _MOST_HALVINGS = 200, 60
#: After a full step that gains less than this fraction, the next would gain about its square.
_SETTLED = 1e-7
#: The damping is divided by this after each full step.
_DAMPING_FACTOR = 10.0
#: Weights below this are an interior-point solver's zeros.
_NO_WEIGHT = 1e-6
#: The loss has no minimum if it is below the first fraction of its value at θ = 0, and doubling θ
#: still removes the second fraction of it.
_VANISHING, _FALLS = 1e-4, 0.1


class Minimum(NamedTuple):
    """Of Newton's model. The ``metric`` is the model's Hessian, as a measure of changes in θ."""

    theta: Array
    multipliers: Multipliers
    metric: Metric


def newton(
    form: Form,
    point: Point,
    precision: float = 0.0,
    general: ModelSolver | None = None,
    direct: bool = True,
    count: Callable[[], None] = lambda: None,
) -> Point:
    """The point with the best θ for its weights. Any θ that it has must be within the two balls.

    Each iteration minimises a quadratic *model* of the loss, and calls ``count``. If ``direct``,
    our own method does that where it can. The ``general`` solver takes any other model.
    """
    block = form.coefficients
    # A θ just outside the constraints may be lower than any inside. The line search would then
    # reject every step, so such a θ is treated as a cold start.
    is_cold = not point.theta.size or block.excess(point.theta) > NEARLY_FEASIBLE
    if not point.theta.size:
        first = block.scales.sizes.theta if block.others else np.zeros(block.size)
        point = form.with_theta(point, first)
    elif point.loss is None:
        point = form.with_theta(point, point.theta)
    # The damping adds curvature where a loss has none, as Huber's has none far from the fit.
    # It does not change the model of any other loss.
    damping = 1.0 if is_cold else 0.0
    for _ in range(_MOST_MODELS):
        before = form.objective(point)
        # At θ = 0 the rows' losses may all be equal, so that the objective's scale would be 0.
        scale = before.magnitude if is_cold else before.scale
        expansion = block.expand(point.w, point.theta, damping)
        found = minimise_model(block, expansion, scale, general, direct)
        count()
        if not (damping or found.metric.explains_gradient(scale)):
            damping = 1.0  # the loss slopes where it has no curvature, so the model has no minimum
            continue

        multipliers = point.multipliers | found.multipliers
        point = replace(point, metric=found.metric, multipliers=multipliers)
        # A cold start may break the user's constraints. Only the step's end is sure to meet them.
        must_be_whole = is_cold and bool(block.others)
        lower, fraction = _line_search(form, point, before, found.theta, must_be_whole)
        if lower is None:
            break
        point, after = lower, form.objective(lower)

        # One model is exact for a quadratic loss. But a long step from a cold start has a large
        # rounding error, which a second model removes.
        negligible = max(_SETTLED, precision) * scale + form.rounding_error(point)
        gained_little = fraction == 1 and before.value - after.value <= negligible
        has_vanished = block.nonnegative and 0 <= 10 * after.value <= after.floor
        if not is_cold and (block.loss.quadratic or gained_little or has_vanished):
            break
        is_cold = False
        if fraction == 1:
            damping /= _DAMPING_FACTOR
        else:  # the step was too long, so the model had too little curvature
            damping = min(2 * max(damping, fraction), 1.0)
    return point


def _line_search(
    form: Form, point: Point, before: Objective, goal: Array, must_be_whole: bool
) -> tuple[Point | None, float]:
    """The first point that is no higher as the step is halved, and the fraction that was taken."""
    for halvings in range(_MOST_HALVINGS):
        fraction = 0.5**halvings
        theta = point.theta + fraction * (goal - point.theta) if halvings else goal
        trial = form.with_theta(point, theta)
        rise = form.objective(trial).value - before.value
        is_no_higher = rise <= 0 or rise <= form.rounding_error(point)
        if is_no_higher or (must_be_whole and math.isfinite(rise)):
            return trial, fraction
        if form.coefficients.loss.quadratic or rise <= _SETTLED * before.scale:
            break  # the solver's error exceeds what is left to gain
    return None, 0.0


def minimise_model(
    block: Coefficients,
    expansion: Expansion,
    scale: float,
    general: ModelSolver | None = None,
    direct: bool = True,
) -> Minimum:
    """Within the block's constraints. Our own method knows only the L1 and the L2 ball."""
    l1, l2 = block.l1, block.l2
    only_ridge = not (l1.present or block.others or block.loss.quadratic)
    if direct and only_ridge and (step := step_on_sphere(l2, expansion)):
        theta, multiplier, metric = step
        return Minimum(theta, {l2.name: multiplier * l2.rate} if l2.bounded else {}, metric)
    model = expansion.model
    if block.held_at_zero:  # a bound of 0 has an infinite multiplier, unless β = 0 is best anyway
        binds = math.inf if (model.target @ model.root).any() else 0.0
        multipliers = {x.name: binds if x.bound == 0 else 0.0 for x in (l1, l2) if x.bounded}
        return Minimum(model.complete(0 * model.centre), multipliers, model)
    if not len(model.centre):
        return Minimum(model.complete(model.centre), {}, model)
    if direct:
        beta, multipliers = solve_within_balls(l1, l2, model)
        multipliers = dict.fromkeys(block.others, 0.0) | multipliers
    if not direct or block.excess(model.complete(beta)) > SUM_ERROR:
        assert general is not None
        found = general(block, model, scale)
        beta, multipliers = found.x, found.multipliers
    return Minimum(model.complete(block.onto_balls(beta)), multipliers, model)


def refuse_separable(form: Form, point: Point) -> None:
    """Raise if the loss falls for ever as θ grows, as it does for separable classes."""
    block = form.coefficients
    is_free = not (block.l1.present or block.l2.present or block.others)
    can_vanish = is_free and block.nonnegative and block.loss.smooth and not block.loss.quadratic
    if point.loss is None or not can_vanish:
        return
    w = np.where(point.w > form.counts.times(_NO_WEIGHT), point.w, 0.0)
    value = point.loss.value(w)
    if not 0 < value < _VANISHING * block.loss_at_zero(w):
        return
    if block.loss.at(2 * point.theta).value(w) < (1 - _FALLS) * value:
        raise ValueError(
            "The weighted classes are separable, so without a bound on beta the loss has no "
            "minimum. Bound or penalise the coefficients, as CRLR's lambda3 and mu3 do."
        )


def record_newton(problem: Any, solver: Solver, point: Point) -> None:
    """Write the answer of Newton's method to the stated β-step that it solves.

    Within the two balls, the status rests on a check of the KKT conditions.
    """
    refuse_separable(problem.form, point)
    for variable, value in zip(problem.form.variables[1:], problem.form.values(point)[1:]):
        set_value(variable, value)
    duals = {name: point.multipliers.get(name, 0.0) for name in problem.named}
    form = problem.form.around(point)
    is_best = bool(form.coefficients.others) or form.is_perfect(point)
    is_best = is_best or within_balls(form, point)[0] <= max(STEP_TOL, solver.accuracy**0.5)
    status = cp.OPTIMAL if solver.claimed and is_best else cp.OPTIMAL_INACCURATE
    problem.record(status, duals, SolverStats(solver.name, num_iters=solver.work.iterations))
