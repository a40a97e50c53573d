"""The choice among approximations to the inverse Hessian of the dual function."""

from __future__ import annotations

import math

from ..._common import Array
from ..moments import FEW_MOMENTS
from ._active_rows import ActiveRowsHessian
from ._dense import DenseHessian
from ._diagonal import DiagonalHessian
from ._dual_function import DualFunction, DualPoint
from ._heavy_rows import HeavyRowsHessian
from ._lbfgs import Preconditioner
from ._sets import NormBall
from ._step import DualStep

#: Numbers of moments up to which the whole Hessian is always used, soon repays its cost, and fits.
ALWAYS_DENSE, _EASILY_DENSE, _MOST_DENSE = 260, 1500, 3000
#: The iterations that a step may spend on the diagonal, where the heavy rows come next.
_ON_DIAGONAL = 30.0
_OVERHEAD_FLOPS = 5e6  # what the interpreter adds to an iteration


class Preconditioners:
    """L-BFGS on top of the Hessian's diagonal, that and its heaviest rows, or all of it.

    It starts with the cheapest that is likely to do, and moves to the next once a single step has
    spent about as much on iterations as that would cost to build.
    """

    def __init__(self, step: DualStep) -> None:
        self._moments, self._rows, self._spent = step.moments, step.sets[-1].rows.stop, 0
        n, size, term = step.n, step.moments.size, step.closed_form
        width = math.sqrt(2 * size) if term is None else len(term.pairs)
        iteration = 6.0 * n * (width + 6) ** 2 + _OVERHEAD_FLOPS
        factor_cost = (size**3 / 3 + 100.0 * size**2) / iteration
        dense_cost = 20 + n * size**2 / iteration / 2 + factor_cost
        #: Each in turn, with the iterations that one step may spend on it.
        self._queue: list[tuple[Preconditioner, float]] = []
        small = size <= ALWAYS_DENSE and (n <= 10_000 or size <= FEW_MOMENTS)
        # L-BFGS copes badly with the many kinks of a bound on each residual.
        kinked = any(isinstance(x, NormBall) and x.order != 2 for x in step.sets)
        if kinked and not small:
            self._queue = [(ActiveRowsHessian(step.moments, 0), math.inf)]
            return
        until_dense = dense_cost if size <= _MOST_DENSE else math.inf
        if size > _EASILY_DENSE and term is not None and step.rule.plain:
            self._queue = [(DiagonalHessian(), _ON_DIAGONAL), (HeavyRowsHessian(), until_dense)]
        elif size > _MOST_DENSE or not (small or term is None):
            self._queue = [(DiagonalHessian(), until_dense)]
        life = 0 if size <= FEW_MOMENTS or kinked else max(factor_cost // 2, 2)
        self._queue.append((DenseHessian(step.moments, life), math.inf))

    def suit(self, step: DualStep) -> bool:
        return step.moments is self._moments and step.sets[-1].rows.stop == self._rows

    @property
    def current(self) -> Preconditioner:
        return self._queue[0][0]

    def begin_step(self) -> None:
        self.current.begin_step(self._spent)
        self._spent = 0

    def direction(self, dual: DualFunction, point: DualPoint, gradient: Array, slow: bool) -> Array:
        self._spent += 1
        if self._spent > self._queue[0][1]:
            self._queue, self._spent = self._queue[1:], 0
        return self.current.direction(dual, point, gradient, slow)
