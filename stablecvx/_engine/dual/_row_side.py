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
from ._active_set import ActiveSet, Quadratic, RowProblem
from ._preconditioners import ALWAYS_DENSE
from ._scaled import ScaledSolution, ScaledStep
from ._sets import Interval, NormBall, Penalty
from ._shape import affine_of

#: Hessians serve for later rough steps while no group's weight has changed by this fraction, nor
#: the weights by three times as much in root mean square. The gradients are always exact.
_NEAR = 0.1
_BYTES_PER_ENTRY = 80  # of an n x n matrix: five of them may take half of the memory


@dataclass(frozen=True)
class _Hessians:
    """Of the residual's and the drift's halved squares, times n; only the lower triangles."""

    form: ClosedForm
    residual: Array
    drift: Array
    slopes: tuple[Array, Array]  # the drift's, for a proximal weight of 1
    w: Array
    denominators: Array


def break_even(step: ScaledStep) -> float:
    """The dual iterations that cost as much as a step on this side; infinite if it cannot be used.

    It needs one balance term in closed form, the usual dispersion, and one constraint on the total.
    Exact balance has a multiplier for each pair, which only the dual method finds.
    """
    form, n, shape = step.closed_form, step.n, step.shape
    if form is None or form.residuals <= n or step.moments.size <= ALWAYS_DENSE:
        return math.inf
    totals = [each for each in shape.affine if affine_of(each).is_total]
    usual = (
        step.rule.plain
        and (len(shape.balances), form.order, len(totals)) == (1, 2, 1)
        and not shape.balances[0].equality
        and all(x.equality or (x is totals[0] and isinstance(x, Limit)) for x in shape.affine)
    )
    if not (usual and fits_in_memory(_BYTES_PER_ENTRY * n * n)):
        return math.inf
    this_side = n * n * (4.0 * form.design.p + len(form.plan.j) + n + 1500) + 3e8
    return this_side / (4 * n * form.products.cost + 5e3 * form.residuals + 1e7)


class RowSide:
    def __init__(self) -> None:
        self.iterations = 0
        self._hessians: _Hessians | None = None
        self._last: tuple[object, tuple[float, float] | None] = None, None

    @np.errstate(all="ignore")
    def solve(
        self, step: ScaledStep, tolerance: float, exact: bool, max_iter: int
    ) -> ScaledSolution | None:
        """None if the method does not settle."""
        problem, total_at = _row_problem(step)
        method = ActiveSet(problem, *self._quadratics(step, exact))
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
        return ScaledSolution(w, step.moments.of(w), on_sets, np.array([on_dispersion]), bound)

    def _quadratics(self, step: ScaledStep, exact: bool) -> tuple[Quadratic, Quadratic]:
        """The halved squares of the residual and of the drift, around the step's centre."""
        form, at = step.closed_form, step.linearised_at
        own = step.step.own_moments[step.shape.balances[0].name]
        assert form is not None
        hessians = self._updated(step, form, at, exact)
        residual, derivative = form.matrix_at(at), form.derivative_at(at)
        on_z, on_total = hessians.slopes
        drift = np.zeros(len(on_z))
        if own is not at:
            moved = form.moment_map.as_gram(own - at)
            residual = residual + derivative.times(moved)
            drift = on_z * moved[:-1, -1] + on_total * moved[-1, -1]
        along = form.products.z.times(np.append(on_z * drift, on_total @ drift))
        slope = form.products.forms(derivative.adjoint(residual))
        return (
            Quadratic(float(np.vdot(residual, residual)) / 2, slope, hessians.residual),
            Quadratic(float(drift @ drift) / 2, along, hessians.drift),
        )

    def _updated(self, step: ScaledStep, form: ClosedForm, at: Array, exact: bool) -> _Hessians:
        last, denominators = self._hessians, form.denominators(at)
        if last is not None and last.form is form:
            moved, near = step.centre - last.w, 0.0 if exact else _NEAR
            same = np.all(np.abs(denominators / last.denominators - 1) <= near)
            if same and moved @ step.counts.over(moved) <= step.n * (3 * near) ** 2:
                return last
        self._hessians = last = None  # frees their memory first
        residual = form.derivative_at(at).kernel(form.products, form.plan)
        residual *= 1 / step.n
        on_z, on_total = slopes = form.drift_slopes(at, step.centre, form.matrix_at(at))
        rows = on_z[:, None] * form.products.z.block(slice(None))[:-1] + on_total[:, None]
        with blas_threads(step.n):
            drift = blas.dsyrk(1 / step.n, rows.T, lower=True)
        self._hessians = _Hessians(form, residual, drift, slopes, step.centre, denominators)
        return self._hessians


def _row_problem(step: ScaledStep) -> tuple[RowProblem, int]:
    """The step as the active set method takes it, and the position of its total among the sets."""
    rule, first_affine = step.rule, len(step.sets) - len(step.shape.affine)
    maps = [affine_of(each) for each in step.shape.affine]
    position = next(at for at, each in enumerate(maps) if each.is_total)
    maps.insert(0, maps.pop(position))
    sizes = np.concatenate([each.sizes for each in maps])
    sizes[0] = maps[0].matrix[0, 0]
    normals = np.vstack([dense(each.matrix) for each in maps]) / sizes[:, None]
    targets = -np.concatenate([each.offset for each in maps]) / sizes / step.step.split.total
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
