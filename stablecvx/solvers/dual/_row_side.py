"""The weight step on the side of the n weights, for when those are fewer than the pairs.

The squared norms of the residual and of the drift are quadratics in w, with n x n Hessians. This
module builds them, and keeps them and the multipliers from one step to the next.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import psutil
from scipy.linalg import blas

from ...common import Array
from ._active_set import ActiveSet, Quadratic
from ._balance import Balance
from ._threads import blas_threads
from ._units import ScaledSolution, ScaledStep

#: Hessians serve for later rough steps while no group's weight has changed by this fraction, nor
#: the weights by three times as much in root mean square. The gradients are always exact.
_NEAR = 0.1
_BYTES = 5 * 8  # for each pair of rows


@dataclass(frozen=True)
class _Hessians:
    """Of the residual's and the drift's halved squares, times n; only the lower triangles."""

    residual: Array
    drift: Array
    slopes: tuple[Array, Array]  # the drift's, for a proximal weight of 1
    w: Array
    denominators: Array


def row_side_cost(balance: Balance) -> float:
    """Roughly the arithmetic in a step; infinite unless the rows are the smaller side, and fit."""
    n = balance.n
    if balance.m <= n or _BYTES * n * n > psutil.virtual_memory().total / 2:
        return math.inf
    corrections = len(balance.plan.j)
    return n * n * (4.0 * balance.design.p + corrections + n + 1500) + 3e8


class RowSide:
    def __init__(self, balance: Balance) -> None:
        self.balance, self.iterations = balance, 0
        self._hessians: _Hessians | None = None
        self._last: tuple[object, tuple[float, float] | None] = None, None

    def solve(
        self, step: ScaledStep, tolerance: float, exact: bool, max_iter: int
    ) -> ScaledSolution | None:
        """None if the method does not settle."""
        with np.errstate(all="ignore"):
            method = ActiveSet(step, *self._quadratics(step, exact))
            start = self._last[1] if self._last[0] == step.kind else None
            self._last = None, None
            try:
                w = method.solve(start, tolerance, exact, max_iter)
            finally:
                self.iterations = method.factorisations
            if w is None:
                return None
            self._last = step.kind, method.at[:2]
            multipliers = {role: value * step.scale for role, value in method.by_role().items()}
            bound = method.lower_bound * step.scale if exact else -math.inf
            return ScaledSolution(w, multipliers, np.empty(0), self.balance.moments(w), bound)

    def _quadratics(self, step: ScaledStep, exact: bool) -> tuple[Quadratic, Quadratic]:
        """The halved squares of the residual and of the drift, around the step's centre."""
        balance, hessians = self.balance, self._updated(step, exact)
        residual, derivative = balance.residual_at(step.at), balance.derivative_at(step.at)
        on_z, on_total = hessians.slopes
        drift = np.zeros(len(on_z))
        if step.moments is not step.at:
            moved = balance.gram(step.moments - step.at)
            residual = residual + derivative.times(moved)
            drift = on_z * moved[:-1, -1] + on_total * moved[-1, -1]
        along = balance.products.z.times(np.append(on_z * drift, on_total @ drift))
        slope = balance.forms(derivative.adjoint(residual))
        return (
            Quadratic(float(np.vdot(residual, residual)) / 2, slope, hessians.residual),
            Quadratic(float(drift @ drift) / 2, along, hessians.drift),
        )

    def _updated(self, step: ScaledStep, exact: bool) -> _Hessians:
        balance, at, last = self.balance, step.at, self._hessians
        denominators = balance.denominators(at)
        if last is not None:
            moved, near = step.centre - last.w, 0.0 if exact else _NEAR
            same = np.all(np.abs(denominators / last.denominators - 1) <= near)
            if same and moved @ step.counts.over(moved) <= balance.n * (3 * near) ** 2:
                return last
        self._hessians = last = None  # frees their memory first
        residual = balance.derivative_at(at).kernel(balance.products, balance.plan)
        residual *= 1 / balance.n
        on_z, on_total = slopes = balance.drift_slopes(at, step.centre, balance.residual_at(at))
        rows = on_z[:, None] * balance.products.z.block(slice(None))[:-1] + on_total[:, None]
        with blas_threads(balance.n):
            drift = blas.dsyrk(1 / balance.n, rows.T, lower=True)
        self._hessians = _Hessians(residual, drift, slopes, step.centre, denominators)
        return self._hessians
