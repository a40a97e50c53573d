"""Automatic bounds that keep the mean prediction, and some of each column's variance.

Slack in the dispersion bound goes to dropping the rows that fit worst. With skewed errors those lie
on one side, which biases every prediction. They may also be all the rows that have a rare flag. So
that slack is cut first. If that is not enough, the balance itself does the harm, and is loosened.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from ..common import Array
from ..programs import CRLRProgram, DWRProgram, Program
from ..solvers import Solvers
from ._automatic import Rule
from ._solve import Solution
from ._warnings import RELATIVE_SHIFT, Baseline

#: The mean prediction may move by this many standard deviations of y, or by less for a rare class.
_MOST_SHIFT = 0.1
_RATIOS = 1.1, 1.04, 1.015, 1.005, 1.001
_FRACTIONS = 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 1.0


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
        split = program.split()
        fitted = Solvers.assign(split).coefficients.coefficients(split, split.uniform())
        values = {variable.id: value for variable, value in zip(*split.inputs(fitted))}
        intercept = values[program.intercept.id] if program.fit_intercept else 0.0
        return self._of(values[program.beta.id], intercept)

    def _average(self, values: Array) -> float:
        return float(np.average(values, weights=self._program.sample_weight))

    def _of(self, beta: Array, intercept: Any) -> float:
        scores = self._program.X @ beta + intercept
        return self._average(expit(scores) if isinstance(self._program, CRLRProgram) else scores)

    def shift(self, solution: Solution) -> float:
        """How far it is from the unweighted fit's."""
        return abs(self._of(solution.beta, solution.intercept) - self._unweighted)

    def holds(self, solution: Solution) -> bool:
        return not self.spread or self.shift(solution) <= self._allowed


def safeguarded(
    first: Solution,
    solve: Callable[[Rule], Solution],
    rule: Rule,
    adjustable: Collection[str],
    mean: MeanPrediction,
    baseline: Baseline,
) -> tuple[Solution, list[str]]:
    """The first fit that does no such harm, and a sentence if the rule had to change for it.

    Only the rule's ``adjustable`` fields may change. If no fit will do, balance is not given up in
    vain: the result is the one under the first balance bound whose mean is nearest.
    """

    def is_harmless(solution: Solution) -> bool:
        return mean.holds(solution) and not baseline.crushes(solution.W)

    if not adjustable or is_harmless(first):
        return first, []
    steps = [("dispersion_ratio", x) for x in _RATIOS if x < rule.dispersion_ratio]
    steps += [("imbalance_fraction", x) for x in _FRACTIONS if x > rule.imbalance_fraction]
    changed, chosen = rule, (rule, first)
    for name, value in (step for step in steps if step[0] in adjustable):
        solution = solve(changed := replace(changed, **{name: value}))  # type: ignore[arg-type]
        if is_harmless(solution):
            chosen = changed, solution
            break
        if name == "dispersion_ratio" and mean.shift(solution) < mean.shift(chosen[1]):
            chosen = changed, solution
    if chosen[1] is first:
        return first, []
    return chosen[1], [_account(rule, chosen[0], first, chosen[1], mean)]


def _account(rule: Rule, used: Rule, first: Solution, last: Solution, mean: MeanPrediction) -> str:
    changes = []
    if used.dispersion_ratio != rule.dispersion_ratio:
        changes.append(f"the dispersion was held to {used.dispersion_ratio:g} times its least")
    if used.imbalance_fraction != rule.imbalance_fraction:
        changes.append(f"{used.imbalance_fraction:.0%} of the imbalance was allowed")
    if mean.holds(first):
        return f"To keep each column's variance from being crushed, {' and '.join(changes)}."
    before, after = (mean.shift(each) / mean.spread for each in (first, last))
    return (
        f"To keep the mean prediction, {' and '.join(changes)}. That mean is {after:.2f} standard "
        f"deviations of y from the unweighted fit's, and would have been {before:.2f}."
    )
