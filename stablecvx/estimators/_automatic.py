"""The rules behind the automatic bounds."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._common import SUM_ERROR, Array, option
from .._engine import (
    FIRST_CEILING,
    Aim,
    Balance,
    Ball,
    Descent,
    Dispersion,
    Form,
    Point,
    Solvers,
    StartSearch,
)
from ..errors import InfeasibleBoundsError
from ..programs import Program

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
_DECIDED = 4.0
#: A bound that uniform weights are to meet exceeds their value by this fraction.
_HEADROOM = 1e-6
#: A nearest miss whose dispersion is within this factor of the cap serves as the cap's own.
_NEAR_CAP = 1.001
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
    uniform = dispersion.term.uniform  # type: ignore[attr-defined]
    least = max(1 - math.sqrt(total.bound), 0.0) ** 2 * uniform
    if dispersion.bound < least * (1 - SUM_ERROR):
        loose = {program.bound_for("balance"): math.inf, name: SUGGESTED_RATIO * uniform}
        raise InfeasibleBoundsError(
            f"{option(name, dispersion.bound)} is below the dispersion of uniform weights, the "
            f"least there is. The valid range is [{least:g}, inf].",
            {**program.bounds, **loose},
        )


def check_automatic(program: Program, automatic: Collection[str]) -> set[str]:
    """The automatic bounds that the program uses. Raises where the rule would mean nothing."""
    used = {name for name in automatic if name in program.constraints}
    program.set_bounds(**dict.fromkeys(set(automatic) - used, math.inf))
    for name in sorted(used):
        if not program.is_open(name):
            raise no_meaning(program, name)
    for name in used:
        role, term, is_constant = (
            program.roles[name],
            program.term(name),
            not program.terms[name].variables(),
        )
        if role == "balance" and not (is_constant or isinstance(term, Balance)):
            raise no_meaning(program, name)
        if role == "dispersion" and not isinstance(term, Dispersion):
            raise no_meaning(program, name)
    return used


def no_meaning(program: Program, name: str) -> ValueError:
    return ValueError(
        f"{name}='auto' has no meaning for {type(program).__name__}, which changes that "
        f"constraint. Give {name} a number."
    )


def ridge_fit(form: Form, solvers: Solvers) -> dict[int, Array]:
    """Each variable's value, by its id, in the unweighted ridge fit with scikit-learn's C = 1."""
    assert form.coefficients is not None
    ridge = Ball(penalty=form.total / form.counts.total / 2)
    block = replace(form.coefficients, l1=Ball(), l2=ridge, constraints={}, others={})
    plain, uniform = replace(form.weights_only([]), coefficients=block), form.uniform()
    fitted = solvers.coefficients.coefficients(plain, uniform)
    return {variable.id: value for variable, value in zip(*form.inputs(fitted))}


def wanted_balance(program: Program, name: str, rule: Rule) -> float:
    """The rule's fraction of the imbalance at uniform weights."""
    if not isinstance(term := program.term(name), Balance):
        return 0.0
    uniform = term.value(term.at_uniform)
    return rule.imbalance_fraction * uniform if uniform > _BALANCED * term.natural_size**2 else 0.0


def automatic_balance(
    search: StartSearch, name: str, rule: Rule, aim: Aim
) -> tuple[float, Descent | Point]:
    """The search's own bound, loosened until it can be met; and what is found under that.

    It must be met within the cap, with a quarter of the rows as the effective sample size, and
    with enough weight on each class.
    """
    ceiling = FIRST_CEILING / (aim.ratio or 1.0)
    cap = min(aim.cap, max(ceiling, search.dispersion_of(search.most_uniform)))
    return loosen(search, name, search.bounds[name], rule, replace(aim, cap=cap))


def loosen(
    search: StartSearch, name: str, bound: float, rule: Rule, aim: Aim, closest: Point | None = None
) -> tuple[float, Descent | Point]:
    """The bound, or if need be a looser one, for which the search succeeds; and what it finds.

    ``closest`` is the nearest miss, if the bound is known to fail.
    """
    term = next(term for limit, term in search.form.non_convex if limit.name == name)

    def attempt(bound: float, near: Point | None = None, roughly: bool = True) -> Descent | Point:
        """From ``near``, or else by the path that a fit under this bound would take."""

        def settled(point: Point, residual: float) -> bool:
            # That path may pass a saddle at which every class still has its weight.
            margin = rule.margin(point.W)
            return point is not near and _DECIDED * residual < (abs(margin) if near else -margin)

        enough = settled if roughly and rule.classes else None
        return search.least_dispersion({**search.bounds, name: bound}, aim, aim.cap, near, enough)

    def good(found: Descent | Point) -> bool:
        return search.accepts(found, aim.cap) and rule.keeps_classes(found.point.W)  # type: ignore[union-attr]

    found = closest or attempt(bound)
    if good(found):
        return bound, found
    most_uniform = search.most_uniform_within(aim.cap)
    if most_uniform is None:
        return bound, search.most_uniform
    least, most = bound, most_uniform.value(term)
    if not search.accepts(found, aim.cap):
        if not (isinstance(found, Point) and search.dispersion_of(found) <= aim.cap * _NEAR_CAP):
            found = search.least_imbalance(aim.cap, most_uniform, {**search.bounds, name: 0.0})[0]
        least = found.value(term)
    tried = [least + fraction * (most - least) for fraction in _WAY_BACK]
    tried = [each for each in tried if bound < each < most * (1 - _HEADROOM)]
    tried.append(max(most * (1 + _HEADROOM), bound))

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
