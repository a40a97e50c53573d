"""The β-step for a smooth loss: Newton's method over models whose size does not depend on n."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.problems.problem import SolverStats

from ...common import Array
from ...steps import Coefficients, Model, Point, StepSolution, Task, excess, unflatten
from ._balls import solve_within_balls
from ._base import Solver

#: Minimises a model within the block's constraints, given the objective's order of magnitude.
ModelSolver = Callable[[Coefficients, Model, float], StepSolution]

_MOST_MODELS = 100
#: After a full step that gains less than this fraction, the next would gain about its square.
_SETTLED = 1e-7
#: A β this close to the surface of a ball, relatively, is meant to be on it.
_ON_BALL = 1e-7
#: A model's minimiser that violates a constraint by less than this meets it.
_FEASIBLE = 1e-12
#: A violation above this is more than a solver leaves in a model's minimiser.
_OUTSIDE = 1e-9
#: Weights below this fraction of a uniform one are an interior-point solver's zeros.
_NO_WEIGHT = 1e-6
#: If doubling θ removes more than this fraction of a loss this small, the loss has no minimum.
_FALLS, _VANISHING = 0.1, 1e-4


def newton(task: Task, point: Point, solve_model: ModelSolver, precision: float = 0.0) -> Point:
    """The point with the best θ for its weights."""
    block = task.coefficients
    assert block is not None
    # A θ just outside the constraints may be lower than any inside, so it is not to be kept.
    cold = point.theta is None or _violation(block, point.theta) > _OUTSIDE
    if point.theta is None or point.loss is None:
        point = with_theta(
            task, point, np.zeros(block.size) if point.theta is None else point.theta
        )
    value = task.objective(point)
    for _ in range(_MOST_MODELS):
        assert point.theta is not None
        theta, scale = point.theta, task.scale(point)
        model = block.loss.model(point.W, theta)
        solution = minimise_model(block, model, scale, solve_model)
        point = replace(point, model=model, multipliers=point.multipliers | solution.multipliers)
        for size in 0.5 ** np.arange(40):
            goal = solution.x if size == 1 else theta + size * (solution.x - theta)
            trial = with_theta(task, point, goal)
            gained = value - task.objective(trial)
            # Zero may break the user's own constraints, so a cold first step is taken whole.
            if gained >= -task.noise(point) or (cold and block.others and math.isfinite(gained)):
                break
            if block.loss.quadratic or gained >= -_SETTLED * scale:
                return point  # the solver's error exceeds what is left to gain
        else:
            break
        point, value = trial, task.objective(trial)
        # A quadratic loss takes one model, and from a cold start another to remove its rounding.
        settled = block.loss.quadratic or (size == 1 and gained <= max(_SETTLED, precision) * scale)
        if not cold and (settled or 0 <= 10 * value < block.floor(value)):
            break
        cold = False
    return point


def minimise_model(
    block: Coefficients, model: Model, scale: float, solve_model: ModelSolver
) -> StepSolution:
    """All of θ, and the multipliers of the block's constraints."""
    if block.pinned:
        binds = math.inf if (model.target @ model.root).any() else 0.0
        balls = [ball for ball in (block.l1, block.l2) if ball.bounded]
        multipliers = {ball.name: binds if ball.bound == 0 else 0.0 for ball in balls}
        return StepSolution(model.complete(0 * model.centre), multipliers)
    if not len(model.centre):
        return StepSolution(model.complete(model.centre))
    found = solve_model(block, model, scale)
    return StepSolution(model.complete(onto_balls(block, found.x)), found.multipliers)


def exactly(otherwise: ModelSolver) -> ModelSolver:
    """The direct method wherever the balls are the only constraints that matter."""

    def solve(block: Coefficients, model: Model, scale: float) -> StepSolution:
        found = solve_within_balls(block, model)
        if not block.others or _violation(block, model.complete(found.x)) <= _FEASIBLE:
            return replace(found, multipliers=dict.fromkeys(block.others, 0.0) | found.multipliers)
        return otherwise(block, model, scale)

    return solve


def _violation(block: Coefficients, theta: Array) -> float:
    """Of the constraints other than the balls."""
    values = unflatten(theta, block.variables) if block.others else []
    return max((excess(each, block.variables, values) for each in block.others.values()), default=0)


def with_theta(task: Task, point: Point, theta: Array) -> Point:
    assert task.coefficients is not None
    return replace(point, theta=theta, loss=task.coefficients.loss.at(theta))


def onto_balls(block: Coefficients, beta: Array) -> Array:
    """Remove a solver's last error: a β outside a ball, or barely inside, goes onto it."""
    if block.pinned:
        return np.zeros(len(beta))
    reach = max(np.abs(beta).sum() / block.l1.bound, math.sqrt(beta @ beta / block.l2.bound))
    return beta / reach if reach > 1 - _ON_BALL * (not block.others) else beta


def refuse_separable(task: Task, point: Point) -> None:
    """Raise if the loss falls for ever as θ grows, as it does for separable classes."""
    block = task.coefficients
    if (
        block is None
        or block.l1.present
        or block.l2.present
        or block.others
        or block.loss.quadratic
    ):
        return
    assert point.theta is not None and point.loss is not None
    W = np.where(point.W > task.counts.times(_NO_WEIGHT * task.unit), point.W, 0.0)
    if block.nonnegative and block.loss.smooth and (value := point.loss.value(W)) > 0:
        doubled, zero = (block.loss.at(factor * point.theta).value(W) for factor in (2, 0))
        if doubled < (1 - _FALLS) * value and value < _VANISHING * zero:
            raise ValueError(
                "The weighted classes are separable, so without a bound on beta the loss has no "
                "minimum. Give the coefficients a finite bound (lambda3) or a penalty (mu3)."
            )


def record_newton(
    problem: Any, solver: Solver, task: Task, solve: Callable[[Task, Point], Point]
) -> None:
    """Solve a stated β-step by Newton's method, and write the answer to it."""
    point = solve(task, Point(problem.W))
    refuse_separable(task, point)
    for variable, value in zip(*(part[1:] for part in task.inputs(point))):
        variable.save_value(value)
    duals = {name: point.multipliers.get(name, 0.0) for name in problem.named}
    status = cp.OPTIMAL if solver.claimed else cp.OPTIMAL_INACCURATE
    problem.record(status, duals, SolverStats(solver.name, num_iters=solver.work.iterations))
