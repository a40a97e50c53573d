"""The whole Hessian of the dual function, for Newton's method.

The data's part is ``J C J' / mu``, where C sums the outer products of the rows' moments, each times
the slope of its weight. C does not depend on the linearisation, so it is kept for the whole fit and
corrected only for the rows whose slopes have changed much.
"""

from __future__ import annotations

import numpy as np

from ..._common import BLOCK_ENTRIES, Array
from ..moments import Moments, sum_over_blocks
from ._cholesky import Solve, cholesky
from ._dual_function import DualFunction, DualPoint
from ._lbfgs import Preconditioner, two_loops

#: Relative regularisations of the matrix's two parts, and the least size that its Cholesky shifts
#: are reckoned from.
_SET_SHIFT, _DATA_SHIFT, _LEAST_SHIFTED = 1e-11, 1e-13, 1e-6
#: After a step of at most this many iterations, a small factorisation serves the next too.
_FEW_ITERATIONS = 6
#: A row's slope is brought up to date once it has changed by this fraction.
_CHANGED = 0.25
#: A weight that no divergence covers has an endless slope, which single precision cannot hold.
_STEEPEST = 1e12


class DenseHessian(Preconditioner):
    """``life`` is the number of slow iterations that a factorisation may last."""

    is_whole_hessian = True

    def __init__(self, moments: Moments, life: float) -> None:
        super().__init__()
        self._moments, self._life, self._slow = moments, life, 0
        self._slopes, self._outer = np.zeros(0, dtype=np.float32), np.zeros(0)
        self._solve: Solve | None = None

    def forget(self) -> None:
        super().forget()
        self._solve = None

    def begin_step(self, iterations: int) -> None:
        if not self._life:
            self._secants.clear()
            self._solve = self._solve if 0 < iterations <= _FEW_ITERATIONS else None

    def direction(self, dual: DualFunction, point: DualPoint, gradient: Array, slow: bool) -> Array:
        self._slow += slow
        if self._solve is None or self._slow > self._life:
            self.forget()
            self._solve, self._slow = self._factorise(dual, point, gradient), 0
        return two_loops(self._secants, self._solve, gradient)

    def _factorise(self, dual: DualFunction, point: DualPoint, gradient: Array) -> Solve:
        step = dual.step
        self._update(np.minimum(dual.slopes(point), _STEEPEST).astype(np.float32))
        hessian = step.jacobian @ (step.jacobian @ self._outer).T
        hessian -= self._along_bounds(dual, point, gradient)
        hessian /= point.mu
        return factorised(hessian, dual, point, np.arange(len(hessian)))

    def _update(self, slopes: Array) -> None:
        if self._slopes.size:
            changed = np.flatnonzero(np.abs(slopes - self._slopes) > _CHANGED * slopes)
        if not self._slopes.size or 2 * len(changed) > np.count_nonzero(slopes):
            changed = np.flatnonzero(slopes)
            self._slopes = np.zeros(len(slopes), dtype=np.float32)
            self._outer = np.zeros((self._moments.size, self._moments.size))
        changes = slopes[changed].astype(float) - self._slopes[changed]
        self._slopes[changed] = slopes[changed]
        for sign in (1, -1):
            if (part := sign * changes > 0).any():
                self._outer += sign * self._outer_products(changed[part], sign * changes[part])

    def _outer_products(self, rows: Array, weights: Array) -> Array:
        def block(part: slice) -> Array:
            lifted = self._moments.lift(rows[part])
            lifted *= np.sqrt(weights[part])
            return lifted @ lifted.T

        size = max(BLOCK_ENTRIES // self._moments.size, 400)
        return sum_over_blocks(block, len(rows), size) / self._moments.n

    def _along_bounds(self, dual: DualFunction, point: DualPoint, gradient: Array) -> Array | float:
        """The curvature that is lost because the multipliers of the divergences move with y."""
        step, rule, w = dual.step, dual.rule, point.w
        if not (binding := rule.binding(point.weights.multipliers)).size:
            return 0.0
        box = rule.box
        if rule.plain and step.counts.values is None and np.all(w[box.kept] > box.minima):
            rows = point.target - gradient - step.offset  # the normal is w, so this needs no pass
            return np.outer(rows, rows) / (2 * rule.budgets[0])
        normals = rule.normals(w, binding)
        moves = normals * self._slopes
        rows = np.array([step.jacobian @ step.moments.of(move) for move in moves])
        return rows.T @ np.linalg.lstsq(moves @ normals.T / step.n, rows)[0]


def factorised(hessian: Array, dual: DualFunction, point: DualPoint, rows: Array) -> Solve:
    """Add the sets' curvature to the data's part of the Hessian in some rows, and factorise it."""
    # The size of an entry before cancellation tells what is only rounding error.
    size = dual.step.squared_lengths / point.mu
    diagonal = _DATA_SHIFT * size
    for each in dual.sets:
        own, vectors, middle = each.curvature(point.y[each.rows])
        diagonal[each.rows] += own * (1 + _SET_SHIFT)
        if vectors is not None:
            place = slice(*np.searchsorted(rows, [each.rows.start, each.rows.stop]))
            vectors = vectors[:, rows[place] - each.rows.start]
            hessian[place, place] += vectors.T @ middle @ vectors
    hessian.flat[:: len(rows) + 1] += diagonal[rows]
    return cholesky(hessian.copy, np.abs(hessian.diagonal()) + _LEAST_SHIFTED * size[rows])
