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
from ..form import NEARLY_FEASIBLE, STEP_TOL, Coefficients, Form, Multipliers, Point
from ..kkt import within_balls
from ..losses import Expansion, Metric, Model, solve_within_balls, step_on_sphere
from ._solver import Solver
from ._weight_step import StepSolution

#: Minimises a model within the block's constraints, given the objective's order of magnitude.
ModelSolver = Callable[[Coefficients, Model, float], StepSolution]

_MOST_MODELS = 200
#: After a full step that gains less than this fraction, the next would gain about its square.
_SETTLED = 1e-7
#: A β this close to the surface of a ball, relatively, is meant to be on it.
_ON_BALL = 1e-7
#: The damping is divided by this after each full step, and is multiplied by it after a short one.
_DAMPING_FACTOR = 10.0
#: Weights below this fraction of a uniform one are an interior-point solver's zeros.
_NO_WEIGHT = 1e-6
#: If doubling θ removes more than this fraction of a loss this small, the loss has no minimum.
_FALLS, _VANISHING = 0.1, 1e-4


class Minimum(NamedTuple):
    """Of Newton's model: all of θ, the multipliers of its constraints, and the model's metric."""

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
    """The point with the best θ for its weights. `minimise_model` explains the two solvers.

    ``count`` is called for each model.
    """
    block = form.coefficients
    assert block is not None
    # A θ just outside the constraints may be lower than any inside, so it is not to be kept.
    cold = point.theta is None or block.excess(point.theta) > NEARLY_FEASIBLE
    if point.theta is None or point.loss is None:
        # Under general constraints the first step is taken whole, so any start will do.
        start = block.scales.sizes.theta if block.others else np.zeros(block.size)
        point = form.with_theta(point, start if point.theta is None else point.theta)
    damping = 1.0 if cold else 0.0
    for _ in range(_MOST_MODELS):
        assert point.theta is not None
        # At a cold start the rows' losses may all be equal, which says nothing of the scale.
        value, scale = form.objective(point), (form.magnitude if cold else form.scale)(point)
        expansion = block.expand(point.W, point.theta, damping)
        found = minimise_model(block, expansion, scale, general, direct)
        del expansion
        count()
        if not (found.metric.holds(scale) or damping):
            damping = 1.0
            continue
        multipliers = point.multipliers | found.multipliers
        point = replace(point, model=found.metric, multipliers=multipliers)
        # Zero may break the user's own constraints, so a cold first step is taken whole.
        trial, size = _line_search(form, point, found.theta, whole=cold and bool(block.others))
        if trial is None:
            break
        point, gained = trial, value - form.objective(trial)
        # A quadratic loss takes one model, and from a cold start another to remove its rounding.
        little = max(_SETTLED, precision) * scale + form.noise(point)
        settled = block.loss.quadratic or (size == 1 and gained <= little)
        if not cold and (
            settled or 0 <= 10 * (value - gained) <= block.floor(point, value - gained)
        ):
            break
        cold = False
        damping = damping / _DAMPING_FACTOR if size == 1 else min(max(damping, size) * 2, 1.0)
    return point


def _line_search(form: Form, point: Point, goal: Array, whole: bool) -> tuple[Point | None, float]:
    """The first point that is no higher as the step is halved, and the fraction that was taken."""
    assert form.coefficients is not None and point.theta is not None
    value, scale = form.objective(point), form.scale(point)
    for size in (0.5**halvings for halvings in range(60)):
        theta = goal if size == 1 else point.theta + size * (goal - point.theta)
        trial = form.with_theta(point, theta)
        gained = value - form.objective(trial)
        if gained >= -form.noise(point) or (whole and math.isfinite(gained)):
            return trial, size
        if form.coefficients.loss.quadratic or gained >= -_SETTLED * scale:
            break  # the solver's error exceeds what is left to gain
    return None, 0.0


def minimise_model(
    block: Coefficients,
    expansion: Expansion,
    scale: float,
    general: ModelSolver | None = None,
    direct: bool = True,
) -> Minimum:
    """Minimise a loss's expansion within the block's constraints.

    If ``direct``, a direct method is used wherever the two balls are the only constraints that
    matter. Any other model goes to the ``general`` solver.
    """
    l1, l2 = block.l1, block.l2
    only_ridge = not (l1.present or block.others or block.loss.quadratic)
    if direct and only_ridge and (step := step_on_sphere(l2, expansion)):
        theta, multiplier, metric = step
        return Minimum(theta, {l2.name: multiplier * l2.rate} if l2.bounded else {}, metric)
    model = expansion.model
    if block.held_at_zero:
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
    return Minimum(model.complete(onto_balls(block, beta)), multipliers, model)


def onto_balls(block: Coefficients, beta: Array) -> Array:
    """Remove a solver's last error: a β outside a ball, or barely inside, goes onto it."""
    if block.held_at_zero:
        return np.zeros(len(beta))
    relative_norm = 1 + block.beyond_balls(beta)
    return beta / relative_norm if relative_norm > 1 - _ON_BALL * (not block.others) else beta


def refuse_separable(form: Form, point: Point) -> None:
    """Raise if the loss falls for ever as θ grows, as it does for separable classes."""
    block = form.coefficients
    if block is None or block.l1.present or block.l2.present or block.others:
        return
    if not (block.nonnegative and block.loss.smooth) or block.loss.quadratic:
        return
    assert point.theta is not None and point.loss is not None
    W = np.where(point.W > form.counts.times(_NO_WEIGHT * form.unit), point.W, 0.0)
    value = point.loss.value(W)
    if not 0 < value < _VANISHING * block.loss_at_zero.value(W):
        return
    if block.loss.at(2 * point.theta).value(W) < (1 - _FALLS) * value:
        raise ValueError(
            "The weighted classes are separable, so without a bound on beta the loss has no "
            "minimum. Give the coefficients a finite bound (lambda3) or a penalty (mu3)."
        )


def record_newton(problem: Any, solver: Solver, point: Point) -> None:
    """Write the answer of Newton's method to the stated β-step that it solves.

    Within the two balls, the status rests on a check of the KKT conditions.
    """
    refuse_separable(problem.form, point)
    for variable, value in zip(*(part[1:] for part in problem.form.inputs(point))):
        set_value(variable, value)
    duals = {name: point.multipliers.get(name, 0.0) for name in problem.named}
    form = problem.form.around(point)
    is_best = bool(form.coefficients.others) or form.is_perfect(point)
    is_best = is_best or within_balls(form, point)[0] <= max(STEP_TOL, solver.accuracy**0.5)
    status = cp.OPTIMAL if solver.claimed and is_best else cp.OPTIMAL_INACCURATE
    problem.record(status, duals, SolverStats(solver.name, num_iters=solver.work.iterations))
