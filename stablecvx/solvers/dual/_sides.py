"""The choice between the two sides of a weight step: its multipliers, or its weights."""

from __future__ import annotations

import math

from ._ascent import DualAscent
from ._balance import Balance
from ._curvature import ALWAYS_DENSE
from ._row_side import RowSide, row_side_cost
from ._units import ScaledSolution, ScaledStep

#: The dual method is expected to take this many iterations for a step, until it has taken more.
_EXPECTED_ITERATIONS = 40


class Sides:
    """Takes the side of the weights once the dual method's iterations would cost more."""

    def __init__(self, max_iter: int) -> None:
        self.max_iter, self.iterations, self._ascent = max_iter, 0, DualAscent(max_iter)
        self._rows: RowSide | None = None
        self._break_even, self._most_iterations = math.inf, _EXPECTED_ITERATIONS

    def solve(self, step: ScaledStep, tolerance: float, exact: bool) -> ScaledSolution:
        if self._rows is None or self._rows.balance is not step.balance:
            self._rows, self._break_even = RowSide(step.balance), _break_even(step.balance)
        held, self.iterations = step.limits.balance, 0
        # Exact balance has a multiplier for each pair, which only the dual method finds.
        if held.present and held.bound > 0 and self._break_even <= self._most_iterations:
            try:
                if found := self._rows.solve(step, tolerance, exact, self.max_iter):
                    return found
            finally:
                self.iterations = self._rows.iterations
        try:
            return self._ascent.solve(step, tolerance, exact)
        finally:
            self.iterations += self._ascent.iterations
            self._most_iterations = max(self._most_iterations, self._ascent.iterations)


def _break_even(balance: Balance) -> float:
    """The dual iterations that cost as much as a step on the side of the weights."""
    if balance.size <= ALWAYS_DENSE or balance.stored:
        return math.inf
    iteration = 4 * balance.n * balance.products.cost + 5e3 * balance.m + 1e7
    return row_side_cost(balance) / iteration
