"""Automatic bounds, and the bounds that are suggested when the given ones cannot be met."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..common import Array
from ..errors import InfeasibleBoundsError
from ..programs import Program
from ..solvers import Solvers, exactly, newton, tight_solver
from ..steps import Ball, Point, Task
from ._loop import Descent
from ._start import FIRST_CEILING, Aim, Search

#: A program is first built with this number for each automatic bound.
PROVISIONAL = 1.0
#: Automatic bounds leave each class at least this fraction of its share of the rows.
CLASS_FLOOR = 0.25
#: A suggested dispersion bound is this multiple of the least that was found.
SUGGESTED_RATIO = 1.25
#: A loosened balance bound is the first of these fractions of the way back to uniform weights that
#: can be met. The first is not 0, so that the feasible set has an interior.
_WAY_BACK = (0.05, 0.1, 0.2, 0.4, 0.7)
#: The interval in which a class first keeps enough weight is halved this many times.
_BISECTIONS = 4
#: A trial ends once its class shares are this many times its residual away from the floor.
_SETTLED = 4.0
#: A bound that uniform weights are to meet exceeds their value by this fraction.
_MARGIN = 1e-6
#: A nearest miss whose dispersion is within this factor of the cap serves as the cap's own.
_NEAR_CAP = 1.001
_ROUNDING = 1e-12  # relative, in a bound that a user has worked out
#: An imbalance below this fraction of its natural size is rounding error.
_BALANCED = 1e-22


@dataclass(frozen=True)
class Rule:
    """What ``"auto"`` means. ``classes`` marks the rows of each class that must keep weight."""

    imbalance_fraction: float = 0.2
    dispersion_ratio: float = 1.25
    classes: Sequence[Array] = ()
    class_floor: float = CLASS_FLOOR
    counts: Array | None = None

    def margin(self, W: Array) -> float:
        """The least fraction of its share that any class keeps, less the floor."""
        return min(kept_shares(W, self.classes, self.counts), default=math.inf) - self.class_floor

    def keeps_classes(self, W: Array) -> bool:
        return self.margin(W) >= 0


def kept_shares(W: Array, classes: Iterable[Array], counts: Array | None) -> list[float]:
    """Each class's share of the weight, as a fraction of its share of the rows."""
    return [float(W @ rows / W.sum() / np.average(rows, weights=counts)) for rows in classes]


def check_total(program: Program, task: Task, automatic: Collection[str]) -> None:
    """Refuse bounds on the total and the dispersion that no data could meet, or fit nothing."""
    mean, name = program.bound_for("mean"), program.bound_for("dispersion")
    total, dispersion = task.limit(mean), task.dispersion
    free = total is None and not (task.rows or task.others) and mean not in task.constraints
    if program.bounds[mean] >= 1 and (free or (total is not None and total.bound >= 1)):
        raise ValueError(
            f"{mean}={program.bounds[mean]:g} allows every weight to be 0, which makes the "
            "objective 0 whatever the coefficients. The valid range is [0, 1)."
        )
    if dispersion is None or dispersion.name != name or name in automatic or total is None:
        return
    uniform = dispersion.term.uniform  # type: ignore[attr-defined]
    least = max(1 - math.sqrt(total.bound), 0.0) ** 2 * uniform
    if dispersion.bound < least * (1 - _ROUNDING):
        loose = {program.bound_for("balance"): math.inf, name: SUGGESTED_RATIO * uniform}
        raise InfeasibleBoundsError(
            f"{name}={dispersion.bound:g} is below the dispersion of uniform weights, the least "
            f"there is. The valid range is [{least:g}, inf].",
            {**program.bounds, **dict.fromkeys(automatic, math.inf), **loose},
        )


def check_automatic(program: Program, task: Task, automatic: Collection[str]) -> set[str]:
    """The automatic bounds that the program uses. Raises where the rule would mean nothing."""
    used = set()
    for name in automatic:
        role, constraint = program.roles[name], program.constraints.get(name)
        if constraint is None:
            program.set_bounds(**{name: math.inf})
            continue
        limit, l2 = task.limit(name), task.coefficients and task.coefficients.l2
        printed = constraint.args[0] is program.terms.get(name)
        printed = printed and np.array_equal(constraint.args[-1].value, PROVISIONAL)
        meaningful = {
            "balance": not constraint.variables() or (limit and not limit.term.convex),
            "dispersion": task.dispersion and task.dispersion.name == name,
            "l2": l2 and l2.name == name and l2.rate == 1,
        }
        if not (printed and meaningful[role]):
            raise ValueError(
                f"{name}='auto' has no meaning for {type(program).__name__}, which changes that "
                f"constraint. Give {name} a number."
            )
        used.add(name)
    return used


