"""The whole Hessian of the dual function, for Newton's method.

The data's part is ``J K J' / mu``, where K sums the outer products of the moments of the rows with
positive weight. K does not depend on the linearisation, so it is kept for the whole fit and
corrected only for the rows that enter or leave.
"""

from __future__ import annotations

import numpy as np

from ...common import Array
from ...steps import Counts
from ._balance import Balance
from ._cholesky import Solve, cholesky
from ._dual_function import DualFunction, DualPoint
from ._rung import Rung, two_loops
from ._threads import sum_over_blocks

#: Relative regularisations of the matrix's two parts, and the least size that its Cholesky shifts
#: are reckoned from.
_CONE_SHIFT, _DATA_SHIFT, _LEAST_SHIFTED = 1e-11, 1e-13, 1e-6
#: After a step of at most this many iterations, a small factorisation serves the next too.
_FEW_ITERATIONS = 6
#: On large and regular data, this many rows for each unknown are a good enough sample for K.
_AMPLE = 2000


class DenseRung(Rung):
    """``life`` is the number of slow iterations that a factorisation may last."""

    complete = True

    def __init__(self, balance: Balance, counts: Counts, life: float) -> None:
        super().__init__()
        self.balance, self.counts, self._life, self._slow = balance, counts, life, 0
        self._active, self._count = np.zeros(balance.n, dtype=bool), balance.n
        self._fourth: Array | None = None
        self._solve: Solve | None = None
        self._sampled: Array | None = None
        share = _AMPLE * balance.size / balance.n
        if share < 1 and counts.values is None and balance.products.regular:
            self._sampled = np.random.default_rng(0).random(balance.n) < share
            self._count = int(self._sampled.sum())

    def forget(self) -> None:
        super().forget()
        self._solve = None

    def begin_step(self, iterations: int) -> None:
        if not self._life:
            self._secants.clear()
            self._solve = self._solve if 0 < iterations <= _FEW_ITERATIONS else None

    def direction(
        self, dual: DualFunction, point: DualPoint, gradient: Array, rows: Array, slow: bool
    ) -> Array:
        self._slow += slow
        if self._solve is None or self._slow > self._life:
            self.forget()
            self._solve, self._slow = self._factorise(dual, point, rows), 0
        return two_loops(self._secants, self._solve, gradient)

    def _factorise(self, dual: DualFunction, point: DualPoint, rows: Array) -> Solve:
        active = dual.support(point)
        if self._sampled is not None and dual.is_thin(point):  # it would hide the flat direction
            self._sampled, self._fourth, self._count = None, None, dual.n
        if self._sampled is not None:
            active &= self._sampled
        changed = np.flatnonzero(active != self._active)
        if self._fourth is None or len(changed) > np.count_nonzero(active):
            self._fourth = self._outer_products(np.flatnonzero(active))
        elif changed.size:
            self._fourth += self._outer_products(changed[active[changed]])
            self._fourth -= self._outer_products(changed[~active[changed]])
        self._active = active
        jacobian = dual.linearisation.jacobian
        hessian = jacobian @ (jacobian @ self._fourth).T / (self._count * point.mu)
        diagonal, terms = dual.support_curvature(point)[0], self._rank_ones(dual, point, rows)
        # The size of an entry before cancellation tells what is only rounding error.
        size = np.einsum("ij,ij->i", *[dual.linearisation.coefficients] * 2) / point.mu
        hessian.flat[:: len(size) + 1] += diagonal * (1 + _CONE_SHIFT) + _DATA_SHIFT * size
        if terms:
            vectors = np.array([vector for _, vector in terms])
            hessian += (vectors.T * [weight for weight, _ in terms]) @ vectors
        if not dual.free.all():
            hessian *= np.outer(dual.free, dual.free)
            hessian[~dual.free, ~dual.free] = 1.0
        return cholesky(hessian.copy, np.abs(hessian.diagonal()) + _LEAST_SHIFTED * size)

    def _outer_products(self, rows: Array) -> Array:
        def block(part: slice) -> Array:
            lifted = self.balance.lift(rows[part])
            if self.counts.values is not None:
                lifted *= np.sqrt(self.counts.mass[rows[part]])
            return lifted @ lifted.T

        size = self.balance.size
        if not rows.size:
            return np.zeros((size, size))
        return sum_over_blocks(block, len(rows), max(2**16 // size, 400))

    def _rank_ones(
        self, dual: DualFunction, point: DualPoint, rows: Array
    ) -> list[tuple[float, Array]]:
        terms = dual.support_curvature(point)[1]
        if dual.binds(point):
            moving, budget, step = rows - dual.linearisation.offset, dual.dispersion, dual.step
            if (held := step.kept[point.w[step.kept] <= step.minima]).size:
                fixed = self.balance.lift(held) @ point.w[held] / dual.n
                moving = moving - dual.linearisation.jacobian @ fixed
                budget -= point.w[held] ** 2 @ (1 / self.counts.at(held)) / dual.n
            terms.append((-1 / (point.mu * budget), moving))
        return terms
