"""Solve a program under one rule: choose its automatic bounds, and give it to the engine."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from .._common import Array
from .._engine import (
    Aim,
    Ball,
    Certificate,
    Engine,
    Form,
    Found,
    Point,
    Settings,
    Start,
    values_of,
    variable_ids,
)
from ..programs import Program
from ._automatic import Rule, find_start
from ._refusal import check_automatic, check_total, no_meaning, refuse_bounds

#: While an automatic bound is being chosen, the problem is read with this number in its place.
_PLACEHOLDER = 1.0


@dataclass(frozen=True)
class Fit:
    """Weights and coefficients, in the program's units."""

    W: Array
    beta: Array
    intercept: float


@dataclass(frozen=True)
class Solution(Fit):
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
    ``weights_only``, it solves only the first stage. An automatic bound on ‖β‖₁ is
    ``l1_fraction`` of that norm in the ridge fit.
    """

    def __init__(
        self,
        program: Program,
        settings: Settings,
        automatic: Collection[str] = (),
        *,
        penalties: Mapping[str, float] | None = None,
        start: Fit | None = None,
        weights_only: bool = False,
        engine: Engine | None = None,
        l1_fraction: float = 1.0,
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
            if not program.is_open(name):  # a variant has replaced the constraint with its own
                raise no_meaning(program, name)
        # A constraint is read only if its bound is finite, so each gets a placeholder. The
        # dispersion gets none, because the search for a start would take it for a cap.
        program.set_bounds(**dict.fromkeys(automatic, math.inf))
        needed = [name for role, name in self.automatic.items() if role != "dispersion"]
        program.set_bounds(**dict.fromkeys(needed, _PLACEHOLDER))

        self._form = program.reader.read_problem(self._problem())
        if not weights_only:
            program.check_variables(self._form)
        check_automatic(program, self._form, self.automatic.values())
        self._found: Found | None = None
        self._values: dict[int, Any] = {}
        if self.automatic.keys() & {"l1", "l2"}:
            self._values = self._ridge_fit()
            beta = self._values[program.beta.id]
            norms = {"l1": l1_fraction * np.abs(beta).sum(), "l2": np.sum(beta**2)}
            program.set_bounds(
                **{x: norms[role] for role, x in self.automatic.items() if role in norms}
            )
        if not penalties:
            check_total(program, self._form)
        if start is not None:
            W = start.W if start.W.shape == (program.n,) else None
            self._values = {program.W.id: W, program.beta.id: start.beta}
            if program.fit_intercept:
                self._values[program.intercept.id] = start.intercept

    @property
    def uniform_weights(self) -> Array:
        return self._form.space.uniform_for_user()

    @property
    def least_dispersed(self) -> Array:
        """The weights from which the last automatic bounds were chosen."""
        found = self._found
        return self._form.space.to_user(found.point.w) if found else self.uniform_weights

    def _problem(self) -> cp.Problem:
        if self._penalties:
            return self.program.penalized(**self._penalties)
        return self.program.first_stage() if self._weights_only else self.program.problem()

    def _ridge_fit(self) -> dict[int, Any]:
        """The unweighted ridge fit with scikit-learn's C = 1, which sets the bounds on β."""
        form = self._form
        # With C = 1 the penalty is ‖β‖² / 2 beside a weight of 1 for each row. Here that weight is
        # the uniform one.
        ridge = Ball(penalty=self.program.uniform_weight / 2)
        block = replace(form.coefficients, l1=Ball(), l2=ridge, constraints={}, others={})
        plain = replace(form.weights_only([]), coefficients=block)
        values = self._beta_step(plain, form.counts.uniform())
        del values[form.space.W.id]  # only the coefficients are a start for the real fit
        return values

    def fit_for(self, W: Array) -> Fit:
        """The best coefficients for any weights, within the program's present bounds on them."""
        form = self.program.form()
        return self._as_fit(self._beta_step(form, form.space.from_user(W)))

    def _beta_step(self, form: Form, w: Array) -> dict[int, Any]:
        solver = self._engine.solvers(self._form, self.settings).coefficients
        return form.values_by_id(solver.coefficients(form, Point(w)))

    def _as_fit(self, values: Mapping[int, Array]) -> Fit:
        program = self.program
        beta = values.get(program.beta.id, np.zeros(program.p))
        intercept = values.get(program.intercept.id, 0.0) if program.fit_intercept else 0.0
        return Fit(values[program.W.id], beta, float(intercept))

    def solve(self, rule: Rule, stop_at: Callable[[Fit, float], bool] | None = None) -> Solution:
        """``stop_at`` gets each round's fit and KKT residual, and says whether to give up there."""
        program = self.program
        self._choose_bounds(rule)
        result = self._engine.solve(
            self._problem(),
            self.settings,
            Start(self._values),
            program=None if self._penalties or self._weights_only else program,
            refuse=partial(refuse_bounds, program),
            stop_at=stop_at and (lambda _, found, residual: stop_at(self._as_fit(found), residual)),
        )
        return Solution(
            **vars(self._as_fit(values_of(result))),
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
        self._found = found = find_start(frontier, balance, rule, aim)
        if balance in found.bounds:
            program.set_bounds(**{balance: found.bounds[balance]})
        if not found.reached:
            refuse_bounds(program, frontier, found, aim)
        if dispersion and (term := program.term(dispersion)):
            program.set_bounds(**{dispersion: rule.dispersion_ratio * found.point.value(term)})
