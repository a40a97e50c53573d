"""The KKT conditions in β within its two balls, checked without any routine that solves for β.

The multipliers are those that fit the conditions best. What is left of the Lagrangian's gradient is
measured by the length of the Newton step that it would cause. A small gradient would not be enough
when columns are nearly dependent.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from ..._common import SUM_ERROR, Array, dense
from ..form import FEASIBILITY, GAP_WEIGHT, Coefficients, Form, Multipliers, Point
from ..losses import Ball, Expansion

#: Relative to a column's length, this is the curvature's root where the data give none.
_NULL_WEIGHT = 1e-6
#: A bound on the step that is below this makes the step itself not worth working out.
_SURELY_SHORT = 1e-7

#: The step's length, the gain from any slack, and the multipliers of the L1 and the L2 ball.
_Found = tuple[float, ...]


def within_balls(form: Form, point: Point) -> tuple[float, float, Multipliers]:
    """The step's relative length, the relative gain from using up any slack, and multipliers."""
    block, scale = form.coefficients, form.objective(point).scale
    expansion, unit = block.expand(point.w, point.theta), math.sqrt(2 * scale)
    found = _under_ridge(block, expansion)
    if found is None or not found[0] <= _SURELY_SHORT * unit:
        # Another method's zeros are only tiny, but a true entry may be too. Either reading serves.
        beta = np.abs(point.theta[block.n_intercepts :])
        sizes = unit / expansion.model.scale
        tiny = beta <= FEASIBILITY * np.minimum(beta.max(initial=0.0), sizes) + SUM_ERROR * sizes
        readings = [beta == 0, tiny] if beta[tiny].any() else [tiny]
        faces = [_on_face(block, expansion, zero) for zero in readings]
        found = min(faces, key=lambda face: max(face[0] / unit, GAP_WEIGHT * face[1] / scale))
    length, gain, on_l1, on_l2 = found
    pairs = (block.l1, on_l1), (block.l2, on_l2)
    return length / unit, gain / scale, {x.name: value * x.rate for x, value in pairs if x.bounded}


def _binds(ball: Ball, value: Any) -> bool:
    return value >= ball.bound * (1 - FEASIBILITY)


def _under_ridge(block: Coefficients, expansion: Expansion) -> _Found | None:
    """A ridge alone bounds the step's length, which spares a factorisation on wide data."""
    l2, n_intercepts, beta = block.l2, block.n_intercepts, expansion.theta[block.n_intercepts :]
    if block.l1.present or block.held_at_zero or not (l2.present and expansion.parts):
        return None
    # These are the intercept's rows of the Hessian, and then of its triangular factor.
    intercept_row: Any = sum(
        (dense(x.change[:, :n_intercepts]).T @ x.gram) @ x.change for x in expansion.parts
    )
    if not (intercept_row.diagonal() > 0).all():
        return None
    intercept_row = intercept_row / np.sqrt(intercept_row.diagonal())[:, None]
    level = expansion.gradient[:n_intercepts] / intercept_row.diagonal()
    slope = (
        expansion.gradient[n_intercepts:]
        - level @ intercept_row[:, n_intercepts:]
        + 2 * l2.penalty * beta
    )
    on_l2 = max(-float(slope @ beta) / (2 * l2.bound), 0.0) if _binds(l2, beta @ beta) else 0.0
    if not on_l2 + l2.penalty:
        return None
    slope = slope + 2 * on_l2 * beta
    length = math.sqrt(level @ level + slope @ slope / (2 * (on_l2 + l2.penalty)))
    return length, on_l2 and on_l2 * (l2.bound - beta @ beta), 0.0, on_l2


def _on_face(block: Coefficients, expansion: Expansion, zero: Array) -> _Found:
    """The step on the L1 norm's face. The entries taken for ``zero`` are charged their cost."""
    model, l1, l2 = expansion.model, block.l1, block.l2
    beta, n_intercepts = model.centre, block.n_intercepts
    slope = (
        expansion.gradient[n_intercepts:]
        - model.intercept_target @ model.intercept_row[:, n_intercepts:]
    )
    level = (
        math.inf if math.isinf(model.unexplained) else float(np.linalg.norm(model.intercept_target))
    )
    if block.held_at_zero:
        binds = math.inf if slope.any() else 0.0
        return level - model.resolution, 0.0, *(binds if x.bound == 0 else 0.0 for x in (l1, l2))
    slope = slope + 2 * l2.penalty * beta
    binding = np.array([_binds(l1, np.abs(beta).sum()), _binds(l2, beta @ beta)])
    zero = zero & bool(binding[0] or l1.penalty)
    signs, multipliers = np.sign(beta), np.zeros(2)
    rows = np.vstack([model.root, _NULL_WEIGHT * model.null])
    for attempt in range(3):
        held = -(slope + 2 * multipliers[1] * beta)  # what the L1 norm's gradient must be
        entering = zero & (np.abs(held) > l1.penalty + multipliers[0]) & (attempt > 0)
        face, along = ~zero | entering, np.where(entering, np.sign(held), signs)
        columns = np.column_stack([slope + l1.penalty * along, along, 2 * beta])
        whitened = _whitened(rows[:, face], multipliers[1] + l2.penalty, columns[face])
        multipliers = _fitted(whitened[:, 0], whitened[:, 1:] * binding)
    step = math.hypot(level, float(np.linalg.norm(whitened @ np.r_[1.0, multipliers])))
    slacks = np.where(binding, [l1.bound - np.abs(beta).sum(), l2.bound - beta @ beta], 0.0)
    gain = multipliers @ slacks + 2 * (l1.penalty + multipliers[0]) * np.abs(beta[zero]).sum()
    return max(step - model.resolution, 0.0), float(gain), *multipliers.tolist()


def _whitened(rows: Array, ridge: float, gradients: Array) -> Array:
    """Gradients in coordinates where the Lagrangian's Hessian is the identity."""
    if not gradients.size:
        return gradients
    factor = np.linalg.qr(np.vstack([rows, math.sqrt(2 * ridge) * np.eye(rows.shape[1])]), mode="r")
    return solve_triangular(factor, gradients, trans="T", check_finite=False)


def _fitted(gradient: Array, normals: Array) -> Array:
    """The multipliers, none of them negative, that make ``gradient + normals @ them`` least."""
    lengths, size = np.linalg.norm(normals, axis=0), np.linalg.norm(gradient)
    if not (0 < lengths.sum() < math.inf and 0 < size < math.inf):
        return np.zeros(len(lengths))
    lengths[lengths == 0] = 1.0
    return nnls(normals / lengths, -gradient / size)[0] * size / lengths
