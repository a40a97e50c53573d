"""Put a step's answer exactly on the printed constraints.

A solver leaves a small error, and a linearisation a second-order one. Newton's method along the
normals of the active constraints removes both, and changes the objective only to second order. So
every iterate is feasible, and the objectives of two rounds can be compared without noise.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from ..programs._design import Array
from ._task import Point, Task

_EXACT = 1e-11
_SNAP = 1e-5  # a priced constraint that is slack by less than this is meant to be active


def residual_normals(task: Task, moments: Array) -> Array:
    """n times the Jacobian of the residual in w, shape (m, n)."""
    balance = task.balance
    return balance.sparse(balance.slopes(moments)) @ balance.lift(slice(None))


def least_squares(normals: Array, weights: Array, right: Array) -> Array:
    """Solve ``(normals * weights) @ normals.T @ x / n = right``, whatever its rank."""
    gram = np.zeros((len(normals), len(normals)))
    for start in range(0, len(weights), 2**14):
        block = normals[:, start : start + 2**14]
        gram += (block * weights[start : start + 2**14]) @ block.T
    size = np.sqrt(gram.diagonal())
    size[size == 0] = 1.0
    values, vectors, _ = lapack.dsyevd(gram / size / size[:, None])
    kept = values > 1e-13 * len(values)
    return (
        vectors[:, kept] @ ((right / size) @ vectors[:, kept] / values[kept]) / size * len(weights)
    )


def polish(task: Task, point: Point, lower: Array | float = 0.0) -> Point | None:
    """The nearby feasible point, or None if Newton's method does not find one."""
    balance, n = task.balance, len(point.w)
    held: set[str] = set()
    worst, exact = math.inf, _EXACT
    if point.prices:  # a high price magnifies a constraint's error in the objective
        worth = sum(
            price * task.limits[role].bound
            for role, price in point.prices.items()
            if price > 0 and task.limits[role].bounded
        )
        exact = max(_EXACT / max(1.0, 20 * worth / (task.objective(point) or 1.0)), 2e-15)
    for _ in range(8):
        gaps = _gaps(task, point, held)
        error = max((float(np.abs(gap).max()) / size for gap, size in gaps.values()), default=0.0)
        if error <= exact or (error <= 1e-8 and error > worst / 2):
            return point if task.meets_extra(point.w) else None
        if not error < 2 * worst:
            return None
        worst, w = error, point.w
        rows = []
        for role in gaps:
            if role == "balance":
                zero = task.limits.balance.bound == 0
                moments = point.moments
                rows.append(residual_normals(task, moments) if zero else balance.gradient(moments))
            elif role == "equalities":
                rows.append(balance.equalities)
            else:
                rows.append(2 * w if role == "dispersion" else np.ones(n))
        normals, room = np.vstack(rows), w - lower
        del rows
        right = np.concatenate([gap for gap, _ in gaps.values()])
        # Each weight moves in proportion to its room, so zeros stay zeros.
        factor = least_squares(normals, room, right) @ normals
        if not np.abs(factor[room > 1e-6]).max(initial=0) < 0.9:
            return None
        w = w - room * np.minimum(factor, 1.0)
        point = replace(point, w=w, moments=balance.moments(w))
    return None


def _gaps(task: Task, point: Point, held: set[str]) -> dict[str, tuple[Array, float]]:
    """How far each constraint to be held is from its bound, and the size that is relative to."""
    balance, limits = task.balance, task.limits
    terms = task.terms(point)
    gaps: dict[str, tuple[Array, float]] = {}
    for role in ("balance", "dispersion", "mean"):
        bound = limits[role].bound
        if bound == math.inf or (role == "balance" and not balance.m):
            continue
        priced = point.prices.get(role, 0.0) > 0
        if bound == 0 or terms[role] > bound * (1 - _SNAP if priced else 1 + _EXACT):
            held.add(role)
        if role not in held:
            continue
        if role == "mean":
            off = point.moments[balance.total_at] - 1
            gaps[role] = np.array([off - math.copysign(math.sqrt(bound), off)]), 1e-2
        elif bound == 0:
            gaps[role] = balance.residual(point.moments), 1.0
        else:
            gaps[role] = np.array([terms[role] - bound]), max(bound, 1e-3 * math.sqrt(bound))
    if len(balance.equalities):
        gaps["equalities"] = point.moments[balance.total_at + 1 :], 1.0
    return gaps
