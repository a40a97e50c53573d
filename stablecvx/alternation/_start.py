"""The feasible start, and the two ends of the feasibility frontier that it is found from."""

from __future__ import annotations

import math

import numpy as np

from ..errors import SolverFailure
from ..programs._limits import Limit
from ._loop import Descent, Watcher, descend, reweight
from ._task import Point, Task

#: Among weights of equal imbalance, this penalty picks the least dispersed.
_TIE_BREAK = 1e-5


def uniform(task: Task) -> Point:
    """Equal weights: at mean 1, or as near to it as the dispersion bound allows."""
    level = min(1.0, math.sqrt(task.limits.dispersion.bound))
    return Point(np.full(task.balance.design.n, level), task.balance.uniform_moments * level)


def least_imbalance(
    task: Task,
    dispersion: float,
    start: Point | None = None,
    enough: float = 0.0,
    tol: float = 0.1,
) -> Point:
    """Lower the balance term within a dispersion bound, stopping early once it is ``enough``.

    It also stops once a round gains less than ``tol`` of what was gained, and of what is missing.
    """
    limits = task.limits.but(balance=Limit(penalty=1.0), dispersion=Limit(dispersion, _TIE_BREAK))
    inner = task.weights_only(limits)
    point = start or uniform(inner)
    if not inner.meets_extra(point.w):
        point = reweight(inner, point, None, point.moments, 0.0)
    if dispersion <= limits.least_dispersion * (1 + 1e-9):
        return point
    values: list[float] = []

    def watch(point: Point, _: float) -> bool:
        values.append(task.balance.value(point.moments))
        if values[-1] <= enough or len(values) < 3:
            return values[-1] <= enough
        gain = values[-2] - values[-1]
        return gain < tol * min(values[0] - values[-1], 2 * (values[-1] - enough))

    return descend(inner, point, 1e-5, 100, watch).point


def least_dispersion(
    task: Task,
    balance: float,
    cap: float,
    tol: float,
    max_iter: int,
    watch: Watcher | None = None,
    start: Point | None = None,
) -> Descent | Point:
    """Minimise the dispersion within a balance bound.

    Where no weights under ``cap`` are found to meet that bound, this returns the least imbalanced
    ones instead.
    """
    inner = task.weights_only(
        task.limits.but(balance=Limit(balance), dispersion=Limit(penalty=1.0))
    )
    point = start or uniform(inner.weights_only(inner.limits.but(dispersion=Limit(cap))))
    if not _meets(inner, point):
        point, found = _enter(inner, point, cap)
        if not found:
            return point
    return descend(inner, point, tol, max_iter, watch)


def _meets(task: Task, point: Point) -> bool:
    value = task.balance.value(point.moments)
    within = value <= task.limits.balance.bound * (1 + 1e-10) + 1e-22
    return within and task.meets_extra(point.w)


def _enter(task: Task, point: Point, cap: float) -> tuple[Point, bool]:
    """Reach the balance bound: in one step if possible, or else by lowering the imbalance."""
    bound, n = task.limits.balance.bound, len(point.w)
    most = min(cap, float(n))
    ceiling, failed = min(most, 4.0), False
    while True:
        capped = task.weights_only(task.limits.but(dispersion=Limit(ceiling, 1.0)))
        try:
            if ceiling > task.limits.least_dispersion * (1 + 1e-9):
                return reweight(capped, point, None, point.moments, 1e-3), True
        except SolverFailure:
            pass  # a step can be infeasible where the program is not
        if failed:
            if ceiling >= most:
                return point, False
            ceiling = min(most, 4 * ceiling)
        try:
            point = least_imbalance(task, ceiling, point, bound)
        except SolverFailure:
            if not failed:
                raise
            return point, False  # on ever fewer rows, the search has become too ill-conditioned
        failed = True
        if _meets(task, point):
            return point, True
