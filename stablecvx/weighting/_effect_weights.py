"""Solve the program for one treatment, or say which confounders stand in the way."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any, NoReturn

import cvxpy as cp
import numpy as np
from scipy import sparse

from .._common import Array
from .._engine import FIRST_CEILING, AlternationResult, Certificate, Engine, Reader, Settings, Tape
from ..errors import InfeasibleBoundsError
from ..estimators import LOOSENINGS, Arguments, Posed
from ..programs import ConfounderProgram
from ._comparison import LISTED, Groups, largest_differences

#: A standardised difference below this is a solver's error.
_BALANCED = 1e-4
_SETTINGS = ("solver", "solver_options", "accuracy", "tol", "max_iter")
_BOUNDS = ("lambda1", "lambda2")


@dataclass(frozen=True)
class Solved:
    W: Array
    bounds: dict[str, float]
    duals: dict[str, float]
    certificate: Certificate
    solver: str
    rounds: int


@dataclass(frozen=True)
class EffectWeights:
    """Column ``j`` of the posed rows is the treatment, and their y marks the treated."""

    arguments: Arguments
    posed: Posed
    j: int
    groups: Groups
    treatment: str

    def _program(self, lambda1: float = inf, lambda2: float = inf) -> ConfounderProgram:
        data = self.posed.data
        others = data.X[:, np.arange(data.X.shape[1]) != self.j]
        return ConfounderProgram(
            others if others.shape[1] else np.zeros((others.shape[0], 1)),
            self.posed.rows.y,
            lambda1,
            lambda2,
            estimand=self.groups.estimand,
            sample_weight=data.counts,
        )

    @cached_property
    def uniform_imbalance(self) -> float:
        program = self._program()
        return _value(program, program.terms["lambda1"], program.uniform).item()

    def solve(self) -> Solved:
        bounds, automatic = self.arguments.bounds()
        bounds, rule = {name: bounds[name] for name in _BOUNDS}, self.arguments.rule()
        cap = bounds["lambda2"] = inf if "lambda2" in automatic else bounds["lambda2"]
        if "lambda1" in automatic:
            # With both groups free, balance can always be bought with a few rows. So as in CRLR's
            # rule, the effective sample size stays at a quarter of the rows.
            ceiling = FIRST_CEILING / self.groups.counts.sum()
            most = min(cap, ceiling) if self.groups.estimand == "overlap" else cap
            wanted, least = rule.imbalance_fraction * self.uniform_imbalance, self._least(most)
            bounds["lambda1"] = wanted if least < wanted else self._loosened(least)
        elif self._is_out_of_reach(bounds["lambda1"], cap):
            self._refuse(bounds["lambda1"], cap)
        try:
            found = self._within(bounds)
        except InfeasibleBoundsError:
            self._refuse(bounds["lambda1"], cap)
        if "lambda2" in automatic:  # the objective is the same term, so this bound is slack
            least = float(np.sum(found.W**2 / self._counts))
            return self._within({**bounds, "lambda2": rule.dispersion_ratio * least})
        return found

    def _is_out_of_reach(self, balance: float, cap: float) -> bool:
        """Proving that a program is infeasible is slow, and finding the least imbalance is not."""
        if balance == 0 and cap == inf and not sparse.issparse(self.groups.X):
            return not self.groups.can_balance()
        slack = _BALANCED**2 * self.uniform_imbalance
        return balance < inf and self._least(cap) > balance + slack

    def _refuse(self, balance: float, cap: float) -> NoReturn:
        least = self._least(cap)
        raise InfeasibleBoundsError(
            f"{self._obstacle()}No weights meet lambda1={balance:g} (balance) and "
            f"lambda2={cap:g} (dispersion). The smallest lambda1 is {least:.6g}. Try "
            f"lambda1={self._loosened(least):.6g}, and check balance_ for what that leaves.",
            {"lambda1": self._loosened(least), "lambda2": cap},
        ) from None

    @property
    def _counts(self) -> Any:
        return 1.0 if self.posed.data.counts is None else self.posed.data.counts

    def _loosened(self, least: float) -> float:
        return least + LOOSENINGS[0] * max(self.uniform_imbalance - least, LOOSENINGS[0] * least)

    def _solve(
        self, program: ConfounderProgram, problem: cp.Problem, **settings: Any
    ) -> AlternationResult:
        reader = Reader(program.W, 1 / program.W.size, self.posed.data.counts)
        return Engine(reader).solve(problem, Settings(**settings))

    def _within(self, bounds: dict[str, float]) -> Solved:
        program = self._program(**bounds)
        settings = {name: self.arguments.given[name] for name in _SETTINGS}
        result = self._solve(program, program.problem(), **settings)
        duals = {name: result.duals.get(name, 0.0) for name in bounds}
        if bounds["lambda1"] == 0:  # the equations' multipliers; the slope in λ1 is infinite
            duals["lambda1"] = inf if np.any(duals["lambda1"]) else 0.0
        rounds = max(len(result.history), 1)
        return Solved(
            result.value(program.W), bounds, duals, result.certificate, result.solver, rounds
        )

    def _closest(self, program: ConfounderProgram, gaps: cp.Expression) -> Array:
        """The weights that come nearest to balance."""
        size = float(np.linalg.norm(_value(program, gaps, program.uniform))) or 1.0
        nearest = cp.Problem(
            cp.Minimize(cp.sum_squares(gaps / size)), program.problem().constraints
        )
        return self._solve(program, nearest).value(program.W)

    def _least(self, cap: float) -> float:
        program = self._program(inf, cap)
        if cap < (uniform := float(np.sum(program.uniform**2 / self._counts))):
            raise InfeasibleBoundsError(
                f"lambda2={cap:g} is below the dispersion of uniform weights, the least there is. "
                f"The valid range is [{uniform:g}, inf].",
                {"lambda1": inf, "lambda2": inf},
            )
        return _value(
            program, program.terms["lambda1"], self._closest(program, program.gaps)
        ).item()

    def _obstacle(self) -> str:
        """Sentences that name the columns in which the groups do not overlap, if any."""
        start = (
            f"The groups of {self.treatment!r} do not overlap enough for {self.groups.estimand}."
        )
        if reasons := list(self.groups.without_overlap()):
            return " ".join([start, *reasons[:LISTED], ""])
        program = self._program()
        weights = self.posed.rows.spread(self._closest(program, program.standardised_gaps))
        if left := largest_differences(self.groups.balance(weights), _BALANCED):
            return f"{start} At best they still differ in {left} standard deviations. "
        return ""


def _value(program: ConfounderProgram, expression: cp.Expression, W: Array) -> Array:
    return Tape(expression, [program.W]).value([W])
