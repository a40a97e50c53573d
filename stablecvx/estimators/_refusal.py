"""The error for a program's bounds that no weights were found to meet, with looser ones to try."""

from __future__ import annotations

import math
from typing import NoReturn

from .._common import option
from .._engine import Aim, Descent, Point, StartSearch
from ..errors import InfeasibleBoundsError, SolverFailure
from ..programs import DWRProgram, Program
from ._automatic import SUGGESTED_RATIO, Rule, loosen


def refuse(program: Program, search: StartSearch, aim: Aim, closest: Point) -> NoReturn:
    """The suggestion is one that the search has just met, and it will take the same path again."""
    balance, dispersion = program.bound_for("balance"), search.dispersion
    try:
        search.refuse_contradictions(aim)
    except InfeasibleBoundsError as error:
        ample = SUGGESTED_RATIO * search.most_uniform.value(dispersion.term)
        error.suggested_bounds = {**program.bounds, balance: math.inf, dispersion.name: ample}
        raise
    except SolverFailure as failure:
        _refuse_free_total(program, failure)
        raise
    if list(search.bounds) != [balance]:
        search.refuse(aim, closest)

    name, bound = dispersion.name, search.bounds[balance]
    least = closest.value(next(term for x, term in search.form.non_convex if x.name == balance))
    looser, found = loosen(search, balance, bound, Rule(), aim, closest)
    suggested = {balance: looser}
    if aim.cap < math.inf:
        message = (
            f"No weights were found that meet both {option(balance, bound)} (balance) and "
            f"{option(name, dispersion.bound)} (dispersion). The smallest {balance} found for this "
            f"{name} is {least:.6g}"
        )
        other = search.least_dispersion(search.bounds, aim)
        if isinstance(other, Descent):
            needed = other.point.value(dispersion.term)
            message += f", and the smallest {name} found for this {balance} is {needed:.6g}."
        else:
            message += f", and no {name} was found for this {balance}."
    else:
        message = (
            f"No weights were found that meet {option(balance, bound)} (balance), whatever "
            f"{name} is. The smallest {balance} found is {least:.6g}."
        )
        if aim.ratio is not None and isinstance(found, Descent):
            suggested[name] = aim.ratio * found.point.value(dispersion.term)
    listed = ", ".join(option(key, value) for key, value in suggested.items())
    raise InfeasibleBoundsError(f"{message} Try {listed}.", program.bounds | suggested)


def _refuse_free_total(program: Program, failure: SolverFailure) -> None:
    """At a mean weight t, DWR's covariances gain t(1 - t) times the product of the two means."""
    total = program.bound_for("mean") if isinstance(program, DWRProgram) else None
    if total is not None and program.bounds[total] > 0 and program.columns_far_from_zero > 1:
        raise InfeasibleBoundsError(
            f"No weights were found under {option(total, program.bounds[total])}, because "
            f"{program.columns_far_from_zero} columns are far from 0. The least change in the mean "
            f"weight then swamps their covariances. Try {option(total, 0)}, or "
            f"{option('standardize', True)}.",
            program.bounds | {total: 0.0},
        ) from failure
