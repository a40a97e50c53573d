"""Settle the bounds: refuse impossible ones, choose automatic ones, and find a start within."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NoReturn

import numpy as np

from ..errors import InfeasibleBoundsError
from ..programs import Program
from ..programs._limits import Limit, Limits
from ..solvers._newton import fit_coefficients
from ..solvers._registry import make_solver
from ._loop import Descent, Watcher
from ._settings import Rule
from ._start import least_dispersion, least_imbalance
from ._task import Point, Task

_MOST_DISPERSION = 4.0  # an automatic balance bound keeps the ESS at n / 4 or more
_MARGIN = 0.05  # of the way back from the least imbalance found, so that the set has an interior


def refuse_impossible(program: Program) -> None:
    """Bounds that no data could meet, or that leave nothing to fit."""
    mean, dispersion = program._name("mean"), program._name("dispersion")
    if program.bounds[mean] >= 1:
        raise ValueError(
            f"{mean}={program.bounds[mean]:g} allows every weight to be 0, which makes the "
            "objective 0 whatever the coefficients. The valid range is [0, 1)."
        )
    least = Limits(mean=Limit(program.bounds[mean])).least_dispersion * program._dispersion_unit
    if program.bounds[dispersion] < least * (1 - 1e-12):
        raise InfeasibleBoundsError(
            f"{dispersion}={program.bounds[dispersion]:g} is below the dispersion of uniform "
            f"weights, the least there is. The valid range is [{least:g}, inf].",
            {
                **program.bounds,
                program._name("balance"): math.inf,
                dispersion: program._dispersion_unit * program._room,
            },
        )


def settle(
    program: Program,
    task: Task,
    automatic: set[str],
    rule: Rule,
    tol: float,
    max_iter: int,
    watch: Watcher | None = None,
) -> tuple[Limits, Descent]:
    """The limits with each automatic role filled in, and the least dispersed weights within."""
    limits = task.limits
    if "l2" in automatic:
        limits = limits.but(l2=Limit(_ridge_norm(task)))
    bound, cap = limits.balance.bound, limits.dispersion.bound
    uniform = task.balance.uniform_value
    room = rule.room or program._room
    if "balance" in automatic:
        bound = (rule.share or program._share) * uniform
        cap = min(cap, _MOST_DISPERSION / (room if "dispersion" in automatic else 1.0))

    def within(found: Descent | Point) -> bool:
        return isinstance(found, Descent) and _dispersion(found.point) <= cap * (1 + 1e-9)

    found = least_dispersion(task, bound, cap, tol, max_iter, watch)
    if not within(found):
        closest = found if isinstance(found, Point) else least_imbalance(task, cap)
        least = task.balance.value(closest.moments)
        loosened = max(least + _MARGIN * (uniform - least), least * (1 + 1e-6), bound)
        if "balance" not in automatic and least > bound:
            _refuse(program, task, limits, automatic, closest, loosened)
        if "balance" in automatic:
            bound = loosened
        found = least_dispersion(task, bound, cap, tol, max_iter, watch, closest)
    assert isinstance(found, Descent)
    limits = limits.but(balance=Limit(bound))
    if "dispersion" in automatic:
        limits = limits.but(dispersion=Limit(room * _dispersion(found.point)))
    return limits, found


def _dispersion(point: Point) -> float:
    return float(point.w @ point.w) / len(point.w)


def _ridge_norm(task: Task) -> float:
    """||beta||^2 of the unweighted ridge fit with scikit-learn's C = 1."""
    assert task.regression is not None
    n = task.balance.design.n
    plain, ridge = replace(task.regression, extra=None), Limits(l2=Limit(penalty=0.5 / n))
    beta = fit_coefficients(plain, np.ones(n), ridge, make_solver("DUAL"))[0].beta
    return float(beta @ beta)


def printed_bounds(program: Program, limits: Limits, automatic: set[str]) -> dict[str, float]:
    """The bounds in the paper's units. A number from the user comes back untouched."""
    return {
        name: limits[role].bound * program._unit(role)
        if role in automatic
        else program.bounds[name]
        for name, role in program._roles.items()
    }


def _refuse(
    program: Program,
    task: Task,
    limits: Limits,
    automatic: set[str],
    closest: Point,
    loosened: float,
) -> NoReturn:
    balance, dispersion = program._name("balance"), program._name("dispersion")
    given: Mapping[str, float] = program.bounds
    least = task.balance.value(closest.moments) * program._unit("balance")
    suggested = printed_bounds(program, limits, automatic & {"l2"})
    suggested[balance] = max(loosened, 1.05 * least / program._unit("balance"))
    suggested[balance] *= program._unit("balance")
    if limits.dispersion.bounded:
        message = (
            f"No weights were found that meet both {balance}={given[balance]:g} (balance) and "
            f"{dispersion}={given[dispersion]:g} (dispersion). The smallest {balance} found for "
            f"this {dispersion} is {least:.4g}"
        )
        other = least_dispersion(task, limits.balance.bound, math.inf, 1e-3, 50)
        if isinstance(other, Descent):
            needed = _dispersion(other.point) * program._unit("dispersion")
            message += f", and the smallest {dispersion} found for this {balance} is {needed:.4g}."
        else:
            message += f", and no {dispersion} was found for this {balance}."
    else:
        message = (
            f"No weights were found that meet {balance}={given[balance]:g} (balance), whatever "
            f"{dispersion} is. The smallest {balance} found is {least:.4g}."
        )
        if "dispersion" in automatic:
            suggested[dispersion] = _dispersion(closest) * program._unit("dispersion") * 1.25
    listed = ", ".join(f"{name}={suggested[name]:.4g}" for name in (balance, dispersion))
    raise InfeasibleBoundsError(f"{message} Try {listed}.", suggested)
