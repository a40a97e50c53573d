"""The KKT conditions in W, checked at a point without trusting any solver.

The multipliers are those that fit the conditions best. The residual is how far a projected gradient
step on the Lagrangian, scaled by its curvature, would still move the weights.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ..common import Array
from ..solvers import fit_multipliers
from ..steps import Limit, Multipliers, Point, Rows, SquaredNorm, Task, dense, excess
from ._polish import size_of

#: A constraint that is slack by less than the first fraction may take a multiplier, and by less
#: than the second is reported as active.
_CANDIDATE, ACTIVE = 0.05, 1e-5
#: The narrowest such window. A term that cannot move has only rounding error for a gradient.
_TIGHT = 1e-9
#: The same as the first for a linear inequality, of which there may be very many.
_CANDIDATE_ROW = 1e-4
#: A weight this close to a group's floor, relatively, may be held there. With many rows the window
#: narrows, so that one seldom falls in it by chance.
_AT_FLOOR = 1e-3
_FEW_NORMALS = 3
#: The relative gain from using up a slack counts as this many times its size in the residual.
_SLACK_WEIGHT = 100.0
#: The curvature makes a difference if it brings the residual below this fraction.
_SHARP = 0.5


@dataclass(frozen=True)
class Stationarity:
    """``multipliers`` are for the limits as a task has them, and for other constraints as stated.

    ``amplification`` is how much a thin feasible set magnifies a step's error. ``gap`` is set if
    a block was judged by what its convex step still gains, and not by the KKT conditions.
    ``sharp`` says that the non-convex terms' curvature made a difference to the residual.
    """

    residual: float
    multipliers: Multipliers = field(default_factory=dict)
    amplification: float = 1.0
    gap: float | None = None
    sharp: bool = False
    objective: float = math.nan  # by the program's own expressions; set by `judge`


def has_kink(task: Task, point: Point) -> bool:
    """Whether something that has no gradient matters at these weights."""
    for limit in (x for x in task.limits if not (x.term.smooth or x.exact)):
        if limit.penalty or point.value(limit.term) > limit.bound - ACTIVE * size_of(limit, point):
            return True
    if point.loss is not None and not point.loss.smooth:
        return True
    return any(excess(each, [task.W], [point.W]) > -ACTIVE for each in task.others.values())


def stationarity(task: Task, point: Point, tol: float, refine: bool = True) -> Stationarity:
    """Refinements that can only lower the residual are skipped within ``tol``, or on request."""
    state, charge = _fitted(task, point, tol, refine, _CANDIDATE)
    # A slack constraint may have been given a needless multiplier.
    for window in (ACTIVE, _TIGHT):
        if charge > max(state.residual, tol) and (refine or state.residual <= tol):
            strict, strict_charge = _fitted(task, point, tol, refine, window)
            if max(strict.residual, strict_charge) < charge:
                state, charge = strict, strict_charge
    return replace(state, residual=max(state.residual, charge))


def _fitted(
    task: Task, point: Point, tol: float, refine: bool, window: float
) -> tuple[Stationarity, float]:
    """With multipliers for limits within ``window`` of their bounds; and the charge for slack."""
    W, scale = point.W, task.scale(point)
    gradient = np.zeros(task.n) if point.loss is None else point.loss.gradient(W)
    signed: dict[str, Array] = {}
    unsigned: dict[str, Array] = {}
    slacks: dict[str, Any] = {}
    for limit in task.limits:
        term, name = limit.term, limit.name
        if limit.exact:
            assert isinstance(term, SquaredNorm)
            unsigned[name] = term.jacobian(point.moments(term))
        elif limit.penalty or _is_candidate(limit, point, window):
            normal = term.gradient(point.moments(term))
            if limit.penalty:
                gradient = gradient + limit.penalty * normal
            if _is_candidate(limit, point, window):
                signed[name], slacks[name] = normal[None], limit.bound - point.value(term)
    chosen = {}
    for rows in filter(lambda rows: not rows.box, task.rows):
        slack = -(rows.matrix @ W + rows.offset)
        chosen[rows] = rows.equality | (slack < _CANDIDATE_ROW * task.unit * rows.lengths)
        (unsigned if rows.equality else signed)[rows.name] = dense(rows.matrix[chosen[rows]])
        slacks[rows.name] = 0.0 if rows.equality else slack[chosen[rows]]

    below, above = _slacks(task, W)
    ends = [0, *accumulate(map(len, (signed | unsigned).values()))]
    names, count = [*signed, *unsigned], sum(map(len, signed.values()))
    normals = np.vstack([np.empty((0, task.n)), *signed.values(), *unsigned.values()])
    del signed, unsigned
    if not math.isfinite(normals.sum() + gradient.sum()):
        return Stationarity(math.inf), 0.0
    # With a few normals and many free weights, the multipliers are nearly always unique.
    enough = tol * scale / task.total / 10 if refine or len(normals) > _FEW_NORMALS else math.inf
    found, gradient = fit_multipliers(
        gradient, normals, count, below, above, enough, task.counts.mass
    )
    del normals
    fitted = {name: found[start:end] for name, (start, end) in zip(names, pairwise(ends))}
    steps = gradient, below, above, tol if refine else math.inf
    state = _length_of_step(task, point, fitted, *steps)
    # A multiplier on a slack constraint is charged with what it would gain.
    gain = sum((fitted[name] * abs(slack)).sum() for name, slack in slacks.items())

    multipliers = _of_boxes(task, W, gradient)
    for limit in filter(lambda limit: limit.name in fitted, task.limits):
        if limit.exact:
            multipliers[limit.name] = fitted[limit.name]
        elif slacks[limit.name] <= ACTIVE * size_of(limit, point):
            multipliers[limit.name] = float(fitted[limit.name][0])
    for rows, mask in chosen.items():
        values = np.zeros(len(mask))
        values[mask] = fitted[rows.name]
        multipliers[rows.name] = _shaped(rows, values)
    return replace(state, multipliers=multipliers), _SLACK_WEIGHT * float(gain) / scale


def _is_candidate(limit: Limit, point: Point, window: float) -> bool:
    if not (limit.bounded and limit.term.smooth):
        return False
    return point.value(limit.term) >= limit.bound - window * size_of(limit, point)


def _slacks(task: Task, W: Array) -> tuple[Array, Array | None]:
    """How far each weight may fall and rise, in mean weights."""
    lower, upper = task.box
    below = W - lower
    for _, term in task.non_convex:
        floor = task.counts.times(term.least_weight)
        if np.any(np.abs(W - floor) < min(_AT_FLOOR, 1 / task.n) * floor):
            kept = term.kept_rows(W)[0]
            below[kept] = np.minimum(
                below[kept], W[kept] - term.least_weight * task.counts.at(kept)
            )
    above = np.maximum(upper - W, 0) / task.unit if isinstance(upper, np.ndarray) else None
    return np.maximum(below, 0, out=below) / task.unit, above


def _length_of_step(
    task: Task,
    point: Point,
    fitted: dict[str, Array],
    gradient: Array,
    below: Array,
    above: Array | None,
    tol: float,
) -> Stationarity:
    """The root mean square of the projected step, over all copies of the rows."""
    counts = task.counts

    def length(curvature: Any) -> float:
        move = np.minimum(below, gradient / curvature)
        move = move if above is None else np.maximum(move, -above)
        return math.sqrt(float(move @ counts.over(move)) / task.n)

    def weight_of(limit: Limit, with_penalty: bool = True) -> float:
        multiplier = 0.0 if limit.exact or limit.name not in fitted else fitted[limit.name][0]
        return (multiplier + with_penalty * limit.penalty) * task.unit

    mean_loss, convex, from_bounds = task.scale(point) / task.total, 0.0, 0.0
    for limit in task.limits:
        if limit.term.convex and isinstance(limit.term, SquaredNorm) and weight_of(limit):
            own: Any = limit.term.curvature(point.moments(limit.term))
            convex, from_bounds = (
                convex + weight_of(limit) * own,
                from_bounds + weight_of(limit, False) * own,
            )
    base = np.maximum(counts.over(mean_loss), convex)
    residual = plain = length(base)
    # A row of a rare group has a steep but sharply curved term, and a step on it is short.
    for limit, term in task.non_convex:
        if residual > tol and term.smooth and weight_of(limit):
            copies = 1.0 if counts.values is None else np.maximum(counts.values, 1.0)
            for own in term.curvatures(point.moments(term)):
                if (residual := length(curved := base + weight_of(limit) * own / copies)) <= tol:
                    break
            base = curved
    amplification = max(1.0, float(np.max(counts.times(from_bounds))) / mean_loss)
    return Stationarity(residual, {}, amplification, sharp=residual < _SHARP * plain)


def _of_boxes(task: Task, W: Array, gradient: Array) -> Multipliers:
    """A bound on single weights takes up whatever is left of the gradient there."""
    multipliers = {}
    for rows in filter(lambda rows: rows.box, task.rows):
        columns, slopes = rows.matrix.indices, rows.matrix.data
        values = -gradient[columns] / slopes
        if not rows.equality:
            slack = -(slopes * W[columns] + rows.offset)
            values = np.maximum(values, 0) * (slack < _CANDIDATE_ROW * task.unit * rows.lengths)
        gradient = gradient + np.bincount(columns, values * slopes, task.n)
        multipliers[rows.name] = _shaped(rows, values)
    return multipliers


def _shaped(rows: Rows, values: Array) -> Any:
    return values.reshape(rows.constraint.shape, order="F") if len(values) > 1 else float(values[0])
