"""Solve a program: choose its automatic bounds, and give its problem to `alternate`."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from .._common import Array, quietly, showing_progress
from .._engine import (
    Aim,
    AlternationResult,
    Certificate,
    Point,
    Settings,
    Workspace,
    alternate,
    row_threads,
    set_value,
    variable_ids,
)
from ..programs import Program
from ._automatic import (
    CLASS_FLOOR,
    Rule,
    automatic_balance,
    check_automatic,
    check_total,
    no_meaning,
    ridge_fit,
    wanted_balance,
)
from ._refusal import refuse

#: If the joint steps take a class below its floor, the start must leave it the next of these.
_CLASS_FLOORS = (CLASS_FLOOR, 0.3, 0.4, 0.6, 0.9)
#: Up to this dispersion ratio the joint steps move the weights too little to undo that.
_LITTLE_ROOM = 1.001


class Start(NamedTuple):
    """Values to start from. Each is None if there is none."""

    W: Array | None = None
    beta: Array | None = None
    intercept: float | None = None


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


def workspace_for(program: Program, weights_only: bool = False) -> Workspace:
    """It serves this program, and any copy of it with another target."""
    terms = program.terms
    if weights_only:
        terms = {name: x for name, x in terms.items() if variable_ids(x) <= {program.W.id}}
    return Workspace(program.reader, terms, program.bound_for("dispersion"), write_back=False)


def solve(
    program: Program,
    settings: Settings,
    automatic: Collection[str] = (),
    rule: Rule | None = None,
    penalties: Mapping[str, float] | None = None,
    start: Start | None = None,
    weights_only: bool = False,
    workspace: Workspace | None = None,
) -> Solution:
    """Solve within the program's bounds, choosing by ``rule`` those named in ``automatic``.

    With ``penalties``, keyed ``"mu1"`` and so on, this solves the penalised form.
    """
    workspace, rule = workspace or workspace_for(program, weights_only), rule or Rule()
    workspace.stopwatch.restart()
    workspace.refuse = partial(refuse, program)
    workspace.program = None if penalties or weights_only else program
    pose = program.first_stage if weights_only else program.problem
    pose = partial(program.penalized, **penalties) if penalties else pose
    both = {program.bound_for("balance"), program.bound_for("dispersion")} <= set(automatic)
    guards_classes = both and rule.classes and rule.dispersion_ratio <= _LITTLE_ROOM
    # The estimator warns of an uncertified fit under its own name.
    with row_threads(), showing_progress(settings.verbose), quietly(ConvergenceWarning):
        automatic = check_automatic(program, automatic)
        if not penalties:
            check_total(program, program.form())
        for floor in _CLASS_FLOORS:
            floored = replace(rule, class_floor=floor)
            ridge = _choose_bounds(program, pose, settings, workspace, automatic, floored)
            _store(program, start or ridge)
            options = {**vars(settings), "warm_start": True, "_workspace": workspace}
            result = alternate(pose(), program.W, **options)
            if not guards_classes or rule.keeps_classes(result.value(program.W)):
                break
    return _solution(program, result, weights_only)


def _choose_bounds(
    program: Program,
    pose: Callable[[], cp.Problem],
    settings: Settings,
    workspace: Workspace,
    automatic: Collection[str],
    rule: Rule,
) -> Start:
    """Set the automatic bounds. Returns the ridge fit, if one was needed, as a start for β."""
    if not automatic:
        return Start()
    balance, dispersion = program.bound_for("balance"), program.bound_for("dispersion")
    program.set_bounds(**dict.fromkeys(automatic, math.inf))
    if balance in automatic:
        program.set_bounds(**{balance: wanted_balance(program, balance, rule)})
    form, solvers = workspace.read(pose(), settings)
    start = Start()
    for name in set(automatic) - {balance, dispersion}:  # the bound on ‖β‖²
        values = ridge_fit(form, solvers)
        beta = values[program.beta.id]
        start = Start(
            None, beta, float(values[program.intercept.id]) if program.fit_intercept else None
        )
        program.set_bounds(**{name: float(beta @ beta)})
        block = program.form().coefficients
        if block is None or (block.l2.name, block.l2.rate) != (name, 1):
            raise no_meaning(program, name)

    search = workspace.search(form, solvers, settings)
    aim = Aim.of(settings, search.cap, rule.dispersion_ratio if dispersion in automatic else None)
    if balance in automatic and balance in search.bounds:
        search.bounds[balance], found = automatic_balance(search, balance, rule, aim)
        program.set_bounds(**{balance: search.bounds[balance]})
    elif dispersion in automatic:
        found = search.find(search.bounds, aim)
    else:
        return start
    if isinstance(found, Point):
        refuse(program, search, aim, found)
    if dispersion in automatic:
        least = found.point.value(search.dispersion.term)
        program.set_bounds(**{dispersion: rule.dispersion_ratio * least})
    return start


def _store(program: Program, start: Start) -> None:
    """Put a start in the program's variables, where `alternate` looks for it."""
    fits = start.W is not None and start.W.shape == (program.n,)
    set_value(program.W, start.W if fits else None)
    set_value(program.beta, start.beta)
    if program.fit_intercept:
        set_value(program.intercept, start.intercept)


def _solution(program: Program, result: AlternationResult, weights_only: bool) -> Solution:
    has_intercept = program.fit_intercept and not weights_only
    return Solution(
        W=result.value(program.W),
        beta=np.zeros(program.p) if weights_only else result.value(program.beta),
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
