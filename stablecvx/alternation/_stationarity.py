"""The KKT conditions of the printed program, checked at a point without trusting any solver.

The multipliers are those that fit the conditions best, by least squares. The residual is how far a
projected gradient step on the Lagrangian, scaled by its curvature, would still move the point.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ._polish import least_squares, residual_normals
from ._task import Point, Task

_CANDIDATE = 0.95  # of its bound, above which a term may take a multiplier
_ACTIVE = 1 - 1e-5


@dataclass(frozen=True)
class Stationarity:
    residual: float
    prices: dict[str, float]


def of_weights(task: Task, point: Point) -> Stationarity:
    balance, limits, w = task.balance, task.limits, point.w
    n, terms = len(w), task.terms(point)
    off = point.moments[balance.total_at] - 1
    gradient = np.zeros(n) if point.losses is None else point.losses.copy()
    signed = {}  # the normals of inequalities
    for role, normal in (
        ("balance", lambda: balance.gradient(point.moments)),
        ("dispersion", lambda: 2 * w),
        ("mean", lambda: np.full(n, 2 * off)),
    ):
        limit = limits[role]
        candidate = 0 < _CANDIDATE * limit.bound <= terms[role]
        if limit.penalty or candidate:
            row = normal()
            if limit.penalty:
                gradient += limit.penalty * row
            if candidate:
                signed[role] = row
    unsigned = [balance.equalities]
    if limits.mean.bound == 0:
        unsigned.append(np.ones((1, n)))
    if limits.balance.bound == 0 and balance.m:
        unsigned.append(residual_normals(task, point.moments))
        if point.pull is not None:  # they need not be unique, so start from the solver's
            gradient += point.pull @ unsigned[-1]

    room = w.copy()
    room[point.guarded] = np.maximum(room[point.guarded] - balance.FLOOR, 0)
    names = list(signed)
    normals = np.vstack([*signed.values(), *unsigned])
    del signed, unsigned
    while True:
        multipliers = least_squares(normals, room, normals @ (room * gradient) / -n)
        if not names or multipliers[: len(names)].min() >= 0:
            break
        worst = int(multipliers[: len(names)].argmin())
        normals = np.delete(normals, worst, axis=0)
        del names[worst]
    gradient += multipliers @ normals
    prices = dict(zip(names, map(float, multipliers)))

    stiffness = 2 * (limits.dispersion.penalty + prices.get("dispersion", 0.0))
    scale = max(task.objective(point), stiffness, 1e-300)
    gradient /= scale
    if price := prices.get("balance", 0.0) + limits.balance.penalty:
        # A row of a rare group has a steep but sharply curved term, and a step on it is short.
        slopes = balance.slopes(point.moments)
        if price * float(slopes[:, 0] @ slopes[:, 0]) / n > scale:
            gradient /= 1 + price / scale * balance.stiffness(slopes)
    move = np.minimum(room, gradient, out=gradient)
    residual = math.sqrt(float(move @ move) / n)
    for role in ("balance", "mean"):
        if limits[role].bound == 0:
            prices[role] = math.inf if role == "mean" or balance.m else 0.0
    return _complementary(task, terms, prices, residual, task.objective(point) or scale)


def of_coefficients(task: Task, point: Point) -> Stationarity:
    regression, limits, at = task.regression, task.limits, point.coefficients
    assert regression is not None and at is not None
    eta = regression.predict(at)
    gradient, level_gradient = regression.gradient(point.w, eta)
    objective = max(task.objective(point), regression.loss.negligible)
    # A slope of this size, on a standardised column, would change the objective by all of itself.
    slope = math.sqrt(objective) if regression.loss.quadratic else min(1.0, math.sqrt(objective))
    scale, beta, terms = regression.column_scale, at.beta, at.terms
    if pinned := [role for role in ("l1", "l2") if limits[role].bound == 0]:
        prices = dict.fromkeys(pinned, math.inf if gradient.any() else 0.0)
        return Stationarity(abs(level_gradient) / slope, prices)

    gradient = gradient + 2 * limits.l2.penalty * beta
    rows = {"l1": np.sign(beta), "l2": 2 * beta}
    names = [role for role in rows if terms[role] >= _CANDIDATE * limits[role].bound]
    importance = np.abs(beta) / scale
    right = -importance * (gradient + limits.l1.penalty * rows["l1"]) / len(beta)
    # With few non-zero coefficients, two multipliers are not determined; try each subset.
    subsets = [names] if len(names) < 2 else [names, names[:1], names[1:]]
    best = Stationarity(math.inf, {})
    for subset in subsets:
        prices = {}
        if subset:
            normals = np.array([rows[role] for role in subset])
            found = np.maximum(least_squares(normals, importance, normals @ right), 0)
            prices = dict(zip(subset, map(float, found)))
        ridge, lasso = prices.get("l2", 0.0), limits.l1.penalty + prices.get("l1", 0.0)
        stiffness = scale**2 * slope**2 / objective + 2 * (ridge + limits.l2.penalty)
        moved = beta - (gradient + 2 * ridge * beta) / stiffness
        moved = np.sign(moved) * np.maximum(np.abs(moved) - lasso / stiffness, 0)
        residual = float(np.max(np.abs(moved - beta) * np.sqrt(stiffness / objective)))
        residual = max(residual, abs(level_gradient) / slope)
        candidate = _complementary(task, terms, prices, residual, objective)
        best = min(best, candidate, key=lambda each: each.residual)
    return best


def _complementary(
    task: Task, terms: dict[str, float], prices: dict[str, float], residual: float, scale: float
) -> Stationarity:
    """Charge the residual for any price on a slack bound, and report that price as 0."""
    for role, price in prices.items():
        bound = task.limits[role].bound
        if bound > 0:
            residual = max(residual, price * abs(bound - terms[role]) / scale)
    return Stationarity(residual, active_prices(task, terms, prices))


def active_prices(
    task: Task, terms: dict[str, float], prices: dict[str, float]
) -> dict[str, float]:
    limits = task.limits
    return {role: p for role, p in prices.items() if terms[role] >= _ACTIVE * limits[role].bound}


def stationarity(task: Task, point: Point, previous: Point | None) -> Stationarity:
    """Both blocks. One with constraints of the user's own is judged by its last step instead.

    We do not have those constraints' normals, but a point that the step leaves in place meets the
    KKT conditions, with the step's multipliers.
    """
    if _perfect(task, point):
        return Stationarity(0.0, {})
    if task.extra is None:
        weights = of_weights(task, point)
    else:
        moved = math.inf if previous is None else math.sqrt(np.mean((point.w - previous.w) ** 2))
        zero = {role: math.inf for role in ("balance", "mean") if task.limits[role].bound == 0}
        weights = Stationarity(
            moved, _step_prices(task, point, "balance", "dispersion", "mean") | zero
        )
    if task.regression is None:
        return weights
    beta = of_beta_block(task, point)
    return Stationarity(max(weights.residual, beta.residual), weights.prices | beta.prices)


def of_beta_block(task: Task, point: Point) -> Stationarity:
    assert task.regression is not None
    if _perfect(task, point):
        return Stationarity(0.0, {})
    if task.regression.extra is None:
        return of_coefficients(task, point)
    at, objective = point.coefficients, task.objective(point)
    assert at is not None
    eta = task.regression.predict(at)
    step = task.regression.newton_step(point.w, at, eta, task.limits, objective)[0]
    pinned = task.limits.l1.bound == 0 or task.limits.l2.bound == 0
    change = 0 * at.beta if pinned else task.beta_solver.beta(step).x - at.beta
    moved = math.sqrt(max(change @ step.hessian @ change, 0.0) / objective)
    return Stationarity(moved, _step_prices(task, point, "l1", "l2"))


def _step_prices(task: Task, point: Point, *roles: str) -> dict[str, float]:
    prices = {role: price for role, price in point.prices.items() if role in roles}
    return active_prices(task, task.terms(point), prices)


def _perfect(task: Task, point: Point) -> bool:
    """A loss cannot go below zero, so a point without any is optimal."""
    return task.regression is not None and task.objective(point) <= task.regression.loss.negligible
