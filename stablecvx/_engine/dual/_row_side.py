"""The weight step on the side of the n weights, for when those are fewer than the pairs.

The squared norms of the residual and of the drift are quadratics in w, with n x n Hessians. This
module builds them, and keeps them and the multipliers from one step to the next.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas

from ..._common import Array, dense, fits_in_memory
from ..form import Limit
from ..moments import blas_threads
from ..terms import ClosedForm
from ._active_set_method import ActiveSetMethod, Quadratic, RowProblem
from ._preconditioners import ALWAYS_DENSE
from ._sets import Interval, NormBall, Penalty
from ._shape import affine_of
from ._step import DualSolution, DualStep

#: Hessians serve for later rough steps while no group's weight has changed by this fraction, nor
#: the weights by three times as much in root mean square. The gradients are always exact.
_NEAR = 0.1
_BYTES_PER_ENTRY = 80  # of an n x n matrix: five of them may take half of the memory


@dataclass(frozen=True)
class _Hessians:
    """Of the residual's and the drift's halved squares, times n; only the lower triangles."""

    term: ClosedForm
    residual: Array
    drift: Array
    slopes: tuple[Array, Array]  # the drift's, for a proximal weight of 1
    w: Array
    denominators: Array


def break_even(step: DualStep) -> float:
    """The dual iterations that cost as much as a step on this side; infinite if it cannot be used.

    It needs one balance term in closed form, the usual dispersion, and one constraint on the total.
    Exact balance has a multiplier for each pair, which only the dual method finds.
    """
    term, n, shape = step.closed_form, step.n, step.shape
    if term is None or term.residuals <= n or step.moments.size <= ALWAYS_DENSE:
        return math.inf
    totals = [each for each in shape.affine if affine_of(each).is_total]
    usual = (
        step.rule.plain
        and (len(shape.balances), term.order, len(totals)) == (1, 2, 1)
        and not shape.balances[0].equality
        and all(x.equality or (x is totals[0] and isinstance(x, Limit)) for x in shape.affine)
    )
    if not (usual and fits_in_memory(_BYTES_PER_ENTRY * n * n)):
        return math.inf
    this_side = n * n * (4.0 * term.design.p + len(term.plan.j) + n + 1500) + 3e8
    return this_side / (4 * n * term.products.cost + 5e3 * term.residuals + 1e7)


class RowSide:
    def __init__(self) -> None:
        self.iterations = 0
        self._hessians: _Hessians | None = None
        self._last: tuple[object, tuple[float, float] | None] = None, None

    @np.errstate(all="ignore")
    def solve(
        self, step: DualStep, tolerance: float, exact: bool, max_iter: int
    ) -> DualSolution | None:
        """None if the method does not settle."""
        problem, total_at = _row_problem(step)
        method = ActiveSetMethod(problem, *self._quadratics(step, exact))
        start = self._last[1] if self._last[0] == step.kind else None
        self._last = None, None
        try:
            w = method.solve(start, tolerance, exact, max_iter)
        finally:
            self.iterations = method.factorisations
        if w is None:
            return None
        self._last = step.kind, method.at[:2]
        on_dispersion, on_balance, on_total = method.multipliers()
        # The loop has no need of the equalities' multipliers.
        on_sets = [0.0] * len(step.sets)
        on_sets[0], on_sets[total_at] = on_balance, on_total
        bound = method.lower_bound if exact else -math.inf
        return DualSolution(w, step.moments.of(w), on_sets, np.array([on_dispersion]), bound)

    def _quadratics(self, step: DualStep, exact: bool) -> tuple[Quadratic, Quadratic]:
        """The halved squares of the residual and of the drift, around the step's centre."""
        term, at = step.closed_form, step.linearised_at
        own = step.step.own_moments[step.shape.balances[0].name]
        assert term is not None
        hessians = self._updated(step, term, at, exact)
        residual, derivative = term.matrix_at(at), term.derivative_at(at)
        on_z, on_total = hessians.slopes
        drift = np.zeros(len(on_z))
        if own is not at:
            moved = term.moment_map.as_gram(own - at)
            residual = residual + derivative.times(moved)
            drift = on_z * moved[:-1, -1] + on_total * moved[-1, -1]
        along = term.products.z.times(np.append(on_z * drift, on_total @ drift))
        slope = term.products.forms(derivative.adjoint(residual))
        return (
            Quadratic(float(np.vdot(residual, residual)) / 2, slope, hessians.residual),
            Quadratic(float(drift @ drift) / 2, along, hessians.drift),
        )

    def _updated(self, step: DualStep, term: ClosedForm, at: Array, exact: bool) -> _Hessians:
        last, denominators = self._hessians, term.denominators(at)
        if last is not None and last.term is term:
            moved, near = step.centre - last.w, 0.0 if exact else _NEAR
            same = np.all(np.abs(denominators / last.denominators - 1) <= near)
            if same and moved @ step.counts.over(moved) <= step.n * (3 * near) ** 2:
                return last
        self._hessians = last = None  # frees their memory first
        residual = term.derivative_at(at).kernel(term.products, term.plan)
        residual *= 1 / step.n
        on_z, on_total = slopes = term.drift_slopes(at, step.centre, term.matrix_at(at))
        rows = on_z[:, None] * term.products.z.block(slice(None))[:-1] + on_total[:, None]
        with blas_threads(step.n):
            drift = blas.dsyrk(1 / step.n, rows.T, lower=True)
        self._hessians = _Hessians(term, residual, drift, slopes, step.centre, denominators)
        return self._hessians


def _row_problem(step: DualStep) -> tuple[RowProblem, int]:
    """The step as the active set method takes it, and the position of its total among the sets."""
    rule, first_affine = step.rule, len(step.sets) - len(step.shape.affine)
    maps = [affine_of(each) for each in step.shape.affine]
    position = next(at for at, each in enumerate(maps) if each.is_total)
    maps.insert(0, maps.pop(position))
    sizes = np.concatenate([each.sizes for each in maps])
    sizes[0] = maps[0].matrix[0, 0]
    normals = np.vstack([dense(each.matrix) for each in maps]) / sizes[:, None]
    targets = -np.concatenate([each.offset for each in maps]) / sizes / step.n
    balance, total, proximal = step.sets[0], step.sets[first_affine + position], step.step.proximal
    radius, on_residual, on_drift = math.inf, balance.stiffness, step.sets[1].stiffness * proximal
    if isinstance(balance, NormBall):
        radius, on_residual, on_drift = balance.radius, 0.0, 0.0
    lower, costs = np.bincount(rule.box.kept, rule.box.minima, step.n), step.costs()
    problem = RowProblem(
        costs=np.zeros(step.n) if costs is None else costs,
        centre=step.centre,
        mass=step.counts.uniform(),
        lower=lower,
        dispersion=2 * rule.budgets[0],
        radius=radius,
        proximal=proximal,
        penalties=(rule.penalties[0], on_residual, on_drift),
        normals=normals,
        targets=targets,
        room=total.high if isinstance(total, Interval) else 0.0,
        stiffness=total.stiffness if isinstance(total, Penalty) else 0.0,
        ceiling=step.ceiling(),
    )
    return problem, first_affine + position
