"""The errors for bounds that cannot be met or chosen, with other bounds to try."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NoReturn

from .._common import SUM_ERROR, option
from .._engine import Aim, Balance, Dispersion, Form, Found, Frontier, check_miss, refuse_miss
from ..errors import InfeasibleBoundsError, SolverFailure
from ..programs import DWRProgram, Program
from ._automatic import BalanceSearch, Rule

#: A suggested dispersion bound is this multiple of the least that was found.
_SUGGESTED_RATIO = 1.25


def check_total(program: Program, form: Form) -> None:
    """Refuse bounds on the total and the dispersion that no data could meet, or fit nothing."""
    mean, name = program.bound_for("mean"), program.bound_for("dispersion")
    total, dispersion = form.limit(mean), form.dispersion
    free = total is None and not (form.linear or form.others) and mean not in form.constraints
    if program.bounds[mean] >= 1 and (free or (total is not None and total.bound >= 1)):
        raise ValueError(
            f"{option(mean, program.bounds[mean])} allows every weight to be 0, which makes "
            "the objective 0 whatever the coefficients. The valid range is [0, 1)."
        )
    if dispersion is None or dispersion.name != name or total is None:
        return
    uniform = dispersion.natural_size**2
    least = max(1 - math.sqrt(total.bound), 0.0) ** 2 * uniform
    if dispersion.bound < least * (1 - SUM_ERROR):
        loose = {program.bound_for("balance"): math.inf, name: _SUGGESTED_RATIO * uniform}
        raise InfeasibleBoundsError(
            f"{option(name, dispersion.bound)} is below the dispersion of uniform weights, the "
            f"least there is. The valid range is [{least:g}, inf].",
            {**program.bounds, **loose},
        )


def check_automatic(program: Program, form: Form, automatic: Collection[str]) -> None:
    """Refuse ``"auto"`` for a term that a variant has changed, so that the rule means nothing."""
    for name in automatic:
        role, term = program.roles[name], program.term(name)
        if role == "balance":
            is_usual = isinstance(term, Balance) or not program.terms[name].variables()
        elif role == "dispersion":
            is_usual = isinstance(term, Dispersion)
        else:
            ball = form.coefficients.l1 if role == "l1" else form.coefficients.l2
            is_usual = (ball.name, ball.rate) == (name, 1)
        if not is_usual:
            raise no_meaning(program, name)


def no_meaning(program: Program, name: str) -> ValueError:
    return ValueError(
        f"{name}='auto' has no meaning for {type(program).__name__}, which changes that "
        f"constraint. Give {name} a number."
    )


def refuse_bounds(program: Program, frontier: Frontier, miss: Found, aim: Aim) -> NoReturn:
    """The suggestion is one that the search has just met, and it will take the same path again."""
    balance, dispersion = program.bound_for("balance"), frontier.dispersion
    try:
        check_miss(frontier, miss, aim)
    except InfeasibleBoundsError as error:
        ample = _SUGGESTED_RATIO * frontier.most_uniform.value(dispersion.term)
        error.suggested_bounds = {**program.bounds, balance: math.inf, dispersion.name: ample}
        raise
    except SolverFailure as failure:
        _refuse_free_total(program, failure)
        raise
    if list(miss.bounds) != [balance]:
        refuse_miss(frontier, miss, aim)

    name, given = dispersion.name, option(balance, miss.bounds[balance])
    least = miss.point.value(frontier.terms[balance])
    loosened = BalanceSearch(frontier, balance, Rule(), aim).loosen(miss)
    suggested = dict(loosened.bounds)
    if aim.cap < math.inf:
        message = (
            f"No weights were found that meet both {given} (balance) and "
            f"{option(name, dispersion.bound)} (dispersion). The smallest {balance} found for this "
            f"{name} is {least:.6g}"
        )
        if (uncapped := frontier.least_dispersion(miss.bounds, aim)).reached:
            needed = uncapped.point.value(dispersion.term)
            message += f", and the smallest {name} found for this {balance} is {needed:.6g}."
        else:
            message += f", and no {name} was found for this {balance}."
    else:
        message = (
            f"No weights were found that meet {given} (balance), whatever {name} is. The smallest "
            f"{balance} found is {least:.6g}."
        )
        if aim.ratio is not None and loosened.reached:
            suggested[name] = aim.ratio * loosened.point.value(dispersion.term)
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
