"""The Hessian of the dual function where most rows of K are slack, as under a bound on each pair.

A slack row's curvature comes almost wholly from its set's proximal term, which is diagonal. So only
the other rows need a dense matrix, and they are few.
"""

from __future__ import annotations

import numpy as np

from ..._common import Array
from ._cholesky import Solve
from ._dense import DenseHessian, factorised
from ._dual_function import DualFunction, DualPoint

#: A row is slack if its set gives it this many times the curvature that the data can.
_SLACK = 10.0


class ActiveRowsHessian(DenseHessian):
    def _factorise(self, dual: DualFunction, point: DualPoint, gradient: Array) -> Solve:
        step, slopes = dual.step, dual.slopes(point)
        of_data, of_sets = step.squared_lengths / point.mu, dual.set_diagonal(point)
        is_active = of_sets <= _SLACK * of_data
        for each in dual.sets:
            if (vectors := each.curvature(point.y[each.rows]).vectors) is not None:
                is_active[each.rows] |= vectors.any(axis=0)
        active = np.flatnonzero(is_active)
        rows = step.moments.pull_back_all(step.jacobian[active])
        hessian = (scaled := rows * np.sqrt(slopes / step.n)) @ scaled.T
        # The multipliers of the divergences move with y, which takes some curvature away.
        if (binding := dual.rule.binding(point.weights.multipliers)).size:
            normals = dual.rule.normals(point.w, binding)
            moves = normals * (slopes / step.n)
            hessian -= (along := rows @ moves.T) @ np.linalg.lstsq(moves @ normals.T, along.T)[0]
        on_active = factorised(hessian / point.mu, dual, point, active)
        diagonal = np.where(is_active, 1.0, of_sets + of_data * slopes.mean())

        def solve(vector: Array) -> Array:
            found = vector / diagonal
            found[active] = on_active(vector[active])
            return found

        return solve
