"""The ladder of approximations to the inverse Hessian of the dual function."""

from __future__ import annotations

import math

from ...common import Array
from ...steps import Counts
from ._balance import FEW_MOMENTS, Balance
from ._dense import DenseRung
from ._diagonal import DiagonalRung
from ._dual_function import DualFunction, DualPoint
from ._heavy_rows import HeavyRung
from ._rung import Rung

ALWAYS_DENSE, _EASILY_DENSE, _MOST_DENSE = 260, 1500, 3000  # unknowns
#: The iterations that a step may spend on the diagonal, where the heavy rows come next.
_ON_DIAGONAL = 30.0
_OVERHEAD_FLOPS = 5e6  # what the interpreter adds to an iteration


class Curvature:
    """L-BFGS on top of the Hessian's diagonal, that and its heaviest rows, or all of it.

    It starts with the cheapest that is likely to do, and moves to the next once a single step has
    spent about as much on iterations as that would cost to build.
    """

    def __init__(self, balance: Balance, counts: Counts) -> None:
        self.balance, self.counts, self._spent = balance, counts, 0
        n, size = balance.n, balance.size
        iteration = 6.0 * n * (len(balance.pairs) + 6) ** 2 + _OVERHEAD_FLOPS
        factor_cost = (size**3 / 3 + 100.0 * size**2) / iteration
        dense_cost = 20 + n * size**2 / iteration / 2 + factor_cost
        dense = DenseRung(balance, counts, 0 if size <= FEW_MOMENTS else max(factor_cost // 2, 2))
        #: Each rung in turn, with the iterations that one step may spend on it.
        self._ladder: list[tuple[Rung, float]] = [(dense, math.inf)]
        small = size <= ALWAYS_DENSE and (n <= 10_000 or size <= FEW_MOMENTS)
        if small or balance.stored or not balance.m:
            return
        if size <= _EASILY_DENSE:
            self._ladder.insert(0, (DiagonalRung(), dense_cost))
        else:
            on_heavy = dense_cost if size <= _MOST_DENSE else math.inf
            self._ladder[:0] = [(DiagonalRung(), _ON_DIAGONAL), (HeavyRung(), on_heavy)]

    @property
    def rung(self) -> Rung:
        return self._ladder[0][0]

    def begin_step(self) -> None:
        self.rung.begin_step(self._spent)
        self._spent = 0

    def direction(
        self, dual: DualFunction, point: DualPoint, gradient: Array, rows: Array, slow: bool
    ) -> Array:
        self._spent += 1
        if self._spent > self._ladder[0][1]:
            self._ladder, self._spent = self._ladder[1:], 0
        return self.rung.direction(dual, point, gradient, rows, slow) * dual.free
