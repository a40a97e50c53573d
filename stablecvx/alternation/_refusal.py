"""The error for bounds that no weights were found to meet."""

from __future__ import annotations

import math
from typing import NoReturn

from ..errors import InfeasibleBoundsError
from ..steps import Point, quote
from ._bounds import SUGGESTED_RATIO, Rule, loosen
from ._contradiction import refuse_contradictions
from ._loop import Descent
from ._start import Aim, Search


def refuse(search: Search, aim: Aim, closest: Point, balance: str | None = None) -> NoReturn:
    """``balance`` names a program's balance bound, for which a looser one is then suggested.

    The suggestion is one that the search has just met, and it will take the same path again.
    """
    dispersion = search.dispersion
    if search.plainest_within(aim.cap) is None:
        try:
            refuse_contradictions(search.task, weights=True)
        except InfeasibleBoundsError as error:
            if balance is not None:
                ample = SUGGESTED_RATIO * search.plainest.value(dispersion.term)
                error.suggested_bounds = {balance: math.inf, dispersion.name: ample}
            raise
    if search.failure is not None:
        raise search.failure
    if balance is None or list(search.bounds) != [balance]:
        raise InfeasibleBoundsError(_general_message(search, closest), {})

    name, bound = dispersion.name, search.bounds[balance]
    least = closest.value(next(term for x, term in search.task.non_convex if x.name == balance))
    looser, found = loosen(search, balance, bound, Rule(), aim, closest)
    suggested = {balance: looser}
    if aim.cap < math.inf:
        message = (
            f"No weights were found that meet both {balance}={bound:g} (balance) and "
            f"{name}={dispersion.bound:g} (dispersion). The smallest {balance} found for this "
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
            f"No weights were found that meet {balance}={bound:g} (balance), whatever {name} is. "
            f"The smallest {balance} found is {least:.6g}."
        )
        if aim.ratio is not None and isinstance(found, Descent):
            suggested[name] = aim.ratio * found.point.value(dispersion.term)
    listed = ", ".join(f"{key}={value:.6g}" for key, value in suggested.items())
    raise InfeasibleBoundsError(f"{message} Try {listed}.", suggested)


def _general_message(search: Search, closest: Point) -> str:
    task, missed = search.task, []
    for limit, term in task.non_convex:
        if limit.bounded and not closest.value(term) <= limit.bound:
            power = 0.5 if limit.rooted else 1.0
            value = closest.value(term) ** power
            missed.append(
                f"{limit.name} ({quote(task.constraints[limit.name])}) reached {value:.6g}"
            )
    return (
        f"No weights were found that meet all the constraints. At best, {' and '.join(missed)}. "
        "The search is local, so this says what was found, and not what is possible."
    )
