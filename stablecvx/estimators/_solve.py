"""Solve a program under one rule: choose its automatic bounds, and give it to the engine."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import pandas as pd

from .._common import Array
from .._engine import Aim, Ball, Certificate, Engine, Form, Settings, Solvers, Start, variable_ids
from ..programs import Program
from ._automatic import Rule, find_start
from ._refusal import check_automatic, check_total, no_meaning, refuse_bounds

#: While an automatic bound is being chosen, the problem is read with this number in its place.
_PLACEHOLDER = 1.0


class WarmStart(NamedTuple):
    """Values to start from, in the program's units."""

    W: Array
    beta: Array
    intercept: float


@dataclass(frozen=True)
class Solution:
    """Everything is in the paper's units."""

    W: Array
    beta: Array
    intercept: float
    objective: float
    bounds: dict[str, float]
    duals: dict[str, Any]
    certificate: Certificate
    history: pd.DataFrame
    restarts: pd.DataFrame | None
    solver: str
    fallbacks: dict[str, str]
    rounds: int
    claimed: bool
    determined: bool  # whether the weighted rows are known to determine every coefficient


def engine_for(program: Program, weights_only: bool = False) -> Engine:
    """It serves this program, and any copy of it with another target."""
    terms = program.terms
    if weights_only:
        terms = {name: x for name, x in terms.items() if variable_ids(x) <= {program.W.id}}
    return Engine(program.reader, terms, program.bound_for("dispersion"))


class ProgramSolver:
    """Solves one program under any rule for its ``automatic`` bounds. What they share is done once.

    With ``penalties``, keyed ``"mu1"`` and so on, it solves the penalised form. With
    ``weights_only``, it solves only the first stage.
    """

    def __init__(
        self,
        program: Program,
        settings: Settings,
        automatic: Collection[str] = (),
        *,
        penalties: Mapping[str, float] | None = None,
        start: WarmStart | None = None,
        weights_only: bool = False,
        engine: Engine | None = None,
    ) -> None:
        self.program, self.settings = program, settings
        self._penalties, self._weights_only = penalties, weights_only
        self._engine = engine or engine_for(program, weights_only)
        self._engine.stopwatch.restart()
        #: The automatic bounds that the program uses, by their roles.
        self.automatic = {
            program.roles[name]: name for name in automatic if name in program.constraints
        }
        for name in self.automatic.values():
            if not program.is_open(name):
                raise no_meaning(program, name)
        program.set_bounds(**dict.fromkeys(automatic, math.inf))
        program.set_bounds(
            **{name: _PLACEHOLDER for role, name in self.automatic.items() if role != "dispersion"}
        )

        self._form = program.reader.read_problem(self._problem())
        if not weights_only:
            program.check_variables(self._form)
        check_automatic(program, self._form, self.automatic.values())
        self._values: dict[int, Any] = {}
        if l2 := self.automatic.get("l2"):
            self._values = self._ridge_fit()
            program.set_bounds(**{l2: float(np.sum(self._values[program.beta.id] ** 2))})
        if not penalties:
            check_total(program, self._form)
        if start is not None:
            W = start.W if start.W.shape == (program.n,) else None
            self._values = {
                program.W.id: W,
                program.beta.id: start.beta,
                program.intercept.id: start.intercept,
            }

    def _problem(self) -> cp.Problem:
        if self._penalties:
            return self.program.penalized(**self._penalties)
        return self.program.first_stage() if self._weights_only else self.program.problem()

    def _ridge_fit(self) -> dict[int, Any]:
        """The unweighted ridge fit with scikit-learn's C = 1, whose ‖β‖² is the automatic bound."""
        form = self._form
        ridge = Ball(penalty=form.space.total / form.counts.total / 2)
        block = replace(form.coefficients, l1=Ball(), l2=ridge, constraints={}, others={})
        plain = replace(form.weights_only([]), coefficients=block)
        return unweighted_fit(plain, self._engine.solvers(form, self.settings))

    def solve(self, rule: Rule) -> Solution:
        program = self.program
        self._choose_bounds(rule)
        result = self._engine.solve(
            self._problem(),
            self.settings,
            Start(self._values),
            program=None if self._penalties or self._weights_only else program,
            refuse=partial(refuse_bounds, program),
        )
        has_intercept = program.fit_intercept and not self._weights_only
        return Solution(
            W=result.value(program.W),
            beta=np.zeros(program.p) if self._weights_only else result.value(program.beta),
            intercept=float(result.value(program.intercept)) if has_intercept else 0.0,
            objective=result.objective,
            bounds=dict(program.bounds),
            duals=dict.fromkeys(program.bounds, 0.0) | result.duals,
            certificate=result.certificate,
            history=result.history,
            restarts=result.restarts,
            solver=result.solver,
            fallbacks=result.fallbacks,
            rounds=result.rounds,
            claimed=result.claimed,
            determined=result.determined,
        )

    def _choose_bounds(self, rule: Rule) -> None:
        program, frontier = self.program, self._engine.frontier(self._form, self.settings)
        balance, dispersion = self.automatic.get("balance", ""), self.automatic.get("dispersion")
        if balance and balance not in frontier.terms:  # there is no pair to balance
            program.set_bounds(**{balance: 0.0})
        if not (dispersion or balance in frontier.terms):
            return
        aim = Aim.of(self.settings, frontier.cap, rule.dispersion_ratio if dispersion else None)
        found = find_start(frontier, balance, rule, aim)
        if balance in found.bounds:
            program.set_bounds(**{balance: found.bounds[balance]})
        if not found.reached:
            refuse_bounds(program, frontier, found, aim)
        if dispersion and (term := program.term(dispersion)):
            program.set_bounds(**{dispersion: rule.dispersion_ratio * found.point.value(term)})


def unweighted_fit(form: Form, solvers: Solvers) -> dict[int, Any]:
    """The coefficients that are best for uniform weights, by the id of their variable."""
    values = form.values(solvers.coefficients.coefficients(form, form.uniform()))
    return {variable.id: value for variable, value in zip(form.coefficients.variables, values[1:])}
