"""Newton's model within an L1 and an L2 ball, solved exactly and in least-squares form."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from ..._common import Array
from ...errors import SolverFailure
from ._model import Model, solve_triangular, triangular_factor

#: Relative to a column's length, this holds β still in directions that the data do not determine.
_NULL_WEIGHT = 1e-6
#: A gradient below this fraction of the numbers that it is computed from is rounding error.
_GRADIENT_ERROR = 1e-14
#: The relative accuracy of the L2 ball's multiplier.
_MULTIPLIER_ACCURACY = 1e-11
#: A β this close to the L2 ball's surface, relatively, needs only to be scaled onto it.
ON_SPHERE = 1e-9
#: The search for that multiplier starts from at least this fraction of its upper bound.
_LEAST_GUESS = 1e-6


@dataclass(frozen=True)
class Ball:
    """``‖β‖₁`` or ``‖β‖₂²``, held by a bound, a penalty or both.

    A multiplier of the bound, times ``rate``, is that of the program's constraint.
    """

    name: str = ""
    bound: float = math.inf
    penalty: float = 0.0
    rate: float = 1.0

    @property
    def bounded(self) -> bool:
        return self.bound < math.inf

    @property
    def present(self) -> bool:
        return self.bounded or self.penalty > 0


def solve_within_balls(l1: Ball, l2: Ball, model: Model) -> tuple[Array, dict[str, float]]:
    """An active-set method for the L1 ball, inside a root search for the L2 multiplier.

    It returns β, and the multipliers of the bounds as the program states them.
    """
    unconstrained = model.centre + model.newton
    if not (l1.present or l2.present):
        return unconstrained, {}
    problem = _Ridge(model)

    def solve(multiplier: float) -> tuple[Array, float]:
        ridge = multiplier + l2.penalty
        if not l1.penalty:
            beta = problem.minimiser(ridge) if ridge else unconstrained
            if not l1.bounded or np.abs(beta).sum() <= l1.bound:
                return beta, 0.0
        return problem.with_l1(ridge, l1.bound, l1.penalty)

    found: dict[float, tuple[Array, float]] = {}

    def excess(multiplier: float) -> float:
        """Nearly linear in the multiplier, which makes the search short."""
        if multiplier not in found:
            found[multiplier] = solve(multiplier)
        beta = found[multiplier][0]
        return 1 - math.sqrt(l2.bound) / max(math.sqrt(beta @ beta), 1e-150) if l2.bounded else -1

    multiplier = 0.0
    if excess(0.0) > ON_SPHERE:
        gradient = model.target @ model.root
        at_zero = np.linalg.norm(model.root @ model.centre @ model.root - gradient)
        # Where the centre is already on the ball, its multiplier is a close guess.
        guess = -float(gradient @ model.centre) / (2 * l2.bound)
        multiplier = _root(excess, max(guess, _LEAST_GUESS * at_zero / math.sqrt(l2.bound)))
    beta, on_l1 = found.get(multiplier) or solve(multiplier)
    balls = [(ball, value) for ball, value in ((l1, on_l1), (l2, multiplier)) if ball.bounded]
    return beta, {ball.name: value * ball.rate for ball, value in balls}


def _root(excess: Callable[[float], float], guess: float) -> float:
    """Where a falling function, positive at 0 and nearly linear, crosses 0."""
    if abs(excess(guess)) <= ON_SPHERE:
        return guess
    low = high = guess
    while excess(high) > 0:
        low, high = high, 16 * high + 1e-300
    while low > 0 and excess(low) <= 0:
        low, high = low / 1000, low
    return brentq(excess, low, high, xtol=1e-300, rtol=_MULTIPLIER_ACCURACY, maxiter=500)


class _Ridge:
    """The model plus ``ridge * ‖β‖²``, in ``b = β * scale``, whose columns have length 1."""

    def __init__(self, model: Model) -> None:
        self.cost = 1 / model.scale
        self.matrix = np.vstack([model.root, _NULL_WEIGHT * model.null]) * self.cost
        self.target = np.concatenate([model.target, np.zeros(len(model.null))])
        self.centre = model.centre * model.scale
        self.gram = self.matrix.T @ self.matrix

    def _gradient(self, b: Array, added: Array) -> Array:
        return (self.matrix @ (b - self.centre) + self.target) @ self.matrix + added * b

    def _solve(self, face: Array | None, added: Array, right: Array) -> Array:
        gram, matrix = self.gram + np.diag(added), self.matrix
        if face is not None:
            gram, matrix, added = gram[np.ix_(face, face)], matrix[:, face], added[face]
        factor = triangular_factor(gram, lambda: [np.vstack([matrix, np.diag(np.sqrt(added))])])
        return solve_triangular(factor, solve_triangular(factor, right, transposed=True))

    def minimiser(self, ridge: float) -> Array:
        added = 2 * ridge * self.cost**2
        step = self._solve(None, added, self._gradient(self.centre, added))
        return (self.centre - step) * self.cost

    def with_l1(self, ridge: float, bound: float, penalty: float) -> tuple[Array, float]:
        """The minimiser with ``penalty * ‖β‖₁`` added and ``‖β‖₁ <= bound``, and its multiplier."""
        cost, added = self.cost, 2 * ridge * self.cost**2
        b = self.centre * min(1.0, bound / max(float(np.abs(self.centre) @ cost), 1e-300))
        signs, entering, multiplier = np.sign(b), -1, 0.0
        for _ in range(100 + 30 * len(b)):
            face = np.flatnonzero(signs)
            if face.size:
                normal = (signs * cost)[face]
                slope = self._gradient(b, added)[face] + (penalty + multiplier) * normal
                # Starting from the last multiplier avoids cancellation between the two solves.
                step, shrink = self._solve(face, added, np.column_stack([slope, normal])).T
                over = (normal @ (b[face] - step) - bound) / (normal @ shrink)
                change = max(float(over), -multiplier)
                goal, multiplier = b[face] - step - change * shrink, multiplier + change
                crossing = np.flatnonzero(goal * signs[face] < 0)
                if crossing.size:
                    fractions = b[face][crossing] / (b[face] - goal)[crossing]
                    b[face] += fractions.min() * (goal - b[face])
                    leaving = face[crossing[fractions.argmin()]]
                    b[leaving] = signs[leaving] = 0.0
                    if leaving == entering and fractions.min() == 0:  # it entered on rounding error
                        return b * cost, multiplier
                    continue
                b[face] = goal
            else:
                multiplier = 0.0
            descent = -self._gradient(b, added)
            surplus = np.where(signs == 0, np.abs(descent) - (penalty + multiplier) * cost, 0.0)
            entering = int(surplus.argmax())
            sizes = np.abs(b - self.centre).sum() + np.abs(self.target).sum()
            if surplus[entering] <= _GRADIENT_ERROR * (sizes + abs(descent[entering])):
                return b * cost, multiplier
            signs[entering] = np.sign(descent[entering])
        raise SolverFailure("DUAL", "beta step", "the active set did not settle")
