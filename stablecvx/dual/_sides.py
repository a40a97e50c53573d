"""The choice between the two sides of a weight step: its multipliers, or its weights."""

from __future__ import annotations

from ._ascent import DualAscent
from ._row_side import RowSide, break_even
from ._scaled import ScaledSolution, ScaledStep

#: The dual method is expected to take this many iterations for a step, until it has taken more.
_EXPECTED_ITERATIONS = 40


class Sides:
    """Takes the side of the weights once the dual method's iterations would cost more."""

    def __init__(self, max_iter: int) -> None:
        self.max_iter, self.iterations = max_iter, 0
        self._ascent, self._rows = DualAscent(max_iter), RowSide()
        self._most_iterations = _EXPECTED_ITERATIONS

    def solve(self, step: ScaledStep, tolerance: float, exact: bool) -> ScaledSolution:
        self.iterations = 0
        if break_even(step) <= self._most_iterations:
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
