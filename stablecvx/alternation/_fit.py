"""A whole fit: from a program and settings to a certified solution."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..common import Array, showing_progress
from ..errors import InfeasibleBoundsError
from ..programs import Program
from ..solvers import row_threads
from ..steps import Point, Task, flatten
from ._bounds import CLASS_FLOOR, Rule, automatic_balance, check_automatic, check_total, ridge_fit
from ._certificate import Certificate, certify, duals
from ._contradiction import refuse_contradictions
from ._history import History
from ._loop import MAX_ITER, Descent, descend
from ._memory import Shared
from ._refusal import refuse
from ._schemes import Run, Scheme, best_of, restart_table
from ._settings import Settings
from ._start import Search

#: If the joint steps take a class below its floor, the start must leave it the next of these.
_CLASS_FLOORS = (CLASS_FLOOR, 0.3, 0.4, 0.6, 0.9)
#: Up to this dispersion ratio the joint steps move the weights too little to undo that.
_THIN = 1.001
#: With more rows than this, the weights that led to the start take too much memory to keep.
_MANY_ROWS = 200_000


@dataclass(frozen=True)
class Start:
    """Weights to start from, with their coefficients."""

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
    rounds: int
    claimed: bool
    determined: bool  # whether the weighted rows are known to determine every coefficient


def solve(
    program: Program,
    settings: Settings,
    automatic: Collection[str] = (),
    rule: Rule | None = None,
    penalties: Mapping[str, float] | None = None,
    start: Start | None = None,
    weights_only: bool = False,
    shared: Shared | None = None,
) -> Solution:
    """Solve within the program's bounds, choosing by ``rule`` those named in ``automatic``.

    With ``penalties``, keyed like the bounds, this solves the penalised form.
    """
    stated = program.derive(penalties)
    if penalties is None:
        check_total(program, stated, automatic)
        automatic = check_automatic(program, stated, automatic)
    fit = _Fit(program, stated, settings, penalties, start, weights_only, shared or Shared())
    with row_threads(), showing_progress(settings.verbose):
        rule, task = rule or Rule(), fit.task()
        if task.coefficients is not None and task.coefficients.others:
            refuse_contradictions(fit.without(task, automatic), weights=False)
        names = {program.bound_for(role) for role in ("balance", "dispersion")}
        checked = rule.classes and names <= set(automatic) and rule.dispersion_ratio <= _THIN
        for floor in _CLASS_FLOORS:
            task, runs = fit.run(task, automatic, replace(rule, class_floor=floor))
            best = best_of(task, runs, settings.tol)
            if not checked or rule.keeps_classes(best.descent.point.W):
                break
        return fit.conclude(task, runs, best)


def _times(dual: Any, factor: float) -> Any:
    return [part * factor for part in dual] if isinstance(dual, list) else dual * factor


class _Fit:
    def __init__(
        self,
        program: Program,
        stated: Task,
        settings: Settings,
        penalties: Mapping[str, float] | None,
        start: Start | None,
        weights_only: bool,
        shared: Shared,
    ) -> None:
        self.program, self.settings, self._penalties = program, settings, penalties
        self._start, self._weights_only = start, weights_only
        self._first = self._posed(stated)
        self.solvers = shared.solvers = solvers = shared.solvers or settings.solvers(self._first)
        self._memory = shared.memory
        self._terms = {
            name: term
            for name, term in program.terms.items()
            if not weights_only or all(x is program.W for x in term.variables())
        }
        self.scheme = Scheme(settings, solvers, History(solvers, self._terms))

    def _posed(self, task: Task) -> Task:
        if not self._weights_only:
            return task
        assert task.coefficients is not None
        on_weights = {
            k: c for k, c in task.constraints.items() if k not in task.coefficients.constraints
        }
        return replace(task.weights_only(list(task.limits)), constraints=on_weights)

    def task(self, **bounds: float) -> Task:
        """The program with these bounds changed, as the solvers take it."""
        if not bounds:
            return self.solvers.accelerate(self._first)
        self.program.set_bounds(**bounds)
        return self.solvers.accelerate(self._posed(self.program.derive()))

    @staticmethod
    def without(task: Task, automatic: Collection[str]) -> Task:
        """The task without its provisional bounds on the coefficients."""
        assert task.coefficients is not None
        given = {k: c for k, c in task.coefficients.constraints.items() if k not in automatic}
        return replace(task, coefficients=replace(task.coefficients, constraints=given))

    def run(self, task: Task, automatic: Collection[str], rule: Rule) -> tuple[Task, list[Run]]:
        scheme, joint = self.scheme, self.settings.scheme == "joint"
        if joint and not automatic and (point := self._resume(task)):
            return task, scheme.joint(task, point)
        search = Search(task, self.solvers, self._memory)
        chosen, first = self._settle(task, search, automatic, rule)
        if task.n > _MANY_ROWS:
            self._memory.paths.clear()
        task = self.task(**chosen) if chosen else task
        if chosen and task.coefficients is not None and task.coefficients.others:
            refuse_contradictions(task, weights=False)
        if joint and automatic and (point := self._resume(task)):
            return task, scheme.joint(task, point)
        return task, scheme.from_start(
            task, search, first if joint else self._own_dispersion(task, first)
        )

    def _resume(self, task: Task) -> Point | None:
        start, block = self._start, task.coefficients
        if start is None or block is None:
            return None
        theta = flatten(
            start.beta if x is self.program.beta else start.intercept for x in block.variables
        )
        return self.scheme.resume(task, start.W, theta)

    def _settle(
        self, task: Task, search: Search, automatic: Collection[str], rule: Rule
    ) -> tuple[dict[str, float], Descent]:
        """The automatic bounds, and the least dispersed weights within all the bounds."""
        program, chosen = self.program, dict.fromkeys(automatic, 0.0)
        balance, dispersion = map(program.bound_for, ("balance", "dispersion"))
        block, theta = task.coefficients, None
        if block is not None and block.l2.name in automatic:
            theta = ridge_fit(task, self.solvers)
            chosen[block.l2.name] = float(theta[block.free :] @ theta[block.free :])
            theta = None if block.l1.present or block.others else theta  # else it is a good start
        free = dispersion in automatic
        aim = self.scheme.aim(*((math.inf, rule.dispersion_ratio) if free else (search.cap,)))
        if balance in automatic and balance in search.bounds:
            chosen[balance], found = automatic_balance(search, balance, rule, aim)
            search.bounds[balance] = chosen[balance]
        else:
            found = search.find(search.bounds, aim)
        if isinstance(found, Point):
            try:
                refuse(search, aim, found, balance)
            except InfeasibleBoundsError as error:
                if error.suggested_bounds:
                    given = {**program.bounds, **chosen}
                    error.suggested_bounds = given | error.suggested_bounds
                raise
        if free:
            chosen[dispersion] = rule.dispersion_ratio * found.point.value(search.dispersion.term)
        return chosen, replace(found, point=replace(found.point, theta=theta))

    def _own_dispersion(self, task: Task, first: Descent) -> Descent:
        """The first stage of a variant minimises its own measure of dispersion, if it has one."""
        limit = task.limit(self.program.bound_for("dispersion"))
        if limit is None or limit is task.dispersion:
            return first
        held = [replace(x, bound=math.inf, penalty=1.0) if x is limit else x for x in task.limits]
        stop = self.settings.tol, self.settings.max_iter
        return descend(
            task.weights_only(held), self.solvers, Point(first.point.W), *stop, final=True
        )

    def conclude(self, task: Task, runs: list[Run], best: Run) -> Solution:
        program, descent, point = self.program, best.descent, best.descent.point
        values = {x.id: value for x, value in zip(*task.inputs(point))}
        found = duals(task, descent.state.multipliers)
        if (
            self.settings.scheme == "two_stage"
            and program.bound_for("dispersion") not in task.constraints
        ):
            # The search then measured dispersion as a multiple of its value at uniform weights,
            # which in both papers equals the uniform weight.
            on_beta = task.coefficients.constraints if task.coefficients else {}
            for name in found.keys() - on_beta:
                found[name] = _times(found[name], program.uniform_weight)
        return Solution(
            W=point.W,
            beta=values.get(program.beta.id, np.zeros(program.p)),
            intercept=float(values.get(program.intercept.id, 0.0))
            if program.fit_intercept
            else 0.0,
            objective=descent.state.objective + task.constant,
            bounds=dict(program.bounds),
            duals=dict.fromkeys(program.bounds, 0.0) | found,
            certificate=certify(task, descent, self.settings.tol, self._terms),
            history=best.history,
            restarts=restart_table(task, runs, point) if self.settings.n_restarts else None,
            solver=self.solvers.name,
            rounds=max(descent.rounds, 1),
            claimed=descent.reason != MAX_ITER and not descent.failure and self.solvers.claimed,
            determined=point.model is not None and point.model.determined,
        )
