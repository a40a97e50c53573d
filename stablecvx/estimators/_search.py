"""The one search among rules for the automatic bounds. It takes the first whose fit is acceptable.

A fit is acceptable to the `Safeguards` if its weights neither shift the mean prediction nor crush a
column's variance. The rules come in a fixed order. The slack in the dispersion bound is cut first.
If that is not enough, the balance bound is the cause, and is loosened.

A rule that will clearly fail is skipped, or its fit is given up after a round or two. The rule that
passes gets an ordinary fit, so fitting its bounds again gives the same answer.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._common import Array
from ._automatic import CLASS_FLOOR, DECIDED, Rule
from ._link import probabilities
from ._safeguards import MOST_SHIFT, Safeguards
from ._solve import Fit, ProgramSolver, Solution
from ._warnings import Baseline

_RATIOS = 1.1, 1.04, 1.015, 1.005, 1.001
_FRACTIONS = 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 1.0
#: If the joint steps take a class below its floor, the start must leave it the next of these.
_CLASS_FLOORS = 0.3, 0.4, 0.6, 0.9
#: A higher floor helps only up to this dispersion ratio. With more slack, the joint steps would
#: take the class's extra weight away again.
_LITTLE_ROOM = 1.001
#: A fit with a smaller residual than this has too few rounds left to be worth giving up.
_NEARLY_DONE = 1e-3
#: A forecast of a fit moves the weights only this fraction as far as it is expected to. So the
#: forecast understates the harm, and a rule is skipped only if it is clearly harmful.
_CAUTION = 0.85


class Trial(NamedTuple):
    rule: Rule
    solution: Solution


def trials(
    solver: ProgramSolver, rules: Iterable[Rule], safeguards: Safeguards | None = None
) -> Iterator[Trial]:
    """A fit under each rule in turn. With ``safeguards``, no work is spent on clear failures."""
    pending, last = deque(rules), None
    # The best of several restarts may pass where the first would not.
    may_give_up = safeguards and not solver.settings.n_restarts
    stop_at = partial(_is_decided, safeguards) if may_give_up else None
    while pending:
        rule = pending.popleft()
        # The last rule is always tried, since there is no other to skip to.
        if safeguards and last and pending:
            forecast = _forecast(solver, last, rule)
            if not safeguards.accepts(forecast):
                continue
        solution = solver.solve(rule, stop_at)
        if stricter := _with_higher_floor(solver, rule, solution):
            pending.appendleft(stricter)
        else:
            yield (last := Trial(rule, solution))


def _is_decided(safeguards: Any, fit: Fit, residual: float) -> bool:
    """The residual is about how far the weights have yet to move, and so is the margin of error."""
    return residual > _NEARLY_DONE and not safeguards.accepts(fit, DECIDED * residual)


def _forecast(solver: ProgramSolver, last: Trial, rule: Rule) -> Fit:
    """About the fit that a rule would give, from the last fit and without a weight step.

    Weights move away from the least dispersed ones in proportion to the square root of their slack.
    And they move away from uniform ones in proportion to the fall in the imbalance's square root.
    """
    W, before = solver.least_dispersed, last.rule
    slack = math.sqrt((rule.dispersion_ratio - 1) / (before.dispersion_ratio - 1))
    joint_move = _CAUTION * slack * (last.solution.W - W)
    if rule.imbalance_fraction > before.imbalance_fraction:
        fall = (1 - math.sqrt(rule.imbalance_fraction)) / (1 - math.sqrt(before.imbalance_fraction))
        uniform = solver.uniform_weights
        return solver.fit_for(uniform + _CAUTION * fall * (W + joint_move - uniform))
    return solver.fit_for(W + joint_move)


def _with_higher_floor(solver: ProgramSolver, rule: Rule, fit: Fit) -> Rule | None:
    """The rule to try next, if the joint steps have left a class too little of its share."""
    are_both_automatic = {"balance", "dispersion"} <= solver.automatic.keys()
    can_help = are_both_automatic and rule.dispersion_ratio <= _LITTLE_ROOM
    if not can_help or replace(rule, class_floor=CLASS_FLOOR).keeps_classes(fit.W):
        return None
    return next((replace(rule, class_floor=x) for x in _CLASS_FLOORS if x > rule.class_floor), None)


class RuleSearch:
    """The search for one target. Only the ``adjustable`` fields of the first rule may change.

    If no fit is acceptable, a looser balance bound has bought nothing. So the first balance bound
    is kept, and the ``chosen`` fit is the one under it whose mean prediction has moved least.
    """

    def __init__(
        self, solver: ProgramSolver, baseline: Baseline, rule: Rule, adjustable: Collection[str]
    ) -> None:
        self.program, self.safeguards = solver.program, Safeguards(solver, baseline)
        rules = [rule]
        if "dispersion_ratio" in adjustable:
            tighter = [x for x in _RATIOS if x < rule.dispersion_ratio]
            rules += [replace(rule, dispersion_ratio=x) for x in tighter]
        with_same_balance = list(rules)
        if "imbalance_fraction" in adjustable:
            looser = [x for x in _FRACTIONS if x > rule.imbalance_fraction]
            rules += [replace(rules[-1], imbalance_fraction=x) for x in looser]

        self._trials = trials(solver, rules, self.safeguards if adjustable else None)
        self.chosen = self._first = next(self._trials)
        if adjustable and not (self.safeguards.accepts(self._first.solution) or self.go_on()):
            finished = list(trials(solver, with_same_balance))
            self._first = finished[0]
            self.chosen = min(finished, key=lambda trial: self.safeguards.shift(trial.solution))

    def go_on(self) -> bool:
        """Choose the next acceptable fit, if there is one."""
        found = next((x for x in self._trials if self.safeguards.accepts(x.solution)), None)
        self.chosen = found or self.chosen
        return found is not None

    def account(self) -> str | None:
        """What changed and why, as sentences."""
        (used, solution), (usual, first), changes = self.chosen, self._first, []
        if used.dispersion_ratio != usual.dispersion_ratio:
            changes.append(f"the dispersion was held to {used.dispersion_ratio:g} times its least")
        if used.imbalance_fraction != usual.imbalance_fraction:
            changes.append(f"{used.imbalance_fraction:.0%} of the imbalance was allowed")
        if not changes:
            return None
        guards = self.safeguards
        if guards.keeps_mean(first) and not guards.accepts(first):
            return f"To keep each column's variance from being crushed, {' and '.join(changes)}."
        before, after = (guards.shift(fit) / guards.spread for fit in (first, solution))
        return (
            f"To keep the mean prediction, {' and '.join(changes)}. That mean is {after:.2f} "
            "standard deviations of y from the unweighted fit's. Under the usual bounds it "
            f"reached {before:.2f}."
        )


def keep_class_means(searches: Sequence[RuleSearch]) -> None:
    """The classes' probabilities are rescaled to add up to 1, which can move their means again."""
    guards = [search.safeguards for search in searches]
    links = [search.program.own_link() for search in searches]

    def means(fits: Iterable[Fit]) -> Array:
        scores = np.column_stack([each.scores(fit) for each, fit in zip(guards, fits)])
        return np.average(probabilities(scores, links), 0, searches[0].program.sample_weight)

    unweighted = means(each.unweighted for each in guards)
    while True:
        found = means(search.chosen.solution for search in searches)
        shifts = np.abs(found - unweighted) / [each.spread for each in guards]
        worst_first = (searches[at] for at in np.argsort(-shifts))
        if shifts.max() <= MOST_SHIFT or not any(search.go_on() for search in worst_first):
            return
