"""DUAL's beta-step: a quadratic in p unknowns within an L1 and an L2 ball."""

from __future__ import annotations

import math

import numpy as np
from scipy.optimize import brentq

from ..errors import SolverFailure
from ..programs._design import Array
from ..programs._steps import BetaStep, StepSolution
from ._base import BETA_STEP


def solve_within_balls(step: BetaStep) -> StepSolution:
    """An active-set method for the L1 ball, inside a root search for the L2 multiplier."""
    l1, l2, scale = step.limits.l1, step.limits.l2, step.column_scale
    # In b = beta * scale the Hessian is well scaled, and the norms carry the weights `cost`.
    hessian, cost = step.hessian / np.outer(scale, scale), 1 / scale
    gradient, centre = step.gradient / scale, step.centre * scale
    jitter = 1e-12 * max(float(hessian.diagonal().max()), 1e-290)

    def solve(ridge: float) -> tuple[Array, float]:
        added = 2 * (ridge + l2.penalty) * cost**2
        slope = gradient + added * centre
        if not (added.any() or l1.present):
            # Collinear columns share their effect equally.
            values, vectors = np.linalg.eigh(hessian)
            kept = vectors[:, values > jitter]
            return centre - kept @ (slope @ kept / values[values > jitter]), 0.0
        matrix = hessian + np.diag(added + jitter)
        if not l1.penalty:
            free = centre - np.linalg.solve(matrix, slope)
            if np.abs(free) @ cost <= l1.bound:
                return free, 0.0
        return _active_set(matrix, matrix @ centre - slope, centre, cost, l1.bound, l1.penalty)

    def excess(ridge: float) -> float:
        """Nearly linear in the multiplier, which makes the search short."""
        beta = solve(ridge)[0] * cost
        return 1 / math.sqrt(l2.bound) - 1 / max(math.sqrt(beta @ beta), 1e-300)

    ridge = 0.0
    if l2.bounded and excess(0.0) > 0:
        high = math.dist(step.hessian @ step.centre, step.gradient) / math.sqrt(l2.bound)
        # Where the centre is already on the ball, its multiplier is a close guess.
        low = max(-float(step.gradient @ step.centre) / (2 * l2.bound), 1e-6 * high) / 2
        high = 4 * low
        while excess(high) > 0:
            low, high = high, 16 * high + 1e-300
        while low > 0 and excess(low) < 0:
            low, high = low / 1000, low
        ridge = brentq(excess, low, high, xtol=1e-300, rtol=1e-11, maxiter=500)
    b, price = solve(ridge)
    return StepSolution(b * cost, {"l1": price, "l2": ridge})


def _active_set(
    matrix: Array, linear: Array, start: Array, cost: Array, bound: float, penalty: float
) -> tuple[Array, float]:
    """Minimise ``b @ matrix @ b / 2 - linear @ b + penalty * cost @ |b|`` within the bound."""
    b = start * min(1.0, bound / max(float(np.abs(start) @ cost), 1e-300))
    signs = np.sign(b)
    tolerance, entering = 1e-11 * float(np.abs(linear).max()), -1
    for _ in range(100 + 30 * len(b)):
        face = np.flatnonzero(signs)
        normal, price = (signs * cost)[face], 0.0
        if face.size:
            sides = np.column_stack([linear[face] - penalty * normal, normal])
            goal, shrink = np.linalg.solve(matrix[np.ix_(face, face)], sides).T
            if normal @ goal > bound:
                price = float((normal @ goal - bound) / (normal @ shrink))
                # Solving again avoids the cancellation in `goal - price * shrink`.
                goal = np.linalg.solve(matrix[np.ix_(face, face)], sides @ [1, -price])
                goal -= shrink * ((normal @ goal - bound) / (normal @ shrink))
            crossing = np.flatnonzero(goal * signs[face] < 0)
            if crossing.size:
                reach = b[face][crossing] / (b[face] - goal)[crossing]
                b[face] += reach.min() * (goal - b[face])
                leaving = face[crossing[reach.argmin()]]
                b[leaving] = signs[leaving] = 0.0
                if leaving == entering and reach.min() == 0:  # it entered on rounding error
                    return b, price
                continue
            b[face] = goal
        pull = linear - matrix @ b
        surplus = np.where(signs == 0, np.abs(pull) - (penalty + price) * cost, 0.0)
        entering = int(surplus.argmax())
        if surplus[entering] <= tolerance:
            return b, price
        signs[entering] = np.sign(pull[entering])
    raise SolverFailure("DUAL", BETA_STEP, "the active set did not settle")
