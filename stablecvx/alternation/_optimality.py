"""Whether either block of a point could still improve, from the program's own expressions."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ..errors import SolverFailure
from ..solvers import tight_solver
from ..steps import BetaProblem, Multipliers, Point, Split, WeightStep, excess, minimise_model
from ..terms import ConvexTerm
from ._stationarity import ACTIVE, Stationarity, has_kink, stationarity

#: A relative gain in the objective counts as this many times its size in the residual. So at the
#: default tolerance it must be below 1e-8, which a tight solve can still resolve.
GAP_WEIGHT = 1000.0
#: A tight solve that ends above the point that it checks is evidence only of its own error. It
#: counts for this fraction of the difference.
_WORSE = 0.01


def judge(split: Split, point: Point, tol: float) -> Stationarity:
    """Both blocks. No closed form, and none of the user's solver options, has any part in this."""
    stated = split.stated()
    if stated.is_perfect(point):
        return Stationarity(0.0, objective=stated.objective(point))
    return with_coefficients(_of_weights(split, stated, point, tol), stated, point)


def with_coefficients(weights: Stationarity, split: Split, point: Point) -> Stationarity:
    """The verdict on the weights, joined with that on the other block."""
    other = _of_coefficients(split, point)
    return Stationarity(
        float(np.max([weights.residual, other.residual])),
        weights.multipliers | other.multipliers,
        weights.amplification,
        max((each.gap for each in (weights, other) if each.gap is not None), default=None),
        weights.sharp,
        split.objective(point),
    )


def _of_weights(split: Split, stated: Split, point: Point, tol: float) -> Stationarity:
    if has_kink(stated, point):
        return _gap_in_weights(split, point)
    state = stationarity(stated, point, tol)
    terms = [point.loss, *(limit.term for limit in split.limits)]
    if state.residual > tol and any(isinstance(x, ConvexTerm) and not x.divergence for x in terms):
        # Near W = 0 such a term's gradient may be too steep for any solver's answer to pass.
        return min(state, _gap_in_weights(split, point), key=lambda each: each.residual)
    return state


def _gap_in_weights(split: Split, point: Point) -> Stationarity:
    try:
        step = WeightStep.around(split, point)
        found = tight_solver().weights(step)
    except SolverFailure:
        return Stationarity(math.inf, gap=math.inf)
    multipliers = dict(found.multipliers)
    for limit in filter(lambda limit: limit.bounded and not limit.equality, split.limits):
        if point.value(limit.term) < limit.bound - ACTIVE * limit.size(point):
            multipliers[limit.name] = 0.0
    return _by_gap(split, point, point.at(found.x), multipliers)


def _by_gap(split: Split, point: Point, best: Point, multipliers: Multipliers) -> Stationarity:
    gain = (split.objective(point) - split.objective(best)) / split.scale(point)
    gap = max(gain, -_WORSE * gain) if math.isfinite(gain) else math.inf
    return Stationarity(GAP_WEIGHT * gap, multipliers, gap=gap)


def _of_coefficients(split: Split, point: Point) -> Stationarity:
    """For a smooth loss, the length of Newton's step within the constraints; else the gap."""
    block, theta = split.coefficients, point.theta
    if block is None or theta is None or split.is_perfect(point):
        return Stationarity(0.0)
    scale, solver = split.scale(point), tight_solver()
    try:
        least = None
        if block.loss.smooth:
            least = minimise_model(block, block.loss.expand(point.W, theta), scale, solver.minimise)
        if least is None or not least.metric.holds(scale):
            problem = BetaProblem(split, point.W)
            problem.load(point.W, scale)
            solver.solve(problem)
            found = problem.answer()
            state = _by_gap(split, point, split.with_theta(point, found.x), found.multipliers)
        else:
            model = least.metric
            # A small gradient is not enough when columns are nearly dependent; a short step is.
            # No θ in double precision has a step much shorter than the resolution.
            step = float(np.linalg.norm(model.image(least.theta - theta)))
            length = max(step - model.resolution, 0.0) / math.sqrt(2 * scale)
            gain = split.objective(point) - split.objective(split.with_theta(point, least.theta))
            beyond_rounding = (gain - split.noise(replace(point, model=model))) / scale
            state = Stationarity(max(length, GAP_WEIGHT * beyond_rounding), least.multipliers)
    except SolverFailure:
        return Stationarity(math.inf)
    # An interior-point solver leaves a tiny multiplier on every slack constraint.
    multipliers, inputs = dict(state.multipliers), split.inputs(point)
    for name, constraint in block.constraints.items():
        if isinstance(multipliers.get(name), float) and 0 < multipliers[name] < math.inf:
            multipliers[name] *= excess(constraint, *inputs) > -ACTIVE
    return replace(state, multipliers=multipliers)
