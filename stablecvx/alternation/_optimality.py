"""Whether either block of a point could still improve, from the program's own expressions."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ..errors import SolverFailure
from ..solvers import tight_solver
from ..steps import (
    BetaProblem,
    Multipliers,
    Point,
    Split,
    WeightStep,
    WholeProblem,
    draws,
    minimise_model,
)
from ..terms import ConvexTerm
from ._coefficient_check import within_balls
from ._projection import is_feasible
from ._stationarity import ACTIVE, GAP_WEIGHT, Stationarity, has_kink, stationarity

#: A tight solve that ends above the point that it checks is evidence only of its own error. It
#: counts for this fraction of the difference.
_WORSE = 0.01
#: The relative error that a tight solve may leave in the variables.
_SOLVER_ERROR = 1e-9


def judge(split: Split, point: Point, tol: float) -> Stationarity:
    """Both blocks. No closed form, and none of the user's solver options, has any part in this."""
    stated = split.stated()
    if stated.is_perfect(point):
        return Stationarity(0.0, objective=stated.objective(point), globally=True)
    if split.convex and split.coefficients is not None:
        state = _gap_in_all(stated, point)
    else:
        state = with_coefficients(_of_weights(split, stated, point, tol), stated, point)
    further = GAP_WEIGHT * _gain_further_out(stated, point)
    return replace(state, residual=further) if further > state.residual else state


def _gain_further_out(split: Split, point: Point) -> float:
    """From doubling one variable. Far out on an unbounded objective, the gradient looks like 0."""
    trials, block = [], split.coefficients
    if not split.fixed_total and is_feasible(split, doubled := point.at(2 * point.W)):
        trials.append(doubled)
    if block and not (block.nonnegative or block.l1.bounded or block.l2.bounded):
        owners = np.repeat(np.arange(len(block.variables)), [x.size for x in block.variables])
        thetas = [point.theta * (1 + (owners == at)) for at in range(len(block.variables))]
        trials += [split.with_theta(point, theta) for theta in thetas if block.excess(theta) <= 0]
    coupled, value = split.coupled.values(), split.objective(point) - split.noise(point)
    trials = [x for x in trials if split.scales.excess(coupled, split.inputs(x)[1]) <= 0]
    return max([0.0, *(value - split.objective(trial) for trial in trials)]) / split.scale(point)


def with_coefficients(weights: Stationarity, split: Split, point: Point) -> Stationarity:
    """The verdict on the weights, joined with that on the other block."""
    other = _of_coefficients(split, point)
    return Stationarity(
        float(np.max([weights.residual, other.residual])),
        weights.multipliers | other.multipliers,
        weights.amplification,
        max((each.gap for each in (weights, other) if each.gap is not None), default=None),
        objective=split.objective(point),
        sharp=weights.sharp,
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


def _gap_in_all(split: Split, point: Point) -> Stationarity:
    typical = split.scale(point) + _resolution(split, point) / (100 * _SOLVER_ERROR)
    try:
        tight_solver().solve(problem := WholeProblem(split, typical))
    except SolverFailure:
        return Stationarity(math.inf, gap=math.inf, objective=split.objective(point))
    state = _by_gap(split, point, best := problem.answer(), best.multipliers)
    return replace(state, objective=split.objective(point), globally=True, as_stated=True)


def _resolution(split: Split, point: Point) -> float:
    """The effect on the objective of a tight solve's error in the variables."""
    errors = draws(_SOLVER_ERROR * split.scales.sizes)[0]
    moved = point.at(np.abs(point.W + errors[: split.n]))
    if point.theta is not None and split.coefficients is not None:
        moved = split.with_theta(moved, point.theta + errors[split.n :])
    change = abs(split.objective(moved) - split.objective(point))
    return split.noise(point) + (change if math.isfinite(change) else 0.0)


def _by_gap(split: Split, point: Point, best: Point, multipliers: Multipliers) -> Stationarity:
    gain, resolution = split.objective(point) - split.objective(best), _resolution(split, point)
    gap = max(gain - resolution, -_WORSE * (gain + resolution), 0.0) / split.scale(point)
    gap = gap if math.isfinite(gain) else math.inf
    return Stationarity(GAP_WEIGHT * gap, multipliers, gap=gap)


def _of_coefficients(split: Split, point: Point) -> Stationarity:
    """For a smooth loss, the length of Newton's step within the constraints; else the gap."""
    block, theta = split.coefficients, point.theta
    if block is None or theta is None or split.is_perfect(point):
        return Stationarity(0.0)
    if block.has_small_models and block.excess(theta) < -ACTIVE:
        length, gain, multipliers = within_balls(split, point)
        return Stationarity(float(np.max([length, GAP_WEIGHT * gain])), multipliers)
    try:
        state = _by_tight_solve(split, point)
    except SolverFailure:
        return Stationarity(math.inf)
    # An interior-point solver leaves a tiny multiplier on every slack constraint.
    multipliers, values = dict(state.multipliers), split.inputs(point)[1]
    for name in block.constraints:
        if isinstance(multipliers.get(name), float) and 0 < multipliers[name] < math.inf:
            multipliers[name] *= split.gauge(name, point).excess(values) > -ACTIVE
    return replace(state, multipliers=multipliers)


def _by_tight_solve(split: Split, point: Point) -> Stationarity:
    block, theta, scale = split.coefficients, point.theta, split.scale(point)
    solver = tight_solver()
    assert block is not None and theta is not None
    expansion = block.expand(point.W, theta) if block.has_small_models else None
    if expansion is not None and expansion.model.holds(scale):
        least = minimise_model(block, expansion, scale, solver.minimise, direct=False)
        step = float(np.linalg.norm(least.metric.image(least.theta - theta)))
        length = max(step - least.metric.resolution, 0.0) / math.sqrt(2 * scale)
        gain = split.objective(point) - split.objective(split.with_theta(point, least.theta))
        beyond_rounding = (gain - split.noise(replace(point, model=least.metric))) / scale
        return Stationarity(max(length, GAP_WEIGHT * beyond_rounding), least.multipliers)
    problem = BetaProblem(split, point.W)
    problem.load(point.W, scale)
    solver.solve(problem)
    found = problem.answer()
    return _by_gap(split, point, split.with_theta(point, found.x), found.multipliers)
