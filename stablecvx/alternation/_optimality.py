"""Whether either block of a point could still improve, from the program's own expressions."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ..errors import SolverFailure
from ..solvers import exactly, minimise_model, tight_solver, with_theta
from ..steps import BetaProblem, ConvexTerm, Multipliers, Point, Task, WeightStep, excess
from ._polish import size_of
from ._stationarity import ACTIVE, Stationarity, has_kink, stationarity

#: A relative gain in the objective counts as this many times its size in the residual. So at the
#: default tolerance it must be below 1e-8, which a tight solve can still resolve.
GAP_WEIGHT = 1000.0
#: A tight solve that ends above the point that it checks is evidence only of its own error. It
#: counts for this fraction of the difference.
_WORSE = 0.01


def judge(task: Task, point: Point, tol: float) -> Stationarity:
    """Both blocks. No fast twin, and none of the user's solver options, has any part in this."""
    task = task.stated()
    if point.theta is not None:
        point = with_theta(task, point, point.theta)
    if task.is_perfect(point):
        return Stationarity(0.0, objective=task.objective(point))
    return with_coefficients(_of_weights(task, point, tol), task, point)


def with_coefficients(weights: Stationarity, task: Task, point: Point) -> Stationarity:
    """The verdict on the weights, joined with that on the other block.

    ``task`` has no twins, and the point's loss is its own.
    """
    other = _of_coefficients(task, point)
    return Stationarity(
        float(np.max([weights.residual, other.residual])),
        weights.multipliers | other.multipliers,
        weights.amplification,
        max((each.gap for each in (weights, other) if each.gap is not None), default=None),
        weights.sharp,
        task.objective(point),
    )


def _of_weights(task: Task, point: Point, tol: float) -> Stationarity:
    if has_kink(task, point):
        return _gap_in_weights(task, point)
    state = stationarity(task, point, tol)
    terms = [point.loss, *(limit.term for limit in task.limits)]
    if state.residual > tol and any(isinstance(term, ConvexTerm) for term in terms):
        # Near W = 0 an entropy's gradient is too steep for any solver's answer to pass.
        return min(state, _gap_in_weights(task, point), key=lambda each: each.residual)
    return state


def _gap_in_weights(task: Task, point: Point) -> Stationarity:
    try:
        step = WeightStep.around(replace(task, source=None), point)
        found = tight_solver().weights(step)
    except SolverFailure:
        return Stationarity(math.inf, gap=math.inf)
    multipliers = dict(found.multipliers)
    for limit in filter(lambda limit: limit.bounded and not limit.exact, task.limits):
        if point.value(limit.term) < limit.bound - ACTIVE * size_of(limit, point):
            multipliers[limit.name] = 0.0
    return _by_gap(task, point, point.at(found.x), multipliers)


def _by_gap(task: Task, point: Point, best: Point, multipliers: Multipliers) -> Stationarity:
    gain = (task.objective(point) - task.objective(best)) / task.scale(point)
    gap = max(gain, -_WORSE * gain) if math.isfinite(gain) else math.inf
    return Stationarity(GAP_WEIGHT * gap, multipliers, gap=gap)


def _of_coefficients(task: Task, point: Point) -> Stationarity:
    """For a smooth loss, the length of Newton's step within the constraints; else the gap."""
    block, theta = task.coefficients, point.theta
    if block is None or theta is None or task.is_perfect(point):
        return Stationarity(0.0)
    scale, solver = task.scale(point), tight_solver()
    try:
        model = block.loss.model(point.W, theta) if block.loss.smooth else None
        if model is None or not model.holds(scale):
            problem = BetaProblem(task, point.W)
            problem.load(point.W, scale)
            solver.solve(problem)
            found = problem.answer()
            state = _by_gap(task, point, with_theta(task, point, found.x), found.multipliers)
        else:
            found = minimise_model(block, model, scale, exactly(solver.minimise))
            # A small gradient is not enough when columns are nearly dependent; a short step is.
            # No θ in double precision has a step much shorter than the resolution.
            step = float(np.linalg.norm(model.image(found.x - theta)))
            length = max(step - model.resolution, 0.0) / math.sqrt(2 * scale)
            gain = task.objective(point) - task.objective(with_theta(task, point, found.x))
            beyond_rounding = (gain - task.noise(replace(point, model=model))) / scale
            state = Stationarity(max(length, GAP_WEIGHT * beyond_rounding), found.multipliers)
    except SolverFailure:
        return Stationarity(math.inf)
    # An interior-point solver leaves a tiny multiplier on every slack constraint.
    multipliers, inputs = dict(state.multipliers), task.inputs(point)
    for name, constraint in block.constraints.items():
        if isinstance(multipliers.get(name), float) and 0 < multipliers[name] < math.inf:
            multipliers[name] *= excess(constraint, *inputs) > -ACTIVE
    return replace(state, multipliers=multipliers)
