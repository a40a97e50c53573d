"""The beta-step: proximal Newton over quadratic models of p unknowns."""

from __future__ import annotations

import math

import numpy as np

from ..programs._design import Array
from ..programs._limits import Limits
from ..programs._regression import Coefficients, Regression
from ._base import StepSolver


def fit_coefficients(
    regression: Regression,
    w: Array,
    limits: Limits,
    solver: StepSolver,
    start: Coefficients | None = None,
) -> tuple[Coefficients, Array, dict[str, float]]:
    """Minimise the weighted loss within the limits. ``start``, if given, is within them.

    Returns the coefficients, each row's loss, and the last model's prices. A quadratic loss takes
    one model, and a second from a cold start to remove the rounding error of the first.
    """
    loss, n = regression.loss, len(w)
    at = start or Coefficients(np.zeros(regression.design.p), 0.0)
    eta = regression.predict(at)
    losses = loss.values(eta)
    value = float(w @ losses) / n + limits.penalty(at.terms)
    pinned = limits.l1.bound == 0 or limits.l2.bound == 0
    prices: dict[str, float] = {}
    for iteration in range(100):
        step, complete = regression.newton_step(w, at, eta, limits, max(value, loss.negligible))
        goal = at.beta * 0
        if not pinned:
            solution = solver.beta(step)
            goal, prices = onto_balls(solution.x, limits), solution.prices
        full = complete(goal)
        change = regression.predict(full) - eta
        # Zero may break the user's own constraints, so a cold first step is taken whole.
        forced = start is None and iteration == 0
        for size in 0.5 ** np.arange(40):
            trial = Coefficients(
                at.beta + size * (goal - at.beta) if size < 1 else goal,
                at.level + size * (full.level - at.level),
            )
            trial_losses = loss.values(eta + size * change)
            trial_value = float(w @ trial_losses) / n + limits.penalty(trial.terms)
            if forced or trial_value <= value * (1 + 1e-12):
                break
            if loss.quadratic or trial_value <= value * (1 + 1e-7):
                return at, losses, prices  # the solver's error exceeds what is left to gain
        else:
            break
        gained = value - trial_value
        at, eta, losses, value = trial, eta + size * change, trial_losses, trial_value
        settled = loss.quadratic or (size == 1 and gained <= 1e-7 * value)
        if not forced and (settled or value <= loss.negligible / 10):
            break
    if not (limits.l1.present or limits.l2.present or regression.extra) and loss.separated(eta, w):
        raise ValueError(
            "The weighted classes are separable, so without a bound on beta the loss has no "
            "minimum. Give the coefficients a finite bound (lambda3) or a penalty (mu3)."
        )
    return at, losses, prices


def onto_balls(beta: Array, limits: Limits) -> Array:
    """Remove a solver's last error: a beta outside a ball, or barely inside, goes onto it."""
    reach = max(
        float(np.abs(beta).sum()) / limits.l1.bound, math.sqrt(float(beta @ beta) / limits.l2.bound)
    )
    return beta / reach if reach > 1 - 1e-7 else beta