def ridge_fit(task: Task, solvers: Solvers) -> Array:
    """θ of the unweighted ridge fit with scikit-learn's C = 1."""
    assert task.coefficients is not None
    ridge = Ball(penalty=task.total / task.counts.total / 2)
    block = replace(task.coefficients, l1=Ball(), l2=ridge, constraints={}, others={})
    plain, uniform = replace(task.weights_only([]), coefficients=block), task.uniform()
    if block.loss.smooth and block.loss is block.loss.stated:
        theta = newton(plain, uniform, exactly(tight_solver().minimise)).theta
    else:
        theta = solvers.coefficients.coefficients(plain, uniform).theta
    assert theta is not None
    return theta


def automatic_balance(
    search: Search, name: str, rule: Rule, aim: Aim
) -> tuple[float, Descent | Point]:
    """The rule's fraction of the imbalance at uniform weights, loosened until it can be met.

    It must be met within the cap, with a quarter of the rows as the effective sample size, and
    with enough weight on each class.
    """
    term = next(term for limit, term in search.task.non_convex if limit.name == name)
    uniform = search.task.uniform().value(term)
    uniform = uniform if uniform > _BALANCED * term.natural_size**2 else 0.0
    ceiling = FIRST_CEILING / (aim.ratio or 1.0)
    cap = min(aim.cap, max(ceiling, search.dispersion_of(search.plainest)))
    return loosen(search, name, rule.imbalance_fraction * uniform, rule, replace(aim, cap=cap))


def loosen(
    search: Search, name: str, bound: float, rule: Rule, aim: Aim, closest: Point | None = None
) -> tuple[float, Descent | Point]:
    """The bound, or if need be a looser one, for which the search succeeds; and what it finds.

    ``closest`` is the nearest miss, if the bound is known to fail.
    """
    term = next(term for limit, term in search.task.non_convex if limit.name == name)

    def attempt(bound: float, near: Point | None = None, roughly: bool = True) -> Descent | Point:
        """From ``near``, or else by the path that a fit under this bound would take."""

        def settled(point: Point, residual: float) -> bool:
            # That path may pass a saddle at which every class still has its weight.
            margin = rule.margin(point.W)
            return point is not near and _SETTLED * residual < (abs(margin) if near else -margin)

        enough = settled if roughly and rule.classes else None
        return search.least_dispersion({**search.bounds, name: bound}, aim, aim.cap, near, enough)

    def good(found: Descent | Point) -> bool:
        return search.accepts(found, aim.cap) and rule.keeps_classes(found.point.W)  # type: ignore[union-attr]

    found = closest or attempt(bound)
    if good(found):
        return bound, found
    plainest = search.plainest_within(aim.cap)
    if plainest is None:
        return bound, search.plainest
    least, most = bound, plainest.value(term)
    if not search.accepts(found, aim.cap):
        if not (isinstance(found, Point) and search.dispersion_of(found) <= aim.cap * _NEAR_CAP):
            found = search.least_imbalance(aim.cap, plainest, {**search.bounds, name: 0.0})[0]
        least = found.value(term)
    tried = [least + fraction * (most - least) for fraction in _WAY_BACK]
    tried = [each for each in tried if bound < each < most * (1 - _MARGIN)]
    tried.append(max(most * (1 + _MARGIN), bound))

    def first_good(tighter: float, last: Descent | Point, warm: bool) -> float | None:
        """``last`` is what was found under the bound ``tighter``, and is not good."""

        def near() -> Point | None:
            return last.point if warm and search.accepts(last, aim.cap) else None  # type: ignore[union-attr]

        for looser in tried:
            if good(trial := attempt(looser, near())):
                break
            tighter, last = looser, trial
        else:
            return None
        for _ in range(_BISECTIONS if search.accepts(last, aim.cap) else 0):
            if good(trial := attempt(middle := (tighter + looser) / 2, near())):
                looser = middle
            else:
                tighter, last = middle, trial
        return looser

    # Trials that start from one another are quick, but the choice must hold from a cold start.
    for warm in (True, False):
        looser = first_good(bound, found, warm)
        if looser is not None and good(chosen := attempt(looser, roughly=False)):
            return looser, chosen
    return tried[-1], search.find({**search.bounds, name: tried[-1]}, aim)
