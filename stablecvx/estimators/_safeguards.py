"""Automatic bounds that keep the mean prediction, and some of each column's variance.

Slack in the dispersion bound goes to dropping the rows that fit worst. With skewed errors those lie
on one side, which biases every prediction. They may also be all the rows that have a rare flag. So
that slack is cut first. If that is not enough, the balance itself does the harm, and is loosened.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import expit, log_expit, softmax

from .._common import Array
from .._engine import Solvers
from ..programs import CRLRProgram, DWRProgram, Program
from ._automatic import CLASS_FLOOR, Rule
from ._solve import ProgramSolver, Solution, unweighted_fit
from ._warnings import RELATIVE_SHIFT, Baseline

#: The mean prediction may move by this many standard deviations of y, or by less for a rare class.
_MOST_SHIFT = 0.1
_RATIOS = 1.1, 1.04, 1.015, 1.005, 1.001
_FRACTIONS = 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 1.0
#: If the joint steps take a class below its floor, the start must leave it the next of these.
_CLASS_FLOORS = (CLASS_FLOOR, 0.3, 0.4, 0.6, 0.9)
#: Up to this dispersion ratio the joint steps move the weights too little to undo that.
_LITTLE_ROOM = 1.001


def solve_keeping_classes(solver: ProgramSolver, rule: Rule) -> Solution:
    both = {"balance", "dispersion"} <= solver.automatic.keys()
    guards_classes = both and rule.classes and rule.dispersion_ratio <= _LITTLE_ROOM
    for floor in _CLASS_FLOORS:
        solution = solver.solve(replace(rule, class_floor=floor))
        if not guards_classes or rule.keeps_classes(solution.W):
            break
    return solution


class MeanPrediction:
    """On a solved program's own rows. For CRLR it is the mean probability."""

    def __init__(self, program: Program) -> None:
        self._program, y = program, program.y
        self._mean = level = self._average(y)
        self.spread = np.sqrt(self._average((y - level) ** 2))
        self._allowed = _MOST_SHIFT * self.spread
        if isinstance(program, CRLRProgram):
            self._allowed = min(self._allowed, RELATIVE_SHIFT * min(level, 1 - level))

    @cached_property
    def _unweighted(self) -> float:
        """Under the papers' losses, a free intercept makes it the mean of y."""
        program = self._program
        if program.fit_intercept and type(program) in (DWRProgram, CRLRProgram):
            return self._mean
        return self._of(self.unweighted_scores())

    def unweighted_scores(self) -> Array:
        program, form = self._program, self._program.form()
        values = unweighted_fit(form, Solvers.assign(form))
        intercept = values[program.intercept.id] if program.fit_intercept else 0.0
        return program.X @ values[program.beta.id] + intercept

    def scores(self, solution: Solution) -> Array:
        return self._program.X @ solution.beta + solution.intercept

    def _average(self, values: Array) -> float:
        return float(np.average(values, weights=self._program.sample_weight))

    def _of(self, scores: Array) -> float:
        return self._average(expit(scores) if isinstance(self._program, CRLRProgram) else scores)

    def shift(self, solution: Solution) -> float:
        """How far it is from the unweighted fit's."""
        return abs(self._of(self.scores(solution)) - self._unweighted)

    def holds(self, solution: Solution) -> bool:
        return not self.spread or self.shift(solution) <= self._allowed


class Safeguarded:
    """The first fit that does no such harm. Only the rule's ``adjustable`` fields may change.

    If no fit will do, balance is not given up in vain: the ``solution`` is the one under the first
    balance bound whose mean is nearest.
    """

    def __init__(
        self,
        solver: ProgramSolver,
        baseline: Baseline,
        rule: Rule,
        adjustable: Collection[str],
    ) -> None:
        solve = partial(solve_keeping_classes, solver)
        self._solve, self._first_rule, self._rule = solve, rule, rule
        self.solution, self.program, self.baseline = solve(rule), solver.program, baseline
        self._first, self.mean = self.solution, MeanPrediction(self.program)
        steps = [("dispersion_ratio", x) for x in _RATIOS if x < rule.dispersion_ratio]
        steps += [("imbalance_fraction", x) for x in _FRACTIONS if x > rule.imbalance_fraction]
        self._steps: list[tuple[str, Any]] = [step for step in steps if step[0] in adjustable]
        nearest = self._rule, self.solution
        if list(adjustable) == ["imbalance_fraction"] and not self._is_harmless(self.solution):
            loosest = solve(replace(rule, imbalance_fraction=1.0))
            if not self._is_harmless(loosest):  # so it is the user's own dispersion bound
                self._steps.clear()
        while adjustable and not self._is_harmless(self.solution):
            if not self.step():
                self._rule, self.solution = nearest
                break
            same_balance = self._rule.imbalance_fraction == rule.imbalance_fraction
            if same_balance and self.mean.shift(self.solution) < self.mean.shift(nearest[1]):
                nearest = self._rule, self.solution

    def _is_harmless(self, solution: Solution) -> bool:
        return self.mean.holds(solution) and not self.baseline.crushes(solution.W)

    def step(self) -> bool:
        """Fit again under the next rule, if there is one."""
        if not self._steps:
            return False
        self._rule = replace(self._rule, **dict([self._steps.pop(0)]))
        self.solution = self._solve(self._rule)
        return True

    def account(self) -> str | None:
        """What changed and why, as sentences."""
        used, first, changes = self._rule, self._first_rule, []
        if used.dispersion_ratio != first.dispersion_ratio:
            changes.append(f"the dispersion was held to {used.dispersion_ratio:g} times its least")
        if used.imbalance_fraction != first.imbalance_fraction:
            changes.append(f"{used.imbalance_fraction:.0%} of the imbalance was allowed")
        if not changes:
            return None
        if self.mean.holds(self._first) and self.baseline.crushes(self._first.W):
            return f"To keep each column's variance from being crushed, {' and '.join(changes)}."
        before, after = (
            self.mean.shift(x) / self.mean.spread for x in (self._first, self.solution)
        )
        return (
            f"To keep the mean prediction, {' and '.join(changes)}. That mean is {after:.2f} "
            f"standard deviations of y from the unweighted fit's, and would have been {before:.2f}."
        )


def keep_class_means(fits: Sequence[Safeguarded]) -> None:
    """The classes' probabilities are rescaled to add up to 1, which can move their means again."""

    def means(scores: list[Array]) -> Array:
        return np.average(probabilities(np.column_stack(scores)), 0, fits[0].program.sample_weight)

    unweighted = means([fit.mean.unweighted_scores() for fit in fits])
    while True:
        found = means([fit.mean.scores(fit.solution) for fit in fits])
        shifts = np.abs(found - unweighted) / [fit.mean.spread for fit in fits]
        worst_first = (fits[at] for at in np.argsort(-shifts))
        if shifts.max() <= _MOST_SHIFT or not any(fit.step() for fit in worst_first):
            return


def probabilities(scores: Array) -> Array:
    """From the log-odds of the second class, or of each class against the rest."""
    if scores.ndim == 1:
        return expit(np.column_stack([-scores, scores]))
    return softmax(log_expit(scores), axis=1)
